//! The table `idgen.reserves`, whose rows move in place.

use crate::logic::error::Result;
use crate::logic::fleet::reserve::Reserve;
use crate::pg::inplace::Table;
use crate::pg::spi;
use crate::shared::parts;

pub fn find(tag: &str) -> Result<Option<Reserve>> {
    Ok(Table::read(c"reserves")?.find(tag).map(Reserve::from_columns))
}

pub fn change<R>(tag: &str, edit: impl FnOnce(&mut Reserve) -> R) -> Result<R> {
    let (mut row, columns) = Table::lock_or_insert(c"reserves", tag, Reserve::default().to_columns())?;
    let mut reserve = Reserve::from_columns(columns);
    let result = edit(&mut reserve);
    if reserve.to_columns() != columns {
        let position = row.overwrite(|| reserve.to_columns());
        parts::if_attached(|shared| shared.wal.want(position));
    }
    Ok(result)
}

pub fn all() -> Result<Vec<(String, Reserve)>> {
    let from_row = |row: &mut spi::Row| (row.get(), Reserve::from_columns(std::array::from_fn(|_| row.get())));
    spi::read("SELECT * FROM idgen.reserves", &[], from_row)
}
