//! Who a member is, and how far it is in step with its allocator: the one row of `idgen.seat`.
//!
//! Invariant: a member's id belongs to one place. In any other, it takes a new one and names the old
//! as its predecessor. The seat is written after the rows that it speaks for.

use super::history::Event;
use super::protocol::{Horizon, Predecessor};
use super::record::{Lineage, Term};
use crate::logic::time::Lsn;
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
}

impl Seat {
    pub const COLUMNS: usize = 19;

    /// The seat of a member that finds itself at `here`, after the server's latest `event`.
    pub fn at(self, here: Place, event: Option<Event>, fresh_id: impl FnOnce() -> Uuid) -> Seat {
        if self.place == here {
            return self;
        }
        let is_same_database = self.place.database == here.database;
        let has_taken_over = match event.filter(|event| event.id != self.place.event) {
            Some(event) => is_same_database && event.kind.is_takeover(),
            // It has a new address, or has been through pg_upgrade.
            None => is_same_database,
        };
        Seat { place: here, ..self.succeed(has_taken_over || self.place.address == here.address, fresh_id()) }
    }

    /// `has_stopped`: the member that this one was is known to issue no more.
    pub fn succeed(self, has_stopped: bool, fresh_id: Uuid) -> Seat {
        let predecessor = match self.predecessor {
            // No allocator has had its report, so only the one before it can be waited for.
            Some(earlier) if self.receipt == 0 => {
                Some(Predecessor { has_stopped: has_stopped && earlier.has_stopped, ..earlier })
            }
            _ if self.member.is_nil() => None,
            _ => Some(Predecessor { id: self.member, has_stopped }),
        };
        Seat { member: fresh_id, predecessor, receipt: 0, saved: None, ..self }
    }

    /// Takes in the seat of a dump or of a publisher, whose rows come with it.
    pub fn merge(self, restored: Seat) -> Seat {
        if self.member.is_nil() {
            return Seat { place: Place { address: restored.place.address, ..Place::default() }, ..restored };
        }
        let predecessor =
            Predecessor { id: restored.member, has_stopped: restored.place.address == self.place.address };
        Seat { predecessor: Some(predecessor), era: self.era.min(restored.era), saved: None, ..self }
    }

    /// In the order of the table's columns.
    pub fn to_columns(self) -> [i64; Seat::COLUMNS] {
        let (Place { system, database, event, address }, saved) = (self.place, self.saved.unwrap_or_default());
        let predecessor = self.predecessor.unwrap_or_default();
        let (member, before) = (self.member.as_u64_pair(), predecessor.id.as_u64_pair());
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
        ]
    }

    pub fn from_columns(columns: [i64; Seat::COLUMNS]) -> Seat {
        let [high, low, system, database, event, address, before_high, before_low, has_stopped, rest @ ..] = columns;
        let [term, era, receipt, saved_era, position, transaction, revision, start, news, activity] = rest;
        let id = |high: i64, low: i64| Uuid::from_u64_pair(high as u64, low as u64);
        let predecessor = Predecessor { id: id(before_high, before_low), has_stopped: has_stopped != 0 };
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
        }
    }
}
