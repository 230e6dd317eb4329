//! Tells the fleet which tags this database's columns draw on. A member keeps a reserve of each, and
//! the allocator lets no other member spoil them.

use super::inventory;
use super::sequences::{self, Sequence};
use crate::allocator::record;
use crate::caller::{mail, requests};
use crate::logic::error::Result;
use crate::logic::fleet::protocol::{Request, Uses};
use crate::pg::database;
use std::collections::BTreeMap;

/// In a visitor.
pub fn run() -> Result<()> {
    let rooms = rooms()?;
    // A database that has never used idgen stays out of the fleet.
    if rooms.is_empty() && record::find()?.is_none() {
        return Ok(());
    }
    let mut pages = mail::pages(rooms.into_iter()).into_iter().peekable();
    let (mut after, mut is_last) = (String::new(), false);
    while !is_last {
        let tags = pages.next().unwrap_or_default();
        is_last = pages.peek().is_none();
        let last = tags.last().map(|(tag, _)| tag.clone()).unwrap_or_default();
        let after = std::mem::replace(&mut after, last);
        requests::submit(Request::Uses(Uses { database: database::current(), after, tags, is_last }))?;
    }
    Ok(())
}

/// For each tag, where the narrowest of its keys ends.
fn rooms() -> Result<BTreeMap<String, i64>> {
    let mut rooms = BTreeMap::new();
    let mut note = |tag: &str, room: i64| {
        let known = rooms.entry(tag.to_owned()).or_insert(room);
        *known = room.min(*known);
    };
    for oid in sequences::all()? {
        let Some(label) = sequences::label(oid) else { continue };
        if let Some((tag, sequence)) = label.generator.tag().zip(Sequence::find(oid)?) {
            note(tag, sequence.options.limit());
        }
    }
    for column in inventory::all()? {
        if let Some(tag) = column.generator().as_ref().and_then(|generator| generator.tag()) {
            note(tag, column.narrowest()?);
        }
    }
    Ok(rooms)
}
