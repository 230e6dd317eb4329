//! Moves by a schema-only dump and logical replication, which bring rows without their counters.

use idgen_tests::server::{LOCAL, conninfo, pointing_at};
use idgen_tests::{Ledger, Operator, Server};

const SETTINGS: [&str; 3] =
    ["wal_level = logical", "idgen.grant_timeout = 2s", "max_sync_workers_per_subscription = 3"];
const ADOPTED: &str = "CREATE TABLE orders (id serial PRIMARY KEY); SELECT idgen_adopt_schema('public')";
const DEFAULT: &str = "CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT segment_next('t'))";
const PUBLIC: &str = "TABLES IN SCHEMA public";
const ALL: &str = "ALL TABLES";
const ROWS: usize = 3000;

fn subscribe(subscriber: &Server, publisher: &Server, tables: &str, copy_data: bool) {
    publisher.sql(&format!("CREATE PUBLICATION moving FOR {tables}"));
    subscriber.sql(&format!(
        "CREATE SUBSCRIPTION moving CONNECTION '{}' PUBLICATION moving WITH (copy_data = {copy_data})",
        conninfo(publisher.port)
    ));
    subscriber.await_true("SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel");
}

/// Once the last row has arrived.
fn unsubscribe(subscriber: &Server, publisher: &Server) {
    let count = "SELECT count(*) FROM orders";
    subscriber.await_true(&format!("({count}) = {}", publisher.sql(count)));
    subscriber.sql("DROP SUBSCRIPTION moving");
    publisher.sql("DROP PUBLICATION moving");
}

fn replica_of(source: &Server, tables: &str) -> Server {
    let replica = Server::from_dump(&source.dump(&["--schema-only"]), &[&SETTINGS[..], &[LOCAL]].concat());
    subscribe(&replica, source, tables, true);
    replica
}

fn move_an_allocator(table: &str, tables: &str) {
    let (mut source, ledger) = (Server::local(&SETTINGS), Ledger::default());
    let member = Server::member(source.port, &SETTINGS);
    let operator = Operator { allocator: &source, gone: &[], ledger: &ledger };
    for shard in [&source, &member] {
        shard.sql(table);
        operator.insert(&mut shard.connect(), ROWS);
    }
    let replica = replica_of(&source, tables);
    operator.insert(&mut member.connect(), ROWS);
    member.await_memory();
    unsubscribe(&replica, &source);
    source.stop();

    // The application arrives before the member, and may be refused until then.
    let insert = || ledger.try_insert(&mut replica.connect(), 10 * ROWS);
    let early = insert().or_else(|refusal| match refusal.statement() {
        // Any other hint is for a server that the fleet will not follow.
        Some(create) if refusal.0.starts_with("42704") => replica.connect().try_sql(create).and_then(|_| insert()),
        _ => Err(refusal),
    });
    assert!(!early.as_ref().is_err_and(|refusal| refusal.0.starts_with("23505")), "{early:?}");
    member.reload(&[&pointing_at(replica.port)]);
    let operator = Operator { allocator: &replica, gone: &[], ledger: &ledger };
    // More than the member holds.
    operator.insert(&mut member.connect(), 20 * ROWS);
    operator.insert(&mut replica.connect(), ROWS);
    ledger.check();
}

#[test]
fn an_allocator_with_an_adopted_column_is_moved_by_a_publication_of_its_schema() {
    move_an_allocator(ADOPTED, PUBLIC);
}

#[test]
fn an_allocator_with_an_adopted_column_is_moved_by_a_publication_of_all_tables() {
    move_an_allocator(ADOPTED, ALL);
}

#[test]
fn an_allocator_with_a_default_is_moved_by_a_publication_of_its_schema() {
    move_an_allocator(DEFAULT, PUBLIC);
}

#[test]
fn an_allocator_with_a_default_is_moved_by_a_publication_of_all_tables() {
    move_an_allocator(DEFAULT, ALL);
}

fn move_and_roll_back(table: &str, tables: &str) {
    let (old, ledger) = (Server::local(&SETTINGS), Ledger::default());
    let insert = |server: &Server, count| {
        Operator { allocator: server, gone: &[], ledger: &ledger }.insert(&mut server.connect(), count)
    };
    old.sql(table);
    insert(&old, ROWS);
    let new = replica_of(&old, tables);
    insert(&old, ROWS);
    unsubscribe(&new, &old);
    subscribe(&old, &new, tables, false);
    insert(&new, 10 * ROWS);
    unsubscribe(&old, &new);
    insert(&old, 10 * ROWS);
    ledger.check();
}

#[test]
fn an_adopted_column_is_moved_and_rolled_back_by_publications_of_its_schema() {
    move_and_roll_back(ADOPTED, PUBLIC);
}

#[test]
fn an_adopted_column_is_moved_and_rolled_back_by_publications_of_all_tables() {
    move_and_roll_back(ADOPTED, ALL);
}

#[test]
fn a_default_is_moved_and_rolled_back_by_publications_of_its_schema() {
    move_and_roll_back(DEFAULT, PUBLIC);
}

#[test]
fn a_default_is_moved_and_rolled_back_by_publications_of_all_tables() {
    move_and_roll_back(DEFAULT, ALL);
}

#[test]
fn a_subscriber_does_not_issue_under_the_node_number_of_its_running_publisher() {
    let publisher = Server::local(&SETTINGS);
    publisher.sql("CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next())");
    let insert = "INSERT INTO orders DEFAULT VALUES RETURNING snowflake_node(id)";
    let node = publisher.sql(insert);
    match replica_of(&publisher, PUBLIC).connect().try_sql(insert) {
        Ok(own) => assert_ne!(own, node, "both issue under one node number"),
        Err(refusal) => assert!(refusal.statement().is_some(), "{refusal:?}"),
    }
}

#[test]
fn a_subscription_suspends_only_the_tags_of_the_columns_that_it_brings() {
    let (publisher, subscriber) = (Server::local(&SETTINGS), Server::local(&SETTINGS));
    publisher.sql(&format!("{DEFAULT}; INSERT INTO orders SELECT FROM generate_series(1, {ROWS})"));
    subscriber.sql(&format!(
        "{DEFAULT}; SELECT segment_create('own'), segment_create('arrival'), segment_next('t'), segment_next('t', 'acme');
         ALTER TABLE orders ADD arrival bigint UNIQUE DEFAULT segment_next('arrival')"
    ));
    subscribe(&subscriber, &publisher, PUBLIC, true);
    assert_eq!(subscriber.sql("SELECT count(arrival), segment_next('own') FROM orders"), format!("{ROWS}|1"));
    subscriber.sql("SELECT snowflake_next(), segment_next('arrival')");
    unsubscribe(&subscriber, &publisher);
    subscriber.refusal("SELECT segment_next('t')").says("is stale");
    subscriber.refusal("SELECT segment_next('t', 'acme')").says("is stale");
    subscriber.sql("SELECT idgen_resync()");
    assert_eq!(subscriber.number("SELECT segment_next('t')"), ROWS as i64 + 1);
}
