//! A tag's counter in this database: its row of `idgen.counters`, locked.
//!
//! The row moves in place, so no rollback rewinds a grant. While it is locked, the grants of one
//! tag happen, and reach its slot, one at a time and in order. A row that outlives its tag is a
//! tombstone, above which the tag resumes.
//!
//! A scope has a row too, made at its first use and outside the caller's transaction. Its tag's row
//! is locked first and for as long, so no scope is made or moved while the tag is being dropped.

use super::{legacy, record};
use crate::logic::draw::block::{Block, MAX_STEP, Steps};
use crate::logic::draw::slot::{SlotKey, Source};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::{CounterRow, Refusal, Restraint, UNHEARD_BLOCKS};
use crate::logic::fleet::record::{Record, Standing};
use crate::logic::name::{self, Name};
use crate::logic::time::Lsn;
use crate::pg::inplace::{LockedRow, Table};
use crate::pg::{database, process, spi};
use crate::shared::memory::{self, Shared};

pub struct Counter {
    locked: LockedRow<{ CounterRow::COLUMNS }>,
    row: CounterRow,
    key: SlotKey,
    /// None for a tombstone.
    steps: Option<Steps>,
    record: Record,
    /// The tag of a scope.
    _parent: Option<Box<Counter>>,
}

impl Counter {
    /// Of a tag that exists, or of a scope of one.
    pub fn lock(name: Name) -> Result<Counter> {
        let record = record::load()?;
        match name::split(&name) {
            // 0.1.0 allowed the separator in a tag.
            Some((tag, _)) if tag_steps(&name)?.is_none() => {
                Counter::lock_tag(name::clip(tag), record)?.lock_scope(name)
            }
            _ => Counter::lock_tag(name, record),
        }
    }

    fn lock_scope(self, name: Name) -> Result<Counter> {
        loop {
            if let Some(scope) = Counter::lock_row(name, self.record)? {
                return Ok(Counter { _parent: Some(Box::new(self)), ..scope });
            }
            self.check_live()?;
            let row = CounterRow::new(self.row.floor, &self.record, process::random());
            Table::write(c"counters")?.insert_frozen(&name, row.to_columns());
        }
    }

    fn lock_tag(tag: Name, record: Record) -> Result<Counter> {
        loop {
            match Counter::lock_row(tag, record)? {
                Some(counter) if counter.steps.is_some() => return Ok(counter),
                None if steps(&tag)?.is_some() => {
                    // Logical replication, or a partial restore, may have brought the tag alone.
                    if !legacy::import(&tag, false)? {
                        return Err(Error::StaleCounter(tag.to_string()));
                    }
                }
                tombstone => {
                    drop(tombstone);
                    return Err(unknown(tag, &record)?);
                }
            }
        }
    }

    /// Of a tag or a tombstone. It waits for a transaction that is dropping the tag.
    pub fn lock_row(tag: Name, record: Record) -> Result<Option<Counter>> {
        let table = Table::write(c"counters")?;
        table.check_not_rewritten()?;
        let oid = table.oid();
        let Some((locked, columns)) = table.lock(&tag) else { return Ok(None) };
        let (row, steps) = (CounterRow::from_columns(columns), steps(&tag)?);
        let source = Source::Counter { database: database::current(), table: oid, incarnation: row.incarnation };
        let row = steps.map_or(row, |steps| row.settled(steps, &record));
        Ok(Some(Counter { locked, row, key: SlotKey { source, tag }, steps, record, _parent: None }))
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
            memory::shared()?.witnesses.hurry();
        }
        let (row, block) = granted.map_err(|refusal| match refusal {
            Refusal::StandbysAway => Error::StandbysAway,
            Refusal::Unheard => Error::Unwitnessed(tag()),
            Refusal::Exhausted => Error::TagExhausted(tag()),
        })?;
        self.row = row;
        Ok((block, self.store()))
    }

    /// Takes effect with `store`, as do `revive` and `edit`.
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
        self.store();
        let Some(Shared { tags, witnesses, .. }) = memory::attached() else { return false };
        witnesses.summon();
        let is_shared = self.record.standing == Standing::Allocator;
        let has_cut_shared = is_shared && tags.cut_at_allocator(self.key.tag, Some(past));
        tags.with_key(&self.key, |buffer| buffer.cut(past)) == Some(true) || has_cut_shared
    }

    /// Also writes down any skip that was owed.
    pub fn store(&mut self) -> Lsn {
        let row = self.row;
        let position = self.locked.overwrite(|moved| CounterRow { moved, ..row }.to_columns());
        if let Some(shared) = memory::attached() {
            shared.wal.want(position);
            shared.witnesses.count_change();
        }
        position
    }
}

/// Reads without a lock.
pub fn peek(tag: &str) -> Result<Option<CounterRow>> {
    Ok(Table::read(c"counters")?.find(tag).map(CounterRow::from_columns))
}

/// Gives a tag that has no counter the one from its old sequence, or else `row`.
pub fn supply(tag: &str, row: CounterRow) -> Result<()> {
    if peek(tag)?.is_none() && !legacy::import(tag, false)? {
        Table::write(c"counters")?.insert_frozen(tag, row.to_columns());
    }
    Ok(())
}

/// Of a tag or a scope. None if there is no such tag.
pub fn steps(name: &str) -> Result<Option<Steps>> {
    Ok(match (tag_steps(name)?, name::split(name)) {
        (None, Some((tag, _))) => tag_steps(tag)?.map(Steps::of_scope),
        (steps, _) => steps,
    })
}

fn tag_steps(tag: &str) -> Result<Option<Steps>> {
    Ok(Table::read(c"segments")?.find(tag).map(|[step, max_step]| Steps { step, max_step }))
}

pub fn unknown(tag: Name, record: &Record) -> Result<Error> {
    // A database that has left its fleet has none of the fleet's tags, and must not start them again.
    if record.standing == Standing::Joined {
        return Ok(Error::StaleCounter(tag.to_string()));
    }
    let sql = "SELECT tag FROM idgen.segments WHERE idgen.fold(tag) = idgen.fold($1 COLLATE \"C\") LIMIT 1";
    Ok(Error::UnknownTag { tag: tag.to_string(), similar: spi::read(sql, &[&tag], spi::Row::get)?.pop() })
}
