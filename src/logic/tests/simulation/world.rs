//! Servers, the network between them, and what their sessions and workers do.

use super::disk::Disk;
use super::judge::{Judge, Line};
use super::moves::Backup;
use super::server::{Caller, Common, Folder, LAYOUT, LEASE_TIME, Network, Server, Settings};
use crate::logic::draw::mark::{self, Stamped};
use crate::logic::draw::pick::{Pick, Residue};
use crate::logic::draw::slot::Draw;
use crate::logic::draw::snowflake::{Moment, Policy};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::counter::Counter;
use crate::logic::fleet::allocator::tags::Asker;
use crate::logic::fleet::allocator::{admission, requests};
use crate::logic::fleet::history::{self, Recovery};
use crate::logic::fleet::lease::{self, Lease};
use crate::logic::fleet::member::{Effect, GeneratorView, Situation};
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::Name;
use crate::logic::time::{Lsn, Millis, UnixTime};
use std::cell::RefCell;
use std::rc::Rc;

/// How many batches a member sends in a row before others get their turn.
const EXCHANGES: usize = 4;

pub struct World {
    pub common: Rc<Common>,
    pub servers: RefCell<Vec<Rc<Server>>>,
    pub backups: RefCell<Vec<Backup>>,
    pub judge: RefCell<Judge>,
    /// Batches that are still on their way to a start of a server.
    late: RefCell<Vec<(uuid::Uuid, Vec<Request>)>>,
    made: std::cell::Cell<usize>,
}

impl World {
    pub fn new(common: Common) -> World {
        let (servers, backups, judge, late, made) = Default::default();
        World { common: Rc::new(common), servers, backups, judge, late, made }
    }

    pub fn all(&self) -> Vec<Rc<Server>> {
        self.servers.borrow().clone()
    }

    pub fn find(&self, number: Option<usize>) -> Option<Rc<Server>> {
        self.servers.borrow().iter().find(|server| Some(server.number) == number).cloned()
    }

    pub fn empty_folder(&self) -> Folder {
        Folder {
            identity: self.common.random(),
            label: None,
            recovery: Recovery::None,
            has_target: false,
            is_from_dump: false,
            history: None,
            stopped_at: None,
            memory: Vec::new(),
        }
    }

    /// Not yet running.
    pub fn add(&self, name: Option<String>, settings: Settings, disk: Disk, folder: Folder) -> Rc<Server> {
        let number = self.made.replace(self.made.get() + 1);
        let name = name.unwrap_or_else(|| format!("s{number}"));
        let server = Rc::new(Server::new(number, name, self.common.clone(), settings, disk, folder));
        self.servers.borrow_mut().push(server.clone());
        server
    }

    pub fn add_empty(&self, allocator: Option<usize>) -> Rc<Server> {
        let disk = Disk::new(self.common.random() as i64, crate::logic::tests::T + self.common.elapsed.get());
        let server = self.add(None, Settings { allocator, ..Settings::default() }, disk, self.empty_folder());
        self.boot(&server);
        server
    }

    pub fn boot(&self, server: &Server) {
        if !server.is_running() {
            server.boot();
            self.keep_history(server);
        }
    }

    pub fn keep_history(&self, server: &Server) {
        server
            .work(|point| self.standbys(server).iter().filter(|standby| standby.disk.borrow().contains(point)).count());
    }

    /// Those that are streaming from it.
    pub fn standbys(&self, server: &Server) -> Vec<Rc<Server>> {
        let is_streaming = |standby: &Rc<Server>| {
            standby.settings.get().upstream == Some(server.number)
                && standby.is_awake()
                && standby.faults.get().network != Network::Cut
        };
        self.all().into_iter().filter(is_streaming).collect()
    }

    /// To its standbys, and on to theirs.
    pub fn stream(&self, from: &Server) {
        for standby in self.standbys(from) {
            let wal = from.flushed.borrow().clone();
            if wal.end != standby.disk.borrow().end && wal.contains(standby.disk.borrow().end) {
                standby.flushed.replace(wal.clone());
                standby.disk.replace(wal);
                standby.run().received_at = Some(self.common.time());
            }
            self.stream(&standby);
        }
    }

