//! More tags than PostgreSQL has locks for, and requests that take long. `make bench` goes to a million.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::LOCAL;
use idgen_tests::{Ledger, Server, Writers};

const CREATE: &str = "SELECT count(segment_create('tenant_' || n, n)) FROM generate_series(1, 30000) n";
const DRAW: &str = "SELECT min(segment_next('tenant_' || n) - n) FROM generate_series(1, 30000, 3) n";

#[test]
fn many_tags_are_created_in_one_transaction_dumped_upgraded_and_dropped() {
    let mut server = Server::start(&[LOCAL]);
    server.sql(CREATE);
    assert_eq!(server.number(DRAW), 0);
    let bytes =
        server.number("SELECT pg_total_relation_size('idgen.segments') + pg_total_relation_size('idgen.counters')");
    assert!(bytes < 500 * 30_000, "{bytes}");
    let restored = Server::from_dump(&server.dump(&[]), &[LOCAL]);
    server.stop();
    let mut upgraded = server.pg_upgrade(&[LOCAL]);
    upgraded.boot();
    for copy in [restored, upgraded] {
        assert_eq!([copy.number(DRAW), copy.number("SELECT count(max_id) FROM idgen.segment_status")], [1000, 30_000]);
        copy.sql("SELECT count(segment_drop(tag)) FROM (SELECT tag FROM idgen.segments) t");
        assert_eq!(copy.number("SELECT count(*) FROM idgen.counters"), 0);
    }
}

#[test]
fn unknown_tags_are_found_missing_by_index_and_delay_nothing() {
    let (allocator, ledger) = (Server::local(&["idgen.lease_time = 4s"]), Ledger::default());
    allocator.sql(CREATE);
    allocator.sql("SELECT segment_alter('t', 100, 100)");
    let mut session = allocator.connect();
    session.sql("BEGIN; SAVEPOINT s");
    session.refusal("SELECT segment_next('TENANT_20000')").says("Perhaps you meant 'tenant_20000'");
    let rows_read =
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_all_tables WHERE relid = 'idgen.segments'::regclass";
    assert_eq!(session.number(&format!("ROLLBACK TO s; {rows_read}")), 1);

    let member = Server::member(allocator.port, &[]);
    let writers = Writers::start(member.port, &ledger, &BOTH, 2, 100);
    writers.await_progress();
    let mut impatient = member.connect();
    impatient.sql("SET statement_timeout = '10ms'");
    (0..100).for_each(|n| drop(impatient.refusal(&format!("SELECT segment_next('unknown_{n}')"))));
    member.refusal("SELECT segment_next('unknown_0')").says("42704");
    writers.await_progress();
    let refusals = writers.finish();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}

#[test]
fn a_request_that_runs_long_fails_once_and_renewals_go_on() {
    let allocator = Server::local(&["idgen.lease_time = 10s"]);
    allocator.sql(
        "CREATE SEQUENCE attempts;
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''public.attempts''), pg_sleep(600); END';
         CREATE TRIGGER stall BEFORE INSERT ON idgen.segments EXECUTE FUNCTION stall()",
    );
    let member = Server::member(allocator.port, &["idgen.grant_timeout = 1min"]);
    member.sql("SELECT snowflake_next()");
    let lease = member.sql("SELECT idgen_status()->>'lease_until'");
    member.refusal("SELECT segment_create('slow', if_not_exists => true)").says("57014");
    member.await_true(&format!(
        "(idgen_status()->>'lease_until')::timestamptz > '{lease}'::timestamptz + interval '3 s'"
    ));
    assert_eq!(member.sql("SELECT segment_next('t'), idgen_status()->'allocator'->'connected'"), "1|true");
    assert_eq!(allocator.number("SELECT last_value FROM attempts"), 1);
}

#[test]
fn a_server_joins_with_many_tags_and_its_fleet_brings_them_back() {
    let (mut allocator, joiner) = (Server::local(&[]), Server::start(&[LOCAL]));
    let link = idgen_tests::Proxy::to(allocator.port);
    let member = Server::member(link.port, &["idgen.grant_timeout = 1min"]);
    member.sql("SELECT segment_next('t')");
    let mut backup = allocator.backup(&[]);
    joiner.sql(CREATE);
    joiner.reload(&[&idgen_tests::server::pointing_at(link.port), "idgen.grant_timeout = 1min"]);
    allocator.await_true("SELECT count(*) = 30001 FROM idgen.segments");
    member.await_memory();
    allocator.stop();
    backup.boot();
    link.retarget(backup.port);
    backup.await_true("idgen_status()->>'state' = 'serving'");
    assert!(member.number("SELECT min(segment_next('tenant_' || n) - n) FROM generate_series(1, 30000, 100) n") >= 0);
}

/// Such a reader could be checking the index, which makes each row that belongs to no transaction slow to add.
#[test]
fn a_member_is_served_while_it_learns_many_tags_beside_an_open_reader() {
    let allocator = Server::local(&[]);
    allocator.sql("SELECT segment_alter('t', 1, 1000)");
    let member = Server::member(allocator.port, &["idgen.grant_timeout = 5s"]);
    member.await_memory();
    let mut session = member.connect();
    session.sql("BEGIN; SELECT FROM idgen.counters WHERE tag = 't'");
    allocator.sql(CREATE);
    idgen_tests::until("it has learnt them all", || {
        session.sql("SELECT snowflake_next(), segment_reserve('t', 2000)");
        session.number("SELECT count(*) FROM idgen.segments") > 30_000
    });
}

#[test]
fn the_scopes_of_a_dropped_tag_go_from_every_server_and_never_start_again() {
    let (mut allocator, patient) = (Server::local(&[]), "idgen.grant_timeout = 1min");
    let address = idgen_tests::Proxy::to(allocator.port);
    let member = Server::member(address.port, &[patient]);
    let (scopes, busy) = ("SELECT count(*) FROM idgen.counters WHERE tag LIKE 't_%'", "segment_next('t', '7')");
    member.await_memory();
    allocator.sql("SELECT count(segment_next('t', n::text)) FROM generate_series(1, 3000) n");
    let mut backup = allocator.backup(&[]);
    // A drop that rolls back costs no scope a gap.
    allocator.sql("BEGIN; SELECT segment_drop('t'); ROLLBACK");
    assert_eq!(member.number(&format!("SELECT {busy}")), 2);
    allocator.sql("SELECT idgen.scope_advance('t', '7', 1000000000)");
    member.await_true(&format!("({scopes}) = 3000"));

    member.sql("SELECT segment_drop('t')");
    [&allocator, &member].into_iter().for_each(|server| server.await_true(&format!("({scopes}) = 0")));
    // From a backup that has them all, at their old values.
    allocator.crash();
    backup.boot();
    address.retarget(backup.port);
    let last = member.number(&format!("SELECT {busy}"));
    assert!(last > 1_000_000_000);

    backup.sql("SELECT segment_drop('t')");
    backup.await_true(&format!("({scopes}) = 0"));
    backup.sql("SELECT segment_create('t')");
    assert!(backup.number(&format!("SELECT {busy}")) > last);
}
