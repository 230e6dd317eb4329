//! A simulated server's care of its history, as the background worker takes it.

use super::server::{LAYOUT, Server};
use crate::logic::fleet::history::{Evidence, History, PULSE, RESTRAINT, RIPE, Startup};
use crate::logic::fleet::store::Host;

impl Server {
    fn save_history(&self, history: History) -> bool {
        let is_saved = !self.faults.get().is_folder_full || self.folder.borrow().history == Some(history);
        if is_saved {
            self.folder.borrow_mut().history = Some(history);
        }
        is_saved
    }

    fn evidence(&self) -> Evidence {
        let (folder, disk, run) = (self.folder.borrow(), self.disk.borrow(), self.run());
        let is_promoted = matches!(run.startup, Some(Startup::Standby | Startup::Archive));
        Evidence {
            system: disk.system,
            timeline: disk.timeline(),
            startup: run.startup.unwrap_or(Startup::Plain),
            label: folder.label,
            folder: folder.identity,
            now: self.clock(),
            last_commit: disk.last_commit,
            quiet: run.received_at.map(|at| self.common.time() - at),
            replayed: disk.timeline() - u32::from(is_promoted),
            reset: folder.reset,
            mark: disk.mark,
            failover_skip: self.failover_skip(),
            random: self.random(),
        }
    }

    pub fn work(&self, has_standbys: bool) {
        let (saved, published, now) = (self.folder.borrow().history, self.run().history, self.common.time());
        if self.is_standby() {
            let disk = self.disk.borrow();
            self.save_history(saved.unwrap_or_default().follow(disk.system, disk.timeline()));
            return;
        }
        let mut history = published.unwrap_or_else(|| History::begin(saved, &self.evidence()));
        if self.run().is_confirmed {
            history = history.confirm(self.clock(), self.is_member());
        }
        if !history.is_unconfirmed {
            history.own_node = self.pin().or(Some(0)).filter(|_| !self.is_member());
        }
        history.is_restrained &= self.run().resumed_at.is_none_or(|at| now < at + RESTRAINT);
        let followed_at = self.run().followed_at.filter(|_| !has_standbys).unwrap_or(now);
        self.run().followed_at = Some(followed_at);
        history.is_followed = has_standbys || history.is_followed && now < followed_at + RIPE;
        if published != Some(history) && self.save_history(history) {
            self.publish(history, published.is_none());
            if let Some(event) = history
                .event
                .filter(|event| saved.and_then(|saved| saved.event).is_none_or(|known| known.id != event.id))
            {
                self.log(event.kind.describe());
            }
        }
        if self.run().history.is_none() {
            return;
        }
        if self.run().resumed_at.is_none() && self.flush() {
            self.run().resumed_at = Some(now);
        }
        if has_standbys && now >= self.run().pulsed_at + PULSE {
            self.run().pulsed_at = now;
            self.log_record(|disk, _| disk.last_commit = self.clock());
        }
    }

    fn publish(&self, history: History, is_start: bool) {
        let (mark, record) =
            (self.disk.borrow().mark.unwrap_or_default(), self.disk.borrow().record.unwrap_or_default());
        let mut time = history.event.map_or_else(Default::default, |event| event.resume_at);
        if is_start {
            if mark.is_stop() {
                self.stamp_mark(false);
            }
            time = time.max(mark.time()).max(record.mark.time());
            let mut run = self.run();
            (run.primary_since, run.mark_at_start) = (self.common.time(), time);
        }
        self.run().generator.skip_to(LAYOUT, time);
        if time > mark.time() {
            self.raise_mark(time);
        }
        self.flush();
        self.run().history = Some(history);
    }
}
