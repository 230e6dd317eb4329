//! Clears away the scopes of a tag that a fleet has dropped.
//!
//! Invariant: a scope's row goes only once its tag's `buried` is above it, and every scope of that
//! tag resumes from there. So one number stands for them all, at the allocator and on each member.

use super::counter::Counter;
use super::state;
use crate::logic::draw::block::Steps;
use crate::logic::error::Result;
use crate::logic::fleet::store::{Line, Store};
use crate::logic::name::{self, Name};

/// Deletes the page of scopes that follows `after`, and returns its last. None once there is no more to do.
pub fn bury(store: &impl Store, tag: Name, after: Option<&str>) -> Result<Option<String>> {
    let record = state::resume(store)?;
    let is_tombstone = |counter: &Counter<_>| counter.is_dropped() && counter.is_live();
    let Some(mut tombstone) = Counter::lock_row(store, tag, record)?.filter(is_tombstone) else { return Ok(None) };
    let scopes = page(store, tag, after)?;
    // A scope may still owe a skip.
    let steps = Steps { step: 1, max_step: tombstone.row().max_step };
    let highest = |line: &Line| line.row.map(|row| row.settled(steps, &record).value);
    let Some(highest) = scopes.iter().filter_map(highest).max() else { return Ok(None) };
    // It rises each time, which has members look at their own rows again.
    tombstone.edit(|row| row.buried = row.buried.max(highest).saturating_add(1));
    tombstone.save();
    delete(store, scopes, tombstone.row().buried)
}

/// The same on a member, for what its allocator has buried.
pub fn forget(store: &impl Store, tag: Name, after: Option<&str>) -> Result<Option<String>> {
    delete(store, page(store, tag, after)?, store.counter(&tag)?.map_or(0, |row| row.buried))
}

fn page(store: &impl Store, tag: Name, after: Option<&str>) -> Result<Vec<Line>> {
    let prefix = format!("{tag}{}", name::SEPARATOR);
    let mut lines = store.lines_after(after.unwrap_or(&prefix))?;
    lines.retain(|line| line.name.starts_with(&prefix));
    Ok(lines)
}

fn delete(store: &impl Store, scopes: Vec<Line>, buried: i64) -> Result<Option<String>> {
    let Some((first, last)) = scopes.first().zip(scopes.last()) else { return Ok(None) };
    store.delete_counters(&first.name, &last.name, buried)?;
    Ok(Some(last.name.clone()))
}
