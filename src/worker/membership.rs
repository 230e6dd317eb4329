//! Drives a member's state machine: feeds it the connection, the queue and the clocks, makes what it has
//! saved durable, and then does what it says.

use super::connection::{AllocatorConnection, Event};
use super::farewell::Farewell;
use super::folder;
use crate::allocator::released::member_file;
use crate::allocator::store::Postgres;
use crate::logic::draw::slot::{SlotKey, Source};
use crate::logic::error::{Error, Failure, Result};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::member::{Effect, HEARTBEAT, Member, Membership, Situation};
use crate::logic::fleet::protocol::{Letter, Reply};
use crate::logic::name::clip;
use crate::logic::time::{Millis, Monotonic};
use crate::pg::{bgworker, clock, database, process, wal, xact};
use crate::settings;
use crate::shared::mode::{Mode, Role};
use crate::shared::parts::Shared;
use crate::shared::requests::Caller;
use crate::shared::wait::Wait;
use std::ffi::CString;

/// `DROP DATABASE` waits five seconds for the agent to step aside.
const LONGEST_SLEEP: Millis = 2 * HEARTBEAT;
const RELEASE_TIMEOUT: Millis = 2000;
/// How often to look at what cannot wake the agent: a thread, a standby, or the generator.
const POLL: Millis = 2;

pub struct Driver {
    shared: &'static Shared,
    home: Option<&'static Postgres>,
    pin: Option<u32>,
    is_standby: bool,
    member: Member<Caller>,
    connection: AllocatorConnection,
    farewell: Farewell,
    is_loaded: bool,
    looked_at: Monotonic,
    is_alone: bool,
    /// When to work out again how long the reserves last.
    measure_at: Monotonic,
}

impl Driver {
    pub fn new(shared: &'static Shared, conninfo: CString, mode: Mode, is_standby: bool) -> Driver {
        let (connection, home) = (AllocatorConnection::new(conninfo), (database::current() != 0).then_some(&Postgres));
        shared.requests.lose_all(connection.label());
        shared.link.point_at(connection.label());
        // The last agent may have stepped aside, and left its lease.
        let (holder, lease) = shared.link.holding(mode.pin, process::random_uuid());
        let member = Member::new(shared.start, process::server_name(), mode.pin, holder, lease);
        if !is_standby {
            // It may have left a seat too that is not yet durable.
            shared.wal.want(wal::write_noop());
        }
        let (farewell, looked_at) = (Farewell::new(), Monotonic::default());
        Driver {
            shared,
            home,
            pin: mode.pin,
            is_standby,
            member,
            connection,
            farewell,
            is_loaded: false,
            looked_at,
            is_alone: false,
            measure_at: looked_at,
        }
    }

    /// Keeps the lease and the blocks, which stay good if the same fleet is at the new address.
    pub fn point_at(&mut self, conninfo: CString) {
        if conninfo.as_c_str() != self.connection.conninfo() {
            self.lose_batch("the connection was closed for a reload");
            self.member.forget_allocator();
            self.connection = AllocatorConnection::new(conninfo);
            self.shared.link.point_at(self.connection.label());
            self.publish();
        }
    }

    /// Whether a command is waiting for this process to leave the database.
    pub fn is_in_the_way(&mut self) -> bool {
        let is_due = self.home.is_some() && clock::monotonic() >= self.looked_at + HEARTBEAT / 4;
        if is_due {
            self.looked_at = clock::monotonic();
        }
        is_due && xact::try_transaction(|| Ok(database::is_wanted_alone())) == Ok(true)
    }

    pub fn work(&mut self) {
        if let Some(event) = self.connection.poll(clock::monotonic()) {
            self.handle(event);
        }
        // Nothing may read the seat while replies to the last batch are due.
        if !self.connection.is_busy() {
            match self.next_batch() {
                Ok(batch) if batch.is_empty() => {}
                Ok(batch) => {
                    self.connection.send(&batch, clock::monotonic()).into_iter().for_each(|event| self.handle(event))
                }
                Err(failure) => self.fail(&failure),
            }
        }
        self.publish();
        if let Err(failure) = self.go_alone().and_then(|()| self.measure_reserves()) {
            self.fail(&failure);
        }
        self.farewell.work(clock::monotonic(), self.shared.link.status().waiting.is_some());
    }

