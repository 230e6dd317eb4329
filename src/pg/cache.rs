//! Tells a backend when what it remembers of the catalog may be out of date.

use super::local::Local;
use crate::logic::time::CatalogVersion;
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{PgSubXactCallbackEvent, PgXactCallbackEvent};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};

static VERSION: Local<Cell<CatalogVersion>> = Local::new(Cell::new(CatalogVersion(1)));
static WATCHED: Local<RefCell<BTreeSet<u32>>> = Local::new(RefCell::new(BTreeSet::new()));
static REPLICATED: Local<RefCell<Vec<u32>>> = Local::new(RefCell::new(Vec::new()));
static IS_WATCHING_ALL: Local<Cell<Option<bool>>> = Local::new(Cell::new(None));
static NEXT_MESSAGE: Local<Cell<Option<&AtomicU32>>> = Local::new(Cell::new(None));
static SINGLED_OUT: Local<Cell<(Oid, CatalogVersion)>> = Local::new(Cell::new((Oid::INVALID, CatalogVersion(0))));
static ON_REBUILD: Local<Cell<fn()>> = Local::new(Cell::new(|| ()));
static ANY_RELATION: Local<Cell<CatalogVersion>> = Local::new(Cell::new(CatalogVersion(1)));

/// Changes when a watched relation changes, and when a schema or a role does. Read it before
/// looking anything up, and remember it with the result.
#[inline]
pub fn version() -> CatalogVersion {
    VERSION.get()
}

/// Changes when any relation or type does.
pub fn any_version() -> CatalogVersion {
    ANY_RELATION.get()
}

/// Changes when this relation does, or when another is asked about.
pub(super) fn version_of(relation: Oid) -> CatalogVersion {
    if SINGLED_OUT.get().0 != relation {
        SINGLED_OUT.set((relation, CatalogVersion(SINGLED_OUT.get().1.0 + 1)));
    }
    SINGLED_OUT.get().1
}

pub(super) fn watch(relation: Oid) {
    WATCHED.borrow_mut().insert(relation.to_u32());
}

/// Until `version` next changes. False once it has, so that other tables' changes cost a session only once.
pub fn watch_all() -> bool {
    IS_WATCHING_ALL.set(IS_WATCHING_ALL.get().or(Some(true)));
    IS_WATCHING_ALL.get() == Some(true)
}

/// While shared memory is being made.
pub fn find_invalidations() {
    unsafe extern "C-unwind" {
        #[cfg_attr(feature = "pg18", link_name = "SharedInvalShmemSize")]
        fn SInvalShmemSize() -> usize;
    }
    let mut is_found = false;
    // SAFETY: this finds PostgreSQL's queue, which every release begins with the numbers of its first and its next message.
    unsafe {
        let queue = pg_sys::ShmemInitStruct(c"shmInvalBuffer".as_ptr(), SInvalShmemSize(), &mut is_found);
        assert!(is_found);
        NEXT_MESSAGE.set(Some(AtomicU32::from_ptr(queue.cast::<u32>().add(1))));
    }
}

/// Changes whenever any process of the server commits a change to a catalog.
pub fn invalidations() -> u32 {
    NEXT_MESSAGE.get().expect("found with shared memory").load(Ordering::SeqCst)
}

/// Changes `version` here at once and on rollback, and on commit in the backends that watch `relation`.
pub fn invalidate(relation: Oid) {
    // SAFETY: a missing relation is an ordinary error.
    unsafe { pg_sys::CacheInvalidateRelcacheByRelid(relation) };
    forget();
}

/// Takes in what other processes have changed since this statement began.
pub fn catch_up() {
    // SAFETY: may be called at any point in a transaction.
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

/// At the commit, every backend of this database plans anew and changes its `version`.
pub(super) fn invalidate_plans() {
    // SAFETY: takes the OID of a catalog, in a transaction.
    unsafe { pg_sys::CacheInvalidateCatalog(pg_sys::NamespaceRelationId) }
}

/// The same at once, whatever becomes of the transaction.
pub fn invalidate_plans_now() {
    // SAFETY: the message is one of a catalog cache, which names no entry that has to exist.
    unsafe {
        let mut message = pg_sys::SharedInvalidationMessage::default();
        let id = pg_sys::SysCacheIdentifier::NAMESPACEOID as i8;
        message.cc = pg_sys::SharedInvalCatcacheMsg { id, dbId: pg_sys::MyDatabaseId, hashValue: 0 };
        pg_sys::SendSharedInvalidMessages(&message, 1);
    }
}

/// Changes `version` here if this transaction, or any part of it, is rolled back or prepared. It is
/// for rows that no other backend can have seen, and unlike `invalidate` it costs the others nothing.
pub fn invalidate_on_rollback() {
    static IS_ARMED: Local<Cell<bool>> = Local::new(Cell::new(false));
    if !IS_ARMED.replace(true) {
        pgrx::register_subxact_callback(PgSubXactCallbackEvent::AbortSub, |_, _| forget());
        pgrx::register_xact_callback(PgXactCallbackEvent::Commit, || IS_ARMED.set(false));
        for ending in [PgXactCallbackEvent::Abort, PgXactCallbackEvent::Prepare] {
            pgrx::register_xact_callback(ending, || {
                IS_ARMED.set(false);
                forget();
            });
        }
    }
}

/// `on_rebuild` runs whenever a relation's cache entry may have been rebuilt.
pub(super) fn install(on_rebuild: fn()) {
    ON_REBUILD.set(on_rebuild);
    use pg_sys::SysCacheIdentifier::{AUTHMEMROLEMEM, AUTHOID, NAMESPACEOID, TYPEOID};
    // SAFETY: called once. Backends inherit them.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::null());
        for cache in [NAMESPACEOID, AUTHOID, AUTHMEMROLEMEM] {
            pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(catalog_changed), Datum::null());
        }
        pg_sys::CacheRegisterSyscacheCallback(TYPEOID as c_int, Some(type_changed), Datum::null());
    }
}

fn forget() {
    VERSION.set(CatalogVersion(VERSION.get().0 + 1));
    WATCHED.borrow_mut().clear();
    IS_WATCHING_ALL.set(IS_WATCHING_ALL.get().and(Some(false)));
}

/// The relations that have changed since the last call, if this process applies replication.
pub(super) fn take_replicated() -> Vec<u32> {
    REPLICATED.take()
}

extern "C-unwind" fn relation_changed(_: Datum, relation: Oid) {
    // SAFETY: reads a global.
    if unsafe { pg_sys::replorigin_session_origin } != 0 {
        REPLICATED.borrow_mut().push(relation.to_u32());
    }
    ON_REBUILD.get()();
    if [Oid::INVALID, SINGLED_OUT.get().0].contains(&relation) {
        SINGLED_OUT.set((Oid::INVALID, SINGLED_OUT.get().1));
    }
    ANY_RELATION.set(CatalogVersion(ANY_RELATION.get().0 + 1));
    if relation == Oid::INVALID || IS_WATCHING_ALL.get() == Some(true) || WATCHED.borrow().contains(&relation.to_u32())
    {
        forget();
    }
}

extern "C-unwind" fn type_changed(_: Datum, _cache: c_int, _hash: u32) {
    ANY_RELATION.set(CatalogVersion(ANY_RELATION.get().0 + 1));
}

extern "C-unwind" fn catalog_changed(_: Datum, _cache: c_int, _hash: u32) {
    forget();
}
