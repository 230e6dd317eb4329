//! The memory of a simulated server.

use super::disk::Disk;
use crate::logic::draw::keeper::Keeper;
use crate::logic::draw::slot::{Buffer, Slot, SlotKey};
use crate::logic::draw::snowflake::Generator;
use crate::logic::draw::window::Window;
use crate::logic::fleet::history::{History, Startup};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::name::Name;
use crate::logic::time::{Monotonic, UnixTime};
use std::collections::{BTreeMap, BTreeSet};
use uuid::Uuid;

/// What a crash loses.
#[derive(Default)]
pub struct Run {
    pub start: Uuid,
    pub history: Option<History>,
    pub startup: Option<Startup>,
    pub is_confirmed: bool,
    pub is_own_allocator: bool,
    pub primary_since: Monotonic,
    pub pulsed_at: Monotonic,
    pub followed_at: Option<Monotonic>,
    /// It has drawn on a reserve with no word from its allocator.
    pub has_been_alone: bool,
    /// Each member that it has been when it drew. Blocks in memory outlive an id.
    pub drew_as: BTreeSet<Uuid>,
    /// When it durably took its stop back.
    pub resumed_at: Option<Monotonic>,
    pub mark_at_start: UnixTime,
    /// On a standby: when it last received anything.
    pub received_at: Option<Monotonic>,
    pub slots: BTreeMap<Name, (Slot, Window)>,
    pub generator: Closed,
    pub lease: Option<Lease>,
    pub keeper: Keeper,
    pub last_issued: UnixTime,
    pub news: u64,
    pub activity: u64,
    pub urgent: u64,
    pub wanted_until: Monotonic,
    pub silent_at: Monotonic,
    pub posted: Vec<Request>,
    pub answers: Vec<Reply>,
    /// The start of the server that the link is connected to, and a reply that is on its way.
    pub connection: Option<Uuid>,
    pub delayed: Option<Vec<Reply>>,
    /// What the fuse has left on disk. Nothing that happens afterwards counts.
    pub wreck: Option<Disk>,
}

/// A generator that starts closed.
pub struct Closed(Generator);

impl Default for Closed {
    fn default() -> Closed {
        Closed(Generator::closed())
    }
}

impl std::ops::Deref for Closed {
    type Target = Generator;

    fn deref(&self) -> &Generator {
        &self.0
    }
}

impl Run {
    pub fn buffer(&mut self, name: Name) -> Buffer<'_> {
        let (slot, window) =
            self.slots.entry(name).or_insert_with(|| (Slot::new(SlotKey::at_allocator(name), 0), Window::empty()));
        Buffer::new(slot, window)
    }

    pub fn discard(&mut self, is_chosen: impl Fn(&str) -> bool) {
        for (_, (slot, window)) in self.slots.iter_mut().filter(|(name, _)| is_chosen(name)) {
            Buffer::new(slot, window).discard();
        }
    }
}
