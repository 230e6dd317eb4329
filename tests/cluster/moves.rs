//! Moving and replacing an allocator, and pointing members elsewhere.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::{LOCAL, conninfo, pointing_at};
use idgen_tests::{Ledger, Link, Proxy, Server, Writers};

const IMPATIENT: &str = "idgen.grant_timeout = 1s";
const PATIENT: &str = "idgen.grant_timeout = 1min";
const DRAIN: &str = "SELECT max(segment_next('t')) FROM generate_series(1, 1000)";
const IS_WAITING: &str = "idgen_status()->>'waiting_for' LIKE '%waiting for reports%'";

fn fleet(settings: &[&str]) -> (Server, [Server; 2], Ledger) {
    let (allocator, ledger) = (Server::local(settings), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 100, 100)");
    let members = [(); 2].map(|()| Server::member(allocator.port, &[PATIENT]));
    members.iter().for_each(|member| ledger.draw(member, 100));
    // Until the first has saved the second's name, the second cannot raise a ceiling without it.
    allocator.await_true("SELECT bool_and(vouches) FROM idgen.roster");
    (allocator, members, ledger)
}

/// The source runs on with its own writers, and joins the copy last.
fn moves_to(copy: &Server, source: &Server, [a, b]: &[Server; 2], ledger: &Ledger) {
    let snowflakes = [source, a, b].map(|server| Writers::start(server.port, ledger, &BOTH[..1], 1, 1000));
    a.reload(&[&pointing_at(copy.port)]);
    a.await_true(IS_WAITING);
    [b, source].into_iter().for_each(|server| ledger.draw(server, 20_000));
    source.await_true("SELECT bool_or(moved) FROM idgen.members");
    let newcomer = Server::member(source.port, &[IMPATIENT]);
    newcomer.await_value("SELECT idgen_status()->'allocator'->>'last_error'");
    newcomer.refusal("SELECT snowflake_next()").says("moved to a copy");
    source.refusal("SELECT idgen.recover()").says("moved to a copy");
    b.await_memory();
    b.reload(&[&pointing_at(copy.port)]);
    [a, b, copy].into_iter().for_each(|server| ledger.draw(server, 20_000));
    assert_ne!(copy.number("SELECT snowflake_node(snowflake_next())"), 0);
    source.reload(&[&pointing_at(copy.port)]);
    ledger.draw(source, 20_000);
    let refusals: Vec<_> = snowflakes.into_iter().flat_map(Writers::finish).collect();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}

#[test]
fn an_allocator_is_moved_by_a_base_backup() {
    let (source, members, ledger) = fleet(&[]);
    let mut copy = source.backup(&[]);
    copy.boot();
    moves_to(&copy, &source, &members, &ledger);
}

