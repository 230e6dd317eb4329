//! The two ends of an adopted sequence's range.

use super::inventory::{self, Column};
use super::sequences::{self, Sequence};
use crate::logic::error::{Error, Result};
use crate::pg::{self, spi};

/// For a state that a user has asked for.
pub fn check_start(sequence: &Sequence, state: (i64, bool)) -> Result<()> {
    if sequence.passed(state) >= 0 {
        return Ok(());
    }
    let widening = inventory::of_sequence(sequence.oid)?.first().map(Column::widening);
    let remedy = widening.map(|widening| format!("To make room for more keys, run {widening}"));
    Err(Error::Unsuitable {
        what: sequence.place(),
        problem: "cannot go on below 1, where every generator starts",
        remedy,
    })
}

/// Widening a serial leaves its sequence's type behind, which then sets no limit. Nor does it for snowflake IDs.
pub fn may_pass_max(&Sequence { oid, options, .. }: &Sequence) -> Result<bool> {
    if options.limit() < i64::MAX || options.max == i64::MAX {
        return Ok(false);
    }
    if sequences::label(oid).is_some_and(|label| label.generator.tag().is_none()) {
        return Ok(true);
    }
    let Some((table, number)) = pg::sequence::column(oid) else { return Ok(false) };
    let sql = "SELECT atttypid::integer FROM pg_attribute WHERE attrelid = $1::oid AND attnum = $2";
    Ok(pg::schema::room(spi::value(sql, &[&table, &i64::from(number)])?) > Some(options.max))
}
