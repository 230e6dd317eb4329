//! A simulated server: its disk and folder, and how it starts, stops and commits.

use super::disk::{Disk, Tables};
use super::judge::Judge;
use super::run::Run;
use super::service::Service;
use crate::logic::codes::layout::Layout;
use crate::logic::draw::keeper::Keeper;
use crate::logic::draw::mark::Stamped;
use crate::logic::error::Result;
use crate::logic::fleet::history::{History, Startup};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::member::Member;
use crate::logic::fleet::protocol::{Letter, Reply};
use crate::logic::fleet::store::Host;
use crate::logic::name::Name;
use crate::logic::tests::T;
use crate::logic::time::{Lsn, Millis, Monotonic, UnixTime};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use uuid::Uuid;

/// Few node numbers, but enough that a recovery holds one back for each server: see `Unknowable::UnnamedHolders`.
pub const LAYOUT: Layout = Layout { node_bits: 6, ..crate::logic::tests::LAYOUT };
pub const LEASE_TIME: Millis = 20_000;

/// What all servers of a world share.
pub struct Common {
    pub elapsed: Cell<Millis>,
    pub chance: RefCell<SmallRng>,
    pub failover_skip: u32,
    pub reserve: Millis,
    pub judge: RefCell<Judge>,
    pub service: RefCell<Service>,
    pub is_verbose: bool,
    /// Only while a failure is replayed for a person to read.
    pub notes: Option<RefCell<Vec<String>>>,
}

impl Common {
    pub fn new(failover_skip: u32, reserve: Millis) -> Common {
        let (chance, (elapsed, judge, service)) = (SmallRng::seed_from_u64(0).into(), Default::default());
        Common { elapsed, chance, failover_skip, reserve, judge, service, is_verbose: false, notes: None }
    }

    pub fn time(&self) -> Monotonic {
        Monotonic(1_000_000 + self.elapsed.get())
    }

    pub fn reseed(&self, seed: u64) {
        self.chance.replace(SmallRng::seed_from_u64(seed));
    }

    pub fn random(&self) -> u64 {
        self.chance.borrow_mut().random()
    }

    pub fn uuid(&self) -> Uuid {
        Uuid::from_u64_pair(self.random(), self.random())
    }

    pub fn note(&self, line: impl Fn() -> String) {
        self.notes.iter().for_each(|notes| notes.borrow_mut().push(line()));
    }

