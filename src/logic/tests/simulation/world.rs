//! Servers, the network between them, and what their sessions and workers do.

use super::disk::Disk;
use super::moves::Backup;
use super::server::{Caller, Common, Folder, LAYOUT, LEASE_TIME, Network, Server, Settings};
use super::unknowable::Unknowable;
use crate::logic::error::Result;
use crate::logic::fleet::allocator::requests;
use crate::logic::fleet::history::Startup;
use crate::logic::fleet::member::{Effect, Situation};
use crate::logic::fleet::protocol::{Letter, Reply, Request};
use crate::logic::fleet::store::Host;
use crate::logic::time::{Lsn, Millis};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// How many batches a member sends in a row before others get their turn.
const EXCHANGES: usize = 6;

pub struct World {
    pub common: Rc<Common>,
    pub servers: RefCell<Vec<Rc<Server>>>,
    pub backups: RefCell<Vec<Backup>>,
    /// Batches that are still on their way to a start of a server.
    late: RefCell<Vec<(uuid::Uuid, Vec<Letter>)>>,
    made: Cell<usize>,
    /// The time between the last two rounds of work.
    pub round: Cell<Millis>,
}

impl World {
    pub fn new(common: Common) -> World {
        let (servers, backups, late, made, round) = Default::default();
        World { common: Rc::new(common), servers, backups, late, made, round }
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
            startup: Startup::Plain,
            is_from_dump: false,
            history: None,
            reset: None,
            last_allocator: None,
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
        server.work(self.has_standbys(server));
    }

    fn has_standbys(&self, server: &Server) -> bool {
        !self.standbys(server).is_empty()
    }

