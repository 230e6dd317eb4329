//! What monitoring sees. Nothing here waits for a counter or for the allocator.

use super::join;
use super::route::{self, Way};
use crate::allocator::store::Postgres;
use crate::allocator::{home, listing, record};
use crate::logic::draw::block::Steps;
use crate::logic::draw::slot::{SlotKey, Source, Statistics};
use crate::logic::error::{Error, Failure, Result};
use crate::logic::fleet::allocator::own;
use crate::logic::fleet::allocator::state::{self, State};
use crate::logic::fleet::record::{Record, Standing};
use crate::logic::name::clip;
use crate::logic::time::{Millis, UnixTime};
use crate::pg::inplace::Table;
use crate::pg::{clock, database, recovery, text, xact};
use crate::settings;
use crate::shared::link::Reserves;
use crate::shared::mode::Role;
use crate::shared::parts::{Shared, shared};
use serde::Serialize;
use std::collections::HashMap;

const TAGS_IN_A_PAGE: i64 = 10_000;

/// Shown as a date.
struct Date(UnixTime);

impl Serialize for Date {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Serialize)]
pub struct Status {
    version: &'static str,
    mode: Role,
    in_recovery: bool,
    worker_running: bool,
    state: Option<State>,
    fleet: Option<String>,
    waiting_for: Option<String>,
    refused: u64,
    reserve_seconds: Option<i64>,
    node: Option<u32>,
    node_source: Option<&'static str>,
    lease_until: Option<Date>,
    epoch: Date,
    node_bits: u32,
    sequence_bits: u32,
    time_runs_out: Date,
    clock_lead_ms: Millis,
    clock_steps_back: u64,
    mark: Option<Date>,
    tags_cached: usize,
    allocator: Option<Connection>,
}

#[derive(Serialize)]
struct Connection {
    address: String,
    connected: bool,
    last_reply_at: Option<Date>,
    last_error: Option<String>,
    last_error_at: Option<Date>,
}

pub fn server() -> Result<Status> {
    let (shared, layout) = (shared()?, settings::layout()?);
    let (mode, lease, link) = (shared.server.mode(), shared.snowflakes.lease(), shared.link.status());
    let is_member = mode.role == Role::Member;
    // On a standby, the agent starts only once a session has looked the home up.
    home::find(shared);
    let (record, waiting_for) = match record::peek() {
        Ok(record) => (record, standing_refusal(shared, record.unwrap_or_default())?.or(last_refusal(shared))),
        Err(error) => (None, Some(error.into())),
    };
    let own_fleet = record.filter(|record| record.standing != Standing::Alone).map(|record| record.fleet);
    // A server that is its own allocator opens its generator at the first call.
    let own = record
        .filter(|_| mode.role == Role::Local && mode.pin.is_none())
        .map_or(mode.own_node(), |record| record.own_node);
    let node = lease.map(|lease| lease.node).or(own.filter(|_| !recovery::in_progress()));
    Ok(Status {
        version: env!("CARGO_PKG_VERSION"),
        mode: mode.role,
        in_recovery: recovery::in_progress(),
        worker_running: shared.signals.worker().is_claimed(),
        state: shared.server.history().and(record).map(|record| state::current(&Postgres, &record)).transpose()?,
        fleet: own_fleet.or(shared.link.membership().fleet).map(|fleet| fleet.to_string()),
        waiting_for: waiting_for.map(|failure| text::readable(failure.explain())),
        refused: shared.refusals.count(),
        reserve_seconds: record
            .map(|record| reserves_last(shared, &record))
            .transpose()?
            .flatten()
            .map(|span| span.max(0) / 1000),
        node,
        node_source: node.map(|_| match mode.pin {
            Some(_) => "pinned",
            None if is_member => "leased",
            None => "local",
        }),
        lease_until: lease.filter(|_| is_member).map(|lease| Date(lease.until)),
        epoch: Date(layout.epoch),
        node_bits: layout.node_bits,
        sequence_bits: layout.sequence_bits,
        time_runs_out: Date(layout.end()),
        clock_lead_ms: (shared.snowflakes.reached(layout) - clock::wall()).max(0),
        clock_steps_back: shared.snowflakes.steps_back(),
        mark: Some(shared.snowflakes.mark()).filter(|mark| mark.0 > 0).map(Date),
        tags_cached: shared.tags.used(),
        allocator: is_member.then(|| Connection {
            address: link.label.to_string(),
            connected: link.is_connected,
            last_reply_at: link.last_reply_at.map(Date),
            last_error: link.last_error.map(|(error, _)| text::readable(error.to_string())),
            last_error_at: link.last_error.map(|(_, at)| Date(at)),
        }),
    })
}

