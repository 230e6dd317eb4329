//! A member's side of the protocol, as a state machine: what to send next, and what each reply means.
//!
//! Invariant: a member draws on an allocator only once that allocator knows it, and it reports all
//! that it remembers to every start and every term that it meets. The term is on disk before the
//! report is complete, so the member cannot afterwards go back to an older allocator unnoticed.
//!
//! A renewal travels in a batch of its own, ahead of all other work, so no request can hold it up.

use super::lease::{Claim, Entry, Lease};
use super::memory::Memory;
use super::protocol::{Cursor, Fact, Grant, Hello, Peer, Reply, Report, Request, TagFact, Welcome};
use super::record::{FleetId, Term};
use super::report::Pages;
use crate::logic::codes::layout::Layout;
use crate::logic::draw::mark;
use crate::logic::draw::slot::RETRY;
use crate::logic::error::{Error, Failure, QUERY_CANCELED};
use crate::logic::name::{Name, clip};
use crate::logic::time::{Millis, Monotonic, UnixTime};
use uuid::Uuid;

pub const HEARTBEAT: Millis = 1000;
/// The shortest time between renewals.
pub const TICK: Millis = 100;

/// What a member's worker sees at one moment.
#[derive(Clone, Copy)]
pub struct Situation {
    pub now: Monotonic,
    pub clock: UnixTime,
    pub lease_time: Millis,
    pub is_standby: bool,
    /// Every note that was taken from the memory is on disk.
    pub is_saved: bool,
    /// None on a standby, and while the bit widths are invalid.
    pub generator: Option<GeneratorView>,
}

#[derive(Clone, Copy)]
pub struct GeneratorView {
    pub layout: Layout,
    pub reached: UnixTime,
    pub lease: Option<Lease>,
}

/// What the routes of a server's databases depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Membership {
    pub fleet: Option<FleetId>,
    pub former_fleet: Option<FleetId>,
    /// Who answered last. It is kept through an outage.
    pub peer: Option<Peer>,
    pub is_in_other_fleet: bool,
}

/// What the worker has to do. `C` names a caller that waits for a reply.
#[derive(Debug, PartialEq)]
pub enum Effect<C> {
    Answer(C, Reply),
    /// The allocator did not get round to this request.
    Unanswered(C),
    Lease(Lease),
    LeaseRefused(Failure),
    /// Cached values up to here are given up.
    Cut(Name, i64),
    /// The allocator has found that it forgot grants, so those that it made since may be repeats.
    DiscardBlocks,
    /// Only to be logged: `membership` is what stops callers. The lease is kept, since the fleet's own allocator may come back.
    OtherFleet,
    Welcomed {
        waiting: Option<Failure>,
    },
    Trouble(Failure),
    HangUp(String),
}

/// An allocator as of one start and one term.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Branch {
    peer: Peer,
    fleet: FleetId,
    term: Term,
}

enum Reporting {
    NotBegun,
    Underway(Pages),
    Done,
}

pub struct Member<C> {
    pub memory: Memory,
    start: Uuid,
    name: String,
    /// Never reused after a release, so a release that arrives late cannot cut a newer lease.
    holder: Uuid,
    pin: Option<u32>,
    /// The latest on this connection.
    welcome: Option<Welcome>,
    branch: Option<Branch>,
    is_in_other_fleet: bool,
    reporting: Reporting,
    cursor: Cursor,
    in_flight: Vec<(Option<C>, Request)>,
    hello_at: Monotonic,
    hello_pause: Millis,
    renew_at: Monotonic,
    claimed_at: Monotonic,
    /// When to send the next page of the report, or of learning.
    page_at: Monotonic,
    round_began: Monotonic,
    summons_heeded: u64,
}

impl<C> Member<C> {
    pub fn new(memory: Memory, start: Uuid, name: String, holder: Uuid, pin: Option<u32>) -> Self {
        let now = Monotonic::default();
        Member {
            memory,
            start,
            name,
            holder,
            pin,
            welcome: None,
            branch: None,
            is_in_other_fleet: false,
            reporting: Reporting::NotBegun,
            cursor: Cursor::default(),
            in_flight: Vec::new(),
            hello_at: now,
            hello_pause: 0,
            renew_at: now,
            claimed_at: now,
            page_at: now,
            round_began: now,
            summons_heeded: 0,
        }
    }

