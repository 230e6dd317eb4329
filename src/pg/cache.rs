//! Tells a backend when what it remembers of the catalog may be out of date.

use super::{Local, schema};
use pgrx::pg_sys::{self, Datum, Oid};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};

static VERSION: Local<Cell<u64>> = Local::new(Cell::new(1));
static WATCHED: Local<RefCell<BTreeSet<u32>>> = Local::new(RefCell::new(BTreeSet::new()));
static NEXT_HOOK: Local<Cell<pg_sys::object_access_hook_type>> = Local::new(Cell::new(None));

/// Changes when a watched relation changes, when a schema comes or goes, and after any `setval`.
/// Read it before looking anything up, and remember it with the result.
#[inline]
pub fn version() -> u64 {
    VERSION.get()
}

pub(super) fn watch(relation: Oid) {
    WATCHED.borrow_mut().insert(relation.to_u32());
}

/// Changes `version` here at once and on rollback, and in other backends on commit.
pub fn invalidate() {
    if let Some(catalog) = schema::relation(schema::IDGEN, schema::CATALOG) {
        // SAFETY: the relation was just looked up, in a transaction.
        unsafe { pg_sys::CacheInvalidateRelcacheByRelid(catalog) };
    }
    forget();
}

pub fn install_hooks() {
    // SAFETY: called once, while preloading. Backends inherit all three.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::null());
        let schemas = pg_sys::SysCacheIdentifier::NAMESPACEOID as c_int;
        pg_sys::CacheRegisterSyscacheCallback(schemas, Some(schema_changed), Datum::null());
        NEXT_HOOK.set(pg_sys::object_access_hook);
        pg_sys::object_access_hook = Some(object_accessed);
    }
}

fn forget() {
    VERSION.set(VERSION.get() + 1);
    WATCHED.borrow_mut().clear();
}

extern "C-unwind" fn relation_changed(_: Datum, relation: Oid) {
    if relation == Oid::INVALID || WATCHED.borrow().contains(&relation.to_u32()) {
        forget();
    }
}

extern "C-unwind" fn schema_changed(_: Datum, _cache: c_int, _hash: u32) {
    forget();
}

/// A restore moves counters with `setval`, which sends no invalidation of its own.
unsafe extern "C-unwind" fn object_accessed(
    access: pg_sys::ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    let is_setval = access == pg_sys::ObjectAccessType::OAT_FUNCTION_EXECUTE
        && [pg_sys::F_SETVAL_REGCLASS_INT8, pg_sys::F_SETVAL_REGCLASS_INT8_BOOL].contains(&object.to_u32());
    // SAFETY: this frame owns nothing, so an error in the next hook may jump over it.
    unsafe {
        if let Some(next) = NEXT_HOOK.get() {
            next(access, class, object, part, argument);
        }
        if is_setval && !pg_sys::XactReadOnly {
            pg_sys::panic::pgrx_extern_c_guard(invalidate);
        }
    }
}
