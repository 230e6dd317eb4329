//! Drives a member's state machine: feeds it the link, the queue and the clocks, and does what it says.

use super::farewell::Farewell;
use super::folder;
use super::link::{Event, Link};
use super::mark::MarkWriter;
use super::memory_file::{self, MemoryFile};
use crate::logic::draw::slot::Source;
use crate::logic::error::{Error, Failure};
use crate::logic::fleet::member::Membership;
use crate::logic::fleet::member::{Effect, Member, Situation, TICK};
use crate::logic::fleet::memory::Memory;
use crate::logic::fleet::protocol::Reply;
use crate::logic::time::{Millis, UnixTime};
use crate::pg::{clock, process};
use crate::settings;
use crate::shared::memory::Shared;
use crate::shared::requests::Caller;
use std::ffi::CString;

const RELEASE_TIMEOUT: Millis = 2000;
/// How often to look at a thread, which cannot wake the worker.
const THREAD_POLL: Millis = 2;

pub struct Driver {
    shared: &'static Shared,
    member: Member<Caller>,
    link: Link,
    farewell: Farewell,
    /// None while no database has the extension any more.
    file: Option<MemoryFile>,
    is_standby: bool,
}

impl Driver {
    pub fn new(shared: &'static Shared, conninfo: CString, pin: Option<u32>) -> Driver {
        let name = process::server_name();
        let notes = memory_file::load()
            .unwrap_or_else(|error| pgrx::error!("idgen: cannot read this member's memory: {error}"));
        let place = folder::identity() ^ seahash::hash(name.as_bytes());
        let memory = Memory::load(notes, place, process::random_uuid());
        let member = Member::new(memory, shared.start, name, process::random_uuid(), pin);
        let link = Link::new(conninfo);
        shared.link.point_at(link.label());
        let mut driver = Driver { shared, member, link, farewell: Farewell::new(), file: None, is_standby: true };
        driver.publish();
        driver
    }

    /// Keeps the lease and the blocks, which stay good if the same fleet is at the new address.
    pub fn repoint(&mut self, conninfo: CString) {
        self.lose_batch("the connection was closed for a reload");
        self.member.forget_allocator();
        self.link = Link::new(conninfo);
        self.shared.link.point_at(self.link.label());
        self.publish();
    }

    /// A standby has no `writer`. It leases nothing, but still fetches keys.
    pub fn work(&mut self, is_standby: bool, mut writer: Option<&mut MarkWriter>, may_write: bool) {
        // Whoever answered a standby may be the primary that it has just replaced.
        if std::mem::replace(&mut self.is_standby, is_standby) != is_standby && self.member.membership().peer.is_some()
        {
            self.repoint(self.link.conninfo().into());
        }
        let now = clock::monotonic();
        if let Some(event) = self.link.poll(now) {
            self.handle(event, writer.as_deref_mut());
        }
        let was_in_other_fleet = self.member.membership().is_in_other_fleet;
        self.shared.requests.answer_at_once(|request| self.member.answer(request));
        // It has changed fleets, and the old one's lease means nothing in the new.
        if was_in_other_fleet && !self.member.membership().is_in_other_fleet {
            writer.iter_mut().for_each(|writer| _ = writer.close());
        }
        self.save(may_write);
        if self.link.is_idle() {
            let batch = self.member.next_batch(&self.situation(writer.as_deref()), || self.shared.requests.take_due());
            if let Some(event) = (!batch.is_empty()).then(|| self.link.send(&batch, now)).flatten() {
                self.handle(event, writer);
            }
        }
        self.publish();
        self.farewell.work(now, self.shared.link.status().waiting.is_some());
    }

    pub fn wait(&self, at_most: Millis) {
        let is_saving = self.member.is_about_to_report() && self.file.as_ref().is_some_and(|file| !file.is_saved());
        let pause = match self.link.is_idle() {
            _ if self.link.is_connecting() || is_saving => THREAD_POLL,
            true => (self.member.wake_at() - clock::monotonic()).clamp(1, TICK),
            false => TICK,
        };
        process::wait_for_work(at_most.min(pause), self.link.socket());
    }

    pub fn close_file(&mut self) {
        self.file.take().into_iter().for_each(|file| file.finish(None));
    }

