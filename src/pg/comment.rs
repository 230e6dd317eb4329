//! The comment on the extension, which is all of idgen's own that a dump of the schema alone carries.

use super::{schema, text};
use pgrx::pg_sys::{self, ExtensionRelationId, LOCKMODE};
use std::ffi::{CStr, CString};

/// Empty if there is none.
pub fn get() -> String {
    // SAFETY: a catalog lookup in a transaction, which gives a C string or null.
    unsafe {
        let found = schema::extension().and_then(|oid| pg_sys::GetComment(oid, ExtensionRelationId, 0).as_ref());
        found.map_or_else(String::new, |comment| text::decode(CStr::from_ptr(comment).to_bytes()))
    }
}

/// As `COMMENT` would, but no event trigger fires.
pub fn change(edit: impl FnOnce(&str) -> String) {
    let Some(oid) = schema::extension() else { return };
    // SAFETY: takes a lock until the transaction ends.
    unsafe { pg_sys::LockDatabaseObject(ExtensionRelationId, oid, 0, pg_sys::ShareUpdateExclusiveLock as LOCKMODE) };
    if schema::extension() == Some(oid) {
        let comment = CString::new(text::encode(&edit(&get()))).expect("a comment holds no NUL");
        // SAFETY: takes a C string, in a transaction.
        unsafe {
            pg_sys::CreateComments(oid, ExtensionRelationId, 0, comment.as_ptr());
            pg_sys::CommandCounterIncrement();
        }
    }
}
