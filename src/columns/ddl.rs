//! Keeps up with migrations: adopts new sequences, keeps adopted ones exhausted, and fits tags to new columns.

use super::inventory::{self, Column, Tie};
use super::restart::{self, Cause};
use super::sequences::{self, Sequence};
use super::{adopt, bridge, defaults, generators, position, rights, schemas, stored};
use crate::caller::citus;
use crate::logic::columns::label::{self, Generator, SchemaLabel, SequenceLabel};
use crate::logic::columns::shape::Source;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::record::Standing;
use crate::pg::label::Object;
use crate::pg::local::Local;
use crate::pg::text::literal;
use crate::pg::utility::{Change, Intent};
use crate::pg::{lock, process, report, schema, sequence, spi, xact};
use std::cell::RefCell;

/// A sequence as it was when the running statement began to alter it.
#[derive(Clone, Copy)]
struct Reopened {
    oid: u32,
    transaction: u32,
    state: (i64, bool),
    increment: i64,
}

static REOPENED: Local<RefCell<Vec<Reopened>>> = Local::new(RefCell::new(Vec::new()));

/// An adopted sequence passes for a plain one while a statement alters it, and `after` closes it again.
pub fn before(intent: Intent) -> Result<Vec<u32>> {
    match intent {
        Intent::DiscardSequences => bridge::forget(),
        Intent::Grant(name) if matches!(&*name, "opaque_encode" | "opaque_decode" | "segment_reserve") => {
            citus::distribute_function(&name)?
        }
        _ if process::is_read_only() || !bridge::is_installed() => {}
        Intent::DropExtension => check_none_is_adopted()?,
        // The statement's own lock comes first, so that no adoption commits after we have looked.
        Intent::AlterSequence(oid) if sequence::options(oid).is_some() && schema::is_owner(oid) => {
            lock::take(oid, lock::Mode::Writers);
            return reopen(oid);
        }
        Intent::AlterIdentities(table) if schema::is_owner(table) => return unname_identities(table),
        _ => {}
    }
    Ok(Vec::new())
}

/// Whether the running statement has opened the sequence, and will close it.
pub fn is_reopened(oid: u32) -> bool {
    REOPENED.borrow().iter().any(|known| (known.oid, known.transaction) == (oid, xact::command().0))
}

