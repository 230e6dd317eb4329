//! The allocator's decisions on node numbers.
//!
//! A lease is a range of the IDs' own timestamps, and each lease of a number starts where the
//! one before it ended. That alone keeps IDs unique; the clocks only decide who is served.
//!
//! Beyond its lease, a number may be *reserved* for its member, which issues there while it cannot renew.
//! Nobody else gets the number before that ends, unless the member has moved on to another.

use super::history::RIPE;
use crate::logic::codes::layout::Layout;
use crate::logic::draw::mark;
use crate::logic::error::{Error, Result};
use crate::logic::time::{Millis, UnixTime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use uuid::Uuid;

/// A pin whose holder has not renewed for this long may be taken over.
pub const PIN_SILENCE: Millis = 5000;
/// The room that a holder gets when its IDs run ahead of the clock.
const HEADROOM: Millis = mark::LEAD;
/// Four times the longest `idgen.lease_time`.
const MAX_REACH: Millis = 28 * 86_400_000;
const LEAST_SKEW: Millis = 2000;
/// How a row and an error name the allocator's own server.
const OWN: &str = "the allocator itself";

/// The right to issue IDs with this node number and a time in `from..until`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub node: u32,
    pub from: UnixTime,
    pub until: UnixTime,
}

impl Lease {
    /// Allows no ID.
    pub const NONE: Lease = Lease { node: 0, from: UnixTime(0), until: UnixTime(0) };

    /// One of the two is the other, renewed.
    pub fn is_same(self, other: Lease) -> bool {
        (self.node, self.from) == (other.node, other.from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    /// The lease is closed, and nobody can extend it.
    Nobody,
    /// The allocator's own server. The lease ends at the ceiling that members are offered.
    Allocator,
    /// One start of a member.
    Member(Uuid),
}

/// A row of `idgen.nodes`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub lease: Lease,
    pub holder: Holder,
    pub name: String,
    pub pinned: bool,
    pub renewed: UnixTime,
    /// Whose start the holder is, or last was.
    pub member: Option<Uuid>,
    pub reserved_until: UnixTime,
}

/// A member's request to get a lease or to renew it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// The allocator takes this from the letter.
    #[serde(skip)]
    pub member: Uuid,
    pub holder: Uuid,
    pub name: String,
    pub pin: Option<u32>,
    pub layout: Layout,
    pub lease_time: Millis,
    pub reserve: Millis,
    pub clock: UnixTime,
    /// The time in the member's last ID.
    pub reached: UnixTime,
    /// The lease that it is issuing under.
    pub held: Option<Lease>,
}

/// What the decisions rest on.
#[derive(Clone, Copy, Debug)]
pub struct Registrar {
    pub now: UnixTime,
    pub layout: Layout,
    pub lease_time: Millis,
    pub reserve: Millis,
    /// The number that the allocator's server issues under.
    pub own: Option<u32>,
    /// Ahead of every ID of that server, under whichever number.
    pub mark: UnixTime,
    /// Leases lost in a failover may run until then.
    pub lost_until: UnixTime,
}

impl Registrar {
    pub fn admit(&self, claim: &Claim) -> Result<()> {
        claim.layout.check_same(self.layout, "the allocator")?;
        let (skew, allowed) = ((claim.clock - self.now).abs(), self.allowed_skew());
        if skew > allowed {
            return Err(Error::ClockSkew { skew, allowed });
        }
        Ok(())
    }

    /// Renews the claimant's entry `held`, or else resumes the lease that it claims to hold, whose
    /// number has the entry `claimed`. While `is_unsure`, a lease that has run out is not renewed,
    /// since its number may have been given to someone that the allocator has forgotten.
    pub fn keep_going(
        &self,
        held: Option<&Entry>,
        claimed: Option<&Entry>,
        claim: &Claim,
        is_unsure: bool,
    ) -> Option<Entry> {
        match held {
            Some(held)
                if is_unsure
                    && !claim.held.is_some_and(|lease| lease.is_same(held.lease) && lease.until > self.now) =>
            {
                None
            }
            // It has had another since, so this one ran out in history that is lost.
            Some(held) if claim.held.is_some_and(|lease| lease.from > held.lease.from) => None,
            Some(held) => self.renew(held, claim),
            None => self.resume(claimed, claim),
        }
    }

