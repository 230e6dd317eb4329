//! Sends a visitor to every database, one at a time so that it takes one worker slot: at each start,
//! when the server's allocator changes, after an upgrade or a member's restore, and for DROP EXTENSION.
//! A database that is used brings itself up to date, so only a new allocator waits for a sweep: see
//! `state::check_gathered`. Between sweeps, it has the databases surveyed whose columns may have changed.

use super::backoff::Backoff;
use crate::logic::time::{Millis, Monotonic};
use crate::pg::bgworker::DatabaseWorker;
use crate::pg::{clock, database, xact};
use crate::shared::chores::{SweepNumber, Visit};
use crate::shared::parts::Shared;

/// The pause before databases that could not be visited are tried again.
const RETRY: Millis = 1000;
const SURVEY_PAUSE: Millis = 500;
const LONGEST_RETRY: Millis = 60_000;

/// What a visitor does in a database.
#[derive(Clone, Copy)]
pub struct Errands {
    pub visit: fn(),
    pub survey: fn(),
}

pub struct Sweep {
    shared: &'static Shared,
    errands: Errands,
    /// With when it began.
    surveyor: Option<(DatabaseWorker, Monotonic)>,
    survey_at: Monotonic,
    underway: Option<(SweepNumber, Vec<u32>)>,
    visitor: Option<(u32, DatabaseWorker)>,
    has_failed: bool,
    has_put_off: bool,
    retry_at: Option<Monotonic>,
    backoff: Backoff,
    has_warned: bool,
}

impl Sweep {
    pub fn new(shared: &'static Shared, errands: Errands) -> Sweep {
        shared.chores.request_conversion();
        Sweep {
            shared,
            errands,
            surveyor: None,
            survey_at: Monotonic::default(),
            underway: None,
            visitor: None,
            has_failed: false,
            has_put_off: false,
            retry_at: None,
            backoff: Backoff::new(RETRY, LONGEST_RETRY),
            has_warned: false,
        }
    }

    /// Returns how soon to look again, if there is a reason to.
    pub fn work(&mut self) -> Option<Millis> {
        let now = clock::monotonic();
        if let Some((_, began)) = self.surveyor.take_if(|(surveyor, _)| surveyor.has_ended()) {
            // A long migration asks again and again.
            self.survey_at = now + (5 * (now - began)).max(SURVEY_PAUSE);
        }
        if self.surveyor.is_none() {
            self.sweep();
        }
        let is_free = self.surveyor.is_none() && self.visitor.is_none();
        if is_free && now >= self.survey_at {
            self.survey();
        }
        let is_wanting = self.underway.is_some() || self.retry_at.is_some() || self.shared.chores.has_surveys();
        is_wanting.then_some(if self.survey_at > now { (self.survey_at - now).min(RETRY) } else { RETRY })
    }

    fn survey(&mut self) {
        let Some(database) = self.shared.chores.take_survey() else { return };
        if databases().is_some_and(|all| all.contains(&database)) && !self.shared.chores.is_searching_from(database) {
            let surveyor = DatabaseWorker::start("idgen visitor", database, self.errands.survey);
            self.surveyor = surveyor.map(|surveyor| (surveyor, clock::monotonic()));
            if self.surveyor.is_none() {
                self.survey_at = clock::monotonic() + RETRY;
                self.shared.chores.request_survey(database);
            }
        }
    }

    fn sweep(&mut self) {
        let chores = &self.shared.chores;
        if let Some((database, _)) = self.visitor.take_if(|(_, visitor)| visitor.has_ended()) {
            match chores.take_visit() {
                Visit::Failed if databases().is_none_or(|all| all.contains(&database)) => {
                    self.has_failed = true;
                    chores.doubt(database);
                }
                visit => self.has_put_off |= visit == Visit::PutOff,
            }
        }
        if self.visitor.is_some() {
            return;
        }
        if self.retry_at.take_if(|&mut at| at <= clock::monotonic()).is_some() {
            chores.request_sweep();
        }
        if self.underway.is_none() {
            self.underway = chores.wanted_sweep().and_then(|sweep| Some((sweep, databases()?)));
        }
        let Some((sweep, left)) = &mut self.underway else { return };
        // That one's tables are locked, and about to go.
        left.retain(|&database| !chores.is_searching_from(database));
        let Some(&database) = left.last() else {
            chores.finish_sweep(*sweep, !std::mem::take(&mut self.has_put_off) && !self.has_failed);
            return self.finish();
        };
        self.visitor =
            DatabaseWorker::start("idgen visitor", database, self.errands.visit).map(|visitor| (database, visitor));
        if self.visitor.is_some() {
            left.pop();
        } else if !std::mem::replace(&mut self.has_warned, true) {
            pgrx::warning!("idgen: waiting for one of max_worker_processes, to bring idle databases up to date");
        }
    }

    fn finish(&mut self) {
        self.underway = None;
        if std::mem::take(&mut self.has_failed) {
            self.retry_at = Some(clock::monotonic() + self.backoff.pause());
        } else {
            self.backoff.reset();
        }
        // Another may be wanted already.
        self.shared.signals.worker().set();
    }
}

/// None if they could not be listed, and then no sweep may pass for whole.
fn databases() -> Option<Vec<u32>> {
    xact::try_transaction(|| Ok(database::all())).ok()
}
