//! Promotion of a standby: of a lone server, and of an allocator.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::{FAKE_CLOCK, conninfo};
use idgen_tests::{Ledger, Link, Proxy, Server, Writers};

const SYNCHRONOUS: &str = "synchronous_standby_names = 'standby'";

#[test]
fn a_standby_refuses_and_after_promotion_carries_on_with_its_clock_an_hour_behind() {
    let (mut primary, ledger) = (Server::local(&[]), Ledger::default());
    let standby = primary.standby(primary.port, &[FAKE_CLOCK, "idgen.failover_skip = 0"]);
    standby.set_clock("-3600");
    ledger.draw(&primary, 5000);
    standby.catch_up_with(&primary);
    standby.refusal("SELECT snowflake_next()").says("25006");
    standby.refusal("SELECT segment_next('t')").says("25006");
    assert_eq!(
        standby.sql("SELECT snowflake_node(4096), max_id > 0, idgen_status()->'in_recovery' FROM idgen.segment_status"),
        "1|t|true"
    );
    primary.crash();
    standby.promote();
    ledger.draw_as(primary.port, &mut standby.connect(), 5000);
    ledger.check();
}

#[test]
fn a_lagging_standby_skips_what_it_missed_and_only_once() {
    let (mut primary, ledger) = (Server::local(&[FAKE_CLOCK]), Ledger::default());
    primary.sql("SELECT segment_alter('t', 100, 100)");
    let link = Proxy::to(primary.port);
    let mut standby = primary.standby(link.port, &[]);
    standby.set_clock("-3600");
    ledger.draw(&primary, 100);
    standby.catch_up_with(&primary);
    link.set(Link::Cut);
    primary.set_clock("+30");
    ledger.draw(&primary, 3000);
    primary.crash();
    standby.promote();
    ledger.draw_as(primary.port, &mut standby.connect(), 100);
    ledger.check();
    standby.restart();
    assert!((6400..7200).contains(&standby.number("SELECT segment_next('t')")));
}

#[test]
fn nothing_is_served_that_the_synchronous_standby_lacks() {
    let (mut primary, ledger) =
        (Server::local(&["idgen.failover_skip = 0", "synchronous_commit = local"]), Ledger::default());
    let link = Proxy::to(primary.port);
    let standby = primary.standby(link.port, &[FAKE_CLOCK]);
    standby.set_clock("-3600");
    primary.reload(&[SYNCHRONOUS]);
    link.set(Link::Cut);
    let mut session = primary.connect();
    session.sql("SET statement_timeout = '300ms'");
    // Twice: a cancelled wait must not pass for a confirmed one.
    for generator in [BOTH, BOTH].concat() {
        ledger.try_draw(&mut session, primary.port, generator, 1).unwrap_err().says("57014");
    }
    link.set(Link::Open(0));
    ledger.draw(&primary, 5000);
    primary.crash();
    standby.promote();
    ledger.draw_as(primary.port, &mut standby.connect(), 5000);
    ledger.check();
}

#[test]
fn members_follow_the_allocator_to_its_synchronous_standby() {
    let (mut allocator, ledger) = (Server::local(&["idgen.failover_skip = 0"]), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 50, 50)");
    let standby = allocator.standby(allocator.port, &[]);
    allocator.reload(&[SYNCHRONOUS]);
    let both =
        format!("idgen.allocator = 'host=127.0.0.1,127.0.0.1 port={},{} user=postgres'", standby.port, allocator.port);
    let members = [(); 2].map(|()| Server::start(&[&both]));
    let writers = members.each_ref().map(|member| Writers::start(member.port, &ledger, &BOTH, 2, 100));
    Writers::await_all(&writers);
    allocator.crash();
    standby.promote();
    members.iter().for_each(|member| ledger.draw(member, 1000));
    ledger.draw(&Server::start(&[&both]), 1000);
    writers.into_iter().for_each(|writers| drop(writers.finish()));
    assert_eq!(standby.sql("SELECT count(*) FROM idgen.nodes WHERE node > 0"), "3");
    ledger.check();
}

#[test]
fn an_allocator_that_points_at_itself_fails_over_with_its_counters() {
    let (mut primary, ledger) = (Server::local(&[]), Ledger::default());
    let address = Proxy::to(primary.port);
    primary.reload(&[&format!("idgen.allocator = '{}'", conninfo(address.port))]);
    let standby = primary.standby(primary.port, &["idgen.grant_timeout = 1s"]);
    ledger.draw(&primary, 100);
    standby.catch_up_with(&primary);
    standby.await_true("(idgen_status()->'allocator'->'connected')::boolean");
    primary.crash();
    standby.promote();
    standby.refusal("SELECT segment_next('t')").says("53000");
    address.retarget(standby.port);
    standby.reload(&["idgen.grant_timeout = 1min"]);
    ledger.draw_as(primary.port, &mut standby.connect(), 100);
    ledger.check();
}

#[test]
fn an_allocator_whose_standby_is_away_grants_nothing() {
    let allocator = Server::local(&[]);
    let member = Server::member(allocator.port, &["idgen.grant_timeout = 2s"]);
    member.sql("SELECT snowflake_next()");
    allocator.reload(&[SYNCHRONOUS]);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| member.refusal("SELECT segment_next('t')"));
        // Cancelling a commit's own wait for the standby would look like success.
        allocator.await_value("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = 'idgen' AND wait_event_type = 'Extension'");
        caller.join().unwrap().says("53000");
    });
}

#[test]
fn a_lagging_allocator_regrants_neither_blocks_nor_numbers() {
    let (mut allocator, ledger) = (Server::local(&[]), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 100, 100)");
    let replication = Proxy::to(allocator.port);
    let standby = allocator.standby(replication.port, &[]);
    let known = Server::member(allocator.port, &[]);
    ledger.draw(&known, 100);
    standby.catch_up_with(&allocator);
    replication.set(Link::Cut);

    let lost = Server::member(allocator.port, &[]);
    ledger.draw(&known, 2000);
    ledger.draw(&lost, 2000);
    allocator.crash();
    standby.promote();

    // `lost` still issues under a lease that the new allocator never heard of.
    let newcomer = Server::member(standby.port, &[]);
    ledger.draw(&newcomer, 5000);
    let node = "SELECT snowflake_node(snowflake_next())";
    assert_eq!([&known, &lost, &newcomer].map(|server| server.number(node)), [1, 2, 66]);
    lost.reload(&[&format!("idgen.allocator = '{}'", conninfo(standby.port))]);
    ledger.draw(&lost, 2000);
    ledger.check();
}
