//! The allocator's decisions on node numbers: reserves, its own number, and what it does after a loss.

use crate::logic::draw::mark::LEAD;
use crate::logic::error::Error;
use crate::logic::fleet::history::RIPE;
use crate::logic::fleet::lease::{self, Claim, Entry, Holder, Lease, Registrar};
use crate::logic::tests::lease::{ALLOCATOR, MINUTE, claim, later};
use crate::logic::tests::{LAYOUT, T};
use crate::logic::time::{Millis, UnixTime};
use uuid::Uuid;

const DAY: Millis = 86_400_000;

/// Member 1 holds it. The times are from `T`.
fn held(node: u32, from: Millis, until: Millis) -> Entry {
    Entry::claimed(Lease { node, from: T + from, until: T + until }, &claim(1, None), T)
}

fn closed(entry: Entry) -> Entry {
    Entry { holder: Holder::Nobody, ..entry }
}

fn pinned(entry: Entry) -> Entry {
    Entry { pinned: true, ..entry }
}

fn reserved(entry: Entry) -> Entry {
    Entry { reserved_until: T + DAY, ..entry }
}

fn own(entry: Entry) -> Entry {
    Entry { holder: Holder::Allocator, member: None, ..entry }
}

fn renewal(entry: &Entry) -> Claim {
    Claim { held: Some(entry.lease), ..claim(1, None) }
}

/// Member 1's next start.
fn restarted(reached: UnixTime) -> Claim {
    Claim { holder: Uuid::from_u128(11), reached, ..claim(1, None) }
}

#[test]
fn a_clock_may_be_off_by_half_a_lease_or_two_seconds() {
    for (lease_time, allowed) in [(MINUTE, 30_000), (1000, 2000)] {
        let admits = |skew| Registrar { lease_time, ..ALLOCATOR }.admit(&Claim { clock: T + skew, ..claim(1, None) });
        assert_eq!(
            [allowed, -allowed, allowed + 1, -allowed - 1].map(|skew| admits(skew).is_ok()),
            [true, true, false, false]
        );
    }
}

#[test]
fn a_renewal_reaches_a_lease_time_ahead_and_leaves_room_for_ids_that_run_ahead() {
    let entry = held(2, 0, MINUTE);
    let until = |entry: &Entry, claim| later(1000).renew(entry, &claim).unwrap().lease.until - T;
    assert_eq!(until(&entry, claim(1, None)), 1000 + MINUTE);
    assert_eq!(until(&entry, Claim { lease_time: 5000, ..claim(1, None) }), MINUTE, "it never shrinks");
    assert_eq!(until(&entry, Claim { reached: T + MINUTE, ..claim(1, None) }), MINUTE + LEAD);
    assert_eq!(until(&reserved(entry), Claim { reached: T + 9 * MINUTE, ..claim(1, None) }), 9 * MINUTE + LEAD);
    let brief = Claim { lease_time: 1000, reached: T, ..claim(1, None) };
    assert_eq!(ALLOCATOR.assign(&[], &brief).unwrap().lease.until, T + 1000);
    assert_eq!(ALLOCATOR.renew(&held(1, 0, MINUTE), &claim(1, None)), None, "it has become the allocator's");
}

#[test]
fn an_allocator_that_is_unsure_renews_only_the_running_lease_that_both_know() {
    let entry = held(2, 0, MINUTE);
    let goes_on = |at, claim: &Claim, is_unsure| later(at).keep_going(Some(&entry), None, claim, is_unsure).is_some();
    assert!(goes_on(MINUTE - 1, &renewal(&entry), true) && !goes_on(MINUTE, &renewal(&entry), true));
    assert!(goes_on(MINUTE, &renewal(&entry), false) && goes_on(0, &claim(1, None), false));
    assert!(!goes_on(0, &claim(1, None), true) && !goes_on(0, &renewal(&held(3, 0, MINUTE)), true));
    assert!(!goes_on(0, &renewal(&held(3, 5, MINUTE)), false), "it has had another since");
    assert!(goes_on(0, &renewal(&held(3, -5, MINUTE)), false), "the reply with this one was lost");
}

