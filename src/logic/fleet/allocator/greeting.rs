//! A member's hello, at which an allocator learns whether either of them has forgotten something.

use super::{own, roster, state};
use crate::logic::error::{Elsewhere, Error, Result};
use crate::logic::fleet::lease::{Entry, Holder};
use crate::logic::fleet::listing::{Comparison, KnownMember, Listing, Saved};
use crate::logic::fleet::protocol::{Hello, Reply, Sender, Welcome};
use crate::logic::fleet::record::{FleetId, Record, Standing, Term};
use crate::logic::fleet::store::Store;
use uuid::Uuid;

pub fn greet(store: &impl Store, from: Sender, hello: &Hello) -> Result<Reply> {
    store.history()?;
    let (record, is_itself) = (store.record()?, hello.start == store.start());
    if is_itself {
        // Only members that remember the fleet can put this one right.
        if record.standing != Standing::Joined && !record.is_copy {
            become_allocator(store, None, Term::default())?;
        }
        return Ok(Reply::Itself);
    }
    if store.is_member() {
        return Err(Error::NotAllocator(Elsewhere::Server));
    }
    // Members that came while its dump was being restored have drawn nothing yet.
    let fleet =
        hello.fleet.filter(|&fleet| record.standing != Standing::Allocator || Some(fleet) != record.former_fleet);
    match fleet {
        Some(fleet) if !record.may_serve(fleet) => return Ok(Reply::OtherFleet),
        None if record.standing == Standing::Joined => return Err(Error::LeftFleet),
        None if record.is_copy && store.count_listed()? == 0 => return Err(Error::BaseBackup),
        _ => become_allocator(store, fleet, from.term)?,
    }
    let wants_report = match hello.is_standby {
        true => false,
        false => match meet(store, from, hello)? {
            Some(listing) => owes_report(&listing, &store.record()?),
            None => return Ok(Reply::Copied),
        },
    };
    let waiting = state::resume(store).and_then(|record| state::check_gathered(store, &record)).err();
    let record = store.record()?;
    Ok(Reply::Welcome(Welcome {
        start: store.start(),
        fleet: record.fleet,
        term: record.term,
        era: record.era,
        wants_report,
        has_facts: record.loss().is_none(),
        urgent_news: store.urgent_news(),
        pin: store.pin(),
        waiting: waiting.map(Into::into),
    }))
}

pub fn owes_report(listing: &Listing, record: &Record) -> bool {
    listing.contact.reported.is_none_or(|term| record.loss().is_some() && term != record.term)
}

fn become_allocator(store: &impl Store, fleet: Option<FleetId>, term: Term) -> Result<()> {
    let record = store.record()?;
    if store.become_allocator()? {
        store.change_record(|record| record.is_gathering = true)?;
    }
    if record.standing != Standing::Allocator || !record.has_fleet() || record.term.is_overtaken_by(term) {
        store.change_record(|record| record.serve(fleet, term, store.random() as u32))?;
    }
    // A member that takes over from its allocator has its own name on the list that it has saved.
    if record.standing == Standing::Joined
        && let Some(itself) = store.listing(store.seat()?.member)?
    {
        roster::remove(store, &store.record()?, &itself)?;
    }
    Ok(())
}

/// Lists the member, and notes what it has saved. None if it has to take a new id.
fn meet(store: &impl Store, from: Sender, hello: &Hello) -> Result<Option<Listing>> {
    let (mut record, known) = (store.record()?, store.listing(from.member)?);
    let member = KnownMember { id: from.member, ..KnownMember::default() };
    let mut listing = known.clone().unwrap_or(Listing { member, ..Listing::default() });
    let before = listing.contact;
    match before.compare(from.receipt) {
        Comparison::Behind => return Ok(None),
        Comparison::InStep => {}
        Comparison::Ahead => {
            // A new term may have lost replies, and the report will show whether its skip covers them.
            if from.term == record.term && record.loss().is_none() {
                state::begin_recovery(store, &hello.name)?;
                record = store.record()?;
            }
            (listing.contact.shown, listing.contact.sent, listing.contact.reported) =
                (from.receipt, from.receipt, None);
        }
    }
    store.note_greeting();
    if !listing.member.is_listed || listing.has_moved || listing.member.name != hello.name {
        (listing.member.name, listing.has_moved) = (hello.name.clone(), false);
        listing.is_related |= hello.predecessor.is_some() || known.is_some();
        listing.source =
            hello.predecessor.filter(|before| !before.is_replaced).map(|before| before.id).or(listing.source);
        if listing.member.is_listed {
            store.save_listing(&listing)?;
        } else {
            own::prepare_for_members(store, &record)?;
            roster::add(store, &record, &mut listing)?;
        }
    }
    let saved = hello.saved.filter(|saved| saved.era == record.era && !owes_report(&listing, &record));
    let saved = saved.map(|saved| Saved { era: saved.era, position: saved.position, revision: saved.revision });
    if let Some(saved) = saved.filter(|&saved| saved != before.saved) {
        (listing.contact.saved, listing.contact.shown) = (saved, from.receipt);
    }
    let is_due = before.heard_at.is_none_or(|at| (store.now() - at).abs() >= store.lease_time() / 10);
    if is_due {
        listing.contact.heard_at = Some(store.now());
        // Otherwise it may be the allocator that was cut off, and the others are about to greet it too.
        if before.heard_at.is_some_and(|at| store.now() - at < store.lease_time() / 2) {
            roster::remove_silent(store, &record, &listing)?;
        }
    }
    listing.contact.greeted = Some(store.start());
    if listing.contact != before {
        store.save_contact(from.member, listing.contact)?;
    }
    if !listing.vouches && saved.is_some() {
        roster::introduce(store, &record, &mut listing)?;
    }
    if let Some(lease) = hello.own.filter(|_| listing.vouches && saved.is_some()) {
        own::raise_ceiling(store, &record, lease)?;
    }
    Ok(Some(listing))
}

/// A member has moved to a copy of this allocator, which will never hear of what is granted here
/// after the last one has gone.
pub fn farewell(store: &impl Store, from: Sender, holder: Uuid, fleet: FleetId) -> Result<()> {
    let is_left =
        store.peek_record()?.is_some_and(|record| record.fleet == fleet && record.term.is_overtaken_by(from.term));
    let Some(listing) = store.listing(from.member)?.filter(|listing| is_left && listing.member.is_listed) else {
        return Ok(());
    };
    store.save_listing(&Listing { has_moved: true, ..listing })?;
    // The copy renews its number now.
    match store.lease_of(Holder::Member(holder))? {
        Some(held) => store.save_lease(&Entry { pinned: true, ..held }),
        None => Ok(()),
    }
}
