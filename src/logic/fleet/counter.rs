//! A row of `idgen.counters`, and the decisions that move it.
//!
//! Invariant: no value above a settled row's `value` was ever issued or is held, and no grant or advance takes
//! it past `ceiling`. A stored row may still owe a skip for history that the database has lost.

use super::record::{Record, Skips, Standing};
use crate::logic::draw::block::{Block, Steps};
use crate::logic::time::Lsn;

/// What a switchover skips, in blocks of the size last used.
const SWITCHOVER_BLOCKS: i64 = 4;
/// How far a ceiling is put ahead, in largest blocks. A failover with no member up still leaves some.
pub const ROOM: i64 = 192;
/// A ceiling is raised once less than this is left.
const LEAST_ROOM: i64 = 160;

/// The tenure of a counter that came by logical replication, or that nobody has set.
pub const STALE: i64 = -1;
/// The tenure of a row in which a member remembers its allocator's counter.
pub const REMEMBERED: i64 = -2;
/// The tenure of a counter whose columns a subscription has come to fill.
pub const SUBSCRIBED: i64 = -3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CounterRow {
    /// Random. A tag that is dropped and starts afresh gets another.
    pub incarnation: i64,
    /// The row grants nothing unless this is its database's tenure.
    pub tenure: i64,
    /// The database's skips that `value` includes.
    pub paid: Skips,
    pub value: i64,
    /// Cached values up to here were given up by an advance or a drop.
    pub cut: i64,
    /// A tag's new scopes start above this.
    pub floor: i64,
    /// Of the last block that was granted without restraint.
    pub size: i64,
    /// How much was granted under restraint since then.
    pub spent: i64,
    /// Where the WAL stood when the row last had news for members.
    pub moved: Lsn,
    /// The tag was made for a sequence, so restarting that may restart it.
    pub is_for_sequence: bool,
    /// A member has saved this.
    pub ceiling: i64,
    /// The ceiling that members are told. It is 0 until the database serves any.
    pub offered: i64,
    /// What a failover skips besides, for long grants that it may have lost.
    pub promised: i64,
    /// A tag's scopes resume from this, since those that stood below it are deleted.
    pub buried: i64,
    /// Its tag's, when the row was last saved. 0 before that.
    pub max_step: i64,
}

impl CounterRow {
    pub const COLUMNS: usize = 18;

    pub fn new(value: i64, record: &Record, incarnation: i64) -> CounterRow {
        CounterRow { incarnation, tenure: record.tenure, paid: record.skips, value, ..CounterRow::default() }
    }

    pub fn is_live(&self, record: &Record) -> bool {
        self.tenure == record.tenure
    }

    /// With every skip paid. Members are told of the result before it is stored, so it rests on
    /// nothing but the row, the steps and the record.
    pub fn settled(mut self, steps: Steps, record: &Record) -> CounterRow {
        if self.tenure == REMEMBERED {
            return self;
        }
        let has_ceiling = record.standing == Standing::Allocator;
        // A line's first ceiling needs nobody's word: any recovery that knows the line assumes it.
        if has_ceiling && self.offered == 0 {
            self.offer_room(steps);
            self.ceiling = self.offered;
        }
        let (total, paid) = (record.skips, self.paid);
        if total.recoveries != paid.recoveries {
            self.value = self.value.max(self.offered);
        }
        // A row that is ahead of the record came without its own, and has paid none of this one's.
        let owed = |total: i64, paid: i64| i128::from(if paid > total { total } else { total - paid });
        let switched = owed(total.switchovers, paid.switchovers) * i128::from(self.margin(steps));
        let promised = if total.lost == paid.lost { 0 } else { std::mem::take(&mut self.promised) };
        let before = i128::from(self.value) + switched + i128::from(promised);
        let skipped = |max_step: i64| {
            i64::try_from(before + owed(total.lost, paid.lost) * i128::from(max_step) / 1000).unwrap_or(i64::MAX)
        };
        self.value = skipped(steps.max_step.max(self.max_step));
        // After a loss, members learn every line anew. The offer that they save must not change with the tag's steps.
        if has_ceiling && (total.lost, total.recoveries) != (paid.lost, paid.recoveries) {
            let max_step = if self.max_step > 0 { self.max_step } else { steps.max_step };
            self.offer_above(skipped(max_step), Steps { max_step, ..steps });
            self.moved = Lsn(0);
        }
        if total != paid {
            (self.paid, self.spent) = (total, 0);
        }
        self
    }

