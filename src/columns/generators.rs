//! What columns ask of a generator, wherever its authority is.

use super::inventory::{self, Column};
use super::sequences::Sequence;
use super::stored::{self, Among};
use crate::allocator::record;
use crate::allocator::store::Postgres;
use crate::caller::route::{self, Way};
use crate::caller::{requests, snowflakes};
use crate::logic::columns::label::Generator;
use crate::logic::draw::block::Steps;
use crate::logic::draw::pick::Residue;
use crate::logic::error::{Error, INSUFFICIENT_PRIVILEGE, Result};
use crate::logic::fleet::protocol::{Advance, Reply, Request};
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::Catalog;
use crate::logic::name::{self, Name};
use crate::logic::time::{Millis, UnixTime};
use crate::pg::{clock, report};
use crate::shared::mode::Role;
use crate::shared::parts::{self, shared};
use crate::shared::wait::Wait;

/// How far ahead of the clock adoption and `setval` may take snowflake IDs.
pub const SHORT_LEAD: Millis = 60_000;
pub const DAY: Millis = 86_400_000;
/// 2023-01-01.
pub const PGEDGE_EPOCH: UnixTime = UnixTime(1_672_531_200_000);

pub struct Tag {
    pub steps: Steps,
    pub highest: i64,
    pub is_stale: bool,
    pub is_for_sequence: bool,
}

