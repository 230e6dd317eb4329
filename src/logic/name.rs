//! Names of tags and keys: any text, up to a length that fits in shared memory.

use arrayvec::ArrayString;

pub const MAX_BYTES: usize = 255;

pub type Name = ArrayString<MAX_BYTES>;

/// As much of `text` as fits.
pub fn clip<const N: usize>(text: &str) -> ArrayString<N> {
    let mut clipped = ArrayString::new();
    clipped.push_str(&text[..text.floor_char_boundary(N)]);
    clipped
}
