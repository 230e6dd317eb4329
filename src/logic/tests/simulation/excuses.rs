//! Cases that random schedules seldom reach, on both sides of what idgen can know.

use super::begin;
use super::judge::Judge;
use super::moves::Copy;
use super::schedule::COUNTERS;
use super::server::{Common, Settings};
use super::unknowable::Unknowable;
use crate::logic::name::clip;
use std::collections::BTreeSet;

/// A member moves to a copy of its allocator, which starts a scope and is lost. The member goes back.
fn lose_a_copy_that_started_a_scope(is_saved: bool) -> Judge {
    let (world, source) = begin(Common::new(64, 0));
    let member = world.add_empty(Some(source.number));
    world.pass(3000);
    world.clone_server(&source, Copy::PointInTime).unwrap();
    let copy = world.all().pop().unwrap();
    world.configure(&member, Settings { allocator: Some(copy.number), ..member.settings.get() });
    world.pass(10_000);
    assert!(world.draw(&copy, clip(COUNTERS[3]), 10, 1));
    if is_saved {
        world.pass(3000);
    }
    world.destroy(&copy);
    world.settle();
    world.common.judge.take()
}

#[test]
fn a_scope_that_a_lost_copy_started_comes_again_only_if_no_member_has_saved_it() {
    for (is_saved, excused) in [(false, BTreeSet::from([Unknowable::Unheard])), (true, BTreeSet::new())] {
        let judge = lose_a_copy_that_started_a_scope(is_saved);
        assert_eq!((judge.objection, judge.excused), (None, excused), "saved: {is_saved}");
    }
}

#[test]
fn a_copy_of_a_members_files_is_fenced_only_if_the_allocator_is_away() {
    for is_away in [false, true] {
        let (world, allocator) = begin(Common::new(64, 0));
        let member = world.add_empty(Some(allocator.number));
        world.pass(3000);
        if is_away {
            world.stop(&allocator);
        }
        world.clone_server(&member, Copy::Files).unwrap();
        assert_eq!(world.all().len(), if is_away { 2 } else { 3 }, "away: {is_away}");
    }
}
