//! Has `COPY` fill an identity column through the stand-in for `nextval`.
//!
//! `COPY` builds its defaults from this backend's cached description of the table, with no hook in between.
//! So that description shows the identity as a default until `COPY` has planned it. PostgreSQL
//! still runs the statement, with its own checks, and every other extension sees it.
//!
//! Invariant: the description is as it was before the first row is read, and after any error.

use super::local::Local;
use super::stand_ins;
use pgrx::pg_sys::{self, AttrDefault, NodeTag, Oid, Relation, TupleDesc};
use pgrx::{PgList, PgTupleDesc, pg_guard};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

struct Disguise {
    table: Relation,
    /// Each identity's number, and the tree of its default.
    defaults: Vec<(i16, CString)>,
    unplanned: usize,
    /// A description is replaced whenever the table's cache entry is rebuilt.
    changed: Vec<Changed>,
}

struct Changed {
    description: TupleDesc,
    kinds: Vec<c_char>,
    before: (*mut AttrDefault, u16),
    _defaults: Vec<AttrDefault>,
}

static DISGUISE: Local<RefCell<Option<Disguise>>> = Local::new(RefCell::new(None));

pub(super) fn install() {
    extern "C-unwind" fn ended(_: pg_sys::XactEvent::Type, _: *mut c_void) {
        reveal();
    }
    extern "C-unwind" fn part_ended(event: pg_sys::SubXactEvent::Type, _: u32, _: u32, _: *mut c_void) {
        if event == pg_sys::SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
            reveal();
        }
    }
    // SAFETY: called once. Both run before an abort closes the table.
    unsafe {
        pg_sys::RegisterXactCallback(Some(ended), null_mut());
        pg_sys::RegisterSubXactCallback(Some(part_ended), null_mut());
    }
}

/// Runs a `COPY ... FROM`. An error may jump over this frame.
///
/// # Safety
/// The statement must be well formed.
pub(super) unsafe fn around_copy(statement: *mut pg_sys::CopyStmt, run: impl FnOnce()) {
    #[pg_guard]
    unsafe extern "C-unwind" fn close(table: Relation) {
        reveal();
        // SAFETY: `open` has opened it.
        unsafe { pg_sys::relation_close(table, pg_sys::NoLock as pg_sys::LOCKMODE) }
    }
    // SAFETY: as required.
    let table = unsafe { open(statement) };
    run();
    if !table.is_null() {
        // SAFETY: it is open.
        unsafe { close(table) }
    }
}

/// Takes the lock that `COPY` takes. Null unless the table is disguised.
#[pg_guard]
unsafe extern "C-unwind" fn open(statement: *mut pg_sys::CopyStmt) -> Relation {
    reveal();
    // SAFETY: the lists hold names and options, and an identity's default is a `NextValueExpr`.
    unsafe {
        let named = PgList::<pg_sys::String>::from_pg((*statement).attlist);
        let has_default_marker = PgList::<pg_sys::DefElem>::from_pg((*statement).options)
            .iter_ptr()
            .any(|option| CStr::from_ptr((*option).defname) == c"default");
        let is_given = |name| named.is_empty() || named.iter_ptr().any(|given| CStr::from_ptr((*given).sval) == name);
        let lock = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;
        let missing_ok = pg_sys::RVROption::RVR_MISSING_OK;
        let oid = pg_sys::RangeVarGetRelidExtended((*statement).relation, lock, missing_ok, None, null_mut());
        // Only now, since waiting for the lock may have let an adoption commit.
        if oid == Oid::INVALID || !stand_ins::arm() {
            return null_mut();
        }
        let table = pg_sys::relation_open(oid, pg_sys::NoLock as pg_sys::LOCKMODE);
        let identities: Vec<_> = PgTupleDesc::from_pg_unchecked((*table).rd_att)
            .iter()
            .filter(|column| column.attidentity != 0 && !column.attisdropped)
            .filter(|column| has_default_marker || !is_given(CStr::from_ptr(column.attname.data.as_ptr())))
            .map(|column| column.attnum)
            .collect();
        let default = |number: i16| {
            let next = pg_sys::build_column_default(table, number.into());
            let drawn =
                pgrx::is_a(next, NodeTag::T_NextValueExpr).then(|| stand_ins::for_identity(&*next.cast()))??;
            Some((number, CStr::from_ptr(pg_sys::nodeToString(drawn.cast())).to_owned()))
        };
        let defaults: Vec<_> = identities.into_iter().filter_map(default).collect();
        if defaults.is_empty() {
            pg_sys::relation_close(table, pg_sys::NoLock as pg_sys::LOCKMODE);
            return null_mut();
        }
        DISGUISE.replace(Some(Disguise { table, unplanned: defaults.len(), defaults, changed: Vec::new() }));
        renew();
        table
    }
}

