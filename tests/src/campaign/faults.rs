//! What machines do.

use super::bursts;
use super::fleet::{ALLOCATOR, Fleet, Node, PINNED};
use super::service::Harm;
use crate::server::conninfo;
use crate::{Link, Proxy};
use std::ops::Range;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillBackend,
    KillWorker,
    KillPostmaster,
    KillAll,
    Restart,
    Terminate,
    Cancel,
    Freeze,
    /// Seconds.
    Clock(i32),
    Link(Link),
    Reload,
    Advance,
    Clone,
    /// Crashes the allocator, and promotes a standby that lags by this many milliseconds.
    Promote(u64),
}

pub const ALL: [Fault; 21] = [
    Fault::KillBackend,
    Fault::KillWorker,
    Fault::KillPostmaster,
    Fault::KillAll,
    Fault::Restart,
    Fault::Terminate,
    Fault::Cancel,
    Fault::Freeze,
    Fault::Clock(-3600),
    Fault::Clock(-1),
    Fault::Clock(1),
    Fault::Clock(60),
    Fault::Link(Link::Cut),
    Fault::Link(Link::Silent),
    Fault::Link(Link::Mute),
    Fault::Link(Link::Open(200)),
    Fault::Reload,
    Fault::Advance,
    Fault::Clone,
    Fault::Promote(0),
    Fault::Promote(300),
];

impl Fault {
    pub fn targets(self) -> Range<usize> {
        if matches!(self, Fault::Clone) { 1..PINNED } else { 0..PINNED + 1 }
    }

    /// Clocks and links go wrong first, so that crashes happen under them; a frozen server takes no more.
    pub fn turn(self) -> u8 {
        match self {
            Fault::Promote(_) => 0,
            Fault::Clock(_) | Fault::Link(_) => 1,
            Fault::Freeze => 3,
            _ => 2,
        }
    }

    /// What it may do to the server `other`.
    pub fn harm(self, target: usize, other: usize) -> Harm {
        match self {
            // An advance cuts reserves, and an allocator with a wrong clock renews no lease.
            Fault::Advance => Harm::Any,
            Fault::Clock(_) if target == ALLOCATOR => Harm::Any,
            Fault::Clone => Harm::None,
            // The allocator's link leads to its standby.
            Fault::Link(_) if target == ALLOCATOR => Harm::None,
            Fault::Link(_) if target == other => Harm::Alone,
            Fault::Promote(_) if other == ALLOCATOR => Harm::Any,
            Fault::Promote(_) => Harm::Alone,
            _ if target == other => Harm::Any,
            _ if target == ALLOCATOR => Harm::Alone,
            _ => Harm::None,
        }
    }

    pub fn inflict(self, fleet: &mut Fleet, target: usize) {
        let (round, Node { server, link, .. }) = (fleet.schedule.len(), &mut fleet.nodes[target]);
        let signal =
            |function: &str, which: &str| format!("SELECT {function}(pid) FROM pg_stat_activity WHERE {which}");
        // A move may have left it stopped.
        server.boot();
        match self {
            Fault::KillBackend => server.kill_child("client backend"),
            Fault::KillWorker => server.kill_child("idgen worker"),
            Fault::KillPostmaster => server.kill_postmaster(),
            Fault::KillAll => server.crash(),
            Fault::Restart => server.stop(),
            Fault::Terminate => {
                server.sql(&signal(
                    "pg_terminate_backend",
                    "application_name IN ('writer', 'idgen') OR backend_type LIKE 'idgen %'",
                ));
                // The postmaster takes as long to start it again as these writers wait.
                fleet.excuse(&["worker is not running"]);
            }
            Fault::Cancel => (0..20).for_each(|_| {
                drop(server.sql(&signal("pg_cancel_backend", "application_name IN ('writer', 'idgen')")))
            }),
            Fault::Freeze => return server.freeze(),
            Fault::Clock(seconds) => server.set_clock(&format!("{seconds:+}")),
            Fault::Link(state) => link.set(state),
            // To a number of its own, and back to none. A copy cannot know that its source keeps a pin.
            Fault::Reload if target == ALLOCATOR => {
                server.reload(&[&format!("idgen.node_id = {}", 600 + round % 2)]);
                std::thread::sleep(Duration::from_millis(100));
                server.reload(&["idgen.node_id = -1"]);
            }
            Fault::Reload => {
                server.reload(&[&format!("idgen.allocator = '{} keepalives_idle={round}'", conninfo(link.port))])
            }
            // Both go further than a recovery skips. They may fail, since the link may be down.
            Fault::Advance => {
                drop(server.connect().try_sql("SELECT segment_advance('t', segment_next('t') + 20000000)"));
                bursts::leap(server, &fleet.ledger);
            }
            Fault::Clone => {
                let (mut clone, link) = (server.backup(&[]), Proxy::to(link.port));
                clone.boot();
                fleet.clones.push(Node::new(clone, link, &fleet.ledger));
            }
            Fault::Promote(lag) => {
                let standby = fleet.take_standby();
                fleet.nodes[ALLOCATOR].link.set(Link::Cut);
                std::thread::sleep(Duration::from_millis(lag));
                fleet.nodes[ALLOCATOR].server.crash();
                standby.promote();
                let old = fleet.swap_allocator(standby);
                fleet.retire(old);
                fleet.retarget_members();
            }
        }
        fleet.nodes[target].server.boot();
    }
}
