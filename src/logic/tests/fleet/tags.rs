//! Creating, changing, dropping and drawing on the tags of one database.

use super::bench::*;
use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::Error;
use crate::logic::fleet::allocator::counter::Counter;
use crate::logic::fleet::allocator::{detach, scopes, tags};
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::protocol::{Grant, Reply, Request};
use crate::logic::fleet::record::{FleetId, Loss};
use crate::logic::fleet::store::Catalog;
use crate::logic::name::clip;
use crate::logic::time::Lsn;
use std::rc::Rc;

const SCOPE: &str = "t\x1fa";

fn next(bench: &Bench, name: &str) -> i64 {
    block(bench.own(grant(name, 1))).after + 1
}

fn is_stale(bench: &Bench, name: &str) -> bool {
    matches!(bench.own(grant(name, 1)), Err(Error::StaleCounter(_)))
}

/// It has been a member, and is back on `local`.
fn former_member() -> Bench {
    let bench = Bench::new();
    next(&bench, SCOPE);
    bench.change_record(|record| {
        record.join(FleetId(1));
        record.note_handed_over(record.unshared);
    });
    bench
}

#[test]
fn a_tag_and_its_scopes_begin_at_its_start() {
    let bench = Bench::new();
    assert_eq!(bench.own(create("u", 500)), Ok(Reply::Done(true)));
    assert_eq!([next(&bench, "u"), next(&bench, "u\x1fa"), next(&bench, "u\x1fa")], [500, 500, 501]);
    assert_eq!(
        bench.own(Request::Describe { tag: clip("u") }),
        Ok(Reply::Tag { steps: STEPS, max_id: 509, stale: false, is_for_sequence: false })
    );
    assert_eq!(bench.own(create("u", 1)), Err(Error::DuplicateTag("u".into())));
    let again = Request::Create { tag: clip("u"), start: 1, steps: STEPS, if_not_exists: true, is_for_sequence: false };
    assert_eq!(bench.own(again), Ok(Reply::Done(false)));
    assert!(bench.own(create("v", 0)).is_err() && bench.own(create(SCOPE, 1)).is_err());
    assert!(matches!(bench.own(grant("v\x1fa", 1)), Err(Error::UnknownTag { .. })));
}

#[test]
fn a_tag_of_the_first_release_may_have_the_separator_in_its_name() {
    let (bench, name) = (Bench::new(), "x\x1fy");
    bench.server.insert_tag(clip(name), STEPS, bench.row("t")).unwrap();
    assert_eq!(block(bench.own(grant(name, 1))).size(), STEPS.step);
}

#[test]
fn one_call_takes_up_to_32_blocks_and_stops_at_the_end_of_bigint() {
    let bench = Bench::new();
    assert_eq!(block(bench.own(grant("t", 3200))).size(), 3200);
    assert!(matches!(bench.own(grant("t", 3201)), Err(Error::TooMany { most: 3200, max_step: 101, .. })));
    bench.own(advance("t", i64::MAX - 5)).unwrap();
    assert_eq!(bench.own(grant("t", 6)), Err(Error::TagExhausted("t".into())));
    assert_eq!(block(bench.own(grant("t", 5))).last, i64::MAX);
}

#[test]
fn a_grant_is_above_what_its_asker_has_issued_and_nobody_else_serves_that() {
    let bench = Bench::new();
    let above = |above| bench.own(Request::Grant(Grant { tag: clip("t"), step: 10, least: 1, above }));
    assert_eq!((block(above(70)).after, bench.row("t").cut), (70, 70));
    assert_eq!((block(above(80)).after, bench.row("t").cut), (80, 70), "it was granted those");
    assert!(matches!(above(i64::MAX - 1000), Err(Error::OutOfReach { .. })));
}

#[test]
fn an_advance_says_whether_it_gave_up_a_value() {
    let bench = Bench::new();
    assert_eq!(
        [50, 50, 20].map(|past| bench.own(advance("t", past))),
        [true, false, false].map(|is| Ok(Reply::Done(is)))
    );
    let cached = block(bench.own(grant("t", 10)));
    bench.server.run().buffer(clip("t")).offer(cached, Lsn(0), bench.world.common.time());
    assert_eq!([55, 55].map(|past| bench.own(advance("t", past))), [true, false].map(|is| Ok(Reply::Done(is))));
    assert_eq!([next(&bench, "t"), next(&bench, SCOPE)], [61, 1]);
}

