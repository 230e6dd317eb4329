//! How far the snowflake generator may go: as far as both the durable mark and the lease reach.

use super::mark;
use crate::logic::time::{Lsn, UnixTime};

#[derive(Clone, Copy, Debug, Default)]
pub struct Keeper {
    /// It is 0 while the generator is closed, and until the first is durable.
    pub mark: UnixTime,
    /// A mark that is written, and the WAL position at which it becomes durable.
    pub pending: Option<(UnixTime, Lsn)>,
}

impl Keeper {
    /// The mark to write for callers that want to issue at `now`, under a lease that lasts `until`.
    pub fn next_mark(&self, now: UnixTime, reached: UnixTime, until: UnixTime) -> Option<UnixTime> {
        // A clock that leaps past the lease must not drag the mark along.
        let target = mark::target(now, reached).min(until + mark::LEAD);
        (self.pending.is_none() && mark::is_due(self.mark, now, reached) && target > self.mark).then_some(target)
    }

    /// Says whether the mark has moved.
    pub fn confirm(&mut self, durable: Lsn) -> bool {
        let confirmed = self.pending.take_if(|&mut (_, position)| position <= durable);
        confirmed.map(|(mark, _)| self.mark = mark).is_some()
    }
}
