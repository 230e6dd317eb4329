//! How a member joins a fleet, changes to another, and finds out who it is.

use super::bench::*;
use super::desk::{Desk, kind};
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::error::Error;
use crate::logic::fleet::allocator::reach::Asker;
use crate::logic::fleet::allocator::requests;
use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::member::{Effect, Member, Membership};
use crate::logic::fleet::protocol::{Fact, Reply, Request};
use crate::logic::fleet::record::{Loss, Standing, Term};
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::clip;
use crate::logic::tests::simulation::server::{LEASE_TIME, Server};
use uuid::Uuid;

fn key(byte: u8) -> OpaqueKey {
    OpaqueKey { width: 7, secret: vec![byte; 16] }
}

fn create_key(name: &str, byte: u8) -> Request {
    Request::CreateKey { name: clip(name), key: key(byte), if_not_exists: true }
}

/// What its database did before it was a member.
fn with_past(past: &[Request]) -> Desk {
    let desk = Desk::at(Bench::new());
    past.iter().for_each(|request| _ = requests::execute(&*desk.home, request, Asker::Own).unwrap());
    desk
}

fn reported(desk: &Desk) -> Vec<Fact> {
    let facts =
        |(_, request): &(_, Request)| if let Request::Report(page) = request { page.facts.clone() } else { vec![] };
    desk.sent.iter().flat_map(facts).collect()
}

/// A fleet of its own in the same world.
fn point_at_another_fleet(desk: &mut Desk) {
    desk.bench.server = desk.bench.world.add_empty(None);
    desk.bench.wait(3000);
    desk.member.on_lost_connection();
    desk.member.forget_allocator();
    desk.pass(0);
}

#[test]
fn a_server_hands_all_its_tags_over_before_it_asks_for_anything() {
    let tags = ["p", "q", "r", "s", "t"];
    let mut desk = with_past(&tags.map(|tag| create(tag, 501)));
    assert!(desk.member.membership() == Membership::default() && desk.member.farewell().is_none());
    desk.due.push(grant("t", 1));
    while desk.times("grant").is_empty() {
        assert!(desk.exchange(), "it has no cause to pause");
    }
    let mut order: Vec<_> = desk.sent.iter().map(|(_, request)| kind(request)).filter(|kind| kind != "hello").collect();
    order.dedup();
    assert_eq!(order, ["report", "lease", "learn", "grant"]);
    assert!(tags.iter().all(|tag| desk.bench.row(tag).value >= 500 && desk.bench.row(tag).cut == 500));
    assert!(desk.member.is_in_step() && desk.member.membership().fleet == Some(desk.bench.record().fleet));
    assert!(requests::execute(&*desk.home, &grant("p", 1), Asker::Own).is_err());
    assert!(desk.home.seat().unwrap().member.get_version_num() == 4 && desk.member.farewell().is_some());
}

#[test]
fn a_report_does_not_begin_while_a_transaction_is_adding_tags() {
    let mut desk = with_past(&[create("p", 1)]);
    surround(&desk.home, |around| around.has_other_writers = true);
    desk.pass(2000);
    assert!(desk.times("report").is_empty() && !desk.member.is_in_step());
    surround(&desk.home, |around| around.has_other_writers = false);
    desk.bench.wait(1000);
    desk.exchange();
    surround(&desk.home, |around| around.has_other_writers = true);
    desk.pass(0);
    assert!(desk.member.is_in_step(), "one that is under way goes on");
}

#[test]
fn a_secret_is_reported_only_to_an_allocator_that_lacks_the_key() {
    for is_known in [true, false] {
        let mut desk = with_past(&[create_key("k", 1)]);
        if is_known {
            desk.bench.own(create_key("k", 1)).unwrap();
        }
        desk.pass(0);
        assert_eq!(reported(&desk).iter().any(|fact| matches!(fact, Fact::Key(..))), !is_known);
        assert_eq!(desk.ask_member(Request::Key { name: clip("k") }), Some(Reply::Key(key(1))));
    }
}

