//! Tags across servers, and servers that change their allocator.

use idgen_tests::ledger::BOTH;
use idgen_tests::sandbox::{self, command, run};
use idgen_tests::server::{LOCAL, conninfo, pointing_at};
use idgen_tests::{Ledger, Server, Writers, until};

const NEXT: &str = "SELECT segment_next('t')";

#[test]
fn a_local_server_grows_into_a_fleet_with_no_renumbering() {
    let (first, ledger) = (Server::local(&[]), Ledger::default());
    first.sql("SELECT segment_alter('t', 10, 200)");
    let mut writers = vec![Writers::start(first.port, &ledger, &BOTH, 2, 100)];
    writers[0].await_progress();
    let members = [(); 2].map(|()| Server::member(first.port, &[]));
    writers.extend(members.iter().map(|member| Writers::start(member.port, &ledger, &BOTH, 2, 100)));
    until("enough IDs are drawn", || ledger.count() > 100_000);
    Writers::await_all(&writers);
    let refusals: Vec<_> = writers.into_iter().flat_map(Writers::finish).collect();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}

#[test]
fn a_server_can_point_at_itself_and_back_under_load() {
    let (server, ledger) = (Server::local(&[]), Ledger::default());
    server.sql("SELECT segment_alter('t', 10, 200)");
    let other = Server::member(server.port, &[]);
    let writers = [&server, &other].map(|server| Writers::start(server.port, &ledger, &BOTH, 2, 100));
    for (setting, links) in [(pointing_at(server.port), 2), (LOCAL.into(), 1)].iter().cycle().take(6) {
        server.reload(&[setting]);
        server.await_true(&format!("SELECT count(*) = {links} FROM pg_stat_activity WHERE application_name = 'idgen'"));
        server.await_true("SELECT s->>'mode' = 'local' AND s->>'node' = '0' FROM idgen_status() s");
        Writers::await_all(&writers);
    }
    let refusals: Vec<_> = writers.into_iter().flat_map(Writers::finish).collect();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}

#[test]
fn changing_the_allocator_under_load_never_restarts_or_resumes_a_counter() {
    let (mut server, ledger) = (Server::local(&["idgen.node_id = 9"]), Ledger::default());
    let allocators = [(); 2].map(|()| Server::local(&[]));
    server.sql("SELECT segment_advance('t', 5000000)");
    let writers = Writers::start(server.port, &ledger, &BOTH, 3, 100);
    writers.await_progress();
    for allocator in &allocators {
        server.reload(&[&pointing_at(allocator.port)]);
        server.sql("SELECT idgen.change_fleet()");
        allocator.await_true("SELECT max_id > 5000000 FROM idgen.segment_status");
        writers.await_progress();
    }
    ledger.draw(&allocators[1], 5000);

    server.reload(&[LOCAL]);
    server.refusal(NEXT).says("55000: the counter of tag \"t\" is stale");
    server.crash();
    server.boot();
    server.refusal(NEXT).says("segment_advance('t', N)");
    let highest = allocators[1].sql("SELECT max_id FROM idgen.segment_status");
    server.sql(&format!("SELECT segment_advance('t', {highest})"));
    writers.await_progress();
    writers.finish();
    ledger.check();
}

#[test]
fn an_idle_member_raises_its_new_allocator_at_once() {
    let (old, new) = (Server::local(&[]), Server::local(&[]));
    let member = Server::member(old.port, &[]);
    old.sql("SELECT segment_advance('t', 5000000)");
    let issued = member.number(NEXT);
    member.reload(&[&pointing_at(new.port)]);
    member.sql("SELECT idgen.change_fleet()");
    new.await_true("SELECT max_id > 0 FROM idgen.segment_status");
    assert!(new.number(NEXT) > issued);
}

