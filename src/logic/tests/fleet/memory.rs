//! What a member saves, and what becomes of that in a copy that is detached.

use super::bench::*;
use super::desk::Desk;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::reach::Asker;
use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::allocator::{detach, requests, scopes};
use crate::logic::fleet::listing::KnownMember;
use crate::logic::fleet::memory;
use crate::logic::fleet::protocol::{Fact, Reply, TagFact};
use crate::logic::fleet::record::{Loss, Record, Standing};
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Catalog;
use crate::logic::name::clip;
use crate::logic::tests::simulation::moves::Copy;
use crate::logic::tests::simulation::server::{LAYOUT, Server, Settings};
use uuid::Uuid;

fn next(server: &Server, name: &str) -> Result<i64> {
    requests::execute(server, &grant(name, 1), Asker::Own).map(|reply| block(Ok(reply)).after + 1)
}

#[test]
fn a_members_rows_cover_a_grant_before_its_caller_has_it_and_grant_nothing() {
    let mut desk = Desk::settled();
    desk.bench.own(create("u", 500)).unwrap();
    for name in ["u\x1fa", "u"] {
        let (granted, row) =
            (block(Ok(desk.call(grant(name, 50)).unwrap())), desk.home.counter(name).unwrap().unwrap());
        assert_eq!((row.value, row.offered), (granted.last, desk.bench.row(name).offered));
        assert!(matches!(next(&desk.home, name), Err(Error::StaleCounter(_))));
    }
    assert_eq!([desk.home.steps("u"), desk.home.steps("u\x1fa")], [Ok(Some(STEPS)), Ok(None)]);
}

#[test]
fn a_member_writes_nothing_for_what_it_knows_already() {
    let mut desk = Desk::settled();
    desk.call(grant("t", 50));
    let (record, before) = (desk.home.record().unwrap(), desk.home.disk.borrow().end);
    let (facts, _) = memory::read(&*desk.home, &record, &memory::Page::LinesAfter(String::new())).unwrap();
    facts.iter().for_each(|fact| memory::save(&*desk.home, &record, fact).unwrap());
    memory::save_use(&*desk.home, "t", 50).unwrap();
    assert!(!facts.is_empty() && desk.home.disk.borrow().end == before);
}

#[test]
fn a_member_deletes_the_scopes_that_its_allocator_has_buried() {
    let (mut desk, names) = (Desk::settled(), Vec::from_iter((0..30).map(|scope| format!("t\x1f{scope}"))));
    names.iter().for_each(|name| _ = desk.call(grant(name, 1)));
    desk.call(drop_tag("t"));
    desk.pass(2000);
    let left = |desk: &Desk| names.iter().filter(|name| desk.home.counter(name) != Ok(None)).count();
    assert_eq!(left(&desk), 30);
    let bury = |after: Option<&str>| scopes::bury(desk.bench.store(), clip("t"), after).unwrap();
    std::iter::successors(bury(None), |last| bury(Some(last))).for_each(drop);
    desk.pass(1000);
    assert_eq!(left(&desk), 0);
}

#[test]
fn no_crash_leaves_a_member_with_a_counter_that_could_grant() {
    for fuse in 0..3 {
        let desk = Desk::at(Bench::new());
        let (record, fact) =
            (desk.home.record().unwrap(), TagFact { highest: 9, steps: Some(STEPS), ..TagFact::default() });
        desk.home.set_fault(|faults| faults.fuse = Some(fuse));
        memory::save(&*desk.home, &record, &Fact::Tag("t".into(), fact)).unwrap();
        let wreck = desk.home.run().wreck.take().unwrap();
        assert!(wreck.counters.values().all(|(row, _)| !row.is_live(&record)));
    }
}

#[test]
fn a_members_values_count_as_its_own_before_it_has_heard_of_the_tag_and_in_another_fleet() {
    let mut desk = Desk::at(Bench::new());
    requests::execute(&*desk.home, &create("t", 51), Asker::Own).unwrap();
    let told = |desk: &Desk, is_foreign| {
        let record = Record { is_foreign, ..desk.home.record().unwrap() };
        let Some(Fact::Tag(_, fact)) = memory::read(&*desk.home, &record, &memory::Page::First).unwrap().0.pop() else {
            panic!("no tag")
        };
        (fact.highest, fact.is_own)
    };
    assert_eq!(told(&desk, false), (50, true));
    desk.pass(2000);
    assert_eq!([told(&desk, false), told(&desk, true)], [(50, false), (desk.bench.row("t").offered, true)]);
}

