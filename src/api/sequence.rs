use super::required;
use crate::columns::bridge::{self, Drawer};
use crate::columns::position;
use crate::logic::columns::label::Generator;
use crate::logic::error::Result;
use crate::pg::call::Call;
use crate::pg::sequence::{self, Right};
use crate::pg::stand_ins::{F_PG_GET_SEQUENCE_DATA, stand_in};
use crate::pg::{lock, text};
use pgrx::pg_sys::{Datum, F_CURRVAL, F_LASTVAL, F_NEXTVAL, F_PG_SEQUENCE_LAST_VALUE, F_SETVAL_REGCLASS_INT8_BOOL};

stand_in!(
    nextval for F_NEXTVAL,
    serial_next for F_NEXTVAL,
    identity_by_default for F_NEXTVAL,
    identity_always for F_NEXTVAL,
    currval for F_CURRVAL,
    lastval for F_LASTVAL,
    setval for F_SETVAL_REGCLASS_INT8_BOOL,
    sequence_last_value for F_PG_SEQUENCE_LAST_VALUE,
    sequence_data for F_PG_GET_SEQUENCE_DATA
);

#[inline]
fn nextval(call: Call) -> Result<Option<Datum>> {
    let drawer = if call.is_of_identity() { Drawer::Identity } else { Drawer::Call };
    Ok(bridge::nextval(sequence(&call)?, drawer, || None)?.map(Datum::from))
}

#[inline]
fn serial_next(call: Call) -> Result<Option<Datum>> {
    named(&call, Drawer::Call)
}

#[inline]
fn identity_by_default(call: Call) -> Result<Option<Datum>> {
    identity_always(call)
}

#[inline]
fn identity_always(call: Call) -> Result<Option<Datum>> {
    named(&call, if call.is_of_identity() { Drawer::Identity } else { Drawer::NamedIdentity })
}

#[inline]
fn named(call: &Call, drawer: Drawer) -> Result<Option<Datum>> {
    let generator = || (call.text(1) != Some(b"")).then(|| Generator::of(call.text(1).map(text::decode)));
    Ok(bridge::nextval(sequence(call)?, drawer, generator)?.map(Datum::from))
}

fn currval(call: Call) -> Result<Option<Datum>> {
    Ok(bridge::currval(sequence(&call)?).map(Datum::from))
}

fn lastval(_: Call) -> Result<Option<Datum>> {
    Ok(bridge::lastval()?.map(Datum::from))
}

fn setval(call: Call) -> Result<Option<Datum>> {
    let (value, is_called) = (required("value", call.integer(1))?, call.boolean(2).unwrap_or(true));
    Ok(bridge::setval(sequence(&call)?, value, is_called)?.then(|| value.into()))
}

fn sequence_last_value(call: Call) -> Result<Option<Datum>> {
    let position = shown(&call, Right::Currval)?;
    Ok(position.map(|(last_value, is_called)| if is_called { last_value.into() } else { call.null() }))
}

fn sequence_data(call: Call) -> Result<Option<Datum>> {
    Ok(shown(&call, Right::Select)?.map(|(last_value, is_called)| call.record([last_value.into(), is_called.into()])))
}

fn shown(call: &Call, right: Right) -> Result<Option<(i64, bool)>> {
    let oid = sequence(call)?;
    lock::share_sequence(oid);
    if sequence::options(oid).is_some() && sequence::has(oid, right) { position::find(oid) } else { Ok(None) }
}

#[inline]
fn sequence(call: &Call) -> Result<u32> {
    required("sequence", call.oid(0))
}
