//! A member's side of the protocol: what to send next, and what each reply means.
//!
//! Invariant: a member acts on a reply, and shows its receipt, only once the reply is in its own WAL.
//! So its driver commits `on_replies`, then `save_seat`, and flushes before it applies the effects or
//! sends again.
//!
//! A renewal travels in a batch of its own, ahead of all other work, so no request can hold it up.

mod leasing;
mod pages;
mod replies;
mod reserves;

use super::allocator::scopes;
use super::lease::{Holder, Lease};
use super::memory;
use super::protocol::{Cursor, Fact, Hello, Letter, Reply, Request, Sender, Welcome};
use super::record::{FleetId, Record, Standing};
use super::seat::{Place, Seat};
use super::store::Store;
use crate::logic::codes::layout::Layout;
use crate::logic::error::{Failure, Result};
use crate::logic::name::Name;
use crate::logic::time::{Millis, Monotonic, UnixTime};
use pages::Reporting;
use std::collections::BTreeMap;
use uuid::Uuid;

pub const HEARTBEAT: Millis = 1000;
/// How long callers' requests stay in their queue while the allocator takes none. Then reserves serve those that they can.
const HELD_UP: Millis = 300;

/// What a member sees at one moment.
#[derive(Clone, Copy)]
pub struct Situation {
    pub now: Monotonic,
    pub clock: UnixTime,
    pub lease_time: Millis,
    pub is_standby: bool,
    /// The layout, and the time in the last snowflake ID. None while the bit widths are invalid.
    pub generator: Option<(Layout, UnixTime)>,
}

impl Situation {
    /// A standby only fetches keys, so nobody has to hear of it.
    fn next_heartbeat(&self) -> Monotonic {
        self.now + if self.is_standby { 10 * HEARTBEAT } else { HEARTBEAT }
    }
}

/// What the routes of a server's databases depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Membership {
    /// None until the member has joined it.
    pub fleet: Option<FleetId>,
    pub former_fleet: Option<FleetId>,
    pub is_in_other_fleet: bool,
}

/// What the driver has to do. `C` names a caller that waits for a reply.
#[derive(Debug, PartialEq)]
pub enum Effect<C> {
    Answer(C, Reply),
    /// The allocator did not get round to this request.
    Unanswered(C),
    /// It takes none just now, and no reserve serves this one.
    Unserved(C),
    /// What the generator may issue under from now on.
    Lease(Option<Lease>),
    /// The same until the next `Lease`, while none can be renewed.
    ReservedLease(Lease),
    LeaseRefused(Failure),
    /// Cached values up to here are given up.
    Cut(Name, i64),
    /// The tag is dropped.
    DiscardScopes(Name),
    /// The allocator has found that it forgot grants, so those that it made since may be repeats.
    DiscardBlocks,
    /// Only to be logged: `membership` is what stops callers. The lease is kept, since the fleet's own allocator may come back.
    OtherFleet,
    /// The server is its own allocator.
    Itself,
    Welcomed {
        waiting: Option<Failure>,
    },
    Trouble(Failure),
    HangUp(String),
}

