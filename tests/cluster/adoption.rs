//! Adopted schemas beside writers, through dumps and upgrades, and across a fleet.

use idgen_tests::sandbox::{PASSWORD, bindir, run};
use idgen_tests::server::{LOCAL, pointing_at};
use idgen_tests::{Server, Session, until};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const TABLES: usize = 27;
const ADOPT: &str = "SELECT outcome, count(*) FROM idgen_adopt_schema('public') GROUP BY 1 ORDER BY 1";
const APP: &str = "
    CREATE TABLE orders (id serial PRIMARY KEY, number bigint GENERATED ALWAYS AS IDENTITY UNIQUE);
    CREATE SEQUENCE loose INCREMENT 10;
    CREATE TABLE seen (value bigint PRIMARY KEY)";
const WRITE: &str = "
    INSERT INTO orders SELECT FROM generate_series(1, 1500);
    INSERT INTO orders (id) VALUES (nextval('orders_id_seq'));
    INSERT INTO seen SELECT nextval('loose') FROM generate_series(1, 200)";

fn adopted() -> Server {
    let server = Server::start(&[LOCAL]);
    server.sql(&format!("{APP}; {WRITE}"));
    assert_eq!(server.sql(ADOPT), "adopted|3");
    server.sql(WRITE);
    server
}

/// Transactions that touch two tables in any order, and a bare prepared `nextval`. None may fail.
fn beside_writers(server: &Server, work: impl FnOnce(&dyn Fn())) {
    for n in 0..TABLES {
        let key = ["serial", "bigint GENERATED ALWAYS AS IDENTITY"][n % 2];
        server.sql(&format!("CREATE TABLE t{n} (id {key} PRIMARY KEY)"));
    }
    let (stop, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        let write = || {
            let mut session = server.connect();
            let next = session.0.prepare("SELECT nextval($1::text)").unwrap();
            while !stop.load(Relaxed) {
                let [a, b, c] = [(); 3].map(|()| rand::random_range(0..TABLES));
                let id: i64 = session.0.query_one(&next, &[&format!("t{c}_id_seq")]).unwrap().get(0);
                session.sql(&format!(
                    "INSERT INTO t{a} DEFAULT VALUES; SELECT pg_sleep(0.002); INSERT INTO t{b} DEFAULT VALUES;
                     INSERT INTO t{c} OVERRIDING SYSTEM VALUE VALUES ({id})"
                ));
                rounds.fetch_add(1, Relaxed);
            }
        };
        let writers = [scope.spawn(write), scope.spawn(write)];
        let progress = || {
            let before = rounds.load(Relaxed);
            until("the writers go on", || {
                rounds.load(Relaxed) > before + 100 || writers.iter().any(|writer| writer.is_finished())
            });
        };
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (progress(), work(&progress), progress())));
        stop.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn writers_see_no_error_while_a_schema_is_adopted_and_reverted() {
    let server = Server::start(&[LOCAL]);
    beside_writers(&server, |progress| {
        assert_eq!(server.sql(ADOPT), format!("adopted|{TABLES}"));
        progress();
        assert_eq!(server.sql("SELECT DISTINCT outcome FROM idgen_revert_schema('public')"), "reverted");
        progress();
        server.sql("DROP EXTENSION idgen");
    });
}

#[test]
fn writers_see_no_deadlock_when_one_transaction_adopts_every_column() {
    let server = Server::start(&[LOCAL]);
    beside_writers(&server, |_| {
        let all = format!(
            "SELECT count(idgen_adopt(('t' || n)::regclass, 'id', 'segment')) FROM generate_series(0, {TABLES} - 1) n"
        );
        if let Err(refusal) = server.connect().try_sql(&all) {
            refusal.says("55P03").says("idgen_adopt_schema");
        }
        server.sql(ADOPT);
        assert_eq!(server.sql("SELECT DISTINCT generator FROM idgen.columns"), "segment");
    });
}

