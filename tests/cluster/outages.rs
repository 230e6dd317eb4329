use idgen_tests::ledger::BOTH;
use idgen_tests::sandbox::{PASSWORD, free_port};
use idgen_tests::server::{FAKE_CLOCK, LAZY_WAL, NO_RESERVE};
use idgen_tests::{Ledger, Link, Proxy, Server, until};

const IMPATIENT: &str = "idgen.grant_timeout = 1s";
const NEXT: &str = "SELECT segment_next('t')";

#[test]
fn a_member_with_no_reserve_lives_on_what_it_holds_then_fails_clearly_then_recovers() {
    for (fault, cause) in [(Link::Cut, "connection"), (Link::Silent, "time")] {
        let (allocator, ledger) = (Server::local(&[FAKE_CLOCK]), Ledger::default());
        allocator.sql("SELECT segment_alter('t', 100, 100), opaque_create('k')");
        let link = Proxy::to(allocator.port);
        let member = Server::member(link.port, &[FAKE_CLOCK, NO_RESERVE]);
        ledger.draw(&member, 20);
        let code = member.sql("SELECT opaque_encode('k', 1)");
        member.await_true("SELECT values_left = 180 FROM idgen.segment_status");
        member.reload(&[IMPATIENT]);
        link.set(fault);

        member.set_clock("+500");
        ledger.draw(&member, 180);
        assert_eq!(member.sql("SELECT opaque_encode('k', 1)"), code);
        member.await_true("NOT (idgen_status()->'allocator'->'connected')::boolean");
        member.set_clock("+601");
        for generator in BOTH {
            let refusal = member.refusal(&format!("SELECT {}", generator.call()));
            refusal.says("53000").says(&format!("port={}", link.port)).says(cause);
        }

        allocator.set_clock("+601");
        link.set(Link::Open(0));
        member.reload(&["idgen.grant_timeout = 1min"]);
        ledger.draw(&member, 1000);
        ledger.check();
    }
}

#[test]
fn a_member_starts_while_its_allocator_is_away_and_its_waits_can_be_seen_and_cancelled() {
    let mut allocator = Server::local(&[]);
    allocator.stop();
    let member = Server::member(allocator.port, &["idgen.grant_timeout = 1min"]);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| member.refusal(NEXT));
        member.await_value("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE backend_type = 'client backend' AND wait_event_type = 'Extension'");
        caller.join().unwrap().says("57014");
    });
    member.await_true("idgen_status()->'allocator'->>'last_error' LIKE '%refused%'");
    allocator.boot();
    assert_eq!(member.number(NEXT), 1);
}

#[test]
fn an_allocator_that_crashes_between_grant_and_reply_costs_only_a_gap() {
    let (mut allocator, ledger) = (Server::local(&[LAZY_WAL]), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 100, 100); CHECKPOINT");
    let link = Proxy::to(allocator.port);
    let member = Server::member(link.port, &["idgen.grant_timeout = 1min"]);
    member.sql("SELECT snowflake_next()");
    // Slow enough to crash the allocator while its reply is on the way.
    link.set(Link::Open(3000));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| ledger.draw(&member, 5));
        allocator.await_true("SELECT max_id > 0 FROM idgen.segment_status");
        link.set(Link::Cut);
        allocator.crash();
        allocator.boot();
        link.set(Link::Open(0));
        caller.join().unwrap();
    });
    // What a member was told is durable, although the allocator commits lazily.
    ledger.draw(&member, 500);
    allocator.crash();
    allocator.boot();
    ledger.draw(&allocator, 1000);
    ledger.check();
}

#[test]
fn a_slow_allocator_serves_what_no_reserve_can() {
    let allocator = Server::local(&[]);
    let link = Proxy::to(allocator.port);
    let member = Server::member(link.port, &["idgen.grant_timeout = 30s"]);
    member.await_memory();
    link.set(Link::Open(2500));
    for scope in ["a", "b"] {
        assert_eq!(member.number(&format!("SELECT segment_next('t', '{scope}')")), 1);
    }
}

#[test]
fn a_lost_reply_to_a_create_is_reported_as_unknown() {
    let allocator = Server::local(&[]);
    let link = Proxy::to(allocator.port);
    let member = Server::member(link.port, &["idgen.grant_timeout = 1min"]);
    member.sql(NEXT);
    link.set(Link::Open(3000));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| member.refusal("SELECT segment_create('new')"));
        allocator.await_true("EXISTS (SELECT FROM idgen.segments WHERE tag = 'new')");
        link.set(Link::Cut);
        caller.join().unwrap().says("40003").says("may or may not");
    });
}

