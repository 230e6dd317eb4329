//! A tag's counter in this database: its row of `idgen.counters`, locked.
//!
//! The row moves in place, so no rollback rewinds a grant. While it is locked, the grants of one
//! tag happen, and reach its slot, one at a time and in order. A row that outlives its tag is a
//! tombstone, above which the tag resumes.
//!
//! A scope has a row too, made at its first use and outside the caller's transaction. Its tag's row
//! is locked first and for as long, so no scope is made or moved while the tag is being dropped.

use super::roster;
use crate::logic::draw::block::{Block, MOST_BLOCKS, Steps};
use crate::logic::draw::slot::SlotKey;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::record::{Record, Recovery, Standing};
use crate::logic::fleet::reserve::{self, Reserve};
use crate::logic::fleet::store::Store;
use crate::logic::name::{self, Name};
use crate::logic::time::Lsn;

pub struct Counter<'a, S: Store> {
    store: &'a S,
    lock: S::Lock,
    row: CounterRow,
    /// As members know it, or None if the line has had no ceiling.
    told: Option<CounterRow>,
    key: SlotKey,
    /// None for a tombstone.
    steps: Option<Steps>,
    record: Record,
    /// The room that this server wants under the ceiling, for its own callers.
    reserve: i64,
    /// The tag of a scope.
    _parent: Option<Box<Self>>,
}

impl<'a, S: Store> Counter<'a, S> {
    /// Of a tag that exists, or of a scope of one.
    pub fn lock(store: &'a S, name: Name) -> Result<Self> {
        let record = store.record()?;
        match name::split(&name) {
            // 0.1.0 allowed the separator in a tag.
            Some((tag, _)) if store.steps(&name)?.is_none() => {
                Counter::lock_tag(store, name::clip(tag), record)?.lock_scope(name)
            }
            _ => Counter::lock_tag(store, name, record),
        }
    }

    fn lock_scope(self, name: Name) -> Result<Self> {
        let store = self.store;
        loop {
            if let Some(mut scope) = Counter::lock_row(store, name, self.record)? {
                // An offer that comes of a skip is told with all the others, or once its tag is back.
                if scope.row.moved == Lsn(0) {
                    scope.row.moved = self.row.moved;
                }
                // Members have deleted such a row, and its ceiling with it.
                if scope.row.value < self.row.buried {
                    (scope.row.value, scope.row.ceiling, scope.told) = (self.row.buried, 0, None);
                }
                return Ok(Counter { _parent: Some(Box::new(self)), ..scope });
            }
            self.check_live()?;
            let row = CounterRow::new(self.row.floor.max(self.row.buried), &self.record, store.random());
            store.supply_counter(&name, row)?;
        }
    }

    fn lock_tag(store: &'a S, tag: Name, record: Record) -> Result<Self> {
        match Counter::lock_row(store, tag, record)? {
            Some(counter) if counter.steps.is_some() => Ok(counter),
            // Logical replication, or a partial restore, may have brought the tag alone.
            None if store.steps(&tag)?.is_some() => Err(Error::StaleCounter(tag.to_string())),
            tombstone => {
                drop(tombstone);
                Err(unknown(store, tag, &record)?)
            }
        }
    }

    /// Of a tag or a tombstone. It waits for a transaction that is dropping the tag.
    pub fn lock_row(store: &'a S, tag: Name, record: Record) -> Result<Option<Self>> {
        let Some((lock, stored, source)) = store.lock_counter(&tag)? else { return Ok(None) };
        let steps = steps(store, &tag)?;
        let row = steps.map_or(stored, |steps| stored.settled(steps, &record));
        let told = (stored.offered != 0).then_some(row);
        Ok(Some(Counter {
            store,
            lock,
            row,
            told,
            key: SlotKey { source, tag },
            steps,
            record,
            reserve: 0,
            _parent: None,
        }))
    }

    pub fn row(&self) -> CounterRow {
        self.row
    }

    pub fn into_lock(self) -> S::Lock {
        self.lock
    }

    pub fn key(&self) -> &SlotKey {
        &self.key
    }

    /// Those of a tombstone are the defaults.
    pub fn steps(&self) -> Steps {
        self.steps.unwrap_or_default()
    }

