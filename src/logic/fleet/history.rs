//! The one detector of changed history: what a server concludes, on becoming a primary, about the
//! grants that it may have forgotten.
//!
//! Invariant: every start is either a plain continuation of this data folder's last run as a
//! primary, or an `Event`. The event is saved before any ID is issued, so a restart loses no skip.
//! Each database then settles its own record against it (see `record`).

use crate::logic::draw::mark::{self, Stamped};
use crate::logic::draw::snowflake::BURST;
use crate::logic::time::{Lsn, Millis, UnixTime};
use serde::{Deserialize, Serialize};

/// A promotion this soon after the primary's stop is a switchover.
const SWITCHOVER: Millis = 8000;
/// So a primary that comes back stays within a switchover's skip for this long after it has taken
/// its stop back. It cannot wait for its standbys instead, since it does not see the cascaded ones.
/// This is less than a caller's default patience.
pub const RESTRAINT: Millis = SWITCHOVER + 1000;
/// How often a primary with standbys commits at least, so that they can tell when they last heard of it.
pub const PULSE: Millis = 30_000;
/// What a restore skips, in blocks and in seconds. `idgen.failover_skip` does not apply, since
/// synchronous standbys make a backup no fresher.
pub const RESTORE_SKIP: u32 = 64;
/// How far past its mark a restrained primary may issue. Each switchover adds this to any lead.
const RESTRAINED_ROOM: Millis = 50;
/// A failover this soon after the standby last heard of its primary needs nobody's report.
const PROMPT: Millis = 180_000;
/// So no such failover lacks a write that is this old, even if the clocks differ a little.
pub const RIPE: Millis = PROMPT + 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Switchover,
    Failover,
    /// A promotion long after the primary was last heard of, which may just as well be a restore.
    LateFailover,
    /// Any recovery that stopped at a target, or without being asked to.
    PointInTime,
    /// `pg_resetwal` has thrown the end of the WAL away.
    WalReset,
    /// A base backup that was started as a primary, with no new timeline.
    BaseBackup,
    /// The stopped folder was copied or moved.
    ColdCopy,
    /// `pg_createsubscriber` has promoted a standby beside its primary, and given it a new system identifier.
    Subscriber,
}

impl Kind {
    pub fn describe(self) -> &'static str {
        match self {
            Kind::Switchover => "a planned switchover",
            Kind::Failover => "a failover",
            Kind::LateFailover => "a failover, long after the last commit",
            Kind::PointInTime => "a point-in-time recovery",
            Kind::WalReset => "a reset of its WAL",
            Kind::BaseBackup => "a start from a base backup",
            Kind::ColdCopy => "a copy of its data directory",
            Kind::Subscriber => "a conversion to a logical subscriber",
        }
    }

    pub fn is_promotion(self) -> bool {
        matches!(self, Kind::Switchover | Kind::Failover | Kind::LateFailover | Kind::PointInTime)
    }

    /// The server goes on in the place of one that has stopped. Otherwise it may be a copy beside it.
    pub fn is_takeover(self) -> bool {
        matches!(self, Kind::Switchover | Kind::Failover | Kind::LateFailover | Kind::WalReset | Kind::ColdCopy)
    }

    /// As far as anyone can tell.
    fn has_running_source(self) -> bool {
        matches!(self, Kind::BaseBackup | Kind::Subscriber)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: i64,
    pub kind: Kind,
    pub timeline: u32,
    /// From the last commit that survived to the event.
    pub silence: Millis,
    /// How many blocks of each tag may have been lost.
    pub skip: u32,
    /// Snowflake IDs start here.
    pub resume_at: UnixTime,
}

/// What a data folder knows of its own past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub system: Option<i64>,
    pub timeline: u32,
    pub is_standby: bool,
    pub event: Option<Event>,
    /// A base backup whose source may still be running. It refuses until it is told otherwise.
    pub is_unconfirmed: bool,
    /// The node number that this server, or the source of an unconfirmed backup, issues under unleased.
    pub own_node: Option<u32>,
    /// Digests of the last backup label, and of the folder's identity on disk.
    pub label: Option<u64>,
    pub folder: u64,
    /// The checkpoint that `pg_resetwal` last wrote.
    pub reset: Option<Lsn>,
    /// A standby may still take its last stop for a switchover.
    pub is_restrained: bool,
    /// A standby may have heard of it within `RIPE`.
    pub is_followed: bool,
    /// On a standby whose mark is ahead of the clock: where replay stopped, and when.
    pub stalled: Option<(Lsn, UnixTime)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Startup {
    Plain,
    Backup,
    /// From an archive, or up to a target.
    Archive,
    Standby,
}

/// What a server can see of how it came to be a primary.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub system: i64,
    pub timeline: u32,
    /// What the files in the data folder asked for when the postmaster started.
    pub startup: Startup,
    pub label: Option<u64>,
    pub folder: u64,
    pub now: UnixTime,
    /// The old primary's clock at the last commit that was replayed.
    pub last_commit: UnixTime,
    /// How long a standby has had nothing to replay, if the worker has watched that.
    pub quiet: Option<Millis>,
    /// The last timeline that was replayed.
    pub replayed: u32,
    /// Its last checkpoint, if `pg_resetwal` wrote that.
    pub reset: Option<Lsn>,
    pub mark: Option<Stamped>,
    pub failover_skip: u32,
    pub random: i64,
}

