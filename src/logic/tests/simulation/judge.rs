//! Sees all that is granted, saved and issued. It objects to a value that comes twice, and to a breach
//! of any of the four rules.

use super::disk::{Disk, Point, rows};
use super::server::Server;
use super::unknowable::{Loss, Unknowable, saved};
use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::listing::Comparison;
use crate::logic::fleet::protocol::{Leased, Reply, Request};
use crate::logic::fleet::record::{Record, Recovery, Standing};
use crate::logic::fleet::store::Host;
use crate::logic::name::{self, Name, clip};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(clippy::large_enum_variant, reason = "a schedule has a handful")]
pub enum Line {
    Counter(Name),
    Node(u32),
}

pub struct Issue {
    pub after: i64,
    pub last: i64,
    /// The allocator had, when it granted them.
    pub had_members: bool,
    /// Of the scope's tag, when they were issued.
    pub buried: i64,
    pub is_beyond_lease: bool,
    /// By an allocator's own server.
    pub is_own: bool,
    /// The member whose reserve they may have come from, and whether its run has been alone.
    member: (Uuid, bool),
    by: usize,
    at: Point,
    pub granted_at: Point,
    /// Where the earlier runs of the allocator that granted them ended.
    pub granted_after: Rc<Vec<Point>>,
}

struct Grant {
    after: i64,
    last: i64,
    at: Point,
    /// Where the allocator's earlier runs ended.
    earlier: Rc<Vec<Point>>,
    /// None for the allocator's own server.
    to: Option<Uuid>,
    had_members: bool,
    is_long: bool,
}

struct Excuse {
    after: i64,
    last: i64,
    cause: Unknowable,
    /// It holds for the servers that have this in their history.
    since: Point,
    /// The server that issued the values first, and where its WAL stood.
    witness: (usize, Point),
}

impl Excuse {
    fn new(loss: &Loss, line: Line, issue: &Issue, cause: Unknowable) -> Excuse {
        let (after, since) = (issue.after.max(loss.covered(line, issue)), loss.disk.end);
        Excuse { after, last: issue.last, cause, since, witness: (issue.by, issue.at) }
    }
}

#[derive(Default)]
struct Ledger {
    issues: Vec<Issue>,
    grants: Vec<Grant>,
    excuses: Vec<Excuse>,
    /// What was granted again under an excuse.
    repeatable: Vec<(i64, i64)>,
    /// The highest ceiling that a member has saved, or that needed nobody's word.
    ceiling: i64,
}

#[derive(Default)]
pub struct Judge {
    lines: BTreeMap<Line, Ledger>,
    /// What each member has on disk.
    members: BTreeMap<usize, Disk>,
    /// Those whose name another member has saved.
    introduced: BTreeSet<Uuid>,
    has_lost_members: bool,
    /// Members whose disks have been rolled back or cloned.
    twins: BTreeSet<Uuid>,
    buried: BTreeSet<Name>,
    /// The primary that a standby is about to take over from.
    dead_primary: Option<Disk>,
    losses: Vec<Loss>,
    pub transitions: BTreeSet<(State, State)>,
    pub excused: BTreeSet<Unknowable>,
    pub objection: Option<String>,
}

impl Judge {
    pub fn object(&mut self, text: impl FnOnce() -> String) {
        self.objection.get_or_insert_with(text);
    }

    pub fn highest(&self, line: Line) -> i64 {
        self.lines.get(&line).and_then(|ledger| ledger.issues.iter().map(|issue| issue.last).max()).unwrap_or(0)
    }

    fn allow(&mut self, line: Line, ceiling: i64) {
        let ledger = self.lines.entry(line).or_default();
        ledger.ceiling = ledger.ceiling.max(ceiling);
    }

    pub fn saw_flush(&mut self, server: &Server) {
        let disk = server.flushed.borrow();
        if disk.is_joined() && !server.grants() {
            rows(&disk.counters, None).for_each(|(name, row)| self.allow(Line::Counter(clip(name)), row.offered));
            rows(&disk.tables.leases, None)
                .for_each(|(&node, entry)| self.allow(Line::Node(node), entry.lease.until.0));
            self.introduced.extend(disk.listed().map(|listing| listing.member.id).filter(|&id| id != disk.seat.member));
            self.members.insert(server.number, disk.clone());
        }
    }

    pub fn saw_twin(&mut self, member: Uuid) {
        self.twins.extend(Some(member).filter(|member| !member.is_nil()));
    }

    pub fn saw_burial(&mut self, scope: &str) {
        self.buried.insert(clip(scope));
    }

    pub fn saw_failover(&mut self, primary: &Disk) {
        self.dead_primary = Some(primary.clone());
    }

