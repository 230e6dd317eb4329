//! Reads PostgreSQL's expression trees.

use super::text;
use crate::logic::columns::shape::Expr;
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use pgrx::{FromDatum, PgList, pg_guard};
use std::ffi::{CStr, CString, c_int, c_void};

/// `stored` must come from a `pg_node_tree` column.
pub fn parse(stored: &str) -> Expr {
    let stored = CString::new(text::encode(stored)).expect("text holds no NUL");
    // SAFETY: the result is a well-formed tree, in the current memory context.
    unsafe { read(pg_sys::stringToNode(stored.as_ptr()).cast()) }
}

/// # Safety
/// `node` must be an expression, or a list of them.
unsafe fn for_each_child(node: *mut Node, mut visit: &mut dyn FnMut(*mut Node)) {
    // SAFETY: the context is the closure, which outlives the walk.
    unsafe { pg_sys::expression_tree_walker(node, Some(call_visitor), (&raw mut visit).cast()) };
}

/// # Safety
/// `visitor` must point at a `&mut dyn FnMut(*mut Node)`.
#[pg_guard]
unsafe extern "C-unwind" fn call_visitor(node: *mut Node, visitor: *mut c_void) -> bool {
    if !node.is_null() {
        // SAFETY: as required.
        unsafe { (*visitor.cast::<&mut dyn FnMut(*mut Node)>())(node) };
    }
    false
}

/// # Safety
/// `node` must be an expression.
unsafe fn read(node: *mut Node) -> Expr {
    // SAFETY: each node's tag is checked before it is cast.
    unsafe {
        let call = |function: Oid, list: *mut pg_sys::List| {
            // Arguments that were passed by name are stored in the order that they were written in.
            let place = |(index, node): &(usize, *mut Node)| match pgrx::is_a(*node, NodeTag::T_NamedArgExpr) {
                true => (*node.cast::<pg_sys::NamedArgExpr>()).argnumber as usize,
                false => *index,
            };
            let mut arguments: Vec<_> = PgList::<Node>::from_pg(list).iter_ptr().enumerate().collect();
            arguments.sort_by_key(place);
            let arguments = arguments.into_iter().map(|(_, argument)| read(argument)).collect();
            match name(function) {
                Some(name) => Expr::Call(name, arguments),
                None => Expr::Other(arguments),
            }
        };
        let mut children = Vec::new();
        match (*node).type_ {
            NodeTag::T_Const => constant(&*node.cast()),
            NodeTag::T_FuncExpr => {
                let function = &*node.cast::<pg_sys::FuncExpr>();
                let is_cast = function.funcformat != pg_sys::CoercionForm::COERCE_EXPLICIT_CALL
                    && function.funcformat != pg_sys::CoercionForm::COERCE_SQL_SYNTAX;
                match call(function.funcid, function.args) {
                    Expr::Call(_, mut arguments) if is_cast => arguments.swap_remove(0),
                    other => other,
                }
            }
            NodeTag::T_OpExpr => call((*node.cast::<pg_sys::OpExpr>()).opfuncid, (*node.cast::<pg_sys::OpExpr>()).args),
            tag => {
                for_each_child(node, &mut |child| children.push(read(child)));
                use NodeTag::*;
                let is_transparent =
                    matches!(tag, T_RelabelType | T_CoerceViaIO | T_CoerceToDomain | T_CollateExpr | T_NamedArgExpr);
                if is_transparent { children.swap_remove(0) } else { Expr::Other(children) }
            }
        }
    }
}

/// # Safety
/// The constant must be well formed.
unsafe fn constant(constant: &pg_sys::Const) -> Expr {
    let value = constant.constvalue;
    match constant.consttype {
        _ if constant.constisnull => Expr::Other(Vec::new()),
        pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID => {
            // SAFETY: each of these types is a varlena.
            Expr::Text(text::decode(&unsafe { Vec::<u8>::from_datum(value, false) }.unwrap_or_default()))
        }
        // SAFETY: a literal that was passed as "any" is a C string.
        pg_sys::UNKNOWNOID => Expr::Text(text::decode(unsafe { CStr::from_ptr(value.cast_mut_ptr()) }.to_bytes())),
        pg_sys::INT8OID => Expr::Integer(value.value() as i64),
        pg_sys::INT4OID | pg_sys::INT2OID => Expr::Integer((value.value() as i32).into()),
        pg_sys::REGCLASSOID => Expr::Integer((value.value() as u32).into()),
        _ => Expr::Other(Vec::new()),
    }
}

/// None for a function that is neither PostgreSQL's nor idgen's.
fn name(function: Oid) -> Option<String> {
    // SAFETY: catalog lookups in a transaction, which give C strings.
    unsafe {
        if pg_sys::get_func_namespace(function) == Oid::from(pg_sys::PG_CATALOG_NAMESPACE) {
            return Some(CStr::from_ptr(pg_sys::get_func_name(function)).to_string_lossy().into());
        }
    }
    let symbol = source(function, pg_sys::Anum_pg_proc_prosrc)?;
    let is_ours = source(function, pg_sys::Anum_pg_proc_probin)? == b"idgen";
    is_ours.then(|| format!("idgen.{}", String::from_utf8_lossy(&symbol).trim_end_matches("_wrapper")))
}

/// A text column of a function's row in `pg_proc`.
pub(super) fn source(function: Oid, column: u32) -> Option<Vec<u8>> {
    let (cache, mut is_null) = (pg_sys::SysCacheIdentifier::PROCOID, false);
    // SAFETY: the value is copied before its tuple is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(cache as c_int, function.into()).as_mut()?;
        let datum = pg_sys::SysCacheGetAttr(cache as c_int, tuple, column as pg_sys::AttrNumber, &mut is_null);
        let source = Vec::<u8>::from_datum(datum, is_null);
        pg_sys::ReleaseSysCache(tuple);
        source
    }
}
