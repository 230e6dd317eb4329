//! Makes the sequence functions in a query reach adopted sequences, and keeps GENERATED ALWAYS in force.
//!
//! The hooks' own frames own nothing, so an error in planning may jump over them.

use super::local::Local;
use super::{expr, process, report, schema, text};
use crate::logic::error::Error;
use pgrx::pg_sys::{self, BOOLOID, CmdType, INT8OID, Node, NodeTag, Oid, OverridingKind, Query, REGCLASSOID, TEXTOID};
use pgrx::{PgList, pg_guard};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

/// `SQLlanguageId`, which pgrx does not bind.
const SQL_LANGUAGE: u32 = 14;

/// Each of PostgreSQL's functions, and the one in the schema `idgen` that stands in for it.
const STAND_INS: [(u32, &CStr, &[Oid]); 5] = [
    (pg_sys::F_NEXTVAL, c"nextval", &[REGCLASSOID]),
    (pg_sys::F_CURRVAL, c"currval", &[REGCLASSOID]),
    (pg_sys::F_LASTVAL, c"lastval", &[]),
    (pg_sys::F_SETVAL_REGCLASS_INT8, c"setval", &[REGCLASSOID, INT8OID]),
    (pg_sys::F_SETVAL_REGCLASS_INT8_BOOL, c"setval", &[REGCLASSOID, INT8OID, BOOLOID]),
];

type Walker = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> bool;
unsafe extern "C-unwind" {
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_walker_impl")]
    fn query_tree_walker(query: *mut Query, walker: Walker, context: *mut c_void, flags: c_int) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_walker_impl")]
    fn expression_tree_walker(node: *mut Node, walker: Walker, context: *mut c_void) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "raw_expression_tree_walker_impl")]
    fn raw_expression_tree_walker(node: *mut Node, walker: Walker, context: *mut c_void) -> bool;
}

#[derive(Clone, Copy)]
pub struct Hooks {
    pub is_needed: fn() -> bool,
    /// For a call that names its sequence in a literal.
    pub is_left_alone: fn(u32) -> bool,
}

#[derive(Clone, Copy)]
struct Installed {
    hooks: Hooks,
    next_planner: pg_sys::planner_hook_type,
    next_needs_fmgr: pg_sys::needs_fmgr_hook_type,
}

static INSTALLED: Local<Cell<Option<Installed>>> = Local::new(Cell::new(None));

/// While preloading.
pub fn install(hooks: Hooks) {
    // SAFETY: this is when the hooks may be set.
    unsafe {
        INSTALLED.set(Some(Installed {
            hooks,
            next_planner: pg_sys::planner_hook,
            next_needs_fmgr: pg_sys::needs_fmgr_hook,
        }));
        pg_sys::planner_hook = Some(plan);
        pg_sys::needs_fmgr_hook = Some(needs_fmgr_hook);
    }
}

fn installed() -> Installed {
    INSTALLED.get().expect("set with the hooks")
}

unsafe extern "C-unwind" fn plan(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    parameters: pg_sys::ParamListInfo,
) -> *mut pg_sys::PlannedStmt {
    unsafe extern "C-unwind" {
        fn standard_planner(
            query: *mut Query,
            text: *const c_char,
            options: c_int,
            parameters: pg_sys::ParamListInfo,
        ) -> *mut pg_sys::PlannedStmt;
    }
    #[pg_guard]
    unsafe extern "C-unwind" fn prepare(query: *mut Query) {
        if (installed().hooks.is_needed)() {
            // SAFETY: the planner may change its input.
            unsafe { visit(query.cast(), null_mut()) };
        }
    }
    // SAFETY: passes the call on.
    unsafe {
        prepare(query);
        installed().next_planner.unwrap_or(standard_planner)(query, text, options, parameters)
    }
}

/// The arguments of CALL and EXECUTE are evaluated without a plan. Returns the statement to run.
///
/// # Safety
/// The statement must be a utility statement. Nothing here owns anything.
pub(super) unsafe fn redirect_arguments(statement: *mut pg_sys::PlannedStmt) -> *mut pg_sys::PlannedStmt {
    #[pg_guard]
    extern "C-unwind" fn copy_if_needed(statement: *mut pg_sys::PlannedStmt) -> *mut pg_sys::PlannedStmt {
        if (installed().hooks.is_needed)() {
            // SAFETY: copies a node tree, since the original may be in a cache.
            unsafe { pg_sys::copyObjectImpl(statement.cast()).cast() }
        } else {
            statement
        }
    }
    // SAFETY: each node's tag is checked before it is cast.
    unsafe {
        if !matches!((*(*statement).utilityStmt).type_, NodeTag::T_CallStmt | NodeTag::T_ExecuteStmt) {
            return statement;
        }
        let copy = copy_if_needed(statement);
        match (*copy).utilityStmt {
            _ if copy == statement => false,
            call if pgrx::is_a(call, NodeTag::T_CallStmt) => {
                visit((*call.cast::<pg_sys::CallStmt>()).funcexpr.cast(), null_mut())
            }
            execute => visit_unresolved((*execute.cast::<pg_sys::ExecuteStmt>()).params.cast(), null_mut()),
        };
        copy
    }
}

