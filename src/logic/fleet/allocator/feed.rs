//! Tells a member what has changed, so that it can remember it for the allocator.
//!
//! Invariant: after a round, the member has every change from before the round began. Rows that
//! transactions write are found by their `xmin`, and moves in place by the WAL position in the row.
//! A page reads a fixed number of blocks, so it takes as long at a million tags as at a hundred.

use super::{nodes, roster};
use crate::logic::error::Result;
use crate::logic::fleet::lease::Entry;
use crate::logic::fleet::protocol::{Cursor, Fact, Horizon, Reply};
use crate::logic::fleet::record::Record;
use crate::logic::fleet::store::Store;
use crate::logic::time::{Millis, UnixTime};

/// Members take turns, so that a large fleet learns about eight times a second in all.
const PAUSE_FOR_EACH_MEMBER: Millis = 125;
const LEAST_PAUSE: Millis = 1000;

pub fn learn(store: &impl Store, cursor: Cursor) -> Result<Reply> {
    let record = store.record()?;
    let (since, mut facts) = (cursor.since.map(|since| since.transaction), Vec::new());
    let (began, block) = match cursor.round {
        Some(round) => round,
        None => {
            let (tag_changes, (position, transaction)) = (store.changes(), store.position()?);
            facts.extend(roster::list(store, since)?.into_iter().map(Fact::Member));
            let (own, mut leases) = (own(store, &record)?, store.leases(since)?);
            // Last, so that in the member's memory it takes the place of the table's row for that number.
            if let Some((node, reached)) = own
                && (!leases.is_empty() || cursor.since.is_none_or(|since| since.own != own))
            {
                nodes::keep_own(store, node)?;
                leases.push(Entry::unleased(node, reached));
            }
            facts.extend(leases.into_iter().map(Fact::Lease));
            facts.extend(store.keys(since)?.into_iter().map(|(name, key)| Fact::Key(name, key)));
            (Horizon { position, transaction, tag_changes, own }, 0)
        }
    };
    let (end, mut is_done) = (block.saturating_add(1), true);
    if cursor.since.is_none_or(|since| since.tag_changes != began.tag_changes) {
        let changed;
        (changed, is_done) = store.changed_counters(cursor.since, block)?;
        let live = changed.into_iter().filter(|line| line.is_live(&record));
        facts.extend(live.map(|line| Fact::Tag(line.name.clone(), line.fact(&record))));
    }
    // A member must remember nothing that a crash could take back, or it would look like a restore.
    if !facts.is_empty() {
        store.flush_before_reply();
    }
    let next = if is_done {
        Cursor { since: Some(began), round: None }
    } else {
        Cursor { round: Some((began, end)), ..cursor }
    };
    let pause = if store.is_hurried() { 0 } else { (PAUSE_FOR_EACH_MEMBER * store.count_listed()?).max(LEAST_PAUSE) };
    Ok(Reply::Facts { facts, next, pause })
}

/// The number that this server issues under with no lease, and the time that its IDs go on from.
fn own(store: &impl Store, record: &Record) -> Result<Option<(u32, UnixTime)>> {
    let Some(node) = store.own_node(record.own_node.number()) else { return Ok(None) };
    Ok(Some((node, nodes::stored_end(store, node)?.max(store.mark().0))))
}
