use super::{LAYOUT, T};
use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::{Error, Failure};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::member::{Effect, GeneratorView, HEARTBEAT, Member, Situation};
use crate::logic::fleet::memory::Memory;
use crate::logic::fleet::protocol::{Cursor, Fact, Grant, Peer, Reply, Request, TagFact, Welcome};
use crate::logic::fleet::record::{FleetId, Term};
use crate::logic::name::clip;
use crate::logic::time::Monotonic;
use uuid::Uuid;

const LEASE: Lease = Lease { node: 1, from: T, until: crate::logic::time::UnixTime(T.0 + 600_000) };

/// A member, and a well-behaved allocator that a test can change between rounds.
struct Pair {
    member: Member<u8>,
    at: Situation,
    welcome: Welcome,
    due: Vec<(u8, Request)>,
    effects: Vec<Effect<u8>>,
}

fn grant() -> Request {
    Request::Grant(Grant { tag: clip("t"), step: 1000, least: 1, above: 0, is_remembered: true })
}

fn tag_fact(highest: i64, cut: i64) -> Fact {
    Fact::Tag("t".into(), TagFact { highest, cut, floor: 0, steps: Some(Steps::default()) })
}

impl Pair {
    fn new(memory: Memory) -> Pair {
        let generator = Some(GeneratorView { layout: LAYOUT, reached: T, lease: Some(LEASE) });
        let at = Situation {
            now: Monotonic(1),
            clock: T,
            lease_time: 600_000,
            is_standby: false,
            is_saved: true,
            generator,
        };
        let peer = Peer { start: Uuid::from_u128(100), database: 5 };
        let welcome = Welcome { peer, fleet: FleetId(1), term: Term(1 << 32), summons: 0, waiting: None };
        let member = Member::new(memory, Uuid::from_u128(1), "m".into(), Uuid::from_u128(2), None);
        Pair { member, at, welcome, due: Vec::new(), effects: Vec::new() }
    }

    /// Has joined, and holds a lease and a block.
    fn settled() -> Pair {
        let mut pair = Pair::new(Memory::load([], 1, Uuid::from_u128(3)));
        pair.due.push((0, grant()));
        assert_eq!(pair.until_quiet(), ["hello", "hello report", "hello lease", "hello learn grant"]);
        pair
    }

    fn send(&mut self) -> Vec<Request> {
        self.member.memory.take_unsaved();
        self.member.next_batch(&self.at, || std::mem::take(&mut self.due))
    }

    fn reply(&self, request: &Request) -> Reply {
        match request {
            Request::Hello(hello) if hello.fleet.is_some_and(|fleet| fleet != self.welcome.fleet) => Reply::OtherFleet,
            Request::Hello(_) => Reply::Welcome(self.welcome.clone()),
            Request::Lease { .. } => Reply::Lease(LEASE),
            Request::Grant(_) => Reply::Block { block: Block { after: 0, last: 1000 }, steps: Steps::default() },
            Request::Learn(_) => Reply::Facts { facts: Vec::new(), next: Cursor::default(), pause: 5000 },
            _ => Reply::Done(true),
        }
    }

