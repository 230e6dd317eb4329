//! The mark: a durable time ahead of every snowflake ID that this server has issued.

use crate::logic::time::{Millis, Monotonic, UnixTime};

/// How far ahead of the clock the mark is put.
pub const LEAD: Millis = 3000;
/// How far it is put ahead of IDs that are themselves ahead of the clock. Those move only by
/// borrowing, so this can be short, and restarts in quick succession add little lead.
pub const STRIDE: Millis = 250;

/// For how long after the last ID the mark is kept ahead, so that the next one need not wait for it.
const WARM: Millis = 300_000;

/// The clock as a caller last read it, and when the worker noticed.
#[derive(Clone, Copy, Default)]
pub struct LastUse {
    pub clock: UnixTime,
    pub noticed_at: Monotonic,
}

impl LastUse {
    /// False once the clock has stepped, since only callers may take the mark along with that.
    pub fn is_warm(self, now: UnixTime, monotonic: Monotonic) -> bool {
        let elapsed = monotonic - self.noticed_at;
        elapsed < WARM && (now - self.clock - elapsed).abs() < LEAD
    }
}

pub fn target(now: UnixTime, reached: UnixTime) -> UnixTime {
    (now + LEAD).max(reached + STRIDE)
}

/// Half of the lead is used up.
pub fn is_due(mark: UnixTime, now: UnixTime, reached: UnixTime) -> bool {
    mark < (now + LEAD / 2).max(reached + STRIDE / 2)
}

/// The stored form of a mark: a time, with a stamp in the low bits that says who wrote it.
/// The server's mark is stamped with the timeline, a database's copy with the server's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamped(pub u64);

const STAMP_BITS: u32 = 19;
const STAMP_MASK: u64 = (1 << STAMP_BITS) - 1;
const STOP: u64 = 1 << (STAMP_BITS - 1);

impl Stamped {
    pub fn new(time: UnixTime, stamp: u64) -> Stamped {
        Stamped((time.0 as u64) << STAMP_BITS | stamp & STAMP_MASK)
    }

    pub fn time(self) -> UnixTime {
        UnixTime((self.0 >> STAMP_BITS) as i64)
    }

    /// The server's next mark, which says whether it has stopped: see `history::SWITCHOVER`.
    pub fn next(self, timeline: u32, is_stop: bool) -> Stamped {
        Stamped::new(self.time() + 1, u64::from(timeline) & !STOP | if is_stop { STOP } else { 0 })
    }

    pub fn is_stop(self) -> bool {
        self.0 & STOP != 0
    }

    pub fn is_of_timeline(self, timeline: u32) -> bool {
        Stamped(self.0 | STOP).is_by(u64::from(timeline) | STOP)
    }

    pub fn is_stop_of(self, timeline: u32) -> bool {
        self.is_stop() && self.is_of_timeline(timeline)
    }

    pub fn is_by(self, stamp: u64) -> bool {
        self.0 & STAMP_MASK == stamp & STAMP_MASK
    }
}
