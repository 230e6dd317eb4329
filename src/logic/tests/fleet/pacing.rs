//! How often a member asks, and how soon it hears of a change.

use super::bench::*;
use super::desk::Desk;
use crate::logic::draw::slot::RETRY;
use crate::logic::error::{Error, Failure};
use crate::logic::fleet::member::{Effect, HEARTBEAT};
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::fleet::record::Loss;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::clip;
use crate::logic::tests::simulation::server::LEASE_TIME;

fn lock_timeout() -> Failure {
    Failure { sqlstate: "55P03".into(), message: "lock timeout".into(), hint: None }
}

/// Members of so large a fleet take turns, and learn every five seconds.
fn in_a_crowd() -> Desk {
    let desk = Desk::settled();
    (1..40).for_each(|number| _ = desk.bench.join(&number.to_string()));
    let mut desk = desk.settle();
    while desk.times("learn").is_empty() {
        desk.pass(100);
    }
    desk.sent.clear();
    desk
}

#[test]
fn an_idle_member_greets_and_learns_once_a_second_and_renews_after_a_tenth_of_its_lease() {
    let mut desk = Desk::settled();
    desk.pass(20_000);
    assert!(desk.pauses("hello").iter().all(|&pause| pause <= HEARTBEAT) && desk.times("hello").len() <= 45);
    assert_eq!(desk.pauses("learn"), [1000; 19]);
    assert_eq!(desk.pauses("lease"), [LEASE_TIME / 10; 9]);
}

#[test]
fn a_member_that_learns_seldom_still_greets_once_a_second() {
    let mut desk = in_a_crowd();
    desk.pass(10_000);
    assert!(desk.pauses("hello").iter().all(|&pause| pause <= HEARTBEAT) && desk.times("learn").len() == 2);
}

#[test]
fn an_advance_or_a_drop_takes_effect_on_a_member_at_its_next_heartbeat() {
    let mut desk = in_a_crowd();
    desk.bench.own(advance("t", 500)).unwrap();
    desk.pass(HEARTBEAT);
    let news = |desk: &mut Desk| -> Vec<_> {
        desk.effects.drain(..).filter(|effect| matches!(effect, Effect::Cut(..) | Effect::DiscardScopes(_))).collect()
    };
    assert_eq!(news(&mut desk), [Effect::Cut(clip("t"), 500)]);
    desk.bench.own(grant("t\x1fa", 1)).unwrap();

    desk.bench.own(drop_tag("t")).unwrap();
    desk.pass(HEARTBEAT);
    assert_eq!((news(&mut desk), desk.home.steps("t")), (vec![Effect::DiscardScopes(clip("t"))], Ok(None)));
}

#[test]
fn a_member_learns_at_once_of_what_its_own_caller_has_done_or_waits_for() {
    let mut desk = in_a_crowd();
    desk.call(alter("t", 20, 200));
    desk.pass(0);
    assert_eq!(desk.home.steps("t").unwrap().map(|steps| steps.max_step), Some(200));
    assert!(matches!(desk.call(advance("t", 1 << 30)), Some(Reply::Later(_))));
    desk.pass(0);
    assert_eq!(desk.call(advance("t", 1 << 30)), Some(Reply::Done(true)));
}

#[test]
fn a_member_learns_without_a_pause_while_ceilings_are_wanted() {
    let mut desk = Desk::settled();
    desk.bench.server.want_ceilings_saved();
    desk.bench.wait(HEARTBEAT);
    for _ in 0..5 {
        while desk.exchange() {}
        assert!(desk.member.wake_at() <= desk.home.common.time() + 1);
        desk.bench.wait(1);
    }
    assert!(desk.times("learn").len() >= 5);
}

#[test]
fn learning_takes_at_most_a_tenth_of_the_time_unless_it_is_urgent() {
    for is_urgent in [false, true] {
        let mut desk = Desk::settled();
        desk.bench.own(create("u", 1)).unwrap();
        desk.bench.wait(HEARTBEAT);
        while desk.times("learn").is_empty() {
            if is_urgent {
                desk.bench.server.run().wanted_until = desk.home.common.time() + 100;
            }
            let batch = desk.send();
            let replies = desk.serve(&batch);
            desk.bench.wait(400);
            desk.receive(replies);
        }
        desk.pass(5000);
        assert_eq!(desk.pauses("learn")[0], if is_urgent { 405 } else { 4400 });
    }
}

#[test]
fn a_member_that_is_kept_waiting_looks_again_soon_and_then_less_often() {
    let mut desk = Desk::settled();
    let mut other = desk.bench.join("other");
    desk.bench.restart();
    desk.member.on_lost_connection();
    desk.pass(2000);
    let pauses: Vec<_> = desk.pauses("hello").into_iter().filter(|&pause| pause > 0).collect();
    assert!(pauses[0] <= 100 && (4..15).contains(&pauses.len()), "{pauses:?}");
    desk.sent.clear();
    desk.bench.begin_recovery(Loss::CERTAIN);
    desk.pass(5000);
    assert!(desk.times("learn").len() <= 1, "there is nothing to learn yet");

    other.greet();
    other.report(Vec::new()).unwrap();
    other.greet();
    other.learn();
    desk.sent.clear();
    desk.pass(HEARTBEAT / 2);
    assert!(desk.bench.own(create("u", 1)).is_ok() && desk.bench.own(grant("u", 1)).is_ok());
    desk.pass(HEARTBEAT / 2);
    assert!(!desk.times("lease").is_empty(), "it has had no reserve meanwhile");
}

#[test]
fn a_page_that_is_put_off_goes_again_after_a_pause() {
    let mut desk = Desk::settled();
    desk.forge = |request| matches!(request, Request::Learn(_)).then(|| Reply::Failed(lock_timeout()));
    desk.pass(3000);
    assert!(
        desk.pauses("learn").iter().all(|&pause| pause == RETRY)
            && desk.effects.contains(&Effect::Trouble(lock_timeout()))
    );

    let mut desk = Desk::at(Bench::new());
    desk.forge = |request| matches!(request, Request::Report(_)).then(|| Reply::Later(lock_timeout()));
    desk.pass(4 * RETRY);
    assert!(desk.pauses("report") == [RETRY; 4] && !desk.member.is_in_step());
}

#[test]
fn a_hello_that_meets_a_lock_goes_again_soon_and_any_other_failure_ends_the_connection() {
    let mut desk = Desk::at(Bench::new());
    desk.forge = |_| Some(Reply::Failed(lock_timeout()));
    desk.pass(HEARTBEAT);
    assert!(desk.effects.is_empty() && (3..30).contains(&desk.sent.len()));
    for forge in
        [|_: &_| Some(Reply::Failed(Error::BaseBackup.into())), |_: &_| Some(Reply::Later(Error::LISTENING.into()))]
    {
        let mut desk = Desk { forge, ..Desk::at(Bench::new()) };
        desk.pass(HEARTBEAT - 1);
        assert!(matches!(desk.effects[..], [Effect::HangUp(_)]));
    }
}
