//! PostgreSQL's own sequences.

use super::{cache, schema, text};
use pgrx::direct_function_call;
use pgrx::pg_sys::{self, ForkNumber, LOCKMODE, Oid};
use std::ffi::{CStr, c_char, c_int};

/// `FormData_pg_sequence_data`, the one row of a sequence.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Row {
    pub last_value: i64,
    /// PostgreSQL makes no use of it in a sequence that is exhausted.
    pub log_cnt: i64,
    pub is_called: bool,
}

/// `FormData_pg_sequence`, which pgrx does not bind.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Options {
    _relation: Oid,
    of_type: Oid,
    pub start: i64,
    pub increment: i64,
    pub max: i64,
    pub min: i64,
    cache: i64,
    pub cycles: bool,
}

impl Options {
    /// The largest value of its type.
    pub fn room(&self) -> i64 {
        schema::room(self.of_type.to_u32()).unwrap_or(i64::MAX)
    }

    /// A MAXVALUE that someone chose. The type's own does not count, since widening a column leaves it behind.
    pub fn limit(&self) -> i64 {
        if self.max == self.room() { i64::MAX } else { self.max }
    }
}

/// What a function needs one of.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    Nextval,
    Currval,
    Setval,
    Select,
}

/// None if it is no sequence. It is then watched for changes.
pub fn options(sequence: u32) -> Option<Options> {
    // SAFETY: the tuple is a pg_sequence row, and is copied before it is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::SEQRELID as c_int, Oid::from(sequence).into())
            .as_mut()?;
        let options = *pg_sys::heap_tuple_get_struct::<Options>(tuple);
        pg_sys::ReleaseSysCache(tuple);
        cache::watch(sequence.into());
        Some(options)
    }
}

/// Without its schema, as PostgreSQL's messages give it.
pub fn name(sequence: u32) -> String {
    // SAFETY: a catalog lookup in a transaction, which gives a C string or null.
    unsafe { pg_sys::get_rel_name(sequence.into()).as_ref().map(|name| text::decode(CStr::from_ptr(name).to_bytes())) }
        .unwrap_or_default()
}

pub fn has(sequence: u32, right: Right) -> bool {
    let any_of = match right {
        Right::Nextval => pg_sys::ACL_USAGE | pg_sys::ACL_UPDATE,
        Right::Currval => pg_sys::ACL_USAGE | pg_sys::ACL_SELECT,
        Right::Setval => pg_sys::ACL_UPDATE,
        Right::Select => pg_sys::ACL_SELECT,
    };
    // SAFETY: catalog lookups in a transaction.
    unsafe {
        pg_sys::pg_class_aclcheck(sequence.into(), pg_sys::GetUserId(), any_of as pg_sys::AclMode)
            == pg_sys::AclResult::ACLCHECK_OK
    }
}

/// The table that a serial's sequence belongs to, and the column's number.
pub fn column(sequence: u32) -> Option<(u32, i16)> {
    let (mut table, mut column) = (Oid::INVALID, 0);
    let kind = pg_sys::DependencyType::DEPENDENCY_AUTO as c_char;
    // SAFETY: a catalog lookup in a transaction.
    unsafe { pg_sys::sequenceIsOwned(sequence.into(), kind, &mut table, &mut column) }
        .then(|| (table.to_u32(), column as i16))
}

/// The sequences of a table's serials and identities.
pub fn owned_by(table: u32) -> Vec<u32> {
    // SAFETY: a catalog lookup in a transaction, which gives a list of OIDs.
    unsafe { pgrx::PgList::<Oid>::from_pg(pg_sys::getOwnedSequences(table.into())) }
        .iter_oid()
        .map(Oid::to_u32)
        .collect()
}

/// Needs no right.
pub fn nextval(sequence: u32) -> i64 {
    unsafe extern "C-unwind" {
        fn nextval_internal(sequence: Oid, needs_right: bool) -> i64;
    }
    // SAFETY: it fails unless the relation is a sequence.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| nextval_internal(sequence.into(), false)) }
}

pub fn lastval() -> i64 {
    // SAFETY: the function takes nothing, and gives a bigint.
    unsafe { direct_function_call(pg_sys::lastval, &[]) }.expect("it is never null")
}

/// As it is stored. None if it is no sequence, or an unlogged one on a standby. No lock is kept.
pub fn read(sequence: u32) -> Option<Row> {
    let lock = pg_sys::AccessShareLock as LOCKMODE;
    // SAFETY: the page is a sequence's, and is read under its lock.
    unsafe {
        let relation = pg_sys::try_relation_open(sequence.into(), lock).as_mut()?;
        let is_there = (*relation.rd_rel).relkind as u8 == pg_sys::RELKIND_SEQUENCE
            && !(is_unlogged(relation) && super::recovery::in_progress());
        let row = is_there.then(|| {
            let buffer = pg_sys::ReadBuffer(relation, 0);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            let row = row_in(pg_sys::BufferGetPage(buffer), 1).read();
            pg_sys::UnlockReleaseBuffer(buffer);
            row
        });
        pg_sys::relation_close(relation, lock);
        row
    }
}

/// In place, as `setval` writes, but `currval` stays as it is. The caller must hold a lock on the sequence.
pub fn write(sequence: u32, row: Row) {
    // SAFETY: the page is a sequence's.
    change_page(sequence, |page| unsafe { set(row_in(page, 1), row) })
}

