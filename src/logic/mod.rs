//! Pure decisions. Nothing here calls PostgreSQL: state, time and chance come in as arguments.

pub mod address;
pub mod base62;
pub mod block;
pub mod epoch;
pub mod layout;
pub mod lease;
pub mod mailbox;
pub mod mark;
pub mod name;
pub mod opaque;
pub mod protocol;
pub mod slots;
pub mod snowflake;
pub mod sortable;
pub mod window;
pub mod word;

#[cfg(test)]
mod tests;
