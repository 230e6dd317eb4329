use super::{Reported, required, residue};
use crate::allocator::record;
use crate::caller::{requests, segments};
use crate::columns::{generators, guards, rights};
use crate::logic::draw::block::{MAX_STEP, Steps};
use crate::logic::draw::pick::Pick;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::protocol::Request;
use crate::logic::name::{self, Name};
use crate::pg::call::{self, Call, row_function};
use crate::pg::sequence::Right;
use crate::pg::{process, text};
use pgrx::{JsonB, pg_extern, pg_sys::Datum};
use smallvec::SmallVec;

row_function!(segment_next, segment_next_routed, segment_next_scoped, segment_reserve);

#[inline]
fn segment_next(call: Call) -> Result<Datum> {
    process::require_writable(c"segment_next()");
    draw(&call, Pick::Next).map(Datum::from)
}

#[inline]
fn segment_next_routed(call: Call) -> Result<Datum> {
    process::require_writable(c"segment_next()");
    let residue = residue(&call, 1)?;
    Error::check_range("shards", residue.modulus() as i64, 1, MAX_STEP)?;
    draw(&call, Pick::Congruent(residue)).map(Datum::from)
}

fn segment_next_scoped(call: Call) -> Result<Datum> {
    process::require_writable(c"segment_next()");
    let scope = scoped(call.text(0), call.text(1))?;
    rights::check_draw(call.text(0).unwrap_or_default())?;
    Ok(segments::by_name(&scope, Pick::Next)?.0.into())
}

#[inline]
fn segment_reserve(call: Call) -> Result<Datum> {
    process::require_writable(c"segment_reserve()");
    let count = Error::check_range("count", required("count", call.integer(1))?, 1, MAX_STEP)?;
    let first = draw(&call, Pick::Run(count as u64))?;
    // A range ends just after its last value.
    let end =
        first.checked_add(count).ok_or_else(|| Error::TagExhausted(text::decode(call.text(0).unwrap_or_default())))?;
    Ok(call::range(first, end))
}

#[inline(always)]
fn draw(call: &Call, pick: Pick) -> Result<i64> {
    #[inline(never)]
    fn by_name(call: &Call, pick: Pick) -> Result<i64> {
        let tag = required("tag", call.text(0))?;
        rights::check_draw(tag)?;
        let (value, memo) = segments::by_name(tag, pick)?;
        call.remember(memo);
        Ok(value)
    }
    call.remembered().and_then(|memo| segments::take(memo, pick)).map_or_else(|| by_name(call, pick), Ok)
}

/// The name of a scope's counter, in the database's encoding.
fn scoped(tag: Option<&[u8]>, scope: Option<&[u8]>) -> Result<SmallVec<[u8; 64]>> {
    let (tag, scope) = (required("tag", tag)?, required("scope", scope)?);
    let max = name::MAX_BYTES.saturating_sub(tag.len() + 1);
    if !(1..=max).contains(&scope.len()) {
        return Err(Error::Length { what: "scope", length: scope.len(), max });
    }
    Ok([tag, &[name::SEPARATOR as u8], scope].into_iter().flatten().copied().collect())
}

#[pg_extern(sql = false)]
fn scope_advance(tag: Option<&[u8]>, scope: Option<&[u8]>, past: Option<i64>) -> Reported<bool> {
    segment_advance(Some(&scoped(tag, scope)?), past)
}

row_function!(highest_granted);
fn highest_granted(call: Call) -> Result<Datum> {
    let ((_, columns), max_step) = (required("counter", call.keyed_row(0))?, required("max_step", call.integer(1))?);
    let (row, record) = (CounterRow::from_columns(columns), record::peek()?.unwrap_or_default());
    Ok(if row.is_live(&record) { row.settled(Steps { step: 1, max_step }, &record).value.into() } else { call.null() })
}

#[pg_extern(sql = false)]
fn segment_create(
    tag: Option<&[u8]>,
    start: Option<i64>,
    step: Option<i64>,
    max_step: Option<i64>,
    if_not_exists: Option<bool>,
) -> Reported<bool> {
    process::require_writable(c"segment_create()");
    let steps = Steps { step: required("step", step)?, max_step: required("max_step", max_step)? };
    Ok(guards::create_tag(name(tag)?, start, steps, required("if_not_exists", if_not_exists)?)?)
}

#[pg_extern(sql = false)]
fn segment_alter(tag: Option<&[u8]>, step: Option<i64>, max_step: Option<i64>) -> Reported<()> {
    process::require_writable(c"segment_alter()");
    requests::change(Request::Alter { tag: to_change(tag)?, step, max_step })?;
    Ok(())
}

#[pg_extern(sql = false)]
fn segment_advance(tag: Option<&[u8]>, past: Option<i64>) -> Reported<bool> {
    process::require_writable(c"segment_advance()");
    Ok(generators::advance_by_hand(&to_change(tag)?, required("past", past)?, true)?)
}

#[pg_extern(sql = false)]
fn segment_drop(tag: Option<&[u8]>) -> Reported<()> {
    process::require_writable(c"segment_drop()");
    guards::drop_tag(name(tag)?)?;
    Ok(())
}

#[pg_extern(sql = false)]
fn describe_tag(tag: Option<&[u8]>) -> Reported<JsonB> {
    process::require_writable(c"describe_tag()");
    let reply = requests::submit(Request::Describe { tag: name(tag)? })?;
    Ok(JsonB(serde_json::json!(reply)["tag"].take()))
}

#[pg_extern(sql = false)]
fn fold(tag: &[u8]) -> Vec<u8> {
    // Folding can give a character that the database's encoding lacks.
    text::encode(&text::readable(name::fold(&text::decode(tag))))
}

fn to_change(tag: Option<&[u8]>) -> Result<Name> {
    let tag = name(tag)?;
    rights::check(&tag, Right::Setval).map(|()| tag)
}

fn name(tag: Option<&[u8]>) -> Result<Name> {
    text::name("tag", required("tag", tag)?)
}