fn reopen(oid: u32) -> Result<Vec<u32>> {
    let Some((sequence, (last_value, is_called))) = Sequence::find(oid)?.zip(position::find(oid)?) else {
        return Ok(Vec::new());
    };
    // One statement may alter it twice.
    if !is_reopened(oid) || sequence.is_exhausted(sequence.state()) {
        let state = (last_value.min(sequence.options.max), is_called);
        sequence.replace(state);
        let (transaction, mut reopened) = (xact::command().0, REOPENED.borrow_mut());
        reopened.retain(|known| known.oid != oid && known.transaction == transaction);
        reopened.push(Reopened { oid, transaction, state, increment: sequence.options.increment });
    }
    Ok(vec![oid])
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

pub fn after(relation: u32, change: Change) -> Result<()> {
    if !bridge::is_installed() {
        return Ok(());
    }
    // A dump brings its own labels, defaults and tags, and another extension's objects are its own.
    let is_migration = !schema::is_in_script() && !process::is_restoring();
    match Sequence::find(relation)? {
        // The publisher's restart says nothing of the values that were drawn here.
        Some(sequence) if change == Change::Replicated => {
            exhaust_again(&sequence);
            return Ok(());
        }
        Some(sequence) if change != Change::Created => return close_again(&sequence),
        Some(sequence) if is_migration => return adopt_new(&sequence),
        None if is_migration || change == Change::Restarted => {}
        _ => return Ok(()),
    }
    for column in inventory::of_table(relation)? {
        let Some(generator) = column.generator() else { continue };
        match column.find_sequence()? {
            Some(sequence) if change == Change::Restarted => close_again(&sequence)?,
            None if change == Change::Restarted => {}
            // Its parent has been seen to.
            _ if column.parent.is_some() && change == Change::Created => {}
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
    if !schema::is_database_owner() && !rights::may_call("idgen_adopt")? {
        return Err(Error::MayNotLabel);
    }
    match (object, text) {
        (Some(Object::Schema(_)), text) => text.map(|text| label::parse::<SchemaLabel>(&text)).transpose().map(drop),
        (Some(Object::Relation(oid)), text) if sequence::options(oid).is_some() => {
            let Some(text) = text else { return Ok(()) };
            let (label, sequence) = (label::parse::<SequenceLabel>(&text)?, Sequence::find(oid)?.expect("it exists"));
            sequence.check_suitable()?;
            if let Some(tag) = label.generator.tag().filter(|_| bridge::is_installed()) {
                if !rights::may_join(tag)? {
                    return Err(Error::TagOfAnother { tag: tag.into(), sequence: sequence.qualified });
                }
                rights::note_joined()?;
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
    let Some(oid) = sequences::all()?.into_iter().find(|&oid| sequences::label(oid).is_some()) else { return Ok(()) };
    let sequence = Sequence::find(oid)?.expect("just listed");
    let schema: String = spi::value("SELECT $1::oid::regnamespace::text", &[&sequence.schema])?;
    Err(Error::StillAdopted { sequence: sequence.qualified, schema })
}

/// None unless it is adopted, and the user's to alter.
fn adopted(oid: u32) -> Result<Option<Sequence>> {
    if sequences::label(oid).is_some() && schema::is_owner(oid) { Sequence::find(oid) } else { Ok(None) }
}

fn adopt_new(sequence: &Sequence) -> Result<()> {
    let Some(kind) = schemas::kind(sequence.schema) else { return Ok(()) };
    if let Err(error) = sequence.check_suitable() {
        // On a single server it does no harm, and `idgen.columns` shows it.
        if generators::standing()? != Some(Standing::Alone) {
            report::warn(error);
        }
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
    Ok(())
}

/// Has the generator follow what the statement has done to the sequence.
fn close_again(sequence: &Sequence) -> Result<()> {
    let before = REOPENED.borrow_mut().extract_if(.., |known| known.oid == sequence.oid).next();
    let before = before.filter(|known| known.transaction == xact::command().0);
    let Some(label) = sequences::label(sequence.oid) else { return Ok(()) };
    let (state, generator, increment) = (sequence.state(), &label.generator, sequence.options.increment);
    let is_open = before.is_some() || !sequence.is_exhausted(state);
    let is_restarted = is_open && before.is_none_or(|before| before.state != state);
    let suitable =
        sequence.check_suitable().and_then(|()| if is_restarted { sequence.check_start(state) } else { Ok(()) });
    if let Err(error) = suitable {
        return if is_only_user(sequence, generator)? { release(sequence) } else { Err(error) };
    }
    generators::check_increment(generator, sequence)?;
    if is_open {
        sequence.exhaust(state);
    }
    defaults::settle(sequence, Some(generator))?;
    let past = sequence.passed(state);
    match before.map(|before| before.increment) {
        _ if is_restarted => restart::move_to(sequence, generator, past, Cause::Ddl),
        Some(before) if before != increment && state.1 && is_only_user(sequence, generator)? => {
            restart::try_to_move(sequence, generator, past, Cause::Ddl).map(drop)
        }
        // A client may take the values below the next one as its own, so that is a whole increment on.
        Some(before) if before < increment => match generators::highest_issued(generator)? {
            0 => Ok(()),
            last => generators::pass(generator, sequence.after(last), generators::SHORT_LEAD, &sequence.place(), None)
                .map(drop),
        },
        _ => Ok(()),
    }
}

/// Whether nothing else, on any server, can have had its generator's values.
fn is_only_user(sequence: &Sequence, generator: &Generator) -> Result<bool> {
    generator.tag().map_or(Ok(false), |tag| Ok(restart::other_users(sequence, tag)?.is_none()))
}

/// For a sequence that has been made to do what no generator does. It is open, and at its true position.
fn release(sequence: &Sequence) -> Result<()> {
    sequence.set_label(None);
    defaults::settle(sequence, None)
}

fn exhaust_again(sequence: &Sequence) {
    if sequences::label(sequence.oid).is_some() && !sequence.is_exhausted(sequence.state()) {
        sequence.exhaust((0, true));
    }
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
