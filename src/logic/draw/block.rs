//! Blocks of a segment, and how large the next one should be.

use crate::logic::error::{Error, Result};
use crate::logic::time::Millis;
use serde::{Deserialize, Serialize};

/// Leaves three quarters of a window's offset for callers that overshoot the block.
pub const MAX_STEP: i64 = 1_000_000_000;
/// One call may take this many of the largest blocks, which is half of what a failover skips.
pub const MOST_BLOCKS: i64 = 32;
/// A block that goes faster than this doubles the step.
const BUSY: Millis = 60_000;
/// Each span this long between grants halves it.
const IDLE: Millis = 300_000;
/// A scope's blocks grow once this many grants in a row have each come this soon after the last.
const STREAK: u8 = 16;
pub const QUICK: Millis = 500;

/// The values above `after`, up to and including `last`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub after: i64,
    pub last: i64,
}

impl Block {
    /// None at the end of bigint.
    pub fn following(after: i64, step: i64) -> Option<Block> {
        (after < i64::MAX).then(|| Block { after, last: after.saturating_add(step) })
    }

    pub fn size(self) -> i64 {
        self.last - self.after
    }

    /// Both as one block if they touch and one block can hold them, and otherwise `next` alone.
    pub fn followed_by(self, next: Block) -> Block {
        let both = Block { after: self.after, last: next.last };
        if self.last == next.after && both.size() <= MAX_STEP { both } else { next }
    }

    /// The part that exceeds `floor`, perhaps empty.
    pub fn above(self, floor: i64) -> Block {
        Block { after: floor.clamp(self.after, self.last), last: self.last }
    }
}

/// A tag's smallest and largest block.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub step: i64,
    pub max_step: i64,
}

/// Those of `segment_create`, whose declaration has to repeat them.
impl Default for Steps {
    fn default() -> Steps {
        Steps { step: 1000, max_step: 1_000_000 }
    }
}

impl Steps {
    /// The largest blocks that suit keys up to `room`: a restart abandons two of them, and a failover
    /// skips about a hundred. None if any will do.
    pub fn fitting(room: i64, increment: i64) -> Option<Steps> {
        let max_step = (room <= i32::MAX.into()).then(|| (room / 10_000).clamp(4, 10_000).max(increment))?;
        Some(Steps { step: max_step.min(Steps::default().step), max_step })
    }

    /// The usual ones, for a sequence that takes this many values at a time.
    pub fn for_increment(increment: i64) -> Steps {
        Steps { max_step: Steps::default().max_step.max(increment), ..Steps::default() }
    }

    /// Where the narrowest key ends that these steps fit, and that has room above `value`.
    pub fn narrowest_room(self, value: i64) -> i64 {
        let fits =
            |&room: &i64| value < room && Steps::fitting(room, 1).is_some_and(|fit| self.max_step <= fit.max_step);
        [i16::MAX.into(), i32::MAX.into()].into_iter().find(fits).unwrap_or(i64::MAX)
    }

    /// The most values that one call may take.
    pub fn longest_run(self) -> i64 {
        (MOST_BLOCKS * self.max_step).min(MAX_STEP)
    }

    pub fn new(step: i64, max_step: i64) -> Result<Steps> {
        Error::check_range("step", step, 1, MAX_STEP)?;
        Error::check_range("max_step", max_step, step, MAX_STEP)?;
        Ok(Steps { step, max_step })
    }

    /// For the scopes of a tag with these steps.
    pub fn of_scope(self) -> Steps {
        Steps { step: 1, ..self }
    }

    pub fn allow(self, wanted: i64) -> i64 {
        wanted.clamp(self.step, self.max_step)
    }
}

/// The size to ask for, `elapsed` after a block of size `previous` was granted.
pub fn adapt(previous: i64, elapsed: Millis) -> i64 {
    if elapsed < BUSY { previous * 2 } else { previous >> (elapsed / IDLE).min(63) }
}

/// The same for a scope, where a gap matters more. Its blocks last a second at most.
pub fn adapt_scope(previous: i64, elapsed: Millis, streak: u8) -> i64 {
    let is_busy = elapsed < QUICK && (previous > 1 || streak >= STREAK);
    if is_busy { previous * 2 } else { previous >> (elapsed / (2 * QUICK)).min(63) }
}
