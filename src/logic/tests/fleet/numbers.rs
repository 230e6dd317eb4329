//! The table of node numbers at an allocator.

use super::bench::*;
use crate::logic::codes::layout::Layout;
use crate::logic::error::Error;
use crate::logic::fleet::allocator::{nodes, operator};
use crate::logic::fleet::lease::{Claim, Entry, Lease, PIN_SILENCE};
use crate::logic::fleet::protocol::{Fact, Predecessor, Report, Request};
use crate::logic::fleet::record::Loss;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::tests::simulation::server::{LAYOUT, LEASE_TIME};
use uuid::Uuid;

fn entry(bench: &Bench, node: u32) -> Entry {
    bench.server.lease(node).unwrap().unwrap()
}

fn pinned(member: &Puppet, node: u32) -> Claim {
    Claim { pin: Some(node), ..member.claim(None) }
}

fn first_free(member: &mut Puppet) -> u32 {
    member.lease(Claim { holder: Uuid::max(), ..member.claim(None) }).lease.node
}

#[test]
fn a_number_is_reserved_only_for_an_unpinned_member_that_vouches_and_has_saved_its_lease() {
    let (bench, [mut a, mut b]) = Bench::with(["a", "b"]);
    let (first, now) = (a.lease(a.claim(None)), bench.server.now());
    assert!(first.reserved_until < now && a.lease(a.claim(None)).reserved_until < now);
    assert_eq!(a.lease(Claim { reserve: i64::MAX, ..a.claim(Some(first.lease)) }).reserved_until, now + RESERVE);
    assert_eq!(a.lease(Claim { reserve: RESERVE / 2, ..a.claim(Some(first.lease)) }).reserved_until, now + RESERVE);
    bench.wait(5000);
    assert_eq!(a.lease(a.claim(Some(first.lease))).reserved_until, now + 5000 + RESERVE);

    let held = Some(b.lease(pinned(&b, 9)).lease);
    assert!(b.lease(Claim { held, ..pinned(&b, 9) }).reserved_until < now);
    assert!(bench.join("c").lease_twice().reserved_until < now);
}

#[test]
fn a_crash_loop_holds_one_reserve_and_a_crowded_fleet_gets_no_more() {
    let (bench, [mut a, mut b]) = Bench::with(["a", "b"]);
    let (first, now) = (a.lease_twice(), bench.server.now());
    (0..LAYOUT.max_node() / 2).for_each(|number| _ = bench.join(&number.to_string()));
    assert!(b.lease_twice().reserved_until < now);
    a.hello.start = Uuid::max();
    let second = a.lease_twice();
    assert_eq!((second.reserved_until, entry(&bench, first.lease.node).end()), (now + RESERVE, first.lease.until));
    bench.wait(1000);
    assert_eq!(a.lease(a.claim(Some(second.lease))).reserved_until, now + 1000 + RESERVE);
}

#[test]
fn a_clean_stop_hands_the_lease_back_and_the_reserve_unless_the_member_will_be_back() {
    for keeps_reserve in [false, true] {
        let (bench, [mut a, mut b]) = Bench::with(["a", "b"]);
        let node = a.lease_twice().lease.node;
        a.ask(Request::Release { holder: a.hello.start, reached: bench.server.now(), keeps_reserve }).unwrap();
        bench.wait(1);
        assert_eq!(first_free(&mut b) != node, keeps_reserve);
    }
}

