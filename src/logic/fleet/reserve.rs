//! A row of `idgen.reserves`: how much of a tag this server has used lately, and on a member the
//! granted values that it has yet to hand to callers.
//!
//! Invariant: values leave a reserve in rising order, and durably, before any of them is issued. They
//! belong to one `Owner`, so a copy of the row gives its new server nothing.

use crate::logic::draw::block::{Block, Steps};
use crate::logic::time::{Millis, UnixTime};

/// Use is counted in this many parts of `idgen.reserve`, and in the part that is under way.
const PARTS: usize = 4;
/// A reserve is topped up by a quarter at least, so a full one has about five.
const RANGES: usize = 8;
/// No server holds, or skips, more than this share of what is left of a key.
const SHARE: i64 = 256;
/// A rate is taken over at least this long.
const SHORTEST_USE: Millis = 60_000;

/// Two random numbers in a member's seat. A row counts only as far as it has the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Owner {
    /// A server that goes on in another's place keeps this, since it gets that one's callers.
    pub of_use: i64,
    pub of_values: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reserve {
    owner: Owner,
    /// The latest part first, and when that began.
    used: [i64; PARTS + 1],
    since: UnixTime,
    /// In order. The empty ones come last.
    ranges: [Block; RANGES],
    /// At an allocator: its uptime when it last promised a long grant.
    pub promised_at: Millis,
}

impl Reserve {
    pub const COLUMNS: usize = 5 + PARTS + 2 * RANGES;

    /// What `owner` may count on at `now`, for a reserve that is to last for `period`.
    pub fn of(mut self, owner: Owner, now: UnixTime, period: Millis) -> Reserve {
        if self.owner != owner {
            self.ranges = Default::default();
        }
        if self.owner.of_use != owner.of_use {
            self.used = Default::default();
        }
        let part = part(period);
        let passed = ((now - self.since) / part).clamp(0, self.used.len() as i64);
        self.used.rotate_right(passed as usize);
        self.used[..passed as usize].fill(0);
        let since = if self.used() == 0 { now } else { self.since + passed * part };
        Reserve { owner, since, ..self }
    }

    /// The same for an allocator's own server, which has no seat to name an owner.
    pub fn of_allocator(self, now: UnixTime, period: Millis) -> Reserve {
        self.of(Owner::default(), now, period)
    }

    /// In the last period, and up to a quarter of one before it.
    pub fn used(&self) -> i64 {
        self.used.iter().copied().fold(0, i64::saturating_add)
    }

    pub fn note_use(&mut self, count: i64) {
        self.used[0] = self.used[0].saturating_add(count);
    }

    pub fn held(&self) -> i64 {
        self.ranges.iter().map(|range| range.size()).sum()
    }

    /// How much to hold, or 0 while there is no place for another range.
    pub fn wanted(&self, steps: Steps) -> i64 {
        if self.ranges[RANGES - 1].size() > 0 { 0 } else { self.used().max(steps.step) }
    }

    /// A range that is out of order, or finds no place, is a gap.
    pub fn add(&mut self, block: Block) {
        let count = self.ranges.iter().take_while(|range| range.size() > 0).count();
        match self.ranges[..count].last_mut() {
            Some(last) if last.last == block.after => last.last = block.last,
            Some(last) if last.last > block.after => {}
            _ => self.ranges.get_mut(count).into_iter().for_each(|place| *place = block),
        }
    }

    /// Gives up the values that do not exceed `past`.
    pub fn cut(&mut self, past: i64) {
        let ranges = std::mem::take(&mut self.ranges).map(|range| range.above(past));
        ranges.into_iter().filter(|range| range.size() > 0).for_each(|range| self.add(range));
    }

    /// The lowest `size` values, or at least `least`, in one block. Shorter ranges before it are given up.
    pub fn take(&mut self, size: i64, least: i64) -> Option<Block> {
        let range = self.ranges.into_iter().find(|range| range.size() >= least.max(1))?;
        let block = Block { after: range.after, last: range.after + range.size().min(size.max(least)) };
        self.cut(block.last);
        self.note_use(block.size());
        Some(block)
    }

    /// How long `left` values last at the recent rate. `unused` is what was taken, and has not been issued.
    pub fn lasts(&self, left: i64, unused: i64, now: UnixTime, period: Millis) -> Option<Millis> {
        let oldest = self.used.iter().rposition(|&used| used > 0)?;
        let span = (now - self.since + oldest as i64 * part(period)).max(SHORTEST_USE.min(period));
        let used = Some(self.used() - unused).filter(|&used| used > 0)?;
        Some((i128::from(left) * i128::from(span) / i128::from(used)).try_into().unwrap_or(Millis::MAX))
    }

    /// In the order of the table's columns.
    pub fn to_columns(self) -> [i64; Reserve::COLUMNS] {
        let head = [self.owner.of_use, self.owner.of_values, self.promised_at, self.since.0];
        let ranges = self.ranges.into_iter().flat_map(|range| [range.after, range.last]);
        let mut columns = head.into_iter().chain(self.used).chain(ranges);
        std::array::from_fn(|_| columns.next().expect("as many as there are columns"))
    }

    pub fn from_columns(columns: [i64; Reserve::COLUMNS]) -> Reserve {
        let [of_use, of_values, promised_at, since, rest @ ..] = columns;
        let (used, ranges) = rest.split_at(PARTS + 1);
        Reserve {
            owner: Owner { of_use, of_values },
            used: std::array::from_fn(|i| used[i]),
            since: UnixTime(since),
            ranges: std::array::from_fn(|i| Block { after: ranges[2 * i], last: ranges[2 * i + 1] }),
            promised_at,
        }
    }
}

fn part(period: Millis) -> Millis {
    (period / PARTS as i64).max(1)
}

/// The most that one server may claim of a key that has got to `value`, and ends at `limit`.
pub fn share(value: i64, limit: i64) -> i64 {
    limit.saturating_sub(value).max(0) / SHARE
}

/// What to grant a member that holds `held` values, wants `wanted`, and may have `most`.
pub fn shortfall(held: i64, wanted: i64, most: i64, steps: Steps) -> i64 {
    if held >= wanted.min(most - most / 5) {
        return 0;
    }
    // Whole steps, so that each server's values still begin at a round number.
    let size = (wanted.saturating_add(wanted / 4) - held) / steps.step * steps.step;
    size.max(steps.step).max(wanted - held).min(most - held)
}
