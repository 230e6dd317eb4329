//! Moves a sequence, or a column that has none, to a generator.
//!
//! Invariant: at the commit, the generator is above all that the sequence has issued and all that its
//! columns hold. Keys are read first, since that can be slow. The sequence is read under its lock,
//! and covers every key that was drawn meanwhile.

use super::generators::{self, PGEDGE_EPOCH, SHORT_LEAD};
use super::inventory::{self, Column, Tie};
use super::restart::{self, Cause};
use super::sequences::{self, Sequence};
use super::stored::{self, Among};
use super::{defaults, guards, locking, position, presence};
use crate::logic::columns::label::{Generator, Kind, SequenceLabel};
use crate::logic::columns::shape::Source;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::record::Standing;
use crate::logic::time::Millis;
use crate::pg::lock::Mode;
use crate::pg::text::literal;
use crate::pg::{self, cache, spi, utility};

/// A narrow key must have room for this many more blocks.
const BLOCKS_LEFT: i64 = 100;

/// `idgen_adopt`. Returns the column's default, or for an identity the call that draws as it does.
pub fn column(relation: u32, name: &str, kind: Kind, tag: Option<String>) -> Result<String> {
    let (target, table_name) = inventory::find(relation, name)?;
    let own = inventory::of_column(relation, name)?;
    // Owning a sequence is not drawing on it, if the default is something else.
    let drawn = own.iter().find(|column| column.tie != Tie::Owner && column.sequence().is_some());
    let generator = match (kind, tag) {
        (Kind::Snowflake, Some(tag)) => return Err(Error::NeedlessTag(tag)),
        (Kind::Snowflake, None) => Generator::Snowflake,
        (Kind::Segment, Some(tag)) => Generator::Segment(tag),
        (Kind::Segment, None) => {
            match own.iter().filter_map(Column::generator).find(|generator| generator.kind() == kind) {
                Some(generator) => generator,
                None => unused_tag(table_name)?,
            }
        }
    };
    if drawn.is_none() && target.room.is_none() {
        return Err(Error::Unsuitable { what: target.place(), problem: "is not a plain integer column", remedy: None });
    }
    utility::muted(|| {
        let plain = drawn.is_none().then(|| plain_column(&target, &generator)).transpose()?;
        let mut adopted: Vec<_> = drawn.into_iter().chain(&own).filter_map(Column::sequence).take(1).collect();
        // Each child of a table may have a sequence of its own.
        for child in crate::pg::lock::family(relation).into_iter().skip(1) {
            adopted.extend(inventory::of_column(child, name)?.iter().filter_map(Column::sequence));
        }
        adopted.sort_unstable();
        adopted.dedup();
        for found in adopted.into_iter().filter_map(|oid| Sequence::find(oid).transpose()) {
            sequence(&found?, &generator, None)?;
        }
        let drawn = || match (target.default()?, drawn.map_or(Ok(None), Column::find_sequence)?) {
            (None, Some(sequence)) => Ok(defaults::call(&sequence, &Source::Sequence(sequence.oid))),
            (default, _) => Ok(default.unwrap_or_default()),
        };
        plain.map_or_else(drawn, Ok)
    })
}

/// Fails as `sequence` would before it changes anything. Returns the room that the sequence's
/// columns leave, and the highest value that may not come next.
pub fn check(sequence: &Sequence, columns: &[Column], generator: &Generator) -> Result<(i64, i64)> {
    sequence.check_suitable()?;
    sequence.check_owner()?;
    generators::check_increment(generator, sequence)?;
    columns.iter().try_for_each(defaults::check_convertible)?;
    let passed = passed(sequence, columns, generator)?;
    let among = if generator.kind() == Kind::Segment { Among::Counted(passed) } else { Among::UpTo(passed) };
    // A column that cannot be read was filled from the sequence, which covers it.
    let past = stored::highest_of(columns, among)?.0.map_or(passed, |(key, _)| passed.max(sequence.after(key)));
    let room = check_room(inventory::topmost(columns), generator, past, sequence.options.increment)?;
    let room = room.unwrap_or(sequence.options.room()).min(sequence.options.limit());
    if generator.kind() == Kind::Snowflake && sequence.options.limit() < i64::MAX {
        let remedy =
            Some(format!("Use a segment, or run ALTER SEQUENCE {} AS bigint NO MAXVALUE;", sequence.qualified));
        return Err(Error::Unsuitable {
            what: sequence.place(),
            problem: "has a MAXVALUE that snowflake IDs exceed",
            remedy,
        });
    }
    Ok((room, past))
}