#[test]
fn an_allocator_that_may_not_know_every_lease_only_keeps_running_ones_going() {
    let obstacles: [fn(&Bench); 3] =
        [|bench| bench.begin_recovery(Loss::CERTAIN), Bench::restart, Bench::restart_under_restraint];
    for (case, obstacle) in obstacles.into_iter().enumerate() {
        let (bench, [mut a, mut b, _]) = Bench::with(["a", "b", "c"]);
        let before = a.lease_twice();
        obstacle(&bench);
        bench.wait(if case == 2 { 3000 } else { 1000 });
        a.greet();
        b.greet();
        let after = a.lease(a.claim(Some(before.lease)));
        assert!(after.lease.is_same(before.lease) && after.lease.until > before.lease.until, "case {case}");
        assert!(case == 0 || after.reserved_until == before.reserved_until);
        assert!(is_later(b.ask(Request::Lease(b.claim(None)))), "case {case}");
    }
    let mut unreported = Bench::new().newcomer("a");
    unreported.greet();
    assert!(is_later(unreported.ask(Request::Lease(unreported.claim(None)))));
}

#[test]
fn a_lease_that_another_holds_is_not_resumed() {
    let (_bench, [mut a, mut b]) = Bench::with(["a", "b"]);
    let held = a.lease_twice().lease;
    assert_ne!(b.lease(b.claim(Some(held))).lease.node, held.node);
}

#[test]
fn a_pinned_server_wins_its_number_back_from_a_copy_of_itself_and_from_nobody_else() {
    for (is_replaced, pin, is_won) in [(false, Some(1), true), (true, Some(1), false), (false, None, false)] {
        let (bench, [mut source, mut other]) = Bench::with(["a", "b"]);
        let mut copy = bench.newcomer("copy");
        copy.hello.predecessor = Some(Predecessor { id: source.from.member, has_stopped: false, is_replaced });
        copy.greet();
        copy.report(Vec::new()).unwrap();
        let taken = copy.lease(Claim { pin, ..copy.claim(None) }).lease;
        assert!(taken.node == 1 && other.ask(Request::Lease(pinned(&other, 1))).is_err());
        assert_eq!(source.ask(Request::Lease(pinned(&source, 1))).is_ok(), is_won);
        assert_eq!(entry(&bench, 1).lease.from >= taken.until, is_won);
    }
}

#[test]
fn a_number_is_unpinned_only_once_its_lease_has_ended() {
    let (bench, [mut a, mut b]) = Bench::with(["a", "b"]);
    let (lease, unpin) = (a.lease(pinned(&a, 1)).lease, |node| nodes::unpin(bench.store(), node));
    bench.wait(LEASE_TIME - 1);
    assert_eq!(
        [unpin(1), unpin(0), unpin(9)],
        [Err(Error::NodeHeld { node: 1, holder: "a".into() }), Ok(false), Ok(false)]
    );
    bench.wait(1);
    assert_eq!([unpin(1), unpin(1)], [Ok(true), Ok(false)]);
    assert!(!entry(&bench, 1).is_held() && b.lease(b.claim(None)).lease.from >= lease.until);

    bench.wait(PIN_SILENCE);
    a.lease(pinned(&a, 9));
    a.ask(Request::Release { holder: a.hello.start, reached: bench.server.now() + 500, keeps_reserve: false }).unwrap();
    assert_eq!(unpin(9), Ok(true));
    bench.server.save_lease(&Entry { pinned: true, ..entry(&bench, 0) }).unwrap();
    bench.wait(2 * RESERVE);
    assert!(unpin(0).is_err(), "the allocator issues under it");
}

#[test]
fn a_switchover_extends_leases_once_and_holds_no_number_back() {
    let (bench, [mut a, mut b]) = Bench::with(["a", "b"]);
    let before = a.lease_twice();
    bench.wait(5000);
    bench.change_record(|record| record.skips.switchovers += 1);
    assert_eq!(nodes::is_covered(bench.store(), &bench.record()), Ok(false));
    assert_eq!(first_free(&mut b), 2);
    let (covered, now) = (entry(&bench, before.lease.node), bench.server.now());
    assert!(covered.lease.until >= now + LEASE_TIME && covered.reserved_until >= now + RESERVE);
    bench.wait(5000);
    first_free(&mut b);
    assert_eq!(entry(&bench, before.lease.node), covered);
    assert_eq!(nodes::is_covered(bench.store(), &bench.record()), Ok(true));
}

