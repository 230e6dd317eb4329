//! What a server can see of its own past: timelines, recovery, and the files that asked for it.

use super::clock;
use crate::logic::fleet::history::Recovery;
use crate::logic::time::{Lsn, UnixTime};
use pgrx::{PgList, pg_sys};
use std::ffi::CStr;
use std::path::PathBuf;
use std::ptr::null_mut;

/// `TimeLineHistoryEntry`, which pgrx does not bind.
#[repr(C)]
struct TimeLineHistoryEntry {
    tli: u32,
    begin: u64,
    end: u64,
}

/// The state of the data folder before recovery changes it.
#[derive(Clone, Copy)]
pub struct AtStart {
    pub recovery: Recovery,
    pub checkpoint_time: UnixTime,
    pub was_shut_down: bool,
}

/// While preloading.
pub fn at_start() -> AtStart {
    let signs = [
        ("standby.signal", Recovery::Standby),
        ("recovery.signal", Recovery::Archive),
        ("backup_label", Recovery::Backup),
    ];
    let recovery = signs.into_iter().find(|(file, _)| data_folder().join(file).exists());
    // SAFETY: the result is a copy of the control file, in the current memory context.
    let control = unsafe { &*pg_sys::get_controlfile(pg_sys::DataDir, &mut false) };
    AtStart {
        recovery: recovery.map_or(Recovery::None, |(_, recovery)| recovery),
        checkpoint_time: UnixTime(control.checkPointCopy.time * 1000),
        was_shut_down: control.state == pg_sys::DBState::DB_SHUTDOWNED,
    }
}

pub fn data_folder() -> PathBuf {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the global is a C string that never changes.
    std::ffi::OsStr::from_bytes(unsafe { CStr::from_ptr(pg_sys::DataDir) }.to_bytes()).into()
}

pub fn in_progress() -> bool {
    // SAFETY: reads shared state.
    unsafe { pg_sys::RecoveryInProgress() }
}

pub fn system_identifier() -> i64 {
    // SAFETY: reads shared state.
    unsafe { pg_sys::GetSystemIdentifier() as i64 }
}

/// The one being written, or on a standby the one being replayed.
pub fn timeline() -> u32 {
    // SAFETY: reads shared state, which is set once recovery has ended.
    if in_progress() { replayed().1 } else { unsafe { pg_sys::GetWALInsertionTimeLine() } }
}

pub fn replayed() -> (Lsn, u32) {
    let mut timeline = 0;
    // SAFETY: reads shared state.
    (Lsn(unsafe { pg_sys::GetXLogReplayRecPtr(&mut timeline) }), timeline)
}

/// How many promotions lie between the timeline `since` and `timeline`.
pub fn promotions(since: u32, timeline: u32) -> u32 {
    if since == timeline { 0 } else { ancestry(timeline).iter().filter(|&&(tli, _)| tli > since).count() as u32 }
}

/// The former primary's clock at the last commit that this server replayed.
pub fn last_replayed_commit() -> Option<UnixTime> {
    // SAFETY: reads shared state.
    Some(unsafe { pg_sys::GetLatestXTime() }).filter(|&time| time != 0).map(clock::from_timestamptz)
}

/// Just after a promotion: if the last record streamed from the old primary was its shutdown
/// checkpoint, the time of that. It raises an error if the WAL is no longer there.
pub fn streamed_shutdown() -> Option<UnixTime> {
    let (_, begin) = ancestry(timeline())[0];
    // SAFETY: the reader is used as pg_walinspect uses it, and each record is checked before it is cast.
    unsafe {
        (begin > 0 && pg_sys::GetWalRcvFlushRecPtr(null_mut(), null_mut()) >= begin).then_some(())?;
        // The first record of the new timeline leads back to the last of the old.
        let last = read_record(begin, |record, _| record.xl_prev)?;
        read_record(last, |record, decoded| {
            let info = u32::from(record.xl_info) & !pg_sys::XLR_INFO_MASK;
            let is_shutdown =
                u32::from(record.xl_rmid) == pg_sys::RmgrIds::RM_XLOG_ID && info == pg_sys::XLOG_CHECKPOINT_SHUTDOWN;
            is_shutdown.then(|| UnixTime(decoded.main_data.cast::<pg_sys::CheckPoint>().read_unaligned().time * 1000))
        })?
    }
}

/// # Safety
/// A record must start at `position`, or after the page header there.
unsafe fn read_record<R>(
    position: u64,
    read: impl FnOnce(&pg_sys::XLogRecord, &pg_sys::DecodedXLogRecord) -> R,
) -> Option<R> {
    use std::ffi::{c_char, c_int};
    // pgrx's bindings wrap these, and the reader has to call them directly.
    unsafe extern "C-unwind" {
        fn read_local_xlog_page_no_wait(
            state: *mut pg_sys::XLogReaderState,
            page: u64,
            length: c_int,
            record: u64,
            buffer: *mut c_char,
        ) -> c_int;
        fn wal_segment_open(state: *mut pg_sys::XLogReaderState, segment: u64, timeline: *mut u32);
        fn wal_segment_close(state: *mut pg_sys::XLogReaderState);
    }
    let mut routine = pg_sys::XLogReaderRoutine {
        page_read: Some(read_local_xlog_page_no_wait),
        segment_open: Some(wal_segment_open),
        segment_close: Some(wal_segment_close),
    };
    // SAFETY: the record is read before its reader is freed.
    unsafe {
        // `ReadLocalXLogPageNoWaitPrivate`.
        let mut end_of_wal = false;
        let reader = pg_sys::XLogReaderAllocate(
            pg_sys::wal_segment_size,
            std::ptr::null(),
            &mut routine,
            (&raw mut end_of_wal).cast(),
        )
        .as_mut()?;
        // `SizeOfXLogLongPHD` and `SizeOfXLogShortPHD`: a timeline may begin at a page's header.
        let header = match position {
            _ if position.is_multiple_of(pg_sys::wal_segment_size as u64) => 40,
            _ if position.is_multiple_of(pg_sys::XLOG_BLCKSZ.into()) => 24,
            _ => 0,
        };
        pg_sys::XLogBeginRead(reader, position + header);
        let result =
            pg_sys::XLogReadRecord(reader, &mut null_mut()).as_ref().map(|record| read(record, &*reader.record));
        pg_sys::XLogReaderFree(reader);
        result
    }
}

/// Each timeline that led to `timeline`, latest first, and where it began.
fn ancestry(timeline: u32) -> Vec<(u32, u64)> {
    unsafe extern "C-unwind" {
        fn readTimeLineHistory(timeline: u32) -> *mut pg_sys::List;
    }
    // SAFETY: the result is a list of at least one entry, in the current memory context.
    unsafe {
        let history = pg_sys::ffi::pg_guard_ffi_boundary(|| readTimeLineHistory(timeline));
        PgList::<TimeLineHistoryEntry>::from_pg(history)
            .iter_ptr()
            .map(|entry| ((*entry).tli, (*entry).begin))
            .collect()
    }
}
