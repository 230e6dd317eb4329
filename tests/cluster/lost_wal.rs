//! WAL that is lost where idgen might think that none can be.

use idgen_tests::ledger::BOTH;
use idgen_tests::{Ledger, Link, Operator, Proxy, Server, sandbox};

const NO_SKIP: &str = "idgen.failover_skip = 0";
const MANY: usize = 50_000;

fn draw_and_check(server: &Server, ledger: &Ledger) {
    Operator { allocator: server, gone: &[], ledger }.draw(server, MANY);
    ledger.check();
}

/// `target` is a query for the setting. The server is left as `action` leaves it.
fn recover_as_a_standby(target: &str, action: &str) -> (Server, Ledger) {
    let (mut source, ledger) = (Server::local(&[NO_SKIP]), Ledger::default());
    ledger.draw(&source, 1);
    let mut restored = source.backup(&[]);
    let target = source.sql(target);
    source.sql("CREATE TABLE mistake ()");
    ledger.draw(&source, MANY);
    source.stop();
    restored.take_wal_of(&source);
    restored.configure(&[&target, &format!("recovery_target_action = {action}")]);
    sandbox::write(&restored.data().join("standby.signal"), "");
    restored.boot();
    (restored, ledger)
}

fn recover_to(target: &str) {
    let (restored, ledger) = recover_as_a_standby(target, "promote");
    restored.await_true("NOT pg_is_in_recovery()");
    draw_and_check(&restored, &ledger);
}

const NAME: &str = "SELECT 'recovery_target_name = before' FROM pg_create_restore_point('before')";

#[test]
fn a_standby_that_stops_at_a_restore_point_is_a_restore() {
    recover_to(NAME);
}

#[test]
fn a_standby_that_stops_at_a_time_is_a_restore() {
    recover_to("SELECT format('recovery_target_time = %L', clock_timestamp())");
}

#[test]
fn a_standby_that_stops_at_a_position_is_a_restore() {
    recover_to("SELECT format('recovery_target_lsn = %L', pg_create_restore_point('before'))");
}

#[test]
fn a_standby_that_stops_at_a_transaction_is_a_restore() {
    recover_to("SELECT format('recovery_target_xid = %L', pg_current_xact_id())");
}

#[test]
fn a_standby_that_stops_at_the_end_of_its_backup_is_a_restore() {
    recover_to("SELECT 'recovery_target = immediate'");
}

#[test]
fn a_standby_that_is_promoted_while_it_pauses_at_its_target_is_a_restore() {
    let (restored, ledger) = recover_as_a_standby(NAME, "pause");
    restored.await_true("pg_get_wal_replay_pause_state() = 'paused'");
    restored.promote();
    draw_and_check(&restored, &ledger);
}

fn reset_wal_after(end: fn(&mut Server)) {
    let (mut server, ledger) = (Server::local(&[]), Ledger::default());
    ledger.draw(&server, 1);
    server.sql("CHECKPOINT");
    ledger.draw(&server, MANY);
    end(&mut server);
    server.reset_wal();
    server.boot();
    draw_and_check(&server, &ledger);
}

#[test]
fn pg_resetwal_after_a_crash_repeats_nothing() {
    reset_wal_after(Server::crash);
}

#[test]
fn pg_resetwal_after_a_clean_stop_repeats_nothing() {
    reset_wal_after(Server::stop);
}

#[test]
fn pg_resetwal_at_an_allocator_regrants_nothing_of_a_member_that_is_down() {
    let (mut allocator, ledger) = (Server::local(&["idgen.grant_timeout = 5s"]), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 100, 100)");
    let mut member = Server::member(allocator.port, &[]);
    ledger.draw(&member, 1);
    // A write during the checkpoint could put a transaction ID on disk that pg_resetwal hands out again.
    member.stop();
    allocator.sql("CHECKPOINT");
    member.boot();
    ledger.draw(&member, MANY);
    member.stop();
    allocator.crash();
    allocator.reset_wal();
    allocator.boot();
    ledger.draw_until_refused(&allocator, BOTH[1], MANY);
    member.boot();
    let operator = Operator { allocator: &allocator, gone: &[], ledger: &ledger };
    operator.draw(&member, 1000);
    draw_and_check(&allocator, &ledger);
}

#[test]
fn a_statement_from_before_synchronous_standby_names_serves_nobody_without_the_standby() {
    let (mut primary, ledger) = (Server::local(&[NO_SKIP]), Ledger::default());
    primary.sql("CREATE TABLE probe ()");
    let link = Proxy::to(primary.port);
    let standby = primary.standby(link.port, &[]);
    standby.catch_up_with(&primary);
    link.set(Link::Cut);

    // A backend reads new settings only between statements.
    let [mut gate, mut long, mut probe, mut other] = [(); 4].map(|()| primary.connect());
    gate.sql("SELECT pg_advisory_lock(1)");
    let long = std::thread::spawn(move || drop(long.try_sql("SELECT pg_advisory_lock(1), segment_next('t')")));
    primary.await_true("SELECT bool_or(wait_event = 'advisory') FROM pg_stat_activity");
    primary.reload(&["synchronous_standby_names = 'standby'"]);
    // The setting is in force once a commit waits.
    let probe = std::thread::spawn(move || while probe.try_sql("INSERT INTO probe DEFAULT VALUES").is_ok() {});
    primary.await_true("SELECT bool_or(wait_event = 'SyncRep') FROM pg_stat_activity");
    gate.sql("SELECT pg_advisory_unlock(1)");

    other.sql("SET statement_timeout = '2s'");
    let served = ledger.try_draw(&mut other, primary.port, BOTH[1], 100);
    primary.crash();
    [long, probe].into_iter().for_each(|thread| thread.join().unwrap());
    standby.promote();
    draw_and_check(&standby, &ledger);
    served.expect_err("it was served without the standby").says("57014");
}
