//! One authority for each server, and what a member's role can do to it.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::{LOCAL, NO_RESERVE, conninfo, pointing_at};
use idgen_tests::{HandDriven, Ledger, Proxy, Server};
use serde_json::json;

#[test]
fn once_one_database_serves_members_all_on_its_server_draw_on_that_one() {
    let (source, ledger) = (Server::local(&[]), Ledger::default());
    let mut us = source.add_database("us");
    us.sql("SELECT segment_create('t'), segment_create('only in us', 70), opaque_create('k')");
    ledger.draw_as(source.port, &mut us, 100);
    let mut clone = source.backup(&[&pointing_at(source.port)]);
    ledger.draw_as(source.port, &mut us, 50_000);
    let code = us.sql("SELECT opaque_encode('k', 1)");
    clone.boot();
    for _ in 0..2 {
        ledger.draw_as(clone.port, &mut clone.connect_to("us"), 50_000);
        ledger.draw_as(source.port, &mut us, 50_000);
        ledger.draw_unordered(&mut source.connect(), 5000);
    }
    ledger.check();
    assert_eq!(source.sql("SELECT segment_next('only in us') >= 70, opaque_encode('k', 1)"), format!("t|{code}"));
    us.sql("SELECT segment_create('later'), segment_advance('t', 9000000)");
    assert!(source.number("SELECT segment_next('t') WHERE segment_next('later') = 1") > 9_000_000);
    us.refusal("SELECT segment_next('LATER')").says("Perhaps you meant 'later'");
}

#[test]
fn the_other_databases_follow_it_through_a_restart_and_a_failover_with_no_member_up() {
    let (mut primary, ledger) = (Server::local(&[]), Ledger::default());
    Server::member(primary.port, &[]).sql("SELECT segment_next('t')");
    let standby = primary.standby(primary.port, &[]);
    primary.restart();
    ledger.draw_unordered(&mut primary.add_database("us"), 5000);
    ledger.draw(&primary, 5000);
    standby.catch_up_with(&primary);
    primary.crash();
    standby.promote();
    for mut session in [standby.add_database("asia"), standby.connect_to("us"), standby.connect()] {
        ledger.draw_unordered(&mut session, 5000);
    }
    ledger.check();

    // The relay does not keep the allocator's database from being dropped, and the others notice.
    let mut us = standby.connect_to("us");
    us.sql("DROP DATABASE postgres");
    idgen_tests::until("it refuses", || {
        us.try_sql("SELECT max(segment_next('t')) FROM generate_series(1, 100000)").is_err()
    });
    us.refusal("SELECT segment_next('t')").says("is stale");
}

#[test]
fn a_second_database_on_the_server_is_no_allocator() {
    let allocator = Server::local(&[]);
    allocator.add_database("us");
    Server::member(allocator.port, &[]).sql("SELECT segment_next('t')");
    let misled = Server::start(&[
        &format!("idgen.allocator = '{} dbname=us'", conninfo(allocator.port)),
        "idgen.grant_timeout = 1s",
    ]);
    misled.await_value("SELECT idgen_status()->'allocator'->>'last_error'");
    misled.refusal("SELECT segment_next('t')").says("Set dbname in idgen.allocator to 'postgres'");
}

#[test]
fn the_allocators_own_number_waits_for_a_lease_in_every_database() {
    let allocator = Server::local(&[]);
    let member = Server::member(allocator.port, &[]);
    member.sql("SELECT snowflake_next()");
    let until = allocator.number("SELECT snowflake_floor(lease_until) FROM idgen.nodes WHERE node = 1");
    let mut us = allocator.add_database("us");
    allocator.reload(&["idgen.node_id = 1"]);
    us.sql("SELECT");
    assert!(us.number("SELECT snowflake_next()") >= until);
}

#[test]
fn a_server_that_joins_hands_over_tags_that_it_never_uses_again() {
    let (allocator, joiner) = (Server::local(&[]), Server::start(&[LOCAL]));
    joiner.add_database("idle").sql("SELECT segment_create('t', 5000000), opaque_create('k')");
    joiner.sql("ALTER DATABASE idle ALLOW_CONNECTIONS false");
    joiner.reload(&[&pointing_at(allocator.port)]);
    allocator.await_true("SELECT max_id >= 4999999 AND EXISTS (SELECT FROM idgen.keys) FROM idgen.segment_status");
}

