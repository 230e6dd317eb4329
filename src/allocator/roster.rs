//! The table `idgen.roster`. Its `revision` is twice a member's, and odd if that is off the list.

use crate::logic::error::Result;
use crate::logic::fleet::listing::{Contact, KnownMember, Listing, Saved};
use crate::logic::fleet::record::Term;
use crate::logic::time::Lsn;
use crate::pg::spi;
use uuid::Uuid;

macro_rules! select_listings {
    ($condition:literal) => {
        concat!(
            "SELECT id, name, idgen.is_listed(revision), revision / 2, vouches, is_related, copied_from, has_moved, heard_at, reported_to, nullif(reported_term, 0),
                    shown, sent, saved_era, saved_position, saved_revision FROM idgen.roster WHERE ",
            $condition
        )
    };
}

pub fn find(id: Uuid) -> Result<Option<Listing>> {
    Ok(spi::read(select_listings!("id = $1"), &[&id], from_row)?.pop())
}

pub fn after(revision: i64) -> Result<Vec<Listing>> {
    spi::read(select_listings!("revision > 2 * $1 + 1"), &[&revision], from_row)
}

pub fn listed() -> Result<Vec<Listing>> {
    spi::read(select_listings!("idgen.is_listed(revision) ORDER BY name"), &[], from_row)
}

pub fn count_listed() -> Result<i64> {
    spi::value("SELECT count(*) FROM idgen.roster WHERE idgen.is_listed(revision)", &[])
}

pub fn has_any_moved() -> Result<bool> {
    spi::value("SELECT EXISTS (SELECT FROM idgen.roster WHERE has_moved AND idgen.is_listed(revision))", &[])
}

pub fn last_revision() -> Result<i64> {
    spi::value("SELECT coalesce(max(revision), 0) / 2 FROM idgen.roster", &[])
}

pub fn save(Listing { member, vouches, is_related, source, has_moved, .. }: &Listing) -> Result<()> {
    let revision = 2 * member.revision + i64::from(!member.is_listed);
    spi::execute(
        "INSERT INTO idgen.roster (id, name, revision, vouches, is_related, has_moved, copied_from) VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (id) DO UPDATE SET (name, revision, vouches, is_related, has_moved, copied_from) = ($2, $3, $4, $5, $6, $7)",
        &[&member.id, &member.name, &revision, vouches, is_related, has_moved, source],
    )
}

pub fn save_contact(id: Uuid, Contact { heard_at, greeted, reported, shown, sent, saved }: Contact) -> Result<()> {
    let (reported, position) = (reported.unwrap_or_default().0, saved.position.0 as i64);
    spi::execute(
        "UPDATE idgen.roster SET (heard_at, reported_to, reported_term, shown, sent, saved_era, saved_position, saved_revision)
             = ($2, $3, $4, $5, greatest(sent, $6), $7, $8, $9) WHERE id = $1",
        &[&id, &heard_at, &greeted, &reported, &shown, &sent, &saved.era.0, &position, &saved.revision],
    )
}

pub fn next_receipt(id: Uuid, shown: i64) -> Result<i64> {
    let sql = "UPDATE idgen.roster SET shown = $2, sent = sent + 1 WHERE id = $1 RETURNING sent";
    Ok(spi::write(sql, &[&id, &shown], spi::Row::get)?.pop().expect("it is listed"))
}

fn from_row(row: &mut spi::Row) -> Listing {
    Listing {
        member: KnownMember { id: row.get(), name: row.get(), is_listed: row.get(), revision: row.get() },
        vouches: row.get(),
        is_related: row.get(),
        source: row.get(),
        has_moved: row.get(),
        contact: Contact {
            heard_at: row.get(),
            greeted: row.get(),
            reported: row.get::<Option<i64>>().map(Term),
            shown: row.get(),
            sent: row.get(),
            saved: Saved { era: Term(row.get()), position: Lsn(row.get::<i64>() as u64), revision: row.get() },
        },
    }
}