#[test]
fn a_lease_is_resumed_only_over_a_row_that_nobody_else_can_use() {
    let claim = renewal(&held(2, 0, MINUTE));
    let resumed = |known: Entry| ALLOCATOR.resume(Some(&known), &claim);
    assert_eq!(resumed(closed(held(2, 0, 5 * MINUTE))), Some(held(2, 0, 5 * MINUTE)));
    assert_eq!(resumed(held(2, -MINUTE, 0)), Some(held(2, 0, MINUTE)));
    assert_eq!(resumed(reserved(closed(held(2, 0, 5)))), Some(reserved(held(2, 0, MINUTE))));
    let of_other = Entry { member: Some(Uuid::from_u128(2)), ..closed(held(2, 0, 5)) };
    assert!(resumed(of_other.clone()).is_some());
    for taken in [reserved(of_other), pinned(closed(held(2, 0, 5))), closed(held(2, MINUTE, 2 * MINUTE))] {
        assert_eq!(resumed(taken), None);
    }
    for node in [1, LAYOUT.max_node() + 1] {
        assert_eq!(ALLOCATOR.resume(None, &renewal(&held(node, 0, MINUTE))), None);
    }
}

#[test]
fn a_members_word_counts_for_the_longest_lease_but_takes_no_number_for_good() {
    let until = |span| ALLOCATOR.resume(None, &renewal(&held(2, 0, span))).unwrap().lease.until - T;
    assert!(until(14 * DAY) == 14 * DAY && until(900 * DAY) < 30 * DAY);
    let endless = Entry { reserved_until: UnixTime::NEVER, ..held(2, 0, 900 * DAY) };
    assert!(ALLOCATOR.put_back(None, &endless, false).unwrap().end() < T + 30 * DAY);
    assert_eq!(ALLOCATOR.put_back(None, &endless, true).unwrap().end(), T + 900 * DAY);
}

#[test]
fn nobody_else_gets_a_reserved_number_before_its_reserve_ends() {
    let registry = [reserved(closed(held(2, 0, MINUTE)))];
    let assigned = |at, pin| later(at).assign(&registry, &claim(2, pin)).map(|entry| entry.lease.node);
    assert_eq!([assigned(DAY - 1, None), assigned(DAY, None), assigned(DAY, Some(2))], [Ok(3), Ok(2), Ok(2)]);
    assert!(matches!(assigned(DAY - 1, Some(2)), Err(Error::NodeHeld { node: 2, .. })));
}

#[test]
fn a_member_that_comes_back_goes_on_in_its_reserve_after_all_that_it_has_issued() {
    let registry = [reserved(held(5, 0, MINUTE))];
    let back = |at, reached| later(at).assign(&registry, &restarted(T + reached)).unwrap();
    for (at, reached, from) in [(MINUTE, 0, MINUTE), (2 * MINUTE, 0, 2 * MINUTE), (MINUTE, 9 * MINUTE, 9 * MINUTE + 1)]
    {
        let Entry { lease, reserved_until, .. } = back(at, reached);
        assert_eq!((lease.node, lease.from, reserved_until), (5, T + from, T + DAY));
        assert!(lease.until > lease.from + LEAD - 1 && lease.until <= lease.from + MINUTE);
    }
    assert_eq!(back(MINUTE, 2 * DAY).lease.from, T + DAY);
    assert_eq!(back(MINUTE - 1, 0).lease.node, 2, "its last start may still run");
}

