//! Which transaction a row that belongs to none should seem to come from.

use super::bgworker::DatabaseWorker;
use super::{clock, xact};
use crate::logic::time::Millis;
use pgrx::PgList;
use pgrx::pg_sys::{self, LOCKMODE, Oid, TransactionId};

/// The committed transaction that a row just indexed should pass for the work of. None to freeze it.
///
/// amcheck and a concurrent index build read the index and then the table, under one snapshot.
/// A frozen row that came in between would show in that snapshot, and seem to lack its entry.
/// Waiting for them would hold up grants, so the row borrows a transaction too new for them to see.
///
/// # Safety
/// `relation` must be open.
pub(super) unsafe fn choose(relation: pg_sys::Relation) -> Option<TransactionId> {
    /// Most who hold an index let go of it sooner than a process starts.
    const GRACE: Millis = 2;
    /// After this, or with no room for a process, the grant matters more than the check.
    const LIMIT: Millis = 1000;
    const POLL_MICROSECONDS: std::ffi::c_long = 100;
    let (first, began, mut helper) = (next_transaction(), clock::monotonic(), None::<DatabaseWorker>);
    // SAFETY: the relation is open, and the list is a copy.
    let indexes = || unsafe { PgList::<Oid>::from_pg(pg_sys::RelationGetIndexList(relation)) };
    // If none is, whoever checks an index later finds all that is in it now.
    while indexes().iter_oid().any(is_in_use) {
        let waited = clock::monotonic() - began;
        let is_last_look = waited > LIMIT || helper.as_ref().is_some_and(DatabaseWorker::has_ended);
        let author = committed_since(first);
        if author.is_some() || is_last_look {
            return author;
        }
        if helper.is_none() && waited >= GRACE {
            helper = Some(DatabaseWorker::start("idgen commit", 0, xact::commit_nothing)?);
        }
        pgrx::check_for_interrupts!();
        // SAFETY: only sleeps.
        unsafe { pg_sys::pg_usleep(POLL_MICROSECONDS) };
    }
    None
}

/// Whether another process holds the index, and may be in the middle of comparing it with its table.
fn is_in_use(index: Oid) -> bool {
    /// `ClientRead`, the first of its class.
    const AWAITS_CLIENT: u32 = pg_sys::PG_WAIT_CLIENT;
    /// As other grants of the tag do.
    const AWAITS_ROW: u32 = pg_sys::PG_WAIT_LOCK | pg_sys::LockTagType::LOCKTAG_TUPLE;
    const VACUUMS: u8 = (pg_sys::PROC_IS_AUTOVACUUM | pg_sys::PROC_IN_VACUUM) as u8;
    let tag = pg_sys::LOCKTAG {
        locktag_field1: super::database::current(),
        locktag_field2: index.to_u32(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    };
    // SAFETY: the array has `count` entries, and on a primary it is ours to free. A process's entry
    // stays in shared memory, and a check that begins after it is read does not matter.
    unsafe {
        let mut count = 0;
        let holders = pg_sys::GetLockConflicts(&tag, pg_sys::AccessExclusiveLock as LOCKMODE, &mut count);
        let is_in_use = std::slice::from_raw_parts(holders, count as usize).iter().any(|&holder| {
            let process = process_of(holder);
            if process.is_null() {
                return false;
            }
            let is_vacuum = (&raw const (*process).statusFlags).read_volatile() & VACUUMS != 0;
            let wait = (&raw const (*process).wait_event_info).read_volatile();
            !is_vacuum && wait != AWAITS_CLIENT && wait != AWAITS_ROW
        });
        pg_sys::pfree(holders.cast());
        is_in_use
    }
}

/// Null if it has exited.
fn process_of(transaction: pg_sys::VirtualTransactionId) -> *mut pg_sys::PGPROC {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    {
        unsafe extern "C-unwind" {
            fn BackendIdGetProc(backend: std::ffi::c_int) -> *mut pg_sys::PGPROC;
        }
        // SAFETY: reads shared state, and checks the number.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| BackendIdGetProc(transaction.backendId)) }
    }
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    // SAFETY: reads shared state, and checks the number.
    unsafe {
        pg_sys::ProcNumberGetProc(transaction.procNumber)
    }
}

fn next_transaction() -> u64 {
    // SAFETY: reads shared state under its lock.
    unsafe { pg_sys::ReadNextFullTransactionId() }.value
}

/// One that every snapshot from now on sees. Its commit record precedes whatever is written next.
fn committed_since(first: u64) -> Option<TransactionId> {
    (first..next_transaction()).map(|full| TransactionId::from(full as u32)).find(|&id| {
        // SAFETY: the ID has been assigned, and is newer than this transaction's, so its status is kept.
        id >= pg_sys::FirstNormalTransactionId
            && unsafe { !pg_sys::TransactionIdIsInProgress(id) && pg_sys::TransactionIdDidCommit(id) }
    })
}