#[test]
fn a_locked_table_is_skipped_and_an_interrupted_run_goes_on() {
    let server = Server::start(&[LOCAL]);
    server.sql("CREATE TABLE a (id serial); CREATE TABLE b (id serial); CREATE TABLE c (id serial)");
    let mut writer = server.connect();
    writer.sql("BEGIN; DELETE FROM b");
    std::thread::scope(|scope| {
        let adopter = scope.spawn(|| server.refusal(ADOPT).says("57014"));
        server.await_true("SELECT generator = 'segment' FROM idgen.columns WHERE relation = 'a'::regclass");
        // The table that it is waiting for stays open to writers.
        server.sql("SET lock_timeout = '2s'; INSERT INTO b DEFAULT VALUES");
        server.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SELECT outcome%'");
        adopter.join().unwrap();
    });
    server.await_true("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'idgen adopter'");
    assert_eq!(server.sql(ADOPT), "adopted|1\nalready adopted|1\nskipped|1");
    writer.sql("COMMIT");
    assert_eq!(server.sql(&format!("BEGIN; {ADOPT}; ROLLBACK")), "adopted|1\nalready adopted|2");
    assert_eq!(server.sql(ADOPT), "adopted|1\nalready adopted|2");
}

#[test]
fn an_adoption_survives_a_dump_of_any_format_and_pg_upgrade() {
    let mut source = adopted();
    let mut copies =
        vec![Server::from_dump(&source.dump(&[]), &[LOCAL]), Server::from_dump(&source.dump(&["--inserts"]), &[LOCAL])];
    copies[0].restore(&source.dump(&[]), &["--clean", "--if-exists", "--jobs=2"]);
    source.stop();
    copies.push(source.pg_upgrade(&[LOCAL]));
    for copy in &mut copies {
        copy.boot();
        copy.sql(&format!("{WRITE}; CREATE TABLE later (id serial)"));
        assert_eq!(copy.sql("SELECT DISTINCT generator FROM idgen.columns"), "segment");
        assert_eq!(copy.sql("SELECT last_value = (SELECT max(id) FROM orders) FROM orders_id_seq"), "t");
        ["orders_id_seq", "orders_number_seq", "loose"].iter().for_each(|sequence| copy.assert_closed(sequence));
        copy.refusal("INSERT INTO orders (number) VALUES (1)").says("428C9");
    }
}

#[test]
fn every_partial_dump_is_safe_if_its_hints_are_followed() {
    let source = adopted();
    source.sql(
        "SELECT segment_create('direct'), segment_create('p'), opaque_create('k');
         CREATE TABLE direct (id bigint PRIMARY KEY DEFAULT segment_next('direct'), code text UNIQUE DEFAULT 'ord_' || base62_encode(segment_next('p')));
         CREATE TABLE links (code text PRIMARY KEY DEFAULT opaque_encode('k', segment_next('direct')));
         INSERT INTO direct SELECT FROM generate_series(1, 1000); INSERT INTO links SELECT FROM generate_series(1, 1000)",
    );
    let (highest, secret) =
        (source.sql("SELECT max(value) + 9 FROM seen"), source.sql("SELECT secret FROM idgen.keys"));
    let tables = ["--table=orders", "--table=direct", "--table=links", "--table=seen", "--table=loose"];
    for options in [&tables[..], &["--schema=public"], &["--schema=public", "--no-security-labels"]] {
        let copy = Server::start(&[LOCAL]);
        // Only the schema public, which is there already, may fail.
        drop(copy.client("pg_restore").arg("--dbname=postgres").arg(source.dump(options)).output());
        copy.refusal("SELECT opaque_create('k')").says("already holds codes");
        copy.sql(&format!("SELECT opaque_create('k', 11, '{secret}')"));
        let mut statements = vec![
            "INSERT INTO direct SELECT FROM generate_series(1, 1000)",
            "INSERT INTO links SELECT FROM generate_series(1, 1000)",
        ];
        statements.push(if options.contains(&"--no-security-labels") {
            "INSERT INTO orders SELECT FROM generate_series(1, 1500)"
        } else {
            WRITE
        });
        for statement in statements {
            let mut refusals = (0..5).map_while(|_| copy.connect().try_sql(statement).err());
            refusals
                .by_ref()
                .take(4)
                .for_each(|refusal| drop(copy.sql(&refusal.remedy().replace("N + 1", &format!("{highest} + 1")))));
            assert!(refusals.next().is_none());
        }
    }
}

#[test]
fn a_dump_of_the_schema_and_then_of_one_tables_rows_goes_on_above_them() {
    let source = adopted();
    let copy = Server::from_dump(&source.dump(&["--schema-only"]), &[LOCAL]);
    assert_eq!(copy.number("BEGIN; SELECT nextval('orders_id_seq'); ROLLBACK"), 1);
    assert!(copy.number("SELECT nextval('orders_id_seq')") > 1);
    copy.restore(&source.dump(&["--data-only", "--table=orders"]), &[]);
    copy.sql("INSERT INTO orders SELECT FROM generate_series(1, 5000)");
}

