//! What a database records about itself, in the one row of `idgen.state`.
//!
//! Invariant: before a database grants anything, its record has been settled against the server's
//! history. Settling adds to `skips`, which each counter pays when it is next used. So a promotion
//! costs one write however many tags there are, and any copy of the two tables still owes it.

use super::history::{Event, Kind, RESTORE_SKIP};
use crate::logic::codes::layout::Layout;
use crate::logic::draw::mark::Stamped;
use crate::logic::time::Millis;
use serde::{Deserialize, Serialize};

/// Random, and carried by every copy of the fleet's allocator. Its upper half is drawn with the
/// database and its lower half when the first member comes, so that two copies of one database
/// that each gain members are two fleets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetId(pub i64);

impl std::fmt::Display for FleetId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One branch of an allocator's history: a number that rises, then 32 random bits. Members remember
/// the latest that they have met, which is how an allocator learns that it has been overtaken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term(pub i64);

impl Term {
    pub fn next(self, random: u32) -> Term {
        Term(((self.0 >> 32) + 1).min(i32::MAX.into()) << 32 | i64::from(random))
    }

    /// `other` is later, or is a sibling.
    pub fn is_overtaken_by(self, other: Term) -> bool {
        other != self && other.0 >> 32 >= self.0 >> 32
    }
}

/// Totals over a database's life. A counter owes the difference from its own copy of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Skips {
    /// In thousandths of a tag's `max_step`.
    pub lost: i64,
    pub switchovers: i64,
}

impl Skips {
    /// Siblings share their last commit, so the skip grows with the time since, and the one that is
    /// promoted later lands above the other: by a block a second at first, then by one a minute,
    /// which is as long as a block lasts, and after a day by one an hour.
    fn lose(&mut self, blocks: u32, silence: Millis) {
        const DAY: Millis = 86_400_000;
        let within = |from: Millis, to: Millis| silence.clamp(from, to) - from;
        if blocks > 0 {
            self.lost += i64::from(blocks) * 1000 + within(0, 64_000) + within(64_000, DAY) / 60;
            self.lost += within(DAY, 30 * DAY) / 3600;
        }
    }
}

/// Where a record was last settled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lineage {
    pub system: i64,
    pub database: u32,
    pub timeline: u32,
    pub event: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Standing {
    /// It has only ever granted to itself.
    #[default]
    Alone,
    Allocator,
    /// It draws on another database.
    Joined,
}

/// An allocator only renews leases until every member has reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    /// From the last commit that survived to the loss, if that is known.
    pub silence: Millis,
}

/// The number that an unpinned allocator issues under.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnNode {
    /// After a recovery, until its server asks for a snowflake ID.
    Needed,
    /// Not used until a member remembers it, or a later copy could choose the same.
    Unheard(u32),
    Taken(u32),
}

impl Default for OwnNode {
    fn default() -> OwnNode {
        OwnNode::Taken(0)
    }
}

impl OwnNode {
    pub fn number(self) -> Option<u32> {
        match self {
            OwnNode::Needed => None,
            OwnNode::Unheard(node) | OwnNode::Taken(node) => Some(node),
        }
    }

    fn to_stored(self) -> i64 {
        match self {
            OwnNode::Taken(node) => node.into(),
            OwnNode::Needed => -1,
            OwnNode::Unheard(node) => -2 - i64::from(node),
        }
    }

