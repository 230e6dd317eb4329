//! Serves `segment_next`: finds a tag's slot, takes from it, and sees that it is refilled.

use super::route::{self, Way};
use super::{citus, mail, requests, subscriber};
use crate::allocator::home;
use crate::allocator::store::Postgres;
use crate::logic::draw::block::Block;
use crate::logic::draw::pick::Pick;
use crate::logic::draw::slot::{Buffer, Draw, SlotKey, Source};
use crate::logic::draw::slots::Handle;
use crate::logic::draw::window::Taken;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::counter::Counter;
use crate::logic::fleet::allocator::state;
use crate::logic::fleet::memory::save_use;
use crate::logic::fleet::protocol::Reply;
use crate::logic::name::Name;
use crate::logic::time::{Lsn, ServerVersion};
use crate::pg::call::Memo;
use crate::pg::local::Local;
use crate::pg::{cache, clock, report, text};
use crate::settings;
use crate::shared::mode::Role;
use crate::shared::parts::{self, Shared};
use crate::shared::wait::Wait;
use foldhash::fast::FixedState;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

/// By the tag's bytes in the database's encoding. Most are held inline, which saves a cache miss.
type Resolved = HashMap<SmallVec<[u8; 32]>, Cell<Memo>, FixedState>;

static RESOLVED: Local<RefCell<Resolved>> = Local::new(RefCell::new(HashMap::with_hasher(FixedState::with_seed(0))));

/// The hot path. None if `memo` is out of date or the block has run out.
#[inline]
pub fn take(site: &Cell<Memo>, pick: Pick) -> Option<i64> {
    let memo = site.get();
    let shared = parts::attached().filter(|_| memo.version == cache::version())?;
    let taken = shared.tags.take(memo.handle, pick)?;
    if taken.prefetch || taken.value > memo.covered - (pick.least() - 1) {
        return finish(shared, site, taken, pick);
    }
    Some(taken.value)
}

/// Also returns what lets the next call use `take`.
#[inline]
pub fn by_name(raw_tag: &[u8], pick: Pick) -> Result<(i64, Memo)> {
    let taken = RESOLVED.borrow().get(raw_tag).and_then(|site| Some((take(site, pick)?, site.get())));
    taken.map_or_else(|| next(raw_tag, pick), Ok)
}

#[cold]
fn next(raw_tag: &[u8], pick: Pick) -> Result<(i64, Memo)> {
    let shared = parts::shared()?;
    let outcome = await_value(shared, raw_tag, pick);
    shared.refusals.note(raw_tag, &outcome);
    outcome
}

fn await_value(shared: &'static Shared, raw_tag: &[u8], pick: Pick) -> Result<(i64, Memo)> {
    let (wait, mut has_waited) = (Wait::new(shared), false);
    let mut known = RESOLVED.borrow().get(raw_tag).map(Cell::get);
    loop {
        let memo = match known.take().filter(|memo| memo.version == cache::version()) {
            Some(memo) => memo,
            None => resolve(raw_tag, pick, &wait).map_err(requests::guard_tags)?,
        };
        let (durable, now) = (shared.wal.durable(), clock::monotonic());
        let drawn = shared.tags.with(memo.handle, |buffer| {
            let draw = buffer.draw(pick, durable, now);
            if !matches!(draw, Draw::Value(_)) && !std::mem::replace(&mut has_waited, true) {
                buffer.count_wait();
            }
            (draw, buffer.key().source)
        });
        match drawn {
            Some((Draw::Value(taken), _)) => {
                let site = Cell::new(memo);
                let Some(value) = finish(shared, &site, taken, pick) else { continue };
                return Ok((value, site.get()));
            }
            Some((Draw::Undurable(position), _)) => wait.until_durable(position, None)?,
            Some((Draw::Dry, Source::Allocator)) => {
                await_allocator(memo.handle, pick, &wait).map_err(requests::guard_tags)?
            }
            // Resolving a tag of this database refills it.
            Some((Draw::Dry, Source::Counter { .. })) | None => continue,
        }
        known = Some(memo);
    }
}

#[cold]
#[inline(never)]
fn finish(shared: &'static Shared, site: &Cell<Memo>, taken: Taken, pick: Pick) -> Option<i64> {
    if taken.prefetch {
        prefetch(shared, site.get().handle);
    }
    if taken.value.saturating_add(pick.least() - 1) > site.get().covered {
        cover(shared, site)?;
    }
    Some(taken.value)
}