    /// Steps back over values that were granted last, and that nobody has taken or will. In a fleet, they stay a gap.
    pub fn take_back(&mut self, unused: Block, record: &Record) {
        if record.standing == Standing::Alone && self.is_live(record) && unused.size() > 0 && unused.last == self.value
        {
            self.value = unused.above(self.cut).after;
        }
    }

    /// Offers a ceiling that is well above `past`.
    pub fn offer_above(&mut self, past: i64, steps: Steps) {
        self.offered = self.offered.max(past.saturating_add(ROOM * steps.max_step));
    }

    pub fn offer_room(&mut self, steps: Steps) {
        self.offer_above(self.value, steps);
    }

    /// Whether it is time to offer more, on a server that wants `reserve` values of room for itself. One offer
    /// waits for the last to be saved, or a busy line's never would be.
    pub fn wants_room(&self, steps: Steps, reserve: i64) -> bool {
        let is_low = self.offered - self.value < reserve.max(LEAST_ROOM * steps.max_step);
        is_low && (self.ceiling == self.offered || self.offered <= self.value)
    }

    /// Members should hear of the offer at once, or its callers may have to wait.
    pub fn is_urgent(&self, steps: Steps) -> bool {
        self.ceiling < self.offered && self.ceiling - self.value < LEAST_ROOM * 7 / 8 * steps.max_step
    }

    /// For smaller blocks, which are for narrow keys. The old ceiling would cost those too much in a recovery.
    pub fn lower_ceiling(&mut self, steps: Steps) {
        self.offered = self.offered.min(self.value.saturating_add(ROOM * steps.max_step));
        self.ceiling = self.ceiling.min(self.offered);
    }

    /// How much more a restrained primary may use up: what a switchover would skip.
    pub fn allowance(&self, steps: Steps) -> i64 {
        self.margin(steps) - self.spent
    }

    /// The next `size` values, or fewer at the end of bigint. The row must be settled.
    pub fn grant(&mut self, size: i64, steps: Steps, is_restrained: bool) -> Option<Block> {
        let block = Block::following(self.value, size)?;
        self.value = block.last;
        if is_restrained {
            self.spent += block.size();
        } else {
            (self.size, self.spent) = (block.size().min(steps.max_step), 0);
        }
        Some(block)
    }

    fn margin(&self, steps: Steps) -> i64 {
        SWITCHOVER_BLOCKS * self.size.max(steps.step)
    }

    /// In the order of the table's columns. A scan reads them without a lock, so `paid` stands
    /// before `value`: a read that races a move then pays a skip twice, and never misses it.
    pub fn to_columns(self) -> [i64; CounterRow::COLUMNS] {
        let CounterRow {
            incarnation,
            tenure,
            value,
            cut,
            floor,
            size,
            spent,
            ceiling,
            offered,
            promised,
            buried,
            max_step,
            ..
        } = self;
        let (Skips { lost, switchovers, recoveries }, moved, flag) =
            (self.paid, self.moved.0 as i64, self.is_for_sequence.into());
        [
            incarnation,
            tenure,
            lost,
            switchovers,
            value,
            cut,
            floor,
            size,
            spent,
            0,
            moved,
            flag,
            recoveries,
            ceiling,
            offered,
            promised,
            buried,
            max_step,
        ]
    }

    pub fn from_columns(columns: [i64; CounterRow::COLUMNS]) -> CounterRow {
        let [incarnation, tenure, lost, switchovers, value, cut, floor, size, spent, _, rest @ ..] = columns;
        let [moved, flag, recoveries, ceiling, offered, promised, buried, max_step] = rest;
        let (paid, moved, is_for_sequence) = (Skips { lost, switchovers, recoveries }, Lsn(moved as u64), flag != 0);
        CounterRow {
            incarnation,
            tenure,
            paid,
            value,
            cut,
            floor,
            size,
            spent,
            moved,
            is_for_sequence,
            ceiling,
            offered,
            promised,
            buried,
            max_step,
        }
    }
}
