use idgen_tests::Generator::Snowflake;
use idgen_tests::ledger::BOTH;
use idgen_tests::server::{FAKE_CLOCK, NO_RESERVE};
use idgen_tests::{Ledger, Link, Proxy, Server, Writers};

const NODE: &str = "SELECT snowflake_node(snowflake_next())";
const SHORT_LEASE: &str = "idgen.lease_time = 1s";

#[test]
fn a_clone_beside_its_live_source_gets_its_own_number() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let source = Server::member(allocator.port, &[]);
    let writers = Writers::start(source.port, &ledger, &BOTH, 2, 100);
    writers.await_progress();
    let mut clone = source.backup(&[]);
    clone.boot();
    let more = Writers::start(clone.port, &ledger, &BOTH, 2, 100);
    more.await_progress();
    writers.await_progress();
    assert_eq!([&allocator, &source, &clone].map(|server| server.number(NODE)), [0, 1, 2]);
    assert!(writers.finish().is_empty() && more.finish().is_empty());
    ledger.check();
}

#[test]
fn a_holder_frozen_past_its_lease_cannot_collide_with_its_successor() {
    let (allocator, ledger) = (Server::local(&[SHORT_LEASE]), Ledger::default());
    let link = Proxy::to(allocator.port);
    let sleeper = Server::member(link.port, &[FAKE_CLOCK, "idgen.grant_timeout = 1s"]);
    sleeper.await_value(NODE);
    link.set(Link::Cut);
    sleeper.freeze();
    allocator.await_true("SELECT lease_until < now() FROM idgen.nodes WHERE node = 1");
    let until = allocator.number("SELECT snowflake_floor(lease_until) FROM idgen.nodes WHERE node = 1");
    let successor = Server::member(allocator.port, &[]);
    assert_eq!(successor.number(NODE), 1);
    assert!(ledger.try_draw(&mut successor.connect(), successor.port, Snowflake, 100_000).unwrap()[0] >= until);

    // Its clock says that the lease has long to run, and a burst drives its IDs to the end of it.
    sleeper.set_clock("-60");
    sleeper.thaw();
    let mut session = sleeper.connect();
    session.sql("CREATE SEQUENCE highest");
    let burst = "SELECT max(CASE WHEN n % 100 = 1 THEN setval('highest', id) ELSE id END)
                 FROM (SELECT n, snowflake_next() AS id FROM (SELECT generate_series(1, 300000) AS n) t) t";
    session.sql("SELECT snowflake_next()");
    sleeper.set_clock(&session.sql(&format!("SELECT snowflake_time({until})::timestamp - interval '20 ms'")));
    session.refusal(burst).says("53000");
    assert!(session.number("SELECT last_value FROM highest") < until);

    sleeper.set_clock("+0");
    link.set(Link::Open(0));
    assert_eq!(sleeper.await_value(NODE), "2");
    ledger.draw(&sleeper, 1000);
    ledger.check();
}

#[test]
fn a_clean_shutdown_hands_a_number_with_no_reserve_back() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let mut first = Server::member(allocator.port, &[NO_RESERVE]);
    ledger.draw(&first, 100_000);
    first.stop();
    allocator.await_true("SELECT holder IS NULL AND lease_until < now() FROM idgen.nodes WHERE node = 1");
    let second = Server::member(allocator.port, &[]);
    assert_eq!(second.number(NODE), 1);
    ledger.draw(&second, 1000);
    ledger.check();
}

#[test]
fn a_crash_loop_uses_up_the_numbers_and_then_recycles_them() {
    let layout = "idgen.node_bits = 2";
    let (allocator, ledger) = (Server::local(&[layout, FAKE_CLOCK]), Ledger::default());
    let mut member = Server::member(allocator.port, &[layout, FAKE_CLOCK, NO_RESERVE]);
    for node in 1..=3 {
        assert_eq!(member.number(NODE), node);
        ledger.draw(&member, 100);
        member.crash();
        member.boot();
    }
    member.refusal(NODE).says("53400: all 3 node numbers are held");
    [&allocator, &member].iter().for_each(|server| server.set_clock("+700"));
    assert_eq!(member.await_value(NODE), "1");
    ledger.draw(&member, 100);
    ledger.check();
}

#[test]
fn a_pin_has_one_holder_and_survives_its_crash() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let mut holder =
        Server::member(allocator.port, &["idgen.node_id = 1", "cluster_name = first", "idgen.grant_timeout = 1min"]);
    ledger.draw(&holder, 100);
    let rival = Server::member(allocator.port, &["idgen.node_id = 1"]);
    rival.refusal(NODE).says("55006: node number 1 is held by first (");
    allocator.refusal("SELECT idgen.unpin(1)").says("held by first");
    rival.reload(&["idgen.node_id = 0"]);
    rival.reload(&["idgen.grant_timeout = 1s"]);
    rival.refusal(NODE).says("held by the allocator itself");
    rival.reload(&["idgen.node_id = -1"]);
    assert_eq!(rival.await_value(NODE), "2");

    holder.crash();
    let until = allocator.number("SELECT snowflake_floor(lease_until) FROM idgen.nodes WHERE node = 1");
    holder.boot();
    assert!(holder.number("SELECT snowflake_next()") >= until);
    assert_eq!(holder.sql("SELECT s->'node', s->>'node_source' FROM idgen_status() s"), "1|pinned");
    ledger.draw(&holder, 100_000);
    ledger.check();
    holder.stop();
    assert_eq!(allocator.sql("SELECT idgen.unpin(1)"), "t");
}

#[test]
fn the_allocator_takes_a_leased_number_only_after_its_lease() {
    let allocator = Server::local(&[]);
    let member = Server::member(allocator.port, &[]);
    assert_eq!(member.number(NODE), 1);
    let until = allocator.number("SELECT snowflake_floor(lease_until) FROM idgen.nodes WHERE node = 1");
    allocator.reload(&["idgen.node_id = 1"]);
    assert!(allocator.number("SELECT snowflake_next()") >= until);
}

#[test]
fn a_member_that_disagrees_gets_no_number() {
    let allocator = Server::local(&[]);
    let member = Server::member(allocator.port, &["idgen.epoch = '2020-01-01'"]);
    member.refusal(NODE).says("this server has epoch 2020-01-01").says("the allocator has epoch 2026-01-01");
    let member = Server::member(allocator.port, &["idgen.sequence_bits = 8"]);
    member.refusal(NODE).says("8 sequence bits").says("12 sequence bits");
    assert_eq!(allocator.sql("SELECT count(*) FROM idgen.nodes WHERE node > 0"), "0");

    let mut member = Server::member(allocator.port, &[FAKE_CLOCK]);
    member.stop();
    member.set_clock("+1y");
    member.boot();
    member.refusal(NODE).says("ms off the allocator's");
    member.set_clock("+0");
    member.await_value(NODE);
    assert_eq!(member.sql("SELECT snowflake_time(snowflake_next()) < now() + '1 minute'"), "t");
}
