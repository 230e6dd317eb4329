//! When a database may grant.
//!
//! Invariant: a database that may have forgotten a grant makes no other until every listed member has
//! reported to its new term, and has then saved the new list and ceilings. A member that has met a
//! later term brings it to any older allocator, which then recovers in turn.

use super::nodes;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::listing::Listing;
use crate::logic::fleet::record::{Loss, Record, Recovery, Standing};
use crate::logic::fleet::store::Store;
use crate::logic::time::Millis;

/// How long an allocator gives members to greet it after a start. They try to connect every second.
pub const LISTENING: Millis = 2500;

/// `docs/uniqueness.md` has the diagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It has only ever granted to itself.
    Alone,
    /// A base backup whose source may still run, and that knows of no member to ask.
    Copy,
    /// It has just started, and gives members a moment to show that it has forgotten something.
    Listening,
    /// It has forgotten grants, and waits for every listed member's report.
    Collecting,
    /// It has resumed above the ceilings, and waits for every listed member to save the new ones.
    Announcing,
    Serving,
    /// It draws on another database, or once did.
    Joined,
}

/// It writes nothing, so monitoring can ask.
pub fn current(store: &impl Store, record: &Record) -> Result<State> {
    let is_new_start = store.uptime() < LISTENING;
    Ok(match (record.standing, record.recovery) {
        (Standing::Alone | Standing::Joined, _) if record.is_copy => State::Copy,
        // The dump may be from before the first member came.
        (Standing::Alone, _) if store.is_just_restored() => State::Listening,
        (Standing::Alone, _) => State::Alone,
        (Standing::Joined, _) => State::Joined,
        (Standing::Allocator, Recovery::Collecting(_)) if record.is_copy && store.count_listed()? == 0 => State::Copy,
        (Standing::Allocator, Recovery::Collecting(_)) => State::Collecting,
        (Standing::Allocator, Recovery::Announcing) => State::Announcing,
        (Standing::Allocator, Recovery::None) if is_new_start && !have_all_greeted(store)? => State::Listening,
        (Standing::Allocator, Recovery::None) => State::Serving,
    })
}

fn have_all_greeted(store: &impl Store) -> Result<bool> {
    Ok(store.listed()?.iter().all(|listing| listing.contact.greeted == Some(store.start())))
}

/// The members that a recovery is waiting for.
pub fn missing(store: &impl Store, record: &Record) -> Result<Vec<Listing>> {
    let mut listed = if record.recovery == Recovery::None { Vec::new() } else { store.listed()? };
    listed.retain(|Listing { contact, .. }| match record.recovery {
        Recovery::Announcing => contact.saved.era != record.era,
        _ => contact.reported != Some(record.term),
    });
    Ok(listed)
}

/// What keeps this database from granting, or from going on with its recovery.
pub fn obstacle(store: &impl Store, record: &Record) -> Result<Option<Error>> {
    let state = current(store, record)?;
    let missing = missing(store, record)?;
    // A member that no report has named may be about to come.
    let is_early = store.uptime() < LISTENING || store.is_just_restored();
    Ok(match state {
        State::Copy => Some(Error::BaseBackup),
        _ if !missing.is_empty() => {
            Some(Error::Recovering(missing.into_iter().map(|listing| listing.member.name).collect()))
        }
        State::Listening => Some(Error::LISTENING),
        State::Announcing if store.uptime() < LISTENING && !have_all_greeted(store)? => Some(Error::LISTENING),
        State::Collecting if is_early => Some(Error::LISTENING),
        State::Alone | State::Collecting | State::Announcing | State::Serving | State::Joined => None,
    })
}

/// Takes a recovery as far as it can go, and returns the record once this database may grant.
pub fn resume(store: &impl Store) -> Result<Record> {
    store.history()?;
    loop {
        let record = store.record()?;
        if let Some(obstacle) = obstacle(store, &record)? {
            return Err(obstacle);
        }
        match record.recovery {
            Recovery::None => return Ok(record),
            Recovery::Collecting(_) => stop_collecting(store, &record)?,
            Recovery::Announcing => {
                change_within(store, &record, |record| record.recovery = Recovery::None)?;
                store.log("the allocator has recovered, and grants again");
            }
        }
    }
}

pub fn stop_collecting(store: &impl Store, record: &Record) -> Result<()> {
    if store.count_listed()? == 0 {
        give_up_on_reports(store, record)?;
    }
    change_within(store, record, Record::resume_above_ceilings)?;
    store.confirm_history();
    Ok(())
}

/// Whatever the missing members were granted, or have saved, has to be made up for by skips.
pub fn give_up_on_reports(store: &impl Store, record: &Record) -> Result<()> {
    let Some(loss) = record.loss().filter(|loss| !loss.lacks_report) else { return Ok(()) };
    nodes::cover_missing(store, record)?;
    change_within(store, record, |record| record.recovery = Recovery::Collecting(Loss { lacks_report: true, ..loss }))
}

/// Unless another process has moved the recovery on, or begun another.
fn change_within(store: &impl Store, seen: &Record, edit: impl FnOnce(&mut Record)) -> Result<()> {
    store.change_record(|record| {
        if record.term == seen.term && record.loss().is_some() == seen.loss().is_some() {
            edit(record);
        }
    })
}

/// On a member's word.
pub fn begin_recovery(store: &impl Store, member: &str) -> Result<()> {
    store.log(&format!("member {member} remembers grants that this allocator has forgotten"));
    store.change_record(|record| record.begin_recovery(Loss::default(), store.random() as u32))
}

/// Fails until every other database of this server has handed its tags over, since members could be
/// granted values that one of those has issued. The record keeps that in mind over a restart.
pub fn check_gathered(store: &impl Store, record: &Record) -> Result<()> {
    if !record.is_gathering {
        Ok(())
    } else if store.has_gathered() {
        store.change_record(|record| record.is_gathering = false)
    } else {
        Err(Error::GATHERING)
    }
}