    pub fn stop(&self, server: &Server) {
        if server.is_writable() {
            self.leave_mode(server);
        }
        server.stop(self.standbys(server).len());
        self.stream(server);
    }

    pub fn leave_mode(&self, server: &Server) {
        let reached = server.run().generator.close(LAYOUT);
        let release = server.member.borrow().as_ref().map(|member| member.release(reached));
        let allocator =
            self.reach(server).filter(|allocator| server.run().connection.is_some() && allocator.is_awake());
        if let Some((allocator, release)) = allocator.zip(release) {
            self.serve(&allocator, &[release]);
        }
    }

    /// Lets time pass, and every server work.
    pub fn pass(&self, span: Millis) {
        let rounds = (span / 250).clamp(1, 6);
        for _ in 0..rounds {
            self.common.elapsed.set(self.common.elapsed.get() + span / rounds);
            for server in self.all().iter().filter(|server| server.is_awake()) {
                self.keep_history(server);
                self.talk(server);
                if server.flush() {
                    self.stream(server);
                }
            }
        }
        for (start, batch) in self.late.take() {
            let allocator = self.all().into_iter().find(|server| server.is_writable() && server.peer().start == start);
            allocator.into_iter().for_each(|allocator| drop(self.serve(&allocator, &batch)));
        }
    }

    fn reach(&self, member: &Server) -> Option<Rc<Server>> {
        let is_cut = |server: &Server| server.faults.get().network == Network::Cut;
        self.find(member.settings.get().allocator)
            .filter(|allocator| allocator.is_writable() && !is_cut(allocator) && !is_cut(member))
    }

    /// `idgen.exchange`. None if no reply leaves.
    fn serve(&self, allocator: &Server, batch: &[Request]) -> Option<Vec<Reply>> {
        let mut replies = Vec::new();
        for request in batch {
            let answer =
                || admission::check_is_no_member(allocator).and_then(|()| requests::answer(allocator, request));
            let reply = allocator.transaction(answer).unwrap_or_else(|error| Reply::Failed(error.into()));
            self.judge.borrow_mut().saw_reply(allocator, request, &reply);
            replies.push(reply);
            if !matches!(replies[0], Reply::Welcome(_)) || replies.len() > 1 && self.common.random().is_multiple_of(16)
            {
                break;
            }
        }
        self.judge.borrow_mut().saw_allocator(self, allocator);
        allocator.flush().then_some(replies)
    }

    fn send(&self, member: &Server, allocator: &Server, batch: Vec<Request>) -> Option<Vec<Reply>> {
        match member.faults.get().network {
            Network::DelaysRequests => {
                self.late.borrow_mut().push((allocator.peer().start, batch));
                None
            }
            Network::LosesReplies => self.serve(allocator, &batch).and(None),
            Network::Repeats => self.serve(allocator, &batch).and_then(|_| self.serve(allocator, &batch)),
            _ => self.serve(allocator, &batch),
        }
    }

    /// A member's side of some exchanges.
    pub fn talk(&self, server: &Server) {
        for _ in 0..EXCHANGES {
            if !server.is_writable() || server.member.borrow().is_none() || !self.exchange(server) {
                break;
            }
        }
    }

    pub fn hang_up(&self, server: &Server) {
        let mut run = server.run();
        (run.connection, run.delayed) = (None, None);
        for (caller, _) in server.member.borrow_mut().iter_mut().flat_map(|member| member.on_lost_connection()) {
            if let Caller::Slot(name) = caller {
                run.buffer(name).requeue();
            }
        }
    }