    /// Before the row is written.
    pub fn saw_counter(&mut self, server: &Server, name: &str, row: CounterRow) {
        let disk = server.disk.borrow();
        if disk.counters[name].0.offered == 0 || disk.listed().next().is_none() {
            self.allow(Line::Counter(clip(name)), row.ceiling);
        }
    }

    pub fn saw_state(&mut self, server: &Server, state: State) {
        let before = server.disk.borrow_mut().state.replace(state);
        if let Some(before) = before.filter(|&before| before != state) {
            server.common.note(|| format!("{}: {before:?} to {state:?}", server.name));
            self.transitions.insert((before, state));
        }
    }

    pub fn saw_record(&mut self, server: &Server, before: &Record, record: &Record) {
        let is_first = before.own_ceiling.is_none() || server.disk.borrow().listed().next().is_none();
        if let Some(ceiling) = record.own_ceiling.filter(|_| is_first) {
            self.allow(Line::Node(ceiling.node), ceiling.until.0);
        }
        if before.loss().is_some() && record.loss().is_none() && record.standing == Standing::Allocator {
            self.check_resumption(server, record);
        }
        let has_recovered = (before.recovery, record.recovery) == (Recovery::Announcing, Recovery::None);
        let lacks_list = server.disk.borrow().listed().any(|listing| listing.contact.saved.era != record.era);
        if has_recovered && lacks_list && record.standing == Standing::Allocator {
            self.object(|| format!("rule 4: {} goes on before every member has saved the new list", server.name));
        }
    }

    /// Rule 3, after a hello. `before` is the allocator as that found it.
    pub fn saw_hello(&mut self, allocator: &Server, before: &Disk, member: Uuid) {
        let vouchers = |disk: &Disk| -> Vec<_> {
            disk.listed().filter(|listing| listing.vouches).map(|listing| listing.member.id).collect()
        };
        let is_serving = before.record.is_some_and(|record| record.recovery == Recovery::None);
        if is_serving && !self.introduced.contains(&member) && !vouchers(before).contains(&member) {
            let now = vouchers(&allocator.disk.borrow());
            if now.contains(&member) && now.len() > 1 {
                self.object(|| {
                    format!(
                        "rule 3: a newcomer vouches at {} before an older member has saved its name",
                        allocator.name
                    )
                });
            }
        }
    }

    /// Rule 4.
    fn check_resumption(&mut self, server: &Server, record: &Record) {
        let disk = server.disk.borrow();
        for listing in disk.listed() {
            let name = &listing.member.name;
            if listing.contact.reported != Some(record.term) {
                self.object(|| format!("rule 4: {} resumes with no report from {name}", server.name));
            }
            // Either twin may have made the report.
            if self.twins.contains(&listing.member.id) {
                continue;
            }
            let same = self.members.values().filter(|member| member.seat.member == listing.member.id);
            let Ok([member]) = <[Disk; 1]>::try_from(same.cloned().collect::<Vec<_>>()) else { continue };
            for line in member.counters.keys() {
                let resumed = disk.counters.get(line).map_or(0, |&(row, _)| {
                    match disk.steps(line).filter(|_| row.is_live(record)) {
                        Some(steps) => row.settled(steps, record).value,
                        None => row.value.max(row.offered),
                    }
                });
                let ceiling = saved(&member, Line::Counter(clip(line)));
                if resumed < ceiling
                    && listing.contact.compare(member.seat.receipt) == Comparison::InStep
                    && member.seat.term == record.term
                {
                    self.object(|| {
                        format!("rule 4: {} resumes {line:?} at {resumed}, but {name} has saved {ceiling}", server.name)
                    });
                }
            }
        }
    }

    pub fn saw_reply(&mut self, allocator: &Server, member: Option<Uuid>, request: &Request, reply: &Reply) {
        let reply = if let Reply::Receipted(_, reply) = reply { reply } else { reply };
        let (line, after, last) = match (request, reply) {
            (Request::Grant(grant), Reply::Block { block, .. }) => (Line::Counter(grant.tag), block.after, block.last),
            (Request::TopUp(asked), Reply::ToppedUp { block: Some(block), .. }) => {
                (Line::Counter(asked.tag), block.after, block.last)
            }
            (Request::Lease(_), Reply::Leased(Leased { lease, reserved_until, .. })) => {
                (Line::Node(lease.node), lease.from.0 - 1, lease.until.max(*reserved_until).0 - 1)
            }
            _ => return,
        };
        if !allocator.is_awake() {
            return;
        }
        let disk = allocator.disk.borrow();
        if member.is_some_and(|id| disk.listed().all(|listing| listing.member.id != id)) {
            self.object(|| format!("rule 3: {} grants to a member that is not listed", allocator.name));
        }
        if rows(&disk.tables.roster, None).any(|(_, listing)| listing.vouches && !listing.member.is_listed) {
            self.object(|| format!("rule 3: a member vouches that {} does not list", allocator.name));
        }
        if disk.record.is_some_and(|record| record.loss().is_some()) && matches!(line, Line::Counter(_)) {
            self.object(|| format!("rule 4: {} grants while it collects reports", allocator.name));
        }
        self.saw_grant(allocator, member, line, after, last);
        if let Reply::ToppedUp { steps, .. } = reply {
            let grant = self.lines.get_mut(&line).unwrap().grants.last_mut().unwrap();
            grant.is_long = last - after > steps.max_step;
        }
        if matches!(line, Line::Counter(_)) {
            self.check_ceiling(allocator, line, last);
            // Whether or not the block is ever used.
            self.check_unique(allocator, line, after, last, None);
        }
    }

