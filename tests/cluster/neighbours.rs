//! PostgreSQL's own features and tools, at work beside idgen's writes.

use idgen_tests::Server;
use std::thread;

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
