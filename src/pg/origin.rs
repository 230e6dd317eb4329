//! Two replication origins, as the only things that are server-wide, WAL-logged and on standbys.
//!
//! The position of one is the mark, which a worker with no database can move. The other has no
//! position, and so takes no slot: its name says which database is the server's home.

use super::{wal, xact};
use crate::logic::draw::mark::Stamped;
use crate::logic::error::Failure;
use crate::logic::time::Lsn;
use pgrx::IntoDatum;
use pgrx::pg_sys::{self, Datum, LOCKMODE, RepOriginId};
use std::ffi::{CStr, CString};

/// Such a worker cannot look a name up, so the numbers are fixed. PostgreSQL assigns them from 1
/// upward, and these are the last.
const MARK: RepOriginId = 65534;
const HOME: RepOriginId = 65533;
const ALLOCATOR_PREFIX: &str = "idgen_allocator_";
const MEMBER_PREFIX: &str = "idgen_member_";

/// The database that speaks for its server in a fleet.
#[derive(Clone, Copy, PartialEq)]
pub struct Home {
    pub database: u32,
    /// It has served members, so the server's other databases draw on it.
    pub is_allocator: bool,
}

pub fn read_mark() -> Option<Stamped> {
    // SAFETY: reads shared state under its lock.
    Some(unsafe { pg_sys::replorigin_get_progress(MARK, false) }).filter(|&value| value > 0).map(Stamped)
}

/// In the worker. Never lowers the mark. It can be relied on once the returned position is durable.
pub fn advance_mark(mark: Stamped) -> Result<Lsn, Failure> {
    xact::try_transaction(|| Ok(write_mark(mark.0, false)))
}

pub fn clear_mark() -> Lsn {
    write_mark(0, true)
}

/// So that `pg_replication_origin_status` shows whose it is, and it can be dropped by hand.
pub fn name_mark() {
    if name(MARK).is_none() {
        insert_name(MARK, "idgen");
    }
}

/// Frees the mark's slot at once, whatever becomes of the transaction.
pub fn drop_mark() {
    name_mark();
    drop_origin(MARK);
}

pub fn home() -> Option<Home> {
    let name = name(HOME)?.into_string().ok()?;
    let (prefix, database) = name.split_at(name.rfind('_')? + 1);
    Some(Home { database: database.parse().ok()?, is_allocator: prefix == ALLOCATOR_PREFIX })
}

/// Until the transaction ends.
pub fn lock_home() {
    lock(HOME);
}

/// Part of the transaction.
pub fn set_home(home: Option<Home>) {
    drop_origin(HOME);
    if let Some(Home { database, is_allocator }) = home {
        insert_name(HOME, &format!("{}{database}", if is_allocator { ALLOCATOR_PREFIX } else { MEMBER_PREFIX }));
    }
}

fn write_mark(value: u64, may_fall: bool) -> Lsn {
    // SAFETY: takes its own locks, and writes one WAL record.
    unsafe { pg_sys::replorigin_advance(MARK, value, 0, may_fall, true) };
    wal::last_record()
}

fn name(origin: RepOriginId) -> Option<CString> {
    let mut name = std::ptr::null_mut();
    // SAFETY: a catalog lookup in a transaction, which gives a C string if it finds the origin.
    unsafe { pg_sys::replorigin_by_oid(origin, true, &mut name).then(|| CStr::from_ptr(name).to_owned()) }
}

fn drop_origin(origin: RepOriginId) {
    if let Some(name) = name(origin) {
        // SAFETY: takes a C string, in a transaction.
        unsafe { pg_sys::replorigin_drop_by_name(name.as_ptr(), true, true) }
    }
}

/// Another database may be adding the same name. Taking the lock also reads that one's invalidation.
fn lock(origin: RepOriginId) {
    // SAFETY: locks by number.
    unsafe {
        pg_sys::LockSharedObject(
            pg_sys::ReplicationOriginRelationId,
            u32::from(origin).into(),
            0,
            pg_sys::ExclusiveLock as LOCKMODE,
        )
    }
}

/// `replorigin_create`, with a number of our choosing.
fn insert_name(origin: RepOriginId, text: &str) {
    // SAFETY: the values are those of the catalog's two columns.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::ReplicationOriginRelationId, pg_sys::RowExclusiveLock as LOCKMODE);
        lock(origin);
        if name(origin).is_none() {
            let mut values = [Datum::from(origin), text.into_datum().expect("not null")];
            let tuple = pg_sys::heap_form_tuple((*catalog).rd_att, values.as_mut_ptr(), [false; 2].as_mut_ptr());
            pg_sys::CatalogTupleInsert(catalog, tuple);
            pg_sys::CommandCounterIncrement();
        }
        pg_sys::table_close(catalog, pg_sys::NoLock as LOCKMODE);
    }
}