    /// Hands back the rest of the lease, once the generator is closed at `reached`. If the
    /// allocator is away, the lease just runs out.
    pub fn leave(mut self, reached: Option<UnixTime>, mut flush: impl FnMut() -> Millis) {
        let deadline = clock::monotonic() + RELEASE_TIMEOUT;
        let mut release = reached.map(|reached| self.member.release(reached));
        while self.link.socket().is_some() && clock::monotonic() < deadline {
            if self.link.is_idle() {
                let Some(release) = release.take() else { break };
                self.link.send(&[release], clock::monotonic());
            }
            // The allocator may be this server, whose reply waits for our own flush.
            process::wait_for_work(flush().min(TICK), self.link.socket());
            if let Some(event) = self.link.poll(clock::monotonic()) {
                self.handle(event, None);
            }
        }
        self.lose_batch("the connection was closed for a reload or a shutdown");
        self.file.take().into_iter().for_each(|file| file.finish(Some(&mut self.member.memory)));
        self.shared.link.point_at(self.link.label());
        self.shared.link.set_membership(Membership::default());
    }

    fn situation(&self, writer: Option<&MarkWriter>) -> Situation {
        Situation {
            now: clock::monotonic(),
            clock: clock::wall(),
            lease_time: settings::lease_time(),
            is_standby: self.is_standby,
            is_saved: self.file.as_ref().is_none_or(MemoryFile::is_saved),
            generator: writer.map(MarkWriter::view),
        }
    }

    fn save(&mut self, may_write: bool) {
        let saved = match &mut self.file {
            Some(file) => file.save(&mut self.member.memory),
            None if may_write => MemoryFile::start().map(|file| self.file = Some(file)),
            None => return drop(self.member.memory.take_unsaved()),
        };
        if let Err(error) = saved {
            self.log(&format!("cannot write this member's memory: {error}"), self.shared.link.status().is_connected);
        }
    }

    fn handle(&mut self, event: Event, mut writer: Option<&mut MarkWriter>) {
        let replies = match event {
            Event::Replies(replies) => replies,
            Event::Lost(cause) => {
                self.lose_batch(&cause);
                return self.log(&cause, false);
            }
        };
        for effect in self.member.on_replies(replies, &self.situation(writer.as_deref())) {
            self.apply(effect, writer.as_deref_mut());
        }
    }

    fn apply(&mut self, effect: Effect<Caller>, writer: Option<&mut MarkWriter>) {
        let Shared { requests, link, server, tags, .. } = self.shared;
        match effect {
            Effect::Answer(caller, reply) => {
                if let Reply::Later(failure) = &reply {
                    self.log(&failure.explain(), true);
                }
                requests.answer(caller, &reply);
            }
            Effect::Unanswered(caller) => requests.requeue(caller),
            Effect::Lease(lease) => {
                link.note_lease_refusal(None);
                writer.into_iter().for_each(|writer| writer.accept(lease));
            }
            Effect::LeaseRefused(failure) => {
                self.log(&failure.explain(), true);
                link.note_lease_refusal(Some(&failure));
            }
            Effect::Cut(tag, past) => _ = tags.cut_at_allocator(tag, Some(past)),
            Effect::DiscardBlocks => server.reroute(|key| key.source == Source::Allocator),
            Effect::OtherFleet => {
                self.log(&Failure::from(Error::OtherFleet("this server")).explain(), false);
            }
            Effect::Welcomed { waiting } => self.welcome(waiting),
            Effect::Trouble(failure) => self.log(&failure.explain(), true),
            Effect::HangUp(cause) => {
                let event = self.link.close(&cause, clock::monotonic());
                self.handle(event, None);
            }
        }
    }

    fn welcome(&mut self, waiting: Option<Failure>) {
        self.link.reset_backoff();
        if self.shared.link.note_welcome(waiting.as_ref()) {
            pgrx::log!("idgen: connected to allocator \"{}\"", self.link.label());
        }
        if !self.is_standby && self.file.is_some() {
            self.farewell.arrive(&self.link, || self.member.farewell(), clock::monotonic());
        }
    }

    fn lose_batch(&mut self, cause: &str) {
        for (caller, request) in self.member.on_lost_connection() {
            self.shared.requests.lose(caller, &request, self.link.label(), cause);
        }
    }

    fn publish(&mut self) {
        let membership = self.member.membership();
        // A standby may be about to become the allocator, and must not hand its counters over.
        let membership = Membership { peer: membership.peer.filter(|_| !self.is_standby), ..membership };
        if !self.shared.link.set_membership(membership) {
            return;
        }
        self.shared.server.reroute(|key| membership.is_in_other_fleet && key.source == Source::Allocator);
        if let Some(peer) = membership.peer.filter(|_| membership.fleet.is_some()) {
            self.shared.chores.request_sweep();
            // As a member, a base backup repeats nothing.
            if peer.start != self.shared.start {
                self.shared.chores.request_confirmation();
            }
        }
    }

    /// Logs a cause only when it is news, so that an outage does not flood the log.
    fn log(&self, cause: &str, is_connected: bool) {
        if self.shared.link.note_error(cause, is_connected) {
            pgrx::log!("idgen: allocator \"{}\": {cause}", self.link.label());
        }
    }
}
