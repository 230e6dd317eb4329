use idgen_tests::sandbox::bindir;
use idgen_tests::server::{FAKE_CLOCK, LOCAL};
use idgen_tests::{Ledger, Link, Proxy, Server};

fn source() -> (Server, Ledger) {
    let (server, ledger) = (Server::local(&[]), Ledger::default());
    server.sql(
        "SELECT segment_create('it''s 订单', 40), opaque_create('link', 7);
         CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next(), number bigint UNIQUE DEFAULT segment_next('t'));
         INSERT INTO orders SELECT FROM generate_series(1, 3000)",
    );
    ledger.draw(&server, 100);
    (server, ledger)
}

#[test]
fn a_dump_after_a_lossy_failover_covers_tags_that_were_not_used_since() {
    let (mut primary, ledger) = (Server::local(&[]), Ledger::default());
    // The sweep must get past a database that only looks like ours, and run none of its code.
    primary.sql("CREATE DATABASE other");
    primary
        .connect_to("other")
        .sql("CREATE SCHEMA idgen; CREATE VIEW idgen.segments AS SELECT 1 / 0 AS tag, 1 AS counter");
    let link = Proxy::to(primary.port);
    let mut standby = primary.standby(link.port, &[]);
    standby.catch_up_with(&primary);
    link.set(Link::Cut);
    ledger.draw(&primary, 2000);
    primary.crash();
    standby.promote();
    let counter = "SELECT lost FROM idgen.state WHERE lost > 0";
    standby.await_value(counter);

    // Each start sweeps again, or says that it has no room to.
    standby.configure(&["max_worker_processes = 2"]);
    standby.restart();
    idgen_tests::until("the worker warns", || standby.log().contains("waiting for one of max_worker_processes"));
    assert!(!standby.log().contains("division by zero"));

    let mut target = Server::create(&bindir(), &[LOCAL]);
    target.boot();
    target.restore(&standby.dump(&[]), &[]);
    ledger.draw(&target, 5000);
    ledger.check();
}

#[test]
fn an_owners_dump_restores_on_a_server_whose_clock_is_behind() {
    let (source, ledger) = source();
    let password = &*idgen_tests::sandbox::PASSWORD;
    source.sql(&format!("CREATE ROLE owner LOGIN PASSWORD '{password}'; ALTER DATABASE postgres OWNER TO owner; ALTER TABLE orders OWNER TO owner"));
    let dump = source.dump(&["--username=owner"]);
    for options in [&["--no-owner", "--single-transaction"], &["--no-owner", "--jobs=2"]] {
        let mut target = Server::create(&bindir(), &[LOCAL, FAKE_CLOCK]);
        target.set_clock("-3600");
        target.boot();
        target.restore(&dump, options);
        let code = "SELECT opaque_encode('link', 1)";
        assert_eq!(target.sql(code), source.sql(code));
        assert_eq!(target.number("SELECT segment_next('it''s 订单')"), 40);
        assert_eq!(
            target.sql("INSERT INTO orders DEFAULT VALUES RETURNING id > (SELECT max(id) FROM orders), number > 3100"),
            "t|t"
        );
        if options[1] == "--jobs=2" {
            ledger.draw_as(source.port, &mut target.connect(), 100);
        }
        target.sql("DROP TABLE orders; DROP EXTENSION idgen");
    }
    ledger.check();
}

#[test]
fn restoring_into_a_database_never_serves_its_old_block() {
    let (source, ledger) = source();
    let dump = source.dump(&[]);
    let target = Server::local(&[FAKE_CLOCK]);
    target.set_clock("-3600");
    let mut session = target.connect();
    session.sql("SELECT segment_next('t'), snowflake_next()");
    target.restore(&dump, &["--clean", "--if-exists"]);
    ledger.draw_as(source.port, &mut session, 100);
    ledger.check();
}

#[test]
fn restoring_only_the_counters_reaches_open_sessions() {
    let (source, ledger) = source();
    let dump = source.dump(&["--data-only", "--exclude-table=idgen.segments", "--exclude-table=orders"]);
    let target = Server::local(&[FAKE_CLOCK]);
    target.set_clock("-3600");
    let mut session = target.connect();
    session.sql("SELECT segment_create('it''s 订单')");
    session.sql("SELECT segment_next('t'), snowflake_next()");
    target.restore(&dump, &[]);
    ledger.draw_as(source.port, &mut session, 100);
    ledger.check();
}

#[test]
fn partial_restores_are_mended_by_the_usual_calls() {
    let (source, _) = source();
    let schema_only = Server::start(&[LOCAL]);
    schema_only.restore(&source.dump(&["--schema-only"]), &[]);
    assert_eq!(schema_only.sql("SELECT segment_create('t'), segment_next('t')"), "t|1");

    let one_table = Server::start(&[LOCAL]);
    one_table.restore(&source.dump(&["--table=orders"]), &[]);
    assert_eq!(one_table.sql("SELECT tag, highest_key FROM idgen_resync() WHERE tag IS NOT NULL"), "t|3000");
    assert_eq!(one_table.number("INSERT INTO orders DEFAULT VALUES RETURNING number"), 3001);
}

#[test]
fn a_logical_subscriber_refuses_until_it_is_resynced() {
    let (mut source, _) = source();
    source.configure(&["wal_level = logical"]);
    source.restart();
    source.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    let target = Server::start(&[LOCAL, "idgen.node_id = 1"]);
    target.restore(&source.dump(&["--schema-only", "--table=orders"]), &[]);
    target.sql(&format!(
        "CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION everything",
        idgen_tests::server::conninfo(source.port)
    ));
    target.await_true("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    target.refusal("SELECT segment_next('t')").says("is stale");
    target.sql("SELECT idgen_resync()");
    let granted = source.number("SELECT max_id FROM idgen.segment_status WHERE tag = 't'");
    assert_eq!(target.number("INSERT INTO orders DEFAULT VALUES RETURNING number"), granted + 1);
}

#[test]
fn a_standby_that_pg_createsubscriber_has_converted_refuses_until_it_takes_over() {
    let (mut source, ledger) = source();
    if !crate::is_at_least(&source, 17) {
        return;
    }
    source.configure(&["wal_level = logical"]);
    source.restart();
    let mut target = source.standby(source.port, &[]);
    target.stop();
    target.convert_to_subscriber(&source);
    target.boot();
    ledger.draw(&source, 3000);
    source.sql("SELECT segment_advance('t', 200000000); INSERT INTO orders SELECT FROM generate_series(1, 3000)");
    target.await_true("SELECT count(*) = 6000 FROM orders");
    target.refusal("SELECT segment_next('t')").says("base backup");
    let refusal = target.refusal("SELECT snowflake_next()").says("may be its publisher's");

    source.stop();
    target.sql(refusal.remedy());
    target.sql(target.refusal("SELECT snowflake_next()").says("base backup").remedy());
    target.refusal("SELECT segment_next('t')").says("is stale");
    target.sql("SELECT idgen_resync()");
    assert!(target.number("SELECT segment_next('t')") > 200_003_000);
    ledger.draw_as(source.port, &mut target.connect(), 3000);
    ledger.check();
}
