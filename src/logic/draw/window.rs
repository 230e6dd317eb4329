//! The block that a tag is serving. Callers take from it with one atomic step and no lock.

use super::block::Block;
use super::pick::Pick;
use super::word::Word;
use std::sync::atomic::AtomicU64;

const OFFSET_BITS: u32 = 32;
const OFFSET_MASK: u64 = (1 << OFFSET_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taken {
    /// The first of a run.
    pub value: i64,
    /// This completes the first tenth of its block, so the next block is due.
    pub prefetch: bool,
}

/// A sequence lock, in which the cursor carries the generation of the block that it counts in.
#[repr(align(64))]
pub struct Window<W = AtomicU64> {
    cursor: W,
    generation: W,
    /// Says which tag the block belongs to, since a window passes from tag to tag.
    ticket: W,
    after: W,
    size: W,
}

impl<W: Word> Window<W> {
    pub fn empty() -> Self {
        let zero = || W::holding(0);
        Window { cursor: zero(), generation: zero(), ticket: zero(), after: zero(), size: zero() }
    }

    /// None if the rest of the block cannot serve `pick`.
    #[inline]
    pub fn take(&self, ticket: u64, pick: Pick) -> Option<Taken> {
        if pick == Pick::Next { self.add(ticket) } else { self.swap(ticket, pick) }
    }

    #[inline]
    fn add(&self, ticket: u64) -> Option<Taken> {
        let cursor = self.cursor.increment();
        let (owner, after, size) = (self.ticket.get(), self.after.get(), self.size.get());
        // Read last. A caller that paused above must not apply its offset to a later block.
        let same_block = self.generation.get() == cursor >> OFFSET_BITS;
        let offset = cursor & OFFSET_MASK;
        (same_block && owner == ticket && offset < size)
            .then(|| Taken { value: (after + offset + 1) as i64, prefetch: offset == size / 10 })
    }

    #[inline]
    fn swap(&self, ticket: u64, pick: Pick) -> Option<Taken> {
        loop {
            let cursor = self.cursor.get();
            let (owner, after, size) = (self.ticket.get(), self.after.get(), self.size.get());
            let offset = cursor & OFFSET_MASK;
            if self.generation.get() != cursor >> OFFSET_BITS || owner != ticket || offset >= size {
                return None;
            }
            let (first, last) = pick.among(after + offset);
            let end = Some(last - after).filter(|&end| end <= size)?;
            if self.cursor.replace(cursor, cursor - offset + end).is_ok() {
                return Some(Taken { value: first as i64, prefetch: (offset..end).contains(&(size / 10)) });
            }
        }
    }

    /// Starts serving `block`, and returns the part of the old one that nobody took or will take.
    /// One process at a time may call this.
    pub fn install(&self, ticket: u64, block: Block) -> Block {
        self.start(ticket, block, 0)
    }

    /// Carries on where `other` has got to. The block that it replaces must be empty.
    pub fn resume(&self, ticket: u64, other: &Window<impl Word>) {
        self.start(ticket, other.block(), other.cursor.get() & OFFSET_MASK);
    }

    fn start(&self, ticket: u64, block: Block, offset: u64) -> Block {
        let old = self.block();
        let generation = (self.generation.get() + 1) & OFFSET_MASK;
        self.generation.set(generation);
        self.ticket.set(ticket);
        self.after.set(block.after as u64);
        self.size.set(block.size() as u64);
        untaken(old, self.cursor.exchange(generation << OFFSET_BITS | offset))
    }

    /// What is left. Must not run beside `install`.
    pub fn remaining(&self) -> Block {
        untaken(self.block(), self.cursor.get())
    }

    fn block(&self) -> Block {
        let after = self.after.get() as i64;
        Block { after, last: after + self.size.get() as i64 }
    }
}

fn untaken(block: Block, cursor: u64) -> Block {
    block.above(block.after.saturating_add((cursor & OFFSET_MASK) as i64))
}
