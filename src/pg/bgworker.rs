//! Background processes: the one worker, and those by which it reaches into a database.

use super::{database, guc};
use pgrx::bgworkers::{
    BackgroundWorker, BackgroundWorkerBuilder, BackgroundWorkerStatus, BgWorkerStartTime, DynamicBackgroundWorker,
    SignalWakeFlags,
};
use pgrx::{pg_guard, pg_sys};
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

static WORKER: OnceLock<fn()> = OnceLock::new();

/// While preloading: runs `main` in a background worker, on standbys too, and again whenever it ends.
pub fn register(main: fn()) {
    WORKER.get_or_init(|| main);
    builder("idgen worker", "idgen_worker").set_restart_time(Some(Duration::from_secs(1))).load();
}

/// For a process with a main loop: from here on, a signal only sets what `is_stopping` and `reload` read.
pub fn handle_signals() {
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGHUP | SignalWakeFlags::SIGTERM);
}

pub fn is_stopping() -> bool {
    // pgrx tells of a signal only once.
    static HAS_BEEN_TOLD: AtomicBool = AtomicBool::new(false);
    HAS_BEEN_TOLD.fetch_or(BackgroundWorker::sigterm_received(), Relaxed);
    HAS_BEEN_TOLD.load(Relaxed)
}

/// Applies a pending reload, and says whether there was one.
pub fn reload() -> bool {
    let pending = BackgroundWorker::sighup_received();
    if pending {
        reload_now();
    }
    pending
}

pub fn reload_now() {
    // SAFETY: called outside any transaction, from a main loop.
    unsafe { pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP) };
}

/// A process that does one task in one database.
pub struct DatabaseWorker(DynamicBackgroundWorker);

impl DatabaseWorker {
    /// None if `max_worker_processes` has no room. The caller's latch is set when it ends.
    pub fn start(name: &str, database: u32, task: fn()) -> Option<DatabaseWorker> {
        DatabaseWorker::start_as(name, database, 0, task)
    }

    /// In this session's database, and as the user that it logged in as.
    pub fn beside_session(name: &str, task: fn()) -> Option<DatabaseWorker> {
        // SAFETY: reads a global.
        DatabaseWorker::start_as(name, database::current(), unsafe { pg_sys::GetAuthenticatedUserId() }.to_u32(), task)
    }

    fn start_as(name: &str, database: u32, user: u32, task: fn()) -> Option<DatabaseWorker> {
        // Every process is a fork of the postmaster, so the address means the same there.
        let builder = builder(name, "idgen_database_worker").set_extra(&format!("{database} {user}"));
        let builder = builder.set_argument(Some((task as usize).into())).set_notify_pid(std::process::id() as i32);
        builder.load_dynamic().ok().map(DatabaseWorker)
    }

    pub fn terminate(self) {
        self.0.terminate();
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.0.pid(), Err(BackgroundWorkerStatus::Stopped))
    }
}

/// In a `DatabaseWorker`: the process that started it.
pub fn starter() -> u32 {
    // SAFETY: reads this worker's own entry.
    unsafe { (*pg_sys::MyBgworkerEntry).bgw_notify_pid as u32 }
}

fn builder(name: &str, function: &str) -> BackgroundWorkerBuilder {
    let builder = BackgroundWorkerBuilder::new(name).set_library("idgen").set_function(function);
    builder.enable_spi_access().set_start_time(BgWorkerStartTime::ConsistentState)
}

#[pg_guard]
#[unsafe(no_mangle)]
extern "C-unwind" fn idgen_worker(_argument: pg_sys::Datum) {
    handle_signals();
    connect(0, 0);
    WORKER.get().expect("set at registration")();
    // SAFETY: nothing is left to drop. A worker that exits with 0 is not restarted.
    unsafe { pg_sys::proc_exit(1) }
}

#[pg_guard]
#[unsafe(no_mangle)]
extern "C-unwind" fn idgen_database_worker(task: pg_sys::Datum) {
    unsafe extern "C-unwind" {
        fn die(signal: c_int);
    }
    // SAFETY: with `die`, SIGTERM ends the process at its next check for interrupts, as it ends a backend.
    unsafe {
        libc::signal(libc::SIGTERM, die as *const () as libc::sighandler_t);
        pg_sys::BackgroundWorkerUnblockSignals();
    }
    let ids: Vec<u32> = BackgroundWorker::get_extra().split(' ').filter_map(|id| id.parse().ok()).collect();
    connect(ids[0], ids[1]);
    for (name, value) in [
        (c"jit", c"off"),
        (c"lock_timeout", c"1s"),
        (c"default_transaction_read_only", c"off"),
        (c"session_replication_role", c"origin"),
    ] {
        guc::set_for_process(name, value);
    }
    // SAFETY: the datum is the function pointer from `start`.
    unsafe { std::mem::transmute::<usize, fn()>(task.value())() }
}

fn connect(database: u32, user: u32) {
    // SAFETY: called once, first thing in a worker. 0 is no database, or the superuser.
    unsafe {
        pg_sys::BackgroundWorkerInitializeConnectionByOid(
            database.into(),
            user.into(),
            pg_sys::BGWORKER_BYPASS_ALLOWCONN,
        )
    };
    // idgen tracks durability itself, and its workers must never block on a standby.
    guc::set_for_process(c"synchronous_commit", c"off");
    guc::set_for_process(c"default_transaction_isolation", c"read committed");
    // Unlike statement_timeout it applies to workers, and ends them.
    if super::IS_17_OR_LATER {
        guc::set_for_process(c"transaction_timeout", c"0");
    }
}

/// OpenSSL frees its state in `exit`, which would crash a thread that is still connecting.
pub fn skip_library_cleanup() {
    extern "C" fn leave() {
        // SAFETY: PostgreSQL's own exit callbacks have all run.
        unsafe { libc::_exit(0) }
    }
    extern "C-unwind" fn register(_code: c_int, _: pg_sys::Datum) {
        // SAFETY: the handler registered last runs first.
        unsafe { libc::atexit(leave) };
    }
    // SAFETY: registers a function that ignores its argument.
    unsafe { pg_sys::on_proc_exit(Some(register), pg_sys::Datum::null()) };
}