#[test]
fn a_members_role_can_neither_restart_a_tag_nor_ruin_one() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    ledger.draw(&allocator, 100);
    let member = Server::member(allocator.port, &[]);
    member.sql("SELECT segment_drop('t'), segment_create('t')");
    ledger.draw(&member, 100);

    let end = i64::MAX;
    member.refusal(&format!("SELECT segment_advance('t', {end})")).says("42501").says("at the allocator");
    member.refusal(&format!("SELECT segment_drop('t'), segment_create('t', {end})")).says("42501");
    member.sql("SELECT segment_create('t')");
    let fact = json!({"tag": ["t", {"highest": end, "ceiling": 0, "cut": 0, "floor": 0, "is_own": true}]});
    let stray = HandDriven::join(&allocator);
    for request in [
        json!({"grant": {"tag": "t", "step": 1, "least": 1, "above": end}}),
        json!({"hand_over": [fact]}),
        HandDriven::report(&[fact]),
    ] {
        allocator.refusal(&format!("SELECT {}", stray.call(&request))).says("42501");
    }
    ledger.draw(&allocator, 100);
    ledger.check();
    assert!(allocator.number("SELECT segment_next('t')") < 1_000_000);
}

#[test]
fn an_open_unpin_or_advance_at_the_allocator_holds_nobody_up() {
    let allocator = Server::local(&[]);
    let mut pinned = Server::member(allocator.port, &["idgen.node_id = 1"]);
    pinned.sql("SELECT snowflake_next()");
    pinned.stop();
    let mut admin = allocator.connect();
    assert_eq!(admin.sql("BEGIN; SELECT idgen.unpin(1), segment_advance('t', 5000)"), "t|t");
    assert_eq!(
        Server::member(allocator.port, &[]).sql("SELECT snowflake_node(snowflake_next()), segment_next('t')"),
        "2|5001"
    );
}

#[test]
fn an_absent_synchronous_standby_costs_one_block_and_is_named() {
    let (allocator, ledger) = (Server::local(&["idgen.grant_timeout = 1s"]), Ledger::default());
    let link = Proxy::to(allocator.port);
    let member = Server::member(link.port, &[NO_RESERVE]);
    ledger.try_draw(&mut member.connect(), 0, BOTH[1], 10).unwrap();
    allocator.reload(&["synchronous_standby_names = 'standby'"]);
    let attempts = || allocator.log().matches("no synchronous standby has confirmed").count();
    // Past a tenth of the block, so that the next one is asked for.
    ledger.try_draw(&mut member.connect(), 0, BOTH[1], 200).unwrap();
    idgen_tests::until("the member has tried for a while", || attempts() >= 6);
    assert_eq!(member.sql("SELECT a->'connected', a->>'last_error' LIKE '%no synchronous standby%' FROM jsonb_extract_path(idgen_status(), 'allocator') a"), "false|t");
    assert!(allocator.number("SELECT max_id FROM idgen.segment_status") <= 3000);
    allocator.reload(&["synchronous_standby_names = ''"]);
    ledger.try_draw(&mut member.connect(), 0, BOTH[1], 5000).unwrap();
    ledger.check();
}

#[test]
fn members_get_nothing_until_every_database_has_handed_over_also_after_a_restart() {
    let (mut source, ledger) = (Server::local(&[]), Ledger::default());
    let mut us = source.add_database("us");
    us.sql("SELECT segment_create('t')");
    ledger.draw_unordered(&mut us, 5000);
    us.sql("BEGIN; SELECT segment_create('open'); PREPARE TRANSACTION 'open'");
    let member = Server::member(source.port, &["idgen.grant_timeout = 3s"]);
    for _ in 0..2 {
        member.await_true(
            "SELECT s->>'waiting_for' LIKE '%taking over%' AND (s->'allocator'->'connected')::boolean FROM idgen_status() s",
        );
        member.refusal("SELECT segment_next('t')").says("taking over the tags");
        source.restart();
    }
    source.connect_to("us").sql("COMMIT PREPARED 'open'");
    member.await_true("idgen_status()->>'waiting_for' IS NULL AND (idgen_status()->'allocator'->'connected')::boolean");
    ledger.draw(&member, 5000);
    ledger.check();
}