    fn exchange(&self, server: &Server) -> bool {
        let is_saved = !server.faults.get().is_folder_full;
        if let Some(member) = server.member.borrow_mut().as_mut().filter(|member| member.memory.has_unsaved()) {
            member.memory.take_unsaved();
            server.run().version = 0;
            if is_saved {
                server.folder.borrow_mut().memory = member.memory.all_notes();
            }
        }
        let situation = || {
            let run = server.run();
            let generator =
                Some(GeneratorView { layout: LAYOUT, reached: run.generator.reached(LAYOUT), lease: run.lease });
            Situation {
                now: self.common.time(),
                clock: server.clock(),
                lease_time: LEASE_TIME,
                is_standby: false,
                is_saved,
                generator,
            }
        };
        let delayed = server.run().delayed.take();
        let replies = match (delayed, self.reach(server)) {
            (Some(replies), _) => Some(replies),
            (None, Some(allocator)) => {
                let start = allocator.peer().start;
                if server.run().connection != Some(start) {
                    self.hang_up(server);
                    server.run().connection = Some(start);
                }
                let batch =
                    server.member.borrow_mut().as_mut().unwrap().next_batch(&situation(), || self.take_due(server));
                if batch.is_empty() {
                    return false;
                }
                let replies = self.send(server, &allocator, batch);
                if server.faults.get().network == Network::DelaysReplies && replies.is_some() {
                    server.run().delayed = replies;
                    return false;
                }
                replies
            }
            (None, None) => None,
        };
        let Some(replies) = replies else {
            self.hang_up(server);
            return false;
        };
        let effects = server.member.borrow_mut().as_mut().unwrap().on_replies(replies, &situation());
        for effect in effects {
            match effect {
                Effect::Answer(Caller::Slot(name), Reply::Block { block, .. }) => {
                    server.run().buffer(name).offer(block, Lsn(0), self.common.time())
                }
                Effect::Answer(Caller::Slot(name), _) | Effect::Unanswered(Caller::Slot(name)) => {
                    server.run().buffer(name).requeue()
                }
                Effect::Answer(Caller::Session, reply) => server.run().answers.push(reply),
                Effect::Lease(lease) => accept(server, lease),
                Effect::Cut(name, past) => _ = server.run().buffer(name).cut(past),
                Effect::DiscardBlocks => server.run().discard(|_| true),
                Effect::HangUp(_) => self.hang_up(server),
                Effect::Welcomed { waiting: None } if !server.points_at_itself() => {
                    server.confirm_history();
                    let fleet = server.member.borrow().as_ref().unwrap().membership().fleet.unwrap_or_default();
                    drop(server.change_record(|record| {
                        if record.standing != crate::logic::fleet::record::Standing::Joined {
                            record.join(fleet)
                        }
                    }));
                }
                _ => {}
            }
        }
        true
    }

    fn take_due(&self, server: &Server) -> Vec<(Caller, Request)> {
        let mut run = server.run();
        let mut due: Vec<_> = run.posted.drain(..).map(|request| (Caller::Session, request)).collect();
        for name in run.slots.keys().copied().collect::<Vec<_>>() {
            if run.buffer(name).due_at().is_some() {
                due.push((Caller::Slot(name), run.buffer(name).send(self.common.time())));
            }
        }
        due
    }

    /// A session's request. None if no answer comes.
    pub fn submit(&self, server: &Server, request: Request) -> Option<Reply> {
        if !server.is_member() {
            let reply = server.transaction(|| requests::execute(server, &request, Asker::Own));
            let reply = reply.unwrap_or_else(|error| Reply::Failed(error.into()));
            self.judge.borrow_mut().saw_reply(server, &request, &reply);
            self.judge.borrow_mut().saw_allocator(self, server);
            return server.flush().then_some(reply);
        }
        server.run().answers.clear();
        server.run().posted.push(request);
        self.talk(server);
        let mut run = server.run();
        run.posted.clear();
        run.answers.pop()
    }

    fn refill(&self, server: &Server, name: Name, least: i64) -> Result<()> {
        if server.is_member() {
            server.run().buffer(name).ask(least, self.common.time());
            self.talk(server);
            return Ok(());
        }
        let record = server.transaction(|| admission::admit(server))?;
        self.judge.borrow_mut().saw_allocator(self, server);
        let mut counter = Counter::lock(server, name)?;
        counter.raise(server.run().buffer(name).statistics().highest);
        let (block, _) = counter.grant(1, least, admission::restraint(server, &record, false)?)?;
        self.judge.borrow_mut().saw_grant(server, Line::Counter(name), block.last);
        if !server.flush() {
            return Err(Error::Unconfirmed);
        }
        server.run().buffer(name).offer(block, Lsn(0), self.common.time());
        Ok(())
    }

