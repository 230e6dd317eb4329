//! The list of members.
//!
//! Invariant: whoever vouches for a ceiling is named by the list of a member that vouched before it,
//! so a recovery from any backup comes to wait for it. A member saves the list only together with all
//! the ceilings of that moment, so whoever says that another is off the list knows all that it knew.

use crate::logic::error::{Elsewhere, Error, Result};
use crate::logic::fleet::listing::{KnownMember, Listing};
use crate::logic::fleet::protocol::Predecessor;
use crate::logic::fleet::record::Record;
use crate::logic::fleet::store::Store;
use crate::logic::time::Lsn;

/// The lowest revision of a term.
fn first_revision(record: &Record) -> i64 {
    record.term.number() << 24
}

/// Takes the list until the transaction ends, and returns the revision for its next change.
///
/// A term's first list replaces every earlier one, since those may come from histories that are lost.
pub fn lock(store: &impl Store, record: &Record) -> Result<i64> {
    store.lock_registry()?;
    let (last, first) = (store.last_revision()?, first_revision(record));
    if record.loss().is_some() {
        return Ok(last);
    }
    if last >= first {
        return Ok(last + 1);
    }
    for mut listing in store.roster(-1)? {
        listing.member.revision = first;
        // A recovery ends only once all of them have saved this list.
        listing.vouches |= listing.member.is_listed && record.recovered == record.term;
        store.save_listing(&listing)?;
    }
    Ok(first + 1)
}

/// The revision of this term's list.
pub fn revision(store: &impl Store, record: &Record) -> Result<i64> {
    let last = store.last_revision()?;
    if last >= first_revision(record) { Ok(last) } else { lock(store, record).map(|next| next - 1) }
}

/// Puts a member on the list, where it does not vouch yet.
pub fn add(store: &impl Store, record: &Record, listing: &mut Listing) -> Result<()> {
    // The copy that the others have moved to would never hear of this one's grants. A recovery waits
    // for those others, and this may be the successor of one.
    if record.loss().is_none() && store.has_any_moved()? {
        return Err(Error::NotAllocator(Elsewhere::Copy));
    }
    listing.member.revision = lock(store, record)?;
    (listing.member.is_listed, listing.vouches) = (true, false);
    store.save_listing(listing)
}

pub fn remove(store: &impl Store, record: &Record, listing: &Listing) -> Result<()> {
    let member = KnownMember { is_listed: false, revision: lock(store, record)?, ..listing.member.clone() };
    store.save_listing(&Listing { member, vouches: false, has_moved: false, ..listing.clone() })
}

/// Every offer from before this position is saved by a member that vouches. None with no members,
/// and so no ceiling.
pub fn saved_until(store: &impl Store, record: &Record) -> Result<Option<Lsn>> {
    let saved = |Listing { vouches, contact, .. }: &Listing| {
        if *vouches && contact.saved.era == record.era { contact.saved.position } else { Lsn(0) }
    };
    Ok(store.listed()?.iter().map(saved).max())
}

/// Has a newcomer vouch once an older member has saved its name, or if there is none.
pub fn introduce(store: &impl Store, record: &Record, newcomer: &mut Listing) -> Result<()> {
    let is_introduced = |revision: i64| -> Result<bool> {
        let older: Vec<_> = store.listed()?.into_iter().filter(|listing| listing.vouches).collect();
        let knows_it =
            |Listing { contact, .. }: &Listing| contact.saved.era == record.era && contact.saved.revision >= revision;
        Ok(older.is_empty() || older.iter().any(knows_it))
    };
    if record.loss().is_some() || !is_introduced(newcomer.member.revision)? {
        return Ok(());
    }
    lock(store, record)?;
    // Under the lock, so that two newcomers are not both the first.
    if let Some(listing) = store.listing(newcomer.member.id)?.filter(|listing| listing.member.is_listed)
        && is_introduced(listing.member.revision)?
    {
        newcomer.vouches = true;
        store.save_listing(&Listing { vouches: true, ..listing })?;
    }
    Ok(())
}

/// Takes the members that have been silent for a lease off the list, for one that keeps up.
///
/// A newcomer may not, even one that has been listed before: a backup that lists only the silent ones
/// would never come to wait for it.
pub fn remove_silent(store: &impl Store, record: &Record, heard: &Listing) -> Result<()> {
    if store.uptime() < store.lease_time() || heard.contact.saved.era != record.era || !heard.vouches {
        return Ok(());
    }
    let long_ago = store.now() - store.lease_time();
    let is_silent = |listing: &Listing| !listing.has_moved && listing.contact.heard_at.is_none_or(|at| at < long_ago);
    let others: Vec<_> = store.listed()?.into_iter().filter(|listing| listing.member.id != heard.member.id).collect();
    for listing in others.iter().filter(|listing| is_silent(listing)) {
        remove(store, record, listing)?;
        store.log(&format!(
            "member {} has been silent for idgen.lease_time, and is no longer listed",
            listing.member.name
        ));
    }
    Ok(())
}

/// For a member that has just reported: it takes the place of the one that it is known to succeed.
pub fn succeed(store: &impl Store, record: &Record, id: uuid::Uuid, predecessor: Option<Predecessor>) -> Result<()> {
    let Some(heir) = store.listing(id)? else { return Ok(()) };
    let is_replaced = |Listing { member, contact, has_moved, .. }: &Listing| {
        let is_predecessor = predecessor.is_some_and(|before| before.has_stopped && before.id == member.id);
        if record.loss().is_some() {
            is_predecessor && contact.greeted != Some(store.start())
        } else {
            // A server that was rebuilt from nothing has only its address to show.
            !has_moved && (is_predecessor || member.name == heir.member.name && !heir.vouches && !heir.is_related)
        }
    };
    for replaced in store.listed()?.iter().filter(|listing| listing.member.id != id && is_replaced(listing)) {
        remove(store, record, replaced)?;
        store.forget_uses(replaced.member.id)?;
        if replaced.vouches
            && let Some(heir) = store.listing(id)?
        {
            store.save_listing(&Listing { vouches: true, ..heir })?;
        }
    }
    Ok(())
}

/// Takes in the list that a member has saved. Says whether that names a listed member that was unknown.
pub fn put_back(store: &impl Store, record: &Record, remembered: &[&KnownMember]) -> Result<bool> {
    let mut was_unknown = false;
    for &member in remembered {
        let known = store.listing(member.id)?;
        was_unknown |= known.is_none() && member.is_listed;
        if record.loss().is_none() {
            // It may have been listed in what a failover lost.
            if known.is_none() {
                let member = KnownMember { revision: lock(store, record)?, ..member.clone() };
                store.save_listing(&Listing { member, is_related: true, ..Listing::default() })?;
            }
            continue;
        }
        let member = KnownMember { revision: member.revision.clamp(0, first_revision(record) - 1), ..member.clone() };
        match known {
            // Its own word is later than any list.
            Some(known) if known.contact.greeted == Some(store.start()) => {}
            Some(known) if known.member.revision >= member.revision => {}
            known => {
                store.lock_registry()?;
                let known = known.unwrap_or_default();
                store.save_listing(&Listing { vouches: known.vouches && member.is_listed, member, ..known })?;
            }
        }
    }
    Ok(was_unknown)
}