#[test]
fn a_failover_holds_back_as_many_numbers_as_it_skips_also_after_a_recovery() {
    for has_recovered in [false, true] {
        let (bench, mut members) = Bench::with(["a"]);
        if has_recovered {
            bench.begin_recovery(Loss::CERTAIN);
            bench.catch_up(&mut members);
        }
        bench.change_record(|record| record.era = record.era.next(1));
        let [member] = &mut members;
        assert_eq!(member.ask(Request::Lease(member.claim(None))), Err(Error::NodesExhausted(LAYOUT.max_node())));
    }
}

#[test]
fn a_recovery_holds_back_64_numbers_or_an_eighth_after_those_that_reports_name() {
    for (node_bits, held_back, switchovers) in [(7, 127 / 8, 0), (10, 64, 1)] {
        let (bench, mut members) = Bench::with(["a"]);
        bench.change_record(|record| record.skips.switchovers = switchovers);
        surround(&bench.server, |around| around.layout = Some(Layout { node_bits, ..LAYOUT }));
        let now = bench.server.now();
        let remembered = |node| Fact::Lease(Entry::closed(Lease { node, from: now, until: now + 60_000 }, "gone", now));
        bench.begin_recovery(Loss::CERTAIN);
        members[0].greet();
        members[0].report([1, 2, 9999].map(remembered).into()).unwrap();
        bench.catch_up(&mut members);
        assert_eq!((first_free(&mut members[0]), bench.server.lease(9999)), (2 + held_back + 1, Ok(None)));
    }
}

#[test]
fn a_promoted_server_with_no_table_may_have_lost_it_with_all_its_leases() {
    let mut bench = Bench::new();
    bench.world.add_standby(&bench.server);
    bench.server = bench.world.all().pop().unwrap();
    bench.world.promote(&bench.server);
    surround(&bench.server, |around| around.layout = Some(Layout { node_bits: 10, ..LAYOUT }));
    assert_eq!(first_free(&mut bench.join("a")), 65);
}

#[test]
fn what_a_member_that_is_given_up_held_may_run_for_one_more_lease() {
    let (bench, [mut member, _]) = Bench::with(["a", "b"]);
    let node = member.lease(member.claim(None)).lease.node;
    bench.begin_recovery(Loss::CERTAIN);
    nodes::lock(bench.store(), &bench.record()).unwrap();
    assert!(entry(&bench, node).end() >= bench.server.now() + 2 * LEASE_TIME, "its renewal may be lost");
    bench.wait(10 * LEASE_TIME);
    operator::retire(bench.store(), "a").unwrap();
    assert!(entry(&bench, node).end() >= bench.server.now() + LEASE_TIME);
}

#[test]
fn a_pin_that_only_a_member_remembers_counts_after_a_loss_or_from_another_fleet() {
    for (is_recovering, is_foreign) in [(false, false), (true, false), (false, true)] {
        let (bench, [mut member]) = Bench::with(["a"]);
        let lease = member.lease(member.claim(None)).lease;
        if is_recovering {
            bench.begin_recovery(Loss::CERTAIN);
            member.greet();
        }
        let facts = vec![Fact::Lease(Entry { pinned: true, ..Entry::closed(lease, "a", lease.from) })];
        member.ask(Request::Report(Report { is_foreign, ..member.page(facts) })).unwrap();
        assert_eq!(entry(&bench, lease.node).pinned, is_recovering || is_foreign);
    }
}

#[test]
fn a_recovery_whose_transaction_was_rolled_back_still_closes_the_allocators_former_lease() {
    let (bench, mut members) = Bench::with(["a"]);
    bench.begin_recovery(Loss::CERTAIN);
    _ = bench.server.transaction(|| operator::recover(bench.store()).and(Err::<(), _>(Error::Unconfirmed)));
    bench.catch_up(&mut members);
    assert_eq!((entry(&bench, 0).is_held(), first_free(&mut members[0])), (false, LAYOUT.max_node() / 8 + 1));
}
