//! Finds the extension's objects, and acts as their owner.

use super::cache;
use crate::error::{Error, Result};
use pgrx::pg_sys::{self, Oid};
use std::ffi::{CStr, CString, c_int};

pub const IDGEN: &CStr = c"idgen";
pub const CATALOG: &str = "segments";

/// Sees the latest commit at any isolation level. The relation is then watched for changes.
pub fn relation(schema: &CStr, name: &str) -> Option<Oid> {
    let name = CString::new(name).ok()?;
    // SAFETY: catalog lookups by C string, in a transaction.
    let oid = unsafe { pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(schema.as_ptr(), true)) };
    (oid != Oid::INVALID).then_some(oid).inspect(|&oid| cache::watch(oid))
}

pub fn is_installed() -> bool {
    // SAFETY: a catalog lookup by C string, in a transaction.
    unsafe { pg_sys::get_extension_oid(c"idgen".as_ptr(), true) != Oid::INVALID }
}

pub fn catalog() -> Result<Oid> {
    relation(IDGEN, CATALOG).ok_or_else(|| Error::MissingObject(format!("idgen.{CATALOG}")))
}

/// Runs `action` as SECURITY DEFINER would, so that callers need no rights on the catalog.
/// After an error, the abort restores the user.
pub(super) fn as_owner<R>(action: impl FnOnce() -> R) -> Result<R> {
    let catalog = catalog()?;
    let (mut user, mut context) = (Oid::INVALID, 0);
    // SAFETY: the tuple is a pg_class row, and is read before it is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as c_int, catalog.into());
        assert!(!tuple.is_null(), "no invalidation is read between the two lookups");
        let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple)).relowner;
        pg_sys::ReleaseSysCache(tuple);

        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(owner, context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as c_int);
        let result = action();
        pg_sys::SetUserIdAndSecContext(user, context);
        Ok(result)
    }
}
