//! Runs SQL. idgen's own runs as the catalog's owner, with a fixed `search_path`, and against the
//! latest commit whatever the caller's isolation level.

use super::local::Local;
use super::{clock, guc, report, schema, text, xact};
use crate::logic::error::{Error, Result};
use crate::logic::name::Name;
use crate::logic::time::UnixTime;
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{FromDatum, IntoDatum};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int};
use uuid::Uuid;

type Plans = HashMap<&'static str, pg_sys::SPIPlanPtr, foldhash::fast::FixedState>;

static PLANS: Local<RefCell<Plans>> =
    Local::new(RefCell::new(Plans::with_hasher(foldhash::fast::FixedState::with_seed(0))));
static RUNNING: Local<Cell<bool>> = Local::new(Cell::new(false));

/// For a plain SELECT. It assigns no transaction ID.
pub fn read<T>(sql: &'static str, parameters: &[&dyn Parameter], map: impl Fn(&mut Row) -> T) -> Result<Vec<T>> {
    schema::as_owner(|| run(sql, parameters, true, map))
}

/// For a statement that writes or locks, and returns rows.
pub fn write<T>(sql: &'static str, parameters: &[&dyn Parameter], map: impl Fn(&mut Row) -> T) -> Result<Vec<T>> {
    schema::as_owner(|| past_concurrent_changes(|| run(sql, parameters, false, &map)))
}

/// A write that meets a row changed since its snapshot goes on under READ COMMITTED. At the other
/// levels it fails, so it is tried again under a new one.
fn past_concurrent_changes<R>(write: impl Fn() -> R) -> R {
    const SERIALIZATION_FAILURE: &str = "40001";
    /// A conflict that SERIALIZABLE finds has the same code, and does not go away.
    const MOST_TRIES: usize = 100;
    // SAFETY: reads a global.
    if unsafe { pg_sys::XactIsoLevel } >= pg_sys::XACT_REPEATABLE_READ as c_int {
        for _ in 1..MOST_TRIES {
            match xact::try_savepoint(|| Ok(write())) {
                Ok(result) => return result,
                Err(failure) if failure.sqlstate == SERIALIZATION_FAILURE => continue,
                Err(failure) => report::raise(Error::Relayed(failure)),
            }
        }
    }
    write()
}

/// For a statement whose result, if any, is of no interest.
pub fn execute(sql: &'static str, parameters: &[&dyn Parameter]) -> Result<()> {
    write(sql, parameters, |_| ()).map(drop)
}

/// For a plain SELECT of one value.
pub fn value<T: Column>(sql: &'static str, parameters: &[&dyn Parameter]) -> Result<T> {
    Ok(read(sql, parameters, Row::get)?.pop().expect("the query gives one row"))
}

/// Runs DDL on a user's object as `owner`, restricted as maintenance is, so that no code of theirs
/// gains the caller's rights. The text means the same whatever the session has set.
pub fn command(owner: u32, sql: &str) {
    let sql = CString::new(text::encode(sql)).expect("SQL holds no NUL");
    // SAFETY: this follows the SPI protocol. After an error, the abort closes SPI.
    schema::as_user(owner, pg_sys::SECURITY_RESTRICTED_OPERATION, || unsafe {
        let level = connect();
        assert!(pg_sys::SPI_execute(sql.as_ptr(), false, 0) > 0);
        finish(level);
    })
}

/// Shows `each` every row of a query over a user's relation. It runs as that one's owner, as
/// maintenance does, so no code of the owner's gains the caller's rights, and no policy hides a row.
pub fn scan(relation: u32, sql: &str, mut each: impl FnMut(&mut Row)) {
    const ROWS_IN_A_FETCH: std::ffi::c_long = 10_000;
    let Some(owner) = schema::owner(relation) else { return };
    let sql = CString::new(text::encode(sql)).expect("SQL holds no NUL");
    // SAFETY: this follows the SPI protocol. A read-only cursor uses the active snapshot.
    schema::as_user(owner, pg_sys::SECURITY_RESTRICTED_OPERATION | pg_sys::SECURITY_NOFORCE_RLS, || unsafe {
        let level = connect();
        pg_sys::CommandCounterIncrement();
        let plan = pg_sys::SPI_prepare(sql.as_ptr(), 0, std::ptr::null_mut());
        pg_sys::PushActiveSnapshot(pg_sys::GetLatestSnapshot());
        let cursor = pg_sys::SPI_cursor_open(std::ptr::null(), plan, std::ptr::null_mut(), std::ptr::null(), true);
        pg_sys::PopActiveSnapshot();
        loop {
            pg_sys::SPI_cursor_fetch(cursor, true, ROWS_IN_A_FETCH);
            let (table, count) = (pg_sys::SPI_tuptable, pg_sys::SPI_processed);
            super::xact::with_scratch_memory(|| rows().for_each(|mut row| each(&mut row)));
            pg_sys::SPI_freetuptable(table);
            if count == 0 {
                break;
            }
        }
        pg_sys::SPI_cursor_close(cursor);
        finish(level);
    })
}

