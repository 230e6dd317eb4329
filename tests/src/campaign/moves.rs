//! What operators do. Where idgen refuses, they do what its hint says and nothing else.

use super::fleet::{ALLOCATOR, Backups, DATABASES, Fleet, Node, PINNED, SETTINGS};
use super::{bursts, compound};
use crate::sandbox::{self, run};
use crate::server::{LOCAL, conninfo, pointing_at};
use crate::{Link, Proxy, Server, Session, until};
use rand::seq::SliceRandom;
use rand::{RngExt, rngs::StdRng};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Copy {
    BaseBackup,
    PointInTime,
    Dump,
    Files,
    Subscriber,
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    /// The allocator is lost, and a backup from some rounds ago takes its address.
    Restore(Copy),
    /// Its disk goes back to a snapshot, so that the start looks like any other.
    Snapshot,
    /// Members are repointed one by one at a copy, while the source runs on.
    Relocate(Copy),
    /// The allocator is cloned to make a shard, and started before its setting is changed.
    CloneAllocator,
    RestoreMember,
    /// A member is pointed at another fleet's allocator, and back.
    Stray,
    /// An empty allocator takes the old one's address.
    Replace,
    Switchover,
    /// One standby is promoted and lost, and then another that never followed it.
    Siblings,
    /// The allocator goes back to a backup, and a member is rolled forward to the end of its WAL.
    RestoreBoth,
    FailoverAfterCrash,
    CascadedFailover,
    MemberFailover,
    /// A member's clone runs while the original is frozen past its lease.
    CloneFrozen,
    /// A tag is advanced by more than a recovery skips, and the allocator is restored.
    AdvanceAndRestore,
    /// The allocator and a member are stopped, and go on as copies of their files.
    CopyBoth,
}

pub const ALL: [Move; 22] = [
    Move::Restore(Copy::BaseBackup),
    Move::Restore(Copy::PointInTime),
    Move::Restore(Copy::Dump),
    Move::Snapshot,
    Move::Relocate(Copy::BaseBackup),
    Move::Relocate(Copy::Dump),
    Move::Relocate(Copy::Files),
    Move::Relocate(Copy::Subscriber),
    Move::CloneAllocator,
    Move::RestoreMember,
    Move::Stray,
    Move::Replace,
    Move::Switchover,
    Move::Switchover,
    Move::Siblings,
    Move::RestoreBoth,
    Move::FailoverAfterCrash,
    Move::CascadedFailover,
    Move::MemberFailover,
    Move::CloneFrozen,
    Move::AdvanceAndRestore,
    Move::CopyBoth,
];

/// Until its first member comes, the second database of a restored dump cannot know of the first.
const BEFORE_THE_FIRST_MEMBER: [&str; 2] = ["is stale", "not its own"];

impl Move {
    pub fn make(self, fleet: &mut Fleet, rng: &mut StdRng) {
        let member = rng.random_range(1..=PINNED);
        if fleet.backups.is_none() {
            fleet.backups = Some(back_up(fleet.allocator()));
        }
        // One member may be stopped or cut off for the whole move.
        match (self, rng.random_range(0..3)) {
            (Move::Restore(_) | Move::Switchover | Move::Siblings, 0) => fleet.nodes[member].server.stop(),
            (Move::Restore(_) | Move::Switchover | Move::Siblings, 1) => fleet.nodes[member].link.set(Link::Cut),
            _ => {}
        }
        match self {
            Move::Restore(copy) => {
                let backups = fleet.backups.take().unwrap();
                fleet.nodes[ALLOCATOR].server.crash();
                let restored = start(fleet, copy, backups);
                take_over(fleet, restored, Some(member));
            }
            Move::Snapshot => snapshot(fleet),
            Move::Relocate(copy) => relocate(fleet, copy, rng),
            Move::CloneAllocator => clone_allocator(fleet),
            Move::RestoreMember => restore_member(fleet, member),
            Move::Stray => stray(fleet, member),
            Move::Replace => replace(fleet),
            Move::Switchover => {
                let standby = fleet.take_standby();
                fleet.nodes[ALLOCATOR].server.stop();
                standby.promote();
                take_over(fleet, standby, Some(member));
            }
            Move::Siblings => {
                let [first, second] = [(); 2].map(|()| fleet.take_standby());
                fleet.nodes[ALLOCATOR].link.set(Link::Cut);
                for standby in [first, second] {
                    fleet.nodes[ALLOCATOR].server.crash();
                    standby.promote();
                    take_over(fleet, standby, Some(member));
                    std::thread::sleep(Duration::from_millis(1500));
                }
            }
            Move::RestoreBoth => compound::restore_both(fleet, member, rng),
            Move::FailoverAfterCrash => compound::fail_over_after_a_crash(fleet),
            Move::CascadedFailover => compound::promote_a_cascaded_standby(fleet),
            Move::MemberFailover => compound::fail_a_member_over(fleet, member),
            Move::CloneFrozen => compound::clone_a_frozen_member(fleet, rng),
            Move::AdvanceAndRestore => compound::advance_and_restore(fleet, rng),
            Move::CopyBoth => compound::copy_both_cold(fleet, member),
        }
        // The next restore is from now or from earlier.
        if fleet.backups.is_none() && rng.random() {
            fleet.backups = Some(back_up(fleet.allocator()));
        }
    }
}

