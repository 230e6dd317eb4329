//! How far a generator has got on this server. It is never below a value that was issued here, and on a
//! single server the next value follows it. It works on a standby, and waits for no other server.

use super::route::{self, Way};
use crate::allocator::record;
use crate::allocator::store::Postgres;
use crate::logic::draw::slot::SlotKey;
use crate::logic::error::Result;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::Name;
use crate::pg::recovery;
use crate::settings;
use crate::shared::parts::{Shared, shared};
use crate::shared::wait::Wait;

pub struct Position {
    pub passed: i64,
    /// The next value may lie below it, in a member's reserve.
    pub is_rough: bool,
}

/// None for a tag that this database knows nothing of.
pub fn of_tag(tag: Name) -> Result<Option<Position>> {
    let shared = started()?;
    let (row, record) = (Postgres.counter(&tag)?, record::peek()?.unwrap_or_default());
    let is_own = route::way(shared, shared.server.mode()) == Way::Own;
    let key = match row {
        Some(row) if is_own => SlotKey { source: Postgres::source(row)?, tag },
        _ => SlotKey::at_allocator(tag),
    };
    let (cached, unused) = shared.tags.with_key(&key, |buffer| (buffer.passed(), buffer.unused())).unwrap_or_default();
    if let Some(passed) = cached {
        return Ok(Some(Position { passed, is_rough: false }));
    }
    // Read again, since a block may have been granted and served meanwhile.
    let Some(row) = Postgres.counter(&tag)? else { return Ok(None) };
    let mut row = Postgres.steps(&tag)?.map_or(row, |steps| row.settled(steps, &record));
    row.take_back(unused, &record);
    Ok(Some(Position { passed: row.value, is_rough: !is_own }))
}

/// 0 if there has been none.
pub fn of_snowflakes() -> Result<i64> {
    let (shared, layout) = (started()?, settings::layout()?);
    let mark = Postgres.mark().max(record::snowflakes(record::peek()?)?.1.time());
    Ok(match shared.snowflakes.last() {
        0 if mark > layout.epoch => layout.floor(mark),
        last => last as i64,
    })
}

/// The worker first has to bring back what a clean stop has left.
fn started() -> Result<&'static Shared> {
    let shared = shared()?;
    if !recovery::in_progress() {
        drop(Wait::new(shared).for_history());
    }
    Ok(shared)
}
