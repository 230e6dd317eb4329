//! All that exists only to read what earlier releases stored.

pub mod member_file;
pub mod sequences;
