//! No member, real or copied, can stop the others.

use super::bench::*;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{Advance, Reply, Request};
use crate::logic::name::clip;

fn is_out_of_reach(reply: Result<Reply>) -> bool {
    matches!(reply, Err(Error::OutOfReach { .. }))
}

fn advance_from(stored: i64, past: i64) -> Request {
    Request::Advance(Advance { tag: clip("t"), past, stored, may_revive: false })
}

#[test]
fn past_its_own_keys_a_member_moves_a_tag_by_a_256th_of_what_is_left() {
    let (bench, [mut member]) = Bench::with(["a"]);
    bench.own(uses("t", 26_600)).unwrap();
    assert!(is_out_of_reach(member.ask(advance("t", 1000))) && is_out_of_reach(member.ask(advance_from(1000, 1101))));
    assert_eq!(member.ask(advance_from(1000, 1100)), Ok(Reply::Done(true)));
    assert_eq!(member.ask(advance_from(9000, 2000)), Ok(Reply::Done(true)));
    assert_eq!(bench.own(advance("t", 9000)), Ok(Reply::Done(true)));
}

#[test]
fn whatever_a_member_says_half_of_bigint_is_left() {
    const HALF: i64 = 1 << 62;
    let bench = Bench::new();
    bench.own(create("high", HALF + 1000)).unwrap();
    let mut member = bench.join("a");
    assert!(is_out_of_reach(member.ask(advance_from(HALF + 1, HALF + 1))));
    assert!(is_later(member.ask(advance_from(HALF, HALF))), "that only waits for a ceiling");
    assert_eq!(member.ask(advance("high", HALF + 999)), Ok(Reply::Done(false)));
}

#[test]
fn a_member_drops_no_tag_that_another_servers_column_uses() {
    let (bench, [mut a, mut b]) = Bench::with(["a", "b"]);
    a.ask(uses("t", i64::MAX)).unwrap();
    assert!(is_out_of_reach(b.ask(drop_tag("t"))));
    assert_eq!(a.ask(drop_tag("t")), Ok(Reply::Done(true)));
    bench.own(create("t", 1)).unwrap();
    assert_eq!(bench.own(drop_tag("t")), Ok(Reply::Done(true)));
}

#[test]
fn a_member_changes_blocks_only_as_far_as_they_suit_the_others_keys() {
    let integer = i64::from(i32::MAX);
    let cases = [
        (i64::MAX, (10, 100), (10, 100), true),
        (i64::MAX, (10, 100), (20, 900_000), true),
        (i64::MAX, (10, 100), (9, 100), false),
        (i64::MAX, (10, 100), (10, 99), false),
        (integer, (5000, 50_000), (1000, 10_000), true),
        (integer, (5000, 50_000), (999, 10_000), false),
        (integer, (5000, 50_000), (1000, 9999), false),
        (integer, (5000, 50_000), (5000, 50_001), false),
        (integer, (10, 100), (10, 10_000), true),
        (integer, (10, 100), (10, 10_001), false),
    ];
    for (limit, before, after, is_allowed) in cases {
        let (bench, [mut member]) = Bench::with(["a"]);
        bench.own(uses("t", limit)).unwrap();
        bench.own(alter("t", before.0, before.1)).unwrap();
        assert_eq!(is_out_of_reach(member.ask(alter("t", after.0, after.1))), !is_allowed, "{before:?} to {after:?}");
    }
}
