//! Rule 2: an allocator stays under a ceiling that a member has saved.

use super::bench::*;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::{operator, own};
use crate::logic::fleet::lease::{Claim, Holder, Lease};
use crate::logic::fleet::protocol::{Cursor, Fact, Facts, Reply, Request};
use crate::logic::fleet::record::{FleetId, Loss};
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::tests::simulation::moves::Copy;
use crate::logic::tests::simulation::server::{LEASE_TIME, Settings};
use crate::logic::time::UnixTime;

fn is_at_ceiling<V>(result: Result<V>) -> bool {
    matches!(result, Err(Error::AtCeiling(_)))
}

/// Returns the last value that was granted.
fn draw_all(bench: &Bench, tag: &str) -> i64 {
    let blocks = std::iter::repeat_with(|| bench.own(grant(tag, 100))).take(5000).take_while(Result::is_ok);
    blocks.last().map_or(0, |reply| block(reply).last)
}

fn pin(bench: &Bench, pin: Option<u32>) {
    bench.server.settings.set(Settings { pin, ..Settings::default() });
}

#[test]
fn a_tag_or_a_scope_stops_at_its_ceiling_until_a_member_has_saved_the_next() {
    for name in ["t", "t\x1fa"] {
        let (bench, [mut member]) = Bench::with(["a"]);
        assert_eq!(draw_all(&bench, name), ROOM);
        assert!(bench.server.are_ceilings_wanted() && is_at_ceiling(bench.own(advance(name, ROOM + 1))));
        let saved = member.learn_of(name).unwrap().ceiling;
        assert!(saved > ROOM && draw_all(&bench, name) == saved);
        operator::retire(bench.store(), "a").unwrap();
        assert_eq!(bench.own(advance(name, 1 << 40)), Ok(Reply::Done(true)), "with no members there is no ceiling");
        assert_eq!(bench.own_lease(bench.server.now()).unwrap().until, UnixTime::NEVER);
    }
}

#[test]
fn an_offer_that_was_written_just_as_a_round_began_is_not_saved() {
    let (bench, [mut member]) = Bench::with(["a"]);
    draw_all(&bench, "t");
    member.hello.saved.as_mut().unwrap().position = bench.row("t").moved;
    member.greet();
    assert!(is_at_ceiling(bench.own(grant("t", 1))));
    assert_eq!(own::reserves_last(bench.store(), &bench.record()), Ok(Some(0)));
}

#[test]
fn a_change_of_the_smallest_block_leaves_the_ceiling_alone() {
    let (bench, _) = Bench::with(["a"]);
    assert!(is_at_ceiling(bench.own(advance("t", 1 << 40))) && bench.server.are_ceilings_wanted());
    bench.own(alter("t", 20, STEPS.max_step)).unwrap();
    assert!(bench.row("t").offered > 1 << 40);
}

#[test]
fn members_are_not_told_of_a_stale_counter() {
    let (bench, [mut member]) = Bench::with(["a"]);
    bench.change_record(|record| record.tenure += 1);
    member.hello.saved = None;
    assert_eq!(member.learn_of("t"), None);
}

#[test]
fn an_advance_beyond_the_ceiling_waits_for_a_member() {
    let (bench, [mut member]) = Bench::with(["a"]);
    bench.own(advance("t", ROOM)).unwrap();
    assert!(is_at_ceiling(bench.own(advance("t", 1 << 40))));
    assert!(member.learn_of("t").unwrap().ceiling >= 1 << 40);
    assert_eq!(bench.own(advance("t", 1 << 40)), Ok(Reply::Done(true)));
}

#[test]
fn members_are_hurried_before_callers_have_to_wait() {
    let (bench, _) = Bench::with(["a"]);
    let is_hurried = |past| {
        bench.own(advance("t", past)).and_then(|_| bench.own(grant("t", 1))).unwrap();
        bench.server.are_ceilings_wanted()
    };
    assert_eq!([100, 3300, ROOM / 2].map(is_hurried), [false, false, true]);
}

#[test]
fn once_members_have_moved_a_line_that_they_do_not_know_has_no_room() {
    let (bench, [mut member]) = Bench::with(["a"]);
    bench.own(grant("t", 1)).unwrap();
    member.learn();
    bench.own(grant("t\x1flate", 1)).unwrap();
    member.move_away(bench.record().fleet);
    assert!(is_at_ceiling(bench.own(grant("t\x1flate", 1))));
    bench.own(create("u", 1)).unwrap();
    assert!(is_at_ceiling(bench.own(grant("u", 1))) && is_at_ceiling(bench.own(grant("u", 1))));
    assert!(bench.own(grant("t", 1)).is_ok());
}