pub fn back_up(server: &Server) -> Backups {
    let is_early = server.number("SELECT count(*) FROM pg_replication_origin WHERE roname ~ '^idgen_allocator'") == 0;
    let is_of_copy = server.sql("SELECT bool_or(is_copy <> 0) FROM idgen.state_for_dump()") == "t";
    let base = server.backup(&[]);
    let dumps = DATABASES.map(|database| {
        let file = base.file(database);
        std::fs::rename(server.dump(&["--dbname", database, "--no-publications"]), &file).unwrap();
        file
    });
    Backups { base, dumps, is_early, is_of_copy }
}

fn empty() -> Server {
    let mut server = Server::create(&sandbox::bindir(), &[&SETTINGS[..], &[LOCAL]].concat());
    server.boot();
    server
}

fn restore_second(server: &Server, dump: &PathBuf) {
    server.sql(&format!("CREATE DATABASE {}", DATABASES[1]));
    run(server.client("pg_restore").args(["--exit-on-error", "--dbname", DATABASES[1]]).arg(dump));
}

pub fn start(fleet: &mut Fleet, copy: Copy, Backups { mut base, dumps, is_early, is_of_copy }: Backups) -> Server {
    if is_early {
        fleet.excuse(&BEFORE_THE_FIRST_MEMBER);
    }
    if is_early || is_of_copy {
        fleet.excuse(&["base backup"]);
    }
    match copy {
        Copy::PointInTime => base.recover_in_time(),
        Copy::Dump | Copy::Subscriber => {
            fleet.excuse(&BEFORE_THE_FIRST_MEMBER);
            let server = empty();
            if copy == Copy::Dump {
                server.restore(&dumps[0], &[])
            } else {
                subscribe(&server, fleet.allocator())
            }
            restore_second(&server, &dumps[1]);
            return server;
        }
        _ => base.boot(),
    }
    base
}