#[test]
fn a_reserve_is_taken_up_again_only_where_it_fits() {
    let node = |at: Registrar, entry: Entry, pin| {
        at.assign(&[entry], &Claim { pin, ..restarted(T) }).map(|entry| entry.lease.node).ok()
    };
    let ended = reserved(closed(held(5, -MINUTE, 0)));
    assert_eq!([None, Some(5), Some(7)].map(|pin| node(ALLOCATOR, ended.clone(), pin)), [Some(5), Some(5), Some(7)]);
    assert_eq!(node(ALLOCATOR, pinned(ended.clone()), None), Some(2));
    assert_eq!(node(Registrar { own: Some(5), ..ALLOCATOR }, ended, None), Some(1));
    assert_eq!(node(ALLOCATOR, closed(held(5, -MINUTE, 0)), None), Some(2), "it has no reserve");
    // A clean stop leaves the mark a little ahead. More than that would drag the next IDs along.
    assert_eq!(node(ALLOCATOR, reserved(closed(held(5, 0, LEAD + 500))), None), Some(5));
    assert_eq!(node(ALLOCATOR, reserved(closed(held(5, 0, MINUTE))), None), Some(2));
}

#[test]
fn a_member_that_has_moved_on_frees_its_earlier_reserves_above_what_it_issued_there() {
    let of_other = Entry { member: Some(Uuid::from_u128(2)), ..reserved(held(4, 0, MINUTE)) };
    let registry = [reserved(held(2, 0, MINUTE)), reserved(held(3, 0, MINUTE)), of_other, held(5, 0, MINUTE)];
    for (reached, until) in [(0, MINUTE), (5 * MINUTE, 5 * MINUTE + 1), (2 * DAY, DAY)] {
        let ended = ALLOCATOR.end_earlier_reserves(&registry, &registry[1], &restarted(T + reached));
        assert_eq!(ended, [held(2, 0, until)]);
    }
}

#[test]
fn reserves_leave_each_member_a_number_to_crash_to() {
    let registry: Vec<_> = (1..=1000).map(|node| reserved(held(node, 0, MINUTE))).collect();
    assert!(ALLOCATOR.has_room_for_reserve(&registry, 11) && !ALLOCATOR.has_room_for_reserve(&registry, 12));
    assert!(!ALLOCATOR.has_room_for_reserve(&registry[1..], 12) && later(DAY).has_room_for_reserve(&registry, 12));
}

#[test]
fn a_pin_starts_above_every_id_of_its_number() {
    let allocator = Registrar { mark: T + 5 * MINUTE, ..ALLOCATOR };
    let from = |node, known: &[Entry]| allocator.assign(known, &claim(2, Some(node))).map(|entry| entry.lease.from - T);
    assert_eq!([from(0, &[]), from(2, &[])], [Ok(5 * MINUTE), Ok(0)], "every server starts out on 0");
    assert_eq!([from(2, &[own(held(2, 0, 9))]), from(2, &[closed(held(2, 0, 9))])], [Ok(5 * MINUTE), Ok(9)]);
    assert!(from(2, &[held(2, -9, 1)]).is_err() && from(2, &[held(2, -9, 0)]) == Ok(0));
    let crashed = pinned(held(2, 0, MINUTE));
    assert!(allocator.assign(&[crashed], &claim(2, Some(2))).is_err());
}

#[test]
fn a_release_frees_the_rest_of_the_lease_and_never_what_was_issued() {
    let until = |entry, reached| lease::release(entry, T + reached).lease.until - T;
    assert_eq!([-5, 5, DAY].map(|reached| until(held(2, 0, MINUTE), reached)), [0, 6, MINUTE]);
    assert_eq!(until(reserved(held(2, 0, MINUTE)), 9 * MINUTE), 9 * MINUTE + 1);
}

