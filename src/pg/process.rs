//! The current process: what it may do, and how it waits.

use super::local::Local;
use super::{guc, shmem};
use crate::logic::time::Millis;
use pgrx::{pg_guard, pg_sys};
use rand::RngExt;
use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::thread::JoinHandle;

pub fn is_preloading() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

pub fn is_binary_upgrade() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::IsBinaryUpgrade }
}

#[inline(always)]
pub fn is_read_only() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::XactReadOnly }
}

/// Whether this is a place where `nextval` would work.
pub fn may_write() -> bool {
    // SAFETY: reads the transaction's state.
    !is_read_only() && !unsafe { pg_sys::IsInParallelMode() }
}

/// Refuses as `nextval` does. Every transaction on a standby is read-only.
#[inline(always)]
pub fn require_writable(what: &CStr) {
    #[cold]
    fn refuse(what: &CStr) {
        // SAFETY: passes a C string.
        unsafe { pg_sys::PreventCommandIfReadOnly(what.as_ptr()) }
    }
    if is_read_only() {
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
pub fn wait_for_clock(milliseconds: Millis) {
    wait(milliseconds, None, c"IdgenClock");
}

/// A socket to wait on: always for reading, and for writing if `has_output`.
#[derive(Clone, Copy)]
pub struct Socket {
    pub descriptor: c_int,
    pub has_output: bool,
}

pub fn wait_for_work(milliseconds: Millis, socket: Option<Socket>) {
    wait(milliseconds, socket, c"IdgenWorker");
}

fn wait(milliseconds: Millis, socket: Option<Socket>, event: &CStr) {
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
            milliseconds.max(0) as _,
            shmem::wait_event(event),
        );
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    // In the worker, this is what lets DROP DATABASE's barrier pass.
    pgrx::check_for_interrupts!();
}

/// The thread blocks every signal, so PostgreSQL's handlers keep running on the main thread alone.
/// `work` must not call PostgreSQL.
pub fn spawn_thread<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> std::io::Result<JoinHandle<R>> {
    // SAFETY: the sets are initialised before use, and the thread inherits the mask.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    }
}

pub fn reload_is_pending() -> bool {
    // SAFETY: reads a flag that a signal handler sets.
    unsafe { (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 }
}

/// Whether the session has the settings of `pg_dump`'s own.
pub fn is_dumping() -> bool {
    // SAFETY: reads globals, of which the path is a C string.
    is_read_only() && unsafe { !pg_sys::row_security && *pg_sys::namespace_search_path == 0 }
}

/// Whether the session has the settings that every dump starts with.
pub fn is_restoring() -> bool {
    // SAFETY: reads globals, of which the path is a C string.
    unsafe { !pg_sys::check_function_bodies && !pg_sys::row_security && *pg_sys::namespace_search_path == 0 }
}
