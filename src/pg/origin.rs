//! A replication origin, used as one WAL-logged number for the whole server. It reaches standbys,
//! and can be moved by a worker that is connected to no database.

use pgrx::bgworkers::BackgroundWorker;
use pgrx::pg_sys::{self, panic::CaughtError};

/// Such a worker cannot read the catalog of origins, so ours has no name. PostgreSQL assigns
/// these numbers from 1 upward, and this is the last.
const ORIGIN: pg_sys::RepOriginId = 65534;

pub fn read() -> Option<u64> {
    // SAFETY: reads shared state under its lock.
    Some(unsafe { pg_sys::replorigin_get_progress(ORIGIN, false) }).filter(|&value| value > 0)
}

/// In the worker. Never lowers the value. Returns the WAL position that must be durable before
/// the value is relied on, or why it failed.
pub fn advance(value: u64) -> Result<u64, String> {
    pgrx::PgTryBuilder::new(|| Ok(BackgroundWorker::transaction(|| write(value, false))))
        .catch_others(|error| match error {
            CaughtError::PostgresError(report) => {
                // SAFETY: the failed transaction is still open, and this releases its locks.
                unsafe { pg_sys::AbortCurrentTransaction() };
                Err(report.message().to_owned())
            }
            other => other.rethrow(),
        })
        .execute()
}

pub fn clear() -> u64 {
    write(0, true)
}

fn write(value: u64, may_fall: bool) -> u64 {
    // SAFETY: takes its own locks, and writes one WAL record, whose end is then in the global.
    unsafe {
        pg_sys::replorigin_advance(ORIGIN, value, 0, may_fall, true);
        pg_sys::XactLastRecEnd
    }
}
