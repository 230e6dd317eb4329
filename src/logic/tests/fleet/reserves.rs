//! A member's reserves of tags.

use super::bench::*;
use super::desk::Desk;
use crate::logic::draw::block::Block;
use crate::logic::error::Error;
use crate::logic::fleet::history::RIPE;
use crate::logic::fleet::member::{Effect, HEARTBEAT};
use crate::logic::fleet::protocol::{Grant, Reply, Request};
use crate::logic::fleet::record::Loss;
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Catalog;
use crate::logic::name::clip;

fn draw(desk: &mut Desk, count: i64) -> Block {
    block(Ok(desk.call(grant("t", count)).unwrap()))
}

/// It has used a thousand values, and holds more than that.
fn stocked() -> Desk {
    let mut desk = Desk::settled();
    draw(&mut desk, 1000);
    let desk = desk.settle();
    assert_eq!(desk.held(), 1250);
    desk
}

fn to_top_ups(request: &Request, reply: Reply) -> Option<Reply> {
    matches!(request, Request::TopUp(_)).then_some(reply)
}

#[test]
fn a_member_serves_the_lowest_values_that_it_holds_and_keeps_as_many_as_it_has_used() {
    let (mut desk, mut last) = (stocked(), 1000);
    for _ in 0..20 {
        let block = draw(&mut desk, 100);
        assert_eq!(block, Block { after: last, last: last + 100 });
        last = block.last;
        assert_eq!(desk.home.counter("t").unwrap().unwrap().offered, desk.bench.row("t").offered);
        assert!((last..=last * 5 / 4).contains(&desk.held()));
    }
    desk.pass(3000);
    assert!(desk.times("grant").is_empty() && desk.times("topup").len() == 20);
}

#[test]
fn a_reserve_outlives_a_restart_and_is_filled_again_after_an_outage() {
    for restarts in [false, true] {
        let mut desk = stocked();
        assert_eq!(desk.draw_alone(grant("t", 1000)), Some(Block { after: 1000, last: 2000 }));
        desk.home.flush();
        if restarts {
            desk.restart();
        }
        assert_eq!(desk.draw_alone(grant("t", 250)), Some(Block { after: 2000, last: 2250 }));
        assert!(desk.go_alone(Some(grant("t", 1))).contains(&Effect::Unserved(())));
        desk.pass(0);
        assert!(desk.held() >= 2250);
    }
}

#[test]
fn a_reserve_serves_nothing_that_the_allocator_would_not() {
    let mut desk = stocked();
    draw(&mut desk, 3200);
    desk.pass(0);
    assert!(desk.draw_alone(grant("t", 3201)).is_none() && desk.draw_alone(grant("t", 3200)).is_some());
    let above = desk.bench.row("t").value - 5;
    let request = Request::Grant(Grant { tag: clip("t"), step: 100, least: 1, above });
    assert_eq!(desk.draw_alone(request).map(|block| block.after), Some(above));
}

#[test]
fn a_tag_that_a_column_draws_on_has_a_block_in_reserve_before_it_is_used() {
    let mut desk = Desk::settled();
    desk.call(uses("t", i64::MAX));
    desk.call(uses("later", i64::MAX));
    desk.pass(0);
    desk.bench.own(create("later", 1)).unwrap();
    desk.bench.own(create("unused", 1)).unwrap();
    desk.pass(2 * HEARTBEAT);
    desk.restart();
    desk.pass(0);
    assert!(desk.times("topup").is_empty(), "both are full");
    let sizes = ["t", "later", "unused"].map(|tag| desk.draw_alone(grant(tag, STEPS.step)).map(Block::size));
    assert_eq!(sizes, [Some(STEPS.step), Some(STEPS.step), None]);
}

#[test]
fn a_scope_has_no_reserve_and_nor_has_anything_if_the_setting_is_nought() {
    for (name, reserve) in [("t\x1fa", RESERVE), ("t", 0)] {
        let mut desk = Desk::settled();
        surround(&desk.home, |around| around.reserve = Some(reserve));
        assert!(desk.call(grant(name, 50)).is_some());
        desk.pass(2000);
        assert!(desk.home.reserves() == Ok(Vec::new()) && desk.times("topup").is_empty());
    }
    let mut desk = stocked();
    surround(&desk.home, |around| around.reserve = Some(0));
    assert_eq!(desk.draw_alone(grant("t", 1)), None);
}

#[test]
fn an_advance_or_a_drop_cuts_the_reserve() {
    let mut desk = stocked();
    assert_eq!([1000, 1500].map(|past| desk.call(advance("t", past))), [false, true].map(|is| Some(Reply::Done(is))));
    assert_eq!(desk.held(), 750);
    assert_eq!(desk.call(advance("t", 9000)), Some(Reply::Done(true)));
    desk.pass(0);
    assert!(desk.held() >= 1000);

    desk.bench.own(advance("t", 9100)).unwrap();
    assert_eq!(draw(&mut desk, 10).after, 9100, "the receipt comes with the cut");
    desk.bench.own(advance("t", 10_000)).unwrap();
    desk.pass(HEARTBEAT);
    assert!(desk.held() >= 1000 && desk.draw_alone(grant("t", 1)).unwrap().after == 10_000);
    desk.pass(0);
    desk.call(drop_tag("t"));
    assert_eq!(desk.held(), 0);

    let mut unused = Desk::settled();
    assert_eq!(unused.call(advance("t", 0)), Some(Reply::Done(false)));
    assert_eq!((unused.call(advance("t", 5)), unused.home.reserves()), (Some(Reply::Done(true)), Ok(Vec::new())));
}