impl History {
    /// `saved` is None in a folder that idgen has left nothing in.
    pub fn begin(saved: Option<History>, seen: &Evidence) -> History {
        let before = saved.unwrap_or_default();
        let kind = classify(saved, seen);
        let is_stopped = seen.mark.is_some_and(|mark| mark.is_stop_of(seen.timeline));
        History {
            system: Some(seen.system),
            timeline: seen.timeline,
            is_standby: false,
            event: kind.map(|kind| Event::new(kind, seen, before.event)).or(before.event),
            is_unconfirmed: before.is_unconfirmed || kind.is_some_and(Kind::has_running_source),
            stalled: None,
            label: seen.label,
            folder: seen.folder,
            reset: seen.reset.or(before.reset),
            // Whatever followed the server that it takes over from may follow it too.
            is_followed: before.is_followed || kind.is_some_and(Kind::is_promotion),
            is_restrained: kind.is_none() && (before.is_restrained || is_stopped),
            ..before
        }
    }

    /// For once it is known that this base backup's source issues nothing. Unless it `is_member`, it
    /// takes over that one's number.
    pub fn confirm(mut self, now: UnixTime, is_member: bool) -> History {
        if self.is_unconfirmed
            && !is_member
            && let Some(event) = &mut self.event
        {
            event.resume_at = event.resume_at.max(now) + Millis::from(RESTORE_SKIP) * 1000;
        }
        self.is_unconfirmed = false;
        self
    }

    /// A standby issues nothing, and whatever it was copied from, its promotion will be an event.
    pub fn follow(self, system: i64, timeline: u32) -> History {
        History {
            system: Some(system),
            timeline,
            is_standby: true,
            is_unconfirmed: false,
            is_restrained: false,
            ..self
        }
    }
}

fn classify(saved: Option<History>, seen: &Evidence) -> Option<Kind> {
    let Some(saved) = saved else {
        return match seen.startup {
            Startup::Backup => Some(Kind::BaseBackup),
            // 0.1.0 kept no history, and stamped the mark with the timeline instead.
            Startup::Plain => seen.mark.filter(|mark| !mark.is_of_timeline(seen.timeline)).map(|_| Kind::Failover),
            _ => Some(promotion(seen)),
        };
    };
    if saved.system.is_some_and(|system| system != seen.system) {
        Some(Kind::Subscriber)
    } else if saved.timeline != seen.timeline && seen.startup != Startup::Backup {
        Some(promotion(seen))
    } else if saved.is_standby || seen.label.is_some_and(|label| saved.label != Some(label)) {
        Some(Kind::BaseBackup)
    } else if seen.reset.is_some_and(|reset| saved.reset != Some(reset)) {
        Some(Kind::WalReset)
    } else {
        (saved.folder != seen.folder).then_some(Kind::ColdCopy)
    }
}

fn promotion(seen: &Evidence) -> Kind {
    let (by_clock, quiet) = (seen.now - seen.last_commit, seen.quiet.unwrap_or(0));
    let has_stopped = seen.quiet.is_some() && seen.mark.is_some_and(|mark| mark.is_stop_of(seen.replayed));
    match seen.startup {
        Startup::Archive => Kind::PointInTime,
        // A clock that is off cannot show that the stop was recent.
        Startup::Standby if has_stopped && by_clock.abs().max(quiet) <= SWITCHOVER => Kind::Switchover,
        Startup::Standby if by_clock.max(quiet) <= PROMPT => Kind::Failover,
        _ => Kind::LateFailover,
    }
}

impl Event {
    fn new(kind: Kind, seen: &Evidence, before: Option<Event>) -> Event {
        let skip = match kind {
            Kind::Switchover | Kind::ColdCopy => 0,
            Kind::Failover => seen.failover_skip,
            Kind::LateFailover => seen.failover_skip.max(RESTORE_SKIP),
            Kind::PointInTime | Kind::WalReset | Kind::BaseBackup | Kind::Subscriber => RESTORE_SKIP,
        };
        let (mark, lead) = (seen.mark.unwrap_or_default().time(), Millis::from(skip) * 1000);
        // Both move on while a standby waits, so of two the one promoted later lands above the other,
        // also if its clock is slow or the IDs were ahead already.
        let quiet = seen.quiet.unwrap_or(0);
        let (now, reached) = (seen.now.max(seen.last_commit + quiet), mark + quiet);
        let resume_at = match kind {
            // The old primary may have come back, and issued up to there.
            Kind::Switchover => restrained_limit(mark, now),
            // Its skip waits for `confirm`, since it may yet become a member with a number of its own.
            _ if kind.has_running_source() => mark.max(seen.last_commit),
            _ if skip == 0 => mark,
            // A lead that an earlier promotion cannot explain may have been growing when it was lost.
            _ if reached > now + 2 * lead => reached + lead,
            _ => (now + lead).max(reached + mark::STRIDE),
        };
        let resume_at = resume_at.max(before.map_or(resume_at, |before| before.resume_at));
        Event { id: seen.random, kind, timeline: seen.timeline, silence: now - seen.last_commit, skip, resume_at }
    }
}

/// How far a restarted primary may issue while a standby could still take its shutdown for a switchover.
pub fn restrained_limit(mark_at_shutdown: UnixTime, now: UnixTime) -> UnixTime {
    (mark_at_shutdown + RESTRAINED_ROOM).max(now + BURST)
}
