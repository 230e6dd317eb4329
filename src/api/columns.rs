use super::required;
use crate::columns::{adopt, report, resync, revert, schemas};
use crate::logic::columns::label::Kind;
use crate::logic::error::Result;
use crate::pg::call::{Call, row_function};
use crate::pg::{process, text};
use pgrx::IntoDatum;
use pgrx::pg_sys::{Datum, Oid};

row_function!(adopt_column, revert_column, adopt_schema, revert_schema, resync, list_columns);

fn adopt_column(call: Call) -> Result<Datum> {
    process::require_writable(c"idgen_adopt()");
    let (relation, column) = (required("relation", call.oid(0))?, required("column_name", call.name(1))?);
    let tag = call.text(3).map(|tag| text::name("tag", tag)).transpose()?.map(|tag| tag.to_string());
    Ok(text::encode(&adopt::column(relation, &column, kind(&call, 2)?, tag)?).into_datum().expect("not null"))
}

fn revert_column(call: Call) -> Result<Datum> {
    process::require_writable(c"idgen_revert()");
    Ok(Oid::from(revert::column(required("relation", call.oid(0))?, &required("column_name", call.name(1))?)?).into())
}

fn adopt_schema(call: Call) -> Result<Datum> {
    process::require_writable(c"idgen_adopt_schema()");
    Ok(call.rows(&schemas::adopt(&schema(&call)?, kind(&call, 1)?, required("dry_run", call.boolean(2))?)?))
}

fn revert_schema(call: Call) -> Result<Datum> {
    process::require_writable(c"idgen_revert_schema()");
    Ok(call.rows(&schemas::revert(&schema(&call)?)?))
}

fn resync(call: Call) -> Result<Datum> {
    process::require_writable(c"idgen_resync()");
    Ok(call.rows(&resync::run()?))
}

fn list_columns(call: Call) -> Result<Datum> {
    Ok(call.rows(&report::rows()?))
}

fn schema(call: &Call) -> Result<String> {
    text::decode_at_most("schema", required("schema", call.text(0))?, 255)
}

fn kind(call: &Call, index: usize) -> Result<Kind> {
    Kind::parse(&text::decode_at_most("generator", required("generator", call.text(index))?, 255)?)
}
