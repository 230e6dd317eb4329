//! The table `idgen.uses`: which servers have columns that draw on each tag.

use crate::logic::error::Result;
use crate::logic::fleet::protocol::{Uses, to_json};
use crate::pg::spi;
use uuid::Uuid;

/// It writes only what has changed, since every member tells them all again on each new connection.
pub fn save(server: Uuid, Uses { database, after, tags, is_last }: &Uses) -> Result<()> {
    let last = tags.last().map(|(tag, _)| tag.clone()).filter(|_| !is_last);
    spi::execute(
        r#"WITH told AS (SELECT (value->>0) COLLATE "C" AS tag, (value->>1)::bigint AS room FROM json_array_elements($5::json)),
           gone AS (
               DELETE FROM idgen.uses
               WHERE server = $1 AND database = $2::oid AND tag > $3 AND ($4 IS NULL OR tag <= $4) AND tag NOT IN (SELECT tag FROM told)
           )
           INSERT INTO idgen.uses SELECT tag, $1, $2::oid, room FROM told
           WHERE room IS DISTINCT FROM (SELECT room FROM idgen.uses WHERE (tag, server, database) = (told.tag, $1, $2::oid))
           ON CONFLICT (tag, server, database) DO UPDATE SET room = excluded.room"#,
        &[&server, database, after, &last, &to_json(tags)],
    )
}

pub fn forget(server: Uuid) -> Result<()> {
    spi::execute("DELETE FROM idgen.uses WHERE server = $1", &[&server])
}

/// Those of members that have been off the list for longer than any reserve lasts.
pub fn forget_abandoned() -> Result<()> {
    let sql = "DELETE FROM idgen.uses WHERE server IN (
                   SELECT id FROM idgen.roster WHERE NOT idgen.is_listed(revision) AND coalesce(heard_at, joined_at) < now() - interval '7 days')";
    spi::execute(sql, &[])
}

pub fn limit_of(tag: &str, except: Option<Uuid>) -> Result<Option<i64>> {
    spi::value("SELECT min(room) FROM idgen.uses WHERE tag = $1 AND server IS DISTINCT FROM $2", &[&tag, &except])
}
