//! Tables whose rows move in place, outside any transaction: a text key, then `bigint` columns.
//!
//! Invariant: once `overwrite` or `insert_frozen` returns, no rollback takes the change back, and a
//! crash keeps it if the WAL is flushed to the returned position. Every lock here ends with the
//! value that holds it, not with the transaction, so no open transaction holds up another's grant.
//! No read here takes a predicate lock, so none makes a SERIALIZABLE transaction fail.

use super::{author, schema, text, wal};
use crate::logic::error::{Error, Result};
use crate::logic::time::Lsn;
use pgrx::pg_sys::{self, Datum, HeapTuple, LOCKMODE, Oid, TransactionId};
use pgrx::{IntoDatum, PgList, PgTupleDesc, pg_guard};
use std::ffi::{CStr, c_int, c_void};

/// `InplaceUpdateTupleLock`, which pgrx does not bind.
const TUPLE_LOCK: LOCKMODE = pg_sys::ExclusiveLock as LOCKMODE;

/// A scan that has stopped at a row.
struct Found {
    scan: pg_sys::SysScanDesc,
    tuple: HeapTuple,
    buffer: pg_sys::Buffer,
}

pub struct Table {
    name: &'static CStr,
    relation: pg_sys::Relation,
    index: Oid,
    lock: LOCKMODE,
}

impl Table {
    /// Works on a standby.
    pub fn read(name: &'static CStr) -> Result<Table> {
        Table::open(name, pg_sys::AccessShareLock as LOCKMODE)
    }

    pub fn write(name: &'static CStr) -> Result<Table> {
        Table::open(name, pg_sys::RowExclusiveLock as LOCKMODE)
    }

    fn open(name: &'static CStr, lock: LOCKMODE) -> Result<Table> {
        loop {
            let Some(oid) = schema::relation(schema::IDGEN, name) else {
                return Err(schema::segments().err().unwrap_or(Error::NeedsUpdate));
            };
            // SAFETY: the result is null if the table was dropped while we waited for the lock.
            let relation = unsafe { pg_sys::try_table_open(oid, lock) };
            if !relation.is_null() {
                // SAFETY: the relation is open.
                return Ok(Table { name, relation, index: unsafe { key_index(relation) }, lock });
            }
        }
    }

    pub fn oid(&self) -> u32 {
        // SAFETY: the relation is open.
        unsafe { (*self.relation).rd_id }.to_u32()
    }

    pub fn width(&self) -> usize {
        // SAFETY: the relation is open.
        unsafe { (*(*self.relation).rd_att).natts as usize }
    }

