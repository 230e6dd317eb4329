use super::{explain, instant, required, timestamp};
use crate::logic::codes::sortable::{self, Stamp};
use crate::logic::error::Result;
use crate::pg::call::{self, Call, row_function};
use crate::pg::{clock, process, text};
use crate::shared::parts;
use pgrx::pg_sys::Datum;
use std::sync::atomic::AtomicU64;
use ulid::{ULID_LEN, Ulid};

row_function!(uuid7_next, uuid7_next_at, uuid7_floor, uuid7_time);
row_function!(ulid_next, ulid_next_at, ulid_floor, ulid_time, ulid_to_uuid, ulid_from_uuid);

#[inline]
fn uuid7_next(_: Call) -> Result<Datum> {
    Ok(call::uuid(stamp().uuid(process::random()).into_bytes()))
}

#[inline]
fn uuid7_next_at(call: Call) -> Result<Datum> {
    Ok(call::uuid(sortable::as_uuid7(sortable::ulid_at(instant(&call, 0)?, process::random())?).into_bytes()))
}

#[inline]
fn uuid7_floor(call: Call) -> Result<Datum> {
    Ok(call::uuid(sortable::as_uuid7(sortable::ulid_floor(instant(&call, 0)?)).into_bytes()))
}

#[inline]
fn uuid7_time(call: Call) -> Result<Datum> {
    let id = uuid::Uuid::from_bytes(required("id", call.uuid(0))?);
    timestamp(sortable::uuid_time(id)?, id)
}

#[inline]
fn ulid_next(_: Call) -> Result<Datum> {
    Ok(spell(stamp().ulid(process::random())))
}

#[inline]
fn ulid_next_at(call: Call) -> Result<Datum> {
    Ok(spell(sortable::ulid_at(instant(&call, 0)?, process::random())?))
}

#[inline]
fn ulid_floor(call: Call) -> Result<Datum> {
    Ok(spell(sortable::ulid_floor(instant(&call, 0)?)))
}

#[inline]
fn ulid_time(call: Call) -> Result<Datum> {
    let ulid = parse(&call)?;
    timestamp(sortable::ulid_time(ulid), ulid)
}

#[inline]
fn ulid_to_uuid(call: Call) -> Result<Datum> {
    Ok(call::uuid(parse(&call)?.to_bytes()))
}

#[inline]
fn ulid_from_uuid(call: Call) -> Result<Datum> {
    Ok(spell(Ulid::from_bytes(required("id", call.uuid(0))?)))
}

/// Without shared memory, the order holds within this backend.
#[inline]
fn stamp() -> Stamp {
    static UNSHARED: AtomicU64 = AtomicU64::new(0);
    Stamp::next(parts::attached().map_or(&UNSHARED, |shared| &shared.sortable), clock::recent(), process::random)
}

#[inline]
fn spell(ulid: Ulid) -> Datum {
    call::ascii(ULID_LEN, |out| _ = ulid.array_to_str(out.try_into().expect("as long as a ULID")))
}

#[inline]
fn parse(call: &Call) -> Result<Ulid> {
    let text = required("id", call.text(0))?;
    text::ascii(text).and_then(sortable::parse_ulid).ok_or_else(|| explain("ULID", text, sortable::ulid_problem))
}
