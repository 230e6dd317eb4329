//! Serves the other databases of an allocator's own server, which need no connection string.
//!
//! The relay is a process in the allocator's database. It runs only while there are requests, so
//! it does not keep that database from being dropped or copied.

use crate::allocator::service;
use crate::logic::error::Failure;
use crate::logic::fleet::protocol::Reply;
use crate::logic::time::{Millis, Monotonic};
use crate::pg::bgworker::DatabaseWorker;
use crate::pg::{clock, database, guc, process, xact};
use crate::shared::mode::Role;
use crate::shared::parts::{self, Shared};

const LABEL: &str = "on this server";
/// It ends after this long without a request, and in any case soon enough to notice a reload.
const IDLE: Millis = 1000;
const LIFETIME: Millis = 10_000;
const PAUSE: Millis = 100;

/// The worker's handle on the relay.
#[derive(Default)]
pub struct Relay {
    process: Option<DatabaseWorker>,
    started_at: Monotonic,
}

impl Relay {
    /// Returns how soon to look again, if there is a reason to.
    pub fn work(&mut self, shared: &Shared) -> Option<Millis> {
        if self.process.take_if(|process| process.has_ended()).is_some() {
            shared.requests.lose_all(LABEL);
        }
        let database = served(shared).filter(|_| self.process.is_none() && shared.requests.has_any())?;
        if clock::monotonic() < self.started_at + PAUSE {
            return Some(PAUSE);
        }
        self.started_at = clock::monotonic();
        if xact::try_transaction(|| Ok(database::all().contains(&database))) == Ok(false) {
            shared.server.set_home(None);
            return None;
        }
        shared.link.point_at(LABEL);
        self.process = DatabaseWorker::start("idgen relay", database, run);
        if self.process.is_none() {
            shared.link.note_error("max_worker_processes has no room for the idgen relay", false);
        }
        Some(PAUSE)
    }
}

fn served(shared: &Shared) -> Option<u32> {
    let home = shared.server.home().get()?;
    (home.is_allocator && shared.server.mode().role != Role::Member).then_some(home.database)
}

fn run() {
    let shared = parts::attached().expect("the relay exists only with shared memory");
    process::at_exit(|| parts::if_attached(|shared| shared.signals.relay().vacate()));
    shared.signals.relay().claim();
    // As for members: one request that meets a lock holds up no other.
    guc::set_for_process(c"lock_timeout", c"20ms");
    let started_at = clock::monotonic();
    let mut busy_at = started_at;
    while clock::monotonic() < (busy_at + IDLE).min(started_at + LIFETIME)
        && served(shared) == Some(database::current())
    {
        let due = shared.requests.take_due();
        if due.is_empty() {
            process::wait_for_work(PAUSE, None);
            continue;
        }
        let answer = |request| xact::try_transaction(|| service::answer(request)).unwrap_or_else(Reply::failed);
        let replies: Vec<_> = due.iter().map(|(_, request)| answer(request)).collect();
        // Callers wait for a synchronous standby as commits do, and can be cancelled meanwhile.
        while let Err(error) = service::confirm() {
            shared.link.note_welcome(Some(&Failure::from(error)));
        }
        if served(shared) != Some(database::current()) {
            // The worker hands these on, to whoever carries requests now.
            return;
        }
        let waiting =
            replies.iter().find_map(|reply| if let Reply::Later(failure) = reply { Some(failure) } else { None });
        shared.link.note_welcome(waiting);
        due.iter().zip(&replies).for_each(|((caller, _), reply)| shared.requests.answer(*caller, reply));
        busy_at = clock::monotonic();
    }
    shared.link.note_welcome(None);
}