    pub fn note_letter(&self, allocator: &Server, Letter { from, request }: &Letter, reply: &Reply) {
        if self.is_verbose {
            self.note(|| {
                format!("{} ms: {from:?} to {}: {request:?}\n        {reply:?}", self.elapsed.get(), allocator.name)
            });
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Network {
    #[default]
    Open,
    Cut,
    LosesReplies,
    Repeats,
    /// A batch arrives after its sender has given up on it.
    DelaysRequests,
    DelaysReplies,
}

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub network: Network,
    pub is_frozen: bool,
    pub is_disk_full: bool,
    pub is_folder_full: bool,
    pub skew: Millis,
    /// It crashes just before this many more writes.
    pub fuse: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// The server that `idgen.allocator` names. None is `local`.
    pub allocator: Option<usize>,
    pub pin: Option<u32>,
    pub upstream: Option<usize>,
}

/// What only scripted scenarios vary. Schedules have one database on each server, and one transaction at a time.
#[derive(Clone, Copy, Default)]
pub struct Surroundings {
    /// They have yet to hand their tags over.
    pub has_other_databases: bool,
    pub has_other_writers: bool,
    pub has_adopted_sequences: bool,
    pub lacks_uses_table: bool,
    /// In place of the world's.
    pub reserve: Option<Millis>,
    pub layout: Option<Layout>,
}

/// What is in the data folder but not in the WAL.
#[derive(Clone)]
pub struct Folder {
    pub identity: u64,
    pub label: Option<u64>,
    pub startup: Startup,
    pub is_from_dump: bool,
    pub history: Option<History>,
    pub reset: Option<Lsn>,
    /// The allocator that last welcomed it.
    pub last_allocator: Option<usize>,
}

/// Who waits for a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a member needs it to be Copy")]
pub enum Caller {
    Slot(Name),
    Session,
}

pub struct Server {
    /// Never used again.
    pub number: usize,
    /// Its address, which a restore in place keeps.
    pub name: String,
    pub common: Rc<Common>,
    pub settings: Cell<Settings>,
    pub faults: Cell<Faults>,
    pub surroundings: Cell<Surroundings>,
    pub disk: RefCell<Disk>,
    pub flushed: RefCell<Disk>,
    pub checkpoint: RefCell<Disk>,
    pub folder: RefCell<Folder>,
    pub member: RefCell<Option<Member<Caller>>>,
    running: RefCell<Option<Run>>,
    /// As the open transaction found them.
    committed: RefCell<Option<Tables>>,
}

impl Server {
    pub fn new(
        number: usize,
        name: String,
        common: Rc<Common>,
        settings: Settings,
        disk: Disk,
        folder: Folder,
    ) -> Server {
        let (faults, surroundings, member, running, committed) = Default::default();
        let [disk, flushed, checkpoint] = [(); 3].map(|()| RefCell::new(disk.clone()));
        Server {
            number,
            name,
            common,
            settings: settings.into(),
            faults,
            surroundings,
            disk,
            flushed,
            checkpoint,
            folder: folder.into(),
            member,
            running,
            committed,
        }
    }

    pub fn run(&self) -> RefMut<'_, Run> {
        RefMut::map(self.running.borrow_mut(), |run| run.as_mut().expect("the server is running"))
    }

    pub fn judge(&self) -> RefMut<'_, Judge> {
        self.common.judge.borrow_mut()
    }

    /// By its settings, it is a primary that draws on no other server.
    pub fn grants(&self) -> bool {
        !self.is_standby() && self.settings.get().allocator.is_none_or(|allocator| allocator == self.number)
    }

    pub fn is_running(&self) -> bool {
        self.running.borrow().is_some()
    }

    pub fn is_awake(&self) -> bool {
        self.running.borrow().as_ref().is_some_and(|run| run.wreck.is_none()) && !self.faults.get().is_frozen
    }

    pub fn is_standby(&self) -> bool {
        self.settings.get().upstream.is_some()
    }

    pub fn is_writable(&self) -> bool {
        self.is_awake() && self.run().history.is_some()
    }

    pub fn clock(&self) -> UnixTime {
        T + self.common.elapsed.get() + self.faults.get().skew
    }

    pub fn set_fault(&self, change: impl FnOnce(&mut Faults)) {
        let mut faults = self.faults.get();
        change(&mut faults);
        self.faults.set(faults);
    }

    pub fn log_record(&self, change: impl FnOnce(&mut Disk, u32)) -> Lsn {
        let mut disk = self.disk.borrow_mut();
        if self.faults.get().fuse == Some(0) {
            let tables = self.committed.borrow().clone().unwrap_or_else(|| disk.tables.clone());
            self.run().wreck.get_or_insert(Disk { tables, ..disk.clone() });
        }
        self.set_fault(|faults| faults.fuse = faults.fuse.and_then(|writes| writes.checked_sub(1)));
        let position = disk.append();
        change(&mut disk, position);
        Lsn(position.into())
    }