    pub fn wait(&self) {
        let until = if self.connection.is_idle() { self.member.wake_at() } else { self.connection.wake_at() };
        let now = clock::monotonic();
        let pause = match self.connection.is_connecting() || self.farewell.is_underway() {
            true => POLL.max(self.connection.waited(now) / 10),
            false => until - now,
        };
        process::wait_for_work(pause.clamp(0, LONGEST_SLEEP), self.connection.socket());
    }

    /// Hands back the rest of the lease, once the generator is closed. If the allocator is away, the
    /// lease just runs out.
    pub fn leave(mut self) {
        let (snowflakes, deadline) = (&self.shared.snowflakes, clock::monotonic() + RELEASE_TIMEOUT);
        let lease = self.shared.link.stop_holding();
        lease.into_iter().for_each(|lease| snowflakes.withdraw(lease));
        let mut is_sent = false;
        while let Some(lease) = lease
            && self.connection.socket().is_some()
            && !self.is_alone
            && clock::monotonic() < deadline
            && !(is_sent && self.connection.is_idle())
        {
            let is_closed = snowflakes.lease().is_none_or(|open| !open.is_same(lease));
            if let Some((_, reached)) = self.situation().generator.filter(|_| is_closed && self.connection.is_idle()) {
                let (home, will_be_back) = (self.home, bgworker::is_stopping());
                let Ok(release) = self.durably(|member, _| member.release(home, reached, will_be_back)) else { break };
                self.connection.send(&[release], clock::monotonic());
                is_sent = true;
            }
            process::wait_for_work(POLL, self.connection.socket());
            // The replies to an earlier batch count as lost.
            self.connection.poll(clock::monotonic());
        }
        self.pause();
        self.shared.link.set_membership(Membership::default());
    }

    /// For another agent to go on.
    pub fn pause(&mut self) {
        self.lose_batch("the connection was closed for a reload or a shutdown");
        self.shared.link.point_at(self.connection.label());
    }

    fn situation(&self) -> Situation {
        Situation {
            now: clock::monotonic(),
            clock: clock::wall(),
            lease_time: settings::lease_time(),
            is_standby: self.is_standby,
            generator: settings::layout().ok().map(|layout| (layout, self.shared.snowflakes.reached(layout))),
        }
    }

    fn next_batch(&mut self) -> Result<Vec<Letter>, Failure> {
        let (shared, home, at, mut effects) = (self.shared, self.home, self.situation(), Vec::new());
        let is_due = self.connection.is_idle() && at.now >= self.member.wake_at();
        if self.is_loaded && !is_due && !shared.requests.has_any() {
            return Ok(Vec::new());
        }
        if !self.is_loaded && home.is_some() && !self.is_standby {
            self.import()?;
        }
        let batch = self.durably(|member, is_idle| {
            home.map(|home| member.load(home, at.is_standby)).transpose()?;
            for (caller, request) in if is_carrier(shared) { shared.requests.posted() } else { Vec::new() } {
                if let Some(reply) = member.answer(home, &request, &mut effects)? {
                    effects.push(Effect::Answer(caller, reply));
                }
            }
            let due = || if is_carrier(shared) { shared.requests.take_due() } else { Vec::new() };
            if effects.is_empty() && is_idle {
                member.next_batch(home, &at, due, &mut effects)
            } else {
                member.save_seat(home).map(|()| Vec::new())
            }
        })?;
        self.is_loaded = true;
        if effects.iter().any(|effect| matches!(effect, Effect::Answer(..))) {
            self.publish();
            shared.signals.agent().set();
        }
        effects.into_iter().for_each(|effect| self.apply(effect));
        Ok(batch)
    }

