//! One cached tag: the window that callers take from, and the spare block that will follow it.
//!
//! Invariant: the values that a slot serves only rise, and each was durably granted first.

use super::block::{self, Block};
use super::pick::Pick;
use super::window::{Taken, Window};
use crate::logic::fleet::protocol::{Grant, Request};
use crate::logic::name::{self, Name};
use crate::logic::time::{Lsn, Millis, Monotonic};
use serde::{Deserialize, Serialize};

/// A slot is not evicted this soon after a caller waited on it, or the caller might never be served.
const AWAITED_FOR: Millis = 500;
/// The pause before a failed request for a block is sent again.
pub const RETRY: Millis = 250;
/// After this many failures, only a caller that has run dry asks again.
const ATTEMPTS: u8 = 3;

/// One incarnation of a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SlotKey {
    pub source: Source,
    pub tag: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    /// A counter in a database of this server. Recreating it, its table or the database changes this.
    Counter { database: u32, table: u32, incarnation: i64 },
    /// The allocator, whose tags all databases of a server share.
    Allocator,
}

impl SlotKey {
    pub fn at_allocator(tag: Name) -> SlotKey {
        SlotKey { source: Source::Allocator, tag }
    }

    pub fn is_scope(&self) -> bool {
        name::split(&self.tag).is_some()
    }
}

/// The state of a request to the allocator for the next block.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Want {
    Nothing,
    Due,
    Sent,
    /// The next caller with nothing left asks for itself, and so gets the allocator's reason.
    Refused,
}

#[derive(Debug, PartialEq)]
pub enum Draw {
    Value(Taken),
    /// The spare block is granted, and may be served once the WAL is durable up to here.
    Undurable(Lsn),
    Dry,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    /// The highest value known to be granted, or to be in use. No later block may reach down to it.
    pub highest: i64,
    pub values_left: i64,
    pub step: i64,
    pub grants: u64,
    pub waits: u64,
}

pub struct Slot {
    key: SlotKey,
    ticket: u64,
    want: Want,
    failures: u8,
    /// How many grants in a row came quickly.
    streak: u8,
    /// The size of block that a waiting caller needs.
    least: i64,
    /// No request is sent before this.
    due_at: Monotonic,
    highest: i64,
    step: i64,
    grants: u64,
    waits: u64,
    /// The next block, and the WAL position that must be durable before it is served.
    spare: Option<(Block, Lsn)>,
    /// What was left of its blocks at a clean stop. It is not served, but given back to its counter.
    unused: Block,
    granted_at: Monotonic,
    awaited_until: Monotonic,
    /// Where eviction last saw the window.
    last_seen: i64,
}

impl Slot {
    pub fn new(key: SlotKey, ticket: u64) -> Slot {
        let (want, never) = (Want::Nothing, Monotonic::default());
        Slot {
            key,
            ticket,
            want,
            failures: 0,
            streak: 0,
            least: 1,
            due_at: never,
            highest: 0,
            step: 0,
            grants: 0,
            waits: 0,
            spare: None,
            unused: Block::default(),
            granted_at: never,
            awaited_until: never,
            last_seen: 0,
        }
    }

    pub(super) fn key(&self) -> &SlotKey {
        &self.key
    }

    pub(super) fn ticket(&self) -> u64 {
        self.ticket
    }
}

/// A slot with its window.
pub struct Buffer<'a> {
    slot: &'a mut Slot,
    window: &'a Window,
}

impl<'a> Buffer<'a> {
    pub fn new(slot: &'a mut Slot, window: &'a Window) -> Self {
        Buffer { slot, window }
    }

    pub fn key(&self) -> &SlotKey {
        &self.slot.key
    }

    pub fn statistics(&self) -> Statistics {
        let Slot { highest, step, grants, waits, spare, .. } = *self.slot;
        let values_left = self.window.remaining().size() + spare.map_or(0, |(block, _)| block.size());
        Statistics { highest, values_left, step, grants, waits }
    }

    /// Its next value is above this, and none that it has served is. None until it has had a block.
    pub fn passed(&self) -> Option<i64> {
        let blocks = [Some(self.window.remaining()), self.slot.spare.map(|(block, _)| block)];
        let next = blocks.into_iter().flatten().find(|block| block.size() > 0);
        Some(next.map_or(self.slot.highest, |block| block.after)).filter(|_| self.slot.highest > 0)
    }

    pub fn unused(&self) -> Block {
        self.slot.unused
    }

    /// Returns what it held before.
    pub fn set_unused(&mut self, unused: Block) -> Block {
        std::mem::replace(&mut self.slot.unused, unused)
    }

    /// Gives up every cached value, and returns the highest of them that lie in a row. Nobody has
    /// taken those or will, so the slot may be granted them again.
    pub fn surrender(&mut self) -> Block {
        let rest = self.window.install(self.slot.ticket, Block::default());
        let unused = self.slot.spare.take().map_or(rest, |(spare, _)| rest.followed_by(spare));
        if unused.size() == 0 {
            return self.set_unused(Block::default());
        }
        if unused.last == self.slot.highest {
            self.slot.highest = unused.after;
        }
        unused
    }