    /// None if `held` is not the claimant's to extend.
    pub fn renew(&self, held: &Entry, claim: &Claim) -> Option<Entry> {
        let renewable = held.holder == Holder::Member(claim.holder) && self.own != Some(held.lease.node);
        renewable.then(|| self.extend(held.clone(), claim))
    }

    /// Gives back a lease that the allocator has forgotten or closed. One that has long to run cannot
    /// have gone to anyone else, whatever was lost. A pin can, so it is never resumed.
    pub fn resume(&self, known: Option<&Entry>, claim: &Claim) -> Option<Entry> {
        let held = claim.held.filter(|held| held.until > self.now + self.allowed_skew())?;
        let is_succeeded = |entry: &Entry| entry.lease.from >= held.until;
        let is_taken = |entry: &Entry| {
            let is_running = entry.is_held() && entry.lease.until > self.now;
            entry.pinned || is_succeeded(entry) || is_running || self.is_reserved_for_other(entry, claim.member)
        };
        if claim.pin.is_some() || self.own == Some(held.node) || known.is_some_and(is_taken) {
            return None;
        }
        let until = known.map_or(held.until, |entry| entry.lease.until.max(held.until)).min(self.horizon());
        let lease = Lease { from: held.from.min(until), until, ..held };
        let reserved_until = known.map_or_else(UnixTime::default, |entry| entry.reserved_until);
        let entry = Entry { reserved_until, ..Entry::claimed(lease, claim, self.now) };
        self.layout.check_node(held.node).ok().map(|_| self.extend(entry, claim))
    }

    pub fn assign(&self, registry: &[Entry], claim: &Claim) -> Result<Entry> {
        let known = by_node(registry);
        let is_its_own = |entry: &&Entry| {
            let has_ended = entry.lease.until <= self.now + if entry.is_held() { 0 } else { 2 * HEADROOM };
            let is_fit = claim.pin.map_or(!entry.pinned, |pin| pin == entry.lease.node);
            let is_reserved = entry.is_reserved(self.now) && entry.member == Some(claim.member);
            is_reserved && has_ended && is_fit && self.own != Some(entry.lease.node)
        };
        if let Some(own) = registry.iter().find(is_its_own) {
            // It goes on after whatever it has issued in its reserve.
            let from = own.lease.until.max(self.now).max((claim.reached + 1).min(own.reserved_until));
            let entry = Entry::claimed(Lease { from, until: from + 1, ..own.lease }, claim, self.now);
            return Ok(self.extend(Entry { reserved_until: own.reserved_until, ..entry }, claim));
        }
        let (node, least) = match claim.pin {
            Some(pin) => (self.check_pin(pin, known.get(&pin).copied())?, self.now.max(self.lost_until)),
            None => (self.free(&known).next().ok_or(Error::NodesExhausted(self.layout.max_node()))?, self.now),
        };
        let from = self.end(node, known.get(&node).copied()).max(least);
        Ok(self.extend(Entry::claimed(Lease { node, from, until: from + 1 }, claim, self.now), claim))
    }

    /// For a member that has saved the lease `entry`, and so uses no earlier reserve. Returns those, closed.
    pub fn end_earlier_reserves(&self, registry: &[Entry], entry: &Entry, claim: &Claim) -> Vec<Entry> {
        let is_earlier = |other: &&Entry| {
            other.member == Some(claim.member) && other.lease.node != entry.lease.node && other.is_reserved(self.now)
        };
        let ended = |other: &Entry| {
            let until = other.lease.until.max((claim.reached + 1).min(other.reserved_until));
            Entry { lease: Lease { until, ..other.lease }, reserved_until: UnixTime::default(), ..other.clone() }
        };
        registry.iter().filter(is_earlier).map(ended).collect()
    }

