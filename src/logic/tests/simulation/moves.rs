//! What operators do to servers.

use super::disk::Disk;
use super::server::{Folder, Server, Settings};
use super::unknowable::Unknowable;
use super::world::World;
use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::history::{RESTORE_SKIP, RESTRAINT, Startup};
use crate::logic::fleet::record::{FleetId, Lineage, Record, Standing};
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Catalog;
use crate::logic::time::Lsn;
use std::rc::Rc;

pub const MOST_SERVERS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Copy {
    BaseBackup,
    PointInTime,
    /// The backup's folder, with all the WAL that its source has flushed since.
    EndOfWal,
    Dump,
    /// Of a stopped server.
    Files,
    /// A snapshot of the disk, which looks like the server itself.
    Snapshot,
}

#[derive(Clone)]
pub struct Backup {
    source: usize,
    name: String,
    settings: Settings,
    disk: Disk,
    folder: Folder,
}

impl World {
    pub fn back_up(&self, server: &Server) -> Backup {
        // A dump carries every skip that is owed.
        if server.is_writable() && server.record().is_ok() && server.flush() {
            server.checkpoint.replace(server.disk.borrow().clone());
        }
        let (disk, folder) = (server.flushed.borrow().clone(), server.folder.borrow().clone());
        Backup { source: server.number, name: server.name.clone(), settings: server.settings.get(), disk, folder }
    }

    /// Not yet running.
    fn make(&self, backup: Backup, copy: Copy, keeps_name: bool) -> Rc<Server> {
        let Backup { source, name, settings, mut disk, mut folder } = backup;
        if copy == Copy::Snapshot {
            self.common.judge.borrow_mut().saw_twin(disk.seat.member);
        } else {
            folder.identity = self.common.random();
        }
        if let Some(source) = self
            .find(Some(source))
            .filter(|source| copy == Copy::EndOfWal && source.flushed.borrow().contains(disk.end))
        {
            disk = source.flushed.borrow().clone();
        }
        match copy {
            Copy::BaseBackup => folder.startup = Startup::Backup,
            Copy::PointInTime | Copy::EndOfWal => folder.startup = Startup::Archive,
            Copy::Dump => {
                folder = Folder { is_from_dump: true, ..self.empty_folder() };
                (disk.system, disk.timelines) = (self.common.random() as i64, Rc::new(vec![1]));
                let (mark, here) =
                    (disk.mark.take(), Lineage { system: disk.system, database: 1, timeline: 1, ..Lineage::default() });
                disk.record = disk.record.map(|dumped| {
                    let mut record = Record::new(here, FleetId(self.common.random() as i64));
                    let mark = dumped.mark.max(mark.unwrap_or_default());
                    record.merge(&Record { mark, ..dumped }, self.common.random() as u32);
                    record
                });
                (disk.seat, disk.reserves, disk.tables.uses) =
                    (Seat::default().merge(disk.seat), Rc::default(), Rc::default());
            }
            Copy::Files | Copy::Snapshot => {}
        }
        if !matches!(copy, Copy::Dump | Copy::Files | Copy::Snapshot) {
            folder.label = Some(self.common.random());
        }
        self.add(
            (keeps_name || copy == Copy::Snapshot).then_some(name),
            Settings { upstream: None, ..settings },
            disk,
            folder,
        )
    }

    fn start_copy(&self, server: &Server, copy: Copy) {
        let (blocks, unnoticed) = match copy {
            Copy::Snapshot => (0, Some(Unknowable::Rollback)),
            Copy::Dump | Copy::Files => (0, None),
            _ => (RESTORE_SKIP, None),
        };
        let (pin, history) = (server.settings.get().pin, server.folder.borrow().history);
        let is_new_pin = pin.is_some() && pin != history.and_then(|history| history.own_node);
        let is_allocator = server.disk.borrow().record.is_some_and(|record| record.standing == Standing::Allocator);
        if copy == Copy::BaseBackup && server.grants() && is_new_pin && !is_allocator {
            return self.fence(server, Unknowable::UncheckedPin);
        }
        server.judge().saw_loss(server, blocks, unnoticed);
        self.boot(server);
    }

    /// For good.
    pub fn destroy(&self, server: &Server) {
        server.crash();
        self.servers.borrow_mut().retain(|other| other.number != server.number);
        server.judge().saw_end(server);
    }

    /// Keeps a schedule out of a case that idgen cannot know.
    pub fn fence(&self, server: &Server, cause: Unknowable) {
        self.common.note(|| format!("{} is fenced: {cause:?}", server.name));
        self.descendants(server).iter().for_each(|standby| self.destroy(standby));
        self.destroy(server);
    }

