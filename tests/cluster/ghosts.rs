//! A fleet in which every real server is up waits for no person.

use idgen_tests::server::{LOCAL, pointing_at};
use idgen_tests::{Ledger, Proxy, Server};

const SETTINGS: [&str; 2] = ["idgen.lease_time = 2s", "idgen.grant_timeout = 1min"];
const LISTED: &str = "SELECT count(*) FROM idgen.members";

/// The allocator is restored from a backup that is older than `change`, and from one that is newer.
fn restore_after(change: impl Fn(Server, &Proxy) -> Server) {
    let (mut allocator, ledger) = (Server::local(&SETTINGS), Ledger::default());
    let address = Proxy::to(allocator.port);
    let member = Server::member(address.port, &SETTINGS);
    ledger.draw_unordered(&mut member.connect(), 100);
    member.await_memory();
    let older = allocator.backup(&[]);
    let member = change(member, &address);
    ledger.draw_unordered(&mut member.connect(), 100);
    allocator.await_true(&format!("({LISTED}) = 1"));
    member.await_memory();
    for mut backup in [allocator.backup(&[]), older] {
        allocator.crash();
        backup.boot();
        address.retarget(backup.port);
        backup.await_true("idgen_status()->>'state' = 'serving'");
        ledger.draw_unordered(&mut backup.connect(), 100);
        ledger.draw_unordered(&mut member.connect(), 10_000);
        allocator = backup;
    }
    ledger.check();
}

#[test]
fn three_clones_come_and_go() {
    restore_after(|member, _| {
        for _ in 0..3 {
            let mut clone = member.backup(&[]);
            clone.boot();
            clone.sql("SELECT segment_next('t')");
        }
        member
    });
}

#[test]
fn a_member_gets_a_new_name() {
    restore_after(|mut member, _| {
        member.configure(&["cluster_name = 'renamed'"]);
        member.restart();
        member
    });
}

#[test]
fn a_member_gets_a_new_volume_and_port() {
    restore_after(|mut member, _| {
        member.stop();
        let mut moved = member.cold_copy();
        moved.boot();
        moved
    });
}

#[test]
fn a_member_is_upgraded() {
    restore_after(|mut member, address| {
        member.stop();
        let mut upgraded = member.pg_upgrade(&[SETTINGS[0], SETTINGS[1], &pointing_at(address.port)]);
        upgraded.boot();
        upgraded
    });
}

#[test]
fn a_members_old_primary_is_retired() {
    restore_after(|mut member, _| {
        let standby = member.standby(member.port, &[]);
        standby.catch_up_with(&member);
        member.stop();
        standby.promote();
        standby
    });
}

#[test]
fn both_servers_are_stopped_and_copied_to_new_volumes() {
    let (mut allocator, ledger) = (Server::local(&SETTINGS[1..]), Ledger::default());
    let address = Proxy::to(allocator.port);
    let mut member = Server::member(address.port, &SETTINGS[1..]);
    [&allocator, &member].into_iter().for_each(|server| ledger.draw(server, 5000));
    [&mut member, &mut allocator].into_iter().for_each(Server::stop);
    let mut copies = [allocator.cold_copy(), member.cold_copy()];
    address.retarget(copies[0].port);
    copies.iter_mut().for_each(Server::boot);
    copies.iter().for_each(|server| ledger.draw(server, 5000));
    ledger.check();
}

#[test]
fn an_allocator_whose_tag_is_past_half_of_bigint_is_restored() {
    let (mut allocator, ledger) = (Server::local(&SETTINGS[1..]), Ledger::default());
    let address = Proxy::to(allocator.port);
    let member = Server::member(address.port, &SETTINGS[1..]);
    member.await_memory();
    let mut backup = allocator.backup(&[]);
    allocator.sql("SELECT segment_advance('t', (1::bigint << 62) + (1::bigint << 60))");
    ledger.draw(&allocator, 100);
    member.await_memory();
    allocator.crash();
    backup.boot();
    address.retarget(backup.port);
    [&backup, &member].into_iter().for_each(|server| ledger.draw(server, 5000));
    ledger.check();
}

#[test]
fn a_member_that_comes_while_a_dump_is_being_restored_joins_the_restored_fleet() {
    let (mut allocator, ledger) = (Server::local(&SETTINGS[1..]), Ledger::default());
    let address = Proxy::to(allocator.port);
    let member = Server::member(address.port, &SETTINGS[1..]);
    ledger.draw(&member, 5000);
    let dump = allocator.dump(&[]);
    allocator.stop();
    let mut restored = Server::create(&idgen_tests::sandbox::bindir(), &[LOCAL, SETTINGS[1]]);
    restored.boot();
    restored.restore(&dump, &["--section=pre-data"]);
    let newcomer = Server::member(restored.port, &SETTINGS[1..]);
    newcomer.await_true("(idgen_status()->'allocator'->>'last_reply_at') IS NOT NULL OR idgen_status()->'allocator'->>'last_error' IS NOT NULL");
    restored.restore(&dump, &["--section=data", "--section=post-data"]);
    address.retarget(restored.port);
    let fleet = member.sql("SELECT idgen_status()->>'fleet'");
    newcomer.await_true(&format!("SELECT s->>'fleet' = '{fleet}' AND s->>'waiting_for' IS NULL FROM idgen_status() s"));
    [&newcomer, &member, &restored].into_iter().for_each(|server| ledger.draw(server, 5000));
    ledger.check();
}
