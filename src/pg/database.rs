//! The databases of this server.

use pgrx::pg_sys::{self, Oid};
use std::ffi::CStr;

/// `DATCONNLIMIT_INVALID_DB`: an interrupted DROP DATABASE leaves it.
const HALF_DROPPED: i32 = -2;

pub fn current() -> u32 {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

/// None once it is dropped.
pub fn name(database: u32) -> Option<String> {
    // SAFETY: a catalog lookup in a transaction, which gives null or a C string.
    unsafe {
        pg_sys::get_database_name(database.into()).as_ref().map(|name| CStr::from_ptr(name).to_string_lossy().into())
    }
}

pub fn is_template() -> bool {
    // SAFETY: the current database has a row, which is read before it is released.
    unsafe {
        let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::DATABASEOID as _, pg_sys::MyDatabaseId.into());
        let is_template = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_database>(row)).datistemplate;
        pg_sys::ReleaseSysCache(row);
        is_template
    }
}

/// Whether a command keeps new sessions out of this database, as it does before it waits for the others to leave.
pub fn is_wanted_alone() -> bool {
    let tag = pg_sys::LOCKTAG {
        locktag_field2: pg_sys::DatabaseRelationId.to_u32(),
        locktag_field3: current(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    };
    // SAFETY: this is the lock that a new session takes. It ends with the transaction.
    let outcome = unsafe { pg_sys::LockAcquire(&tag, pg_sys::RowExclusiveLock as _, false, true) };
    outcome == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
}

/// All that can hold the extension, whether or not they accept connections. It needs no database.
pub fn all() -> Vec<u32> {
    // SAFETY: scans a shared catalog in a transaction, and reads fixed-width columns of its rows.
    unsafe {
        let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        let catalog = pg_sys::table_open(pg_sys::DatabaseRelationId, lock);
        let scan =
            pg_sys::systable_beginscan(catalog, Oid::INVALID, false, std::ptr::null_mut(), 0, std::ptr::null_mut());
        let found = std::iter::from_fn(|| pg_sys::systable_getnext(scan).as_mut())
            .map(|tuple| &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_database>(tuple))
            .filter(|row| CStr::from_ptr(row.datname.data.as_ptr()) != c"template0" && row.datconnlimit != HALF_DROPPED)
            .map(|row| row.oid.to_u32())
            .collect();
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, lock);
        found
    }
}
