//! A simulated server as the store of the real code.

use super::disk::{Disk, put, rows};
use super::server::{LAYOUT, LEASE_TIME, Server};
use crate::logic::codes::layout::Layout;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::Steps;
use crate::logic::draw::slot::{SlotKey, Source};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::history::History;
use crate::logic::fleet::lease::Entry;
use crate::logic::fleet::protocol::{Horizon, Peer};
use crate::logic::fleet::record::{FleetId, Lineage, Record};
use crate::logic::fleet::store::{Catalog, Host, Inserted, Line, Listing, Registry};
use crate::logic::name::{self, Name};
use crate::logic::time::{Lsn, Millis, UnixTime};
use std::rc::Rc;
use uuid::Uuid;

/// Small, so that rounds take several pages.
const LINES_IN_A_PAGE: usize = 3;

impl Server {
    /// For a write that is part of a transaction.
    fn write(&self, change: impl FnOnce(&mut Disk, u32)) -> Result<()> {
        if self.faults.get().is_disk_full {
            return Err(Error::MarkFailed("the disk is full".into()));
        }
        self.log_record(change);
        Ok(())
    }
}

impl Catalog for Server {
    type Lock = Rc<str>;

    fn record(&self) -> Result<Record> {
        self.change_record(|record| *record)
    }

    fn peek_record(&self) -> Result<Option<Record>> {
        self.record().map(Some)
    }

    fn change_record<R>(&self, edit: impl FnOnce(&mut Record) -> R) -> Result<R> {
        let (history, disk) = (self.history()?, self.disk.borrow());
        let event = history.event;
        let here = Lineage {
            system: disk.system,
            database: 1,
            timeline: history.timeline,
            event: event.map_or(0, |event| event.id),
        };
        let stored = disk.record;
        let before = stored.unwrap_or_else(|| Record::new(here, FleetId(self.random())));
        let mut record = before;
        if record.lineage != here {
            let promotions = disk.timelines.iter().filter(|&&timeline| timeline > record.lineage.timeline).count();
            record.settle(here, event, promotions as u32, self.failover_skip(), self.random() as u32);
        }
        drop(disk);
        let result = edit(&mut record);
        if stored != Some(record) {
            self.log_record(|disk, _| disk.record = Some(record));
            self.run().version += 1;
            if record.hold.is_some() && record.term != before.term || record.tenure != before.tenure {
                self.run().discard(|_| true);
            }
        }
        Ok(result)
    }

    fn keep_layout(&self, _: Layout) -> Result<()> {
        Ok(())
    }

    fn counter(&self, name: &str) -> Result<Option<CounterRow>> {
        Ok(self.disk.borrow().counters.get(name).map(|&(row, _)| row))
    }

    fn lock_counter(&self, name: &str) -> Result<Option<(Rc<str>, CounterRow, Source)>> {
        let disk = self.disk.borrow();
        Ok(disk.counters.get_key_value(name).map(|(name, &(row, _))| (name.clone(), row, Source::Allocator)))
    }

    fn write_counter(&self, name: &mut Rc<str>, row: impl FnOnce(Lsn) -> CounterRow) -> Lsn {
        self.run().changes += 1;
        self.log_record(|disk, at| Rc::make_mut(&mut disk.counters).get_mut(name).unwrap().0 = row(Lsn(at.into())))
    }

    fn supply_counter(&self, name: &str, row: CounterRow) -> Result<()> {
        if self.counter(name)?.is_none() {
            self.run().changes += 1;
            self.log_record(|disk, at| put(&mut disk.counters, name.into(), row, at));
        }
        Ok(())
    }

