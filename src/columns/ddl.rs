//! Keeps up with migrations: adopts new sequences, keeps adopted ones exhausted, and fits tags to new columns.

use super::inventory::{self, Column, Tie};
use super::sequences::{self, Sequence};
use super::{adopt, altered, bridge, defaults, generators, presence, rights, schemas, stored};
use crate::caller::citus;
use crate::logic::columns::label::{self, Generator, SchemaLabel, SequenceLabel};
use crate::logic::columns::shape::Source;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::record::Standing;
use crate::pg::label::Object;
use crate::pg::text::literal;
use crate::pg::utility::{Change, Intent, Place};
use crate::pg::{lock, process, report, schema, sequence, spi};

pub fn before(intent: Intent) -> Result<Vec<u32>> {
    match intent {
        Intent::DiscardSequences => bridge::forget(),
        Intent::Grant(name) if matches!(&*name, "opaque_encode" | "opaque_decode" | "segment_reserve") => {
            citus::distribute_function(&name)?
        }
        _ if process::is_read_only() || !presence::is_installed() => {}
        Intent::DropExtension => check_none_is_adopted()?,
        // The statement's own lock comes first, so that no adoption commits after we have looked.
        Intent::AlterSequence(oid) if sequence::options(oid).is_some() && schema::is_owner(oid) => {
            lock::take(oid, lock::Mode::Writers);
            return altered::reopen(oid);
        }
        Intent::AlterIdentities(table) if schema::is_owner(table) => return unname_identities(table),
        _ => {}
    }
    Ok(Vec::new())
}

/// So that PostgreSQL does the statement's work on them. `after` names idgen again where it has to.
fn unname_identities(table: u32) -> Result<Vec<u32>> {
    let mut unnamed = Vec::new();
    for column in inventory::of_table(table)?.into_iter().filter(Column::is_adopted_identity) {
        if let Some(sequence) = column.sequence().map(adopted).transpose()?.flatten() {
            defaults::settle(&sequence, None)?;
            unnamed.push(sequence.oid);
        }
    }
    Ok(unnamed)
}

pub fn after(relation: u32, change: Change, columns: &[String]) -> Result<Option<Place>> {
    let sequence = Sequence::find(relation)?;
    if sequence.is_none() && columns.is_empty() && change != Change::Restarted || !presence::is_installed() {
        return Ok(None);
    }
    // A dump brings its own labels, defaults and tags, and another extension's objects are its own.
    let is_migration = !schema::is_in_script() && !process::is_restoring();
    match (sequence, change) {
        // The publisher's restart says nothing of the values that were drawn here.
        (Some(sequence), Change::Replicated) => altered::exhaust_again(&sequence),
        (Some(sequence), Change::Created) if is_migration => return adopt_new(&sequence),
        (Some(_), Change::Created) => {}
        (Some(sequence), _) => altered::close_again(&sequence)?,
        (None, Change::Restarted) => {
            for sequence in sequence::owned_by(relation).into_iter().filter_map(|oid| Sequence::find(oid).transpose()) {
                altered::close_again(&sequence?)?;
            }
        }
        (None, _) if is_migration => {
            // A new partition's or child's columns have been seen to in its parent.
            let is_due = |column: &Column| {
                columns.contains(&column.name) && (column.parent.is_none() || change != Change::Created)
            };
            for column in inventory::of_table(relation)?.into_iter().filter(is_due) {
                if let Some(generator) = column.generator() {
                    take_in(&column, column.find_sequence()?, &generator, change)?;
                }
            }
        }
        (None, _) => {}
    }
    Ok(None)
}

