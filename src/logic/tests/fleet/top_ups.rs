//! What an allocator grants for members' reserves.

use super::bench::*;
use crate::logic::draw::block::Block;
use crate::logic::fleet::history::RIPE;
use crate::logic::fleet::protocol::{Reply, Request, TopUp};
use crate::logic::fleet::record::Loss;
use crate::logic::name::clip;
use crate::logic::time::Millis;

fn request(held: i64, wanted: i64) -> Request {
    Request::TopUp(TopUp { tag: clip("t"), held, wanted, serves: None })
}

/// How many values come, and when to ask for more.
fn top_up(member: &mut Puppet, held: i64, wanted: i64) -> (i64, Option<Millis>) {
    match member.ask(request(held, wanted)) {
        Ok(Reply::ToppedUp { block, again_in, .. }) => (block.map_or(0, Block::size), again_in),
        other => panic!("{other:?}"),
    }
}

fn followed<const N: usize>(names: [&str; N]) -> (Bench, [Puppet; N]) {
    let (bench, members) = Bench::with(names);
    bench.world.add_standby(&bench.server);
    (bench, members)
}

#[test]
fn with_no_standby_a_reserve_is_filled_at_once() {
    let (_bench, [mut member]) = Bench::with(["a"]);
    assert_eq!([0, 3999, 4000].map(|held| top_up(&mut member, held, 4000)), [(5000, None), (1000, None), (0, None)]);
    assert_eq!(top_up(&mut member, i64::MIN, 4000), (5000, None));
    assert_eq!(member.lease_twice().ripening, 0);
}

#[test]
fn a_narrow_keys_reserve_is_at_most_a_256th_of_what_is_left() {
    let (bench, [mut member]) = Bench::with(["a"]);
    bench.own(uses("t", 256_000)).unwrap();
    assert_eq!([top_up(&mut member, 0, 1 << 40), top_up(&mut member, 900, 1 << 40)], [(1000, None), (0, None)]);

    let (bench, [mut member]) = Bench::with(["a"]);
    bench.own(alter("t", 4, 4)).unwrap();
    assert_eq!(top_up(&mut member, 0, 1 << 40).0, i64::from(i16::MAX) / 256, "the blocks show a smallint");
}

#[test]
fn a_long_grant_waits_until_no_prompt_failover_can_lose_its_promise() {
    let (bench, [mut member]) = followed(["a"]);
    assert_eq!((top_up(&mut member, 0, 80), bench.row("t").promised), ((100, None), 0));
    assert_eq!(top_up(&mut member, 99, 4000), (100, Some(RIPE)), "a block at a time meanwhile");
    assert_eq!((bench.row("t").promised, member.lease_twice().ripening), (4900, RIPE));
    bench.wait(RIPE - 1);
    assert_eq!(top_up(&mut member, 100, 4000), (0, Some(1)));
    bench.wait(1);
    assert_eq!((top_up(&mut member, 100, 4000), bench.row("t").promised), ((4900, None), 0));
    assert_eq!(top_up(&mut member, 100, 4000), (0, Some(RIPE)));
}

#[test]
fn a_promise_is_for_all_members_and_nobody_gets_more_than_is_left_of_it() {
    let (bench, [mut a, mut b]) = followed(["a", "b"]);
    top_up(&mut a, 1000, 4000);
    bench.wait(RIPE);
    assert_eq!([top_up(&mut a, 1000, 4000), top_up(&mut b, 1000, 8000)], [(4000, None), (4000, Some(0))]);
}

#[test]
fn a_promise_of_an_earlier_start_is_as_old_as_this_start() {
    let (bench, [mut member]) = followed(["a"]);
    bench.wait(RIPE);
    top_up(&mut member, 1000, 4000);
    bench.restart();
    bench.wait(5000);
    member.greet();
    assert_eq!(top_up(&mut member, 1000, 4000), (0, Some(RIPE - 5000)));
}

#[test]
fn a_grant_that_waits_for_a_ceiling_leaves_its_promise_whole() {
    let (bench, [mut member]) = followed(["a"]);
    top_up(&mut member, 1000, 40_000);
    bench.wait(RIPE);
    assert!(matches!(top_up(&mut member, 1000, 40_000), (0, Some(_))) && bench.row("t").promised == 49_000);
    member.learn();
    assert_eq!(top_up(&mut member, 1000, 40_000), (49_000, None));
}

#[test]
fn a_top_up_gets_its_receipt_while_nothing_is_granted() {
    let (bench, [mut a, _]) = Bench::with(["a", "b"]);
    let mut unreported = bench.newcomer("c");
    unreported.greet();
    assert!(matches!(unreported.ask(request(0, 10)), Ok(Reply::AskAgain(_))));
    bench.begin_recovery(Loss::CERTAIN);
    a.greet();
    a.report(Vec::new()).unwrap();
    let receipt = a.from.receipt;
    assert!(matches!(a.ask(request(0, 10)), Ok(Reply::AskAgain(_))) && a.from.receipt == receipt + 1);
}

#[test]
fn nothing_has_to_ripen_if_only_synchronous_standbys_are_promoted() {
    let bench = Bench::skipping(0);
    bench.world.add_standby(&bench.server);
    assert_eq!(top_up(&mut bench.join("a"), 0, 4000), (5000, None));
}

#[test]
fn a_top_up_that_fails_for_a_lasting_cause_says_so() {
    let (bench, [mut member]) = Bench::with(["a"]);
    surround(&bench.server, |around| around.lacks_uses_table = true);
    assert!(member.ask(request(0, 4000)).is_err());
}
