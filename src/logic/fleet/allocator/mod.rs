//! The authority: what a database decides when it grants ranges, to its own callers and to members.

pub mod admission;
pub mod counter;
pub mod feed;
pub mod nodes;
pub mod reports;
pub mod requests;
pub mod roster;
pub mod tags;
