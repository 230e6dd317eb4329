//! PostgreSQL's own features and tools, at work beside idgen's writes.

use idgen_tests::Server;
use idgen_tests::sandbox::{has_extension, run};
use std::thread;

const INDEX: &str = "idgen.counters_tag_key";

#[test]
fn a_statement_that_began_before_a_standby_was_required_waits_for_it() {
    let server = Server::local(&["synchronous_commit = local"]);
    let (mut gate, mut long) = (server.connect(), server.connect());
    gate.sql("SELECT pg_advisory_lock(1)");
    let long = thread::spawn(move || long.number("SELECT segment_next('t') FROM pg_advisory_lock(1)"));
    server.await_true("EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
    server.reload(&["synchronous_standby_names = 'standby'"]);
    // The checkpointer publishes the setting, at the latest between two checkpoints.
    server.sql("CHECKPOINT; CHECKPOINT");
    gate.sql("SELECT pg_advisory_unlock(1)");
    server.await_true("(SELECT max_id > 0 FROM idgen.segment_status)");
    server.refusal("SET statement_timeout = '500ms'; SELECT segment_next('t')").says("57014");
    assert!(!long.is_finished());

    server.reload(&["synchronous_standby_names = ''"]);
    assert_eq!(long.join().unwrap(), 1);
}

/// Repeats `work` while scopes are made, half of them by transactions that roll back.
fn beside_new_scopes(server: &Server, work: impl Fn() + Sync) {
    const BATCH: i64 = 10;
    let make = |from: i64, to: i64| {
        format!("SELECT max(segment_next('t', md5(n::text))) FROM generate_series({from}, {to}) n")
    };
    let (mut session, mut made) = (server.connect(), 3000);
    session.sql(&make(1, made));
    thread::scope(|scope| {
        let worker = scope.spawn(|| (0..8).for_each(|_| work()));
        for ending in ["COMMIT", "ROLLBACK"].iter().cycle().take_while(|_| !worker.is_finished()) {
            assert_eq!(session.number(&format!("BEGIN; {}; {ending}", make(made + 1, made + BATCH))), 1);
            made += BATCH;
        }
    });
    session.sql("VACUUM FREEZE idgen.counters");
    let again = format!("SELECT min(segment_next('t', md5(n::text))) FROM generate_series(1, {made}) n");
    assert_eq!(session.number(&again), 2);
}

#[test]
fn the_index_is_rebuilt_concurrently_while_scopes_are_made() {
    let server = Server::local(&[]);
    beside_new_scopes(&server, || drop(server.sql("REINDEX TABLE CONCURRENTLY idgen.counters")));
}

#[test]
fn pg_repack_rebuilds_the_index_while_scopes_are_made() {
    if !has_extension("pg_repack") {
        return crate::skipped("pg_repack is not installed for this PostgreSQL");
    }
    let server = Server::local(&[]);
    server.sql("CREATE EXTENSION pg_repack");
    let file = || server.sql(&format!("SELECT pg_relation_filenode('{INDEX}')"));
    beside_new_scopes(&server, || {
        let before = file();
        run(server.client("pg_repack").args(["--no-kill-backend", "--only-indexes", "--table=idgen.counters"]));
        assert_ne!(file(), before);
    });
}

#[test]
fn amcheck_finds_nothing_while_scopes_are_made() {
    if !has_extension("amcheck") {
        return crate::skipped("amcheck is not installed for this PostgreSQL");
    }
    let server = Server::local(&[]);
    server.sql("CREATE EXTENSION amcheck");
    let check = format!("SELECT bt_index_check('{INDEX}', n % 5 > 0) FROM generate_series(1, 10) n");
    beside_new_scopes(&server, || drop(server.sql(&check)));
    assert_eq!(server.sql("SELECT * FROM verify_heapam('idgen.counters')"), "");
}

#[test]
fn a_scope_made_beside_a_long_reader_neither_waits_nor_is_taken_back() {
    // With one process, idgen's worker leaves room for no other.
    for processes in [8, 1] {
        let room = format!("max_worker_processes = {processes}\nmax_logical_replication_workers = 0");
        let mut server = Server::local(&[&room, "wal_consistency_checking = all"]);
        let (mut reader, mut maker) = (server.connect(), server.connect());
        let reader = thread::spawn(move || reader.try_sql("SELECT pg_sleep(100) FROM idgen.counters WHERE tag = 't'"));
        server.await_true("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')");
        assert_eq!(maker.number("BEGIN; SELECT segment_next('t', 'undone'); ROLLBACK"), 1);
        assert_eq!(maker.number("BEGIN; SELECT segment_next('t', 'open')"), 1);
        assert_eq!(server.number("SELECT segment_next('t', 'open')"), 2);
        assert_eq!(server.number("SELECT count(*) FROM idgen.scopes"), 2);
        assert!(!reader.is_finished());
        server.crash();
        server.boot();
        server.sql("VACUUM FREEZE idgen.counters");
        assert_eq!(server.sql("SELECT segment_next('t', 'undone') > 1, segment_next('t', 'open') > 2"), "t|t");
    }
}

#[test]
fn serializable_transactions_that_make_different_scopes_and_tags_both_commit() {
    let server = Server::local(&["default_transaction_isolation = serializable"]);
    for call in ["segment_next('t', '?')", "segment_create('?'), segment_next('?'), snowflake_next()"] {
        let mut sessions = [("a", server.connect()), ("b", server.connect())];
        for step in ["BEGIN", &format!("SELECT {call}"), &format!("SELECT {}", call.replace('?', "?2")), "COMMIT"] {
            for (name, session) in &mut sessions {
                session.sql(&step.replace('?', name));
            }
        }
    }
}

#[test]
fn a_change_that_waits_for_another_goes_on_at_any_isolation_level() {
    let server = Server::local(&[]);
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        for call in [format!("segment_create('{level}', if_not_exists => true)"), "segment_alter('t', 5, 50)".into()] {
            let (mut first, mut second) = (server.connect(), server.connect());
            let begin = format!("BEGIN ISOLATION LEVEL {level}; SELECT {call}");
            first.sql(&begin);
            let second = thread::spawn(move || second.sql(&format!("{begin}; COMMIT")));
            server.await_true("EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
            first.sql("COMMIT");
            second.join().unwrap();
        }
    }
}

#[test]
fn scopes_are_replayed_under_wal_consistency_checking() {
    let mut server = Server::local(&["wal_consistency_checking = all"]);
    let next = "SELECT segment_next('t', 'a'), segment_next('t', 'b')";
    assert_eq!(server.sql(next), "1|1");
    server.crash();
    server.boot();
    assert_eq!(server.sql(next), "2|2");
}
