//! WAL positions: making them durable, and seeing how far standbys have got.

use crate::logic::time::Lsn;
use pgrx::pg_sys;
use std::ffi::CStr;
use std::sync::LazyLock;

/// `SyncRepLock`, which is a macro. The tests of synchronous standbys run on every version.
const SYNC_REP_LOCK: usize = 32;

/// For comparing only: it may lie past the end of the last record, so it cannot be flushed.
pub fn insert_position() -> Lsn {
    // SAFETY: reads shared state.
    Lsn(unsafe { pg_sys::GetXLogInsertRecPtr() })
}

/// The end of this transaction's last record.
pub(super) fn last_record() -> Lsn {
    // SAFETY: reads a global.
    Lsn(unsafe { pg_sys::XactLastRecEnd })
}

/// The end of this backend's last commit record.
pub fn last_commit() -> Lsn {
    // SAFETY: reads a global.
    Lsn(unsafe { pg_sys::XactLastCommitEnd })
}

/// Only on a primary. Writes a record that does nothing, and returns its end.
pub fn write_noop() -> Lsn {
    // SAFETY: the record's one byte outlives the insertion, and replay ignores it.
    unsafe {
        let mut nothing = 0u8;
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData((&raw mut nothing).cast(), 1);
        Lsn(pg_sys::XLogInsert(pg_sys::RmgrIds::RM_XLOG_ID as u8, pg_sys::XLOG_NOOP as u8))
    }
}

/// Flushes up to `position`, and returns how much WAL is on disk here and on any synchronous standby.
///
/// This reads what the standbys have confirmed instead of calling `SyncRepWaitForLSN`, which
/// blocks, obeys `synchronous_commit`, and returns as usual when it is cancelled.
pub fn flush(position: Lsn) -> Lsn {
    // SAFETY: `position` is the end of a record. The standbys' position is read under its lock.
    unsafe {
        pg_sys::XLogFlush(position.0);
        let flushed = pg_sys::GetFlushRecPtr(std::ptr::null_mut());
        if pg_sys::max_wal_senders == 0 || !is_standby_required() {
            return Lsn(flushed);
        }
        let lock = pg_sys::MainLWLockArray.add(SYNC_REP_LOCK).cast();
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let confirmed = (*pg_sys::WalSndCtl).lsn[pg_sys::SYNC_REP_WAIT_FLUSH as usize];
        pg_sys::LWLockRelease(lock);
        Lsn(flushed.min(confirmed))
    }
}

/// A backend reloads only between statements, so commits go by a flag that the checkpointer
/// publishes. That can lag too, as it does just after a start, so either one is enough.
fn is_standby_required() -> bool {
    static REQUIRED: LazyLock<u8> = LazyLock::new(|| required_bit(running_version()));
    // SAFETY: the flag is the byte after `lsn` in every release, though its name differs. Commits
    // read it without the lock too. The setting is null or a C string.
    unsafe {
        let flag = (&raw const (*pg_sys::WalSndCtl).lsn).add(1).cast::<u8>().read_volatile();
        let names = pg_sys::SyncRepStandbyNames;
        flag & *REQUIRED != 0 || (!names.is_null() && *names != 0)
    }
}

/// The flag was a `bool`, until minor releases gave its lowest bit another meaning.
fn required_bit(version: u32) -> u8 {
    match version {
        150_000..150_013 | 160_000..160_009 | 170_000..170_005 => 1,
        _ => 2,
    }
}

/// It may be another minor release than the one that this was built against.
fn running_version() -> u32 {
    // SAFETY: the setting always exists, and its text is read before any other is asked for.
    let version = unsafe { CStr::from_ptr(pg_sys::GetConfigOption(c"server_version_num".as_ptr(), false, false)) };
    version.to_string_lossy().parse().expect("a number")
}

/// Whether any physical standby is streaming.
pub fn has_standbys() -> bool {
    use pg_sys::WalSndState::{WALSNDSTATE_CATCHUP, WALSNDSTATE_STREAMING};
    has_sender(|state| [WALSNDSTATE_CATCHUP, WALSNDSTATE_STREAMING].contains(&state))
}

/// Whether WAL leaves this server in any way that a standby could come of.
pub fn may_have_standbys() -> bool {
    // SAFETY: reads a setting.
    let is_archived = unsafe { pg_sys::XLogArchiveMode } != pg_sys::ArchiveMode::ARCHIVE_MODE_OFF as i32;
    is_archived || has_sender(|_| true)
}

fn has_sender(is_chosen: impl Fn(pg_sys::WalSndState::Type) -> bool) -> bool {
    // SAFETY: the array has `max_wal_senders` entries. Their fields are aligned words, and a
    // reading that is out of date only delays the answer.
    unsafe {
        let mut senders = (0..pg_sys::max_wal_senders as usize).map(|i| (*pg_sys::WalSndCtl).walsnds.as_ptr().add(i));
        let is_physical = |sender: &*const pg_sys::WalSnd| {
            let state = (&raw const (**sender).state).read_volatile();
            // A logical sender is connected to a database.
            let process = pg_sys::BackendPidGetProc((&raw const (**sender).pid).read_volatile());
            process.as_ref().is_some_and(|process| process.databaseId == pg_sys::Oid::INVALID) && is_chosen(state)
        };
        senders.any(|sender| is_physical(&sender))
    }
}
