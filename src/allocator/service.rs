//! Runs the allocator for other processes, and does the waiting that pure code cannot.

use super::store::Postgres;
use super::{marker, record};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::counter::Counter;
use crate::logic::fleet::allocator::{operator, requests, state};
use crate::logic::fleet::protocol::{self, Letter, Reply, Request};
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::Host;
use crate::logic::name::Name;
use crate::logic::time::Millis;
use crate::pg::{wal, xact};
use crate::settings;
use crate::shared::parts::shared;
use crate::shared::wait::Wait;

/// No request may keep a member's others, and so its renewals, waiting for longer.
const TIME_LIMIT: Millis = 2000;

/// For a member's request, as it came over the wire.
pub fn serve(version: i32, request: &[u8]) -> Result<Reply> {
    if version != protocol::VERSION {
        return Err(Error::Protocol { member: version, allocator: protocol::VERSION });
    }
    // The text is not quoted back, since it may hold a secret.
    let letter: Letter = serde_json::from_slice(request)
        .map_err(|_| Error::malformed("request", "...", "it is not in this protocol"))?;
    // A newcomer must not found a new fleet in a copy of an old one's schema.
    if matches!(&letter.request, Request::Hello(hello) if hello.fleet.is_none()) && !Postgres.is_member() {
        marker::heed()?;
    }
    xact::with_time_limit(TIME_LIMIT, || requests::serve(&Postgres, &letter))
}

/// For a request from another database of this server.
pub fn answer(request: &Request) -> Result<Reply> {
    xact::with_time_limit(TIME_LIMIT, || requests::answer(&Postgres, request))
}

/// Returns once all that a reply may rest on is durable. Unlike a commit's own wait for a standby,
/// this fails when it is cancelled. It covers earlier grants too, so while a synchronous standby is
/// away not even a hello succeeds, and no more is granted in vain.
pub fn confirm() -> Result<()> {
    let shared = shared()?;
    // Well within a member's own patience, so that it learns the cause.
    Wait::new(shared).until_durable(wal::last_commit().max(shared.wal.wanted()), Some(settings::grant_timeout() / 4))
}

/// On the operator's word that `member` is gone, or else whoever has not been heard from. Returns their names.
pub fn go_on_without(member: Option<&str>) -> Result<Vec<String>> {
    let shared = shared()?;
    let wait = Wait::new(shared);
    wait.for_history()?;
    // Members that are running get their moment to report, or to show that something is forgotten.
    while record::load()?.standing == Standing::Allocator && shared.server.uptime() < state::LISTENING {
        wait.for_worker()?;
    }
    let retired = member.map_or_else(|| operator::recover(&Postgres), |member| operator::retire(&Postgres, member))?;
    if member.is_none() {
        wait.for_confirmation()?;
    }
    wait.until_durable(shared.wal.wanted(), None)?;
    Ok(retired)
}

/// Takes a tag's counter back to the last value that was issued, in a database that is alone. Returns that value.
pub fn give_back(tag: Name) -> Result<i64> {
    let mut counter = Counter::lock(&Postgres, tag)?;
    if let Some(unused) = shared()?.tags.with_key(counter.key(), |buffer| buffer.surrender()) {
        counter.take_back(unused);
        counter.save();
    }
    Ok(counter.highest())
}
