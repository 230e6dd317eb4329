//! The authority: what a database decides when it grants ranges, to its own callers and to members.

pub mod counter;
pub mod detach;
mod feed;
mod greeting;
pub mod nodes;
pub mod operator;
pub mod own;
pub mod reach;
mod reports;
pub mod requests;
mod reserves;
mod roster;
pub mod scopes;
pub mod state;
pub mod tags;
