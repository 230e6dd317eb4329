//! Promotions that look like switchovers, although the primary has issued much more since.

use idgen_tests::ledger::BOTH;
use idgen_tests::{Ledger, Link, Operator, Proxy, Server};

/// A primary that has restarted holds its callers back for a while.
const PATIENT: &str = "idgen.grant_timeout = 1min";
const IS_STREAMING: &str = "SELECT state = 'streaming' FROM pg_stat_replication";
const MANY: usize = 200_000;

/// Its standby streams through the link.
fn pair() -> (Server, Proxy, Server, Ledger) {
    let (primary, ledger) = (Server::local(&[PATIENT]), Ledger::default());
    ledger.draw(&primary, 1);
    let link = Proxy::to(primary.port);
    let standby = primary.standby(link.port, &[]);
    primary.await_true(IS_STREAMING);
    (primary, link, standby, ledger)
}

fn promote_and_check(standby: &Server, ledger: &Ledger) {
    standby.promote();
    Operator { allocator: standby, gone: &[], ledger }.draw(standby, MANY);
    ledger.check();
}

/// With checksums on, the first readers after a recovery would write WAL for hint bits.
fn set_hint_bits(server: &Server) {
    server.sql("VACUUM FREEZE");
    server.sql("CHECKPOINT");
}

/// The standby's last record is the checkpoint that ends the recovery.
fn fail_over_after(crash_and_recover: impl FnOnce(&mut Server)) {
    let (mut primary, link, standby, ledger) = pair();
    set_hint_bits(&primary);
    crash_and_recover(&mut primary);
    standby.catch_up_with(&primary);
    link.set(Link::Cut);
    ledger.draw(&primary, MANY);
    primary.crash();
    promote_and_check(&standby, &ledger);
}

#[test]
fn the_end_of_a_crash_recovery_is_no_clean_stop() {
    fail_over_after(|primary| {
        primary.crash();
        primary.boot();
    });
}

#[test]
fn the_recovery_from_a_killed_backend_is_no_clean_stop() {
    fail_over_after(|primary| primary.kill_child("client backend"));
}

#[test]
fn a_crash_soon_after_a_clean_restart_is_no_clean_stop() {
    fail_over_after(|primary| {
        primary.restart();
        primary.await_true(IS_STREAMING);
        primary.crash();
        primary.boot();
    });
}

#[test]
fn a_cascaded_standby_skips_what_was_issued_once_the_direct_one_was_back() {
    let (mut primary, _link, mut direct, ledger) = pair();
    let cascade = Proxy::to(direct.port);
    let cascaded = primary.standby(cascade.port, &[]);
    primary.stop();
    let end = direct.sql("SELECT pg_last_wal_receive_lsn()");
    cascaded.await_true(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
    cascade.set(Link::Cut);
    primary.boot();
    ledger.draw(&primary, MANY);
    primary.crash();
    direct.crash();
    promote_and_check(&cascaded, &ledger);
}

#[test]
fn a_new_standby_does_not_stand_for_one_that_saw_the_stop() {
    let (mut primary, link, standby, ledger) = pair();
    let mut newcomer = primary.backup(&[]);
    primary.stop();
    link.set(Link::Cut);
    primary.boot();
    newcomer.follow(primary.port);
    ledger.draw(&primary, MANY);
    primary.crash();
    newcomer.crash();
    promote_and_check(&standby, &ledger);
}

#[test]
fn a_standby_that_saw_the_stop_skips_what_its_promoted_sibling_issued() {
    let (mut primary, _link, mut first, ledger) = pair();
    let second = primary.standby(primary.port, &[]);
    primary.await_true("SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'");
    primary.stop();
    first.promote();
    ledger.draw(&first, MANY);
    first.crash();
    // Any sooner, the two are writable descendants of one server that cannot know of each other.
    std::thread::sleep(std::time::Duration::from_secs(9));
    promote_and_check(&second, &ledger);
}

#[test]
fn an_allocator_that_recovered_from_a_crash_regrants_nothing_of_a_member_that_is_down() {
    let (mut allocator, link, standby, ledger) = pair();
    let address = Proxy::to(allocator.port);
    let mut member = Server::member(address.port, &[PATIENT]);
    ledger.draw(&member, 1);
    address.set(Link::Cut);
    set_hint_bits(&allocator);
    allocator.crash();
    allocator.boot();
    standby.catch_up_with(&allocator);
    link.set(Link::Cut);
    address.set(Link::Open(0));
    ledger.draw(&member, MANY);
    member.stop();
    allocator.crash();
    standby.promote();
    standby.reload(&["idgen.grant_timeout = 5s"]);
    ledger.draw_until_refused(&standby, BOTH[1], MANY);
    address.retarget(standby.port);
    member.boot();
    let operator = Operator { allocator: &standby, gone: &[], ledger: &ledger };
    operator.draw(&member, MANY);
    operator.draw(&standby, MANY);
    ledger.check();
}
