//! Transactions: running one in a worker, limiting a request, and acting when one ends.

use super::local::Local;
use super::report;
use crate::logic::error::{Error, Failure, QUERY_CANCELED, Result};
use crate::logic::time::Millis;
use pgrx::bgworkers::BackgroundWorker;
use pgrx::pg_sys::{self, Oid, panic::CaughtError};
use pgrx::{PgMemoryContexts, PgTryBuilder, PgXactCallbackEvent, pg_guard};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::panic::AssertUnwindSafe;

type Action = fn();

/// In a worker. Any error rolls the transaction back.
pub fn try_transaction<R>(work: impl FnOnce() -> Result<R>) -> Result<R, Failure> {
    // SAFETY: the failed transaction is still open, and this releases all that it holds.
    let abort = || unsafe { pg_sys::AbortCurrentTransaction() };
    let work = AssertUnwindSafe(work);
    catch(|| BackgroundWorker::transaction(AssertUnwindSafe(move || report::or_raise({ work }.0()))), abort)
}

/// In a worker: writes a commit record. Whoever wants one can do without it.
pub fn commit_nothing() {
    // SAFETY: called in a transaction.
    _ = try_transaction(|| Ok(unsafe { pg_sys::GetCurrentTransactionId() }));
}

/// Any error but a cancel rolls back to a savepoint.
pub fn try_savepoint<R>(work: impl FnOnce() -> Result<R>) -> Result<R, Failure> {
    // SAFETY: this is how PL/pgSQL runs a block with an exception handler.
    let outcome = unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = context;
        let released = || {
            let result = report::or_raise(work());
            pg_sys::ReleaseCurrentSubTransaction();
            result
        };
        let outcome = catch(released, || pg_sys::RollbackAndReleaseCurrentSubTransaction());
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (context, owner);
        outcome
    };
    match outcome {
        Err(failure) if failure.sqlstate == QUERY_CANCELED => report::raise(Error::Relayed(failure)),
        outcome => outcome,
    }
}

/// Rolls back what `work` did, and so gives its locks up, unless its result `is_kept`.
pub fn tentatively<R>(work: impl FnOnce() -> Result<R>, is_kept: impl FnOnce(&R) -> bool) -> Result<R> {
    let mut result = None;
    // Any error will do: it only causes the rollback, and is never reported.
    let outcome =
        try_savepoint(|| if is_kept(result.insert(work()?)) { Ok(()) } else { Err(Error::Busy(String::new())) });
    result.ok_or_else(|| Error::Relayed(outcome.expect_err("no result means an error")))
}

fn catch<R>(work: impl FnOnce() -> R, roll_back: impl Fn()) -> Result<R, Failure> {
    let (work, roll_back) = (AssertUnwindSafe(work), AssertUnwindSafe(roll_back));
    PgTryBuilder::new(move || Ok({ work }.0()))
        .catch_others(|error| {
            let (CaughtError::PostgresError(report)
            | CaughtError::ErrorReport(report)
            | CaughtError::RustPanic { ereport: report, .. }) = error;
            // SAFETY: these are set as PostgreSQL's own handlers of errors set them.
            unsafe {
                (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount) = (1, 0);
                (*roll_back)();
                pg_sys::InterruptHoldoffCount = 0;
            }
            Err(report::to_failure(&report))
        })
        .execute()
}

/// Whether the statement is its whole transaction, and has written nothing so far.
pub fn is_alone() -> bool {
    // SAFETY: these read the transaction's state.
    unsafe { !pg_sys::IsTransactionBlock() && !pg_sys::IsSubTransaction() && !has_written() }
}

pub fn has_written() -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::GetTopTransactionIdIfAny() != pg_sys::InvalidTransactionId }
}

/// Differs for each transaction, and for each of its statements that follows a write.
#[inline]
pub fn command() -> (u32, u32) {
    unsafe extern "C" {
        fn GetCurrentCommandId(is_used: bool) -> u32;
    }
    // SAFETY: both only read this backend's own state, and so need no guard.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        let transaction = (*pg_sys::MyProc).lxid;
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        let transaction = (*pg_sys::MyProc).vxid.lxid;
        (transaction, GetCurrentCommandId(false))
    }
}

