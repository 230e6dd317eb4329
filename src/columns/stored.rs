//! Reads the keys that a column holds, as the numbers that were drawn for them.

use super::inventory::{self, Column};
use crate::caller::{citus, keys};
use crate::logic::codes::base62::POWERS;
use crate::logic::codes::opaque::Cipher;
use crate::logic::columns::shape::{Clusters, Coding, Digits};
use crate::logic::error::{Error, Result};
use crate::pg::{schema, spi, text, xact};
use std::rc::Rc;

/// How to tell generated codes from hand-picked ones. Every key of an integer column counts.
#[derive(Clone, Copy)]
pub enum Among {
    /// A counter that is known to have come this far.
    Counted(i64),
    /// Snowflake IDs, which cannot be above this.
    UpTo(i64),
}

/// The column has rows whose keys do not give the numbers back, or is on a server that does not answer.
pub struct Unreadable;

/// A number, and the column that holds it.
type Key<'a> = (i64, &'a Column);

/// None if no key counts.
pub fn highest(column: &Column, among: Among) -> Result<Result<Option<i64>, Unreadable>> {
    // A distributed table has its rows elsewhere.
    if !citus::is_installed() && schema::is_empty(column.relation) {
        return Ok(Ok(None));
    }
    if schema::is_foreign(column.relation) {
        return Ok(xact::try_savepoint(|| read_highest(column, among)).unwrap_or(Err(Unreadable)));
    }
    read_highest(column, among)
}

fn read_highest(column: &Column, among: Among) -> Result<Result<Option<i64>, Unreadable>> {
    let Column { relation, table, quoted, .. } = column;
    let mut highest = None;
    if column.room.is_some() && column.is_bare() {
        spi::scan(*relation, &format!("SELECT max({quoted})::bigint FROM {table}"), |row| highest = row.get());
        return Ok(Ok(highest));
    }
    let cipher = cipher(column)?;
    let is_readable = |coding: &&Coding| cipher.is_some() || !matches!(coding.digits, Digits::Opaque { .. });
    let Some(coding) = column.coding.as_ref().filter(is_readable) else {
        return Ok(if has_keys(column) { Err(Unreadable) } else { Ok(None) });
    };
    let mut clusters = Clusters::new(code_room(column)?);
    spi::scan(*relation, &format!("SELECT {quoted}::text FROM {table} WHERE {quoted} IS NOT NULL"), |row| {
        match (coding.number(&row.get::<String>(), |code| cipher.as_ref()?.decode(code)), among) {
            (Some(number), Among::UpTo(most)) if number <= most => highest = highest.max(Some(number)),
            (Some(number), Among::Counted(_)) => clusters.add(number),
            _ => {}
        }
    });
    Ok(Ok(if let Among::Counted(reached) = among { clusters.highest(reached) } else { highest }))
}

/// The highest of several columns' keys and any column that cannot be read.
pub fn highest_of(columns: &[Column], among: Among) -> Result<(Option<Key<'_>>, Option<&Column>)> {
    let (mut found, mut unreadable) = (Vec::new(), None);
    for column in inventory::topmost(columns) {
        match highest(column, among)? {
            Ok(key) => found.extend(key.map(|key| (key, column))),
            Err(Unreadable) => unreadable = Some(column),
        }
    }
    Ok((found.into_iter().max_by_key(|&(key, _)| key), unreadable))
}

pub fn has_keys(Column { relation, table, quoted, .. }: &Column) -> bool {
    let mut has_any = false;
    spi::scan(*relation, &format!("SELECT FROM {table} WHERE {quoted} IS NOT NULL LIMIT 1"), |_| has_any = true);
    has_any
}

/// The largest number that the column's codes have the width for.
pub fn code_room(column: &Column) -> Result<i64> {
    let width = match column.coding.as_ref().map(|coding| &coding.digits) {
        Some(&Digits::Base62 { width }) => width,
        _ => cipher(column)?.map(|cipher| cipher.width()),
    };
    Ok(width.and_then(|width| POWERS.get(width)).map_or(i64::MAX, |&codes| codes as i64 - 1))
}

/// Advancing cannot be undone, so a key that would use up half of a tag is taken for a mistake.
pub fn check_plausible(key: i64, column: &Column, tag: &str) -> Result<()> {
    if key > code_room(column)? / 2 {
        Err(Error::KeyTooHigh { place: column.place(), key, tag: tag.into() })
    } else {
        Ok(())
    }
}

/// None unless the column holds opaque codes whose key is here.
fn cipher(column: &Column) -> Result<Option<Rc<Cipher>>> {
    let Some(Coding { digits: Digits::Opaque { key }, .. }) = &column.coding else { return Ok(None) };
    match keys::cipher(&text::encode(key)) {
        Err(Error::UnknownKey(_)) => Ok(None),
        Err(Error::Relayed(failure)) if failure.is_undefined() => Ok(None),
        other => other.map(Some),
    }
}

/// The highest number in those of the columns that can be read, or 0.
pub fn highest_readable(columns: &[Column]) -> Result<i64> {
    Ok(highest_of(columns, Among::Counted(0))?.0.map_or(0, |(key, _)| key))
}
