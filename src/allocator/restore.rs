//! What the catalog's triggers do with rows that a restore or logical replication inserts.
//!
//! The database may be in use meanwhile, and the tables may come in any order, so a row that
//! meets one of ours is merged with it. None of this needs the preload.

use super::store::{self, Postgres};
use super::{keys, record, seat};
use crate::logic::error::Result;
use crate::logic::fleet::allocator::counter::Counter;
use crate::logic::fleet::counter::{CounterRow, REMEMBERED, STALE};
use crate::logic::fleet::record::{Loss, Record, Standing};
use crate::logic::fleet::seat::Seat;
use crate::logic::name::Name;
use crate::pg::{database, process, xact};
use crate::shared::parts;

pub fn merge_record(restored: &Record) -> Result<()> {
    record::change(|record| record.merge(restored, process::random()))?;
    xact::after_commit(|| parts::if_attached(|shared| shared.server.note_restore(database::current())));
    record::invalidate()
}

pub fn merge_seat(restored: Seat) -> Result<()> {
    seat::change(|seat| seat.merge(restored)).map(drop)
}

/// False if the tag has no counter here, so that the row has to be inserted.
pub fn merge_counter(tag: Name, restored: CounterRow) -> Result<bool> {
    let record = record::peek()?.unwrap_or_default();
    let Some(mut counter) = Counter::lock_row(&Postgres, tag, record)? else { return Ok(false) };
    // What the restored row owes is in the restored record, which may still be to come.
    counter.edit(|row| {
        row.paid.lost = row.paid.lost.min(restored.paid.lost);
        row.paid.switchovers = row.paid.switchovers.min(restored.paid.switchovers);
        row.paid.recoveries = row.paid.recoveries.min(restored.paid.recoveries);
        row.offered = row.offered.max(restored.offered);
        (row.floor, row.buried) = (row.floor.max(restored.floor), row.buried.max(restored.buried));
        row.promised = row.promised.max(restored.promised);
        row.is_for_sequence &= restored.is_for_sequence;
        // Its source may go on granting. An allocator's members will say how far.
        let is_foreign = restored.tenure == STALE || (restored.tenure == REMEMBERED) != (row.tenure == REMEMBERED);
        if is_foreign && record.standing != Standing::Allocator {
            row.tenure = STALE;
        }
    });
    counter.cut(restored.value);
    Ok(true)
}

/// After each statement. `has_members`: the rows show that they come from an allocator.
pub fn note(has_members: bool) -> Result<()> {
    record::change(|record| {
        record.unshared += 1;
        if has_members && record.standing != Standing::Joined && record.loss().is_none() {
            record.standing = Standing::Allocator;
            record.begin_recovery(Loss::CERTAIN, process::random());
        }
    })?;
    keys::invalidate();
    store::tell_everything_at_commit();
    // A member hands the rows over without waiting for their first use.
    xact::after_commit(|| {
        if let Some(shared) = parts::attached().filter(|shared| shared.link.membership().fleet.is_some()) {
            shared.chores.request_sweep();
            shared.signals.agent().set();
        }
    });
    Ok(())
}
