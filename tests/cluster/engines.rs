//! Real sharding engines.

use idgen_tests::Server;
use idgen_tests::sandbox::has_extension;
use idgen_tests::server::{LOCAL, conninfo};

const COLUMNS: &str =
    "(customer integer, id bigint NOT NULL DEFAULT snowflake_next(), number bigint NOT NULL DEFAULT segment_next('t'))";
const COUNTS: &str = "SELECT count(*), count(DISTINCT id), count(DISTINCT number) FROM orders";

fn write_in_every_way(server: &Server) {
    let mut session = server.connect();
    session.sql(
        "INSERT INTO orders (customer) VALUES (1), (2); INSERT INTO orders (customer) SELECT generate_series(1, 498)",
    );
    let lines: String = (0..500).map(|customer| format!("{customer}\n")).collect();
    session.copy("orders (customer)", &lines).unwrap();
}

#[test]
fn postgres_fdw_is_written_through_the_parent_and_on_each_shard() {
    let parent = Server::local(&[]);
    let shards = [(); 2].map(|()| Server::member(parent.port, &[]));
    parent.sql(&format!("CREATE TABLE orders {COLUMNS} PARTITION BY HASH (customer)"));
    for (n, shard) in shards.iter().enumerate() {
        shard.sql(&format!("CREATE TABLE orders {COLUMNS}"));
        parent.attach("orders", shard, 2, n);
    }
    [&parent, &shards[0], &shards[1]].into_iter().for_each(write_in_every_way);
    assert_eq!(parent.sql(COUNTS), "3000|3000|3000");
    assert_eq!(parent.sql("SELECT count(DISTINCT snowflake_node(id)) FROM orders"), "3");

    // Without its own default, a foreign table sends NULL.
    parent.sql("ALTER TABLE orders_0 ALTER id DROP DEFAULT");
    parent.refusal("INSERT INTO orders_0 (customer) VALUES (1)").says("23502");
}

/// A coordinator and two workers, all on `local`, with a distributed table.
fn citus() -> Option<[Server; 3]> {
    if !has_extension("citus") {
        crate::skipped("Citus is not installed");
        return None;
    }
    let settings = [
        LOCAL,
        "shared_preload_libraries = 'citus, idgen'",
        "citus.local_hostname = '127.0.0.1'",
        "citus.enable_statistics_collection = off",
    ];
    let nodes = [(); 3].map(|()| Server::start(&settings));
    for node in &nodes {
        node.sql("CREATE EXTENSION citus; SELECT segment_create('t')");
    }
    Some(nodes)
}

fn distribute([coordinator, workers @ ..]: &[Server; 3]) {
    coordinator.sql(&format!("SELECT citus_set_coordinator_host('127.0.0.1', {})", coordinator.port));
    for worker in workers {
        coordinator.sql(&format!("SELECT citus_add_node('127.0.0.1', {})", worker.port));
    }
    coordinator.sql(&format!(
        "CREATE TABLE orders {COLUMNS}; SELECT create_distributed_table('orders', 'customer', shard_count => 4);
         CREATE TABLE customers (id integer); SELECT create_distributed_table('customers', 'id', colocate_with => 'orders');
         INSERT INTO customers SELECT generate_series(1, 1000)"
    ));
}

/// Citus runs this on the workers, defaults included.
const PUSHED_DOWN: &str = "INSERT INTO orders (customer) SELECT id FROM customers";

#[test]
fn citus_is_written_from_every_node_in_every_way() {
    let Some(nodes) = citus() else { return };
    distribute(&nodes);
    let allocator = format!("idgen.allocator = '{}'", conninfo(nodes[0].port));
    nodes.iter().for_each(|node| node.reload(&[&allocator]));
    for node in &nodes {
        write_in_every_way(node);
        node.sql(PUSHED_DOWN);
    }
    assert_eq!(nodes[0].sql(COUNTS), "6000|6000|6000");
    assert_eq!(nodes[0].sql("SELECT count(DISTINCT snowflake_node(id)) FROM orders"), "3");
    nodes[0]
        .sql("CREATE TABLE old (k integer, id bigint); SELECT create_distributed_table('old', 'k'); INSERT INTO old VALUES (1, 70)");
    nodes[0].sql("SELECT idgen_adopt('old', 'id', 'segment'), idgen_resync()");
    assert_eq!(nodes[1].number("INSERT INTO old VALUES (2) RETURNING id"), 71);
}

