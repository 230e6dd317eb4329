//! Explains the error of a draw that has gone past every stand-in, such as one in another extension's C code.

use super::local::Local;
use pgrx::{PgSqlErrorCode, pg_sys};
use std::cell::Cell;
use std::ffi::CStr;

const HINT: &CStr =
    c"If idgen has adopted this sequence, the call has gone past it. Have it call idgen.nextval('name'), \
    or give the sequence back with idgen_revert().";

static NEXT: Local<Cell<pg_sys::emit_log_hook_type>> = Local::new(Cell::new(None));
static IS_NEEDED: Local<Cell<fn() -> bool>> = Local::new(Cell::new(|| false));
static IS_ON_PURPOSE: Local<Cell<bool>> = Local::new(Cell::new(false));

/// `is_needed` must not read the catalog.
pub(super) fn install(is_needed: fn() -> bool) {
    IS_NEEDED.set(is_needed);
    // SAFETY: this is when the hook may be set.
    unsafe {
        NEXT.set(pg_sys::emit_log_hook);
        pg_sys::emit_log_hook = Some(add_hint);
    }
}

/// For a draw whose error needs no explaining. An error may jump over this frame.
#[inline]
pub(super) fn on_purpose<R>(draw: impl FnOnce() -> R) -> R {
    IS_ON_PURPOSE.set(true);
    let value = draw();
    IS_ON_PURPOSE.set(false);
    value
}

/// The catalog cannot be read while an error is reported, so the hint cannot be sure.
unsafe extern "C-unwind" fn add_hint(error: *mut pg_sys::ErrorData) {
    unsafe extern "C-unwind" {
        fn MemoryContextStrdup(context: pg_sys::MemoryContext, text: *const std::ffi::c_char) -> *mut std::ffi::c_char;
    }
    // SAFETY: PostgreSQL passes a live error, and frees its hint along with it.
    unsafe {
        let is_exhausted = (*error).sqlerrcode == PgSqlErrorCode::ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED as i32;
        if is_exhausted && !IS_ON_PURPOSE.take() && IS_NEEDED.get()() && (*error).hint.is_null() {
            (*error).hint = MemoryContextStrdup((*error).assoc_context, HINT.as_ptr());
        }
        NEXT.get().into_iter().for_each(|next| next(error));
    }
}
