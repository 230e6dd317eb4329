//! Works out the server's history when it becomes a primary, and keeps it on disk. See `logic::fleet::history`.

use super::{folder, unused};
use crate::logic::draw::mark;
use crate::logic::fleet::history::{Evidence, History, PULSE, RESTRAINT, RIPE, Startup};
use crate::logic::fleet::protocol::to_json;
use crate::logic::time::{Lsn, Millis, Monotonic, UnixTime};
use crate::pg::recovery::{self, AtStart};
use crate::pg::{clock, origin, process, wal, xact};
use crate::settings;
use crate::shared::chores::Usage;
use crate::shared::mode::Role;
use crate::shared::parts::Shared;

const FILE: &str = "history.json";
/// A shorter pause in replay is not written down.
const STALL: Millis = 500;

pub struct Past {
    shared: &'static Shared,
    at_start: AtStart,
    /// What the file holds, if there is one.
    saved: Option<History>,
    /// On a standby: how far replay had got at the last look, when that was, and when it got there.
    replay: Option<(Lsn, Monotonic, Monotonic)>,
    restrained_until: Option<Monotonic>,
    pulsed_at: Monotonic,
    /// When a standby may last have heard of it. One may have just before this worker began.
    followed_at: Monotonic,
    has_warned: bool,
}

impl Past {
    pub fn new(shared: &'static Shared, at_start: AtStart) -> Past {
        let saved = match folder::read(FILE).map(|file| file.map(|file| serde_json::from_slice(&file))) {
            Ok(None) => None,
            Ok(Some(Ok(history))) => Some(history),
            // No timeline is 0, so this makes the start an event.
            _ => {
                pgrx::warning!(
                    "idgen: {} cannot be read, so this start counts as a failover",
                    folder::path(FILE).display()
                );
                Some(History::default())
            }
        };
        let mut past = Past {
            shared,
            at_start,
            saved,
            replay: None,
            restrained_until: None,
            pulsed_at: clock::monotonic(),
            followed_at: clock::monotonic(),
            has_warned: false,
        };
        // The last worker may have been ended alone.
        if shared.server.is_restrained() {
            past.restrain();
        }
        past
    }

    /// None on a standby, and until an event is safely on disk. `prepare` sees a new history before callers do.
    pub fn work(&mut self, prepare: impl FnOnce(History)) -> Option<History> {
        let published = self.shared.server.history();
        if published.is_none() {
            self.watch_replay();
            if recovery::in_progress() {
                let history =
                    self.saved.unwrap_or_default().follow(recovery::system_identifier(), recovery::timeline());
                self.save(History { stalled: self.stall().or(history.stalled), ..history });
                return None;
            }
        }
        let before = self.saved.and_then(|saved| saved.event);
        let mut history = published
            .map_or_else(|| History::begin(self.saved, &self.evidence()), |history| self.with_requests(history));
        if published.is_none() || wal::may_have_standbys() {
            self.followed_at = clock::monotonic();
        }
        history.is_followed =
            wal::may_have_standbys() || history.is_followed && clock::monotonic() < self.followed_at + RIPE;
        // Before an event is saved, or the next start would not know that the file is another history's.
        if published.is_none() {
            unused::load(self.shared, history.event == before);
        }
        if !self.save(history) {
            return published;
        }
        if published.is_none() {
            if let Some(event) = history.event.filter(|&event| Some(event) != before) {
                pgrx::log!("idgen: this server has gone through {}", event.kind.describe());
            }
            if history.is_restrained {
                self.restrain();
            }
        }
        if published != Some(history) {
            prepare(history);
            self.shared.server.set_history(history);
        }
        if self.restrained_until.take_if(|&mut until| clock::monotonic() > until).is_some() {
            self.shared.server.set_restrained(false);
        }
        if clock::monotonic() >= self.pulsed_at + PULSE && self.has_standbys() {
            self.pulsed_at = clock::monotonic();
            xact::commit_nothing();
        }
        Some(history)
    }

    /// A standby is promoted at some time. Any other server is about to become a primary.
    pub fn is_standby(&self) -> bool {
        self.at_start.startup == Startup::Standby && recovery::in_progress()
    }

    pub fn is_restrained(&self) -> bool {
        self.restrained_until.is_some()
    }

