//! Who is granted what: the allocator, its members, and what each concludes from its past.

pub mod address;
pub mod allocator;
pub mod counter;
pub mod history;
pub mod lease;
pub mod member;
pub mod memory;
pub mod protocol;
pub mod record;
pub mod report;
pub mod store;
