//! Adopted sequences under restarts, DDL and replication.

use idgen_tests::server::{LOCAL, conninfo};
use idgen_tests::{Server, Session};

const NEXT: &str = "INSERT INTO orders DEFAULT VALUES RETURNING id";
const IS_WAITING: &str = "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted";

fn adopted(server: Server) -> Server {
    server.sql("SELECT idgen_adopt_schema('public')");
    server.sql("CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders SELECT FROM generate_series(1, 10)");
    server
}

fn local() -> Server {
    adopted(Server::start(&[LOCAL]))
}

/// The session has adopted `orders`, and has not committed.
fn adopting() -> (Server, Session) {
    let server = Server::start(&[LOCAL]);
    server.sql("CREATE TABLE orders (id serial PRIMARY KEY)");
    let mut adopter = server.connect();
    adopter.sql("BEGIN; SELECT idgen_adopt('orders', 'id', 'segment')");
    (server, adopter)
}

#[test]
fn no_restart_or_adoption_brings_a_stale_tag_to_life() {
    let allocator = Server::start(&[LOCAL]);
    let mut member = adopted(Server::member(allocator.port, &[]));
    member.configure(&[LOCAL]);
    member.restart();
    for statement in [
        "SELECT setval('orders_id_seq', 20)",
        "TRUNCATE orders RESTART IDENTITY",
        "ALTER SEQUENCE orders_id_seq RESTART",
        "SELECT idgen_adopt('orders', 'id', 'segment')",
        NEXT,
    ] {
        member.refusal(statement).says("is stale");
    }
    member.sql(&member.refusal(NEXT).remedy().replace('N', "5000"));
    assert_eq!(member.number(NEXT), 5001);
}

#[test]
fn a_larger_increment_leaves_room_below_the_next_value() {
    let server = local();
    server.sql("ALTER SEQUENCE orders_id_seq INCREMENT 50");
    assert!(server.number(NEXT) >= 10 + 50);
}

#[test]
fn a_restart_that_waits_for_an_adoption_does_not_reopen_the_sequence() {
    let (server, mut adopter) = adopting();
    std::thread::scope(|scope| {
        scope.spawn(|| server.sql("ALTER SEQUENCE orders_id_seq RESTART WITH 700"));
        server.await_true(IS_WAITING);
        adopter.sql("COMMIT");
    });
    server.assert_closed("orders_id_seq");
    assert_eq!(server.number(NEXT), 700);
}

#[test]
fn a_call_that_goes_past_idgen_fails_with_a_hint_that_works() {
    let server = local();
    server.sql("CREATE FUNCTION unreached(regclass) RETURNS bigint LANGUAGE internal AS 'nextval_oid'");
    let hinted = "SELECT idgen.nextval('orders_id_seq')";
    server.refusal("SELECT unreached('orders_id_seq')").says("2200H").says("idgen.nextval('name')");
    assert_eq!(server.number(hinted), 11);
    server.sql("CREATE FUNCTION unreached_lastval() RETURNS bigint LANGUAGE internal AS 'lastval'");
    server.sql("CREATE ROLE app; GRANT USAGE ON orders_id_seq TO app");
    server.refusal(&format!("SET ROLE app; {hinted}; SELECT unreached_lastval()")).says("42501");
}

#[test]
fn a_setval_that_goes_past_idgen_moves_the_tag_before_it_next_draws() {
    let server = local();
    server.sql("CREATE FUNCTION unreached(regclass, bigint) RETURNS bigint LANGUAGE internal AS 'setval_oid'");
    server.sql("SELECT unreached('orders_id_seq', 5000)");
    assert_eq!(server.number("SELECT last_value FROM orders_id_seq"), 5000);
    assert_eq!(server.number(NEXT), 5001);
    server.assert_closed("orders_id_seq");
}

#[test]
fn an_unlogged_sequence_stays_closed_through_a_crash() {
    let mut server = local();
    server.sql("CREATE UNLOGGED TABLE scratch (id serial); INSERT INTO scratch DEFAULT VALUES");
    server.crash();
    server.boot();
    server.assert_closed("scratch_id_seq");
    assert!(server.number("INSERT INTO scratch DEFAULT VALUES RETURNING id") > 1);
}

#[test]
fn what_a_clean_stop_has_left_is_used_once_and_by_no_copy() {
    let mut server = local();
    server.stop();
    let (mut copy, file) = (server.cold_copy(), server.data().join("idgen/unused.json"));
    let unused = std::fs::read(&file).unwrap();
    server.boot();
    assert_eq!(server.number(NEXT), 11);
    assert!(!file.exists());
    server.crash();
    // Not even if the file comes back.
    std::fs::write(&file, unused).unwrap();
    server.boot();
    assert!(server.number(NEXT) > 11);
    copy.boot();
    assert!(copy.number(NEXT) > 11);
}

