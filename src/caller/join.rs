//! How a database comes to draw on another's counters.
//!
//! Invariant: its own counters are durably stale before it draws on the allocator, and it draws on
//! the allocator only once that has all its tags and keys. Every step can be repeated.

use super::mail;
use crate::allocator::{keys, listing, record};
use crate::logic::draw::mailbox::MAX_MESSAGE;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{Fact, Request, to_json};
use crate::logic::fleet::record::{FleetId, Record, Standing};
use crate::pg::inplace::Table;
use crate::pg::xact;
use crate::shared::memory::Shared;
use crate::shared::wait::Wait;

const TAGS_IN_A_PAGE: i64 = 2000;

pub fn has_joined(record: &Record, fleet: Option<FleetId>) -> bool {
    record.standing == Standing::Joined && Some(record.fleet) == fleet && !record.has_unshared
}

/// It has drawn on another fleet than `fleet`, and may not leave that one.
pub fn is_in_other_fleet(record: &Record, fleet: FleetId, may_leave: Option<FleetId>) -> bool {
    record.has_fleet() && record.fleet != fleet && Some(record.fleet) != may_leave
}

pub fn join(shared: &'static Shared, fleet: FleetId, may_leave: Option<FleetId>) -> Result<()> {
    record::change(|record| {
        if is_in_other_fleet(record, fleet, may_leave) {
            return Err(Error::OtherFleet("this database"));
        }
        if !has_joined(record, Some(fleet)) {
            record.join(fleet);
        }
        Ok(())
    })??;
    Wait::new(shared).until_durable(shared.wal.wanted(), None)?;

    // Waits for transactions that are adding rows, and for any other session that is handing over.
    let _tables =
        [c"segments", c"counters", c"keys"].into_iter().map(Table::exclude_writers).collect::<Result<Vec<_>>>()?;
    let record = record::load()?;
    if record.has_unshared {
        send(shared, keys::list(None)?.into_iter().map(|(name, key)| Fact::Key(name, key)))?;
        for list in [listing::tags, listing::scopes] {
            let mut after = Some(String::new());
            while let Some(last) = after {
                let page = xact::with_scratch_memory(|| list(&last, TAGS_IN_A_PAGE))?;
                after = page.last().map(|listed| listed.name.clone());
                send(shared, page.iter().map(|listed| Fact::Tag(listed.name.clone(), listed.fact(&record))))?;
            }
        }
        record::change(|record| record.has_unshared = false)?;
    }
    Ok(())
}

/// In as few messages as hold them.
fn send(shared: &'static Shared, facts: impl Iterator<Item = Fact>) -> Result<()> {
    let mut facts = facts.peekable();
    while facts.peek().is_some() {
        let mut size = to_json(&Request::HandOver(Vec::new())).len();
        let mut fits = |fact: &Fact| {
            size += to_json(fact).len() + 1;
            size <= MAX_MESSAGE
        };
        let message = Request::HandOver(std::iter::from_fn(|| facts.next_if(&mut fits)).collect());
        mail::send(&message, &Wait::new(shared))?;
    }
    Ok(())
}