#[test]
fn a_detached_server_can_found_a_fleet_of_its_own() {
    let bench = Bench::new();
    detach::leave_fleet(bench.store()).unwrap();
    let mut desk = Desk::at(bench).settle();
    assert!(desk.bench.state() == State::Serving && desk.lease_alone().is_some());
}

#[test]
fn a_name_with_no_revision_is_reported_and_gets_into_the_next_list() {
    let mut desk = Desk::settled();
    let known = KnownMember { id: Uuid::max(), name: "old".into(), is_listed: false, revision: 0 };
    memory::save(&*desk.home, &desk.home.record().unwrap(), &Fact::Member(known)).unwrap();
    desk.bench.begin_recovery(Loss::CERTAIN);
    desk.pass(2000);
    assert!(desk.home.listing(Uuid::max()).unwrap().unwrap().member.revision > 0);
}

#[test]
fn an_allocator_that_members_draw_on_cannot_be_detached() {
    let (bench, [mut member]) = Bench::with(["a"]);
    assert!(matches!(detach::check(bench.store()), Err(Error::NoCopy(_))));
    bench.wait(5000);
    assert_eq!(detach::check(bench.store()), Ok(()), "they are silent");
    member.greet();
    bench.server.settings.set(Settings { allocator: Some(9), ..Settings::default() });
    assert_eq!(detach::check(bench.store()), Ok(()), "it points elsewhere");
    assert_eq!(detach::check(Bench::new().store()), Ok(()));
}

#[test]
fn a_detached_allocator_is_a_single_server_that_can_never_rejoin_unnoticed() {
    let (bench, [mut member]) = Bench::with(["a"]);
    block(member.ask(grant("t", 50)));
    bench.change_record(|record| (record.is_copy, record.skips.lost) = (true, 1000));
    bench.change_record(|record| (record.mark.0, record.layout) = (77, Some(LAYOUT)));
    let before = bench.record();
    detach::leave_fleet(bench.store()).unwrap();
    let after = bench.record();
    assert_eq!((bench.state(), next(&bench.server, "t"), bench.listed().len()), (State::Alone, Ok(151), 0));
    assert_eq!((after.mark, after.layout, after.skips), (before.mark, before.layout, before.skips));
    assert!(after.has_fleet() && bench.row("t").offered == 0 && member.try_greet() == Ok(Reply::OtherFleet));
    detach::leave_fleet(bench.store()).unwrap();
    assert_eq!(bench.record(), after, "it can be repeated");

    let single = Bench::new();
    single.world.clone_server(&single.server, Copy::BaseBackup);
    let copy = single.world.all().pop().unwrap();
    assert_eq!(next(&copy, "t"), Err(Error::BaseBackup));
    detach::leave_fleet(&*copy).unwrap();
    assert!(copy.record().unwrap().has_fleet() && next(&copy, "t").is_ok());
}

#[test]
fn a_detached_member_goes_on_above_all_that_it_remembers() {
    let mut desk = Desk::settled();
    for request in [create("dropped", 1), grant("dropped", 10), drop_tag("dropped"), grant("t\x1fa", 7)] {
        desk.call(request);
    }
    desk.pass(2000);
    // As in a database that draws beside its server's home.
    for (name, highest) in [("t", 900), ("t", 800), ("u", 40), ("v\x1fa", 30), ("dropped\x1fa", 5)] {
        memory::save_use(&*desk.home, name, highest).unwrap();
    }
    desk.home.change_record(|record| record.skips.lost += 64_000).unwrap();
    desk.home.settings.set(Settings::default());
    detach::leave_fleet(&*desk.home).unwrap();
    assert_eq!(["t", "t\x1fa", "u", "v\x1fa"].map(|name| next(&desk.home, name)), [901, 8, 41, 31].map(Ok));
    assert_eq!([desk.home.steps("dropped"), desk.home.steps("u")], [Ok(None), Ok(Some(Steps::default()))]);
    assert_eq!((desk.home.record().unwrap().standing, desk.home.seat()), (Standing::Alone, Ok(Seat::default())));
}

#[test]
fn a_counter_whose_value_is_not_known_stays_stale_when_it_is_detached() {
    let bench = Bench::new();
    bench.change_record(|record| record.tenure += 1);
    detach::leave_fleet(bench.store()).unwrap();
    assert!(matches!(next(&bench.server, "t"), Err(Error::StaleCounter(_))));
}