#[test]
fn copies_of_a_template_adopt_for_an_ordinary_owner() {
    let server = Server::start(&[LOCAL]);
    server.connect_to("template1").sql("CREATE EXTENSION idgen; SELECT idgen_adopt_schema('public')");
    server.sql(&format!("CREATE ROLE app LOGIN CREATEDB PASSWORD '{}'", *PASSWORD));
    Session::open(server.port, "postgres", "app").unwrap().sql("CREATE DATABASE shop");
    let mut app = Session::open(server.port, "shop", "app").unwrap();
    app.sql(&format!("{APP}; {WRITE}"));
    assert_eq!(app.sql("SELECT DISTINCT generator FROM idgen.columns"), "segment");
    assert_eq!(app.number("TRUNCATE orders RESTART IDENTITY; INSERT INTO orders DEFAULT VALUES RETURNING id"), 1);
}

#[test]
fn a_fleet_repeats_nothing_through_migrations_and_restarts_and_reverts_only_once_it_is_gone() {
    let first = adopted();
    let (schema, mut shards) = (first.dump(&["--schema-only"]), Vec::new());
    shards.push(Server::from_dump(&schema, &[&pointing_at(first.port)]));
    // This one is built by the migrations, and adopted afterwards.
    shards.push(Server::member(first.port, &[]));
    shards[1].sql(APP);
    assert_eq!(shards[1].sql("SELECT DISTINCT generator FROM idgen.columns"), "sequence");
    shards[1].sql(ADOPT);
    let mut seen = vec![first.sql("SELECT id FROM orders")];
    for server in shards.iter().chain([&first]) {
        server.sql("TRUNCATE orders RESTART IDENTITY; SELECT setval('loose', 1); ALTER SEQUENCE orders_id_seq RESTART");
        server.sql(&format!(
            "{WRITE}; CREATE TABLE later (id serial); INSERT INTO later DEFAULT VALUES; ALTER TABLE seen ADD id serial"
        ));
        seen.push(server.sql("SELECT id FROM orders UNION ALL SELECT -id FROM later"));
        seen.push(server.sql("SELECT 'seen ' || id FROM seen UNION ALL SELECT 'loose ' || value FROM seen"));
        server.refusal("SELECT idgen_revert_schema('public')").says("would repeat the IDs");
    }
    let all: Vec<_> = seen.iter().flat_map(|rows| rows.lines()).collect();
    assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), all.len());
    assert!(shards[0].sql("SELECT min(used) > 0 FROM idgen.columns") == "t");

    let highest = shards[1].number("SELECT max(id) FROM orders");
    drop(shards);
    until("the members are retired", || {
        let Err(refusal) = first.connect().try_sql("SELECT idgen_revert_schema('public')") else { return true };
        (first.sql(refusal.remedy()), false).1
    });
    assert!(first.number("DROP EXTENSION idgen; INSERT INTO orders DEFAULT VALUES RETURNING id") > highest);
}

#[test]
fn a_tag_is_not_lowered_under_another_transactions_keys() {
    let server = adopted();
    server.sql("TRUNCATE orders");
    let mut other = server.connect();
    let held = other.number("BEGIN; INSERT INTO orders DEFAULT VALUES RETURNING id");
    assert!(server.number("SELECT nextval('orders_id_seq') WHERE setval('orders_id_seq', 1) = 1") > held);
}

#[test]
fn a_dump_restores_without_the_preload() {
    let (source, mut copy) = (adopted(), Server::create(&bindir(), &["shared_preload_libraries = ''"]));
    copy.boot();
    copy.sql("CREATE EXTENSION idgen");
    run(copy
        .client("pg_restore")
        .env("PGOPTIONS", "-c session_preload_libraries=idgen")
        .args(["--exit-on-error", "--dbname=postgres"])
        .arg(source.dump(&[])));
    copy.refusal("SELECT nextval('loose')").says("reached maximum value");
    copy.configure(&[LOCAL, "shared_preload_libraries = 'idgen'"]);
    copy.restart();
    copy.sql(WRITE);
}
