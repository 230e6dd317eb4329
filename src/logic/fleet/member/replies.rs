//! What each reply means to a member, and what it saves of it.

use super::leasing::LEAST_RENEWAL;
use super::{Effect, HEARTBEAT, Member, Reporting, Situation, fresh_id};
use crate::logic::draw::slot::RETRY;
use crate::logic::error::{Error, NOT_IN_PREREQUISITE_STATE, QUERY_CANCELED, Result};
use crate::logic::fleet::memory;
use crate::logic::fleet::protocol::{Advance, Fact, Facts, Reply, Request, TagFact, Welcome};
use crate::logic::fleet::store::Store;
use crate::logic::name::{self, clip};
use crate::logic::time::{Millis, Monotonic};
use uuid::Uuid;

/// Rounds with no pause would compete for the disk with the very callers that they hurry for.
const URGENT_PAUSE: Millis = 5;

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
            (_, Reply::Welcome(welcome)) => self.on_welcome(home, welcome, at, effects)?,
            (_, Reply::Itself) => {
                self.welcome = None;
                effects.push(Effect::Itself);
            }
            (_, Reply::OtherFleet) => {
                (self.welcome, self.is_in_other_fleet) = (None, true);
                effects.push(Effect::OtherFleet);
            }
            (_, Reply::Copied) => {
                self.give_up_reserves(home, effects)?;
                let id = home.map_or(Uuid::from_u128(self.seat.member.as_u128() + 1), fresh_id);
                self.seat = self.seat.succeed(true, true, id);
                (self.welcome, self.reporting, self.round, self.hello_at) = (None, None, None, at.now);
            }
            (_, Reply::SendSecrets) => {
                self.reporting.iter_mut().for_each(|reporting| reporting.has_secrets = true);
                self.page_at = at.now;
            }
            (Request::Lease(claim), Reply::Leased(leased)) => self.on_lease(home, &claim, leased, at, effects)?,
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
                // A wrong clock or layout would be as wrong in the reserve.
                match failure.sqlstate == NOT_IN_PREREQUISITE_STATE {
                    true => self.close_reserved_lease(effects),
                    false if self.pin.is_none() => self.on_no_lease(home, at, effects)?,
                    false => {}
                }
                effects.push(Effect::LeaseRefused(failure))
            }
            (Request::Lease(_), Reply::Failed(failure) | Reply::Later(failure)) => {
                self.on_no_lease(home, at, effects)?;
                effects.push(Effect::Trouble(failure))
            }
            (_, Reply::Failed(failure) | Reply::Later(failure)) => effects.push(Effect::Trouble(failure)),
            (Request::Report(_), _) => self.on_reported(home, at)?,
            _ => {}
        }
        Ok(())
    }

    fn on_welcome(
        &mut self,
        home: Option<&impl Store>,
        welcome: Welcome,
        at: &Situation,
        effects: &mut Vec<Effect<C>>,
    ) -> Result<()> {
        let before = self.last_welcome.replace(welcome.clone());
        if before.as_ref().is_some_and(|before| before.start == welcome.start && before.era != welcome.era) {
            effects.push(Effect::DiscardBlocks);
            self.give_up_reserves(home, effects)?;
        }
        if before.as_ref().is_none_or(|before| (before.start, before.term) != (welcome.start, welcome.term)) {
            // The lease may be one that this allocator has lost.
            (self.reporting, self.round, self.renew_at, self.page_at) = (None, None, at.now, at.now);
            self.reserved_at = None;
        }
        if !at.is_standby {
            self.seat.term = welcome.term;
            if welcome.wants_report {
                self.seat.saved = None;
            } else if self.record.has_joined(welcome.fleet) {
                self.seat.era = welcome.era;
            }
        }
        if self.lease.is_some_and(|lease| Some(lease.node) == welcome.pin) {
            self.renew_at = self.renew_at.min(self.claimed_at + HEARTBEAT);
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
        // It claims no first lease before its report is taken.
        if self.lease.is_none() && !self.is_in_step() {
            self.on_no_lease(home, at, effects)?;
        }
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
            if let Fact::Tag(tag, TagFact { cut, buried, steps, .. }) = &fact {
                let known = home.counter(tag)?.unwrap_or_default();
                if known.cut < *cut {
                    effects.push(Effect::Cut(clip(tag), *cut));
                    self.cut_reserve(Some(home), tag, *cut)?;
                }
                if steps.is_none() && name::split(tag).is_none() {
                    effects.push(Effect::DiscardScopes(clip(tag)));
                }
                if known.buried < *buried && !self.burials.contains(&(clip(tag), None)) {
                    self.burials.insert(0, (clip(tag), None));
                }
                // A column may have come before its tag.
                if steps.is_some() && name::split(tag).is_none() && home.reserve_of(tag)?.is_some() {
                    self.may_be_short(tag);
                }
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
        let pause = if pause > 0 { pause.max(10 * (at.now - self.round_began)) } else { URGENT_PAUSE };
        (self.page_at, self.hello_at) = (at.now + pause, at.now);
        Ok(())
    }

    /// Saves what a caller was granted or has made, without waiting to learn of it.
    pub(super) fn save_answer(&mut self, home: Option<&impl Store>, request: &Request, reply: Reply) -> Result<Reply> {
        let fact = match (request, &reply) {
            (Request::Grant(grant), &Reply::Block { block, steps, ceiling }) => {
                let fact = TagFact { highest: block.last, ceiling, steps: Some(steps), ..TagFact::default() };
                self.save(home, &Fact::Tag(grant.tag.to_string(), fact))?;
                return Ok(Reply::Block { block: self.pass_through_reserve(home, grant, block)?, steps, ceiling });
            }
            (Request::Uses(uses), Reply::Done(_)) => {
                uses.tags.iter().try_for_each(|(tag, _)| self.keep_reserve(home, tag))?;
                return Ok(reply);
            }
            (&Request::Advance(Advance { tag, past, .. }), &Reply::Done(has_skipped)) => {
                self.page_at = Monotonic::default();
                return Ok(Reply::Done(self.cut_reserve(home, &tag, past)? || has_skipped));
            }
            (Request::Drop { tag }, Reply::Done(_)) => {
                self.page_at = Monotonic::default();
                return self.cut_reserve(home, tag, i64::MAX).map(|_| reply);
            }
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
