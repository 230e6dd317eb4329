//! A member's agent: the process in its home database that talks to the allocator and saves what it is told.
//!
//! It steps aside for any command that needs that database to itself, and the worker starts another.

use super::membership::Driver;
use crate::logic::time::{Millis, Monotonic};
use crate::pg::bgworker::{self, DatabaseWorker};
use crate::pg::{clock, database, guc, process, recovery, xact};
use crate::settings::{self, AllocatorSetting};
use crate::shared::mode::{Mode, Role};
use crate::shared::parts::{self, Shared};
use crate::shared::server::KnownHome;

const PAUSE: Millis = 100;
/// For the database of a server that has no home.
const NOWHERE: u32 = 0;

/// The worker's handle on the agent.
#[derive(Default)]
pub struct Agent {
    process: Option<DatabaseWorker>,
    started_at: Monotonic,
}

impl Agent {
    /// Returns how soon to look again, if there is a reason to.
    pub fn work(&mut self, shared: &Shared) -> Option<Millis> {
        self.process.take_if(|process| process.has_ended());
        let database = wanted_in(shared).filter(|_| self.process.is_none() && !shared.signals.agent().is_claimed())?;
        if clock::monotonic() < self.started_at + PAUSE {
            return Some(PAUSE);
        }
        self.started_at = clock::monotonic();
        if database != NOWHERE && xact::try_transaction(|| Ok(database::all().contains(&database))) == Ok(false) {
            shared.server.set_home(None);
            shared.chores.request_sweep();
            return None;
        }
        self.process = DatabaseWorker::start("idgen agent", database, run);
        if self.process.is_none() {
            shared.link.note_error("max_worker_processes has no room for the idgen agent", false);
            return Some(10 * PAUSE);
        }
        None
    }
}

fn wanted_in(shared: &Shared) -> Option<u32> {
    let is_ready = shared.server.history().is_some() || recovery::in_progress();
    if !is_ready || shared.server.configured_mode().role != Role::Member {
        return None;
    }
    match shared.server.home() {
        KnownHome::Unread => None,
        KnownHome::At(home) => Some(home.database),
        KnownHome::Nowhere => shared.chores.is_agent_wanted().then_some(NOWHERE),
    }
}

fn run() {
    let shared = parts::attached().expect("the agent exists only with shared memory");
    bgworker::handle_signals();
    bgworker::skip_library_cleanup();
    // The worker may have restarted, and not know of the last one.
    if !shared.signals.agent().try_claim() {
        return;
    }
    process::at_exit(|| {
        parts::if_attached(|shared| {
            shared.signals.agent().vacate();
            shared.signals.worker().set();
        })
    });
    // One row that a restore has locked must not hold up the renewals.
    guc::set_for_process(c"lock_timeout", c"200ms");
    bgworker::reload_now();
    let (mode, is_standby) = (Mode::configured(), recovery::in_progress());
    let AllocatorSetting::Remote(conninfo) = settings::allocator() else { return };
    let mut driver = Driver::new(shared, conninfo, mode, is_standby);
    loop {
        // Callers go by the worker's reading of the settings, so the agent must not lag behind that.
        let reserve = settings::reserve();
        if !bgworker::reload() && Mode::configured() != shared.server.configured_mode() {
            bgworker::reload_now();
        }
        if settings::reserve() > reserve {
            shared.chores.request_sweep();
        }
        match settings::allocator() {
            AllocatorSetting::Remote(conninfo) if settings::pin() == mode.pin && !bgworker::is_stopping() => {
                driver.point_at(conninfo)
            }
            _ => return driver.leave(),
        }
        if wanted_in(shared) != Some(database::current())
            || recovery::in_progress() != is_standby
            || driver.is_in_the_way()
        {
            return driver.pause();
        }
        driver.work();
        driver.wait();
    }
}
