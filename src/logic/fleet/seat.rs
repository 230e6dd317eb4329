//! Who a member is, and how far it is in step with its allocator: the one row of `idgen.seat`.
//!
//! Invariant: a member's id belongs to one place. In any other, it takes a new one and names the old
//! as its predecessor. The seat is written after the rows that it speaks for.

use super::history::Event;
use super::lease::Lease;
use super::protocol::{Horizon, Predecessor};
use super::record::{Lineage, Term};
use super::reserve::Owner;
use crate::logic::codes::layout::Layout;
use crate::logic::time::{Lsn, UnixTime};
use uuid::Uuid;

/// One line of one database's history, at one address. A restored dump has none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub system: i64,
    pub database: u32,
    pub event: i64,
    /// A digest of the server's name.
    pub address: i64,
}

impl Place {
    pub fn new(lineage: Lineage, name: &str) -> Place {
        let Lineage { system, database, event, .. } = lineage;
        Place { system, database, event, address: seahash::hash(name.as_bytes()) as i64 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Seat {
    pub member: Uuid,
    pub place: Place,
    /// Until the member has saved a list of its own.
    pub predecessor: Option<Predecessor>,
    /// The latest that it has met.
    pub term: Term,
    /// The latest era of an allocator that had all that this member knew.
    pub era: Term,
    /// Of the last reply that it saved.
    pub receipt: i64,
    /// It has saved all that the allocator knew at this point.
    pub saved: Option<Horizon>,
    pub owner: Owner,
    /// What it may issue snowflake IDs under while the allocator is away, and in which layout.
    pub lease: Option<(Lease, Layout)>,
}

impl Seat {
    pub const COLUMNS: usize = 26;

    /// The seat of a member that finds itself at `here`, after the server's latest `event`.
    pub fn at(self, here: Place, event: Option<Event>, fresh_id: impl FnOnce() -> Uuid) -> Seat {
        if self.place == here {
            return self;
        }
        let is_same_database = self.place.database == here.database;
        let event = event.filter(|event| event.id != self.place.event);
        let is_same_address = self.place.address == here.address;
        // With no event, it has a new address or has been through pg_upgrade.
        let has_taken_over = is_same_database && event.is_none_or(|event| event.kind.is_takeover());
        let is_promoted = has_taken_over && event.is_some_and(|event| event.kind.is_promotion());
        let heir = self.succeed(has_taken_over || is_same_address, is_promoted || is_same_address, fresh_id());
        Seat { place: here, ..heir }
    }

    /// The two flags are those of a `Predecessor`.
    pub fn succeed(self, has_stopped: bool, is_replaced: bool, fresh_id: Uuid) -> Seat {
        let predecessor = match self.predecessor {
            // No allocator has had its report, so only the one before it can be waited for.
            Some(earlier) if self.receipt == 0 => Some(Predecessor {
                id: earlier.id,
                has_stopped: has_stopped && earlier.has_stopped,
                is_replaced: is_replaced && earlier.is_replaced,
            }),
            _ if self.member.is_nil() => None,
            _ => Some(Predecessor { id: self.member, has_stopped, is_replaced }),
        };
        let fresh = fresh_id.as_u64_pair().1 as i64;
        // A staging clone must not claim a day of production's use.
        let owner = Owner { of_use: if is_replaced { self.owner.of_use } else { fresh }, ..self.owner };
        Seat { member: fresh_id, predecessor, receipt: 0, saved: None, owner, ..self }.without_reserves(fresh)
    }

    pub fn without_reserves(self, fresh: i64) -> Seat {
        Seat { owner: Owner { of_values: fresh, ..self.owner }, lease: None, ..self }
    }

    /// Takes in the seat of a dump or of a publisher, whose rows come with it.
    pub fn merge(self, restored: Seat) -> Seat {
        if self.member.is_nil() {
            return Seat { place: Place { address: restored.place.address, ..Place::default() }, ..restored };
        }
        let has_stopped = restored.place.address == self.place.address;
        let predecessor = Predecessor { id: restored.member, has_stopped, is_replaced: has_stopped };
        Seat { predecessor: Some(predecessor), era: self.era.min(restored.era), saved: None, ..self }
    }

    /// In the order of the table's columns.
    pub fn to_columns(self) -> [i64; Seat::COLUMNS] {
        let (Place { system, database, event, address }, saved) = (self.place, self.saved.unwrap_or_default());
        let predecessor = self.predecessor.unwrap_or_default();
        let (member, before) = (self.member.as_u64_pair(), predecessor.id.as_u64_pair());
        let (lease, layout) = self.lease.map_or((Lease::NONE, 0), |(lease, layout)| (lease, layout.to_stored()));
        [
            member.0 as i64,
            member.1 as i64,
            system,
            database.into(),
            event,
            address,
            before.0 as i64,
            before.1 as i64,
            predecessor.has_stopped.into(),
            self.term.0,
            self.era.0,
            self.receipt,
            saved.era.0,
            saved.position.0 as i64,
            saved.transaction.into(),
            saved.revision,
            saved.start,
            saved.news as i64,
            saved.activity as i64,
            predecessor.is_replaced.into(),
            self.owner.of_use,
            self.owner.of_values,
            lease.node.into(),
            lease.from.0,
            lease.until.0,
            layout,
        ]
    }

    pub fn from_columns(columns: [i64; Seat::COLUMNS]) -> Seat {
        let [high, low, system, database, event, address, before_high, before_low, has_stopped, rest @ ..] = columns;
        let [term, era, receipt, saved_era, position, transaction, revision, start, news, activity, rest @ ..] = rest;
        let [is_replaced, of_use, of_values, node, from, until, layout] = rest;
        let lease = Lease { node: node as u32, from: UnixTime(from), until: UnixTime(until) };
        let id = |high: i64, low: i64| Uuid::from_u64_pair(high as u64, low as u64);
        let predecessor = Predecessor {
            id: id(before_high, before_low),
            has_stopped: has_stopped != 0,
            is_replaced: is_replaced != 0,
        };
        let (position, transaction, news, activity) =
            (Lsn(position as u64), transaction as u32, news as u64, activity as u64);
        let saved = Horizon { era: Term(saved_era), position, transaction, revision, start, news, activity };
        Seat {
            member: id(high, low),
            place: Place { system, database: database as u32, event, address },
            predecessor: Some(predecessor).filter(|predecessor| !predecessor.id.is_nil()),
            term: Term(term),
            era: Term(era),
            receipt,
            saved: Some(saved).filter(|saved| saved.position != Lsn(0)),
            owner: Owner { of_use, of_values },
            lease: (layout != 0).then(|| (lease, Layout::from_stored(layout))),
        }
    }
}
