use super::required;
use crate::columns::bridge;
use crate::logic::columns::label::Generator;
use crate::logic::error::Result;
use crate::pg::call::{Call, row_function};
use crate::pg::text;
use pgrx::pg_sys::Datum;

row_function!(nextval, currval, lastval, setval, serial_next, identity_by_default, identity_always);

#[inline]
fn nextval(call: Call) -> Result<Datum> {
    bridge::nextval(sequence(&call)?, true, || None).map(Datum::from)
}

fn currval(call: Call) -> Result<Datum> {
    bridge::currval(sequence(&call)?).map(Datum::from)
}

fn lastval(_: Call) -> Result<Datum> {
    bridge::lastval().map(Datum::from)
}

fn setval(call: Call) -> Result<Datum> {
    bridge::setval(sequence(&call)?, required("value", call.integer(1))?, call.boolean(2).unwrap_or(true))
        .map(Datum::from)
}

#[inline]
fn serial_next(call: Call) -> Result<Datum> {
    default(&call, true)
}

#[inline]
fn identity_by_default(call: Call) -> Result<Datum> {
    default(&call, false)
}

#[inline]
fn identity_always(call: Call) -> Result<Datum> {
    default(&call, false)
}

#[inline]
fn default(call: &Call, needs_right: bool) -> Result<Datum> {
    bridge::nextval(sequence(call)?, needs_right, || Some(Generator::of(call.text(1).map(text::decode))))
        .map(Datum::from)
}

#[inline]
fn sequence(call: &Call) -> Result<u32> {
    required("sequence", call.oid(0))
}
