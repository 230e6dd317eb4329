//! What only an operator can know: that a server is gone for good.

use super::{roster, state};
use crate::logic::error::{Elsewhere, Error, Result};
use crate::logic::fleet::listing::Listing;
use crate::logic::fleet::record::{Record, Recovery, Standing};
use crate::logic::fleet::store::Store;

/// Takes the members with this name or id off the list, and returns their names.
pub fn retire(store: &impl Store, member: &str) -> Result<Vec<String>> {
    let (record, member) = (check(store)?, member.trim());
    let mut named = if record.standing == Standing::Allocator { store.listed()? } else { Vec::new() };
    named.retain(|listing| listing.member.name == member || member.parse() == Ok(listing.member.id));
    // A restore may have the name of the server that it replaces.
    let missing: Vec<_> =
        state::missing(store, &record)?.into_iter().filter(|listing| named.contains(listing)).collect();
    match (&named[..], &missing[..]) {
        ([], _) => Err(Error::UnknownMember(member.into())),
        (_, []) => remove(store, &record, &named),
        _ => remove(store, &record, &missing),
    }
}

/// The same for whoever has not been heard from, the source of a base backup included.
pub fn recover(store: &impl Store) -> Result<Vec<String>> {
    let record = check(store)?;
    // Those are silent here, and still draw. Only by name can they be given up, with the copy.
    if record.standing == Standing::Allocator && store.has_any_moved()? {
        return Err(Error::NotAllocator(Elsewhere::Copy));
    }
    let mut gone = state::missing(store, &record)?;
    if record.standing == Standing::Allocator && record.recovery == Recovery::None {
        let long_ago = store.now() - store.lease_time();
        gone = store.listed()?;
        gone.retain(|listing| store.are_members_silent() || listing.contact.heard_at.is_none_or(|at| at <= long_ago));
    }
    let names = remove(store, &record, &gone)?;
    if record.loss().is_some() {
        state::stop_collecting(store, &store.record()?)?;
    }
    store.change_record(|record| record.is_copy = false)?;
    store.confirm_history();
    Ok(names)
}

fn check(store: &impl Store) -> Result<Record> {
    if store.is_member() {
        return Err(Error::NotAllocator(Elsewhere::Server));
    }
    store.record()
}

fn remove(store: &impl Store, record: &Record, gone: &[Listing]) -> Result<Vec<String>> {
    for listing in gone {
        if listing.contact.reported != Some(record.term) {
            state::give_up_on_reports(store, &store.record()?)?;
        }
        roster::remove(store, record, listing)?;
        store.forget_uses(listing.member.id)?;
    }
    Ok(gone.iter().map(|listing| listing.member.name.clone()).collect())
}
