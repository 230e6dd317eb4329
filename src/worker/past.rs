//! Works out the server's history when it becomes a primary, and keeps it on disk. See `logic::fleet::history`.

use super::folder;
use crate::logic::draw::mark;
use crate::logic::fleet::history::{Evidence, History, RESTRAINT};
use crate::logic::fleet::protocol::to_json;
use crate::logic::time::{Lsn, Millis, Monotonic, UnixTime};
use crate::pg::recovery::{self, AtStart};
use crate::pg::{clock, origin, process, wal, xact};
use crate::settings;
use crate::shared::chores::Usage;
use crate::shared::memory::Shared;
use crate::shared::mode::Role;

const FILE: &str = "history.json";
/// A shorter pause in replay is not written down.
const STALL: Millis = 500;

pub struct Past {
    shared: &'static Shared,
    at_start: AtStart,
    /// What the file holds, if there is one.
    saved: Option<History>,
    /// On a standby: how far replay had got at the last look, when that was, and the look before it got there.
    replay: Option<(Lsn, Monotonic, Monotonic)>,
    /// After a restart: what the standbys must have received, and how long to wait for that.
    restraint: Option<(Lsn, Monotonic)>,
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
        let mut past = Past { shared, at_start, saved, replay: None, restraint: None, has_warned: false };
        if let Some(history) = shared.server.history().filter(|_| shared.server.has_standbys_away()) {
            past.restrain(history);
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
        let history = published
            .map_or_else(|| History::begin(self.saved, &self.evidence()), |history| self.with_requests(history));
        if !self.save(history) {
            return published;
        }
        if published.is_none() {
            if let Some(event) = history.event.filter(|&event| Some(event) != before) {
                pgrx::log!("idgen: this server has gone through {}", event.kind.describe());
            }
            self.announce(history);
        }
        if published != Some(history) {
            prepare(history);
            self.shared.server.set_history(history);
        }
        if self
            .restraint
            .take_if(|&mut (position, until)| {
                wal::standbys_at(position) >= history.standbys || clock::monotonic() > until
            })
            .is_some()
        {
            self.shared.server.set_standbys_away(false);
        }
        Some(history)
    }

    pub fn is_restrained(&self) -> bool {
        self.restraint.is_some()
    }

    /// Notes how many standbys will see the shutdown checkpoint, if one follows.
    pub fn stop(&mut self) {
        if let Some(history) = self.shared.server.history() {
            let awaited = if self.is_restrained() { history.standbys } else { 0 };
            self.save(History { standbys: wal::standbys_at(Lsn(0)).max(awaited), ..history });
        }
    }

    pub fn forget_file(&mut self) {
        self.saved = None;
    }

    fn watch_replay(&mut self) {
        let (position, now) = (recovery::replayed().0, clock::monotonic());
        self.replay = match self.replay {
            Some((before, looked_at, arrived_after)) => {
                Some((position, now, if before == position { arrived_after } else { looked_at }))
            }
            None => recovery::in_progress().then_some((position, now, now)),
        };
    }

    /// How long replay has stood still, through restarts too if that was worth saving.
    fn quiet(&self) -> Millis {
        let Some((position, now, arrived_after)) = self.replay else { return 0 };
        let stalled = self.saved.and_then(|saved| saved.stalled).filter(|&(at, _)| at == position);
        (now - arrived_after).max(stalled.map_or(0, |(_, since)| clock::wall() - since))
    }

    /// A new one. It is only saved under a lead, since otherwise a promotion's skip counts from the clock.
    fn stall(&self) -> Option<(Lsn, UnixTime)> {
        let (position, quiet, now) = (self.replay?.0, self.quiet(), clock::wall());
        let is_new = self.saved.and_then(|saved| saved.stalled).is_none_or(|(at, _)| at < position);
        (is_new && quiet >= STALL && origin::read_mark()?.time() > now + 2 * mark::LEAD)
            .then(|| (position, now - quiet))
    }

    fn evidence(&self) -> Evidence {
        let shutdown = self.replay.and_then(|_| xact::try_transaction(|| Ok(recovery::streamed_shutdown())).ok()?);
        Evidence {
            system: recovery::system_identifier(),
            timeline: recovery::timeline(),
            recovery: self.at_start.recovery,
            label: folder::backup_label(),
            folder: folder::identity(),
            now: clock::wall(),
            last_commit: recovery::last_replayed_commit().unwrap_or(self.at_start.checkpoint_time),
            quiet: self.quiet(),
            shutdown,
            stopped_at: self.at_start.was_shut_down.then_some(self.at_start.checkpoint_time),
            mark: origin::read_mark(),
            failover_skip: settings::failover_skip(),
            lease_time: settings::lease_time(),
            random: process::random(),
        }
    }

    fn with_requests(&self, mut history: History) -> History {
        let requests = self.shared.chores.history_requests();
        if requests.confirm {
            history = history.confirm(clock::wall(), self.shared.server.mode().role == Role::Member);
        }
        if !history.is_unconfirmed {
            history.own_node = self.shared.server.own_node();
        }
        if let Some(event) = history.event.as_mut().filter(|_| requests.forget_lead) {
            event.resume_at = UnixTime::default();
        }
        history
    }

    fn announce(&mut self, history: History) {
        // A standby that gets this record can no longer take the last shutdown for a switchover.
        if self.at_start.was_shut_down {
            self.shared.wal.flush(wal::write_noop());
        }
        if history.restrained_until > clock::wall() {
            self.restrain(history);
        }
    }

    fn restrain(&mut self, history: History) {
        let position = wal::write_noop();
        self.shared.wal.flush(position);
        self.restraint =
            Some((position, clock::monotonic() + (history.restrained_until - clock::wall()).min(RESTRAINT)));
        self.shared.server.set_standbys_away(true);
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
