//! Has a query that reads an adopted sequence as a table find its true position there.
//!
//! The plan stays PostgreSQL's, with its checks of rights. Only the row that the scan returns is changed.

use super::local::Local;
use super::stand_ins;
use pgrx::pg_sys::{self, Datum, NodeTag, PlanState, ScanState, TupleTableSlot};
use pgrx::{PgList, pg_guard};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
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
        let is_sequence = |table: *mut pg_sys::RangeTblEntry| (*table).relkind as u8 == pg_sys::RELKIND_SEQUENCE;
        if is_needed
            && PgList::<pg_sys::RangeTblEntry>::from_pg((*(*query).plannedstmt).rtable).iter_ptr().any(is_sequence)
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
            && (*(*(*node.cast::<ScanState>()).ss_currentRelation).rd_rel).relkind as u8 == pg_sys::RELKIND_SEQUENCE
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
    // SAFETY: the scan is kept where PostgreSQL's own is, which ends and restarts it. A sequence has these three columns.
    unsafe {
        let (relation, slot, state) = ((*node).ss_currentRelation, (*node).ss_ScanTupleSlot, (*node).ps.state);
        if (*node).ss_currentScanDesc.is_null() {
            (*node).ss_currentScanDesc = pg_sys::table_beginscan(relation, (*state).es_snapshot, 0, null_mut());
        }
        if !pg_sys::table_scan_getnextslot((*node).ss_currentScanDesc, (*state).es_direction, slot) {
            return null_mut();
        }
        if let Some((last_value, is_called)) = (stand_ins::hooks().position)((*relation).rd_id.to_u32()) {
            let (mut columns, address) = ([1, 2, 3], (*slot).tts_tid);
            let mut values: [Datum; 3] = [last_value.into(), 0i64.into(), is_called.into()];
            let stored = pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut());
            let (columns, values, nulls) = (columns.as_mut_ptr(), values.as_mut_ptr(), &mut [false; 3]);
            let row =
                pg_sys::heap_modify_tuple_by_cols(stored, (*relation).rd_att, 3, columns, values, nulls.as_mut_ptr());
            pg_sys::ExecForceStoreHeapTuple(row, slot, true);
            (*slot).tts_tid = address;
        }
        slot
    }
}
