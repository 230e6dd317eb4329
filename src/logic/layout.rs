//! How a snowflake ID is packed: milliseconds since the epoch, then the node, then the sequence.

use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt;

/// How many milliseconds the time field holds.
pub const TICKS: i64 = 1 << 41;
pub const MAX_LOW_BITS: u32 = 22;

/// Unix milliseconds, shown as a date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instant(pub i64);

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(timestamp) => timestamp.fmt(f),
            Err(_) => write!(f, "Unix millisecond {}", self.0),
        }
    }
}

impl Serialize for Instant {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Unix milliseconds.
    pub epoch: i64,
    pub node_bits: u32,
    pub sequence_bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parts {
    /// Unix milliseconds.
    pub time: i64,
    pub node: u32,
    pub sequence: u32,
}

impl Layout {
    pub fn new(epoch: i64, node_bits: u32, sequence_bits: u32) -> Result<Layout> {
        if node_bits + sequence_bits > MAX_LOW_BITS {
            return Err(Error::TooManyBits { node_bits, sequence_bits });
        }
        Ok(Layout { epoch, node_bits, sequence_bits })
    }

    pub fn max_node(self) -> u32 {
        (1 << self.node_bits) - 1
    }

    pub fn max_sequence(self) -> u32 {
        (1 << self.sequence_bits) - 1
    }

    /// The first millisecond that no longer fits.
    pub fn end(self) -> i64 {
        self.epoch + TICKS
    }

    pub fn check_node(self, node: u32) -> Result<u32> {
        if node <= self.max_node() { Ok(node) } else { Err(Error::NodeTooLarge { node, node_bits: self.node_bits }) }
    }

    pub fn check_time(self, time: i64) -> Result<()> {
        if time < self.epoch {
            Err(Error::BeforeEpoch { now: Instant(time), epoch: Instant(self.epoch) })
        } else if time >= self.end() {
            Err(Error::TimeRanOut { end: Instant(self.end()) })
        } else {
            Ok(())
        }
    }

    pub fn check_same(self, there: Layout, whose: &'static str) -> Result<()> {
        if self == there { Ok(()) } else { Err(Error::LayoutMismatch { here: self, there, whose }) }
    }

    pub fn pack(self, parts: Parts) -> u64 {
        let above_sequence = ((parts.time - self.epoch) as u64) << self.node_bits | u64::from(parts.node);
        above_sequence << self.sequence_bits | u64::from(parts.sequence)
    }

    pub fn unpack(self, id: u64) -> Parts {
        let above_sequence = id >> self.sequence_bits;
        Parts {
            time: self.epoch.saturating_add((above_sequence >> self.node_bits) as i64),
            node: above_sequence as u32 & self.max_node(),
            sequence: id as u32 & self.max_sequence(),
        }
    }

    pub fn decode(self, id: i64) -> Result<Parts> {
        Ok(self.unpack(Error::check_range("snowflake ID", id, 0, i64::MAX)? as u64))
    }

    /// Clamped, so that any instant can bound a range scan.
    pub fn floor(self, time: i64) -> i64 {
        let id = self.pack(Parts { time: time.clamp(self.epoch, self.end()), node: 0, sequence: 0 });
        i64::try_from(id).unwrap_or(i64::MAX)
    }

    /// The stored form: one number, since it is kept in a sequence.
    pub fn to_record(self) -> i64 {
        self.epoch << 10 | i64::from(self.node_bits << 5 | self.sequence_bits)
    }

    pub fn from_record(record: i64) -> Layout {
        Layout { epoch: record >> 10, node_bits: (record >> 5) as u32 & 31, sequence_bits: record as u32 & 31 }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "epoch {}, {} node bits and {} sequence bits",
            Instant(self.epoch),
            self.node_bits,
            self.sequence_bits
        )
    }
}
