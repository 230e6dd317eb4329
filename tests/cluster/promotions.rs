//! Switchovers cost little, and no order of failovers, restarts and copies loses a skip.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::{FAKE_CLOCK, LOCAL, pointing_at};
use idgen_tests::{Ledger, Link, Proxy, Server};

const LEAD: &str = "SELECT (extract(epoch FROM snowflake_time(snowflake_next()) - clock_timestamp()) * 1000)::bigint";

/// The old primary comes back as the standby.
fn switch_over([primary, standby]: &mut [Server; 2]) {
    primary.await_true("SELECT state = 'streaming' FROM pg_stat_replication");
    primary.stop();
    standby.promote();
    primary.follow(standby.port);
    std::mem::swap(primary, standby);
}

/// A primary that has drawn 20,000 of each since its standbys last heard of it, and then crashed.
fn lost_history<const N: usize>(prepare: impl FnOnce(&Server), settings: &[&str]) -> ([Server; N], Ledger) {
    let (mut primary, ledger) = (Server::local(&[FAKE_CLOCK]), Ledger::default());
    ledger.draw(&primary, 1);
    prepare(&primary);
    let link = Proxy::to(primary.port);
    let standbys = [(); N].map(|()| primary.standby(link.port, settings));
    primary.sql("CREATE TABLE last_commit ()");
    standbys.iter().for_each(|standby| standby.catch_up_with(&primary));
    link.set(Link::Cut);
    primary.set_clock("+30");
    ledger.draw(&primary, 20_000);
    primary.crash();
    (standbys, ledger)
}

#[test]
fn six_switchovers_move_a_quiet_tag_little_and_keep_snowflakes_near_the_clock() {
    let (primary, ledger) = (Server::local(&[]), Ledger::default());
    let address = Proxy::to(primary.port);
    let member = Server::member(address.port, &["idgen.node_id = 7"]);
    let standby = primary.standby(primary.port, &[]);
    let mut pair = [primary, standby];
    for _ in 0..6 {
        ledger.draw_as(0, &mut pair[0].connect(), 1);
        ledger.draw(&member, 1);
        switch_over(&mut pair);
        address.retarget(pair[0].port);
    }
    assert!(pair[0].number("SELECT segment_next('t')") <= 60_000);
    member.await_true("(idgen_status()->'allocator'->'connected')::boolean");
    for server in [&pair[0], &member] {
        assert!(server.number(LEAD) <= 5000);
    }
    ledger.check();
}

#[test]
fn a_members_own_switchovers_put_no_lead_on_its_clock() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let primary = Server::start(&[&pointing_at(allocator.port)]);
    let standby = primary.standby(primary.port, &[]);
    let mut pair = [primary, standby];
    for _ in 0..11 {
        ledger.draw_as(0, &mut pair[0].connect(), 100);
        switch_over(&mut pair);
    }
    assert!(pair[0].number(LEAD) <= 5000);
    ledger.check();
}

#[test]
fn a_primary_that_comes_back_before_its_standby_stays_within_a_switchovers_skip() {
    let (mut primary, ledger) = (Server::local(&["idgen.grant_timeout = 500ms"]), Ledger::default());
    let link = Proxy::to(primary.port);
    let standby = primary.standby(link.port, &[]);
    ledger.draw(&primary, 1);
    primary.await_true("SELECT state = 'streaming' FROM pg_stat_replication");
    primary.stop();
    link.set(Link::Cut);
    primary.boot();
    ledger.draw(&primary, 4000);
    primary.refusal("SELECT segment_next('t')").says("a standby could still take over");
    primary.refusal("SELECT segment_advance('t', 1000000)").says("a standby could still take over");
    primary.crash();
    standby.promote();
    ledger.draw_as(primary.port, &mut standby.connect(), 4000);
    assert!(standby.log().contains("a planned switchover"));
    ledger.check();
}

#[test]
fn a_restart_stops_looking_like_a_switchover_once_the_standby_is_back() {
    let (mut primary, ledger) = (Server::local(&[]), Ledger::default());
    let link = Proxy::to(primary.port);
    let standby = primary.standby(link.port, &[]);
    primary.await_true("SELECT state = 'streaming' FROM pg_stat_replication");
    primary.restart();
    primary.sql("SELECT segment_create('probe', step => 1), segment_advance('probe', 1000)");
    link.set(Link::Cut);
    ledger.draw(&primary, 100_000);
    primary.crash();
    standby.promote();
    ledger.draw_as(primary.port, &mut standby.connect(), 100_000);
    ledger.check();
}