#[test]
fn a_citus_cluster_left_on_local_refuses() {
    let Some(nodes) = citus() else { return };
    let mut sessions = nodes.each_ref().map(Server::connect);
    // While each is a single node, `local` is fine.
    sessions.iter_mut().for_each(|session| drop(session.sql("SELECT snowflake_next(), segment_next('t')")));
    distribute(&nodes);
    for session in &mut sessions {
        for statement in ["SELECT snowflake_next()", "SELECT segment_next('t')", PUSHED_DOWN] {
            session.refusal(statement).says("55000").says("Citus cluster");
        }
    }
    // The coordinator may stay on `local` once it is the workers' allocator.
    nodes[1..].iter().for_each(|worker| worker.reload(&[&format!("idgen.allocator = '{}'", conninfo(nodes[0].port))]));
    nodes[0].sql(PUSHED_DOWN);
    write_in_every_way(&nodes[0]);
    assert_eq!(nodes[0].sql(COUNTS), "2000|2000|2000");
}

pub fn citus_fleet() -> Option<[Server; 3]> {
    let nodes = citus()?;
    distribute(&nodes);
    nodes.iter().for_each(|node| node.reload(&[&format!("idgen.allocator = '{}'", conninfo(nodes[0].port))]));
    Some(nodes)
}

#[test]
fn citus_refuses_to_number_a_filled_reference_table_on_each_node() {
    let Some(nodes) = citus_fleet() else { return };
    nodes[0].sql("CREATE TABLE kinds (k integer PRIMARY KEY); SELECT create_reference_table('kinds'); INSERT INTO kinds VALUES (1), (2)");
    nodes[0].refusal("ALTER TABLE kinds ADD id bigint DEFAULT segment_next('t')").says("one UPDATE for each");
    nodes[0].sql("ALTER TABLE kinds ADD id bigint");
    nodes[0].sql("ALTER TABLE kinds ALTER id SET DEFAULT segment_next('t')");
    nodes[0].sql("DO $$ DECLARE r record; n bigint; BEGIN FOR r IN SELECT k FROM kinds LOOP n := segment_next('t'); UPDATE kinds SET id = n WHERE k = r.k; END LOOP; END $$");
    nodes[0].sql("ALTER TABLE kinds ADD note text");
    let copies = nodes.each_ref().map(|node| node.sql("SELECT id FROM kinds ORDER BY k"));
    assert!(copies[0].lines().count() == 2 && copies.iter().all(|copy| *copy == copies[0]), "{copies:?}");
}

#[test]
fn citus_workers_honour_a_grant_on_opaque_encode() {
    let Some(nodes) = citus_fleet() else { return };
    nodes[0].sql(&format!(
        "SELECT opaque_create('k'); CREATE ROLE app LOGIN PASSWORD '{}';
         CREATE TABLE links (customer integer, code text DEFAULT opaque_encode('k', segment_next('t')));
         SELECT create_distributed_table('links', 'customer', colocate_with => 'orders')",
        *idgen_tests::sandbox::PASSWORD
    ));
    nodes[0].sql("GRANT ALL ON links, customers TO app");
    nodes[0].sql("GRANT EXECUTE ON FUNCTION opaque_encode TO app");
    nodes[0].sql("SET ROLE app; INSERT INTO links (customer) SELECT id FROM customers");
    assert_eq!(nodes[0].number("SELECT count(DISTINCT code) FROM links"), 1000);
}

#[test]
fn citus_tables_are_adopted_before_or_after_they_are_distributed() {
    let Some(nodes) = citus_fleet() else { return };
    let distribute = |table: &str| {
        nodes[0].sql(&format!("SELECT create_distributed_table('{table}', 'k', colocate_with => 'orders')"))
    };
    for (table, key) in [("serial", "bigserial"), ("identity", "bigint GENERATED BY DEFAULT AS IDENTITY")] {
        nodes[0].sql(&format!(
            "CREATE TABLE early_{table} (k integer, id {key}); CREATE TABLE late_{table} (k integer, id {key})"
        ));
        distribute(&format!("late_{table}"));
        nodes[1].sql(&format!("INSERT INTO late_{table} (k) VALUES (1)"));
    }
    let skipped = nodes[0].sql("SELECT relation, detail FROM idgen_adopt_schema('public') WHERE outcome <> 'adopted'");
    assert!(
        skipped.starts_with("late_identity|") && skipped.contains("(LIKE public.late_identity INCLUDING ALL)"),
        "{skipped}"
    );
    nodes[0]
        .sql("CREATE TABLE copied (LIKE late_identity INCLUDING ALL); SELECT idgen_adopt('copied', 'id', 'segment')");
    distribute("copied");
    nodes[0].sql("INSERT INTO copied SELECT * FROM late_identity; SELECT idgen_resync()");
    for table in ["early_serial", "early_identity", "late_serial", "copied"] {
        table.starts_with("early").then(|| distribute(table));
        for node in &nodes {
            node.sql(&format!(
                "INSERT INTO {table} (k) VALUES (1), (2); INSERT INTO {table} (k) SELECT id FROM customers"
            ));
        }
        assert_eq!(
            nodes[0].sql(&format!("SELECT count(*) = count(DISTINCT id), count(*) >= 3006 FROM {table}")),
            "t|t"
        );
    }
}
