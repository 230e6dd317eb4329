//! The table `idgen.roster`.

use crate::logic::error::Result;
use crate::logic::fleet::record::Term;
use crate::logic::fleet::store::Listing;
use crate::pg::spi;
use uuid::Uuid;

pub fn find(id: Uuid) -> Result<Option<Listing>> {
    Ok(spi::read("SELECT * FROM idgen.roster WHERE id = $1", &[&id], from_row)?.pop())
}

pub fn list(since: Option<u32>) -> Result<Vec<Listing>> {
    spi::read(
        "SELECT * FROM idgen.roster WHERE idgen.is_since(xmin, $1) ORDER BY name",
        &[&since.map(i64::from)],
        from_row,
    )
}

pub fn save(member: &Listing) -> Result<()> {
    let Listing { id, name, revision, copied_from, joined_at, heard_at, has_moved, reported_term, reported_to } =
        member;
    spi::execute(
        "INSERT INTO idgen.roster VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (id) DO UPDATE
         SET (name, revision, copied_from, heard_at, has_moved, reported_term, reported_to) = ($2, $3, $4, $6, $7, $8, $9)",
        &[id, name, revision, copied_from, joined_at, heard_at, has_moved, &reported_term.0, reported_to],
    )
}

fn from_row(row: &mut spi::Row) -> Listing {
    Listing {
        id: row.get(),
        name: row.get(),
        revision: row.get(),
        copied_from: row.get(),
        joined_at: row.get(),
        heard_at: row.get(),
        has_moved: row.get(),
        reported_term: Term(row.get()),
        reported_to: row.get(),
    }
}
