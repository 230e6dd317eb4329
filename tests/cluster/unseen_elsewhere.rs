//! What other servers make of an adopted schema: through dumps, in a fleet, by pglogical, and after 0.2.0.

use crate::unseen::{SCHEMA, TARGETS, insert_everywhere};
use crate::upgrade::{add_roles, restart_on_the_new_library, update};
use idgen_tests::sandbox::{PASSWORD, bindir, has_extension, run};
use idgen_tests::server::{LOCAL, conninfo};
use idgen_tests::{Ledger, Server};

const ADOPT: &str = "SELECT count(*) FROM idgen_adopt_schema('public') WHERE outcome = 'skipped'";
const ORDERS: &str = "CREATE TABLE orders (id serial PRIMARY KEY)";
const NEXT: &str = "INSERT INTO orders DEFAULT VALUES RETURNING id";
/// Where the position cannot be exact, it is above the keys and far from the end.
const COVERS: &str = "SELECT last_value BETWEEN (SELECT max(id) FROM orders) AND 100000000 FROM orders_id_seq";

fn without_idgen() -> Server {
    let mut server = Server::create(&bindir(), &["shared_preload_libraries = ''"]);
    server.boot();
    server
}

/// Returns the schema's dump from before the adoption.
fn fill_and_adopt(server: &Server) -> String {
    server.sql(&format!("{SCHEMA}{}", insert_everywhere()));
    let before = schema_of(server);
    assert_eq!(server.number(ADOPT), 0);
    server.sql(&insert_everywhere());
    before
}

