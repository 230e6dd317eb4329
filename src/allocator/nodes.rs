//! The tables `idgen.nodes` and `idgen.registry`.

use crate::logic::error::Result;
use crate::logic::fleet::lease::{Entry, Lease};
use crate::logic::fleet::record::Term;
use crate::logic::fleet::store::Registry;
use crate::pg::{lock, schema, spi};
use uuid::Uuid;

macro_rules! select_entries {
    ($condition:literal) => {
        concat!(
            "SELECT node, lease_from, lease_until, holder, name, pinned, renewed_at FROM idgen.nodes WHERE ",
            $condition
        )
    };
}

pub fn find(node: u32) -> Result<Option<Entry>> {
    Ok(spi::read(select_entries!("node = $1"), &[&node], from_row)?.pop())
}

pub fn held_by(holder: Uuid) -> Result<Option<Entry>> {
    Ok(spi::read(select_entries!("holder = $1"), &[&holder], from_row)?.pop())
}

pub fn list(since: Option<u32>) -> Result<Vec<Entry>> {
    spi::read(select_entries!("idgen.is_since(xmin, $1)"), &[&since.map(i64::from)], from_row)
}

pub fn save(Entry { lease, holder, name, pinned, renewed }: &Entry) -> Result<()> {
    spi::execute(
        "INSERT INTO idgen.nodes VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (node) DO UPDATE SET (name, holder, pinned, lease_from, lease_until, renewed_at) = ($2, $3, $4, $5, $6, $7)",
        &[&lease.node, name, holder, pinned, &lease.from, &lease.until, renewed],
    )
}

pub fn lock_registry() -> Result<Option<Registry>> {
    lock::take_object(schema::segments()?);
    let sql = "SELECT CASE WHEN history ~ '^[0-9]+/[0-9]+$' THEN split_part(history, '/', 1)::bigint ELSE -1 END, coalesce(nullif(split_part(history, '/', 2), ''), '-1')::bigint, lost_until FROM idgen.registry";
    let from_row =
        |row: &mut spi::Row| Registry { lossy_term: Term(row.get()), switchovers: row.get(), lost_until: row.get() };
    Ok(spi::read(sql, &[], from_row)?.pop())
}

pub fn save_registry(Registry { lossy_term, switchovers, lost_until }: Registry) -> Result<()> {
    spi::execute(
        "INSERT INTO idgen.registry VALUES (true, $1, $2) ON CONFLICT (only_row) DO UPDATE SET history = $1, lost_until = $2",
        &[&format!("{}/{switchovers}", lossy_term.0), &lost_until],
    )
}

fn from_row(row: &mut spi::Row) -> Entry {
    let lease = Lease { node: row.get(), from: row.get(), until: row.get() };
    Entry { lease, holder: row.get(), name: row.get(), pinned: row.get(), renewed: row.get() }
}
