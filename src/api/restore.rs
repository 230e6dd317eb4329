//! For the catalog's triggers and the extension's scripts.

use super::{Reported, required};
use crate::allocator::store::Postgres;
use crate::allocator::{record, released, restore};
use crate::columns::adopt;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::counter;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::record::Record;
use crate::logic::fleet::seat::Seat;
use crate::pg::call::{self, Call, row_function};
use crate::pg::{origin, spi, text, xact};
use crate::shared::parts;
use pgrx::{pg_extern, pg_sys::Datum};

#[pg_extern(sql = false)]
fn is_own_write() -> bool {
    spi::is_running()
}

#[pg_extern(sql = false)]
fn is_replicated_write() -> bool {
    xact::is_applying_replication()
}

#[pg_extern(sql = false)]
fn has_tag(tag: &[u8]) -> Reported<bool> {
    Ok(counter::steps(&Postgres, &text::decode(tag))?.is_some())
}

row_function!(state_for_dump);
fn state_for_dump(call: Call) -> Result<Datum> {
    let Some(record) = record::for_dump()? else { return Ok(call.null()) };
    let (key, columns) =
        (call::ascii(record::KEY.len(), |out| out.copy_from_slice(record::KEY.as_bytes())), record.to_columns());
    Ok(call
        .record::<{ Record::COLUMNS + 1 }>(std::array::from_fn(|i| if i == 0 { key } else { columns[i - 1].into() })))
}

row_function!(merge_state);
fn merge_state(call: Call) -> Result<Datum> {
    let (_, columns) = required("a column", call.keyed_row(0))?;
    restore::merge_record(&Record::from_columns(columns)).map(|()| true.into())
}

row_function!(merge_seat);
fn merge_seat(call: Call) -> Result<Datum> {
    let (_, columns) = required("a column", call.keyed_row(0))?;
    restore::merge_seat(Seat::from_columns(columns)).map(|()| true.into())
}

row_function!(merge_counter);
fn merge_counter(call: Call) -> Result<Datum> {
    let (tag, columns) = required("a column", call.keyed_row(0))?;
    restore::merge_counter(text::name("tag", &tag)?, CounterRow::from_columns(columns)).map(Datum::from)
}

#[pg_extern(sql = false)]
fn note_restore(has_members: bool) -> Reported<()> {
    restore::note(has_members)?;
    Ok(())
}

/// `has_served` is null in the install script, and says in the upgrade script whether 0.1.0 had members.
#[pg_extern(sql = false)]
fn finish_script(has_served: Option<bool>) -> Reported<()> {
    // An earlier script of a chain of upgrades leaves it all to the last.
    if record::find() == Err(Error::NeedsUpdate) {
        return Ok(());
    }
    origin::name_mark();
    record::hide_from_decoding()?;
    // A member may have no home yet.
    xact::after_commit(|| parts::if_attached(|shared| _ = shared.chores.request_sweep()));
    if let Some(has_served) = has_served {
        released::sequences::upgrade(has_served)?;
        adopt::close_old_sequences()?;
        xact::after_commit(|| parts::if_attached(|shared| shared.chores.request_conversion()));
    }
    parts::if_attached(|shared| shared.chores.note_extension(crate::pg::database::current()));
    Ok(())
}