    /// Even if every reserve were abandoned, each of the `members` could still crash and get another number.
    pub fn has_room_for_reserve(&self, registry: &[Entry], members: i64) -> bool {
        let reserved = registry.iter().filter(|entry| entry.is_reserved(self.now)).count() as i64;
        reserved + 2 * members < self.layout.max_node().into()
    }

    fn is_reserved_for_other(&self, entry: &Entry, member: Uuid) -> bool {
        entry.is_reserved(self.now) && entry.member != Some(member)
    }

    /// From when a number has no IDs. A server starts out on 0, and gets no row until it has members.
    pub fn end(&self, node: u32, entry: Option<&Entry>) -> UnixTime {
        match entry {
            Some(entry) if entry.holder == Holder::Allocator => entry.lease.until.max(self.mark),
            Some(entry) => entry.end(),
            None if node == 0 => self.mark,
            None => UnixTime::default(),
        }
    }

    /// The allocator's own lease of `node`, which has the entry `known`, reaching `span` ahead.
    pub fn keep_own(&self, node: u32, known: Option<&Entry>, span: Millis) -> Entry {
        let lease = match known {
            Some(known) if known.holder == Holder::Allocator => known.lease,
            _ => {
                let from = known.map_or(self.layout.epoch, Entry::end);
                // A member that no report names may have renewed its pin.
                let from = if known.is_some_and(|known| known.pinned) { from.max(self.lost_until) } else { from };
                Lease { node, from, until: from }
            }
        };
        let wanted = (self.now + span).max(self.mark.max(lease.from) + span.min(self.lease_time).max(HEADROOM));
        // Raised in steps, since members save each.
        if let Some(known) = known.filter(|known| known.holder == Holder::Allocator && lease.until >= wanted) {
            return known.clone();
        }
        let (lease, pinned) = (Lease { until: wanted + span / 16, ..lease }, known.is_some_and(|known| known.pinned));
        Entry { holder: Holder::Allocator, pinned, ..Entry::closed(lease, OWN, self.now) }
    }

    /// What to store for a lease that a member remembers, or None if `known` covers it. The holder is
    /// not believed, since the number may have changed hands since the member heard of it.
    pub fn put_back(&self, known: Option<&Entry>, remembered: &Entry, is_recovering: bool) -> Option<Entry> {
        // An allocator's own IDs can be any way ahead, and only a recovery needs to hear of those.
        let until = remembered.lease.until.min(if is_recovering { self.layout.end() } else { self.horizon() });
        let lease = Lease { from: remembered.lease.from.min(until), until, ..remembered.lease };
        let remembered = Entry { reserved_until: remembered.reserved_until.min(self.horizon()), ..remembered.clone() };
        let Some(known) = known else { return Some(Entry { lease, holder: Holder::Nobody, ..remembered }) };
        let is_same = lease.is_same(known.lease);
        // Outside a recovery, a lease that is closed or succeeded sooner than remembered was handed back.
        // A number that was only held back has had no successor, and may hide the very lease that was lost.
        let is_succeeded = lease.from < known.lease.from && (known.is_held() || known.member.is_some());
        let was_released = is_succeeded || is_same && !known.is_held();
        let lacks_pin = is_recovering && remembered.pinned && !known.pinned;
        let is_covered = until <= known.lease.until && remembered.reserved_until <= known.end();
        if !lacks_pin && (is_covered || was_released && !is_recovering) {
            return None;
        }
        let member = if lease.from > known.lease.from { remembered.member } else { known.member };
        let reserved_until = remembered.reserved_until.max(known.reserved_until);
        let lease = Lease { from: lease.from.max(known.lease.from), until: until.max(known.lease.until), ..lease };
        let holder = if is_same { known.holder } else { Holder::Nobody };
        Some(Entry { lease, holder, pinned: known.pinned || remembered.pinned, member, reserved_until, ..remembered })
    }

