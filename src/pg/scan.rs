//! Has a query that reads an adopted sequence as a table find its true position there. See
//! `columns::dumps` for the one other row that can read otherwise.
//!
//! The plan stays PostgreSQL's, with its checks of rights. Only the row that the scan returns is changed.

use super::local::Local;
use super::{process, schema, stand_ins};
use pgrx::pg_sys::{self, Datum, NodeTag, Oid, PlanState, ScanState, TupleTableSlot};
use pgrx::{PgList, pg_guard};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

static NEXT: Local<Cell<pg_sys::ExecutorStart_hook_type>> = Local::new(Cell::new(None));

pub(super) fn install() {
    // SAFETY: this is when the hook may be set.
    unsafe {
        NEXT.set(pg_sys::ExecutorStart_hook);
        pg_sys::ExecutorStart_hook = Some(start);
    }
}

/// It owns nothing, so an error may jump over it.
unsafe extern "C-unwind" fn start(query: *mut pg_sys::QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorStart(query: *mut pg_sys::QueryDesc, flags: c_int);
    }
    // A cached plan's constraints are prepared anew each time.
    let is_needed = stand_ins::arm();
    // SAFETY: passes the call on. The list holds range table entries.
    unsafe {
        NEXT.get().unwrap_or(standard_ExecutorStart)(query, flags);
        let is_ours = |table: *mut pg_sys::RangeTblEntry| is_changed((*table).relid, (*table).relkind);
        if is_needed && PgList::<pg_sys::RangeTblEntry>::from_pg((*(*query).plannedstmt).rtable).iter_ptr().any(is_ours)
        {
            take_over_scans((*query).planstate, null_mut());
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn take_over_scans(node: *mut PlanState, context: *mut c_void) -> bool {
    // SAFETY: the node's tag is checked before it is cast, and a scan keeps its relation open.
    unsafe {
        if pgrx::is_a(node.cast(), NodeTag::T_SeqScanState)
            && let table = &*(*node.cast::<ScanState>()).ss_currentRelation
            && is_changed(table.rd_id, (*table.rd_rel).relkind)
        {
            pg_sys::ExecSetExecProcNode(node, Some(run_scan));
        }
        pg_sys::planstate_tree_walker(node, Some(take_over_scans), context)
    }
}

/// The same holds here.
unsafe extern "C-unwind" fn run_scan(node: *mut PlanState) -> *mut TupleTableSlot {
    unsafe extern "C-unwind" {
        fn ExecScan(
            node: *mut ScanState,
            next: pg_sys::ExecScanAccessMtd,
            recheck: pg_sys::ExecScanRecheckMtd,
        ) -> *mut TupleTableSlot;
    }
    extern "C-unwind" fn recheck(_: *mut ScanState, _: *mut TupleTableSlot) -> bool {
        true
    }
    // SAFETY: only a scan's node is given this function.
    unsafe { ExecScan(node.cast(), Some(next_row), Some(recheck)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn next_row(node: *mut ScanState) -> *mut TupleTableSlot {
    // SAFETY: the scan is kept where PostgreSQL's own is, which ends and restarts it.
    unsafe {
        let (relation, slot, state) = ((*node).ss_currentRelation, (*node).ss_ScanTupleSlot, (*node).ps.state);
        if (*node).ss_currentScanDesc.is_null() {
            (*node).ss_currentScanDesc = pg_sys::table_beginscan(relation, (*state).es_snapshot, 0, null_mut());
        }
        if !pg_sys::table_scan_getnextslot((*node).ss_currentScanDesc, (*state).es_direction, slot) {
            return null_mut();
        }
        let stored = pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut());
        let (mut columns, (mut values, mut nulls)): (Vec<_>, (Vec<_>, Vec<_>)) = changes((*relation).rd_id, stored)
            .into_iter()
            .map(|(column, value)| (column as c_int, (value.unwrap_or(Datum::null()), value.is_none())))
            .unzip();
        if !columns.is_empty() {
            let (count, address) = (columns.len() as c_int, (*slot).tts_tid);
            let (columns, values, nulls) = (columns.as_mut_ptr(), values.as_mut_ptr(), nulls.as_mut_ptr());
            let row = pg_sys::heap_modify_tuple_by_cols(stored, (*relation).rd_att, count, columns, values, nulls);
            pg_sys::ExecForceStoreHeapTuple(row, slot, true);
            (*slot).tts_tid = address;
        }
        slot
    }
}

/// The columns that are to read otherwise, by their numbers.
///
/// # Safety
/// `row` must be one of the relation, which must be a sequence or `pg_extension`.
unsafe fn changes(relation: Oid, row: pg_sys::HeapTuple) -> Vec<(u32, Option<Datum>)> {
    if relation != pg_sys::ExtensionRelationId {
        let Some((last_value, is_called)) = (stand_ins::hooks().position)(relation.to_u32()) else { return Vec::new() };
        return vec![(1, Some(last_value.into())), (2, Some(0i64.into())), (3, Some(is_called.into()))];
    }
    // SAFETY: as required. The row begins with its OID.
    let is_ours = schema::extension() == Some(unsafe { *pg_sys::heap_tuple_get_struct::<Oid>(row) });
    if is_ours && (stand_ins::hooks().hides_tables)() {
        return vec![(pg_sys::Anum_pg_extension_extconfig, None), (pg_sys::Anum_pg_extension_extcondition, None)];
    }
    Vec::new()
}

fn is_changed(relation: Oid, kind: c_char) -> bool {
    kind as u8 == pg_sys::RELKIND_SEQUENCE || relation == pg_sys::ExtensionRelationId && process::is_dumping()
}
