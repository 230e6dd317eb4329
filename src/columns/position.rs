//! The `last_value` and `is_called` that an adopted sequence shows.

use super::sequences::{self, Sequence};
use super::{generators, limits};
use crate::caller::position::{self, Position};
use crate::caller::segments;
use crate::logic::columns::label::{self, Generator};
use crate::logic::draw::pick::Pick;
use crate::logic::error::Result;
use crate::pg::{self, process, text};
use crate::shared::parts::{self, shared};

/// None unless the sequence is adopted.
pub fn find(oid: u32) -> Result<Option<(i64, bool)>> {
    let Some((label, sequence)) = sequences::label(oid).zip(Sequence::find(oid)?) else { return Ok(None) };
    // Without the preload it is not known, and the maximum tells a restore so.
    if parts::attached().is_none() {
        return Ok(None);
    }
    let (options, stored) = (sequence.options, pg::sequence::read(oid));
    // A `setval` that has gone past idgen still counts.
    let open = stored.map(|row| (row.last_value, row.is_called)).filter(|&state| !sequence.is_exhausted(state));
    let floor = label.floor.max(open.map(|state| sequence.passed(state)));
    let passed = passed(&label.generator)?.max(floor).unwrap_or(options.start - 1);
    let step = if label.generator.tag().is_some() { options.increment } else { 1 };
    let uncalled = open.filter(|state| !state.1).map(|state| state.0).or(stored.map(|row| row.log_cnt));
    let (last_value, is_called) = label::shown(passed, step, options.min, uncalled);
    // Calls that have failed at the end moved the counter, and would not have moved the sequence.
    let is_over = last_value > options.max && !limits::may_pass_max(&sequence)?;
    let last_given = options.max - (options.max - last_value.max(options.max)).rem_euclid(step);
    Ok(Some(if is_over { (last_given.max(options.min), true) } else { (last_value, is_called) }))
}

/// The next value exceeds it. None if this database has not used the generator.
fn passed(generator: &Generator) -> Result<Option<i64>> {
    let Some(tag) = generator.tag() else { return Ok(Some(position::of_snowflakes()?).filter(|&last| last > 0)) };
    let known = position::of_tag(generators::name(tag))?;
    // An application may wait for keys above the position, so a member gives up a value to know its next.
    let is_rough = known.as_ref().is_some_and(|known| known.is_rough);
    if is_rough
        && process::may_write()
        && shared()?.link.status().is_connected
        && let Ok((value, _)) = segments::by_name(&text::encode(tag), Pick::Next)
    {
        return Ok(Some(value));
    }
    Ok(known.map(|Position { passed, .. }| passed))
}