/// Lets the catalog's triggers tell idgen's writes from others.
pub fn is_running() -> bool {
    RUNNING.get()
}

pub trait Parameter {
    fn to_datum(&self) -> (Oid, Option<Datum>);
}

pub trait Column: Sized {
    /// # Safety
    /// `datum` must be a live value of the type `oid`.
    unsafe fn from_datum(oid: Oid, datum: Option<Datum>) -> Self;
}

/// Gives its columns from left to right.
pub struct Row {
    tuple: pg_sys::HeapTuple,
    columns: pg_sys::TupleDesc,
    taken: c_int,
}

impl Row {
    pub fn get<T: Column>(&mut self) -> T {
        self.taken += 1;
        let mut is_null = false;
        // SAFETY: SPI holds the tuple, and gives a missing column no type, which `from_datum` refuses.
        unsafe {
            let datum = pg_sys::SPI_getbinval(self.tuple, self.columns, self.taken, &mut is_null);
            T::from_datum(pg_sys::SPI_gettypeid(self.columns, self.taken), (!is_null).then_some(datum))
        }
    }
}

/// Ties a Rust type to an SQL type, through the type that pgrx converts.
macro_rules! convert {
    ($rust:ty, $oid:ident, $pgrx:ty, $to:expr, $from:expr) => {
        impl Parameter for $rust {
            fn to_datum(&self) -> (Oid, Option<Datum>) {
                let to: fn(&$rust) -> $pgrx = $to;
                (pg_sys::$oid, to(self).into_datum())
            }
        }

        impl Parameter for Option<$rust> {
            fn to_datum(&self) -> (Oid, Option<Datum>) {
                self.as_ref().map_or((pg_sys::$oid, None), Parameter::to_datum)
            }
        }

        impl Column for Option<$rust> {
            unsafe fn from_datum(oid: Oid, datum: Option<Datum>) -> Self {
                assert_eq!(oid, pg_sys::$oid);
                // SAFETY: the type was just checked.
                unsafe { <$pgrx as FromDatum>::from_datum(datum?, false) }.map($from)
            }
        }

        impl Column for $rust {
            unsafe fn from_datum(oid: Oid, datum: Option<Datum>) -> Self {
                // SAFETY: as for the trait.
                unsafe { <Option<$rust> as Column>::from_datum(oid, datum) }.expect("the column is not null")
            }
        }
    };
}

convert!(bool, BOOLOID, bool, |&value| value, |value| value);
convert!(i64, INT8OID, i64, |&value| value, |value| value);
convert!(u32, INT4OID, i32, |&value| value as i32, |value| value as u32);
convert!(Vec<u32>, INT4ARRAYOID, Vec<i32>, |all| all.iter().map(|&one| one as i32).collect(), |all| all
    .into_iter()
    .map(|one| one as u32)
    .collect());
convert!(Vec<u8>, BYTEAOID, Vec<u8>, Vec::clone, |bytes| bytes);
convert!(String, TEXTOID, Vec<u8>, |string| text::encode(string), |bytes| text::decode(&bytes));
convert!(Uuid, UUIDOID, pgrx::Uuid, |id| pgrx::Uuid::from_bytes(id.into_bytes()), |id| Uuid::from_bytes(
    *id.as_bytes()
));
convert!(UnixTime, TIMESTAMPTZOID, i64, |&time| clock::to_microseconds(time), clock::from_timestamptz);

impl Parameter for &str {
    fn to_datum(&self) -> (Oid, Option<Datum>) {
        (pg_sys::TEXTOID, text::encode(self).into_datum())
    }
}

