//! Rule 3: only listed members draw or vouch.

use super::bench::*;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::error::{Elsewhere, Error};
use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::allocator::{operator, requests};
use crate::logic::fleet::protocol::{Fact, Predecessor, Reply, Request};
use crate::logic::fleet::record::{FleetId, Loss, Standing, Term};
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::clip;
use crate::logic::tests::simulation::server::{LEASE_TIME, Settings};

fn copy_of(bench: &Bench, source: &Puppet, name: &str, has_stopped: bool) -> Puppet {
    let mut copy = bench.newcomer(name);
    copy.hello.predecessor = Some(Predecessor { id: source.from.member, has_stopped, is_replaced: has_stopped });
    copy.greet();
    copy.report(Vec::new()).unwrap();
    copy
}

/// Only `members` greet it meanwhile.
fn pass(bench: &Bench, span: i64, members: &mut [&mut Puppet]) {
    for _ in 0..span / 1000 {
        bench.wait(1000);
        members.iter_mut().for_each(|member| _ = member.greet());
    }
}

#[test]
fn a_member_draws_only_while_it_is_listed_in_step_and_has_reported() {
    let bench = Bench::new();
    let mut member = bench.newcomer("a");
    assert!(is_later(member.ask(grant("t", 1))) && member.greet().wants_report && is_later(member.ask(grant("t", 1))));
    member.report(Vec::new()).unwrap();
    block(member.ask(grant("t", 1)));
    let from = member.from;
    member.from.term = Term(1);
    assert!(is_later(member.ask(grant("t", 1))));
    member.from = from;
    member.from.receipt += 1;
    assert!(is_later(member.ask(grant("t", 1))));
    member.from = from;
    operator::retire(bench.store(), "a").unwrap();
    assert!(is_later(member.ask(grant("t", 1))));
    member.greet();
    block(member.ask(grant("t", 1)));
}

#[test]
fn a_newcomer_vouches_once_an_older_member_has_saved_its_name() {
    let (bench, [mut first]) = Bench::with(["a"]);
    let mut second = bench.join("b");
    second.learn();
    first.greet();
    second.greet();
    assert!(first.listing().vouches && !second.listing().vouches);
    assert!(first.learn().contains(&Fact::Member(second.listing().member)));
    second.greet();
    assert!(second.listing().vouches);
}

#[test]
fn each_change_to_the_list_has_a_higher_revision_in_any_term() {
    let (bench, mut members) = Bench::with(["a"]);
    let mut revisions = vec![members[0].listing().member.revision];
    revisions.extend(["b", "c", "d"].map(|name| bench.join(name).listing().member.revision));
    for name in ["b", "c", "d"] {
        operator::retire(bench.store(), name).unwrap();
        revisions.push(bench.server.last_revision().unwrap());
    }
    // A copy from before those changes.
    let (copy, mut others) = Bench::with(["a"]);
    copy.begin_recovery(Loss::CERTAIN);
    copy.catch_up(&mut others);
    revisions.push(others[0].listing().member.revision);
    revisions.push(copy.join("e").listing().member.revision);
    assert!(revisions.is_sorted_by(|a, b| a < b), "{revisions:?}");
    assert_eq!(members[0].learn().iter().filter(|fact| matches!(fact, Fact::Member(_))).count(), 3);
}

#[test]
fn a_member_that_is_silent_for_a_lease_leaves_the_list_until_it_comes_back() {
    let (bench, [mut a, mut b]) = Bench::with(["a", "b"]);
    pass(&bench, LEASE_TIME - 1000, &mut [&mut a]);
    assert_eq!(bench.listed(), ["a", "b"]);
    pass(&bench, 4000, &mut [&mut a]);
    assert_eq!(bench.listed(), ["a"]);
    b.greet();
    assert!(bench.listed() == ["a", "b"] && !b.listing().vouches);
}

#[test]
fn an_allocator_that_was_away_itself_takes_nobody_off_the_list() {
    let (bench, [mut a, _]) = Bench::with(["a", "b"]);
    bench.wait(LEASE_TIME + 1000);
    a.greet();
    assert_eq!(bench.listed(), ["a", "b"]);
    bench.restart();
    pass(&bench, LEASE_TIME - 1000, &mut [&mut a]);
    assert_eq!(bench.listed(), ["a", "b"]);
}

#[test]
fn only_a_member_that_vouches_and_has_saved_in_this_era_sees_others_off() {
    let (bench, [mut a, _]) = Bench::with(["a", "b"]);
    let mut newcomer = bench.join("c");
    newcomer.learn();
    pass(&bench, 2 * LEASE_TIME, &mut [&mut newcomer]);
    assert!(bench.listed() == ["a", "b", "c"] && !newcomer.listing().vouches);
    bench.change_record(|record| record.era = record.era.next(1));
    pass(&bench, LEASE_TIME / 2, &mut [&mut a, &mut newcomer]);
    assert_eq!(bench.listed(), ["a", "b", "c"]);
}