    /// Draws `runs` runs of `length` values, and says whether it got them all.
    pub fn draw(&self, server: &Server, name: Name, length: u64, runs: u32) -> bool {
        (0..runs).all(|_| {
            let take = || server.run().buffer(name).draw(Pick::Run(length), Lsn(0), self.common.time());
            let mut drawn = take();
            if drawn == Draw::Dry && self.refill(server, name, length as i64).is_ok() {
                drawn = take();
            }
            let (Draw::Value(taken), true) = (drawn, server.is_awake()) else { return false };
            self.issue(server, Line::Counter(name), taken.value - 1, taken.value - 1 + length as i64);
            if taken.prefetch && server.run().buffer(name).wants_spare() {
                drop(self.refill(server, name, 1));
            }
            server.is_awake()
        })
    }

    /// One ID stands for every millisecond that the generator passes over, since with another clock it would have issued there.
    pub fn draw_snowflake(&self, server: &Server) -> bool {
        if !server.is_member() {
            let own = match self.submit(server, Request::OwnNode) {
                Some(Reply::Lease(lease)) => lease,
                Some(Reply::Done(_)) => {
                    Lease { node: server.pin().unwrap_or(0), from: UnixTime(0), until: UnixTime::NEVER }
                }
                _ => return false,
            };
            server.skip_snowflakes(own.from);
            accept(server, Lease { from: UnixTime(0), ..own });
        }
        let (now, reached) = (server.clock(), server.run().generator.reached(LAYOUT));
        let Some(lease) = server.run().lease else { return false };
        if mark::is_due(server.run().mark, now, reached) {
            let target = mark::target(now, reached).min(lease.until + mark::LEAD);
            server.log_record(|disk, _| disk.mark = disk.mark.max(Some(Stamped::new(target, disk.timeline().into()))));
            if server.flush() {
                server.run().mark = target;
            }
        }
        let mut run = server.run();
        let limit = run.restraint.map_or(UnixTime::NEVER, |(_, _, mark)| history::restrained_limit(mark, now));
        run.generator.extend(LAYOUT, run.mark.min(lease.until).min(limit));
        let moment = Moment { now, monotonic: self.common.time(), random: 0 };
        let Ok(id) = run.generator.next(LAYOUT, Policy::Logical, Residue::ANY, moment) else { return false };
        let (parts, after) = (LAYOUT.unpack(id), (reached - 1).max(run.last_issued).max(now - 60_000));
        run.last_issued = parts.time;
        drop(run);
        if parts.time > after && server.is_awake() {
            if !server.is_member() {
                self.judge.borrow_mut().saw_grant(server, Line::Node(parts.node), parts.time.0);
            }
            self.issue(server, Line::Node(parts.node), after.0, parts.time.0);
        }
        true
    }

    /// The values go into rows.
    fn issue(&self, server: &Server, line: Line, after: i64, last: i64) {
        let record = server.disk.borrow().record;
        let mark = server.disk.borrow().mark.unwrap_or_default();
        server.log_record(|disk, _| {
            (disk.last_commit, disk.record) =
                (server.clock(), record.map(|record| crate::logic::fleet::record::Record { mark, ..record }))
        });
        server.flush();
        self.judge.borrow_mut().saw_issue(server, line, after, last);
    }
}

fn accept(server: &Server, granted: Lease) {
    let mut run = server.run();
    let (lease, is_new) = lease::accept(run.lease, granted);
    if is_new {
        run.generator.close(LAYOUT);
        run.generator.open(LAYOUT, lease.node, lease.from);
        run.mark = UnixTime(0);
    }
    run.lease = Some(lease);
}
