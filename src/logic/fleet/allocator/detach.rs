//! Databases whose rows come from elsewhere: a subscriber, and a copy that is to be on its own.

use super::counter::Counter;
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
    each_counter(
        store,
        "",
        |_| true,
        |counter| {
            counter.edit(|row| {
                if row.tenure == REMEMBERED {
                    // Only the allocator knew of the skips that it had paid.
                    *row = CounterRow { tenure: record.tenure, paid: record.skips, ..*row };
                }
                (row.ceiling, row.offered) = (0, 0);
            });
            counter.save();
        },
    )
}

/// For a tag whose keys a publisher draws. It and its scopes grant nothing until they are moved past those.
pub fn suspend(store: &impl Store, tag: Name) -> Result<()> {
    let suspend = |counter: &mut Counter<_>| {
        if counter.is_live() {
            counter.edit(|row| row.tenure = SUBSCRIBED);
            counter.cut(counter.highest());
        }
    };
    Counter::lock_row(store, tag, store.record()?)?.iter_mut().for_each(suspend);
    let scopes = format!("{tag}{}", name::SEPARATOR);
    each_counter(store, &scopes, |name| name.starts_with(&scopes), suspend)
}

/// In the order of their names, from `after` for as long as they are `wanted`.
fn each_counter<'a, S: Store>(
    store: &'a S,
    after: &str,
    is_wanted: impl Fn(&str) -> bool,
    change: impl Fn(&mut Counter<'a, S>),
) -> Result<()> {
    let (record, mut after) = (store.record()?, Some(after.to_owned()));
    while let Some(last) = after.take() {
        for line in store.lines_after(&last)? {
            if !is_wanted(&line.name) {
                return Ok(());
            }
            Counter::lock_row(store, name::clip(&line.name), record)?.iter_mut().for_each(&change);
            after = Some(line.name);
        }
    }
    Ok(())
}