/// Frees what `work` allocates in PostgreSQL's memory, for loops over many rows.
pub fn with_scratch_memory<R>(work: impl FnOnce() -> R) -> R {
    let (mut context, work) = (PgMemoryContexts::new("idgen"), AssertUnwindSafe(work));
    // SAFETY: safe wrappers copy their results out of PostgreSQL's memory.
    unsafe { context.switch_to(move |_| { work }.0()) }
}

/// Cancels the statement if `work` takes longer than `limit`. It replaces any `statement_timeout`.
pub fn with_time_limit<R>(limit: Millis, work: impl FnOnce() -> R) -> R {
    /// Its place in `TimeoutId`, the same from PostgreSQL 15 to 18.
    const STATEMENT_TIMEOUT: c_int = 3;
    unsafe extern "C-unwind" {
        fn enable_timeout_after(id: c_int, delay_ms: c_int);
        fn disable_timeout(id: c_int, keep_indicator: bool);
    }
    struct Armed;
    impl Drop for Armed {
        fn drop(&mut self) {
            // SAFETY: every process that is connected to a database has registered this timeout.
            unsafe { disable_timeout(STATEMENT_TIMEOUT, true) }
        }
    }
    // SAFETY: as above.
    unsafe { enable_timeout_after(STATEMENT_TIMEOUT, limit as c_int) };
    let _armed = Armed;
    work()
}

/// Runs `action` once if this transaction commits, however often it is asked for.
pub fn after_commit(action: fn()) {
    static ACTIONS: Local<RefCell<Vec<Action>>> = Local::new(RefCell::new(Vec::new()));
    if ACTIONS.borrow().is_empty() {
        pgrx::register_xact_callback(PgXactCallbackEvent::Commit, || {
            ACTIONS.take().into_iter().for_each(|action| action())
        });
        for ending in [PgXactCallbackEvent::Abort, PgXactCallbackEvent::Prepare] {
            pgrx::register_xact_callback(ending, || drop(ACTIONS.take()));
        }
    }
    if !ACTIONS.borrow().iter().any(|&known| std::ptr::fn_addr_eq(known, action)) {
        ACTIONS.borrow_mut().push(action);
    }
}

/// Whether this process applies logical replication, which never sees a row move in place.
pub fn is_applying_replication() -> bool {
    // SAFETY: reads globals.
    unsafe { pg_sys::IsLogicalWorker() || pg_sys::replorigin_session_origin != 0 }
}

/// While preloading: has every session run `action` in the first transaction that it commits.
pub fn before_first_commit(action: fn()) {
    static ACTION: Local<Cell<Option<Action>>> = Local::new(Cell::new(None));
    #[pg_guard]
    extern "C-unwind" fn run(event: pg_sys::XactEvent::Type, _argument: *mut c_void) {
        // SAFETY: reads globals. The transaction that connects a session does not count.
        let is_session =
            unsafe { pg_sys::Mode == pg_sys::ProcessingMode::NormalProcessing && pg_sys::MyDatabaseId != Oid::INVALID };
        if event == pg_sys::XactEvent::XACT_EVENT_PRE_COMMIT && is_session {
            ACTION.take().into_iter().for_each(with_snapshot);
        }
    }
    ACTION.set(Some(action));
    // SAFETY: only stores its arguments.
    unsafe { pg_sys::RegisterXactCallback(Some(run), std::ptr::null_mut()) }
}

/// Just before a commit, when no statement's snapshot is left.
pub(super) fn with_snapshot(action: impl FnOnce()) {
    // SAFETY: the transaction is still in progress. After an error, the abort pops the snapshot.
    unsafe {
        pg_sys::CommandCounterIncrement();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        action();
        pg_sys::PopActiveSnapshot();
    }
}