    pub fn membership(&self) -> Membership {
        let identity = self.memory.identity();
        let own = self.branch.filter(|_| self.is_own_server()).map(|branch| branch.fleet);
        Membership {
            fleet: own.or(identity.fleet.filter(|_| !identity.is_foreign)),
            former_fleet: identity.former_fleet,
            peer: self.branch.map(|branch| branch.peer),
            is_in_other_fleet: self.is_in_other_fleet,
        }
    }

    /// For a new address, where anyone may answer.
    pub fn forget_allocator(&mut self) {
        (self.branch, self.is_in_other_fleet) = (None, false);
    }

    /// For once the generator is closed at `reached`, after which this member claims nothing.
    pub fn release(&self, reached: UnixTime) -> Request {
        Request::Release { holder: self.holder, reached }
    }

    pub fn is_about_to_report(&self) -> bool {
        self.welcome.is_some() && matches!(self.reporting, Reporting::NotBegun)
    }

    /// What to tell the allocator at the address before this one, once this one has welcomed us.
    pub fn farewell(&self) -> Option<Request> {
        let Welcome { fleet, term, .. } = *self.welcome.as_ref()?;
        Some(Request::Farewell { member: self.memory.identity().member, holder: self.holder, fleet, term })
    }

    /// The reply to a request that needs no allocator.
    pub fn answer(&mut self, request: &Request) -> Option<Reply> {
        match request {
            Request::Key { name } if self.memory.identity().conflicts.contains(name.as_str()) => {
                Some(Reply::Failed(Error::KeyConflict(name.to_string()).into()))
            }
            Request::Key { name } => self.memory.key(name).filter(|_| !self.is_own_server()).cloned().map(Reply::Key),
            // Only once it is known whether there is anything to change.
            Request::ChangeFleet if self.is_in_other_fleet || self.welcome.is_some() => {
                let changes = std::mem::take(&mut self.is_in_other_fleet);
                if changes {
                    self.hello_at = Monotonic::default();
                    self.memory.change_identity(|identity| {
                        (identity.former_fleet, identity.is_foreign) = (identity.fleet.take(), true);
                        (identity.term, identity.last_reported) = Default::default();
                    });
                }
                Some(Reply::Done(changes))
            }
            _ => None,
        }
    }

    /// When `next_batch` will have something to send even if no caller asks.
    pub fn wake_at(&self) -> Monotonic {
        self.hello_at
    }

    /// Empty if there is nothing to send. `due` takes the callers' requests out of their queue.
    pub fn next_batch(&mut self, at: &Situation, due: impl FnOnce() -> Vec<(C, Request)>) -> Vec<Request> {
        let mut work = Vec::new();
        if let Some(is_waiting) = self.welcome.as_ref().map(|welcome| welcome.waiting.is_some()) {
            let is_known = self.is_known(at);
            if let Some(claim) = is_known.then(|| self.claim(at)).flatten() {
                let member = Some(self.memory.identity().member).filter(|_| !self.is_own_server());
                work.push((None, Request::Lease { claim, member }));
            } else {
                work.extend(self.page(at).map(|request| (None, request)));
                if is_known && !is_waiting {
                    let is_remembered = !self.is_own_server();
                    work.extend(due().into_iter().map(|(caller, request)| match request {
                        Request::Grant(grant) => (Some(caller), Request::Grant(Grant { is_remembered, ..grant })),
                        other => (Some(caller), other),
                    }));
                }
            }
        }
        if work.is_empty() && at.now < self.hello_at {
            return Vec::new();
        }
        self.hello_at = at.now + HEARTBEAT;
        let identity = self.memory.identity();
        let learnt = self.branch.map(|branch| branch.peer.start).zip(self.cursor.since);
        let hello =
            Hello { start: self.start, fleet: identity.fleet, term: identity.term, is_standby: at.is_standby, learnt };
        self.in_flight = [(None, Request::Hello(hello))].into_iter().chain(work).collect();
        self.in_flight.iter().map(|(_, request)| request.clone()).collect()
    }

    pub fn on_replies(&mut self, replies: Vec<Reply>, at: &Situation) -> Vec<Effect<C>> {
        let (mut effects, mut replies) = (Vec::new(), replies.into_iter());
        for (caller, request) in std::mem::take(&mut self.in_flight) {
            let reply = replies.next().map(|reply| match reply {
                Reply::Failed(failure) => Reply::failed(failure),
                other => other,
            });
            match (caller, reply) {
                (Some(caller), Some(reply)) => {
                    self.remember(&request, &reply);
                    effects.push(Effect::Answer(caller, reply));
                }
                (None, Some(reply)) => self.on_own_reply(request, reply, at, &mut effects),
                (caller, None) => effects.extend(caller.map(Effect::Unanswered)),
            }
        }
        effects
    }