    fn changed_counters(&self, since: Option<Horizon>, page: u32) -> Result<(Vec<Line>, bool)> {
        let (disk, first) = (self.disk.borrow(), page as usize * LINES_IN_A_PAGE);
        let mut all: Vec<_> = disk.counters.iter().collect();
        all.sort_by_key(|(_, (_, inserted))| *inserted);
        let mut lines = Vec::new();
        for &(name, &(row, inserted)) in all.iter().skip(first).take(LINES_IN_A_PAGE) {
            let scope = name::split(name);
            let tag = disk.tables.tags.get(scope.map_or(&**name, |(tag, _)| tag));
            let written = inserted.max(tag.map_or(0, |&(_, written)| written));
            if since.is_none_or(|since| row.moved >= since.position || written >= since.transaction) {
                let steps = tag.map(|&(steps, _)| if scope.is_some() { steps.of_scope() } else { steps });
                lines.push(Line { name: name.to_string(), steps, row: Some(row) });
            }
        }
        Ok((lines, first + LINES_IN_A_PAGE >= all.len()))
    }

    fn steps(&self, tag: &str) -> Result<Option<Steps>> {
        Ok(self.disk.borrow().tables.tags.get(tag).map(|&(steps, _)| steps))
    }

    fn similar_tag(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn insert_tag(&self, tag: Name, steps: Steps, row: CounterRow) -> Result<Inserted> {
        if self.steps(&tag)?.is_some() {
            return Ok(Inserted::Nothing);
        }
        self.set_steps(tag, steps)?;
        let inserted = if self.counter(&tag)?.is_some() { Inserted::Tag } else { Inserted::TagAndCounter };
        self.supply_counter(&tag, row).map(|()| inserted)
    }

    fn lock_tag(&self, _: Name) -> Result<()> {
        Ok(())
    }

    fn set_steps(&self, tag: Name, steps: Steps) -> Result<()> {
        self.run().changes += 1;
        self.write(|disk, at| put(&mut disk.tables.tags, tag.as_str().into(), steps, at))
    }

    fn delete_tag(&self, tag: Name, _: Rc<str>, keeps_counter: bool) -> Result<()> {
        assert!(keeps_counter, "a single server's tag may start afresh, so the schedule drops none");
        self.write(|disk, _| _ = Rc::make_mut(&mut disk.tables.tags).remove(tag.as_str()))
    }

    fn delete_scopes(&self, tag: Name) -> Result<()> {
        let is_scope = |name: &str| name::split(name).is_some_and(|(parent, _)| parent == &tag);
        self.write(|disk, _| Rc::make_mut(&mut disk.counters).retain(|name, _| !is_scope(name)))
    }

    fn key(&self, name: &str) -> Result<Option<OpaqueKey>> {
        Ok(self.disk.borrow().tables.keys.get(name).map(|(key, _)| key.clone()))
    }

    fn keys(&self, since: Option<u32>) -> Result<Vec<(String, OpaqueKey)>> {
        Ok(rows(&self.disk.borrow().tables.keys, since).map(|(name, key)| (name.to_string(), key.clone())).collect())
    }

    fn insert_key(&self, name: &str, key: &OpaqueKey) -> Result<bool> {
        if self.key(name)?.is_some() {
            return Ok(false);
        }
        self.write(|disk, at| put(&mut disk.tables.keys, name.into(), key.clone(), at)).map(|()| true)
    }

    fn lease(&self, node: u32) -> Result<Option<Entry>> {
        Ok(self.disk.borrow().tables.leases.get(&node).map(|(entry, _)| entry.clone()))
    }

    fn lease_of(&self, holder: Uuid) -> Result<Option<Entry>> {
        let disk = self.disk.borrow();
        Ok(rows(&disk.tables.leases, None).map(|(_, entry)| entry).find(|entry| entry.holder == Some(holder)).cloned())
    }

    fn leases(&self, since: Option<u32>) -> Result<Vec<Entry>> {
        Ok(rows(&self.disk.borrow().tables.leases, since).map(|(_, entry)| entry.clone()).collect())
    }

    fn save_lease(&self, entry: &Entry) -> Result<()> {
        assert!(entry.lease.from <= entry.lease.until, "the table's constraint");
        self.write(|disk, at| put(&mut disk.tables.leases, entry.lease.node, entry.clone(), at))
    }

    fn lock_lease(&self, _: u32) -> Result<()> {
        Ok(())
    }

    fn lock_registry(&self) -> Result<Option<Registry>> {
        Ok(self.disk.borrow().tables.registry)
    }

    fn save_registry(&self, registry: Registry) -> Result<()> {
        self.write(|disk, _| disk.tables.registry = Some(registry))
    }

    fn listing(&self, id: Uuid) -> Result<Option<Listing>> {
        Ok(self.disk.borrow().tables.roster.get(&id).map(|(listing, _)| listing.clone()))
    }

    fn roster(&self, since: Option<u32>) -> Result<Vec<Listing>> {
        Ok(rows(&self.disk.borrow().tables.roster, since).map(|(_, listing)| listing.clone()).collect())
    }

    fn save_listing(&self, listing: &Listing) -> Result<()> {
        self.write(|disk, at| put(&mut disk.tables.roster, listing.id, listing.clone(), at))
    }

    fn count_listed(&self) -> Result<i64> {
        Ok(rows(&self.disk.borrow().tables.roster, None).filter(|(_, listing)| listing.is_listed()).count() as i64)
    }

    fn position(&self) -> Result<(Lsn, u32)> {
        let next = self.disk.borrow().end.position + 1;
        Ok((Lsn(next), next as u32))
    }

    fn flush_before_reply(&self) {}

    fn has_adopted_sequences(&self) -> bool {
        false
    }
}

impl Host for Server {
    fn peer(&self) -> Peer {
        Peer { start: self.run().start, database: 1 }
    }

