//! The tables `idgen.nodes` and `idgen.registry`.

use crate::logic::error::Result;
use crate::logic::fleet::lease::{Entry, Holder, Lease};
use crate::logic::fleet::record::Term;
use crate::logic::fleet::store::Registry;
use crate::pg::{lock, schema, spi};
use uuid::Uuid;

macro_rules! select_entries {
    ($condition:literal) => {
        concat!(
            "SELECT node, lease_from, lease_until, holder, name, pinned, renewed_at, member, reserved_until FROM idgen.nodes WHERE ",
            $condition
        )
    };
}

pub fn find(node: u32) -> Result<Option<Entry>> {
    Ok(spi::read(select_entries!("node = $1"), &[&node], from_row)?.pop())
}

pub fn held_by(holder: Holder) -> Result<Option<Entry>> {
    Ok(spi::read(select_entries!("holder = $1"), &[&to_column(holder)], from_row)?.pop())
}

pub fn list(since: Option<u32>) -> Result<Vec<Entry>> {
    spi::read(select_entries!("idgen.is_since(xmin, $1)"), &[&since.map(i64::from)], from_row)
}

pub fn save(Entry { lease, holder, name, pinned, renewed, member, reserved_until }: &Entry) -> Result<()> {
    let holder = &to_column(*holder);
    let row: [&dyn spi::Parameter; 9] =
        [&lease.node, name, holder, pinned, &lease.from, &lease.until, renewed, member, reserved_until];
    let renew = "UPDATE idgen.nodes SET (name, pinned, lease_from, lease_until, renewed_at, member, reserved_until) = ($2, $4, $5, $6, $7, $8, $9)
                 WHERE node = $1 AND holder IS NOT DISTINCT FROM $3 RETURNING true";
    if !spi::write(renew, &row, |_| ())?.is_empty() {
        return Ok(());
    }
    spi::execute("UPDATE idgen.nodes SET holder = NULL WHERE holder = $1", &[holder])?;
    spi::execute(
        "INSERT INTO idgen.nodes VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (node) DO UPDATE
         SET (name, holder, pinned, lease_from, lease_until, renewed_at, member, reserved_until) = ($2, $3, $4, $5, $6, $7, $8, $9)",
        &row,
    )
}

pub fn lock_registry() -> Result<()> {
    schema::segments().map(lock::take_object)
}

pub fn registry() -> Result<Option<Registry>> {
    let from_row =
        |row: &mut spi::Row| Registry { era: Term(row.get()), switchovers: row.get(), lost_until: row.get() };
    Ok(spi::read("SELECT era, switchovers, lost_until FROM idgen.registry", &[], from_row)?.pop())
}

pub fn save_registry(Registry { era, switchovers, lost_until }: Registry) -> Result<()> {
    spi::execute(
        "INSERT INTO idgen.registry (only_row, era, switchovers, lost_until) VALUES (true, $1, $2, $3)
         ON CONFLICT (only_row) DO UPDATE SET (era, switchovers, lost_until) = ($1, $2, $3)",
        &[&era.0, &switchovers, &lost_until],
    )
}

fn to_column(holder: Holder) -> Option<Uuid> {
    match holder {
        Holder::Nobody => None,
        Holder::Allocator => Some(Uuid::nil()),
        Holder::Member(id) => Some(id),
    }
}

pub fn holder(column: Option<Uuid>) -> Holder {
    column.map_or(Holder::Nobody, |id| if id.is_nil() { Holder::Allocator } else { Holder::Member(id) })
}

fn from_row(row: &mut spi::Row) -> Entry {
    let lease = Lease { node: row.get(), from: row.get(), until: row.get() };
    Entry {
        lease,
        holder: holder(row.get()),
        name: row.get(),
        pinned: row.get(),
        renewed: row.get(),
        member: row.get(),
        reserved_until: row.get(),
    }
}