#[test]
fn a_member_saves_each_key_that_it_meets_and_keeps_its_own() {
    let desk = with_past(&[create_key("mine", 1)]);
    desk.bench.own(create_key("mine", 2)).unwrap();
    let mut desk = desk.settle();
    let fetch = |name| Request::Key { name: clip(name) };
    assert_eq!((desk.ask_member(fetch("mine")), desk.home.key("mine")), (None, Ok(Some(key(1)))));
    assert_eq!(desk.call(fetch("mine")), Some(Reply::Failed(Error::KeyConflict("mine".into()).into())));

    desk.bench.own(create_key("theirs", 3)).unwrap();
    for (request, name, byte) in [(fetch("theirs"), "theirs", 3), (create_key("new", 4), "new", 4)] {
        assert!(desk.ask_member(fetch(name)).is_none() && desk.call(request).is_some());
        assert_eq!(desk.ask_member(fetch(name)), Some(Reply::Key(key(byte))));
    }
    assert_eq!(desk.call(fetch("new")), Some(Reply::Key(key(4))));
}

#[test]
fn a_member_refuses_another_fleet_until_it_is_told_to_change() {
    let mut desk = Desk::settled();
    desk.call(grant("t", 100));
    desk.pass(2000);
    let (old, ceiling) = (desk.bench.record().fleet, desk.bench.row("t").offered);
    let old_lease = desk.home.lease(1).unwrap().unwrap().lease;
    assert_eq!(desk.ask_member(Request::ChangeFleet), Some(Reply::Done(false)));
    point_at_another_fleet(&mut desk);
    assert!(desk.effects.contains(&Effect::OtherFleet) && desk.member.membership().is_in_other_fleet);
    assert_eq!((desk.draw_alone(grant("t", 1)), desk.lease_alone()), (None, None));

    assert_eq!(desk.ask_member(Request::ChangeFleet), Some(Reply::Done(true)));
    assert_eq!(desk.member.membership(), Membership { fleet: None, former_fleet: Some(old), is_in_other_fleet: false });
    assert!(desk.effects.contains(&Effect::Lease(None)) && desk.held() == 0);
    assert!(matches!(desk.home.seat(), Ok(Seat { receipt: 0, saved: None, lease: None, .. })));
    assert_eq!(desk.ask_member(Request::ChangeFleet), None, "it does not know yet");

    while desk.home.record().unwrap().fleet == old {
        assert!(desk.exchange());
    }
    assert_eq!(desk.member.membership().fleet, None, "its rows are the old fleet's still");
    desk.pass(5000);
    assert!(desk.member.is_in_step() && desk.bench.row("t").value >= ceiling);
    assert!(desk.bench.server.lease(old_lease.node).unwrap().unwrap().end() >= old_lease.until + LEASE_TIME);
}

#[test]
fn a_member_that_is_pointed_back_goes_on() {
    let mut desk = Desk::settled();
    let own = desk.bench.server.clone();
    point_at_another_fleet(&mut desk);
    desk.bench.server = own;
    desk.member.forget_allocator();
    assert!(!desk.member.membership().is_in_other_fleet && desk.lease_alone().is_some());
}

#[test]
fn an_allocator_that_joins_its_copy_reports_no_list_of_its_own() {
    for is_same_fleet in [true, false] {
        let mut desk = Desk::settled();
        desk.home.change_record(|record| record.standing = Standing::Allocator).unwrap();
        if !is_same_fleet {
            point_at_another_fleet(&mut desk);
            desk.ask_member(Request::ChangeFleet);
        }
        desk.pass(2000);
        assert!(desk.member.is_in_step() && !desk.times("report").is_empty());
        assert_eq!(reported(&desk).iter().any(|fact| matches!(fact, Fact::Member(_))), !is_same_fleet);
    }
}

#[test]
fn a_member_puts_a_recovery_right_at_once_and_remembers_its_era() {
    let mut desk = Desk::settled();
    desk.call(grant("t", 1));
    desk.bench.begin_recovery(Loss::CERTAIN);
    desk.pass(1100);
    assert_eq!((desk.bench.state(), desk.home.seat().unwrap().era), (State::Serving, desk.bench.record().era));
    assert!(desk.effects.contains(&Effect::DiscardBlocks), "what it has may have been granted twice");
    assert!(reported(&desk).iter().any(|fact| matches!(fact, Fact::Member(_))));
}

