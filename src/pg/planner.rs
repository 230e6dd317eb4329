//! Has a query draw through the stand-ins where simplifying it would not: for an identity, and for
//! Citus, which evaluates some calls itself.
//!
//! The hook's own frames own nothing, so an error in planning may jump over them.

use super::local::Local;
use super::{always, stand_ins};
use pgrx::pg_sys::{self, Node, NodeTag, Query};
use pgrx::{PgList, pg_guard};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

type Walker = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> bool;
type Mutator = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> *mut Node;
unsafe extern "C-unwind" {
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_walker_impl")]
    fn query_tree_walker(query: *mut Query, walker: Walker, context: *mut c_void, flags: c_int) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_walker_impl")]
    fn expression_tree_walker(node: *mut Node, walker: Walker, context: *mut c_void) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_mutator_impl")]
    fn query_tree_mutator(query: *mut Query, mutator: Mutator, context: *mut c_void, flags: c_int) -> *mut Query;
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_mutator_impl")]
    fn expression_tree_mutator(node: *mut Node, mutator: Mutator, context: *mut c_void) -> *mut Node;
}

static NEXT: Local<Cell<pg_sys::planner_hook_type>> = Local::new(Cell::new(None));
static IS_ONLY_SHOWN: Local<Cell<bool>> = Local::new(Cell::new(false));

pub(super) fn install() {
    // SAFETY: this is when the hook may be set.
    unsafe {
        NEXT.set(pg_sys::planner_hook);
        pg_sys::planner_hook = Some(plan);
    }
}

/// Whether the query that is being planned will never run, so that EXPLAIN can show it as it was written.
pub(super) fn is_only_shown() -> bool {
    IS_ONLY_SHOWN.get()
}

unsafe extern "C-unwind" fn plan(
    mut query: *mut Query,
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
    // SAFETY: the planner may change its input. The rest passes the call on.
    unsafe {
        let is_needed = stand_ins::arm();
        let outer = IS_ONLY_SHOWN.replace(is_needed && explained_text() == Some(text));
        let mut has_identity = false;
        if is_needed {
            visit(query.cast(), (&raw mut has_identity).cast());
        }
        if has_identity && !is_only_shown() {
            query = replace_identities(query.cast(), null_mut()).cast();
        }
        let planned = NEXT.get().unwrap_or(standard_planner)(query, text, options, parameters);
        IS_ONLY_SHOWN.set(outer);
        planned
    }
}

/// The text of the running statement, if that is an EXPLAIN that runs nothing.
pub(super) fn explained_text() -> Option<*const c_char> {
    // SAFETY: a running portal holds planned statements, and each node's tag is checked before it is cast.
    unsafe {
        let portal = pg_sys::ActivePortal.as_ref()?;
        let statement = (*PgList::<pg_sys::PlannedStmt>::from_pg(portal.stmts).head()?).utilityStmt;
        let explain =
            pgrx::is_a(statement, NodeTag::T_ExplainStmt).then(|| &*statement.cast::<pg_sys::ExplainStmt>())?;
        let options = PgList::<pg_sys::DefElem>::from_pg(explain.options);
        let may_run = options.iter_ptr().any(|option| CStr::from_ptr((*option).defname) == c"analyze");
        (!may_run).then_some(portal.sourceText)
    }
}

/// A tree walker, whose context says whether it has met an identity. It owns nothing, which spares each node a guard.
unsafe extern "C-unwind" fn visit(node: *mut Node, has_identity: *mut c_void) -> bool {
    #[pg_guard]
    unsafe extern "C-unwind" fn swap(call: *mut pg_sys::FuncExpr) {
        // SAFETY: a stand-in has the signature of its original.
        unsafe { (*call).funcid = stand_ins::find(&*call).unwrap_or((*call).funcid) }
    }
    // SAFETY: each node's tag is checked before it is cast.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            None | Some(NodeTag::T_Var | NodeTag::T_Const | NodeTag::T_Param) => return false,
            Some(NodeTag::T_Query) => {
                if (*node.cast::<Query>()).resultRelation > 0 {
                    always::keep(node.cast());
                }
                return query_tree_walker(node.cast(), visit, has_identity, 0);
            }
            Some(NodeTag::T_NextValueExpr) => *has_identity.cast() = true,
            Some(NodeTag::T_FuncExpr)
                if stand_ins::has_one((*node.cast::<pg_sys::FuncExpr>()).funcid) && !is_only_shown() =>
            {
                swap(node.cast())
            }
            _ => {}
        }
        expression_tree_walker(node, visit, has_identity)
    }
}

/// A tree mutator. The rewriter has already enforced GENERATED ALWAYS and OVERRIDING.
unsafe extern "C-unwind" fn replace_identities(node: *mut Node, context: *mut c_void) -> *mut Node {
    #[pg_guard]
    unsafe extern "C-unwind" fn replace(node: *mut Node) -> *mut Node {
        // SAFETY: the caller has checked its tag.
        stand_ins::for_identity(unsafe { &*node.cast() }).unwrap_or(node)
    }
    // SAFETY: each node's tag is checked before it is cast.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            None | Some(NodeTag::T_Var | NodeTag::T_Const | NodeTag::T_Param) => node,
            Some(NodeTag::T_Query) => query_tree_mutator(node.cast(), replace_identities, context, 0).cast(),
            Some(NodeTag::T_NextValueExpr) => replace(node),
            _ => expression_tree_mutator(node, replace_identities, context),
        }
    }
}