    /// A farewell that is lost is as good as none.
    fn check_farewells(&self, before: &Server, after: &Server) {
        let moved = |server: &Server| server.flushed.borrow().listed().filter(|listing| listing.has_moved).count();
        if after.grants() && moved(after) < moved(before) {
            self.fence(after, Unknowable::LeftWithoutFarewell);
        }
    }

    /// As a failover address would.
    fn take_address(&self, old: usize, new: &Server) {
        for server in self.all() {
            let settings = server.settings.get();
            let allocator = settings.allocator.map(|allocator| if allocator == old { new.number } else { allocator });
            server.settings.set(Settings { allocator, ..settings });
        }
        for backup in self.backups.borrow_mut().iter_mut() {
            backup.source = if backup.source == old { new.number } else { backup.source };
            backup.settings.allocator =
                backup.settings.allocator.map(|allocator| if allocator == old { new.number } else { allocator });
        }
    }

    /// The backup takes the place of its source, which is lost with its standbys.
    pub fn restore(&self, backup: Backup, copy: Copy, keeps_name: bool) -> Option<String> {
        let source = self.find(Some(backup.source))?;
        let restored = self.make(backup, copy, keeps_name);
        self.descendants(&source).iter().chain([&source]).for_each(|server| self.destroy(server));
        self.take_address(source.number, &restored);
        self.common.note(|| format!("{} is lost, and its backup becomes {}", source.name, restored.name));
        self.start_copy(&restored, copy);
        if copy == Copy::Snapshot {
            self.check_farewells(&source, &restored);
        }
        Some(restored.name.clone())
    }

    /// The source goes on.
    pub fn clone_server(&self, source: &Server, copy: Copy) -> Option<String> {
        // One that has left its fleet still has that fleet's list, and issues if it is pinned.
        let has_left = source.disk.borrow().is_joined() && source.settings.get().pin.is_some();
        let has_no_members = has_left || source.count_listed() == Ok(0);
        let is_unnoticed = copy == Copy::Snapshot || has_no_members && copy != Copy::BaseBackup;
        // Two members with one id could each answer to another allocator.
        let ids: Vec<_> = self
            .all()
            .iter()
            .filter(|server| !server.is_standby())
            .map(|server| server.disk.borrow().seat.member)
            .collect();
        let has_twins = ids.iter().any(|id| !id.is_nil() && ids.iter().filter(|other| *other == id).count() > 1);
        let has_rivals = self.all().iter().filter(|server| server.grants()).count() > 1;
        if source.grants() && (is_unnoticed || has_twins) || copy == Copy::Snapshot && has_rivals {
            self.common.note(|| format!("No clone is made: {:?}", Unknowable::TwoWritableDescendants));
            return None;
        }
        if copy == Copy::Files {
            self.stop(source);
        }
        let clone = self.make(self.back_up(source), copy, false);
        self.boot(source);
        if source.settings.get().allocator == Some(source.number) {
            clone.settings.set(Settings { allocator: Some(clone.number), ..clone.settings.get() });
        }
        if source.grants() {
            self.start_copy(&clone, copy);
            // From here on, each lacks what the other grants.
            source.judge().saw_loss(source, 0, None);
        } else {
            self.boot(&clone);
        }
        // A member's copied files look like a move, so a recovery would take the copy's word for both.
        if copy == Copy::Files && !source.grants() {
            let is_serving = self
                .find(clone.settings.get().allocator)
                .is_some_and(|allocator| allocator.observe() == Some(State::Serving));
            for server in [&*clone, source] {
                (0..if is_serving { 3 } else { 0 }).for_each(|_| self.talk(server));
            }
            // Or the source's, which leads it to the copy only once the source has saved its name.
            let seat = clone.flushed.borrow().seat;
            let is_named = source.flushed.borrow().listed().any(|listing| listing.member.id == seat.member);
            if !is_serving || seat.predecessor.is_some() || !is_named || !clone.is_writable() {
                self.fence(&clone, Unknowable::TwoWritableDescendants);
            }
        }
        Some(clone.name.clone())
    }

    pub fn add_standby(&self, upstream: &Server) -> Option<String> {
        let standby = self.make(self.back_up(upstream), Copy::BaseBackup, false);
        standby.settings.set(Settings { upstream: Some(upstream.number), ..upstream.settings.get() });
        self.boot(&standby);
        self.keep_history(upstream);
        Some(standby.name.clone())
    }

    fn descendants(&self, server: &Server) -> Vec<Rc<Server>> {
        let direct = self.all().into_iter().filter(|standby| standby.settings.get().upstream == Some(server.number));
        direct.flat_map(|standby| self.descendants(&standby).into_iter().chain([standby])).collect()
    }

