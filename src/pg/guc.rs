//! The parts of PostgreSQL's settings machinery that pgrx leaves unsafe.

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, GucAction, GucSource};
use std::ffi::{CStr, CString, c_char, c_int, c_void};

pub fn get(name: &CStr) -> Option<CString> {
    // SAFETY: the result is null or a C string, which is copied at once.
    unsafe {
        pg_sys::GetConfigOption(name.as_ptr(), true, false).as_ref().map(|value| CStr::from_ptr(value).to_owned())
    }
}

/// Runs `define`, and stops the server from starting if the configured value is not valid.
/// PostgreSQL would only warn and use the default, which for a node number means duplicates.
pub fn define_strictly(name: &'static CStr, define: impl FnOnce(&'static CStr)) {
    let configured = get(name);
    define(name);
    if let Some(value) = configured {
        set(name, &value, pg_sys::GucContext::PGC_POSTMASTER, GucSource::PGC_S_FILE, GucAction::GUC_ACTION_SET, false);
    }
}

pub fn define_epoch(name: &'static CStr, summary: &'static CStr, setting: &'static GucSetting<Option<CString>>) {
    let (context, flags) = (GucContext::Postmaster, GucFlags::empty());
    // SAFETY: the hook is guarded.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            name,
            summary,
            c"",
            setting,
            context,
            flags,
            Some(check_epoch),
            None,
            None,
        )
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn check_epoch(
    value: *mut *mut c_char,
    _extra: *mut *mut c_void,
    _source: GucSource::Type,
) -> bool {
    // SAFETY: the setting has a default, so its value is a C string.
    let text = unsafe { CStr::from_ptr(*value) }.to_string_lossy();
    let Err(problem) = crate::logic::codes::epoch::parse(&text) else { return true };
    let problem = CString::new(problem).expect("a fixed message");
    // SAFETY: PostgreSQL reads this after the hook returns, and does not free it.
    unsafe { pg_sys::GUC_check_errdetail_string = pg_sys::pstrdup(problem.as_ptr()) };
    false
}

/// Makes a misspelt `idgen.` setting a warning or an error instead of a silent placeholder.
pub fn reserve_prefix() {
    // SAFETY: takes a C string.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"idgen".as_ptr()) }
}

/// As `ALTER SYSTEM` and a reload would, with the same check of rights. No rollback undoes it.
pub fn alter_system(name: &CStr, value: &CStr) {
    let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
    let sql = CString::new(format!("ALTER SYSTEM SET {name} = '{value}'")).expect("made of C strings");
    // SAFETY: the text is one statement of the kind that it is cast to.
    unsafe {
        let parsed = pgrx::PgList::<pg_sys::RawStmt>::from_pg(pg_sys::pg_parse_query(sql.as_ptr()));
        pg_sys::AlterSystemSetConfigFile((*parsed.head().expect("one statement")).stmt.cast());
        pgrx::direct_function_call::<bool>(pg_sys::pg_reload_conf, &[]);
    }
}

pub(super) fn set_until_restored(name: &CStr, value: &CStr) {
    set(name, value, pg_sys::GucContext::PGC_USERSET, GucSource::PGC_S_SESSION, GucAction::GUC_ACTION_SAVE, true);
}

pub fn set_for_process(name: &CStr, value: &CStr) {
    set(name, value, pg_sys::GucContext::PGC_SUSET, GucSource::PGC_S_OVERRIDE, GucAction::GUC_ACTION_SET, true);
}

fn set(
    name: &CStr,
    value: &CStr,
    context: pg_sys::GucContext::Type,
    source: GucSource::Type,
    action: GucAction::Type,
    apply: bool,
) {
    // SAFETY: takes C strings, and copies them.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            context,
            source,
            action,
            apply,
            pgrx::PgLogLevel::ERROR as c_int,
            false,
        )
    };
}