    fn round(&mut self) -> Vec<Request> {
        let batch = self.send();
        let replies = batch.iter().map(|request| self.reply(request)).collect();
        self.effects.extend(self.member.on_replies(replies, &self.at));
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
    assert_eq!(pair.until_quiet(), ["hello lease", "hello learn grant"]);
}

#[test]
fn every_start_and_every_term_gets_the_whole_memory() {
    let mut pair = Pair::settled();
    for change in [
        |welcome: &mut Welcome| welcome.peer.start = Uuid::from_u128(101),
        |welcome: &mut Welcome| welcome.term = welcome.term.next(1),
    ] {
        change(&mut pair.welcome);
        pair.next_heartbeat();
        pair.round();
        let [_, Request::Report(report)] = &pair.round()[..] else { panic!("no report") };
        assert!(report.is_last && report.term == pair.welcome.term);
        assert!(
            matches!(&report.facts[..], [Fact::Lease(entry), fact] if entry.lease == LEASE && *fact == tag_fact(1000, 0))
        );
        pair.until_quiet();
    }
    let discards = pair.effects.iter().filter(|effect| **effect == Effect::DiscardBlocks).count();
    assert_eq!(discards, 1, "only a new term within one start shows that blocks may be repeats");
}

#[test]
fn a_term_is_on_disk_before_it_is_reported_to() {
    let mut pair = Pair::settled();
    (pair.welcome.term, pair.at.is_saved) = (Term(2 << 32), false);
    pair.next_heartbeat();
    pair.round();
    pair.due.push((1, grant()));
    assert_eq!(pair.until_quiet(), [""; 0]);
    pair.at.is_saved = true;
    assert_eq!(pair.until_quiet()[0], "hello report");
}

#[test]
fn a_long_report_goes_in_pages_and_a_lost_page_again() {
    let mut pair = Pair::settled();
    (0..2500).for_each(|n| {
        pair.member.memory.learn(Fact::Tag(n.to_string(), TagFact { highest: 1, cut: 0, floor: 0, steps: None }))
    });
    pair.welcome.term = Term(2 << 32);
    pair.next_heartbeat();
    pair.round();
    pair.send();
    pair.member.on_lost_connection();
    pair.next_heartbeat();
    let pages: Vec<_> = (0..6)
        .flat_map(|_| pair.round())
        .filter_map(|request| match request {
            Request::Report(report) => Some((report.facts.len(), report.is_last)),
            _ => None,
        })
        .collect();
    assert_eq!(pages, [(1000, false), (1000, false), (502, true)]);
}

#[test]
fn a_waiting_allocator_is_asked_for_renewals_alone() {
    let mut pair = Pair::settled();
    pair.welcome.waiting = Some(Error::Listening.into());
    pair.next_heartbeat();
    pair.round();
    pair.at.now = pair.at.now + 60_000;
    pair.due.push((1, grant()));
    assert_eq!((pair.until_quiet(), pair.due.len()), (vec!["hello lease".into(), "hello learn".into()], 1));
}

#[test]
fn lost_and_unanswered_requests_go_back_to_their_callers() {
    let mut pair = Pair::settled();
    pair.due = vec![(1, grant()), (2, grant())];
    let batch = pair.send();
    let locked = Failure { sqlstate: "55P03".into(), message: "lock timeout".into(), hint: None };
    let effects = pair.member.on_replies(vec![pair.reply(&batch[0]), Reply::Failed(locked.clone())], &pair.at);
    assert_eq!(effects[1..], [Effect::Answer(1, Reply::Later(locked)), Effect::Unanswered(2)]);

    pair.due = vec![(3, grant())];
    pair.send();
    assert_eq!(pair.member.on_lost_connection(), [(3, grant())]);
    assert_eq!(pair.until_quiet(), ["hello"], "the member itself sends nothing again");
}

#[test]
fn a_cut_is_learnt_at_the_next_heartbeat_and_applied_once() {
    let mut pair = Pair::settled();
    for expected in [vec![Effect::Cut(clip("t"), 500)], vec![]] {
        pair.welcome.summons += 1;
        pair.next_heartbeat();
        pair.round();
        let batch = pair.send();
        let facts = Reply::Facts { facts: vec![tag_fact(1000, 500)], next: Cursor::default(), pause: 5000 };
        assert_eq!(pair.member.on_replies(vec![pair.reply(&batch[0]), facts], &pair.at)[1..], expected);
    }
}

#[test]
fn another_fleet_gets_nothing_until_the_fleet_is_changed() {
    let mut pair = Pair::settled();
    pair.welcome.fleet = FleetId(2);
    pair.next_heartbeat();
    pair.round();
    pair.due.push((1, grant()));
    pair.next_heartbeat();
    assert_eq!(pair.until_quiet(), ["hello"]);
    assert!(pair.member.membership().is_in_other_fleet && pair.effects.last() == Some(&Effect::OtherFleet));

    assert_eq!(pair.member.answer(&Request::ChangeFleet), Some(Reply::Done(true)));
    pair.round();
    assert_eq!(pair.member.membership().fleet, None, "not before the old fleet's facts are there");
    assert!(matches!(&pair.round()[..], [_, Request::Report(report)] if report.is_foreign && report.facts.len() == 2));
    assert_eq!(pair.member.membership().fleet, Some(FleetId(2)));
}

#[test]
fn a_copy_remembers_everything_and_is_another_member() {
    let source = Pair::settled().member.memory;
    let [restarted, copy] = [1, 2].map(|place| Memory::load(source.all_notes(), place, Uuid::from_u128(9)));
    assert_eq!(restarted.identity(), source.identity());
    assert_eq!(
        (copy.identity().member, copy.identity().copied_from),
        (Uuid::from_u128(9), Some(source.identity().member))
    );
    assert!(copy.facts().eq(source.facts()));
}

#[test]
fn a_refused_claim_over_a_slow_link_leaves_room_for_other_work() {
    let mut pair = Pair::settled();
    pair.at.generator = Some(GeneratorView { layout: LAYOUT, reached: T, lease: None });
    pair.next_heartbeat();
    let batch = pair.send();
    pair.at.now = pair.at.now + 400;
    pair.member.on_replies(vec![pair.reply(&batch[0]), Reply::Later(Error::Listening.into())], &pair.at);
    pair.due.push((1, grant()));
    assert!(matches!(batch[1], Request::Lease { .. }) && pair.send().contains(&grant()));
}

#[test]
fn a_report_has_secrets_only_for_an_allocator_that_lacks_one() {
    let mut pair = Pair::settled();
    let key = Fact::Key("k".into(), crate::logic::codes::opaque::OpaqueKey { width: 7, secret: vec![1; 16] });
    pair.member.memory.learn(key.clone());
    pair.welcome.term = Term(2 << 32);
    pair.next_heartbeat();
    pair.round();
    for expected in [Fact::KeyName("k".into()), key] {
        let batch = pair.send();
        assert!(matches!(&batch[1], Request::Report(report) if report.facts[1] == expected));
        pair.member.on_replies(vec![pair.reply(&batch[0]), Reply::SendSecrets], &pair.at);
    }
}

#[test]
fn a_standby_reports_only_if_it_was_a_member_itself() {
    for (place, reports) in [(1, true), (2, false)] {
        let mut pair = Pair::new(Memory::load(Pair::settled().member.memory.all_notes(), place, Uuid::from_u128(9)));
        (pair.at.is_standby, pair.at.generator) = (true, None);
        assert_eq!(pair.until_quiet().contains(&"hello report".to_owned()), reports);
    }
}
