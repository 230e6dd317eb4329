//! An allocator whose members are scripted, letter by letter.

use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::Result;
use crate::logic::fleet::allocator::reach::Asker;
use crate::logic::fleet::allocator::requests;
use crate::logic::fleet::allocator::state::{LISTENING, State};
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::lease::{Claim, Holder, Lease};
use crate::logic::fleet::listing::Listing;
use crate::logic::fleet::protocol::*;
use crate::logic::fleet::record::{FleetId, Loss, Record, Term};
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::clip;
use crate::logic::tests::simulation::server::{Common, LEASE_TIME, Server, Surroundings};
use crate::logic::tests::simulation::world::World;
use crate::logic::time::{Millis, UnixTime};
use std::rc::Rc;
use uuid::Uuid;

pub const STEPS: Steps = Steps { step: 10, max_step: 100 };
/// How far ahead of its counter a new ceiling of such a tag is.
pub const ROOM: i64 = 192 * STEPS.max_step;
pub const RESERVE: Millis = 3_600_000;

pub fn create(tag: &str, start: i64) -> Request {
    Request::Create { tag: clip(tag), start, steps: STEPS, if_not_exists: false, is_for_sequence: false }
}

pub fn grant(tag: &str, count: i64) -> Request {
    Request::Grant(Grant { tag: clip(tag), step: count, least: count, above: 0 })
}

pub fn advance(tag: &str, past: i64) -> Request {
    Request::Advance(Advance { tag: clip(tag), past, stored: 0, may_revive: false })
}

pub fn revive(tag: &str, past: i64) -> Request {
    Request::Advance(Advance { tag: clip(tag), past, stored: past, may_revive: true })
}

pub fn alter(tag: &str, step: i64, max_step: i64) -> Request {
    Request::Alter { tag: clip(tag), step: Some(step), max_step: Some(max_step) }
}

pub fn drop_tag(tag: &str) -> Request {
    Request::Drop { tag: clip(tag) }
}

pub fn uses(tag: &str, limit: i64) -> Request {
    Request::Uses(Uses { database: 1, after: String::new(), tags: vec![(tag.into(), limit)], is_last: true })
}

pub fn block(reply: Result<Reply>) -> Block {
    let Ok(Reply::Block { block, .. }) = reply else { panic!("no block: {reply:?}") };
    block
}

pub fn is_later(reply: Result<Reply>) -> bool {
    matches!(reply, Ok(Reply::Later(_)))
}

pub fn surround(server: &Server, change: impl FnOnce(&mut Surroundings)) {
    let mut surroundings = server.surroundings.get();
    change(&mut surroundings);
    server.surroundings.set(surroundings);
}

/// A server that has been up for a while, with the tag `t`.
pub struct Bench {
    pub world: World,
    pub server: Rc<Server>,
}

impl Bench {
    pub fn new() -> Bench {
        Bench::skipping(64)
    }

    pub fn skipping(failover_skip: u32) -> Bench {
        let world = World::new(Common::new(failover_skip, RESERVE));
        let bench = Bench { server: world.add_empty(None), world };
        bench.own(create("t", 1)).unwrap();
        bench.wait(LISTENING);
        bench
    }

    /// All of them vouch.
    pub fn with<const N: usize>(names: [&str; N]) -> (Bench, [Puppet; N]) {
        let bench = Bench::new();
        let mut members = names.map(|name| bench.join(name));
        bench.catch_up(&mut members);
        (bench, members)
    }

    pub fn store(&self) -> &Server {
        &self.server
    }

    pub fn wait(&self, span: Millis) {
        self.world.common.elapsed.update(|elapsed| elapsed + span);
        self.world.keep_history(&self.server);
    }

    pub fn own(&self, request: Request) -> Result<Reply> {
        self.server.commit(|| requests::execute(self.store(), &request, Asker::Own))
    }

    pub fn own_lease(&self, next: UnixTime) -> Result<Lease> {
        let Reply::Lease(lease) = self.own(Request::OwnNode { next })? else { panic!("no lease") };
        Ok(lease)
    }

    pub fn record(&self) -> Record {
        self.server.record().unwrap()
    }

    pub fn change_record(&self, edit: impl FnOnce(&mut Record)) {
        self.server.change_record(edit).unwrap()
    }

    /// As stored, so it may owe a skip.
    pub fn row(&self, name: &str) -> CounterRow {
        self.server.counter(name).unwrap().unwrap()
    }

    pub fn state(&self) -> State {
        self.server.observe().unwrap()
    }

    pub fn listed(&self) -> Vec<String> {
        self.server.listed().unwrap().into_iter().map(|listing| listing.member.name).collect()
    }

    pub fn restart(&self) {
        self.server.crash();
        self.world.boot(&self.server);
    }

    /// A clean stop and a start, with a standby that could take over.
    pub fn restart_under_restraint(&self) {
        self.server.stop(true);
        self.world.boot(&self.server);
    }