/// Every column that draws on it moves together. `patience` limits the wait for locks.
pub fn sequence(sequence: &Sequence, generator: &Generator, patience: Option<Millis>) -> Result<()> {
    let columns = inventory::of_sequence(sequence.oid)?;
    let (room, past) = check(sequence, &columns, generator)?;
    let is_new = prepare(generator, room, sequence.options.increment)?;
    presence::expect_adoption()?;
    locking::lock(&columns, locking::mode(&columns, Some(generator))?, &[sequence.oid], patience, &sequence.place())?;
    let (sequence, columns) = (&sequence.reread()?, inventory::of_sequence(sequence.oid)?);
    sequence.check_suitable()?;
    let past = past.max(passed(sequence, &columns, generator)?);
    // A subscription's worker looks at them again.
    columns.iter().for_each(|column| cache::invalidate(column.relation.into()));
    finish(sequence, &columns, generator, past, is_new)
}

/// For one that the running statement has made, and that nobody else can see yet.
pub fn new_sequence(sequence: &Sequence, columns: &[Column], generator: &Generator) -> Result<()> {
    let (room, past) = check(sequence, columns, generator)?;
    let is_new = prepare(generator, room, sequence.options.increment)?;
    presence::expect_adoption()?;
    finish(sequence, columns, generator, past, is_new)
}

fn finish(sequence: &Sequence, columns: &[Column], generator: &Generator, past: i64, is_new: bool) -> Result<()> {
    let is_fresh =
        sequences::label(sequence.oid).is_none() && (!sequence.state().1 || pg::sequence::is_new(sequence.oid));
    close(sequence, columns, &SequenceLabel { generator: generator.clone(), floor: None })?;
    // A table that is made again counts from its start, if nothing else has had the tag.
    if !is_new && is_fresh && generator.tag().is_some() && generators::standing()? == Some(Standing::Alone) {
        return restart::try_to_move(sequence, generator, past, Cause::Ddl).map(drop);
    } else if is_new && past == 0 {
        return Ok(());
    }
    // Last, since no rollback undoes it.
    let place = columns.first().map_or_else(|| sequence.place(), Column::place);
    generators::pass(generator, past, SHORT_LEAD, &place, None).map(drop)
}

/// For a sequence that is adopted already: gives its columns the defaults that they should have.
pub fn settle(sequence: &Sequence, generator: &Generator, patience: Option<Millis>) -> Result<()> {
    let columns = inventory::of_sequence(sequence.oid)?;
    if let mode @ Mode::Everyone = locking::mode(&columns, Some(generator))? {
        locking::lock(&columns, mode, &[], patience, &sequence.place())?;
        defaults::settle(sequence, Some(generator))?;
    }
    Ok(())
}

/// Labels and exhausts the sequence.
fn close(sequence: &Sequence, columns: &[Column], label: &SequenceLabel) -> Result<()> {
    let state = position::find(sequence.oid)?.unwrap_or(sequence.state());
    sequence.set_label(Some(label));
    sequence.exhaust(state);
    if defaults::are_settled(columns, Some(&label.generator))? {
        Ok(())
    } else {
        defaults::settle(sequence, Some(&label.generator))
    }
}

/// That of its label, or else of its columns: 0.1.0 left the sequence as it was, and a dump can leave labels out.
pub fn generator_in_use(sequence: &Sequence, columns: &[Column]) -> Result<Option<Generator>> {
    if let Some(label) = sequences::label(sequence.oid) {
        return Ok(Some(label.generator));
    }
    if let Some(named) = columns.iter().find_map(Column::generator) {
        return Ok(Some(named));
    }
    let Some(owner) = columns.iter().find(|column| column.tie == Tie::Owner) else { return Ok(None) };
    let own = inventory::of_column(owner.relation, &owner.name)?;
    Ok(own.iter().find(|other| other.sequence().is_none() && other.is_bare()).and_then(Column::generator))
}

