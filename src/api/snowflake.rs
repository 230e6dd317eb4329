use super::{Reported, instant, required, residue, timestamp};
use crate::allocator::record;
use crate::caller::snowflakes;
use crate::logic::codes::layout::{Layout, Parts};
use crate::logic::draw::pick::Residue;
use crate::logic::error::{Error, Result};
use crate::pg::call::{Call, row_function};
use crate::pg::process;
use pgrx::{pg_extern, pg_sys::Datum};

row_function!(snowflake_next, snowflake_next_routed, snowflake_floor, snowflake_compose);
row_function!(snowflake_time, snowflake_node, snowflake_sequence, snowflake_decode);

#[inline]
fn snowflake_next(_: Call) -> Result<Datum> {
    process::require_writable(c"snowflake_next()");
    snowflakes::next(Residue::ANY).map(Datum::from)
}

#[inline]
fn snowflake_next_routed(call: Call) -> Result<Datum> {
    process::require_writable(c"snowflake_next()");
    snowflakes::next(residue(&call, 0)?).map(Datum::from)
}

#[inline]
fn snowflake_floor(call: Call) -> Result<Datum> {
    Ok(record::layout()?.floor(instant(&call, 0)?).into())
}

#[inline]
fn snowflake_compose(call: Call) -> Result<Datum> {
    let (node, sequence) = (required("node", call.narrow(1))?, required("sequence", call.narrow(2))?);
    record::layout()?.compose(instant(&call, 0)?, node, sequence).map(Datum::from)
}

#[inline]
fn snowflake_time(call: Call) -> Result<Datum> {
    timestamp(parts(&call)?.time, required("id", call.integer(0))?)
}

#[inline]
fn snowflake_node(call: Call) -> Result<Datum> {
    Ok(parts(&call)?.node.into())
}

#[inline]
fn snowflake_sequence(call: Call) -> Result<Datum> {
    Ok(parts(&call)?.sequence.into())
}

/// The work is a shift and a mask, so whatever could fail is kept out of line.
#[inline(always)]
fn parts(call: &Call) -> Result<Parts> {
    #[cold]
    #[inline(never)]
    fn with_checks(call: &Call) -> Result<Parts> {
        record::layout()?.decode(required("id", call.integer(0))?)
    }
    match (record::checked_layout(), call.integer(0)) {
        (Some(layout), Some(id @ 0..)) => Ok(layout.unpack(id as u64)),
        _ => with_checks(call),
    }
}

/// Other systems divide the bits in other ways, so the widths are freer than the settings.
#[inline]
fn snowflake_decode(call: Call) -> Result<Datum> {
    let width =
        |what, index| Error::check_range(what, required(what, call.narrow(index))?, 0, 31).map(|bits| bits as u32);
    let (id, epoch) = (required("id", call.integer(0))?, instant(&call, 1)?);
    let parts =
        Layout { epoch, node_bits: width("node_bits", 2)?, sequence_bits: width("sequence_bits", 3)? }.decode(id)?;
    Ok(call.record([timestamp(parts.time, id)?, parts.node.into(), parts.sequence.into()]))
}

#[pg_extern(sql = false)]
fn snowflake_advance(past: i64) -> Reported<bool> {
    process::require_writable(c"snowflake_advance()");
    Ok(snowflakes::advance(past)?)
}

#[pg_extern(sql = false)]
fn snowflake_reach(lead: i64) -> Reported<i64> {
    process::require_writable(c"snowflake_reach()");
    Ok(snowflakes::reach(lead)?)
}

#[pg_extern(sql = false)]
fn forget_mark() -> Reported<()> {
    process::require_writable(c"forget_mark()");
    snowflakes::forget_mark()?;
    Ok(())
}

#[pg_extern(sql = false)]
fn forget_layout() -> Reported<()> {
    process::require_writable(c"forget_layout()");
    record::forget(|record| record.layout = None)?;
    Ok(())
}
