//! What one server may do to a tag that others depend on. It may be a staging clone.

use super::counter::Counter;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::reserve;
use crate::logic::fleet::store::Store;
use uuid::Uuid;

/// Whatever a member says that it has issued, half of bigint is left.
const MEMBERS_LIMIT: i64 = 1 << 62;

#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    /// A session in this database.
    Own,
    /// The allocator's own server has the nil id.
    Member(Uuid),
}

impl Asker {
    pub const BESIDE: Asker = Asker::Member(Uuid::nil());

    pub fn server(self) -> Uuid {
        if let Asker::Member(id) = self { id } else { Uuid::nil() }
    }

    /// `stored` is the highest key that the asker has in its own tables.
    pub fn check_advance<S: Store>(self, store: &S, counter: &Counter<S>, past: i64, stored: i64) -> Result<()> {
        let from = counter.highest().max(stored);
        if self == Asker::Own || past <= counter.highest() {
            return Ok(());
        }
        if past > from
            && past - from > reserve::share(from, store.limit_of(&counter.key().tag, None)?.unwrap_or(i64::MAX))
        {
            return Err(too_far(counter, past));
        }
        check_issued(counter, past)
    }

    pub fn check_drop<S: Store>(self, store: &S, counter: &Counter<S>) -> Result<()> {
        match self.limit_of_others(store, counter)? {
            Some(_) => Err(Error::drop_out_of_reach(&counter.key().tag)),
            None => Ok(()),
        }
    }

    /// Blocks may shrink only to fit the others' keys, and grow only as far as they still fit them.
    pub fn check_steps<S: Store>(self, store: &S, counter: &Counter<S>, steps: Steps) -> Result<()> {
        let Some(limit) = self.limit_of_others(store, counter)? else { return Ok(()) };
        let (before, fitting) = (counter.steps(), Steps::fitting(limit, 1));
        let least = fitting.unwrap_or(before);
        let shrinks = steps.step < before.step.min(least.step) || steps.max_step < before.max_step.min(least.max_step);
        let outgrows = fitting.is_some_and(|fitting| steps.max_step > before.max_step.max(fitting.max_step));
        if shrinks || outgrows {
            Err(Error::steps_out_of_reach(&counter.key().tag, steps.step, steps.max_step))
        } else {
            Ok(())
        }
    }

    /// None unless a column on another server draws on the tag.
    fn limit_of_others<S: Store>(self, store: &S, counter: &Counter<S>) -> Result<Option<i64>> {
        match self {
            Asker::Own => Ok(None),
            Asker::Member(id) => store.limit_of(&counter.key().tag, Some(id)),
        }
    }
}

/// For values that a member says were issued already.
pub fn check_issued(counter: &Counter<impl Store>, past: i64) -> Result<()> {
    if past > MEMBERS_LIMIT.max(counter.highest()) { Err(too_far(counter, past)) } else { Ok(()) }
}

fn too_far(counter: &Counter<impl Store>, past: i64) -> Error {
    Error::advance_out_of_reach(&counter.key().tag, past)
}
