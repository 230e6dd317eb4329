//! What idgen reads from, and writes on, users' columns and sequences.

pub mod label;
pub mod shape;
