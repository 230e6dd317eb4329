//! A clone of a shard that has kept production's settings.

use idgen_tests::{Ledger, Server};

const TABLES: &str =
    "CREATE TABLE orders (id serial PRIMARY KEY); CREATE TABLE events (id bigint DEFAULT segment_next('t'));
                      SELECT idgen_adopt_schema('public')";

/// An allocator, a shard that it knows the columns of, and a running clone of that.
fn cloned(settings: &[&str]) -> [Server; 3] {
    let allocator = Server::local(&[]);
    let shard = Server::member(allocator.port, settings);
    shard.sql(TABLES);
    shard.sql("INSERT INTO orders SELECT FROM generate_series(1, 300000)");
    allocator.await_true("SELECT count(*) = 2 FROM idgen.uses");
    shard.await_true(&format!("({}) >= 300000", Server::held("orders")));
    let mut clone = shard.backup(&[]);
    clone.boot();
    [allocator, shard, clone]
}

#[test]
fn it_can_neither_use_up_nor_drop_nor_resize_a_tag_and_the_allocator_can() {
    let [allocator, shard, clone] = cloned(&[]);
    let highest = "SELECT max_id FROM idgen.segment_status WHERE tag = 'orders'";
    let before = allocator.number(highest);
    clone.sql("INSERT INTO orders SELECT FROM generate_series(1, 10)");
    clone.await_true(&format!("({}) > 0", Server::held("orders")));
    assert!(allocator.number(highest) <= before + 5000, "it takes a few blocks, and no day of production's use");

    clone.sql("DROP TABLE events");
    let deeds = [
        "SELECT setval('orders_id_seq', 2147483640)",
        "ALTER SEQUENCE orders_id_seq RESTART 20000000",
        "SELECT segment_advance('t', 1::bigint << 60)",
        "SELECT segment_alter('orders', 1, 1)",
        "SELECT segment_alter('orders', 1000000000, 1000000000)",
        "SELECT segment_alter('t', max_step => 1000)",
        "SELECT segment_drop('t')",
    ];
    let refusals = deeds.map(|deed| clone.refusal(deed).says("42501").says("a member may not"));
    assert!(shard.number("INSERT INTO orders DEFAULT VALUES RETURNING id") < 1_000_000);
    assert_eq!(allocator.sql("SELECT step, max_step FROM idgen.segments ORDER BY tag"), "1000|10000\n1000|1000000");
    refusals.iter().for_each(|refusal| drop(allocator.sql(refusal.remedy())));
    assert_eq!(allocator.sql("SELECT tag, max_id FROM idgen.segment_status"), "orders|2147483640");
}

#[test]
fn a_member_moves_a_tag_past_its_own_keys_and_drops_one_that_no_other_uses() {
    let [allocator, shard, clone] = cloned(&[]);
    shard.sql("INSERT INTO orders VALUES (1000000000); SELECT setval('orders_id_seq', 1000000100)");
    assert!(shard.number("INSERT INTO orders DEFAULT VALUES RETURNING id") > 1_000_000_100);
    allocator.await_true("SELECT count(*) = 2 FROM idgen.uses WHERE tag = 't'");
    [&shard, &clone].into_iter().for_each(|server| drop(server.sql("DROP TABLE events")));
    shard.await_true("segment_drop('t') IS NOT NULL");
}

#[test]
fn the_allocators_own_columns_count_too() {
    let allocator = Server::local(&[]);
    allocator.add_database("second");
    allocator.sql("CREATE TABLE events (id bigint DEFAULT segment_next('t'))");
    let member = Server::member(allocator.port, &[]);
    member.sql("SELECT segment_create('other')");
    allocator.connect_to("second").sql("CREATE TABLE events (id bigint DEFAULT segment_next('other'))");
    allocator.await_true("SELECT count(*) = 2 FROM idgen.uses");
    for tag in ["t", "other"] {
        member.refusal(&format!("SELECT segment_drop('{tag}')")).says("42501");
    }
}

#[test]
fn a_pinned_shard_that_restarts_wins_its_number_back() {
    let ([_allocator, mut shard, clone], ledger) =
        (cloned(&["idgen.node_id = 7", "idgen.grant_timeout = 2s"]), Ledger::default());
    ledger.draw(&shard, 100);
    clone.refusal("SELECT snowflake_next()").says("55006");
    shard.stop();
    clone.await_value("SELECT snowflake_next()");
    ledger.draw(&clone, 100);
    shard.configure(&["idgen.grant_timeout = 1min"]);
    shard.boot();
    ledger.draw(&shard, 100);
    clone.await_true("idgen_status()->>'waiting_for' LIKE 'node number 7 is held%'");
    ledger.check();
}
