//! What a server can see of its own past: timelines, recovery, and the files that asked for it.

use super::clock;
use crate::logic::fleet::history::Startup;
use crate::logic::time::{Lsn, UnixTime};
use pgrx::{PgList, pg_sys};
use std::ffi::CStr;
use std::path::PathBuf;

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
    pub startup: Startup,
    pub checkpoint_time: UnixTime,
    /// The last checkpoint, if `pg_resetwal` wrote it.
    pub reset: Option<Lsn>,
}

/// While preloading.
pub fn at_start() -> AtStart {
    let has = |file| data_folder().join(file).exists();
    // SAFETY: reads a setting, which is loaded before any library.
    let has_target = unsafe { pg_sys::recoveryTarget } != pg_sys::RecoveryTargetType::RECOVERY_TARGET_UNSET;
    let startup = match (has("standby.signal"), has("recovery.signal")) {
        (true, _) if !has_target => Startup::Standby,
        (true, _) | (_, true) => Startup::Archive,
        _ if has("backup_label") => Startup::Backup,
        _ => Startup::Plain,
    };
    // SAFETY: the result is a copy of the control file, in the current memory context.
    let control = unsafe { &*pg_sys::get_controlfile(pg_sys::DataDir, &mut false) };
    let reset = is_reset(control).then_some(Lsn(control.checkPoint));
    AtStart { startup, checkpoint_time: UnixTime(control.checkPointCopy.time * 1000), reset }
}

/// `pg_resetwal` begins a segment with a checkpoint that follows no record.
fn is_reset(control: &pg_sys::ControlFileData) -> bool {
    use std::os::unix::fs::FileExt;
    /// `SizeOfXLogLongPHD`.
    const FIRST_RECORD: u64 = 40;
    let (position, size) = (control.checkPoint, u64::from(control.xlog_seg_size));
    let name = format!(
        "{:08X}{:08X}{:08X}",
        control.checkPointCopy.ThisTimeLineID,
        position >> 32,
        position % (1 << 32) / size
    );
    let (mut previous, at) = ([0; 8], FIRST_RECORD + std::mem::offset_of!(pg_sys::XLogRecord, xl_prev) as u64);
    let read = |file: std::fs::File| file.read_exact_at(&mut previous, at);
    position % size == FIRST_RECORD
        && std::fs::File::open(data_folder().join("pg_wal").join(name)).and_then(read).is_ok()
        && previous == [0; 8]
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
    if since == timeline { 0 } else { ancestry(timeline).iter().filter(|&&tli| tli > since).count() as u32 }
}

/// The former primary's clock at the last commit that this server replayed.
pub fn last_replayed_commit() -> Option<UnixTime> {
    // SAFETY: reads shared state.
    Some(unsafe { pg_sys::GetLatestXTime() }).filter(|&time| time != 0).map(clock::from_timestamptz)
}

/// Each timeline that led to `timeline`, latest first.
fn ancestry(timeline: u32) -> Vec<u32> {
    unsafe extern "C-unwind" {
        fn readTimeLineHistory(timeline: u32) -> *mut pg_sys::List;
    }
    // SAFETY: the result is a list of at least one entry, in the current memory context.
    unsafe {
        let history = pg_sys::ffi::pg_guard_ffi_boundary(|| readTimeLineHistory(timeline));
        PgList::<TimeLineHistoryEntry>::from_pg(history).iter_ptr().map(|entry| (*entry).tli).collect()
    }
}

/// When the WAL that was last replayed arrived, by this server's clock. It may be earlier than that.
pub fn last_arrival() -> UnixTime {
    // SAFETY: reads shared state under its lock.
    clock::from_timestamptz(unsafe { pg_sys::GetCurrentChunkReplayStartTime() })
}
