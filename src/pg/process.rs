//! The current process: what it may do, how it waits, and the worker's life cycle.

use super::{Local, guc, shmem};
use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, BgWorkerStartTime, SignalWakeFlags};
use pgrx::{pg_guard, pg_sys};
use rand::RngExt;
use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::time::Duration;

static WORKER: OnceLock<fn()> = OnceLock::new();

pub fn is_preloading() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

pub fn database() -> u32 {
    // SAFETY: reads a global.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

/// Refuses as `nextval` does. Every transaction on a standby is read-only.
#[inline(always)]
pub fn require_writable(what: &CStr) {
    #[cold]
    fn refuse(what: &CStr) {
        // SAFETY: passes a C string.
        unsafe { pg_sys::PreventCommandIfReadOnly(what.as_ptr()) }
    }
    // SAFETY: reads a global.
    if unsafe { pg_sys::XactReadOnly } {
        refuse(what);
    }
}

/// From a cryptographic generator that no other process shares, whenever the fork happened.
#[inline]
pub fn random<T>() -> T
where
    rand::distr::StandardUniform: rand::distr::Distribution<T>,
{
    static SEEDED_IN: Local<Cell<c_int>> = Local::new(Cell::new(-1));
    let mut generator = rand::rng();
    // SAFETY: reads a global.
    let process = unsafe { pg_sys::MyProcPid };
    if SEEDED_IN.get() != process {
        generator.reseed().expect("the system has random bytes");
        SEEDED_IN.set(process);
    }
    generator.random()
}

pub fn random_uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(random()).into_uuid()
}

/// How an operator would recognise this server.
pub fn server_name() -> String {
    let setting = |name| guc::get(name).unwrap_or_default().to_string_lossy().into_owned();
    let address = format!("{}:{}", gethostname::gethostname().to_string_lossy(), setting(c"port"));
    let name = match setting(c"cluster_name").as_str() {
        "" => address,
        cluster => format!("{cluster} ({address})"),
    };
    name.replace(|c: char| !c.is_ascii(), "?")
}

/// Runs `action` when this process exits, while it still has shared memory.
pub fn at_exit(action: fn()) {
    #[pg_guard]
    extern "C-unwind" fn run(_code: c_int, action: pg_sys::Datum) {
        // SAFETY: the datum is the function pointer from below.
        unsafe { std::mem::transmute::<usize, fn()>(action.value())() }
    }
    // SAFETY: only stores its arguments.
    unsafe { pg_sys::before_shmem_exit(Some(run), (action as usize).into()) }
}

/// Can be cancelled.
pub fn wait_for_clock(milliseconds: u64) {
    wait(milliseconds, None, c"IdgenClock");
}

/// A socket to wait on: always for reading, and for writing if `has_output`.
#[derive(Clone, Copy)]
pub struct Socket {
    pub descriptor: c_int,
    pub has_output: bool,
}

pub fn wait_for_work(milliseconds: u64, socket: Option<Socket>) {
    wait(milliseconds, socket, c"IdgenWorker");
}

fn wait(milliseconds: u64, socket: Option<Socket>, event: &CStr) {
    let (descriptor, socket_events) = socket.map_or((-1, 0), |socket| {
        (
            socket.descriptor,
            pg_sys::WL_SOCKET_READABLE | if socket.has_output { pg_sys::WL_SOCKET_WRITEABLE } else { 0 },
        )
    });
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH | socket_events;
    // SAFETY: waits on this process's own latch.
    unsafe {
        pg_sys::WaitLatchOrSocket(
            pg_sys::MyLatch,
            events as c_int,
            descriptor,
            milliseconds as _,
            shmem::wait_event(event),
        );
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    // In the worker, this is what lets DROP DATABASE's barrier pass.
    pgrx::check_for_interrupts!();
}

/// Runs `main` in a background worker, on standbys too, and again whenever it ends.
pub fn register_worker(main: fn()) {
    // SAFETY: reads a global.
    if unsafe { pg_sys::IsBinaryUpgrade } {
        return;
    }
    WORKER.get_or_init(|| main);
    BackgroundWorkerBuilder::new("idgen worker")
        .set_library("idgen")
        .set_function("idgen_worker")
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::ConsistentState)
        .set_restart_time(Some(Duration::from_secs(1)))
        .load();
}

#[pg_guard]
#[unsafe(no_mangle)]
extern "C-unwind" fn idgen_worker(_argument: pg_sys::Datum) {
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGHUP | SignalWakeFlags::SIGTERM);
    connect_worker(None);
    // SAFETY: registers a function that ignores its argument.
    unsafe { pg_sys::on_proc_exit(Some(skip_library_cleanup), pg_sys::Datum::null()) };
    WORKER.get().expect("set at registration")();
    // SAFETY: nothing is left to drop. A worker that exits with 0 is not restarted.
    unsafe { pg_sys::proc_exit(1) }
}

pub(super) fn connect_worker(database: Option<pg_sys::Oid>) {
    BackgroundWorker::connect_worker_to_spi_by_oid(database, None);
    // idgen tracks durability itself, and its workers must never block on a standby.
    guc::set_for_process(c"synchronous_commit", c"off");
    guc::set_for_process(c"default_transaction_isolation", c"read committed");
}

/// OpenSSL frees its state in `exit`, which would crash a thread that is still connecting.
extern "C-unwind" fn skip_library_cleanup(_code: c_int, _: pg_sys::Datum) {
    extern "C" fn leave() {
        // SAFETY: PostgreSQL's own exit callbacks have all run.
        unsafe { libc::_exit(1) }
    }
    // SAFETY: the handler registered last runs first.
    unsafe { libc::atexit(leave) };
}

pub fn reload_is_pending() -> bool {
    // SAFETY: reads a flag that a signal handler sets.
    unsafe { (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 }
}

/// In the worker: applies a pending reload, and says whether there was one.
pub fn reload() -> bool {
    let pending = BackgroundWorker::sighup_received();
    if pending {
        // SAFETY: called outside any transaction, from the main loop.
        unsafe { pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP) };
    }
    pending
}