    /// Whatever the lost batch was granted is a gap. Returns the callers' requests, which may or may
    /// not have been carried out.
    pub fn on_lost_connection(&mut self) -> Vec<(C, Request)> {
        (self.welcome, self.hello_at) = (None, Monotonic::default());
        let lost = std::mem::take(&mut self.in_flight).into_iter();
        lost.filter_map(|(caller, request)| Some((caller?, request))).collect()
    }

    /// A server that points at itself is restored along with its allocator, so its memory is no help.
    fn is_own_server(&self) -> bool {
        self.branch.is_some_and(|branch| branch.peer.start == self.start)
    }

    fn is_known(&self, at: &Situation) -> bool {
        let is_reported = match &self.reporting {
            Reporting::NotBegun => false,
            Reporting::Underway(pages) => pages.has_begun && !self.memory.identity().is_foreign,
            Reporting::Done => true,
        };
        is_reported || at.is_standby || self.is_own_server()
    }

    /// Renews once a tenth of the lease is used, or sooner if IDs that run ahead are near its end.
    fn claim(&mut self, at: &Situation) -> Option<Claim> {
        let GeneratorView { layout, reached, lease } = at.generator?;
        let left = lease.map_or(0, |lease| lease.until - at.clock.max(reached));
        if at.now < self.renew_at && (left > mark::LEAD || at.now < self.claimed_at + RETRY) {
            return None;
        }
        (self.claimed_at, self.renew_at) = (at.now, at.now + RETRY);
        let (holder, name, pin, lease_time) = (self.holder, self.name.clone(), self.pin, at.lease_time);
        Some(Claim { holder, name, pin, layout, lease_time, clock: at.clock, reached, held: lease })
    }

    fn page(&mut self, at: &Situation) -> Option<Request> {
        if self.is_own_server() || at.now < self.page_at {
            return None;
        }
        if matches!(self.reporting, Reporting::NotBegun) && (!at.is_standby || self.memory.identity().is_known) {
            if !at.is_saved || self.memory.has_unsaved() {
                return None;
            }
            self.reporting = Reporting::Underway(Pages::of(&self.memory));
        }
        // If this is lost or put off, it is sent again after a pause.
        self.page_at = at.now + RETRY;
        let Reporting::Underway(pages) = &self.reporting else {
            if self.cursor.round.is_none() {
                (self.round_began, self.summons_heeded) = (at.now, self.welcome.as_ref()?.summons);
            }
            return Some(Request::Learn(self.cursor));
        };
        Some(Request::Report(pages.next(self.memory.identity(), &self.name)))
    }

    fn on_own_reply(&mut self, request: Request, reply: Reply, at: &Situation, effects: &mut Vec<Effect<C>>) {
        // Counted from the reply, so that over a slow link a claim that is refused leaves room for other work.
        if matches!(request, Request::Lease { .. }) {
            (self.claimed_at, self.renew_at) = (at.now, at.now + RETRY);
        }
        match reply {
            Reply::SendSecrets => {
                if let Reporting::Underway(pages) = &mut self.reporting {
                    (pages.has_secrets, self.page_at) = (true, at.now);
                }
            }
            Reply::Welcome(welcome) => self.on_welcome(welcome, at, effects),
            Reply::OtherFleet => {
                (self.welcome, self.branch, self.is_in_other_fleet) = (None, None, true);
                effects.push(Effect::OtherFleet);
            }
            Reply::Lease(lease) => self.on_lease(lease, at, effects),
            Reply::Facts { facts, next, pause } => self.on_facts(facts, next, pause, at, effects),
            Reply::Failed(failure) | Reply::Later(failure) if matches!(request, Request::Hello(_)) => {
                effects.push(Effect::HangUp(failure.explain()))
            }
            Reply::Failed(failure)
                if matches!(request, Request::Lease { .. }) && failure.sqlstate != QUERY_CANCELED =>
            {
                effects.push(Effect::LeaseRefused(failure))
            }
            Reply::Failed(failure) | Reply::Later(failure) => effects.push(Effect::Trouble(failure)),
            _ => {
                if let Request::Report(page) = request {
                    self.on_reported(&page, at);
                }
            }
        }
    }

