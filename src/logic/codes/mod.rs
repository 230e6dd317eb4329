//! How IDs are spelt and packed.

pub mod base62;
pub mod epoch;
pub mod ff1;
pub mod layout;
pub mod opaque;
pub mod sortable;
