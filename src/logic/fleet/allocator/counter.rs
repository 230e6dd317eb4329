//! A tag's counter in this database: its row of `idgen.counters`, locked.
//!
//! The row moves in place, so no rollback rewinds a grant. While it is locked, the grants of one
//! tag happen, and reach its slot, one at a time and in order. A row that outlives its tag is a
//! tombstone, above which the tag resumes.
//!
//! A scope has a row too, made at its first use and outside the caller's transaction. Its tag's row
//! is locked first and for as long, so no scope is made or moved while the tag is being dropped.

use crate::logic::draw::block::{Block, MAX_STEP, Steps};
use crate::logic::draw::slot::SlotKey;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::{CounterRow, Refusal, Restraint, UNHEARD_BLOCKS};
use crate::logic::fleet::record::{Record, Standing};
use crate::logic::fleet::store::Store;
use crate::logic::name::{self, Name};
use crate::logic::time::Lsn;

pub struct Counter<'a, S: Store> {
    store: &'a S,
    lock: S::Lock,
    row: CounterRow,
    key: SlotKey,
    /// None for a tombstone.
    steps: Option<Steps>,
    record: Record,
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
            if let Some(scope) = Counter::lock_row(store, name, self.record)? {
                return Ok(Counter { _parent: Some(Box::new(self)), ..scope });
            }
            self.check_live()?;
            let row = CounterRow::new(self.row.floor, &self.record, store.random() as _);
            store.supply_counter(&name, row)?;
        }
    }

    fn lock_tag(store: &'a S, tag: Name, record: Record) -> Result<Self> {
        loop {
            match Counter::lock_row(store, tag, record)? {
                Some(counter) if counter.steps.is_some() => return Ok(counter),
                // Logical replication, or a partial restore, may have brought the tag alone.
                None if store.steps(&tag)?.is_some() => return Err(Error::StaleCounter(tag.to_string())),
                tombstone => {
                    drop(tombstone);
                    return Err(unknown(store, tag, &record)?);
                }
            }
        }
    }

    /// Of a tag or a tombstone. It waits for a transaction that is dropping the tag.
    pub fn lock_row(store: &'a S, tag: Name, record: Record) -> Result<Option<Self>> {
        let Some((lock, row, source)) = store.lock_counter(&tag)? else { return Ok(None) };
        let steps = steps(store, &tag)?;
        let row = steps.map_or(row, |steps| row.settled(steps, &record));
        Ok(Some(Counter { store, lock, row, key: SlotKey { source, tag }, steps, record, _parent: None }))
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

    /// Counts a rise that is no grant against what a restarted primary may do.
    pub fn spend(&mut self, rise: i64) -> Result<()> {
        let restraint = Restraint { has_standbys_away: true, heard_until: None };
        self.row.allowance(rise, self.steps(), restraint).map_err(|_| Error::StandbysAway)?;
        self.row.spent += rise;
        Ok(())
    }

    /// The block may be served once the returned position is durable, and not before.
    pub fn grant(&mut self, wanted: i64, least: i64, restraint: Restraint) -> Result<(Block, Lsn)> {
        let tag = || self.key.tag.to_string();
        self.check_live()?;
        // More could not be made up for by the skip of a failover or a restore.
        let most = (UNHEARD_BLOCKS * self.steps().max_step).min(MAX_STEP);
        if least > most {
            return Err(Error::TooMany {
                tag: tag(),
                count: least,
                most,
                max_step: (least as u64).div_ceil(UNHEARD_BLOCKS as u64) as i64,
            });
        }
        let granted = self.row.grant(wanted, least, self.steps(), restraint);
        if granted.map_or_else(|refusal| refusal == Refusal::Unheard, |(row, _)| row.is_urgent(self.steps())) {
            self.store.hurry();
        }
        let (row, block) = granted.map_err(|refusal| match refusal {
            Refusal::StandbysAway => Error::StandbysAway,
            Refusal::Unheard => Error::Unwitnessed(tag()),
            Refusal::Exhausted => Error::TagExhausted(tag()),
        })?;
        self.row = row;
        Ok((block, self.save()))
    }

    /// Takes effect with `save`, as do `revive` and `edit`.
    pub fn raise(&mut self, past: i64) {
        self.row.value = self.row.value.max(past);
    }

    pub fn revive(&mut self) {
        self.row.tenure = self.record.tenure;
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

    /// Also writes down any skip that was owed.
    pub fn save(&mut self) -> Lsn {
        let row = self.row;
        self.store.write_counter(&mut self.lock, |moved| CounterRow { moved, ..row })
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