/// Why this database would be granted nothing now.
fn standing_refusal(shared: &Shared, record: Record) -> Result<Option<Failure>> {
    let (mode, membership) = (shared.server.mode(), shared.link.membership());
    // Until the worker has looked, every promotion passes for the worst kind.
    if recovery::in_progress() || shared.server.history().is_none() {
        return Ok(None);
    }
    if route::way(shared, mode) == Way::Own {
        let has_left = record.standing == Standing::Joined && mode.role == Role::Local && mode.pin.is_none();
        return Ok(state::obstacle(&Postgres, &record)?.or(has_left.then_some(Error::LeftFleet)).map(Into::into));
    }
    let is_stranger =
        membership.fleet.is_some_and(|fleet| join::is_in_other_fleet(&record, fleet, membership.former_fleet));
    let refusal = route::check_fleet(shared).err().or(is_stranger.then_some(Error::OtherFleet("this database")));
    let link = shared.link.status();
    let told = link.waiting.or(link.lease_refusal.map(|(failure, _)| failure).filter(|_| link.is_connected));
    Ok(refusal.map(Into::into).or(told.map(|failure| failure.get())))
}

/// What a caller has met lately, unless that came of a server which is back.
fn last_refusal(shared: &Shared) -> Option<Failure> {
    let is_back = match shared.server.mode().role {
        Role::Member => shared.link.status().away_since.is_none(),
        _ => !shared.news.are_members_silent(),
    };
    shared.refusals.recent().filter(|failure| !(failure.can_pass() && is_back))
}

/// How long the server could go on with no other. None if it depends on none.
fn reserves_last(shared: &Shared, record: &Record) -> Result<Option<Millis>> {
    if recovery::in_progress() || shared.server.history().is_none() {
        return Ok(None);
    }
    match route::way(shared, shared.server.mode()) {
        Way::Own => own::reserves_last(&Postgres, record),
        Way::Relay => Ok(None),
        Way::Agent => {
            let Reserves { tags_last, lease_until } = shared.link.reserves();
            let lease_lasts = lease_until.map_or(0, |until| until - clock::wall());
            Ok(Some(tags_last.map_or(lease_lasts, |tags_last| tags_last.min(lease_lasts))))
        }
    }
}

#[derive(Serialize)]
pub struct Tag {
    tag: String,
    max_id: Option<i64>,
    #[serde(flatten)]
    steps: Option<Steps>,
    values_left: i64,
    current_step: Option<i64>,
    grants: u64,
    waits: u64,
}

impl Tag {
    fn new(tag: String, max_id: Option<i64>, steps: Option<Steps>, cached: Statistics) -> Tag {
        let Statistics { values_left, step, grants, waits, .. } = cached;
        Tag { tag, max_id, steps, values_left, current_step: (grants > 0).then_some(step), grants, waits }
    }
}

/// The tags of this database's catalog, or those that the server has drawn on at its allocator.
pub fn tags() -> Result<Vec<Tag>> {
    let shared = shared()?;
    let (way, record) = (route::way(shared, shared.server.mode()), record::peek()?.unwrap_or_default());
    let cached: HashMap<_, _> = shared.tags.statistics().into_iter().collect();
    if way != Way::Own {
        let drawn = cached
            .into_iter()
            .filter(|(key, cached)| key.source == Source::Allocator && !key.is_scope() && cached.grants > 0);
        // Another database may have drawn on a tag that this one's encoding cannot spell.
        let spelt = |tag: &str| if text::is_encodable(tag) { tag.to_owned() } else { text::escape(tag) };
        return Ok(drawn.map(|(key, cached)| Tag::new(spelt(&key.tag), Some(cached.highest), None, cached)).collect());
    }
    let (mut all, table) = (Vec::<Tag>::new(), Table::read(c"counters")?.oid());
    loop {
        let page =
            xact::with_scratch_memory(|| listing::tags(all.last().map_or("", |last| &last.tag), TAGS_IN_A_PAGE))?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page.into_iter().map(|listed| {
            let incarnation = listed.row.unwrap_or_default().incarnation;
            let source = if way == Way::Own {
                Source::Counter { database: database::current(), table, incarnation }
            } else {
                Source::Allocator
            };
            let cached = cached.get(&SlotKey { source, tag: clip(&listed.name) }).copied().unwrap_or_default();
            let max_id = listed.is_live(&record).then(|| listed.fact(&record).highest);
            Tag::new(listed.name, max_id, listed.steps, cached)
        }));
    }
}
