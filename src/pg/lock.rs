//! Locks on relations, which last until the transaction ends.

use super::{guc, process};
use crate::logic::time::Millis;
use pgrx::PgList;
use pgrx::pg_sys::{self, LOCKMODE, Oid};
use std::ffi::CString;

#[derive(Clone, Copy)]
pub enum Mode {
    /// That of whoever changes rows.
    Rows = pg_sys::RowExclusiveLock as isize,
    /// Excludes whoever writes to a table or draws on a sequence.
    Writers = pg_sys::ShareRowExclusiveLock as isize,
    Everyone = pg_sys::AccessExclusiveLock as isize,
}

pub fn take(relation: u32, mode: Mode) {
    // SAFETY: locks by OID.
    unsafe { pg_sys::LockRelationOid(relation.into(), mode as LOCKMODE) }
}

pub fn try_take(relation: u32, mode: Mode) -> bool {
    // SAFETY: locks by OID.
    unsafe { pg_sys::ConditionalLockRelationOid(relation.into(), mode as LOCKMODE) }
}

/// Whether this transaction has that lock, or a stronger one.
pub fn is_held(relation: u32, mode: Mode) -> bool {
    // SAFETY: looks into this backend's own table of locks.
    unsafe {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: pg_sys::MyDatabaseId.to_u32(),
            locktag_field2: relation,
            locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
            ..Default::default()
        };
        (mode as LOCKMODE..=Mode::Everyone as LOCKMODE).any(|mode| {
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            return pg_sys::LockHeldByMe(&tag, mode);
            #[cfg(not(any(feature = "pg15", feature = "pg16")))]
            pg_sys::LockHeldByMe(&tag, mode, false)
        })
    }
}

/// Raises an error if one is not free within `limit`.
pub fn take_within(relations: &[(u32, Mode)], limit: Millis) {
    // SAFETY: the level is closed again below, or by the abort.
    let level = unsafe { pg_sys::NewGUCNestLevel() };
    guc::set_until_restored(c"lock_timeout", &CString::new(limit.to_string()).expect("digits"));
    relations.iter().for_each(|&(relation, mode)| take(relation, mode));
    // SAFETY: as above.
    unsafe { pg_sys::AtEOXact_GUC(true, level) };
}

/// The session's `lock_timeout`, if it has one.
pub fn timeout() -> Option<Millis> {
    // SAFETY: reads a global.
    Some(unsafe { pg_sys::LockTimeout }.into()).filter(|&timeout| timeout > 0)
}

/// The lock of `nextval`, which a savepoint does not give back.
pub fn share_sequence(sequence: u32) {
    // SAFETY: after an error, the abort restores the resource owner.
    unsafe {
        let owner = pg_sys::CurrentResourceOwner;
        pg_sys::CurrentResourceOwner = pg_sys::TopTransactionResourceOwner;
        pg_sys::LockRelationOid(sequence.into(), pg_sys::RowExclusiveLock as LOCKMODE);
        pg_sys::CurrentResourceOwner = owner;
    }
}

/// The table, and then all that inherit from it.
pub fn family(table: u32) -> Vec<u32> {
    unsafe extern "C-unwind" {
        fn find_all_inheritors(table: Oid, lock: LOCKMODE, parents: *mut *mut pg_sys::List) -> *mut pg_sys::List;
    }
    // SAFETY: the result is a list of OIDs.
    unsafe {
        let list = pg_sys::ffi::pg_guard_ffi_boundary(|| {
            find_all_inheritors(table.into(), pg_sys::NoLock as LOCKMODE, std::ptr::null_mut())
        });
        PgList::<Oid>::from_pg(list).iter_oid().map(Oid::to_u32).collect()
    }
}

/// Waits for the other transactions that are running in this database, but no longer than `limit`.
pub fn outlast_transactions(limit: Millis) {
    const POLL: Millis = 5;
    let mut count = 0;
    // SAFETY: the array has `count` entries, and lives in the current memory context.
    let running = unsafe {
        let running = pg_sys::GetCurrentVirtualXIDs(
            pg_sys::InvalidTransactionId,
            false,
            false,
            pg_sys::PROC_IS_AUTOVACUUM as _,
            &mut count,
        );
        std::slice::from_raw_parts(running, count as usize)
    };
    // SAFETY: without waiting, this only says whether the transaction has ended.
    let have_ended = || running.iter().all(|&transaction| unsafe { pg_sys::VirtualXactLock(transaction, false) });
    (0..limit / POLL).take_while(|_| !have_ended()).for_each(|_| process::wait_for_clock(POLL));
}

pub fn take_object(relation: Oid) {
    // SAFETY: locks by OID. The lock is on the object, not the relation, so only idgen takes it.
    unsafe { pg_sys::LockDatabaseObject(pg_sys::RelationRelationId, relation, 0, pg_sys::ExclusiveLock as _) }
}
