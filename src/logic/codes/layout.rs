//! How a snowflake ID is packed: milliseconds since the epoch, then the node, then the sequence.

use crate::logic::error::{Error, Result};
use crate::logic::time::{Millis, UnixTime};
use serde::{Deserialize, Serialize};
use std::fmt;

/// How many milliseconds the time field holds.
pub const TICKS: Millis = 1 << 41;
pub const MAX_LOW_BITS: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub epoch: UnixTime,
    pub node_bits: u32,
    pub sequence_bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parts {
    pub time: UnixTime,
    pub node: u32,
    pub sequence: u32,
}

impl Layout {
    pub fn new(epoch: UnixTime, node_bits: u32, sequence_bits: u32) -> Result<Layout> {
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
    pub fn end(self) -> UnixTime {
        self.epoch + TICKS
    }

    pub fn check_node(self, node: u32) -> Result<u32> {
        if node <= self.max_node() { Ok(node) } else { Err(Error::NodeTooLarge { node, node_bits: self.node_bits }) }
    }

    pub fn check_shards(self, shards: u64) -> Result<()> {
        if shards <= 1 << self.sequence_bits {
            Ok(())
        } else {
            Err(Error::TooManyShards { shards, sequence_bits: self.sequence_bits })
        }
    }

    pub fn check_time(self, time: UnixTime) -> Result<()> {
        if time < self.epoch {
            Err(Error::BeforeEpoch { now: time, epoch: self.epoch })
        } else if time >= self.end() {
            Err(Error::TimeRanOut { end: self.end() })
        } else {
            Ok(())
        }
    }

    pub fn check_same(self, there: Layout, whose: &'static str) -> Result<()> {
        if self == there {
            return Ok(());
        }
        let Layout { epoch, node_bits, sequence_bits } = there;
        let settings =
            format!("idgen.epoch = '{epoch}', idgen.node_bits = {node_bits} and idgen.sequence_bits = {sequence_bits}");
        Err(Error::LayoutMismatch { here: self.to_string(), there: there.to_string(), whose, settings })
    }

    pub fn pack(self, parts: Parts) -> u64 {
        let above_sequence = ((parts.time - self.epoch) as u64) << self.node_bits | u64::from(parts.node);
        above_sequence << self.sequence_bits | u64::from(parts.sequence)
    }

    #[inline]
    pub fn unpack(self, id: u64) -> Parts {
        let above_sequence = id >> self.sequence_bits;
        Parts {
            time: self.epoch + (above_sequence >> self.node_bits) as i64,
            node: above_sequence as u32 & self.max_node(),
            sequence: id as u32 & self.max_sequence(),
        }
    }

    #[inline]
    pub fn compose(self, time: UnixTime, node: i64, sequence: i64) -> Result<i64> {
        if !(self.epoch..self.end()).contains(&time) {
            return Err(Error::TimeOutside { what: "a snowflake ID", at: time, from: self.epoch, until: self.end() });
        }
        let node = Error::check_range("node", node, 0, self.max_node().into())? as u32;
        let sequence = Error::check_range("sequence", sequence, 0, self.max_sequence().into())? as u32;
        Ok(self.pack(Parts { time, node, sequence }) as i64)
    }

    #[inline]
    pub fn decode(self, id: i64) -> Result<Parts> {
        Ok(self.unpack(Error::check_range("snowflake ID", id, 0, i64::MAX)? as u64))
    }

    /// Clamped, so that any instant can bound a range scan.
    pub fn floor(self, time: UnixTime) -> i64 {
        let id = self.pack(Parts { time: time.clamp(self.epoch, self.end()), node: 0, sequence: 0 });
        i64::try_from(id).unwrap_or(i64::MAX)
    }

    /// The stored form: one number, which is never 0.
    pub fn to_stored(self) -> i64 {
        self.epoch.0 << 10 | i64::from(self.node_bits << 5 | self.sequence_bits)
    }

    pub fn from_stored(stored: i64) -> Layout {
        Layout {
            epoch: UnixTime(stored >> 10),
            node_bits: (stored >> 5) as u32 & 31,
            sequence_bits: stored as u32 & 31,
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "epoch {}, {} node bits and {} sequence bits", self.epoch, self.node_bits, self.sequence_bits)
    }
}
