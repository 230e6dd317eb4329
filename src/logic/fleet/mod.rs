//! Who is granted what. A *line* is a tag's values, a scope's values, or a node number's time.
//!
//! 1. A server issues only what its own WAL says that it holds: `member`, `memory`.
//! 2. An allocator stays under a ceiling that its members have saved: `counter`, `allocator::own`.
//! 3. Only listed members draw or vouch: `allocator::roster`.
//! 4. A recovery waits for every listed member, and resumes above the highest ceiling: `allocator::state`.
//!
//! `history` and `record` notice when a recovery is due. `docs/uniqueness.md` has the argument.

pub mod address;
pub mod allocator;
pub mod counter;
pub mod history;
pub mod lease;
pub mod listing;
pub mod marker;
pub mod member;
pub mod memory;
pub mod protocol;
pub mod record;
pub mod reserve;
pub mod seat;
pub mod store;