#[test]
fn a_terminated_sessions_request_is_not_sent_later() {
    let allocator = Server::local(&[]);
    let link = Proxy::to(allocator.port);
    link.set(Link::Cut);
    let member = Server::member(link.port, &["idgen.grant_timeout = 1min"]);
    std::thread::scope(|scope| {
        scope.spawn(|| member.refusal("SELECT segment_drop('t')"));
        member.await_value("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type = 'client backend' AND wait_event_type = 'Extension'");
    });
    link.set(Link::Open(0));
    assert_eq!(member.number(NEXT), 1);
}

#[test]
fn a_silent_first_host_does_not_hide_the_second() {
    let allocator = Server::local(&[]);
    let silent = Proxy::to(allocator.port);
    silent.set(Link::Silent);
    let hosts = format!(
        "idgen.allocator = 'postgresql://postgres@127.0.0.1:{},127.0.0.1:{}/postgres'",
        silent.port, allocator.port
    );
    assert_eq!(Server::start(&[&hosts, "idgen.grant_timeout = 1min"]).number(NEXT), 1);
}

#[test]
fn a_locked_tag_stalls_no_other() {
    let allocator = Server::local(&[]);
    allocator.sql("SELECT segment_create('other', step => 10, max_step => 10)");
    let member = Server::member(allocator.port, &["idgen.grant_timeout = 1min"]);
    let mut admin = allocator.connect();
    admin.sql("BEGIN; SELECT segment_drop('t')");
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| member.number(NEXT));
        member.await_true("idgen_status()->'allocator'->>'last_error' LIKE '%lock timeout%'");
        assert_eq!(member.number("SELECT max(segment_next('other')) FROM generate_series(1, 500)"), 500);
        assert!(!blocked.is_finished());
        admin.sql("ROLLBACK");
        assert_eq!(blocked.join().unwrap(), 1);
    });
}

#[test]
fn no_password_reaches_a_log_an_error_or_the_status() {
    let allocator = Server::local(&[]);
    let (port, closed, right) = (allocator.port, free_port(), &*PASSWORD);
    let strings = [
        (format!("host=127.0.0.1 port={port} user=postgres password=wrong-s3cret"), "authentication failed"),
        (format!("host=127.0.0.1 port={port} user= password=s3cret"), "port="),
        (format!("postgresql://postgres:s3cret@127.0.0.1:{closed}/postgres"), "refused"),
        (format!("postgresql://postgres:a@s3cret@127.0.0.1:{port}/postgres"), "valid connection string"),
        (format!("host=127.0.0.1 port={port} password=my s3cret"), "valid connection string"),
        (format!("host=127.0.0.1 port={port} user=postgres dbname=template1 password={right}"), "idgen"),
    ];
    let mut member = Server::start(&[IMPATIENT]);
    for (string, cause) in strings {
        member.configure(&[&format!("idgen.allocator = '{string}'")]);
        member.restart();
        member.await_value("SELECT idgen_status()->'allocator'->>'last_error'");
        let said =
            member.refusal(NEXT).says("53000").says(cause).0 + &member.sql("SELECT idgen_status()") + &member.log();
        assert!(!said.contains("s3cret") && !said.contains(right), "{said}");
    }
}

#[test]
fn a_members_role_needs_one_grant() {
    let allocator = Server::local(&["default_transaction_isolation = serializable"]);
    allocator.sql(&format!("CREATE ROLE shard LOGIN PASSWORD '{}'", *PASSWORD));
    let string = format!("idgen.allocator = 'host=127.0.0.1 port={} dbname=postgres user=shard'", allocator.port);
    let member = Server::start(&[&string, IMPATIENT]);
    let grant = "GRANT EXECUTE ON FUNCTION idgen.serve TO shard;";
    until("the hint names the grant", || member.refusal(NEXT).0.contains(grant));
    allocator.sql(grant);
    member.reload(&["idgen.grant_timeout = 1min"]);
    assert_eq!(
        member.sql("SELECT segment_create('new'), segment_next('new'), snowflake_node(snowflake_next())"),
        "t|1|1"
    );
}

#[test]
fn another_protocol_version_is_a_clear_error() {
    let allocator = Server::local(&[]);
    // Makes every request look as if it came from a later release.
    allocator.sql(
        &allocator
            .sql("SELECT pg_get_functiondef('idgen.exchange'::regproc)")
            .replace("serve(protocol,", "serve(protocol + 1,"),
    );
    let member = Server::member(allocator.port, &[IMPATIENT]);
    member.await_value("SELECT idgen_status()->'allocator'->>'last_error'");
    member.refusal(NEXT).says("speaks idgen protocol 4, but the allocator speaks 3").says("same release");
}