/// None if there is no such tag.
pub fn describe(tag: &str) -> Result<Option<Tag>> {
    match requests::submit(Request::Describe { tag: name(tag) }) {
        Ok(Reply::Tag { steps, max_id, stale, is_for_sequence }) => {
            Ok(Some(Tag { steps, highest: max_id, is_stale: stale, is_for_sequence }))
        }
        Ok(_) | Err(Error::UnknownTag { .. } | Error::StaleCounter(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// None if there is no such tag. It works in a restore, without the preload too.
pub fn is_for_sequence(tag: &str) -> Result<Option<bool>> {
    if parts::attached().is_some_and(|shared| route::way(shared, shared.server.mode()) != Way::Own) {
        return Ok(describe(tag)?.map(|tag| tag.is_for_sequence));
    }
    Ok(Postgres
        .steps(tag)?
        .map(|_| Postgres.counter(tag))
        .transpose()?
        .map(|row| row.is_some_and(|row| row.is_for_sequence)))
}

/// Whether this database has the tag's counter, and may not use it.
pub fn is_stale_here(tag: &str) -> Result<bool> {
    let record = record::load()?;
    Ok(standing()?.is_some()
        && Postgres.steps(tag)?.is_some()
        && Postgres.counter(tag)?.is_none_or(|row| !row.is_live(&record)))
}

pub fn name(tag: &str) -> Name {
    name::clip(tag)
}

/// None for a database that draws on another.
pub fn standing() -> Result<Option<Standing>> {
    let wait = Wait::new(shared()?);
    // A member need not hear from its allocator to know that.
    if wait.for_mode()?.role == Role::Member {
        return Ok(None);
    }
    let way = route::find(&wait)?.way;
    (way == Way::Own).then(|| record::load().map(|record| record.standing)).transpose()
}

/// A number that nothing it has issued exceeds.
pub fn highest_issued(generator: &Generator) -> Result<i64> {
    let Some(tag) = generator.tag() else { return snowflakes::next(Residue::ANY) };
    match describe(tag)? {
        Some(Tag { is_stale: false, highest, .. }) => Ok(highest),
        None if standing()? != Some(Standing::Joined) => Ok(0),
        _ => Err(Error::StaleCounter(tag.into())),
    }
}

/// How to read a column of its codes.
pub fn among(generator: &Generator, lead: Millis) -> Result<Among> {
    Ok(match generator.tag() {
        Some(tag) => Among::Counted(describe(tag)?.map_or(0, |tag| tag.highest)),
        None => Among::UpTo(snowflakes::reach(lead)?),
    })
}

/// Makes its later values exceed `past`, and says whether it had to move. Snowflake IDs go at most
/// `lead` ahead of the clock. `place` holds the key, whose own epoch may be known.
pub fn pass(generator: &Generator, past: i64, lead: Millis, place: &str, epoch: Option<UnixTime>) -> Result<bool> {
    if let Some(tag) = generator.tag() {
        return advance(tag, past, false);
    }
    if past <= snowflakes::reach(lead)? {
        return snowflakes::advance(past);
    }
    let layout = record::layout()?;
    let at = layout.decode(past)?.time;
    // A key that lies some time ahead is passed by an epoch that is as much earlier.
    let epoch = epoch.unwrap_or(layout.epoch - (at - clock::wall()));
    let date = (UnixTime(0)..layout.epoch).contains(&epoch).then(|| epoch.to_string()[.."1970-01-01".len()].to_owned());
    Err(Error::KeyAhead { place: place.into(), key: past, at, epoch: date })
}

/// For a `past` that this server's own tables or sequences have reached.
pub fn advance(tag: &str, past: i64, may_revive: bool) -> Result<bool> {
    requests::change(Request::Advance(Advance { tag: name(tag), past, stored: past, may_revive }))
}

/// For a `past` that a user has named. Only if that is out of a member's reach are its tables read.
pub fn advance_by_hand(tag: &str, past: i64, may_revive: bool) -> Result<bool> {
    let ask = |stored| requests::change(Request::Advance(Advance { tag: name(tag), past, stored, may_revive }));
    match ask(0) {
        Err(Error::Relayed(failure)) if failure.sqlstate == INSUFFICIENT_PRIVILEGE => {
            let columns = inventory::of_tag(tag)?.0;
            let (highest, _) = stored::highest_of(&columns, Among::Counted(past))?;
            highest.map_or(Err(Error::Relayed(failure)), |(key, _)| ask(key))
        }
        answered => answered,
    }
}

/// Fails at once on a member that has lost its allocator.
pub fn check_reachable() -> Result<()> {
    Wait::new(shared()?).for_connection()
}

/// Snowflake IDs stay an increment apart by being its multiples, which the layout must have room for.
pub fn check_increment(generator: &Generator, sequence: &Sequence) -> Result<()> {
    if generator.tag().is_some() || record::layout()?.check_shards(sequence.options.increment.unsigned_abs()).is_ok() {
        return Ok(());
    }
    let (what, remedy) = (sequence.place(), Some("Use a segment for it.".into()));
    Err(Error::Unsuitable { what, problem: "has an increment that is too large for snowflake IDs", remedy })
}

/// The column that leaves the least room, and that room.
pub fn narrowest<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Result<Option<(i64, &'a Column)>> {
    let rooms = columns.into_iter().map(|column| Ok((column.narrowest()?, column))).collect::<Result<Vec<_>>>()?;
    Ok(rooms.into_iter().min_by_key(|&(room, _)| room))
}

/// Smaller blocks for the tag, if its own and so its skips do not suit keys up to `room`.
pub fn misfit(tag: &str, room: i64, increment: i64) -> Result<Option<Steps>> {
    let Some(fitting) = Steps::fitting(room, increment) else { return Ok(None) };
    let found = describe(tag)?.filter(|tag| tag.steps.max_step > fitting.max_step);
    Ok(found.map(|tag| Steps { step: tag.steps.step.min(fitting.step), ..fitting }))
}

pub fn fit(tag: &str, room: i64, increment: i64) -> Result<()> {
    let Some(Steps { step, max_step }) = misfit(tag, room, increment)? else { return Ok(()) };
    requests::submit(Request::Alter { tag: name(tag), step: Some(step), max_step: Some(max_step) })?;
    // Only someone who has chosen the steps needs to know.
    if is_for_sequence(tag)? != Some(true) {
        report::notice(format!("max_step of tag \"{tag}\" is now {max_step}, since its keys end at {room}"));
    }
    Ok(())
}
