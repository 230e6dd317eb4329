//! The table of cached tags. A slot pairs a window with the spare block that will follow it.
//! Everything here runs under one lock; times are monotonic milliseconds.

use super::block::{self, Block};
use super::name::Name;
use super::protocol::Request;
use super::window::{Taken, Window};

/// A slot is not evicted this soon after a caller waited on it, or the caller might never be served.
const AWAITED_FOR: u64 = 500;

/// One incarnation of a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub source: Source,
    pub tag: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A counter in a database of this server. Recreating either changes its OID.
    Counter { database: u32, sequence: u32 },
    /// The allocator, whose tags all databases of a member share.
    Allocator,
}

impl Key {
    pub fn at_allocator(tag: Name) -> Key {
        Key { source: Source::Allocator, tag }
    }
}

/// A caller's claim on a slot. It stops working when the slot changes hands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handle {
    pub index: usize,
    pub ticket: u64,
}

/// The state of a request to the allocator for the next block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Want {
    Nothing,
    Due {
        at: u64,
    },
    Sent,
    /// The next caller with nothing left asks for itself, and so gets the allocator's reason.
    Refused,
}

#[derive(Debug, PartialEq)]
pub enum Draw {
    Value(Taken),
    /// The spare block is granted, and waits for its WAL record to be durable.
    Undurable,
    Dry,
}

pub struct Slot {
    pub key: Key,
    pub want: Want,
    /// The highest value known to be granted, or to be in use. No later block may reach down to it.
    pub high: i64,
    /// What idgen last left in the counter. Anything else there is a restore, or a manual change.
    pub counter: Option<i64>,
    pub step: i64,
    pub grants: u64,
    pub waits: u64,
    ticket: u64,
    /// The next block, and the WAL position that must be durable before it is served.
    spare: Option<(Block, u64)>,
    granted_at: u64,
    awaited_until: u64,
    /// Where eviction last saw the window, and the newest ticket when it first saw it there.
    last_seen: (i64, u64),
}

impl Slot {
    fn new(key: Key, ticket: u64) -> Slot {
        Slot {
            key,
            ticket,
            want: Want::Nothing,
            high: 0,
            counter: None,
            step: 0,
            grants: 0,
            waits: 0,
            spare: None,
            granted_at: 0,
            awaited_until: 0,
            last_seen: (0, ticket),
        }
    }
}

/// A slot with its window.
pub struct Buffer<'a> {
    pub slot: &'a mut Slot,
    window: &'a Window,
}

impl Buffer<'_> {
    pub fn draw(&mut self, durable: u64, now: u64) -> Draw {
        loop {
            if let Some(taken) = self.window.take(self.slot.ticket) {
                self.slot.awaited_until = 0;
                return Draw::Value(taken);
            }
            match self.slot.spare.take_if(|&mut (_, position)| position <= durable) {
                Some((block, _)) => self.window.install(self.slot.ticket, block),
                None => break,
            };
        }
        // Resets the cursor, which callers would otherwise keep pushing all through an outage.
        self.window.install(self.slot.ticket, Block::default());
        self.slot.awaited_until = now + AWAITED_FOR;
        if self.has_spare() { Draw::Undurable } else { Draw::Dry }
    }

    pub fn has_spare(&self) -> bool {
        self.slot.spare.is_some()
    }

    pub fn values_left(&self) -> i64 {
        self.window.remaining().size() + self.slot.spare.map_or(0, |(block, _)| block.size())
    }

    pub fn wanted_step(&self, now: u64) -> i64 {
        block::adapt(self.slot.step, now.saturating_sub(self.slot.granted_at))
    }

    /// Has the worker fetch the next block from the allocator.
    pub fn ask(&mut self, now: u64) {
        if self.slot.want == Want::Nothing && !self.has_spare() {
            self.slot.want = Want::Due { at: now };
        }
    }

    pub fn ask_again(&mut self, at: u64) {
        if self.slot.want == Want::Sent {
            self.slot.want = Want::Due { at };
        }
    }

    pub fn request(&self, now: u64) -> Request {
        Request::Grant { tag: self.slot.key.tag, step: self.wanted_step(now), floor: self.slot.high }
    }

    /// Drops the cached blocks unless the counter stands where idgen left it.
    pub fn observe(&mut self, counter: Option<i64>) {
        if std::mem::replace(&mut self.slot.counter, counter) != counter {
            self.discard();
        }
    }

    /// Queues a block. One that was overtaken on its way here is cut or dropped, to keep the order.
    pub fn offer(&mut self, block: Block, position: u64, now: u64) {
        let fresh = block.above(self.slot.high);
        if !self.has_spare() && fresh.size() > 0 {
            self.slot.spare = Some((fresh, position));
        }
        self.slot.high = self.slot.high.max(block.last);
        (self.slot.step, self.slot.granted_at, self.slot.want) = (block.size(), now, Want::Nothing);
        self.slot.grants += 1;
    }

    /// Gives up every cached value that does not exceed `floor`, and says whether there was any.
    pub fn raise(&mut self, floor: i64) -> bool {
        let cuts = |block: Block| block.above(floor) != block;
        let cuts_window = cuts(self.window.remaining());
        if cuts_window {
            let rest = self.window.install(self.slot.ticket, Block::default());
            self.window.install(self.slot.ticket, rest.above(floor));
        }
        let cuts_spare = self.slot.spare.is_some_and(|(block, _)| cuts(block));
        self.slot.spare =
            self.slot.spare.map(|(block, at)| (block.above(floor), at)).filter(|(block, _)| block.size() > 0);
        self.slot.high = self.slot.high.max(floor);
        cuts_window || cuts_spare
    }

    pub fn discard(&mut self) {
        self.raise(self.slot.high);
    }
}

