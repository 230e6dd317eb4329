//! A member's node number: the short lease that it keeps renewing, and the reserve beyond it.
//!
//! Invariant: it issues beyond the short lease only while it cannot renew that. So a clock that leaps
//! ahead drags no ID along while the allocator answers.

use super::{Effect, HEARTBEAT, Member, Situation};
use crate::logic::draw::mark;
use crate::logic::draw::slot::RETRY;
use crate::logic::error::Result;
use crate::logic::fleet::allocator::state::LISTENING;
use crate::logic::fleet::lease::{Claim, Entry, Lease};
use crate::logic::fleet::protocol::{Fact, Leased, Letter, Request};
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Store;
use crate::logic::time::{Millis, UnixTime};

/// The shortest time between renewals.
pub(super) const LEAST_RENEWAL: Millis = 100;

impl<C> Member<C> {
    /// For once the generator is closed at `reached`, after which this member claims nothing. The letter
    /// may leave once the seat is durable. A member that `will_be_back` keeps its number's reserve.
    pub fn release(&mut self, home: Option<&impl Store>, reached: UnixTime, will_be_back: bool) -> Result<Letter> {
        let is_beyond = |(kept, _): (Lease, _)| self.lease.is_some_and(|lease| kept.until > lease.until);
        let keeps_reserve = will_be_back && self.seat.lease.is_some_and(is_beyond);
        if let Some(home) = home.filter(|_| !keeps_reserve) {
            home.change_seat(|seat| Seat { lease: None, ..seat })?;
        }
        Ok(self.letter(Request::Release { holder: self.holder, reached, keeps_reserve }))
    }

    /// Until when it could issue snowflake IDs with no allocator.
    pub fn reserved_until(&self) -> Option<UnixTime> {
        self.seat.lease.map(|(lease, _)| lease.until).max(self.lease.map(|lease| lease.until))
    }

    /// Renews once a tenth of the lease is used, or sooner if IDs that run ahead are near its end.
    pub(super) fn claim(&mut self, home: Option<&impl Store>, at: &Situation) -> Option<Claim> {
        // Its first lease would take the place of a row that it has yet to report.
        let Some((layout, reached)) =
            at.generator.filter(|_| !at.is_standby && (self.lease.is_some() || self.is_in_step()))
        else {
            self.renew_at = at.next_heartbeat();
            return None;
        };
        let left = self.lease.map_or(0, |lease| lease.until - at.clock.max(reached));
        if at.now < self.renew_at && (left > mark::LEAD || at.now < self.claimed_at + RETRY) {
            return None;
        }
        (self.claimed_at, self.renew_at) = (at.now, at.now + RETRY);
        Some(Claim {
            member: self.seat.member,
            holder: self.holder,
            name: self.name.clone(),
            pin: self.pin,
            layout,
            lease_time: at.lease_time,
            reserve: home.map_or(0, |home| home.reserve()),
            clock: at.clock,
            reached,
            held: self.lease,
        })
    }

    pub(super) fn on_lease(
        &mut self,
        home: Option<&impl Store>,
        claim: &Claim,
        Leased { lease: granted, reserved_until, ripening }: Leased,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<()> {
        let held = self.lease.filter(|held| held.is_same(granted));
        let lease = Lease { until: held.map_or(granted.until, |held| held.until.max(granted.until)), ..granted };
        if held.is_none() {
            (self.leased_at, self.reserved_at) = (at.now, None);
        }
        // Counted from a reply to a later claim, so the allocator has had it for at least that long.
        let is_reserved = reserved_until > lease.until;
        self.reserved_at = is_reserved.then(|| self.reserved_at.unwrap_or(at.now));
        let is_ripe = ripening == 0 || self.reserved_at.is_some_and(|since| self.sent_at >= since + ripening);
        let ripe_until = match self.seat.lease {
            _ if is_ripe => reserved_until,
            Some((kept, _)) if kept.node == lease.node => kept.until.min(reserved_until),
            _ => lease.until,
        };
        let kept = Lease { until: lease.until.max(ripe_until), ..lease };
        self.seat.lease = (claim.reserve > 0).then_some((kept, claim.layout));

        let pause = match self.pin {
            // Renewing is how the holder of a pin shows that it is alive.
            Some(_) => HEARTBEAT,
            // A first lease has no reserve, so ask again soon, and less often as that drags on.
            None if !is_reserved && claim.reserve > at.lease_time => at.now - self.leased_at,
            None => Millis::MAX,
        };
        self.renew_at = at.now + ((granted.until - at.clock).min(at.lease_time) / 10).min(pause).max(LEAST_RENEWAL);
        let entry = Entry { reserved_until, ..Entry::claimed(lease, claim, at.clock) };
        self.save(home, &Fact::Lease(entry))?;
        (self.lease, self.unleased_since, self.is_on_reserve) = (Some(lease), None, false);
        effects.push(Effect::Lease(self.lease));
        Ok(())
    }

    /// For an allocator that answers, and gives no lease for now. It gets the time that a start takes.
    pub(super) fn on_no_lease(
        &mut self,
        home: Option<&impl Store>,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<()> {
        if at.now > *self.unleased_since.get_or_insert(at.now) + LISTENING {
            self.open_reserved_lease(home, effects)?;
        }
        Ok(())
    }

    /// Each time, since the effect is dropped if its batch cannot be saved.
    pub(super) fn open_reserved_lease(
        &mut self,
        home: Option<&impl Store>,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<()> {
        let Some((home, (lease, layout))) = home.zip(self.seat.lease) else { return Ok(()) };
        // The settings may have changed with a restart.
        if self.may_use_reserves(home) && self.pin.is_none_or(|pin| pin == lease.node) && home.layout() == Ok(layout) {
            self.is_on_reserve = true;
            effects.push(Effect::ReservedLease(lease));
        }
        Ok(())
    }

    pub(super) fn close_reserved_lease(&mut self, effects: &mut Vec<Effect<C>>) {
        self.unleased_since = None;
        if std::mem::take(&mut self.is_on_reserve) {
            effects.push(Effect::Lease(self.lease));
        }
    }
}
