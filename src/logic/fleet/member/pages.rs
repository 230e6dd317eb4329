//! What a member sends a page at a time: its report of all that it knows, and its requests to learn.

use super::{Effect, Member, Situation};
use crate::logic::draw::slot::RETRY;
use crate::logic::error::Result;
use crate::logic::fleet::memory::{self, Page};
use crate::logic::fleet::protocol::{Cursor, Fact, Report, Request};
use crate::logic::fleet::record::{FleetId, Standing};
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Store;

/// A report that is under way.
pub(super) struct Reporting {
    pub page: Page,
    /// What follows the page that was sent.
    pub next: Option<Page>,
    /// Keys go by name alone until the allocator says that it lacks one.
    pub has_secrets: bool,
    /// The record's count when the report began.
    pub unshared: i64,
}

impl<C> Member<C> {
    pub(super) fn page(
        &mut self,
        home: Option<&impl Store>,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<Option<Request>> {
        let Some(welcome) = self.welcome.clone() else { return Ok(None) };
        if at.now < self.page_at {
            return Ok(None);
        }
        // If this is lost or put off, it is sent again after a pause.
        self.page_at = at.now + RETRY;
        if !at.is_standby && (welcome.wants_report || !self.record.has_joined(welcome.fleet)) {
            // Rows that an open transaction is adding would be missing from the report.
            if self.reporting.is_some() || !home.map_or(Ok(false), |home| home.has_other_writers())? {
                return self.report(home, welcome.fleet, effects).map(Some);
            }
            return Ok(None);
        }
        if at.is_standby || home.is_none() || !welcome.has_facts {
            self.page_at = at.next_heartbeat();
            return Ok(None);
        }
        if let Some((cursor, _)) = self.round {
            return Ok(Some(Request::Learn(cursor)));
        }
        (self.round_began, self.news_heeded) = (at.now, welcome.urgent_news);
        Ok(Some(Request::Learn(Cursor { since: self.seat.saved, round: None })))
    }

    /// The same page until it is taken.
    fn report(&mut self, home: Option<&impl Store>, fleet: FleetId, effects: &mut Vec<Effect<C>>) -> Result<Request> {
        if self.reporting.is_none() {
            // Only a member's copy of the list and the leases is of any use to an allocator.
            if let Some(home) = home.filter(|_| self.record.standing != Standing::Joined && self.record.fleet == fleet)
            {
                home.forget_fleet()?;
            }
            // Its own counters are durably stale before the allocator hears of them.
            if !self.record.has_joined(fleet) {
                self.give_up_reserves(home, effects)?;
                self.change_record(home, |record| record.join(fleet))?;
            }
        }
        let fresh = Reporting { page: Page::First, next: None, has_secrets: false, unshared: self.record.unshared };
        let (reporting, mut facts) = (self.reporting.get_or_insert(fresh), Vec::new());
        if let Some(home) = home {
            (facts, reporting.next) = memory::read(home, &self.record, &reporting.page)?;
        }
        for fact in &mut facts {
            if let Fact::Key(name, _) = fact
                && !reporting.has_secrets
            {
                *fact = Fact::KeyName(name.clone());
            }
        }
        let (Seat { era, predecessor, .. }, is_foreign) = (self.seat, self.record.is_foreign);
        Ok(Request::Report(Report { era, predecessor, is_foreign, facts, is_last: reporting.next.is_none() }))
    }
}