/// For the upgrade script, in whose transaction no generator can move.
pub fn close_old_sequences() -> Result<()> {
    let owners =
        inventory::direct()?.iter().map(|column| inventory::of_table(column.relation)).collect::<Result<Vec<_>>>()?;
    for oid in owners.concat().iter().filter(|column| column.tie == Tie::Owner).filter_map(Column::sequence) {
        let Some(sequence) = Sequence::find(oid)?.filter(|found| found.check_suitable().is_ok()) else { continue };
        let columns = inventory::of_sequence(oid)?;
        if let Some(generator) = generator_in_use(&sequence, &columns)?.filter(|_| sequences::label(oid).is_none()) {
            let label = SequenceLabel { generator, floor: Some(sequence.passed(sequence.state())) };
            utility::muted(|| close(&sequence, &columns, &label))?;
        }
    }
    Ok(())
}

/// The highest value that the sequence, or a generator that it has had, rules out.
fn passed(sequence: &Sequence, columns: &[Column], generator: &Generator) -> Result<i64> {
    let (label, state) = (sequences::label(sequence.oid), sequence.state());
    let before =
        label.as_ref().map(|label| label.generator.clone()).or_else(|| columns.iter().find_map(Column::generator));
    let floor = label.and_then(|label| label.floor).unwrap_or(0);
    Ok(floor.max(match before.filter(|_| sequence.is_exhausted(state)) {
        Some(before) if before == *generator => 0,
        Some(before) => sequence.after(generators::highest_issued(&before)?),
        None => sequence.passed(state),
    }))
}

/// Returns the room that the columns leave, if there are any.
fn check_room(columns: Vec<&Column>, generator: &Generator, past: i64, increment: i64) -> Result<Option<i64>> {
    let Some((room, column)) = generators::narrowest(columns)? else { return Ok(None) };
    let Some(fitting) = Steps::fitting(room, increment) else { return Ok(Some(room)) };
    let need = match generator.tag() {
        None => "snowflake IDs".into(),
        Some(tag) => match past.max(generators::describe(tag)?.map_or(0, |tag| tag.highest)) {
            past if past > room - BLOCKS_LEFT * fitting.max_step => {
                format!("tag \"{tag}\", which would start at {past}")
            }
            _ => return Ok(Some(room)),
        },
    };
    Err(Error::TooNarrow { place: column.place(), need, widen: column.widening() })
}

/// Sees to it that a segment's tag exists, with blocks that suit `room`. Says whether it has made one.
fn prepare(generator: &Generator, room: i64, increment: i64) -> Result<bool> {
    let Some(tag) = generator.tag() else { return Ok(false) };
    let is_new =
        guards::supply_tag(tag, Steps::fitting(room, increment).unwrap_or(Steps::for_increment(increment)), None)?;
    if !is_new {
        generators::fit(tag, room, increment)?;
    }
    Ok(is_new)
}

/// Its keys come from the application or from another extension, so they are read under the lock.
fn plain_column(target: &Column, generator: &Generator) -> Result<String> {
    let columns = std::slice::from_ref(target);
    let before: Vec<_> =
        inventory::of_column(target.relation, &target.name)?.iter().filter_map(Column::generator).collect();
    let room = check_room(vec![target], generator, 0, 1)?.unwrap_or(i64::MAX);
    locking::lock(columns, Mode::Everyone, &[], None, &target.table)?;
    let mut past = stored::highest_readable(columns)?;
    for before in before.iter().filter(|&before| before != generator) {
        past = past.max(generators::highest_issued(before)?);
    }
    check_room(vec![target], generator, past, 1)?;
    prepare(generator, room, 1)?;
    let default = generator.tag().map_or("snowflake_next()".into(), |tag| format!("segment_next({})", literal(tag)));
    let schema: String =
        spi::value("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'idgen'", &[])?;
    let is_pgedge = target.default()?.is_some_and(|default| default.starts_with("snowflake.nextval("));
    defaults::alter(target, true, &format!("SET DEFAULT {schema}.{default}"));
    generators::pass(generator, past, SHORT_LEAD, &target.place(), is_pgedge.then_some(PGEDGE_EPOCH))?;
    Ok(default)
}

fn unused_tag(tag: String) -> Result<Generator> {
    match inventory::of_tag(&tag)?.0.first() {
        Some(rival) => Err(Error::TagTaken { place: rival.place(), tag }),
        None => Ok(Generator::Segment(tag)),
    }
}
