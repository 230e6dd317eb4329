//! Scoped counters, ranges and routed IDs, through restarts, dumps and a fleet.

use idgen_tests::server::{LOCAL, pointing_at};
use idgen_tests::{Proxy, Server};

const NEXT: &str = "SELECT segment_next('t', 'acme')";
const CHURN: &str = "SELECT count(segment_next('t', n::text)) FROM generate_series(1, 50) n";

#[test]
fn a_quiet_scope_counts_by_one_through_evictions_crashes_dumps_and_joining() {
    let mut server = Server::local(&["idgen.max_tags = 4"]);
    assert_eq!([server.number(NEXT), server.number("SELECT segment_next('t')")], [1, 1]);
    server.sql(CHURN);
    assert_eq!([server.number(NEXT), server.number("SELECT segment_next('t')")], [2, 2]);
    server.crash();
    server.boot();
    assert_eq!(server.number(NEXT), 3);
    let restored = Server::from_dump(&server.dump(&[]), &[LOCAL]);
    assert_eq!(restored.number(NEXT), 4);

    let allocator = Server::start(&[LOCAL]);
    restored.reload(&[&pointing_at(allocator.port)]);
    let other = Server::member(allocator.port, &[]);
    assert_eq!([&restored, &other, &allocator, &other].map(|server| server.number(NEXT)), [5, 6, 7, 8]);
    other.sql("SELECT idgen.scope_advance('t', 'acme', 99)");
    assert_eq!(restored.number(NEXT), 100);
    assert_eq!(allocator.sql("SELECT count(*), max(max_id) FROM idgen.scopes"), "51|100");
    assert_eq!(other.sql("SELECT count(*) FROM idgen.segment_status"), "0");

    other.refusal("SELECT segment_next('T', 'acme')").says("tag \"T\" does not exist");
    other.sql("SELECT segment_drop('t')");
    other.refusal(NEXT).says("tag \"t\" does not exist");
    // One more if the dropped scopes have been cleared away meanwhile.
    assert!([101, 102].contains(&other.number(&format!("{NEXT} WHERE segment_create('t')"))));
}

#[test]
fn two_first_uses_do_not_wait_for_each_others_transactions() {
    let server = Server::local(&["lock_timeout = 2s"]);
    let [mut a, mut b] = [(); 2].map(|()| server.connect());
    assert_eq!([&mut a, &mut b].map(|session| session.number(&format!("BEGIN; {NEXT}"))), [1, 2]);
    a.sql("ROLLBACK");
    let mut all: Vec<i64> = std::thread::scope(|scope| {
        let race = || {
            server
                .connect()
                .draw("segment_next('t', (generate_series / 10)::text) + generate_series / 10 * 1000", 999)
                .unwrap()
        };
        [scope.spawn(race), scope.spawn(race)].into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    all.sort_unstable();
    assert!(all.is_sorted_by(|a, b| a < b));
    assert_eq!(b.number(NEXT), 3);
}

#[test]
fn a_restored_allocator_gets_its_scopes_back() {
    let mut allocator = Server::local(&[]);
    let address = Proxy::to(allocator.port);
    let member = Server::member(address.port, &[]);
    member.sql("SELECT segment_alter('t', 1, 1)");
    let mut backup = allocator.backup(&[]);
    let highest = allocator.number("SELECT max(segment_next('t', 'acme')) FROM generate_series(1, 100)");
    allocator.sql("SELECT segment_create('late', 500)");
    member.await_memory();
    allocator.crash();
    backup.boot();
    address.retarget(backup.port);
    assert!(member.number(NEXT) > highest);
    assert_eq!(member.number("SELECT segment_next('late', 'new')"), 500);
}

#[test]
fn a_stale_scope_has_a_hint_that_ends_it() {
    let (allocator, server) = (Server::start(&[LOCAL]), Server::local(&[]));
    server.sql(NEXT);
    server.reload(&[&pointing_at(allocator.port)]);
    assert_eq!(server.number(NEXT), 2);
    server.sql("SELECT segment_next('t', 'later')");
    server.reload(&[LOCAL]);
    for call in [NEXT, "SELECT segment_next('t', 'later')"] {
        server.sql(&server.refusal(call).says("is stale").remedy().replace('N', "40"));
        assert_eq!(server.number(call), 41);
    }
}

#[test]
fn a_member_reserves_and_routes_beside_plain_callers() {
    let allocator = Server::local(&[]);
    allocator.sql("SELECT segment_alter('t', 10, 1000)");
    let member = Server::member(allocator.port, &[]);
    let ledger = idgen_tests::Ledger::default();
    let writers = [&member, &allocator]
        .map(|server| idgen_tests::Writers::start(server.port, &ledger, &idgen_tests::ledger::BOTH, 2, 100));
    let mut session = member.connect();
    for count in [1, 5000, 32_000, 7].repeat(10) {
        let (asked, sql) =
            (std::time::Instant::now(), format!("SELECT lower(r), upper(r) FROM segment_reserve('t', {count}) r"));
        let row = session.0.query_one(&sql, &[]).unwrap();
        let ids: Vec<i64> = (row.get(0)..row.get(1)).collect();
        assert_eq!(ids.len(), count);
        ledger.record(idgen_tests::Generator::Segment("t"), member.port, asked, ids);
    }
    member.sql(member.refusal("SELECT segment_reserve('t', 32001)").says("22023").remedy());
    assert_eq!(member.sql("SELECT segment_next('t', 5, 32001) % 32001, snowflake_next(5, 7) % 7"), "5|5");
    let refusals: Vec<_> = writers.into_iter().flat_map(idgen_tests::Writers::finish).collect();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}
