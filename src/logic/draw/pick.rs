//! Which of a generator's next values a caller wants. Those that it passes over are a gap.

use crate::logic::error::{Error, Result};

/// The numbers that leave `remainder` when divided by `modulus`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Residue {
    modulus: u64,
    remainder: u64,
}

impl Residue {
    pub const ANY: Residue = Residue { modulus: 1, remainder: 0 };

    #[inline]
    pub fn new(key: i64, shards: i64) -> Result<Residue> {
        let modulus = Error::check_range("shards", shards, 1, i32::MAX.into())? as u64;
        let remainder = if modulus.is_power_of_two() { key & (shards - 1) } else { key.rem_euclid(shards) };
        Ok(Residue { modulus, remainder: remainder as u64 })
    }

    pub fn modulus(self) -> u64 {
        self.modulus
    }

    /// The lowest that is at least `start`.
    #[inline]
    pub fn first_from(self, start: u64) -> u64 {
        if self.modulus.is_power_of_two() {
            return start + (self.remainder.wrapping_sub(start) & (self.modulus - 1));
        }
        let below = start - start % self.modulus + self.remainder;
        if below < start { below + self.modulus } else { below }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pick {
    Next,
    Congruent(Residue),
    /// This many consecutive values.
    Run(u64),
}

impl Pick {
    /// Any block of this size can serve it.
    pub fn least(self) -> i64 {
        match self {
            Pick::Next => 1,
            Pick::Congruent(residue) => residue.modulus as i64,
            Pick::Run(count) => count as i64,
        }
    }

    /// The first and the last value that it takes of those above `after`.
    #[inline]
    pub fn among(self, after: u64) -> (u64, u64) {
        match self {
            Pick::Next => (after + 1, after + 1),
            Pick::Congruent(residue) => {
                let value = residue.first_from(after + 1);
                (value, value)
            }
            Pick::Run(count) => (after + 1, after + count),
        }
    }
}