#[test]
fn a_successor_takes_its_predecessors_place_and_a_clone_does_not() {
    let (bench, [mut a, _]) = Bench::with(["a", "b"]);
    a.ask(uses("t", 1000)).unwrap();
    let clone = copy_of(&bench, &a, "clone", false);
    assert!(bench.listed() == ["a", "b", "clone"] && !clone.listing().vouches);
    let heir = copy_of(&bench, &a, "heir", true);
    assert!(bench.listed() == ["b", "clone", "heir"] && heir.listing().vouches);
    assert_eq!(bench.server.limit_of("t", None), Ok(None));
    assert!(!copy_of(&bench, &clone, "its heir", true).listing().vouches);
}

#[test]
fn a_server_that_was_rebuilt_from_nothing_replaces_the_one_at_its_address() {
    let (bench, [mut a, b]) = Bench::with(["a", "b"]);
    assert!(bench.join("a").listing().vouches && bench.listed() == ["b", "a"]);
    // Neither one that comes back nor a copy is rebuilt, so their names prove nothing.
    a.greet();
    a.report(Vec::new()).unwrap();
    copy_of(&bench, &b, "b", false);
    assert_eq!(bench.listed(), ["a", "b", "a", "b"]);
}

#[test]
fn in_a_recovery_a_successor_answers_for_a_predecessor_that_has_not_shown_up() {
    let (bench, [a, mut b, _]) = Bench::with(["a", "b", "c"]);
    bench.restart();
    bench.begin_recovery(Loss::CERTAIN);
    b.greet();
    copy_of(&bench, &a, "heir of a", true);
    copy_of(&bench, &b, "heir of b", true);
    bench.join("c");
    assert_eq!(bench.listed(), ["b", "c", "heir of a", "heir of b", "c"]);
}

#[test]
fn a_member_keeps_its_place_under_a_new_name() {
    let (bench, [mut member]) = Bench::with(["a"]);
    member.hello.name = "z".into();
    member.greet();
    assert!(bench.listed() == ["z"] && member.listing().vouches);
}

#[test]
fn a_member_that_has_forgotten_a_reply_has_to_take_a_new_id() {
    let (_bench, [mut member]) = Bench::with(["a"]);
    let before = member.from;
    block(member.ask(grant("t", 1)));
    member.learn();
    member.from = before;
    assert_eq!(member.try_greet(), Ok(Reply::Copied));
}

#[test]
fn a_farewell_counts_only_from_a_listed_member_that_is_at_a_later_copy() {
    let (bench, [mut a, b]) = Bench::with(["a", "b"]);
    let (fleet, node) = (bench.record().fleet, a.lease_twice().lease.node);
    a.move_away(FleetId(1));
    a.ask(Request::Farewell { holder: a.hello.start, fleet }).unwrap();
    operator::retire(bench.store(), "b").unwrap();
    b.move_away(fleet);
    assert!(!a.listing().has_moved && !b.listing().has_moved);
    a.move_away(fleet);
    assert!(a.listing().has_moved && bench.server.lease(node).unwrap().unwrap().pinned);
    a.greet();
    assert!(!a.listing().has_moved);
}

#[test]
fn an_allocator_that_members_have_left_lets_no_newcomer_in_and_gives_none_up() {
    let (bench, [a, mut b]) = Bench::with(["a", "b"]);
    let (mut newcomer, elsewhere) = (bench.join("c"), Error::NotAllocator(Elsewhere::Copy));
    a.move_away(bench.record().fleet);
    assert_eq!(bench.newcomer("d").try_greet(), Err(elsewhere.clone()));
    assert_eq!(newcomer.ask(Request::Lease(newcomer.claim(None))), Err(elsewhere.clone()));
    assert_eq!(operator::recover(bench.store()), Err(elsewhere));
    b.lease(b.claim(None));
    pass(&bench, 2 * LEASE_TIME, &mut [&mut b]);
    assert_eq!(bench.listed(), ["a", "b"]);
    operator::retire(bench.store(), "a").unwrap();
    assert!(!a.listing().has_moved && !a.listing().vouches && bench.newcomer("d").try_greet().is_ok());
}

#[test]
fn only_a_database_that_can_be_its_allocator_welcomes_a_member() {
    let (bench, [mut member]) = Bench::with(["a"]);
    member.hello.fleet = Some(FleetId(1));
    assert_eq!(member.try_greet(), Ok(Reply::OtherFleet));
    bench.change_record(|record| record.former_fleet = Some(FleetId(1)));
    assert!(matches!(member.try_greet(), Ok(Reply::Welcome(_))), "it came while the dump was being restored");

    bench.change_record(|record| record.join(FleetId(2)));
    assert_eq!([member.try_greet(), bench.newcomer("b").try_greet()], [Ok(Reply::OtherFleet), Err(Error::LeftFleet)]);
    bench.server.settings.set(Settings { allocator: Some(9), ..Settings::default() });
    assert_eq!(member.try_greet(), Err(Error::NotAllocator(Elsewhere::Server)));
    assert!(is_later(member.ask(Request::Fleet)) && operator::retire(bench.store(), "a").is_err());
}

