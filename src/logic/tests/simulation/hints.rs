//! An operator who does what each refusal's hint says, and who in the end expects every server to issue.

use super::judge::Line;
use super::schedule::{COUNTERS, STEPS};
use super::server::{Server, Settings};
use super::world::World;
use crate::logic::error::Error;
use crate::logic::fleet::allocator::{operator, state};
use crate::logic::fleet::listing::Listing;
use crate::logic::fleet::protocol::{Advance, Grant, Reply, Request};
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::{self, Name, clip};
use crate::logic::time::Millis;

/// The long ones outlast any lease, and any lead that a wrong clock has left.
const PATIENCE: [Millis; 14] =
    [3000, 3000, 3000, 3000, 10_000, 3000, 60_000, 3000, 4_000_000, 3000, 8_000_000, 3000, 3000, 3000];

impl World {
    /// No server is that member, or has yet to report in its place.
    fn is_gone(&self, Listing { member, has_moved, .. }: &Listing) -> bool {
        !self.all().iter().filter(|server| !server.is_standby() && !server.grants()).any(|server| {
            let seat = server.disk.borrow().seat;
            let is_in_step = server.member.borrow().as_ref().is_some_and(|member| member.is_in_step());
            // The successor of one that has moved is not let in before that one is retired.
            let is_awaited = !is_in_step && !has_moved;
            seat.member == member.id || is_awaited && seat.predecessor.is_some_and(|before| before.id == member.id)
        })
    }

    /// Only if what the hint asks about is so.
    pub fn follow_hint(&self, server: &Server) -> Option<String> {
        let is_only = self.all().iter().filter(|other| other.grants()).count() == 1;
        if !is_only {
            return None;
        }
        if !server.grants() {
            let is_in_other_fleet = server.member.borrow().as_ref()?.membership().is_in_other_fleet;
            let points_here =
                |other: &Server| other.grants() || other.settings.get().allocator == server.settings.get().allocator;
            let is_due = is_in_other_fleet && self.all().iter().all(|other| other.is_standby() || points_here(other));
            return is_due.then(|| format!("change_fleet() gives {:?}", self.submit(server, Request::ChangeFleet)));
        }
        // The functions wait for the moment that running members get.
        if server.is_member() || server.uptime() < state::LISTENING {
            return None;
        }
        let listed = server.listed().ok()?;
        let missing = state::missing(server, &server.record().ok()?).ok()?;
        let obstacle = state::obstacle(server, &server.record().ok()?).ok()?;
        let retired = match obstacle.or(server.is_half_recovered().then_some(Error::BaseBackup)) {
            Some(Error::BaseBackup) => server.commit(|| operator::recover(server)),
            Some(Error::Recovering(_))
                if missing.iter().all(|listing| self.is_gone(listing) && !listing.has_moved)
                    && self.common.random().is_multiple_of(2) =>
            {
                server.commit(|| operator::recover(server))
            }
            obstacle => {
                let awaited = if obstacle.is_some() { missing } else { listed };
                let gone = awaited.iter().find(|listing| self.is_gone(listing))?;
                server.commit(|| operator::retire(server, &gone.member.id.to_string()))
            }
        };
        self.keep_history(server);
        Some(format!("retires {retired:?}"))
    }

    /// Ends every fault, points every server at one allocator, and follows the hints.
    pub fn settle(&self) {
        self.common.reseed(1);
        self.expect_less_after(super::schedule::Action::Repoint);
        for server in self.all() {
            server.faults.take();
            self.boot(&server);
        }
        let mut refusal = String::new();
        for span in PATIENCE {
            let Some(allocator) = self.unite() else { return };
            self.pass(span);
            // Only another member of its fleet can make a member an allocator.
            if allocator.observe() == Some(state::State::Joined) {
                return;
            }
            for server in self.all().iter().filter(|server| server.is_writable()) {
                while let Some(done) = self.follow_hint(server).filter(|done| done.contains("Ok([\"")) {
                    self.common.note(|| format!("{} {done}", server.name));
                }
            }
            let refusals = self.all().into_iter().filter(|server| !server.is_standby() && server.is_running());
            match refusals.filter_map(|server| self.try_everything(&server)).last() {
                Some(last) => refusal = last,
                None => return allocator.judge().saw_peace(&allocator),
            }
        }
        self.common.judge.borrow_mut().object(|| format!("the fleet is stuck: {refusal}"));
    }

    /// Of several allocators, the operator keeps the one that has recovered last.
    fn unite(&self) -> Option<std::rc::Rc<Server>> {
        let rank = |server: &Server| {
            (server.observe() != Some(state::State::Copy), server.record().ok().map(|record| record.term))
        };
        let allocator = self.all().into_iter().filter(|server| server.grants()).max_by_key(|server| rank(server))?;
        for server in self.all().iter().filter(|server| !server.is_standby() && server.number != allocator.number) {
            let settings = server.settings.get();
            if settings.allocator != Some(allocator.number) {
                self.common.note(|| format!("{} is pointed at {}", server.name, allocator.name));
                self.configure(server, Settings { allocator: Some(allocator.number), ..settings });
            }
        }
        Some(allocator)
    }

    /// Returns a refusal, if there is one.
    fn try_everything(&self, server: &Server) -> Option<String> {
        let refused = COUNTERS[1..].iter().filter_map(|&name| self.try_counter(server, clip(name))).last();
        if self.draw_snowflake(server) {
            return refused;
        }
        let settings = server.settings.get();
        let holds_pin = |other: &Server| {
            let node = other.run().lease.map(|lease| lease.node);
            other.number != server.number && !other.is_standby() && [other.pin(), node].contains(&settings.pin)
        };
        if settings.pin.is_some() && self.all().iter().any(|other| holds_pin(other)) {
            self.configure(server, Settings { pin: None, ..settings });
        }
        refused.or(Some(format!("{} issues no snowflake ID", server.name)))
    }

    fn try_counter(&self, server: &Server, name: Name) -> Option<String> {
        // More than a slot holds, so that it takes a grant.
        if self.draw(server, name, 100, 1) {
            return None;
        }
        let reply = self.submit(server, Request::Grant(Grant { tag: name, step: 1, least: 1, above: 0 }));
        let tag = name::split(&name).map_or(name, |(tag, _)| clip(tag));
        let is_about = |text| matches!(&reply, Some(Reply::Failed(failure)) if failure.message.contains(text));
        if matches!(reply, Some(Reply::UnknownTag { .. })) || is_about("does not exist") {
            self.submit(
                server,
                Request::Create { tag, start: 1, steps: STEPS, if_not_exists: true, is_for_sequence: false },
            );
        } else if is_about("is stale") {
            for name in [tag, name] {
                let past = server.judge().highest(Line::Counter(name));
                self.submit(server, Request::Advance(Advance { tag: name, past, stored: past, may_revive: true }));
            }
        }
        (!self.draw(server, name, 100, 1)).then(|| format!("{} gets {reply:?} for {name:?}", server.name))
    }
}
