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

/// A promotion this soon after a replayed shutdown checkpoint is a switchover.
pub const SWITCHOVER: Millis = 30_000;
/// So after a restart, a primary holds back until its standbys are past that checkpoint, or this long.
pub const RESTRAINT: Millis = SWITCHOVER + 5000;
/// What a restore skips, in blocks and in seconds. `idgen.failover_skip` does not apply, since
/// synchronous standbys make a backup no fresher.
pub const RESTORE_SKIP: u32 = 64;
/// How far past its mark a restrained primary may issue. Each switchover adds this to any lead.
const RESTRAINED_ROOM: Millis = 50;
/// A failover this soon after the allocator's last renewal was due needs nobody's report.
const PROMPT: Millis = 120_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Switchover,
    Failover,
    /// A promotion long after the last commit, which may just as well be a restore.
    LateFailover,
    PointInTime,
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
            Kind::BaseBackup => "a start from a base backup",
            Kind::ColdCopy => "a copy of its data directory",
            Kind::Subscriber => "a conversion to a logical subscriber",
        }
    }

    pub fn is_promotion(self) -> bool {
        !self.has_running_source() && self != Kind::ColdCopy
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
    /// How many standbys were streaming at the last shutdown, and until when to wait for them.
    pub standbys: usize,
    pub restrained_until: UnixTime,
    /// On a standby whose mark is ahead of the clock: where replay stopped, and when.
    pub stalled: Option<(Lsn, UnixTime)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recovery {
    None,
    Backup,
    Archive,
    Standby,
}

/// What a server can see of how it came to be a primary.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub system: i64,
    pub timeline: u32,
    /// What the files in the data folder asked for when the postmaster started.
    pub recovery: Recovery,
    pub label: Option<u64>,
    pub folder: u64,
    pub now: UnixTime,
    /// The old primary's clock at the last commit that was replayed.
    pub last_commit: UnixTime,
    /// How long a standby has had nothing to replay.
    pub quiet: Millis,
    /// The time of the last record that was streamed, if that is a shutdown checkpoint.
    pub shutdown: Option<UnixTime>,
    /// The time of this folder's own shutdown, if its last run ended in one.
    pub stopped_at: Option<UnixTime>,
    pub mark: Option<Stamped>,
    pub failover_skip: u32,
    pub lease_time: Millis,
    pub random: i64,
}

impl History {
    /// `saved` is None in a folder that idgen has left nothing in.
    pub fn begin(saved: Option<History>, seen: &Evidence) -> History {
        let before = saved.unwrap_or_default();
        let kind = classify(saved, seen);
        let restrained_until = match (kind, seen.stopped_at) {
            (Some(_), _) => UnixTime::default(),
            (None, Some(stopped_at)) if before.standbys > 0 => stopped_at + RESTRAINT,
            (None, _) => before.restrained_until,
        };
        History {
            system: Some(seen.system),
            timeline: seen.timeline,
            is_standby: false,
            event: kind.map(|kind| Event::new(kind, seen, before.event)).or(before.event),
            is_unconfirmed: before.is_unconfirmed || kind.is_some_and(Kind::has_running_source),
            stalled: None,
            label: seen.label,
            folder: seen.folder,
            restrained_until: restrained_until.min(seen.now + RESTRAINT),
            ..before
        }
    }

    /// For once it is known that this base backup's source issues nothing. Unless it `is_member`, it
    /// takes over that one's number.
    pub fn confirm(mut self, now: UnixTime, is_member: bool) -> History {
        if let Some(event) = self.event.as_mut().filter(|_| std::mem::take(&mut self.is_unconfirmed) && !is_member) {
            event.resume_at = event.resume_at.max(now) + Millis::from(RESTORE_SKIP) * 1000;
        }
        self
    }

    /// A standby issues nothing, and whatever it was copied from, its promotion will be an event.
    pub fn follow(self, system: i64, timeline: u32) -> History {
        History { system: Some(system), timeline, is_standby: true, is_unconfirmed: false, standbys: 0, ..self }
    }
}

fn classify(saved: Option<History>, seen: &Evidence) -> Option<Kind> {
    let Some(saved) = saved else {
        return match seen.recovery {
            Recovery::Backup => Some(Kind::BaseBackup),
            // 0.1.0 kept no history, and stamped the mark with the timeline instead.
            Recovery::None => seen.mark.filter(|mark| !mark.is_by(seen.timeline.into())).map(|_| Kind::Failover),
            _ => Some(promotion(seen)),
        };
    };
    if saved.system.is_some_and(|system| system != seen.system) {
        Some(Kind::Subscriber)
    } else if saved.timeline != seen.timeline && seen.recovery != Recovery::Backup {
        Some(promotion(seen))
    } else if saved.is_standby || seen.label.is_some_and(|label| saved.label != Some(label)) {
        Some(Kind::BaseBackup)
    } else {
        (saved.folder != seen.folder).then_some(Kind::ColdCopy)
    }
}

fn promotion(seen: &Evidence) -> Kind {
    let is_recent = |at: UnixTime| seen.quiet <= SWITCHOVER && seen.now - at <= SWITCHOVER;
    match seen.recovery {
        Recovery::Archive => Kind::PointInTime,
        Recovery::Standby if seen.shutdown.is_some_and(is_recent) => Kind::Switchover,
        Recovery::Standby if seen.now - seen.last_commit <= PROMPT + seen.lease_time / 10 => Kind::Failover,
        _ => Kind::LateFailover,
    }
}

impl Event {
    fn new(kind: Kind, seen: &Evidence, before: Option<Event>) -> Event {
        let skip = match kind {
            Kind::Switchover | Kind::ColdCopy => 0,
            Kind::Failover | Kind::LateFailover => seen.failover_skip,
            Kind::PointInTime | Kind::BaseBackup | Kind::Subscriber => RESTORE_SKIP,
        };
        let (mark, lead) = (seen.mark.unwrap_or_default().time(), Millis::from(skip) * 1000);
        // Both move on while a standby waits, so of two the one promoted later lands above the other,
        // also if its clock is slow or the IDs were ahead already.
        let (now, reached) = (seen.now.max(seen.last_commit + seen.quiet), mark + seen.quiet);
        let resume_at = match seen.shutdown {
            // The old primary may have come back, and issued up to `restrained_limit`. A checkpoint's
            // time is in whole seconds.
            Some(at) if kind == Kind::Switchover => restrained_limit(mark, seen.now.max(at + 1000 + seen.quiet)),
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
