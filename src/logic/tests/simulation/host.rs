//! A simulated server as the host of the real code.

use super::server::{LAYOUT, LEASE_TIME, Server};
use crate::logic::codes::layout::Layout;
use crate::logic::draw::slot::SlotKey;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::state::LISTENING;
use crate::logic::fleet::history::History;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name;
use crate::logic::time::{Millis, UnixTime};
use uuid::Uuid;

impl Host for Server {
    fn start(&self) -> Uuid {
        self.run().start
    }

    fn uptime(&self) -> Millis {
        self.common.time() - self.run().primary_since
    }

    fn now(&self) -> UnixTime {
        self.clock()
    }

    fn random(&self) -> i64 {
        self.common.random() as i64
    }

    fn log(&self, message: &str) {
        self.common.note(|| format!("{}: {message}", self.name));
    }

    fn layout(&self) -> Result<Layout> {
        Ok(self.surroundings.get().layout.unwrap_or(LAYOUT))
    }

    fn lease_time(&self) -> Millis {
        LEASE_TIME
    }

    fn reserve(&self) -> Millis {
        self.surroundings.get().reserve.unwrap_or(self.common.reserve)
    }

    fn failover_skip(&self) -> u32 {
        self.common.failover_skip
    }

    fn pin(&self) -> Option<u32> {
        self.settings.get().pin
    }

    fn is_member(&self) -> bool {
        self.settings.get().allocator.is_some() && !self.run().is_own_allocator
    }

    fn history(&self) -> Result<History> {
        self.run().history.ok_or(Error::NoWorker)
    }

    fn confirm_history(&self) {
        self.run().is_confirmed = true;
    }

    fn is_restrained(&self) -> bool {
        self.run().history.is_some_and(|history| history.is_restrained)
    }

    fn is_just_restored(&self) -> bool {
        self.uptime() < LISTENING && self.folder.borrow().is_from_dump
    }

    fn become_allocator(&self) -> Result<bool> {
        Ok(self.surroundings.get().has_other_databases && !self.record()?.has_fleet())
    }

    fn has_gathered(&self) -> bool {
        !self.surroundings.get().has_other_databases
    }

    fn mark(&self) -> UnixTime {
        self.disk.borrow().mark.unwrap_or_default().time().max(self.run().generator.reached(LAYOUT))
    }

    fn cut_cached(&self, key: &SlotKey, past: i64) -> bool {
        self.run().urgent += 1;
        self.run().buffer(key.tag).cut(past)
    }

    fn discard_scopes(&self, tag: &str) {
        self.run().discard(|name| name::split(name).is_some_and(|(parent, _)| parent == tag));
    }

    fn want_ceilings_saved(&self) {
        let is_new = !self.are_ceilings_wanted();
        self.run().urgent += u64::from(is_new);
        self.run().wanted_until = self.common.time() + 2000;
    }

    fn are_ceilings_wanted(&self) -> bool {
        self.common.time() < self.run().wanted_until
    }

    fn urgent_news(&self) -> u64 {
        self.run().urgent
    }

    fn note_greeting(&self) {
        self.run().silent_at = self.common.time() + 3000;
    }

    fn are_members_silent(&self) -> bool {
        self.common.time() > self.run().silent_at
    }
}