/// For an expression whose names have not been looked up yet.
unsafe extern "C-unwind" fn visit_unresolved(node: *mut Node, context: *mut c_void) -> bool {
    #[pg_guard]
    unsafe extern "C-unwind" fn rename(call: *mut pg_sys::FuncCall) {
        // SAFETY: a function's name is a list of strings, which live as long as the statement.
        unsafe {
            let parts = PgList::<pg_sys::String>::from_pg((*call).funcname);
            let parts: Vec<_> = parts.iter_ptr().map(|part| CStr::from_ptr((*part).sval)).collect();
            let is_named = |name| parts == [name] || parts == [c"pg_catalog", name];
            if let Some((_, name, _)) = STAND_INS.into_iter().find(|&(_, name, _)| is_named(name)) {
                let append =
                    |list, part: &CStr| pg_sys::lappend(list, pg_sys::makeString(part.as_ptr().cast_mut()).cast());
                (*call).funcname = [schema::IDGEN, name].into_iter().fold(null_mut(), append);
            }
        }
    }
    // SAFETY: the node's tag is checked before it is cast.
    unsafe {
        if pgrx::is_a(node, NodeTag::T_FuncCall) {
            rename(node.cast());
        }
        raw_expression_tree_walker(node, visit_unresolved, context)
    }
}

/// The planner would inline an SQL function after `plan` has seen the query. It leaves one alone
/// that needs this hook, and then that function's own statements come through `plan`.
unsafe extern "C-unwind" fn needs_fmgr_hook(function: Oid) -> bool {
    #[pg_guard]
    extern "C-unwind" fn may_use_a_sequence(function: Oid) -> bool {
        let has_sign = |column| {
            let source = String::from_utf8_lossy(&expr::source(function, column).unwrap_or_default()).to_lowercase();
            STAND_INS.iter().any(|(original, name, _)| {
                source.contains(&*name.to_string_lossy()) || source.contains(&format!(":funcid {original} "))
            })
        };
        // SAFETY: the tuple is a pg_proc row, and is read before it is released.
        let is_volatile_sql = || unsafe {
            let Some(tuple) =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as c_int, function.into()).as_mut()
            else {
                return false;
            };
            let row = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(tuple);
            let is_volatile_sql =
                row.prolang == Oid::from(SQL_LANGUAGE) && row.provolatile as u8 == pg_sys::PROVOLATILE_VOLATILE;
            pg_sys::ReleaseSysCache(tuple);
            is_volatile_sql
        };
        is_volatile_sql()
            && (installed().hooks.is_needed)()
            && [pg_sys::Anum_pg_proc_prosrc, pg_sys::Anum_pg_proc_prosqlbody].into_iter().any(has_sign)
    }
    // SAFETY: passes the call on.
    installed().next_needs_fmgr.is_some_and(|next| unsafe { next(function) }) || may_use_a_sequence(function)
}

/// A tree walker. It owns nothing either, which spares each node a guard.
unsafe extern "C-unwind" fn visit(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: each node's tag is checked before it is cast.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            None | Some(NodeTag::T_Var | NodeTag::T_Const | NodeTag::T_Param) => return false,
            Some(NodeTag::T_Query) => {
                if (*node.cast::<Query>()).resultRelation > 0 {
                    keep_always(node.cast());
                }
                return query_tree_walker(node.cast(), visit, context, 0);
            }
            Some(NodeTag::T_FuncExpr) => swap(node.cast()),
            _ => {}
        }
        expression_tree_walker(node, visit, context)
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn swap(call: *mut pg_sys::FuncExpr) {
    // SAFETY: a stand-in has the signature of its original, and the argument's tag is checked before it is cast.
    unsafe {
        let Some((_, name, arguments)) =
            STAND_INS.into_iter().find(|&(original, ..)| (*call).funcid == Oid::from(original))
        else {
            return;
        };
        let literal = PgList::<Node>::from_pg((*call).args).head().filter(|&first| pgrx::is_a(first, NodeTag::T_Const));
        let is_left_alone = |first: *mut Node| {
            (installed().hooks.is_left_alone)((*first.cast::<pg_sys::Const>()).constvalue.value() as u32)
        };
        if !literal.is_some_and(is_left_alone) && schema::may_execute((*call).funcid) {
            (*call).funcid = schema::function(name, arguments).unwrap_or((*call).funcid);
        }
    }
}

