//! Tells a member what has changed, so that it can remember it for the allocator.
//!
//! Invariant: after a round, the member has every change from before the round began. Rows that
//! transactions write are found by their `xmin`, and moves in place by the WAL position in the row.
//! A page reads a fixed number of blocks, so it takes as long at a million tags as at a hundred.

use super::{keys, listing, nodes, record, roster};
use crate::logic::error::Result;
use crate::logic::fleet::lease::Entry;
use crate::logic::fleet::protocol::{Cursor, Fact, Horizon, Reply};
use crate::logic::fleet::record::Record;
use crate::logic::time::{Lsn, Millis, UnixTime};
use crate::pg::{origin, spi, wal};
use crate::shared::memory::shared;

const BLOCKS_IN_A_PAGE: u32 = 32;
/// Members take turns, so that a large fleet learns about eight times a second in all.
const PAUSE_FOR_EACH_MEMBER: Millis = 125;
const LEAST_PAUSE: Millis = 1000;

pub fn learn(cursor: Cursor) -> Result<Reply> {
    let (shared, record) = (shared()?, record::load()?);
    let (since, mut facts) = (cursor.since.map(|since| since.transaction), Vec::new());
    let (began, block) = match cursor.round {
        Some(round) => round,
        None => {
            let (tag_changes, position) = (shared.witnesses.changes(), wal::insert_position());
            let transaction: i64 =
                spi::value("SELECT pg_snapshot_xmin(pg_current_snapshot())::xid::text::bigint", &[])?;
            facts.extend(roster::list(since)?.into_iter().map(Fact::Member));
            let (own, mut leases) = (own(&record)?, nodes::list(since)?);
            // Last, so that in the member's memory it takes the place of the table's row for that number.
            if let Some((node, reached)) = own
                && (!leases.is_empty() || cursor.since.is_none_or(|since| since.own != own))
            {
                nodes::keep_own(node)?;
                leases.push(Entry::unleased(node, reached));
            }
            facts.extend(leases.into_iter().map(Fact::Lease));
            facts.extend(keys::list(since)?.into_iter().map(|(name, key)| Fact::Key(name, key)));
            (Horizon { position, transaction: transaction as u32, tag_changes, own }, 0)
        }
    };
    let (end, mut is_done) = (block.saturating_add(BLOCKS_IN_A_PAGE), true);
    if cursor.since.is_none_or(|since| since.tag_changes != began.tag_changes) {
        let changed = listing::changed(block..end, cursor.since.map_or(Lsn(0), |since| since.position), since)?;
        let live = changed.into_iter().filter(|listed| listed.is_live(&record));
        facts.extend(live.map(|listed| Fact::Tag(listed.tag.clone(), listed.fact(&record))));
        let blocks: i64 =
            spi::value("SELECT pg_relation_size('idgen.counters') / current_setting('block_size')::bigint", &[])?;
        is_done = i64::from(end) >= blocks;
    }
    // A member must remember nothing that a crash could take back, or it would look like a restore.
    if !facts.is_empty() {
        shared.wal.want(wal::write_noop());
    }
    let next = if is_done {
        Cursor { since: Some(began), round: None }
    } else {
        Cursor { round: Some((began, end)), ..cursor }
    };
    let pause =
        if shared.witnesses.is_hurried() { 0 } else { (PAUSE_FOR_EACH_MEMBER * roster::count()?).max(LEAST_PAUSE) };
    Ok(Reply::Facts { facts, next, pause })
}

/// The number that this server issues under with no lease, and the time that its IDs go on from.
fn own(record: &Record) -> Result<Option<(u32, UnixTime)>> {
    let Some(node) = shared()?.server.mode().own_node(record.own_node.number()) else { return Ok(None) };
    Ok(Some((node, nodes::stored_end(node)?.max(origin::read_mark().unwrap_or_default().time()))))
}
