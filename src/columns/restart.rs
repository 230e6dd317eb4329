//! `setval` and `RESTART` on an adopted sequence.
//!
//! Invariant: a tag is lowered only in a database that has never been part of a fleet, only if it was
//! made for a sequence that is its only user, never below a stored key, and only while no other
//! transaction can hold one of its values.

use super::generators::{self, SHORT_LEAD};
use super::inventory;
use super::sequences::Sequence;
use super::stored::{self, Among};
use crate::allocator::store::Postgres;
use crate::allocator::{scopes, service};
use crate::logic::columns::label::Generator;
use crate::logic::error::Result;
use crate::logic::fleet::allocator::tags;
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::Catalog;
use crate::pg::lock::{self, Mode};
use crate::pg::{report, xact};

/// Has the next value be the first above `past`, or says why it will be higher.
pub fn move_to(sequence: &Sequence, generator: &Generator, past: i64) -> Result<()> {
    let has_moved = match generator.tag() {
        Some(tag) => generators::advance_by_hand(tag, past, false)?,
        None => generators::pass(generator, past, SHORT_LEAD, &sequence.place(), None)?,
    };
    if has_moved {
        return Ok(());
    }
    let reason = match generator.tag() {
        Some(tag) => lower(sequence, tag, past)?,
        None => Some("snowflake IDs follow the clock"),
    };
    reason
        .into_iter()
        .for_each(|reason| report::notice(format!("{} goes on from where it is, since {reason}", sequence.place())));
    Ok(())
}

/// A dump sets an adopted sequence to its maximum, after loading keys that the tag may not know of.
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

/// Returns what keeps it from being done.
fn lower(sequence: &Sequence, tag: &str, past: i64) -> Result<Option<&'static str>> {
    if generators::standing()? != Some(Standing::Alone) {
        return Ok(Some("other servers may hold its values"));
    }
    // Whoever calls `segment_next` takes no lock, and may keep its values anywhere.
    if !Postgres.counter(tag)?.is_some_and(|row| row.is_for_sequence) {
        return Ok(Some("its tag was not made for it"));
    }
    let (columns, sequences) = inventory::of_tag(tag)?;
    if columns.iter().any(|column| column.sequence() != Some(sequence.oid)) || sequences != [sequence.oid] {
        return Ok(Some("its tag has other users"));
    }
    let may_roll_back = xact::has_written();
    let attempt = || {
        let mut users = columns.iter().flat_map(|column| lock::family(column.relation)).chain(sequences);
        if !users.all(|relation| lock::try_take(relation, Mode::Writers)) {
            return Ok(Err("another transaction may hold one of its values"));
        }
        let among = generators::among(&Generator::Segment(tag.into()), 0)?;
        let (highest, unreadable) = stored::highest_of(&columns, among)?;
        if unreadable.is_some() || scopes::exist(generators::name(tag))? {
            return Ok(Err("not all the keys of its tag can be read"));
        }
        let past = highest.map_or(past, |(key, _)| past.max(sequence.after(key))).max(0);
        let is_needed = service::next_value(generators::name(tag))? > past.saturating_add(1);
        if is_needed {
            tags::restart(&Postgres, generators::name(tag), past, may_roll_back)?;
        }
        Ok(Ok(is_needed))
    };
    Ok(xact::tentatively(attempt, |&outcome| may_roll_back && outcome == Ok(true))?.err())
}
