//! The order of a member's requests, which the simulation does not judge.

use super::simulation::Server;
use super::{LAYOUT, T};
use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::{Error, Failure};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::member::{Effect, HEARTBEAT, Member, Situation};
use crate::logic::fleet::protocol::{Grant, Leased, Reply, Request, Welcome};
use crate::logic::fleet::record::{FleetId, Term};
use crate::logic::name::clip;
use crate::logic::time::{Monotonic, UnixTime};
use uuid::Uuid;

const LEASE: Lease = Lease { node: 1, from: T, until: UnixTime(T.0 + 600_000) };
const NO_HOME: Option<&Server> = None;

/// A member, and a well-behaved allocator that a test can change between rounds.
struct Pair {
    member: Member<u8>,
    at: Situation,
    welcome: Welcome,
    due: Vec<(u8, Request)>,
}

fn grant() -> Request {
    Request::Grant(Grant { tag: clip("t"), step: 1000, least: 1, above: 0 })
}

impl Pair {
    /// Has joined, and holds a lease and a block.
    fn settled() -> Pair {
        let (generator, term) = (Some((LAYOUT, T)), Term(1 << 32));
        let at = Situation { now: Monotonic(1), clock: T, lease_time: 600_000, is_standby: false, generator };
        let welcome = Welcome {
            start: Uuid::from_u128(100),
            fleet: FleetId(1),
            term,
            era: term,
            wants_report: false,
            has_facts: true,
            urgent_news: 0,
            waiting: None,
            pin: None,
        };
        let member = Member::new(Uuid::from_u128(1), "m".into(), None, Uuid::from_u128(2), None);
        let mut pair = Pair { member, at, welcome, due: vec![(0, grant())] };
        pair.until_quiet();
        assert!(pair.due.is_empty());
        pair
    }

    fn send(&mut self) -> Vec<Request> {
        let batch = self.member.next_batch(NO_HOME, &self.at, || std::mem::take(&mut self.due), &mut Vec::new());
        batch.unwrap().into_iter().map(|letter| letter.request).collect()
    }

    fn reply(&self, request: &Request) -> Reply {
        match request {
            Request::Hello(_) => Reply::Welcome(self.welcome.clone()),
            Request::Lease(_) => Reply::Leased(Leased { lease: LEASE, reserved_until: UnixTime(0), ripening: 0 }),
            Request::Grant(_) => {
                Reply::Block { block: Block { after: 0, last: 1000 }, steps: Steps::default(), ceiling: 5000 }
            }
            _ => Reply::Done(true),
        }
    }

    fn receive(&mut self, replies: Vec<Reply>) -> Vec<Effect<u8>> {
        let effects = self.member.on_replies(NO_HOME, replies, &self.at).unwrap();
        self.member.save_seat(NO_HOME).unwrap();
        self.member.finish_batch();
        effects
    }

    fn round(&mut self) -> Vec<Request> {
        let batch = self.send();
        self.receive(batch.iter().map(|request| self.reply(request)).collect());
        batch
    }

    /// The kinds of request in each batch.
    fn until_quiet(&mut self) -> Vec<String> {
        let kind = |request: &Request| format!("{request:?}").split(['(', ' ']).next().unwrap().to_lowercase();
        let batches = std::iter::repeat_with(|| self.round()).take_while(|batch| !batch.is_empty());
        batches.take(20).map(|batch| batch.iter().map(kind).collect::<Vec<_>>().join(" ")).collect()
    }

    fn next_heartbeat(&mut self) {
        self.at.now = self.at.now + HEARTBEAT;
    }
}

#[test]
fn a_renewal_goes_alone_and_first() {
    let mut pair = Pair::settled();
    pair.at.now = pair.at.now + 60_000;
    pair.due.push((1, grant()));
    assert_eq!(pair.until_quiet(), ["hello lease", "hello grant"]);
}

#[test]
fn a_waiting_allocator_is_asked_for_renewals_alone() {
    let mut pair = Pair::settled();
    pair.welcome.waiting = Some(Error::LISTENING.into());
    pair.next_heartbeat();
    pair.round();
    pair.at.now = pair.at.now + 60_000;
    pair.due.push((1, grant()));
    assert_eq!((pair.until_quiet(), pair.due.len()), (vec!["hello lease".into()], 1));
}

#[test]
fn lost_and_unanswered_requests_go_back_to_their_callers() {
    let mut pair = Pair::settled();
    pair.due = vec![(1, grant()), (2, grant())];
    let batch = pair.send();
    let locked = Failure { sqlstate: "55P03".into(), message: "lock timeout".into(), hint: None };
    let effects = pair.receive(vec![pair.reply(&batch[0]), Reply::Failed(locked.clone())]);
    assert_eq!(effects[1..], [Effect::Answer(1, Reply::Later(locked)), Effect::Unanswered(2)]);

    pair.due = vec![(3, grant())];
    pair.send();
    assert_eq!(pair.member.on_lost_connection(), [(3, grant())]);
    assert_eq!(pair.until_quiet(), ["hello", "hello lease"], "the member itself sends no request again");
}

#[test]
fn a_refused_claim_over_a_slow_link_leaves_room_for_other_work() {
    let mut pair = Pair::settled();
    pair.at.now = pair.at.now + 60_000;
    let batch = pair.send();
    pair.at.now = pair.at.now + 400;
    pair.receive(vec![pair.reply(&batch[0]), Reply::Later(Error::LISTENING.into())]);
    pair.due.push((1, grant()));
    assert!(matches!(batch[1], Request::Lease(_)) && pair.send().contains(&grant()));
}
