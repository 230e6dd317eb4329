//! Lets a role that owns only the application's tables dump the whole database, as it could before adoption.
//!
//! `pg_dump` includes idgen's tables, which such a role may not read. It is told to leave them out, but
//! only while they hold nothing that the dump's `setval` calls do not. Otherwise it fails, as it must.

use crate::allocator::record;
use crate::logic::error::Result;
use crate::logic::fleet::record::Standing;
use crate::pg::{process, schema, spi};

pub fn may_leave_tables_out() -> Result<bool> {
    if !process::is_dumping() || schema::may_read(c"counters") {
        return Ok(false);
    }
    let record = record::peek()?.unwrap_or_default();
    let sql = "SELECT NOT EXISTS (SELECT FROM idgen.keys) AND NOT EXISTS (SELECT FROM idgen.counters WHERE of_sequence = 0 OR tenure < 0)";
    Ok(record.standing == Standing::Alone && record.layout.is_none() && spi::value(sql, &[])?)
}
