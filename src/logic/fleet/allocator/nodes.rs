//! The table of node numbers: loads what `lease` needs, and stores what it decides.

use crate::logic::error::{Error, Result};
use crate::logic::fleet::history::RESTORE_SKIP;
use crate::logic::fleet::lease::{self, Claim, Entry, Holder, Lease, Registrar};
use crate::logic::fleet::record::Record;
use crate::logic::fleet::store::{Registry, Store};
use crate::logic::time::UnixTime;
use uuid::Uuid;

/// In place of the registry's count of switchovers, while reports may still name more leases.
const COLLECTING: i64 = -1;

/// With an `obstacle`, the allocator may not know every lease, so it only keeps running ones going.
pub fn lease(store: &impl Store, claim: &Claim, obstacle: Option<Error>) -> Result<Entry> {
    let registrar = lock(store, &store.record()?)?;
    registrar.admit(claim)?;
    store.keep_layout(registrar.layout)?;
    let held = store.lease_of(Holder::Member(claim.holder))?;
    let claimed = match claim.held {
        Some(lease) if held.is_none() => store.lease(lease.node)?,
        _ => None,
    };
    let mut entry = match (registrar.keep_going(held.as_ref(), claimed.as_ref(), claim, obstacle.is_some()), obstacle) {
        (Some(entry), _) => entry,
        (None, Some(obstacle)) => return Err(obstacle),
        // Its old number, if any, has become the allocator's own. That range stays granted.
        (None, None) => registrar.assign(&candidates(store, claim)?, claim)?,
    };
    let reserved_until = registrar.now + claim.reserve;
    let is_saved = claim.held.is_some_and(|held| held.is_same(entry.lease));
    let is_due = is_saved && !entry.pinned && reserved_until > entry.end();
    if is_due && (entry.is_reserved(registrar.now) || make_room_for_reserve(store, &registrar, &entry, claim)?) {
        entry.reserved_until = reserved_until;
    }
    store.save_lease(&entry)?;
    Ok(entry)
}

/// The entries that decide which number a claim gets.
fn candidates(store: &impl Store, claim: &Claim) -> Result<Vec<Entry>> {
    let Some(pin) = claim.pin else { return store.leases(None) };
    let Some(mut entry) = store.lease(pin)? else { return Ok(Vec::new()) };
    // A copy that kept its source's settings takes the number while that one restarts, and has to give it back.
    let holder = entry.member.map(|member| store.listing(member)).transpose()?.flatten();
    if entry.pinned && holder.is_some_and(|holder| holder.source == Some(claim.member)) {
        entry.holder = Holder::Nobody;
    }
    Ok(vec![entry])
}

fn make_room_for_reserve(store: &impl Store, registrar: &Registrar, entry: &Entry, claim: &Claim) -> Result<bool> {
    let registry = store.leases(None)?;
    let ended = registrar.end_earlier_reserves(&registry, entry, claim);
    save(store, &ended)?;
    Ok(!ended.is_empty() || registrar.has_room_for_reserve(&registry, store.count_listed()?))
}

pub fn release(store: &impl Store, holder: Uuid, reached: UnixTime, keeps_reserve: bool) -> Result<()> {
    let held = || store.lease_of(Holder::Member(holder));
    if held()?.is_some() {
        lock(store, &store.record()?)?;
        let Some(mut entry) = held()?.map(|held| lease::release(held, reached)) else { return Ok(()) };
        if !keeps_reserve {
            entry.reserved_until = UnixTime::default();
        }
        store.save_lease(&entry)?;
    }
    Ok(())
}

/// Lets a pinned number be leased again once its last lease ends. Says whether it was pinned.
/// It locks that number alone, which nobody else is given until the commit.
pub fn unpin(store: &impl Store, node: u32) -> Result<bool> {
    store.lock_lease(node)?;
    let Some(entry) = store.lease(node)?.filter(|entry| entry.pinned) else { return Ok(false) };
    if entry.holder == Holder::Allocator || entry.is_held() && entry.lease.until > store.now() {
        return Err(Error::NodeHeld { node, holder: entry.name });
    }
    store.save_lease(&Entry { pinned: false, holder: Holder::Nobody, ..entry }).map(|()| true)
}