    /// The primary is fenced first. Its other standbys follow the new one if they can, or else wait as they are.
    pub fn promote(&self, standby: &Rc<Server>) -> Option<String> {
        let mut primary = self.find(standby.settings.get().upstream)?;
        while let Some(upstream) = self.find(primary.settings.get().upstream) {
            primary = upstream;
        }
        if primary.is_standby() || !standby.is_awake() {
            return None;
        }
        // With no skip, only a synchronous standby may be promoted.
        if self.common.failover_skip == 0 && standby.disk.borrow().end != primary.flushed.borrow().end {
            return None;
        }
        let is_at_earlier_stop = standby.disk.borrow().timeline() < primary.disk.borrow().timeline()
            && standby.disk.borrow().mark.is_some_and(|mark| mark.is_stop());
        if is_at_earlier_stop && standby.run().received_at.is_some_and(|at| self.common.time() < at + RESTRAINT) {
            self.common.note(|| format!("No second switchover: {:?}", Unknowable::TwoWritableDescendants));
            return None;
        }
        let gives_pin_up = primary.settings.get().pin.is_some_and(|pin| standby.settings.get().pin != Some(pin));
        if gives_pin_up && primary.grants() && primary.flushed.borrow().listed().next().is_none() {
            self.common.note(|| format!("No promotion: {:?}", Unknowable::UncheckedPin));
            return None;
        }
        self.destroy(&primary);
        standby.settings.set(Settings {
            upstream: None,
            allocator: primary.settings.get().allocator,
            ..standby.settings.get()
        });
        for sibling in
            self.descendants(&primary).iter().filter(|sibling| sibling.settings.get().upstream == Some(primary.number))
        {
            sibling.settings.set(Settings { upstream: Some(standby.number), ..sibling.settings.get() });
        }
        self.take_address(primary.number, standby);
        standby.judge().saw_failover(&primary.flushed.borrow());
        standby.judge().saw_loss(standby, self.common.failover_skip, Some(Unknowable::LostBeyondTheSkip));
        standby.end_recovery();
        standby.enter_mode();
        self.keep_history(standby);
        self.check_farewells(&primary, standby);
        Some(format!("in the place of {}", primary.name))
    }

    /// The allocator is lost with its backups, and a member takes its place.
    pub fn take_over(&self, member: &Server) -> Option<String> {
        let lost = self.find(member.settings.get().allocator).filter(|lost| lost.number != member.number)?;
        if !member.flushed.borrow().is_joined() {
            return None;
        }
        let holds = |pin| {
            let (id, leases) = (member.flushed.borrow().seat.member, lost.flushed.borrow().tables.leases.clone());
            leases.get(&pin).is_some_and(|(entry, _)| entry.pinned && entry.member == Some(id))
        };
        if !member.settings.get().pin.is_none_or(holds) {
            self.common.note(|| format!("No takeover: {:?}", Unknowable::UncheckedPin));
            return None;
        }
        self.descendants(&lost).iter().chain([&lost]).for_each(|server| self.destroy(server));
        self.backups.borrow_mut().retain(|backup| ![lost.number, member.number].contains(&backup.source));
        self.descendants(member).iter().for_each(|standby| self.destroy(standby));
        self.configure(member, Settings { allocator: None, ..member.settings.get() });
        self.take_address(lost.number, member);
        member.judge().saw_end(member);
        member.judge().saw_loss(member, 0, None);
        Some(format!("from {}", lost.name))
    }

    /// A crash, and then `pg_resetwal -f`.
    pub fn reset_wal(&self, server: &Server) {
        server.crash();
        self.descendants(server).iter().for_each(|standby| self.destroy(standby));
        let checkpoint = server.checkpoint.borrow().clone();
        server.flushed.replace(checkpoint.clone());
        server.disk.replace(checkpoint);
        self.forget_use(server);
        server.folder.borrow_mut().reset = Some(Lsn(self.common.random()));
        server.judge().saw_end(server);
        server.judge().saw_loss(server, RESTORE_SKIP, None);
        self.boot(server);
    }

    pub fn configure(&self, server: &Server, settings: Settings) {
        let before = server.settings.get();
        let is_repointed = before.pin == settings.pin
            && before.allocator.is_some_and(|to| to != server.number)
            && settings.allocator.is_some();
        if !is_repointed && server.is_writable() {
            self.leave_mode(server, false);
        }
        // It says no farewell to an allocator whose welcome never arrived.
        let is_unwelcomed = is_repointed && server.folder.borrow().last_allocator != before.allocator;
        let lists_it = |left: &Rc<Server>| left.grants() && left.listing(server.disk.borrow().seat.member) != Ok(None);
        if let Some(left) = self.find(before.allocator).filter(|left| is_unwelcomed && lists_it(left)) {
            self.fence(&left, Unknowable::LeftWithoutFarewell);
        }
        server.settings.set(settings);
        if is_repointed && server.is_running() {
            self.hang_up(server);
            server.member.borrow_mut().iter_mut().for_each(|member| member.forget_allocator());
        } else if server.is_running() {
            server.enter_mode();
        }
    }
}