fn subscribe(subscriber: &Server, publisher: &Server) {
    publisher.sql("DROP PUBLICATION IF EXISTS everything; CREATE PUBLICATION everything FOR ALL TABLES");
    // The publisher commits lazily, and its slot waits for the WAL to be flushed.
    publisher.reload(&["wal_writer_delay = 10ms"]);
    subscriber.sql("CREATE EXTENSION idgen");
    subscriber.reload(&["max_sync_workers_per_subscription = 3"]);
    subscriber.sql(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION everything", conninfo(publisher.port)));
    subscriber.await_true("SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel");
}

/// `server` takes the address of an allocator that has stopped. A member that is cut off stays so.
pub fn take_over(fleet: &mut Fleet, server: Server, away: Option<usize>) {
    let old = fleet.swap_allocator(server);
    fleet.retire(old);
    fleet.standby = None;
    let is_cut = away.filter(|&member| fleet.nodes[member].link.is_cut());
    fleet.retarget_members();
    is_cut.into_iter().for_each(|member| fleet.nodes[member].link.set(Link::Cut));
}

fn snapshot(fleet: &mut Fleet) {
    fleet.standby = None;
    let term = |fleet: &Fleet| fleet.allocator().sql("SELECT term FROM idgen.state");
    let (before, server) = (term(fleet), &mut fleet.nodes[ALLOCATOR].server);
    server.crash();
    let snapshot = server.cold_copy();
    server.boot();
    fleet.await_service();
    assert_eq!(term(fleet), before, "a plain restart passed for a restore");
    bursts::burst(fleet.allocator(), DATABASES[0], &fleet.ledger);
    // Members learn every second.
    std::thread::sleep(Duration::from_millis(1200));
    // Like any restored server, it gets new writers: under a new node number, its IDs need not rise.
    let mut lost = fleet.nodes.remove(ALLOCATOR);
    lost.server.crash();
    let mut server = fleet.retire(lost);
    server.roll_back_to(&snapshot);
    server.boot();
    let link = Proxy::to(server.port);
    fleet.nodes.insert(ALLOCATOR, Node::new(server, link, &fleet.ledger));
    fleet.await_service();
}

fn relocate(fleet: &mut Fleet, copy: Copy, rng: &mut StdRng) {
    fleet.standby = None;
    let server = if copy == Copy::Files {
        let source = &mut fleet.nodes[ALLOCATOR].server;
        source.stop();
        let mut server = source.cold_copy();
        source.boot();
        server.boot();
        server
    } else {
        let backups = back_up(fleet.allocator());
        start(fleet, copy, backups)
    };
    let source = fleet.swap_allocator(server);
    let mut order: Vec<_> = (1..=PINNED).collect();
    order.shuffle(rng);
    for index in order {
        let link = Proxy::to(fleet.allocator().port);
        let Node { server, link: old_link, .. } = &mut fleet.nodes[index];
        if rng.random() {
            server.reload(&[&pointing_at(link.port)]);
        } else {
            server.configure(&[&pointing_at(link.port)]);
            server.restart();
        }
        // Long enough for its farewell over the old link.
        std::thread::sleep(Duration::from_millis(200));
        *old_link = link;
    }
    fleet.await_service();
    fleet.retire(source);
    if copy == Copy::Subscriber {
        for statement in
            ["ALTER SUBSCRIPTION s DISABLE", "ALTER SUBSCRIPTION s SET (slot_name = NONE)", "DROP SUBSCRIPTION s"]
        {
            fleet.allocator().sql(statement);
        }
    }
}

fn clone_allocator(fleet: &mut Fleet) {
    let (mut clone, link) = (fleet.allocator().backup(&[]), Proxy::to(fleet.allocator().port));
    clone.boot();
    let is_ahead = fleet.allocator().number("SELECT idgen_status()->'clock_lead_ms'") > 3000;
    let clone = if is_ahead { Node::without_snowflakes } else { Node::new }(clone, link, &fleet.ledger);
    clone.server.refusal("SELECT segment_next('t')").says("running, points at it");
    clone.server.reload(&[&pointing_at(clone.link.port)]);
    fleet.clones.push(clone);
    // Its link is not one of those that follow a failover.
    fleet.await_service();
    let clone = fleet.clones.pop().unwrap();
    fleet.retire(clone);
}

fn restore_member(fleet: &mut Fleet, member: usize) {
    let (mut backup, link) = (fleet.nodes[member].server.backup(&[]), Proxy::to(fleet.allocator().port));
    fleet.await_service();
    fleet.nodes[member].server.crash();
    backup.configure(&[&pointing_at(link.port)]);
    backup.boot();
    replace_member(fleet, member, backup, link);
}

/// `server` runs, and points at `link`.
pub fn replace_member(fleet: &mut Fleet, member: usize, server: Server, link: Proxy) {
    let lost = std::mem::replace(&mut fleet.nodes[member], Node::new(server, link, &fleet.ledger));
    fleet.retire(lost);
}

fn await_other_fleet(member: &Server) -> crate::Refusal {
    member.await_true("idgen_status()->>'waiting_for' LIKE '%another fleet%'");
    member.refusal("SELECT snowflake_next()").says("another fleet")
}

fn stray(fleet: &mut Fleet, member: usize) {
    fleet.excuse(&["another fleet"]);
    let (other, Node { server, link, .. }) = (Server::local(&SETTINGS), &fleet.nodes[member]);
    server.reload(&[&pointing_at(other.port)]);
    await_other_fleet(server).says("Point idgen.allocator back");
    server.reload(&[&pointing_at(link.port)]);
}

fn replace(fleet: &mut Fleet) {
    fleet.excuse(&["another fleet"]);
    let new = empty();
    new.sql("CREATE EXTENSION idgen");
    new.add_database(DATABASES[1]);
    (fleet.backups, fleet.standby) = (None, None);
    fleet.nodes[ALLOCATOR].server.stop();
    fleet.nodes[1..].iter().for_each(|node| node.link.retarget(new.port));
    // The hint asks that the old allocator is stopped, and that every member is repointed, first.
    let refusals: Vec<_> = fleet.nodes[1..].iter().map(|node| await_other_fleet(&node.server)).collect();
    for (Node { server, .. }, refusal) in fleet.nodes[1..].iter().zip(refusals) {
        let change = || Session::open(server.port, "postgres", "postgres")?.try_sql(refusal.remedy());
        until("the member has changed its fleet", || change().is_ok());
    }
    take_over(fleet, new, None);
}
