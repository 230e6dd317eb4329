//! A simulated server: its disk, folder and memory, and how it starts, stops and commits.

use super::disk::{Disk, Point, Tables};
use crate::logic::codes::layout::Layout;
use crate::logic::draw::mark::Stamped;
use crate::logic::draw::slot::{Buffer, Slot, SlotKey};
use crate::logic::draw::snowflake::Generator;
use crate::logic::draw::window::Window;
use crate::logic::error::Result;
use crate::logic::fleet::history::{Evidence, History, RESTRAINT, Recovery};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::member::Member;
use crate::logic::fleet::memory::{Memory, Note};
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::fleet::store::Host;
use crate::logic::name::Name;
use crate::logic::tests::T;
use crate::logic::time::{Lsn, Millis, Monotonic, UnixTime};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use uuid::Uuid;

/// Few node numbers, so that they change hands.
pub const LAYOUT: Layout = Layout { node_bits: 5, ..crate::logic::tests::LAYOUT };
pub const LEASE_TIME: Millis = 20_000;

/// What all servers of a world share.
pub struct Common {
    pub elapsed: Cell<Millis>,
    pub chance: RefCell<SmallRng>,
    pub failover_skip: u32,
    /// Only while a failure is replayed for a person to read.
    pub notes: Option<RefCell<Vec<String>>>,
}

impl Common {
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

/// What is in the data folder but not in the WAL.
#[derive(Clone)]
pub struct Folder {
    pub identity: u64,
    pub label: Option<u64>,
    pub recovery: Recovery,
    pub has_target: bool,
    pub is_from_dump: bool,
    pub history: Option<History>,
    pub stopped_at: Option<UnixTime>,
    pub memory: Vec<Note>,
}

/// Who waits for a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Slot(Name),
    Session,
}

/// What a crash loses.
pub struct Run {
    pub start: Uuid,
    pub history: Option<History>,
    pub is_confirmed: bool,
    pub restraint: Option<(Point, Monotonic, UnixTime)>,
    pub listening_until: Monotonic,
    /// On a standby: when it last received anything.
    pub received_at: Option<Monotonic>,
    pub slots: BTreeMap<Name, (Slot, Window)>,
    pub generator: Generator,
    pub lease: Option<Lease>,
    pub mark: UnixTime,
    pub last_issued: UnixTime,
    pub version: u64,
    pub changes: u64,
    pub summons: u64,
    pub heard_until: Lsn,
    pub silent_at: Monotonic,
    pub posted: Vec<Request>,
    pub answers: Vec<Reply>,
    /// The start of the server that the link is connected to, and a reply that is on its way.
    pub connection: Option<Uuid>,
    pub delayed: Option<Vec<Reply>>,
    /// What the fuse has left on disk. Nothing that happens afterwards counts.
    pub wreck: Option<Disk>,
}

impl Run {
    pub fn buffer(&mut self, name: Name) -> Buffer<'_> {
        let (slot, window) =
            self.slots.entry(name).or_insert_with(|| (Slot::new(SlotKey::at_allocator(name), 0), Window::empty()));
        Buffer::new(slot, window)
    }

    pub fn discard(&mut self, is_chosen: impl Fn(&str) -> bool) {
        for (_, (slot, window)) in self.slots.iter_mut().filter(|(name, _)| is_chosen(name)) {
            Buffer::new(slot, window).discard();
        }
    }
}

