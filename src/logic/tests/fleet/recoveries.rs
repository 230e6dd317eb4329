//! Rule 4: a recovery waits for every listed member, and resumes above the highest ceiling.

use super::bench::*;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::error::Error;
use crate::logic::fleet::allocator::state::{self, LISTENING, State};
use crate::logic::fleet::allocator::{operator, requests};
use crate::logic::fleet::listing::{KnownMember, Listing};
use crate::logic::fleet::protocol::{Fact, Reply, Report, Request, TagFact};
use crate::logic::fleet::record::{Loss, Recovery, Term};
use crate::logic::fleet::store::Catalog;
use crate::logic::name::clip;
use crate::logic::tests::simulation::server::LEASE_TIME;
use uuid::Uuid;

fn fact(highest: i64, ceiling: i64) -> TagFact {
    TagFact { highest, ceiling, steps: Some(STEPS), ..TagFact::default() }
}

fn of(tag: &str, fact: TagFact) -> Vec<Fact> {
    vec![Fact::Tag(tag.into(), fact)]
}

fn stranger(is_listed: bool, revision: i64) -> Vec<Fact> {
    vec![Fact::Member(KnownMember { id: Uuid::max(), name: "stranger".into(), is_listed, revision })]
}

fn waits_for(names: &[&str]) -> Option<Error> {
    Some(Error::Recovering(names.iter().map(|&name| name.into()).collect()))
}

fn refusal(bench: &Bench) -> Option<Error> {
    bench.own(grant("t", 1)).err()
}

fn resumes_after(bench: &Bench, tag: &str) -> i64 {
    block(bench.own(grant(tag, 1))).after
}

fn recovering<const N: usize>(names: [&str; N], loss: Loss) -> (Bench, [Puppet; N]) {
    let (bench, mut members) = Bench::with(names);
    bench.own(grant("t", 10)).unwrap();
    bench.begin_recovery(loss);
    members.iter_mut().for_each(|member| assert!(member.greet().wants_report));
    (bench, members)
}

#[test]
fn a_recovery_waits_for_every_report_and_then_until_all_have_saved() {
    let (bench, [mut a, mut b]) = recovering(["a", "b"], Loss::CERTAIN);
    a.report(of("t", fact(50, 90_000))).unwrap();
    b.ask(Request::Report(Report { is_last: false, ..b.page(of("t", fact(70, 50_000))) })).unwrap();
    assert_eq!((refusal(&bench), bench.state(), a.greet().has_facts), (waits_for(&["b"]), State::Collecting, false));
    assert!(is_later(a.ask(Request::Learn(Default::default()))));
    b.report(Vec::new()).unwrap();
    assert_eq!((refusal(&bench), bench.state()), (waits_for(&["a", "b"]), State::Announcing));
    assert_eq!(a.learn_of("t").map(|fact| fact.ceiling), Some(90_000 + ROOM));
    assert_eq!(refusal(&bench), waits_for(&["b"]));
    b.learn();
    assert_eq!((resumes_after(&bench, "t"), bench.state()), (90_000, State::Serving));
}

#[test]
fn a_receipt_that_the_allocator_has_forgotten_begins_a_recovery() {
    let (bench, mut members) = Bench::with(["a", "b"]);
    block(members[0].ask(grant("t", 1)));
    members[0].from.receipt += 1;
    assert!(members[0].greet().wants_report && refusal(&bench) == waits_for(&["a", "b"]));
    let term = bench.record().term;
    members[0].from.receipt += 1;
    assert_eq!(members[0].greet().term, term, "one recovery is enough");
    bench.catch_up(&mut members);
    assert_eq!(resumes_after(&bench, "t"), ROOM);
}

#[test]
fn after_a_failover_only_a_report_of_more_than_the_skip_begins_one() {
    for (highest, state) in [(6400, State::Serving), (6401, State::Collecting)] {
        let (bench, [mut member]) = Bench::with(["a"]);
        bench.change_record(|record| (record.term, record.skips.lost) = (record.term.next(1), 64_000));
        member.from.receipt += 1;
        assert!(member.greet().wants_report && bench.state() == State::Serving);
        member.report(of("t", fact(highest, 90_000))).unwrap();
        assert_eq!((bench.state(), member.greet().wants_report), (state, state == State::Collecting));
    }
}

#[test]
fn a_member_that_a_recovery_went_without_begins_another_if_it_knows_more() {
    let resumed = ROOM + 6400;
    let cases = [
        (of("t", fact(5, resumed)), State::Serving),
        (of("t", fact(5, resumed + 1)), State::Collecting),
        (stranger(false, 1), State::Serving),
        (stranger(true, 1), State::Collecting),
    ];
    for (facts, state) in cases {
        let (bench, [a, mut late]) = recovering(["a", "late"], Loss::CERTAIN);
        operator::retire(bench.store(), "late").unwrap();
        bench.catch_up(&mut [a]);
        (late.from.term, late.from.receipt) = (late.era, late.from.receipt + 1);
        assert!(late.greet().wants_report);
        late.report(facts.clone()).unwrap();
        assert_eq!(bench.state(), state, "{facts:?}");
    }
}

