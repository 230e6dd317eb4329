//! `setval` and `RESTART` on an adopted sequence.
//!
//! Invariant: a tag is lowered only in a database that has never been part of a fleet, only if it was
//! made for a sequence that is its only user, never below a stored key, and only while no other
//! transaction can hold one of its values.

use super::generators::{self, SHORT_LEAD};
use super::sequences::{self, Sequence};
use super::stored::{self, Among};
use super::{guards, inventory};
use crate::allocator::store::Postgres;
use crate::allocator::{scopes, service};
use crate::caller::position;
use crate::logic::columns::label::{Generator, SequenceLabel};
use crate::logic::error::Result;
use crate::logic::fleet::allocator::tags;
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::Catalog;
use crate::pg::lock::{self, Mode};
use crate::pg::{report, xact};

/// What has moved the sequence.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Setval,
    /// A statement that a rollback undoes.
    Ddl,
}

/// Has the next value be the first above `past`, or says why it will be higher.
pub fn move_to(sequence: &Sequence, generator: &Generator, past: i64, cause: Cause) -> Result<()> {
    if let Some(reason) = try_to_move(sequence, generator, past, cause)? {
        report::notice(format!("{} goes on from where it is, since {reason}", sequence.place()));
    }
    Ok(())
}

/// The same in silence. Returns what keeps the generator higher.
pub fn try_to_move(
    sequence: &Sequence,
    generator: &Generator,
    past: i64,
    cause: Cause,
) -> Result<Option<&'static str>> {
    let Some(tag) = generator.tag() else {
        let is_there = past == position::of_snowflakes()?;
        let has_moved = is_there || generators::pass(generator, past, SHORT_LEAD, &sequence.place(), None)?;
        return Ok((!has_moved).then_some("snowflake IDs follow the clock"));
    };
    guards::supply_missing(sequence, tag, Some(past))?;
    let reached = position::of_tag(generators::name(tag))?.map(|position| position.passed);
    if reached == Some(past) && generators::standing()? == Some(Standing::Alone) && !generators::is_stale_here(tag)? {
        return Ok(None);
    }
    let is_lower = reached.is_some_and(|reached| past < reached);
    let mut obstacle = None;
    if is_lower || cause == Cause::Ddl && reached != Some(past) {
        obstacle = restart(sequence, tag, past, cause)?;
        if obstacle.is_none() {
            if sequences::label(sequence.oid).is_some_and(|label| label.floor.is_some()) {
                sequence.set_label(Some(&SequenceLabel { generator: generator.clone(), floor: None }));
            }
            return Ok(None);
        }
    }
    let has_moved = generators::advance_by_hand(tag, past, false)?;
    Ok(obstacle.filter(|_| is_lower && !has_moved))
}

/// For a dump's `setval`. The counter that the dump has brought stands at the end of a block.
pub fn restore(sequence: &Sequence, generator: &Generator, past: i64) -> Result<()> {
    if is_only_user(sequence, generator)? {
        return try_to_move(sequence, generator, past, Cause::Setval).map(drop);
    }
    raise(sequence, generator, past)
}

/// Asks no other server if this one knows that the generator is high enough.
pub fn raise(sequence: &Sequence, generator: &Generator, past: i64) -> Result<()> {
    let Some(tag) = generator.tag() else {
        let is_behind = position::of_snowflakes()? < past;
        return is_behind
            .then(|| generators::pass(generator, past, SHORT_LEAD, &sequence.place(), None))
            .transpose()
            .map(drop);
    };
    // A stale tag refuses anyway, until it is told of keys that this dump may lack.
    if generators::standing()? == Some(Standing::Joined) || generators::is_stale_here(tag)? {
        return Ok(());
    }
    if position::of_tag(generators::name(tag))?.map_or(0, |position| position.passed) < past {
        guards::supply_missing(sequence, tag, Some(past))?;
        generators::advance_by_hand(tag, past, false)?;
    }
    Ok(())
}

