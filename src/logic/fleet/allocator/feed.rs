//! Tells a member what has changed, so that it can save it for the allocator.
//!
//! Invariant: after a round, the member has every change from before the round began. Rows that
//! transactions write are found by their transaction, and moves in place by the position in the row.

use super::{own, roster};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{Cursor, Fact, Facts, Horizon, Reply, TagFact};
use crate::logic::fleet::store::Store;
use crate::logic::time::Millis;

/// Members take turns, so that a large fleet learns about eight times a second in all.
const PAUSE_FOR_EACH_MEMBER: Millis = 125;
const LEAST_PAUSE: Millis = 1000;

pub fn learn(store: &impl Store, cursor: Cursor) -> Result<Reply> {
    let record = store.record()?;
    if record.loss().is_some() {
        return Err(Error::LISTENING);
    }
    let since = cursor.since.filter(|since| since.era == record.era);
    let pause =
        if store.are_ceilings_wanted() { 0 } else { (PAUSE_FOR_EACH_MEMBER * store.count_listed()?).max(LEAST_PAUSE) };
    let mut facts = Vec::new();
    let (began, page) = match cursor.round.filter(|(began, _)| began.era == record.era) {
        Some(round) => round,
        None => {
            own::offer(store, &record)?;
            let revision = roster::revision(store, &record)?;
            let members = store.roster(since.map_or(-1, |since| since.revision))?;
            // After the list is read, so that the round has all that a member which is off it knew.
            let began = Horizon { era: record.era, revision, ..store.horizon()? };
            let transaction = since.map(|since| since.transaction);
            facts.extend(members.into_iter().map(|listing| Fact::Member(listing.member)));
            facts.extend(store.leases(transaction)?.into_iter().map(Fact::Lease));
            facts.extend(store.keys(transaction)?.into_iter().map(|(name, key)| Fact::Key(name, key)));
            (began, 0)
        }
    };
    let of_this_start = since.filter(|since| since.start == began.start);
    let mut is_last = true;
    if of_this_start.is_none_or(|since| since.news != began.news) {
        let lines;
        (lines, is_last) = store.changed_lines(since, began, page)?;
        for line in lines.into_iter().filter(|line| line.is_live(&record)) {
            let fact = TagFact { is_own: false, ..line.fact(&record) };
            facts.push(Fact::Tag(line.name, fact));
        }
    } else if facts.is_empty() && of_this_start.is_some_and(|since| since.activity == began.activity) {
        // Any activity is worth a receipt, since that is how a rollback of it would be noticed.
        return Ok(Reply::NoNews(pause));
    }
    let next = if is_last {
        Cursor { since: Some(began), round: None }
    } else {
        Cursor { since, round: Some((began, page.saturating_add(1))) }
    };
    Ok(Reply::Facts(Facts { facts, next, pause }))
}
