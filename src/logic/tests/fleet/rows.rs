//! The decisions that move one counter's row.

use crate::logic::draw::block::{Block, Steps};
use crate::logic::fleet::counter::{CounterRow, REMEMBERED, STALE, SUBSCRIBED};
use crate::logic::fleet::record::{Record, Skips, Standing};
use crate::logic::time::Lsn;

const STEPS: Steps = Steps { step: 10, max_step: 1000 };

fn at(value: i64) -> CounterRow {
    CounterRow::new(value, &Record::default(), 1)
}

fn alone(blocks: i64, switchovers: i64, recoveries: i64) -> Record {
    Record { skips: Skips { lost: blocks * 1000, switchovers, recoveries }, ..Record::default() }
}

fn allocator(blocks: i64, switchovers: i64, recoveries: i64) -> Record {
    Record { standing: Standing::Allocator, ..alone(blocks, switchovers, recoveries) }
}

/// With the ceiling that its members have saved.
fn shared(value: i64) -> CounterRow {
    CounterRow { moved: Lsn(7), max_step: STEPS.max_step, ..at(value).settled(STEPS, &allocator(0, 0, 0)) }
}

#[test]
fn a_row_is_live_only_in_the_tenure_that_made_it() {
    for tenure in 0..5 {
        let record = Record { tenure, ..alone(64, 1, 1) };
        let row = CounterRow::new(5, &record, 9);
        assert!(row.is_live(&record) && !row.is_live(&Record { tenure: tenure + 1, ..record }));
        assert_eq!((row.settled(STEPS, &record).value, row.incarnation), (5, 9), "it owes nothing from before");
        for tenure in [STALE, REMEMBERED, SUBSCRIBED] {
            assert!(!CounterRow { tenure, ..row }.is_live(&record));
        }
    }
}

#[test]
fn each_skip_is_paid_once() {
    let first = at(5).settled(STEPS, &alone(64, 0, 0));
    assert_eq!((first.value, first.offered), (64_005, 0));
    assert_eq!(first.settled(STEPS, &alone(64, 0, 0)), first);
    assert_eq!(first.settled(STEPS, &alone(100, 0, 0)).value, 100_005);
    assert_eq!(first.settled(STEPS, &alone(3, 0, 0)).value, 67_005, "it came without its own record");
    assert_eq!(at(i64::MAX - 5).settled(STEPS, &alone(64, 1, 0)).value, i64::MAX);
    let remembered = CounterRow { tenure: REMEMBERED, ..at(5) };
    assert_eq!(remembered.settled(STEPS, &allocator(64, 1, 1)), remembered);
}

#[test]
fn a_failover_skips_in_the_largest_blocks_that_it_can_have_lost() {
    for (stored, skip) in [(10, 64_000), (5000, 320_000)] {
        assert_eq!(CounterRow { max_step: stored, ..at(0) }.settled(STEPS, &alone(64, 0, 0)).value, skip);
    }
}

#[test]
fn a_promise_is_skipped_by_one_failover_and_by_no_switchover() {
    let row = CounterRow { promised: 500_000, ..at(5) };
    let failed_over = row.settled(STEPS, &alone(64, 0, 0));
    assert_eq!((failed_over.value, failed_over.promised), (564_005, 0));
    let switched = row.settled(STEPS, &alone(0, 1, 0));
    assert_eq!((switched.value, switched.promised), (45, 500_000));
}

#[test]
fn a_switchover_skips_four_blocks_of_the_size_last_used() {
    for (size, skip) in [(1, 40), (300, 1200), (9000, 4000)] {
        let mut row = at(7);
        assert_eq!(row.grant(size, STEPS, false), Some(Block { after: 7, last: 7 + size }));
        assert_eq!(row.settled(STEPS, &alone(0, 1, 0)).value - row.value, skip);
        assert_eq!(row.settled(STEPS, &alone(0, 3, 0)).value - row.value, 3 * skip);
    }
    assert_eq!(at(i64::MAX).grant(1, STEPS, false), None);
}

#[test]
fn a_restrained_primary_may_use_up_just_what_a_switchover_skips() {
    let mut row = at(0);
    row.grant(300, STEPS, false);
    let promoted = row.settled(STEPS, &alone(0, 1, 0));
    for size in [100, 700] {
        row.grant(size, STEPS, true);
        row = row.settled(STEPS, &alone(0, 0, 0));
        assert_eq!(row.value + row.allowance(STEPS), promoted.value);
    }
    assert_eq!(row.settled(STEPS, &alone(0, 1, 0)).allowance(STEPS), 1200);
    row.grant(300, STEPS, false);
    assert_eq!(row.allowance(STEPS), 1200);
}

#[test]
fn a_ceiling_is_put_192_blocks_ahead_and_raised_when_less_than_160_are_left() {
    let row = shared(5);
    assert_eq!((row.ceiling, row.offered), (192_005, 192_005));
    let left = |left| CounterRow { value: row.offered - left, ..row };
    assert!(!left(160_000).wants_room(STEPS, 0) && left(159_999).wants_room(STEPS, 0));
    assert!(!left(170_000).wants_room(STEPS, 170_000) && left(170_000).wants_room(STEPS, 170_001));
}

#[test]
fn one_offer_waits_for_the_last_to_be_saved_unless_that_is_used_up() {
    let unsaved = |value| CounterRow { ceiling: 100_000, offered: 200_000, ..at(value) };
    assert!(!unsaved(99_000).wants_room(STEPS, 0) && unsaved(200_000).wants_room(STEPS, 0));
}

#[test]
fn members_are_hurried_only_for_an_offer_that_callers_may_soon_wait_for() {
    let left = |left: i64| CounterRow { ceiling: 900_000, offered: 1_000_000, ..at(900_000 - left) };
    assert!(left(100_000).is_urgent(STEPS) && left(0).is_urgent(STEPS));
    assert!(!left(159_000).is_urgent(STEPS), "an offer that is made in good time");
    assert!(!CounterRow { offered: 900_000, ..left(0) }.is_urgent(STEPS), "there is nothing to save");
}

#[test]
fn smaller_blocks_bring_the_ceiling_down_and_never_up() {
    let (mut row, small) = (shared(5), Steps { step: 4, max_step: 4 });
    row.lower_ceiling(small);
    assert_eq!((row.ceiling, row.offered), (5 + 192 * 4, 5 + 192 * 4));
    row.lower_ceiling(STEPS);
    assert_eq!((row.ceiling, row.offered), (5 + 192 * 4, 5 + 192 * 4));
}

#[test]
fn a_recovery_resumes_at_the_offer_and_grants_nothing_until_the_next_is_saved() {
    let row = CounterRow { offered: 300_000, ..shared(5) }.settled(STEPS, &allocator(0, 0, 1));
    assert_eq!((row.value, row.ceiling, row.offered, row.moved), (300_000, 192_005, 492_000, Lsn(0)));
    let switched = shared(5).settled(STEPS, &allocator(0, 1, 0));
    assert_eq!((switched.offered, switched.moved), (192_005, Lsn(7)), "a switchover has no news");
}

#[test]
fn the_offer_that_comes_of_a_loss_does_not_change_with_the_steps() {
    let record = allocator(64, 0, 0);
    for max_step in [10, 1000, 50_000] {
        assert_eq!(shared(5).settled(Steps { max_step, ..STEPS }, &record).offered, 5 + (64 + 192) * 1000);
    }
    let never_saved = CounterRow { max_step: 0, ..shared(5) };
    assert_eq!(never_saved.settled(STEPS, &record).offered, 5 + (64 + 192) * 1000);
}
