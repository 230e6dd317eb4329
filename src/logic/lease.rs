//! The allocator's decisions on node numbers. All times are Unix milliseconds.
//!
//! A lease is a range of the IDs' own timestamps, and each lease of a number starts where the
//! one before it ended. That alone keeps IDs unique; the clocks only decide who is served.

use super::layout::Layout;
use super::mark;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A pin whose holder has not renewed for this long may be taken over.
pub const PIN_SILENCE: i64 = 5000;
/// The room that a holder gets when its IDs run ahead of the clock.
const HEADROOM: i64 = mark::LEAD;
const LEAST_SKEW: i64 = 2000;

/// The right to issue IDs with this node number and a time in `from..until`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub node: u32,
    pub from: i64,
    pub until: i64,
}

/// A row of the registry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub lease: Lease,
    /// None once the lease is closed, after which nobody can extend it.
    pub holder: Option<uuid::Uuid>,
    pub name: String,
    pub pinned: bool,
    pub renewed: i64,
}

/// A member's request to get a lease or to renew it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub holder: uuid::Uuid,
    pub name: String,
    pub pin: Option<u32>,
    pub layout: Layout,
    pub lease_time: i64,
    pub clock: i64,
    /// The time in the member's last ID.
    pub reached: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Allocator {
    pub now: i64,
    pub layout: Layout,
    pub lease_time: i64,
    /// The number that the allocator's server issues under without a lease.
    pub own: Option<u32>,
    /// Leases lost in a failover may run until then.
    pub lost_until: i64,
}

impl Allocator {
    pub fn admit(&self, claim: &Claim) -> Result<()> {
        claim.layout.check_same(self.layout, "the allocator")?;
        let (skew, allowed) = ((claim.clock - self.now).abs(), self.allowed_skew());
        if skew > allowed {
            return Err(Error::ClockSkew { skew, allowed });
        }
        Ok(())
    }

    /// None if `held` is not the claimant's to extend.
    pub fn renew(&self, held: &Entry, claim: &Claim) -> Option<Entry> {
        let renewable = held.holder == Some(claim.holder) && self.own != Some(held.lease.node);
        renewable.then(|| self.extend(held.clone(), claim))
    }

    pub fn assign(&self, registry: &[Entry], claim: &Claim) -> Result<Entry> {
        let known = by_node(registry);
        let (node, least) = match claim.pin {
            Some(pin) => (self.check_pin(pin, known.get(&pin).copied())?, self.now.max(self.lost_until)),
            None => (self.free(&known).next().ok_or(Error::NodesExhausted(self.layout.max_node()))?, self.now),
        };
        let from = known.get(&node).map_or(least, |entry| entry.lease.until.max(least));
        let entry = Entry {
            lease: Lease { node, from, until: from + 1 },
            holder: Some(claim.holder),
            name: claim.name.clone(),
            pinned: claim.pin.is_some(),
            renewed: self.now,
        };
        Ok(self.extend(entry, claim))
    }

    /// Covers whatever a failover may have lost: renewals, takeovers, and up to `skip` new leases.
    /// Returns the entries that changed.
    pub fn cover_lost_history(&mut self, registry: &[Entry], skip: u32) -> Vec<Entry> {
        if skip == 0 {
            return Vec::new();
        }
        let one_more_lease = |until: i64| until.max(self.now) + self.lease_time + HEADROOM;
        let mut changed: Vec<Entry> =
            registry.iter().filter(|entry| entry.holder.is_some() || entry.lease.until > self.now).cloned().collect();
        for entry in &mut changed {
            // Another server may have been given this number, with a range that the holder we
            // know of must not renew its way into.
            if entry.pinned || entry.lease.until <= self.now + self.allowed_skew() {
                entry.holder = None;
            }
            entry.lease.until = one_more_lease(entry.lease.until);
        }
        let lost_until = one_more_lease(self.now);
        let mut known = by_node(registry);
        known.extend(by_node(&changed));
        let held_back: Vec<u32> = self.free(&known).take(skip as usize).collect();
        changed.extend(held_back.into_iter().map(|node| Entry {
            lease: Lease { node, from: self.now, until: lost_until },
            holder: None,
            name: "held back after a failover".into(),
            pinned: false,
            renewed: self.now,
        }));
        self.lost_until = self.lost_until.max(lost_until);
        changed
    }

    fn allowed_skew(&self) -> i64 {
        (self.lease_time / 2).max(LEAST_SKEW)
    }

    /// The allocator's clock caps the end, so a member with a wild clock holds no number for long.
    fn extend(&self, mut entry: Entry, claim: &Claim) -> Entry {
        let span = claim.lease_time.min(self.lease_time);
        let Lease { from, until, .. } = entry.lease;
        let ahead = claim.reached.clamp(from, self.now.max(from) + span) + HEADROOM;
        let needed = if claim.reached.max(from) > self.now { ahead } else { 0 };
        entry.lease.until = until.max(self.now + span).max(needed);
        entry.renewed = self.now;
        entry
    }

    fn check_pin(&self, node: u32, entry: Option<&Entry>) -> Result<u32> {
        if self.own == Some(node) {
            return Err(Error::NodeHeld { node, holder: "the allocator itself".into() });
        }
        let alive = |entry: &&Entry| match entry.pinned {
            true => (self.now - entry.renewed).abs() < PIN_SILENCE,
            false => entry.lease.until > self.now,
        };
        match entry.filter(|entry| entry.holder.is_some()).filter(alive) {
            Some(entry) => Err(Error::NodeHeld { node, holder: entry.name.clone() }),
            None => self.layout.check_node(node),
        }
    }

    fn free(&self, known: &BTreeMap<u32, &Entry>) -> impl Iterator<Item = u32> {
        let is_free = |entry: &&Entry| !entry.pinned && entry.lease.until <= self.now;
        (1..=self.layout.max_node()).filter(move |node| self.own != Some(*node) && known.get(node).is_none_or(is_free))
    }
}

/// Closes a lease whose holder has stopped for good at `reached`, and frees the rest of it.
pub fn release(mut entry: Entry, reached: i64) -> Entry {
    entry.lease.until = (reached + 1).clamp(entry.lease.from, entry.lease.until);
    entry.holder = None;
    entry
}

/// The lease that a member holding `held` is left with once `granted` arrives, and whether its
/// generator must be reopened for it.
pub fn accept(held: Option<Lease>, granted: Lease) -> (Lease, bool) {
    match held {
        Some(held) if (held.node, held.from) == (granted.node, granted.from) => {
            (Lease { until: held.until.max(granted.until), ..held }, false)
        }
        _ => (granted, true),
    }
}

fn by_node(entries: &[Entry]) -> BTreeMap<u32, &Entry> {
    entries.iter().map(|entry| (entry.lease.node, entry)).collect()
}
