//! What a member and its allocator say to each other, as JSON.

use super::block::{Block, Steps};
use super::lease::{Claim, Lease};
use super::name::Name;
use super::opaque::Key;
use crate::error::Failure;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Raise this with any change to the types below that the other side would misread.
pub const VERSION: i32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The heartbeat. `since` is the `horizon` of the previous reply, or 0.
    Hello {
        since: u64,
    },
    Lease(Claim),
    Release {
        holder: Uuid,
        reached: i64,
    },
    /// A block of about `step` values, all above `floor`.
    Grant {
        tag: Name,
        step: i64,
        floor: i64,
    },
    Describe {
        tag: Name,
    },
    Create {
        tag: Name,
        start: i64,
        steps: Steps,
        if_not_exists: bool,
    },
    Alter {
        tag: Name,
        step: Option<i64>,
        max_step: Option<i64>,
    },
    Advance {
        tag: Name,
        past: i64,
    },
    Drop {
        tag: Name,
    },
    CreateKey {
        name: Name,
        key: Key,
    },
    Key {
        name: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Hello(Hello),
    Lease(Lease),
    Block(Block),
    Tag {
        #[serde(flatten)]
        steps: Steps,
        max_id: i64,
    },
    Key(Key),
    /// Carried out. False: there was nothing to change.
    Done(bool),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub peer: Peer,
    /// Changes when the allocator fails over, or is replaced or restored.
    pub history: String,
    /// Every change by a transaction below this ID is in this reply or an earlier one.
    pub horizon: u64,
    /// Tags that were advanced or dropped, with the value that cached blocks must exceed.
    pub floors: Vec<(Name, i64)>,
}

/// One database of one running server. It is how a server knows that it points at itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub server: Uuid,
    pub database: u32,
}

impl Request {
    /// Sending it twice does no harm, so a lost reply needs no thought from the user.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Request::Create { if_not_exists: false, .. } | Request::Drop { .. } | Request::CreateKey { .. })
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data serialises")
}