/// Notes in this database how far the slot's blocks reach. None if the slot has changed hands.
fn cover(shared: &Shared, site: &Cell<Memo>) -> Option<()> {
    let (tag, covered) =
        shared.tags.with(site.get().handle, |buffer| (buffer.key().tag, buffer.statistics().highest))?;
    report::or_raise(save_use(&Postgres, &tag, covered));
    site.set(Memo { covered, ..site.get() });
    Some(())
}

fn prefetch(shared: &'static Shared, handle: Handle) {
    let version = shared.server.version();
    match shared.tags.with(handle, |buffer| buffer.wants_spare().then_some(*buffer.key())).flatten() {
        Some(SlotKey { source: Source::Allocator, .. }) => drop(shared.requests.ask(handle, 1)),
        Some(SlotKey { tag, .. }) => {
            // This caller has its value. Whoever runs dry will meet the same error, and report it.
            drop(refill(shared, tag, version, 1, |buffer| buffer.wants_spare()));
            shared.signals.worker().set();
        }
        None => {}
    }
}

fn resolve(raw_tag: &[u8], pick: Pick, wait: &Wait) -> Result<Memo> {
    let (shared, tag) = (wait.shared(), text::name("tag", raw_tag)?);
    loop {
        let route = route::find(wait)?;
        let version = route.versions.server;
        let bound = match (route.mode.role, route.way) {
            (Role::Unset, _) => return Err(Error::NoAllocator),
            (_, Way::Own) => {
                citus::check_local()?;
                let is_dry = |buffer: &Buffer| !buffer.has_spare() && buffer.statistics().values_left < pick.least();
                let refilled = || refill(shared, tag, version, pick.least(), is_dry);
                route.unless_changed(shared, wait.until_admitted(refilled))?.flatten()
            }
            _ => shared.tags.bind(&SlotKey::at_allocator(tag), version),
        };
        if let Some(handle) = bound {
            // The counter, or what the agent saves, covers those two.
            let covered = if route.way == Way::Own || home::is_here(shared) { i64::MAX } else { 0 };
            let (memo, mut resolved) =
                (Memo { version: route.versions.catalog, handle, covered }, RESOLVED.borrow_mut());
            if resolved.len() > 2 * settings::max_tags() {
                resolved.clear();
            }
            resolved.insert(raw_tag.into(), Cell::new(memo));
            return Ok(memo);
        }
        // Callers are waiting on every slot.
        if shared.server.version() == version {
            if route.way == Way::Own { wait.for_worker() } else { wait.for_allocator() }?;
        }
    }
}

/// Binds the tag's slot, and grants it a block if it `needs` one once the counter is locked. None if
/// the route has changed since `version`, or no slot is free just now.
fn refill(
    shared: &Shared,
    tag: Name,
    version: ServerVersion,
    least: i64,
    needs: impl Fn(&Buffer) -> bool,
) -> Result<Option<Handle>> {
    state::resume(&Postgres)?;
    let mut counter = Counter::lock(&Postgres, tag)?;
    subscriber::resume_if_own(&mut counter);
    let (Some(handle), now) = (shared.tags.bind(counter.key(), version), clock::monotonic()) else { return Ok(None) };
    let wanted = shared.tags.with(handle, |buffer| {
        needs(buffer)
            .then(|| (buffer.wanted_step(now), buffer.statistics().highest, buffer.set_unused(Block::default())))
    });
    if let Some((step, highest, unused)) = wanted.flatten() {
        counter.take_back(unused);
        counter.raise(highest);
        let (block, position) = counter.grant(step, least, true)?;
        shared.tags.with(handle, |buffer| buffer.offer(block, position, now));
    }
    Ok(Some(handle))
}

fn await_allocator(handle: Handle, pick: Pick, wait: &Wait) -> Result<()> {
    let shared = wait.shared();
    let Some(request) = shared.requests.ask(handle, pick.least()) else { return wait.for_allocator() };
    if let Reply::Block { block, .. } = mail::send(&request, wait)? {
        let now = clock::monotonic();
        shared.tags.with(handle, |buffer| buffer.offer(block, Lsn(0), now));
    }
    Ok(())
}
