//! Counts the calls that are served, and objects to a refusal that `docs/sharding.md` does not predict.
//!
//! A call must be served if the whole fleet has been calm for a moment. On a member that is sound
//! itself, it must also be served from the reserve that it had when the fleet was last calm.

use super::judge::Line;
use super::schedule::Action;
use super::server::{LAYOUT, LEASE_TIME, Network, Server};
use super::world::World;
use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::history::RIPE;
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::{self, Name};
use crate::logic::time::Millis;
use std::collections::BTreeMap;

/// Enough for a few heartbeats.
const MOMENT: Millis = 10_000;
/// What a restart or the end of a range may leave unused, in the longest run that a schedule draws.
const WASTE: i64 = 300;

#[derive(Default)]
pub struct Service {
    pub calls: u64,
    pub refused: u64,
    /// Calls that only a reserve could serve, and had to.
    pub served_alone: u64,
    calm_since: Option<Millis>,
    /// When the allocator last had long grants wait.
    followed_at: Option<Millis>,
    /// For each server and tag: when it drew how many values.
    drawn: BTreeMap<(usize, Name), Vec<(Millis, i64)>>,
    /// What each server is owed: values of a tag, and snowflake IDs until a time.
    values: BTreeMap<(usize, Name), i64>,
    times: BTreeMap<usize, Millis>,
}

impl World {
    /// Before each step.
    pub fn expect_less_after(&self, action: Action) {
        use Action::*;
        let mut service = self.common.service.borrow_mut();
        if !matches!(action, Pass | Rest | Traffic | Draw | Snowflake | BackUp | Key) {
            service.calm_since = None;
        }
        match action {
            Pass | Rest | Traffic => {}
            Draw | Snowflake | BackUp | Key | Heal | AddMember | AddStandby | Retire | Unpin | Create => {}
            Freeze | FillFolder | Network(self::Network::Cut) => {}
            // A block that cannot be flushed is a gap.
            FillDisk => service.values.clear(),
            // The blocks in memory are lost.
            Crash | Stop | Restart | Outage => service.values.values_mut().for_each(|owed| *owed -= 2 * WASTE),
            // The manual promises no reserve after a copy, a cut or a lost reply, until the fleet is calm again.
            _ => (service.values, service.times) = Default::default(),
        }
    }

    /// After each round of work.
    pub fn expect_more(&self) {
        let (now, is_calm) = (self.common.elapsed.get(), self.is_calm());
        let mut service = self.common.service.borrow_mut();
        service.calm_since = is_calm.then(|| service.calm_since.unwrap_or(now));
        let Some(allocator) = self.all().into_iter().find(|server| is_calm && server.grants()) else { return };
        if allocator.history().is_ok_and(|history| history.is_followed) {
            service.followed_at = Some(now);
        }
        let ripening = if service.followed_at.is_some_and(|at| now < at + RIPE + self.round.get()) { RIPE } else { 0 };
        // Each round gets one request further, and members take turns at a promise.
        let rounds = self.all().len() as i64 * (ripening + MOMENT) + 2 * self.round.get();
        if service.calm_since.is_none_or(|since| now < since + rounds) || self.common.reserve == 0 {
            return;
        }
        for member in self.all().iter().filter(|server| server.is_member() && !server.is_standby()) {
            let span = self.common.reserve - LEASE_TIME;
            service.times.extend(self.has_line(member, Line::Node(0)).then_some((member.number, now + span)));
            let recent = |(&key, drawn): (&(usize, Name), &Vec<(Millis, i64)>)| {
                let is_counted = |at| at > now - self.common.reserve && (ripening == 0 || at + rounds <= now);
                let used = drawn.iter().filter(|&&(at, _)| is_counted(at)).map(|&(_, count)| count);
                (key.0 == member.number && allocator.can_grant(&key.1)).then(|| (key, used.sum()))
            };
            let owed: Vec<_> = service.drawn.iter().filter_map(recent).collect();
            service.values.extend(owed);
        }
    }

    /// A new lease has no reserve until the fleet has been calm again.
    pub fn saw_new_lease(&self, server: &Server) {
        self.common.service.borrow_mut().times.remove(&server.number);
    }

    /// A reserve follows the use that is in the server's WAL, so one that has lost that starts like a restore.
    pub fn forget_use(&self, server: &Server) {
        self.common.service.borrow_mut().drawn.retain(|&(number, _), _| number != server.number);
    }

