//! Where ranges come from, and how callers draw on them.

mod catalog;
mod citus;
mod counter;
mod keeper;
pub mod keys;
mod link;
mod mail;
mod member;
pub mod record;
pub mod registry;
pub mod requests;
pub mod segments;
pub mod shared;
pub mod snowflakes;
pub mod status;
mod sweep;
pub mod wait;
mod worker;

pub fn install() {
    shared::reserve();
    crate::pg::process::register_worker(worker::run);
    crate::pg::visitor::register(sweep::settle_database);
}
