//! Handing out what was granted: the lock-free code, and what stands next to it.

pub mod block;
pub mod keeper;
pub mod mailbox;
pub mod mark;
pub mod pick;
pub mod slot;
pub mod slots;
pub mod snowflake;
pub mod window;
pub mod word;
