//! Safe wrappers over PostgreSQL and libpq. This is the only module with unsafe code.
//!
//! pgrx turns an error in any `pg_sys` call into a panic, so destructors run as it passes.
#![allow(unsafe_code)]

mod always;
mod author;
pub mod bgworker;
pub mod cache;
pub mod call;
pub mod clock;
pub mod comment;
pub mod copy;
pub mod database;
pub mod expr;
mod grants;
pub mod guc;
mod identity;
pub mod inplace;
pub mod label;
pub mod libpq;
pub mod local;
pub mod lock;
mod missed;
pub mod origin;
mod planner;
pub mod process;
pub mod recovery;
pub mod report;
mod scan;
pub mod schema;
pub mod sequence;
pub mod shmem;
pub mod spi;
pub mod stand_ins;
pub mod text;
pub mod utility;
pub mod wal;
pub mod xact;

pub const IS_17_OR_LATER: bool = cfg!(not(any(feature = "pg15", feature = "pg16")));

/// Without the preload only this session's queries are covered, which is enough to restore a dump.
pub fn install_stand_ins(hooks: stand_ins::Hooks) {
    cache::install(identity::renew);
    stand_ins::install(hooks);
    planner::install();
    scan::install();
    identity::install();
}
