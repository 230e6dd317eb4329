//! What was issued while those who should remember it were away, frozen or given up.

use idgen_tests::ledger::BOTH;
use idgen_tests::operator::is_at;
use idgen_tests::server::{LOCAL, pointing_at};
use idgen_tests::{Generator, Ledger, Link, Operator, Proxy, Server, Writers};
use std::time::Duration;

const SMALL: [&str; 2] = ["idgen.lease_time = 2s", "idgen.grant_timeout = 1s"];
const PAST_A_LEASE: Duration = Duration::from_secs(5);
const TAG: Generator = BOTH[1];
/// Far more than a recovery skips in blocks of 10.
const MANY: usize = 5000;

fn fleet(settings: &[&str]) -> (Server, Proxy, Server, Ledger) {
    let (allocator, ledger) = (Server::local(settings), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 10, 10)");
    let address = Proxy::to(allocator.port);
    let member = Server::member(address.port, &[settings, &["cluster_name = shard"]].concat());
    Operator { allocator: &allocator, gone: &[], ledger: &ledger }.draw(&member, 10);
    (allocator, address, member, ledger)
}

fn wake_a_frozen_original(is_backup_early: bool) {
    let (mut allocator, address, mut original, ledger) = fleet(&SMALL);
    let early = is_backup_early.then(|| allocator.backup(&[]));
    let clones_link = Proxy::to(address.port);
    let mut clone = original.backup(&[&pointing_at(clones_link.port)]);
    clone.boot();
    Operator { allocator: &allocator, gone: &[], ledger: &ledger }.draw(&clone, 10);
    original.await_memory();
    original.freeze();
    std::thread::sleep(PAST_A_LEASE);
    let mut restored = early.unwrap_or_else(|| allocator.backup(&[]));
    clone.await_memory();
    clones_link.set(Link::Cut);
    original.thaw();
    original.reload(&["idgen.grant_timeout = 3s"]);
    ledger.draw_until_refused(&original, TAG, MANY);
    original.stop();
    allocator.crash();

    restored.boot();
    address.retarget(restored.port);
    clones_link.set(Link::Open(0));
    clone.reload(&["idgen.grant_timeout = 5s"]);
    ledger.draw_until_refused(&clone, TAG, MANY);
    original.boot();
    let operator = Operator { allocator: &restored, gone: &[], ledger: &ledger };
    [&original, &clone, &restored].into_iter().for_each(|server| operator.draw(server, MANY));
    ledger.check();
}

#[test]
fn an_original_that_wakes_after_its_clone_took_over_is_not_forgotten() {
    wake_a_frozen_original(false);
}

#[test]
fn an_original_that_wakes_is_not_forgotten_by_a_backup_from_before_its_clone() {
    wake_a_frozen_original(true);
}

/// `advance` moves `generator` past 5000.
fn advance_with_the_member_down(prepare: &str, advance: &str, generator: Generator) {
    let (mut allocator, address, mut member, ledger) = fleet(&SMALL);
    allocator.sql(prepare);
    Operator { allocator: &allocator, gone: &[], ledger: &ledger }.draw_from(&allocator, generator, 10);
    member.await_memory();
    let mut restored = allocator.backup(&[]);
    member.stop();
    if let Err(refusal) = allocator.connect().try_sql(advance) {
        refusal.says("53000");
    }
    ledger.draw_until_refused(&allocator, generator, 200);
    allocator.crash();

    restored.boot();
    address.retarget(restored.port);
    member.boot();
    let operator = Operator { allocator: &restored, gone: &[], ledger: &ledger };
    operator.draw_from(&member, generator, 6000);
    ledger.check();
}

#[test]
fn an_advance_that_no_member_heard_of_is_not_issued_again() {
    advance_with_the_member_down("", "SELECT segment_advance('t', 5000)", TAG);
}

#[test]
fn a_scopes_advance_that_no_member_heard_of_is_not_issued_again() {
    advance_with_the_member_down("", "SELECT idgen.scope_advance('t', 'acme', 5000)", Generator::Scope("acme"));
}