#[test]
fn a_member_that_took_part_in_the_last_recovery_is_not_doubted() {
    let (bench, mut members) = recovering(["a"], Loss::CERTAIN);
    bench.catch_up(&mut members);
    members[0].report([of("t", fact(5, 2 * ROOM)), stranger(true, 1)].concat()).unwrap();
    assert!(bench.state() == State::Serving && bench.listed() == ["a", "stranger"]);
    assert!(bench.server.last_revision().unwrap() > members[0].listing().member.revision, "the others must hear of it");
    let mut stranger = bench.newcomer("a");
    stranger.from.member = Uuid::max();
    bench
        .server
        .save_listing(&Listing {
            member: KnownMember { name: "a".into(), ..stranger.listing().member },
            ..stranger.listing()
        })
        .unwrap();
    stranger.greet();
    stranger.report(Vec::new()).unwrap();
    assert_eq!(bench.listed(), ["a", "a"], "it was not rebuilt from nothing, so it replaces no namesake");
}

#[test]
fn the_first_to_come_from_another_fleet_has_the_rest_of_that_waited_for() {
    let (bench, _) = Bench::with(["a"]);
    let mut member = bench.join("b");
    member.ask(Request::Report(Report { is_foreign: true, ..member.page(stranger(true, 1)) })).unwrap();
    assert_eq!(refusal(&bench), waits_for(&["a", "b", "stranger"]));
}

#[test]
fn a_recovery_goes_by_the_latest_list_that_it_hears_of_and_by_who_shows_up() {
    let (bench, [mut a, b]) = recovering(["a", "b"], Loss::CERTAIN);
    let (term, revision) = (bench.record().term, bench.server.last_revision().unwrap());
    let mut awaited = |facts| {
        a.report(facts).unwrap();
        refusal(&bench)
    };
    assert_eq!(awaited(stranger(true, revision + 2)), waits_for(&["b", "stranger"]));
    assert_eq!(awaited(stranger(false, revision + 1)), waits_for(&["b", "stranger"]));
    assert_eq!(awaited(stranger(false, i64::MAX)), waits_for(&["b"]));
    let delisted = KnownMember { is_listed: false, revision: revision + 3, ..b.listing().member };
    assert_eq!(awaited(vec![Fact::Member(delisted.clone())]), waits_for(&["b"]));
    bench.restart();
    a.report(vec![Fact::Member(delisted)]).unwrap();
    assert!(bench.listed() == ["a"] && !b.listing().vouches && bench.record().term == term);

    bench.wait(LISTENING);
    let reported = bench.server.last_revision().unwrap();
    let mut members = [a];
    bench.catch_up(&mut members);
    assert!(members[0].listing().member.revision > reported, "the new list replaces all before it");
}

#[test]
fn all_that_a_recovery_has_waited_for_vouch() {
    let (bench, [a]) = recovering(["a"], Loss::CERTAIN);
    let mut members = [bench.join("b"), a];
    members[1].report(stranger(false, 1)).unwrap();
    members[0].greet();
    members[0].learn();
    assert!(members[0].listing().vouches && !bench.server.listing(Uuid::max()).unwrap().unwrap().vouches);
}

#[test]
fn a_forgotten_tag_comes_back_with_its_ceiling_floor_and_burials() {
    let remembered = TagFact { floor: 40, buried: 30, ..fact(50, 90_000) };
    let (bench, mut members) = recovering(["a"], Loss::CERTAIN);
    members[0]
        .report(
            [of("t", TagFact { floor: 4, ..fact(10, ROOM) }), of("u", remembered), of("u\x1fa", fact(60, 70_000))]
                .concat(),
        )
        .unwrap();
    bench.catch_up(&mut members);
    assert_eq!(["u", "u\x1fa", "u\x1fb"].map(|name| resumes_after(&bench, name)), [90_000, 70_000, 40]);
    assert_eq!((bench.server.steps("u\x1fa"), bench.row("u").buried, bench.row("t").floor), (Ok(None), 30, 4));

    // With no recovery, nothing but the ceiling is sure to be above all that the others have.
    members[0].report([of("v", remembered), of("t", TagFact { buried: 30, ..fact(0, 0) })].concat()).unwrap();
    assert_eq!((bench.row("v").value, bench.row("t").buried, bench.state()), (90_000, 30, State::Serving));
}

