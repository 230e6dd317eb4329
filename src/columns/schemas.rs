//! `idgen_adopt_schema` and `idgen_revert_schema`: one step for each sequence, and one row for each column.

use super::batch::{self, Step};
use super::inventory::{self, Column};
use super::sequences::{self, Sequence};
use super::{adopt, generators, presence, revert, rights};
use crate::logic::columns::label::{self, Generator, Kind, SchemaLabel};
use crate::logic::error::{Error, Failure, Result};
use crate::logic::fleet::protocol::to_json;
use crate::logic::fleet::record::Standing;
use crate::logic::time::Millis;
use crate::pg::label::Object;
use crate::pg::{self, report, schema, spi, xact};
use serde::{Deserialize, Serialize};

/// How long one sequence's locks are tried for, before it is left for another run.
const PATIENCE: Millis = 5000;

pub struct Row {
    pub relation: Option<u32>,
    pub column_name: Option<String>,
    pub sequence: Option<u32>,
    pub generator: Option<Generator>,
    pub outcome: String,
    pub detail: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Task {
    Label(u32, Option<Kind>),
    Adopt(u32, Kind),
    Try(u32, Kind),
    Revert(u32),
    RevertColumn(u32, String),
}

#[derive(Default, Serialize, Deserialize)]
struct Done {
    sequence: Option<u32>,
    generator: Option<Generator>,
    outcome: String,
    detail: Option<String>,
}

impl Step for Task {
    type Outcome = Done;

