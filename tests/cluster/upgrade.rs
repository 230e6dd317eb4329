//! From the real 0.1.0: its library, built from its commit, writes the data folders and dumps.

use idgen_tests::ledger::BOTH;
use idgen_tests::sandbox::{PASSWORD, bindir, run};
use idgen_tests::server::{FAKE_CLOCK, LOCAL, pointing_at};
use idgen_tests::{Ledger, Link, Proxy, Server};

pub const NEW_LIBRARY: &str = "dynamic_library_path = '$libdir'";
const FACTS: &str =
    "SELECT opaque_encode('k', 1), (SELECT array_agg((tag, step, max_step) ORDER BY tag) FROM idgen.segments)";

fn old(settings: &[&str]) -> Option<Server> {
    Server::released("0.1.0", &[&[FAKE_CLOCK], settings].concat()).or_else(|| {
        crate::skipped("this checkout lacks the commit of 0.1.0");
        None
    })
}

pub fn add_roles(server: &Server) {
    server.sql(&format!("CREATE ROLE app; CREATE ROLE backup LOGIN PASSWORD '{}'", *PASSWORD));
}

/// A single server with something of every kind.
fn used() -> Option<(Server, Ledger)> {
    let (server, ledger) = (old(&[LOCAL])?, Ledger::default());
    add_roles(&server);
    server.sql(
        "SELECT segment_create('t'), segment_create('it''s 订单', 40, 7, 9), segment_create('stale'), opaque_create('k');
         SELECT count(segment_create('many_' || n, n)) FROM generate_series(1, 450) n;
         SELECT setval('idgen.' || idgen.counter_name('stale'), 500, false);
         GRANT EXECUTE ON FUNCTION segment_create, opaque_create, opaque_encode, idgen.serve, idgen.tags_json TO app;
         GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA idgen TO backup;
         GRANT SELECT ON idgen.segment_status TO app;
         GRANT SELECT ON ALL TABLES IN SCHEMA idgen TO backup; GRANT SELECT ON ALL SEQUENCES IN SCHEMA idgen TO backup",
    );
    ledger.draw(&server, 5000);
    Some((server, ledger))
}

pub fn restart_on_the_new_library(server: &mut Server) {
    server.configure(&[NEW_LIBRARY]);
    server.restart();
}

pub fn update(server: &Server) {
    // A generator would wait for it.
    server.sql(
        idgen_tests::Refusal(server.sql("SELECT idgen_status()->>'waiting_for'"))
            .says("older than its library")
            .remedy(),
    );
}

fn assert_whole(server: &Server, facts: &str, ledger: &Ledger, port: u16) {
    assert_eq!(server.sql(FACTS), facts);
    assert_eq!(server.sql("SELECT max_id FROM idgen.segment_status WHERE tag = 'many_449'"), "448");
    assert_eq!(server.sql("SELECT segment_next('it''s 订单'), segment_next('many_450')"), "40|450");
    server.refusal("SELECT segment_next('stale')").says("is stale");
    ledger.draw_as(port, &mut server.connect(), 5000);
    ledger.check();
    server.sql("SET ROLE app; SELECT segment_create('new'), opaque_create('new'), opaque_encode('k', 1), count(*) FROM idgen.segment_status");
}

#[test]
fn its_data_folder_opens_whole_with_the_clock_set_back() {
    let Some((mut server, ledger)) = used() else { return };
    let facts = server.sql(FACTS);
    server.set_clock("-3600");
    restart_on_the_new_library(&mut server);
    assert_eq!(server.sql("SELECT base62_encode(62), length(ulid_next())"), "10|26");
    for call in ["segment_next('t')", "opaque_encode('k', 1)", "snowflake_time(1)"] {
        server.refusal(&format!("SELECT {call}")).says("ALTER EXTENSION idgen UPDATE");
    }
    server.refusal("ALTER EXTENSION idgen UPDATE; SELECT segment_next('t')").says("Commit first");
    update(&server);
    assert_whole(&server, &facts, &ledger, server.port);
    server.await_true("SELECT count(*) = 0 FROM pg_class WHERE relname LIKE 'counter\\_%'");
    let dump = run(server.client("pg_dump").arg("--username=backup"));
    assert!(dump.contains("GRANT SELECT ON TABLE idgen.counters TO backup"));
}

