//! Opaque codes: an ID's base62 digits, permuted by FF1 with radix 62 and an empty tweak.
//! Stored codes must decode for ever, so this mapping can never change.

use super::base62::{self, Encoded};
use super::ff1::{Direction, Permutation};
use crate::logic::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// FF1 needs a domain of at least a million values, and 62³ is 238,328.
const MIN_WIDTH: i64 = 4;
const MAX_WIDTH: usize = 64;
const KIND: &str = "opaque code";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OpaqueKey {
    pub width: i32,
    #[serde(with = "hex")]
    pub secret: Vec<u8>,
}

impl std::fmt::Debug for OpaqueKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("OpaqueKey").field("width", &self.width).finish_non_exhaustive()
    }
}

pub struct Cipher {
    width: usize,
    permutation: Permutation,
}

impl Cipher {
    pub fn new(key: &OpaqueKey) -> Result<Cipher> {
        let width = Error::check_range("width", key.width.into(), MIN_WIDTH, MAX_WIDTH as i64)? as usize;
        Ok(Cipher { width, permutation: Permutation::new(&key.secret).ok_or(Error::SecretLength(key.secret.len()))? })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Fills `code`, which is `width` long.
    pub fn encode(&self, id: i64, code: &mut [u8]) -> Result<()> {
        Encoded::new(id, Some(self.width as i32))?.write(code);
        self.permutation.apply(Direction::Encrypt, code);
        Ok(())
    }

    /// None for what `problem` explains.
    pub fn decode(&self, code: &[u8]) -> Option<i64> {
        (code.len() == self.width && code.iter().all(|&character| base62::digit(character).is_some())).then_some(())?;
        let plain = &mut [0; MAX_WIDTH][..self.width];
        plain.copy_from_slice(code);
        self.permutation.apply(Direction::Decrypt, plain);
        base62::value(plain)
    }

    #[cold]
    pub fn problem(&self, code: &str) -> Error {
        match base62::problem(KIND, code) {
            Error::Overflow { .. } if code.len() != self.width => {
                Error::malformed(KIND, code, format!("it has {} characters, not {}", code.len(), self.width))
            }
            problem => problem,
        }
    }
}
