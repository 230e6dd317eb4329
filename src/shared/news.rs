//! What an allocator has to tell its members, so that staying in step costs what has changed.
//!
//! Invariant: a counter is named here before its row's `moved` is chosen, under the lock on its page.
//! So whoever reads the WAL position and then the count has every move from before that position.

use crate::logic::name::Name;
use crate::logic::time::{Millis, Monotonic};
use crate::pg::clock;
use crate::pg::shmem::{Arena, Locked};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};

/// A member that is further behind has the table scanned instead.
pub const KEPT: usize = 1024;
/// A member greets its allocator every second.
const SILENCE: Millis = 3000;
const URGENCY: Millis = 2000;

pub struct News {
    /// The latest names, each at its number modulo `KEPT`, and how many there have been.
    names: Locked<(&'static mut [Name], u64)>,
    writes: AtomicU64,
    urgent: AtomicU64,
    greeted_at: AtomicI64,
    wanted_until: AtomicI64,
}

impl News {
    pub(super) fn new(arena: &mut Arena) -> News {
        let (names, (writes, urgent, greeted_at, wanted_until)) =
            (arena.slice((0..KEPT).map(|_| Name::new())), Default::default());
        News { names: arena.locked((names, 0)), writes, urgent, greeted_at, wanted_until }
    }

    pub fn add(&self, name: Name) {
        self.names.with(|(names, count)| {
            names[*count as usize % KEPT] = name;
            *count += 1;
        });
    }

    /// For more news than is worth naming.
    pub fn add_everything(&self) {
        self.names.with(|(_, count)| *count += KEPT as u64 + 1);
    }

    pub fn count(&self) -> u64 {
        self.names.with(|&mut (_, count)| count)
    }

    /// None if some of them are no longer kept.
    pub fn between(&self, since: u64, until: u64) -> Option<Vec<Name>> {
        self.names.with(|(names, count)| {
            let are_kept = since <= until && until <= *count && *count - since <= KEPT as u64;
            are_kept.then(|| (since..until).map(|number| names[number as usize % KEPT]).collect())
        })
    }

    pub fn count_write(&self) {
        self.writes.fetch_add(1, SeqCst);
    }

    pub fn writes(&self) -> u64 {
        self.writes.load(SeqCst)
    }

    /// Has every member learn at its next heartbeat.
    pub fn mark_urgent(&self) {
        self.urgent.fetch_add(1, SeqCst);
    }

    pub fn urgent(&self) -> u64 {
        self.urgent.load(SeqCst)
    }

    pub fn want_ceilings(&self) {
        if !self.are_ceilings_wanted() {
            self.mark_urgent();
        }
        self.wanted_until.store((clock::monotonic() + URGENCY).0, SeqCst);
    }

    pub fn are_ceilings_wanted(&self) -> bool {
        clock::monotonic() < Monotonic(self.wanted_until.load(SeqCst))
    }

    pub fn note_greeting(&self) {
        self.greeted_at.store(clock::monotonic().0, SeqCst);
    }

    pub fn are_members_silent(&self) -> bool {
        self.silence() > SILENCE
    }

    /// Since a member last greeted.
    pub fn silence(&self) -> Millis {
        clock::monotonic() - Monotonic(self.greeted_at.load(SeqCst))
    }
}