    fn on_welcome(&mut self, welcome: Welcome, at: &Situation, effects: &mut Vec<Effect<C>>) {
        let branch = Branch { peer: welcome.peer, fleet: welcome.fleet, term: welcome.term };
        let before = self.branch.replace(branch);
        if before != Some(branch) {
            if before.is_some_and(|before| before.peer == branch.peer) {
                effects.push(Effect::DiscardBlocks);
            }
            (self.reporting, self.cursor) = (Reporting::NotBegun, Cursor::default());
            // The lease may be one that this allocator has lost.
            (self.renew_at, self.page_at) = (at.now, at.now);
        }
        if !self.is_own_server() {
            self.memory
                .change_identity(|identity| (identity.fleet, identity.term) = (Some(welcome.fleet), welcome.term));
        }
        if welcome.summons != self.summons_heeded
            && matches!(self.reporting, Reporting::Done)
            && self.cursor.round.is_none()
        {
            self.page_at = at.now;
        }
        // Most waits are over in a moment, so look again soon, and less often as one drags on.
        self.hello_pause = if welcome.waiting.is_some() { (2 * self.hello_pause).clamp(10, HEARTBEAT / 2) } else { 0 };
        if welcome.waiting.is_some() {
            self.hello_at = at.now + self.hello_pause;
        } else if self.welcome.as_ref().is_some_and(|before| before.waiting.is_some()) {
            self.renew_at = at.now;
        }
        effects.push(Effect::Welcomed { waiting: welcome.waiting.clone() });
        (self.welcome, self.is_in_other_fleet) = (Some(welcome), false);
    }

    fn on_lease(&mut self, lease: Lease, at: &Situation, effects: &mut Vec<Effect<C>>) {
        let left = (lease.until - at.clock).clamp(0, at.lease_time);
        // Renewing is how the holder of a pin shows that it is alive.
        self.renew_at = at.now + (left / 10).clamp(TICK, if self.pin.is_some() { HEARTBEAT } else { Millis::MAX });
        let (holder, name, pinned) = (Some(self.holder), self.name.clone(), self.pin.is_some());
        self.learn(Fact::Lease(Entry { lease, holder, name, pinned, renewed: at.clock }));
        effects.push(Effect::Lease(lease));
    }

    fn on_reported(&mut self, page: &Report, at: &Situation) {
        // The hello before it may have begun another report.
        let Reporting::Underway(pages) = &mut self.reporting else { return };
        pages.taken(page);
        self.page_at = at.now;
        self.memory.change_identity(|identity| identity.is_known = true);
        if page.is_last {
            self.reporting = Reporting::Done;
            self.memory.change_identity(|identity| (identity.last_reported, identity.is_foreign) = (page.term, false));
        }
    }

    fn on_facts(
        &mut self,
        facts: Vec<Fact>,
        next: Cursor,
        pause: Millis,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) {
        // An allocator that has not had the report may know less than the memory does.
        if !matches!(self.reporting, Reporting::Done) && !at.is_standby {
            return;
        }
        for fact in facts {
            if let Fact::Tag(tag, TagFact { cut, .. }) = &fact
                && *cut > self.memory.tag(tag).map_or(0, |known| known.cut)
            {
                effects.push(Effect::Cut(clip(tag), *cut));
            }
            self.learn(fact);
        }
        // However many tags there are, learning takes at most a tenth of the time.
        let pause = pause.max(10 * (at.now - self.round_began));
        (self.cursor, self.page_at) = (next, if next.round.is_some() { at.now } else { at.now + pause });
    }

    /// Notes what a caller was granted or has made, without waiting to learn of it.
    fn remember(&mut self, request: &Request, reply: &Reply) {
        let tag_fact = |tag: &Name, highest, floor, steps| {
            Fact::Tag(tag.to_string(), TagFact { highest, cut: 0, floor, steps: Some(steps) })
        };
        let fact = match (request, reply) {
            (Request::Grant(Grant { tag, .. }), Reply::Block { block, steps }) => tag_fact(tag, block.last, 0, *steps),
            (Request::Create { tag, start, steps, .. }, Reply::Done(true)) => {
                tag_fact(tag, start - 1, start - 1, *steps)
            }
            (Request::CreateKey { name, key, .. }, Reply::Done(true)) | (Request::Key { name }, Reply::Key(key)) => {
                Fact::Key(name.to_string(), key.clone())
            }
            _ => return,
        };
        self.learn(fact);
    }

    fn learn(&mut self, fact: Fact) {
        if !self.is_own_server() {
            self.memory.learn(fact);
        }
    }
}