    pub fn begin_recovery(&self, loss: Loss) {
        self.change_record(|record| record.begin_recovery(loss, 7));
    }

    pub fn newcomer(&self, name: &str) -> Puppet {
        // Rising ids keep the list in the order of coming.
        let id = Uuid::from_u64_pair(self.server.disk.borrow().end.position, self.world.common.random());
        let (fleet, predecessor, saved, own, era) = Default::default();
        let hello = Hello { start: id, name: name.into(), fleet, is_standby: false, predecessor, saved, own };
        Puppet { allocator: self.server.clone(), from: Sender { member: id, ..Sender::default() }, hello, era }
    }

    /// It has reported, and saved nothing yet.
    pub fn join(&self, name: &str) -> Puppet {
        let mut member = self.newcomer(name);
        member.greet();
        member.report(Vec::new()).unwrap();
        member
    }

    /// Each reports nothing if it is asked, and saves all that there is.
    pub fn catch_up(&self, members: &mut [Puppet]) {
        for _ in 0..3 {
            for member in &mut *members {
                if member.greet().wants_report {
                    member.report(Vec::new()).unwrap();
                }
                if member.greet().has_facts {
                    member.learn();
                }
            }
        }
    }
}

pub struct Puppet {
    pub allocator: Rc<Server>,
    pub from: Sender,
    pub hello: Hello,
    pub era: Term,
}

impl Puppet {
    /// The reply comes without its receipt, which the member keeps.
    pub fn ask(&mut self, request: Request) -> Result<Reply> {
        let letter = Letter { from: self.from, request };
        match self.allocator.commit(|| requests::serve(&*self.allocator, &letter))? {
            Reply::Receipted(receipt, reply) => {
                self.from.receipt = receipt;
                Ok(*reply)
            }
            reply => Ok(reply),
        }
    }

    pub fn try_greet(&mut self) -> Result<Reply> {
        self.ask(Request::Hello(self.hello.clone()))
    }

    pub fn greet(&mut self) -> Welcome {
        let reply = self.try_greet();
        let Ok(Reply::Welcome(welcome)) = reply else { panic!("not welcomed: {reply:?}") };
        (self.from.term, self.hello.fleet) = (welcome.term, Some(welcome.fleet));
        if !welcome.wants_report {
            self.era = welcome.era;
        }
        welcome
    }

    pub fn page(&self, facts: Vec<Fact>) -> Report {
        Report { era: self.era, predecessor: self.hello.predecessor, is_foreign: false, facts, is_last: true }
    }

    pub fn report(&mut self, facts: Vec<Fact>) -> Result<Reply> {
        self.ask(Request::Report(self.page(facts)))
    }

    /// One round, and the hello that says that it is saved.
    pub fn learn(&mut self) -> Vec<Fact> {
        let (mut cursor, mut all) = (Cursor { since: self.hello.saved, round: None }, Vec::new());
        while let Ok(Reply::Facts(Facts { facts, next, .. })) = self.ask(Request::Learn(cursor)) {
            all.extend(facts);
            (cursor, self.hello.saved) = (next, next.since);
            if next.round.is_none() {
                break;
            }
        }
        self.hello.own = self.allocator.lease_of(Holder::Allocator).unwrap().map(|entry| entry.lease);
        self.greet();
        all
    }

    /// What a round tells of one line.
    pub fn learn_of(&mut self, line: &str) -> Option<TagFact> {
        self.learn().into_iter().find_map(|fact| match fact {
            Fact::Tag(name, fact) if name == line => Some(fact),
            _ => None,
        })
    }

    pub fn claim(&self, held: Option<Lease>) -> Claim {
        let (holder, name, clock) = (self.hello.start, self.hello.name.clone(), self.allocator.now());
        let (member, pin, reached) = Default::default();
        Claim {
            member,
            holder,
            name,
            pin,
            layout: self.allocator.layout().unwrap(),
            lease_time: LEASE_TIME,
            reserve: RESERVE,
            clock,
            reached,
            held,
        }
    }

    pub fn lease(&mut self, claim: Claim) -> Leased {
        let reply = self.ask(Request::Lease(claim));
        let Ok(Reply::Leased(leased)) = reply else { panic!("no lease: {reply:?}") };
        leased
    }

    /// A first lease, and the renewal that may bring a reserve.
    pub fn lease_twice(&mut self) -> Leased {
        let first = self.lease(self.claim(None));
        self.lease(self.claim(Some(first.lease)))
    }

    pub fn listing(&self) -> Listing {
        self.allocator.listing(self.from.member).unwrap().unwrap()
    }

    /// Says that it has gone to a copy of its allocator.
    pub fn move_away(&self, fleet: FleetId) {
        let from = Sender { term: self.from.term.next(1), ..self.from };
        let letter = Letter { from, request: Request::Farewell { holder: self.hello.start, fleet } };
        self.allocator.commit(|| requests::serve(&*self.allocator, &letter)).unwrap();
    }
}
