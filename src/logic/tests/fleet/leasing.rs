//! A member's node number: its short lease, and the reserve beyond that.

use super::bench::*;
use super::desk::Desk;
use crate::logic::codes::layout::Layout;
use crate::logic::draw::mark::LEAD;
use crate::logic::draw::slot::RETRY;
use crate::logic::error::{Error, Failure, QUERY_CANCELED};
use crate::logic::fleet::allocator::state::LISTENING;
use crate::logic::fleet::history::RIPE;
use crate::logic::fleet::lease::{Holder, Lease};
use crate::logic::fleet::member::{Effect, HEARTBEAT};
use crate::logic::fleet::protocol::{Leased, Reply, Request};
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::tests::simulation::server::{LAYOUT, LEASE_TIME, Settings};
use crate::logic::time::{Millis, UnixTime};

fn pin(desk: &mut Desk, pin: Option<u32>) {
    desk.home.settings.set(Settings { pin, ..desk.home.settings.get() });
    desk.restart();
}

/// How far ahead it could issue with no allocator.
fn reach(desk: &Desk) -> Millis {
    desk.member.reserved_until().unwrap() - desk.home.now()
}

fn is_on_reserve(desk: &Desk) -> bool {
    let latest = desk.effects.iter().rfind(|effect| matches!(effect, Effect::Lease(_) | Effect::ReservedLease(_)));
    matches!(latest, Some(Effect::ReservedLease(_)))
}

fn to_claims(request: &Request, reply: Reply) -> Option<Reply> {
    matches!(request, Request::Lease(_)).then_some(reply)
}

fn followed() -> Desk {
    let bench = Bench::new();
    bench.world.add_standby(&bench.server);
    Desk::at(bench).settle()
}

#[test]
fn a_member_issues_beyond_its_short_lease_only_while_it_cannot_renew() {
    let mut desk = Desk::settled();
    desk.pass(LEASE_TIME);
    let is_short = |lease: &Lease| lease.until <= desk.home.now() + LEASE_TIME;
    assert!(desk.effects.iter().all(|effect| !matches!(effect, Effect::Lease(Some(lease)) if !is_short(lease))));
    assert!(!is_on_reserve(&desk) && reach(&desk) > RESERVE - LEASE_TIME);
    assert_eq!(desk.lease_alone().map(|lease| lease.until), desk.member.reserved_until());
    assert!(desk.lease_alone().is_some(), "a commit that failed may have lost the first effect");

    desk.effects.clear();
    desk.pass(0);
    assert!(desk.effects.iter().any(|effect| matches!(effect, Effect::Lease(Some(_)))) && desk.lease_alone().is_some());
}

#[test]
fn a_member_saves_its_lease_and_the_reserve_for_a_recovery() {
    let mut desk = Desk::settled();
    desk.forge = |request| matches!(request, Request::Learn(_)).then_some(Reply::NoNews(1000));
    desk.pass(LEASE_TIME);
    let (saved, granted) = (desk.home.lease(1).unwrap().unwrap(), desk.bench.server.lease(1).unwrap().unwrap());
    assert!(saved == granted && matches!(saved.holder, Holder::Member(_)));
}

#[test]
fn a_first_lease_gets_its_reserve_soon_and_one_that_gets_none_asks_less_and_less() {
    let mut desk = Desk::at(Bench::new());
    desk.pass(500);
    assert!(reach(&desk) > RESERVE / 2);

    let mut desk = Desk::at(Bench::with(["absent"]).0);
    desk.pass(10_000);
    let pauses = desk.pauses("lease");
    assert!(pauses.is_sorted() && pauses.len() < 12 && pauses.last() == Some(&(LEASE_TIME / 10)), "{pauses:?}");

    for reserve in [0, LEASE_TIME] {
        let mut desk = Desk::at(Bench::new());
        surround(&desk.home, |around| around.reserve = Some(reserve));
        desk.pass(LEASE_TIME / 5);
        assert!(desk.pauses("lease") == [LEASE_TIME / 10; 2] && reach(&desk) == LEASE_TIME);
        assert_eq!(desk.home.seat().unwrap().lease.is_some(), reserve > 0);
    }
}

