//! The table of cached tags: a hash table with clock eviction, in memory that never grows. Finding
//! a slot and evicting one take constant time. Everything here runs under one lock.

use super::block::Block;
use super::slot::{Buffer, Slot, SlotKey};
use super::window::Window;
use crate::logic::time::Monotonic;
use foldhash::fast::FixedState;
use std::hash::BuildHasher;

/// How many slots in use an eviction passes over before it takes one anyway.
const SECOND_CHANCES: usize = 32;

/// A caller's claim on a slot. It stops working when the slot changes hands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handle {
    pub index: usize,
    pub ticket: u64,
}

/// The two halves of a chained hash table, for one index.
#[derive(Clone, Copy, Default)]
pub struct Chain {
    /// The first slot whose key hashes to this index.
    first: Option<u32>,
    /// The slot that follows this one in its chain.
    next: Option<u32>,
}

pub struct Slots<'a> {
    slots: &'a mut [Option<Slot>],
    chains: &'a mut [Chain],
    windows: &'a [Window],
    /// Slots fill from the front and are never emptied.
    used: usize,
    hand: usize,
    last_ticket: u64,
}

impl<'a> Slots<'a> {
    /// The three are of one length.
    pub fn new(slots: &'a mut [Option<Slot>], chains: &'a mut [Chain], windows: &'a [Window]) -> Self {
        Slots { slots, chains, windows, used: 0, hand: 0, last_ticket: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn get(&mut self, handle: Handle) -> Option<Buffer<'_>> {
        let slot = self.slots[handle.index].as_mut().filter(|slot| slot.ticket() == handle.ticket)?;
        Some(Buffer::new(slot, &self.windows[handle.index]))
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (Handle, Buffer<'_>)> {
        let used = self.slots.iter_mut().map_while(Option::as_mut).zip(self.windows).enumerate();
        used.map(|(index, (slot, window))| (Handle { index, ticket: slot.ticket() }, Buffer::new(slot, window)))
    }

    pub fn find(&self, key: &SlotKey) -> Option<Handle> {
        let index = self.chain(self.bucket(key)).find(|&index| self.slot(index).key() == key)?;
        Some(Handle { index, ticket: self.slot(index).ticket() })
    }

    /// Finds or makes the slot of `key`. None while callers are waiting on every slot.
    pub fn bind(&mut self, key: &SlotKey, now: Monotonic) -> Option<Handle> {
        if let Some(handle) = self.find(key) {
            return Some(handle);
        }
        let index = if self.used < self.slots.len() { self.used } else { self.evict(now)? };
        self.used = self.used.max(index + 1);
        self.last_ticket += 1;
        self.slots[index] = Some(Slot::new(*key, self.last_ticket));
        self.windows[index].install(self.last_ticket, Block::default());
        let bucket = self.bucket(key);
        self.chains[index].next = self.chains[bucket].first.replace(index as u32);
        Some(Handle { index, ticket: self.last_ticket })
    }

    /// Drops the blocks of the chosen slots, and voids their handles.
    pub fn retire(&mut self, is_chosen: impl Fn(&SlotKey) -> bool) {
        let mut ticket = self.last_ticket;
        for (_, mut buffer) in self.iter().filter(|(_, buffer)| is_chosen(buffer.key())) {
            ticket += 1;
            buffer.retire(ticket);
        }
        self.last_ticket = ticket;
    }

    fn evict(&mut self, now: Monotonic) -> Option<usize> {
        let index = self.empty_scope(now).or_else(|| self.least_used(now))?;
        let (bucket, next) = (self.bucket(self.slot(index).key()), self.chains[index].next);
        let before = self.chain(bucket).take_while(|&other| other != index).last();
        match before {
            Some(before) => self.chains[before].next = next,
            None => self.chains[bucket].first = next,
        }
        Some(index)
    }

    /// Evicting one costs no gap, so any number of quiet scopes leave the tags their slots.
    fn empty_scope(&mut self, now: Monotonic) -> Option<usize> {
        let (hand, used) = (self.hand, self.used);
        let index = (hand..hand + SECOND_CHANCES.min(used)).map(|index| index % used).find(|&index| {
            let buffer = self.slots[index].as_mut().map(|slot| Buffer::new(slot, &self.windows[index]));
            buffer.is_some_and(|buffer| {
                buffer.statistics().values_left == 0 && buffer.key().is_scope() && !buffer.is_awaited(now)
            })
        })?;
        self.hand = (index + 1) % used;
        Some(index)
    }

    fn least_used(&mut self, now: Monotonic) -> Option<usize> {
        let mut chances = SECOND_CHANCES;
        (0..2 * self.used).find_map(|_| {
            let index = self.hand;
            self.hand = (index + 1) % self.used;
            let mut buffer = Buffer::new(self.slots[index].as_mut()?, &self.windows[index]);
            if buffer.is_awaited(now) {
                return None;
            }
            let is_spared = buffer.has_served() && chances > 0;
            chances -= usize::from(is_spared);
            (!is_spared).then_some(index)
        })
    }

    fn bucket(&self, key: &SlotKey) -> usize {
        FixedState::default().hash_one(key) as usize % self.chains.len()
    }

    fn chain(&self, bucket: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.chains[bucket].first, |&index| self.chains[index as usize].next)
            .map(|index| index as usize)
    }

    fn slot(&self, index: usize) -> &Slot {
        self.slots[index].as_ref().expect("chains hold only slots in use")
    }
}