/// The database that a member saves in is its *home*. A server has none while the extension is only in
/// a template, or in a transaction that is still open. It draws then, but vouches for nothing.
pub struct Member<C> {
    start: Uuid,
    name: String,
    pin: Option<u32>,
    /// Never reused after a release, so a release that arrives late cannot cut a newer lease.
    holder: Uuid,
    lease: Option<Lease>,
    /// As they were when the last batch left, with what its replies have changed.
    record: Record,
    seat: Seat,
    stored_seat: Seat,
    /// The latest on this connection, and the latest at all.
    welcome: Option<Welcome>,
    last_welcome: Option<Welcome>,
    is_in_other_fleet: bool,
    reporting: Option<Reporting>,
    /// A round of learning that is under way, when it began, and the list that it has brought.
    round: Option<(Cursor, Vec<Fact>)>,
    round_began: Monotonic,
    news_heeded: u64,
    in_flight: Vec<(Option<C>, Request)>,
    hello_at: Monotonic,
    hello_pause: Millis,
    renew_at: Monotonic,
    claimed_at: Monotonic,
    /// When to send the next page of the report, or of learning.
    page_at: Monotonic,
    sent_at: Monotonic,
    /// Since when the allocator has answered, and taken no caller's request.
    held_up_since: Option<Monotonic>,
    /// Since its last receipt it has sent a request whose reply it never saved.
    has_lost_reply: bool,
    /// The tags whose reserves may be short, each with when to ask.
    short: BTreeMap<String, Monotonic>,
    may_all_be_short: bool,
    /// When it got its lease, and when it heard of a reserve for that on this connection.
    leased_at: Monotonic,
    reserved_at: Option<Monotonic>,
    unleased_since: Option<Monotonic>,
    is_on_reserve: bool,
    /// Dropped tags whose scopes it is deleting, each with how far it has got.
    burials: Vec<(Name, Option<String>)>,
}

impl<C> Member<C> {
    pub fn new(start: Uuid, name: String, pin: Option<u32>, holder: Uuid, lease: Option<Lease>) -> Self {
        let (never, seat) = (Monotonic::default(), Seat { member: holder, ..Seat::default() });
        Member {
            start,
            name,
            pin,
            holder,
            lease,
            record: Record::default(),
            seat,
            stored_seat: seat,
            welcome: None,
            last_welcome: None,
            is_in_other_fleet: false,
            reporting: None,
            round: None,
            round_began: never,
            news_heeded: 0,
            in_flight: Vec::new(),
            hello_at: never,
            hello_pause: 0,
            renew_at: never,
            claimed_at: never,
            page_at: never,
            sent_at: never,
            held_up_since: None,
            has_lost_reply: false,
            short: BTreeMap::new(),
            may_all_be_short: true,
            leased_at: never,
            reserved_at: None,
            unleased_since: None,
            is_on_reserve: false,
            burials: Vec::new(),
        }
    }

    pub fn membership(&self) -> Membership {
        let fleet = self.fleet().filter(|_| self.record.standing == Standing::Joined && !self.record.is_foreign);
        Membership { fleet, former_fleet: self.record.former_fleet, is_in_other_fleet: self.is_in_other_fleet }
    }

    /// The allocator has all that this member knows.
    pub fn is_in_step(&self) -> bool {
        self.welcome
            .as_ref()
            .is_some_and(|welcome| !welcome.wants_report && self.membership().fleet == Some(welcome.fleet))
    }

    fn is_served(&self) -> bool {
        self.is_in_step() && self.welcome.as_ref().is_some_and(|welcome| welcome.waiting.is_none())
    }

    /// When `next_batch` will have something to send even if no caller asks.
    pub fn wake_at(&self) -> Monotonic {
        if self.welcome.is_none() {
            return self.hello_at;
        }
        let next = self.hello_at.min(self.renew_at).min(self.page_at);
        match self.restock_at() {
            _ if !self.burials.is_empty() => Monotonic::default(),
            Some(restock_at) if self.is_served() => next.min(restock_at),
            _ => next,
        }
    }

    /// For a new address, where anyone may answer.
    pub fn forget_allocator(&mut self) {
        self.is_in_other_fleet = false;
    }

    /// What to tell the allocator at the address before this one, once this one has welcomed us.
    pub fn farewell(&self) -> Option<Letter> {
        Some(self.letter(Request::Farewell { holder: self.holder, fleet: self.welcome.as_ref()?.fleet }))
    }

    /// Reads the record and the seat again, which a restore may have changed.
    pub fn load(&mut self, home: &impl Store, is_standby: bool) -> Result<()> {
        if is_standby {
            self.record = home.peek_record()?.unwrap_or_default();
            return Ok(());
        }
        self.record = home.record()?;
        let (here, event) = (Place::new(self.record.lineage, &self.name), home.history()?.event);
        self.seat = home.seat()?;
        if self.seat.place != here {
            self.seat = home.change_seat(|seat| seat.at(here, event, || fresh_id(home)))?;
        }
        self.stored_seat = self.seat;
        Ok(())
    }