#[test]
fn a_dropped_tag_comes_back_only_if_it_was_used_again() {
    let own = TagFact { is_own: true, ..fact(10, 0) };
    for (remembered, is_back) in
        [(own, false), (fact(10, ROOM), false), (fact(11, ROOM), true), (fact(10, ROOM + 1), true)]
    {
        let (bench, [mut member]) = recovering(["a"], Loss::CERTAIN);
        bench.own(drop_tag("t")).unwrap();
        member.report(of("t", remembered)).unwrap();
        assert_eq!(bench.server.steps("t").unwrap().is_some(), is_back, "{remembered:?}");
    }
}

#[test]
fn a_tag_that_was_dropped_in_an_earlier_tenure_does_not_come_back_for_what_was_known_then() {
    let (bench, [mut member]) = recovering(["a"], Loss::CERTAIN);
    bench.own(drop_tag("t")).unwrap();
    bench.change_record(|record| record.tenure += 1);
    member.report(of("t", fact(10, ROOM))).unwrap();
    assert_eq!(bench.server.steps("t"), Ok(None));
}

#[test]
fn a_joining_databases_own_values_move_the_tag_and_are_served_by_nobody() {
    let (bench, _) = Bench::with(["a"]);
    bench.own(grant("t", 100)).unwrap();
    let hand_over = |facts| requests::answer(bench.store(), &Request::HandOver(facts)).unwrap();
    let own = |highest| TagFact { is_own: true, ..fact(highest, 0) };
    hand_over([of("t", own(60)), of("u", TagFact { ceiling: 9000, ..own(70) })].concat());
    assert_eq!([bench.row("t").cut, resumes_after(&bench, "t"), resumes_after(&bench, "u")], [60, 100, 70]);
    hand_over(of("t", own(500)));
    assert_eq!((resumes_after(&bench, "t"), bench.state()), (500, State::Serving));
    hand_over(of("t", fact(900, 0)));
    assert_eq!((bench.row("t").value, bench.state()), (900, State::Collecting), "the fleet granted those");
}

#[test]
fn only_a_restore_believes_a_report_that_would_ruin_a_tag() {
    const HALF: i64 = 1 << 62;
    for (loss, is_believed) in [(Loss::CERTAIN, true), (Loss::default(), false)] {
        let (_bench, [mut member]) = recovering(["a"], loss);
        assert!(member.report(of("u", fact(HALF, HALF + ROOM))).is_ok());
        assert_eq!(member.report(of("t", fact(HALF + 1, 0))).is_ok(), is_believed);
        assert_eq!(member.report(of("v", fact(5, i64::MAX))).is_ok(), is_believed);
        assert!(member.report(of("w", fact(HALF, HALF + HALF / 256))).is_ok(), "room for the allocator's own reserve");
        assert!(member.report(of("", fact(1, 1))).is_err());
    }
}

#[test]
fn a_key_is_neither_missing_nor_made_until_members_have_brought_theirs_back() {
    let ((bench, [mut member]), key) = (recovering(["a"], Loss::CERTAIN), OpaqueKey { width: 7, secret: vec![1; 16] });
    let create = Request::CreateKey { name: clip("k"), key: key.clone(), if_not_exists: true };
    assert_eq!(
        [Request::Key { name: clip("k") }, create].map(|request| bench.own(request).err()),
        [(); 2].map(|()| waits_for(&["a"]))
    );
    assert_eq!(member.report(vec![Fact::KeyName("k".into())]), Ok(Reply::SendSecrets));
    member.report(vec![Fact::Key("k".into(), key.clone())]).unwrap();
    assert_eq!(member.report(vec![Fact::KeyName("k".into())]), Ok(Reply::Done(true)));
    assert_eq!(bench.own(Request::Key { name: clip("k") }), Ok(Reply::Key(key)));

    let copy = Bench::new();
    copy.change_record(|record| record.is_copy = true);
    assert_eq!(copy.own(Request::Key { name: clip("k") }), Err(Error::UnknownKey("k".into())));
}

#[test]
fn a_start_listens_until_all_have_greeted_or_a_moment_has_passed() {
    for recovery in [Recovery::None, Recovery::Announcing] {
        let (bench, mut members) = Bench::with(["a", "b"]);
        let restart = || {
            bench.restart();
            bench.change_record(|record| record.recovery = recovery);
        };
        restart();
        members[0].greet();
        bench.wait(LISTENING - 1);
        assert_eq!((refusal(&bench), bench.record().recovery), (Some(Error::LISTENING), recovery));
        bench.wait(1);
        assert_eq!(refusal(&bench), None);
        restart();
        members.iter_mut().for_each(|member| _ = member.greet());
        assert_eq!(refusal(&bench), None);
    }
}