#[test]
fn a_grant_on_nextval_leaves_nothing_of_idgen_in_the_catalog() {
    let server = local();
    server.sql(&format!(
        "CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO orders DEFAULT VALUES; END';
         CREATE EVENT TRIGGER audit ON ddl_command_start EXECUTE FUNCTION audit();
         {NEXT}; CREATE ROLE app; GRANT EXECUTE ON FUNCTION nextval, lastval TO app; ALTER FUNCTION currval COST 2;
         ALTER TABLE orders ADD later bigint DEFAULT nextval('orders_id_seq')"
    ));
    assert_eq!(server.number("SELECT count(*) FROM pg_proc WHERE prosupport::oid >= 16384 AND oid < 16384"), 0);
}

#[test]
fn a_subscriber_fills_the_columns_that_its_publisher_lacks() {
    let publisher = Server::start(&[LOCAL, "wal_level = logical"]);
    publisher.sql("CREATE TABLE log (n integer); INSERT INTO log VALUES (1); CREATE PUBLICATION p FOR TABLE log");
    let subscriber = Server::start(&[LOCAL]);
    subscriber.sql("SELECT idgen_adopt_schema('public')");
    subscriber.sql("CREATE TABLE log (n integer, id serial UNIQUE, number bigint GENERATED ALWAYS AS IDENTITY UNIQUE)");
    let schema = "SELECT attidentity, pg_get_expr(adbin, adrelid) FROM pg_attribute
                  LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = 'log'::regclass ORDER BY attnum";
    let before = subscriber.sql(schema);
    subscriber.sql(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p", conninfo(publisher.port)));
    subscriber.await_true("SELECT count(*) = 1 FROM log");
    publisher.sql("INSERT INTO log VALUES (2), (3)");
    subscriber.await_true("SELECT count(*) = 3 FROM log");
    subscriber.refusal("INSERT INTO log (number) VALUES (DEFAULT), (0)").says("428C9");
    subscriber.refusal("UPDATE log SET number = 0").says("428C9");
    assert!(subscriber.number("INSERT INTO log (number) OVERRIDING USER VALUE VALUES (0) RETURNING number") > 3);
    assert_eq!(subscriber.number("INSERT INTO log (number) OVERRIDING SYSTEM VALUE VALUES (0) RETURNING number"), 0);
    subscriber.sql("ALTER TABLE log ALTER number SET GENERATED BY DEFAULT; INSERT INTO log (number) VALUES (-1)");
    subscriber.sql("ALTER TABLE log ALTER number SET GENERATED ALWAYS");
    publisher.sql("INSERT INTO log VALUES (4)");
    subscriber.await_true("SELECT count(*) = 1 FROM log WHERE n = 4");
    subscriber.sql("DROP SUBSCRIPTION s");
    assert_eq!(subscriber.sql(schema), before);
}

#[test]
fn a_new_connection_borrows_no_finding_from_before_a_change() {
    let server = local();
    let twice = || [(); 2].map(|()| server.number("SELECT nextval('orders_id_seq')"));
    assert_eq!(twice(), [11, 12]);
    server.sql("SELECT segment_create('other', 500), idgen_adopt('orders', 'id', 'segment', 'other')");
    assert_eq!(server.number("SELECT segment_next('other')") + 2, twice()[1]);
    // This one has only borrowed, and must notice all the same.
    let mut borrower = server.connect();
    borrower.sql("SELECT nextval('orders_id_seq')");
    server.sql("SELECT idgen_revert('orders', 'id')");
    let plain = borrower.number("SELECT nextval('orders_id_seq')");
    assert_eq!(twice(), [plain + 1, plain + 2]);
}

#[test]
fn a_role_that_has_asked_for_a_tag_too_early_gets_no_right_to_it() {
    let server = local();
    server.sql("CREATE ROLE app");
    let mut early = server.connect();
    early.sql("SET ROLE app");
    early.refusal("SELECT segment_next('pay')").says("42704");
    server.sql("CREATE TABLE pay (id serial)");
    early.refusal("SELECT segment_next('pay')").says("42501");
}

#[test]
fn lastval_works_in_a_session_that_outlives_the_adoption() {
    let mut server = local();
    server.restart();
    let mut session = server.connect();
    session.sql(NEXT);
    session.sql("SELECT idgen_revert_schema('public')");
    assert_eq!(session.number("SELECT lastval()"), 11);
    session.sql(&format!("DROP EXTENSION idgen; {NEXT}"));
    assert_eq!(session.number("SELECT lastval()"), 12);
}

#[test]
fn setval_is_final_at_once_and_keeps_nobody_waiting() {
    let server = local();
    let (mut warm, mut setter) = (server.connect(), server.connect());
    assert_eq!(
        warm.number("SET lock_timeout = '5s'; SELECT max(nextval('orders_id_seq')) FROM generate_series(1, 50)"),
        60
    );
    setter.sql("BEGIN; SELECT setval('orders_id_seq', 20)");
    assert_eq!(warm.number(NEXT), 21);
    setter.sql("ROLLBACK");
    // One that changes nothing holds no lock either, even after a write.
    setter.sql("BEGIN; CREATE TABLE other (); SELECT setval('orders_id_seq', max(id)) FROM orders");
    assert_eq!(warm.number(NEXT), 22);
}

#[test]
fn a_tag_that_was_made_by_hand_is_never_lowered() {
    let server = Server::local(&[]);
    server.sql("SELECT idgen_adopt_schema('public')");
    let kept_elsewhere = server.number("SELECT segment_next('t')");
    server.sql("CREATE TABLE t (id serial); TRUNCATE t RESTART IDENTITY");
    assert_eq!(server.sql("SELECT tag FROM idgen.columns"), "t");
    assert!(server.number("INSERT INTO t DEFAULT VALUES RETURNING id") > kept_elsewhere);
}

#[test]
fn a_default_that_names_a_tag_refuses_while_its_sequence_is_open() {
    // As a dump of 0.2.0 without labels leaves it.
    let copy = Server::start(&[LOCAL]);
    copy.sql("CREATE TABLE orders (id serial); ALTER TABLE orders ALTER id SET DEFAULT idgen.nextval('orders_id_seq', 'orders')");
    let drawn = copy.number("SELECT nextval('orders_id_seq') WHERE segment_create('orders')");
    copy.sql(copy.refusal(NEXT).says("is not adopted").remedy());
    assert!(copy.number(NEXT) > drawn);
}

#[test]
fn a_replicated_truncate_leaves_the_sequence_closed() {
    let (publisher, subscriber) = (adopted(Server::start(&[LOCAL, "wal_level = logical"])), local());
    publisher.sql("CREATE PUBLICATION p FOR TABLE orders");
    let source = conninfo(publisher.port);
    subscriber.sql(&format!("CREATE SUBSCRIPTION s CONNECTION '{source}' PUBLICATION p WITH (copy_data = false)"));
    subscriber.refusal(NEXT).says("is stale");
    subscriber.sql("SELECT idgen_resync()");
    let last = subscriber.number(NEXT);
    publisher.sql("TRUNCATE orders RESTART IDENTITY");
    subscriber.await_true("SELECT count(*) = 0 FROM orders");
    subscriber.assert_closed("orders_id_seq");
    assert_eq!(subscriber.number(NEXT), last + 1);
}

#[test]
fn creating_a_table_does_not_shrink_the_blocks_of_somebody_elses_tag() {
    let server = Server::local(&[]);
    let max_step = || server.number("SELECT max_step FROM idgen.segments WHERE tag = 't'");
    let before = max_step();
    server.sql("CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app");
    server.sql("SET ROLE app; CREATE TABLE tiny (id smallint DEFAULT segment_next('t'))");
    assert_eq!(max_step(), before);
    server.sql(server.log().split("An administrator can run ").nth(1).unwrap().lines().next().unwrap());
    assert_eq!(max_step(), 4);
}

#[test]
fn nobody_runs_a_statement_as_a_role_that_they_cannot_become() {
    let server = local();
    server.sql("CREATE ROLE keeper; CREATE ROLE deputy IN ROLE keeper; CREATE ROLE stranger");
    let run_by = |role: &str| format!("SET ROLE {role}; SELECT idgen.run_as_owner('keeper'::regrole, 'SELECT')");
    server.sql(&run_by("deputy"));
    server.refusal(&run_by("stranger")).says("42501");
    if crate::is_at_least(&server, 16) {
        server.sql("GRANT keeper TO stranger WITH INHERIT TRUE, SET FALSE");
        server.refusal(&run_by("stranger")).says("42501");
    }
}

#[test]
fn widening_runs_a_materialized_view_as_its_owner() {
    let server = local();
    server.sql(
        "CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app; GRANT SELECT ON orders TO app;
         SET ROLE app; CREATE MATERIALIZED VIEW who AS SELECT max(id), current_user AS name FROM orders",
    );
    server.sql("SELECT idgen.widen('orders', 'id')");
    assert_eq!(server.sql("SELECT * FROM who"), "10|app");
}

#[test]
fn rows_from_a_narrower_shard_do_not_use_the_tag_up() {
    let (narrow, wide) = (local(), local());
    wide.sql("DELETE FROM orders; SELECT idgen.widen('orders', 'id')");
    wide.restore(&narrow.dump(&["--data-only", "--table=orders"]), &[]);
    assert_eq!(wide.number(NEXT), 11);
}

#[test]
fn a_base_backup_does_not_get_round_its_refusal_by_reverting() {
    let source = local();
    let mut copy = source.backup(&[]);
    copy.boot();
    copy.refusal("SELECT idgen_revert_schema('public')").says("base backup");
}

#[test]
fn restarting_a_table_leaves_its_renamed_forerunner_alone() {
    let server = local();
    server.sql(
        "ALTER TABLE orders RENAME TO old; ALTER SEQUENCE orders_id_seq RENAME TO old_id_seq; DELETE FROM old;
         CREATE TABLE orders (id serial); TRUNCATE orders RESTART IDENTITY",
    );
    assert!(server.number("INSERT INTO old DEFAULT VALUES RETURNING id") > 10);
}

#[test]
fn a_nextval_that_waits_for_the_first_adoption_is_served() {
    let (server, mut adopter) = adopting();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(server.number("SELECT nextval('orders_id_seq')"), 1));
        server.await_true(IS_WAITING);
        adopter.sql("COMMIT");
    });
}