    pub fn saw_own_ids(&mut self, server: &Server, node: u32, after: i64, last: i64) {
        self.saw_grant(server, None, Line::Node(node), after, last);
        self.check_ceiling(server, Line::Node(node), last);
    }

    /// Rule 2.
    fn check_ceiling(&mut self, allocator: &Server, line: Line, last: i64) {
        let (ceiling, disk) = (self.lines.entry(line).or_default().ceiling, allocator.disk.borrow());
        if last > ceiling && !disk.is_joined() && disk.listed().next().is_some() {
            self.object(|| {
                format!("rule 2: {} takes {line:?} to {last}, but members have saved {ceiling}", allocator.name)
            });
        }
    }

    fn saw_grant(&mut self, allocator: &Server, to: Option<Uuid>, line: Line, after: i64, last: i64) {
        let (disk, ledger) = (allocator.disk.borrow(), self.lines.entry(line).or_default());
        ledger.grants.push(Grant {
            after,
            last,
            at: disk.end,
            earlier: disk.earlier.clone(),
            to,
            had_members: disk.listed().next().is_some(),
            is_long: false,
        });
        let is_noticed = |excuse: &Excuse| {
            let (number, issued_at) = excuse.witness;
            let has_reported = |member: &Disk| {
                let is_in_step = disk.listed().any(|listing| {
                    listing.member.id == member.seat.member
                        && listing.contact.greeted == Some(allocator.start())
                        && listing.contact.reported.is_some()
                });
                is_in_step && member.contains(issued_at) && !self.twins.contains(&member.seat.member)
            };
            self.members.get(&number).is_some_and(has_reported)
        };
        for excuse in ledger.excuses.iter().filter(|excuse| excuse.after < last && after < excuse.last) {
            if disk.contains(excuse.since) && !(excuse.cause.lasts_until_noticed() && is_noticed(excuse)) {
                ledger.repeatable.push((excuse.after, excuse.last));
                self.excused.insert(excuse.cause);
            }
        }
    }

    fn check_unique(&mut self, server: &Server, line: Line, after: i64, last: i64, member: Option<(Uuid, bool)>) {
        let is_blind =
            |(member, has_been_alone)| self.twins.contains(&member) && (has_been_alone || !self.losses.is_empty());
        let ledger = self.lines.entry(line).or_default();
        for earlier in &ledger.issues {
            let (from, to) = (earlier.after.max(after), earlier.last.min(last));
            if from < to && !ledger.repeatable.iter().any(|&(after, last)| after <= from && to <= last) {
                // A number's reserve may be given up by the one run, and go to anyone while the other uses it.
                let is_shared = matches!(line, Line::Node(_)) || member.is_some_and(|(id, _)| id == earlier.member.0);
                if is_shared && (is_blind(earlier.member) || member.is_some_and(is_blind)) {
                    self.excused.insert(Unknowable::RewoundReserve);
                    continue;
                }
                let text =
                    || format!("{} repeats {line:?} {}..={to}, which s{} issued", server.name, from + 1, earlier.by);
                self.objection.get_or_insert_with(text);
            }
        }
    }