#[test]
fn the_allocators_own_lease_starts_after_the_numbers_last_and_stays_ahead_of_need() {
    let allocator = Registrar { lost_until: T + 5 * MINUTE, ..ALLOCATOR };
    let first = allocator.keep_own(1, None, DAY);
    assert!(first.holder == Holder::Allocator && (T + DAY..T + DAY + DAY / 8).contains(&first.lease.until));
    assert_eq!(later(MINUTE).keep_own(1, Some(&first), DAY), first, "members would have to save each rise");
    let raised = later(DAY / 2).keep_own(1, Some(&first), DAY).lease;
    assert!(raised.is_same(first.lease) && raised.until >= T + DAY / 2 + DAY);

    let taken_over = |known: Entry| allocator.keep_own(1, Some(&known), MINUTE);
    let after_member = taken_over(held(1, 0, 2 * MINUTE));
    assert!(after_member.lease.from == T + 2 * MINUTE && after_member.lease.until >= T + 3 * MINUTE);
    assert_eq!(taken_over(reserved(held(1, 0, MINUTE))).lease.from, T + DAY);
    let after_pin = taken_over(pinned(held(1, 0, MINUTE)));
    assert!(after_pin.pinned && !after_member.pinned && after_pin.lease.from == allocator.lost_until);
    assert!(Registrar { mark: T + DAY, ..ALLOCATOR }.keep_own(1, None, MINUTE).lease.until >= T + DAY + MINUTE);
}

#[test]
fn the_allocator_takes_the_highest_number_that_is_new_or_else_any_that_is_free() {
    let (most, ended) = (LAYOUT.max_node(), closed(held(0, -9, 0)));
    assert_eq!(ALLOCATOR.spare_number(&[ended.clone(), closed(held(most, -9, 0))]), Ok(most - 1));
    let others = (1..=most).map(|node| held(node, 0, 1));
    assert_eq!(ALLOCATOR.spare_number(&others.chain([ended.clone()]).collect::<Vec<_>>()), Ok(0));
    assert_eq!(ALLOCATOR.spare_number(&[]), Ok(most), "a source may issue under 0 with no row");
    assert_eq!(ALLOCATOR.spare_number(&[own(ended), held(most, 0, 1)]), Ok(most - 1));
    let full: Vec<_> = (0..=most).map(|node| held(node, 0, 1)).collect();
    assert_eq!(ALLOCATOR.spare_number(&full), Err(Error::NodesExhausted(most)));
}

#[test]
fn what_a_member_remembers_only_ever_adds_to_a_row() {
    let put_back = |known: Entry, remembered: Entry| ALLOCATOR.put_back(Some(&known), &remembered, false);
    assert_eq!(ALLOCATOR.put_back(None, &reserved(held(2, 0, 9)), false), Some(reserved(closed(held(2, 0, 9)))));
    assert_eq!(put_back(held(2, 0, 9), held(2, 0, 9)), None);
    assert_eq!(put_back(pinned(held(2, 0, 9)), held(2, 0, 20)), Some(pinned(held(2, 0, 20))));
    assert_eq!(put_back(reserved(held(2, 0, 9)), held(2, 0, 20)), Some(reserved(held(2, 0, 20))));
    assert_eq!(put_back(held(2, 0, 20), reserved(held(2, 0, 9))), Some(reserved(held(2, 0, 20))));
    assert_eq!(put_back(closed(held(2, 0, 9)), held(2, 9, 20)), Some(closed(held(2, 9, 20))));

    let of_other = |entry| Entry { member: Some(Uuid::from_u128(2)), ..entry };
    assert_eq!(put_back(of_other(held(2, 0, 9)), held(2, 9, 20)), Some(closed(held(2, 9, 20))));
    assert_eq!(put_back(held(2, 0, 9), of_other(held(2, 0, 20))), Some(held(2, 0, 20)));
}

#[test]
fn only_a_recovery_believes_a_pin_or_a_lease_that_seems_handed_back() {
    let cases = [
        (closed(held(2, 0, 5)), held(2, 0, 9), closed(held(2, 0, 9))),
        (held(2, 5, 7), held(2, 0, 9), closed(held(2, 5, 9))),
        (held(2, 0, 9), pinned(held(2, 0, 9)), pinned(held(2, 0, 9))),
    ];
    for (known, remembered, recovered) in cases {
        assert_eq!(ALLOCATOR.put_back(Some(&known), &remembered, false), None);
        assert_eq!(ALLOCATOR.put_back(Some(&known), &remembered, true), Some(recovered.clone()));
        assert_eq!(ALLOCATOR.put_back(Some(&recovered), &remembered, true), None);
    }
}