#[test]
fn of_two_standbys_the_one_promoted_later_lands_above() {
    // IDs may be further ahead of the clock already than a failover puts them.
    for (lead, is_restarted) in [(0, false), (0, true), (100, true), (1000, true)] {
        let ([mut first, mut second], ledger) = lost_history(|primary| primary.run_ahead(lead), &[]);
        if is_restarted {
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        first.promote();
        ledger.draw_as(0, &mut first.connect(), 20_000);
        first.crash();
        if is_restarted {
            std::thread::sleep(std::time::Duration::from_secs(2));
            second.restart();
        }
        second.promote();
        ledger.draw_as(0, &mut second.connect(), 20_000);
        ledger.check();
    }
}

#[test]
fn leads_do_not_add_up_and_neither_a_restart_nor_a_switchover_loses_a_skip() {
    let ([mut promoted], ledger) = lost_history(|_| {}, &[]);
    let cascaded = promoted.standby(promoted.port, &[]);
    promoted.promote();
    idgen_tests::until("the worker has noticed", || promoted.log().contains("a failover"));
    promoted.restart();
    let mut pair = [promoted, cascaded];
    switch_over(&mut pair);
    assert!(pair[0].number(LEAD) > 40_000);
    ledger.draw_as(0, &mut pair[0].connect(), 20_000);

    let [primary, standby] = &mut pair;
    standby.catch_up_with(primary);
    primary.crash();
    standby.promote();
    assert!(standby.number(LEAD) <= 66_000);
    ledger.draw_as(0, &mut standby.connect(), 20_000);
    ledger.check();
}

#[test]
fn a_crash_before_the_worker_has_noticed_the_promotion_loses_no_skip() {
    let ([mut promoted], ledger) = lost_history(|_| {}, &[]);
    promoted.freeze_child("idgen worker");
    promoted.promote();
    promoted.crash();
    promoted.boot();
    assert!(promoted.number(LEAD) > 40_000);
    ledger.draw(&promoted, 20_000);
    ledger.check();
}

/// With the worker frozen, neither it nor a visitor can have written anything down.
#[test]
fn no_dump_or_template_misses_a_skip_however_soon_it_is_made() {
    let ([promoted], ledger) = lost_history(|_| {}, &[]);
    promoted.freeze_child("idgen worker");
    promoted.promote();
    let restored = Server::from_dump(&promoted.dump(&[]), &[LOCAL]);
    promoted.connect_to("template1").sql("CREATE DATABASE copy TEMPLATE postgres STRATEGY wal_log");
    assert_eq!(promoted.sql("SELECT lost FROM idgen.state"), "0");
    promoted.thaw();
    ledger.try_draw(&mut restored.connect(), 0, BOTH[1], 20_000).unwrap();
    assert!(restored.number(LEAD) > 40_000);
    assert!(promoted.connect_to("copy").number("SELECT segment_next('t')") > 64_000_000);
    ledger.check();
}

#[test]
fn pg_upgrade_carries_the_skip_of_a_database_that_refused_connections() {
    let refuse = |primary: &Server| {
        primary.add_database("closed").sql("SELECT segment_create('t'), segment_next('t')");
        primary.sql("ALTER DATABASE closed ALLOW_CONNECTIONS false");
    };
    for is_worker_frozen in [false, true] {
        let ([mut promoted], _) = lost_history(refuse, &[]);
        is_worker_frozen.then(|| promoted.freeze_child("idgen worker"));
        promoted.promote();
        promoted.sql("ALTER DATABASE closed ALLOW_CONNECTIONS true");
        // Only the visitor can write the skip down, or with no worker, pg_upgrade's own session.
        if is_worker_frozen {
            promoted.crash();
            promoted.configure(&["max_worker_processes = 0"]);
            promoted.boot();
        }
        promoted.stop();
        let mut new = promoted.pg_upgrade(&[LOCAL]);
        new.boot();
        assert!(new.connect_to("closed").number("SELECT segment_next('t')") > 64_000_000);
        assert!(new.number(LEAD) > 20_000);
    }
}