    /// A lease that another fleet's allocator may have renewed since the member last heard of it.
    /// A pin that has a holder is claimed afresh.
    pub fn of_former_fleet(&self, entry: &Entry) -> Entry {
        let renewal = if entry.is_held() { self.lease_time } else { 0 };
        let (lease, pinned) =
            (Lease { until: entry.lease.until + renewal, ..entry.lease }, entry.pinned && !entry.is_held());
        Entry { lease, pinned, reserved_until: entry.reserved_until + renewal, ..entry.clone() }
    }

    /// A number for the allocator itself: the highest, which members get last. One that has had a lease comes
    /// second, since lost history may have renewed that.
    pub fn spare_number(&self, registry: &[Entry]) -> Result<u32> {
        let known = by_node(registry);
        let zero = known.get(&0).is_some_and(|entry| self.is_free(entry)).then_some(0);
        let spare = self.free(&known).max_by_key(|node| (!known.contains_key(node), *node));
        spare.or(zero).ok_or(Error::NodesExhausted(self.layout.max_node()))
    }

    /// A switchover can lose renewals, and nothing else. Returns the entries that changed.
    pub fn cover_switchover(&self, registry: &[Entry]) -> Vec<Entry> {
        let mut held: Vec<Entry> = self.of_others(registry).filter(Entry::is_held).collect();
        for entry in &mut held {
            self.cover_reserve(entry);
            entry.lease.until = entry.lease.until.max(self.now + self.lease_time + HEADROOM);
        }
        held
    }

    /// Covers whatever a failover may have lost: renewals, takeovers, and up to `skip` new leases.
    /// Returns the entries that changed.
    pub fn cover_lost_history(&mut self, registry: &[Entry], skip: u32) -> Vec<Entry> {
        if skip == 0 {
            return Vec::new();
        }
        let mut changed = self.cover_known(registry);
        changed.extend(self.hold_back(&[registry, &changed].concat(), skip));
        changed
    }

    /// The same for renewals and takeovers alone.
    pub fn cover_known(&self, registry: &[Entry]) -> Vec<Entry> {
        let one_more_lease = |until: UnixTime| until.max(self.now) + self.lease_time + HEADROOM;
        let mut changed: Vec<Entry> =
            self.of_others(registry).filter(|entry| entry.is_held() || entry.end() > self.now).collect();
        for entry in &mut changed {
            self.cover_reserve(entry);
            // Another server may have been given this number, with a range that the holder we
            // know of must not renew its way into.
            if entry.pinned || entry.lease.until <= self.now + self.allowed_skew() {
                entry.holder = Holder::Nobody;
            }
            entry.lease.until = one_more_lease(entry.lease.until);
        }
        changed
    }

    /// A member uses a reserve only once no failover can lose that there is one, so only renewals are in doubt.
    fn cover_reserve(&self, entry: &mut Entry) {
        if entry.is_reserved(self.now - RIPE) {
            entry.reserved_until = entry.reserved_until.max(self.now + self.reserve + self.lease_time);
        }
    }

    /// Keeps any new pin, and the next `count` numbers, from use for a lease, since they may be given out.
    pub fn hold_back(&mut self, registry: &[Entry], count: u32) -> Vec<Entry> {
        self.lost_until = self.lost_until.max(self.now + self.lease_time + HEADROOM);
        let known = by_node(registry);
        let closed = |node| {
            Entry::closed(
                Lease { node, from: self.now, until: self.lost_until },
                "held back after a failover",
                self.now,
            )
        };
        self.free(&known).take(count as usize).map(closed).collect()
    }

