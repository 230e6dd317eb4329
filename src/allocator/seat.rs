//! The one row of `idgen.seat`.

use super::record::KEY;
use crate::logic::error::Result;
use crate::logic::fleet::seat::Seat;
use crate::pg::inplace::Table;
use crate::shared::parts;

pub fn find() -> Result<Seat> {
    Ok(Table::read(c"seat")?.find(KEY).map(Seat::from_columns).unwrap_or_default())
}

/// Outside any transaction.
pub fn change(edit: impl FnOnce(Seat) -> Seat) -> Result<Seat> {
    let (mut row, columns) = Table::lock_or_insert(c"seat", KEY, Seat::default().to_columns())?;
    let seat = edit(Seat::from_columns(columns));
    let position = row.overwrite(|| seat.to_columns());
    parts::if_attached(|shared| shared.wal.want(position));
    Ok(seat)
}