    pub fn is_dropped(&self) -> bool {
        self.steps.is_none()
    }

    pub fn is_live(&self) -> bool {
        self.row.is_live(&self.record)
    }

    pub fn check_live(&self) -> Result<()> {
        if self.is_live() { Ok(()) } else { Err(Error::StaleCounter(self.key.tag.to_string())) }
    }

    /// Nothing above this was ever granted.
    pub fn highest(&self) -> i64 {
        self.row.value
    }

    /// Fails unless the counter may rise to `past` without a grant.
    pub fn prepare_advance(&mut self, past: i64) -> Result<()> {
        let rise = past.saturating_sub(self.row.value);
        if rise <= 0 {
            return Ok(());
        }
        // A recovery has members save every ceiling before it ends.
        if self.is_live() && self.record.recovery == Recovery::None {
            self.room(rise)?;
        }
        if self.store.is_restrained() {
            if rise > self.row.allowance(self.steps()) {
                return Err(Error::RESTRAINED);
            }
            self.row.spent += rise;
        }
        Ok(())
    }

    /// A block of about `wanted` values, and at least `least`. It may be served once the
    /// returned position is durable, and not before.
    pub fn grant(&mut self, wanted: i64, least: i64, is_for_this_server: bool) -> Result<(Block, Lsn)> {
        self.check_live()?;
        let (steps, most) = (self.steps(), self.steps().longest_run());
        if least > most {
            let max_step = (least as u64).div_ceil(MOST_BLOCKS as u64) as i64;
            return Err(Error::TooMany { tag: self.key.tag.to_string(), count: least, most, max_step });
        }
        let block = self.take(steps.allow(wanted), least)?;
        if self.record.standing == Standing::Allocator && !self.key.is_scope() {
            self.keep_reserve(if is_for_this_server { block.size() } else { 0 })?;
        }
        Ok((block, self.save()))
    }

    /// The most that one server may have in reserve.
    pub fn share(&self) -> Result<i64> {
        // A new column has its blocks fitted a moment before its server tells of it.
        let fitted = || self.steps().narrowest_room(self.row.value);
        Ok(reserve::share(self.row.value, self.store.limit_of(&self.key.tag, None)?.unwrap_or_else(fitted)))
    }

    /// For a member's reserve.
    pub fn grant_exactly(&mut self, size: i64) -> Result<Block> {
        let block = self.take(size, size)?;
        self.keep_reserve(0)?;
        self.save();
        Ok(block)
    }

    /// The same in one write with taking it off the promise, so no standby has the one without the other.
    pub fn keep_promise(&mut self, size: i64) -> Result<Block> {
        self.room(size)?;
        self.row.promised -= size;
        self.grant_exactly(size)
    }

    fn take(&mut self, wanted: i64, least: i64) -> Result<Block> {
        let (steps, is_restrained) = (self.steps(), self.store.is_restrained());
        if least > i64::MAX - self.row.value {
            return Err(Error::TagExhausted(self.key.tag.to_string()));
        }
        let mut size = wanted.max(least).min(self.room(least)?);
        if is_restrained {
            size = size.min(self.row.allowance(steps));
        }
        if size < least.max(1) {
            return Err(Error::RESTRAINED);
        }
        Ok(self.row.grant(size, steps, is_restrained).expect("there is room for it"))
    }

    /// The allocator's own server wants as much room as it has used lately, of which `count` just now.
    fn keep_reserve(&mut self, count: i64) -> Result<()> {
        let (store, period) = (self.store, self.store.reserve());
        let own = |row: Reserve| row.of_allocator(store.now(), period);
        let used = match (period, count) {
            (0, _) => 0,
            (_, 0) => store.reserve_of(&self.key.tag)?.map_or(0, |row| own(row).used()),
            _ => store.change_reserve(&self.key.tag, |row| {
                *row = own(*row);
                row.note_use(count);
                row.used()
            })?,
        };
        if self.row.wants_room(self.steps(), used) {
            self.reserve = used.min(self.share()? / 5 * 4);
        }
        Ok(())
    }