    pub fn transaction<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let before = self.disk.borrow().tables.clone();
        self.committed.replace(Some(before.clone()));
        let result = work();
        let after = self.disk.borrow().tables.clone();
        let has_written = !(Rc::ptr_eq(&before.tags, &after.tags)
            && Rc::ptr_eq(&before.keys, &after.keys)
            && Rc::ptr_eq(&before.leases, &after.leases)
            && Rc::ptr_eq(&before.uses, &after.uses)
            && Rc::ptr_eq(&before.roster, &after.roster));
        match result {
            Ok(_) if has_written => _ = self.log_record(|disk, _| disk.last_commit = self.clock()),
            Ok(_) => {}
            Err(_) => self.disk.borrow_mut().tables = before,
        }
        self.committed.take();
        result
    }

    /// False if the WAL is not on disk.
    pub fn flush(&self) -> bool {
        let is_flushed = self.is_awake() && !self.faults.get().is_disk_full;
        if is_flushed && self.flushed.borrow().end != self.disk.borrow().end {
            self.flushed.replace(self.disk.borrow().clone());
            self.judge().saw_flush(self);
        }
        is_flushed
    }

    pub fn crash(&self) {
        self.member.take();
        let wreck = self.running.take().and_then(|run| run.wreck);
        // The WAL writer may have got that far.
        if let Some(wreck) = wreck.filter(|_| self.common.random().is_multiple_of(2) && !self.faults.get().is_disk_full)
        {
            self.flushed.replace(wreck);
            self.judge().saw_flush(self);
        }
        self.disk.replace(self.flushed.borrow().clone());
        self.set_fault(|faults| (faults.fuse, faults.is_frozen) = (None, false));
    }

    pub fn stop(&self, has_standbys: bool) {
        if self.is_writable() {
            if has_standbys {
                self.stamp_mark(true);
            }
            if self.flush() {
                self.checkpoint.replace(self.disk.borrow().clone());
            }
        }
        self.crash();
    }

    pub fn stamp_mark(&self, is_stop: bool) {
        self.log_record(|disk, _| {
            (disk.mark, disk.last_commit) =
                (Some(disk.mark.unwrap_or_default().next(disk.timeline(), is_stop)), self.clock())
        });
    }

    pub fn raise_mark(&self, time: UnixTime) -> Lsn {
        self.run().activity += 1;
        self.log_record(|disk, _| {
            (disk.mark, disk.last_commit) =
                (disk.mark.max(Some(Stamped::new(time, disk.timeline().into()))), self.clock())
        })
    }

    pub fn boot(&self) {
        self.running.replace(Some(Run { start: self.common.uuid(), ..Run::default() }));
        if self.is_standby() {
            self.folder.borrow_mut().startup = Startup::Standby;
            self.run().received_at = Some(self.common.time());
        } else {
            self.end_recovery();
        }
        self.enter_mode();
    }

    /// Becomes a primary.
    pub fn end_recovery(&self) {
        let (mut folder, mut disk) = (self.folder.borrow_mut(), self.disk.borrow_mut());
        disk.begin_run(self.common.random());
        // PostgreSQL removes the signal files, whether or not idgen gets to save its history.
        self.run().startup = Some(std::mem::replace(&mut folder.startup, Startup::Plain));
        if matches!(self.run().startup, Some(Startup::Standby | Startup::Archive)) {
            let timeline = disk.timeline() + 1;
            Rc::make_mut(&mut disk.timelines).push(timeline);
        }
        self.flushed.replace(disk.clone());
        self.checkpoint.replace(disk.clone());
    }

    pub fn enter_mode(&self) {
        let Settings { allocator, pin, .. } = self.settings.get();
        self.member
            .replace(allocator.map(|_| Member::new(self.start(), self.name.clone(), pin, self.common.uuid(), None)));
        self.accept(None);
        let mut run = self.run();
        (run.connection, run.delayed, run.is_own_allocator) = (None, None, false);
        run.slots.clear();
    }

    /// What the generator may issue under from now on.
    pub fn accept(&self, lease: Option<Lease>) {
        let mut run = self.run();
        if run.lease.zip(lease).is_none_or(|(held, lease)| !held.is_same(lease)) {
            run.generator.close(LAYOUT);
            run.keeper = Keeper::default();
            if let Some(lease) = lease {
                run.generator.open(LAYOUT, lease.node, lease.from);
            }
        }
        run.lease = lease;
    }
}

impl Faults {
    pub fn is_any(self) -> bool {
        self.network != Network::Open || self.is_frozen || self.is_disk_full || self.is_folder_full || self.skew != 0
    }
}
