//! The table of node numbers: loads what `logic::fleet::lease` needs, and stores what it decides.

use crate::logic::error::{Error, Result};
use crate::logic::fleet::history::RESTORE_SKIP;
use crate::logic::fleet::lease::{self, Claim, Entry, Lease, Registrar};
use crate::logic::fleet::record::Record;
use crate::logic::fleet::store::{Registry, Store};
use crate::logic::time::UnixTime;
use uuid::Uuid;

/// With an `obstacle`, the allocator may not know every lease, so it only keeps running ones going.
pub fn lease(store: &impl Store, claim: &Claim, obstacle: Option<Error>) -> Result<Lease> {
    let record = store.record()?;
    let registrar = lock(store, &record)?;
    registrar.admit(claim)?;
    store.keep_layout(registrar.layout)?;
    let held = store.lease_of(claim.holder)?;
    let claimed = claim.held.filter(|_| held.is_none()).map(|lease| store.lease(lease.node)).transpose()?.flatten();
    let entry = registrar.keep_going(held.as_ref(), claimed.as_ref(), claim, obstacle.is_some());
    let entry = match (entry, obstacle) {
        (Some(entry), _) => entry,
        // A pin's next lease starts after any that a recovery can have lost.
        (None, Some(obstacle)) if claim.pin.is_none() || record.hold.is_none() => return Err(obstacle),
        (None, _) => {
            // Its old number, if any, has become the allocator's own. That range stays granted.
            save(store, held.map(|held| Entry { holder: None, ..held }).as_slice())?;
            registrar.assign(&store.leases(None)?, claim)?
        }
    };
    save(store, std::slice::from_ref(&entry))?;
    Ok(entry.lease)
}

/// Records the allocator's own number as a pin, so that it is not leased even after this server moves to another.
pub fn keep_own(store: &impl Store, node: u32) -> Result<()> {
    let (now, name) = (store.now(), lease::OWN.to_owned());
    match store.lease(node)? {
        Some(entry) if entry.pinned && entry.name == name => Ok(()),
        Some(entry) => store.save_lease(&Entry { pinned: true, name, ..entry }),
        None if node == 0 => Ok(()),
        None => store.save_lease(&Entry {
            lease: Lease { node, from: now, until: now },
            holder: None,
            name,
            pinned: true,
            renewed: now,
        }),
    }
}

pub fn release(store: &impl Store, holder: Uuid, reached: UnixTime) -> Result<()> {
    if store.lease_of(holder)?.is_some() {
        lock(store, &store.record()?)?;
        save(store, store.lease_of(holder)?.map(|held| lease::release(held, reached)).as_slice())?;
    }
    Ok(())
}

/// Keeps a holder's number from everyone else, since another allocator renews it now.
pub fn pin(store: &impl Store, holder: Uuid) -> Result<()> {
    save(store, store.lease_of(holder)?.map(|held| Entry { pinned: true, ..held }).as_slice())
}

/// Lets a pinned number be leased again once its last lease ends. Says whether it was pinned.
/// It locks that number alone, which nobody else is given until the commit.
pub fn unpin(store: &impl Store, node: u32) -> Result<bool> {
    store.lock_lease(node)?;
    let Some(entry) = store.lease(node)?.filter(|entry| entry.pinned) else { return Ok(false) };
    if entry.holder.is_some() && entry.lease.until > store.now() {
        return Err(Error::NodeHeld { node, holder: entry.name });
    }
    let until = registrar(store, &store.record()?, UnixTime::default())?.end(node, Some(&entry));
    let name = if entry.name == lease::OWN { "unpinned".into() } else { entry.name };
    save(store, &[Entry { lease: Lease { until, ..entry.lease }, name, pinned: false, holder: None, ..entry }])
        .map(|()| true)
}

/// Takes in the leases that a member remembers. Says whether any shows that something was lost.
pub fn put_back(store: &impl Store, remembered: &[&Entry], record: &Record, is_foreign: bool) -> Result<bool> {
    let is_recovering = is_foreign || record.hold.is_some();
    let changes = |registrar: Registrar| -> Result<Vec<(&Entry, Entry)>> {
        let known = store.leases(None)?;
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
    if remembered.is_empty() || changes(registrar(store, record, UnixTime::default())?)?.is_empty() {
        return Ok(false);
    }
    let (registrar, mut was_lost) = (lock(store, record)?, false);
    for (entry, changed) in changes(registrar)? {
        let is_own = registrar.own == Some(entry.lease.node);
        if is_own && !is_recovering {
            store.skip_snowflakes(changed.lease.until);
        }
        // The row of a number that the allocator has left does not follow its mark, so it may well be behind.
        was_lost |= is_own || !entry.is_unleased();
        save(store, &[changed])?;
    }
    Ok(was_lost)
}

/// A number that no server can be issuing under.
pub fn spare_number(store: &impl Store, record: &Record) -> Result<u32> {
    registrar(store, record, UnixTime::default())?.spare_number(&store.leases(None)?, store.random() as u32 as usize)
}

/// Where the last lease of a number ends, or a recovery has said that its IDs may.
pub fn stored_end(store: &impl Store, node: u32) -> Result<UnixTime> {
    Ok(store.lease(node)?.map_or_else(UnixTime::default, |entry| entry.lease.until))
}

/// Takes the table until the transaction ends, and first makes up for any history that it has lost.
fn lock(store: &impl Store, record: &Record) -> Result<Registrar> {
    let (found, lossy_term, switchovers) = (store.lock_registry()?, record.lossy_term, record.skips.switchovers);
    let mut registrar = registrar(store, record, found.map_or_else(Default::default, |found| found.lost_until))?;
    let changed = match found {
        Some(found) if (found.lossy_term, found.switchovers) == (lossy_term, switchovers) => return Ok(registrar),
        Some(found) if found.lossy_term == lossy_term => registrar.cover_switchover(&store.leases(None)?),
        // On a promoted server, the table may have been lost with all its leases.
        None if record.lineage.timeline == 1 && record.hold.is_none() => Vec::new(),
        // Reports will name nearly every holder, so a recovery holds few numbers back.
        _ if record.hold.is_some() => {
            registrar.cover_lost_history(&store.leases(None)?, (registrar.layout.max_node() / 8).clamp(1, RESTORE_SKIP))
        }
        _ => registrar.cover_lost_history(&store.leases(None)?, store.failover_skip()),
    };
    save(store, &changed)?;
    store.save_registry(Registry { lossy_term, switchovers, lost_until: registrar.lost_until })?;
    Ok(registrar)
}

/// For going on without some members: whatever they held may run for one more lease.
pub fn cover_missing(store: &impl Store, record: &Record) -> Result<()> {
    let mut registrar = lock(store, record)?;
    save(store, &registrar.cover_lost_history(&store.leases(None)?, 1))?;
    store.save_registry(Registry {
        lossy_term: record.lossy_term,
        switchovers: record.skips.switchovers,
        lost_until: registrar.lost_until,
    })
}

fn registrar(store: &impl Store, record: &Record, lost_until: UnixTime) -> Result<Registrar> {
    let (layout, (mark, reached)) = (store.layout()?, store.mark());
    Ok(Registrar {
        own: store.own_node(record.own_node.number()),
        mark: mark.max(reached),
        now: store.now(),
        layout,
        lease_time: store.lease_time(),
        lost_until,
    })
}

fn save(store: &impl Store, entries: &[Entry]) -> Result<()> {
    entries.iter().try_for_each(|entry| store.save_lease(entry))
}
