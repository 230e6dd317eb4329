//! A simulated server as the store of the real code.

use super::disk::{Disk, put, rows};
use super::server::Server;
use crate::logic::codes::layout::Layout;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::Steps;
use crate::logic::draw::slot::Source;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::state;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::lease::{Entry, Holder};
use crate::logic::fleet::listing::{Contact, Listing};
use crate::logic::fleet::protocol::{Horizon, Uses};
use crate::logic::fleet::record::{FleetId, Lineage, Record};
use crate::logic::fleet::reserve::Reserve;
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::{Catalog, Host, Inserted, Line, Registry};
use crate::logic::name::{self, Name};
use crate::logic::time::Lsn;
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
            is_unconfirmed: history.is_unconfirmed,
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
            self.judge().saw_record(self, &before, &record);
            let state = state::current(self, &record)?;
            self.judge().saw_state(self, state);
            if record.loss().is_some() && record.term != before.term || record.tenure != before.tenure {
                self.run().discard(|_| true);
            }
        }
        Ok(result)
    }

    fn keep_layout(&self, _: Layout) -> Result<()> {
        Ok(())
    }

    fn seat(&self) -> Result<Seat> {
        Ok(self.disk.borrow().seat)
    }

    fn change_seat(&self, edit: impl FnOnce(Seat) -> Seat) -> Result<Seat> {
        let seat = Seat::from_columns(edit(self.seat()?).to_columns());
        self.log_record(|disk, _| disk.seat = seat);
        Ok(seat)
    }

    fn counter(&self, name: &str) -> Result<Option<CounterRow>> {
        Ok(self.disk.borrow().counters.get(name).map(|&(row, _)| row))
    }

    fn lock_counter(&self, name: &str) -> Result<Option<(Rc<str>, CounterRow, Source)>> {
        let disk = self.disk.borrow();
        Ok(disk.counters.get_key_value(name).map(|(name, &(row, _))| (name.clone(), row, Source::Allocator)))
    }

    fn write_counter(&self, name: &mut Rc<str>, mut row: CounterRow, has_news: bool) -> (CounterRow, Lsn) {
        self.run().news += u64::from(has_news);
        self.run().activity += 1;
        self.judge().saw_counter(self, name, row);
        let position = self.log_record(|disk, at| {
            if has_news {
                row.moved = Lsn(at.into());
            }
            Rc::make_mut(&mut disk.counters).get_mut(name).unwrap().0 = row;
        });
        (row, position)
    }

    fn supply_counter(&self, name: &str, row: CounterRow) -> Result<()> {
        if self.counter(name)?.is_none() {
            self.run().news += 1;
            self.log_record(|disk, at| put(&mut disk.counters, name.into(), row, at));
        }
        Ok(())
    }

    fn changed_lines(&self, since: Option<Horizon>, _: Horizon, page: u32) -> Result<(Vec<Line>, bool)> {
        let (disk, first) = (self.disk.borrow(), page as usize * LINES_IN_A_PAGE);
        let mut all: Vec<_> = disk.counters.iter().collect();
        all.sort_by_key(|(_, (_, inserted))| *inserted);
        let mut lines = Vec::new();
        for &(name, &(row, inserted)) in all.iter().skip(first).take(LINES_IN_A_PAGE) {
            let tag = disk.tables.tags.get(name::split(name).map_or(&**name, |(tag, _)| tag));
            let written = inserted.max(tag.map_or(0, |&(_, written)| written));
            if since.is_none_or(|since| row.moved >= since.position || written >= since.transaction) {
                lines.push(Line { name: name.to_string(), steps: disk.steps(name), row: Some(row) });
            }
        }
        Ok((lines, first + LINES_IN_A_PAGE >= all.len()))
    }

    fn lines_after(&self, after: &str) -> Result<Vec<Line>> {
        let disk = self.disk.borrow();
        let later = rows(&disk.counters, None).filter(|(name, _)| &***name > after).take(LINES_IN_A_PAGE);
        Ok(later.map(|(name, &row)| Line { name: name.to_string(), steps: disk.steps(name), row: Some(row) }).collect())
    }

    fn has_other_writers(&self) -> Result<bool> {
        Ok(self.surroundings.get().has_other_writers)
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
        self.run().news += 1;
        self.write(|disk, at| put(&mut disk.tables.tags, tag.as_str().into(), steps, at))
    }

    fn delete_tag(&self, tag: Name, _: Rc<str>, keeps_counter: bool) -> Result<()> {
        self.run().news += 1;
        self.write(|disk, _| {
            Rc::make_mut(&mut disk.tables.tags).remove(tag.as_str());
            if !keeps_counter {
                Rc::make_mut(&mut disk.counters).remove(tag.as_str());
            }
        })
    }

    fn delete_scopes(&self, tag: Name) -> Result<()> {
        let is_scope = |name: &str| name::split(name).is_some_and(|(parent, _)| parent == &tag);
        self.write(|disk, _| Rc::make_mut(&mut disk.counters).retain(|name, _| !is_scope(name)))
    }

    fn delete_counters(&self, first: &str, last: &str, buried: i64) -> Result<()> {
        let goes = |name: &str, row: &CounterRow| (first..=last).contains(&name) && row.value < buried;
        rows(&self.disk.borrow().counters, None)
            .filter(|(name, row)| goes(name, row))
            .for_each(|(name, _)| self.judge().saw_burial(name));
        self.write(|disk, _| Rc::make_mut(&mut disk.counters).retain(|name, (row, _)| !goes(name, row)))
    }

    fn reserve_of(&self, tag: &str) -> Result<Option<Reserve>> {
        Ok(self.disk.borrow().reserves.get(tag).map(|&(row, _)| row))
    }

    fn change_reserve<R>(&self, tag: &str, edit: impl FnOnce(&mut Reserve) -> R) -> Result<R> {
        let mut row = self.reserve_of(tag)?.unwrap_or_default();
        let result = edit(&mut row);
        self.log_record(|disk, at| put(&mut disk.reserves, tag.into(), Reserve::from_columns(row.to_columns()), at));
        Ok(result)
    }

    fn reserves(&self) -> Result<Vec<(String, Reserve)>> {
        Ok(rows(&self.disk.borrow().reserves, None).map(|(tag, &row)| (tag.to_string(), row)).collect())
    }

    fn save_uses(&self, server: Uuid, uses: &Uses) -> Result<()> {
        self.write(|disk, at| {
            Rc::make_mut(&mut disk.tables.uses).retain(|key, _| (key.1, key.2) != (server, uses.database));
            for (tag, limit) in &uses.tags {
                put(&mut disk.tables.uses, (tag.clone(), server, uses.database), *limit, at);
            }
        })
    }

    fn forget_uses(&self, server: Uuid) -> Result<()> {
        self.write(|disk, _| Rc::make_mut(&mut disk.tables.uses).retain(|key, _| key.1 != server))
    }

    fn limit_of(&self, tag: &str, except: Option<Uuid>) -> Result<Option<i64>> {
        if self.surroundings.get().lacks_uses_table {
            return Err(Error::MissingObject("idgen.uses".into()));
        }
        let disk = self.disk.borrow();
        let uses = rows(&disk.tables.uses, None).filter(|(key, _)| key.0 == tag && Some(key.1) != except);
        Ok(uses.map(|(_, &limit)| limit).min())
    }

    fn key(&self, name: &str) -> Result<Option<OpaqueKey>> {
        Ok(self.disk.borrow().tables.keys.get(name).map(|((key, _), _)| key.clone()))
    }

    fn shared_key(&self, name: &str, fleet: FleetId) -> Result<Option<OpaqueKey>> {
        let is_shared = self.disk.borrow().tables.keys.get(name).is_some_and(|((_, with), _)| *with == Some(fleet));
        Ok(self.key(name)?.filter(|_| is_shared))
    }

    fn keys(&self, since: Option<u32>) -> Result<Vec<(String, OpaqueKey)>> {
        let disk = self.disk.borrow();
        Ok(rows(&disk.tables.keys, since).map(|(name, (key, _))| (name.to_string(), key.clone())).collect())
    }

    fn insert_key(&self, name: &str, key: &OpaqueKey) -> Result<bool> {
        if self.key(name)?.is_some() {
            return Ok(false);
        }
        self.write(|disk, at| put(&mut disk.tables.keys, name.into(), (key.clone(), None), at)).map(|()| true)
    }

    fn share_key(&self, name: &str, fleet: FleetId) -> Result<()> {
        let Some(key) = self.key(name)? else { return Ok(()) };
        self.write(|disk, at| put(&mut disk.tables.keys, name.into(), (key, Some(fleet)), at))
    }

    fn lease(&self, node: u32) -> Result<Option<Entry>> {
        Ok(self.disk.borrow().tables.leases.get(&node).map(|(entry, _)| entry.clone()))
    }

    fn lease_of(&self, holder: Holder) -> Result<Option<Entry>> {
        let disk = self.disk.borrow();
        Ok(rows(&disk.tables.leases, None).map(|(_, entry)| entry).find(|entry| entry.holder == holder).cloned())
    }

    fn leases(&self, since: Option<u32>) -> Result<Vec<Entry>> {
        Ok(rows(&self.disk.borrow().tables.leases, since).map(|(_, entry)| entry.clone()).collect())
    }

    fn save_lease(&self, entry: &Entry) -> Result<()> {
        assert!(entry.lease.from <= entry.lease.until, "the table's constraint");
        if entry.is_held()
            && let Some(other) = self.lease_of(entry.holder)?.filter(|other| other.lease.node != entry.lease.node)
        {
            self.save_lease(&Entry { holder: Holder::Nobody, ..other })?;
        }
        self.write(|disk, at| put(&mut disk.tables.leases, entry.lease.node, entry.clone(), at))
    }

    fn lock_lease(&self, _: u32) -> Result<()> {
        Ok(())
    }

    fn lock_registry(&self) -> Result<()> {
        Ok(())
    }

    fn registry(&self) -> Result<Option<Registry>> {
        Ok(self.disk.borrow().tables.registry)
    }

    fn save_registry(&self, registry: Registry) -> Result<()> {
        self.write(|disk, _| disk.tables.registry = Some(registry))
    }

    fn listing(&self, id: Uuid) -> Result<Option<Listing>> {
        Ok(self.disk.borrow().tables.roster.get(&id).map(|(listing, _)| listing.clone()))
    }

    fn roster(&self, after: i64) -> Result<Vec<Listing>> {
        let disk = self.disk.borrow();
        let all = rows(&disk.tables.roster, None).map(|(_, listing)| listing);
        Ok(all.filter(|listing| listing.member.revision > after).cloned().collect())
    }

    fn listed(&self) -> Result<Vec<Listing>> {
        Ok(self.disk.borrow().listed().cloned().collect())
    }

    fn count_listed(&self) -> Result<i64> {
        Ok(self.disk.borrow().listed().count() as i64)
    }

    fn has_any_moved(&self) -> Result<bool> {
        Ok(self.disk.borrow().listed().any(|listing| listing.has_moved))
    }

    fn last_revision(&self) -> Result<i64> {
        let disk = self.disk.borrow();
        Ok(rows(&disk.tables.roster, None).map(|(_, listing)| listing.member.revision).max().unwrap_or(0))
    }

    fn save_listing(&self, listing: &Listing) -> Result<()> {
        let contact = self.listing(listing.member.id)?.map_or(listing.contact, |stored| stored.contact);
        self.write(|disk, at| {
            put(&mut disk.tables.roster, listing.member.id, Listing { contact, ..listing.clone() }, at)
        })
    }

    fn save_contact(&self, id: Uuid, contact: Contact) -> Result<()> {
        let Some(stored) = self.listing(id)? else { return Ok(()) };
        let contact = Contact { sent: contact.sent.max(stored.contact.sent), ..contact };
        self.write(|disk, at| put(&mut disk.tables.roster, id, Listing { contact, ..stored }, at))
    }

    fn next_receipt(&self, id: Uuid, shown: i64) -> Result<i64> {
        let contact = self.listing(id)?.expect("it is listed").contact;
        self.save_contact(id, Contact { shown, sent: contact.sent + 1, ..contact }).map(|()| contact.sent + 1)
    }

    fn forget_fleet(&self) -> Result<()> {
        self.write(|disk, _| {
            (disk.tables.leases, disk.tables.roster, disk.tables.registry, disk.tables.uses) = Default::default()
        })
    }

    fn horizon(&self) -> Result<Horizon> {
        let (next, run) = (self.disk.borrow().end.position + 1, self.run());
        let (start, news, activity) = (run.start.as_u64_pair().1 as i64, run.news, run.activity);
        Ok(Horizon { position: Lsn(next), transaction: next as u32, start, news, activity, ..Horizon::default() })
    }

    fn has_adopted_sequences(&self) -> bool {
        self.surroundings.get().has_adopted_sequences
    }
}