#[test]
fn setval_lowers_nothing_at_an_allocator() {
    let allocator = local();
    let drawn = Server::member(allocator.port, &[]).number("SELECT segment_next('orders')");
    allocator.sql("SELECT setval('orders_id_seq', 10)");
    assert_eq!(
        allocator
            .number(&format!("SELECT count(*) FROM generate_series(1, 5000) WHERE nextval('orders_id_seq') = {drawn}")),
        0
    );
}

#[test]
fn a_partition_shares_an_adopted_identity_while_it_is_attached() {
    let server = local();
    if !crate::is_at_least(&server, 17) {
        return;
    }
    server.sql(
        "CREATE TABLE events (id bigint GENERATED ALWAYS AS IDENTITY, day int) PARTITION BY LIST (day);
         CREATE TABLE plain (id bigint NOT NULL, day int);
         CREATE TABLE rival (id bigint GENERATED ALWAYS AS IDENTITY, day int);
         ALTER TABLE events ATTACH PARTITION plain FOR VALUES IN (1)",
    );
    let attach = "ALTER TABLE events ATTACH PARTITION rival FOR VALUES IN (2)";
    server.refusal(attach).says("contains an identity column");
    server.sql("ALTER TABLE rival ALTER id DROP IDENTITY");
    server.sql(attach);
    let insert = |(table, day)| server.number(&format!("INSERT INTO {table} (day) VALUES ({day}) RETURNING id"));
    assert_eq!([("events", 1), ("plain", 1), ("rival", 2)].map(insert), [1, 2, 3]);
    server.refusal("INSERT INTO plain VALUES (9, 1)").says("428C9");
    server.sql("ALTER TABLE IF EXISTS absent DETACH PARTITION plain");
    assert_eq!(insert(("plain", 1)), 4);
    server.sql("CREATE ROLE keeper; ALTER TABLE events OWNER TO keeper");
    server.sql("SET ROLE keeper; ALTER TABLE events DETACH PARTITION plain");
    server.sql("ALTER TABLE events DETACH PARTITION rival CONCURRENTLY");
    server.sql("DROP TABLE events");
    assert_eq!(server.number("INSERT INTO plain VALUES (9, 1) RETURNING id"), 9);
}

#[test]
fn a_databases_transaction_timeout_does_not_end_an_adoption() {
    let server = Server::start(&[LOCAL]);
    if !crate::is_at_least(&server, 17) {
        return;
    }
    server.sql("CREATE TABLE busy (id serial); CREATE TABLE quiet (id serial)");
    let (mut writer, mut admin) = (server.connect(), server.connect());
    server.sql("ALTER DATABASE postgres SET transaction_timeout = '1s'");
    writer.sql("BEGIN; INSERT INTO busy DEFAULT VALUES");
    let outcomes = "SELECT string_agg(outcome, ',' ORDER BY relation::text) FROM idgen_adopt_schema('public')";
    assert_eq!(admin.sql(outcomes), "skipped,adopted");
}
