//! The calls for an ID that this server has refused, for monitoring.

use super::link::StoredFailure;
use crate::logic::error::{Error, Failure};
use crate::logic::time::{Millis, Monotonic};
use crate::pg::clock;
use crate::pg::shmem::{Arena, Locked};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// For how long a refusal is shown if nobody asks for the same again.
const SHOWN_FOR: Millis = 300_000;

pub struct Refusals {
    count: AtomicU64,
    /// A digest of the tag that was last refused, until that is served. 0 for none.
    line: AtomicU64,
    last: Locked<Option<(StoredFailure, Monotonic)>>,
}

impl Refusals {
    pub(super) fn new(arena: &mut Arena) -> Refusals {
        Refusals { count: AtomicU64::new(0), line: AtomicU64::new(0), last: arena.locked(None) }
    }

    /// For the outcome of a call that could not take the hot path. Snowflake IDs have an empty `tag`.
    pub fn note<T>(&self, tag: &[u8], outcome: &Result<T, Error>) {
        let line = || seahash::hash(tag) | 1;
        match outcome {
            Ok(_) if self.line.load(SeqCst) != 0 => _ = self.line.compare_exchange(line(), 0, SeqCst, SeqCst),
            Err(error) if error.is_refusal() => {
                let refused = (StoredFailure::new(&error.clone().into()), clock::monotonic());
                self.last.with(|last| *last = Some(refused));
                self.line.store(line(), SeqCst);
                self.count.fetch_add(1, SeqCst);
            }
            _ => {}
        }
    }

    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    /// The last one, unless the same has been served since.
    pub fn recent(&self) -> Option<Failure> {
        let (failure, at) = self.last.with(|last| *last).filter(|_| self.line.load(SeqCst) != 0)?;
        (clock::monotonic() < at + SHOWN_FOR).then(|| failure.get())
    }
}
