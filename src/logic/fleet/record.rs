//! What a database records about itself, in the one row of `idgen.state`.
//!
//! Invariant: before a database grants anything, its record has been settled against the server's
//! history. Settling adds to `skips`, which each counter pays when it is next used. So a promotion
//! costs one write however many tags there are, and any copy of the two tables still owes it.

use super::history::{Event, Kind, RESTORE_SKIP};
use super::lease::Lease;
use crate::logic::codes::layout::Layout;
use crate::logic::draw::mark::Stamped;
use crate::logic::time::{Millis, UnixTime};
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
        Term((self.number() + 1).min(i32::MAX.into()) << 32 | i64::from(random))
    }

    pub fn number(self) -> i64 {
        self.0 >> 32
    }

    /// `other` is later, or is a sibling.
    pub fn is_overtaken_by(self, other: Term) -> bool {
        other != self && other.number() >= self.number()
    }
}

/// Totals over a database's life. A counter owes the difference from its own copy of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Skips {
    /// In thousandths of a tag's `max_step`.
    pub lost: i64,
    pub switchovers: i64,
    /// Each takes a counter to its ceiling.
    pub recoveries: i64,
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
    /// The server is a base backup whose source may still run.
    pub is_unconfirmed: bool,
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

/// How far a recovery has got.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Recovery {
    #[default]
    None,
    /// It waits for every listed member's report.
    Collecting(Loss),
    /// It waits for every listed member to save the new list and ceilings.
    Announcing,
}

/// What an allocator knows of what it has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    /// From the last commit that survived to the loss, if that is known.
    pub silence: Millis,
    /// It rests on more than a member's word.
    pub is_certain: bool,
    /// The operator has given up on a member's report.
    pub lacks_report: bool,
}

impl Loss {
    pub const CERTAIN: Loss = Loss { silence: 0, is_certain: true, lacks_report: false };
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record {
    pub lineage: Lineage,
    pub skips: Skips,
    /// Of the snowflake IDs in this database.
    pub layout: Option<Layout>,
    /// Ahead of every one of them. Dumps and `pg_upgrade` drop the server's mark, but carry this.
    pub mark: Stamped,
    /// It comes from a base backup whose source may still run. Copies of the copy inherit that.
    pub is_copy: bool,
    pub fleet: FleetId,
    /// The fleet that a member has been told to leave, or that a restored dump has replaced.
    pub former_fleet: Option<FleetId>,
    pub standing: Standing,
    /// Rises when the database joins a fleet, which makes all its counters stale at once.
    pub tenure: i64,
    /// Counts the times that it has got rows which its allocator may lack, since it last handed them over.
    pub unshared: i64,
    /// What it has yet to hand over comes from another fleet.
    pub is_foreign: bool,
    pub term: Term,
    /// The term of the last loss. What members saved before it says nothing of this database's WAL.
    pub era: Term,
    /// The term of the last recovery.
    pub recovered: Term,
    pub recovery: Recovery,
    /// The number that an unpinned allocator issues under. None after a recovery, until it has chosen.
    pub own_node: Option<u32>,
    /// The ceiling on an allocator's own snowflake IDs. None until it has needed one.
    pub own_ceiling: Option<Lease>,
    /// The other databases of its server have yet to hand their tags over to this allocator.
    pub is_gathering: bool,
}

impl Record {
    pub const COLUMNS: usize = 30;

    pub fn new(lineage: Lineage, fleet: FleetId) -> Record {
        Record { lineage, fleet, is_copy: lineage.is_unconfirmed, unshared: 1, own_node: Some(0), ..Record::default() }
    }

    /// False for an allocator of 0.1.0 too, until a member has come.
    pub fn has_fleet(&self) -> bool {
        self.standing == Standing::Joined || self.term != Term::default()
    }

    /// Before its first member, a database may be a backup of any fleet that it went on to found.
    pub fn may_serve(&self, fleet: FleetId) -> bool {
        if self.has_fleet() { fleet == self.fleet } else { fleet.0 >> 32 == self.fleet.0 >> 32 }
    }

    pub fn has_joined(&self, fleet: FleetId) -> bool {
        self.standing == Standing::Joined
            && self.fleet == fleet
            && self.unshared == 0
            && self.former_fleet != Some(fleet)
    }

    pub fn loss(&self) -> Option<Loss> {
        if let Recovery::Collecting(loss) = self.recovery { Some(loss) } else { None }
    }