#[test]
fn a_setval_that_no_member_heard_of_is_not_issued_again() {
    let adopt = "CREATE TABLE orders (id bigserial PRIMARY KEY); SELECT idgen_adopt('orders', 'id', 'segment', 't')";
    advance_with_the_member_down(adopt, "SELECT setval('orders_id_seq', 5000)", TAG);
}

#[test]
fn a_far_advance_waits_for_a_member_and_then_works() {
    let (allocator, _address, mut member, _) = fleet(&["idgen.grant_timeout = 2s"]);
    member.stop();
    let advance = "SELECT segment_advance('t', 1000000)";
    allocator.refusal(advance).says("53000");
    member.boot();
    allocator.await_value(advance);
    assert!(allocator.await_value("SELECT segment_next('t')").parse::<i64>().unwrap() > 1_000_000);
}

/// The old allocator's own server is repointed last, and issues until then.
fn move_an_allocator_that_points_at_itself(copy_of: impl FnOnce(&Server) -> Server) {
    let (source, ledger) = (Server::local(&SMALL), Ledger::default());
    source.reload(&[&pointing_at(source.port)]);
    let at_source = Operator { allocator: &source, gone: &[], ledger: &ledger };
    at_source.draw(&source, 10);
    let mut member = Server::member(source.port, &SMALL);
    at_source.draw(&member, 10);
    member.await_memory();

    let copy = copy_of(&source);
    let operator = Operator { allocator: &copy, gone: &[], ledger: &ledger };
    member.reload(&[&pointing_at(copy.port)]);
    // A recovery extends every lease.
    std::thread::sleep(2 * PAST_A_LEASE);
    member.restart();
    let writers = Writers::start(source.port, &ledger, &BOTH[..1], 1, 50_000);
    (0..10).for_each(|_| operator.draw_from(&member, BOTH[0], 50_000));
    writers.finish();
    source.reload(&[&pointing_at(copy.port)]);
    [&source, &member].into_iter().for_each(|server| operator.draw(server, MANY));
    ledger.check();
}

#[test]
fn an_allocator_that_points_at_itself_keeps_its_number_when_it_is_moved_by_a_base_backup() {
    move_an_allocator_that_points_at_itself(|source| {
        let mut copy = source.backup(&[LOCAL]);
        copy.boot();
        copy
    });
}

#[test]
fn an_allocator_that_points_at_itself_keeps_its_number_when_it_is_moved_by_a_dump() {
    move_an_allocator_that_points_at_itself(|source| Server::from_dump(&source.dump(&[]), &[LOCAL, SMALL[0]]));
}

/// The member is named `shard`, and a hint names the first who is missing.
fn give_up_a_clone_while_a_member_reboots(clone_name: &str) {
    let (mut allocator, address, mut member, ledger) = fleet(&[]);
    let mut clone = member.backup(&[&format!("cluster_name = {clone_name}")]);
    clone.boot();
    ledger.draw(&clone, 10);
    member.await_memory();
    clone.crash();
    let mut restored = allocator.backup(&["idgen.grant_timeout = 3s"]);
    ledger.draw(&member, MANY);
    member.stop();
    allocator.crash();

    restored.boot();
    address.retarget(restored.port);
    let refusal = restored.refusal("SELECT segment_next('t')").says("53000").says("waiting for reports from");
    let names = restored.sql("SELECT name FROM idgen.members WHERE missing");
    let gone = names.lines().find(|name| is_at(name, clone.port)).unwrap();
    let hinted = refusal.remedy();
    if hinted.contains(gone) || !hinted.contains('\'') {
        restored.sql(hinted);
    } else {
        restored.sql(&format!("SELECT idgen.retire('{gone}')"));
    }
    ledger.draw_until_refused(&restored, TAG, MANY);
    member.boot();
    let operator = Operator { allocator: &restored, gone: &[], ledger: &ledger };
    [&member, &restored].into_iter().for_each(|server| operator.draw(server, MANY));
    ledger.check();
}

#[test]
fn the_hint_for_a_destroyed_clone_spares_a_member_that_is_rebooting() {
    give_up_a_clone_while_a_member_reboots("clone");
}

#[test]
fn a_destroyed_clone_is_retired_by_name_if_the_hint_names_a_member_that_is_rebooting() {
    give_up_a_clone_while_a_member_reboots("staging");
}
