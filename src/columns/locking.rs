//! Takes the locks that adopting and reverting need, without causing a writer an error or a long wait.
//!
//! A waiting process looks for a deadlock once, after `deadlock_timeout`. We wait far shorter than
//! that, and not at all while someone waits for us, so no writer ever finds itself in one.

use super::defaults;
use super::inventory::Column;
use crate::logic::columns::label::Generator;
use crate::logic::error::{Error, Result};
use crate::logic::time::Millis;
use crate::pg::lock::{self, Mode};
use crate::pg::{clock, process, schema, spi, xact};

/// How long others may queue behind one attempt, and the pause before the next.
const ATTEMPT: Millis = 100;
/// How long to go on trying while someone waits for a lock that this transaction took earlier.
const WHILE_BLOCKING: Millis = 500;

/// The tables of `columns` with their children, and then `sequences`. It tries for as long as
/// `patience` or `lock_timeout` allows.
pub fn lock(columns: &[Column], mode: Mode, sequences: &[u32], patience: Option<Millis>, what: &str) -> Result<()> {
    if let Some(foreign) = columns.iter().find(|column| !schema::is_owner(column.relation)) {
        return Err(Error::NotOwner(format!("table {}", foreign.table)));
    }
    let tables = columns.iter().flat_map(|column| lock::family(column.relation)).map(|table| (table, mode));
    let all: Vec<_> = tables.chain(sequences.iter().map(|&sequence| (sequence, Mode::Writers))).collect();
    let (began, mut blocking_since) = (clock::monotonic(), None);
    let attempt = |may_wait: bool| {
        xact::try_savepoint(|| match may_wait {
            true => {
                lock::take_within(&all, (ATTEMPT / all.len() as Millis).max(10));
                Ok(())
            }
            false if all.iter().all(|&(relation, mode)| lock::try_take(relation, mode)) => Ok(()),
            false => Err(Error::Busy(what.into())),
        })
    };
    let mut may_wait = false;
    while let Err(failure) = attempt(may_wait) {
        if !failure.is_lock_timeout() {
            return Err(Error::Relayed(failure));
        }
        process::wait_for_clock(if may_wait { ATTEMPT } else { 1 });
        let now = clock::monotonic();
        blocking_since = is_blocking()?.then(|| blocking_since.unwrap_or(now));
        let is_overdue = patience.or(lock::timeout()).is_some_and(|patience| now > began + patience);
        if is_overdue || blocking_since.is_some_and(|since| now > since + WHILE_BLOCKING) {
            return Err(Error::Busy(what.into()));
        }
        may_wait = blocking_since.is_none();
    }
    Ok(())
}

/// Readers are kept out only if a default has to change.
pub fn mode(columns: &[Column], generator: Option<&Generator>) -> Result<Mode> {
    Ok(if defaults::are_settled(columns, generator)? { Mode::Writers } else { Mode::Everyone })
}

fn is_blocking() -> Result<bool> {
    spi::value(
        "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))",
        &[],
    )
}
