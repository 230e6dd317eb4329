//! The two clocks, in milliseconds.

/// Unix time. It can step either way.
#[inline]
pub fn wall() -> i64 {
    read(libc::CLOCK_REALTIME)
}

/// The same in every process, and never steps.
pub fn monotonic() -> u64 {
    read(libc::CLOCK_MONOTONIC) as u64
}

/// `std::time` cannot put an `Instant` in an atomic, and its `Duration` is slow for a hot path.
#[inline]
fn read(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1000 + i64::from(time.tv_nsec as u32 / 1_000_000)
}

const POSTGRES_EPOCH: i64 = 946_684_800_000;

/// Rounds down.
pub fn from_timestamptz(microseconds: i64) -> i64 {
    microseconds.div_euclid(1000) + POSTGRES_EPOCH
}

/// None where it would not be finite.
pub fn to_timestamptz(unix: i64) -> Option<pgrx::datum::TimestampWithTimeZone> {
    let microseconds = unix.checked_sub(POSTGRES_EPOCH)?.checked_mul(1000)?;
    microseconds.try_into().ok()
}