#[test]
fn an_allocator_is_moved_by_logical_replication() {
    let (source, members, ledger) = fleet(&["wal_level = logical"]);
    source.sql(
        "CREATE TABLE orders (number bigint PRIMARY KEY DEFAULT segment_next('t')); INSERT INTO orders DEFAULT VALUES;
         CREATE PUBLICATION everything FOR ALL TABLES",
    );
    let copy = Server::start(&[LOCAL]);
    copy.restore(&source.dump(&["--schema-only", "--table=orders"]), &[]);
    copy.sql(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION everything", conninfo(source.port)));
    copy.await_true("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    source.sql("SELECT segment_create('later'), segment_create('brief'), segment_drop('brief')");
    // The subscription does not bring it, and the members do.
    members.iter().for_each(Server::await_memory);
    copy.sql("SELECT idgen_resync()");
    moves_to(&copy, &source, &members, &ledger);
    assert!(copy.number("SELECT segment_next('later')") > 0);
}

#[test]
fn a_member_that_goes_back_to_the_source_is_not_counted_at_the_copy() {
    let (source, [a, b], ledger) = fleet(&[]);
    let copy = Server::from_dump(&source.dump(&[]), &[LOCAL]);
    a.reload(&[&pointing_at(copy.port)]);
    copy.await_true("SELECT count(*) = 1 FROM idgen.members WHERE missing");
    a.reload(&[&pointing_at(source.port)]);
    ledger.draw(&a, 1000);
    b.reload(&[&pointing_at(copy.port), IMPATIENT]);
    b.await_true(IS_WAITING);
    b.refusal(DRAIN).says("waiting for reports");
    ledger.draw(&a, 20_000);
    a.reload(&[&pointing_at(copy.port)]);
    b.reload(&[PATIENT]);
    [&a, &b].into_iter().for_each(|member| ledger.draw(member, 20_000));
    ledger.check();
}

#[test]
fn an_empty_replacement_is_another_fleet_and_changing_to_it_repeats_nothing() {
    let (mut old, [mut a, b], ledger) = fleet(&[]);
    let code = "SELECT opaque_encode('k', 1)";
    a.sql("SELECT opaque_create('k')");
    [&old, &b].into_iter().for_each(|server| ledger.draw(server, 20_000));
    a.await_memory();
    let expected = a.sql(code);
    old.stop();
    // `b` cannot log in, and goes on under its lease.
    let (new, cut_off) = (Server::start(&[LOCAL]), Writers::start(b.port, &ledger, &BOTH[..1], 1, 5000));
    a.configure(&[&pointing_at(new.port)]);
    a.restart();
    a.await_true("idgen_status()->>'waiting_for' LIKE '%another fleet%'");
    a.refusal("SELECT segment_next('t')").says("55000").says("another fleet");
    assert_eq!(new.sql("SELECT count(*), idgen_status()->>'fleet' FROM idgen.nodes"), "0|");
    assert_eq!(a.sql(a.refusal("SELECT snowflake_next()").remedy()), "t");
    new.await_true("idgen_status()->>'waiting_for' LIKE '%waiting for reports%'");
    new.sql("SELECT idgen.recover()");

    let newcomer = Server::member(new.port, &[]);
    [&a, &newcomer, &new].into_iter().for_each(|server| ledger.draw(server, 20_000));
    assert!([&a, &newcomer].iter().all(|server| server.number("SELECT snowflake_node(snowflake_next())")
        != b.number("SELECT snowflake_node(snowflake_next())")));
    assert_eq!([newcomer.sql(code), a.sql("SELECT idgen.change_fleet()")], [expected, "f".into()]);
    cut_off.finish();
    ledger.check();
}

#[test]
fn a_replacement_waits_for_the_members_that_its_first_one_remembers() {
    let (mut old, [mut stale, busy], ledger) = fleet(&[]);
    old.sql("SELECT segment_alter('t', 4, 4)");
    stale.await_memory();
    stale.stop();
    ledger.draw(&busy, 25_000);
    old.stop();
    let new = Server::start(&[LOCAL]);
    stale.configure(&[&pointing_at(new.port), "idgen.grant_timeout = 1s"]);
    stale.boot();
    busy.reload(&[&pointing_at(new.port)]);
    assert_eq!(stale.await_value("SELECT idgen.change_fleet()"), "t");
    stale.refusal("SELECT segment_next('t')").says("waiting for reports");
    busy.await_true("idgen_status()->>'waiting_for' LIKE '%another fleet%'");
    busy.sql("SELECT idgen.change_fleet()");
    stale.await_value("SELECT segment_next('t')");
    [&stale, &busy].into_iter().for_each(|server| ledger.draw(server, 3000));
    ledger.check();
}

#[test]
fn a_member_that_is_pointed_at_another_allocator_refuses_until_it_is_pointed_back() {
    let (old, [a, b], ledger) = fleet(&[]);
    let other = Server::local(&[]);
    a.reload(&[&pointing_at(other.port)]);
    a.await_true("idgen_status()->>'waiting_for' LIKE '%another fleet%'");
    for call in ["segment_next('t')", "snowflake_next()", "segment_create('x')"] {
        a.refusal(&format!("SELECT {call}")).says("another fleet").says("back at the fleet's allocator");
    }
    a.reload(&[&pointing_at(old.port)]);
    [&a, &b].into_iter().for_each(|member| ledger.draw(member, 20_000));
    ledger.check();
}

#[test]
fn a_dump_from_another_fleet_refuses_until_its_keys_are_covered() {
    let (old, [source, second], _) = fleet(&[]);
    source.sql("CREATE TABLE orders (number bigint PRIMARY KEY DEFAULT segment_next('t')); INSERT INTO orders SELECT FROM generate_series(1, 5000)");
    source.await_true("SELECT count(*) = 2 FROM idgen.roster");
    let other = Server::local(&[]);
    let copy = Server::from_dump(&source.dump(&[]), &[&pointing_at(other.port)]);
    let insert = "INSERT INTO orders SELECT FROM generate_series(1, 5000)";
    let refusal = copy.refusal(insert).says("draws on another fleet");
    drop((old, source, second));
    copy.sql(refusal.remedy());
    // The dump's list names both, and either could know more than it does.
    other.await_true("SELECT count(*) = 2 FROM idgen.members WHERE missing AND heard_at IS NULL");
    other.sql("SELECT idgen.retire(name) FROM idgen.members WHERE heard_at IS NULL");
    copy.sql(insert);
}

#[test]
fn a_member_back_on_local_has_only_stale_tags_and_needs_a_pin() {
    let (allocator, [member, _], ledger) = fleet(&[]);
    member.reload(&[LOCAL]);
    member.refusal("SELECT snowflake_next()").says("node 0 is not its own").says("idgen.node_id");
    member.refusal("SELECT segment_next('t')").says("is stale");
    member
        .refusal("SELECT segment_next('t') WHERE segment_create('t', if_not_exists => true) IS NOT NULL")
        .says("is stale");
    member.reload(&["idgen.node_id = 900"]);
    let highest = allocator.sql("SELECT max_id FROM idgen.segment_status WHERE tag = 't'");
    member.sql(&member.refusal("SELECT segment_next('t')").remedy().replace('N', &highest));
    ledger.draw(&member, 20_000);
    member.reload(&[&pointing_at(allocator.port)]);
    ledger.draw(&member, 100);
    ledger.draw(&allocator, 30_000);
    ledger.check();
}

#[test]
fn editing_the_connection_string_in_an_outage_keeps_the_lease_and_the_blocks() {
    let allocator = Server::local(&[]);
    let link = Proxy::to(allocator.port);
    let member = Server::member(link.port, &[]);
    let draw = "SELECT snowflake_node(snowflake_next()), segment_next('t')";
    assert_eq!(member.sql(draw), "1|1");
    link.set(Link::Cut);
    member.reload(&[&format!("idgen.allocator = '{} connect_timeout=9'", conninfo(link.port))]);
    assert_eq!(member.sql(draw), "1|2");
    member.reload(&[&pointing_at(allocator.port)]);
    member.await_true("(idgen_status()->'allocator'->'connected')::boolean");
    assert_eq!(
        [
            member.sql(draw),
            allocator.sql("SELECT count(*), bool_or(moved) FROM idgen.members, idgen.nodes WHERE node > 0")
        ],
        ["1|3", "1|f"]
    );
}

#[test]
fn a_subscriber_that_made_the_tag_itself_does_not_go_on_from_a_stale_value() {
    let source = Server::local(&["wal_level = logical"]);
    source.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    let copy = Server::local(&[]);
    copy.sql(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION everything", conninfo(source.port)));
    copy.await_true("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    copy.refusal("SELECT segment_next('t')").says("is stale");
}