    /// Nobody can have renewed the allocator's own number, or taken it over.
    fn of_others(&self, registry: &[Entry]) -> impl Iterator<Item = Entry> {
        registry.iter().filter(|entry| entry.holder != Holder::Allocator).cloned()
    }

    /// No lease reaches further, so a member's word cannot take a number away for good.
    fn horizon(&self) -> UnixTime {
        self.now + MAX_REACH
    }

    fn allowed_skew(&self) -> Millis {
        (self.lease_time / 2).max(LEAST_SKEW)
    }

    /// The allocator's clock caps the end, so a member with a wild clock holds no number for long.
    fn extend(&self, mut entry: Entry, claim: &Claim) -> Entry {
        let span = claim.lease_time.clamp(0, self.lease_time);
        let Lease { from, until, .. } = entry.lease;
        // IDs that ran ahead in the reserve go on from there.
        let furthest = (self.now.max(from) + span).max(entry.reserved_until);
        let ahead = claim.reached.clamp(from, furthest) + HEADROOM;
        let needed = if claim.reached.max(from) > self.now { ahead } else { until };
        entry.lease.until = until.max(self.now + span).max(needed);
        (entry.renewed, entry.pinned, entry.member) = (self.now, claim.pin.is_some(), Some(claim.member));
        entry
    }

    fn check_pin(&self, node: u32, entry: Option<&Entry>) -> Result<u32> {
        if self.own == Some(node) {
            return Err(Error::NodeHeld { node, holder: OWN.into() });
        }
        let alive = |entry: &&Entry| match entry.pinned {
            true => (self.now - entry.renewed).abs() < PIN_SILENCE,
            false => entry.lease.until > self.now,
        };
        let running = entry.filter(|entry| matches!(entry.holder, Holder::Member(_))).filter(alive);
        match running.or(entry.filter(|entry| entry.is_reserved(self.now))) {
            Some(entry) => Err(Error::NodeHeld { node, holder: entry.name.clone() }),
            None => self.layout.check_node(node),
        }
    }

    fn is_free(&self, entry: &Entry) -> bool {
        !entry.pinned && entry.holder != Holder::Allocator && entry.end() <= self.now
    }

    fn free(&self, known: &BTreeMap<u32, &Entry>) -> impl Iterator<Item = u32> {
        let is_free =
            move |node: &u32| self.own != Some(*node) && known.get(node).is_none_or(|entry| self.is_free(entry));
        (1..=self.layout.max_node()).filter(is_free)
    }
}

impl Entry {
    pub fn closed(lease: Lease, name: &str, now: UnixTime) -> Entry {
        let (holder, reserved_until) = (Holder::Nobody, UnixTime::default());
        Entry { lease, holder, name: name.into(), pinned: false, renewed: now, member: None, reserved_until }
    }

    pub fn claimed(lease: Lease, claim: &Claim, now: UnixTime) -> Entry {
        let (holder, pinned, member) = (Holder::Member(claim.holder), claim.pin.is_some(), Some(claim.member));
        Entry { holder, pinned, member, ..Entry::closed(lease, &claim.name, now) }
    }

    /// No ID of this number reaches here.
    pub fn end(&self) -> UnixTime {
        self.lease.until.max(self.reserved_until)
    }

    pub fn is_reserved(&self, now: UnixTime) -> bool {
        self.reserved_until > now.max(self.lease.until)
    }

    pub fn is_held(&self) -> bool {
        self.holder != Holder::Nobody
    }
}

/// Closes a lease whose holder has stopped for good at `reached`, and frees the rest of it, but not its reserve.
pub fn release(mut entry: Entry, reached: UnixTime) -> Entry {
    entry.lease.until = (reached + 1).clamp(entry.lease.from, entry.end());
    entry.holder = Holder::Nobody;
    entry
}

pub fn by_node(entries: &[Entry]) -> BTreeMap<u32, &Entry> {
    entries.iter().map(|entry| (entry.lease.node, entry)).collect()
}
