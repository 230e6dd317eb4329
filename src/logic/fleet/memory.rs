//! A member's memory: the allocator's catalog, saved in the same tables of the member's own database.
//!
//! Invariant: the rows cover every grant that the member has used. So they are as fresh as its keys
//! in any backup, dump, standby or point-in-time recovery.

use super::counter::{CounterRow, REMEMBERED};
use super::listing::Listing;
use super::protocol::{Fact, TagFact};
use super::record::Record;
use super::store::{Catalog, Store};
use crate::logic::draw::block::Steps;
use crate::logic::error::Result;
use crate::logic::name::{self, Name};

/// The allocator has had all that the member knew, so its word replaces the member's.
pub fn save(store: &impl Store, record: &Record, fact: &Fact) -> Result<()> {
    match fact {
        Fact::Member(member) => store.save_listing(&Listing { member: member.clone(), ..Listing::default() }),
        Fact::Lease(entry) => store.save_lease(entry),
        Fact::Key(name, key) => {
            // A key of its own stays, since stored codes must decode for ever.
            if store.insert_key(name, key)? || store.key(name)?.as_ref() == Some(key) {
                store.share_key(name, record.fleet)?;
            }
            Ok(())
        }
        Fact::KeyName(_) => Ok(()),
        Fact::Tag(tag, fact) => save_tag(store, record, name::clip(tag), *fact),
    }
}

fn save_tag(store: &impl Store, record: &Record, tag: Name, fact: TagFact) -> Result<()> {
    let is_tag = name::split(&tag).is_none();
    let mut known = if is_tag { store.steps(&tag)? } else { None };
    if let Some(steps) = fact.steps.filter(|_| is_tag && known.is_none()) {
        // With its counter and in the transaction, which costs far less than a row that belongs to none.
        store.insert_tag(tag, steps, empty_row(store, record))?;
        known = Some(steps);
    }
    let lock = edit_row(store, record, &tag, known.or(fact.steps), |row| {
        (row.value, row.offered) = (row.value.max(fact.highest), fact.ceiling);
        (row.cut, row.floor) = (row.cut.max(fact.cut), row.floor.max(fact.floor));
        row.buried = row.buried.max(fact.buried);
    })?;
    match (known, fact.steps) {
        (Some(_), None) => store.delete_tag(tag, lock, true),
        (Some(known), Some(steps)) if known != steps => store.set_steps(tag, steps),
        _ => Ok(()),
    }
}

/// For a database that draws beside its server's home, so that its own dumps cover its keys.
pub fn save_use(store: &impl Store, name: &str, highest: i64) -> Result<()> {
    if store.counter(name)?.is_some_and(|row| row.value >= highest) {
        return Ok(());
    }
    edit_row(store, &store.record()?, name, None, |row| row.value = row.value.max(highest)).map(drop)
}

fn empty_row(store: &impl Store, record: &Record) -> CounterRow {
    CounterRow { tenure: REMEMBERED, ..CounterRow::new(0, record, store.random()) }
}

fn edit_row<S: Store>(
    store: &S,
    record: &Record,
    name: &str,
    steps: Option<Steps>,
    edit: impl FnOnce(&mut CounterRow),
) -> Result<S::Lock> {
    let (mut lock, stored, _) = loop {
        match store.lock_counter(name)? {
            Some(locked) => break locked,
            None => store.supply_counter(name, empty_row(store, record))?,
        }
    };
    let mut row = CounterRow { tenure: REMEMBERED, ..steps.map_or(stored, |steps| stored.settled(steps, record)) };
    edit(&mut row);
    if row != stored {
        store.write_counter(&mut lock, row, false);
    }
    Ok(lock)
}

/// Where the next page of a database's facts begins.
#[derive(Clone, Debug, PartialEq)]
pub enum Page {
    /// The members, the leases and the keys.
    First,
    LinesAfter(String),
}

/// Some of what the database holds, and the page that follows.
pub fn read(store: &impl Catalog, record: &Record, page: &Page) -> Result<(Vec<Fact>, Option<Page>)> {
    let mut facts = Vec::new();
    let after = match page {
        Page::First => {
            facts.extend(store.roster(-1)?.into_iter().map(|listing| Fact::Member(listing.member)));
            facts.extend(store.leases(None)?.into_iter().map(Fact::Lease));
            facts.extend(store.keys(None)?.into_iter().map(|(name, key)| Fact::Key(name, key)));
            ""
        }
        Page::LinesAfter(name) => name,
    };
    let lines = store.lines_after(after)?;
    let next = lines.last().map(|line| Page::LinesAfter(line.name.clone()));
    for line in lines {
        let fact = line.fact(record);
        // Whatever another fleet has granted is new to this one, up to that one's ceiling.
        let foreign = TagFact { highest: fact.highest.max(fact.ceiling), is_own: true, ..fact };
        facts.push(Fact::Tag(line.name, if record.is_foreign { foreign } else { fact }));
    }
    Ok((facts, next))
}
