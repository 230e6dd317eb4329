//! A real member and a real allocator, with each exchange in the test's hands.

use super::bench::Bench;
use crate::logic::draw::block::Block;
use crate::logic::fleet::allocator::requests;
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::member::{Effect, Member, Situation};
use crate::logic::fleet::protocol::{Letter, Reply, Request};
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::tests::simulation::server::{LAYOUT, LEASE_TIME, Server};
use crate::logic::time::{Millis, UnixTime};
use std::rc::Rc;

pub struct Desk {
    pub bench: Bench,
    pub home: Rc<Server>,
    pub member: Member<()>,
    pub is_standby: bool,
    /// The time in its last snowflake ID.
    pub reached: UnixTime,
    pub due: Vec<Request>,
    pub effects: Vec<Effect<()>>,
    /// With the time that had passed in the world.
    pub sent: Vec<(Millis, Request)>,
    /// Replaces the allocator's replies.
    pub forge: fn(&Request) -> Option<Reply>,
}

pub fn kind(request: &Request) -> String {
    format!("{request:?}").split(['(', ' ']).next().unwrap().to_lowercase()
}

impl Desk {
    /// It has yet to greet its allocator.
    pub fn at(bench: Bench) -> Desk {
        let home = bench.world.add_empty(Some(bench.server.number));
        let (member, (is_standby, reached, due, effects, sent)) = (Desk::start(&home), Default::default());
        Desk { bench, home, member, is_standby, reached, due, effects, sent, forge: |_| None }
    }

    /// It vouches, and has a node number with its reserve.
    pub fn settled() -> Desk {
        Desk::at(Bench::new()).settle()
    }

    pub fn settle(mut self) -> Desk {
        self.pass(5000);
        (self.effects, self.sent) = Default::default();
        self
    }

    fn start(home: &Server) -> Member<()> {
        Member::new(home.start(), home.name.clone(), home.pin(), home.common.uuid(), None)
    }

    pub fn restart(&mut self) {
        self.home.crash();
        self.bench.world.boot(&self.home);
        (self.member, self.effects, self.sent) = (Desk::start(&self.home), Vec::new(), Vec::new());
    }

    pub fn situation(&self) -> Situation {
        let (now, clock, generator) = (self.home.common.time(), self.home.now(), Some((LAYOUT, self.reached)));
        Situation { now, clock, lease_time: LEASE_TIME, is_standby: self.is_standby, generator }
    }

    pub fn send(&mut self) -> Vec<Letter> {
        let (home, at) = (&*self.home, self.situation());
        self.member.load(home, self.is_standby).unwrap();
        let due = || self.due.drain(..).map(|request| ((), request)).collect();
        let batch = self.member.next_batch(Some(home), &at, due, &mut self.effects).unwrap();
        self.sent.extend(batch.iter().map(|letter| (home.common.elapsed.get(), letter.request.clone())));
        batch
    }

    pub fn serve(&self, batch: &[Letter]) -> Vec<Reply> {
        let (allocator, mut replies) = (self.bench.store(), Vec::new());
        for letter in batch {
            let serve = || allocator.commit(|| requests::serve(allocator, letter));
            let reply = (self.forge)(&letter.request).map_or_else(serve, Ok);
            replies.push(reply.unwrap_or_else(|error| Reply::Failed(error.into())));
            if !matches!(replies[0], Reply::Welcome(_)) {
                break;
            }
        }
        replies
    }

    pub fn receive(&mut self, replies: Vec<Reply>) {
        let (home, at) = (Some(&*self.home), self.situation());
        self.effects.extend(self.member.on_replies(home, replies, &at).unwrap());
        self.member.save_seat(home).unwrap();
        self.home.flush();
        self.member.finish_batch();
    }

    /// False if there was nothing to send.
    pub fn exchange(&mut self) -> bool {
        let batch = self.send();
        if !batch.is_empty() {
            self.receive(self.serve(&batch));
        }
        !batch.is_empty()
    }

    /// It sleeps for as long as the member says that it may.
    pub fn pass(&mut self, span: Millis) {
        let common = self.home.common.clone();
        let (end, mut turns) = (common.time() + span, 0);
        while turns < 200 {
            turns += 1;
            if !self.exchange() && self.member.wake_at() > common.time() {
                self.bench.wait(self.member.wake_at().min(end) - common.time());
                turns = 0;
                if common.time() == end && self.member.wake_at() > end {
                    return;
                }
            }
        }
        panic!("the member never rests: {:?}", self.sent.last());
    }

    /// A caller's request, and the reply if one comes at once.
    pub fn call(&mut self, request: Request) -> Option<Reply> {
        self.due.push(request);
        while !self.due.is_empty() && self.exchange() {}
        self.answer()
    }

    pub fn answer(&mut self) -> Option<Reply> {
        let Effect::Answer((), reply) = self.effects.extract_if(.., |e| matches!(e, Effect::Answer(..))).last()? else {
            unreachable!()
        };
        Some(reply)
    }

    /// What the member answers by itself.
    pub fn ask_member(&mut self, request: Request) -> Option<Reply> {
        let reply = self.member.answer(Some(&*self.home), &request, &mut self.effects).unwrap();
        self.member.save_seat(Some(&*self.home)).unwrap();
        reply
    }

    pub fn go_alone(&mut self, due: Option<Request>) -> Vec<Effect<()>> {
        self.member.on_lost_connection();
        self.member.load(&*self.home, false).unwrap();
        self.member.go_alone(Some(&*self.home), due.map(|request| ((), request)).into_iter().collect()).unwrap()
    }

    pub fn draw_alone(&mut self, request: Request) -> Option<Block> {
        self.go_alone(Some(request)).into_iter().find_map(|effect| match effect {
            Effect::Answer((), Reply::Block { block, .. }) => Some(block),
            _ => None,
        })
    }

    pub fn lease_alone(&mut self) -> Option<Lease> {
        self.go_alone(None).into_iter().find_map(|effect| match effect {
            Effect::ReservedLease(lease) => Some(lease),
            _ => None,
        })
    }

    /// How many values of `t` its reserve has.
    pub fn held(&self) -> i64 {
        let (home, row) = (&self.home, self.home.reserve_of("t").unwrap().unwrap_or_default());
        row.of(home.seat().unwrap().owner, home.now(), home.reserve()).held()
    }

    /// When it has sent requests of a kind.
    pub fn times(&self, name: &str) -> Vec<Millis> {
        self.sent.iter().filter(|(_, request)| kind(request) == name).map(|&(at, _)| at).collect()
    }

    pub fn pauses(&self, name: &str) -> Vec<Millis> {
        self.times(name).windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}