    /// Serves callers from the reserves while the allocator is away.
    fn go_alone(&mut self) -> Result<(), Failure> {
        let (shared, home) = (self.shared, self.home.filter(|_| !self.is_standby));
        let was_alone = self.is_alone;
        self.is_alone = self.is_loaded && is_carrier(shared) && self.connection.is_away(clock::monotonic());
        if self.is_alone && (!was_alone || shared.requests.has_any()) {
            let effects = self.durably(|member, _| member.go_alone(home, shared.requests.take_due()));
            effects.inspect_err(|_| self.is_alone = false)?.into_iter().for_each(|effect| self.apply(effect));
        }
        Ok(())
    }

    fn measure_reserves(&mut self) -> Result<(), Failure> {
        let (Shared { link, tags, .. }, began) = (self.shared, clock::monotonic());
        link.note_reserves(|reserves| reserves.lease_until = self.member.reserved_until());
        let Some(home) = self.home.filter(|_| self.is_loaded && !self.is_standby && began >= self.measure_at) else {
            return Ok(());
        };
        let cached = |tag: &str| {
            tags.with_key(&SlotKey::at_allocator(clip(tag)), |buffer| buffer.statistics().values_left).unwrap_or(0)
        };
        let tags_last = xact::try_transaction(|| self.member.reserves_last(home, cached))?;
        link.note_reserves(|reserves| reserves.tags_last = tags_last);
        // However many tags there are, this takes a hundredth of the time.
        self.measure_at = began + (100 * (clock::monotonic() - began)).max(HEARTBEAT / 2);
        Ok(())
    }

    /// What 0.2.0 has left in a file.
    fn import(&mut self) -> Result<(), Failure> {
        let Ok(Some(file)) = folder::read(member_file::FILE) else { return Ok(()) };
        self.durably(|_, _| member_file::import(&file, folder::identity(), &process::server_name()))?;
        drop(std::fs::remove_file(folder::path(member_file::FILE)));
        Ok(())
    }

    /// Commits `work`, and returns once that is on disk here and on any synchronous standby.
    fn durably<R>(&mut self, work: impl FnOnce(&mut Member<Caller>, bool) -> Result<R>) -> Result<R, Failure> {
        let result = xact::try_transaction(|| work(&mut self.member, self.connection.is_idle()))?;
        let (began, position) = (clock::monotonic(), wal::last_commit().max(self.shared.wal.wanted()));
        while !self.is_standby && !self.shared.wal.flush(position) {
            if bgworker::is_stopping() || clock::monotonic() > began + HEARTBEAT {
                return Err(Error::Unconfirmed.into());
            }
            process::wait_for_work(((clock::monotonic() - began) / 50).max(1), None);
        }
        Ok(result)
    }

    fn handle(&mut self, event: Event) {
        let replies = match event {
            Event::Replies(replies) => replies,
            Event::Lost(cause) => {
                self.lose_batch(&cause);
                return self.log(&cause, false);
            }
        };
        let (home, at) = (self.home, self.situation());
        let saved = xact::try_transaction(|| self.member.on_replies(home, replies, &at))
            .and_then(|effects| self.durably(|member, _| member.save_seat(home)).map(|()| effects));
        match saved {
            Ok(effects) => {
                self.member.finish_batch();
                effects.into_iter().for_each(|effect| self.apply(effect))
            }
            Err(failure) => self.fail(&failure),
        }
    }

    fn fail(&mut self, failure: &Failure) {
        let event = self
            .connection
            .close(&format!("this member cannot save what it is told: {}", failure.explain()), clock::monotonic());
        self.handle(event);
        self.shared.requests.lose_all(self.connection.label());
    }

