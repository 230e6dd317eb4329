//! The snowflake IDs of an allocator's own server. It holds a lease like any member, and issues under
//! as much of that as a member has saved.
//!
//! The lease is written in members' transactions, and the ceiling in place, so no rollback of a
//! caller's takes either back.

use super::{nodes, roster, state};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::lease::{self, Holder, Lease};
use crate::logic::fleet::record::{Record, Standing};
use crate::logic::fleet::store::Store;
use crate::logic::time::{Millis, UnixTime};

/// What this server may issue under, for an ID at `next`.
pub fn lease(store: &impl Store, next: UnixTime) -> Result<Lease> {
    let (history, record, pin) = (store.history()?, store.record()?, store.pin());
    let endless = Lease { node: pin.unwrap_or(0), from: UnixTime::default(), until: UnixTime::NEVER };
    match record.standing {
        Standing::Allocator => {}
        Standing::Joined if pin.is_none() => return Err(Error::LeftFleet),
        // A copy with a number of its own repeats nothing. Any other skips when its history is confirmed.
        _ if (record.is_copy || history.is_unconfirmed) && (pin.is_none() || pin == history.own_node) => {
            return Err(Error::BaseBackup);
        }
        _ => return Ok(endless),
    }
    let record = state::resume(store)?;
    let node = number(store, &record)?;
    if store.count_listed()? == 0 {
        return Ok(Lease { until: UnixTime::NEVER, ..entry(store, &record, node)?.lease });
    }
    let ceiling = match record.own_ceiling {
        Some(ceiling) => ceiling,
        None => first_ceiling(store, &record)?,
    };
    if ceiling.node == node && ceiling.until > next.max(ceiling.from) {
        return Ok(ceiling);
    }
    store.want_ceilings_saved();
    Err(Error::AtCeiling(format!("node number {node}")))
}

/// How long this server could go on under the ceilings that members have saved, or are about to. None with no members.
pub fn reserves_last(store: &impl Store, record: &Record) -> Result<Option<Millis>> {
    if record.standing != Standing::Allocator || store.count_listed()? == 0 {
        return Ok(None);
    }
    let (now, period, saved_until) = (store.now(), store.reserve(), roster::saved_until(store, record)?);
    let mut spans: Vec<_> = record.own_ceiling.map(|ceiling| ceiling.until - now).into_iter().collect();
    for (tag, reserve) in store.reserves()? {
        let Some((row, steps)) = store.counter(&tag)?.zip(store.steps(&tag)?) else { continue };
        let row = row.settled(steps, record);
        let ceiling = if Some(row.moved) < saved_until { row.offered } else { row.ceiling };
        spans.extend(reserve.of_allocator(now, period).lasts(ceiling - row.value, 0, now, period));
    }
    Ok(spans.into_iter().min())
}

/// The first member must not have to save anything before the server goes on.
pub fn prepare_for_members(store: &impl Store, record: &Record) -> Result<()> {
    if record.loss().is_none() && store.count_listed()? == 0 && number(store, record).is_ok() {
        first_ceiling(store, &store.record()?)?;
    }
    Ok(())
}

fn first_ceiling(store: &impl Store, record: &Record) -> Result<Lease> {
    let ceiling = entry(store, record, number(store, record)?)?.lease;
    store.change_record(|record| record.own_ceiling = Some(ceiling))?;
    Ok(ceiling)
}

/// Keeps the lease ahead of need, for members to save.
pub fn offer(store: &impl Store, record: &Record) -> Result<()> {
    // With no number to spare its own callers are told, and members go on.
    let Ok(node) = number(store, record) else { return Ok(()) };
    if nodes::is_covered(store, record)? && store.lease(node)? == Some(entry(store, record, node)?) {
        return Ok(());
    }
    let registrar = nodes::lock(store, record)?;
    if let Some(left) = store.lease_of(Holder::Allocator)?.filter(|left| left.lease.node != node) {
        store.change_record(|record| {
            record.own_ceiling =
                record.own_ceiling.map(|ceiling| if ceiling.node == node { ceiling } else { Lease::NONE })
        })?;
        let until = registrar.end(left.lease.node, Some(&left));
        store.save_lease(&lease::release(
            lease::Entry { lease: Lease { until, ..left.lease }, ..left },
            registrar.mark,
        ))?;
    }
    store.save_lease(&entry(store, &store.record()?, node)?)
}

/// A member that vouches has saved `saved`.
pub fn raise_ceiling(store: &impl Store, record: &Record, saved: Lease) -> Result<()> {
    if record.own_ceiling.is_some_and(|ceiling| ceiling.is_same(saved) && ceiling.until >= saved.until) {
        return Ok(());
    }
    let Some(offered) = store.lease_of(Holder::Allocator)?.filter(|entry| entry.lease.is_same(saved)) else {
        return Ok(());
    };
    let ceiling = Lease { until: saved.until.min(offered.lease.until), ..saved };
    store.change_record(|current| {
        if current.era == record.era {
            current.own_ceiling = Some(ceiling);
        }
    })
}

fn number(store: &impl Store, record: &Record) -> Result<u32> {
    if let Some(node) = store.pin().or(record.own_node) {
        // It would have to start where that member's reserve ends, which may be a day ahead.
        return match store.lease(node)?.filter(|entry| entry.is_reserved(store.now())) {
            Some(_) => Err(Error::RESERVED),
            None => store.layout()?.check_node(node),
        };
    }
    let spare = nodes::registrar(store, record)?.spare_number(&store.leases(None)?)?;
    store.change_record(|record| *record.own_node.get_or_insert(spare))
}

/// The entry of `node` as it should be now.
fn entry(store: &impl Store, record: &Record, node: u32) -> Result<lease::Entry> {
    // After a recovery a pinned server resumes at its ceiling, so that one stays near the clock.
    let span = if store.pin().is_some() { store.lease_time() } else { store.reserve().max(store.lease_time()) };
    let mut entry = nodes::registrar(store, record)?.keep_own(node, store.lease(node)?.as_ref(), span);
    if let Some(ceiling) = record.own_ceiling.filter(|ceiling| ceiling.is_same(entry.lease)) {
        entry.lease.until = entry.lease.until.max(ceiling.until);
    }
    Ok(entry)
}
