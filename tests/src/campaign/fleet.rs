//! The servers of a campaign, their writers, and what must hold between two rounds.

use super::bursts;
use super::service::{Harm, Holdings};
use crate::operator::{is_at, retire_one};
use crate::server::{FAKE_CLOCK, LAZY_WAL};
use crate::writers::Calls;
use crate::{Generator, Ledger, Link, Proxy, Refusal, Server, Writers, until};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

const GENERATORS: [Generator; 4] =
    [Generator::Snowflake, Generator::Segment("t"), Generator::Segment("small"), Generator::Scope("acme")];
/// Short, so that leases run out and numbers change hands.
pub const SETTINGS: [&str; 6] = [
    FAKE_CLOCK,
    LAZY_WAL,
    "idgen.lease_time = 2s",
    "idgen.grant_timeout = 1s",
    "wal_level = logical",
    "wal_keep_size = 64MB",
];
pub const DATABASES: [&str; 2] = ["postgres", "second"];
pub const ALLOCATOR: usize = 0;
pub const PINNED: usize = 3;

/// What any fault may cause: a lost connection, a shutdown, a cancel, an outage, a held pin, a wrong clock.
/// Each loss also holds node numbers back for a lease, so a quick run of them can leave none free.
const ALWAYS_EXCUSED: [&str; 9] = [
    "lost: ",
    "57P0",
    "57014",
    "53000",
    "55006",
    "ms off the allocator's",
    "but the lease of node",
    "25P02",
    "node numbers are held",
];
/// What only some moves may cause, even as the cause of an outage.
const NEVER_EXCUSED: [&str; 6] =
    ["another fleet", "base backup", "is stale", "not its own", "moved to a copy", "does not exist"];

pub struct Node {
    writers: [Writers; 2],
    pub server: Server,
    /// A member's link to the allocator, or the allocator's to its standby.
    pub link: Proxy,
}

pub struct Backups {
    pub base: Server,
    pub dumps: [PathBuf; 2],
    /// Of a restored dump that no member had reached yet.
    pub is_early: bool,
    /// Of a base backup that had yet to recover, whose copies are copies too until a member comes.
    pub is_of_copy: bool,
}

pub struct Fleet {
    seed: u64,
    pub schedule: Vec<(Instant, String)>,
    pub ledger: Ledger,
    pub nodes: Vec<Node>,
    pub standby: Option<Server>,
    /// Servers that are dropped once they have served.
    pub clones: Vec<Node>,
    pub backups: Option<Backups>,
    /// What this round's move may cause, and what the last one's might.
    excused: [Vec<&'static str>; 2],
    /// For each node in this round, and in the last, whose calls may still have been under way.
    harm: [[Harm; PINNED + 1]; 2],
    holdings: [Holdings; PINNED + 1],
    pub calls: Calls,
    pub unpredicted: Vec<String>,
}

impl Node {
    pub fn new(server: Server, link: Proxy, ledger: &Ledger) -> Node {
        Node::with(server, link, ledger, &GENERATORS)
    }

    /// A clone of a promoted server starts a minute ahead, which a lease this short would have to wait out.
    pub fn without_snowflakes(server: Server, link: Proxy, ledger: &Ledger) -> Node {
        Node::with(server, link, ledger, &GENERATORS[1..])
    }

    fn with(server: Server, link: Proxy, ledger: &Ledger, generators: &[Generator]) -> Node {
        Node {
            writers: DATABASES.map(|database| Writers::start_in(server.port, database, ledger, generators, 4000)),
            server,
            link,
        }
    }
}

impl Fleet {
    pub fn start(seed: u64) -> Fleet {
        let (allocator, ledger) = (Server::local(&SETTINGS), Ledger::default());
        allocator.sql(bursts::CREATE);
        allocator.sql("SELECT segment_alter('t', 1000, 50000), segment_create('small', 1, 100, 10000); CHECKPOINT");
        let mut nodes = Vec::new();
        for index in 1..=PINNED {
            let (link, pin) = (Proxy::to(allocator.port), if index == PINNED { "idgen.node_id = 500" } else { "" });
            let member = Server::member(link.port, &[&SETTINGS[..], &[pin]].concat());
            member.add_database(DATABASES[1]);
            member.await_value("SELECT snowflake_next()");
            nodes.push(Node::new(member, link, &ledger));
        }
        allocator.add_database(DATABASES[1]);
        let link = Proxy::to(allocator.port);
        nodes.insert(ALLOCATOR, Node::new(allocator, link, &ledger));
        let (schedule, clones, excused, holdings, calls, unpredicted) = Default::default();
        let mut fleet = Fleet {
            seed,
            schedule,
            ledger,
            nodes,
            standby: None,
            clones,
            backups: None,
            excused,
            harm: [[Harm::Any; PINNED + 1]; 2],
            holdings,
            calls,
            unpredicted,
        };
        fleet.heal();
        fleet
    }

    pub fn allocator(&self) -> &Server {
        &self.nodes[ALLOCATOR].server
    }