#[test]
fn the_allocators_own_reserve_is_room_for_as_much_as_it_has_used() {
    let room_after = |reserve, limit, is_own: bool| {
        let (bench, [mut member]) = Bench::with(["a"]);
        surround(&bench.server, |around| around.reserve = Some(reserve));
        bench.own(uses("t", limit)).unwrap();
        for _ in 0..40 {
            block(if is_own { bench.own(grant("t", 2500)) } else { member.ask(grant("t", 2500)) });
            member.learn();
        }
        draw_all(&bench, "t") - 100_000
    };
    assert!((100_000..=130_000).contains(&room_after(RESERVE, i64::MAX, true)));
    assert!((30_000..=50_000).contains(&room_after(RESERVE, 256 * 50_000, true)), "a narrow key's share");
    assert!(room_after(0, i64::MAX, true) <= ROOM && room_after(RESERVE, i64::MAX, false) <= ROOM);
}

#[test]
fn a_members_grant_does_not_eat_the_allocators_reserve_and_a_scope_has_none() {
    let (bench, [mut member]) = Bench::with(["a"]);
    for _ in 0..20 {
        block(bench.own(grant("t", 2500)));
        block(bench.own(grant("t\x1fa", 2500)));
        member.learn();
    }
    for _ in 0..20 {
        block(member.ask(grant("t", 2500)));
        member.learn();
    }
    assert!(draw_all(&bench, "t") >= 150_000 && draw_all(&bench, "t\x1fa") <= 50_000 + ROOM);
    block(member.ask(create("u", 1)).and_then(|_| member.ask(grant("u", 1))));
    assert_eq!(bench.server.reserve_of("u"), Ok(None));
    let single = Bench::new();
    block(single.own(grant("t", 1)));
    assert_eq!((single.server.reserves(), single.row("t").offered), (Ok(Vec::new()), 0));
}

#[test]
fn a_member_learns_each_change_once() {
    let (bench, [mut member]) = Bench::with(["a"]);
    let tags = ["u", "v", "w", "x", "y"];
    tags.iter().for_each(|tag| _ = bench.own(create(tag, 1)).and_then(|_| bench.own(grant(tag, 1))));
    assert_eq!(member.learn().iter().filter(|fact| matches!(fact, Fact::Tag(_, fact) if !fact.is_own)).count(), 5);
    let receipt = member.from.receipt;
    assert_eq!((member.learn(), member.from.receipt), (Vec::new(), receipt));

    bench.own(grant("u", 1)).unwrap();
    assert_eq!((member.learn(), member.from.receipt), (Vec::new(), receipt + 1), "a rollback has to show");
    bench.own(advance("u", 500)).unwrap();
    assert_eq!(member.learn_of("u").map(|fact| fact.cut), Some(500));
    member.lease(member.claim(None));
    assert!(matches!(member.learn()[..], [Fact::Lease(_)]));
}

#[test]
fn a_large_fleet_learns_about_eight_times_a_second_unless_it_is_hurried() {
    let (bench, [mut member]) = Bench::with(["a"]);
    let mut pause = || match member.ask(Request::Learn(Cursor::default())) {
        Ok(Reply::Facts(Facts { pause, .. })) => pause,
        other => panic!("{other:?}"),
    };
    assert_eq!(pause(), 1000);
    (1..24).for_each(|number| _ = bench.join(&number.to_string()));
    assert_eq!(pause(), 3000);
    bench.server.want_ceilings_saved();
    assert_eq!(pause(), 0);
}

#[test]
fn the_allocators_snowflakes_go_on_for_as_much_of_its_lease_as_a_member_has_saved() {
    for (node, span) in [(None, RESERVE), (Some(5), LEASE_TIME)] {
        let bench = Bench::new();
        pin(&bench, node);
        assert_eq!(bench.own_lease(bench.server.now()).unwrap().until, UnixTime::NEVER);
        let (mut member, began) = (bench.join("a"), bench.server.now());
        bench.wait(span / 2);
        let first = bench.own_lease(bench.server.now()).unwrap();
        assert!(first.node == node.unwrap_or(0) && (span..span * 9 / 8).contains(&(first.until - began)));
        assert!(bench.own_lease(first.until - 1).is_ok() && is_at_ceiling(bench.own_lease(first.until)));

        member.learn();
        let second = bench.own_lease(first.until).unwrap();
        assert_eq!(Some(second), member.hello.own);
        for until in [first.until, UnixTime::NEVER] {
            member.hello.own = Some(Lease { until, ..second });
            member.greet();
            assert_eq!(bench.own_lease(began), Ok(second), "it neither falls, nor passes the offer");
        }
    }
}