    /// This transaction has created it.
    pub fn is_new(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*self.relation).rd_createSubid != 0 }
    }

    pub fn has_other_writers(&self) -> bool {
        let (oid, lock) = (self.oid().into(), pg_sys::ShareLock as LOCKMODE);
        // SAFETY: locks by OID, and gives back only what it got.
        unsafe { pg_sys::ConditionalLockRelationOid(oid, lock).then(|| pg_sys::UnlockRelationOid(oid, lock)).is_none() }
    }

    /// A move would go with the table's new file if the transaction that made it rolled back. That
    /// is fine only if `idgen.segments`, and so every tag, would go too.
    pub fn check_not_rewritten(&self) -> Result<()> {
        // SAFETY: the relation is open.
        let relation = unsafe { &*self.relation };
        #[cfg(feature = "pg15")]
        let is_rewritten = relation.rd_firstRelfilenodeSubid != 0;
        #[cfg(not(feature = "pg15"))]
        let is_rewritten = relation.rd_firstRelfilelocatorSubid != 0;
        if is_rewritten || self.is_new() && !Table::read(c"segments")?.is_new() {
            return Err(Error::Rewritten(self.name.to_str().expect("a fixed name")));
        }
        Ok(())
    }

    /// The last `N` columns of the latest committed row, whatever the isolation level.
    pub fn find<const N: usize>(&self, key: &str) -> Option<[i64; N]> {
        // SAFETY: the tuple belongs to this relation, and its page is locked so that it is not half moved.
        unsafe {
            let found = self.first(&mut [equal_to(key)])?;
            pg_sys::LockBuffer(found.buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            let row = self.integers(found.tuple);
            pg_sys::LockBuffer(found.buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
            pg_sys::systable_endscan(found.scan);
            Some(row)
        }
    }

    /// Whether any key lies strictly between the two, by the index whatever the statistics say.
    pub fn has_between(&self, low: &str, high: &str) -> bool {
        let mut keys = [
            scan_key(low, pg_sys::BTGreaterStrategyNumber, pg_sys::F_TEXT_GT),
            scan_key(high, pg_sys::BTLessStrategyNumber, pg_sys::F_TEXT_LT),
        ];
        // SAFETY: both keys are for the first column.
        unsafe { self.first(&mut keys).map(|found| pg_sys::systable_endscan(found.scan)).is_some() }
    }

    /// Waits for any transaction that has deleted or locked the row, and holds nothing meanwhile.
    pub fn lock<const N: usize>(self, key: &str) -> Option<(LockedRow<N>, [i64; N])> {
        let key = equal_to(key);
        // SAFETY: the tuple lock is taken a second time, which never waits, so that it outlives the cancel.
        unsafe {
            let found = self.begin(&key)?;
            let (mut address, row) = ((*found.tuple).t_self, self.integers(found.tuple));
            pg_sys::LockTuple(self.relation, &mut address, TUPLE_LOCK);
            pg_sys::heap_inplace_unlock(self.relation, found.tuple, found.buffer);
            pg_sys::systable_endscan(found.scan);
            Some((LockedRow { table: self, key, address }, row))
        }
    }

    /// The same in the table `name`, for a row that starts out as `blank`.
    pub fn lock_or_insert<const N: usize>(
        name: &'static CStr,
        key: &str,
        blank: [i64; N],
    ) -> Result<(LockedRow<N>, [i64; N])> {
        loop {
            match Table::write(name)?.lock(key) {
                Some(locked) => return Ok(locked),
                None => Table::write(name)?.insert_frozen(key, blank),
            }
        }
    }

    /// Adds a row that belongs to no transaction, unless there is one with this key.
    pub fn insert_frozen<const N: usize>(&self, key: &str, row: [i64; N]) {
        let mut values: Vec<Datum> = text::encode(key).into_datum().into_iter().chain(row.map(Datum::from)).collect();
        // SAFETY: the columns are checked against the values, and the row that is kept is the new one.
        unsafe {
            assert_eq!(self.columns::<N>().len(), N + 1);
            let (class, oid) = (pg_sys::RelationRelationId, (*self.relation).rd_id);
            pg_sys::LockDatabaseObject(class, oid, 0, pg_sys::ExclusiveLock as LOCKMODE);
            if self.find::<N>(key).is_none() {
                let mut nulls = vec![false; N + 1];
                let tuple = pg_sys::heap_form_tuple((*self.relation).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
                // Kept last, so that a crash cannot leave a visible row that the index lacks.
                pg_sys::CatalogTupleInsert(self.relation, tuple);
                self.keep((*tuple).t_self, author::choose(self.relation));
            }
            pg_sys::UnlockDatabaseObject(class, oid, 0, pg_sys::ExclusiveLock as LOCKMODE);
        }
    }

    /// An ordinary update of a `bytea` column, in a row that this transaction has inserted.
    pub fn set_bytes(&self, key: &str, mut column: c_int, bytes: &[u8]) {
        let (mut value, mut is_null) = (bytes.into_datum().expect("not null"), false);
        // SAFETY: the tuple belongs to this relation, whose indexes are plain ones.
        unsafe {
            pg_sys::CommandCounterIncrement();
            let found = self.first(&mut [equal_to(key)]).expect("it was just inserted");
            let row = pg_sys::heap_modify_tuple_by_cols(
                found.tuple,
                (*self.relation).rd_att,
                1,
                &raw mut column,
                &raw mut value,
                &raw mut is_null,
            );
            pg_sys::CatalogTupleUpdate(self.relation, &mut (*row).t_self, row);
            pg_sys::systable_endscan(found.scan);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Takes a row out of this transaction.
    ///
    /// # Safety
    /// This transaction must have just inserted the row.
    unsafe fn keep(&self, address: pg_sys::ItemPointerData, author: Option<TransactionId>) {
        let (block, offset) = pgrx::itemptr::item_pointer_get_both(address);
        // SAFETY: the page is changed under its lock, and the setting has an entry for each kind of record.
        unsafe {
            // The check of a generic record does not mask a table's hint bits, which replay lacks.
            // It passes over a page that is restored whole.
            let is_checked = *pg_sys::wal_consistency_checking.add(pg_sys::RmgrIds::RM_GENERIC_ID as usize);
            let flags = if is_checked { pg_sys::GENERIC_XLOG_FULL_IMAGE as c_int } else { 0 };
            let buffer = pg_sys::ReadBuffer(self.relation, block);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as c_int);
            let record = pg_sys::GenericXLogStart(self.relation);
            let page = pg_sys::GenericXLogRegisterBuffer(record, buffer, flags);
            let header: pg_sys::HeapTupleHeader = pg_sys::PageGetItem(page, pg_sys::PageGetItemId(page, offset)).cast();
            match author {
                Some(author) => (*header).t_choice.t_heap.t_xmin = author,
                None => (*header).t_infomask |= pg_sys::HEAP_XMIN_FROZEN as u16,
            }
            pg_sys::GenericXLogFinish(record);
            pg_sys::UnlockReleaseBuffer(buffer);
        }
    }

    /// The first match that the latest commit, or this transaction, has left.
    ///
    /// A scan under an MVCC snapshot takes predicate locks. So this one is shown every version of a
    /// row, and applies the snapshot itself.
    ///
    /// # Safety
    /// The keys must be for the first column, and the caller must end the scan.
    unsafe fn first(&self, keys: &mut [pg_sys::ScanKeyData]) -> Option<Found> {
        // SAFETY: the relation is open, and its scans keep the current row's buffer pinned in their slot.
        unsafe {
            let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetCatalogSnapshot((*self.relation).rd_id));
            let scan = pg_sys::systable_beginscan(
                self.relation,
                self.index,
                self.index != Oid::INVALID,
                &raw mut pg_sys::SnapshotAnyData,
                keys.len() as c_int,
                keys.as_mut_ptr(),
            );
            // So that the end of the scan unregisters it.
            (*scan).snapshot = snapshot;
            loop {
                let tuple = pg_sys::systable_getnext(scan);
                if tuple.is_null() {
                    pg_sys::systable_endscan(scan);
                    return None;
                }
                let buffer = (*(*scan).slot.cast::<pg_sys::BufferHeapTupleTableSlot>()).buffer;
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
                let is_visible = pg_sys::HeapTupleSatisfiesVisibility(tuple, snapshot, buffer);
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
                if is_visible {
                    return Some(Found { scan, tuple, buffer });
                }
            }
        }
    }

    /// In place of `systable_inplace_update_begin`, whose scan takes predicate locks.
    ///
    /// # Safety
    /// The caller must unlock the row and its buffer, with or without an update, and end the scan.
    unsafe fn begin(&self, key: &pg_sys::ScanKeyData) -> Option<Found> {
        #[pg_guard]
        unsafe extern "C-unwind" fn end_scan(scan: *mut c_void) {
            // SAFETY: it is the scan that is passed below.
            unsafe { pg_sys::systable_endscan(scan.cast()) }
        }
        // SAFETY: the key is for the first column. A lock that fails has ended the scan, and waited for its cause.
        unsafe {
            pg_sys::PreventCommandIfParallelMode(c"a change to idgen's catalog".as_ptr());
            loop {
                pgrx::check_for_interrupts!();
                let found = self.first(&mut [*key])?;
                if pg_sys::heap_inplace_lock(
                    self.relation,
                    found.tuple,
                    found.buffer,
                    Some(end_scan),
                    found.scan.cast(),
                ) {
                    return Some(found);
                }
            }
        }
    }

    /// Panics unless the last `N` are `bigint NOT NULL`.
    fn columns<const N: usize>(&self) -> PgTupleDesc<'_> {
        // SAFETY: the descriptor lives as long as the relation is open.
        let columns = unsafe { PgTupleDesc::from_pg_unchecked((*self.relation).rd_att) };
        let is_integer =
            |column: &pg_sys::FormData_pg_attribute| column.atttypid == pg_sys::INT8OID && column.attnotnull;
        assert!(
            columns.len() > N && columns.iter().skip(columns.len() - N).all(is_integer),
            "{:?} was altered",
            self.name
        );
        columns
    }

    /// # Safety
    /// `tuple` must be a row of this table.
    unsafe fn integers<const N: usize>(&self, tuple: HeapTuple) -> [i64; N] {
        const MOST: usize = 32;
        let (count, mut values, mut nulls) = (self.columns::<N>().len(), [Datum::null(); MOST], [false; MOST]);
        assert!(count <= MOST);
        // SAFETY: the arrays have room for every column.
        unsafe { pg_sys::heap_deform_tuple(tuple, (*self.relation).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr()) };
        std::array::from_fn(|i| values[count - N + i].value() as i64)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // After an error, the abort releases it.
        if !std::thread::panicking() {
            // SAFETY: `open` opened it with this lock.
            unsafe { pg_sys::table_close(self.relation, self.lock) }
        }
    }
}

/// A row that this backend alone may move, until the value is dropped.
pub struct LockedRow<const N: usize> {
    table: Table,
    key: pg_sys::ScanKeyData,
    address: pg_sys::ItemPointerData,
}

impl<const N: usize> LockedRow<N> {
    /// `row` runs under the page's lock. The result can be relied on once the returned position is durable.
    pub fn overwrite(&mut self, row: impl FnOnce() -> [i64; N]) -> Lsn {
        let first = (self.table.columns::<N>().len() - N + 1) as c_int;
        let mut numbers: [c_int; N] = std::array::from_fn(|i| first + i as c_int);
        // SAFETY: only columns of fixed width change, so the tuple keeps its length.
        unsafe {
            let found = self.table.begin(&self.key).expect("whoever deletes a row locks it first");
            let (mut values, mut nulls) = (row().map(Datum::from), [false; N]);
            let (columns, numbers) = ((*self.table.relation).rd_att, numbers.as_mut_ptr());
            let new = pg_sys::heap_modify_tuple_by_cols(
                found.tuple,
                columns,
                N as c_int,
                numbers,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
            pg_sys::heap_inplace_update_and_unlock(self.table.relation, found.tuple, new, found.buffer);
            pg_sys::systable_endscan(found.scan);
        }
        wal::last_record()
    }
}

impl<const N: usize> Drop for LockedRow<N> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `lock` took this lock, and the table is closed after this.
            unsafe { pg_sys::UnlockTuple(self.table.relation, &mut self.address, TUPLE_LOCK) }
        }
    }
}

