//! The secrets behind opaque codes.

use crate::logic::codes::opaque::{Cipher, OpaqueKey};
use crate::logic::error::Result;
use crate::pg::{cache, schema, spi};

pub fn find(name: &str) -> Result<Option<OpaqueKey>> {
    // Watched, so that a rollback or a restore takes the key out of a backend's cache.
    schema::relation(schema::IDGEN, c"keys");
    Ok(spi::read("SELECT width, secret FROM idgen.keys WHERE name = $1", &[&name], from_row)?.pop())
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
    let sql = "INSERT INTO idgen.keys VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING true";
    let inserted = spi::write(sql, &[&name, &(key.width as u32), &key.secret, &schema::is_in_script()], |_| ())?;
    Ok(!inserted.is_empty())
}

pub fn invalidate() {
    schema::relation(schema::IDGEN, c"keys").into_iter().for_each(cache::invalidate);
}

fn from_row(row: &mut spi::Row) -> OpaqueKey {
    OpaqueKey { width: row.get::<u32>() as i32, secret: row.get() }
}
