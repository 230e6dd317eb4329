//! idgen's hooks beside those of other extensions, which must go on seeing each statement, and only once.

use idgen_tests::Server;
use idgen_tests::sandbox::{bindir, has_extension};
use idgen_tests::server::LOCAL;

const TABLES: [(&str, &str); 2] = [("serials", "bigserial"), ("identities", "bigint GENERATED ALWAYS AS IDENTITY")];

/// Calls `check` after writing to each table, plain ones and then adopted ones, once for each order of loading.
fn beside(extension: &str, settings: &str, check: impl Fn(&Server, &str)) {
    if !has_extension(extension) {
        return crate::skipped(&format!("{extension} is not installed for this PostgreSQL"));
    }
    for order in [format!("idgen, {extension}"), format!("{extension}, idgen")] {
        println!("Loaded: {order}");
        let server = Server::start(&[LOCAL, &format!("shared_preload_libraries = '{order}'"), settings]);
        server.sql(&format!("CREATE EXTENSION {extension}"));
        for generator in ["sequence", "segment"] {
            for (name, key) in TABLES {
                let table = format!("{name}_by_{generator}");
                write_alone(&server, &table, key, generator);
                assert_eq!(server.number(&format!("SELECT last_value FROM {table}_id_seq")), 5);
                check(&server, &table);
            }
            server.sql("SELECT idgen_adopt_schema('public')");
        }
    }
}

fn write_alone(server: &Server, table: &str, key: &str, generator: &str) {
    let mut session = server.connect();
    session.sql(&format!("CREATE TABLE {table} (id {key}, k integer)"));
    assert_eq!(
        session.sql(&format!("SELECT generator FROM idgen.columns WHERE relation::text = '{table}'")),
        generator
    );
    session.sql(&format!("INSERT INTO {table} (k) VALUES (1), (2)"));
    assert_eq!(session.copy(&format!("{table} (k)"), "3\n4\n5\n").unwrap(), 3);
    assert_eq!(session.number(&format!("SELECT count(DISTINCT id) FROM {table}")), 5);
}

#[test]
fn pg_stat_statements_counts_each_statement_once_with_its_rows() {
    beside("pg_stat_statements", "pg_stat_statements.track = all", |server, table| {
        let counted = |start: &str| {
            server.sql(&format!("SELECT calls, rows, toplevel FROM pg_stat_statements WHERE query LIKE '{start}%'"))
        };
        assert_eq!(counted(&format!("INSERT INTO {table} ")), "1|2|t");
        assert_eq!(counted(&format!("COPY {table} ")), "1|3|t");
        assert_eq!(counted(&format!("CREATE TABLE {table} ")), "1|0|t");
        assert_eq!(counted(&format!("SELECT last_value FROM {table}_id_seq")), "1|1|t");
    });
}

#[test]
fn pgaudit_logs_each_statement_once_with_its_table() {
    beside("pgaudit", "pgaudit.log = 'read, write'\npgaudit.log_relation = on", |server, table| {
        let log = server.log();
        let audited = |text: &str| -> Vec<_> {
            log.lines().filter(|line| line.contains("AUDIT: ") && line.contains(text)).collect()
        };
        for (statement, entry) in [
            (format!("INSERT INTO {table} "), format!("WRITE,INSERT,TABLE,public.{table},")),
            (format!("COPY {table} "), format!("WRITE,INSERT,TABLE,public.{table},")),
            (format!("SELECT last_value FROM {table}_id_seq"), format!("READ,SELECT,SEQUENCE,public.{table}_id_seq,")),
        ] {
            let lines = audited(&statement);
            assert!(lines.len() == 1 && lines[0].contains(&entry), "{statement}: {lines:#?}");
        }
    });
}

#[test]
fn citus_routes_insert_and_copy_into_adopted_tables_from_every_node() {
    let Some(nodes) = crate::engines::citus_fleet() else { return };
    nodes[0].sql("SELECT idgen_adopt_schema('public')");
    let lines: String = (1..=100).map(|k| format!("{k}\n")).collect();
    for (table, key) in TABLES {
        write_alone(&nodes[0], table, key, "segment");
        nodes[0].sql(&format!("SELECT create_distributed_table('{table}', 'k', colocate_with => 'orders')"));
        for node in &nodes {
            node.sql(&format!(
                "INSERT INTO {table} (k) VALUES (1), (2); INSERT INTO {table} (k) SELECT id FROM customers"
            ));
            assert_eq!(node.connect().copy(&format!("{table} (k)"), &lines).unwrap(), 100);
        }
        // A row that Citus had not routed would be in no shard.
        assert_eq!(nodes[0].sql(&format!("SELECT count(*), count(DISTINCT id) FROM {table}")), "3311|3311");
    }
}

#[test]
fn citus_refuses_to_be_loaded_after_idgen() {
    if !has_extension("citus") {
        return crate::skipped("Citus is not installed");
    }
    let settings = [LOCAL, "shared_preload_libraries = 'idgen, citus'", "citus.enable_statistics_collection = off"];
    let mut server = Server::create(&bindir(), &settings);
    assert!(!server.try_boot());
    assert!(server.log().contains("Citus has to be loaded first"));
}
