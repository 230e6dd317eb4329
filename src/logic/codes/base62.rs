//! Base62 with the alphabet `0-9A-Za-z`, whose byte order is its numeric order.

use crate::logic::error::{Error, Result};

pub const MAX_WIDTH: usize = 255;
const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Two characters at a time halve the chain of divisions.
static PAIRS: [[u8; 2]; 62 * 62] = {
    let mut pairs = [[0; 2]; 62 * 62];
    let mut i = 0;
    while i < pairs.len() {
        pairs[i] = [ALPHABET[i / 62], ALPHABET[i % 62]];
        i += 1;
    }
    pairs
};

const FOREIGN: u8 = 0xff;
static DIGITS: [u8; 256] = {
    let mut digits = [FOREIGN; 256];
    let mut i = 0;
    while i < ALPHABET.len() {
        digits[ALPHABET[i] as usize] = i as u8;
        i += 1;
    }
    digits
};

/// Any number of this many digits fits in 63 bits.
pub const WORD_DIGITS: usize = 10;
pub const POWERS: [u64; 11] = {
    let mut powers = [1; 11];
    let mut i = 1;
    while i < powers.len() {
        powers[i] = powers[i - 1] * 62;
        i += 1;
    }
    powers
};

/// A number that is known to fit its width.
pub struct Encoded {
    value: u64,
    pub width: usize,
}

impl Encoded {
    #[inline]
    pub fn new(value: i64, width: Option<i32>) -> Result<Encoded> {
        let unsigned = Error::check_range("value", value, 0, i64::MAX)? as u64;
        let needs = 1 + POWERS[1..].iter().take_while(|&&power| unsigned >= power).count();
        let width = match width {
            Some(width) => Error::check_range("width", width.into(), 1, MAX_WIDTH as i64)? as usize,
            None => needs,
        };
        if needs > width {
            return Err(Error::TooWide { value, needs, width });
        }
        Ok(Encoded { value: unsigned, width })
    }

    /// Fills `out`, which is `width` long.
    #[inline]
    pub fn write(&self, out: &mut [u8]) {
        let mut rest = self.value;
        let mut pairs = out.rchunks_exact_mut(2);
        for pair in &mut pairs {
            pair.copy_from_slice(&PAIRS[(rest % (62 * 62)) as usize]);
            rest /= 62 * 62;
        }
        if let [first] = pairs.into_remainder() {
            *first = ALPHABET[(rest % 62) as usize];
        }
    }
}

/// None for a character that is not in the alphabet.
pub fn digit(character: u8) -> Option<u8> {
    Some(DIGITS[usize::from(character)]).filter(|&digit| digit != FOREIGN)
}

pub fn character(digit: u8) -> u8 {
    ALPHABET[usize::from(digit)]
}

/// None for a foreign character, and past the end of bigint.
#[inline]
pub fn value(text: &[u8]) -> Option<i64> {
    let (head, tail) = text.split_at(text.len().min(WORD_DIGITS));
    let (mut sum, mut seen) = (0i64, 0);
    for &character in head {
        let digit = DIGITS[usize::from(character)];
        (sum, seen) = (sum.wrapping_mul(62).wrapping_add(digit.into()), seen | digit);
    }
    let sum = (seen != FOREIGN).then_some(sum)?;
    tail.iter().try_fold(sum, |sum, &character| sum.checked_mul(62)?.checked_add(digit(character)?.into()))
}

/// Why `text` stands for no number.
#[cold]
pub fn problem(kind: &'static str, text: &str) -> Error {
    match text.chars().find(|&c| u8::try_from(c).ok().and_then(digit).is_none()) {
        Some(foreign) => Error::malformed(kind, text, format!("{foreign:?} is not in 0-9A-Za-z")),
        None => Error::Overflow { kind, text: text.into() },
    }
}
