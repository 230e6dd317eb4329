//! What operators do to servers.

use super::disk::Disk;
use super::judge::Unknowable;
use super::server::{Folder, Server, Settings};
use super::world::World;
use crate::logic::error::Error;
use crate::logic::fleet::allocator::admission;
use crate::logic::fleet::history::Recovery;
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::{Catalog, Host};
use std::rc::Rc;

pub const MOST_SERVERS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Copy {
    BaseBackup,
    PointInTime,
    /// The backup's folder, with all the WAL that its source has flushed since.
    EndOfWal,
    /// `standby.signal`, and a recovery target.
    StandbyWithTarget,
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
        if server.is_writable() && server.flush() {
            server.checkpoint.replace(server.disk.borrow().clone());
        }
        let (disk, folder) = (server.flushed.borrow().clone(), server.folder.borrow().clone());
        Backup { source: server.number, name: server.name.clone(), settings: server.settings.get(), disk, folder }
    }

    /// Not yet running.
    fn make(&self, backup: Backup, copy: Copy, keeps_name: bool) -> Rc<Server> {
        let Backup { source, name, settings, mut disk, mut folder } = backup;
        if copy != Copy::Snapshot {
            folder.identity = self.common.random();
        }
        if let Some(source) = self
            .find(Some(source))
            .filter(|source| copy == Copy::EndOfWal && source.flushed.borrow().contains(disk.end))
        {
            disk = source.flushed.borrow().clone();
        }
        match copy {
            Copy::BaseBackup => folder.recovery = Recovery::Backup,
            Copy::PointInTime | Copy::EndOfWal => folder.recovery = Recovery::Archive,
            Copy::StandbyWithTarget => (folder.recovery, folder.has_target) = (Recovery::Standby, true),
            Copy::Dump => {
                folder = Folder { is_from_dump: true, ..self.empty_folder() };
                (disk.system, disk.timelines) = (self.common.random() as i64, Rc::new(vec![1]));
                if let Some(record) = &mut disk.record {
                    record.lineage = Default::default();
                    record.mark = record.mark.max(disk.mark.unwrap_or_default());
                }
            }
            Copy::Files | Copy::Snapshot => {}
        }
        if !matches!(copy, Copy::Dump | Copy::Files | Copy::Snapshot) {
            (folder.label, folder.stopped_at) = (Some(self.common.random()), None);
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
            _ => (64, None),
        };
        self.judge.borrow_mut().saw_loss(self, server, blocks, unnoticed);
        self.boot(server);
    }

    /// For good.
    pub fn destroy(&self, server: &Server) {
        server.crash();
        self.servers.borrow_mut().retain(|other| other.number != server.number);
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
        Some(restored.name.clone())
    }

    /// The source goes on.
    pub fn clone_server(&self, source: &Server, copy: Copy) -> Option<String> {
        // Two writable descendants that each look like a plain start or a promotion.
        let is_unnoticed = copy == Copy::Snapshot
            || source.count_listed() == Ok(0) && copy != Copy::BaseBackup
            || copy == Copy::StandbyWithTarget;
        if is_unnoticed && !source.is_member() || is_unnoticed && source.points_at_itself() {
            return None;
        }
        if copy == Copy::Files {
            self.stop(source);
        }
        let clone = self.make(self.back_up(source), copy, false);
        self.boot(source);
        if source.points_at_itself() {
            clone.settings.set(Settings { allocator: Some(clone.number), ..clone.settings.get() });
        }
        if source.is_member() && !source.points_at_itself() {
            self.boot(&clone)
        } else {
            self.start_copy(&clone, copy)
        }
        Some(clone.name.clone())
    }

    pub fn add_standby(&self, upstream: &Server) -> Option<String> {
        let standby = self.make(self.back_up(upstream), Copy::BaseBackup, false);
        standby.settings.set(Settings { upstream: Some(upstream.number), ..upstream.settings.get() });
        self.boot(&standby);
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
        self.judge.borrow_mut().saw_loss(
            self,
            standby,
            self.common.failover_skip.into(),
            Some(Unknowable::LostBeyondTheSkip),
        );
        standby.end_recovery();
        standby.enter_mode();
        self.keep_history(standby);
        Some(format!("in the place of {}", primary.name))
    }

    /// A crash, and then `pg_resetwal -f`.
    pub fn reset_wal(&self, server: &Server) {
        server.crash();
        self.descendants(server).iter().for_each(|standby| self.destroy(standby));
        let checkpoint = server.checkpoint.borrow().clone();
        server.flushed.replace(checkpoint.clone());
        server.disk.replace(checkpoint);
        server.folder.borrow_mut().stopped_at = Some(server.clock());
        self.judge.borrow_mut().saw_loss(self, server, 64, None);
        self.boot(server);
    }

    pub fn configure(&self, server: &Server, settings: Settings) {
        let before = server.settings.get();
        let is_repointed = before.pin == settings.pin && before.allocator.is_some() && settings.allocator.is_some();
        if !is_repointed && server.is_writable() {
            self.leave_mode(server);
        }
        server.settings.set(settings);
        if is_repointed && server.is_running() {
            self.hang_up(server);
            server.member.borrow_mut().iter_mut().for_each(|member| member.forget_allocator());
        } else if server.is_running() {
            server.enter_mode();
        }
    }

    /// Does what the server's refusal says, if what the hint asks about is so.
    pub fn follow_hint(&self, server: &Server) -> Option<String> {
        let record = server.record().ok()?;
        let is_only = !self.all().iter().any(|other| {
            other.number != server.number && !other.is_standby() && admission::check_is_no_member(&**other).is_ok()
        });
        match admission::obstacle(server, &record)
            .ok()?
            .filter(|_| is_only && admission::check_is_no_member(server).is_ok())
        {
            Some(Error::Recovering { missing })
                if self.all().iter().any(|other| missing.split(", ").next() == Some(&other.name)) =>
            {
                return None;
            }
            Some(Error::Recovering { .. } | Error::BaseBackup) => {}
            _ if is_only
                && record.standing == Standing::Allocator
                && record.is_pin_inherited
                && !server.is_listening()
                && record.hold.is_none()
                && server.pin().is_some() => {}
            _ => return None,
        }
        let retired = server.transaction(|| admission::recover(server)).ok()?;
        self.judge.borrow_mut().saw_allocator(self, server);
        self.keep_history(server);
        Some(format!("recover() gives {retired:?}"))
    }
}
