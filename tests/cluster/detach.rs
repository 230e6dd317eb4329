//! Copies that are cut loose, and copies of a fleet's schema that are not.

use idgen_tests::Server;
use idgen_tests::server::{LOCAL, pointing_at};

const IMPATIENT: &str = "idgen.grant_timeout = 3s";
const TABLES: &str = "CREATE TABLE orders (id serial PRIMARY KEY, event bigint UNIQUE DEFAULT snowflake_next(),
    number bigint UNIQUE DEFAULT segment_next('t'), line bigint UNIQUE DEFAULT segment_next('t', 'acme'));
    SELECT idgen_adopt_schema('public')";
const INSERT: &str = "INSERT INTO orders SELECT FROM generate_series(1, 3000)";
const IS_MARKED: &str = "SELECT obj_description(oid) LIKE '%(in fleet %' FROM pg_extension WHERE extname = 'idgen'";
const CODE: &str = "SELECT opaque_encode('k', 1)";

fn fleet() -> (Server, Server) {
    let allocator = Server::local(&[]);
    allocator.sql("SELECT opaque_create('k'), segment_create('loose')");
    let member = Server::member(allocator.port, &[]);
    for server in [&allocator, &member] {
        server.sql(TABLES);
        server.sql(INSERT);
        server.sql(CODE);
        server.await_true(IS_MARKED);
    }
    (allocator, member)
}

/// In the session that detaches it, in another, and after a crash.
fn detach_and_insert(copy: &mut Server) {
    let mut session = copy.connect();
    session.sql("SELECT idgen.detach()");
    session.sql(INSERT);
    copy.sql(INSERT);
    copy.crash();
    copy.boot();
    copy.sql(INSERT);
    assert_eq!(copy.sql("SELECT idgen_status()->>'state', current_setting('idgen.allocator')"), "alone|local");
    assert_eq!([copy.sql(IS_MARKED), copy.sql("SELECT count(*) FROM idgen.members")], ["f", "0"]);
}

#[test]
fn a_clone_of_a_member_is_detached_by_one_call_and_cannot_rejoin_unnoticed() {
    let (allocator, member) = fleet();
    let drawn = member.number("SELECT segment_next('loose')");
    allocator.sql("SELECT segment_create('gone'), segment_next('gone', 'acme'), segment_drop('gone')");
    member.await_memory();
    let mut clone = member.backup(&[IMPATIENT]);
    clone.boot();
    detach_and_insert(&mut clone);
    clone.refusal("SELECT segment_next('gone')").says("does not exist");
    assert!(clone.number("SELECT segment_next('loose')") > drawn);
    assert_eq!(clone.sql(CODE), member.sql(CODE));
    clone.sql("SELECT segment_drop('loose'), setval('orders_id_seq', 2147483640)");
    member.sql(INSERT);
    member.sql("SELECT segment_next('loose')");

    clone.sql(&format!("ALTER SYSTEM SET {}", pointing_at(allocator.port)));
    clone.restart();
    clone.await_true("idgen_status()->>'waiting_for' LIKE '%another fleet%'");
    clone.refusal(INSERT).says("another fleet");
    assert!(allocator.number("SELECT max_id FROM idgen.segment_status WHERE tag = 'orders'") < 1 << 30);
}

#[test]
fn a_backup_of_an_allocator_is_detached_and_can_found_a_fleet_of_its_own() {
    let (allocator, member) = fleet();
    allocator.refusal("SELECT idgen.detach()").says("members are drawing on it");
    let mut copy = allocator.backup(&[IMPATIENT]);
    copy.boot();
    detach_and_insert(&mut copy);

    let newcomer = Server::member(copy.port, &["idgen.grant_timeout = 1min"]);
    assert!(newcomer.number("SELECT segment_next('t')") > copy.number("SELECT max(number) FROM orders"));
    member.reload(&[&pointing_at(copy.port)]);
    member.await_true("idgen_status()->>'waiting_for' LIKE '%another fleet%'");
}

#[test]
fn a_dump_of_either_server_is_detached() {
    let (allocator, member) = fleet();
    for source in [&allocator, &member] {
        let mut copy = Server::from_dump(&source.dump(&[]), &[LOCAL, "idgen.grant_timeout = 1s"]);
        copy.refusal(INSERT);
        copy.reload(&["idgen.grant_timeout = 1min"]);
        detach_and_insert(&mut copy);
        assert_eq!(copy.sql(CODE), source.sql(CODE));
    }
}

#[test]
fn a_fleets_schema_and_rows_without_its_counters_start_no_tag_until_they_are_detached() {
    let (allocator, member) = fleet();
    for source in [&allocator, &member] {
        let mut copy = Server::from_dump(&source.dump(&["--schema-only"]), &[LOCAL]);
        copy.restore(&source.dump(&["--data-only", "--table=orders"]), &[]);
        for call in ["nextval('orders_id_seq')", "segment_next('t')", "snowflake_next()"] {
            copy.refusal(&format!("SELECT {call}")).says("55000").says("idgen.detach()");
        }
        copy.refusal("SELECT segment_next('t') WHERE segment_create('t')").says("is stale");
        // The keys of a scope do not say which scope they were drawn for.
        copy.sql("ALTER TABLE orders DROP line");
        detach_and_insert(&mut copy);
    }
}

#[test]
fn a_copy_of_a_fleets_schema_founds_no_fleet_for_a_newcomer() {
    let (allocator, _member) = fleet();
    let copy = Server::from_dump(&allocator.dump(&["--schema-only"]), &[LOCAL]);
    let newcomer = Server::member(copy.port, &[IMPATIENT]);
    newcomer.refusal("SELECT segment_create('t')").says("has drawn on a fleet");
}

#[test]
fn each_database_is_detached_by_itself_and_a_call_that_rolled_back_can_be_repeated() {
    let (_allocator, member) = fleet();
    member.sql("CREATE DATABASE second");
    let mut second = member.connect_to("second");
    second.sql(&format!("CREATE EXTENSION idgen; {TABLES}"));
    second.sql(INSERT);
    let drawn = second.number("SELECT segment_next('loose', 'acme')");
    let mut clone = member.backup(&[IMPATIENT]);
    clone.boot();
    clone.sql("BEGIN; SELECT idgen.detach(); ROLLBACK");
    detach_and_insert(&mut clone);

    let mut second = clone.connect_to("second");
    second.try_sql(INSERT).unwrap_err().says("idgen.detach()");
    second.sql("SELECT idgen.detach()");
    second.sql(INSERT);
    assert!(second.number("SELECT segment_next('loose', 'acme')") > drawn);
}