/// For a dump's `setval` without the preload. The first draw moves the generator, if the dump's own counter is too low.
pub fn note_floor(sequence: &Sequence, label: &SequenceLabel, state: (i64, bool)) -> Result<()> {
    let counter = label.generator.tag().map(|tag| Postgres.counter(tag)).transpose()?.flatten();
    let floor = Some(sequence.passed(state)).filter(|&past| past > counter.map_or(0, |row| row.value));
    if !sequence.is_exhausted(state) && floor > label.floor {
        sequence.set_label(Some(&SequenceLabel { floor, ..label.clone() }));
    }
    Ok(())
}

/// A dump of 0.2.0 sets an adopted sequence to its maximum, after loading keys that the tag may not know of.
pub fn pass_stored_keys(sequence: &Sequence, generator: &Generator) -> Result<()> {
    let Some(tag) = generator.tag().filter(|_| generators::standing() == Ok(Some(Standing::Alone))) else {
        return Ok(());
    };
    let Some(known) = generators::describe(tag)?.filter(|known| !known.is_stale) else { return Ok(()) };
    let columns = inventory::of_sequence(sequence.oid)?;
    let highest = stored::highest_of(&columns, Among::Counted(known.highest))?.0;
    highest
        .map(|(key, column)| generators::pass(generator, sequence.after(key), 0, &column.place(), None))
        .transpose()
        .map(drop)
}

/// Whether nothing else, on any server, can have had its generator's values.
pub fn is_only_user(sequence: &Sequence, generator: &Generator) -> Result<bool> {
    generator.tag().map_or(Ok(false), |tag| Ok(other_users(sequence, tag)?.is_none()))
}

/// Why something else may have the tag's values. None if only the sequence has had any.
fn other_users(sequence: &Sequence, tag: &str) -> Result<Option<&'static str>> {
    if generators::standing()? != Some(Standing::Alone) || generators::is_stale_here(tag)? {
        return Ok(Some("other servers may hold its values"));
    }
    // Whoever calls `segment_next` takes no lock, and may keep its values anywhere.
    if generators::is_for_sequence(tag)? == Some(false) {
        return Ok(Some("its tag was not made for it"));
    }
    let is_shared = sequences::of_tag(tag) != [sequence.oid] || !inventory::direct_of_tag(tag)?.is_empty();
    Ok(is_shared.then_some("its tag has other users"))
}

/// Starts the tag afresh. Returns what keeps it from being done.
fn restart(sequence: &Sequence, tag: &str, past: i64, cause: Cause) -> Result<Option<&'static str>> {
    if let Some(obstacle) = other_users(sequence, tag)? {
        return Ok(Some(obstacle));
    }
    let columns = inventory::of_sequence(sequence.oid)?;
    let tables: Vec<_> = columns.iter().flat_map(|column| lock::family(column.relation)).collect();
    // `setval` is final at once, unless a rollback could bring deleted keys back.
    let may_roll_back = cause == Cause::Ddl || tables.iter().any(|&table| lock::is_held(table, Mode::Rows));
    let attempt = || {
        let mut users = tables.iter().copied().chain([sequence.oid]);
        if !users.all(|relation| lock::try_take(relation, Mode::Writers)) {
            return Ok(Err("another transaction may hold one of its values"));
        }
        let among = generators::among(&Generator::Segment(tag.into()), 0)?;
        let (highest, unreadable) = stored::highest_of(&columns, among)?;
        if unreadable.is_some() || scopes::exist(generators::name(tag))? {
            return Ok(Err("not all the keys of its tag can be read"));
        }
        // So that a rollback finds the counter where the last call has left it.
        let reached = service::give_back(generators::name(tag))?;
        let stored = highest.map_or(0, |(key, _)| sequence.after(key));
        let past = past.max(stored.min(reached)).max(0);
        if past != reached {
            tags::restart(&Postgres, generators::name(tag), past, may_roll_back)?;
        }
        Ok(Ok(past != reached))
    };
    Ok(xact::tentatively(attempt, |&outcome| may_roll_back && outcome == Ok(true))?.err())
}