    pub fn excuse(&mut self, causes: &[&'static str]) {
        self.excused[0].extend(causes);
    }

    pub fn expect(&mut self, harm: impl Fn(usize) -> Harm) {
        for (index, known) in self.harm[0].iter_mut().enumerate().filter(|(index, known)| harm(*index) > **known) {
            *known = harm(index);
        }
    }

    /// Makes a running server the allocator, and returns the last one. Members' links are left alone.
    pub fn swap_allocator(&mut self, server: Server) -> Node {
        let link = Proxy::to(server.port);
        std::mem::replace(&mut self.nodes[ALLOCATOR], Node::new(server, link, &self.ledger))
    }

    /// As a failover address or a DNS name would.
    pub fn retarget_members(&self) {
        self.nodes[1..].iter().for_each(|node| node.link.retarget(self.allocator().port));
    }

    /// A standby that has caught up.
    pub fn take_standby(&mut self) -> Server {
        let Node { server, link, .. } = &self.nodes[ALLOCATOR];
        let standby = self.standby.take().unwrap_or_else(|| server.standby(link.port, &[]));
        standby.catch_up_with(server);
        standby
    }

    /// Ends a node's writers, and returns its server.
    pub fn retire(&self, node: Node) -> Server {
        self.check_refusals(node.writers.into_iter().flat_map(Writers::finish));
        node.server
    }

    /// Undoes every fault, and demands that every database then issues from every generator.
    pub fn heal(&mut self) {
        for Node { server, link, .. } in &mut self.nodes {
            server.thaw();
            server.set_clock("+0");
            link.set(Link::Open(0));
            server.boot();
            assert!(
                !server.has_crashed_by_itself(),
                "a process on port {} died of something other than a fault",
                server.port
            );
        }
        self.await_service();
        // It meets any value that this round forgot, and gives the next restore something to forget.
        let round = self.schedule.len();
        let (node, database) = (round % self.nodes.len(), DATABASES[round / self.nodes.len() % 2]);
        bursts::burst(&self.nodes[node].server, database, &self.ledger);
        for clone in std::mem::take(&mut self.clones) {
            self.retire(clone);
        }
        self.check_refusals(self.nodes.iter().flat_map(|node| &node.writers).flat_map(Writers::take_refusals));
        self.excused = [Vec::new(), std::mem::take(&mut self.excused[0])];
        self.count_calls();
    }

    fn count_calls(&mut self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let mut by_generator = BTreeMap::<_, Calls>::new();
            for (generator, calls) in node.writers.iter().flat_map(Writers::take_calls) {
                *by_generator.entry(generator).or_default() += calls;
                self.calls += calls;
            }
            let holdings = &self.holdings[index];
            for (generator, calls) in by_generator.into_iter().filter(|(_, calls)| calls.failed > 0) {
                if !self.harm.iter().any(|harm| holdings.predicts(harm[index], generator, calls)) {
                    let round = self.schedule.last().map_or("", |(_, round)| round);
                    self.unpredicted
                        .push(format!("server {index}, {generator:?}: {calls:?} with {holdings:?}, in {round}"));
                }
            }
            if index != ALLOCATOR {
                self.holdings[index] = Holdings::of(&node.server, &GENERATORS);
            }
        }
        self.harm = [Default::default(), self.harm[0]];
    }

    pub fn await_service(&self) {
        let (since, all) = (Instant::now(), || self.nodes.iter().chain(&self.clones));
        until("every database issues IDs", || {
            // The one thing that a hint leaves to an operator. Servers that have been dropped are gone for good.
            retire_one(self.allocator().port, |name| !all().any(|node| is_at(name, node.server.port)));
            all().flat_map(|node| &node.writers).all(|writers| writers.has_served(since))
        });
    }

    /// Returns how many IDs there were.
    pub fn finish(mut self) -> usize {
        for node in std::mem::take(&mut self.nodes) {
            self.retire(node);
        }
        self.ledger.check();
        self.ledger.count()
    }

    fn check_refusals(&self, refusals: impl Iterator<Item = Refusal>) {
        let has = |causes: &[&str], refusal: &Refusal| causes.iter().any(|cause| refusal.0.contains(cause));
        let is_excused = |refusal: &Refusal| {
            has(&self.excused.concat(), refusal) || has(&ALWAYS_EXCUSED, refusal) && !has(&NEVER_EXCUSED, refusal)
        };
        let unexpected: Vec<_> = refusals.filter(|refusal| !is_excused(refusal)).take(3).collect();
        assert!(unexpected.is_empty(), "{unexpected:?}");
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The campaign with seed {} failed. Server 0 is the allocator. Its schedule:", self.seed);
            self.schedule.iter().for_each(|(began, round)| eprintln!("{:.1?} ago: {round}", began.elapsed()));
            for Node { server, .. } in &self.nodes {
                let status = crate::Session::open(server.port, "postgres", "postgres")
                    .and_then(|mut session| session.try_sql("SELECT idgen_status()"));
                eprintln!("Port {}: {status:?}", server.port);
            }
        }
    }
}
