//! The worker's care of the snowflake generator: opens and closes it, and keeps the mark ahead.
//! The generator is granted only what both the durable mark and the lease cover.

use crate::logic::codes::layout::Layout;
use crate::logic::draw::keeper::Keeper;
use crate::logic::draw::mark::{self, LastUse, Stamped};
use crate::logic::fleet::history::{self, History};
use crate::logic::fleet::lease::Lease;
use crate::logic::time::{Lsn, Millis, Monotonic, UnixTime};
use crate::pg::{clock, origin, recovery};
use crate::shared::parts::Shared;

/// How often a restrained limit follows the clock. Each time wakes the callers, who wake the worker.
const EASING: Millis = 50;

pub struct MarkWriter {
    shared: &'static Shared,
    layout: Layout,
    lease: Option<Lease>,
    keeper: Keeper,
    /// The mark at the start, while the server is restrained.
    restrained_from: Option<UnixTime>,
    eased_at: Monotonic,
    last_use: LastUse,
}

impl MarkWriter {
    /// Starts closed, and above every ID that this server may have issued.
    pub fn resume(shared: &'static Shared, layout: Layout, history: History) -> MarkWriter {
        let mut writer = MarkWriter {
            shared,
            layout,
            lease: None,
            keeper: Keeper::default(),
            restrained_from: None,
            eased_at: Monotonic::default(),
            last_use: LastUse::default(),
        };
        writer.close();
        let resumed_at = writer.skip_lost(history, true);
        writer.restrained_from = shared.server.is_restrained().then_some(resumed_at);
        writer
    }

    /// Returns where IDs resume. Only at a start does the stored mark say more than the generator.
    pub fn skip_lost(&self, history: History, is_start: bool) -> UnixTime {
        let stored = origin::read_mark().map(Stamped::time);
        let (resume_at, skip) = history.event.map_or_else(Default::default, |event| (event.resume_at, event.skip));
        let time = stored.filter(|_| is_start).unwrap_or_default().max(resume_at);
        let skipped = if resume_at > clock::wall() { Millis::from(skip) * 1000 } else { 0 };
        self.shared.snowflakes.resume(self.layout, time, mark::LEAD + 2 * mark::STRIDE + skipped);
        // Standbys get the skip too, even if no ID is drawn before one of them takes over.
        if stored.is_some_and(|stored| stored < resume_at) {
            self.write(resume_at).into_iter().for_each(|position| self.shared.wal.want(position));
        }
        time
    }

    pub fn close(&mut self) {
        // The next lease starts with a fresh mark, in case the stored one is cleared meanwhile.
        (self.lease, self.keeper) = (None, Keeper::default());
        self.shared.snowflakes.close(self.layout);
    }

    pub fn follow_grant(&mut self) {
        let granted = self.shared.snowflakes.granted();
        if granted == self.lease {
            return;
        }
        if self.lease.zip(granted).is_none_or(|(open, granted)| !open.is_same(granted)) {
            self.close();
            granted.into_iter().for_each(|lease| self.shared.snowflakes.open(self.layout, lease));
        }
        self.lease = granted;
        self.publish();
    }

    /// Writes only when a caller asks or one has come lately, so an idle server writes nothing.
    pub fn move_mark(&mut self) {
        let (clock, monotonic) = (self.shared.snowflakes.last_clock(), clock::monotonic());
        if clock != self.last_use.clock {
            self.last_use = LastUse { clock, noticed_at: monotonic };
        }
        if self.keeper.pending.is_some() {
            return;
        }
        let is_asked = self.shared.snowflakes.take_mark_request();
        let warm = self.is_warm().then(clock::wall);
        // The time that callers want to issue at.
        let now = if is_asked { Some(self.shared.snowflakes.last_clock()) } else { warm };
        // A clock that leaps past the time field must not drag the mark along.
        let (Some(now), Some(lease)) = (now.filter(|&now| now < self.layout.end()), self.lease) else { return };
        if let Some(target) = self.keeper.next_mark(now, self.shared.snowflakes.reached(self.layout), lease.until) {
            self.keeper.pending = self
                .write(target)
                .inspect(|&position| self.shared.wal.want(position))
                .map(|position| (target, position));
        }
    }

    /// Whether the mark has to be kept ahead with nobody asking.
    pub fn is_warm(&self) -> bool {
        self.keeper.mark.0 > 0 && self.last_use.is_warm(clock::wall(), clock::monotonic())
    }

    pub fn confirm_mark(&mut self) {
        if self.keeper.confirm(self.shared.wal.durable()) {
            self.publish();
            // A caller may have asked again meanwhile, and will not wake the worker twice.
            self.shared.signals.worker().set();
        } else if self.restrained_from.take_if(|_| !self.shared.server.is_restrained()).is_some() {
            self.publish();
        } else if self.restrained_from.is_some() && clock::monotonic() >= self.eased_at + EASING {
            self.eased_at = clock::monotonic();
            self.publish();
        }
    }

    fn write(&self, time: UnixTime) -> Option<Lsn> {
        let written = origin::advance_mark(Stamped::new(time, recovery::timeline().into()));
        self.shared.snowflakes.set_mark_error(written.as_ref().err().map(|failure| failure.message.as_str()));
        written.ok()
    }

    fn publish(&self) {
        let limit = self.restrained_from.map_or(UnixTime::NEVER, |mark| history::restrained_limit(mark, clock::wall()));
        if let Some(lease) = self.lease {
            self.shared.snowflakes.extend(self.layout, lease, self.keeper.mark, limit);
        }
    }
}