    fn apply(&mut self, effect: Effect<Caller>) {
        let Shared { requests, link, server, tags, .. } = self.shared;
        match effect {
            Effect::Answer(caller, reply) => {
                if let Reply::Later(failure) = &reply {
                    self.log(&failure.explain(), true);
                }
                requests.answer(caller, &reply);
            }
            Effect::Unanswered(caller) => requests.requeue(caller),
            Effect::Unserved(caller) => {
                let wait = Wait::new(self.shared);
                match wait.is_allocator_long_away() {
                    // It has to be due when a slow reply comes, or it would miss every batch.
                    false if self.connection.is_busy() => requests.requeue(caller),
                    is_long_away => requests.put_off(caller, wait.allocator_away(), is_long_away),
                }
            }
            Effect::Lease(lease) => {
                link.note_lease(lease);
                self.grant(lease);
            }
            Effect::ReservedLease(lease) => {
                link.note_reserved_lease(lease);
                self.grant(Some(lease));
            }
            Effect::LeaseRefused(failure) => {
                self.log(&failure.explain(), true);
                link.note_lease_refusal(&failure);
            }
            Effect::Cut(tag, past) => _ = tags.cut_at_allocator(tag, Some(past)),
            Effect::DiscardScopes(tag) => tags.discard_scopes(&tag),
            Effect::DiscardBlocks => server.reroute(|key| key.source == Source::Allocator),
            Effect::OtherFleet => {
                self.set_own_allocator(false);
                self.log(&Failure::from(Error::OtherFleet("this server")).explain(), false);
            }
            Effect::Itself => {
                self.connection.reset_backoff();
                self.set_own_allocator(true);
            }
            Effect::Welcomed { waiting } => self.welcome(waiting),
            Effect::Trouble(failure) => self.log(&failure.explain(), true),
            Effect::HangUp(cause) => {
                let event = self.connection.close(&cause, clock::monotonic());
                self.handle(event);
            }
        }
    }

    fn grant(&self, lease: Option<Lease>) {
        let (version, mode) = (self.shared.server.version(), self.shared.server.mode());
        if (mode.role, mode.pin) == (Role::Member, self.pin) {
            self.shared.snowflakes.grant(lease, version);
        }
    }

    fn set_own_allocator(&self, is_own: bool) {
        if self.shared.server.set_own_allocator(Mode::configured(), is_own) {
            self.shared.snowflakes.withdraw_before(self.shared.server.version());
            self.shared.chores.request_sweep();
        }
    }

    fn welcome(&mut self, waiting: Option<Failure>) {
        self.connection.reset_backoff();
        self.set_own_allocator(false);
        let before = self.shared.link.note_welcome(waiting.as_ref());
        if !before.is_connected {
            pgrx::log!("idgen: connected to allocator \"{}\"", self.connection.label());
        }
        if !before.is_connected || before.waiting.is_some() && waiting.is_none() {
            self.shared.chores.request_sweep();
        }
        if !self.is_standby {
            // As a member, a base backup repeats nothing.
            self.shared.chores.request_confirmation();
            self.farewell.arrive(&self.connection, || self.member.farewell(), clock::monotonic());
        }
    }

    fn lose_batch(&mut self, cause: &str) {
        for (caller, request) in self.member.on_lost_connection() {
            self.shared.requests.lose(caller, &request, self.connection.label(), cause);
        }
    }

    fn publish(&self) {
        let membership = self.member.membership();
        if self.is_loaded
            && self.shared.server.mode().role == Role::Member
            && self.shared.link.set_membership(membership)
        {
            self.shared.server.reroute(|key| membership.is_in_other_fleet && key.source == Source::Allocator);
            self.shared.chores.request_sweep();
        }
    }

    /// Logs a cause only when it is news, so that an outage does not flood the log.
    fn log(&self, cause: &str, is_connected: bool) {
        if self.shared.link.note_error(cause, is_connected) {
            pgrx::log!("idgen: allocator \"{}\": {cause}", self.connection.label());
        }
    }
}

/// Requests are the relay's while the server is its own allocator, and another address's after a reload.
fn is_carrier(shared: &Shared) -> bool {
    shared.server.mode() == Mode::configured()
}