#[test]
fn a_recovery_gives_members_that_no_report_names_a_moment_to_come() {
    let (bench, [mut member]) = recovering(["a"], Loss::CERTAIN);
    bench.restart();
    member.report(Vec::new()).unwrap();
    bench.wait(LISTENING - 1);
    assert_eq!((refusal(&bench), bench.state()), (Some(Error::LISTENING), State::Collecting));
    bench.wait(1);
    assert_eq!((refusal(&bench), bench.state()), (waits_for(&["a"]), State::Announcing));

    let restored = Bench::new();
    restored.server.folder.borrow_mut().is_from_dump = true;
    restored.restart();
    assert_eq!(refusal(&restored), Some(Error::LISTENING));
}

#[test]
fn a_member_with_a_later_term_has_an_older_allocator_recover() {
    let (bench, [mut member]) = Bench::with(["a"]);
    member.from.term = Term(9 << 32);
    assert!(member.greet().term > Term(9 << 32) && bench.state() == State::Collecting);
}

#[test]
fn retire_takes_a_name_or_an_id_and_prefers_the_one_that_is_awaited() {
    let (bench, [a, ..]) = recovering(["a", "b", "c"], Loss::CERTAIN);
    let (retire, restored) = (|member: &str| operator::retire(bench.store(), member), bench.join("b"));
    assert_eq!(retire("z"), Err(Error::UnknownMember("z".into())));
    assert_eq!([retire(&a.from.member.to_string()), retire(" b ")], [Ok(vec!["a".into()]), Ok(vec!["b".into()])]);
    assert!(bench.listed() == ["c", "b"] && restored.listing().member.is_listed);
}

#[test]
fn going_on_without_a_report_costs_a_further_skip() {
    for (has_reported, resumed) in [(true, ROOM), (false, ROOM + 6400)] {
        let (bench, [a, mut b]) = recovering(["a", "b"], Loss::CERTAIN);
        if has_reported {
            b.report(Vec::new()).unwrap();
        }
        operator::retire(bench.store(), "b").unwrap();
        bench.catch_up(&mut [a]);
        assert_eq!(resumes_after(&bench, "t"), resumed);
    }
}

#[test]
fn recover_gives_up_on_just_those_that_have_not_been_heard_from() {
    let recover = |bench: &Bench| operator::recover(bench.store()).unwrap();
    let (bench, [mut a, _]) = recovering(["a", "b"], Loss::CERTAIN);
    a.report(Vec::new()).unwrap();
    assert_eq!((recover(&bench), bench.state()), (vec!["b".into()], State::Announcing));

    let (bench, [mut a, _]) = Bench::with(["a", "b"]);
    assert!(recover(&bench).is_empty());
    bench.wait(LEASE_TIME);
    a.greet();
    assert_eq!(recover(&bench), ["b"]);
    bench.wait(LEASE_TIME / 2);
    assert_eq!(recover(&bench), ["a"], "none has greeted it for a few heartbeats");

    let copy = Bench::new();
    copy.change_record(|record| record.is_copy = true);
    assert!(refusal(&copy) == Some(Error::BaseBackup) && recover(&copy).is_empty() && refusal(&copy).is_none());
}

#[test]
fn an_advance_during_a_recovery_waits_for_no_ceiling() {
    let (bench, mut members) = recovering(["a"], Loss::CERTAIN);
    bench.own(advance("t", 1 << 40)).unwrap();
    bench.catch_up(&mut members);
    assert_eq!(resumes_after(&bench, "t"), 1 << 40);
}

#[test]
fn a_recovery_resumes_above_a_ceiling_that_came_of_a_skip_which_is_still_owed() {
    let (bench, mut members) = Bench::with(["a"]);
    bench.own(grant("t", 10)).unwrap();
    bench.change_record(|record| record.skips.lost += 64_000);
    members[0].hello.saved = None;
    let saved = members[0].learn_of("t").unwrap();
    bench.begin_recovery(Loss::CERTAIN);
    members[0].greet();
    members[0].report(of("t", saved)).unwrap();
    bench.catch_up(&mut members);
    assert_eq!(resumes_after(&bench, "t"), saved.ceiling);
}

#[test]
fn a_step_of_a_recovery_that_comes_late_does_not_move_the_next_one_on() {
    let (bench, _) = recovering(["a"], Loss::CERTAIN);
    let seen = bench.record();
    bench.begin_recovery(Loss::CERTAIN);
    state::stop_collecting(bench.store(), &seen).unwrap();
    assert_eq!(bench.state(), State::Collecting);
}

#[test]
fn a_copy_of_an_allocator_with_nobody_to_ask_refuses() {
    let (bench, _) = recovering(["a"], Loss::CERTAIN);
    bench.change_record(|record| record.is_copy = true);
    operator::retire(bench.store(), "a").unwrap();
    assert_eq!(refusal(&bench), Some(Error::BaseBackup));
}