#[test]
fn a_pin_is_renewed_every_second_and_has_no_reserve() {
    let mut desk = Desk::at(Bench::new());
    pin(&mut desk, Some(9));
    desk.pass(5000);
    assert!(desk.pauses("lease") == [HEARTBEAT; 5] && reach(&desk) == LEASE_TIME);
    desk.forge = |request| matches!(request, Request::Learn(_)).then_some(Reply::NoNews(1000));
    desk.pass(HEARTBEAT);
    assert!(desk.home.lease(9).unwrap().unwrap().pinned, "a recovery has to hear of the pin");
}

#[test]
fn ids_that_run_ahead_bring_the_renewal_forward_but_not_without_a_pause() {
    let mut desk = Desk::at(Bench::new());
    surround(&desk.home, |around| around.reserve = Some(0));
    desk.pass(RETRY - 1);
    let until = desk.member.reserved_until().unwrap();
    for (wait, reached, claims) in [(0, until - LEAD, 1), (1, until - LEAD - 1, 1), (0, until - LEAD, 2)] {
        desk.bench.wait(wait);
        desk.reached = reached;
        desk.exchange();
        assert_eq!(desk.times("lease").len(), claims);
    }
}

#[test]
fn a_reserve_is_used_only_once_no_prompt_failover_can_lose_it() {
    let mut desk = followed();
    desk.pass(RIPE - 6000);
    assert!(
        reach(&desk) <= LEASE_TIME && desk.home.seat().unwrap().lease.unwrap().0.until <= desk.home.now() + LEASE_TIME
    );
    desk.pass(6000);
    assert!(reach(&desk) > RESERVE - LEASE_TIME);

    // What has ripened stays, but an allocator that may have lost the rest starts the count again.
    let ripe = desk.member.reserved_until();
    desk.member.on_lost_connection();
    desk.pass(RIPE / 2);
    desk.bench.change_record(|record| record.term = record.term.next(1));
    desk.pass(RIPE - 1000);
    assert_eq!(desk.member.reserved_until(), ripe);
    desk.pass(5000);
    assert!(desk.member.reserved_until() > ripe);

    desk.restart();
    desk.pass(5000);
    assert!(desk.home.seat().unwrap().lease.unwrap().0.node == 2 && reach(&desk) <= LEASE_TIME);
}

#[test]
fn a_renewal_that_ends_sooner_takes_nothing_back() {
    let mut desk = Desk::settled();
    desk.bench.wait(LEASE_TIME / 10);
    let (batch, held) = (desk.send(), desk.home.lease(1).unwrap().unwrap().lease);
    let sooner = Leased { lease: Lease { until: held.until - 5000, ..held }, reserved_until: UnixTime(0), ripening: 0 };
    desk.receive(vec![desk.serve(&batch).remove(0), Reply::Leased(sooner)]);
    assert_eq!(desk.effects.last(), Some(&Effect::Lease(Some(held))));
}

#[test]
fn the_reserve_outlives_a_restart_unless_the_settings_have_changed() {
    for (node, bits, reserve, is_kept) in
        [(None, 6, 1, true), (Some(1), 6, 1, true), (Some(9), 6, 1, false), (None, 7, 1, false), (None, 6, 0, false)]
    {
        let mut desk = Desk::settled();
        let layout = Layout { node_bits: bits, ..LAYOUT };
        desk.home.change_seat(|seat| Seat { lease: seat.lease.map(|(lease, _)| (lease, layout)), ..seat }).unwrap();
        desk.home.flush();
        surround(&desk.home, |around| around.reserve = Some(reserve * RESERVE));
        pin(&mut desk, node);
        assert_eq!(desk.lease_alone().is_some(), is_kept);
    }
}

#[test]
fn only_a_member_that_will_be_back_keeps_its_reserve_at_a_clean_stop() {
    for (mut desk, will_be_back, is_kept) in
        [(Desk::settled(), true, true), (Desk::settled(), false, false), (followed(), true, false)]
    {
        let letter = desk.member.release(Some(&*desk.home), desk.home.now(), will_be_back).unwrap();
        assert!(matches!(letter.request, Request::Release { keeps_reserve, .. } if keeps_reserve == is_kept));
        assert_eq!(desk.home.seat().unwrap().lease.is_some(), is_kept);
    }
}

