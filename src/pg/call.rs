//! A leaner calling convention than `#[pg_extern]`, for the functions that run once a row. It
//! adds a cache for each call site, and writes text straight into its varlena.

use super::text;
use pgrx::{pg_sys, varlena};
use std::ffi::{CStr, c_int, c_void};

/// Exports `$function`, which takes a `Call` and gives a `Result`, under the same two symbols as
/// `#[pg_extern]`. `$finish` makes a datum of its result and the call, outside any guard.
macro_rules! export {
    ($function:ident, $finish:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($function), "_wrapper"))]
            extern "C" fn info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = concat!(stringify!($function), "_wrapper"))]
            unsafe extern "C-unwind" fn entry(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: PostgreSQL passes a live call, and no Rust frame lies beyond this one, which owns nothing.
                unsafe {
                    let call = $crate::pg::call::Call::new(info);
                    let work = move || $function(call).unwrap_or_else(|error| $crate::pg::report::raise(error));
                    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
                        Ok(result) => $finish(result, info),
                        Err(panic) => $crate::pg::call::rethrow(panic),
                    }
                }
            }
        };
    };
}
pub(crate) use export;

/// Exports each `$function`, a `fn(Call) -> Result<Datum>`.
macro_rules! row_function {
    ($($function:ident),+) => {$($crate::pg::call::export!($function, |datum, _| datum);)+};
}
pub(crate) use row_function;

/// As a call's collation, this marks the draw of an identity, which needs no right. No collation has
/// the number, so no user can write such a call.
pub(super) const OF_IDENTITY: pg_sys::Oid = pg_sys::RelationRelationId;

/// pgrx's guard is never inlined, and costs as much as the cheapest functions, so only errors go through it.
///
/// # Safety
/// The frames between this one and PostgreSQL's must own nothing.
#[cold]
#[inline(never)]
pub unsafe fn rethrow(panic: Box<dyn std::any::Any + Send>) -> pg_sys::Datum {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::panic::pgrx_extern_c_guard(move || std::panic::resume_unwind(panic)) }
}

/// The arguments of a running call. Their types are the ones declared in `sql/`.
pub struct Call(pg_sys::FunctionCallInfo);

impl Call {
    /// # Safety
    /// `info` must stay valid for as long as the result is used.
    #[inline]
    pub unsafe fn new(info: pg_sys::FunctionCallInfo) -> Call {
        Call(info)
    }

    pub fn count(&self) -> usize {
        // SAFETY: the call is live.
        unsafe { (*self.0).nargs as usize }
    }

    /// Whether idgen has put this call in for an identity.
    #[inline]
    pub fn is_of_identity(&self) -> bool {
        // SAFETY: the node's tag is checked before it is cast.
        unsafe {
            let expression = (*self.0).flinfo.as_ref().map_or(std::ptr::null_mut(), |site| site.fn_expr);
            pgrx::is_a(expression, pg_sys::NodeTag::T_FuncExpr)
                && (*expression.cast::<pg_sys::FuncExpr>()).inputcollid == OF_IDENTITY
        }
    }

    /// None if it is null or absent.
    #[inline]
    fn argument(&self, index: usize) -> Option<pg_sys::Datum> {
        // SAFETY: the call holds `nargs` arguments.
        let arguments = unsafe { (*self.0).args.as_slice((*self.0).nargs as usize) };
        arguments.get(index).filter(|argument| !argument.isnull).map(|argument| argument.value)
    }

    /// A `bigint` or a `timestamptz`.
    #[inline]
    pub fn integer(&self, index: usize) -> Option<i64> {
        self.argument(index).map(|datum| datum.value() as i64)
    }

    /// An `integer`.
    #[inline]
    pub fn narrow(&self, index: usize) -> Option<i64> {
        self.integer(index).map(|value| i64::from(value as i32))
    }

    #[inline]
    pub fn oid(&self, index: usize) -> Option<u32> {
        self.integer(index).map(|value| value as u32)
    }

    #[inline]
    pub fn boolean(&self, index: usize) -> Option<bool> {
        self.integer(index).map(|value| value as u8 != 0)
    }

    #[inline]
    pub fn uuid(&self, index: usize) -> Option<[u8; 16]> {
        // SAFETY: the argument is declared as a uuid, which is passed by reference.
        self.argument(index).map(|datum| unsafe { datum.cast_mut_ptr::<[u8; 16]>().read() })
    }

    /// In the database's encoding.
    #[inline]
    pub fn text(&self, index: usize) -> Option<&[u8]> {
        let mut text = self.argument(index)?.cast_mut_ptr::<pg_sys::varlena>();
        // SAFETY: the argument is declared as text, and it or its expansion outlives the call.
        unsafe {
            if varlena::varatt_is_1b_e(text) || varlena::varatt_is_4b_c(text) {
                text = pg_sys::pg_detoast_datum_packed(text);
            }
            Some(varlena::varlena_to_byte_slice(text))
        }
    }

    pub fn name(&self, index: usize) -> Option<String> {
        // SAFETY: the argument is declared as a name, which is a C string.
        self.argument(index).map(|datum| text::decode(unsafe { CStr::from_ptr(datum.cast_mut_ptr()) }.to_bytes()))
    }