impl Parameter for Name {
    fn to_datum(&self) -> (Oid, Option<Datum>) {
        self.as_str().to_datum()
    }
}

struct Running(bool);

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}

fn run<T>(sql: &'static str, parameters: &[&dyn Parameter], read_only: bool, map: impl Fn(&mut Row) -> T) -> Vec<T> {
    let _running = Running(RUNNING.replace(true));
    // SAFETY: this follows the SPI protocol, and `map` copies the rows out before SPI_finish frees
    // them. After an error, the abort closes SPI and restores `search_path`.
    unsafe {
        let level = connect();
        let (mut types, datums): (Vec<_>, Vec<_>) = parameters.iter().map(|value| value.to_datum()).unzip();
        let nulls: Vec<_> = datums.iter().map(|datum| if datum.is_some() { b' ' } else { b'n' } as c_char).collect();
        let mut values: Vec<_> = datums.into_iter().map(|datum| datum.unwrap_or(Datum::null())).collect();
        let plan = plan(sql, &mut types);
        let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
        let no_crosscheck = std::ptr::null_mut();
        let status = pg_sys::SPI_execute_snapshot(
            plan,
            values.as_mut_ptr(),
            nulls.as_ptr(),
            snapshot,
            no_crosscheck,
            read_only,
            true,
            0,
        );
        assert!(status > 0, "SPI failed with {status}");
        pg_sys::UnregisterSnapshot(snapshot);

        let rows = rows().map(|mut row| map(&mut row)).collect();
        finish(level);
        rows
    }
}

/// # Safety
/// `finish` must follow, unless an error does.
unsafe fn connect() -> c_int {
    unsafe extern "C" {
        static jit_enabled: bool;
    }
    // SAFETY: as required.
    unsafe {
        pg_sys::PreventCommandIfParallelMode(c"a lookup in idgen's catalog".as_ptr());
        let level = pg_sys::NewGUCNestLevel();
        guc::set_until_restored(c"search_path", c"pg_catalog, pg_temp");
        // With a large catalog, compiling a query would take a hundred times as long as running it.
        let unwanted = [
            (jit_enabled, c"jit", c"off"),
            (pg_sys::quote_all_identifiers, c"quote_all_identifiers", c"off"),
            (!pg_sys::standard_conforming_strings, c"standard_conforming_strings", c"on"),
            (pg_sys::extra_float_digits < 1, c"extra_float_digits", c"1"),
        ];
        for (_, name, value) in unwanted.into_iter().filter(|&(differs, ..)| differs) {
            guc::set_until_restored(name, value);
        }
        pg_sys::SPI_connect();
        level
    }
}

/// # Safety
/// `level` must come from `connect`.
unsafe fn finish(level: c_int) {
    // SAFETY: as required.
    unsafe {
        pg_sys::SPI_finish();
        pg_sys::AtEOXact_GUC(false, level);
    }
}

/// # Safety
/// They must be read before SPI frees its last result.
unsafe fn rows() -> impl Iterator<Item = Row> {
    // SAFETY: the table has as many rows as were processed.
    unsafe {
        let table = pg_sys::SPI_tuptable;
        let count = if table.is_null() { 0 } else { pg_sys::SPI_processed as usize };
        (0..count).map(move |i| Row { tuple: *(*table).vals.add(i), columns: (*table).tupdesc, taken: 0 })
    }
}

/// # Safety
/// SPI must be connected, and one text must always come with the same types.
unsafe fn plan(sql: &'static str, types: &mut [Oid]) -> pg_sys::SPIPlanPtr {
    if let Some(&plan) = PLANS.borrow().get(sql) {
        return plan;
    }
    let source = CString::new(sql).expect("SQL holds no NUL");
    // SAFETY: SPI copies both buffers. A kept plan is replanned when its tables are recreated.
    let plan = unsafe {
        let options = pg_sys::CURSOR_OPT_GENERIC_PLAN as c_int;
        let plan = pg_sys::SPI_prepare_cursor(source.as_ptr(), types.len() as c_int, types.as_mut_ptr(), options);
        pg_sys::SPI_keepplan(plan);
        plan
    };
    PLANS.borrow_mut().insert(sql, plan);
    plan
}
