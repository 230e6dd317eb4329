//! idgen's security labels.

use super::local::Local;
use super::{cache, report, schema, text};
use crate::logic::error::Result;
use crate::logic::time::CatalogVersion;
use pgrx::pg_sys::{self, LOCKMODE, Oid};
use pgrx::{FromDatum, pg_guard};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};

const PROVIDER: &CStr = c"idgen";

#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    Relation(u32),
    Schema(u32),
}

/// Sees a `SECURITY LABEL FOR idgen` before it is stored. The object is None if it is of another kind.
type Check = fn(Option<Object>, Option<String>) -> Result<()>;

static CHECK: Local<Cell<Option<Check>>> = Local::new(Cell::new(None));

pub fn register(check: Check) {
    CHECK.set(Some(check));
    // SAFETY: copies the name.
    unsafe { pg_sys::register_label_provider(PROVIDER.as_ptr(), Some(relabel)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn relabel(address: *const pg_sys::ObjectAddress, label: *const c_char) {
    // SAFETY: PostgreSQL passes an address, and a C string or null.
    let (address, label) = unsafe { (*address, decode(label)) };
    let object = match address.classId {
        pg_sys::RelationRelationId if address.objectSubId == 0 => Some(Object::Relation(address.objectId.to_u32())),
        pg_sys::NamespaceRelationId => Some(Object::Schema(address.objectId.to_u32())),
        _ => None,
    };
    report::or_raise(CHECK.get().expect("set at registration")(object, label));
    object.into_iter().for_each(announce);
}

pub fn get(object: Object) -> Option<String> {
    // SAFETY: a catalog lookup in a transaction, which gives a C string or null.
    unsafe { decode(pg_sys::GetSecurityLabel(&address(object), PROVIDER.as_ptr())) }
}

/// The caller must have checked the user's rights.
pub fn set(object: Object, label: Option<&str>) {
    announce(object);
    let label = label.map(|label| CString::new(text::encode(label)).expect("JSON holds no NUL"));
    // SAFETY: takes C strings or null, in a transaction.
    unsafe {
        pg_sys::SetSecurityLabel(
            &address(object),
            PROVIDER.as_ptr(),
            label.as_deref().map_or(std::ptr::null(), CStr::as_ptr),
        );
        pg_sys::CommandCounterIncrement();
    }
}

/// Whether anything in this database has one. The first changes `cache::version`.
pub fn any() -> bool {
    !containing(PROVIDER.to_bytes(), 1).is_empty()
}

/// The relations whose labels contain `part`, and perhaps some that have been dropped since. Until a
/// label changes, each search is made once, since a test suite restarts the same tables again and again.
pub fn relations_with(part: &str) -> Vec<u32> {
    type Searches = (Option<CatalogVersion>, BTreeMap<String, Vec<u32>>);
    static SEARCHES: Local<RefCell<Searches>> = Local::new(RefCell::new((None, BTreeMap::new())));
    const KEPT: usize = 10_000;
    let version = signal().map(cache::version_of);
    if version.is_none() || SEARCHES.borrow().0 != version || SEARCHES.borrow().1.len() > KEPT {
        SEARCHES.replace((version, BTreeMap::new()));
    }
    if let Some(found) = SEARCHES.borrow().1.get(part) {
        return found.clone();
    }
    let found = containing(&text::encode(part), usize::MAX).into_iter();
    let found: Vec<_> = found
        .filter_map(|object| if let Object::Relation(relation) = object { Some(relation) } else { None })
        .collect();
    SEARCHES.borrow_mut().1.insert(part.into(), found.clone());
    found
}

/// A relation that is invalidated whenever any relation's label changes. It is then watched.
pub fn signal() -> Option<Oid> {
    schema::relation(schema::IDGEN, c"last_draw")
}

/// Up to `most` objects with a label of idgen's, whose rows contain `part`. The catalog has no index
/// for that, so each row is searched as it lies on its page. A label is too short to be compressed.
fn containing(part: &[u8], most: usize) -> Vec<Object> {
    let (finder, mut found) = (memchr::memmem::Finder::new(part), Vec::new());
    // SAFETY: scans a catalog in a transaction. It has five columns, none of them null, and the fourth is text.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::SecLabelRelationId, pg_sys::AccessShareLock as LOCKMODE);
        let scan = pg_sys::table_beginscan_catalog(catalog, 0, std::ptr::null_mut());
        while found.len() < most
            && let Some(row) = pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection).as_mut()
        {
            let bytes = std::slice::from_raw_parts(row.t_data.cast::<u8>(), row.t_len as usize);
            if finder.find(bytes).is_none() {
                continue;
            }
            let (mut values, mut nulls) = ([pg_sys::Datum::null(); 5], [false; 5]);
            pg_sys::heap_deform_tuple(row, (*catalog).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
            let [object, class, _, provider, _] = values;
            if <&[u8]>::from_datum(provider, false) == Some(PROVIDER.to_bytes()) {
                let is_relation = Oid::from(class.value() as u32) == pg_sys::RelationRelationId;
                found.push(if is_relation { Object::Relation } else { Object::Schema }(object.value() as u32));
            }
        }
        pg_sys::heap_endscan(scan);
        pg_sys::table_close(catalog, pg_sys::AccessShareLock as LOCKMODE);
    }
    found
}

/// For DROP EXTENSION, since restoring a label needs idgen's library. Dropping invalidates every
/// plan, so no `announce` is needed.
pub fn remove_all() {
    for object in containing(&[], usize::MAX) {
        // SAFETY: takes a C string and null, in a transaction.
        unsafe { pg_sys::SetSecurityLabel(&address(object), PROVIDER.as_ptr(), std::ptr::null()) }
    }
}

/// PostgreSQL invalidates nothing for a label.
fn announce(object: Object) {
    if !any() {
        cache::invalidate_plans();
    }
    if let Object::Relation(relation) = object {
        cache::invalidate(relation.into());
        signal().into_iter().for_each(cache::invalidate);
    }
}

fn address(object: Object) -> pg_sys::ObjectAddress {
    let (class, object) = match object {
        Object::Relation(relation) => (pg_sys::RelationRelationId, relation),
        Object::Schema(schema) => (pg_sys::NamespaceRelationId, schema),
    };
    pg_sys::ObjectAddress { classId: class, objectId: object.into(), objectSubId: 0 }
}

/// # Safety
/// `label` must be a C string or null.
unsafe fn decode(label: *const c_char) -> Option<String> {
    // SAFETY: as required.
    (!label.is_null()).then(|| text::decode(unsafe { CStr::from_ptr(label) }.to_bytes()))
}