    /// The text in the first column of a row, and its other columns, which are declared as `bigint`.
    pub fn keyed_row<const N: usize>(&self, index: usize) -> Option<(Vec<u8>, [i64; N])> {
        // SAFETY: the argument is declared as a row of such a table. Integers are never dereferenced.
        unsafe {
            let row = pg_sys::pg_detoast_datum(self.argument(index)?.cast_mut_ptr()).cast();
            let column = |number: usize| {
                let mut is_null = false;
                let datum = pg_sys::GetAttributeByNum(row, number as pg_sys::AttrNumber, &mut is_null);
                (!is_null).then_some(datum)
            };
            let integers: Option<Vec<i64>> = (2..N + 2).map(|number| Some(column(number)?.value() as i64)).collect();
            Some((pgrx::FromDatum::from_datum(column(1)?, false)?, integers?.try_into().ok()?))
        }
    }

    /// The row that the function's OUT parameters describe, or that it returns.
    #[inline]
    pub fn record<const N: usize>(&self, mut values: [pg_sys::Datum; N]) -> pg_sys::Datum {
        // SAFETY: the descriptor is checked to have one column for each value, and is kept for as long as the site.
        unsafe {
            let site = &mut *(*self.0).flinfo;
            if site.fn_extra.is_null() {
                let mut columns = std::ptr::null_mut();
                pg_sys::get_call_result_type(self.0, std::ptr::null_mut(), &mut columns);
                assert!(columns.as_ref().is_some_and(|columns| columns.natts as usize == N));
                let copy = |_: &mut _| pg_sys::BlessTupleDesc(pg_sys::CreateTupleDescCopy(columns));
                site.fn_extra = pgrx::PgMemoryContexts::For(site.fn_mcxt).switch_to(copy).cast();
            }
            let tuple = pg_sys::heap_form_tuple(site.fn_extra.cast(), values.as_mut_ptr(), [false; N].as_mut_ptr());
            // Nothing in it is stored out of line, which is all that HeapTupleGetDatum would see to.
            (*tuple).t_data.into()
        }
    }

    pub fn null(&self) -> pg_sys::Datum {
        // SAFETY: the call is live.
        unsafe { pgrx::pg_return_null(self.0) }
    }

    /// What `remember` stored at this call site.
    #[inline]
    pub fn remembered(&self) -> Option<&std::cell::Cell<Memo>> {
        // SAFETY: only `remember` sets `fn_extra` at such a site, to memory that lives as long as the site.
        unsafe { (*self.0).flinfo.as_ref()?.fn_extra.cast::<std::cell::Cell<Memo>>().as_ref() }
    }

    /// Keeps `memo` if the first argument is a literal. A parameter will not do, because PL/pgSQL
    /// reuses a call site with other values.
    #[inline]
    pub fn remember(&self, memo: Memo) {
        // SAFETY: each node's tag is checked before it is cast, and `fn_mcxt` outlives the site.
        unsafe {
            let Some(site) = (*self.0).flinfo.as_mut() else { return };
            if site.fn_extra.is_null() {
                if !pgrx::is_a(site.fn_expr, pg_sys::NodeTag::T_FuncExpr) {
                    return;
                }
                let Some(arguments) = (*site.fn_expr.cast::<pg_sys::FuncExpr>()).args.as_ref() else { return };
                if !pgrx::is_a((*arguments.elements).ptr_value.cast(), pg_sys::NodeTag::T_Const) {
                    return;
                }
                site.fn_extra = pg_sys::MemoryContextAlloc(site.fn_mcxt, size_of::<Memo>());
            }
            site.fn_extra.cast::<Memo>().write(memo);
        }
    }
}

/// A resolved tag, good for as long as `cache::version` stays the same.
#[derive(Clone, Copy)]
pub struct Memo {
    pub version: crate::logic::time::CatalogVersion,
    pub handle: crate::logic::draw::slots::Handle,
    /// Up to here, the database has a note of the values that it has used.
    pub covered: i64,
}

/// A text result of `length` bytes, which `fill` must set to ASCII.
#[inline]
pub fn ascii(length: usize, fill: impl FnOnce(&mut [u8])) -> pg_sys::Datum {
    let size = pg_sys::VARHDRSZ + length;
    let text = allocate(size);
    // SAFETY: the memory is `size` long, and nothing else refers to it.
    unsafe {
        varlena::set_varsize_4b(text.cast(), size as i32);
        fill(std::slice::from_raw_parts_mut(text.add(pg_sys::VARHDRSZ), length));
    }
    text.into()
}

#[inline]
pub fn uuid(bytes: [u8; 16]) -> pg_sys::Datum {
    let uuid = allocate(bytes.len());
    // SAFETY: the memory is as long as the array.
    unsafe { uuid.cast::<[u8; 16]>().write(bytes) };
    uuid.into()
}

/// The `int8range` from `first` to just before `end`, as `range_serialize` lays it out.
#[inline]
pub fn range(first: i64, end: i64) -> pg_sys::Datum {
    #[repr(C, packed)]
    struct Range(u32, pg_sys::Oid, i64, i64, u8);
    let range = allocate(size_of::<Range>());
    // SAFETY: the memory is as long as the value.
    unsafe {
        range.cast::<Range>().write(Range(0, pg_sys::INT8RANGEOID, first, end, pg_sys::RANGE_LB_INC as u8));
        varlena::set_varsize_4b(range.cast(), size_of::<Range>() as i32);
    }
    range.into()
}

/// `palloc` without the `sigsetjmp` that pgrx wraps around it.
#[inline(always)]
fn allocate(size: usize) -> *mut u8 {
    unsafe extern "C" {
        fn palloc_extended(size: usize, flags: c_int) -> *mut c_void;
    }
    assert!(size < 1024);
    // SAFETY: with a small size and NO_OOM the first call raises no error, and the second is guarded.
    unsafe {
        let memory = palloc_extended(size, pg_sys::MCXT_ALLOC_NO_OOM as c_int);
        if memory.is_null() { pg_sys::palloc(size) } else { memory }.cast()
    }
}
