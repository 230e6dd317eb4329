//! FF1 over base62 text. The rounds are the `fpe` crate's. This gives it arithmetic on machine words,
//! and a cipher that is cheap to clone, which it does once a round.

use super::base62::{self, Encoded, POWERS, WORD_DIGITS};
use aes::cipher::{BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, Key, KeyInit, KeySizeUser};
use aes::{Aes128Enc, Aes192Enc, Aes256Enc};
use fpe::ff1::{FF1, FlexibleNumeralString, NumeralString, Operations};
use std::rc::Rc;

/// For a half of at most 12 bytes, a round draws at most 16.
const HALF_DIGITS: usize = 16;

#[derive(Clone, Copy)]
pub enum Direction {
    Encrypt,
    Decrypt,
}

pub enum Permutation {
    Short(FF1<RcCipher<Aes128Enc>>),
    Medium(FF1<RcCipher<Aes192Enc>>),
    Long(FF1<RcCipher<Aes256Enc>>),
}

impl Permutation {
    /// None unless the secret is as long as an AES key.
    pub fn new(secret: &[u8]) -> Option<Permutation> {
        match secret.len() {
            16 => FF1::new(secret, 62).ok().map(Permutation::Short),
            24 => FF1::new(secret, 62).ok().map(Permutation::Medium),
            32 => FF1::new(secret, 62).ok().map(Permutation::Long),
            _ => None,
        }
    }

    /// `text` must be base62, and long enough for FF1.
    pub fn apply(&self, direction: Direction, text: &mut [u8]) {
        if text.len() > 2 * HALF_DIGITS {
            let digits: Vec<u16> =
                text.iter().filter_map(|&character| base62::digit(character)).map(u16::from).collect();
            let digits = Vec::from(self.run(direction, FlexibleNumeralString::from(digits)));
            return text.iter_mut().zip(digits).for_each(|(out, digit)| *out = base62::character(digit as u8));
        }
        let (left, right) = text.split_at_mut(text.len() / 2);
        let Halves(a, b) = self.run(direction, Halves(Half::read(left), Half::read(right)));
        a.write(left);
        b.write(right);
    }

    fn run<S: NumeralString>(&self, direction: Direction, digits: S) -> S {
        fn run<S: NumeralString>(ff1: &FF1<impl BlockCipherEncrypt + Clone>, direction: Direction, digits: &S) -> S {
            let result = match direction {
                Direction::Encrypt => ff1.encrypt(&[], digits),
                Direction::Decrypt => ff1.decrypt(&[], digits),
            };
            result.expect("the width and the digits were checked")
        }
        match self {
            Permutation::Short(ff1) => run(ff1, direction, &digits),
            Permutation::Medium(ff1) => run(ff1, direction, &digits),
            Permutation::Long(ff1) => run(ff1, direction, &digits),
        }
    }
}

#[derive(Clone)]
pub struct RcCipher<C>(Rc<C>);

impl<C: KeySizeUser> KeySizeUser for RcCipher<C> {
    type KeySize = C::KeySize;
}

impl<C: KeyInit> KeyInit for RcCipher<C> {
    fn new(key: &Key<Self>) -> Self {
        RcCipher(Rc::new(C::new(key)))
    }
}

impl<C: BlockSizeUser> BlockSizeUser for RcCipher<C> {
    type BlockSize = C::BlockSize;
}

impl<C: BlockCipherEncrypt> BlockCipherEncrypt for RcCipher<C> {
    #[inline]
    fn encrypt_with_backend(&self, work: impl BlockCipherEncClosure<BlockSize = Self::BlockSize>) {
        self.0.encrypt_with_backend(work)
    }
}

struct Halves(Half, Half);

#[derive(Clone, Copy)]
struct Half {
    value: u128,
    modulus: u128,
    digits: usize,
}

/// The last bytes of a word, from the most significant.
struct LastBytes([u8; 16], usize);

impl AsRef<[u8]> for LastBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0[16 - self.1..]
    }
}

impl Half {
    fn read(text: &[u8]) -> Half {
        let append = |half: Half, word: &[u8]| {
            let (value, shift) =
                (base62::value(word).expect("the digits were checked"), u128::from(POWERS[word.len()]));
            Half { value: half.value * shift + value as u128, modulus: half.modulus * shift, ..half }
        };
        text.chunks(WORD_DIGITS).fold(Half { value: 0, modulus: 1, digits: text.len() }, append)
    }

    fn write(self, text: &mut [u8]) {
        let write = |value: u128, word: &mut [u8]| {
            Encoded::new(value as i64, Some(word.len() as i32)).expect("it is below its modulus").write(word)
        };
        if text.len() <= WORD_DIGITS {
            return write(self.value, text);
        }
        let ((high, low), shift) = (text.split_at_mut(self.digits - WORD_DIGITS), u128::from(POWERS[WORD_DIGITS]));
        write(self.value / shift, high);
        write(self.value % shift, low);
    }

    #[inline]
    fn combine(self, other: impl Iterator<Item = u8>, addend: impl Fn(u128, u128) -> u128) -> Half {
        let other = other.fold(0u128, |sum, byte| sum << 8 | u128::from(byte));
        let sum = self.value + addend(other % self.modulus, self.modulus);
        Half { value: if sum >= self.modulus { sum - self.modulus } else { sum }, ..self }
    }
}

impl Operations for Half {
    type Bytes = LastBytes;

    fn numeral_count(&self) -> usize {
        self.digits
    }

    #[inline]
    fn to_be_bytes(&self, _radix: u32, length: usize) -> LastBytes {
        LastBytes(self.value.to_be_bytes(), length)
    }

    #[inline]
    fn add_mod_exp(self, other: impl Iterator<Item = u8>, _radix: u32, _digits: usize) -> Half {
        self.combine(other, |other, _| other)
    }

    #[inline]
    fn sub_mod_exp(self, other: impl Iterator<Item = u8>, _radix: u32, _digits: usize) -> Half {
        self.combine(other, |other, modulus| modulus - other)
    }
}

impl NumeralString for Halves {
    type Ops = Half;

    fn is_valid(&self, radix: u32) -> bool {
        radix == 62
    }

    fn numeral_count(&self) -> usize {
        self.0.digits + self.1.digits
    }

    fn split(&self) -> (Half, Half) {
        (self.0, self.1)
    }

    fn concat(a: Half, b: Half) -> Halves {
        Halves(a, b)
    }
}
