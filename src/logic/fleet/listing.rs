//! A row of `idgen.roster`: what an allocator knows of one member.

use super::record::Term;
use crate::logic::time::{Lsn, UnixTime};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// An entry of the list, as members save it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownMember {
    pub id: Uuid,
    pub name: String,
    pub is_listed: bool,
    /// Each change to the list has a higher one than all before it, in any earlier term too.
    pub revision: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub member: KnownMember,
    /// What it saves counts as a ceiling.
    pub vouches: bool,
    /// It is a copy of a member, or has been on the list before.
    pub is_related: bool,
    /// The member that it is a copy of, unless it has taken that one's place.
    pub source: Option<Uuid>,
    /// It has gone to a copy of this allocator.
    pub has_moved: bool,
    pub contact: Contact,
}

/// The part that only the member's own requests change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Contact {
    pub heard_at: Option<UnixTime>,
    /// The start of the allocator that it last greeted.
    pub greeted: Option<Uuid>,
    /// The term of its last whole report. None while it owes one.
    pub reported: Option<Term>,
    /// The receipt that it last showed, and the last one that was sent to it.
    pub shown: i64,
    pub sent: i64,
    pub saved: Saved,
}

/// How far a member has said that it has saved what the allocator knows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Saved {
    pub era: Term,
    pub position: Lsn,
    pub revision: i64,
}

/// What a member's receipt shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    InStep,
    /// The allocator has forgotten a reply.
    Ahead,
    /// The member has, or a copy of it got the reply.
    Behind,
}

impl Contact {
    pub fn compare(&self, receipt: i64) -> Comparison {
        if receipt > self.sent {
            Comparison::Ahead
        } else if receipt == self.sent || receipt == self.shown {
            // The last reply may have been lost.
            Comparison::InStep
        } else {
            Comparison::Behind
        }
    }
}
