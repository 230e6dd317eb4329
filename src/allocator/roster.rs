//! The members that this allocator knows, in `idgen.roster`. A recovery waits for each that is not retired.

use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{KnownMember, Report};
use crate::logic::fleet::record::Term;
use crate::pg::{label, spi};
use crate::settings;
use uuid::Uuid;

pub fn count() -> Result<i64> {
    spi::value("SELECT count(*) FROM idgen.roster WHERE revision % 2 = 0", &[])
}

/// For a member, the allocator's own server counts too if it has adopted sequences.
pub fn other_writers(is_member: bool) -> Result<i64> {
    Ok(if is_member { count()? - 1 + i64::from(label::any()) } else { count()? })
}

/// The names of those that have not reported to `term`.
pub fn missing(term: Term) -> Result<Vec<String>> {
    let sql = "SELECT name FROM idgen.roster WHERE revision % 2 = 0 AND reported_term <> $1 ORDER BY name";
    spi::read(sql, &[&term.0], spi::Row::get)
}

pub fn have_all_reported_to(start: Uuid) -> Result<bool> {
    spi::value(
        "SELECT NOT EXISTS (SELECT FROM idgen.roster WHERE revision % 2 = 0 AND reported_to IS DISTINCT FROM $1)",
        &[&start],
    )
}

pub fn has_any_moved() -> Result<bool> {
    spi::value("SELECT EXISTS (SELECT FROM idgen.roster WHERE revision % 2 = 0 AND has_moved)", &[])
}

/// Those written by the transaction `since` or a later one, or all.
pub fn list(since: Option<u32>) -> Result<Vec<KnownMember>> {
    let sql = "SELECT id, name, revision FROM idgen.roster WHERE idgen.is_since(xmin, $1)";
    spi::read(sql, &[&since.map(i64::from)], |row| KnownMember { id: row.get(), name: row.get(), revision: row.get() })
}

/// With the last page of a report to this term, `reported_to` is the server's start.
pub fn register(report: &Report, reported_to: Option<Uuid>) -> Result<()> {
    let is_known: bool =
        spi::value("SELECT EXISTS (SELECT FROM idgen.roster WHERE id = $1 AND revision % 2 = 0)", &[&report.member])?;
    // The copy that the others have moved to would never hear of this one's grants.
    if !is_known && has_any_moved()? {
        return Err(Error::Superseded);
    }
    spi::execute(
        "INSERT INTO idgen.roster AS r (id, name, copied_from, heard_at, reported_to, reported_term)
         VALUES ($1, $2, $3, clock_timestamp(), $4, CASE WHEN $4 IS NULL THEN 0 ELSE $5 END)
         ON CONFLICT (id) DO UPDATE SET
             name = $2, copied_from = $3, heard_at = clock_timestamp(), has_moved = false, revision = r.revision + r.revision % 2,
             reported_to = coalesce($4, r.reported_to), reported_term = CASE WHEN $4 IS NULL THEN r.reported_term ELSE $5 END",
        &[&report.member, &report.name, &report.copied_from, &reported_to, &report.term.0],
    )
}

/// Takes in what a member remembers of others. Says whether any was unknown.
pub fn put_back(remembered: &[&KnownMember]) -> Result<bool> {
    if remembered.is_empty() {
        return Ok(false);
    }
    let (known, mut was_unknown) = (list(None)?, false);
    let revisions: std::collections::HashMap<_, _> = known.iter().map(|member| (member.id, member.revision)).collect();
    for member in
        remembered.iter().filter(|member| revisions.get(&member.id).is_none_or(|&known| known < member.revision))
    {
        was_unknown |= !revisions.contains_key(&member.id);
        spi::execute(
            "INSERT INTO idgen.roster AS r (id, name, revision) VALUES ($1, $2, least($3, 1000000000))
             ON CONFLICT (id) DO UPDATE SET revision = excluded.revision WHERE r.revision < excluded.revision",
            &[&member.id, &member.name, &member.revision],
        )?;
    }
    Ok(was_unknown)
}

/// Notes a renewal. A member that has stood in for another for a whole lease, as a promoted standby
/// or a restored backup does, retires it: by then it has learnt all that the other was granted.
pub fn hear(member: Uuid, may_retire: bool) -> Result<()> {
    spi::execute(
        "WITH heard AS (
             UPDATE idgen.roster SET heard_at = clock_timestamp() WHERE id = $1
             RETURNING *, clock_timestamp() - $2 * interval '1 millisecond' AS long_ago
         )
         UPDATE idgen.roster r SET revision = r.revision + 1 FROM heard
         WHERE $3 AND r.id <> $1 AND r.revision % 2 = 0 AND NOT r.has_moved AND (r.id = heard.copied_from OR r.name = heard.name)
           AND heard.joined_at < long_ago AND coalesce(r.heard_at, r.joined_at) < long_ago",
        &[&member, &settings::lease_time(), &may_retire],
    )
}

/// Says whether the member had not been here since.
pub fn note_moved(member: Uuid, to: Term) -> Result<bool> {
    let sql =
        "UPDATE idgen.roster SET has_moved = true WHERE id = $1 AND reported_term >> 32 <= $2 >> 32 RETURNING true";
    Ok(!spi::write(sql, &[&member, &to.0], |_| ())?.is_empty())
}

/// Retires those that have not reported to `term`, or without one, those that have been silent for
/// `silence` milliseconds. Returns their names.
pub fn retire(term: Option<Term>, silence: i64) -> Result<Vec<String>> {
    spi::write(
        "UPDATE idgen.roster SET revision = revision + 1
         WHERE revision % 2 = 0
           AND coalesce(reported_term <> $1, coalesce(heard_at, joined_at) <= clock_timestamp() - $2 * interval '1 millisecond')
         RETURNING name",
        &[&term.map(|term| term.0), &silence],
        spi::Row::get,
    )
}