    fn now(&self) -> UnixTime {
        self.clock()
    }

    fn random(&self) -> i64 {
        self.common.random() as i64
    }

    fn log(&self, message: &str) {
        self.common.note(|| format!("{}: {message}", self.name));
    }

    fn layout(&self) -> Result<Layout> {
        Ok(LAYOUT)
    }

    fn lease_time(&self) -> Millis {
        LEASE_TIME
    }

    fn failover_skip(&self) -> u32 {
        self.common.failover_skip
    }

    fn pin(&self) -> Option<u32> {
        self.settings.get().pin
    }

    fn own_node(&self, unpinned: Option<u32>) -> Option<u32> {
        self.pin().or(unpinned).filter(|_| !self.is_member())
    }

    fn is_member(&self) -> bool {
        self.settings.get().allocator.is_some()
    }

    fn points_at_itself(&self) -> bool {
        self.settings.get().allocator == Some(self.number)
    }

    fn history(&self) -> Result<History> {
        self.run().history.ok_or(Error::NoWorker)
    }

    fn confirm_history(&self) {
        self.run().is_confirmed = true;
    }

    fn has_standbys_away(&self) -> bool {
        self.run().restraint.is_some()
    }

    fn is_listening(&self) -> bool {
        self.common.time() < self.run().listening_until
    }

    fn is_just_restored(&self) -> bool {
        self.is_listening() && self.folder.borrow().is_from_dump
    }

    fn stop_listening(&self) {
        self.run().listening_until = Default::default();
    }

    fn become_allocator(&self) -> Result<bool> {
        Ok(false)
    }

    fn has_gathered(&self) -> bool {
        true
    }

    fn mark(&self) -> (UnixTime, UnixTime) {
        (self.disk.borrow().mark.unwrap_or_default().time(), self.run().generator.reached(LAYOUT))
    }

    fn skip_snowflakes(&self, to: UnixTime) {
        self.run().generator.skip_to(LAYOUT, to);
    }

    fn cut_cached(&self, key: &SlotKey, past: i64) -> bool {
        self.run().summons += 1;
        self.run().buffer(key.tag).cut(past)
    }

    fn discard_scopes(&self, tag: &str) {
        self.run().discard(|name| name::split(name).is_some_and(|(parent, _)| parent == tag));
    }

    fn changes(&self) -> u64 {
        self.run().changes
    }

    fn summons(&self) -> u64 {
        self.run().summons
    }

    fn hurry(&self) {
        self.run().summons += 1;
    }

    fn is_hurried(&self) -> bool {
        false
    }

    fn hear(&self, position: Lsn) {
        let mut run = self.run();
        (run.heard_until, run.silent_at) = (run.heard_until.max(position), self.common.time() + 3000);
    }

    fn heard_until(&self) -> Lsn {
        self.run().heard_until
    }

    fn are_members_silent(&self) -> bool {
        self.common.time() > self.run().silent_at
    }
}