#[test]
fn a_restrained_primary_grants_and_advances_no_more_than_a_switchover_skips() {
    let bench = Bench::new();
    bench.own(grant("t", 10)).unwrap();
    bench.restart_under_restraint();
    assert_eq!([bench.own(advance("t", 51)), bench.own(grant("t", 41))], [const { Err(Error::RESTRAINED) }; 2]);
    bench.own(advance("t", 25)).unwrap();
    let wide = Request::Grant(Grant { tag: clip("t"), step: 100, least: 1, above: 0 });
    assert_eq!(block(bench.own(wide)), Block { after: 25, last: 50 });
    assert_eq!(bench.own(grant("t", 1)), Err(Error::RESTRAINED));
    assert_eq!(bench.own(advance("t", 50)), Ok(Reply::Done(false)));

    bench.own(create("u", 1)).unwrap();
    assert_eq!(bench.own(advance("u", 40)), Ok(Reply::Done(true)));
}

#[test]
fn a_single_servers_dropped_tag_starts_afresh_and_a_fleets_resumes() {
    for (bench, resumed) in [(Bench::new(), [1, 1]), (Bench::with(["a"]).0, [11, 2])] {
        assert_eq!([next(&bench, "t"), next(&bench, SCOPE)], [1, 1]);
        bench.own(drop_tag("t")).unwrap();
        assert!(matches!(bench.own(grant("t", 1)), Err(Error::UnknownTag { .. })));
        assert_eq!(bench.server.counter(SCOPE).unwrap().is_some(), resumed[0] > 1);
        bench.own(create("t", 1)).unwrap();
        assert_eq!([next(&bench, "t"), next(&bench, SCOPE)], resumed);
    }
}

#[test]
fn a_fleets_tag_comes_back_at_a_higher_start_if_one_is_given() {
    let (bench, [mut member]) = Bench::with(["a"]);
    bench.own(drop_tag("t")).unwrap();
    assert!(matches!(member.ask(create("t", (1 << 62) + 2)), Err(Error::OutOfReach { .. })));
    member.ask(create("t", 500)).unwrap();
    assert_eq!([next(&bench, "t"), next(&bench, SCOPE)], [500, 500]);
    bench.own(drop_tag("t")).unwrap();
    assert_eq!(member.ask(create("t", (1 << 62) + 1)), Ok(Reply::Done(true)));
}

#[test]
fn scopes_whose_tag_was_rolled_back_do_not_count() {
    let bench = Bench::new();
    bench.server.supply_counter("u\x1fa", CounterRow { value: 9, ..bench.row("t") }).unwrap();
    bench.own(create("u", 1)).unwrap();
    assert_eq!(next(&bench, "u\x1fa"), 1);
}

#[test]
fn a_kept_counter_is_there_before_its_tag_and_so_outlives_a_rollback() {
    let bench = Bench::new();
    tags::keep_counter(bench.store(), clip("u")).unwrap();
    let kept = bench.row("u");
    bench.own(create("u", 5)).unwrap();
    assert_eq!((next(&bench, "u"), bench.row("u").incarnation), (5, kept.incarnation));
}

#[test]
fn a_scope_keeps_its_tag_locked() {
    let bench = Bench::new();
    // A lock of the simulation is one more holder of the row's name.
    let holders = || Rc::strong_count(&bench.server.lock_counter("t").unwrap().unwrap().0);
    next(&bench, SCOPE);
    let scope = Counter::lock(bench.store(), clip(SCOPE)).unwrap();
    let while_locked = holders();
    drop(scope);
    assert_eq!(holders(), while_locked - 1);
}

#[test]
fn a_restart_makes_a_new_counter_for_the_sequence() {
    for may_roll_back in [false, true] {
        let bench = Bench::new();
        bench.own(advance("t", 900)).unwrap();
        let before = bench.row("t");
        tags::restart(bench.store(), clip("t"), 40, may_roll_back).unwrap();
        assert!(bench.row("t").is_for_sequence && bench.row("t").incarnation != before.incarnation);
        assert_eq!([next(&bench, "t"), next(&bench, SCOPE)], [41, 41]);
    }
}

#[test]
fn a_skip_is_paid_in_the_blocks_that_it_was_owed_in() {
    for max_step in [10, 1000] {
        let bench = Bench::new();
        bench.change_record(|record| record.skips.lost += 64_000);
        bench.own(alter("t", 10, max_step)).unwrap();
        assert_eq!((next(&bench, "t"), bench.server.steps("t")), (6401, Ok(Some(Steps { step: 10, max_step }))));
    }
}

