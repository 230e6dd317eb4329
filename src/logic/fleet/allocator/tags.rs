//! Creating, changing and dropping the tags of this database.

use super::counter::{self, Counter};
use super::reach::Asker;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::{CounterRow, STALE};
use crate::logic::fleet::protocol::Advance;
use crate::logic::fleet::record::{Record, Standing};
use crate::logic::fleet::store::{Inserted, Store};
use crate::logic::name::{self, Name};

/// Says whether the tag is new.
pub fn create(
    store: &impl Store,
    tag: Name,
    start: i64,
    steps: Steps,
    is_for_sequence: bool,
    asker: Asker,
) -> Result<bool> {
    Error::check_range("start", start, 1, i64::MAX)?;
    if name::split(&tag).is_some() {
        return Err(Error::malformed("tag", &tag, "the character U+001F is kept for scopes"));
    }
    let (steps, record) = (Steps::new(steps.step, steps.max_step)?, store.record()?);
    // Its former fleet may have used the tag, so the default start proves nothing.
    let is_live = record.standing != Standing::Joined || start > 1;
    let row = CounterRow { floor: start - 1, is_for_sequence, ..CounterRow::new(start - 1, &record, store.random()) };
    let inserted =
        store.insert_tag(tag, steps, CounterRow { tenure: if is_live { row.tenure } else { STALE }, ..row })?;
    if inserted == Inserted::Nothing {
        return Ok(false);
    }
    if inserted == Inserted::Tag {
        let mut counter = Counter::lock(store, tag)?;
        asker.check_advance(store, &counter, start - 1, start - 1)?;
        counter.raise(start - 1);
        counter.edit(|row| (row.floor, row.is_for_sequence) = (row.floor.max(start - 1), is_for_sequence));
        if is_live {
            counter.revive();
        }
        counter.save_as_news();
    } else if record.standing == Standing::Alone {
        // They outlive a transaction that made the tag and then rolled back.
        store.delete_scopes(tag)?;
    }
    note_unshared(store, &record)?;
    Ok(true)
}

pub fn alter(store: &impl Store, tag: Name, step: Option<i64>, max_step: Option<i64>, asker: Asker) -> Result<()> {
    let mut counter = lock_for_change(store, tag)?;
    let steps = Steps::new(step.unwrap_or(counter.steps().step), max_step.unwrap_or(counter.steps().max_step))?;
    asker.check_steps(store, &counter, steps)?;
    if steps.max_step < counter.steps().max_step {
        // While it collects reports, anything under the ceiling may have been issued.
        if store.record()?.loss().is_none() {
            counter.edit(|row| row.lower_ceiling(steps));
        }
        counter.set_steps(steps);
    }
    // While the max_step that a skip is owed in is still known.
    counter.save();
    drop(counter);
    store.set_steps(tag, steps)
}

/// Says whether a value that would have been issued was given up. It takes no lock that lasts.
pub fn advance(store: &impl Store, &Advance { tag, past, stored, may_revive }: &Advance, asker: Asker) -> Result<bool> {
    let record = store.record()?;
    if may_revive && record.standing == Standing::Joined {
        create(store, name::split(&tag).map_or(tag, |(tag, _)| name::clip(tag)), 1, Steps::default(), false, asker)?;
    }
    let mut counter = lock_supplied(store, tag)?;
    if !may_revive {
        counter.check_live()?;
    }
    asker.check_advance(store, &counter, past, stored)?;
    let (rise, was_stale) = (past.saturating_sub(counter.highest()), !counter.is_live());
    counter.prepare_advance(past)?;
    // Its scopes may have been used elsewhere too.
    counter.edit(|row| row.floor = if was_stale { row.floor.max(past) } else { row.floor });
    counter.revive();
    let has_cut = counter.cut(past);
    drop(counter);
    note_unshared(store, &record)?;
    Ok(rise > 0 || was_stale || has_cut)
}

/// Until the transaction ends, grants of the tag wait for the lock on its counter's row.
pub fn remove(store: &impl Store, tag: Name, asker: Asker) -> Result<()> {
    let mut counter = lock_for_change(store, tag)?;
    asker.check_drop(store, &counter)?;
    counter.cut(counter.highest());
    counter.save_as_news();
    let is_shared = store.record()?.standing != Standing::Alone;
    store.discard_scopes(&tag);
    if !is_shared {
        store.delete_scopes(tag)?;
    }
    store.delete_tag(tag, counter.into_lock(), is_shared)
}

/// Starts the tag again above `past`, as a new counter. Only in a database that is alone, and while
/// no other transaction can have drawn on the tag.
///
/// If the transaction `may_roll_back`, that brings the old counter back.
/// Otherwise it is final at once, as `setval` is, and nobody waits for the commit.
pub fn restart(store: &impl Store, tag: Name, past: i64, may_roll_back: bool) -> Result<()> {
    let mut counter = Counter::lock(store, tag)?;
    if may_roll_back {
        let steps = counter.steps();
        drop(counter);
        remove(store, tag, Asker::Own)?;
        return create(store, tag, past.saturating_add(1), steps, true, Asker::Own).map(drop);
    }
    // A caller that finds the old slot empty looks the tag up again.
    counter.cut(counter.highest());
    let afresh = CounterRow::new(past, &store.record()?, store.random());
    counter.edit(|row| *row = CounterRow { floor: past, is_for_sequence: true, ..afresh });
    counter.save();
    Ok(())
}

/// Has the tag go on from where it is if the transaction that creates it rolls back.
pub fn keep_counter(store: &impl Store, tag: Name) -> Result<()> {
    store.supply_counter(&tag, CounterRow::new(0, &store.record()?, store.random()))
}

fn lock_for_change<S: Store>(store: &S, tag: Name) -> Result<Counter<'_, S>> {
    // This lock may wait for a transaction, so it is taken first.
    store.lock_tag(tag)?;
    lock_supplied(store, tag)
}

fn lock_supplied<S: Store>(store: &S, tag: Name) -> Result<Counter<'_, S>> {
    if name::split(&tag).is_none() && counter::steps(store, &tag)?.is_some() {
        store.supply_counter(
            &tag,
            CounterRow { tenure: STALE, ..CounterRow::new(0, &store.record()?, store.random()) },
        )?;
    }
    Counter::lock(store, tag)
}

/// What a database does on its own after leaving a fleet must be handed over if it goes back.
pub fn note_unshared(store: &impl Store, record: &Record) -> Result<()> {
    if record.unshared > 0 { Ok(()) } else { store.change_record(|record| record.unshared += 1) }
}
