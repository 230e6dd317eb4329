//! The table of node numbers: loads what `logic::fleet::lease` needs, and stores what it decides.

use super::record;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::history::RESTORE_SKIP;
use crate::logic::fleet::lease::{self, Claim, Entry, Lease, Registrar};
use crate::logic::fleet::record::Record;
use crate::logic::time::UnixTime;
use crate::pg::{clock, lock, origin, process, recovery, schema, spi};
use crate::settings;
use crate::shared::memory::shared;
use uuid::Uuid;

macro_rules! select_entries {
    ($condition:literal) => {
        concat!(
            "SELECT node, lease_from, lease_until, holder, name, pinned, renewed_at FROM idgen.nodes WHERE ",
            $condition
        )
    };
}

/// With an `obstacle`, the allocator may not know every lease, so it only keeps running ones going.
pub fn lease(claim: &Claim, obstacle: Option<Error>) -> Result<Lease> {
    let record = record::load()?;
    let registrar = lock(&record)?;
    registrar.admit(claim)?;
    record::keep_layout(registrar.layout)?;
    let held = held_by(claim.holder)?;
    let claimed = claim.held.filter(|_| held.is_none()).map(|lease| find(lease.node)).transpose()?.flatten();
    let entry = registrar.keep_going(held.as_ref(), claimed.as_ref(), claim, obstacle.is_some());
    let entry = match (entry, obstacle) {
        (Some(entry), _) => entry,
        // A pin's next lease starts after any that a recovery can have lost.
        (None, Some(obstacle)) if claim.pin.is_none() || record.hold.is_none() => return Err(obstacle),
        (None, _) => {
            // Its old number, if any, has become the allocator's own. That range stays granted.
            save(held.map(|held| Entry { holder: None, ..held }).as_slice())?;
            registrar.assign(&list(None)?, claim)?
        }
    };
    save(std::slice::from_ref(&entry))?;
    Ok(entry.lease)
}

/// Records the allocator's own number as a pin, so that it is not leased even after this server moves to another.
pub fn keep_own(node: u32) -> Result<()> {
    spi::execute(
        "INSERT INTO idgen.nodes SELECT $1, $2, NULL, true, now(), now(), now()
         WHERE coalesce((SELECT NOT pinned OR name <> $2 FROM idgen.nodes WHERE node = $1), $1 > 0)
         ON CONFLICT (node) DO UPDATE SET pinned = true, name = $2",
        &[&node, &lease::OWN],
    )
}

pub fn release(holder: Uuid, reached: UnixTime) -> Result<()> {
    if held_by(holder)?.is_some() {
        lock(&record::load()?)?;
        save(held_by(holder)?.map(|held| lease::release(held, reached)).as_slice())?;
    }
    Ok(())
}

/// Keeps a holder's number from everyone else, since another allocator renews it now.
pub fn pin(holder: Uuid) -> Result<()> {
    spi::execute("UPDATE idgen.nodes SET pinned = true WHERE holder = $1", &[&holder])
}

/// Lets a pinned number be leased again once its last lease ends. Says whether it was pinned.
/// It locks that number alone, which nobody else is given until the commit.
pub fn unpin(node: u32) -> Result<bool> {
    spi::execute("SELECT FROM idgen.nodes WHERE node = $1 AND pinned FOR UPDATE", &[&node])?;
    let Some(entry) = find(node)?.filter(|entry| entry.pinned) else { return Ok(false) };
    if entry.holder.is_some() && entry.lease.until > clock::wall() {
        return Err(Error::NodeHeld { node, holder: entry.name });
    }
    let until = registrar(&record::load()?, UnixTime::default())?.end(node, Some(&entry));
    let name = if entry.name == lease::OWN { "unpinned".into() } else { entry.name };
    save(&[Entry { lease: Lease { until, ..entry.lease }, name, pinned: false, holder: None, ..entry }]).map(|()| true)
}

/// Takes in the leases that a member remembers. Says whether any shows that something was lost.
pub fn put_back(remembered: &[&Entry], record: &Record, is_foreign: bool) -> Result<bool> {
    let (snowflakes, is_recovering) = (&shared()?.snowflakes, is_foreign || record.hold.is_some());
    let changes = |registrar: Registrar| -> Result<Vec<(&Entry, Entry)>> {
        let known = list(None)?;
        let known = lease::by_node(&known);
        let change = |entry: &Entry| {
            let known = known.get(&registrar.layout.check_node(entry.lease.node).ok()?).copied();
            match (entry.is_unleased(), is_foreign) {
                (true, _) => registrar.put_back_unleased(known, entry, is_recovering),
                (false, true) => registrar.put_back(known, &registrar.of_former_fleet(entry), true),
                (false, false) => registrar.put_back(known, entry, is_recovering),
            }
        };
        Ok(remembered.iter().filter_map(|&entry| Some((entry, change(entry)?))).collect())
    };
    // Nearly always there is nothing to do, and then a whole fleet need not queue for the lock.
    if remembered.is_empty() || changes(registrar(record, UnixTime::default())?)?.is_empty() {
        return Ok(false);
    }
    let (registrar, mut was_lost) = (lock(record)?, false);
    for (entry, changed) in changes(registrar)? {
        let is_own = registrar.own == Some(entry.lease.node);
        if is_own && !is_recovering {
            snowflakes.skip_to(registrar.layout, changed.lease.until);
        }
        // The row of a number that the allocator has left does not follow its mark, so it may well be behind.
        was_lost |= is_own || !entry.is_unleased();
        save(&[changed])?;
    }
    Ok(was_lost)
}