/// Takes in the leases that a member has saved. `is_doubted`: any of them may have been forgotten.
pub fn put_back(
    store: &impl Store,
    record: &Record,
    remembered: &[&Entry],
    is_foreign: bool,
    is_doubted: bool,
) -> Result<()> {
    let changes = |registrar: Registrar| -> Result<Vec<Entry>> {
        let known = store.leases(None)?;
        let known = lease::by_node(&known);
        let change = |&entry: &&Entry| {
            let known = known.get(&registrar.layout.check_node(entry.lease.node).ok()?).copied();
            let entry = if is_foreign { &registrar.of_former_fleet(entry) } else { entry };
            registrar.put_back(known, entry, is_foreign || is_doubted)
        };
        Ok(remembered.iter().filter_map(change).collect())
    };
    // Nearly always there is nothing to do, and then a whole fleet need not queue for the lock.
    if is_covered(store, record)? && (remembered.is_empty() || changes(registrar(store, record)?)?.is_empty()) {
        return Ok(());
    }
    save(store, &changes(lock(store, record)?)?)
}

/// Whether the table has made up for all the history that it has lost.
pub fn is_covered(store: &impl Store, record: &Record) -> Result<bool> {
    Ok(covers(store.registry()?, record))
}

fn covers(found: Option<Registry>, record: &Record) -> bool {
    found.is_some_and(|found| (found.era, found.switchovers) == (record.era, switchovers(record)))
}

fn switchovers(record: &Record) -> i64 {
    if record.loss().is_some() { COLLECTING } else { record.skips.switchovers }
}

/// Takes the table until the transaction ends, and first makes up for any history that it has lost.
pub fn lock(store: &impl Store, record: &Record) -> Result<Registrar> {
    store.lock_registry()?;
    let found = store.registry()?;
    let mut registrar = registrar_of(store, record, found)?;
    if covers(found, record) {
        return Ok(registrar);
    }
    let all = store.leases(None)?;
    let is_recovery = record.loss().is_some() || record.recovered == record.era && record.skips.recoveries > 0;
    // Reports name nearly every holder, so a recovery holds few numbers back: those that follow theirs.
    let unnamed = if record.loss().is_some() { 0 } else { (registrar.layout.max_node() / 8).clamp(1, RESTORE_SKIP) };
    let changed = match found {
        Some(found) if found.era == record.era && found.switchovers == COLLECTING => registrar.hold_back(&all, unnamed),
        Some(found) if found.era == record.era => registrar.cover_switchover(&all),
        _ if is_recovery => {
            // The own lease stays with the source, which may still run.
            let own = all.iter().filter(|entry| entry.holder == Holder::Allocator);
            save(store, &own.map(|entry| Entry { holder: Holder::Nobody, ..entry.clone() }).collect::<Vec<_>>())?;
            if let Some(lease) = record.own_ceiling.filter(|&ceiling| ceiling != Lease::NONE) {
                let own = Entry::closed(lease, "an earlier allocator", store.now());
                save(store, registrar.put_back(store.lease(lease.node)?.as_ref(), &own, true).as_slice())?;
            }
            let own = store.lease(registrar.own.unwrap_or(0))?;
            let others: Vec<_> = store.leases(None)?.into_iter().filter(|entry| Some(entry) != own.as_ref()).collect();
            save(store, &registrar.cover_known(&others))?;
            registrar.hold_back(&store.leases(None)?, unnamed)
        }
        // On a promoted server, the table may have been lost with all its leases.
        None if record.lineage.timeline == 1 => Vec::new(),
        _ => registrar.cover_lost_history(&all, store.failover_skip()),
    };
    save(store, &changed)?;
    save_registry(store, record, registrar)?;
    Ok(registrar)
}

/// For going on without some members: whatever they held may run for one more lease.
pub fn cover_missing(store: &impl Store, record: &Record) -> Result<()> {
    let mut registrar = lock(store, record)?;
    save(store, &registrar.cover_lost_history(&store.leases(None)?, 1))?;
    save_registry(store, record, registrar)
}

pub fn registrar(store: &impl Store, record: &Record) -> Result<Registrar> {
    registrar_of(store, record, store.registry()?)
}

fn registrar_of(store: &impl Store, record: &Record, found: Option<Registry>) -> Result<Registrar> {
    Ok(Registrar {
        own: store.pin().or(record.own_node),
        mark: store.mark(),
        now: store.now(),
        layout: store.layout()?,
        lease_time: store.lease_time(),
        reserve: store.reserve(),
        lost_until: found.map_or_else(UnixTime::default, |found| found.lost_until),
    })
}

fn save_registry(store: &impl Store, record: &Record, registrar: Registrar) -> Result<()> {
    store.save_registry(Registry {
        era: record.era,
        switchovers: switchovers(record),
        lost_until: registrar.lost_until,
    })
}

fn save(store: &impl Store, entries: &[Entry]) -> Result<()> {
    entries.iter().try_for_each(|entry| store.save_lease(entry))
}
