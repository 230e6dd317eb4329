//! What each reply means to a member, and what it saves of it.

use super::{Effect, HEARTBEAT, Member, Reporting, Situation, fresh_id};
use crate::logic::draw::slot::RETRY;
use crate::logic::error::{Error, QUERY_CANCELED, Result};
use crate::logic::fleet::lease::{Entry, Holder, Lease};
use crate::logic::fleet::memory;
use crate::logic::fleet::protocol::{Fact, Facts, Grant, Reply, Request, TagFact, Welcome};
use crate::logic::fleet::store::Store;
use crate::logic::name::clip;
use crate::logic::time::{Millis, Monotonic};
use uuid::Uuid;

/// The shortest time between renewals.
const LEAST_RENEWAL: Millis = 100;

impl<C> Member<C> {
    pub(super) fn on_own_reply(
        &mut self,
        home: Option<&impl Store>,
        request: Request,
        reply: Reply,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<()> {
        // Counted from the reply, so that over a slow link a claim that is refused leaves room for other work.
        if matches!(request, Request::Lease(_)) {
            (self.claimed_at, self.renew_at) = (at.now, at.now + RETRY);
        }
        match (request, reply) {
            (_, Reply::Welcome(welcome)) => self.on_welcome(welcome, at, effects),
            (_, Reply::Itself) => {
                self.welcome = None;
                effects.push(Effect::Itself);
            }
            (_, Reply::OtherFleet) => {
                (self.welcome, self.is_in_other_fleet) = (None, true);
                effects.push(Effect::OtherFleet);
            }
            (_, Reply::Copied) => {
                self.seat =
                    self.seat.succeed(true, home.map_or(Uuid::from_u128(self.seat.member.as_u128() + 1), fresh_id));
                (self.welcome, self.reporting, self.round, self.hello_at) = (None, None, None, at.now);
            }
            (_, Reply::SendSecrets) => {
                self.reporting.iter_mut().for_each(|reporting| reporting.has_secrets = true);
                self.page_at = at.now;
            }
            (_, Reply::Lease(lease)) => self.on_lease(home, lease, at, effects)?,
            (_, Reply::Facts(facts)) => self.on_facts(home, facts, at, effects)?,
            (_, Reply::NoNews(pause)) => {
                self.page_at = at.now + pause.max(1);
                self.hello_at = self.page_at.min(at.now + HEARTBEAT);
            }
            (Request::Hello(_), Reply::Later(failure)) if failure.is_lock_timeout() => {
                self.hello_at = at.now + LEAST_RENEWAL
            }
            (Request::Hello(_), Reply::Failed(failure) | Reply::Later(failure)) => {
                effects.push(Effect::HangUp(failure.explain()))
            }
            (Request::Lease(_), Reply::Failed(failure)) if failure.sqlstate != QUERY_CANCELED => {
                effects.push(Effect::LeaseRefused(failure))
            }
            (_, Reply::Failed(failure) | Reply::Later(failure)) => effects.push(Effect::Trouble(failure)),
            (Request::Report(_), _) => self.on_reported(home, at)?,
            _ => {}
        }
        Ok(())
    }

    fn on_welcome(&mut self, welcome: Welcome, at: &Situation, effects: &mut Vec<Effect<C>>) {
        let before = self.last_welcome.replace(welcome.clone());
        if before.as_ref().is_some_and(|before| before.start == welcome.start && before.era != welcome.era) {
            effects.push(Effect::DiscardBlocks);
        }
        if before.as_ref().is_none_or(|before| (before.start, before.term) != (welcome.start, welcome.term)) {
            // The lease may be one that this allocator has lost.
            (self.reporting, self.round, self.renew_at, self.page_at) = (None, None, at.now, at.now);
        }
        if !at.is_standby {
            self.seat.term = welcome.term;
            if welcome.wants_report {
                self.seat.saved = None;
            } else if self.record.has_joined(welcome.fleet) {
                self.seat.era = welcome.era;
            }
        }
        let has_new_facts = welcome.has_facts && before.as_ref().is_some_and(|before| !before.has_facts);
        let is_report_new = welcome.wants_report && self.welcome.as_ref().is_none_or(|last| !last.wants_report);
        if has_new_facts
            || is_report_new
            || welcome.urgent_news != self.news_heeded && self.round.is_none() && !welcome.wants_report
        {
            self.page_at = at.now;
        }
        // Most waits are over in a moment, so look again soon, and less often as one drags on.
        self.hello_pause = if welcome.waiting.is_some() { (2 * self.hello_pause).clamp(10, HEARTBEAT / 2) } else { 0 };
        if welcome.waiting.is_some() {
            self.hello_at = at.now + self.hello_pause;
        } else if before.is_some_and(|before| before.waiting.is_some()) {
            self.renew_at = at.now;
        }
        effects.push(Effect::Welcomed { waiting: welcome.waiting.clone() });
        (self.welcome, self.is_in_other_fleet) = (Some(welcome), false);
    }

    fn on_lease(
        &mut self,
        home: Option<&impl Store>,
        granted: Lease,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<()> {
        let left = (granted.until - at.clock).clamp(0, at.lease_time);
        // Renewing is how the holder of a pin shows that it is alive.
        self.renew_at =
            at.now + (left / 10).clamp(LEAST_RENEWAL, if self.pin.is_some() { HEARTBEAT } else { Millis::MAX });
        let until =
            self.lease.filter(|held| held.is_same(granted)).map_or(granted.until, |held| held.until.max(granted.until));
        let (lease, holder) = (Lease { until, ..granted }, Holder::Member(self.holder));
        self.save(
            home,
            &Fact::Lease(Entry {
                lease,
                holder,
                name: self.name.clone(),
                pinned: self.pin.is_some(),
                renewed: at.clock,
            }),
        )?;
        self.lease = Some(lease);
        effects.push(Effect::Lease(self.lease));
        Ok(())
    }

    fn on_reported(&mut self, home: Option<&impl Store>, at: &Situation) -> Result<()> {
        // The hello before it may have begun another report.
        let Some(reporting) = self.reporting.take() else { return Ok(()) };
        (self.page_at, self.hello_at) = (at.now, at.now);
        if let Some(page) = reporting.next.clone() {
            self.reporting = Some(Reporting { page, ..reporting });
            return Ok(());
        }
        // The former fleet's members and leases mean nothing in this one.
        if let Some(home) = home.filter(|_| self.record.is_foreign) {
            home.forget_fleet()?;
        }
        // Whether it was taken as whole, the next hello will say.
        (self.welcome, self.renew_at, self.seat.saved) = (None, at.now, None);
        self.change_record(home, |record| record.note_handed_over(reporting.unshared))
    }

    fn on_facts(
        &mut self,
        home: Option<&impl Store>,
        Facts { facts, next, pause }: Facts,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<()> {
        let Some(home) = home else { return Ok(()) };
        let mut list = self.round.take().map_or_else(Vec::new, |(_, list)| list);
        for fact in facts {
            if let Fact::Tag(tag, TagFact { cut, .. }) = &fact
                && *cut > 0
                && home.counter(tag)?.is_none_or(|row| row.cut < *cut)
            {
                effects.push(Effect::Cut(clip(tag), *cut));
            }
            if matches!(fact, Fact::Member(_)) { list.push(fact) } else { memory::save(home, &self.record, &fact)? }
        }
        if next.round.is_some() {
            (self.round, self.page_at) = (Some((next, list)), at.now);
            return Ok(());
        }
        // Last, since it may say that the one member which knew some ceiling is off the list.
        list.iter().try_for_each(|fact| memory::save(home, &self.record, fact))?;
        (self.seat.saved, self.seat.predecessor) = (next.since, None);
        // However many tags there are, learning takes at most a tenth of the time, unless it is urgent.
        let pause = if pause > 0 { pause.max(10 * (at.now - self.round_began)) } else { 0 };
        (self.page_at, self.hello_at) = (at.now + pause, at.now);
        Ok(())
    }

    /// Saves what a caller was granted or has made, without waiting to learn of it.
    pub(super) fn save_answer(&mut self, home: Option<&impl Store>, request: &Request, reply: Reply) -> Result<Reply> {
        let fact = match (request, &reply) {
            (Request::Grant(Grant { tag, .. }), &Reply::Block { block, steps, ceiling }) => Fact::Tag(
                tag.to_string(),
                TagFact { highest: block.last, ceiling, steps: Some(steps), ..TagFact::default() },
            ),
            (Request::CreateKey { name, key, .. }, Reply::Done(true)) | (Request::Key { name }, Reply::Key(key)) => {
                if let Some(home) = home
                    && home.key(name)?.is_some_and(|own| own != *key)
                {
                    return Ok(Reply::Failed(Error::KeyConflict(name.to_string()).into()));
                }
                Fact::Key(name.to_string(), key.clone())
            }
            // It may have changed a tag, or be waiting for this very member to save a ceiling.
            (_, Reply::Done(true) | Reply::Later(_)) => {
                self.page_at = Monotonic::default();
                return Ok(reply);
            }
            _ => return Ok(reply),
        };
        self.save(home, &fact).map(|()| reply)
    }
}