    /// Tells the standbys that this server grants no more than a switchover skips. The generator must be closed.
    pub fn stop(&mut self) {
        if self.shared.server.history().is_some() && self.has_standbys() {
            self.shared.server.set_restrained(true);
            self.stamp(true);
        }
    }

    fn has_standbys(&self) -> bool {
        self.shared.chores.usage() == Usage::InUse && wal::has_standbys()
    }

    /// The commit tells a standby when this was.
    fn stamp(&self, is_stop: bool) {
        if origin::advance_mark(origin::read_mark().unwrap_or_default().next(recovery::timeline(), is_stop)).is_ok() {
            xact::commit_nothing();
            self.shared.wal.flush(wal::last_commit());
        }
    }

    pub fn forget_file(&mut self) {
        self.saved = None;
    }

    fn watch_replay(&mut self) {
        let (position, now) = (recovery::replayed().0, clock::monotonic());
        self.replay = match self.replay {
            Some((before, looked_at, arrived_after)) => {
                // Looks are a second apart. The wall clock may say more, if it has not stepped meanwhile.
                let arrived = (now - (clock::wall() - recovery::last_arrival())).clamp(looked_at, now);
                Some((position, now, if before == position { arrived_after } else { arrived }))
            }
            None => recovery::in_progress().then_some((position, now, now)),
        };
    }

    /// How long replay has stood still, through restarts too if that was worth saving.
    fn quiet(&self) -> Option<Millis> {
        let (position, now, arrived_after) = self.replay?;
        let stalled = self.saved.and_then(|saved| saved.stalled).filter(|&(at, _)| at == position);
        Some((now - arrived_after).max(stalled.map_or(0, |(_, since)| clock::wall() - since)))
    }

    /// A new one. It is only saved under a lead, since otherwise a promotion's skip counts from the clock.
    fn stall(&self) -> Option<(Lsn, UnixTime)> {
        let (position, quiet, now) = (self.replay?.0, self.quiet()?, clock::wall());
        let is_new = self.saved.and_then(|saved| saved.stalled).is_none_or(|(at, _)| at < position);
        (is_new && quiet >= STALL && origin::read_mark()?.time() > now + 2 * mark::LEAD)
            .then(|| (position, now - quiet))
    }

    fn evidence(&self) -> Evidence {
        Evidence {
            system: recovery::system_identifier(),
            timeline: recovery::timeline(),
            startup: self.at_start.startup,
            label: folder::backup_label(),
            folder: folder::identity(),
            now: clock::wall(),
            last_commit: recovery::last_replayed_commit().unwrap_or(self.at_start.checkpoint_time),
            quiet: self.quiet(),
            replayed: recovery::replayed().1,
            reset: self.at_start.reset,
            mark: origin::read_mark(),
            failover_skip: settings::failover_skip(),
            random: process::random(),
        }
    }

    fn with_requests(&self, mut history: History) -> History {
        let requests = self.shared.chores.history_requests();
        if requests.confirm {
            history = history.confirm(clock::wall(), self.shared.server.mode().role == Role::Member);
        }
        if !history.is_unconfirmed {
            history.own_node = self.shared.server.mode().own_node();
        }
        history.is_restrained &= self.is_restrained();
        if let Some(event) = history.event.as_mut().filter(|_| requests.forget_lead) {
            event.resume_at = UnixTime::default();
        }
        history
    }

    /// Takes the last stop back. A standby that never hears of that is covered by the wait.
    fn restrain(&mut self) {
        self.shared.server.set_restrained(true);
        self.stamp(false);
        self.restrained_until = Some(clock::monotonic() + RESTRAINT);
    }

    /// False if it should be on disk, and is not. A server where idgen is not in use gets no file.
    fn save(&mut self, history: History) -> bool {
        let is_wanted = match self.shared.chores.usage() {
            Usage::InUse => true,
            Usage::Unknown => self.saved.is_some() || history.event.is_some(),
            Usage::Erasing | Usage::Erased => false,
        };
        if is_wanted && self.saved != Some(history) {
            match folder::replace(&folder::path(FILE), to_json(&history).as_bytes()) {
                Ok(()) => (self.saved, self.has_warned) = (Some(history), false),
                Err(error) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        pgrx::warning!("idgen: cannot write {}: {error}", folder::path(FILE).display());
                    }
                    return false;
                }
            }
        }
        true
    }
}
