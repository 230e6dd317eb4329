//! Puts idgen's functions in the place of PostgreSQL's sequence functions, wherever a call is evaluated.
//!
//! PostgreSQL simplifies every expression before it runs it, in a query, in `COPY`, in `ALTER TABLE` and
//! in a constraint alike, and then asks each function's support function for a replacement. The
//! sequence functions have none, so this backend's cached copies of their catalog rows are given idgen's.
//!
//! Invariant: no such copy is written back to the catalog. A statement that could do so runs with them as they were.

use super::call::{Call, OF_IDENTITY};
use super::local::Local;
use super::{cache, missed, process, schema, xact};
use crate::logic::time::CatalogVersion;
use pgrx::pg_sys::{self, BOOLOID, CoercionForm, Datum, FunctionCallInfo, INT8OID, Node, NodeTag, Oid, REGCLASSOID};
use pgrx::{PgList, pg_guard};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_int};

/// Exports each `$function`, a `fn(Call) -> Result<Option<Datum>>`, which gives None to have `$original` answer.
macro_rules! stand_in {
    ($($function:ident for $original:expr),+) => {$(
        $crate::pg::call::export!($function, |answer: Option<_>, info| {
            answer.unwrap_or_else(|| $crate::pg::stand_ins::pass_on($original, info))
        });
    )+};
}
pub(crate) use stand_in;

/// From PostgreSQL 18.
pub const F_PG_GET_SEQUENCE_DATA: u32 = 6427;

/// Each of PostgreSQL's functions, and what follows `idgen.sequence_` in the name of its stand-in.
const STAND_INS: &[(u32, &CStr, &[Oid])] = &[
    (pg_sys::F_NEXTVAL, c"nextval", &[REGCLASSOID]),
    (pg_sys::F_CURRVAL, c"currval", &[REGCLASSOID]),
    (pg_sys::F_LASTVAL, c"lastval", &[]),
    (pg_sys::F_SETVAL_REGCLASS_INT8, c"setval", &[REGCLASSOID, INT8OID]),
    (pg_sys::F_SETVAL_REGCLASS_INT8_BOOL, c"setval", &[REGCLASSOID, INT8OID, BOOLOID]),
    (pg_sys::F_PG_SEQUENCE_LAST_VALUE, c"last_value", &[REGCLASSOID]),
    #[cfg(feature = "pg18")]
    (F_PG_GET_SEQUENCE_DATA, c"data", &[REGCLASSOID]),
];

/// The two that nearly every connection needs.
#[derive(Clone, Copy)]
pub struct Functions {
    support: Oid,
    nextval: Oid,
}

impl Functions {
    pub fn find() -> Option<Functions> {
        let support = schema::function(c"plan_generator", &[pg_sys::INTERNALOID])?;
        Some(Functions { support, nextval: look_up(c"nextval", &[REGCLASSOID])? })
    }
}

#[derive(Clone, Copy)]
pub struct Hooks {
    /// None unless this database needs the stand-ins.
    pub functions: fn() -> Option<Functions>,
    /// For a `nextval` that names its sequence in a literal.
    pub is_left_alone: fn(u32) -> bool,
    /// Before PostgreSQL's own `lastval` is called after all.
    pub check_lastval: fn(),
    /// The `last_value` and `is_called` of an adopted sequence.
    pub position: fn(u32) -> Option<(i64, bool)>,
    /// Whether `pg_extension` is to list no table of idgen's for dumping.
    pub hides_tables: fn() -> bool,
}

/// When the cached rows were last set, and whether they were given the support function.
#[derive(Clone, Copy, PartialEq)]
struct Armed {
    version: CatalogVersion,
    is_on: bool,
}

static HOOKS: Local<Cell<Option<Hooks>>> = Local::new(Cell::new(None));
static IS_PRELOADED: Local<Cell<bool>> = Local::new(Cell::new(false));
static ARMED: Local<Cell<Armed>> = Local::new(Cell::new(Armed { version: CatalogVersion(0), is_on: false }));
/// The transaction and the subtransaction of a running statement that may write a function's row.
static SUSPENDED_IN: Local<Cell<Option<(u32, pg_sys::SubTransactionId)>>> = Local::new(Cell::new(None));

pub(super) fn install(hooks: Hooks) {
    extern "C-unwind" fn function_changed(_: Datum, _cache: c_int, _hash: u32) {
        ARMED.set(Armed { version: CatalogVersion(0), ..ARMED.get() });
    }
    HOOKS.set(Some(hooks));
    IS_PRELOADED.set(process::is_preloading());
    let functions = pg_sys::SysCacheIdentifier::PROCOID as c_int;
    // SAFETY: called once. Backends inherit it.
    unsafe { pg_sys::CacheRegisterSyscacheCallback(functions, Some(function_changed), Datum::null()) };
    missed::install(|| ARMED.get().is_on);
}

pub(super) fn hooks() -> Hooks {
    HOOKS.get().expect("set with the hooks")
}

/// Before anything may be evaluated. Says whether this database needs the stand-ins.
#[inline]
pub(super) fn arm() -> bool {
    #[pg_guard]
    extern "C-unwind" fn look_again() -> bool {
        let (version, is_needed) = (cache::version(), (hooks().functions)().is_some());
        // SAFETY: reads the transaction's state.
        let is_running =
            |(transaction, part)| transaction == xact::command().0 && unsafe { pg_sys::SubTransactionIsActive(part) };
        if !SUSPENDED_IN.get().is_some_and(is_running) {
            set_support(Armed { version, is_on: is_needed });
        }
        is_needed
    }
    let armed = ARMED.get();
    if armed.version == cache::version() { armed.is_on } else { look_again() }
}