#[test]
fn smaller_blocks_lower_the_ceiling_except_while_reports_are_collected() {
    let (bench, _) = Bench::with(["a"]);
    bench.own(alter("t", 10, 50)).unwrap();
    assert_eq!(bench.row("t").offered, 192 * 50);
    bench.begin_recovery(Loss::CERTAIN);
    bench.own(alter("t", 10, 20)).unwrap();
    assert_eq!(bench.row("t").offered, 192 * 50);
}

#[test]
fn a_former_members_tags_refuse_until_they_are_moved_past_the_fleets_values() {
    let bench = former_member();
    assert!(["t", SCOPE, "t\x1fnew", "unknown"].iter().all(|name| is_stale(&bench, name)));
    assert!(bench.own(advance("t", 900)).is_err() && bench.own(advance("unknown", 900)).is_err());
    assert!(bench.server.steps("unknown") == Ok(None) && bench.server.counter("t\x1fnew") == Ok(None));
    assert!(matches!(bench.own(Request::Describe { tag: clip("t") }), Ok(Reply::Tag { stale: true, .. })));
    assert_eq!(bench.own(revive("t", 0)), Ok(Reply::Done(true)));
    assert!(bench.record().unshared > 0, "the fleet has to hear of this if it goes back");

    let bench = former_member();
    for tag in ["t", "unknown"] {
        bench.own(revive(tag, 900)).unwrap();
        assert_eq!([next(&bench, tag), next(&bench, &format!("{tag}\x1fnew"))], [901, 901]);
    }
    assert!(is_stale(&bench, SCOPE) && Bench::new().own(revive("unknown", 900)).is_err());
}

#[test]
fn a_former_members_new_tag_needs_a_start() {
    let bench = former_member();
    bench.own(create("u", 1)).unwrap();
    bench.own(create("v", 2)).unwrap();
    assert!(is_stale(&bench, "u") && next(&bench, "v") == 2 && bench.record().unshared > 0);
}

#[test]
fn a_tag_that_came_without_its_counter_is_stale() {
    let bench = Bench::new();
    Rc::make_mut(&mut bench.server.disk.borrow_mut().counters).clear();
    assert!(is_stale(&bench, "t") && bench.own(advance("t", 5)).is_err() && is_stale(&bench, "t"));
    bench.own(revive("t", 5)).unwrap();
    assert_eq!(next(&bench, "t"), 6);
    assert!(bench.own(advance("u", 5)).is_err() && bench.server.counter("u") == Ok(None));
}

#[test]
fn a_subscribed_tag_and_all_its_scopes_refuse_and_no_other() {
    let (bench, scopes) = (Bench::new(), ["a", "b", "c", "d", "e"].map(|scope| format!("t\x1f{scope}")));
    bench.own(create("tt", 1)).unwrap();
    scopes.iter().for_each(|scope| _ = next(&bench, scope));
    detach::suspend(bench.store(), clip("t")).unwrap();
    assert!(is_stale(&bench, "t") && scopes.iter().all(|scope| is_stale(&bench, scope)) && !is_stale(&bench, "tt"));
}

#[test]
fn buried_scopes_resume_above_all_that_any_of_them_reached() {
    let ((bench, [mut member]), scopes) = (Bench::with(["a"]), ["t\x1fa", "t\x1fb", "t\x1fc", "t\x1fd"]);
    bench.own(create("u", 1)).unwrap();
    next(&bench, "u\x1fa");
    for (scope, count) in scopes.into_iter().zip([5, 70, 5, 5]) {
        bench.own(grant(scope, count)).unwrap();
    }
    let bury = |after: Option<String>| scopes::bury(bench.store(), clip("t"), after.as_deref()).unwrap();
    assert_eq!(bury(None), None, "the tag is in use");
    bench.own(drop_tag("t")).unwrap();
    bench.change_record(|record| record.skips.lost += 1000);
    member.learn();
    assert_eq!(std::iter::successors(bury(None), |last| bury(Some(last.clone()))).count(), 2);
    assert!(scopes.iter().all(|scope| bench.server.counter(scope) == Ok(None)));
    assert!(member.learn_of("t").unwrap().buried >= 170);

    // As after a restore of a backup from before the burial.
    bench.server.supply_counter(scopes[0], bench.row("u\x1fa")).unwrap();
    bench.own(create("t", 1)).unwrap();
    for scope in scopes {
        _ = bench.own(grant(scope, 1));
        member.learn();
        assert!(next(&bench, scope) > 170);
    }
    assert!(bench.row("u\x1fa").value == 1);
}
