//! Shared memory, sized at start-up, with a lock and a way to wait. Every process is a fork of
//! the postmaster, so references into it hold everywhere.

use super::local::Local;
use crate::logic::time::Millis;
use pgrx::{pg_guard, pg_sys};
use std::cell::{Cell, UnsafeCell};
use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering};

const NAME: &CStr = c"idgen";

#[derive(Clone, Copy)]
struct Plan {
    size: usize,
    locks: usize,
    build: fn(&mut Arena),
    next_request: pg_sys::shmem_request_hook_type,
    next_startup: pg_sys::shmem_startup_hook_type,
}

static PLAN: Local<Cell<Option<Plan>>> = Local::new(Cell::new(None));

/// Has the postmaster call `build` on `size` fresh bytes at each start, and after each crash.
pub fn reserve(size: usize, locks: usize, build: fn(&mut Arena)) {
    // SAFETY: called while preloading, which is when these hooks may be set.
    unsafe {
        let (next_request, next_startup) = (pg_sys::shmem_request_hook, pg_sys::shmem_startup_hook);
        PLAN.set(Some(Plan { size, locks, build, next_request, next_startup }));
        pg_sys::shmem_request_hook = Some(request);
        pg_sys::shmem_startup_hook = Some(startup);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn request() {
    let plan = PLAN.get().expect("set with the hook");
    // SAFETY: this is the hook in which to make these requests.
    unsafe {
        if let Some(next) = plan.next_request {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next());
        }
        pg_sys::RequestAddinShmemSpace(plan.size);
        pg_sys::RequestNamedLWLockTranche(NAME.as_ptr(), plan.locks as i32);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn startup() {
    let plan = PLAN.get().expect("set with the hook");
    // SAFETY: the postmaster runs this before it has any child, so no lock is needed.
    let start = unsafe {
        if let Some(next) = plan.next_startup {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next());
        }
        pg_sys::ShmemInitStruct(NAME.as_ptr(), plan.size, &mut false)
    };
    (plan.build)(&mut Arena { next: start.cast(), left: plan.size, locks: 0..plan.locks });
}

/// Hands out shared memory. What is put there must not point into a process's own heap.
pub struct Arena {
    next: *mut u8,
    left: usize,
    locks: std::ops::Range<usize>,
}

impl Arena {
    /// The bytes to reserve for `count` values.
    pub const fn room_for<T>(count: usize) -> usize {
        size_of::<T>() * count + align_of::<T>()
    }

    pub fn slice<T>(&mut self, values: impl ExactSizeIterator<Item = T>) -> &'static mut [T] {
        let (padding, count) = (self.next.align_offset(align_of::<T>()), values.len());
        let size = padding + size_of::<T>() * count;
        self.left = self.left.checked_sub(size).expect("room was reserved");
        // SAFETY: the range is inside the allocation, aligned, handed out once, and written first.
        unsafe {
            let start = self.next.add(padding).cast::<T>();
            self.next = self.next.add(size);
            let written = values.take(count).enumerate().map(|(i, value)| start.add(i).write(value)).count();
            std::slice::from_raw_parts_mut(start, written)
        }
    }

    pub fn value<T>(&mut self, value: T) -> &'static T {
        &self.slice(std::iter::once(value))[0]
    }

    pub fn locked<T>(&mut self, value: T) -> Locked<T> {
        let index = self.locks.next().expect("a lock was reserved");
        // SAFETY: the tranche was requested with that many members.
        let lock = unsafe { pg_sys::GetNamedLWLockTranche(NAME.as_ptr()).add(index) };
        Locked { lock: LWLock(lock.cast()), value: UnsafeCell::new(value) }
    }
}

pub struct Locked<T> {
    lock: LWLock,
    value: UnsafeCell<T>,
}

