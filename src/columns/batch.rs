//! Runs a list of steps so that each commits on its own, which a function's own transaction cannot do.
//!
//! A background process takes the steps, as the caller. The job and its result pass through a
//! temporary file. Inside a transaction block the steps run here instead, each under a savepoint.

use crate::logic::error::{Error, Failure, Result};
use crate::logic::fleet::protocol::to_json;
use crate::pg::bgworker::{self, DatabaseWorker};
use crate::pg::{cache, process, schema, utility, wal, xact};
use crate::shared::parts::shared;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::path::PathBuf;

pub trait Step: Serialize + DeserializeOwned {
    type Outcome: Serialize + DeserializeOwned;
    fn take(&self) -> Result<Self::Outcome>;
}

pub fn run<S: Step>(steps: &[S]) -> Result<Vec<Result<S::Outcome, Failure>>> {
    if !xact::is_alone() {
        return Ok(steps.iter().map(|step| xact::try_savepoint(|| utility::muted(|| step.take()))).collect());
    }
    shared()?;
    let failed = |cause: &dyn std::fmt::Display| Error::NoHelper(format!("failed: {cause}"));
    let mut job = Job { file: file(std::process::id()), worker: None };
    std::fs::create_dir_all(job.file.parent().expect("in a folder")).map_err(|error| failed(&error))?;
    std::fs::write(&job.file, to_json(&(schema::user(), steps))).map_err(|error| failed(&error))?;
    job.worker = DatabaseWorker::beside_session("idgen adopter", work::<S>);
    let worker = job.worker.as_ref().ok_or_else(|| Error::NoHelper("needs one more of max_worker_processes".into()))?;
    while !worker.has_ended() {
        process::wait_for_work(100, None);
    }
    cache::catch_up();
    let result = std::fs::read(&job.file).map_err(|error| failed(&error))?;
    serde_json::from_slice(&result).map_err(|_| failed(&"see the server's log"))
}

/// Stops the process, also when the statement is cancelled. The steps that it has taken stay.
struct Job {
    file: PathBuf,
    worker: Option<DatabaseWorker>,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.worker.take().into_iter().for_each(DatabaseWorker::terminate);
        drop(std::fs::remove_file(&self.file));
    }
}

/// PostgreSQL clears such files away at a start.
fn file(caller: u32) -> PathBuf {
    format!("base/pgsql_tmp/pgsql_tmp_idgen_{caller}").into()
}

fn work<S: Step>() {
    let file = file(bgworker::starter());
    let Some((user, steps)) =
        std::fs::read(&file).ok().and_then(|job| serde_json::from_slice::<(u32, Vec<S>)>(&job).ok())
    else {
        return;
    };
    let take = |step: &S| xact::try_transaction(|| schema::as_user(user, 0, || utility::muted(|| step.take())));
    let outcomes: Vec<_> = steps.iter().map(take).collect();
    // One flush stands for all the commits.
    wal::flush(wal::last_commit());
    if let Err(error) = std::fs::write(&file, to_json(&outcomes)) {
        pgrx::warning!("idgen: cannot write {}: {error}", file.display());
    }
}