#[test]
fn a_number_that_was_held_back_hides_no_lease_that_reaches_further() {
    let held_back = Entry { member: None, ..closed(held(2, 5, 7)) };
    let stored = ALLOCATOR.put_back(Some(&held_back), &held(2, 0, 9), false);
    assert_eq!(stored.map(|entry| entry.lease.until), Some(T + 9));
}

#[test]
fn a_former_fleet_may_have_renewed_what_was_held_there() {
    let running = ALLOCATOR.of_former_fleet(&pinned(reserved(held(2, 0, 9))));
    assert_eq!(running, Entry { reserved_until: T + DAY + MINUTE, ..held(2, 0, 9 + MINUTE) });
    for ended in [closed(held(2, 0, 9)), pinned(closed(held(2, 0, 9)))] {
        assert_eq!(ALLOCATOR.of_former_fleet(&ended), ended);
    }
}

#[test]
fn a_promotion_covers_any_renewal_that_it_may_have_lost() {
    let promoted = Registrar { reserve: DAY, ..later(10_000) };
    let registry = [reserved(held(2, 0, MINUTE)), held(3, 0, MINUTE), own(held(1, 0, 9)), closed(held(4, 0, 10_000))];
    let last_renewal = promoted.renew(&registry[1], &Claim { reached: T + DAY, ..claim(1, None) }).unwrap();
    for covered in [promoted.cover_switchover(&registry), promoted.cover_known(&registry)] {
        let [with_reserve, without] = &covered[..] else { panic!("{covered:?}") };
        assert!(covered.iter().all(|entry| entry.is_held() && entry.lease.until >= last_renewal.lease.until));
        assert!(
            (DAY..DAY + 3 * MINUTE).contains(&(with_reserve.end() - promoted.now)) && without.end() < T + 3 * MINUTE
        );
    }
}

#[test]
fn a_reserve_that_has_just_ended_may_have_been_renewed_in_what_was_lost() {
    let end = |at| Registrar { reserve: DAY, ..later(at) }.cover_known(&[reserved(held(2, 0, MINUTE))])[0].end();
    assert!(end(DAY + RIPE - 1) > T + 2 * DAY && end(DAY + RIPE) < T + DAY + RIPE + 2 * MINUTE);
}

#[test]
fn a_failover_closes_any_lease_whose_number_may_have_changed_hands() {
    let covered = |entry| ALLOCATOR.cover_known(&[entry]).remove(0);
    assert!(covered(held(2, 0, MINUTE)).is_held());
    for entry in [pinned(held(2, 0, MINUTE)), held(2, 0, MINUTE / 2), held(2, -9, -5), closed(held(2, 0, 1))] {
        let covered = covered(entry.clone());
        assert!(!covered.is_held() && covered.lease.until > entry.lease.until.max(T) + MINUTE, "{entry:?}");
    }
    let mut promoted = ALLOCATOR;
    let end = promoted.hold_back(&[], 1)[0].end();
    assert!(end == promoted.lost_until && (T + MINUTE + LEAD..T + 2 * MINUTE).contains(&end));
}

#[test]
fn no_claim_or_report_makes_a_lease_that_ends_before_it_begins() {
    let (far, ended) = (held(2, 800 * DAY, 900 * DAY), [reserved(closed(held(5, -MINUTE, 0)))]);
    let instant = Claim { lease_time: -MINUTE, ..restarted(T - 1) };
    for entry in [ALLOCATOR.resume(None, &renewal(&far)), ALLOCATOR.put_back(None, &far, false)] {
        assert!(entry.is_some_and(|entry| entry.lease.from <= entry.lease.until && entry.end() < T + 30 * DAY));
    }
    for registry in [&ended[..], &[]] {
        assert!(ALLOCATOR.assign(registry, &instant).is_ok_and(|entry| entry.lease.from < entry.lease.until));
    }
}
