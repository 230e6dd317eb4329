//! All that the simulation leaves out: what `docs/uniqueness.md` lists under "What idgen cannot know".
//!
//! No schedule clones a server's memory or has a disk that lies. Of the cases below, schedules keep
//! out of the first four. They run into the others, and the judge excuses just the values concerned.

use super::disk::{Disk, Point};
use super::judge::{Issue, Line};
use super::server::LEASE_TIME;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknowable {
    /// So a primary is fenced before one standby is promoted, and no clone is made that looks like its source.
    /// A copy of a member's stopped files looks like a move, until it and then its source have met a serving allocator.
    TwoWritableDescendants,
    /// So an allocator is fenced if a farewell does not reach it, is lost again, or is from a member off its list.
    LeftWithoutFarewell,
    /// Newcomers that no report names hold more node numbers than a recovery holds back, or the one that
    /// the allocator is pinned to. So servers are few, and no pin changes while a copy of the allocator runs.
    UnnamedHolders,
    /// So a member takes over only with a pin that it holds, a server that has left its fleet changes no pin,
    /// one with no members gives none up, and no base backup of either starts with a pin that it has no record of.
    UncheckedPin,
    /// A server without members has lost more than it skips.
    LostWithNoMember,
    /// A failover has lost more than it skips. Until a member that knows better reports.
    LostBeyondTheSkip,
    /// Files were rolled back. Until the same.
    Rollback,
    /// The backup is from before all the present members. Until the same.
    BeforeItsMembers,
    /// No server that a recovery asks has heard of it: the line's creation is lost or left behind, or members are
    /// lost too. A newcomer whose name no older member has saved does not count, since no recovery waits for it.
    Unheard,
    /// A member's disk was rolled back or cloned, and one of its runs has not been seen by an allocator that remembers both.
    RewoundReserve,
}

impl Unknowable {
    /// The excuse ends when the allocator hears of what it has lost.
    pub fn lasts_until_noticed(self) -> bool {
        matches!(self, Unknowable::LostBeyondTheSkip | Unknowable::Rollback | Unknowable::BeforeItsMembers)
    }
}

/// What a server that grants has gone back to, or where a copy has parted from it.
pub struct Loss {
    pub disk: Disk,
    /// What the manual says that it skips, in blocks and in seconds.
    pub skip: i64,
    pub now: i64,
    /// How much a failover has lost in grants longer than a block, which it must skip besides.
    pub long_grants: BTreeMap<Line, i64>,
    /// Why it may go on with no recovery.
    pub unnoticed: Option<Unknowable>,
}

impl Loss {
    /// Whether it is in the history of a server that stands `at` a point, after `earlier` runs.
    pub fn precedes(&self, at: Point, earlier: &[Point]) -> bool {
        earlier.iter().chain([&at]).any(|point| point.run == self.disk.end.run)
    }

    /// Its grant is neither in what the server has gone back to, nor made since, nor skipped.
    pub fn has_lost(&self, line: Line, issue: &Issue) -> bool {
        let is_known = self.disk.contains(issue.granted_at) || self.precedes(issue.granted_at, &issue.granted_after);
        !is_known && issue.last > self.covered(line, issue)
    }

    /// Nothing up to here is ever excused.
    pub fn covered(&self, line: Line, issue: &Issue) -> i64 {
        let is_recovery = self.unnoticed.is_none() && self.disk.listed().next().is_some();
        match line {
            Line::Counter(name) => {
                let max_step = self.disk.steps(&name).map_or(0, |steps| steps.max_step);
                let long = self.long_grants.get(&line).filter(|_| self.skip > 0).unwrap_or(&0);
                let Some((row, _)) = self.disk.counters.get(name.as_str()) else { return 0 };
                let skipped = row.value + self.skip * max_step + long;
                // A recovery with every report stops at the ceiling, which may be from before `max_step` was raised.
                if is_recovery && row.offered > 0 { skipped.min(row.offered.max(row.value)) } else { skipped }
            }
            Line::Node(node) if self.skip == 0 || node != 0 && self.disk.listed().next().is_none() => 0,
            // A recovery takes a new number in place of a skip. Only reports show that an earlier one took the same.
            Line::Node(node) if is_recovery && issue.is_own && !self.disk.tables.leases.contains_key(&node) => 0,
            Line::Node(_) => self.now + LEASE_TIME.min(self.skip * 1000) - 1,
        }
    }

    /// The backup, then the members that it names, those that they name, and so on.
    fn awaited<'a>(&'a self, members: impl Iterator<Item = &'a Disk>) -> Vec<&'a Disk> {
        let (mut awaited, mut rest, mut next) = (vec![&self.disk], members.collect::<Vec<_>>(), 0);
        while let Some(&known) = awaited.get(next) {
            awaited.extend(
                rest.extract_if(.., |member| known.listed().any(|listing| listing.member.id == member.seat.member)),
            );
            next += 1;
        }
        // One that the latest list has off it is a newcomer, until another has saved that it is back.
        let is_listed = |id| {
            let others = awaited.iter().filter(|other| other.seat.member != id);
            let entries = others.filter_map(|other| other.tables.roster.get(&id)).map(|(listing, _)| &listing.member);
            entries.max_by_key(|member| member.revision).is_none_or(|member| member.is_listed)
        };
        let members = awaited[1..].iter().copied().filter(|member| is_listed(member.seat.member));
        [&self.disk].into_iter().chain(members).collect()
    }

    /// Why a lost issue may come again, given the rows of the members that survive.
    pub fn excuse<'a>(
        &'a self,
        line: Line,
        issue: &Issue,
        members: impl Iterator<Item = &'a Disk> + Clone,
        has_lost_members: bool,
    ) -> Option<Unknowable> {
        let is_named = |member: &&Disk| self.disk.listed().any(|listing| listing.member.id == member.seat.member);
        let knows_line = |disk: &Disk| match line {
            // A scope that was buried is created anew.
            Line::Counter(name) => disk.counters.get(name.as_str()).is_some_and(|(row, _)| row.value >= issue.buried),
            Line::Node(_) => true,
        };
        let awaited = self.awaited(members.clone());
        let has_saved = |member: &Disk| saved(member, line) >= issue.last;
        // Any run of a cloned disk may answer for the others.
        let will_report =
            |member: &Disk| members.clone().filter(|run| run.seat.member == member.seat.member).all(has_saved);
        let is_in_doubt =
            has_lost_members || awaited[1..].iter().any(|member| has_saved(member) && !will_report(member));
        let is_heard = if is_in_doubt {
            awaited[1..].iter().any(|member| will_report(member))
        } else {
            awaited.into_iter().any(knows_line)
        };
        if !issue.had_members {
            Some(Unknowable::LostWithNoMember)
        } else if !is_heard {
            Some(Unknowable::Unheard)
        } else if !members.clone().any(|member| is_named(&member)) {
            Some(Unknowable::BeforeItsMembers)
        } else {
            // No failover may lose a node number's reserve that is in use.
            self.unnoticed.filter(|&cause| cause != Unknowable::LostBeyondTheSkip || !issue.is_beyond_lease)
        }
    }
}

/// How far a member's rows say that a line may have been issued.
pub fn saved(disk: &Disk, line: Line) -> i64 {
    match line {
        Line::Counter(name) => disk.counters.get(name.as_str()).map_or(0, |(row, _)| row.value.max(row.offered)),
        Line::Node(node) => disk.tables.leases.get(&node).map_or(0, |(entry, _)| entry.end().0 - 1),
    }
}
