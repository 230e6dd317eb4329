//! Lays the parts out in shared memory, and finds them.

use super::chores::Chores;
use super::durability::Durability;
use super::findings::Findings;
use super::link::Link;
use super::news::{self, News};
use super::refusals::Refusals;
use super::requests::Requests;
use super::server::Server;
use super::signals::Signals;
use super::snowflakes::Snowflakes;
use super::tags::Tags;
use crate::logic::error::{Error, Result};
use crate::logic::name::Name;
use crate::pg::local::Local;
use crate::pg::process;
use crate::pg::shmem::{self, Arena};
use crate::settings;
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use uuid::Uuid;

static SHARED: Local<Cell<Option<&'static Shared>>> = Local::new(Cell::new(None));

/// Nobody can get a mutable reference, so the fields change only through their own methods.
pub struct Shared {
    /// Random for each start, since a clone has everything else in common with its source.
    pub start: Uuid,
    pub signals: &'static Signals,
    pub server: Server,
    pub snowflakes: Snowflakes,
    pub tags: &'static Tags,
    pub requests: Requests,
    pub link: &'static Link,
    pub wal: Durability,
    pub chores: Chores,
    pub news: News,
    pub refusals: Refusals,
    pub findings: Findings,
    /// The last time and counter of a UUIDv7 or ULID.
    pub sortable: AtomicU64,
}

#[inline]
pub fn attached() -> Option<&'static Shared> {
    SHARED.get()
}

pub fn shared() -> Result<&'static Shared> {
    attached().ok_or(Error::NotPreloaded)
}

/// While preloading.
pub fn reserve() {
    let parts = Arena::room_for::<Shared>(1)
        + Arena::room_for::<Signals>(1)
        + Arena::room_for::<Tags>(1)
        + Arena::room_for::<Link>(1)
        + Arena::room_for::<Name>(news::KEPT);
    shmem::reserve(parts + Tags::room_for(settings::max_tags()) + Findings::room(), 11, build);
}

fn build(arena: &mut Arena) {
    let signals = arena.value(Signals::new());
    let tags = Tags::new(arena, settings::max_tags());
    let tags = arena.value(tags);
    let link = Link::new(arena, signals);
    let link = arena.value(link);
    let shared = Shared {
        start: process::random_uuid(),
        signals,
        server: Server::new(arena, signals, tags, link),
        snowflakes: Snowflakes::new(arena, signals),
        tags,
        requests: Requests::new(arena, signals, tags),
        link,
        wal: Durability::new(signals),
        chores: Chores::new(arena, signals),
        news: News::new(arena),
        refusals: Refusals::new(arena),
        findings: Findings::new(arena),
        sortable: AtomicU64::new(0),
    };
    SHARED.set(Some(arena.value(shared)));
}

/// Does nothing without the preload.
pub fn if_attached(action: impl FnOnce(&'static Shared)) {
    if let Some(shared) = attached() {
        action(shared);
    }
}