pub struct Server {
    /// Never used again.
    pub number: usize,
    /// Its address, which a restore in place keeps.
    pub name: String,
    pub common: Rc<Common>,
    pub settings: Cell<Settings>,
    pub faults: Cell<Faults>,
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
        let (faults, member, running, committed) = Default::default();
        let [disk, flushed, checkpoint] = [(); 3].map(|()| RefCell::new(disk.clone()));
        Server {
            number,
            name,
            common,
            settings: settings.into(),
            faults,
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
        }
        self.disk.replace(self.flushed.borrow().clone());
        self.set_fault(|faults| (faults.fuse, faults.is_frozen) = (None, false));
    }

    pub fn stop(&self, standbys: usize) {
        if self.is_writable() {
            let history = self.run().history.unwrap();
            let awaited = if self.has_standbys_away() { history.standbys } else { 0 };
            self.save_history(History { standbys: standbys.max(awaited), ..history });
            self.log_record(|disk, _| disk.shutdown = Some((disk.end, self.clock())));
            if self.flush() {
                self.checkpoint.replace(self.disk.borrow().clone());
                self.folder.borrow_mut().stopped_at = Some(self.clock());
            }
        }
        self.crash();
    }

    pub fn boot(&self) {
        let (start, (history, is_confirmed, restraint, listening_until, received_at, slots, lease, mark, last_issued)) =
            (self.common.uuid(), Default::default());
        let (version, changes, summons, heard_until, silent_at, posted, answers, connection, delayed, wreck) =
            Default::default();
        let generator = Generator::closed();
        self.running.replace(Some(Run {
            start,
            history,
            is_confirmed,
            restraint,
            listening_until,
            received_at,
            slots,
            generator,
            lease,
            mark,
            last_issued,
            version,
            changes,
            summons,
            heard_until,
            silent_at,
            posted,
            answers,
            connection,
            delayed,
            wreck,
        }));
        if self.is_standby() {
            self.folder.borrow_mut().recovery = Recovery::Standby;
        } else {
            self.end_recovery();
        }
        self.enter_mode();
    }

    /// Becomes a primary.
    pub fn end_recovery(&self) {
        let (folder, mut disk) = (self.folder.borrow().clone(), self.disk.borrow_mut());
        disk.begin_run(self.common.random());
        if matches!(folder.recovery, Recovery::Standby | Recovery::Archive) {
            let timeline = disk.timeline() + 1;
            Rc::make_mut(&mut disk.timelines).push(timeline);
        } else if folder.stopped_at.is_none() {
            disk.append();
            disk.shutdown = Some((disk.end, self.clock()));
        }
        self.flushed.replace(disk.clone());
    }

    pub fn enter_mode(&self) {
        let Settings { allocator, pin, .. } = self.settings.get();
        let (folder, common) = (self.folder.borrow(), &self.common);
        let place = folder.identity ^ seahash::hash(self.name.as_bytes());
        let member = || {
            Member::new(
                Memory::load(folder.memory.clone(), place, common.uuid()),
                self.peer().start,
                self.name.clone(),
                common.uuid(),
                pin,
            )
        };
        self.member.replace(allocator.map(|_| member()));
        let mut run = self.run();
        run.generator.close(LAYOUT);
        (run.lease, run.connection, run.delayed) = (None, None, None);
        run.slots.clear();
    }

    fn save_history(&self, history: History) -> bool {
        let is_saved = !self.faults.get().is_folder_full || self.folder.borrow().history == Some(history);
        if is_saved {
            self.folder.borrow_mut().history = Some(history);
        }
        is_saved
    }

    /// The worker's care of the server's history. `standbys_at` counts those that have a point.
    pub fn work(&self, standbys_at: impl Fn(Point) -> usize) {
        let (folder, disk, published) = (self.folder.borrow().clone(), self.disk.borrow().clone(), self.run().history);
        if self.is_standby() {
            self.save_history(folder.history.unwrap_or_default().follow(disk.system, disk.timeline()));
            return;
        }
        let received_at = self.run().received_at;
        let seen = Evidence {
            system: disk.system,
            timeline: disk.timeline(),
            recovery: folder.recovery,
            label: folder.label,
            folder: folder.identity,
            now: self.clock(),
            last_commit: disk.last_commit,
            quiet: received_at.map_or(0, |at| self.common.time() - at),
            shutdown: disk
                .shutdown
                .filter(|(at, _)| received_at.is_some() && disk.earlier.last() == Some(at))
                .map(|(_, time)| time),
            stopped_at: folder.stopped_at,
            mark: disk.mark,
            failover_skip: self.failover_skip(),
            lease_time: LEASE_TIME,
            random: self.random(),
        };
        let mut history = published.unwrap_or_else(|| History::begin(folder.history, &seen));
        if self.run().is_confirmed {
            history = history.confirm(self.clock(), self.is_member());
        }
        if !history.is_unconfirmed {
            history.own_node = self.own_node(Some(0));
        }
        if published != Some(history) && self.save_history(history) {
            let resume_at = history.event.map_or_else(Default::default, |event| event.resume_at);
            let time = resume_at.max(disk.mark.filter(|_| published.is_none()).unwrap_or_default().time());
            self.skip_snowflakes(time);
            self.log_record(|disk, _| {
                disk.mark = disk.mark.map(|mark| mark.max(Stamped::new(resume_at, disk.timeline().into())))
            });
            self.flush();
            self.run().history = Some(history);
            if published.is_none() {
                if history.event != folder.history.and_then(|saved| saved.event) {
                    self.log(history.event.unwrap().kind.describe());
                }
                let mut folder = self.folder.borrow_mut();
                (folder.recovery, folder.stopped_at) = (Recovery::None, None);
                self.run().listening_until = self.common.time() + 2500;
                if history.restrained_until > self.clock() {
                    self.run().restraint = Some((
                        self.disk.borrow().end,
                        self.common.time() + (history.restrained_until - self.clock()).min(RESTRAINT),
                        time,
                    ));
                }
            }
        }
        self.run()
            .restraint
            .take_if(|&mut (point, until, _)| standbys_at(point) >= history.standbys || self.common.time() > until);
    }
}

impl Faults {
    pub fn is_any(self) -> bool {
        self.network != Network::Open || self.is_frozen || self.is_disk_full || self.is_folder_full || self.skew != 0
    }
}
