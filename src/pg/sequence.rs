//! A sequence in the schema `idgen`, used as a WAL-logged number that no rollback rewinds.

use super::schema;
use crate::error::Result;
use pgrx::pg_sys::{self, LOCKMODE, Oid};

/// `FormData_pg_sequence_data`, which pgrx does not bind.
#[repr(C)]
struct Row {
    last_value: i64,
    log_cnt: i64,
    is_called: bool,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub sequence: u32,
    pub value: i64,
    /// False in a sequence that was never set, or was restarted.
    is_called: bool,
    /// The end of the WAL record that last changed it.
    pub position: u64,
}

impl Reading {
    pub fn live(self) -> Option<i64> {
        self.is_called.then_some(self.value)
    }
}

/// A sequence that this backend alone may move, until the value is dropped.
pub struct Sequence(Oid);

impl Sequence {
    /// As `nextval` does, this keeps the sequence from being dropped until the transaction ends.
    pub fn lock(name: &str) -> Option<Sequence> {
        loop {
            let oid = find(name)?;
            // SAFETY: locks by OID, which is harmless even if the relation is gone by then.
            unsafe { pg_sys::LockRelationOid(oid, pg_sys::RowExclusiveLock as LOCKMODE) };
            if find(name) == Some(oid) {
                // SAFETY: as above. This lock is on the object, not the relation, so it is ours alone.
                unsafe {
                    pg_sys::LockDatabaseObject(pg_sys::RelationRelationId, oid, 0, pg_sys::ExclusiveLock as LOCKMODE)
                };
                return Some(Sequence(oid));
            }
        }
    }

    /// Waits for every transaction that has used the sequence, and keeps others out until this one ends.
    pub fn seize(name: &str) {
        if let Some(oid) = find(name) {
            // SAFETY: locks by OID.
            unsafe { pg_sys::LockRelationOid(oid, pg_sys::AccessExclusiveLock as LOCKMODE) };
        }
    }

    /// Reads without waiting and keeps no lock. None if it is missing, or being dropped.
    pub fn peek(name: &str) -> Option<Reading> {
        let (oid, mode) = (find(name)?, pg_sys::AccessShareLock as LOCKMODE);
        // SAFETY: the sequence is read only if it still exists once it is locked.
        unsafe {
            pg_sys::ConditionalLockRelationOid(oid, mode).then_some(())?;
            let reading = (find(name) == Some(oid)).then(|| read(oid));
            pg_sys::UnlockRelationOid(oid, mode);
            reading
        }
    }

    pub fn read(&self) -> Reading {
        // SAFETY: `lock` checked and locked it.
        unsafe { read(self.0) }
    }

    /// The new value can be relied on once its position is durable.
    pub fn write(&self, value: i64, is_called: bool) -> Result<Reading> {
        let arguments = [Some(self.0.into()), Some(value.into()), Some(is_called.into())];
        // SAFETY: these are the arguments of setval(regclass, bigint, boolean).
        schema::as_owner(|| unsafe { pgrx::direct_function_call_as_datum(pg_sys::setval3_oid, &arguments) })?;
        Ok(self.read())
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        // After an error, the abort releases it.
        if !std::thread::panicking() {
            // SAFETY: `lock` took this lock.
            unsafe {
                pg_sys::UnlockDatabaseObject(pg_sys::RelationRelationId, self.0, 0, pg_sys::ExclusiveLock as LOCKMODE)
            }
        }
    }
}

fn find(name: &str) -> Option<Oid> {
    // SAFETY: a catalog lookup.
    schema::relation(schema::IDGEN, name)
        .filter(|&oid| unsafe { pg_sys::get_rel_relkind(oid) } as u8 == pg_sys::RELKIND_SEQUENCE)
}

/// Reads the page itself, since SQL does not show its WAL position.
///
/// # Safety
/// `oid` must be a sequence, and locked.
unsafe fn read(oid: Oid) -> Reading {
    // SAFETY: a sequence has one page with one tuple, which is copied under the buffer's lock.
    unsafe {
        let relation = pg_sys::relation_open(oid, pg_sys::NoLock as LOCKMODE);
        let buffer = pg_sys::ReadBuffer(relation, 0);
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
        let page = pg_sys::BufferGetPage(buffer);
        let tuple = pg_sys::PageGetItem(page, pg_sys::PageGetItemId(page, 1)).cast::<pg_sys::HeapTupleHeaderData>();
        let row = tuple.byte_add((*tuple).t_hoff.into()).cast::<Row>();
        let (value, is_called) = ((*row).last_value, (*row).is_called);
        let position = pg_sys::BufferGetLSNAtomic(buffer);
        pg_sys::UnlockReleaseBuffer(buffer);
        pg_sys::relation_close(relation, pg_sys::NoLock as LOCKMODE);
        Reading { sequence: oid.to_u32(), value, is_called, position }
    }
}