#[test]
fn a_member_keeps_its_blocks_through_a_failover() {
    let mut desk = Desk::settled();
    desk.bench.restart();
    desk.bench.change_record(|record| (record.term, record.era) = (record.term.next(1), record.term.next(1)));
    desk.pass(2000);
    assert!(desk.member.is_in_step() && !desk.effects.contains(&Effect::DiscardBlocks));
}

#[test]
fn a_member_that_is_told_of_a_twin_takes_a_new_id_with_or_without_a_home() {
    let mut desk = Desk::settled();
    let before = desk.home.seat().unwrap();
    desk.call(grant("t", 1));
    desk.call(grant("t", 1));
    desk.home.change_seat(|_| before).unwrap();
    desk.pass(1000);
    let after = desk.home.seat().unwrap();
    assert!(after.member != before.member && after.predecessor.is_none() && desk.member.is_in_step());
    assert_eq!(desk.bench.listed().len(), 1);

    let (mut homeless, no_home) =
        (Member::<()>::new(Uuid::nil(), "m".into(), None, Uuid::from_u128(5), None), None::<&Server>);
    let at = desk.situation();
    let mut next_id = || {
        let id = homeless.next_batch(no_home, &at, Vec::new, &mut Vec::new()).unwrap()[0].from.member;
        homeless.on_replies(no_home, vec![Reply::Copied], &at).unwrap();
        id
    };
    assert_ne!(next_id(), next_id());
}

#[test]
fn a_seat_that_a_restore_changes_meanwhile_stands_but_for_the_receipt_and_the_term() {
    let mut desk = Desk::settled();
    desk.bench.change_record(|record| record.term = record.term.next(1));
    desk.pass(1000);
    desk.due.push(grant("t", 1));
    let (batch, before) = (desk.send(), desk.home.seat().unwrap());
    let restored = desk.home.change_seat(|seat| Seat { term: Term(1), receipt: 0, era: Term(1), saved: None, ..seat });
    desk.receive(desk.serve(&batch));
    assert_eq!(desk.home.seat(), Ok(Seat { term: before.term, receipt: before.receipt + 1, ..restored.unwrap() }));
}

#[test]
fn a_server_that_greets_itself_is_told_so() {
    let mut desk = Desk::at(Bench::new());
    desk.member = Member::new(desk.bench.server.start(), "itself".into(), None, Uuid::max(), None);
    desk.pass(0);
    assert_eq!(desk.effects, [Effect::Itself]);
}

#[test]
fn a_standby_only_fetches_keys_and_writes_nothing() {
    let mut desk = Desk::settled();
    desk.call(uses("t", i64::MAX));
    desk.is_standby = true;
    desk.restart();
    desk.bench.own(create_key("k", 1)).unwrap();
    let end = desk.home.disk.borrow().end;
    assert_eq!(desk.call(Request::Key { name: clip("k") }), Some(Reply::Key(key(1))));
    desk.pass(30_000);
    assert!(desk.sent.iter().all(|(_, request)| ["hello", "key"].contains(&&*kind(request))) && desk.sent.len() < 10);
    assert_eq!(desk.home.disk.borrow().end, end);

    let mut of_no_member = Desk { is_standby: true, ..Desk::at(desk.bench) };
    assert_eq!(of_no_member.call(Request::Key { name: clip("k") }), Some(Reply::Key(key(1))));
}

#[test]
fn only_a_request_that_would_fail_the_second_time_is_not_sent_again() {
    assert!([grant("t", 1), advance("t", 1), create_key("k", 1)].iter().all(Request::is_repeatable));
    assert!(![create("t", 1), drop_tag("t")].iter().any(Request::is_repeatable));
}

#[test]
fn a_member_that_takes_over_from_its_allocator_does_not_wait_for_itself() {
    let bench = Bench::new();
    let mut other = bench.join("other");
    let desk = Desk::at(bench).settle();
    desk.home.settings.set(Default::default());
    // Even if it has met no later term than this database's own.
    (other.allocator, other.from.term) = (desk.home.clone(), Term::default());
    assert_eq!(other.greet().waiting, Some(Error::Recovering(vec!["other".into()]).into()));
}
