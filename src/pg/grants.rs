//! `GRANT` statements, which the dumps of earlier releases make on objects that have changed since.

use super::{process, schema};
use pgrx::{PgList, pg_sys};
use std::ffi::CStr;

/// A role that an older dump lets read `idgen.state` could dump the database, and still has to.
///
/// # Safety
/// The statement must be well formed.
pub(super) unsafe fn grant_seat_too(statement: &pg_sys::GrantStmt) {
    let is_on_tables = statement.objtype == pg_sys::ObjectType::OBJECT_TABLE
        && statement.targtype == pg_sys::GrantTargetType::ACL_TARGET_OBJECT;
    if !(statement.is_grant && is_on_tables && process::is_restoring()) {
        return;
    }
    // SAFETY: the objects of such a statement are names of relations, and only a copy of it is changed.
    unsafe {
        let tables = PgList::<pg_sys::RangeVar>::from_pg(statement.objects);
        let is_state = |&table: &*mut pg_sys::RangeVar| {
            (*table).schemaname.as_ref().is_some_and(|schema| CStr::from_ptr(schema) == schema::IDGEN)
                && CStr::from_ptr((*table).relname) == c"state"
        };
        if tables.len() == 1
            && tables.head().filter(is_state).is_some()
            && schema::relation(schema::IDGEN, c"seat").is_some()
            && schema::relation(schema::IDGEN, c"state").is_some_and(|state| schema::is_owner(state.to_u32()))
            && PgList::<pg_sys::AccessPriv>::from_pg(statement.privileges)
                .iter_ptr()
                .all(|right| (*right).cols.is_null())
        {
            let copy = pg_sys::copyObjectImpl(std::ptr::from_ref(statement).cast()).cast::<pg_sys::GrantStmt>();
            let seat = PgList::<pg_sys::RangeVar>::from_pg((*copy).objects).head().expect("as in the original");
            (*seat).relname = pg_sys::pstrdup(c"seat".as_ptr());
            pg_sys::ExecuteGrantStmt(copy);
        }
    }
}

/// An older dump grants on functions by the signatures that they had then. `tell` gets each one's name.
/// False if the statement is to be left out.
///
/// # Safety
/// The statement must be well formed.
pub(super) unsafe fn update(statement: &pg_sys::GrantStmt, tell: impl Fn(String)) -> bool {
    const RETIRED: [&str; 14] = [
        "entry",
        "to_unix",
        "from_unix",
        "pass_with_snowflake",
        "pass_with_segment",
        "old_sequences",
        "generated_columns",
        "stored_number",
        "snowflake_reach",
        "list_columns",
        "nextval",
        "currval",
        "lastval",
        "setval",
    ];
    let is_on_functions =
        matches!(statement.objtype, pg_sys::ObjectType::OBJECT_FUNCTION | pg_sys::ObjectType::OBJECT_ROUTINE);
    if !is_on_functions
        || statement.targtype != pg_sys::GrantTargetType::ACL_TARGET_OBJECT
        || schema::relation(schema::IDGEN, c"state").is_none()
    {
        return true;
    }
    // SAFETY: the objects of such a statement are functions, whose names are lists of strings.
    unsafe {
        let functions = PgList::<pg_sys::ObjectWithArgs>::from_pg(statement.objects);
        for function in functions.iter_ptr() {
            let name = PgList::<pg_sys::String>::from_pg((*function).objname);
            let name: Vec<_> = name.iter_ptr().map(|part| CStr::from_ptr((*part).sval).to_string_lossy()).collect();
            let is_unknown = || pg_sys::LookupFuncWithArgs(statement.objtype, function, true) == pg_sys::InvalidOid;
            match &name[..] {
                [schema, last]
                    if schema == "idgen" && RETIRED.contains(&&**last) && functions.len() == 1 && is_unknown() =>
                {
                    return false;
                }
                [.., last]
                    if last == "opaque_create"
                        && PgList::<pg_sys::Node>::from_pg((*function).objargs).len() == 3
                        && is_unknown() =>
                {
                    ((*function).objargs, (*function).objfuncargs) = (std::ptr::null_mut(), std::ptr::null_mut());
                    (*function).args_unspecified = true;
                }
                _ => {}
            }
            name.last().into_iter().for_each(|last| tell(last.to_string()));
        }
    }
    true
}
