//! Sees all that is granted and issued, and objects to any value that comes twice, unless
//! `docs/uniqueness.md` lists the cause under "What idgen cannot know".

use super::disk::{Disk, Point};
use super::server::{LEASE_TIME, Server};
use super::world::World;
use crate::logic::fleet::allocator::admission::{self, State};
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::{self, Name};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Line {
    Counter(Name),
    Node(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknowable {
    LostWithNoMember,
    LostBeyondTheSkip,
    Unheard,
    Rollback,
    BeforeItsMembers,
}

struct Issue {
    after: i64,
    last: i64,
    by: String,
    at: Point,
}

struct Grant {
    last: i64,
    at: Point,
    had_members: bool,
    is_heard: bool,
}

#[derive(Default)]
struct Ledger {
    issues: Vec<Issue>,
    grants: Vec<Grant>,
    excused: Vec<(i64, i64, Unknowable)>,
}

#[derive(Default)]
pub struct Judge {
    lines: BTreeMap<Line, Ledger>,
    recovering: BTreeSet<usize>,
    /// Where each allocator's WAL stood when a member lost history.
    member_losses: Vec<Point>,
    pub objection: Option<String>,
}

/// How far a disk knows a line to be granted, and how much more `blocks` cover.
fn known(disk: &Disk, line: Line, blocks: i64, now: i64) -> i64 {
    match line {
        Line::Counter(name) => {
            let tag = name::split(&name).map_or(name.as_str(), |(tag, _)| tag);
            let max_step = disk.tables.tags.get(tag).map_or(0, |(steps, _)| steps.max_step);
            disk.counters.get(name.as_str()).map_or(0, |(row, _)| row.value + blocks * max_step)
        }
        Line::Node(_) if blocks == 0 => 0,
        Line::Node(node) => match disk.tables.leases.get(&node).filter(|(entry, _)| entry.holder.is_some()) {
            Some((entry, _)) => entry.lease.until.0.max(now) + LEASE_TIME,
            None => now + LEASE_TIME,
        },
    }
}

impl Judge {
    pub fn highest(&self, line: Line) -> i64 {
        self.lines.get(&line).and_then(|ledger| ledger.issues.iter().map(|issue| issue.last).max()).unwrap_or(0)
    }

    pub fn saw_reply(&mut self, allocator: &Server, request: &Request, reply: &Reply) {
        match (request, reply) {
            (Request::Grant(grant), Reply::Block { block, .. }) => {
                self.saw_grant(allocator, Line::Counter(grant.tag), block.last)
            }
            (Request::Lease { .. }, Reply::Lease(lease)) => {
                self.saw_grant(allocator, Line::Node(lease.node), lease.until.0)
            }
            (_, Reply::Facts { facts, .. }) => {
                for fact in facts {
                    if let crate::logic::fleet::protocol::Fact::Tag(tag, _) = fact {
                        self.lines
                            .entry(Line::Counter(name::clip(tag)))
                            .or_default()
                            .grants
                            .iter_mut()
                            .for_each(|grant| grant.is_heard = true);
                    }
                }
            }
            _ => {}
        }
    }

    pub fn saw_grant(&mut self, allocator: &Server, line: Line, last: i64) {
        let (at, had_members) = (allocator.disk.borrow().end, allocator.count_listed() != Ok(0));
        let grants = &mut self.lines.entry(line).or_default().grants;
        grants.push(Grant { last, at, had_members, is_heard: grants.last().is_some_and(|grant| grant.is_heard) });
    }

    pub fn saw_issue(&mut self, server: &Server, line: Line, after: i64, last: i64) {
        let ledger = self.lines.entry(line).or_default();
        for earlier in &ledger.issues {
            let (from, to) = (earlier.after.max(after), earlier.last.min(last));
            if from < to && !ledger.excused.iter().any(|&(after, last, _)| after < to && to <= last) {
                self.objection.get_or_insert(format!(
                    "{} repeats {line:?} {}..={to}, which {} issued",
                    server.name,
                    from + 1,
                    earlier.by
                ));
            }
        }
        ledger.issues.push(Issue { after, last, by: server.name.clone(), at: server.disk.borrow().end });
    }

    fn excuse(
        &mut self,
        disk: &Disk,
        blocks: i64,
        now: i64,
        cause: impl Fn(&Grant, bool) -> Option<Unknowable>,
        world: &World,
    ) {
        for (&line, ledger) in &mut self.lines {
            for grant in ledger.grants.iter().filter(|grant| !disk.contains(grant.at)) {
                let survives = ledger.issues.iter().any(|issue| {
                    issue.last >= grant.last - 10
                        && world
                            .all()
                            .iter()
                            .any(|server| server.is_member() && server.flushed.borrow().contains(issue.at))
                });
                let covered = known(disk, line, blocks, now);
                if let Some(cause) = cause(grant, survives).filter(|_| grant.last > covered) {
                    ledger.excused.push((covered, grant.last, cause));
                }
            }
        }
    }

    /// `server` is about to carry on from less than was written. `blocks` is what the manual says that it skips.
    pub fn saw_loss(&mut self, world: &World, server: &Server, blocks: i64, unnoticed: Option<Unknowable>) {
        let disk = server.flushed.borrow();
        if server.is_member() && !server.points_at_itself() {
            return self.saw_member_loss(world);
        }
        let is_early = disk.record.is_none_or(|record| record.standing != Standing::Allocator)
            || !disk.tables.roster.values().any(|(member, _)| member.is_listed());
        let cause = |grant: &Grant, _| match grant.had_members {
            false => Some(Unknowable::LostWithNoMember),
            true if is_early => Some(Unknowable::BeforeItsMembers),
            true => unnoticed,
        };
        self.excuse(&disk, blocks, server.clock().0, cause, world);
    }

    pub fn saw_member_loss(&mut self, world: &World) {
        self.member_losses.extend(
            world
                .all()
                .iter()
                .filter(|server| !server.is_member())
                .map(|server| Point { position: server.disk.borrow().end.position + 1, ..server.disk.borrow().end }),
        );
    }

    pub fn saw_allocator(&mut self, world: &World, allocator: &Server) {
        let Ok(record) = allocator.record() else { return };
        if record.hold.is_some() || admission::state(allocator, &record) == Ok(State::Recovering) {
            self.recovering.insert(allocator.number);
        } else if self.recovering.remove(&allocator.number) {
            let has_member_loss = !self.member_losses.is_empty();
            let cause = |grant: &Grant, survives: bool| {
                (!survives && (has_member_loss || !grant.is_heard)).then_some(Unknowable::Unheard)
            };
            self.excuse(&allocator.disk.borrow(), 0, 0, cause, world);
        }
    }
}