    fn take(&self) -> Result<Done> {
        let find = |oid| Sequence::find(oid)?.ok_or_else(|| Error::MissingObject(format!("sequence {oid}")));
        let reverted = |oid| Done { sequence: Some(oid), outcome: "reverted".into(), ..Done::default() };
        match *self {
            Task::Label(schema, kind) => {
                pg::label::set(
                    Object::Schema(schema),
                    kind.map(|generator| to_json(&SchemaLabel { generator })).as_deref(),
                );
                Ok(Done::default())
            }
            Task::Adopt(oid, kind) | Task::Try(oid, kind) => {
                let (sequence, columns) = (find(oid)?, inventory::of_sequence(oid)?);
                let (generator, detail) = choose(&sequence, &columns, kind)?;
                let outcome = match self {
                    Task::Try(..) if sequences::label(oid).is_some() => "already adopted",
                    _ if sequences::label(oid).is_some() => {
                        adopt::settle(&sequence, &generator, Some(PATIENCE)).map(|()| "already adopted")?
                    }
                    Task::Try(..) => adopt::check(&sequence, &columns, &generator).map(|_| "would adopt")?,
                    _ => adopt::sequence(&sequence, &generator, Some(PATIENCE)).map(|()| "adopted")?,
                };
                Ok(Done { sequence: Some(oid), generator: Some(generator), outcome: outcome.into(), detail })
            }
            Task::Revert(oid) => revert::sequence(&find(oid)?, Some(PATIENCE)).map(|()| reverted(oid)),
            Task::RevertColumn(table, ref name) => {
                let own = inventory::of_column(table, name)?;
                // An earlier step may have taken it along.
                match own.iter().find(|column| column.generator().is_some()) {
                    Some(column) => revert::direct(column, Some(PATIENCE)).map(reverted),
                    None => Ok(reverted(own.iter().find_map(Column::sequence).unwrap_or_default())),
                }
            }
        }
    }
}

pub fn adopt(schema: &str, kind: Kind, is_dry_run: bool) -> Result<Vec<Row>> {
    let schema = find(schema)?;
    if !is_dry_run {
        presence::expect_adoption()?;
        // The label comes first, so that no table that is created meanwhile is missed.
        batch::run(&[Task::Label(schema, Some(kind))])?.remove(0).map_err(Error::Relayed)?;
    }
    let (sequences, columns) = contents(schema)?;
    let task = |&oid| if is_dry_run { Task::Try(oid, kind) } else { Task::Adopt(oid, kind) };
    let tasks: Vec<_> = sequences.iter().map(task).collect();
    let outcomes = match is_dry_run {
        true => tasks.iter().map(|task| xact::try_savepoint(|| task.take())).collect(),
        false => batch::run(&tasks)?,
    };
    Ok(rows(&tasks, outcomes, &columns))
}

pub fn revert(schema: &str) -> Result<Vec<Row>> {
    let schema = find(schema)?;
    revert::check_is_last_writer()?;
    batch::run(&[Task::Label(schema, None)])?.remove(0).map_err(Error::Relayed)?;
    let (sequences, columns) = contents(schema)?;
    let is_adopted = |&oid: &u32| {
        sequences::label(oid).is_some()
            || columns.iter().any(|column| column.sequence() == Some(oid) && column.generator().is_some())
    };
    let direct = columns
        .iter()
        .filter(|column| column.sequence().is_none())
        .map(|column| Task::RevertColumn(column.relation, column.name.clone()));
    let tasks: Vec<_> = direct.chain(sequences.iter().copied().filter(is_adopted).map(Task::Revert)).collect();
    Ok(rows(&tasks, batch::run(&tasks)?, &columns))
}

/// The generator for a sequence of an adopted schema, and why it is not of the schema's kind.
pub fn choose(sequence: &Sequence, columns: &[Column], kind: Kind) -> Result<(Generator, Option<String>)> {
    if let Some(label) = sequences::label(sequence.oid) {
        return Ok((label.generator, None));
    }
    if let Some(generator) = adopt::generator_in_use(sequence, columns)?
        && generator.tag().map_or(Ok(true), rights::may_join)?
    {
        return Ok((generator, None));
    }
    let segment = || own_tag(sequence).map(Generator::Segment);
    if kind == Kind::Segment {
        return Ok((segment()?, None));
    }
    if generators::check_increment(&Generator::Snowflake, sequence).is_err() {
        return Ok((segment()?, Some("Its increment is too large for snowflake IDs.".into())));
    }
    Ok(match generators::narrowest(inventory::topmost(columns))? {
        Some((room, column)) if room < i64::MAX => {
            let detail = format!(
                "It is too narrow for snowflake IDs. To have them, run {} and then idgen_adopt().",
                column.widening()
            );
            (segment()?, Some(detail))
        }
        None if sequence.options.max < i64::MAX => (segment()?, Some("It is too narrow for snowflake IDs.".into())),
        _ => (Generator::Snowflake, None),
    })
}

/// The tag that is derived from its name, unless that is another's. In a fleet, no other will do, since
/// a server on which the sequence already exists may have given it that one.
fn own_tag(sequence: &Sequence) -> Result<String> {
    let derived = &sequence.derived_tag;
    if rights::may_join(derived)? {
        return Ok(derived.clone());
    } else if generators::standing()? != Some(Standing::Alone) {
        return Err(Error::TagOfAnother { tag: derived.clone(), sequence: sequence.qualified.clone() });
    }
    for number in 2.. {
        let tag = format!("{}#{number}", &derived[..derived.floor_char_boundary(240)]);
        if rights::may_join(&tag)? {
            return Ok(tag);
        }
    }
    unreachable!("only so many tags are in use")
}

/// The kind of generator that the schema's new sequences get, if it is adopted.
pub fn kind(schema: u32) -> Option<Kind> {
    label::parse::<SchemaLabel>(&pg::label::get(Object::Schema(schema))?).ok().map(|label| label.generator)
}

/// By its exact name, or else as SQL spells it. Only its owner or the database's may change it.
fn find(name: &str) -> Result<u32> {
    let sql = "SELECT oid::integer, pg_has_role($2::oid, nspowner, 'USAGE') OR pg_has_role($2::oid, 'pg_database_owner', 'USAGE')
               FROM pg_namespace WHERE $1 IN (nspname::text, quote_ident(nspname)) OR nspname::text = lower(btrim($1))
               ORDER BY nspname::text = $1";
    match spi::read(sql, &[&name, &schema::user()], |row| (row.get(), row.get()))?.pop() {
        Some((oid, true)) => Ok(oid),
        Some(_) => Err(Error::NotOwner(format!("schema {name}"))),
        None => Err(Error::UnknownSchema(name.chars().take(64).collect())),
    }
}

/// The schema's sequences and those that its tables draw on, and the columns that draw on anything.
fn contents(schema: u32) -> Result<(Vec<u32>, Vec<Column>)> {
    // By their dependencies, since pg_class has no index by schema.
    let sql = "SELECT objid::integer, relkind = 'S' FROM pg_depend, LATERAL (SELECT relkind FROM pg_class WHERE oid = objid OFFSET 0) c
               WHERE (refclassid, refobjid, classid) = ('pg_namespace'::regclass, $1::oid, 'pg_class'::regclass) AND relkind IN ('S', 'r', 'p', 'f')";
    let (mut sequences, mut tables) = (Vec::new(), Vec::new());
    for (relation, is_sequence) in spi::read(sql, &[&schema], |row| (row.get(), row.get()))? {
        if is_sequence { &mut sequences } else { &mut tables }.push(relation);
    }
    for &table in &tables {
        sequences.extend(inventory::of_table(table)?.iter().filter_map(Column::sequence));
    }
    sequences.sort_unstable();
    sequences.dedup();
    let sequences = sequences::of_application(sequences)?;
    Ok((sequences.clone(), inventory::among(&tables, sequences)?))
}

fn rows(tasks: &[Task], outcomes: Vec<Result<Done, Failure>>, columns: &[Column]) -> Vec<Row> {
    let (mut rows, skipped) = (Vec::new(), outcomes.iter().filter(|outcome| outcome.is_err()).count());
    let mut by_sequence = std::collections::HashMap::<_, Vec<_>>::new();
    columns.iter().for_each(|column| by_sequence.entry(column.sequence()).or_default().push(column));
    for (task, outcome) in tasks.iter().zip(outcomes) {
        let (sequence, places) = match *task {
            Task::Adopt(oid, _) | Task::Try(oid, _) | Task::Revert(oid) => {
                let places = by_sequence.get(&Some(oid)).map(|columns| {
                    columns.iter().map(|column| (Some(column.relation), Some(column.name.clone()))).collect()
                });
                (Some(oid), places.unwrap_or(vec![(None, None)]))
            }
            Task::RevertColumn(table, ref name) => (None, vec![(Some(table), Some(name.clone()))]),
            Task::Label(..) => continue,
        };
        let done = outcome.unwrap_or_else(|failure| Done {
            sequence,
            generator: None,
            outcome: "skipped".into(),
            detail: Some(failure.explain()),
        });
        rows.extend(places.into_iter().map(|(relation, column_name)| Row {
            relation,
            column_name,
            sequence: done.sequence,
            generator: done.generator.clone(),
            outcome: done.outcome.clone(),
            detail: done.detail.clone(),
        }));
    }
    if skipped > 0 {
        let remedy = Some("The column detail says why, and what to do. Then call this again.".into());
        report::warn(Error::Unsuitable {
            what: format!("{skipped} of {}", tasks.len()),
            problem: "had to be skipped",
            remedy,
        });
    }
    rows
}
