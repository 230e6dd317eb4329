//! WAL positions: making them durable, and placing them in the server's history.

use super::clock;
use pgrx::pg_sys;

/// Its place among the built-in locks, the same from PostgreSQL 15 to 18.
const SYNC_REP_LOCK: usize = 32;

/// `TimeLineHistoryEntry`, which pgrx does not bind.
#[repr(C)]
struct Branch {
    timeline: u32,
    begin: u64,
    end: u64,
}

pub fn in_recovery() -> bool {
    // SAFETY: reads shared state.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// The end of this backend's last commit record.
pub fn last_commit() -> u64 {
    // SAFETY: reads a global.
    unsafe { pg_sys::XactLastCommitEnd }
}

/// Flushes up to `position`, and returns how much WAL is on disk here and on any synchronous standby.
///
/// This reads what the standbys have confirmed instead of calling `SyncRepWaitForLSN`, which
/// blocks, obeys `synchronous_commit`, and returns as usual when it is cancelled.
pub fn flush(position: u64) -> u64 {
    // SAFETY: `position` is the end of a record. The standbys' position is read under its lock.
    unsafe {
        pg_sys::XLogFlush(position);
        let flushed = pg_sys::GetFlushRecPtr(std::ptr::null_mut());
        let standbys = pg_sys::SyncRepStandbyNames;
        if pg_sys::max_wal_senders == 0 || standbys.is_null() || *standbys == 0 {
            return flushed;
        }
        let lock = pg_sys::MainLWLockArray.add(SYNC_REP_LOCK).cast();
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let confirmed = (*pg_sys::WalSndCtl).lsn[pg_sys::SYNC_REP_WAIT_FLUSH as usize];
        pg_sys::LWLockRelease(lock);
        flushed.min(confirmed)
    }
}

/// Only on a primary.
pub fn timeline() -> u32 {
    // SAFETY: reads shared state.
    unsafe { pg_sys::GetWALInsertionTimeLine() }
}

pub fn system_identifier() -> u64 {
    // SAFETY: reads shared state.
    unsafe { pg_sys::GetSystemIdentifier() }
}

/// Where each promotion in this primary's past began a new timeline.
pub fn promotions() -> Vec<u64> {
    unsafe extern "C-unwind" {
        fn readTimeLineHistory(timeline: u32) -> *mut pg_sys::List;
    }
    let timeline = timeline();
    // SAFETY: the result is a list of at least one entry, in the current memory context.
    unsafe {
        let history = &*pg_sys::ffi::pg_guard_ffi_boundary(|| readTimeLineHistory(timeline));
        let cells = std::slice::from_raw_parts(history.elements, history.length as usize);
        cells.iter().map(|cell| (*cell.ptr_value.cast::<Branch>()).begin).filter(|&begin| begin > 0).collect()
    }
}

/// The former primary's clock at the last commit that this server replayed, or 0.
pub fn last_replayed_time() -> i64 {
    // SAFETY: reads shared state.
    match unsafe { pg_sys::GetLatestXTime() } {
        0 => 0,
        time => clock::from_timestamptz(time),
    }
}