#[test]
fn a_newcomers_word_raises_no_ceiling() {
    let (bench, _) = Bench::with(["a"]);
    let before = bench.own_lease(bench.server.now());
    bench.wait(RESERVE / 2);
    let mut newcomer = bench.join("b");
    assert_eq!(draw_all(&bench, "t"), ROOM);
    newcomer.learn();
    assert!(bench.own_lease(bench.server.now()) == before && is_at_ceiling(bench.own(grant("t", 1))));
}

#[test]
fn a_number_that_the_allocator_leaves_is_handed_on_above_its_ids() {
    let (bench, [mut member]) = Bench::with(["a"]);
    let mark = bench.server.now() + 2 * RESERVE;
    bench.server.raise_mark(mark);
    pin(&bench, Some(5));
    assert!(is_at_ceiling(bench.own_lease(bench.server.now())));
    member.learn();
    assert_eq!(bench.own_lease(bench.server.now()).map(|lease| lease.node), Ok(5));
    assert!(member.lease(Claim { pin: Some(0), ..member.claim(None) }).lease.from >= mark);
}

#[test]
fn a_ceiling_ends_with_the_lease_that_it_was_for() {
    let (bench, [mut member]) = Bench::with(["a"]);
    pin(&bench, Some(5));
    member.ask(Request::Learn(Cursor::default())).unwrap();
    pin(&bench, None);
    assert!(is_at_ceiling(bench.own_lease(bench.server.now())), "the number may have gone to a member");
}

#[test]
fn the_allocator_is_not_pinned_to_a_members_reserve() {
    let (bench, [mut member]) = Bench::with(["a"]);
    let leased = member.lease_twice();
    pin(&bench, Some(leased.lease.node));
    assert_eq!(bench.own_lease(bench.server.now()), Err(Error::RESERVED));
    bench.wait(leased.reserved_until - bench.server.now());
    member.learn();
    assert!(bench.own_lease(bench.server.now()).unwrap().from >= leased.reserved_until);
}

#[test]
fn a_recovery_leaves_the_allocators_number_to_its_source() {
    let (bench, mut members) = Bench::with(["a"]);
    // The ceiling moves in place, so a dump can have a later one than its table of leases.
    bench.change_record(|record| record.own_ceiling.as_mut().unwrap().until.0 += RESERVE);
    let before = bench.own_lease(bench.server.now()).unwrap();
    bench.begin_recovery(Loss::CERTAIN);

    bench.catch_up(&mut members);
    let (after, left) = (bench.own_lease(bench.server.now()).unwrap(), bench.server.lease(0).unwrap().unwrap());
    assert!(after.node != before.node && left.holder == Holder::Nobody && left.end() >= before.until);
}

#[test]
fn a_copy_or_a_former_member_issues_snowflakes_only_under_a_pin_of_its_own() {
    let node = |bench: &Bench, node| {
        pin(bench, node);
        bench.own_lease(bench.server.now()).map(|lease| lease.node)
    };
    let copy = Bench::new();
    copy.change_record(|record| record.is_copy = true);
    assert_eq!(
        [None, Some(0), Some(5)].map(|pin| node(&copy, pin)),
        [Err(Error::BaseBackup), Err(Error::BaseBackup), Ok(5)]
    );
    copy.change_record(|record| record.join(FleetId(1)));
    assert_eq!([None, Some(5)].map(|pin| node(&copy, pin)), [Err(Error::LeftFleet), Ok(5)]);
}

#[test]
fn an_allocators_reserve_lasts_until_the_first_ceiling_that_members_have_saved() {
    let lasts = |bench: &Bench| own::reserves_last(bench.store(), &bench.record()).unwrap();
    let (bench, [mut member]) = Bench::with(["a"]);
    let now = bench.server.now();
    assert_eq!([lasts(&Bench::new()), lasts(&bench)], [None, Some(bench.own_lease(now).unwrap().until - now)]);
    (0..2).for_each(|_| _ = block(bench.own(grant("t", ROOM / 6))));
    bench.wait(100_000);
    assert_eq!(lasts(&bench), Some(200_000));
    member.learn();
    assert_eq!(lasts(&bench), Some(300_000));
    operator::retire(bench.store(), "a").unwrap();
    assert_eq!(lasts(&bench), None);
}

#[test]
fn a_base_backup_issues_no_snowflakes_until_its_skip_is_saved() {
    let mut bench = Bench::new();
    bench.world.clone_server(&bench.server, Copy::BaseBackup);
    bench.server = bench.world.all().pop().unwrap();
    operator::recover(bench.store()).unwrap();
    assert_eq!(bench.own_lease(bench.server.now()), Err(Error::BaseBackup));
    bench.wait(1);
    assert!(bench.own_lease(bench.server.now()).is_ok());
}
