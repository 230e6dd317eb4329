//! The `idgen.*` settings, as this process last read them.

use crate::logic::codes::epoch;
use crate::logic::codes::layout::{Layout, MAX_LOW_BITS};
use crate::logic::draw::snowflake::Policy;
use crate::logic::error::Result;
use crate::logic::time::Millis;
use crate::pg::guc;
use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};
use std::ffi::{CStr, CString};
use std::ops::RangeInclusive;
use std::sync::OnceLock;

#[derive(Clone, Copy, PostgresGucEnum)]
enum ClockPolicy {
    #[name = c"logical"]
    Logical,
    #[name = c"wait"]
    Wait,
}

type Text = GucSetting<Option<CString>>;
type Integer = GucSetting<i32>;

static ALLOCATOR: Text = Text::new(Some(c""));
static NODE_ID: Integer = Integer::new(-1);
static EPOCH: Text = Text::new(Some(c"2026-01-01 00:00:00+00"));
static NODE_BITS: Integer = Integer::new(10);
static SEQUENCE_BITS: Integer = Integer::new(12);
static CLOCK_POLICY: GucSetting<ClockPolicy> = GucSetting::<ClockPolicy>::new(ClockPolicy::Logical);
static MAX_CLOCK_WAIT: Integer = Integer::new(5000);
static LEASE_TIME: Integer = Integer::new(600_000);
static RESERVE: Integer = Integer::new(86_400_000);
static GRANT_TIMEOUT: Integer = Integer::new(10_000);
static FAILOVER_SKIP: Integer = Integer::new(64);
static MAX_TAGS: Integer = Integer::new(4096);

pub fn define() {
    use GucContext::{Postmaster, Sighup};
    const DAY: i32 = 86_400_000;
    let integer =
        |name, summary: &'static CStr, setting: &'static Integer, range: RangeInclusive<i32>, context, flags| {
            guc::define_strictly(name, |name| {
                GucRegistry::define_int_guc(name, summary, c"", setting, *range.start(), *range.end(), context, flags)
            })
        };
    let count =
        |name, summary, setting, range, context| integer(name, summary, setting, range, context, GucFlags::empty());
    let duration = |name, summary, setting, range| integer(name, summary, setting, range, Sighup, GucFlags::UNIT_MS);
    let bits = MAX_LOW_BITS as i32;

    // It has no check hook, because PostgreSQL logs a value that is refused, password and all.
    let summary = c"Where ranges are granted: \"local\", or a libpq connection string.";
    GucRegistry::define_string_guc(c"idgen.allocator", summary, c"", &ALLOCATOR, Sighup, GucFlags::SUPERUSER_ONLY);
    count(
        c"idgen.node_id",
        c"Pins this server's node number; -1 leaves it unset.",
        &NODE_ID,
        -1..=(1 << bits) - 1,
        Sighup,
    );
    guc::define_strictly(c"idgen.epoch", |name| {
        guc::define_epoch(name, c"The time that snowflake IDs count from.", &EPOCH)
    });
    count(c"idgen.node_bits", c"Width of the node number in a snowflake ID.", &NODE_BITS, 0..=bits, Postmaster);
    count(c"idgen.sequence_bits", c"Width of the sequence in a snowflake ID.", &SEQUENCE_BITS, 1..=bits, Postmaster);
    guc::define_strictly(c"idgen.clock_policy", |name| {
        let summary = c"What snowflake_next() does when the clock steps back.";
        GucRegistry::define_enum_guc(name, summary, c"", &CLOCK_POLICY, Sighup, GucFlags::empty())
    });
    duration(
        c"idgen.max_clock_wait",
        c"The longest step back that the wait policy waits out.",
        &MAX_CLOCK_WAIT,
        0..=DAY,
    );
    duration(c"idgen.lease_time", c"How far ahead a node number is granted.", &LEASE_TIME, 1000..=7 * DAY);
    duration(
        c"idgen.reserve",
        c"How long this server can go on while the rest of its fleet is away.",
        &RESERVE,
        0..=7 * DAY,
    );
    duration(
        c"idgen.grant_timeout",
        c"How long a caller with nothing left waits for the allocator.",
        &GRANT_TIMEOUT,
        100..=DAY,
    );
    count(
        c"idgen.failover_skip",
        c"How many lost grants a failover allows for.",
        &FAILOVER_SKIP,
        0..=1_000_000,
        Sighup,
    );
    count(c"idgen.max_tags", c"How many tags are cached at once.", &MAX_TAGS, 1..=100_000, Postmaster);
    guc::reserve_prefix();
}

#[derive(Clone, Hash, PartialEq)]
pub enum AllocatorSetting {
    Unset,
    Local,
    Remote(CString),
}

pub fn allocator() -> AllocatorSetting {
    let value = ALLOCATOR.get().unwrap_or_default();
    match value.as_bytes().trim_ascii() {
        b"" => AllocatorSetting::Unset,
        word if word.eq_ignore_ascii_case(b"local") => AllocatorSetting::Local,
        conninfo => AllocatorSetting::Remote(CString::new(conninfo).expect("part of a C string")),
    }
}

pub fn pin() -> Option<u32> {
    NODE_ID.get().try_into().ok()
}

/// Fixed until the server restarts.
pub fn layout() -> Result<Layout> {
    static LAYOUT: OnceLock<Result<Layout>> = OnceLock::new();
    let read = || {
        let epoch = epoch::parse(&EPOCH.get().unwrap_or_default().to_string_lossy()).expect("the check hook passed it");
        Layout::new(epoch, NODE_BITS.get() as u32, SEQUENCE_BITS.get() as u32)
    };
    LAYOUT.get_or_init(read).clone()
}

pub fn clock_policy() -> Policy {
    match CLOCK_POLICY.get() {
        ClockPolicy::Logical => Policy::Logical,
        ClockPolicy::Wait => Policy::Wait,
    }
}

pub fn max_clock_wait() -> Millis {
    MAX_CLOCK_WAIT.get().into()
}

pub fn lease_time() -> Millis {
    LEASE_TIME.get().into()
}

pub fn reserve() -> Millis {
    RESERVE.get().into()
}

pub fn grant_timeout() -> Millis {
    GRANT_TIMEOUT.get().into()
}

pub fn failover_skip() -> u32 {
    FAILOVER_SKIP.get() as u32
}

pub fn max_tags() -> usize {
    MAX_TAGS.get() as usize
}
