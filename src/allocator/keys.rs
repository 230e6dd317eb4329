//! The secrets behind opaque codes.

use crate::logic::codes::opaque::{Cipher, OpaqueKey};
use crate::logic::error::Result;
use crate::logic::fleet::record::FleetId;
use crate::pg::inplace::Table;
use crate::pg::{cache, schema, spi};

/// Its column's number.
const SECRET: i32 = 3;

pub fn find(name: &str) -> Result<Option<OpaqueKey>> {
    // Watched, so that a rollback or a restore takes the key out of a backend's cache.
    schema::relation(schema::IDGEN, c"keys");
    Ok(spi::read("SELECT width, secret FROM idgen.keys WHERE name = $1", &[&name], from_row)?.pop())
}

/// Only if that fleet's allocator is known to have the same.
pub fn find_shared(name: &str, fleet: FleetId) -> Result<Option<OpaqueKey>> {
    Ok(spi::read("SELECT width, secret FROM idgen.keys WHERE name = $1 AND fleet = $2", &[&name, &fleet.0], from_row)?
        .pop())
}

pub fn share(name: &str, fleet: FleetId) -> Result<()> {
    spi::execute("UPDATE idgen.keys SET fleet = $2 WHERE name = $1 AND fleet IS DISTINCT FROM $2", &[&name, &fleet.0])
}

/// Those written by the transaction `since` or a later one, or all.
pub fn list(since: Option<u32>) -> Result<Vec<(String, OpaqueKey)>> {
    let sql = "SELECT name, width, secret FROM idgen.keys WHERE idgen.is_since(xmin, $1)";
    spi::read(sql, &[&since.map(i64::from)], |row| (row.get(), from_row(row)))
}

/// False if the name is taken.
pub fn insert(name: &str, key: &OpaqueKey) -> Result<bool> {
    Cipher::new(key)?;
    invalidate();
    // No statement is given the secret, since auto_explain and pgaudit can log parameters.
    let sql = "INSERT INTO idgen.keys VALUES ($1, $2, '', $3) ON CONFLICT DO NOTHING RETURNING true";
    let is_new = !spi::write(sql, &[&name, &(key.width as u32), &schema::is_in_script()], |_| ())?.is_empty();
    if is_new {
        Table::write(c"keys")?.set_bytes(name, SECRET, &key.secret);
    }
    Ok(is_new)
}

pub fn invalidate() {
    schema::relation(schema::IDGEN, c"keys").into_iter().for_each(cache::invalidate);
}

fn from_row(row: &mut spi::Row) -> OpaqueKey {
    OpaqueKey { width: row.get::<u32>() as i32, secret: row.get() }
}