    /// For a call that asked for `count` values.
    pub fn saw_call(&self, server: &Server, line: Line, count: i64, is_served: bool) {
        let (now, mut service) = (self.common.elapsed.get(), self.common.service.borrow_mut());
        let is_owed = match line {
            Line::Node(_) => service.times.get(&server.number).is_some_and(|&until| now < until),
            Line::Counter(name) => service.values.get_mut(&(server.number, name)).is_some_and(|owed| {
                // A run that does not fit the rest of a range leaves that unused.
                *owed -= 2 * count.max(super::schedule::STEPS.step);
                *owed >= WASTE
            }),
        };
        if let Line::Counter(name) = line
            && is_served
            && name::split(&name).is_none()
        {
            service.drawn.entry((server.number, name)).or_default().push((now, count));
        }
        let is_owed = is_owed && server.is_sound();
        service.calls += 1;
        service.refused += u64::from(!is_served);
        service.served_alone += u64::from(is_owed && self.reach(server).is_none());
        let is_calm = service.calm_since.is_some_and(|since| now >= since + MOMENT + self.round.get());
        if !is_served && (is_owed || is_calm && self.is_calm() && self.has_line(server, line)) {
            let cause = if is_owed { "it should have a reserve" } else { "the fleet is calm" };
            server.judge().object(|| format!("{} is stuck on {line:?}, though {cause}", server.name));
        }
    }

    /// One allocator serves, and every other server is its standby, or a member that it lists.
    fn is_calm(&self) -> bool {
        let all = self.all();
        let [allocator] = all.iter().filter(|server| server.grants()).collect::<Vec<_>>()[..] else { return false };
        if !all
            .iter()
            .all(|server| server.is_awake() && !server.faults.get().is_any() && server.faults.get().fuse.is_none())
            || !matches!(allocator.observe(), Some(State::Serving | State::Alone))
        {
            return false;
        }
        let members: Vec<_> = all.iter().filter(|server| !server.grants() && !server.is_standby()).collect();
        let is_in_step = |member: &&std::rc::Rc<Server>| {
            let listing = allocator.listing(member.disk.borrow().seat.member).ok().flatten();
            member.settings.get().allocator == Some(allocator.number)
                && listing.is_some_and(|listing| listing.vouches)
                && member.member.borrow().as_ref().is_some_and(|member| member.is_in_step())
        };
        let is_whole = allocator.count_listed() == Ok(members.len() as i64) && allocator.has_any_moved() == Ok(false);
        is_whole && !allocator.is_restrained() && members.iter().all(is_in_step)
    }

    /// Whether the manual has no other cause for a refusal: a tag that is missing or stale, a pin, IDs ahead
    /// of the clock, every node number held back after a loss, or a base backup.
    fn has_line(&self, server: &Server, line: Line) -> bool {
        match line {
            Line::Counter(name) => self.all().iter().any(|other| other.grants() && other.can_grant(&name)),
            Line::Node(_) => {
                let is_plain =
                    |other: &Server| other.pin().is_none() && !other.holds_numbers_back() && !other.is_half_recovered();
                self.all().iter().all(|other| is_plain(other)) && server.mark() < server.now() + 5000
            }
        }
    }
}

impl Server {
    fn is_sound(&self) -> bool {
        let faults = self.faults.get();
        self.is_writable()
            && !faults.is_disk_full
            && faults.skew == 0
            && matches!(faults.network, Network::Open | Network::Cut)
    }

    /// A crash has cut `idgen.recover()` short, so snowflake IDs still refuse as on a base backup.
    pub fn is_half_recovered(&self) -> bool {
        let is_alone = self.disk.borrow().record.is_some_and(|record| record.standing == Standing::Alone);
        is_alone && self.history().is_ok_and(|history| history.is_unconfirmed)
    }

    fn holds_numbers_back(&self) -> bool {
        let taken = self.leases(None).unwrap().into_iter().filter(|entry| self.now() < entry.end() + MOMENT);
        taken.count() as u32 >= LAYOUT.max_node() - 1
    }

    fn can_grant(&self, name: &str) -> bool {
        let (tag, disk) = (name::split(name).map_or(name, |(tag, _)| tag), self.disk.borrow());
        let is_live = |name| {
            disk.counters.get(name).is_none_or(|(row, _)| disk.record.is_some_and(|record| row.is_live(&record)))
        };
        disk.steps(tag).is_some() && is_live(tag) && is_live(name)
    }
}
