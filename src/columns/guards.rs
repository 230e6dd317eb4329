//! Creating and dropping tags and keys, with an eye on the columns that already use them.

use super::generators;
use super::inventory::{self, Column};
use super::sequences::Sequence;
use super::stored::{self, Among};
use crate::allocator::store::Postgres;
use crate::caller::{keys, requests};
use crate::logic::codes::opaque::{Cipher, OpaqueKey};
use crate::logic::columns::shape::Source;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::tags;
use crate::logic::fleet::protocol::Request;
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::Catalog;
use crate::logic::name::Name;
use crate::pg::{process, text};

/// Starts above the keys that columns hold. Without a `start`, it refuses where it cannot read them.
pub fn create_tag(tag: Name, start: Option<i64>, steps: Steps, if_not_exists: bool) -> Result<bool> {
    let (start, steps) = fitted(inventory::unlabelled(&tag)?, tag, start, steps)?;
    requests::change(Request::Create { tag, start, steps, if_not_exists, is_for_sequence: false })
}

/// The same for the tag of a sequence that has its label, or is about to. Says whether the tag is new.
/// `past` is where the sequence is known to be.
pub fn supply_tag(tag: &str, steps: Steps, past: Option<i64>) -> Result<bool> {
    if generators::standing()? == Some(Standing::Alone) && Postgres.steps(tag)?.is_some() {
        return Ok(false);
    }
    let tag = generators::name(tag);
    let (start, steps) = fitted(Vec::new(), tag, past.map(|_| 1), steps)?;
    requests::change(Request::Create { tag, start, steps, if_not_exists: true, is_for_sequence: true })
}

/// A dump of the schema alone, or of some tables, brings the label without the tag. The tag is
/// then made as it would be by hand, above the stored keys.
pub fn supply_missing(sequence: &Sequence, tag: &str, past: Option<i64>) -> Result<()> {
    let standing = generators::standing()?;
    let is_there =
        if standing.is_some() { Postgres.steps(tag)?.is_some() } else { generators::describe(tag)?.is_some() };
    if is_there || standing == Some(Standing::Joined) {
        return Ok(());
    }
    if standing.is_some() {
        tags::keep_counter(&Postgres, generators::name(tag))?;
    }
    supply_tag(tag, Steps::for_increment(sequence.options.increment), past).map(drop)
}

/// The start and the steps that suit the tag's columns, and `columns` too.
fn fitted(mut columns: Vec<Column>, tag: Name, start: Option<i64>, steps: Steps) -> Result<(i64, Steps)> {
    let mut steps = Steps::new(steps.step, steps.max_step)?;
    let mut first = Error::check_range("start", start.unwrap_or(1), 1, i64::MAX)?;
    let (more, sequences) = inventory::of_tag(&tag)?;
    columns.extend(more);
    let is_used = !columns.is_empty() || !sequences.is_empty();
    // A database that has left its fleet holds only some of the keys, so its tag stays stale.
    if is_used && generators::describe(&tag)?.is_none() && generators::standing()? != Some(Standing::Joined) {
        let (mut increment, mut unknown) = (1, None);
        for sequence in sequences.into_iter().filter_map(|oid| Sequence::find(oid).transpose()) {
            let sequence = sequence?;
            (first, increment) = (first.max(sequence.options.start), increment.max(sequence.options.increment));
            if !columns.iter().any(|column| column.sequence() == Some(sequence.oid)) {
                unknown = Some(sequence.place());
            }
        }
        let (highest, unreadable) = stored::highest_of(&columns, Among::Counted(first))?;
        if let Some(place) = unreadable.map(|column| column.place()).or(unknown).filter(|_| start.is_none()) {
            return Err(Error::StartUnknown { tag: tag.to_string(), place });
        }
        if let Some((key, column)) = highest.filter(|&(key, _)| key >= first) {
            if start.is_none() {
                stored::check_plausible(key, column, &tag)?;
            }
            first = key.saturating_add(increment);
        }
        let narrowest = generators::narrowest(inventory::topmost(&columns))?;
        if let Some(fitting) = narrowest.and_then(|(room, _)| Steps::fitting(room, increment)) {
            steps = Steps { step: steps.step.min(fitting.max_step), max_step: steps.max_step.min(fitting.max_step) };
        }
    }
    Ok((first, steps))
}

pub fn drop_tag(tag: Name) -> Result<()> {
    let (columns, sequences) = inventory::of_tag(&tag)?;
    let sequence = sequences.first().map(|&oid| Sequence::find(oid)).transpose()?.flatten();
    match columns.first().map(|column| column.place()).or(sequence.map(|sequence| sequence.place())) {
        Some(place) if generators::describe(&tag)?.is_some() => Err(Error::TagInUse { tag: tag.to_string(), place }),
        _ => requests::submit(Request::Drop { tag }).map(drop),
    }
}

/// Says whether the key is new. It invents a secret only if no column holds codes of that name.
pub fn create_key(name: Name, width: i32, secret: Option<&[u8]>, if_not_exists: bool) -> Result<bool> {
    let key = OpaqueKey { width, secret: secret.map_or_else(|| process::random::<[u8; 32]>().into(), Vec::from) };
    Cipher::new(&key)?;
    let columns = inventory::direct()?;
    let mut users = columns.iter().filter(|column| column.source == Source::Key(name.to_string()));
    if let Some(column) = users.find(|column| secret.is_none() && stored::has_keys(column))
        && keys::cipher(&text::encode(&name)).is_err()
    {
        return Err(Error::KeyInUse { name: name.to_string(), place: column.place() });
    }
    requests::change(Request::CreateKey { name, key, if_not_exists })
}