impl<T> Locked<T> {
    /// `action` must not call PostgreSQL, or take another lock. Interrupts are held off, so only a crash can stop it
    /// halfway, and a crash resets shared memory.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        self.lock.acquire();
        // SAFETY: the exclusive lock makes the reference unique. After a panic, abort releases it.
        let result = action(unsafe { &mut *self.value.get() });
        self.lock.release();
        result
    }
}

/// pgrx's guard adds 2 KB to each call of PostgreSQL, and every new connection has to map the code
/// that it runs. So these are not inlined.
struct LWLock(*mut pg_sys::LWLock);

impl LWLock {
    #[inline(never)]
    fn acquire(&self) {
        // SAFETY: the lock is initialised, and lasts as long as shared memory.
        unsafe { pg_sys::LWLockAcquire(self.0, pg_sys::LWLockMode::LW_EXCLUSIVE) };
    }

    #[inline(never)]
    fn release(&self) {
        // SAFETY: as above. Releasing a lock that is not held is an ordinary error.
        unsafe { pg_sys::LWLockRelease(self.0) }
    }
}

/// Wakes waiting backends when something they may need has changed.
pub struct ConditionVariable(UnsafeCell<pg_sys::ConditionVariable>);

impl ConditionVariable {
    pub fn new() -> ConditionVariable {
        let mut variable = pg_sys::ConditionVariable::default();
        // SAFETY: the result holds no pointer, so it can be moved while nobody waits on it.
        unsafe { pg_sys::ConditionVariableInit(&mut variable) };
        ConditionVariable(UnsafeCell::new(variable))
    }

    pub fn broadcast(&self) {
        // SAFETY: the variable is initialised and synchronises itself.
        unsafe { pg_sys::ConditionVariableBroadcast(self.0.get()) }
    }

    pub fn sleeper(&self) -> Sleeper<'_> {
        Sleeper(self)
    }
}

pub struct Sleeper<'a>(&'a ConditionVariable);

impl Sleeper<'_> {
    /// Can be cancelled. The first call only joins the queue and returns, so a caller that checks
    /// its condition between calls misses no broadcast.
    pub fn sleep(&self, milliseconds: Millis) {
        // SAFETY: as for `broadcast`.
        unsafe { pg_sys::ConditionVariableTimedSleep(self.0.0.get(), milliseconds as _, wait_event(c"IdgenGrant")) };
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        // SAFETY: does nothing if this process is in no queue.
        unsafe { pg_sys::ConditionVariableCancelSleep() };
    }
}

/// Lets any process wake the one that has claimed it.
#[derive(Default)]
pub struct SharedLatch(AtomicPtr<pg_sys::Latch>);

impl SharedLatch {
    pub fn claim(&self) {
        // SAFETY: reads a global. A connected process's latch is in shared memory.
        self.0.store(unsafe { pg_sys::MyLatch }, Ordering::SeqCst);
    }

    /// False if another process has it.
    pub fn try_claim(&self) -> bool {
        // SAFETY: as above.
        let own = unsafe { pg_sys::MyLatch };
        self.0.compare_exchange(std::ptr::null_mut(), own, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    pub fn vacate(&self) {
        self.0.store(std::ptr::null_mut(), Ordering::SeqCst);
    }

    pub fn is_claimed(&self) -> bool {
        !self.0.load(Ordering::SeqCst).is_null()
    }

    pub fn set(&self) {
        let latch = self.0.load(Ordering::SeqCst);
        if !latch.is_null() {
            // SAFETY: latches are never freed. At worst this wakes the latch's next owner.
            unsafe { pg_sys::SetLatch(latch) }
        }
    }
}

/// What `pg_stat_activity` shows. Before PostgreSQL 17, all extensions share one name.
pub(super) fn wait_event(_name: &CStr) -> u32 {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return pg_sys::PG_WAIT_EXTENSION;
    // SAFETY: copies the name, and returns the same number for it each time.
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    return unsafe { pg_sys::WaitEventExtensionNew(_name.as_ptr()) };
}
