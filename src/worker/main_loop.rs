//! The worker's main loop.

use super::agent::Agent;
use super::mark::MarkWriter;
use super::past::Past;
use super::relay::Relay;
pub use super::sweep::Errands;
use super::sweep::Sweep;
use super::{folder, unused};
use crate::logic::time::{Millis, Monotonic};
use crate::pg::recovery::{self, AtStart};
use crate::pg::{bgworker, clock, process};
use crate::settings;
use crate::shared::chores::Usage;
use crate::shared::mode::{Mode, Role};
use crate::shared::parts::{self, Shared};
use std::sync::OnceLock;

/// Callers wake the worker when they need something, so this only bounds how late it notices the rest.
const IDLE: Millis = 1000;
/// A member's agent has the heartbeat, and no standby of its own matters to a grant.
const MEMBERS_IDLE: Millis = 10_000;
/// While the server starts, and just after a restart.
const WATCHING: Millis = 100;

/// From the postmaster: what the data folder looked like, and what a visitor does.
static SETUP: OnceLock<(AtStart, Errands)> = OnceLock::new();

/// While preloading.
pub fn register(errands: Errands) {
    SETUP.get_or_init(|| (recovery::at_start(), errands));
    bgworker::register(run);
}

struct Worker {
    shared: &'static Shared,
    past: Past,
    /// None on a standby, and while the bit widths are invalid.
    writer: Option<MarkWriter>,
    agent: Agent,
    sweep: Sweep,
    relay: Relay,
    /// When the durable position last kept up with demand.
    caught_up_at: Monotonic,
}

fn run() {
    let shared = parts::attached().expect("the worker exists only with shared memory");
    let (at_start, errands) = *SETUP.get().expect("set at registration");
    process::at_exit(|| parts::if_attached(|shared| shared.signals.worker().vacate()));
    shared.signals.worker().claim();
    if !shared.signals.agent().is_claimed() {
        shared.requests.lose_all(&shared.link.status().label);
    }
    let (past, sweep, relay) = (Past::new(shared, at_start), Sweep::new(shared, errands), Relay::default());
    let mut worker = Worker {
        shared,
        past,
        writer: None,
        agent: Agent::default(),
        sweep,
        relay,
        caught_up_at: Monotonic::default(),
    };
    worker.follow_mode();
    while !bgworker::is_stopping() {
        if bgworker::reload() {
            worker.follow_mode();
        }
        worker.work();
    }
    worker.writer.iter_mut().for_each(MarkWriter::close);
    worker.past.stop();
    unused::save(shared);
}

impl Worker {
    fn work(&mut self) {
        if self.shared.chores.usage() == Usage::Erasing {
            self.erase();
        }
        let history =
            self.past.work(|history| self.writer.iter().for_each(|writer| _ = writer.skip_lost(history, false)));
        let mut chore = None;
        if let Some(history) = history {
            if self.writer.is_none() {
                self.writer = settings::layout().ok().map(|layout| MarkWriter::resume(self.shared, layout, history));
            }
            chore = self.sweep.work();
        }
        if let Some(writer) = &mut self.writer {
            writer.follow_grant();
            writer.move_mark();
        }
        let is_warm = self.writer.as_ref().is_some_and(MarkWriter::is_warm);
        let idle = match history {
            None if self.past.is_standby() => IDLE,
            None => WATCHING,
            Some(_) if self.past.is_restrained() => WATCHING,
            Some(_) if self.shared.server.mode().role == Role::Member && !is_warm => MEMBERS_IDLE,
            Some(_) => IDLE,
        };
        let reasons = [self.flush(), chore, self.relay.work(self.shared), self.agent.work(self.shared)];
        let pause = reasons.into_iter().flatten().fold(idle, Millis::min);
        if let Some(writer) = &mut self.writer {
            writer.confirm_mark();
        }
        process::wait_for_work(pause, None);
    }

    /// Returns how soon to look again: nothing wakes us when a standby confirms.
    fn flush(&mut self) -> Option<Millis> {
        let (wal, now) = (&self.shared.wal, clock::monotonic());
        let before = wal.durable();
        let is_durable = wal.flush(wal.wanted());
        if is_durable || wal.durable() > before {
            self.caught_up_at = now;
        }
        (!is_durable).then(|| ((now - self.caught_up_at) / 50).clamp(1, 50))
    }

    fn follow_mode(&mut self) {
        let (server, mode) = (&self.shared.server, Mode::configured());
        if mode == server.configured_mode() {
            return;
        }
        // A lease stays good through a change of address, since the fleet may well be the same.
        let before = server.mode();
        let keeps_lease = (before.role, mode.role, before.pin) == (Role::Member, Role::Member, mode.pin);
        server.set_mode(mode);
        if !keeps_lease {
            self.shared.snowflakes.withdraw_before(server.version());
            self.shared.chores.request_sweep();
        }
    }

    /// What is in memory stays, and is written again if the extension comes back before a restart.
    fn erase(&mut self) {
        self.writer.iter_mut().for_each(MarkWriter::close);
        if let Err(error) = folder::erase() {
            pgrx::warning!("idgen: cannot remove {}: {error}", folder::path("").display());
        }
        self.past.forget_file();
        self.shared.chores.finish_erasure();
    }
}