    /// The reply to a request that needs no allocator, and what else follows from it.
    pub fn answer(
        &mut self,
        home: Option<&impl Store>,
        request: &Request,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<Option<Reply>> {
        Ok(match (request, home) {
            (Request::Key { name }, Some(home)) => home.shared_key(name, self.record.fleet)?.map(Reply::Key),
            (Request::ChangeFleet, _) if self.is_in_other_fleet => {
                // The old fleet's lease means nothing in the new.
                (self.is_in_other_fleet, self.lease, self.hello_at) = (false, None, Monotonic::default());
                effects.push(Effect::Lease(None));
                self.give_up_reserves(home, effects)?;
                self.change_record(home, |record| record.former_fleet = Some(record.fleet))?;
                self.seat = Seat { receipt: 0, saved: None, ..self.seat };
                Some(Reply::Done(true))
            }
            // Only once it is known that there is nothing to change.
            (Request::ChangeFleet, _) => self.welcome.as_ref().map(|_| Reply::Done(false)),
            _ => None,
        })
    }

    /// Empty if there is nothing to send. `due` takes the callers' requests out of their queue.
    pub fn next_batch(
        &mut self,
        home: Option<&impl Store>,
        at: &Situation,
        due: impl FnOnce() -> Vec<(C, Request)>,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<Vec<Letter>> {
        let mut work = Vec::new();
        if let Some(is_waiting) = self.welcome.as_ref().map(|welcome| welcome.waiting.is_some()) {
            if let Some(claim) = self.claim(home, at) {
                work.push((None, Request::Lease(claim)));
            } else {
                work.extend(self.page(home, at, effects)?.map(|request| (None, request)));
                let is_served = self.is_served() || at.is_standby && !is_waiting;
                self.held_up_since = (!is_served).then(|| self.held_up_since.unwrap_or(at.now));
                if self.held_up_since.is_none_or(|since| at.now >= since + HELD_UP) {
                    for (caller, request) in due() {
                        match self.ask_to_take(home.filter(|_| !at.is_standby), &request)? {
                            Some(top_up) => work.push((Some(caller), top_up)),
                            None if is_served => work.push((Some(caller), request)),
                            None => effects.push(Effect::Unserved(caller)),
                        }
                    }
                }
                if self.is_served() {
                    let top_ups = self.restock(home, at, &work)?;
                    work.extend(top_ups.into_iter().map(|request| (None, request)));
                }
                self.forget_buried(home)?;
            }
        }
        if work.is_empty() && at.now < self.hello_at {
            return Ok(Vec::new());
        }
        (self.hello_at, self.sent_at) = (at.next_heartbeat(), at.now);
        let own = home
            .filter(|_| self.seat.saved.is_some())
            .map(|home| home.lease_of(Holder::Allocator))
            .transpose()?
            .flatten();
        let hello = Hello {
            start: self.start,
            name: self.name.clone(),
            fleet: self.fleet(),
            is_standby: at.is_standby,
            predecessor: self.seat.predecessor,
            saved: self.seat.saved,
            own: own.map(|entry| entry.lease),
        };
        self.in_flight = [(None, Request::Hello(hello))].into_iter().chain(work).collect();
        Ok(self.in_flight.iter().map(|(_, request)| self.letter(request.clone())).collect())
    }

    /// If this or what must follow it fails, the batch counts as lost.
    pub fn on_replies(
        &mut self,
        home: Option<&impl Store>,
        replies: Vec<Reply>,
        at: &Situation,
    ) -> Result<Vec<Effect<C>>>
    where
        C: Copy,
    {
        let (home, mut effects, mut replies) = (home.filter(|_| !at.is_standby), Vec::new(), replies.into_iter());
        for (caller, request) in self.in_flight.clone() {
            let reply = match replies.next() {
                Some(Reply::Receipted(receipt, reply)) => {
                    // Another run from the same disk has had the receipts in between, and may have drawn on the reserves.
                    if receipt != self.seat.receipt + 1 && !self.has_lost_reply {
                        self.give_up_reserves(home, &mut effects)?;
                    }
                    (self.seat.receipt, self.has_lost_reply) = (receipt, false);
                    *reply
                }
                Some(Reply::Failed(failure)) => Reply::failed(failure),
                Some(reply) => reply,
                None => {
                    effects.extend(caller.map(Effect::Unanswered));
                    continue;
                }
            };
            match (caller, request) {
                (_, Request::TopUp(asked)) => effects.extend(self.on_top_up(home, caller, &asked, reply, at)?),
                (Some(caller), request) => {
                    effects.push(Effect::Answer(caller, self.save_answer(home, &request, reply)?))
                }
                (None, request) => self.on_own_reply(home, request, reply, at, &mut effects)?,
            }
        }
        Ok(effects)
    }

    /// After the commit of what the seat speaks for. A restore may have changed it meanwhile.
    pub fn save_seat(&mut self, home: Option<&impl Store>) -> Result<()> {
        if let Some(home) = home.filter(|_| self.seat != self.stored_seat) {
            self.seat = home.change_seat(|stored| {
                if stored == self.stored_seat {
                    self.seat
                } else {
                    Seat { term: self.seat.term, receipt: self.seat.receipt, ..stored }
                }
            })?;
        }
        self.stored_seat = self.seat;
        Ok(())
    }

    /// Once the replies and the seat are durable.
    pub fn finish_batch(&mut self) {
        self.in_flight.clear();
    }

    /// Whatever the lost batch was granted is a gap. Returns the callers' requests, which may or may
    /// not have been carried out.
    pub fn on_lost_connection(&mut self) -> Vec<(C, Request)> {
        (self.welcome, self.hello_at, self.seat) = (None, Monotonic::default(), self.stored_seat);
        (self.reporting, self.round, self.page_at) = (None, None, Monotonic::default());
        (self.renew_at, self.reserved_at) = (Monotonic::default(), None);
        self.has_lost_reply |= self.in_flight.len() > 1;
        let lost = std::mem::take(&mut self.in_flight).into_iter();
        lost.filter_map(|(caller, request)| Some((caller?, request))).collect()
    }

    fn fleet(&self) -> Option<FleetId> {
        Some(self.record.fleet).filter(|&fleet| self.record.has_fleet() && self.record.former_fleet != Some(fleet))
    }

    fn letter(&self, request: Request) -> Letter {
        let Seat { member, term, receipt, .. } = self.seat;
        Letter { from: Sender { member, term, receipt }, request }
    }

    fn change_record(&mut self, home: Option<&impl Store>, edit: impl FnOnce(&mut Record)) -> Result<()> {
        match home {
            Some(home) => {
                self.record = home.change_record(|record| {
                    edit(record);
                    *record
                })?
            }
            None => edit(&mut self.record),
        }
        Ok(())
    }

    fn save(&self, home: Option<&impl Store>, fact: &Fact) -> Result<()> {
        home.map_or(Ok(()), |home| memory::save(home, &self.record, fact))
    }

    /// A page at a time, so that a million of them hold up no caller.
    fn forget_buried(&mut self, home: Option<&impl Store>) -> Result<()> {
        if let Some((home, (tag, after))) = home.zip(self.burials.pop()) {
            self.burials.extend(scopes::forget(home, tag, after.as_deref())?.map(|last| (tag, Some(last))));
        }
        Ok(())
    }
}

fn fresh_id(home: &impl Store) -> Uuid {
    uuid::Builder::from_random_bytes(Uuid::from_u64_pair(home.random() as u64, home.random() as u64).into_bytes())
        .into_uuid()
}
