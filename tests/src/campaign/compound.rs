//! Moves in which two things go wrong together, or one soon after the other.

use super::bursts;
use super::fleet::{ALLOCATOR, DATABASES, Fleet, Node, PINNED};
use super::moves::{self, Copy};
use crate::server::pointing_at;
use crate::{Link, Proxy, Server};
use rand::seq::IndexedRandom;
use rand::{RngExt, rngs::StdRng};
use std::time::Duration;

/// A lease, and the time that it takes to notice its end.
const PAST_A_LEASE: Duration = Duration::from_secs(5);

/// The others are cut off, so only the member's WAL knows of its last grants.
pub fn restore_both(fleet: &mut Fleet, member: usize, rng: &mut StdRng) {
    let backups = fleet.backups.take().unwrap();
    let backup = fleet.nodes[member].server.backup(&[]);
    (1..=PINNED).filter(|&other| other != member).for_each(|other| fleet.nodes[other].link.set(Link::Cut));
    bursts::burst(&fleet.nodes[member].server, DATABASES.choose(rng).unwrap(), &fleet.ledger);
    fleet.nodes[ALLOCATOR].server.crash();

    let mut lost = fleet.nodes.remove(member);
    lost.server.crash();
    let mut server = fleet.retire(lost);
    backup.take_wal_of(&server);
    server.replace_files_with(&backup);
    let link = Proxy::to(fleet.allocator().port);
    server.configure(&[&pointing_at(link.port)]);
    // With no recovery.signal, which would put its snowflakes a minute beyond a lease this short.
    server.boot();
    fleet.nodes.insert(member, Node::new(server, link, &fleet.ledger));

    let restored = moves::start(fleet, Copy::BaseBackup, backups);
    moves::take_over(fleet, restored, None);
}

/// The standby has just streamed the checkpoint that ends a crash recovery.
pub fn fail_over_after_a_crash(fleet: &mut Fleet) {
    let standby = fleet.take_standby();
    let Node { server, link, .. } = &mut fleet.nodes[ALLOCATOR];
    server.crash();
    server.boot();
    standby.catch_up_with(server);
    link.set(Link::Cut);
    lose_a_little_and_promote(fleet, standby);
}

/// It has seen a clean stop, and not the restart that its upstream has seen.
pub fn promote_a_cascaded_standby(fleet: &mut Fleet) {
    let direct = fleet.take_standby();
    let (cascade, server) = (Proxy::to(direct.port), &mut fleet.nodes[ALLOCATOR].server);
    let cascaded = server.standby(cascade.port, &[]);
    direct.catch_up_with(server);
    server.stop();
    let end = direct.sql("SELECT pg_last_wal_receive_lsn()");
    cascaded.await_true(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
    cascade.set(Link::Cut);
    server.boot();
    lose_a_little_and_promote(fleet, cascaded);
}

fn lose_a_little_and_promote(fleet: &mut Fleet, standby: Server) {
    bursts::little(fleet.allocator(), &fleet.ledger);
    fleet.nodes[ALLOCATOR].server.crash();
    standby.promote();
    moves::take_over(fleet, standby, None);
}

pub fn fail_a_member_over(fleet: &mut Fleet, member: usize) {
    let (link, primary) = (Proxy::to(fleet.allocator().port), &mut fleet.nodes[member].server);
    let replication = Proxy::to(primary.port);
    // The default would put its snowflakes a minute beyond a lease this short.
    let standby = primary.standby(replication.port, &[&pointing_at(link.port), "idgen.failover_skip = 1"]);
    bursts::burst(primary, DATABASES[0], &fleet.ledger);
    standby.catch_up_with(primary);
    replication.set(Link::Cut);
    bursts::little(primary, &fleet.ledger);
    primary.crash();
    standby.promote();
    moves::replace_member(fleet, member, standby, link);
}

pub fn clone_a_frozen_member(fleet: &mut Fleet, rng: &mut StdRng) {
    let Node { server: original, link, .. } = &fleet.nodes[rng.random_range(1..PINNED)];
    let (mut clone, link) = (original.backup(&[]), Proxy::to(link.port));
    original.freeze();
    clone.boot();
    fleet.clones.push(Node::new(clone, link, &fleet.ledger));
    std::thread::sleep(PAST_A_LEASE);
    original.thaw();
    bursts::burst(original, DATABASES[0], &fleet.ledger);
}

pub fn advance_and_restore(fleet: &mut Fleet, rng: &mut StdRng) {
    // From now, so that the next burst reaches what was drawn after the advance.
    let backups = moves::back_up(fleet.allocator());
    if rng.random() {
        fleet.nodes[1..].iter().for_each(|node| node.link.set(Link::Cut));
    }
    bursts::leap(fleet.allocator(), &fleet.ledger);
    fleet.nodes[ALLOCATOR].server.crash();
    let restored = moves::start(fleet, Copy::BaseBackup, backups);
    moves::take_over(fleet, restored, None);
}

/// As when both get new volumes.
pub fn copy_both_cold(fleet: &mut Fleet, member: usize) {
    fleet.standby = None;
    let [mut copy, mut allocator] = [member, ALLOCATOR].map(|index| {
        fleet.nodes[index].server.stop();
        fleet.nodes[index].server.cold_copy()
    });
    let link = Proxy::to(allocator.port);
    copy.configure(&[&pointing_at(link.port)]);
    allocator.boot();
    copy.boot();
    moves::replace_member(fleet, member, copy, link);
    moves::take_over(fleet, allocator, None);
}