/// Hides the sequence's row from scans, and shows them a second with at least this `last_value`, which
/// it returns. PostgreSQL's sequence functions go on reading the first, and a new file has only that.
pub fn show_to_scans(sequence: u32, last_value: i64) -> i64 {
    // SAFETY: the page is a sequence's, which has room for a copy of its one small row.
    change_page(sequence, |page| unsafe {
        let mut shown = last_value;
        if pg_sys::PageGetMaxOffsetNumber(page) == 1 {
            let (first, length) = (header_in(page, 1), (*pg_sys::PageGetItemId(page, 1)).lp_len());
            pg_sys::PageAddItemExtended(page, first.cast(), length as usize, 2, pg_sys::PAI_IS_HEAP as c_int);
            (*header_in(page, 2)).t_ctid.ip_posid = 2;
            (*first).t_infomask &= !(pg_sys::HEAP_XMIN_COMMITTED as u16);
            (*first).t_infomask |= pg_sys::HEAP_XMIN_INVALID as u16;
        } else {
            shown = shown.max((*row_in(page, 2)).last_value);
        }
        set(row_in(page, 2), Row { last_value: shown, log_cnt: 0, is_called: true });
        shown
    })
}

fn change_page<R>(sequence: u32, change: impl FnOnce(pg_sys::Page) -> R) -> R {
    // SAFETY: the caller has the sequence locked, and the page is changed under its own lock.
    unsafe {
        let relation = pgrx::PgRelation::open(sequence.into());
        // So that the commit flushes it.
        pg_sys::GetTopTransactionId();
        let buffer = pg_sys::ReadBuffer(relation.as_ptr(), 0);
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as c_int);
        let record = pg_sys::GenericXLogStart(relation.as_ptr());
        let result =
            change(pg_sys::GenericXLogRegisterBuffer(record, buffer, pg_sys::GENERIC_XLOG_FULL_IMAGE as c_int));
        pg_sys::GenericXLogFinish(record);
        pg_sys::UnlockReleaseBuffer(buffer);
        result
    }
}

/// Writes what an unlogged sequence starts from after a crash.
pub fn write_for_crash(sequence: u32, row: Row) {
    // SAFETY: the caller holds a lock. The page is changed, logged and flushed as PostgreSQL does when it makes it.
    unsafe {
        let relation = pgrx::PgRelation::open(sequence.into());
        if is_unlogged(&relation) {
            let (fork, mode) = (ForkNumber::INIT_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
            let buffer = pg_sys::ReadBufferExtended(relation.as_ptr(), fork, 0, mode, std::ptr::null_mut());
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as c_int);
            pg_sys::CritSectionCount += 1;
            set(row_in(pg_sys::BufferGetPage(buffer), 1), row);
            pg_sys::MarkBufferDirty(buffer);
            pg_sys::log_newpage_buffer(buffer, true);
            pg_sys::CritSectionCount -= 1;
            pg_sys::FlushOneBuffer(buffer);
            pg_sys::UnlockReleaseBuffer(buffer);
        }
    }
}

/// Whether this transaction has created it. The caller holds a lock.
pub fn is_new(sequence: u32) -> bool {
    // SAFETY: as required.
    unsafe { pgrx::PgRelation::open(sequence.into()) }.rd_createSubid != 0
}

/// Sees that the sequence has a new file, so that what is written next rolls back, and every session drops
/// the values that it has cached. The caller must have excluded its users.
pub fn renew(sequence: u32) {
    unsafe extern "C-unwind" {
        fn ResetSequence(sequence: Oid);
    }
    // SAFETY: the relation is locked, and resetting it fails unless it is a sequence.
    unsafe {
        let (relation, running) = (pgrx::PgRelation::open(sequence.into()), pg_sys::GetCurrentSubTransactionId());
        #[cfg(feature = "pg15")]
        let renewed_in = relation.rd_newRelfilenodeSubid;
        #[cfg(not(feature = "pg15"))]
        let renewed_in = relation.rd_newRelfilelocatorSubid;
        let is_new = [relation.rd_createSubid, renewed_in].contains(&running);
        if !is_new || options(sequence).is_none_or(|options| options.cache > 1) {
            pg_sys::ffi::pg_guard_ffi_boundary(|| ResetSequence(sequence.into()));
        }
    }
}

fn is_unlogged(relation: &pg_sys::RelationData) -> bool {
    // SAFETY: an open relation has its row.
    unsafe { (*relation.rd_rel).relpersistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED }
}

/// # Safety
/// The page must be a sequence's, and have that row.
unsafe fn header_in(page: pg_sys::Page, number: u16) -> pg_sys::HeapTupleHeader {
    // SAFETY: as required.
    unsafe { pg_sys::PageGetItem(page, pg_sys::PageGetItemId(page, number)).cast() }
}

/// # Safety
/// As for `header_in`.
unsafe fn row_in(page: pg_sys::Page, number: u16) -> *mut Row {
    // SAFETY: as required.
    unsafe { header_in(page, number).byte_add((*header_in(page, number)).t_hoff.into()).cast() }
}

/// # Safety
/// `row` must come from `row_in`. It writes field by field, since the tuple lacks the struct's padding.
unsafe fn set(row: *mut Row, Row { last_value, log_cnt, is_called }: Row) {
    // SAFETY: as required.
    unsafe { ((*row).last_value, (*row).log_cnt, (*row).is_called) = (last_value, log_cnt, is_called) }
}
