//! A member's reserves: it takes each block of a tag from values that were granted long before.
//!
//! Invariant: while the allocator answers, a block leaves a reserve only on a receipt that follows
//! the member's last. So of a disk that was rolled back or cloned, only one run draws on the reserve.

use super::{Effect, Member, Situation};
use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::Result;
use crate::logic::fleet::protocol::{Fact, Grant, Reply, Request, TagFact, TopUp};
use crate::logic::fleet::reserve::Reserve;
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Store;
use crate::logic::name::{self, Name, clip};
use crate::logic::time::{Millis, Monotonic};

const TOP_UPS_IN_A_BATCH: usize = 32;
/// After a request that was lost or refused.
const PAUSE: Millis = 1000;
/// A restart loses the blocks in memory. So while nothing refills a reserve, a block is at most this share of it.
const SHARE_OF_A_BLOCK: i64 = 16;

impl<C> Member<C> {
    /// Serves what it can with no word from the allocator, which is away.
    pub fn go_alone(&mut self, home: Option<&impl Store>, due: Vec<(C, Request)>) -> Result<Vec<Effect<C>>> {
        let (mut effects, mut waiting) = (Vec::new(), due);
        for (caller, request) in &mut self.in_flight {
            if let Request::TopUp(TopUp { serves: Some(grant), .. }) = request {
                waiting.extend(caller.take().map(|caller| (caller, Request::Grant(*grant))));
            }
        }
        for (caller, request) in waiting {
            let block = if let Request::Grant(grant) = &request { self.take(home, grant, false)? } else { None };
            effects.push(match block {
                Some(block) => Effect::Answer(caller, block),
                None => Effect::Unserved(caller),
            });
        }
        self.open_reserved_lease(home, &mut effects)?;
        Ok(effects)
    }

    /// How long the first tag's reserve would last. `cached` counts a tag's values in memory.
    pub fn reserves_last(&self, home: &impl Store, cached: impl Fn(&str) -> i64) -> Result<Option<Millis>> {
        let lasts = |(tag, row): (String, Reserve)| {
            let (row, cached) = (self.own(home, row), cached(&tag));
            row.lasts(row.held().saturating_add(cached), cached, home.now(), home.reserve())
        };
        Ok(home.reserves()?.into_iter().filter_map(lasts).min())
    }

    /// What to send for a caller's request, if a reserve can serve it.
    pub(super) fn ask_to_take(&self, home: Option<&impl Store>, request: &Request) -> Result<Option<Request>> {
        let (Request::Grant(grant), Some(home)) = (request, home) else { return Ok(None) };
        let Some((mut row, steps)) = self.reserve(home, &grant.tag)? else { return Ok(None) };
        let taken = take_from(&mut row, grant, steps, true);
        Ok(taken.map(|_| top_up(grant.tag, &row, steps, Some(*grant))))
    }

    /// For the reserves that may be short, and that no caller's request is about to top up.
    pub(super) fn restock(
        &mut self,
        home: Option<&impl Store>,
        at: &Situation,
        work: &[(Option<C>, Request)],
    ) -> Result<Vec<Request>> {
        let Some(home) = home.filter(|home| home.reserve() > 0 && !at.is_standby) else {
            (self.short, self.may_all_be_short) = Default::default();
            return Ok(Vec::new());
        };
        if std::mem::take(&mut self.may_all_be_short) {
            self.short.extend(home.reserves()?.into_iter().map(|(tag, _)| (tag, at.now)));
        }
        let is_asked = |tag: &str| {
            work.iter().any(|(_, request)| matches!(request, Request::TopUp(asked) if asked.tag.as_str() == tag))
        };
        let due =
            self.short.iter().filter(|&(tag, &due_at)| due_at <= at.now && !is_asked(tag)).take(TOP_UPS_IN_A_BATCH);
        let mut requests = Vec::new();
        for tag in due.map(|(tag, _)| tag.clone()).collect::<Vec<_>>() {
            match self.reserve(home, &tag)?.filter(|(row, steps)| row.held() < row.wanted(*steps)) {
                Some((row, steps)) => {
                    requests.push(top_up(clip(&tag), &row, steps, None));
                    self.short.insert(tag, at.now + PAUSE);
                }
                None => _ = self.short.remove(&tag),
            }
        }
        Ok(requests)
    }

    pub(super) fn restock_at(&self) -> Option<Monotonic> {
        if self.may_all_be_short { Some(Monotonic::default()) } else { self.short.values().min().copied() }
    }

    /// Saves what has come, and answers the caller that the request was made for.
    pub(super) fn on_top_up(
        &mut self,
        home: Option<&impl Store>,
        caller: Option<C>,
        asked: &TopUp,
        reply: Reply,
        at: &Situation,
    ) -> Result<Option<Effect<C>>> {
        let is_refilled = matches!(reply, Reply::ToppedUp { .. });
        let again_in = match reply {
            Reply::ToppedUp { block, steps, ceiling, cut, again_in } => {
                let highest = block.map_or(0, |block| block.last);
                let fact = TagFact { highest, ceiling, steps: Some(steps), ..TagFact::default() };
                self.save(home, &Fact::Tag(asked.tag.to_string(), fact))?;
                self.edit_reserve(home, &asked.tag, |row| {
                    row.cut(cut);
                    block.into_iter().for_each(|block| row.add(block));
                })?;
                again_in
            }
            Reply::AskAgain(pause) => Some(pause),
            // A lock at the allocator, or a term that the next hello brings.
            Reply::Later(_) => return Ok(caller.map(|caller| Effect::Answer(caller, reply))),
            _ => {
                self.short.remove(asked.tag.as_str());
                return Ok(caller.map(|caller| Effect::Answer(caller, reply)));
            }
        };
        match again_in {
            Some(pause) => {
                // It may be waiting for this very member to save a ceiling.
                self.page_at = self.page_at.min(at.now + pause);
                self.short.insert(asked.tag.to_string(), at.now + pause)
            }
            None => self.short.remove(asked.tag.as_str()),
        };
        let Some((caller, grant)) = caller.zip(asked.serves) else { return Ok(None) };
        Ok(Some(match self.take(home, &grant, is_refilled)? {
            Some(block) => Effect::Answer(caller, block),
            None => Effect::Unanswered(caller),
        }))
    }

