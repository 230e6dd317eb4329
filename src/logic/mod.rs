//! Pure decisions. Nothing here calls PostgreSQL: state, time and chance come in as arguments.

pub mod codes;
pub mod columns;
pub mod draw;
pub mod error;
pub mod fleet;
pub mod name;
pub mod time;

#[cfg(test)]
mod tests;
