//! UUIDv7 and ULID. Both hold 48 bits of time, a 20-bit counter that keeps them in order, and
//! then random bits that are fresh for each ID, so that one does not give away the next.

use crate::logic::draw::word::Word;
use crate::logic::error::{Error, Result};
use crate::logic::time::UnixTime;
use ulid::Ulid;
use uuid::Uuid;

const COUNTER_BITS: u32 = 20;
const COUNTER_MASK: u64 = (1 << COUNTER_BITS) - 1;

/// The times that 48 bits hold.
const TIMES: std::ops::Range<UnixTime> = UnixTime(0)..UnixTime(1 << 48);

/// A time and counter that no other call on the same word gets.
#[derive(Clone, Copy)]
pub struct Stamp(u64);

impl Stamp {
    /// A millisecond's counter starts at random in its lower half. If it fills, or the clock steps
    /// back, counting simply carries on into the time.
    #[inline]
    pub fn next(last: &impl Word, now: UnixTime, random: impl Fn() -> u32) -> Stamp {
        let now = now.0.max(0) as u64;
        let mut stamp = last.increment() + 1;
        if now > stamp >> COUNTER_BITS {
            let start = now << COUNTER_BITS | u64::from(random()) & COUNTER_MASK >> 1;
            stamp = start.max(last.modify(|last| start.max(last + 1)) + 1);
        }
        Stamp(stamp)
    }

    /// The counter fills `rand_a` and the start of `rand_b`: method 1 of RFC 9562, section 6.2.
    #[inline]
    pub fn uuid(self, random: u64) -> Uuid {
        let counter = self.0 & COUNTER_MASK;
        let mut rest = [0; 10];
        rest[..2].copy_from_slice(&((counter >> 8) as u16).to_be_bytes());
        rest[2..].copy_from_slice(&((counter & 0xff) << 54 | random >> 10).to_be_bytes());
        uuid::Builder::from_unix_timestamp_millis(self.0 >> COUNTER_BITS, &rest).into_uuid()
    }

    #[inline]
    pub fn ulid(self, random: u64) -> Ulid {
        Ulid::from_parts(self.0 >> COUNTER_BITS, u128::from(self.0 & COUNTER_MASK) << 60 | u128::from(random >> 4))
    }
}

/// An ID of any time, with `rest` in the bits after it.
#[inline]
pub fn ulid_at(time: UnixTime, rest: u128) -> Result<Ulid> {
    if !TIMES.contains(&time) {
        return Err(Error::TimeOutside { what: "a UUIDv7 or ULID", at: time, from: TIMES.start, until: TIMES.end });
    }
    Ok(Ulid::from_parts(time.0 as u64, rest))
}

/// Clamped, so that any instant can bound a range scan.
#[inline]
pub fn ulid_floor(time: UnixTime) -> Ulid {
    Ulid::from_parts(time.clamp(TIMES.start, TIMES.end - 1).0 as u64, 0)
}

/// The same bits, but for the version and the variant.
#[inline]
pub fn as_uuid7(ulid: Ulid) -> Uuid {
    uuid::Builder::from_bytes(ulid.to_bytes())
        .with_version(uuid::Version::SortRand)
        .with_variant(uuid::Variant::RFC4122)
        .into_uuid()
}

#[inline]
pub fn uuid_time(uuid: Uuid) -> Result<UnixTime> {
    #[cold]
    fn problem(uuid: Uuid) -> Error {
        Error::malformed("UUIDv7", &uuid.to_string(), "its version or variant is another")
    }
    if (uuid.get_version_num(), uuid.get_variant()) != (7, uuid::Variant::RFC4122) {
        return Err(problem(uuid));
    }
    Ok(ulid_time(Ulid::from_bytes(uuid.into_bytes())))
}

#[inline]
pub fn ulid_time(ulid: Ulid) -> UnixTime {
    UnixTime(ulid.timestamp_ms() as i64)
}

/// None for what `ulid_problem` explains.
#[inline]
pub fn parse_ulid(text: &str) -> Option<Ulid> {
    // The crate drops the two bits that overflow.
    Ulid::from_string(text).ok().filter(|_| text.as_bytes()[0] <= b'7')
}

#[cold]
pub fn ulid_problem(text: &str) -> Error {
    let problem = match Ulid::from_string(text) {
        Ok(_) => "the largest is 7ZZZZZZZZZZZZZZZZZZZZZZZZZ",
        Err(_) if text.chars().count() != ulid::ULID_LEN => "it must have 26 characters",
        Err(_) => "it may hold only digits, and letters other than I, L, O and U",
    };
    Error::malformed("ULID", text, problem)
}