    /// For a block that was granted straight to a caller. Returns the one to serve, which may be lower.
    pub(super) fn pass_through_reserve(
        &mut self,
        home: Option<&impl Store>,
        grant: &Grant,
        block: Block,
    ) -> Result<Block> {
        let taken = self.edit_reserve(home, &grant.tag, |row| {
            row.cut(grant.above);
            row.add(block);
            row.take(block.size(), grant.least)
        })?;
        self.may_be_short(&grant.tag);
        Ok(taken.flatten().unwrap_or(block))
    }

    /// Has it keep a reserve of a tag that it may never have drawn on.
    pub(super) fn keep_reserve(&mut self, home: Option<&impl Store>, tag: &str) -> Result<()> {
        if home.map(|home| home.reserve_of(tag)).transpose()? == Some(None) {
            self.edit_reserve(home, tag, |_| ())?;
        }
        self.may_be_short(tag);
        Ok(())
    }

    /// Says whether it held any value up to `past`.
    pub(super) fn cut_reserve(&mut self, home: Option<&impl Store>, tag: &str, past: i64) -> Result<bool> {
        if home.map(|home| home.reserve_of(tag)).transpose()?.flatten().is_none() {
            return Ok(false);
        }
        self.may_be_short(tag);
        let has_cut = self.edit_reserve(home, tag, |row| {
            let before = row.held();
            row.cut(past);
            row.held() < before
        })?;
        Ok(has_cut == Some(true))
    }

    /// At once, since a batch that then counts as lost must not bring the reserves back.
    pub(super) fn give_up_reserves(&mut self, home: Option<&impl Store>, effects: &mut Vec<Effect<C>>) -> Result<()> {
        let Some(home) = home else { return Ok(()) };
        let fresh = home.random();
        home.change_seat(|seat| seat.without_reserves(fresh))?;
        [self.seat, self.stored_seat] = [self.seat, self.stored_seat].map(|seat| Seat::without_reserves(seat, fresh));
        self.may_all_be_short = true;
        self.close_reserved_lease(effects);
        Ok(())
    }

    pub(super) fn may_be_short(&mut self, tag: &str) {
        if name::split(tag).is_none() {
            self.short.entry(tag.into()).or_default();
        }
    }

    /// Its rows are those of the fleet that it is in.
    pub(super) fn may_use_reserves(&self, home: &impl Store) -> bool {
        let fleet = self.membership().fleet.filter(|_| !self.is_in_other_fleet);
        home.reserve() > 0 && fleet.is_some_and(|fleet| self.record.has_joined(fleet))
    }

    fn take(&mut self, home: Option<&impl Store>, grant: &Grant, is_refilled: bool) -> Result<Option<Reply>> {
        let Some(home) = home else { return Ok(None) };
        let Some((mut row, steps)) = self.reserve(home, &grant.tag)? else { return Ok(None) };
        let Some(block) = take_from(&mut row, grant, steps, is_refilled) else { return Ok(None) };
        home.change_reserve(&grant.tag, |stored| *stored = row)?;
        if self.welcome.is_none() {
            self.may_be_short(&grant.tag);
        }
        Ok(Some(Reply::Block { block, steps, ceiling: 0 }))
    }

    /// None for a tag that is dropped, or has no reserve.
    fn reserve(&self, home: &impl Store, tag: &str) -> Result<Option<(Reserve, Steps)>> {
        if name::split(tag).is_some() || !self.may_use_reserves(home) {
            return Ok(None);
        }
        let (Some(row), Some(steps), Some(counter)) = (home.reserve_of(tag)?, home.steps(tag)?, home.counter(tag)?)
        else {
            return Ok(None);
        };
        let mut row = self.own(home, row);
        row.cut(counter.cut);
        Ok(Some((row, steps)))
    }

    /// Does nothing for a scope, whose gaps would show, or on a member that keeps no reserves.
    fn edit_reserve<R>(
        &self,
        home: Option<&impl Store>,
        tag: &str,
        edit: impl FnOnce(&mut Reserve) -> R,
    ) -> Result<Option<R>> {
        let Some(home) = home.filter(|home| name::split(tag).is_none() && home.reserve() > 0) else { return Ok(None) };
        let edit = |row: &mut Reserve| {
            *row = self.own(home, *row);
            edit(row)
        };
        home.change_reserve(tag, edit).map(Some)
    }

    fn own(&self, home: &impl Store, row: Reserve) -> Reserve {
        row.of(self.seat.owner, home.now(), home.reserve())
    }
}

/// None if the allocator has to grant it, or to say why not.
fn take_from(row: &mut Reserve, grant: &Grant, steps: Steps, is_refilled: bool) -> Option<Block> {
    if grant.least > steps.longest_run() {
        return None;
    }
    row.cut(grant.above);
    let most = if is_refilled { i64::MAX } else { (row.held() / SHARE_OF_A_BLOCK).max(1) };
    row.take(steps.allow(grant.step).min(most), grant.least)
}

fn top_up(tag: Name, row: &Reserve, steps: Steps, serves: Option<Grant>) -> Request {
    Request::TopUp(TopUp { tag, held: row.held(), wanted: row.wanted(steps), serves })
}
