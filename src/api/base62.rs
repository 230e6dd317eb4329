use super::{explain, required};
use crate::logic::codes::base62::{self, Encoded};
use crate::logic::error::Result;
use crate::pg::call::{self, Call, row_function};
use pgrx::pg_sys::Datum;

row_function!(base62_encode, base62_decode);

#[inline]
fn base62_encode(call: Call) -> Result<Datum> {
    let encoded = Encoded::new(required("value", call.integer(0))?, call.narrow(1).map(|width| width as i32))?;
    Ok(call::ascii(encoded.width, |out| encoded.write(out)))
}

#[inline]
fn base62_decode(call: Call) -> Result<Datum> {
    const KIND: &str = "base62 text";
    let code = required("code", call.text(0))?;
    let value = Some(code).filter(|code| (1..=base62::MAX_WIDTH).contains(&code.len())).and_then(base62::value);
    value.map(Datum::from).ok_or_else(|| explain(KIND, code, |text| base62::problem(KIND, text)))
}