fn schema_of(server: &Server) -> String {
    let dump = run(server.client("pg_dump").args(["--schema-only", "--no-security-labels"]));
    // These carry a random key.
    let lines = dump.lines().filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"));
    lines.collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_same_text(before: &str, after: &str) {
    assert_eq!(before.lines().zip(after.lines()).find(|(before, after)| before != after), None);
    assert_eq!(before.len(), after.len());
}

#[test]
fn adoption_changes_no_byte_of_a_dump_without_labels() {
    let server = Server::start(&[LOCAL]);
    let before = fill_and_adopt(&server);
    assert!(before.contains("GENERATED ALWAYS AS IDENTITY") && before.contains("DEFAULT nextval("));
    assert_same_text(&before, &schema_of(&server));
}

#[test]
fn a_dump_of_the_schema_or_of_its_rows_goes_on_where_there_is_no_idgen() {
    let source = Server::start(&[LOCAL]);
    fill_and_adopt(&source);
    let [whole, rows] = [(); 2].map(|()| without_idgen());

    whole.sql("DROP SCHEMA public");
    let mut restore = whole.client("pg_restore");
    let output = restore.arg("--dbname=postgres").arg(source.dump(&["--schema=public"])).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(errors.lines().filter(|line| line.contains("ERROR")).all(|line| line.contains("label")), "{errors}");

    rows.sql(SCHEMA);
    rows.restore(&source.dump(&["--data-only", "--schema=public"]), &[]);

    let next = source.sql(&insert_everywhere());
    assert_eq!(whole.sql(&insert_everywhere()), next);
    assert_eq!(rows.sql(&insert_everywhere()), next);
}

#[test]
fn the_owner_of_the_tables_can_dump_them() {
    let source = Server::start(&[LOCAL]);
    add_roles(&source);
    source.sql(&format!("GRANT CREATE ON SCHEMA public TO backup; SET ROLE backup; {SCHEMA}"));
    assert_eq!(source.number(ADOPT), 0);
    source.sql(&insert_everywhere());
    let dump = |options: &[&str]| run(source.client("pg_dump").arg("--username=backup").args(options));
    for options in [&[][..], &["--schema=public"], &["--table=orders"], &["--exclude-schema=idgen"]] {
        assert!(dump(options).contains("setval('public.orders_id_seq', 4, true)"), "{options:?}");
    }
    let copy = Server::start(&[LOCAL]);
    add_roles(&copy);
    copy.restore(&source.dump(&["--username=backup"]), &["--clean", "--if-exists"]);
    assert_eq!(copy.number(NEXT), 5);
    // Now a whole dump would lose a secret.
    source.sql("SELECT opaque_create('k')");
    let whole = source.client("pg_dump").arg("--username=backup").output().unwrap();
    assert!(!whole.status.success() && String::from_utf8_lossy(&whole.stderr).contains("permission denied"));
}

#[test]
fn a_position_covers_the_keys_on_a_standby_in_its_dump_and_after_a_crash() {
    let mut primary = Server::start(&[LOCAL]);
    primary.sql(ORDERS);
    assert_eq!(primary.number(ADOPT), 0);
    let standby = primary.standby(primary.port, &[]);
    primary.sql("INSERT INTO orders SELECT FROM generate_series(1, 2500)");
    standby.catch_up_with(&primary);
    assert_eq!(standby.sql(COVERS), "t");
    let copy = without_idgen();
    copy.restore(&standby.dump(&["--table=orders", "--no-security-labels"]), &[]);
    assert!(copy.number(NEXT) > 2500);

    primary.crash();
    primary.boot();
    assert_eq!(primary.sql(COVERS), "t");
    let position = primary.number("SELECT last_value FROM orders_id_seq");
    assert!(primary.number(NEXT) > position);
}

/// An allocator and a member, which have both drawn keys for `orders`.
fn fleet(ledger: &Ledger) -> [Server; 2] {
    let allocator = Server::start(&[LOCAL]);
    let member = Server::member(allocator.port, &[]);
    for server in [&allocator, &member] {
        server.sql(ORDERS);
        assert_eq!(server.number(ADOPT), 0);
        ledger.try_insert(&mut server.connect(), 50).unwrap();
    }
    [allocator, member]
}

#[test]
fn a_members_position_covers_its_keys_and_setting_it_back_costs_no_shard_its_key() {
    let ledger = Ledger::default();
    let mut servers = fleet(&ledger);
    assert_eq!(servers[1].sql(COVERS), "t");
    servers[1].crash();
    servers[1].boot();
    assert_eq!(servers[1].sql(COVERS), "t");
    servers[1].sql("SELECT setval('orders_id_seq', last_value - 1) FROM orders_id_seq");
    for server in &servers {
        ledger.try_insert(&mut server.connect(), 5000).unwrap();
        assert_eq!(server.sql(COVERS), "t");
    }
    ledger.check();
}

#[test]
fn in_a_fleet_a_full_key_is_refused_negative_values_with_a_hint_that_rescues_it() {
    let [allocator, _member] = fleet(&Ledger::default());
    allocator.sql("SELECT setval('orders_id_seq', 2147483646)");
    assert_eq!(allocator.number(NEXT), 2147483647);
    allocator.refusal(NEXT).says("2200H");
    allocator.sql(allocator.refusal("ALTER SEQUENCE orders_id_seq MINVALUE -2147483648 RESTART -2147483648").remedy());
    assert!(allocator.number(NEXT) > 2147483647);
}

/// As Gitea's `doctor recreate-table` does.
#[test]
fn a_member_carries_a_position_over_to_a_rebuilt_table() {
    let [_allocator, member] = fleet(&Ledger::default());
    let highest = member.number("SELECT max(id) FROM orders");
    let mut session = member.connect();
    session.sql("BEGIN; CREATE TABLE rebuilt (id serial PRIMARY KEY); INSERT INTO rebuilt TABLE orders");
    let position = session.sql("SELECT concat_ws(', ', last_value, is_called::text) FROM orders_id_seq");
    session.sql(&format!(
        "DROP TABLE orders CASCADE; ALTER TABLE rebuilt RENAME TO orders; ALTER SEQUENCE rebuilt_id_seq RENAME TO orders_id_seq;
         SELECT setval('orders_id_seq', {position}); COMMIT"
    ));
    assert!(member.number(NEXT) > highest);
}

#[test]
fn pglogical_brings_the_rows_and_the_position_of_an_adopted_table() {
    if !has_extension("pglogical") {
        return crate::skipped("pglogical is not installed for this PostgreSQL");
    }
    let settings = [LOCAL, "wal_level = logical", "shared_preload_libraries = 'idgen, pglogical'"];
    let [provider, subscriber] = ["provider", "subscriber"].map(|name| {
        let server = Server::start(&settings);
        let address = format!("{} password={}", conninfo(server.port), *PASSWORD);
        server
            .sql(&format!("{ORDERS}; CREATE EXTENSION pglogical; SELECT pglogical.create_node('{name}', '{address}')"));
        (server, address)
    });
    let ((provider, address), (subscriber, _)) = (provider, subscriber);
    // Recent minor versions have a list of the plugins that may be used.
    if provider.sql("SELECT current_setting('output_plugin_libraries', true) IS NOT NULL") == "t" {
        provider.reload(&["output_plugin_libraries = 'pglogical_output'"]);
    }
    assert_eq!(provider.number(ADOPT), 0);
    provider.sql(
        "SELECT pglogical.replication_set_add_table('default', 'orders'),
                pglogical.replication_set_add_sequence('default', 'orders_id_seq')",
    );
    subscriber.sql(&format!("SELECT pglogical.create_subscription('moving', '{address}')"));
    subscriber.await_true("SELECT status = 'replicating' FROM pglogical.show_subscription_status()");
    provider.sql("INSERT INTO orders SELECT FROM generate_series(1, 5000)");
    provider.sql("SELECT pglogical.synchronize_sequence('orders_id_seq')");
    provider.sql(NEXT);
    idgen_tests::until("the rows have arrived", || {
        assert!(!subscriber.log().contains("ERROR:  setval"), "the apply worker fails");
        subscriber.number("SELECT count(*) FROM orders") == 5001
    });
    assert!(subscriber.number(NEXT) > 5001);
}

/// With the schema's dump from before the adoption.
fn adopted_by_0_2() -> Option<(Server, String)> {
    let Some(server) = Server::released("0.2.0", &[LOCAL]) else {
        crate::skipped("this checkout lacks the commit of 0.2.0");
        return None;
    };
    let before = fill_and_adopt(&server);
    assert!(schema_of(&server).contains("idgen.identity_always("));
    Some((server, before))
}

fn assert_goes_on_and_gets_its_schema_back(server: &Server, plain_schema: &str) {
    let files = "SELECT relname, relfilenode FROM pg_class
                 WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i') ORDER BY 1";
    let write = || {
        server.sql(&insert_everywhere());
        for table in TARGETS.iter().filter(|&&target| target != "recent") {
            server.connect().copy(&format!("{table} (k)"), "1\n2\n").unwrap();
        }
        server.refusal("INSERT INTO strict VALUES (0)").says("428C9");
        assert_eq!(server.sql("SELECT count(*) = count(DISTINCT id) FROM parts"), "t");
        assert_eq!(server.sql("SELECT last_value = (SELECT max(id) FROM strict) FROM strict_id_seq"), "t");
    };
    write();
    let before = server.sql(files);
    assert_eq!(server.number(ADOPT), 0);
    assert_eq!(server.sql(files), before);
    assert_same_text(plain_schema, &schema_of(server));
    assert_eq!(server.sql("SELECT DISTINCT generator FROM idgen.columns"), "segment");
    write();
}

#[test]
fn a_database_that_0_2_adopted_goes_on_and_gets_its_defaults_and_identities_back() {
    let Some((mut server, plain_schema)) = adopted_by_0_2() else { return };
    restart_on_the_new_library(&mut server);
    update(&server);
    assert_goes_on_and_gets_its_schema_back(&server, &plain_schema);
}

#[test]
fn a_dump_that_0_2_adopted_goes_on_and_gets_its_defaults_and_identities_back() {
    let Some((source, plain_schema)) = adopted_by_0_2() else { return };
    assert_goes_on_and_gets_its_schema_back(&Server::from_dump(&source.dump(&[]), &[LOCAL]), &plain_schema);
}
