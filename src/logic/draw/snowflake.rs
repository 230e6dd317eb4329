//! The snowflake generator: one word holds the last ID, and only ever rises.

use super::pick::Residue;
use super::word::Word;
use crate::logic::codes::layout::{Layout, Parts};
use crate::logic::time::{Millis, Monotonic, UnixTime};
use std::sync::atomic::AtomicU64;

/// How far a burst may run ahead before the monotonic clock paces it.
pub const BURST: Millis = 1000;

/// No ID has the sign bit, so it can close the generator in the same atomic step that reads it.
const CLOSED: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Logical,
    Wait,
}

/// What a caller knows at the moment of its call.
#[derive(Clone, Copy)]
pub struct Moment {
    /// Already checked against the layout.
    pub now: UnixTime,
    pub monotonic: Monotonic,
    pub random: u32,
}

/// Why there is no ID yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stall {
    /// Closed, or the next ID would lie outside the grant.
    Ungranted,
    /// Under `wait`, the last ID is ahead of the clock, or this millisecond is used up.
    Ahead,
    /// A burst has borrowed all that it may.
    Paced,
}

#[repr(align(64))]
pub struct Generator<W = AtomicU64> {
    last: W,
    /// The first Unix millisecond that is not granted.
    limit: W,
    /// The monotonic millisecond at which all borrowed time is paid back.
    repaid_at: W,
}

impl<W: Word> Generator<W> {
    pub fn closed() -> Self {
        Generator { last: W::holding(CLOSED), limit: W::holding(0), repaid_at: W::holding(0) }
    }

    /// The next ID in `residue`, if it has the same time and node as `earlier`. Grants cover whole
    /// milliseconds, so whatever allowed `earlier` allows this one, unless the generator closed.
    #[inline]
    pub fn next_beside(&self, earlier: u64, max_sequence: u64, residue: Residue) -> Option<u64> {
        let end = earlier | max_sequence;
        let mut last = self.last.get();
        while last < end {
            let next = Some(residue.first_from(last + 1)).filter(|&next| next <= end)?;
            match self.last.replace(last, next) {
                Ok(_) => return Some(next),
                Err(seen) => last = seen,
            }
        }
        None
    }

    /// A millisecond must have room for `residue`.
    pub fn next(&self, layout: Layout, policy: Policy, residue: Residue, at: Moment) -> Result<u64, Stall> {
        loop {
            let word = self.last.get();
            if word & CLOSED != 0 {
                return Err(Stall::Ungranted);
            }
            let last = layout.unpack(word);
            let next = successor(layout, policy, residue, last, at)?;
            let borrows = next.time > at.now.max(last.time);
            if borrows && Monotonic(self.repaid_at.get() as i64) >= at.monotonic + BURST {
                return Err(Stall::Paced);
            }
            // Read after the word: a limit of a later grant comes with a changed word.
            if next.time >= UnixTime(self.limit.get() as i64) {
                return Err(Stall::Ungranted);
            }
            let id = layout.pack(next);
            if self.last.replace(word, id).is_ok() {
                if borrows {
                    self.repaid_at.modify(|repaid_at| repaid_at.max(at.monotonic.0 as u64) + 1);
                }
                return Ok(id);
            }
        }
    }

    /// The time of the last ID.
    pub fn reached(&self, layout: Layout) -> UnixTime {
        layout.unpack(self.last()).time
    }

    /// No ID so far exceeds it, and every later one does. It is 0 before the first `open`.
    pub fn last(&self) -> u64 {
        self.last.get() & !CLOSED
    }

    /// Stops issuing, and returns a time that no ID of the old grant will ever exceed.
    pub fn close(&self, layout: Layout) -> UnixTime {
        layout.unpack(self.last.modify(|word| word | CLOSED) & !CLOSED).time
    }

    /// Starts a closed generator on `node`, with nothing granted until `extend`. The word moves to
    /// a later millisecond, so a caller that paused under the old grant fails its swap.
    /// Returns that millisecond.
    pub fn open(&self, layout: Layout, node: u32, from: UnixTime) -> UnixTime {
        self.limit.set(0);
        let start = |word: u64| from.max(layout.unpack(word & !CLOSED).time + 1);
        start(self.last.modify(|word| match start(word) {
            time if time < layout.end() => layout.pack(Parts { time, node, sequence: 0 }),
            _ => spent(layout, word),
        }))
    }

    pub fn extend(&self, layout: Layout, until: UnixTime) {
        self.limit.set(until.min(layout.end()).0.max(0) as u64);
    }

    /// Makes every later ID exceed all IDs from before `time`. Returns whether that moved anything.
    pub fn skip_to(&self, layout: Layout, time: UnixTime) -> bool {
        let parts = |word| layout.unpack(word & !CLOSED);
        let before = self.last.modify(|word| match parts(word) {
            last if last.time >= time => word,
            _ if time >= layout.end() => spent(layout, word),
            last => word & CLOSED | layout.pack(Parts { time, sequence: 0, ..last }),
        });
        parts(before).time < time
    }
}

/// The word that has no successor.
fn spent(layout: Layout, word: u64) -> u64 {
    word & CLOSED
        | layout.pack(Parts { time: layout.end() - 1, node: layout.max_node(), sequence: layout.max_sequence() })
}

fn successor(layout: Layout, policy: Policy, residue: Residue, last: Parts, at: Moment) -> Result<Parts, Stall> {
    let first_in = |time: UnixTime, sequence: u32| {
        let start = layout.pack(Parts { time, sequence: 0, ..last });
        let sequence = residue.first_from(start + u64::from(sequence)) - start;
        (sequence <= layout.max_sequence().into()).then_some(Parts { time, sequence: sequence as u32, ..last })
    };
    let lowest_in = |time| first_in(time, 0).expect("a millisecond has room for every residue");
    let beside = first_in(last.time, last.sequence + 1);
    if at.now > last.time {
        // A random start spreads a quiet table over `id % n`; a busy one needs the whole range.
        let is_busy = beside.is_none() && at.now == last.time + 1;
        let spread = first_in(at.now, at.random & layout.max_sequence()).filter(|_| !is_busy);
        Ok(spread.unwrap_or_else(|| lowest_in(at.now)))
    } else if policy == Policy::Wait && (at.now < last.time || beside.is_none()) {
        Err(Stall::Ahead)
    } else {
        // While the clock is behind no millisecond starts, so small random strides do the spreading.
        let sequence = last.sequence + if at.now < last.time { 1 + (at.random & 1) } else { 1 };
        let carried = || first_in(last.time + 1, sequence.saturating_sub(layout.max_sequence() + 1));
        Ok(first_in(last.time, sequence).or_else(carried).unwrap_or_else(|| lowest_in(last.time + 1)))
    }
}