    /// `promotions` is how many lie between the record's timeline and `here`. Only the server's
    /// latest event is known, so any other promotion counts as a crash that loses `failover_skip`.
    pub fn settle(&mut self, here: Lineage, event: Option<Event>, promotions: u32, failover_skip: u32, random: u32) {
        let before = std::mem::replace(&mut self.lineage, here);
        if here.is_unconfirmed {
            self.is_copy = true;
        } else if before == (Lineage { is_unconfirmed: true, ..here }) {
            self.is_copy = false;
        }
        if before.system == here.system {
            let is_new = |event: &Event| event.id != before.event && event.timeline == here.timeline;
            let event = event.filter(is_new).filter(|event| promotions > 0 || !event.kind.is_promotion());
            let is_promotion = event.is_some_and(|event| event.kind.is_promotion());
            let unseen = if is_promotion { promotions - 1 } else { promotions };
            for _ in 0..unseen {
                self.skips.lose(failover_skip, 0);
                self.begin_recovery(Loss::CERTAIN, random);
            }
            if let Some(event) = event {
                self.pay_for(event, random);
            }
        } else if self.standing == Standing::Alone && event.is_some_and(|event| event.kind == Kind::Subscriber) {
            // The publisher goes on granting, and replication carries no move of a counter.
            self.tenure += 1;
        }
        // A dump, a TEMPLATE copy or pg_upgrade. Each was complete when it was made, so it owes no skip.
        if (before.system, before.database) != (here.system, here.database) {
            self.begin_recovery(Loss::CERTAIN, random);
        }
    }

    fn pay_for(&mut self, Event { kind, skip, silence, .. }: Event, random: u32) {
        if kind == Kind::Switchover {
            self.skips.switchovers += 1;
            self.begin_term(random);
        } else if self.standing != Standing::Allocator {
            self.skips.lose(skip, silence);
        } else if kind == Kind::Failover && self.recovery == Recovery::None {
            self.skips.lose(skip, silence);
            self.begin_era(random);
        } else {
            // Reports will tell more than any skip could.
            self.begin_recovery(Loss { silence, ..Loss::CERTAIN }, random);
        }
    }

    fn begin_term(&mut self, random: u32) {
        if self.standing == Standing::Allocator && self.has_fleet() {
            self.term = self.term.next(random);
        }
    }

    fn begin_era(&mut self, random: u32) {
        self.begin_term(random);
        self.era = if self.has_fleet() { self.term } else { Term(self.era.0 + 1) };
    }

    /// Reports for an earlier term no longer count.
    pub fn begin_recovery(&mut self, loss: Loss, random: u32) {
        if self.standing == Standing::Allocator {
            let before = self.loss().unwrap_or_default();
            self.begin_era(random);
            self.recovery = Recovery::Collecting(Loss {
                silence: loss.silence.max(before.silence),
                is_certain: loss.is_certain || before.is_certain,
                lacks_report: loss.lacks_report || before.lacks_report,
            });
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
            self.begin_recovery(Loss::default(), random);
        } else if self.term == Term::default() {
            self.term = self.term.next(random);
            self.era = self.term;
        }
    }

    /// Once no report is awaited. Without all of them, a skip has to stand for the time that was lost.
    pub fn resume_above_ceilings(&mut self) {
        let Some(loss) = self.loss() else { return };
        if loss.lacks_report {
            self.skips.lose(RESTORE_SKIP, loss.silence);
        }
        self.skips.recoveries += 1;
        (self.recovery, self.recovered, self.is_copy) = (Recovery::Announcing, self.term, false);
        // A source may still issue under the old number, up to its ceiling.
        (self.own_node, self.own_ceiling) = (None, Some(Lease::NONE));
    }

    /// From here on the database's own counters grant nothing.
    pub fn join(&mut self, fleet: FleetId) {
        self.is_foreign |= self.has_fleet() && self.fleet != fleet;
        self.former_fleet.take_if(|&mut former| former == fleet);
        self.unshared += i64::from(self.standing != Standing::Joined || self.fleet != fleet);
        (self.fleet, self.standing, self.recovery, self.is_copy) = (fleet, Standing::Joined, Recovery::None, false);
        self.tenure += 1;
    }

    /// As at joining: what its allocator grants it repeats nothing, whatever it was copied from.
    pub fn note_drawing_on_allocator(&mut self) {
        self.is_copy &= self.lineage.is_unconfirmed;
    }

    /// The allocator has the rows that the database had at the count `unshared`.
    pub fn note_handed_over(&mut self, unshared: i64) {
        if self.unshared == unshared {
            (self.unshared, self.is_foreign) = (0, false);
        }
    }