/// A number that no server can be issuing under.
pub fn spare_number(record: &Record) -> Result<u32> {
    registrar(record, UnixTime::default())?.spare_number(&list(None)?, process::random::<u32>() as usize)
}

/// Where the last lease of a number ends, or a recovery has said that its IDs may.
pub fn stored_end(node: u32) -> Result<UnixTime> {
    Ok(find(node)?.map_or_else(UnixTime::default, |entry| entry.lease.until))
}

fn find(node: u32) -> Result<Option<Entry>> {
    Ok(spi::read(select_entries!("node = $1"), &[&node], from_row)?.pop())
}

/// Those written by the transaction `since` or a later one, or all.
pub fn list(since: Option<u32>) -> Result<Vec<Entry>> {
    spi::read(select_entries!("idgen.is_since(xmin, $1)"), &[&since.map(i64::from)], from_row)
}

/// Takes the table until the transaction ends, and first makes up for any history that it has lost.
fn lock(record: &Record) -> Result<Registrar> {
    lock::take_object(schema::segments()?);
    let (loss, history) =
        (format!("{}/", record.lossy_term.0), format!("{}/{}", record.lossy_term.0, record.skips.switchovers));
    let found =
        spi::read("SELECT history, lost_until FROM idgen.registry", &[], |row| (row.get::<String>(), row.get()))?.pop();
    let mut registrar = registrar(record, found.as_ref().map_or_else(Default::default, |&(_, lost_until)| lost_until))?;
    let changed = match found.map(|(recorded, _)| recorded) {
        Some(recorded) if recorded == history => return Ok(registrar),
        Some(recorded) if recorded.starts_with(&loss) => registrar.cover_switchover(&list(None)?),
        // On a promoted server, the table may have been lost with all its leases.
        None if recovery::timeline() == 1 && record.hold.is_none() => Vec::new(),
        // Reports will name nearly every holder, so a recovery holds few numbers back.
        _ if record.hold.is_some() => {
            registrar.cover_lost_history(&list(None)?, (registrar.layout.max_node() / 8).clamp(1, RESTORE_SKIP))
        }
        _ => registrar.cover_lost_history(&list(None)?, settings::failover_skip()),
    };
    save(&changed)?;
    spi::execute(
        "INSERT INTO idgen.registry VALUES (true, $1, $2) ON CONFLICT (only_row) DO UPDATE SET history = $1, lost_until = $2",
        &[&history, &registrar.lost_until],
    )?;
    Ok(registrar)
}

/// For going on without some members: whatever they held may run for one more lease.
pub fn cover_missing(record: &Record) -> Result<()> {
    let mut registrar = lock(record)?;
    save(&registrar.cover_lost_history(&list(None)?, 1))?;
    spi::execute("UPDATE idgen.registry SET lost_until = $1", &[&registrar.lost_until])
}

fn registrar(record: &Record, lost_until: UnixTime) -> Result<Registrar> {
    let (shared, layout) = (shared()?, settings::layout()?);
    Ok(Registrar {
        own: shared.server.mode().own_node(record.own_node.number()),
        mark: origin::read_mark().unwrap_or_default().time().max(shared.snowflakes.reached(layout)),
        now: clock::wall(),
        layout,
        lease_time: settings::lease_time(),
        lost_until,
    })
}

fn held_by(holder: Uuid) -> Result<Option<Entry>> {
    Ok(spi::read(select_entries!("holder = $1"), &[&holder], from_row)?.pop())
}

fn from_row(row: &mut spi::Row) -> Entry {
    let lease = Lease { node: row.get(), from: row.get(), until: row.get() };
    Entry { lease, holder: row.get(), name: row.get(), pinned: row.get(), renewed: row.get() }
}

fn save(entries: &[Entry]) -> Result<()> {
    entries.iter().try_for_each(|Entry { lease, holder, name, pinned, renewed }| {
        spi::execute(
            "INSERT INTO idgen.nodes VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (node) DO UPDATE SET (name, holder, pinned, lease_from, lease_until, renewed_at) = ($2, $3, $4, $5, $6, $7)",
            &[&lease.node, name, holder, pinned, &lease.from, &lease.until, renewed],
        )
    })
}
