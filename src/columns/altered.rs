//! `ALTER SEQUENCE` and `TRUNCATE ... RESTART IDENTITY` on an adopted sequence.
//!
//! The sequence is opened at its true position, so that PostgreSQL checks and changes it as it would
//! any other. After the statement it is closed again, and its generator follows.

use super::restart::{self, Cause};
use super::sequences::{self, Sequence};
use super::{defaults, generators, limits, position};
use crate::logic::error::Result;
use crate::pg::local::Local;
use crate::pg::xact;
use std::cell::RefCell;

/// A sequence as it was when the running statement began to alter it.
#[derive(Clone, Copy)]
struct Reopened {
    oid: u32,
    transaction: u32,
    state: (i64, bool),
    increment: i64,
    /// It is at its maximum, where calls that fail move the generator all the same.
    may_have_failed: bool,
}

static REOPENED: Local<RefCell<Vec<Reopened>>> = Local::new(RefCell::new(Vec::new()));

/// Whether the running statement has opened the sequence, and will close it.
pub fn is_reopened(oid: u32) -> bool {
    REOPENED.borrow().iter().any(|known| (known.oid, known.transaction) == (oid, xact::command().0))
}

/// Returns it, if it is adopted. The caller holds its lock.
pub fn reopen(oid: u32) -> Result<Vec<u32>> {
    let Some((sequence, (last_value, is_called))) = Sequence::find(oid)?.zip(position::find(oid)?) else {
        return Ok(Vec::new());
    };
    // One statement may alter it twice.
    if !is_reopened(oid) || sequence.is_exhausted(sequence.state()) {
        let state = (last_value.min(sequence.options.max), is_called);
        let may_have_failed = last_value <= sequence.options.max && sequence.passed(state) >= sequence.options.max;
        sequence.replace(state);
        let (transaction, mut reopened) = (xact::command().0, REOPENED.borrow_mut());
        reopened.retain(|known| known.oid != oid && known.transaction == transaction);
        reopened.push(Reopened { oid, transaction, state, increment: sequence.options.increment, may_have_failed });
    }
    Ok(vec![oid])
}

/// Has the generator follow what the statement has done to the sequence.
pub fn close_again(sequence: &Sequence) -> Result<()> {
    let before = REOPENED.borrow_mut().extract_if(.., |known| known.oid == sequence.oid).next();
    let before = before.filter(|known| known.transaction == xact::command().0);
    let Some(label) = sequences::label(sequence.oid) else { return Ok(()) };
    let (state, generator, increment) = (sequence.state(), &label.generator, sequence.options.increment);
    let is_open = before.is_some() || !sequence.is_exhausted(state);
    let is_restarted = is_open && before.is_none_or(|before| before.state != state);
    let suitable = sequence
        .check_suitable()
        .and_then(|()| if is_restarted { limits::check_start(sequence, state) } else { Ok(()) });
    if let Err(error) = suitable {
        return if restart::is_only_user(sequence, generator)? { release(sequence) } else { Err(error) };
    }
    generators::check_increment(generator, sequence)?;
    if is_open {
        sequence.exhaust(state);
    }
    // ALTER TABLE may have given an identity its plain form.
    if before.is_some() || !is_open {
        defaults::settle(sequence, Some(generator))?;
    }
    let past = sequence.passed(state);
    match before {
        _ if is_restarted => restart::move_to(sequence, generator, past, Cause::Ddl),
        Some(before)
            if (before.increment != increment || before.may_have_failed)
                && restart::is_only_user(sequence, generator)? =>
        {
            restart::try_to_move(sequence, generator, past, Cause::Ddl).map(drop)
        }
        // A client may take the values below the next one as its own, so that is a whole increment on.
        Some(before) if before.increment < increment => match generators::highest_issued(generator)? {
            0 => Ok(()),
            last => generators::pass(generator, sequence.after(last), generators::SHORT_LEAD, &sequence.place(), None)
                .map(drop),
        },
        _ => Ok(()),
    }
}

/// For a sequence that has been made to do what no generator does. It is open, and at its true position.
fn release(sequence: &Sequence) -> Result<()> {
    sequence.set_label(None);
    defaults::settle(sequence, None)
}

pub fn exhaust_again(sequence: &Sequence) {
    if sequences::label(sequence.oid).is_some() && !sequence.is_exhausted(sequence.state()) {
        sequence.exhaust((0, true));
    }
}
