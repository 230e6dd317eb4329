//! Does the rewriter's work for an identity whose default names idgen. See `columns::defaults`.

use super::call::OF_IDENTITY;
use super::{process, report, schema, text};
use crate::logic::error::Error;
use pgrx::pg_sys::{self, CmdType, Node, NodeTag, Oid, OverridingKind, Query, REGCLASSOID, TEXTOID};
use pgrx::{PgList, PgRelation, pg_guard};
use std::ffi::{CStr, c_char};

/// Enforces GENERATED ALWAYS and OVERRIDING, and lets whoever may write the column draw for it.
#[pg_guard]
pub(super) unsafe extern "C-unwind" fn keep(query: *mut Query) {
    // SAFETY: the parser has locked the relation, and each list holds the nodes that its field is declared with.
    unsafe {
        let query = &*query;
        let tables = PgList::<pg_sys::RangeTblEntry>::from_pg(query.rtable);
        let target = tables.get_ptr(query.resultRelation as usize - 1).map(|target| (*target).relid);
        let Some(table) = target.filter(|&oid| oid != Oid::INVALID).map(|oid| PgRelation::open(oid)) else { return };
        for (column, is_always) in identities(&table) {
            let default = pg_sys::build_column_default(table.as_ptr(), column.into());
            if !is_owner(&table, column, default) {
                continue;
            }
            for (list, overriding) in assignments(query) {
                let entries = PgList::<pg_sys::TargetEntry>::from_pg(list);
                let Some(entry) = entries.iter_ptr().find(|&entry| (*entry).resno == column && !(*entry).resjunk)
                else {
                    continue;
                };
                if overriding == OverridingKind::OVERRIDING_USER_VALUE {
                    (*entry).expr = pg_sys::copyObjectImpl(default.cast()).cast();
                }
                let (drawn, given): (Vec<_>, Vec<_>) = values(&tables, (*entry).expr.cast())
                    .into_iter()
                    .partition(|&value| pg_sys::equal(value.cast(), default.cast()));
                for value in drawn {
                    (*pg_sys::strip_implicit_coercions(value).cast::<pg_sys::FuncExpr>()).inputcollid = OF_IDENTITY;
                }
                // A dump made with --inserts does not know that the column is an identity.
                let is_refused =
                    is_always && overriding == OverridingKind::OVERRIDING_NOT_SET && !process::is_restoring();
                if is_refused && !given.is_empty() {
                    let name = pg_sys::get_attname(table.oid(), column, false);
                    report::raise(Error::GeneratedAlways(text::decode(CStr::from_ptr(name).to_bytes())));
                }
            }
        }
    }
}

/// The columns whose defaults call `idgen.identity_always` or `idgen.identity_by_default`, and whether it is the first.
fn identities(table: &PgRelation) -> Vec<(i16, bool)> {
    // SAFETY: the relation is open, and the trees are copied before the catalog is read.
    let defaults: Vec<_> = unsafe {
        let Some(constraints) = (*table.rd_att).constr.as_ref() else { return Vec::new() };
        let all = (0..constraints.num_defval.into()).map(|index| *constraints.defval.add(index));
        let trees = all.map(|default| (default.adnum, CStr::from_ptr(default.adbin).to_string_lossy()));
        // Their arguments are a regclass and a text. Most tables have no such default, and cost no lookup.
        let may_name_idgen = |tree: &str| tree.contains(":consttype 2205 ") && tree.contains(":consttype 25 ");
        trees.filter(|(_, tree)| may_name_idgen(tree)).map(|(column, tree)| (column, tree.into_owned())).collect()
    };
    let calls = |tree: &str, name| {
        schema::function(name, &[REGCLASSOID, TEXTOID])
            .is_some_and(|function| tree.contains(&format!(":funcid {} ", function.to_u32())))
    };
    let kind = |tree: &str| {
        calls(tree, c"identity_always").then_some(true).or(calls(tree, c"identity_by_default").then_some(false))
    };
    defaults.into_iter().filter_map(|(column, tree)| Some((column, kind(&tree)?))).collect()
}

/// Each list of target entries, with its OVERRIDING clause.
///
/// # Safety
/// The query must be well formed.
unsafe fn assignments(query: &Query) -> Vec<(*mut pg_sys::List, OverridingKind::Type)> {
    // SAFETY: as required.
    unsafe {
        if query.commandType == CmdType::CMD_MERGE {
            let actions = PgList::<pg_sys::MergeAction>::from_pg(query.mergeActionList);
            return actions.iter_ptr().map(|action| ((*action).targetList, (*action).override_)).collect();
        }
        let conflict =
            query.onConflict.as_ref().map(|conflict| (conflict.onConflictSet, OverridingKind::OVERRIDING_NOT_SET));
        [(query.targetList, query.override_)].into_iter().chain(conflict).collect()
    }
}

/// What a column is given in each row. An INSERT of several rows takes it from its VALUES list.
///
/// # Safety
/// `value` must be an expression of the query that has these tables.
unsafe fn values(tables: &PgList<pg_sys::RangeTblEntry>, value: *mut Node) -> Vec<*mut Node> {
    // SAFETY: the node's tag is checked before it is cast.
    unsafe {
        let Some(column) = pgrx::is_a(value, NodeTag::T_Var).then(|| &*value.cast::<pg_sys::Var>()) else {
            return vec![value];
        };
        let rows = PgList::<pg_sys::List>::from_pg(
            (*tables.get_ptr(column.varno as usize - 1).expect("a valid Var")).values_lists,
        );
        let cell = |row| PgList::<Node>::from_pg(row).get_ptr(column.varattno as usize - 1).unwrap_or(value);
        if rows.is_empty() { vec![value] } else { rows.iter_ptr().map(cell).collect() }
    }
}

/// Whether the column is the identity, and has not merely copied its default.
///
/// # Safety
/// `default` must be the column's.
unsafe fn is_owner(table: &PgRelation, column: i16, default: *mut Node) -> bool {
    let (mut owner, mut number) = (Oid::INVALID, 0);
    // SAFETY: the relation is open, and each node's tag is checked before it is cast.
    unsafe {
        let call = pg_sys::strip_implicit_coercions(default);
        let arguments = pgrx::is_a(call, NodeTag::T_FuncExpr).then(|| (*call.cast::<pg_sys::FuncExpr>()).args);
        let first = arguments.and_then(|arguments| PgList::<Node>::from_pg(arguments).head());
        let Some(first) = first.filter(|&first| pgrx::is_a(first, NodeTag::T_Const)) else { return false };
        let sequence = Oid::from((*first.cast::<pg_sys::Const>()).constvalue.value() as u32);
        pg_sys::sequenceIsOwned(sequence, pg_sys::DependencyType::DEPENDENCY_AUTO as c_char, &mut owner, &mut number);
        // From PostgreSQL 17, partitions share their parent's identity.
        (owner, number) == (table.oid(), column.into())
            || super::IS_17_OR_LATER && schema::is_partition_of(table.oid().to_u32(), owner.to_u32())
    }
}