/// For `SECURITY LABEL`, by which a dump brings an adoption back.
pub fn check_label(object: Option<Object>, text: Option<String>) -> Result<()> {
    if process::is_binary_upgrade() {
        return Ok(());
    }
    // A label chooses the tag that `setval` moves, so owning the sequence is not enough.
    if !schema::is_database_owner() && !rights::may_call("idgen_adopt")? {
        return Err(Error::MayNotLabel);
    }
    match (object, text) {
        (Some(Object::Schema(_)), text) => text.map(|text| label::parse::<SchemaLabel>(&text)).transpose().map(drop),
        (Some(Object::Relation(oid)), text) if sequence::options(oid).is_some() => {
            let Some(text) = text else { return Ok(()) };
            let (label, sequence) = (label::parse::<SequenceLabel>(&text)?, Sequence::find(oid)?.expect("it exists"));
            label::check_spelling(&text, &label)?;
            sequence.check_suitable()?;
            if let Some(tag) = label.generator.tag().filter(|_| presence::is_installed())
                && !rights::may_join(tag)?
            {
                return Err(Error::TagOfAnother { tag: tag.into(), sequence: sequence.qualified });
            }
            match sequence.state() {
                state @ (_, false) => {
                    sequence.exhaust(state);
                    Ok(())
                }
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
    let Some(oid) = sequences::adopted().into_iter().next() else { return Ok(()) };
    let sequence = Sequence::find(oid)?.expect("just listed");
    let schema: String = spi::value("SELECT $1::oid::regnamespace::text", &[&sequence.schema])?;
    Err(Error::StillAdopted { sequence: sequence.qualified, schema })
}

/// None unless it is adopted, and the user's to alter.
fn adopted(oid: u32) -> Result<Option<Sequence>> {
    if sequences::label(oid).is_some() && schema::is_owner(oid) { Sequence::find(oid) } else { Ok(None) }
}

/// Returns the column that it was made for.
fn adopt_new(sequence: &Sequence) -> Result<Option<Place>> {
    let Some(kind) = schemas::kind(sequence.schema) else { return Ok(None) };
    if let Err(error) = sequence.check_suitable() {
        return warn_in_fleet(error).map(|()| None);
    }
    let (has_filled_rows, columns) = (sequence.state().1, inventory::of_sequence(sequence.oid)?);
    let (generator, _) = schemas::choose(sequence, &columns, kind)?;
    if generator.tag().is_some() {
        generators::check_reachable()?;
    }
    match adopt::new_sequence(sequence, &columns, &generator) {
        Err(Error::TooNarrow { .. }) if generators::standing()? == Some(Standing::Alone) => return Ok(None),
        outcome => outcome?,
    }
    // A column that is added to a filled table is numbered from 1 on every shard.
    if has_filled_rows && generators::standing()? != Some(Standing::Alone) {
        for column in inventory::topmost(&columns) {
            let default =
                column.default()?.unwrap_or_else(|| defaults::call(sequence, &Source::Sequence(sequence.oid)));
            let sql = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2::name";
            defaults::alter(
                column,
                true,
                &format!("TYPE {} USING {default}", spi::value::<String>(sql, &[&column.relation, &column.name])?),
            );
        }
    }
    // Citus's reference tables have yet to be checked.
    let own =
        inventory::topmost(&columns).into_iter().find(|column| column.tie != Tie::Owner && !citus::is_installed());
    Ok(own.map(|column| (column.relation, column.name.clone())))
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
        && citus::is_installed()
    {
        defaults::settle_column(column, sequence, Some(generator))?;
    }
    // The migration matters more, and `idgen_resync` can make up for this.
    let is_adopted = sequence.is_some();
    match generator.tag().map(|tag| fit(column, sequence, tag)) {
        Some(Err(error)) if is_adopted => return warn_in_fleet(error),
        Some(Err(error)) => report::warn(error),
        _ => {}
    }
    Ok(())
}

/// For what does a single server no harm. `idgen.columns` shows it there.
fn warn_in_fleet(error: Error) -> Result<()> {
    if generators::standing().ok().flatten() != Some(Standing::Alone) {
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
    if owns_sequence || (owns_columns && room > i16::MAX.into()) || rights::may_call("segment_alter")? {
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
