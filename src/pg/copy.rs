//! The planner's support function. It puts the stand-ins in, and lets `COPY` insert rows in batches
//! when a generator is a column's default.
//!
//! A volatile default might read the table, so `COPY` then inserts row by row. It excepts
//! `nextval` and identity columns. While `COPY` plans its defaults, a generator's call `f(a)`
//! therefore becomes `COALESCE(idgen.call_in_copy(a, f), <an identity's next value>)`. The second
//! arm never runs, but keeps the whole volatile for everyone but `COPY`.

use super::call::OF_IDENTITY;
use super::{identity, planner, schema, stand_ins};
use pgrx::PgBox;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, NodeTag, Oid};
use std::ffi::{CStr, c_int};

type Entry = unsafe extern "C-unwind" fn(FunctionCallInfo) -> Datum;

/// Answers a request to a planner support function. A null pointer declines.
pub fn rewrite(request: &pgrx::Internal) -> Datum {
    // SAFETY: the planner passes a node, whose tag is checked before the rest of it is read.
    unsafe {
        let Some(request) = request.get::<pg_sys::Node>().map(std::ptr::from_ref) else { return Datum::null() };
        if (*request).type_ != NodeTag::T_SupportRequestSimplify {
            return Datum::null();
        }
        let request = &*request.cast::<pg_sys::SupportRequestSimplify>();
        let mut call = *request.fcall;
        if stand_ins::has_one(call.funcid) {
            let is_only_shown = !request.root.is_null() && planner::is_only_shown();
            let Some(stand_in) = stand_ins::find(&call).filter(|_| !is_only_shown) else { return Datum::null() };
            call.funcid = stand_in;
        }
        // Anywhere else the result could be shown, or sent to another server, and it has no SQL.
        if request.root.is_null() && CStr::from_ptr((*pg_sys::CurrentMemoryContext).name) == c"COPY" {
            if call.inputcollid == OF_IDENTITY {
                identity::note_planned();
            }
            if let Some(batched) = for_batches(&call) {
                return batched.into();
            }
        }
        if call.funcid == (*request.fcall).funcid {
            Datum::null()
        } else {
            pg_sys::copyObjectImpl((&raw const call).cast()).into()
        }
    }
}

/// # Safety
/// `call` must be of one of idgen's functions.
unsafe fn for_batches(call: &pg_sys::FuncExpr) -> Option<*mut pg_sys::CoalesceExpr> {
    let stand_in = schema::function(c"call_in_copy", &[pg_sys::INTERNALOID])?;
    let can_stand_in = has_support(call.funcid)
        && is_called_directly(call.funcid)
        && schema::may_execute(call.funcid)
        && schema::may_execute(stand_in);
    // SAFETY: the functions with this support function draw a value, and take no more than their own arguments.
    can_stand_in.then(|| unsafe { with_stand_in(call, stand_in) })
}

fn has_support(function: Oid) -> bool {
    // SAFETY: a catalog lookup in a transaction.
    unsafe { pg_sys::get_func_support(function) != Oid::INVALID }
}

/// False once the function has `SET` or `SECURITY DEFINER`. Its entry point is then a wrapper that
/// finds the real one through the call, so it would find the stand-in again, without end.
fn is_called_directly(function: Oid) -> bool {
    let (mut library, mut symbol) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: a catalog lookup in a transaction. It names a library only for a bare C function.
    unsafe { pg_sys::fmgr_symbol(function, &mut library, &mut symbol) };
    !library.is_null()
}

/// # Safety
/// `call` must be of a C function that never returns null, and that ignores a further argument.
unsafe fn with_stand_in(call: &pg_sys::FuncExpr, stand_in: Oid) -> *mut pg_sys::CoalesceExpr {
    // SAFETY: each node is zeroed and tagged by `alloc_node`, in the planner's memory.
    unsafe {
        let mut function = pg_sys::FmgrInfo::default();
        pg_sys::fmgr_info(call.funcid, &mut function);
        let entry = Datum::from(function.fn_addr.expect("fmgr_info finds it or fails") as usize);
        let entry =
            pg_sys::makeConst(pg_sys::INTERNALOID, -1, Oid::INVALID, size_of::<Datum>() as c_int, entry, false, true);

        let mut first = PgBox::<pg_sys::FuncExpr>::alloc_node(NodeTag::T_FuncExpr);
        let args = pg_sys::lappend(pg_sys::list_copy(call.args), entry.cast());
        *first = pg_sys::FuncExpr { funcid: stand_in, args, ..*call };
        let mut second = PgBox::<pg_sys::NextValueExpr>::alloc_node(NodeTag::T_NextValueExpr);
        second.typeId = call.funcresulttype;

        let mut both = PgBox::<pg_sys::CoalesceExpr>::alloc_node(NodeTag::T_CoalesceExpr);
        (both.coalescetype, both.coalescecollid) = (call.funcresulttype, call.funccollid);
        both.args = pg_sys::lappend(pg_sys::lappend(both.args, first.into_pg().cast()), second.into_pg().cast());
        both.into_pg()
    }
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_call_in_copy() -> &'static pg_sys::Pg_finfo_record {
    &pg_sys::Pg_finfo_record { api_version: 1 }
}

/// Passes the call on to its last argument.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn call_in_copy(info: FunctionCallInfo) -> Datum {
    // SAFETY: SQL can pass only a null, so a value is from `with_stand_in`. This frame owns nothing, so
    // an error may jump over it.
    unsafe {
        match (*info).args.as_slice((*info).nargs as usize) {
            [.., entry] if !entry.isnull => std::mem::transmute::<usize, Entry>(entry.value.value())(info),
            _ => pgrx::pg_return_null(info),
        }
    }
}
