//! idgen's security labels.

use super::local::Local;
use super::{cache, report, text};
use crate::logic::error::Result;
use pgrx::pg_sys::{self, LOCKMODE, Oid};
use pgrx::{FromDatum, pg_guard};
use std::cell::Cell;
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
    let mut has_any = false;
    scan(|_, _| {
        has_any = true;
        false
    });
    has_any
}

/// The relations whose labels contain `part`.
pub fn relations_with(part: &str) -> Vec<u32> {
    let (part, mut found) = (text::encode(part), Vec::new());
    scan(|object, label| {
        if let Object::Relation(relation) = object
            && memchr::memmem::find(label, &part).is_some()
        {
            found.push(relation);
        }
        true
    });
    found
}

/// Shows `visit` each of idgen's labels for as long as it returns true.
fn scan(mut visit: impl FnMut(Object, &[u8]) -> bool) {
    // SAFETY: scans a catalog of five columns in a transaction. None is ever null, and the last two are text.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::SecLabelRelationId, pg_sys::AccessShareLock as LOCKMODE);
        let scan =
            pg_sys::systable_beginscan(catalog, Oid::INVALID, false, std::ptr::null_mut(), 0, std::ptr::null_mut());
        while let Some(tuple) = std::ptr::NonNull::new(pg_sys::systable_getnext(scan)) {
            let (mut values, mut nulls) = ([pg_sys::Datum::null(); 5], [false; 5]);
            pg_sys::heap_deform_tuple(tuple.as_ptr(), (*catalog).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
            let [object, class, _, provider, label] = values;
            let bytes = |text: pg_sys::Datum| <&[u8]>::from_datum(text, false).unwrap_or_default();
            let object = match Oid::from(class.value() as u32) {
                pg_sys::RelationRelationId => Object::Relation(object.value() as u32),
                _ => Object::Schema(object.value() as u32),
            };
            if bytes(provider) == PROVIDER.to_bytes() && !visit(object, bytes(label)) {
                break;
            }
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, pg_sys::AccessShareLock as LOCKMODE);
    }
}

/// For DROP EXTENSION, since restoring a label needs idgen's library. Dropping invalidates every
/// plan, so no `announce` is needed.
pub fn remove_all() {
    let mut all = Vec::new();
    scan(|object, _| {
        all.push(object);
        true
    });
    // SAFETY: takes a C string and null, in a transaction.
    all.into_iter()
        .for_each(|object| unsafe { pg_sys::SetSecurityLabel(&address(object), PROVIDER.as_ptr(), std::ptr::null()) });
}

/// PostgreSQL invalidates nothing for a label.
fn announce(object: Object) {
    if !any() {
        cache::invalidate_plans();
    }
    if let Object::Relation(relation) = object {
        cache::invalidate(relation.into());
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