#[test]
fn its_dump_opens_whole_with_the_clock_set_back_and_so_does_a_dump_of_that() {
    let Some((source, _)) = used() else { return };
    let (facts, mut dump) = (source.sql(FACTS), source.dump(&[]));
    let highest = source.sql("SELECT snowflake_next(), segment_next('t')");
    let mut copies = Vec::new();
    for options in ["--jobs=2", "--single-transaction"] {
        let (mut copy, ledger) = (Server::create(&bindir(), &[LOCAL, FAKE_CLOCK]), Ledger::default());
        copy.set_clock("-3600");
        copy.boot();
        add_roles(&copy);
        copy.restore(&dump, &[options]);
        dump = copy.dump(&[]);
        for (generator, id) in BOTH.into_iter().zip(highest.split('|')) {
            ledger.record(generator, 0, std::time::Instant::now(), vec![id.parse().unwrap()]);
        }
        assert_whole(&copy, &facts, &ledger, 0);
        copies.push(copy);
    }
    copies[0].sql("DROP EXTENSION idgen");
    copies[1].restart();
    copies[1].await_true("SELECT count(*) = 0 FROM pg_class WHERE relname LIKE 'counter\\_%'");
}

#[test]
fn its_data_folder_goes_through_pg_upgrade_before_the_update() {
    let Some((mut server, ledger)) = used() else { return };
    let facts = server.sql(FACTS);
    server.stop();
    let mut new = server.pg_upgrade(&[LOCAL, FAKE_CLOCK]);
    new.set_clock("-3600");
    new.boot();
    update(&new);
    assert_whole(&new, &facts, &ledger, server.port);
}

#[test]
fn the_update_closes_the_sequence_of_a_column_that_was_adopted() {
    let Some(mut server) = old(&[LOCAL]) else { return };
    server.sql(
        "CREATE TABLE orders (id serial PRIMARY KEY); CREATE TABLE notes (id integer PRIMARY KEY DEFAULT nextval('orders_id_seq'));
         SELECT idgen_adopt('orders', 'id', 'segment'); INSERT INTO notes SELECT FROM generate_series(1, 5000)",
    );
    let restored = Server::from_dump(&server.dump(&[]), &[LOCAL]);
    restored.sql("SELECT idgen_adopt_schema('public')");
    restart_on_the_new_library(&mut server);
    update(&server);
    for server in [server, restored] {
        assert_eq!(
            server
                .sql("INSERT INTO notes DEFAULT VALUES RETURNING id, nextval('orders_id_seq'), segment_next('orders')"),
            "5001|5002|5003"
        );
        server.sql("SELECT idgen_revert_schema('public')");
        assert!(server.number("DROP EXTENSION idgen; INSERT INTO orders DEFAULT VALUES RETURNING id") > 5003);
    }
}

#[test]
fn a_standby_that_is_upgraded_and_then_promoted_still_skips() {
    let Some((mut primary, ledger)) = used() else { return };
    let link = Proxy::to(primary.port);
    let standby = primary.standby(link.port, &[NEW_LIBRARY]);
    standby.catch_up_with(&primary);
    link.set(Link::Cut);
    primary.set_clock("+30");
    ledger.draw(&primary, 50_000);
    primary.crash();
    standby.promote();
    update(&standby);
    ledger.draw_as(primary.port, &mut standby.connect(), 50_000);
    ledger.check();
}

#[test]
fn its_fleet_upgrades_by_itself_and_can_then_be_restored() {
    let Some(mut allocator) = old(&[LOCAL]) else { return };
    let (link, ledger) = (Proxy::to(allocator.port), Ledger::default());
    allocator.sql("SELECT segment_create('t'), segment_create('dropped'), opaque_create('k')");
    let mut members = ["", "idgen.node_id = 7"].map(|pin| old(&[&pointing_at(link.port), pin]).unwrap());
    [&allocator, &members[0], &members[1]].into_iter().for_each(|server| ledger.draw(server, 5000));
    let dropped = members[0].number("SELECT segment_next('dropped')");
    let code = members[0].sql("SELECT segment_drop('dropped'); SELECT opaque_encode('k', 1)");
    let leases = "SELECT node, pinned, holder FROM idgen.nodes ORDER BY node";
    let before = allocator.sql(leases);

    restart_on_the_new_library(&mut allocator);
    update(&allocator);
    assert_eq!(allocator.sql(leases), before);
    members[0].await_true("idgen_status()->'allocator'->>'last_error' LIKE '%protocol%'");
    ledger.try_draw(&mut members[0].connect(), members[0].port, BOTH[0], 100).unwrap();
    for member in &mut members {
        member.set_clock("-60");
        restart_on_the_new_library(member);
        update(member);
        ledger.draw(member, 5000);
    }
    assert_eq!(members[1].sql("SELECT opaque_encode('k', 1)"), code.trim());
    assert!(members[1].number("SELECT segment_next('dropped') WHERE segment_create('dropped')") > dropped);
    assert_eq!(allocator.sql("SELECT count(*), snowflake_node(snowflake_next()) FROM idgen.members"), "2|0");

    let mut backup = allocator.backup(&[]);
    members.iter().for_each(|member| ledger.draw(member, 50_000));
    allocator.crash();
    backup.boot();
    link.retarget(backup.port);
    members.iter().for_each(|member| ledger.draw(member, 500_000));
    ledger.check();
}
