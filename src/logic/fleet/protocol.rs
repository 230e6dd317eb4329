//! What a member and its allocator say to each other, as JSON.
//!
//! A batch starts with a `Hello`, and the rest of it is carried out only if that is welcomed. So
//! whatever stands between the two, no request reaches another fleet or an overtaken allocator
//! unnoticed. The allocator may stop early, and the requests that it leaves unanswered did nothing.

use super::lease::{Claim, Entry, Lease};
use super::record::{FleetId, Term};
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::Failure;
use crate::logic::name::Name;
use crate::logic::time::{Lsn, Millis, UnixTime};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Raise this with any change to the types below that the other side would misread.
pub const VERSION: i32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Hello(Hello),
    Report(Report),
    /// What has changed at the allocator, for the member to remember.
    Learn(Cursor),
    /// To the allocator that a member has left for a copy of it.
    Farewell {
        member: Uuid,
        holder: Uuid,
        fleet: FleetId,
        term: Term,
    },
    Lease {
        claim: Claim,
        member: Option<Uuid>,
    },
    Release {
        holder: Uuid,
        reached: UnixTime,
    },
    Grant(Grant),
    Describe {
        tag: Name,
    },
    Create {
        tag: Name,
        start: i64,
        steps: Steps,
        if_not_exists: bool,
        is_for_sequence: bool,
    },
    Alter {
        tag: Name,
        step: Option<i64>,
        max_step: Option<i64>,
    },
    Advance {
        tag: Name,
        past: i64,
        /// The asker vouches that no value above `past` was used anywhere, which a stale tag needs.
        may_revive: bool,
    },
    Drop {
        tag: Name,
    },
    CreateKey {
        name: Name,
        key: OpaqueKey,
        if_not_exists: bool,
    },
    Key {
        name: Name,
    },
    /// The tags and keys of a database that is joining.
    HandOver(Vec<Fact>),
    /// The fleet that the allocator serves, for another database on its server.
    Fleet,
    /// The node number that the allocator's own server may issue under.
    OwnNode,
    /// How many servers besides the asker's may be drawing on the fleet's tags.
    OtherWriters {
        is_member: bool,
    },
    /// Answered by the member's worker.
    ChangeFleet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Welcome(Welcome),
    OtherFleet,
    /// `pause` is how long to leave between two rounds, which depends on the fleet's size.
    Facts {
        facts: Vec<Fact>,
        next: Cursor,
        pause: Millis,
    },
    Fleet(FleetId),
    Lease(Lease),
    Block {
        block: Block,
        steps: Steps,
    },
    Tag {
        #[serde(flatten)]
        steps: Steps,
        max_id: i64,
        stale: bool,
    },
    Count(i64),
    Key(OpaqueKey),
    /// To a page of a report: it names a key that the allocator lacks.
    SendSecrets,
    /// Carried out. False: there was nothing to change.
    Done(bool),
    /// The member decides whether its caller may be shown `similar`.
    UnknownTag {
        tag: String,
        similar: Option<String>,
    },
    /// Nothing was done, for a cause that can end by itself.
    Later(Failure),
    Failed(Failure),
}

/// Asks for a block of about `step` values, at least `least`, all greater than `above`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub tag: Name,
    pub step: i64,
    pub least: i64,
    pub above: i64,
    /// The asker is a member, which will remember the block.
    pub is_remembered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// The member's `Peer::start`.
    pub start: Uuid,
    /// None until it has joined one.
    pub fleet: Option<FleetId>,
    pub term: Term,
    /// A standby draws nothing and is not waited for, so what it hears does not count as remembered.
    pub is_standby: bool,
    /// It knows of everything from before this horizon, in this start of an allocator.
    pub learnt: Option<(Uuid, Horizon)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub peer: Peer,
    pub fleet: FleetId,
    pub term: Term,
    /// Changes when there is something to learn at once, such as that a tag was advanced or dropped.
    pub summons: u64,
    /// Why it grants nothing just now.
    pub waiting: Option<Failure>,
}

/// One database of one start of a server. It is how a server knows that it points at itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub start: Uuid,
    pub database: u32,
}

/// A page of what a member remembers. The first page also makes it a known member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub member: Uuid,
    pub name: String,
    /// The member whose data folder this one's was copied from.
    pub copied_from: Option<Uuid>,
    /// The term that it is reporting to, and the last one that it finished a report to.
    pub term: Term,
    pub last_reported: Term,
    /// The facts are from the fleet that it has left.
    pub is_foreign: bool,
    pub facts: Vec<Fact>,
    pub is_last: bool,
}

/// Something that the allocator must never forget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Member(KnownMember),
    Lease(Entry),
    Key(String, OpaqueKey),
    /// Stands for a key in a report, which a server's log may quote, until the allocator lacks one.
    KeyName(String),
    Tag(String, TagFact),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownMember {
    pub id: Uuid,
    pub name: String,
    /// Rises when it is retired and when it comes back, so it is retired while this is odd.
    pub revision: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TagFact {
    pub highest: i64,
    /// Cached values up to here must be given up.
    pub cut: i64,
    /// Its new scopes start above this.
    pub floor: i64,
    /// None once the tag is dropped.
    pub steps: Option<Steps>,
}

/// How far a member has got in learning. A round takes as many pages as the counters need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Everything from before this is known. None asks for all.
    pub since: Option<Horizon>,
    /// Within a round: where the allocator stood when it began, and the next block of its table.
    pub round: Option<(Horizon, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Horizon {
    /// For rows that move in place.
    pub position: Lsn,
    /// For rows that transactions write: the oldest one that was still running.
    pub transaction: u32,
    /// While this count of the allocator's stays the same, no tag has changed.
    pub tag_changes: u64,
    /// The number that the allocator's server issues under with no lease, and its mark.
    pub own: Option<(u32, UnixTime)>,
}

impl Request {
    /// Sending it twice does no harm, so a lost reply needs no thought from the user.
    pub fn is_repeatable(&self) -> bool {
        !matches!(
            self,
            Request::Create { if_not_exists: false, .. }
                | Request::Drop { .. }
                | Request::CreateKey { if_not_exists: false, .. }
        )
    }
}

impl Reply {
    /// A lock at the allocator is one more cause that can end by itself.
    pub fn failed(failure: Failure) -> Reply {
        if failure.is_lock_timeout() { Reply::Later(failure) } else { Reply::Failed(failure) }
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data serialises")
}
