//! What a member and its allocator say to each other, as JSON.
//!
//! A batch starts with a `Hello`, and the rest of it is carried out only if that is welcomed. So
//! whatever stands between the two, no request reaches another fleet or an overtaken allocator
//! unnoticed. The allocator may stop early, and the requests that it leaves unanswered did nothing.
//!
//! Each reply that a member has to save comes with a *receipt*, a number that rises and that both
//! write down. The member shows its latest with every request, so whichever of the two has lost
//! history finds out at the next hello.

use super::lease::{Claim, Entry, Lease};
use super::listing::KnownMember;
use super::record::{FleetId, Term};
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::Failure;
use crate::logic::name::Name;
use crate::logic::time::{Lsn, Millis, UnixTime};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Raise this with any change to the types below that the other side would misread.
pub const VERSION: i32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub from: Sender,
    pub request: Request,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    pub member: Uuid,
    /// The latest that it has saved.
    pub term: Term,
    pub receipt: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "names are held inline, and few requests exist at a time")]
pub enum Request {
    Hello(Hello),
    Report(Report),
    /// What has changed at the allocator, for the member to save.
    Learn(Cursor),
    /// To the allocator that a member has left for a copy of it, whose term it shows.
    Farewell {
        holder: Uuid,
        fleet: FleetId,
    },
    Lease(Claim),
    Release {
        holder: Uuid,
        reached: UnixTime,
        keeps_reserve: bool,
    },
    Grant(Grant),
    TopUp(TopUp),
    Uses(Uses),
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
    Advance(Advance),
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
    /// The tags and keys of a database that is joining beside its server's home.
    HandOver(Vec<Fact>),
    /// The fleet that the allocator serves, for another database on its server.
    Fleet,
    /// The node number that the allocator's own server may issue under, and up to when.
    OwnNode {
        next: UnixTime,
    },
    /// How many servers besides the asker's may be drawing on the fleet's tags.
    OtherWriters,
    /// Answered by the member itself.
    ChangeFleet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Welcome(Welcome),
    OtherFleet,
    /// The member points at its own server.
    Itself,
    /// Another server has, or has had, the member's id.
    Copied,
    Receipted(i64, Box<Reply>),
    Facts(Facts),
    /// Nothing has changed. The pause is as in `Facts`.
    NoNews(Millis),
    Fleet(FleetId),
    Lease(Lease),
    Leased(Leased),
    Block {
        block: Block,
        steps: Steps,
        ceiling: i64,
    },
    ToppedUp {
        block: Option<Block>,
        steps: Steps,
        ceiling: i64,
        cut: i64,
        /// When to ask for what is still lacking.
        again_in: Option<Millis>,
    },
    /// To a top-up, while nothing is granted.
    AskAgain(Millis),
    Tag {
        #[serde(flatten)]
        steps: Steps,
        max_id: i64,
        stale: bool,
        is_for_sequence: bool,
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
}

/// Says how many values of a tag a member has in reserve, and would like to have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopUp {
    pub tag: Name,
    pub held: i64,
    pub wanted: i64,
    /// The caller's request that the member will serve from its reserve, on the receipt.
    #[serde(skip)]
    pub serves: Option<Grant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advance {
    pub tag: Name,
    pub past: i64,
    /// The highest key in the asker's own tables, as far as it has looked.
    pub stored: i64,
    /// The asker vouches that no value above `past` was used anywhere, which a stale tag needs.
    pub may_revive: bool,
}

/// A page of the tags that the columns of one database draw on, each with where its narrowest key ends.
/// It stands for all tags after `after`, up to its own last or to the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uses {
    pub database: u32,
    pub after: String,
    pub tags: Vec<(String, i64)>,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leased {
    pub lease: Lease,
    pub reserved_until: UnixTime,
    /// A failover may lose a reserve until the allocator has had it for this long.
    pub ripening: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// Random for each start of a server. It is how one knows that it points at itself.
    pub start: Uuid,
    pub name: String,
    /// None until it has joined one.
    pub fleet: Option<FleetId>,
    /// A standby only fetches keys, and is not listed.
    pub is_standby: bool,
    pub predecessor: Option<Predecessor>,
    pub saved: Option<Horizon>,
    /// The allocator's own lease, as of `saved`.
    pub own: Option<Lease>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub start: Uuid,
    pub fleet: FleetId,
    pub term: Term,
    pub era: Term,
    pub wants_report: bool,
    /// False while it collects reports, and so may know less than the member does.
    pub has_facts: bool,
    /// Changes when there is something to learn at once, such as that a tag was advanced or dropped.
    pub urgent_news: u64,
    /// Its own server's. A member that has this number moves to another.
    #[serde(default)]
    pub pin: Option<u32>,
    /// Why it grants nothing just now.
    pub waiting: Option<Failure>,
}

/// The member whose rows another's were copied from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Predecessor {
    pub id: Uuid,
    /// So the copy is its successor, and answers for it.
    pub has_stopped: bool,
    /// The copy has that one's callers too, by a promotion or at its address.
    pub is_replaced: bool,
}

/// A page of what a member has saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// As in its seat.
    pub era: Term,
    pub predecessor: Option<Predecessor>,
    /// The facts are from a fleet that it has left.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TagFact {
    pub highest: i64,
    pub ceiling: i64,
    /// Cached values up to here must be given up.
    pub cut: i64,
    /// Its new scopes start above this.
    pub floor: i64,
    /// All its scopes resume from this.
    #[serde(default)]
    pub buried: i64,
    /// None once the tag is dropped.
    pub steps: Option<Steps>,
    /// The teller has issued these values itself, and not by the fleet's grant.
    pub is_own: bool,
}

/// A page of what has changed. The member has it all once `next` has no round under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub facts: Vec<Fact>,
    pub next: Cursor,
    /// How long to leave between two rounds, which depends on the fleet's size.
    pub pause: Millis,
}

/// How far a member has got in learning. A round takes as many pages as the counters need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Everything from before this is known. None asks for all.
    pub since: Option<Horizon>,
    /// Within a round: where the allocator stood when it began, and the next page.
    pub round: Option<(Horizon, u32)>,
}

/// A point in an allocator's history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Horizon {
    pub era: Term,
    /// For rows that move in place.
    pub position: Lsn,
    /// For rows that transactions write: the oldest one that was still running.
    pub transaction: u32,
    /// Of the list of members.
    pub revision: i64,
    /// The start that the two counts are of.
    pub start: i64,
    /// While this stays the same, no counter has news.
    pub news: u64,
    /// While this does, nothing is granted or issued.
    pub activity: u64,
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