    /// Takes in the record of a dump or of a publisher. Whichever of the two is more cautious stands.
    pub fn merge(&mut self, restored: &Record, random: u32) {
        self.skips.lost = self.skips.lost.max(restored.skips.lost);
        self.skips.switchovers = self.skips.switchovers.max(restored.skips.switchovers);
        self.skips.recoveries = self.skips.recoveries.max(restored.skips.recoveries);
        (self.layout, self.mark) = (restored.layout.or(self.layout), self.mark.max(restored.mark));
        self.tenure = self.tenure.max(restored.tenure);
        self.unshared += 1;
        self.is_copy |= restored.is_copy;
        self.is_foreign |= restored.is_foreign;
        let is_taken = match self.standing {
            Standing::Joined => restored.standing != Standing::Alone,
            _ if !self.has_fleet() => true,
            // Whoever has joined meanwhile knows less than the dump does.
            _ => restored.standing == Standing::Allocator && restored.has_fleet(),
        };
        if !is_taken {
            return;
        }
        if self.standing == Standing::Allocator && self.has_fleet() && self.fleet != restored.fleet {
            self.former_fleet = Some(self.fleet);
        }
        // The restored tables may have shown it to be an allocator already.
        if restored.standing != Standing::Alone {
            self.standing = restored.standing;
        }
        (self.fleet, self.term, self.recovery) = (restored.fleet, self.term.max(restored.term), Recovery::None);
        (self.own_node, self.own_ceiling) = (restored.own_node, restored.own_ceiling);
        self.begin_recovery(Loss { is_certain: true, ..restored.loss().unwrap_or_default() }, random);
    }

    /// In the order of the table's columns.
    pub fn to_columns(self) -> [i64; Record::COLUMNS] {
        let Lineage { system, database, timeline, event, is_unconfirmed } = self.lineage;
        let (loss, own) = (self.loss().unwrap_or_default(), self.own_ceiling.unwrap_or(Lease::NONE));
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
            self.unshared,
            self.term.0,
            self.era.0,
            match self.recovery {
                Recovery::None => 0,
                Recovery::Collecting(_) => 1,
                Recovery::Announcing => 2,
            },
            loss.silence,
            self.own_node.map_or(-1, i64::from),
            own.node.into(),
            0,
            self.is_gathering.into(),
            self.skips.recoveries,
            self.recovered.0,
            loss.is_certain.into(),
            loss.lacks_report.into(),
            own.from.0,
            self.own_ceiling.map_or(-1, |ceiling| ceiling.until.0),
            self.former_fleet.map_or(0, |fleet| fleet.0),
            self.is_foreign.into(),
            is_unconfirmed.into(),
            self.is_copy.into(),
        ]
    }

    pub fn from_columns(columns: [i64; Record::COLUMNS]) -> Record {
        let [system, database, timeline, event, lost, switchovers, layout, mark, rest @ ..] = columns;
        let [fleet, standing, tenure, unshared, term, era, recovery, silence, rest @ ..] = rest;
        let [own_node, own_pin, _, is_gathering, recoveries, recovered, is_certain, lacks_report, rest @ ..] = rest;
        let [own_from, own_until, former_fleet, is_foreign, is_unconfirmed, is_copy] = rest;
        let own_ceiling = Lease { node: own_pin as u32, from: UnixTime(own_from), until: UnixTime(own_until) };
        Record {
            lineage: Lineage {
                system,
                database: database as u32,
                timeline: timeline as u32,
                event,
                is_unconfirmed: is_unconfirmed != 0,
            },
            skips: Skips { lost, switchovers, recoveries },
            layout: (layout != 0).then(|| Layout::from_stored(layout)),
            mark: Stamped(mark as u64),
            is_copy: is_copy != 0,
            fleet: FleetId(fleet),
            former_fleet: (former_fleet != 0).then_some(FleetId(former_fleet)),
            standing: match standing {
                0 => Standing::Alone,
                1 => Standing::Allocator,
                _ => Standing::Joined,
            },
            tenure,
            unshared,
            is_foreign: is_foreign != 0,
            term: Term(term),
            era: Term(era),
            recovered: Term(recovered),
            recovery: match recovery {
                0 => Recovery::None,
                1 => {
                    Recovery::Collecting(Loss { silence, is_certain: is_certain != 0, lacks_report: lacks_report != 0 })
                }
                _ => Recovery::Announcing,
            },
            own_node: own_node.try_into().ok(),
            own_ceiling: (own_until >= 0).then_some(own_ceiling),
            is_gathering: is_gathering != 0,
        }
    }
}