#[test]
fn an_allocator_that_answers_but_gives_no_lease_gets_the_time_that_a_start_takes() {
    let cases: [(fn(&Request) -> _, _); 3] = [
        (|request| to_claims(request, Reply::Later(Error::LISTENING.into())), false),
        (
            |request| {
                to_claims(request, Reply::Failed(Failure { sqlstate: QUERY_CANCELED.into(), ..Error::NoWorker.into() }))
            },
            false,
        ),
        (|request| to_claims(request, Reply::Failed(Error::NodesExhausted(63).into())), true),
    ];
    for (forge, is_refusal) in cases {
        let mut desk = Desk { forge, ..Desk::settled() };
        desk.restart();
        desk.pass(LISTENING);
        assert!(!is_on_reserve(&desk) && desk.pauses("lease").iter().all(|&pause| pause == RETRY));
        desk.pass(RETRY);
        assert!(is_on_reserve(&desk));
        assert_eq!(desk.effects.iter().any(|effect| matches!(effect, Effect::LeaseRefused(_))), is_refusal);
    }
}

#[test]
fn a_member_whose_report_is_not_taken_falls_back_on_its_reserve_only_if_it_has_no_lease() {
    for has_lease in [false, true] {
        let mut desk = Desk::settled();
        if !has_lease {
            desk.restart();
        }
        desk.home.change_seat(|seat| Seat { term: Default::default(), receipt: seat.receipt + 1, ..seat }).unwrap();
        desk.forge = |request| matches!(request, Request::Report(_)).then(|| Reply::Later(Error::LISTENING.into()));
        desk.pass(2 * LISTENING);
        assert_eq!(desk.effects.iter().any(|effect| matches!(effect, Effect::ReservedLease(_))), !has_lease);
    }
}

#[test]
fn a_wrong_clock_closes_the_reserve_and_a_refused_pin_does_not_open_it() {
    let mut desk = Desk::settled();
    let opened = desk.go_alone(None);
    desk.effects.extend(opened);
    assert!(is_on_reserve(&desk));
    desk.home.set_fault(|faults| faults.skew = 60_000);
    desk.pass(2 * LISTENING);
    assert!(!is_on_reserve(&desk));

    let mut desk = Desk::settled();
    desk.forge = |request| to_claims(request, Reply::Failed(Error::NodeHeld { node: 1, holder: "b".into() }.into()));
    pin(&mut desk, Some(1));
    desk.pass(2 * LISTENING);
    assert!(!is_on_reserve(&desk));
}

#[test]
fn a_member_soon_leaves_a_number_that_its_allocator_is_pinned_to() {
    for (pin, node) in [(1, 2), (9, 1)] {
        let mut desk = Desk::at(Bench::new());
        surround(&desk.home, |around| around.reserve = Some(0));
        desk.pass(0);
        desk.bench.server.settings.set(Settings { pin: Some(pin), ..Settings::default() });
        desk.pass(LEASE_TIME / 10 - 1);
        let latest = desk.effects.iter().rfind(|effect| matches!(effect, Effect::Lease(_)));
        assert!(matches!(latest, Some(Effect::Lease(Some(lease))) if lease.node == node));
        assert_eq!(desk.times("lease").len() as u32, node);
    }
}

#[test]
fn a_reserve_of_another_number_has_to_ripen_anew() {
    let mut desk = Desk::settled();
    desk.bench.wait(LEASE_TIME / 10);
    let (batch, now) = (desk.send(), desk.home.now());
    let lease = Lease { node: 7, from: now, until: now + LEASE_TIME };
    let other = Leased { lease, reserved_until: now + RESERVE, ripening: RIPE };
    desk.receive(vec![desk.serve(&batch).remove(0), Reply::Leased(other)]);
    assert_eq!(desk.lease_alone(), Some(lease));
}

#[test]
fn a_claim_that_is_unanswered_or_put_off_leaves_room_for_other_work() {
    let mut desk = Desk::settled();
    desk.bench.wait(LEASE_TIME / 10);
    let batch = desk.send();
    desk.receive(desk.serve(&batch[..1]));
    desk.call(grant("t", 1));
    assert_eq!([desk.times("lease").len(), desk.times("grant").len()], [1, 1]);

    desk.forge = |request| to_claims(request, Reply::Later(Error::LISTENING.into()));
    desk.bench.server.settings.set(Settings { pin: Some(1), ..Settings::default() });
    desk.pass(2 * HEARTBEAT);
    assert!(desk.pauses("lease").iter().all(|&pause| pause >= RETRY));
}
