//! This server, as the fleet's logic sees it.

use super::store::Postgres;
use crate::logic::codes::layout::Layout;
use crate::logic::draw::slot::SlotKey;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::history::History;
use crate::logic::fleet::protocol::Peer;
use crate::logic::fleet::store::Host;
use crate::logic::time::{Lsn, Millis, UnixTime};
use crate::pg::{clock, database, origin, process, recovery, report, xact};
use crate::settings;
use crate::shared::memory::{self, Shared};
use crate::shared::mode::Role;
use crate::shared::wait::Wait;

fn shared() -> &'static Shared {
    report::or_raise(memory::shared())
}

/// The database on this server that serves members, and that all the others therefore draw on.
pub fn allocator_database(shared: &Shared) -> Option<u32> {
    let read = || origin::allocator_database().filter(|&database| database::name(database).is_some());
    match shared.server.allocator_database() {
        Some(known) if !recovery::in_progress() => known,
        _ => shared.server.load_allocator_database(read(), recovery::in_progress()),
    }
}

impl Host for Postgres {
    fn peer(&self) -> Peer {
        shared().this_peer()
    }

    fn now(&self) -> UnixTime {
        clock::wall()
    }

    fn random(&self) -> i64 {
        process::random()
    }

    fn log(&self, message: &str) {
        pgrx::log!("idgen: {message}");
    }

    fn layout(&self) -> Result<Layout> {
        settings::layout()
    }

    fn lease_time(&self) -> Millis {
        settings::lease_time()
    }

    fn failover_skip(&self) -> u32 {
        settings::failover_skip()
    }

    fn pin(&self) -> Option<u32> {
        shared().server.mode().pin
    }

    fn own_node(&self, unpinned: Option<u32>) -> Option<u32> {
        shared().server.mode().own_node(unpinned)
    }

    fn is_member(&self) -> bool {
        shared().server.mode().role == Role::Member
    }

    fn points_at_itself(&self) -> bool {
        shared().points_at_this_database()
    }

    fn history(&self) -> Result<History> {
        if recovery::in_progress() { Ok(History::default()) } else { Wait::new(shared()).for_history() }
    }

    fn confirm_history(&self) {
        shared().chores.request_confirmation();
    }

    fn has_standbys_away(&self) -> bool {
        shared().server.has_standbys_away()
    }

    fn is_listening(&self) -> bool {
        shared().server.is_listening()
    }

    fn is_just_restored(&self) -> bool {
        shared().server.is_just_restored(database::current())
    }

    fn stop_listening(&self) {
        if self.is_listening() {
            shared().server.stop_listening();
        }
    }

    fn become_allocator(&self) -> Result<bool> {
        let here = database::current();
        if allocator_database(shared()) == Some(here) {
            return Ok(false);
        }
        origin::lock_allocator_database();
        match origin::allocator_database().filter(|&other| other != here).and_then(database::name) {
            Some(other) => return Err(Error::SecondAllocator(other)),
            None => origin::set_allocator_database(Some(here)),
        }
        shared().chores.gather_anew();
        xact::after_commit(|| {
            shared().server.set_allocator_database(Some(database::current()));
            shared().chores.start_gathering();
        });
        Ok(true)
    }

    fn has_gathered(&self) -> bool {
        shared().chores.has_gathered()
    }

    fn mark(&self) -> (UnixTime, UnixTime) {
        let reached = settings::layout().map(|layout| shared().snowflakes.reached(layout));
        (origin::read_mark().unwrap_or_default().time(), reached.unwrap_or_default())
    }

    fn skip_snowflakes(&self, to: UnixTime) {
        settings::layout().into_iter().for_each(|layout| shared().snowflakes.skip_to(layout, to));
    }

    /// A dump can be restored without the preload, and then nothing is cached.
    fn cut_cached(&self, key: &SlotKey, past: i64) -> bool {
        let Some(shared) = memory::attached() else { return false };
        shared.witnesses.summon();
        let is_allocator = allocator_database(shared) == Some(database::current());
        let has_cut_shared = is_allocator && shared.tags.cut_at_allocator(key.tag, Some(past));
        shared.tags.with_key(key, |buffer| buffer.cut(past)) == Some(true) || has_cut_shared
    }

    fn discard_scopes(&self, tag: &str) {
        shared().tags.discard_scopes(tag);
    }

    fn changes(&self) -> u64 {
        shared().witnesses.changes()
    }

    fn summons(&self) -> u64 {
        shared().witnesses.summons()
    }

    fn hurry(&self) {
        shared().witnesses.hurry();
    }

    fn is_hurried(&self) -> bool {
        shared().witnesses.is_hurried()
    }

    fn hear(&self, position: Lsn) {
        shared().witnesses.hear(position);
    }

    fn heard_until(&self) -> Lsn {
        shared().witnesses.heard_until()
    }

    fn are_members_silent(&self) -> bool {
        shared().witnesses.are_silent()
    }
}