fn equal_to(key: &str) -> pg_sys::ScanKeyData {
    scan_key(key, pg_sys::BTEqualStrategyNumber, pg_sys::F_TEXTEQ)
}

fn scan_key(key: &str, strategy: u32, comparison: u32) -> pg_sys::ScanKeyData {
    let (mut entry, key) = (pg_sys::ScanKeyData::default(), text::encode(key).into_datum().expect("not null"));
    // SAFETY: fills in the entry, with the collation "C". The key lives in the current memory context.
    unsafe { pg_sys::ScanKeyInit(&mut entry, 1, strategy as u16, comparison.into(), key) };
    entry
}

/// The valid unique index on the first column. During REINDEX CONCURRENTLY there is another beside it.
///
/// # Safety
/// `relation` must be open.
unsafe fn key_index(relation: pg_sys::Relation) -> Oid {
    // SAFETY: each tuple is a pg_index row, and is read before it is released.
    unsafe {
        let is_key = |&index: &Oid| {
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as c_int, index.into());
            !tuple.is_null() && {
                let row = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(tuple);
                let is_key = row.indisvalid && row.indisunique && row.indkey.values.as_slice(1) == [1];
                pg_sys::ReleaseSysCache(tuple);
                is_key
            }
        };
        let indexes = PgList::<Oid>::from_pg(pg_sys::RelationGetIndexList(relation));
        indexes.iter_oid().find(is_key).unwrap_or(Oid::INVALID)
    }
}