    /// Those that are streaming from it.
    pub fn standbys(&self, server: &Server) -> Vec<Rc<Server>> {
        let is_streaming = |standby: &Rc<Server>| {
            standby.settings.get().upstream == Some(server.number)
                && standby.is_awake()
                && standby.faults.get().network != Network::Cut
        };
        self.servers.borrow().iter().filter(|standby| is_streaming(standby)).cloned().collect()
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
            self.leave_mode(server, true);
        }
        server.stop(self.has_standbys(server));
        self.stream(server);
    }

    pub fn leave_mode(&self, server: &Server, will_be_back: bool) {
        let reached = server.run().generator.close(LAYOUT);
        let allocator = self.reach(server).filter(|allocator| Some(allocator.start()) == server.run().connection);
        let Some(allocator) = allocator.filter(|_| server.member.borrow().is_some()) else { return };
        let release = server.member.borrow_mut().as_mut().unwrap().release(Some(server), reached, will_be_back);
        if let Some(release) = release.ok().filter(|_| server.flush()) {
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
                server.observe();
                if server.flush() {
                    self.stream(server);
                }
            }
            self.round.set(span / rounds);
            self.expect_more();
        }
        for (start, batch) in self.late.take() {
            let allocator = self.all().into_iter().find(|server| server.is_writable() && server.start() == start);
            allocator.into_iter().for_each(|allocator| drop(self.serve(&allocator, &batch)));
        }
    }

    pub fn reach(&self, member: &Server) -> Option<Rc<Server>> {
        let is_cut = |server: &Server| server.faults.get().network == Network::Cut;
        self.find(member.settings.get().allocator)
            .filter(|allocator| allocator.is_writable() && !is_cut(allocator) && !is_cut(member))
    }

    /// `idgen.exchange`. None if no reply leaves.
    fn serve(&self, allocator: &Server, batch: &[Letter]) -> Option<Vec<Reply>> {
        let mut replies = Vec::new();
        allocator.observe();
        for letter in batch {
            let before = matches!(letter.request, Request::Hello(_)).then(|| allocator.disk.borrow().clone());
            let reply = allocator.transaction(|| requests::serve(allocator, letter));
            before.inspect(|before| allocator.judge().saw_hello(allocator, before, letter.from.member));
            let reply = reply.unwrap_or_else(|error| Reply::Failed(error.into()));
            allocator.judge().saw_reply(allocator, Some(letter.from.member), &letter.request, &reply);
            self.common.note_letter(allocator, letter, &reply);
            allocator.observe();
            replies.push(reply);
            let stops_early = replies.len() > 1 && self.common.random().is_multiple_of(16);
            if stops_early || !matches!(replies[0], Reply::Welcome(_)) {
                break;
            }
        }
        allocator.flush().then_some(replies)
    }

    fn send(&self, member: &Server, allocator: &Server, batch: Vec<Letter>) -> Option<Vec<Reply>> {
        match member.faults.get().network {
            Network::DelaysRequests => {
                self.late.borrow_mut().push((allocator.start(), batch));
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
        server.member.borrow_mut().iter_mut().for_each(|member| drop(member.on_lost_connection()));
        for name in run.slots.keys().copied().collect::<Vec<_>>() {
            run.buffer(name).requeue();
        }
    }

    /// As the agent drives a member. False once there is nothing more to do for now.
    fn exchange(&self, server: &Server) -> bool {
        let delayed = server.run().delayed.take();
        let replies = match (delayed, self.reach(server)) {
            (Some(replies), _) => Some(replies),
            (None, Some(allocator)) => {
                let start = Some(allocator.start());
                if server.run().connection != start {
                    self.hang_up(server);
                    server.run().connection = start;
                }
                match self.next_batch(server) {
                    Some(batch) if batch.is_empty() => return false,
                    Some(batch) => self.send(server, &allocator, batch),
                    None => None,
                }
            }
            (None, None) => None,
        };
        let is_delayed =
            server.faults.get().network == Network::DelaysReplies && self.common.random().is_multiple_of(2);
        if is_delayed && replies.is_some() {
            server.run().delayed = replies;
            if self.common.random().is_multiple_of(2) {
                self.go_alone(server);
            }
            return false;
        }
        let Some(effects) = replies.and_then(|replies| save(server, replies)) else {
            self.hang_up(server);
            self.go_alone(server);
            return false;
        };
        effects.into_iter().for_each(|effect| self.apply(server, effect));
        true
    }

    fn go_alone(&self, server: &Server) {
        let effects = server.transaction(|| {
            let mut member = server.member.borrow_mut();
            let member = member.as_mut().unwrap();
            if server.run().delayed.is_none() {
                member.load(server, false)?;
            }
            member.go_alone(Some(server), self.take_due(server))
        });
        match effects.ok().filter(|_| server.flush()) {
            Some(effects) => {
                server.run().has_been_alone |= effects.iter().any(|effect| matches!(effect, Effect::Answer(..)));
                effects.into_iter().for_each(|effect| self.apply(server, effect))
            }
            None => self.hang_up(server),
        }
    }

    /// None if the member cannot write.
    fn next_batch(&self, server: &Server) -> Option<Vec<Letter>> {
        let (at, mut effects) = (situation(server), Vec::new());
        let batch = server.transaction(|| -> Result<_> {
            let mut member = server.member.borrow_mut();
            let member = member.as_mut().unwrap();
            member.load(server, false)?;
            let posted = server.run().posted.pop();
            match posted.as_ref().map(|request| member.answer(Some(server), request, &mut effects)).transpose()? {
                Some(Some(reply)) => effects.push(Effect::Answer(Caller::Session, reply)),
                _ => server.run().posted.extend(posted),
            }
            if !effects.is_empty() {
                return member.save_seat(Some(server)).map(|()| Vec::new());
            }
            member.next_batch(Some(server), &at, || self.take_due(server), &mut effects)
        });
        let batch = batch.ok().filter(|_| server.flush())?;
        effects.into_iter().for_each(|effect| self.apply(server, effect));
        Some(batch)
    }

    fn apply(&self, server: &Server, effect: Effect<Caller>) {
        if matches!(effect, Effect::Answer(_, Reply::Block { .. }) | Effect::ReservedLease(_)) {
            server.run().drew_as.insert(server.disk.borrow().seat.member);
        }
        match effect {
            Effect::Answer(Caller::Slot(name), Reply::Block { block, .. }) => {
                server.run().buffer(name).offer(block, Lsn(0), self.common.time())
            }
            Effect::Answer(Caller::Slot(name), reply) => {
                let mut run = server.run();
                run.buffer(name).fail(self.common.time());
                run.answers.push(reply);
            }
            Effect::Unserved(Caller::Slot(name)) => server.run().buffer(name).fail(self.common.time()),
            Effect::ReservedLease(lease) => {
                server.accept(Some(lease));
                server.run().has_been_alone = true;
            }
            Effect::Unanswered(Caller::Slot(name)) => server.run().buffer(name).requeue(),
            Effect::Answer(Caller::Session, reply) => server.run().answers.push(reply),
            Effect::Lease(lease) => {
                if lease.is_some_and(|lease| server.run().lease.is_none_or(|held| !held.is_same(lease))) {
                    self.saw_new_lease(server);
                }
                server.accept(lease)
            }
            Effect::Cut(name, past) => _ = server.run().buffer(name).cut(past),
            Effect::DiscardScopes(tag) => server.discard_scopes(&tag),
            Effect::DiscardBlocks => server.run().discard(|_| true),
            Effect::HangUp(_) => {
                self.hang_up(server);
                self.go_alone(server);
            }
            Effect::Itself => server.run().is_own_allocator = true,
            Effect::OtherFleet => server.run().discard(|_| true),
            Effect::Welcomed { .. } => {
                server.confirm_history();
                self.say_farewell(server);
            }
            Effect::Unanswered(Caller::Session)
            | Effect::Unserved(Caller::Session)
            | Effect::LeaseRefused(_)
            | Effect::Trouble(_) => {}
        }
    }

    fn say_farewell(&self, server: &Server) {
        let allocator = server.settings.get().allocator;
        let before = std::mem::replace(&mut server.folder.borrow_mut().last_allocator, allocator);
        let Some(left) = self.find(before).filter(|left| before != allocator && left.grants()) else { return };
        let Some(letter) = server.member.borrow().as_ref().and_then(|member| member.farewell()) else { return };
        let is_reached = left.is_writable() && left.faults.get().network != Network::Cut;
        // It means nothing from a member that is off the list, as a successor is that has never greeted.
        let is_known = left.disk.borrow().listed().any(|listing| listing.member.id == letter.from.member);
        if !is_reached || !is_known || self.serve(&left, &[letter]) != Some(vec![Reply::Done(true)]) {
            self.fence(&left, Unknowable::LeftWithoutFarewell);
        }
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
}

fn situation(server: &Server) -> Situation {
    let generator = Some((LAYOUT, server.run().generator.reached(LAYOUT)));
    Situation { now: server.common.time(), clock: server.clock(), lease_time: LEASE_TIME, is_standby: false, generator }
}

/// None unless the replies are durable.
fn save(server: &Server, replies: Vec<Reply>) -> Option<Vec<Effect<Caller>>> {
    let mut member = server.member.borrow_mut();
    let member = member.as_mut()?;
    let effects = server.transaction(|| member.on_replies(Some(server), replies, &situation(server))).ok()?;
    member.save_seat(Some(server)).ok().filter(|()| server.flush())?;
    member.finish_batch();
    Some(effects)
}
