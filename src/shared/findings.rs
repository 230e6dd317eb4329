//! What backends have found in the catalog about adopted sequences, so that a new connection need not look.
//!
//! Invariant: a finding is kept under the number of invalidations that the server had sent when it was
//! known to hold, and is used only while that number stands. Whoever uses it is then in the position of
//! the backend that found it. Neither may have uncommitted changes.

use crate::logic::name::Name;
use crate::logic::time::CatalogVersion;
use crate::pg::call::Memo;
use crate::pg::shmem::{Arena, Locked};
use crate::pg::stand_ins::Functions;
use crate::pg::{cache, database, xact};
use std::hash::BuildHasher;

/// A finding that shares its place with another only costs a lookup.
const PLACES: usize = 256;

#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "it lies in shared memory")]
pub enum Finding {
    /// Of the database: the stand-ins and `idgen.last_draw`, if it needs them.
    Presence(Option<(Functions, u32)>),
    /// Of an adopted sequence: its tag and that one's slot, or None for snowflake IDs.
    Sequence(Option<(Name, Memo)>),
}

#[derive(Clone, Copy, PartialEq)]
struct Key {
    database: u32,
    /// 0 for the database itself.
    sequence: u32,
    invalidations: u32,
}

type Place = Option<(Key, Finding)>;

pub struct Findings(Locked<&'static mut [Place]>);

impl Findings {
    pub(super) fn room() -> usize {
        Arena::room_for::<Place>(PLACES)
    }

    pub(super) fn new(arena: &mut Arena) -> Findings {
        cache::find_invalidations();
        let places = arena.slice((0..PLACES).map(|_| None));
        Findings(arena.locked(places))
    }

    pub fn get(&self, sequence: u32) -> Option<Finding> {
        let key = key(sequence)?;
        let (_, finding) = self.0.with(|places| places[place(key)].filter(|&(kept, _)| kept == key))?;
        // Nothing says which relations the finder was watching.
        cache::watch_all().then_some(finding)
    }

    /// For what was found as of `version`.
    pub fn put(&self, sequence: u32, version: CatalogVersion, finding: Finding) {
        let Some(key) = key(sequence) else { return };
        cache::catch_up();
        if cache::version() == version {
            self.0.with(|places| places[place(key)] = Some((key, finding)));
        }
    }
}

fn key(sequence: u32) -> Option<Key> {
    (!xact::has_written()).then(|| Key {
        database: database::current(),
        sequence,
        invalidations: cache::invalidations(),
    })
}

fn place(key: Key) -> usize {
    foldhash::fast::FixedState::default().hash_one((key.database, key.sequence)) as usize % PLACES
}
