//! This server, as the fleet's logic sees it.

use super::home;
use super::store::Postgres;
use crate::logic::codes::layout::Layout;
use crate::logic::draw::slot::SlotKey;
use crate::logic::error::Result;
use crate::logic::fleet::history::History;
use crate::logic::fleet::store::Host;
use crate::logic::time::{Millis, UnixTime};
use crate::pg::{clock, database, origin, process, recovery, report};
use crate::settings;
use crate::shared::mode::Role;
use crate::shared::parts::{self, Shared};
use crate::shared::wait::Wait;
use uuid::Uuid;

fn shared() -> &'static Shared {
    report::or_raise(parts::shared())
}

impl Host for Postgres {
    fn start(&self) -> Uuid {
        shared().start
    }

    fn uptime(&self) -> Millis {
        shared().server.uptime()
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

    fn reserve(&self) -> Millis {
        settings::reserve()
    }

    fn failover_skip(&self) -> u32 {
        settings::failover_skip()
    }

    fn pin(&self) -> Option<u32> {
        shared().server.mode().pin
    }

    fn is_member(&self) -> bool {
        shared().server.mode().role == Role::Member
    }

    fn history(&self) -> Result<History> {
        if recovery::in_progress() { Ok(History::default()) } else { Wait::new(shared()).for_history() }
    }

    fn confirm_history(&self) {
        shared().chores.request_confirmation();
    }

    fn is_restrained(&self) -> bool {
        shared().server.is_restrained()
    }

    fn is_just_restored(&self) -> bool {
        shared().server.is_just_restored(database::current())
    }

    fn become_allocator(&self) -> Result<bool> {
        home::claim_as_allocator(shared())
    }

    fn has_gathered(&self) -> bool {
        shared().chores.has_gathered()
    }

    fn mark(&self) -> UnixTime {
        let reached =
            settings::layout().map_or_else(|_| UnixTime::default(), |layout| shared().snowflakes.reached(layout));
        origin::read_mark().unwrap_or_default().time().max(reached)
    }

    /// A dump can be restored without the preload, and then nothing is cached.
    fn cut_cached(&self, key: &SlotKey, past: i64) -> bool {
        let Some(shared) = parts::attached() else { return false };
        shared.news.mark_urgent();
        let is_allocator = home::allocator(shared) == Some(database::current());
        let has_cut_shared = is_allocator && shared.tags.cut_at_allocator(key.tag, Some(past));
        shared.tags.with_key(key, |buffer| buffer.cut(past)) == Some(true) || has_cut_shared
    }

    fn discard_scopes(&self, tag: &str) {
        shared().tags.discard_scopes(tag);
    }

    fn want_ceilings_saved(&self) {
        shared().news.want_ceilings();
    }

    fn are_ceilings_wanted(&self) -> bool {
        shared().news.are_ceilings_wanted()
    }

    fn urgent_news(&self) -> u64 {
        shared().news.urgent()
    }

    fn note_greeting(&self) {
        shared().news.note_greeting();
    }

    fn are_members_silent(&self) -> bool {
        shared().news.are_members_silent()
    }
}
