//! Publications and change streams that were there before idgen.

use idgen_tests::Server;
use idgen_tests::sandbox::{bindir, pg_config};
use idgen_tests::server::{LOCAL, conninfo};

const LOGICAL: &str = "wal_level = logical";
const EVERYTHING: &str =
    "SELECT segment_create('t'), segment_next('t'), segment_next('t', 'scope'), snowflake_next(), opaque_create('k');
                          SELECT segment_alter('t', 5, 50); INSERT INTO notes VALUES (1)";

fn plain(settings: &[&str]) -> Server {
    let mut server = Server::create(&bindir(), settings);
    server.boot();
    server.sql("CREATE TABLE notes (id integer PRIMARY KEY)");
    server
}

#[test]
fn a_subscriber_that_has_no_idgen_keeps_up_with_a_publication_of_all_tables() {
    let (publisher, subscriber) = (plain(&[LOGICAL, LOCAL]), plain(&["shared_preload_libraries = ''"]));
    publisher.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    subscriber.sql(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION everything", conninfo(publisher.port)));
    subscriber.await_true("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    publisher.sql("CREATE EXTENSION idgen");
    publisher.sql(EVERYTHING);
    Server::member(publisher.port, &[]).await_memory();
    publisher.sql("INSERT INTO notes VALUES (2)");
    subscriber.await_true("SELECT count(*) = 2 FROM notes");
}

#[test]
fn a_change_stream_has_none_of_idgens_rows_also_after_pg_upgrade() {
    if !std::path::Path::new(&pg_config("--pkglibdir")).join("test_decoding.so").exists() {
        return crate::skipped("test_decoding is not installed for this PostgreSQL");
    }
    let tables_in_stream = |server: &Server, work: &str| {
        server.sql("SELECT pg_create_logical_replication_slot('stream', 'test_decoding')");
        server.sql(work);
        let tables = server.sql(
            "SELECT DISTINCT split_part(data, ':', 1) FROM pg_logical_slot_get_changes('stream', NULL, NULL) WHERE data LIKE 'table %'",
        );
        server.sql("SELECT pg_drop_replication_slot('stream')");
        tables
    };
    let mut server = plain(&[LOGICAL, LOCAL]);
    assert_eq!(tables_in_stream(&server, &format!("CREATE EXTENSION idgen; {EVERYTHING}")), "table public.notes");
    server.stop();
    let mut upgraded = server.pg_upgrade(&[LOGICAL, LOCAL]);
    upgraded.boot();
    upgraded.await_true("SELECT relrewrite <> 0 FROM pg_class WHERE oid = 'idgen.keys'::regclass");
    assert_eq!(
        tables_in_stream(&upgraded, "SELECT opaque_create('later'); INSERT INTO notes VALUES (2)"),
        "table public.notes"
    );
}
