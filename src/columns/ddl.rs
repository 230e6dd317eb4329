//! Keeps up with migrations: adopts new sequences, keeps adopted ones exhausted, and fits tags to new columns.

use super::inventory::{self, Column, Tie};
use super::sequences::{self, Sequence};
use super::{adopt, bridge, defaults, generators, partitions, restart, schemas, stored};
use crate::caller::citus;
use crate::logic::columns::label::{self, Generator, SchemaLabel, SequenceLabel};
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::record::Standing;
use crate::pg::label::Object;
use crate::pg::local::Local;
use crate::pg::text::literal;
use crate::pg::utility::{self, Change, Intent};
use crate::pg::{lock, process, report, schema, sequence, spi};
use std::cell::Cell;

/// Of the sequence that the running statement alters.
static INCREMENT_BEFORE: Local<Cell<Option<(u32, i64)>>> = Local::new(Cell::new(None));

/// An adopted sequence passes for a plain one while a statement alters it, and `after` closes it again.
pub fn before(intent: Intent) -> Result<Option<u32>> {
    let reopened = match intent {
        Intent::DiscardSequences => {
            bridge::forget();
            return Ok(None);
        }
        Intent::Grant(name) if matches!(&*name, "opaque_encode" | "opaque_decode" | "segment_reserve") => {
            return citus::distribute_function(&name).map(|()| None);
        }
        _ if process::is_read_only() || !bridge::is_installed() => None,
        Intent::DropExtension => return check_none_is_adopted().map(|()| None),
        // The statement's own lock comes first, so that no adoption commits after we have looked.
        Intent::AlterSequence(sequence) if schema::is_owner(sequence) => {
            lock::take(sequence, lock::Mode::Writers);
            adopted(sequence)?
        }
        Intent::AlterIdentity(table, name) if schema::is_owner(table) => {
            lock::take(table, lock::Mode::Everyone);
            let Some(column) = inventory::of_column(table, &name)?.into_iter().find(Column::is_adopted_identity) else {
                return Ok(None);
            };
            let sequence = column.sequence().map(adopted).transpose()?.flatten();
            if let Some(sequence) = &sequence {
                defaults::restore(&column, sequence)?;
            }
            sequence
        }
        _ => None,
    };
    INCREMENT_BEFORE.set(reopened.as_ref().map(|sequence| (sequence.oid, sequence.options.increment)));
    reopened.map(|sequence| sequence.replace(sequence.options.start).map(|()| sequence.oid)).transpose()
}

pub fn after(relation: u32, change: Change) -> Result<()> {
    if !bridge::is_installed() {
        return Ok(());
    }
    // A dump brings its own labels, defaults and tags, and another extension's objects are its own.
    let is_migration = !schema::is_in_script() && !process::is_restoring();
    match Sequence::find(relation)? {
        // The publisher's restart says nothing of the values that were drawn here.
        Some(sequence) if change == Change::Replicated => return exhaust_again(&sequence),
        Some(sequence) if change != Change::Created => return close_again(&sequence),
        Some(sequence) if is_migration => return adopt_new(&sequence),
        None if is_migration && change == Change::Attached => return partitions::attached(relation),
        None if is_migration && change == Change::Detached => return partitions::detached(relation),
        None if is_migration || change == Change::Restarted => {}
        _ => return Ok(()),
    }
    for column in inventory::of_table(relation)? {
        let Some(generator) = column.generator() else { continue };
        match column.find_sequence()? {
            Some(sequence) if change == Change::Restarted => close_again(&sequence)?,
            None if change == Change::Restarted => {}
            sequence => take_in(&column, sequence, &generator, change)?,
        }
    }
    Ok(())
}

/// For `SECURITY LABEL`, by which a dump brings an adoption back.
pub fn check_label(object: Option<Object>, text: Option<String>) -> Result<()> {
    if process::is_binary_upgrade() {
        return Ok(());
    }
    // A label chooses the tag that `setval` moves, so owning the sequence is not enough.
    if !schema::is_database_owner() && !may_call("idgen_adopt")? {
        return Err(Error::MayNotLabel);
    }
    match (object, text) {
        (Some(Object::Schema(_)), text) => text.map(|text| label::parse::<SchemaLabel>(&text)).transpose().map(drop),
        (Some(Object::Relation(oid)), text) if sequence::options(oid).is_some() => {
            let Some(text) = text else { return Ok(()) };
            label::parse::<SequenceLabel>(&text)?;
            let sequence = Sequence::find(oid)?.expect("it exists");
            sequence.check_suitable()?;
            match sequence.state() {
                (_, false) => utility::muted(|| sequence.exhaust()),
                state if sequence.is_exhausted(state) => Ok(()),
                _ => Err(Error::Unsuitable {
                    what: sequence.place(),
                    problem: "is in use",
                    remedy: Some("Use idgen_adopt() or idgen_adopt_schema().".into()),
                }),
            }
        }
        _ => Err(Error::Unsuitable {
            what: "only a sequence or a schema".into(),
            problem: "can have idgen's label",
            remedy: None,
        }),
    }
}

/// A sequence that no default uses has nothing else to keep the extension from being dropped.
fn check_none_is_adopted() -> Result<()> {
    let Some(oid) = sequences::all()?.into_iter().find(|&oid| sequences::label(oid).is_some()) else { return Ok(()) };
    let sequence = Sequence::find(oid)?.expect("just listed");
    let schema: String = spi::value("SELECT $1::oid::regnamespace::text", &[&sequence.schema])?;
    Err(Error::StillAdopted { sequence: sequence.qualified, schema })
}

