//! `kill -9` with WAL left unwritten, and the clock set back while the server is down.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::{FAKE_CLOCK, LAZY_WAL};
use idgen_tests::{Ledger, Server, Writers};

fn survives(kill: impl Fn(&mut Server)) {
    let (mut server, ledger) = (Server::local(&[FAKE_CLOCK, LAZY_WAL]), Ledger::default());
    server.sql("SELECT segment_alter('t', 10, 10); CHECKPOINT");
    for round in 1..=3 {
        let writers = Writers::start(server.port, &ledger, &BOTH, 2, 20);
        writers.await_progress();
        // Only selected, and never committed.
        let mut session = server.connect();
        session.sql("BEGIN");
        ledger.draw_as(server.port, &mut session, 100);
        server.set_clock(&format!("-{}", round * 600));
        kill(&mut server);
        writers.await_progress();
        writers.finish();
    }
    ledger.check();
}

#[test]
fn a_killed_backend_repeats_nothing() {
    survives(|server| server.kill_child("client backend"));
}

#[test]
fn a_killed_worker_repeats_nothing() {
    survives(|server| server.kill_child("idgen worker"));
}

#[test]
fn a_killed_postmaster_repeats_nothing() {
    survives(|server| {
        server.kill_postmaster();
        server.boot();
    });
}

#[test]
fn a_grant_is_on_disk_before_its_first_value_is_seen() {
    let (mut server, ledger) = (Server::local(&[LAZY_WAL]), Ledger::default());
    server.sql("CHECKPOINT");
    for _ in 0..3 {
        let mut session = server.connect();
        session.sql("BEGIN");
        ledger.try_draw(&mut session, server.port, BOTH[1], 5).unwrap();
        server.crash();
        server.boot();
    }
    ledger.check();
}

#[test]
fn the_mark_alone_covers_an_id_that_was_only_selected() {
    let (mut server, ledger) = (Server::local(&[FAKE_CLOCK, LAZY_WAL]), Ledger::default());
    // Each round uses a database that no copy of the mark has reached.
    for database in ["a", "b", "c"] {
        server.sql(&format!("CREATE DATABASE {database}"));
        server.connect_to(database).sql("CREATE EXTENSION idgen; CHECKPOINT");
    }
    for (database, clock) in [("a", "-1"), ("b", "-3600"), ("c", "-3600")] {
        ledger.try_draw(&mut server.connect_to(database), server.port, BOTH[0], 100).unwrap();
        server.crash();
        server.set_clock(clock);
        server.boot();
    }
    ledger.check();
}

#[test]
fn an_advance_survives_a_crash() {
    let mut server = Server::local(&[LAZY_WAL]);
    server.sql("CHECKPOINT");
    server.sql("SELECT segment_advance('t', 5000000)");
    server.crash();
    server.boot();
    assert_eq!(server.number("SELECT segment_next('t')"), 5_000_001);
}

#[test]
fn a_terminated_worker_comes_back_and_callers_only_wait() {
    let (server, ledger) = (Server::local(&[]), Ledger::default());
    let writers = Writers::start(server.port, &ledger, &BOTH, 2, 500);
    writers.await_progress();
    let worker = server.pid_of("idgen worker");
    server.sql(&format!("SELECT pg_terminate_backend({worker}, 60000)"));
    assert_ne!(server.pid_of("idgen worker"), worker);
    writers.await_progress();
    let refusals = writers.finish();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}
