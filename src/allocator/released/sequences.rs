//! Reads what 0.1.0 stored: a sequence for each tag, in its data folders and in its dumps.
//!
//! A row of `idgen.segments` that names a sequence gets its counter from it at first use. So it
//! does not matter in which order a restore brings the two, or when the sequence is cleared away.

use crate::allocator::record;
use crate::logic::error::Result;
use crate::logic::fleet::counter::{CounterRow, STALE};
use crate::logic::fleet::record::{Lineage, Record, Standing};
use crate::pg::inplace::Table;
use crate::pg::{process, spi};

/// Dropping a sequence takes several locks until the commit.
const SEQUENCES_IN_A_TRANSACTION: i64 = 200;

/// Says whether the tag has a counter now. A sequence that is not set may be waiting for a restore
/// to set it, so it is left alone unless `is_final`.
pub fn import(tag: &str, is_final: bool) -> Result<bool> {
    let sql =
        "SELECT value, is_set FROM idgen.segments, idgen.read_counter(counter) WHERE tag = $1 AND value IS NOT NULL";
    let found = spi::read(sql, &[&tag], |row| (row.get(), row.get::<bool>()))?.pop();
    let Some((value, is_set)) = found.filter(|&(_, is_set)| is_set || is_final) else {
        // Another process may have converted it meanwhile.
        return Ok(Table::read(c"counters")?.find::<1>(tag).is_some());
    };
    let row = CounterRow {
        incarnation: process::random(),
        tenure: if is_set { 0 } else { STALE },
        value,
        ..CounterRow::default()
    };
    Table::write(c"counters")?.insert_frozen(tag, row.to_columns());
    Ok(true)
}

/// Replaces some of the sequences with rows, and says whether any may be left. No restore may be running.
pub fn convert_some() -> Result<bool> {
    let sql = "SELECT tag FROM idgen.segments WHERE counter IS NOT NULL LIMIT $1 FOR UPDATE SKIP LOCKED";
    let tags: Vec<String> = spi::write(sql, &[&SEQUENCES_IN_A_TRANSACTION], spi::Row::get)?;
    for tag in &tags {
        import(tag, true)?;
        let sql = "UPDATE idgen.segments SET counter = NULL WHERE tag = $1 RETURNING idgen.drop_counter(idgen.counter_name(tag))";
        spi::execute(sql, &[tag])?;
    }
    Ok(tags.len() as i64 == SEQUENCES_IN_A_TRANSACTION)
}

/// The upgrade script's part in Rust.
pub fn upgrade(has_served: bool) -> Result<()> {
    let (blank, (layout, mark)) = (record::blank(), record::snowflakes(None)?);
    // 0.1.0 kept no record of which promotions a tag has paid for, so the last is paid again.
    let lineage = Lineage { timeline: (blank.lineage.timeline - 1).max(1), event: 0, ..blank.lineage };
    let standing = if has_served { Standing::Allocator } else { Standing::Alone };
    record::create(Record { lineage, layout, mark, standing, ..blank })?;
    for tag in spi::read("SELECT tag FROM idgen.segments", &[], spi::Row::get::<String>)? {
        import(&tag, true)?;
    }
    // One transaction cannot drop them all, so a visitor sees to the rest.
    convert_some().map(drop)
}
