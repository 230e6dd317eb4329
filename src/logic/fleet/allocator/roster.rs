//! The members that this allocator knows. A recovery waits for each that is listed.

use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{KnownMember, Report};
use crate::logic::fleet::record::Term;
use crate::logic::fleet::store::{Listing, Store};
use uuid::Uuid;

fn listed(store: &impl Store) -> Result<Vec<Listing>> {
    Ok(store.roster(None)?.into_iter().filter(Listing::is_listed).collect())
}

/// For a member, the allocator's own server counts too if it has adopted sequences.
pub fn other_writers(store: &impl Store, is_member: bool) -> Result<i64> {
    Ok(store.count_listed()? + if is_member { i64::from(store.has_adopted_sequences()) - 1 } else { 0 })
}

/// The names of those that have not reported to `term`.
pub fn missing(store: &impl Store, term: Term) -> Result<Vec<String>> {
    Ok(listed(store)?.into_iter().filter(|member| member.reported_term != term).map(|member| member.name).collect())
}

pub fn have_all_reported(store: &impl Store) -> Result<bool> {
    Ok(listed(store)?.iter().all(|member| member.reported_to == Some(store.peer().start)))
}

pub fn has_any_moved(store: &impl Store) -> Result<bool> {
    Ok(listed(store)?.iter().any(|member| member.has_moved))
}

pub fn list(store: &impl Store, since: Option<u32>) -> Result<Vec<KnownMember>> {
    Ok(store
        .roster(since)?
        .into_iter()
        .map(|Listing { id, name, revision, .. }| KnownMember { id, name, revision })
        .collect())
}

/// With the last page of a report to this term, `reported_to` is the server's start.
pub fn register(store: &impl Store, report: &Report, reported_to: Option<Uuid>) -> Result<()> {
    let known = store.listing(report.member)?;
    // The copy that the others have moved to would never hear of this one's grants.
    if !known.as_ref().is_some_and(Listing::is_listed) && has_any_moved(store)? {
        return Err(Error::Superseded);
    }
    let mut member = known.unwrap_or(Listing { id: report.member, joined_at: store.now(), ..Listing::default() });
    (member.name, member.copied_from, member.heard_at) = (report.name.clone(), report.copied_from, Some(store.now()));
    (member.has_moved, member.revision) = (false, member.revision + member.revision % 2);
    if reported_to.is_some() {
        (member.reported_to, member.reported_term) = (reported_to, report.term);
    }
    store.save_listing(&member)
}

/// Takes in what a member remembers of others. Says whether any was unknown.
pub fn put_back(store: &impl Store, remembered: &[&KnownMember]) -> Result<bool> {
    let mut was_unknown = false;
    for &KnownMember { id, ref name, revision } in remembered.iter().copied() {
        let (known, revision) = (store.listing(id)?, revision.min(1_000_000_000));
        was_unknown |= known.is_none();
        if known.as_ref().is_none_or(|known| known.revision < revision) {
            let new = Listing { id, name: name.clone(), joined_at: store.now(), ..Listing::default() };
            store.save_listing(&Listing { revision, ..known.unwrap_or(new) })?;
        }
    }
    Ok(was_unknown)
}

/// Notes a renewal. A member that has stood in for another for a whole lease, as a promoted standby
/// or a restored backup does, retires it: by then it has learnt all that the other was granted.
pub fn hear(store: &impl Store, member: Uuid, may_retire: bool) -> Result<()> {
    let (Some(heard), long_ago) = (store.listing(member)?, store.now() - store.lease_time()) else { return Ok(()) };
    store.save_listing(&Listing { heard_at: Some(store.now()), ..heard.clone() })?;
    if !may_retire || heard.joined_at >= long_ago {
        return Ok(());
    }
    for other in listed(store)?.into_iter().filter(|other| other.id != member && !other.has_moved) {
        let is_replaced = Some(other.id) == heard.copied_from || other.name == heard.name;
        if is_replaced && other.heard_at.unwrap_or(other.joined_at) < long_ago {
            store.save_listing(&Listing { revision: other.revision + 1, ..other })?;
        }
    }
    Ok(())
}

/// Says whether the member had not been here since.
pub fn note_moved(store: &impl Store, member: Uuid, to: Term) -> Result<bool> {
    let Some(member) = store.listing(member)?.filter(|member| member.reported_term.0 >> 32 <= to.0 >> 32) else {
        return Ok(false);
    };
    store.save_listing(&Listing { has_moved: true, ..member }).map(|()| true)
}

/// Retires those that have not reported to `term`, or without one, those that have been silent for
/// `silence` milliseconds. Returns their names.
pub fn retire(store: &impl Store, term: Option<Term>, silence: i64) -> Result<Vec<String>> {
    let is_gone = |member: &Listing| match term {
        Some(term) => member.reported_term != term,
        None => member.heard_at.unwrap_or(member.joined_at) <= store.now() - silence,
    };
    let retire = |member: Listing| {
        store.save_listing(&Listing { revision: member.revision + 1, ..member.clone() }).map(|()| member.name)
    };
    listed(store)?.into_iter().filter(is_gone).map(retire).collect()
}