    pub fn draw(&mut self, pick: Pick, durable: Lsn, now: Monotonic) -> Draw {
        let ticket = self.slot.ticket;
        let taken = self.window.take(ticket, pick).or_else(|| {
            let (spare, _) = self.slot.spare.take_if(|&mut (_, position)| position <= durable)?;
            // Served before any other caller can take from the block, or a long run might never fit.
            let private: Window = Window::empty();
            private.install(ticket, self.window.install(ticket, Block::default()).followed_by(spare));
            let taken = private.take(ticket, pick);
            self.window.resume(ticket, &private);
            taken
        });
        if let Some(taken) = taken {
            self.slot.awaited_until = Monotonic::default();
            return Draw::Value(taken);
        }
        // Resets the cursor, which callers would otherwise keep pushing all through an outage.
        if self.window.remaining().size() == 0 {
            self.window.install(ticket, Block::default());
        }
        self.slot.awaited_until = now + AWAITED_FOR;
        self.slot.spare.map_or(Draw::Dry, |(_, position)| Draw::Undurable(position))
    }

    /// Whether it should have the next block before it runs dry. A quiet scope holds none, and so loses none.
    pub fn wants_spare(&self) -> bool {
        !self.has_spare() && (self.slot.step > 1 || !self.slot.key.is_scope())
    }

    pub fn count_wait(&mut self) {
        self.slot.waits += 1;
    }

    pub fn has_spare(&self) -> bool {
        self.slot.spare.is_some()
    }

    pub fn wanted_step(&self, now: Monotonic) -> i64 {
        let Slot { key, step, granted_at, streak, .. } = &*self.slot;
        if key.is_scope() {
            block::adapt_scope(*step, now - *granted_at, *streak)
        } else {
            block::adapt(*step, now - *granted_at)
        }
    }

    /// Has the next block fetched from the allocator. If the last request was refused, returns
    /// one for the caller to send itself.
    pub fn ask(&mut self, least: i64, now: Monotonic) -> Option<Request> {
        if self.slot.want == Want::Refused {
            return Some(self.request(least, now));
        }
        self.slot.least = self.slot.least.max(least);
        if self.slot.want == Want::Nothing && !self.has_spare() {
            (self.slot.want, self.slot.due_at) = (Want::Due, self.slot.due_at.max(now));
        }
        None
    }

    /// When the request that waits to be sent is due.
    pub fn due_at(&self) -> Option<Monotonic> {
        (self.slot.want == Want::Due).then_some(self.slot.due_at)
    }

    pub fn send(&mut self, now: Monotonic) -> Request {
        self.slot.want = Want::Sent;
        self.request(self.slot.least, now)
    }

    /// The request was lost, or put off.
    pub fn fail(&mut self, now: Monotonic) {
        if self.slot.want == Want::Sent {
            self.slot.failures = self.slot.failures.saturating_add(1);
            self.slot.want = if self.slot.failures < ATTEMPTS { Want::Due } else { Want::Nothing };
            self.slot.due_at = now + RETRY;
        }
    }

    /// The allocator did not get round to the request.
    pub fn requeue(&mut self) {
        if self.slot.want == Want::Sent {
            self.slot.want = Want::Due;
        }
    }

    pub fn refuse(&mut self) {
        (self.slot.want, self.slot.least) = (Want::Refused, 1);
    }

    fn request(&self, least: i64, now: Monotonic) -> Request {
        Request::Grant(Grant { tag: self.slot.key.tag, step: self.wanted_step(now), least, above: self.slot.highest })
    }

    /// Queues a block. One that was overtaken on its way here is cut or dropped, to keep the order.
    pub fn offer(&mut self, block: Block, position: Lsn, now: Monotonic) {
        let fresh = block.above(self.slot.highest);
        if !self.has_spare() && fresh.size() > 0 {
            self.slot.spare = Some((fresh, position));
        }
        self.slot.highest = self.slot.highest.max(block.last);
        self.slot.streak =
            if now - self.slot.granted_at < block::QUICK { self.slot.streak.saturating_add(1) } else { 0 };
        self.slot.least = if fresh.size() < self.slot.least { self.slot.least } else { 1 };
        (self.slot.step, self.slot.granted_at) = (block.size(), now);
        (self.slot.want, self.slot.failures) = (Want::Nothing, 0);
        self.slot.grants += 1;
    }

    /// Gives up every cached value that does not exceed `past`, and says whether there was any.
    pub fn cut(&mut self, past: i64) -> bool {
        let cuts = |block: Block| block.above(past) != block;
        let cuts_window = cuts(self.window.remaining());
        if cuts_window {
            let rest = self.window.install(self.slot.ticket, Block::default());
            self.window.install(self.slot.ticket, rest.above(past));
        }
        let cuts_spare = self.slot.spare.is_some_and(|(block, _)| cuts(block));
        self.slot.spare =
            self.slot.spare.map(|(block, at)| (block.above(past), at)).filter(|(block, _)| block.size() > 0);
        self.slot.highest = self.slot.highest.max(past);
        cuts_window || cuts_spare
    }

    pub fn discard(&mut self) {
        self.cut(self.slot.highest);
    }

    /// Drops the blocks and voids every handle. The slot keeps its highest value, so no tag restarts.
    pub(super) fn retire(&mut self, ticket: u64) {
        self.discard();
        (self.slot.ticket, self.slot.want) = (ticket, Want::Nothing);
    }

    pub(super) fn is_awaited(&self, now: Monotonic) -> bool {
        self.slot.awaited_until > now
    }

    /// Whether it has served since eviction last looked. Callers leave no trace but the window's position.
    pub(super) fn has_served(&mut self) -> bool {
        let position = self.window.remaining().after;
        std::mem::replace(&mut self.slot.last_seen, position) != position
    }
}
