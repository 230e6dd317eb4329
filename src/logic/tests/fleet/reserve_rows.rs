//! One row of `idgen.reserves`, and how much it is topped up by.

use crate::logic::draw::block::{Block, Steps};
use crate::logic::fleet::reserve::{self, Owner, Reserve};
use crate::logic::tests::T;
use crate::logic::time::Millis;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use std::collections::BTreeSet;

const OWNER: Owner = Owner { of_use: 1, of_values: 2 };
const STEPS: Steps = Steps { step: 10, max_step: 1000 };
const HOUR: Millis = 3_600_000;
const DAY: Millis = 24 * HOUR;

fn block(after: i64, last: i64) -> Block {
    Block { after, last }
}

fn holding(ranges: &[(i64, i64)]) -> Reserve {
    let mut row = Reserve::default().of(OWNER, T, DAY);
    ranges.iter().for_each(|&(after, last)| row.add(block(after, last)));
    row
}

#[test]
fn values_leave_in_rising_order_and_only_if_they_were_granted_and_not_cut() {
    for mut chance in (0..50).map(SmallRng::seed_from_u64) {
        let (mut row, mut granted, mut top, mut gone) = (holding(&[]), BTreeSet::new(), 0, 0);
        for _ in 0..100 {
            let (size, least) = (chance.random_range(1..20), chance.random_range(0..8));
            match chance.random_range(0..8) {
                0..4 => {
                    let after = top + chance.random_range(0..2);
                    top = after + size;
                    granted.extend(after + 1..=top);
                    row.add(block(after, top));
                }
                4 => {
                    gone = top.min(gone + size);
                    row.cut(gone);
                }
                _ => {
                    let Some(Block { after, last }) = row.take(size, least) else { continue };
                    assert!(after >= gone && (after + 1..=last).all(|value| granted.contains(&value)));
                    assert!((least.max(1)..=size.max(least)).contains(&(last - after)));
                    gone = last;
                }
            }
        }
    }
}

#[test]
fn ranges_that_touch_serve_one_run_and_one_out_of_order_is_a_gap() {
    let mut row = holding(&[(0, 10), (20, 30), (30, 40), (35, 50), (12, 15), (60, 70)]);
    assert_eq!((row.held(), row.take(1, 21)), (40, None));
    assert_eq!((row.take(1, 15), row.held(), row.used()), (Some(block(20, 35)), 15, 15));
    assert_eq!((row.take(100, 1), row.take(4, 1)), (Some(block(35, 40)), Some(block(60, 64))));
}

#[test]
fn a_row_wants_what_it_has_used_for_as_long_as_it_has_a_place_for_it() {
    let mut row = holding(&[]);
    assert_eq!(row.wanted(STEPS), STEPS.step);
    row.note_use(500);
    let mut added = 0;
    while row.wanted(STEPS) == 500 {
        row.add(block(2 * added, 2 * added + 1));
        added += 1;
        assert_eq!(row.held(), added);
    }
    row.add(block(900, 901));
    assert_eq!((row.wanted(STEPS), row.held()), (0, added));
    row.cut(1);
    assert_eq!(row.wanted(STEPS), 500);
}

#[test]
fn a_copy_of_the_row_gives_its_new_server_no_values() {
    let mut row = holding(&[(0, 100)]);
    row.take(30, 1);
    let seen_by = |owner| Some(row.of(owner, T + 1, DAY)).map(|row| (row.held(), row.used())).unwrap();
    assert_eq!(seen_by(OWNER), (70, 30));
    assert_eq!(seen_by(Owner { of_values: 9, ..OWNER }), (0, 30));
    assert_eq!(seen_by(Owner { of_use: 8, of_values: 9 }), (0, 0));
}

#[test]
fn use_counts_for_a_period_and_at_most_a_quarter_more() {
    for mut chance in (0..20).map(SmallRng::seed_from_u64) {
        let (mut row, mut now, mut uses) = (holding(&[]), T, Vec::new());
        for _ in 0..60 {
            let longest = if chance.random_ratio(1, 8) { 2 * DAY } else { 8 * HOUR };
            now = now + chance.random_range(0..longest);
            row = row.of(OWNER, now, DAY);
            let within = |span| uses.iter().filter(|&&at| now - at <= span).count() as i64;
            assert!((within(DAY)..=within(DAY + DAY / 4)).contains(&row.used()));
            row.note_use(1);
            uses.push(now);
        }
        assert_eq!(row.of(OWNER, now - DAY, DAY).used(), row.used(), "a clock that steps back");
    }
}

#[test]
fn a_reserve_lasts_as_long_as_it_took_to_use_as_much() {
    let mut row = holding(&[]);
    assert_eq!(row.lasts(500, 0, T + HOUR, DAY), None);
    row.note_use(1000);
    for span in [HOUR, 7 * HOUR, 20 * HOUR] {
        let (row, now) = (row.of(OWNER, T + span, DAY), T + span);
        assert_eq!([0, 500, 1000].map(|unused| row.lasts(500, unused, now, DAY)), [Some(span / 2), Some(span), None]);
        assert_eq!(row.lasts(i64::MAX, 0, now, DAY), Some(Millis::MAX));
    }
    assert!(row.lasts(1000, 0, T + 1, DAY) > Some(10_000), "one moment's burst is no rate");
}

#[test]
fn a_share_is_a_256th_of_what_is_left() {
    assert_eq!([0, 25_600, 60_000].map(|value| reserve::share(value, 51_200)), [200, 100, 0]);
}

#[test]
fn a_top_up_is_by_a_quarter_at_least_in_whole_steps_and_within_the_share() {
    for held in (0..1300).step_by(7) {
        let size = reserve::shortfall(held, 1000, i64::MAX, STEPS);
        if held < 1000 {
            assert!(size % STEPS.step == 0 && (1250 - STEPS.step..=1250).contains(&(held + size)), "{held}: {size}");
        } else {
            assert_eq!(size, 0);
        }
        // Little and often would leave it with no place for another range.
        assert_eq!(reserve::shortfall(held, 5000, 1000, STEPS), if held < 800 { 1000 - held } else { 0 });
    }
    for (held, wanted) in [(0, 10), (9, 10), (0, 15), (2, 15), (10, 10)] {
        let size = reserve::shortfall(held, wanted, i64::MAX, STEPS);
        assert!((wanted..=wanted + STEPS.step).contains(&(held + size)) && (size == 0) == (held == wanted));
    }
}