    fn from_stored(stored: i64) -> OwnNode {
        match stored {
            0.. => OwnNode::Taken(stored as u32),
            -1 => OwnNode::Needed,
            _ => OwnNode::Unheard((-2 - stored) as u32),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record {
    pub lineage: Lineage,
    pub skips: Skips,
    /// Of the snowflake IDs in this database.
    pub layout: Option<Layout>,
    /// Ahead of every one of them. Dumps and `pg_upgrade` drop the server's mark, but carry this.
    pub mark: Stamped,
    pub fleet: FleetId,
    pub standing: Standing,
    /// Rises when the database joins a fleet, which makes all its counters stale at once.
    pub tenure: i64,
    /// It may have tags or keys that its fleet's allocator has not been given.
    pub has_unshared: bool,
    pub term: Term,
    /// Changes with each loss, which is how the table of leases notices one.
    pub lossy_term: Term,
    pub hold: Option<Hold>,
    pub own_node: OwnNode,
    /// Its `idgen.node_id`, or if that is inherited, its source's.
    pub own_pin: Option<u32>,
    /// It has recovered by itself, so it may be a copy whose source still issues under that pin.
    pub is_pin_inherited: bool,
    /// The other databases of its server have yet to hand their tags over to this allocator.
    pub is_gathering: bool,
}

impl Record {
    pub const COLUMNS: usize = 20;

    pub fn new(lineage: Lineage, fleet: FleetId) -> Record {
        Record { lineage, fleet, has_unshared: true, ..Record::default() }
    }

    /// False for an allocator of 0.1.0 too, until a member has come.
    pub fn has_fleet(&self) -> bool {
        self.standing == Standing::Joined || self.term != Term::default()
    }

    /// Before its first member, a database may be a backup of any fleet that it went on to found.
    pub fn may_serve(&self, fleet: FleetId) -> bool {
        if self.has_fleet() { fleet == self.fleet } else { fleet.0 >> 32 == self.fleet.0 >> 32 }
    }

    /// `promotions` is how many lie between the record's timeline and `here`. Only the server's
    /// latest event is known, so any other promotion counts as a crash that loses `failover_skip`.
    pub fn settle(&mut self, here: Lineage, event: Option<Event>, promotions: u32, failover_skip: u32, random: u32) {
        let before = std::mem::replace(&mut self.lineage, here);
        if before.system == here.system {
            let is_new = |event: &Event| event.id != before.event && event.timeline == here.timeline;
            let event = event.filter(is_new).filter(|event| promotions > 0 || !event.kind.is_promotion());
            for _ in u32::from(event.is_some_and(|event| event.kind.is_promotion()))..promotions {
                self.skips.lose(failover_skip, 0);
                self.branch(Some(Hold::default()), random);
            }
            event.into_iter().for_each(|event| self.undergo(event, random));
        } else if self.standing == Standing::Alone && event.is_some_and(|event| event.kind == Kind::Subscriber) {
            // The publisher goes on granting, and replication carries no move of a counter.
            self.tenure += 1;
        }
        // A dump, a TEMPLATE copy or pg_upgrade. Each was complete when it was made, so it owes no skip.
        if (before.system, before.database) != (here.system, here.database) {
            self.branch(Some(Hold::default()), random);
        }
    }

    fn undergo(&mut self, Event { kind, skip, silence, .. }: Event, random: u32) {
        let hold = match kind {
            Kind::Switchover => {
                self.skips.switchovers += 1;
                self.term = self.later_term(random);
                return;
            }
            Kind::Failover => None,
            _ => Some(Hold { silence }),
        };
        // Reports will tell an allocator more than any skip could.
        if hold.is_none() || self.standing != Standing::Allocator {
            self.skips.lose(skip, silence);
        }
        self.branch(hold, random);
    }

    fn later_term(&self, random: u32) -> Term {
        if self.standing == Standing::Allocator && self.has_fleet() { self.term.next(random) } else { self.term }
    }

    /// Starts a new term after a loss. Reports for an earlier one no longer count.
    pub fn branch(&mut self, hold: Option<Hold>, random: u32) {
        if self.standing == Standing::Allocator {
            self.term = self.later_term(random);
            self.lossy_term = self.term.max(self.lossy_term.next(random));
            self.hold = self.hold.max(hold);
        }
    }

    /// Takes in a member that last drew on `term` of `fleet`, which this database may serve.
    pub fn serve(&mut self, fleet: Option<FleetId>, term: Term, random: u32) {
        if !self.has_fleet() {
            self.fleet = fleet.unwrap_or(FleetId(self.fleet.0 ^ i64::from(random)));
        }
        let before = std::mem::replace(&mut self.standing, Standing::Allocator);
        if before == Standing::Joined || self.term.is_overtaken_by(term) {
            self.term = self.term.max(term).max(Term(1));
            self.branch(Some(Hold::default()), random);
        } else if self.term == Term::default() {
            self.term = self.term.next(random);
        }
    }

    /// Members hear of a grant a moment after it is made, so even a full set of reports needs a
    /// skip on top. Without one, the skip also has to stand for all the time that was lost.
    pub fn end_hold(&mut self, has_all_reports: bool) {
        if let Some(hold) = self.hold.take() {
            self.skips.lose(RESTORE_SKIP, if has_all_reports { 0 } else { hold.silence });
            // A source may still issue under the old number: a clone of a disk looks like a rollback.
            (self.own_node, self.is_pin_inherited) = (OwnNode::Needed, true);
        }
    }

    /// From here on the database's own counters grant nothing.
    pub fn join(&mut self, fleet: FleetId) {
        (self.fleet, self.standing, self.hold) = (fleet, Standing::Joined, None);
        (self.tenure, self.has_unshared) = (self.tenure + 1, true);
    }

    /// Takes in the record of a dump or of a publisher. Whichever of the two is more cautious stands.
    pub fn merge(&mut self, restored: &Record, random: u32) {
        self.skips.lost = self.skips.lost.max(restored.skips.lost);
        self.skips.switchovers = self.skips.switchovers.max(restored.skips.switchovers);
        (self.layout, self.mark) = (restored.layout.or(self.layout), self.mark.max(restored.mark));
        (self.tenure, self.has_unshared) = (self.tenure.max(restored.tenure), true);
        let is_taken = match self.standing {
            Standing::Joined => restored.standing != Standing::Alone,
            _ if !self.has_fleet() => true,
            // Whoever has joined meanwhile, such as the server's own worker, knows less than the dump does.
            _ => restored.standing == Standing::Allocator && restored.has_fleet(),
        };
        if is_taken {
            // The restored tables may have shown it to be an allocator already.
            self.standing = if restored.standing == Standing::Alone { self.standing } else { restored.standing };
            (self.fleet, self.own_node, self.hold) = (restored.fleet, restored.own_node, None);
            (self.term, self.own_pin) = (self.term.max(restored.term), restored.own_pin);
            self.branch(Some(Hold::default()), random);
        }
    }

    /// In the order of the table's columns.
    pub fn to_columns(self) -> [i64; Record::COLUMNS] {
        let Lineage { system, database, timeline, event } = self.lineage;
        [
            system,
            database.into(),
            timeline.into(),
            event,
            self.skips.lost,
            self.skips.switchovers,
            self.layout.map_or(0, Layout::to_stored),
            self.mark.0 as i64,
            self.fleet.0,
            self.standing as i64,
            self.tenure,
            self.has_unshared.into(),
            self.term.0,
            self.lossy_term.0,
            self.hold.is_some().into(),
            self.hold.map_or(0, |hold| hold.silence),
            self.own_node.to_stored(),
            self.own_pin.map_or(-1, i64::from),
            self.is_pin_inherited.into(),
            self.is_gathering.into(),
        ]
    }

    pub fn from_columns(columns: [i64; Record::COLUMNS]) -> Record {
        let [system, database, timeline, event, lost, switchovers, layout, mark, rest @ ..] = columns;
        let [fleet, standing, tenure, has_unshared, term, lossy_term, hold, silence, rest @ ..] = rest;
        let [own_node, own_pin, is_pin_inherited, is_gathering] = rest;
        Record {
            lineage: Lineage { system, database: database as u32, timeline: timeline as u32, event },
            skips: Skips { lost, switchovers },
            layout: (layout != 0).then(|| Layout::from_stored(layout)),
            mark: Stamped(mark as u64),
            fleet: FleetId(fleet),
            standing: match standing {
                0 => Standing::Alone,
                1 => Standing::Allocator,
                _ => Standing::Joined,
            },
            tenure,
            has_unshared: has_unshared != 0,
            term: Term(term),
            lossy_term: Term(lossy_term),
            hold: (hold != 0).then_some(Hold { silence }),
            own_node: OwnNode::from_stored(own_node),
            own_pin: own_pin.try_into().ok(),
            is_pin_inherited: is_pin_inherited != 0,
            is_gathering: is_gathering != 0,
        }
    }
}
