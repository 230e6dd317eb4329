//! The scopes of a tag are the counters whose names sort between the tag with U+001F and the tag with a space.

use crate::logic::error::Result;
use crate::logic::name::{Name, SEPARATOR};
use crate::pg::inplace::Table;
use crate::pg::spi;

pub fn exist(tag: Name) -> Result<bool> {
    Ok(Table::read(c"counters")?.has_between(&format!("{tag}{SEPARATOR}"), &format!("{tag} ")))
}

/// The dropped tags that still have some.
pub fn of_dropped_tags() -> Result<Vec<String>> {
    let sql = r"SELECT tag FROM idgen.counters c WHERE strpos(tag, E'\x1f') = 0
                AND NOT EXISTS (SELECT FROM idgen.segments WHERE tag = c.tag OFFSET 0)
                AND EXISTS (SELECT FROM idgen.counters WHERE tag > c.tag || E'\x1f' AND tag < c.tag || ' ' OFFSET 0)";
    spi::read(sql, &[], spi::Row::get)
}

pub fn delete_below(first: &str, last: &str, buried: i64) -> Result<()> {
    spi::execute(
        "DELETE FROM idgen.counters c WHERE tag BETWEEN $1 AND $2 AND value < $3
         AND NOT EXISTS (SELECT FROM idgen.segments WHERE tag = c.tag OFFSET 0)",
        &[&first, &last, &buried],
    )
}

pub fn delete(tag: Name) -> Result<()> {
    if !exist(tag)? {
        return Ok(());
    }
    spi::execute(
        r"DELETE FROM idgen.counters c WHERE tag > $1 || E'\x1f' AND tag < $1 || ' '
          AND NOT EXISTS (SELECT FROM idgen.segments WHERE tag = c.tag OFFSET 0)",
        &[&tag],
    )
}