#[test]
fn a_base_backup_takes_a_newcomer_only_if_it_has_members_to_ask() {
    for (bench, is_taken) in [(Bench::new(), false), (Bench::with(["a"]).0, true)] {
        bench.change_record(|record| record.is_copy = true);
        assert_eq!(bench.newcomer("b").try_greet().err(), (!is_taken).then_some(Error::BaseBackup));
    }
}

#[test]
fn a_server_that_points_at_itself_is_an_allocator_unless_only_its_fleet_can_put_it_right() {
    let [plain, copy, joined] = [(); 3].map(|()| Bench::new());
    copy.change_record(|record| record.is_copy = true);
    joined.change_record(|record| record.join(FleetId(1)));
    for (bench, standing) in [(plain, Standing::Allocator), (copy, Standing::Alone), (joined, Standing::Joined)] {
        let mut itself = bench.newcomer("itself");
        itself.hello.start = bench.server.start();
        assert_eq!((itself.try_greet(), bench.record().standing), (Ok(Reply::Itself), standing));
    }
}

#[test]
fn a_standby_fetches_keys_and_is_not_listed() {
    let (bench, key) = (Bench::new(), OpaqueKey { width: 7, secret: vec![1; 16] });
    let create = |if_not_exists| bench.own(Request::CreateKey { name: clip("k"), key: key.clone(), if_not_exists });
    assert_eq!([false, true].map(create), [Ok(Reply::Done(true)), Ok(Reply::Done(false))]);
    assert_eq!(create(false), Err(Error::DuplicateKey("k".into())));
    let mut standby = bench.newcomer("a");
    standby.hello.is_standby = true;
    assert!(!standby.greet().wants_report && bench.listed().is_empty());
    assert_eq!(standby.ask(Request::Key { name: clip("k") }), Ok(Reply::Key(key)));
    assert_eq!(standby.ask(Request::Key { name: clip("l") }), Err(Error::UnknownKey("l".into())));
    assert_eq!(standby.ask(Request::Fleet), Ok(Reply::Fleet(bench.record().fleet)));
}

#[test]
fn members_get_nothing_until_the_servers_other_databases_have_handed_over() {
    let bench = Bench::new();
    surround(&bench.server, |around| around.has_other_databases = true);
    let mut member = bench.join("a");
    bench.restart();
    assert_eq!((member.greet().waiting, bench.state()), (Some(Error::GATHERING.into()), State::Serving));
    assert!(is_later(member.ask(grant("t", 1))));
    surround(&bench.server, |around| around.has_other_databases = false);
    block(member.ask(grant("t", 1)));
    assert!(!bench.record().is_gathering);
}

#[test]
fn other_writers_are_the_servers_besides_the_askers() {
    assert_eq!(Bench::new().own(Request::OtherWriters), Ok(Reply::Count(0)));
    let (bench, [mut member, ..]) = Bench::with(["a", "b", "c"]);
    assert_eq!(requests::answer(bench.store(), &Request::OtherWriters), Ok(Reply::Count(3)));
    assert_eq!(member.ask(Request::OtherWriters), Ok(Reply::Count(2)));
    surround(&bench.server, |around| around.has_adopted_sequences = true);
    assert_eq!(member.ask(Request::OtherWriters), Ok(Reply::Count(3)));
    assert!(matches!(member.ask(grant("u", 1)), Ok(Reply::UnknownTag { .. })));
    assert!(matches!(member.ask(Request::ChangeFleet), Err(Error::Malformed { .. })));
}

#[test]
fn a_first_member_vouches_once_it_has_reported_and_saved() {
    let (bench, [donor]) = Bench::with(["a"]);
    operator::retire(bench.store(), "a").unwrap();
    let mut member = bench.newcomer("b");
    member.hello.saved = donor.hello.saved;
    member.greet();
    member.hello.saved = None;
    member.report(Vec::new()).unwrap();
    member.greet();
    assert!(!member.listing().vouches);
    member.learn();
    assert!(member.listing().vouches);
}

#[test]
fn a_terms_first_list_does_not_name_whoever_comes_after_it() {
    for has_learnt in [false, true] {
        let (bench, [mut first]) = Bench::with(["a"]);
        bench.change_record(|record| record.term = record.term.next(1));
        first.greet();
        if has_learnt {
            first.learn();
        }
        let mut second = bench.join("b");
        second.learn();
        assert!(!second.listing().vouches && second.listing().member.revision > first.listing().member.revision);
    }
}

#[test]
fn a_heartbeat_seldom_writes() {
    let (bench, [mut member]) = Bench::with(["a"]);
    let before = bench.server.disk.borrow().end;
    pass(&bench, 1000, &mut [&mut member]);
    assert_eq!(bench.server.disk.borrow().end, before);
}

#[test]
fn an_allocator_of_the_first_release_gets_a_fleet_with_its_first_member() {
    let bench = Bench::new();
    bench.change_record(|record| record.standing = Standing::Allocator);
    bench.join("a");
    assert!(bench.record().has_fleet());
}
