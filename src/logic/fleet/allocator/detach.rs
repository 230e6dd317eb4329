//! Databases whose rows come from elsewhere: a subscriber, and a copy that is to be on its own.

use super::counter::Counter;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::{CounterRow, REMEMBERED, SUBSCRIBED};
use crate::logic::fleet::record::{FleetId, Record, Standing, Term};
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Store;
use crate::logic::name::{self, Name};

/// An allocator that members are drawing on is no copy.
pub fn check(store: &impl Store) -> Result<()> {
    let record = store.record()?;
    let is_serving = record.standing == Standing::Allocator && !store.is_member() && !store.are_members_silent();
    if is_serving && store.listed()?.iter().any(|listing| listing.contact.greeted == Some(store.start())) {
        return Err(Error::NoCopy("members are drawing on it"));
    }
    Ok(())
}

/// Leaves the fleet for good. Each counter goes on from the highest value that is known here, and one
/// whose value is not known stays stale. It can be repeated.
pub fn leave_fleet(store: &impl Store) -> Result<()> {
    store.change_record(|record| {
        // With a term it has a fleet, so any other refuses it. The lowest is overtaken by all that it may go on to.
        let (fleet, term) = match record.standing {
            Standing::Alone if record.has_fleet() => (record.fleet, record.term),
            _ => (FleetId(store.random()), Term(1)),
        };
        let Record { lineage, skips, layout, mark, tenure, .. } = *record;
        *record = Record { skips, layout, mark, tenure, term, is_copy: false, ..Record::new(lineage, fleet) };
    })?;
    store.confirm_history();
    store.change_seat(|_| Seat::default())?;
    store.forget_fleet()?;
    let record = store.record()?;
    each_line(store, "", |name| {
        let Some(mut counter) = Counter::lock_row(store, name, record)? else { return Ok(()) };
        counter.edit(|row| {
            if row.tenure == REMEMBERED {
                // Only the allocator knew of the skips that it had paid.
                (row.tenure, row.paid) = (record.tenure, record.skips);
            }
            (row.ceiling, row.offered) = (0, 0);
        });
        counter.save();
        // A database beside its server's home has saved what it drew, but no tags. A dropped one was cut.
        let lacks_tag = counter.is_dropped() && counter.is_live() && counter.row().cut < counter.highest();
        drop(counter);
        let tag = name::split(&name).map_or(name, |(tag, _)| name::clip(tag));
        if lacks_tag && (tag == name || store.counter(&tag)?.is_none()) {
            store.insert_tag(tag, Steps::default(), CounterRow::new(0, &record, store.random()))?;
        }
        Ok(())
    })
}

/// For a tag whose keys a publisher draws. It and its scopes grant nothing until they are moved past those.
pub fn suspend(store: &impl Store, tag: Name) -> Result<()> {
    let record = store.record()?;
    let suspend = |name| {
        if let Some(mut counter) = Counter::lock_row(store, name, record)?.filter(Counter::is_live) {
            counter.edit(|row| row.tenure = SUBSCRIBED);
            counter.cut(counter.highest());
        }
        Ok(())
    };
    suspend(tag)?;
    each_line(store, &format!("{tag}{}", name::SEPARATOR), suspend)
}

/// Those whose names go on from `prefix`.
fn each_line(store: &impl Store, prefix: &str, visit: impl Fn(Name) -> Result<()>) -> Result<()> {
    let mut after = Some(prefix.to_owned());
    while let Some(last) = after.take() {
        for line in store.lines_after(&last)? {
            if !line.name.starts_with(prefix) {
                return Ok(());
            }
            visit(name::clip(&line.name))?;
            after = Some(line.name);
        }
    }
    Ok(())
}