    pub fn saw_issue(&mut self, server: &Server, line: Line, after: i64, last: i64) {
        let disk = server.flushed.borrow();
        let held = match line {
            Line::Counter(name) => {
                let row = |name: &str| disk.counters.get(name).map_or_else(CounterRow::default, |&(row, _)| row);
                row(&name).value.max(name::split(&name).map_or(0, |(tag, _)| row(tag).buried))
            }
            Line::Node(_) if server.is_member() => saved(&disk, line).min(disk.mark.unwrap_or_default().time().0),
            Line::Node(_) => disk.mark.unwrap_or_default().time().0,
        };
        if held < last {
            self.object(|| format!("rule 1: {} issues {line:?} {last}, but its WAL holds {held}", server.name));
        }
        let ledger = self.lines.entry(line).or_default();
        let is_its = |grant: &&Grant| grant.after < last && last <= grant.last;
        let is_to_it = |grant: &&Grant| match grant.to {
            Some(id) => server.is_member() && (id == disk.seat.member || server.run().drew_as.contains(&id)),
            None => !server.is_member(),
        };
        let grant = ledger.grants.iter().filter(is_its).rfind(is_to_it);
        let member = (grant.and_then(|grant| grant.to).unwrap_or(disk.seat.member), server.run().has_been_alone);
        let grant = grant.or(ledger.grants.iter().rfind(is_its));
        let had_members = grant.is_none_or(|grant| grant.had_members);
        let (granted_at, granted_after) = grant.map_or((disk.end, &disk.earlier), |grant| (grant.at, &grant.earlier));
        let granted_after = granted_after.clone();
        let buried = match line {
            Line::Counter(name) if self.buried.contains(&name) => after,
            _ => 0,
        };
        let is_beyond_lease = matches!(line, Line::Node(node) if disk.tables.leases.get(&node).is_some_and(|(entry, _)| server.is_member() && last >= entry.lease.until.0));
        let (is_own, by, at) = (!server.is_member(), server.number, disk.end);
        let issue = Issue {
            after,
            last,
            had_members,
            buried,
            is_beyond_lease,
            is_own,
            member,
            by,
            at,
            granted_at,
            granted_after,
        };
        // A block can outlive the history that granted it, and be used after it was granted again.
        for loss in self.losses.iter().filter(|loss| loss.has_lost(line, &issue)) {
            if let Some(cause) = loss.excuse(line, &issue, self.members.values(), self.has_lost_members) {
                let excuse = Excuse::new(loss, line, &issue, cause);
                let is_again =
                    |grant: &Grant| grant.after < last && after < grant.last && loss.precedes(grant.at, &grant.earlier);
                if ledger.grants.iter().any(is_again) {
                    ledger.repeatable.push((excuse.after, excuse.last));
                }
                ledger.excuses.push(excuse);
            }
        }
        self.check_unique(server, line, after, last, Some(issue.member));
        self.lines.entry(line).or_default().issues.push(issue);
    }

    /// `server` is about to carry on from less than was written.
    pub fn saw_loss(&mut self, server: &Server, skip: u32, unnoticed: Option<Unknowable>) {
        let primary = self.dead_primary.take().unwrap_or_default();
        if server.grants() {
            let is_lost = |grant: &&Grant| {
                grant.is_long && primary.contains(grant.at) && !server.disk.borrow().contains(grant.at)
            };
            let lost =
                |ledger: &Ledger| ledger.grants.iter().filter(is_lost).map(|grant| grant.last - grant.after).sum();
            let long_grants = self.lines.iter().map(|(&line, ledger)| (line, lost(ledger))).collect();
            // Only this server's history has the point from here on.
            server.disk.borrow_mut().begin_run(server.common.random());
            server.flushed.replace(server.disk.borrow().clone());
            self.losses.push(Loss {
                disk: server.disk.borrow().clone(),
                skip: skip.into(),
                now: server.clock().0,
                long_grants,
                unnoticed,
            });
        } else if server.flushed.borrow().is_joined() {
            self.members.insert(server.number, server.flushed.borrow().clone());
        }
        self.find_excuses();
    }

    pub fn saw_end(&mut self, server: &Server) {
        if self.members.remove(&server.number).is_some() {
            self.has_lost_members = true;
            self.find_excuses();
        }
    }

    fn find_excuses(&mut self) {
        for (&line, ledger) in &mut self.lines {
            for loss in &self.losses {
                for issue in ledger.issues.iter().filter(|issue| loss.has_lost(line, issue)) {
                    let cause = loss.excuse(line, issue, self.members.values(), self.has_lost_members);
                    ledger.excuses.extend(cause.map(|cause| Excuse::new(loss, line, issue, cause)));
                }
            }
        }
    }

    /// All servers issue again. The allocator would go on to grant whatever lies above its counters.
    pub fn saw_peace(&mut self, allocator: &Server) {
        let disk = allocator.disk.borrow();
        for (name, row) in rows(&disk.counters, None) {
            if let Some((steps, record)) = disk.steps(name).zip(disk.record) {
                let (line, value) = (Line::Counter(clip(name)), row.settled(steps, &record).value);
                self.saw_grant(allocator, None, line, value, i64::MAX);
                self.check_unique(allocator, line, value, i64::MAX, None);
            }
        }
        let keys: Vec<_> = self.members.values().flat_map(|member| member.tables.keys.keys()).cloned().collect();
        if let Some(name) = keys.iter().find(|&name| !disk.tables.keys.contains_key(name)) {
            self.object(|| format!("{} lacks the key {name:?}, which a member has", allocator.name));
        }
    }
}
