//! Concurrency, rollbacks and DDL on one server.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::LOCAL;
use idgen_tests::{Generator::Segment, HandDriven, Ledger, Server, Writers, until};
use std::thread;

#[test]
fn sixty_four_connections_with_step_one_wait_and_never_fail() {
    let (server, ledger) = (Server::local(&[]), Ledger::default());
    server.sql("SELECT segment_alter('t', 1, 1)");
    thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| ledger.draw(&server, 100));
        }
    });
    assert_eq!(ledger.count(), 2 * 6400);
    assert_eq!(server.sql("SELECT waits > 0, current_step FROM idgen.segment_status"), "t|1");
    ledger.check();
}

#[test]
fn racing_grants_never_overlap() {
    let (server, ledger) = (Server::local(&[]), Ledger::default());
    let request = serde_json::json!({"grant": {"tag": "t", "step": 1, "least": 1, "above": 0}});
    // A member each, so that no row but the counter's makes them take turns.
    let calls = [(); 8].map(|()| HandDriven::join(&server).call(&request));
    thread::scope(|scope| {
        for call in &calls {
            scope.spawn(|| {
                let grant = format!("({}->'receipted'->1->'block'->'block'->>'last')::bigint", *call);
                ledger.record(Segment("t"), 0, std::time::Instant::now(), server.connect().draw(&grant, 3000).unwrap())
            });
        }
    });
    ledger.check();
}

#[test]
fn no_isolation_level_or_rollback_gives_a_grant_back() {
    let (server, ledger) = (Server::local(&[]), Ledger::default());
    server.sql("SELECT segment_alter('t', 5, 50)");
    let writers = Writers::start(server.port, &ledger, &BOTH, 6, 100);
    until("enough IDs are drawn", || ledger.count() > 100_000);
    let refusals = writers.finish();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}

#[test]
fn a_prepared_transaction_blocks_no_grant_and_returns_none() {
    let (mut server, ledger) = (Server::local(&[]), Ledger::default());
    server.sql("SELECT segment_alter('t', 5, 5)");
    for ending in ["ROLLBACK", "COMMIT"] {
        let mut session = server.connect();
        session.sql("BEGIN ISOLATION LEVEL SERIALIZABLE");
        ledger.draw_as(server.port, &mut session, 50);
        session.sql("PREPARE TRANSACTION 'p'");
        ledger.draw(&server, 50);
        server.crash();
        server.boot();
        server.sql(&format!("{ending} PREPARED 'p'"));
        ledger.draw(&server, 50);
    }
    ledger.check();
}

#[test]
fn an_old_snapshot_sees_a_new_tag() {
    let server = Server::local(&[]);
    let mut session = server.connect();
    session.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM idgen.segments");
    server.sql("SELECT segment_create('new', 7)");
    assert_eq!(session.sql("SELECT segment_next('new'); COMMIT"), "7");
}

#[test]
fn a_whole_migration_runs_in_one_transaction() {
    let server = Server::start(&[LOCAL]);
    server.sql("DROP EXTENSION idgen; CREATE TABLE orders AS SELECT generate_series(1, 5000) AS n");
    let mut session = server.connect();
    for ending in ["ROLLBACK", "COMMIT"] {
        session.sql(
            "BEGIN; CREATE EXTENSION idgen;
             SAVEPOINT a; SELECT segment_create('orders', 900000); SELECT segment_next('orders'); ROLLBACK TO a;
             SELECT segment_create('orders', step => 10);
             ALTER TABLE orders ADD number bigint UNIQUE DEFAULT segment_next('orders'), ADD id bigint UNIQUE DEFAULT snowflake_next();
             SAVEPOINT b; INSERT INTO orders (n) SELECT generate_series(1, 5000); ROLLBACK TO b;
             INSERT INTO orders (n) VALUES (0)",
        );
        assert_eq!(
            session.sql(&format!("SELECT min(number), max(number), count(id) FROM orders; {ending}")),
            "1|10001|5001"
        );
    }
    assert_eq!(server.number("SELECT segment_next('orders')"), 10002);
}

