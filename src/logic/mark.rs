//! The mark: a durable time ahead of every snowflake ID that this server has issued.

use super::snowflake::BURST;

/// How far ahead of the clock the mark is put, in milliseconds.
pub const LEAD: i64 = 3000;

/// Where to put the mark. Ahead of the clock, IDs move only by borrowing, so a short lead will
/// do there, and restarts in quick succession add little to it.
pub fn target(now: i64, reached: i64) -> i64 {
    (now + LEAD).max(reached + BURST)
}

/// Half of the lead is used up.
pub fn is_due(mark: i64, now: i64, reached: i64) -> bool {
    mark < (now + LEAD / 2).max(reached + BURST / 2)
}

/// The stored form of a mark: a time, with a stamp in the low bits that says who wrote it.
/// The server's mark is stamped with the timeline, a database's copy with the server's identity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamped(pub u64);

const STAMP_BITS: u32 = 19;
const STAMP_MASK: u64 = (1 << STAMP_BITS) - 1;

impl Stamped {
    pub fn new(time: i64, stamp: u64) -> Stamped {
        Stamped((time as u64) << STAMP_BITS | stamp & STAMP_MASK)
    }

    pub fn time(self) -> i64 {
        (self.0 >> STAMP_BITS) as i64
    }

    pub fn is_by(self, stamp: u64) -> bool {
        self.0 & STAMP_MASK == stamp & STAMP_MASK
    }
}

/// Where to resume, and how much of that is a skip. A promotion can lose the last moves of the
/// mark, so a new timeline starts `skip` seconds after the last sign of the old primary's clock.
pub fn resume(stored: Option<Stamped>, timeline: u32, last_replayed: i64, skip: u32) -> (i64, i64) {
    let stored = stored.unwrap_or(Stamped::new(0, 1));
    if stored.is_by(timeline.into()) || skip == 0 {
        return (stored.time(), 0);
    }
    let skipped = i64::from(skip) * 1000;
    (stored.time().max(last_replayed) + skipped, skipped)
}
