//! Runs idgen's own SQL as the catalog's owner, with a fixed `search_path`, and against the latest
//! commit whatever the caller's isolation level. Parameters go in as text; rows come out as JSON.

use super::{Local, schema, text};
use crate::error::Result;
use pgrx::{IntoDatum, pg_sys};
use serde::de::DeserializeOwned;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::fmt::Display;

static PLANS: Local<RefCell<BTreeMap<&'static str, pg_sys::SPIPlanPtr>>> = Local::new(RefCell::new(BTreeMap::new()));
static RUNNING: Local<Cell<bool>> = Local::new(Cell::new(false));

/// For a plain SELECT of one JSON column. It assigns no transaction ID.
pub fn read<T: DeserializeOwned>(sql: &'static str, parameters: &[&dyn Display]) -> Result<Vec<T>> {
    query(sql, parameters, true)
}

/// For a statement that writes or locks, and returns one JSON column.
pub fn write<T: DeserializeOwned>(sql: &'static str, parameters: &[&dyn Display]) -> Result<Vec<T>> {
    query(sql, parameters, false)
}

/// For a statement whose result, if any, is of no interest.
pub fn execute(sql: &'static str, parameters: &[&dyn Display]) -> Result<()> {
    schema::as_owner(|| drop(run(sql, parameters, false)))
}

/// Lets the catalog's triggers tell idgen's writes from manual ones.
pub fn is_running() -> bool {
    RUNNING.get()
}

fn query<T: DeserializeOwned>(sql: &'static str, parameters: &[&dyn Display], read_only: bool) -> Result<Vec<T>> {
    let rows = schema::as_owner(|| run(sql, parameters, read_only))?;
    Ok(rows.iter().map(|row| serde_json::from_str(row).expect("the query matches its row type")).collect())
}

struct Running(bool);

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}

fn run(sql: &'static str, parameters: &[&dyn Display], read_only: bool) -> Vec<String> {
    let _running = Running(RUNNING.replace(true));
    // SAFETY: this follows the SPI protocol, and copies the rows out before SPI_finish frees them.
    // After an error, the abort closes SPI and restores `search_path`.
    unsafe {
        pg_sys::PreventCommandIfParallelMode(c"a lookup in idgen's catalog".as_ptr());
        let level = pg_sys::NewGUCNestLevel();
        super::guc::set_until_restored(c"search_path", c"pg_catalog, pg_temp");
        pg_sys::SPI_connect();
        let mut values: Vec<_> =
            parameters.iter().filter_map(|value| text::encode(&value.to_string()).into_datum()).collect();
        let plan = plan(sql, values.len());
        let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
        let (no_nulls, no_crosscheck) = (std::ptr::null(), std::ptr::null_mut());
        let status = pg_sys::SPI_execute_snapshot(
            plan,
            values.as_mut_ptr(),
            no_nulls,
            snapshot,
            no_crosscheck,
            read_only,
            true,
            0,
        );
        assert!(status > 0, "SPI failed with {status}");
        pg_sys::UnregisterSnapshot(snapshot);

        let table = pg_sys::SPI_tuptable;
        let count = if table.is_null() { 0 } else { pg_sys::SPI_processed as usize };
        let values = (0..count).map(|i| pg_sys::SPI_getvalue(*(*table).vals.add(i), (*table).tupdesc, 1));
        let rows = values
            .filter(|value| !value.is_null())
            .map(|value| text::decode(CStr::from_ptr(value).to_bytes()))
            .collect();
        pg_sys::SPI_finish();
        pg_sys::AtEOXact_GUC(true, level);
        rows
    }
}

/// # Safety
/// SPI must be connected.
unsafe fn plan(sql: &'static str, parameters: usize) -> pg_sys::SPIPlanPtr {
    if let Some(&plan) = PLANS.borrow().get(sql) {
        return plan;
    }
    let source = CString::new(sql).expect("SQL holds no NUL");
    let mut types = vec![pg_sys::TEXTOID; parameters];
    // SAFETY: SPI copies both buffers. A kept plan is replanned when its tables are recreated.
    let plan = unsafe {
        let options = pg_sys::CURSOR_OPT_GENERIC_PLAN as c_int;
        let plan = pg_sys::SPI_prepare_cursor(source.as_ptr(), parameters as c_int, types.as_mut_ptr(), options);
        pg_sys::SPI_keepplan(plan);
        plan
    };
    PLANS.borrow_mut().insert(sql, plan);
    plan
}