#[test]
fn databases_share_snowflakes_and_not_tags() {
    let (server, ledger) = (Server::local(&[]), Ledger::default());
    server.sql("CREATE DATABASE other");
    let mut sessions = [server.connect(), server.connect_to("other")];
    sessions[1].sql("CREATE EXTENSION idgen; SELECT segment_create('t')");
    for expected in 1..200 {
        for session in &mut sessions {
            ledger.try_draw(session, server.port, BOTH[0], 10).unwrap();
            assert_eq!(session.number("SELECT segment_next('t')"), expected);
        }
    }
    ledger.check();
}

#[test]
fn a_recreated_tag_extension_or_database_never_serves_the_old_block() {
    let server = Server::start(&[LOCAL]);
    server.sql("CREATE DATABASE app");
    let (mut admin, mut user) = (server.connect_to("app"), server.connect_to("app"));
    admin.sql("CREATE EXTENSION idgen; SELECT segment_create('t', 100)");
    assert_eq!(user.number("SELECT segment_next('t')"), 100);
    admin.sql("BEGIN; SELECT segment_drop('t'), segment_create('t', 1), segment_next('t'); ROLLBACK");
    assert!(user.number("SELECT segment_next('t')") > 100);

    for (recreate, start) in [("SELECT segment_drop('t')", 50), ("DROP EXTENSION idgen; CREATE EXTENSION idgen", 20)] {
        admin.sql(recreate);
        user.refusal("SELECT segment_next('t')").says("42704");
        admin.sql(&format!("SELECT segment_create('t', {start})"));
        assert_eq!(user.number("SELECT segment_next('t')"), start);
    }

    user.sql("SELECT snowflake_next()");
    drop((admin, user));
    server.sql("DROP DATABASE app");
    server.sql("CREATE DATABASE app");
    assert_eq!(
        server.connect_to("app").sql("CREATE EXTENSION idgen; SELECT segment_create('t', 7); SELECT segment_next('t')"),
        "t\n7"
    );
}

#[test]
fn a_drop_reaches_a_transaction_that_is_under_way() {
    let server = Server::local(&[]);
    let mut user = server.connect();
    user.sql("SELECT segment_next('t')");
    user.sql("BEGIN; SELECT segment_next('t')");
    server.sql("SELECT segment_drop('t'), segment_create('t', 5000)");
    assert_eq!(user.number("SELECT segment_next('t')"), 5000);
}

#[test]
fn more_tags_than_slots_still_work() {
    const TAGS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let (server, ledger) = (Server::start(&[LOCAL, "idgen.max_tags = 3"]), Ledger::default());
    for (i, tag) in TAGS.iter().enumerate() {
        server.sql(&format!("SELECT segment_create('{tag}', {i}000000000 + 1, 10, 100)"));
    }
    let writers = Writers::start(server.port, &ledger, &TAGS.map(Segment), 8, 40);
    until("enough IDs are drawn", || ledger.count() > 30_000);
    let refusals = writers.finish();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
    let mixed = "SELECT bool_and(segment_next(chr(97 + n % 12)) / 1000000000 = n % 12) FROM generate_series(1, 500) n";
    assert_eq!(server.sql(mixed), "t");
}

#[test]
fn a_tag_ends_cleanly_at_the_end_of_bigint() {
    let (mut server, ledger) = (Server::local(&[]), Ledger::default());
    server.sql("SELECT segment_advance('t', 9223372036854775807 - 2500)");
    assert_eq!(ledger.try_draw(&mut server.connect(), 0, BOTH[1], 2500).unwrap()[2499], i64::MAX);
    server.refusal("SELECT segment_next('t')").says("2200H");
    server.restart();
    server.refusal("SELECT segment_next('t')").says("2200H");
    ledger.check();
}

#[test]
fn tags_are_text_in_any_database_encoding() {
    let server = Server::start(&[LOCAL]);
    server.sql("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    let mut session = server.connect_to("latin");
    session.sql("CREATE EXTENSION idgen; SELECT segment_create('größe'), opaque_create('clé')");
    assert_eq!(
        session.sql("SELECT segment_next('größe'), tag, length(opaque_encode('clé', 1)) FROM idgen.segment_status"),
        "1|größe|11"
    );
    session.refusal("SELECT segment_next('thé')").says("42704").says("th\\+0000E9");
}
