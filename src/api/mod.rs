//! The SQL functions, one file for each family. They only convert arguments and results.
//!
//! `sql/` declares them, which keeps signatures, rights and comments in one place. Text arrives
//! as bytes, because pgrx's `&str` refuses a database that is not UTF-8.
#![allow(clippy::result_large_err, reason = "pgrx needs its own error type, unboxed")]

mod allocator;
mod base62;
mod columns;
mod opaque;
mod planner;
mod restore;
mod routing;
mod segment;
mod sequence;
mod snowflake;
mod sortable;
mod status;

use crate::logic::draw::pick::Residue;
use crate::logic::error::{Error, Result};
use crate::logic::time::UnixTime;
use crate::pg::call::Call;
use crate::pg::{clock, text};
use pgrx::pg_sys::Datum;

/// `#[pg_extern]` keeps the SQLSTATE and hint of this error type alone.
type Reported<T> = Result<T, pgrx::pg_sys::panic::ErrorReport>;

/// Not `ok_or`, which would build and drop an error on every call.
#[inline(always)]
fn required<T>(what: &'static str, value: Option<T>) -> Result<T> {
    let Some(value) = value else { return Err(Error::Null(what)) };
    Ok(value)
}

#[inline]
fn timestamp(time: UnixTime, id: impl ToString) -> Result<Datum> {
    clock::to_timestamptz(time).map(Datum::from).ok_or_else(|| Error::TimeOverflow(id.to_string()))
}

#[inline]
fn instant(call: &Call, index: usize) -> Result<UnixTime> {
    required("at", call.integer(index)).map(clock::from_timestamptz)
}

/// From the arguments `shard_key` and `shards`.
#[inline]
fn residue(call: &Call, index: usize) -> Result<Residue> {
    Residue::new(required("shard_key", call.integer(index))?, required("shards", call.narrow(index + 1))?)
}

/// Converts text only to say what is wrong with it. Every encoding spells a valid code the same way.
#[cold]
fn explain(what: &'static str, bytes: &[u8], problem: impl FnOnce(&str) -> Error) -> Error {
    text::decode_at_most(what, bytes, 255).map_or_else(|error| error, |text| problem(&text))
}
