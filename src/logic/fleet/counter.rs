//! A row of `idgen.counters`, and the decisions that move it.
//!
//! Invariant: no value above `highest` was ever granted. `value` alone does not promise that, since
//! the row may still owe a skip for history that the database has lost.

use super::history::RESTORE_SKIP;
use super::record::{Record, Skips};
use crate::logic::draw::block::{Block, Steps};
use crate::logic::time::Lsn;

/// What a switchover skips, in blocks of the size last used.
const SWITCHOVER_BLOCKS: i64 = 4;
/// The tenure of a counter that is stale in every one.
pub const STALE: i64 = -1;

/// How many blocks an allocator grants to its own server before a member has heard of them. The
/// other half of a restore's skip stands for what a member that crashes had not written down.
pub const UNHEARD_BLOCKS: i64 = RESTORE_SKIP as i64 / 2;

/// Limits grants to what a successor would skip without having seen them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Restraint {
    /// A standby could take the last shutdown for a switchover.
    pub has_standbys_away: bool,
    /// For a grant that no member gets: members know of every move from before this position.
    pub heard_until: Option<Lsn>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CounterRow {
    /// Random. A tag that is dropped and starts afresh gets another.
    pub incarnation: i64,
    /// The row is stale unless this is its database's tenure.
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
    /// How much was granted since a member last knew the value.
    pub unheard: i64,
    /// Where the WAL stood when the row last moved, which is how members find what is new.
    pub moved: Lsn,
    /// The tag was made for a sequence, so restarting that may restart it.
    pub is_for_sequence: bool,
}

impl CounterRow {
    pub const COLUMNS: usize = 12;

    pub fn new(value: i64, record: &Record, incarnation: i64) -> CounterRow {
        CounterRow { incarnation, tenure: record.tenure, paid: record.skips, value, ..CounterRow::default() }
    }

    pub fn is_live(&self, record: &Record) -> bool {
        self.tenure == record.tenure
    }

    pub fn highest(&self, steps: Steps, record: &Record) -> i64 {
        // A row that is ahead of the record came without its own, and has paid none of this one's.
        let owed = |total: i64, paid: i64| i128::from(if paid > total { total } else { total - paid });
        let lost = owed(record.skips.lost, self.paid.lost) * i128::from(steps.max_step) / 1000;
        let switched = owed(record.skips.switchovers, self.paid.switchovers) * i128::from(self.margin(steps));
        (i128::from(self.value) + lost + switched).try_into().unwrap_or(i64::MAX)
    }

    /// With every skip paid.
    pub fn settled(self, steps: Steps, record: &Record) -> CounterRow {
        let spent = if self.paid == record.skips { self.spent } else { 0 };
        CounterRow { value: self.highest(steps, record), paid: record.skips, spent, ..self }
    }

    /// How many values may still be granted, or why not even `least`. The row must be settled.
    pub fn allowance(&self, least: i64, steps: Steps, restraint: Restraint) -> Result<i64, Refusal> {
        let standbys = if restraint.has_standbys_away { self.margin(steps) - self.spent } else { i64::MAX };
        let members = self.unheard(restraint).map_or(i64::MAX, |unheard| UNHEARD_BLOCKS * steps.max_step - unheard);
        match standbys.min(members) {
            allowed if allowed >= least => Ok(allowed),
            _ if standbys < least => Err(Refusal::StandbysAway),
            _ => Err(Refusal::Unheard),
        }
    }

    /// A block of about `wanted` values, and at least `least` short of the end of bigint. The row must be settled.
    pub fn grant(
        self,
        wanted: i64,
        least: i64,
        steps: Steps,
        restraint: Restraint,
    ) -> Result<(CounterRow, Block), Refusal> {
        let size = steps.allow(wanted).max(least).min(self.allowance(least, steps, restraint)?);
        let block =
            Block::following(self.value, size).filter(|block| block.size() >= least).ok_or(Refusal::Exhausted)?;
        let (size, spent) = match restraint.has_standbys_away {
            true => (self.size, self.spent + block.size()),
            false => (block.size().min(steps.max_step), 0),
        };
        let unheard = self.unheard(restraint).map_or(0, |unheard| unheard + block.size());
        Ok((CounterRow { value: block.last, size, spent, unheard, ..self }, block))
    }

    /// Members should hear of this row soon, or its callers will have to wait.
    pub fn is_urgent(&self, steps: Steps) -> bool {
        self.unheard > UNHEARD_BLOCKS / 2 * steps.max_step
    }

    fn unheard(&self, restraint: Restraint) -> Option<i64> {
        restraint.heard_until.map(|position| if self.moved < position { 0 } else { self.unheard })
    }

    fn margin(&self, steps: Steps) -> i64 {
        SWITCHOVER_BLOCKS * self.size.max(steps.step)
    }

    /// In the order of the table's columns. A scan reads them without a lock, so `paid` stands
    /// before `value`: a read that races a move then pays a skip twice, and never misses it.
    pub fn to_columns(self) -> [i64; CounterRow::COLUMNS] {
        let CounterRow { incarnation, tenure, paid, value, cut, floor, size, spent, unheard, .. } = self;
        let (moved, flag) = (self.moved.0 as i64, self.is_for_sequence.into());
        [incarnation, tenure, paid.lost, paid.switchovers, value, cut, floor, size, spent, unheard, moved, flag]
    }

    pub fn from_columns(columns: [i64; CounterRow::COLUMNS]) -> CounterRow {
        let [incarnation, tenure, lost, switchovers, value, cut, floor, size, spent, unheard, moved, flag] = columns;
        let (paid, moved, is_for_sequence) = (Skips { lost, switchovers }, Lsn(moved as u64), flag != 0);
        CounterRow { incarnation, tenure, paid, value, cut, floor, size, spent, unheard, moved, is_for_sequence }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    StandbysAway,
    Unheard,
    /// The end of bigint.
    Exhausted,
}