/// Runs a statement that may write a function's row. An error may jump over this frame.
pub(super) fn suspended(statement: impl FnOnce()) {
    #[pg_guard]
    extern "C-unwind" fn suspend() {
        // SAFETY: reads the transaction's state.
        SUSPENDED_IN.set(Some((xact::command().0, unsafe { pg_sys::GetCurrentSubTransactionId() })));
        set_support(Armed { version: CatalogVersion(0), is_on: false });
    }
    let outer = SUSPENDED_IN.get();
    suspend();
    statement();
    SUSPENDED_IN.set(outer);
    arm();
}

fn set_support(armed: Armed) {
    // First, so that a change during the lookups is not lost.
    if !ARMED.replace(armed).is_on && !armed.is_on || !IS_PRELOADED.get() {
        return;
    }
    let support = armed.is_on.then(hooks().functions).flatten().map(|functions| functions.support);
    for &(original, ..) in STAND_INS {
        // SAFETY: the tuple is this backend's own copy of a pg_proc row, and the field has a fixed place in it.
        unsafe {
            let tuple =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as c_int, Oid::from(original).into());
            if !tuple.is_null() {
                (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(tuple)).prosupport =
                    support.unwrap_or_default();
                pg_sys::ReleaseSysCache(tuple);
            }
        }
    }
}

#[inline]
pub(super) fn has_one(function: Oid) -> bool {
    STAND_INS.iter().any(|&(original, ..)| function == Oid::from(original))
}

/// The function to call in place of the one in `call`, if any.
///
/// # Safety
/// The call must be well formed.
pub(super) unsafe fn find(call: &pg_sys::FuncExpr) -> Option<Oid> {
    let &(original, name, arguments) = STAND_INS.iter().find(|&&(original, ..)| call.funcid == Oid::from(original))?;
    // SAFETY: the argument's tag is checked before it is cast.
    let literal = unsafe {
        let first = PgList::<Node>::from_pg(call.args).head().filter(|&first| pgrx::is_a(first, NodeTag::T_Const));
        first.map(|first| (*first.cast::<pg_sys::Const>()).constvalue.value() as u32)
    };
    if original == pg_sys::F_NEXTVAL && literal.is_some_and(hooks().is_left_alone) || !schema::may_execute(call.funcid)
    {
        return None;
    }
    if original == pg_sys::F_NEXTVAL { Some((hooks().functions)()?.nextval) } else { look_up(name, arguments) }
}

/// Until the extension is updated, it has the shorter name.
fn look_up(name: &CStr, arguments: &[Oid]) -> Option<Oid> {
    let full = CString::new([b"sequence_", name.to_bytes()].concat()).expect("made of a C string");
    schema::function(&full, arguments).or_else(|| schema::function(name, arguments))
}

/// The expression to evaluate in place of an identity's, if any.
pub(super) fn for_identity(next: &pg_sys::NextValueExpr) -> Option<*mut Node> {
    let stand_in = (hooks().functions)().filter(|_| !(hooks().is_left_alone)(next.seqid.to_u32()))?.nextval;
    let cast = match next.typeId {
        pg_sys::INT2OID => Some(pg_sys::F_INT2_INT8),
        pg_sys::INT4OID => Some(pg_sys::F_INT4_INT8),
        _ => None,
    };
    // SAFETY: builds nodes in the current memory context, each with the one argument that its function takes.
    unsafe {
        let call = |function, result, argument: *mut Node, mark, form| {
            let arguments = pg_sys::lappend(std::ptr::null_mut(), argument.cast());
            pg_sys::makeFuncExpr(function, result, arguments, Oid::INVALID, mark, form).cast::<Node>()
        };
        let size = size_of::<Oid>() as c_int;
        let sequence = pg_sys::makeConst(REGCLASSOID, -1, Oid::INVALID, size, next.seqid.into(), false, true);
        let drawn = call(stand_in, INT8OID, sequence.cast(), OF_IDENTITY, CoercionForm::COERCE_EXPLICIT_CALL);
        Some(cast.map_or(drawn, |cast| {
            call(cast.into(), next.typeId, drawn, Oid::INVALID, CoercionForm::COERCE_IMPLICIT_CAST)
        }))
    }
}

/// Passes a call on to PostgreSQL's own function. Through pgrx, its
/// errors would lose any text that is not UTF-8.
///
/// # Safety
/// The call must have that function's arguments, and no frame up to PostgreSQL's may own anything.
#[inline]
pub unsafe fn pass_on(original: u32, info: FunctionCallInfo) -> Datum {
    unsafe extern "C-unwind" {
        fn nextval_internal(sequence: Oid, needs_right: bool) -> i64;
        fn fmgr_info(function: Oid, found: *mut pg_sys::FmgrInfo);
    }
    // SAFETY: as required.
    unsafe {
        if original == pg_sys::F_NEXTVAL {
            let call = Call::new(info);
            let sequence = call.oid(0).unwrap_or_default().into();
            return missed::on_purpose(|| nextval_internal(sequence, !call.is_of_identity())).into();
        }
        let has_two = original == pg_sys::F_SETVAL_REGCLASS_INT8_BOOL && Call::new(info).count() == 2;
        let mut function = pg_sys::FmgrInfo::default();
        fmgr_info(if has_two { pg_sys::F_SETVAL_REGCLASS_INT8 } else { original }.into(), &mut function);
        function.fn_addr.map_or(Datum::null(), |entry| entry(info))
    }
}
