//! Whole servers, through the events that the protections of reserves are for. The judge sees every value.

use super::bench::{RESERVE, create};
use crate::logic::fleet::history::RIPE;
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::clip;
use crate::logic::tests::simulation::moves::Copy;
use crate::logic::tests::simulation::server::{Common, LEASE_TIME, Network, Server};
use crate::logic::tests::simulation::unknowable::Unknowable;
use crate::logic::tests::simulation::world::World;
use std::rc::Rc;

/// An allocator, and a member that has used 3,000 values.
fn fleet() -> (World, Rc<Server>, Rc<Server>) {
    let world = World::new(Common::new(64, RESERVE));
    let allocator = world.add_empty(None);
    world.submit(&allocator, create("t", 1));
    let member = world.add_empty(Some(allocator.number));
    world.pass(10_000);
    assert!(draw(&world, &member, 30));
    world.pass(10_000);
    (world, allocator, member)
}

/// In hundreds.
fn draw(world: &World, server: &Server, runs: u32) -> bool {
    world.draw(server, clip("t"), 100, runs)
}

fn cut_off(server: &Server, is_cut: bool) {
    server.set_fault(|faults| faults.network = if is_cut { Network::Cut } else { Network::Open });
}

fn newest(world: &World) -> Rc<Server> {
    world.all().pop().unwrap()
}

/// Returns the excuses that were needed.
fn verdict(world: &World) -> Vec<Unknowable> {
    let judge = world.common.judge.take();
    assert_eq!(judge.objection, None);
    judge.excused.into_iter().collect()
}

#[test]
fn a_member_goes_on_alone_through_restarts_until_its_reserve_is_gone() {
    let (world, allocator, member) = fleet();
    world.stop(&allocator);
    for _ in 0..3 {
        world.pass(RESERVE / 4);
        member.crash();
        world.boot(&member);
        assert!(draw(&world, &member, 9) && world.draw_snowflake(&member));
    }
    world.pass(RESERVE / 4);
    assert!(!draw(&world, &member, 20) && !world.draw_snowflake(&member));
    assert_eq!(verdict(&world), []);
}

#[test]
fn a_disk_that_is_rolled_back_repeats_its_reserve_only_while_the_allocator_is_away() {
    for is_away in [true, false] {
        let (world, allocator, member) = fleet();
        cut_off(&allocator, is_away);
        let snapshot = world.back_up(&member);
        assert!(draw(&world, &member, 5));
        world.restore(snapshot, Copy::Snapshot, true);
        assert!(draw(&world, &newest(&world), 5));
        assert_eq!(verdict(&world), Vec::from_iter(is_away.then_some(Unknowable::RewoundReserve)));
    }
}

#[test]
fn a_copy_of_a_member_has_no_reserve() {
    for copy in [Copy::BaseBackup, Copy::PointInTime, Copy::Dump] {
        let (world, allocator, member) = fleet();
        world.stop(&allocator);
        world.clone_server(&member, copy);
        assert!(draw(&world, &member, 1) && world.draw_snowflake(&member));
        assert!(!draw(&world, &newest(&world), 1) && !world.draw_snowflake(&newest(&world)));
        assert_eq!(verdict(&world), []);
    }
}

#[test]
fn a_prompt_failover_skips_a_long_grant_that_it_has_lost() {
    let (world, allocator, member) = fleet();
    world.add_standby(&allocator);
    let (standby, reached) = (newest(&world), |server: &Server| server.counter("t").unwrap().unwrap().value);
    cut_off(&standby, true);
    assert!(draw(&world, &member, 150));
    // The standby keeps up with all but the grant that is longer than the skip.
    while reached(&member) < 18_000 + 3750 + 6400 {
        assert!(world.common.elapsed.get() < 3 * RIPE);
        cut_off(&standby, false);
        world.keep_history(&allocator);
        world.stream(&allocator);
        cut_off(&standby, true);
        world.pass(10_000);
    }

    cut_off(&member, true);
    world.promote(&standby);
    cut_off(&standby, false);
    let described = world.submit(&standby, Request::Describe { tag: clip("t") });
    assert!(matches!(described, Some(Reply::Tag { max_id, .. }) if max_id >= reached(&member)), "{described:?}");
    assert_eq!(verdict(&world), []);
}

#[test]
fn a_prompt_failover_covers_the_renewals_of_a_reserve_that_it_has_lost() {
    let (world, allocator, member) = fleet();
    world.add_standby(&allocator);
    let standby = newest(&world);
    (0..25).for_each(|_| world.pass(10_000));
    cut_off(&standby, true);
    (0..10).for_each(|_| world.pass(10_000));
    cut_off(&member, true);
    world.promote(&standby);
    cut_off(&standby, false);
    world.add_empty(Some(standby.number));
    world.pass(5000);
    let (kept, _) = member.seat().unwrap().lease.unwrap();
    assert!(kept.until > member.now() + RESERVE - 2 * LEASE_TIME);
    assert!(standby.lease(kept.node).unwrap().unwrap().end() >= kept.until);
}

#[test]
fn a_member_that_comes_back_cannot_take_the_place_of_the_only_one_that_a_backup_lists() {
    let (world, allocator, listed) = fleet();
    let (other, wait) = (world.add_empty(Some(allocator.number)), || (0..20).for_each(|_| world.pass(LEASE_TIME / 10)));
    wait();
    cut_off(&other, true);
    wait();
    assert_eq!(allocator.count_listed(), Ok(1));
    let backup = world.back_up(&allocator);
    cut_off(&listed, true);
    cut_off(&other, false);
    wait();
    let has_passed_ceiling = draw(&world, &other, 600);
    other.crash();
    cut_off(&listed, false);
    world.restore(backup, Copy::BaseBackup, true);
    wait();
    assert!(draw(&world, &newest(&world), 10));
    assert_eq!((verdict(&world), has_passed_ceiling), (vec![], false));
}