#[test]
fn a_receipt_that_does_not_follow_the_last_costs_the_reserves_unless_a_reply_was_lost() {
    for (lost, is_kept) in [(None, false), (Some(false), false), (Some(true), true)] {
        let mut desk = stocked();
        if let Some(has_request) = lost {
            while desk.exchange() {}
            desk.member.on_lost_connection();
            if has_request {
                desk.exchange();
            }
            assert_eq!(desk.send().len() > 1, has_request);
            desk.member.on_lost_connection();
        }
        // Another run from the same disk has had one.
        let Seat { member, receipt, .. } = desk.home.seat().unwrap();
        desk.bench.server.next_receipt(member, receipt).unwrap();
        desk.call(grant("t", 10));
        desk.pass(0);
        assert_eq!(desk.draw_alone(grant("t", 10)).unwrap().after < 2250, is_kept, "{lost:?}");
    }
}

#[test]
fn a_reserve_serves_callers_that_a_recovery_holds_up() {
    let mut desk = stocked();
    desk.bench.join("absent");
    desk.bench.begin_recovery(Loss::CERTAIN);
    desk.bench.restart();
    desk.member.on_lost_connection();
    desk.due = vec![grant("t", 10), grant("t\x1fa", 1)];
    desk.pass(100);
    assert_eq!(desk.due.len(), 2, "most waits are over in a moment");
    desk.pass(HEARTBEAT);
    assert!(desk.effects.contains(&Effect::Unserved(())) && block(Ok(desk.answer().unwrap())).after == 1000);
    assert_eq!(desk.times("topup").len(), 1);
}

#[test]
fn a_caller_whose_top_up_gets_no_reply_in_time_is_served_alone_and_once() {
    let mut desk = stocked();
    desk.due.push(grant("t", 10));
    let batch = desk.send();
    desk.effects = desk.member.go_alone(Some(&*desk.home), Vec::new()).unwrap();
    assert_eq!(block(Ok(desk.answer().unwrap())).after, 1000);
    desk.receive(desk.serve(&batch));
    assert_eq!((desk.answer(), desk.held()), (None, 1240));
}

#[test]
fn a_top_up_that_is_put_off_is_asked_again_and_one_that_is_refused_is_not() {
    let cases: [(fn(&Request) -> _, _); 3] = [
        (|request| to_top_ups(request, Reply::Later(Error::LISTENING.into())), vec![1000; 3]),
        (|request| to_top_ups(request, Reply::AskAgain(1400)), vec![1400; 2]),
        (|request| to_top_ups(request, Reply::Failed(Error::StaleCounter("t".into()).into())), vec![]),
    ];
    for (forge, pauses) in cases {
        let mut desk = Desk { forge, ..Desk::settled() };
        draw(&mut desk, 1000);
        desk.pass(1500);
        desk.sent.clear();
        desk.pass(4200);
        assert_eq!(desk.pauses("topup"), pauses);
        assert!(desk.pauses("learn").iter().all(|&pause| pause == 1000));
    }
}

#[test]
fn a_long_reserve_comes_by_itself_once_its_promise_has_ripened() {
    let mut desk = Desk::settled();
    desk.bench.world.add_standby(&desk.bench.server);
    draw(&mut desk, 1000);
    desk.pass(RIPE - 1);
    assert_eq!(desk.held(), STEPS.max_step);
    desk.pass(1);
    assert!(desk.held() >= 1000 && desk.times("topup").len() <= 4);
}

#[test]
fn the_status_has_the_reserve_that_would_run_out_first() {
    let mut desk = stocked();
    desk.call(uses("idle", i64::MAX));
    desk.bench.wait(95_000);
    let lasts = |cached| desk.member.reserves_last(&*desk.home, |_| cached).unwrap();
    assert_eq!([lasts(0), lasts(500), lasts(1000)], [Some(125_000), Some(350_000), None]);
}

#[test]
fn a_restart_loses_only_a_small_part_of_a_reserve_that_nothing_refills() {
    let (mut desk, wide) = (stocked(), Request::Grant(Grant { tag: clip("t"), step: 100, least: 1, above: 0 }));
    assert_eq!(block(Ok(desk.call(wide.clone()).unwrap())).size(), 100);
    let mut blocks = 0;
    while let held @ 1.. = desk.held() {
        assert!(desk.draw_alone(wide.clone()).unwrap().size() <= 1 + held / 10);
        blocks += 1;
    }
    assert!(blocks < 200, "each costs a flush");
}