#[test]
fn a_server_that_joins_brings_its_counters_along() {
    let (joiner, allocator) = (Server::local(&[]), Server::local(&[]));
    let other = Server::member(allocator.port, &[]);
    joiner.sql("SELECT segment_advance('t', 5000000), segment_create('own', 70000)");
    [&allocator, &other].iter().for_each(|server| drop(server.sql(NEXT)));
    joiner.reload(&[&pointing_at(allocator.port)]);

    assert_eq!(other.await_value("SELECT segment_next('own')"), "70000");
    assert!((5_000_001..5_010_000).contains(&joiner.number(NEXT)));
    assert!(allocator.number(NEXT) > 5_000_000);
    other.await_true("SELECT values_left = 0 FROM idgen.segment_status WHERE tag = 't'");
}

#[test]
fn tags_are_managed_from_any_member_while_others_hold_blocks() {
    let (allocator, ledger) = (Server::start(&[]), Ledger::default());
    let [a, b] = [(); 2].map(|()| Server::member(allocator.port, &[]));
    a.refusal(NEXT).says("42704").says("segment_create('t')");
    a.sql("BEGIN; SELECT segment_create('t'); ROLLBACK");
    b.refusal("SELECT segment_create('t')").says("42710");
    b.refusal("SELECT segment_next('T')").says("Perhaps you meant 't'");
    b.sql("SELECT segment_alter('t', 100000)");
    [&a, &b].iter().for_each(|member| ledger.draw(member, 10));

    a.sql("SELECT segment_advance('t', 9000000)");
    assert!(a.number(NEXT) > 9_000_000);
    b.await_true("SELECT values_left = 0 FROM idgen.segment_status");
    assert!(b.number(NEXT) > 9_000_000);

    let highest = allocator.number("SELECT max_id FROM idgen.segment_status");
    a.sql("SELECT segment_drop('t')");
    a.refusal(NEXT).says("42704");
    a.sql("SELECT segment_create('t')");
    assert!(allocator.number("SELECT max_id FROM idgen.segment_status") >= highest);
    [&b, &a].iter().for_each(|member| ledger.draw(member, 10));
    ledger.draw(&Server::member(allocator.port, &[]), 10);

    allocator.sql("SELECT segment_drop('t')");
    b.await_true("SELECT values_left = 0 FROM idgen.segment_status");
    b.refusal(NEXT).says("42704");
    ledger.check();
}

#[test]
fn all_databases_of_a_member_share_a_tag_and_evictions_are_safe() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    allocator.sql("SELECT segment_create(n::text) FROM generate_series(1, 20) n");
    let member = Server::member(allocator.port, &["idgen.max_tags = 2"]);
    member.sql("CREATE DATABASE other");
    let mut sessions = [member.connect(), member.connect_to("other")];
    sessions[1].sql("CREATE EXTENSION idgen");
    for turn in 0..8 {
        ledger.draw_as(member.port, &mut sessions[turn % 2], 10);
        sessions[0].sql(&format!("SELECT segment_next(n::text) FROM generate_series(1, {}) n", turn / 4 * 20));
    }
    ledger.check();
}

#[test]
fn a_member_is_no_allocator() {
    let allocator = Server::local(&[]);
    let member = Server::member(allocator.port, &[]);
    member.sql(NEXT);
    let misled = Server::member(member.port, &["idgen.grant_timeout = 1s"]);
    misled.await_value("SELECT idgen_status()->'allocator'->>'last_error'");
    misled.refusal(NEXT).says("not an allocator");
}

#[test]
fn the_link_can_use_tls() {
    let mut allocator = Server::local(&[]);
    let mut openssl = command("openssl");
    let options = "req -x509 -nodes -newkey rsa:2048 -subj /CN=127.0.0.1 -keyout server.key -out server.crt";
    run(openssl.current_dir(allocator.data()).args(options.split(' ')));
    allocator.configure(&["ssl = on"]);
    allocator.restart();
    // Through a service file, in the home folder of the servers' account.
    let service = format!(
        "[secure]\n{}\nsslmode=verify-full\nsslrootcert={}",
        conninfo(allocator.port).replace(' ', "\n"),
        allocator.data().join("server.crt").display()
    );
    sandbox::write(&sandbox::password_file().with_file_name(".pg_service.conf"), &service);
    let member = Server::start(&["idgen.allocator = 'service=secure'"]);
    assert_eq!(member.number(NEXT), 1);
    assert_eq!(
        allocator.sql("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'idgen'"),
        "t"
    );
}
