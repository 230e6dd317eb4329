//! An allocator for the fleet's simulation. Its decisions are the real ones; its tables are maps,
//! and it joins the two as `src/allocator` does.

use super::LAYOUT;
use crate::logic::draw::block::{Block, Steps};
use crate::logic::error::Error;
use crate::logic::fleet::counter::{CounterRow, Restraint};
use crate::logic::fleet::history::{Evidence, History, RESTORE_SKIP, Recovery};
use crate::logic::fleet::lease::{Claim, Entry, Registrar};
use crate::logic::fleet::protocol::{
    Cursor, Fact, Hello, Horizon, KnownMember, Peer, Reply, Report, Request, TagFact, Welcome,
};
use crate::logic::fleet::record::{FleetId, Hold, Lineage, Record, Term};
use crate::logic::time::{Lsn, Millis, UnixTime};
use std::collections::BTreeMap;
use uuid::Uuid;

pub const LEASE_TIME: Millis = 20_000;
pub const STEPS: Steps = Steps { step: 100, max_step: 100 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protection {
    /// A copy waits for every known member.
    Hold,
    /// Members bring the latest term along.
    Terms,
    /// Members learn what others were granted.
    Learning,
    /// An allocator whose own draws no member has heard of stays within the skip.
    Restraint,
}

#[derive(Clone, Default)]
pub struct Model {
    pub removed: Option<Protection>,
    pub record: Record,
    history: Option<History>,
    counters: BTreeMap<String, CounterRow>,
    /// The term and the start that each member last reported to.
    roster: BTreeMap<Uuid, (Term, Uuid)>,
    nodes: BTreeMap<u32, Entry>,
    covered: Term,
    lost_until: UnixTime,
    start: Uuid,
    started_at: UnixTime,
    /// Counts moves, as the WAL does.
    position: u64,
    heard_until: Lsn,
    last_commit: UnixTime,
}

impl Model {
    pub fn new(fleet: FleetId, removed: Option<Protection>, now: UnixTime) -> Model {
        let mut model = Model {
            removed,
            record: Record::new(Lineage { timeline: 1, ..Lineage::default() }, fleet),
            ..Model::default()
        };
        model.boot(Recovery::None, false, now, fleet.0 as u64);
        model
    }

    /// A dump is `Recovery::None` with `is_dump`, and a copy that cannot be told from a restart is without.
    pub fn boot(&mut self, recovery: Recovery, is_dump: bool, now: UnixTime, random: u64) {
        let (before, is_promotion) = (self.record.lineage, matches!(recovery, Recovery::Archive | Recovery::Standby));
        let label =
            if recovery == Recovery::Backup { Some(random) } else { self.history.and_then(|history| history.label) };
        let (timeline, last_commit, lease_time) =
            (before.timeline + u32::from(is_promotion), self.last_commit, LEASE_TIME);
        let (shutdown, stopped_at, mark) = (None, None, None);
        let seen = Evidence {
            system: 1,
            timeline,
            recovery,
            label,
            folder: 0,
            now,
            quiet: 0,
            last_commit,
            shutdown,
            stopped_at,
            mark,
            failover_skip: 64,
            lease_time,
            random: random as i64,
        };
        let history = History::begin(self.history, &seen);
        let here = Lineage {
            system: before.system + i64::from(is_dump),
            timeline,
            event: history.event.map_or(0, |event| event.id),
            ..before
        };
        self.record.settle(here, history.event, is_promotion.into(), 64, random as u32);
        (self.history, self.start, self.started_at, self.heard_until) =
            (Some(history), Uuid::from_u128(random.into()), now, Lsn(0));
    }

    pub fn missing(&self) -> impl Iterator<Item = Uuid> {
        self.roster
            .iter()
            .filter(|(_, (term, _))| self.record.hold.is_some() && *term != self.record.term)
            .map(|(id, _)| *id)
    }

    /// `idgen.recover()`.
    pub fn recover(&mut self, now: UnixTime) {
        let missing: Vec<_> = self.missing().collect();
        self.roster.retain(|id, _| !missing.contains(id));
        let mut registrar = self.registrar(now);
        self.save(registrar.cover_lost_history(&self.entries(), 1));
        self.record.end_hold(false);
    }

    /// Creates the tag if it is new.
    pub fn grant(&mut self, tag: &str, is_remembered: bool, now: UnixTime) -> Result<Block, Error> {
        self.admit(now)?;
        let needs_witness = !is_remembered && !self.roster.is_empty() && self.removed != Some(Protection::Restraint);
        let restraint = Restraint { has_standbys_away: false, heard_until: needs_witness.then_some(self.heard_until) };
        let row =
            self.counters.get(tag).copied().unwrap_or(CounterRow::new(0, &self.record, 0)).settled(STEPS, &self.record);
        let (row, block) = row.grant(STEPS.step, 1, STEPS, restraint).map_err(|_| Error::Unwitnessed(tag.into()))?;
        self.position += 1;
        self.counters.insert(tag.into(), CounterRow { moved: Lsn(self.position), ..row });
        Ok(block)
    }

    pub fn exchange(&mut self, batch: &[Request], now: UnixTime, random: u32) -> Vec<Reply> {
        let mut replies = Vec::new();
        for request in batch {
            let reply = match request {
                Request::Hello(hello) => Ok(self.hello(hello, now, random)),
                Request::Report(report) => Ok(self.report(report, now, random)),
                Request::Learn(_) => Ok(self.facts()),
                Request::Lease { claim, .. } => self.lease(claim, now),
                Request::Grant(grant) => {
                    self.grant(&grant.tag, grant.is_remembered, now).map(|block| Reply::Block { block, steps: STEPS })
                }
                other => unreachable!("{other:?}"),
            };
            replies.push(reply.unwrap_or_else(|error| Reply::Later(error.into())));
            if replies[0] == Reply::OtherFleet {
                break;
            }
        }
        replies
    }

    fn admit(&mut self, now: UnixTime) -> Result<(), Error> {
        if self.missing().next().is_some() && self.removed != Some(Protection::Hold) {
            return Err(Error::Recovering { missing: String::new() });
        }
        self.record.end_hold(true);
        let is_listening = now - self.started_at < 2500 && self.roster.values().any(|(_, start)| *start != self.start);
        if is_listening { Err(Error::Listening) } else { Ok(()) }
    }

    fn hello(&mut self, hello: &Hello, now: UnixTime, random: u32) -> Reply {
        if hello.fleet.is_some_and(|fleet| !self.record.may_serve(fleet)) {
            return Reply::OtherFleet;
        }
        if let Some((_, Horizon { position, .. })) = hello.learnt.filter(|&(start, _)| start == self.start) {
            self.heard_until = self.heard_until.max(position);
        }
        self.record.serve(
            hello.fleet,
            if self.removed == Some(Protection::Terms) { Term::default() } else { hello.term },
            random,
        );
        let (peer, waiting) = (Peer { start: self.start, database: 0 }, self.admit(now).err().map(Into::into));
        Reply::Welcome(Welcome { peer, fleet: self.record.fleet, term: self.record.term, summons: 0, waiting })
    }

    fn report(&mut self, report: &Report, now: UnixTime, random: u32) -> Reply {
        let (record, registrar) = (self.record, self.registrar(now));
        let (mut is_absent, mut is_forgotten) = (false, false);
        for fact in &report.facts {
            match fact {
                Fact::Member(member) if !self.roster.contains_key(&member.id) && record.hold.is_some() => {
                    _ = self.roster.insert(member.id, Default::default())
                }
                Fact::Lease(entry) => {
                    let put_back = registrar.put_back(self.nodes.get(&entry.lease.node), entry, record.hold.is_some());
                    is_absent |= put_back.is_some();
                    self.save(put_back);
                }
                Fact::Tag(tag, fact) => {
                    let known = self.counters.get(tag).map(|row| row.settled(STEPS, &record));
                    let skip = if known.is_none() && record.hold.is_none() {
                        i64::from(RESTORE_SKIP) * STEPS.max_step
                    } else {
                        0
                    };
                    is_absent |= known.is_none();
                    is_forgotten |= known.is_some_and(|row| row.value < fact.highest);
                    let row = known.unwrap_or(CounterRow::new(0, &record, 0));
                    self.counters.insert(tag.clone(), CounterRow { value: row.value.max(fact.highest + skip), ..row });
                }
                _ => {}
            }
        }
        if record.hold.is_none() && (is_forgotten || is_absent && report.last_reported == record.term) {
            self.record.branch(Some(Hold::default()), random);
        }
        let reported = self.roster.entry(report.member).or_default();
        if report.is_last && report.term == record.term {
            *reported = (report.term, self.start);
        }
        Reply::Done(true)
    }

    fn facts(&self) -> Reply {
        let members = self.roster.keys().map(|&id| Fact::Member(KnownMember { id, name: String::new(), revision: 0 }));
        let tag = |(tag, row): (&String, &CounterRow)| {
            Fact::Tag(
                tag.clone(),
                TagFact { highest: row.highest(STEPS, &self.record), cut: 0, floor: 0, steps: Some(STEPS) },
            )
        };
        let facts = members.chain(self.entries().into_iter().map(Fact::Lease)).chain(self.counters.iter().map(tag));
        Reply::Facts {
            facts: facts.filter(|_| self.removed != Some(Protection::Learning)).collect(),
            next: Cursor {
                since: Some(Horizon { position: Lsn(self.position + 1), transaction: 0, tag_changes: 0, own: None }),
                round: None,
            },
            pause: 1000,
        }
    }

    fn lease(&mut self, claim: &Claim, now: UnixTime) -> Result<Reply, Error> {
        let (obstacle, registrar) = (self.admit(now).err(), self.registrar(now));
        let held = self.nodes.values().find(|entry| entry.holder == Some(claim.holder));
        let kept = registrar.keep_going(
            held,
            claim.held.and_then(|lost| self.nodes.get(&lost.node)),
            claim,
            obstacle.is_some(),
        );
        let entry = match (kept, obstacle) {
            (Some(entry), _) => entry,
            (None, Some(obstacle)) => return Err(obstacle),
            (None, None) => registrar.assign(&self.entries(), claim)?,
        };
        self.last_commit = now;
        self.save([entry.clone()]);
        Ok(Reply::Lease(entry.lease))
    }

    fn registrar(&mut self, now: UnixTime) -> Registrar {
        let mut registrar = Registrar {
            now,
            layout: LAYOUT,
            lease_time: LEASE_TIME,
            own: Some(0),
            mark: UnixTime(0),
            lost_until: self.lost_until,
        };
        if std::mem::replace(&mut self.covered, self.record.lossy_term) != self.record.lossy_term {
            self.save(registrar.cover_lost_history(&self.entries(), 4));
            self.lost_until = registrar.lost_until;
        }
        registrar
    }

    fn entries(&self) -> Vec<Entry> {
        self.nodes.values().cloned().collect()
    }

    fn save(&mut self, entries: impl IntoIterator<Item = Entry>) {
        self.nodes.extend(entries.into_iter().map(|entry| (entry.lease.node, entry)));
    }
}
