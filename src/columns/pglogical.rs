//! pglogical reads a sequence's row from C, past every hook, and sends a little more than it finds.
//! So where it is installed, an adopted sequence shows such a reader a second row.
//!
//! Invariant: that row is at least every value that this server has drawn from the sequence.

use crate::pg::sequence::Options;
use crate::pg::{self, cache, schema};

/// How many values one write covers. pglogical itself sends at least as many ahead.
const AHEAD: i64 = 1000;

pub fn is_installed() -> bool {
    schema::relation(c"pglogical", c"sequence_state").is_some()
}

/// Returns how far the row now reaches. The caller holds a lock on the sequence.
pub fn cover(sequence: u32, options: &Options, value: i64) -> i64 {
    let ahead = value.saturating_add(AHEAD.saturating_mul(options.increment));
    pg::sequence::show_to_scans(sequence, ahead.min(options.max))
}

/// For a sequence that has just been exhausted, or was before pglogical came.
pub fn show(sequence: u32, options: &Options, last_value: i64) {
    if is_installed() {
        pg::sequence::show_to_scans(sequence, last_value.min(options.max));
        cache::invalidate(sequence.into());
    }
}