pub struct Table<'a> {
    slots: &'a mut [Option<Slot>],
    windows: &'a [Window],
    last_ticket: u64,
}

impl<'a> Table<'a> {
    pub fn new(slots: &'a mut [Option<Slot>], windows: &'a [Window]) -> Self {
        Table { slots, windows, last_ticket: 0 }
    }

    pub fn get(&mut self, handle: Handle) -> Option<Buffer<'_>> {
        let slot = self.slots[handle.index].as_mut().filter(|slot| slot.ticket == handle.ticket)?;
        Some(Buffer { slot, window: &self.windows[handle.index] })
    }

    /// Slots fill from the front and are never emptied.
    pub fn iter(&mut self) -> impl Iterator<Item = (Handle, Buffer<'_>)> {
        let used = self.slots.iter_mut().map_while(Option::as_mut).zip(self.windows).enumerate();
        used.map(|(index, (slot, window))| (Handle { index, ticket: slot.ticket }, Buffer { slot, window }))
    }

    pub fn find(&mut self, key: &Key) -> Option<(Handle, Buffer<'_>)> {
        self.iter().find(|(_, buffer)| buffer.slot.key == *key)
    }

    /// Finds or makes the slot of `key`. None while callers are waiting on every slot.
    pub fn bind(&mut self, key: &Key, now: u64) -> Option<Handle> {
        if let Some((handle, _)) = self.find(key) {
            return Some(handle);
        }
        let used = self.slots.partition_point(Option::is_some);
        let index = if used < self.slots.len() { used } else { self.victim(now)? };
        self.last_ticket += 1;
        self.slots[index] = Some(Slot::new(*key, self.last_ticket));
        self.windows[index].install(self.last_ticket, Block::default());
        Some(Handle { index, ticket: self.last_ticket })
    }

    /// Drops every block and voids every handle. Slots keep their `high`, so no counter restarts.
    pub fn retire_all(&mut self) {
        let mut ticket = self.last_ticket;
        for (_, mut buffer) in self.iter() {
            ticket += 1;
            buffer.discard();
            (buffer.slot.ticket, buffer.slot.want) = (ticket, Want::Nothing);
        }
        self.last_ticket = ticket;
    }

    /// The slot that has gone the most evictions without serving. Callers leave no trace but the
    /// window's position, so that is what is compared. Tags that never had a block, such as typos, go first.
    fn victim(&mut self, now: u64) -> Option<usize> {
        let eviction = self.last_ticket;
        let candidates = self.iter().filter_map(|(handle, Buffer { slot, window })| {
            let position = window.remaining().after;
            if slot.last_seen.0 != position {
                slot.last_seen = (position, eviction + 1);
            }
            (slot.awaited_until <= now).then_some((slot.high > 0, slot.last_seen.1, handle.index))
        });
        candidates.min().map(|(.., index)| index)
    }
}