fn may_call(function: &str) -> Result<bool> {
    let sql = "SELECT bool_or(has_function_privilege($1::oid, oid, 'EXECUTE')) FROM pg_proc WHERE proname = $2::name AND probin = 'idgen'";
    Ok(schema::extension().is_some() && spi::value::<Option<bool>>(sql, &[&schema::user(), &function])? == Some(true))
}

/// None unless it is adopted, and the user's to alter.
fn adopted(oid: u32) -> Result<Option<Sequence>> {
    if sequences::label(oid).is_some() && schema::is_owner(oid) { Sequence::find(oid) } else { Ok(None) }
}

fn adopt_new(sequence: &Sequence) -> Result<()> {
    let Some(kind) = schemas::kind(sequence.schema) else { return Ok(()) };
    if let Err(error) = sequence.check_suitable() {
        report::warn(error);
        return Ok(());
    }
    let (has_filled_rows, (generator, _)) = (sequence.state().1, schemas::choose(sequence, kind)?);
    if generator.tag().is_some() {
        generators::check_reachable()?;
    }
    adopt::sequence(sequence, &generator, None)?;
    // A column that is added to a filled table is numbered from 1 on every shard.
    if has_filled_rows && generators::standing()? != Some(Standing::Alone) {
        for column in inventory::topmost(&inventory::of_sequence(sequence.oid)?) {
            let Some(default) = &column.default else { continue };
            let sql = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2::name";
            defaults::alter(
                column,
                true,
                &format!("TYPE {} USING {default}", spi::value::<String>(sql, &[&column.relation, &column.name])?),
            );
        }
    }
    Ok(())
}

/// A sequence that has not been called was restarted.
fn close_again(sequence: &Sequence) -> Result<()> {
    let Some(label) = sequences::label(sequence.oid) else { return Ok(()) };
    let (state, generator, increment) = (sequence.state(), &label.generator, sequence.options.increment);
    sequence.check_suitable()?;
    generators::check_increment(generator, sequence)?;
    exhaust_again(sequence)?;
    for column in inventory::of_sequence(sequence.oid)?.iter().filter(|column| matches!(column.tie, Tie::Identity(_))) {
        defaults::convert(column, sequence, generator)?;
    }
    if !state.1 {
        return bridge::with_tag(generator, || restart::move_to(sequence, generator, sequence.passed(state)));
    }
    // A client may take the values below the next one as its own, so that is a whole increment on.
    if INCREMENT_BEFORE.take().is_some_and(|(oid, before)| oid == sequence.oid && before < increment)
        && let last @ 1.. = generators::highest_issued(generator)?
    {
        generators::pass(generator, sequence.after(last), generators::SHORT_LEAD, &sequence.place(), None)?;
    }
    Ok(())
}

fn exhaust_again(sequence: &Sequence) -> Result<()> {
    let is_open = sequences::label(sequence.oid).is_some() && !sequence.is_exhausted(sequence.state());
    if is_open { sequence.exhaust() } else { Ok(()) }
}

/// For a column that has just come to draw on a generator.
fn take_in(column: &Column, sequence: Option<Sequence>, generator: &Generator, change: Change) -> Result<()> {
    if change == Change::ColumnAdded
        && citus::is_reference_table(column.relation)? == Some(true)
        && is_new(column)?
        && stored::has_keys(column)
    {
        return Err(Error::ReferenceTable(column.table.clone()));
    }
    if let Some(sequence) =
        sequence.as_ref().filter(|sequence| column.tie == Tie::Default && sequences::label(sequence.oid).is_some())
    {
        defaults::convert(column, sequence, generator)?;
    }
    // The migration matters more, and `idgen_resync` can make up for this.
    if let Some(Err(error)) = generator.tag().map(|tag| fit(column, sequence, tag)) {
        report::warn(error);
    }
    Ok(())
}

/// Smaller blocks slow down every user of the tag, so not everyone who creates a table may ask for them.
fn fit(column: &Column, sequence: Option<Sequence>, tag: &str) -> Result<()> {
    let (room, increment) = (column.narrowest()?, sequence.as_ref().map_or(1, |sequence| sequence.options.increment));
    if Steps::fitting(room, increment).is_some() {
        generators::check_reachable()?;
    }
    let Some(steps) = generators::misfit(tag, room, increment)? else { return Ok(()) };
    let owns_sequence = sequence.map(|sequence| adopted(sequence.oid)).transpose()?.flatten().is_some();
    let owns_columns = inventory::of_tag(tag)?.0.iter().all(|column| schema::is_owner(column.relation));
    if owns_sequence || (owns_columns && room > i16::MAX.into()) || may_call("segment_alter")? {
        return generators::fit(tag, room, increment);
    }
    let remedy =
        format!("An administrator can run SELECT segment_alter({}, {}, {});", literal(tag), steps.step, steps.max_step);
    Err(Error::Unsuitable { what: column.place(), problem: "is too narrow for its tag's blocks", remedy: Some(remedy) })
}

/// Whether the statement that has just ended added it.
fn is_new(column: &Column) -> Result<bool> {
    let sql = "SELECT age(xmin) <= 0 FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2::name";
    spi::value(sql, &[&column.relation, &column.name])
}
