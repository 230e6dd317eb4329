#![allow(clippy::type_complexity, reason = "pgrx reads a table's columns from the signature")]

use super::{Reported, required};
use crate::columns::{self, adopt, report, revert, schemas};
use crate::logic::columns::label::{Generator, Kind};
use crate::logic::error::{Error, Result};
use crate::pg::call::{Call, row_function};
use crate::pg::text::{self, Identifier, Text};
use crate::pg::{process, schema, spi};
use pgrx::iter::TableIterator;
use pgrx::pg_sys::{Datum, Oid};
use pgrx::{IntoDatum, name, pg_extern};

row_function!(adopt_column, revert_column, run_as_owner);

fn run_as_owner(call: Call) -> Result<Datum> {
    let (owner, statement) = (required("owner", call.oid(0))?, required("statement", call.text(1))?);
    if !schema::may_become(owner) {
        return Err(Error::NotOwner("every table and view that has to change".into()));
    }
    spi::command(owner, &text::decode(statement));
    Ok(Datum::null())
}

fn adopt_column(call: Call) -> Result<Datum> {
    process::require_writable(c"idgen_adopt()");
    let (relation, column) = (required("relation", call.oid(0))?, required("column_name", call.name(1))?);
    let tag = call.text(3).map(|tag| text::name("tag", tag)).transpose()?.map(|tag| tag.to_string());
    Ok(text::encode(&adopt::column(relation, &column, kind(call.text(2))?, tag)?).into_datum().expect("not null"))
}

fn revert_column(call: Call) -> Result<Datum> {
    process::require_writable(c"idgen_revert()");
    Ok(Oid::from(revert::column(required("relation", call.oid(0))?, &required("column_name", call.name(1))?)?).into())
}

#[pg_extern(sql = false)]
fn adopt_schema(
    schema: Option<&[u8]>,
    generator: Option<&[u8]>,
    dry_run: Option<bool>,
) -> Reported<
    TableIterator<
        'static,
        (
            name!(relation, Option<Oid>),
            name!(column_name, Option<Identifier>),
            name!(sequence, Option<Oid>),
            name!(generator, Option<&'static str>),
            name!(tag, Option<Text>),
            name!(outcome, Text),
            name!(detail, Option<Text>),
        ),
    >,
> {
    process::require_writable(c"idgen_adopt_schema()");
    let rows = schemas::adopt(&schema_name(schema)?, kind(generator)?, required("dry_run", dry_run)?)?;
    Ok(TableIterator::new(rows.into_iter().map(outcome)))
}

#[pg_extern(sql = false)]
fn revert_schema(
    schema: Option<&[u8]>,
) -> Reported<
    TableIterator<
        'static,
        (
            name!(relation, Option<Oid>),
            name!(column_name, Option<Identifier>),
            name!(sequence, Option<Oid>),
            name!(generator, Option<&'static str>),
            name!(tag, Option<Text>),
            name!(outcome, Text),
            name!(detail, Option<Text>),
        ),
    >,
> {
    process::require_writable(c"idgen_revert_schema()");
    Ok(TableIterator::new(schemas::revert(&schema_name(schema)?)?.into_iter().map(outcome)))
}

#[pg_extern(sql = false)]
fn resync() -> Reported<
    TableIterator<
        'static,
        (
            name!(relation, Oid),
            name!(column_name, Identifier),
            name!(generator, &'static str),
            name!(tag, Option<Text>),
            name!(highest_key, Option<i64>),
        ),
    >,
> {
    process::require_writable(c"idgen_resync()");
    let row = |columns::resync::Raised { relation, column_name, generator, highest_key }| {
        (Oid::from(relation), Identifier(column_name), generator.kind().name(), tag(&generator), highest_key)
    };
    Ok(TableIterator::new(columns::resync::run()?.into_iter().map(row)))
}

#[pg_extern(sql = false)]
fn columns_of(
    table: Oid,
) -> Reported<
    TableIterator<
        'static,
        (
            name!(column_name, Identifier),
            name!(generator, &'static str),
            name!(tag, Option<Text>),
            name!(used, Option<f64>),
        ),
    >,
> {
    let row =
        |report::Row { column_name, generator, tag, used }| (Identifier(column_name), generator, tag.map(Text), used);
    Ok(TableIterator::new(report::rows(table.to_u32())?.into_iter().map(row)))
}

/// The script of 0.2.0 names this symbol.
#[pg_extern(sql = false)]
fn list_columns() -> Reported<()> {
    Err(Error::NeedsUpdate.into())
}

type Outcome = (Option<Oid>, Option<Identifier>, Option<Oid>, Option<&'static str>, Option<Text>, Text, Option<Text>);

fn outcome(schemas::Row { relation, column_name, sequence, generator, outcome, detail }: schemas::Row) -> Outcome {
    let (kind, tag) = (generator.as_ref().map(|generator| generator.kind().name()), generator.as_ref().and_then(tag));
    (
        relation.map(Oid::from),
        column_name.map(Identifier),
        sequence.map(Oid::from),
        kind,
        tag,
        Text(outcome),
        detail.map(Text),
    )
}

fn tag(generator: &Generator) -> Option<Text> {
    generator.tag().map(|tag| Text(tag.into()))
}

fn schema_name(schema: Option<&[u8]>) -> Result<String> {
    text::decode_at_most("schema", required("schema", schema)?, 255)
}

fn kind(generator: Option<&[u8]>) -> Result<Kind> {
    Kind::parse(&text::decode_at_most("generator", required("generator", generator)?, 255)?)
}