/// The rewriter has put defaults in, so a column that has anything else was given it explicitly.
#[pg_guard]
unsafe extern "C-unwind" fn keep_always(query: *mut Query) {
    // SAFETY: the parser has locked the relation, and each list holds the nodes that its field is declared with.
    unsafe {
        let query = &*query;
        let tables = PgList::<pg_sys::RangeTblEntry>::from_pg(query.rtable);
        let Some(always) = schema::function(c"identity_always", &[REGCLASSOID, TEXTOID]) else { return };
        let Some(target) =
            tables.get_ptr(query.resultRelation as usize - 1).filter(|&target| (*target).relid != Oid::INVALID)
        else {
            return;
        };
        let relation = pgrx::PgRelation::open((*target).relid);
        let Some(constraints) = (*relation.rd_att).constr.as_ref().filter(|constraints| constraints.num_defval > 0)
        else {
            return;
        };
        let is_default = |value: *mut Node| {
            let value = pg_sys::strip_implicit_coercions(value);
            pgrx::is_a(value, NodeTag::T_FuncExpr) && (*value.cast::<pg_sys::FuncExpr>()).funcid == always
        };
        // An INSERT of several rows takes each column from its VALUES list.
        let is_default_in_every_row = |value: *mut Node| {
            let Some(column) = value.cast::<pg_sys::Var>().as_ref().filter(|_| pgrx::is_a(value, NodeTag::T_Var))
            else {
                return is_default(value);
            };
            let rows = PgList::<pg_sys::List>::from_pg(
                (*tables.get_ptr(column.varno as usize - 1).expect("a valid Var")).values_lists,
            );
            let cell = |row| PgList::<Node>::from_pg(row).get_ptr(column.varattno as usize - 1);
            !rows.is_empty() && rows.iter_ptr().all(|row| cell(row).is_some_and(is_default))
        };
        let mut assignments = vec![(query.targetList, query.override_)];
        assignments.extend(
            query.onConflict.as_ref().map(|conflict| (conflict.onConflictSet, OverridingKind::OVERRIDING_NOT_SET)),
        );
        if query.commandType == CmdType::CMD_MERGE {
            let actions = PgList::<pg_sys::MergeAction>::from_pg(query.mergeActionList);
            assignments = actions.iter_ptr().map(|action| ((*action).targetList, (*action).override_)).collect();
        }
        let sign = format!(":funcid {} ", always.to_u32());
        for default in std::slice::from_raw_parts(constraints.defval, constraints.num_defval.into()) {
            let stored = CStr::from_ptr(default.adbin).to_string_lossy();
            let is_always = stored.contains(&sign);
            let is_identity = || {
                schema::function(c"identity_by_default", &[REGCLASSOID, TEXTOID])
                    .is_some_and(|function| stored.contains(&format!(":funcid {} ", function.to_u32())))
            };
            for &(list, overriding) in &assignments {
                let entries = PgList::<pg_sys::TargetEntry>::from_pg(list);
                let Some(entry) =
                    entries.iter_ptr().find(|&entry| (*entry).resno == default.adnum && !(*entry).resjunk)
                else {
                    continue;
                };
                if overriding == OverridingKind::OVERRIDING_USER_VALUE
                    && (is_always || is_identity())
                    && is_owner(&relation, default.adnum)
                {
                    (*entry).expr = pg_sys::build_column_default(relation.as_ptr(), default.adnum.into()).cast();
                // A dump made with --inserts does not know that the column is an identity.
                } else if is_always
                    && overriding == OverridingKind::OVERRIDING_NOT_SET
                    && !is_default_in_every_row((*entry).expr.cast())
                    && !process::is_restoring()
                    && is_owner(&relation, default.adnum)
                {
                    let name = pg_sys::get_attname(relation.oid(), default.adnum, false);
                    report::raise(Error::GeneratedAlways(text::decode(CStr::from_ptr(name).to_bytes())));
                }
            }
        }
    }
}

/// Whether the column is the former identity, and has not merely copied its default.
fn is_owner(table: &pgrx::PgRelation, column: i16) -> bool {
    let (mut owner, mut number) = (Oid::INVALID, 0);
    // SAFETY: the relation is open, and each node's tag is checked before it is cast.
    unsafe {
        let call = pg_sys::strip_implicit_coercions(pg_sys::build_column_default(table.as_ptr(), column.into()));
        let arguments = pgrx::is_a(call, NodeTag::T_FuncExpr).then(|| (*call.cast::<pg_sys::FuncExpr>()).args);
        let first = arguments.and_then(|arguments| PgList::<Node>::from_pg(arguments).head());
        let Some(first) = first.filter(|&first| pgrx::is_a(first, NodeTag::T_Const)) else { return false };
        let sequence = Oid::from((*first.cast::<pg_sys::Const>()).constvalue.value() as u32);
        pg_sys::sequenceIsOwned(sequence, pg_sys::DependencyType::DEPENDENCY_AUTO as c_char, &mut owner, &mut number);
        // From PostgreSQL 17, partitions share their parent's identity.
        (owner, number) == (table.oid(), column.into()) || ((*table.rd_rel).relispartition && super::IS_17_OR_LATER)
    }
}
