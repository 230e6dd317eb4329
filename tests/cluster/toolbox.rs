//! What pg_regress cannot show of UUIDs, ULIDs, opaque codes and adoption.

use idgen_tests::sandbox::has_extension;
use idgen_tests::server::{FAKE_CLOCK, LOCAL, conninfo};
use idgen_tests::{Server, until};
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn uuids_and_ulids_rise_across_connections_when_the_clock_steps_back() {
    let server = Server::start(&[FAKE_CLOCK]);
    let mut rows = Vec::new();
    for step in 0..40 {
        server.set_clock(&format!("-{}", step / 10 * 600));
        let row = server.sql("SELECT uuid7_next(), ulid_next()");
        rows.push(row.split_once('|').map(|(uuid, ulid)| (uuid.to_owned(), ulid.to_owned())).unwrap());
    }
    assert!(rows.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1));
    // Each came from a new fork of the postmaster, which has used the generator itself.
    assert_eq!(rows[10..].iter().map(|(uuid, _)| &uuid[24..]).collect::<HashSet<_>>().len(), 30);
}

#[test]
fn a_fleet_and_its_standbys_give_one_code_and_log_no_secret() {
    let allocator = Server::local(&[]);
    let [a, b] = [(); 2].map(|()| Server::member(allocator.port, &[]));
    a.sql("SELECT opaque_create('link', 7)");
    b.refusal("SELECT opaque_create('link')").says("42710");
    let standby = b.standby(b.port, &[]);
    let encode = "SELECT opaque_encode('link', 42)";
    assert_eq!([&a, &b, &standby].map(|server| server.sql(encode)), [(); 3].map(|()| allocator.sql(encode)));
    let secret = allocator.sql("SELECT encode(secret, 'hex') FROM idgen.keys");
    assert!([&allocator, &a, &b].iter().all(|server| !server.log().contains(&secret)));

    let latecomer = Server::start(&[LOCAL]);
    latecomer.sql("SELECT opaque_create('link', 7)");
    latecomer.reload(&[&format!("idgen.allocator = '{}'", conninfo(allocator.port))]);
    latecomer.refusal(encode).says("differs from the allocator's");
}

#[test]
fn adoption_is_safe_beside_writers() {
    let server = Server::start(&[LOCAL]);
    for generator in ["segment", "snowflake"] {
        server.sql(&format!("CREATE TABLE {generator} (id bigserial PRIMARY KEY)"));
        let (stop, count) = (AtomicBool::new(false), format!("SELECT count(*) FROM {generator}"));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let mut session = server.connect();
                    let insert = session
                        .0
                        .prepare(&format!("INSERT INTO {generator} SELECT FROM generate_series(1, 20)"))
                        .unwrap();
                    while !stop.load(Relaxed) {
                        session.0.execute(&insert, &[]).unwrap();
                    }
                });
            }
            until("rows arrive", || server.number(&count) > 1000);
            server.sql(&format!("SELECT idgen_adopt('{generator}', 'id', '{generator}')"));
            let before = server.number(&count);
            until("more rows arrive", || server.number(&count) > before + 1000);
            stop.store(true, Relaxed);
        });
        assert_eq!(
            server.sql(&format!("SELECT generator FROM idgen.columns WHERE relation = '{generator}'::regclass")),
            generator
        );
    }
}

#[test]
fn several_shards_adopt_one_tag() {
    let allocator = Server::start(&[LOCAL]);
    let shards = [(); 2].map(|()| Server::member(allocator.port, &[]));
    for (shard, rows) in shards.iter().zip([300, 7000]) {
        shard.sql(&format!(
            "CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders SELECT FROM generate_series(1, {rows})"
        ));
        shard.sql("SELECT idgen_adopt('orders', 'id', 'segment')");
    }
    // The first shard's reserve is cut within a second of the second's adoption.
    shards[0].await_memory();
    let [first, second] = shards.each_ref().map(|shard| shard.number("INSERT INTO orders DEFAULT VALUES RETURNING id"));
    assert!(first != second && first.min(second) > 7000 && first.max(second) < 12_000, "{first}, {second}");
}

#[test]
fn a_pgedge_column_is_adopted_once_the_epoch_matches() {
    if !has_extension("snowflake") {
        return crate::skipped("pgEdge snowflake is not installed");
    }
    let mut server = Server::start(&[LOCAL, "snowflake.node = 3"]);
    server.sql(
        "CREATE EXTENSION snowflake; CREATE SEQUENCE s;
         CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake.nextval('s'));
         INSERT INTO orders SELECT FROM generate_series(1, 50000)",
    );
    let adopt = "SELECT idgen_adopt('orders', 'id', 'snowflake')";
    server.refusal(adopt).says("ALTER SYSTEM SET idgen.epoch = '2023-01-01';");
    server.sql("ALTER SYSTEM SET idgen.epoch = '2023-01-01'");
    server.restart();
    server.sql(adopt);
    assert_eq!(server.sql("INSERT INTO orders DEFAULT VALUES RETURNING id > (SELECT max(id) FROM orders)"), "t");
}
