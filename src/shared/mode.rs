//! What `idgen.allocator` and `idgen.node_id` ask of this server.

use crate::settings::{self, AllocatorSetting};
use std::hash::BuildHasher;

#[derive(Clone, Copy, PartialEq)]
pub struct Mode {
    pub role: Role,
    pub pin: Option<u32>,
    /// Of the connection string, which is not kept in shared memory.
    digest: u64,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Unset,
    Local,
    Member,
}

impl Mode {
    /// As this process last read the settings.
    pub fn configured() -> Mode {
        let allocator = settings::allocator();
        let role = match allocator {
            AllocatorSetting::Unset => Role::Unset,
            AllocatorSetting::Local => Role::Local,
            AllocatorSetting::Remote(_) => Role::Member,
        };
        Mode { role, pin: settings::pin(), digest: foldhash::quality::FixedState::default().hash_one(&allocator) }
    }

    /// The number that this server issues under while it has no fleet.
    pub fn own_node(self) -> Option<u32> {
        match self.role {
            Role::Unset => self.pin,
            Role::Local => self.pin.or(Some(0)),
            Role::Member => None,
        }
    }

    /// For a connection string that has turned out to name this server.
    pub fn as_local(self) -> Mode {
        Mode { role: Role::Local, ..self }
    }
}