/// After any table's cache entry may have been rebuilt. It reads no catalog.
pub(super) fn renew() {
    let mut disguise = DISGUISE.borrow_mut();
    let Some(Disguise { table, defaults, changed, .. }) = disguise.as_mut() else { return };
    // SAFETY: the table is open and locked, so it has these columns. The count keeps a replaced description alive.
    unsafe {
        let description = (**table).rd_att;
        let Some(constraints) = (*description).constr.as_mut() else { return };
        if defaults.is_empty() || changed.iter().any(|known| known.description == description) {
            return;
        }
        (*description).tdrefcount += 1;
        let before = (constraints.defval, constraints.num_defval);
        let own = (0..before.1.into()).map(|index| *before.0.add(index));
        let added =
            defaults.iter().map(|(number, tree)| AttrDefault { adnum: *number, adbin: tree.as_ptr().cast_mut() });
        let mut all: Vec<_> = own.chain(added).collect();
        (constraints.defval, constraints.num_defval) = (all.as_mut_ptr(), all.len() as u16);
        let kinds = defaults.iter().map(|&(number, _)| set_kind(description, number, 0)).collect();
        changed.push(Changed { description, kinds, before, _defaults: all });
    }
}

/// `COPY` has planned the default of one identity.
pub(super) fn note_planned() {
    let is_last = |disguise: &mut Disguise| {
        disguise.unplanned = disguise.unplanned.saturating_sub(1);
        disguise.unplanned == 0
    };
    if DISGUISE.borrow_mut().as_mut().is_some_and(is_last) {
        show_as_it_was();
    }
}

/// The descriptions stay alive, since `COPY` may still be reading a replaced one.
fn show_as_it_was() {
    let mut disguise = DISGUISE.borrow_mut();
    let Some(Disguise { defaults, changed, .. }) = disguise.as_mut() else { return };
    for Changed { description, kinds, before, .. } in changed {
        // SAFETY: `renew` has kept it alive, and has seen that it has constraints.
        unsafe {
            ((*(**description).constr).defval, (*(**description).constr).num_defval) = *before;
            defaults.iter().zip(kinds).for_each(|(&(number, _), kind)| _ = set_kind(*description, number, *kind));
        }
    }
    defaults.clear();
}

fn reveal() {
    show_as_it_was();
    for Changed { description, .. } in DISGUISE.take().into_iter().flat_map(|disguise| disguise.changed) {
        // SAFETY: this gives back the count that `renew` took.
        unsafe {
            (*description).tdrefcount -= 1;
            if (*description).tdrefcount == 0 {
                pg_sys::FreeTupleDesc(description);
            }
        }
    }
}

/// Makes a column an identity of this kind, or for 0 one with a default. Returns the kind that it had.
///
/// # Safety
/// The description must be live, and have the column.
unsafe fn set_kind(description: TupleDesc, number: i16, kind: c_char) -> c_char {
    // SAFETY: as required.
    unsafe {
        #[cfg(feature = "pg18")]
        let columns = (*description)
            .compact_attrs
            .as_mut_ptr()
            .add((*description).natts as usize)
            .cast::<pg_sys::FormData_pg_attribute>();
        #[cfg(not(feature = "pg18"))]
        let columns = (*description).attrs.as_mut_ptr();
        let column = &mut *columns.add(number as usize - 1);
        column.atthasdef = kind == 0;
        std::mem::replace(&mut column.attidentity, kind)
    }
}
