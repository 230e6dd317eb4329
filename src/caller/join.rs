//! How a database comes to draw on another's counters.
//!
//! Invariant: its own counters are durably stale before it draws on the allocator, and it draws on
//! the allocator only once that has all its tags and keys. Every step can be repeated.

use super::mail;
use crate::allocator::record;
use crate::allocator::store::Postgres;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::memory::{self, Page};
use crate::logic::fleet::protocol::{Fact, Request};
use crate::logic::fleet::record::{FleetId, Record};
use crate::logic::fleet::store::Catalog;
use crate::shared::parts::Shared;
use crate::shared::wait::Wait;

pub fn has_joined(record: &Record, fleet: Option<FleetId>) -> bool {
    fleet.is_some_and(|fleet| record.has_joined(fleet))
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
    let wait = Wait::new(shared);
    wait.until_durable(shared.wal.wanted(), None)?;
    // Rows that an open transaction is adding would be missing from the pages.
    wait.until_admitted(|| if Postgres.has_other_writers()? { Err(Error::JOINING) } else { Ok(()) })?;
    let record = record::load()?;
    let mut page = (record.unshared > 0).then_some(Page::First);
    while let Some(current) = page {
        let facts;
        (facts, page) = memory::read(&Postgres, &record, &current)?;
        for facts in mail::pages(facts.into_iter().filter(|fact| matches!(fact, Fact::Key(..) | Fact::Tag(..)))) {
            mail::send(&Request::HandOver(facts), &Wait::new(shared))?;
        }
    }
    record::change(|changed| changed.note_handed_over(record.unshared))
}