    /// How far the value may rise under its ceiling. If that is less than `least`, members are asked for a higher one.
    fn room(&mut self, least: i64) -> Result<i64> {
        if self.record.standing != Standing::Allocator {
            return Ok(i64::MAX);
        }
        let (steps, past) = (self.steps(), self.row.value.saturating_add(least));
        if self.row.offered < past {
            self.row.offer_above(past, steps);
            self.save();
        }
        // The copy that members have moved to would start a line from the same place, unless they have saved it.
        if self.store.has_any_moved()? {
            self.row.ceiling = self.row.value;
        }
        if self.row.ceiling < self.row.offered && self.is_offer_saved()? {
            self.row.ceiling = self.row.offered;
        }
        if self.row.ceiling < past || self.row.is_urgent(steps) {
            self.store.want_ceilings_saved();
        }
        if self.row.ceiling < past {
            if self.told.is_none() {
                self.save();
            }
            return Err(Error::AtCeiling(format!("tag \"{}\"", name::shown(&self.key.tag))));
        }
        Ok(self.row.ceiling - self.row.value)
    }

    /// By a member that vouches, if there are members.
    fn is_offer_saved(&self) -> Result<bool> {
        let Some(position) = roster::saved_until(self.store, &self.record)? else { return Ok(true) };
        Ok(self.row.moved < position && self.told.is_some_and(|told| told.offered == self.row.offered))
    }

    /// Takes effect with `save`, as do `take_back`, `revive` and `edit`.
    pub fn raise(&mut self, past: i64) {
        self.row.value = self.row.value.max(past);
    }

    pub fn take_back(&mut self, unused: Block) {
        self.row.take_back(unused, &self.record);
    }

    pub fn revive(&mut self) {
        self.row.tenure = self.record.tenure;
        // Now, so that members are told of the offer that comes of a skip.
        if let Some(steps) = self.steps {
            self.row = self.row.settled(steps, &self.record);
        }
    }

    pub fn set_steps(&mut self, steps: Steps) {
        self.steps = Some(steps);
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut CounterRow)) {
        edit(&mut self.row);
    }

    /// Raises and stores the counter, and has the cached values up to `past` given up: here at once,
    /// and on members at their next heartbeat. Says whether there were any here.
    pub fn cut(&mut self, past: i64) -> bool {
        self.raise(past);
        self.row.cut = self.row.cut.max(past);
        self.save();
        self.store.cut_cached(&self.key, past)
    }

    /// For a tag that goes or comes back. A tombstone pays no skip, so no member has the offer that comes of one.
    pub fn save_as_news(&mut self) {
        self.told = None;
        self.save();
    }

    /// Also writes down any skip that was owed, and keeps the offer ahead of need.
    pub fn save(&mut self) -> Lsn {
        let has_members = self.record.standing == Standing::Allocator;
        if let Some(steps) = self.steps.filter(|&steps| has_members && self.row.wants_room(steps, self.reserve)) {
            // A recovery resumes at the offer, and then makes its own.
            if self.record.loss().is_none() {
                self.row.offer_room(steps);
                self.row.offered = self.row.offered.max(self.row.value.saturating_add(self.reserve / 4 * 5));
            }
        }
        self.row.max_step = self.steps.map_or(self.row.max_step, |steps| steps.max_step);
        let news = |row: CounterRow| (row.offered, row.cut, row.floor, row.buried, row.tenure);
        let has_news = has_members && self.told.map(news) != Some(news(self.row));
        let position;
        (self.row, position) = self.store.write_counter(&mut self.lock, self.row, has_news);
        self.told = Some(self.row);
        position
    }
}

/// Of a tag or a scope. None if there is no such tag.
pub fn steps(store: &impl Store, name: &str) -> Result<Option<Steps>> {
    Ok(match (store.steps(name)?, name::split(name)) {
        (None, Some((tag, _))) => store.steps(tag)?.map(Steps::of_scope),
        (steps, _) => steps,
    })
}

pub fn unknown(store: &impl Store, tag: Name, record: &Record) -> Result<Error> {
    // A database that has left its fleet has none of the fleet's tags, and must not start them again.
    if record.standing == Standing::Joined {
        return Ok(Error::StaleCounter(tag.to_string()));
    }
    Ok(Error::UnknownTag { tag: tag.to_string(), similar: store.similar_tag(&tag)? })
}
