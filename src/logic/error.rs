//! Every error that idgen raises, each with its SQLSTATE and, where there is a fix, its hint.

use super::name::{self, shown};
use super::time::{Millis, UnixTime};
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("idgen is not in shared_preload_libraries")]
    NotPreloaded,
    #[error("neither idgen.allocator nor idgen.node_id is set")]
    NoNode,
    #[error("idgen.allocator is not set")]
    NoAllocator,
    #[error("the idgen background worker is not running")]
    NoWorker,
    #[error("idgen.allocator is \"local\" on a node of a Citus cluster, so every node would issue the same IDs")]
    LocalUnderCitus,
    #[error("{0} is missing from this database")]
    MissingObject(String),
    #[error("the idgen extension in this database is older than its library")]
    NeedsUpdate,
    #[error("idgen.{0} was rewritten in this transaction, so a rollback would lose grants")]
    Rewritten(&'static str),

    #[error("{0} must not be null")]
    Null(&'static str),
    #[error("{what} {value} is out of range: it must be from {min} to {max}")]
    OutOfRange { what: &'static str, value: i64, min: i64, max: i64 },
    #[error("{what} is {length} bytes long: it must be from 1 to {max}")]
    Length { what: &'static str, length: usize, max: usize },
    #[error("invalid {kind} \"{text}\": {problem}")]
    Malformed { kind: &'static str, text: String, problem: String },
    #[error("{kind} \"{text}\" is out of range for type bigint")]
    Overflow { kind: &'static str, text: String },
    #[error("{value} needs {needs} base62 characters, but the width is {width}")]
    TooWide { value: i64, needs: usize, width: usize },
    #[error("the time in {0} is out of range for type timestamptz")]
    TimeOverflow(String),

    #[error("{node_bits} node bits and {sequence_bits} sequence bits do not fit beside 41 bits of time")]
    TooManyBits { node_bits: u32, sequence_bits: u32 },
    #[error("{shards} shards do not fit in {sequence_bits} sequence bits")]
    TooManyShards { shards: u64, sequence_bits: u32 },
    #[error("{what} cannot hold the time {at}: it runs from {from} to {until}")]
    TimeOutside { what: &'static str, at: UnixTime, from: UnixTime, until: UnixTime },
    #[error("idgen.node_id {node} does not fit in {node_bits} node bits")]
    NodeTooLarge { node: u32, node_bits: u32 },
    #[error("this server has {here}, but {whose} has {there}")]
    LayoutMismatch { here: String, there: String, whose: &'static str, settings: String },
    #[error("the clock reads {now}, which is before idgen.epoch {epoch}")]
    BeforeEpoch { now: UnixTime, epoch: UnixTime },
    #[error("snowflake timestamps ran out at {end}")]
    TimeRanOut { end: UnixTime },
    #[error("the clock is {by} ms behind the last snowflake ID, and idgen.max_clock_wait is {allowed} ms")]
    ClockBehind { by: Millis, allowed: Millis },
    #[error("cannot forget the mark while this server has a node number")]
    StillIssuing,
    #[error("could not record the snowflake mark: {0}")]
    MarkFailed(String),

    #[error("tag \"{tag}\" does not exist")]
    UnknownTag { tag: String, similar: Option<String> },
    #[error("tag \"{0}\" already exists")]
    DuplicateTag(String),
    #[error("tag \"{}\" has reached the end of bigint", shown(.0))]
    TagExhausted(String),
    #[error("the counter of tag \"{}\" is stale: it was handed to another allocator, reset, or not restored", shown(.0))]
    StaleCounter(String),

    #[error("one call cannot take {count} values of tag \"{tag}\", whose max_step allows {most}")]
    TooMany { tag: String, count: i64, most: i64, max_step: i64 },

    #[error("opaque key \"{0}\" does not exist")]
    UnknownKey(String),
    #[error("opaque key \"{0}\" already exists")]
    DuplicateKey(String),
    #[error("opaque key \"{0}\" in this database differs from the allocator's")]
    KeyConflict(String),
    #[error("the secret is {0} bytes long: it must be 16, 24 or 32")]
    SecretLength(usize),

    #[error("allocator \"{allocator}\" is unavailable: {cause}")]
    AllocatorAway { allocator: String, cause: String },
    #[error("allocator \"{allocator}\" may or may not have carried out the request: {cause}")]
    OutcomeUnknown { allocator: String, cause: String },
    #[error("no synchronous standby has confirmed the last grant")]
    Unconfirmed,
    #[error("this database is not an allocator: {0}")]
    NotAllocator(Elsewhere),
    #[error("this server speaks idgen protocol {member}, but the allocator speaks {allocator}")]
    Protocol { member: i32, allocator: i32 },
    #[error("the clock of this server is {skew} ms off the allocator's, and {allowed} ms are allowed")]
    ClockSkew { skew: Millis, allowed: Millis },
    #[error("node number {node} is held by {holder}")]
    NodeHeld { node: u32, holder: String },
    #[error("all {0} node numbers are held")]
    NodesExhausted(u32),
    #[error("the next snowflake ID would be at {next}, but the lease of node {node} ends at {until}")]
    BeyondLease { node: u32, next: UnixTime, until: UnixTime },

    #[error("this server was started from a base backup, so it would repeat the IDs that its source has issued since")]
    BaseBackup,
    /// With the names of the members that it waits for.
    #[error("the allocator may have forgotten grants, and is waiting for reports from {}", some_of(.0))]
    Recovering(Vec<String>),
    #[error("{0}")]
    Starting(&'static str),
    #[error("{0} has reached the highest ceiling that a member has saved")]
    AtCeiling(String),
    #[error("{0} draws on another fleet than the allocator's")]
    OtherFleet(&'static str),
    #[error("this database has drawn on a fleet, so node 0 is not its own")]
    LeftFleet,
    #[error("a member may not {deed}")]
    OutOfReach { deed: String, statement: String },

    #[error("no member has the name or id \"{0}\"")]
    UnknownMember(String),
    #[error("this database has no allocator to change to")]
    NotMember,
    #[error("this database cannot be detached, since {0}")]
    NoCopy(&'static str),
    #[error("idgen.allocator is set to local, but the server has not followed")]
    StillMember,
    #[error("subscription {0} brings snowflake IDs, so node 0 may be its publisher's")]
    Subscriber(String),

    #[error("unknown generator \"{0}\"")]
    UnknownGenerator(String),
    #[error("generator \"snowflake\" takes no tag, but \"{0}\" was given")]
    NeedlessTag(String),
    #[error("column \"{column}\" of {table} does not exist")]
    UnknownColumn { table: String, column: String, columns: String },
    #[error("schema \"{0}\" does not exist")]
    UnknownSchema(String),
    #[error("{what} {problem}")]
    Unsuitable { what: String, problem: &'static str, remedy: Option<String> },
    #[error("must be owner of {0}")]
    NotOwner(String),
    #[error("permission denied to set idgen's label")]
    MayNotLabel,
    #[error("{place}, or a column that references it, is too narrow for {need}")]
    TooNarrow { place: String, need: String, widen: String },
    #[error("tag \"{tag}\" is already used by {place}")]
    TagTaken { tag: String, place: String },
    #[error("cannot drop tag \"{tag}\", because {place} draws on it")]
    TagInUse { tag: String, place: String },
    #[error("cannot tell which values of tag \"{tag}\" are in use by {place}")]
    StartUnknown { tag: String, place: String },
    #[error("{place} already holds codes of opaque key \"{name}\", which a new secret could repeat")]
    KeyInUse { name: String, place: String },
    #[error("{place} holds a key that stands for {key}, which would use up most of tag \"{tag}\"")]
    KeyTooHigh { place: String, key: i64, tag: String },
    #[error("{place} holds the key {key}, which snowflake IDs will not reach until {at}")]
    KeyAhead { place: String, key: i64, at: UnixTime, epoch: Option<String> },
    #[error("could not lock {0} without holding up its users")]
    Busy(String),
    #[error("a plain sequence would repeat the IDs of the {0} other server(s) in this fleet")]
    OtherWriters(i64),
    #[error("cannot drop extension idgen because sequence {sequence} draws on it")]
    StillAdopted { sequence: String, schema: String },
    #[error("permission denied for tag \"{tag}\", which is that of sequence {sequence}")]
    TagOfSequence { tag: String, sequence: String, right: &'static str },
    #[error("permission denied to give sequence {sequence} the tag \"{tag}\", which is in other use")]
    TagOfAnother { tag: String, sequence: String },
    #[error("permission denied for {0}")]
    Denied(String),
    #[error("lastval() has gone past idgen, which has given this session a value")]
    LastvalMissed,
    #[error("lastval is not yet defined in this session")]
    NoLastValue,
    #[error("cannot give column \"{0}\" a value other than DEFAULT: it was adopted as GENERATED ALWAYS")]
    GeneratedAlways(String),
    #[error("each node's copy of reference table {0} would get other IDs")]
    ReferenceTable(String),
    #[error("the background process that adopts or reverts one sequence at a time {0}")]
    NoHelper(String),

    /// An error that another process raised: the allocator, or the worker.
    #[error("{}", .0.message)]
    Relayed(Failure),
}

/// Where the allocator is instead.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Elsewhere {
    #[error("its server is a member of another")]
    Server,
    #[error("database \"{0}\" is the allocator of its server, and a server has only one")]
    Database(String),
    #[error("its members have moved to a copy of it")]
    Copy,
}

/// An error as it is reported, and as it travels between processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub sqlstate: String,
    pub message: String,
    pub hint: Option<String>,
}

pub const OBJECT_IN_USE: &str = "55006";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const NOT_IN_PREREQUISITE_STATE: &str = "55000";
const LOCK_NOT_AVAILABLE: &str = "55P03";
pub const QUERY_CANCELED: &str = "57014";

impl Failure {
    /// The request met a lock, so it did nothing, and may well succeed in a moment.
    pub fn is_lock_timeout(&self) -> bool {
        self.sqlstate == LOCK_NOT_AVAILABLE
    }

    pub fn can_pass(&self) -> bool {
        self.sqlstate == "53000"
    }

    pub fn is_undefined(&self) -> bool {
        self.sqlstate == "42704"
    }

    /// On one line.
    pub fn explain(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{} ({hint})", self.message),
            None => self.message.clone(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure { sqlstate: error.sqlstate().into(), message: error.to_string(), hint: error.hint() }
    }
}

impl Error {
    pub const LISTENING: Error = Error::Starting("the allocator has just started, and is taking its members' reports");
    pub const GATHERING: Error =
        Error::Starting("the allocator is taking over the tags of the other databases on its server");
    pub const JOINING: Error =
        Error::Starting("this database is waiting for a transaction that adds tags or keys, to join its fleet");
    pub const RESERVED: Error = Error::Starting("the allocator's node number is still reserved for a member");
    pub const RESTRAINED: Error =
        Error::Starting("this server has just restarted, and a standby could still take over from its stop");

    #[inline]
    pub fn check_range(what: &'static str, value: i64, min: i64, max: i64) -> Result<i64> {
        if (min..=max).contains(&value) { Ok(value) } else { Err(Error::OutOfRange { what, value, min, max }) }
    }

    /// Quotes only the start of the input, which may be huge.
    pub fn malformed(kind: &'static str, text: &str, problem: impl Into<String>) -> Error {
        Error::Malformed { kind, text: text.chars().take(64).collect(), problem: problem.into() }
    }

    pub fn advance_out_of_reach(counter: &str, past: i64) -> Error {
        let deed = format!("move tag \"{}\" to {past}, which would use up too much of it", shown(counter));
        Error::OutOfReach { deed, statement: advance(counter, past) }
    }

    pub fn drop_out_of_reach(tag: &str) -> Error {
        let deed = format!("drop tag \"{tag}\", which a column on another server draws on");
        Error::OutOfReach { deed, statement: format!("SELECT segment_drop({});", literal(tag)) }
    }

    pub fn steps_out_of_reach(tag: &str, step: i64, max_step: i64) -> Error {
        let deed = format!("give such blocks to tag \"{tag}\", which a column on another server draws on");
        Error::OutOfReach { deed, statement: format!("SELECT segment_alter({}, {step}, {max_step});", literal(tag)) }
    }

    /// It says something of the server, and not of the call's arguments.
    pub fn is_refusal(&self) -> bool {
        ["53", "55", "57P", "2200H"].iter().any(|class| self.sqlstate().starts_with(class))
    }

    /// Nothing was done, and the cause can end by itself, so a caller waits before it gives up.
    pub fn may_pass(&self) -> bool {
        use Error::*;
        matches!(self, Recovering(_) | Starting(_) | AtCeiling(_))
    }

    fn sqlstate(&self) -> &str {
        use Error::*;
        match self {
            NotPreloaded | NoNode | NoAllocator | NoWorker | LocalUnderCitus | LayoutMismatch { .. } => "55000",
            BeforeEpoch { .. } | ClockBehind { .. } | ClockSkew { .. } | BeyondLease { .. } => "55000",
            StaleCounter(_) | KeyConflict(_) | StillIssuing => "55000",
            MissingObject(_) | UnknownTag { .. } | UnknownKey(_) | UnknownMember(_) => "42704",
            DuplicateTag(_) | DuplicateKey(_) => "42710",
            Null(_) => "22004",
            OutOfRange { .. } | Length { .. } | SecretLength(_) | TooManyBits { .. } | NodeTooLarge { .. } => "22023",
            Malformed { .. } => "22P02",
            Overflow { .. } | TooWide { .. } => "22003",
            TimeOverflow(_) | TimeOutside { .. } => "22008",
            TooMany { .. } | TooManyShards { .. } => "22023",
            TimeRanOut { .. } | TagExhausted(_) => "2200H",
            MarkFailed(_) | NodesExhausted(_) => "53400",
            AllocatorAway { .. } | Unconfirmed => "53000",
            OutcomeUnknown { .. } => "40003",
            Recovering(_) | Starting(_) | AtCeiling(_) => "53000",
            NeedsUpdate | Rewritten(_) | BaseBackup | OtherFleet(_) | LeftFleet | NotMember => "55000",
            NoCopy(_) | StillMember | Subscriber(_) => "55000",
            NotAllocator(_) => "57P03",
            OutOfReach { .. } => INSUFFICIENT_PRIVILEGE,
            Protocol { .. } => "0A000",
            NodeHeld { .. } => OBJECT_IN_USE,
            UnknownGenerator(_) | NeedlessTag(_) => "22023",
            UnknownColumn { .. } => "42703",
            UnknownSchema(_) => "3F000",
            Unsuitable { .. } => "42809",
            NotOwner(_) | MayNotLabel | TagOfSequence { .. } | TagOfAnother { .. } | Denied(_) => "42501",
            TooNarrow { .. } => "42804",
            TagTaken { .. } => "42710",
            TagInUse { .. } => "2BP01",
            StartUnknown { .. } | KeyInUse { .. } | OtherWriters(_) | LastvalMissed | NoLastValue => "55000",
            KeyTooHigh { .. } | KeyAhead { .. } => "22003",
            StillAdopted { .. } => "2BP01",
            Busy(_) => LOCK_NOT_AVAILABLE,
            GeneratedAlways(_) => "428C9",
            ReferenceTable(_) => "0A000",
            NoHelper(_) => "53400",
            Relayed(failure) => &failure.sqlstate,
        }
    }

    fn hint(&self) -> Option<String> {
        use Error::*;
        Some(match self {
            NotPreloaded => "Run ALTER SYSTEM SET shared_preload_libraries = 'idgen'; keeping any libraries already listed there, and restart the server.".into(),
            NoNode | NoAllocator => "On a single server, run ALTER SYSTEM SET idgen.allocator = 'local'; SELECT pg_reload_conf(); With several servers, set it to the allocator's connection string on each.".into(),
            NoWorker => "Look in the server log, and check that max_worker_processes leaves room for it.".into(),
            LocalUnderCitus => "Set idgen.allocator to one connection string on the coordinator and every worker. It may name the coordinator.".into(),
            MissingObject(_) => "Run CREATE EXTENSION idgen.".into(),
            NeedsUpdate => "Run ALTER EXTENSION idgen UPDATE;".into(),
            Rewritten(_) => "Commit first.".into(),
            BaseBackup => "If the source still runs, set idgen.allocator to the connection string of its database, and reload. If this is a restore and the source is gone for good, run SELECT idgen.recover();".into(),
            Recovering(missing) => format!("It goes on by itself once each is running, points at it, and has changed fleets if need be. The view idgen.members lists them. If {0} and any earlier allocator are gone for good, run SELECT idgen.retire({1}); at the allocator.", missing[0], literal(&missing[0])),
            Starting(_) if *self == Error::RESERVED => "That member gives it up if it is running; idgen.nodes names it. Otherwise set another idgen.node_id.".into(),
            Starting(_) if *self == Error::JOINING => "End that transaction.".into(),
            Starting(_) if *self != Error::GATHERING => "This takes a few seconds.".into(),
            Starting(_) => "This takes a few seconds. If it lasts, the allocator's log names any database that holds it up, and it needs two free max_worker_processes.".into(),
            AtCeiling(_) => "Start a member; a newcomer counts only once an older one has met it. If the members have moved to another allocator, set idgen.allocator to that one here too. Name any that is gone for good to idgen.retire(); the view idgen.members lists them.".into(),
            UnknownMember(_) => "The view idgen.members at the allocator lists them.".into(),
            NotAllocator(Elsewhere::Copy) => "Set idgen.allocator to the new allocator, on every server. If that one and the members that moved are gone for good, name those members to idgen.retire() here.".into(),
            OtherFleet(_) => "Point idgen.allocator back at the fleet's allocator, or at a restored backup of it. To change fleets, first stop the old allocator, and stop or repoint every server that draws on it. Then run SELECT idgen.change_fleet();".into(),
            LeftFleet => "Set idgen.allocator back to the fleet's allocator. To leave the fleet, set idgen.node_id to a number that idgen.nodes at the allocator does not list, and that the fleet will never use. A copy for tests or staging is cut loose by idgen.detach().".into(),
            NoCopy(_) => "Only a copy is detached, the allocator's own database first.".into(),
            StillMember => "Take idgen.allocator off the server's command line, if it is there, and try again.".into(),
            Subscriber(name) => format!("Set idgen.node_id to a number that the publisher does not use. Or, once the publisher has stopped and its last row is here, run ALTER SUBSCRIPTION {name} DISABLE;"),
            NotMember => "Set idgen.allocator to the new allocator's connection string first.".into(),
            NotAllocator(Elsewhere::Database(name)) => format!("Set dbname in idgen.allocator to {}.", literal(name)),
            OutOfReach { statement, .. } => format!("If that is meant, run {statement} at the allocator."),
            TooMany { tag, max_step, .. } => format!("Ask for fewer, or run SELECT segment_alter({}, max_step => {max_step});", literal(tag)),
            TooManyShards { shards, .. } => match shards.next_power_of_two().ilog2() {
                bits @ ..=22 => format!("Before the first snowflake ID is issued, set idgen.sequence_bits = {bits} and idgen.node_bits = {}, and restart. Otherwise use a segment.", 22 - bits),
                _ => "Use a segment.".into(),
            },
            TimeOutside { what: "a snowflake ID", at, from, .. } if at < from => "Set an earlier idgen.epoch before the first snowflake ID is issued, and restart.".into(),
            Null("tag") => "Name a tag that segment_create() has made.".into(),
            TooManyBits { .. } => "Make idgen.node_bits and idgen.sequence_bits add up to at most 22, and restart the server.".into(),
            NodeTooLarge { node_bits, .. } => format!("Set idgen.node_id to at most {}.", (1u32 << node_bits) - 1),
            LayoutMismatch { settings, .. } => format!("Set {settings}, and restart the server."),
            BeforeEpoch { .. } => "Correct the clock, or set an earlier idgen.epoch before first use.".into(),
            TimeRanOut { .. } => "Check the clock and idgen.epoch. If both are right, move the column to a segment with idgen_adopt().".into(),
            ClockBehind { .. } => "Correct the clock, or set idgen.clock_policy to 'logical' to carry on from the last ID.".into(),
            StillIssuing => "Unset idgen.allocator and idgen.node_id first. Afterwards, use a node number that was never used.".into(),
            MarkFailed(_) => "The mark takes one replication origin. Raise max_replication_slots, or max_active_replication_origins from PostgreSQL 18.".into(),
            UnknownTag { similar: Some(tag), .. } => format!("Tags are compared exactly. Perhaps you meant {}.", literal(tag)),
            UnknownTag { tag, .. } => format!("Create it with SELECT segment_create({});", literal(tag)),
            DuplicateTag(_) => "Pass if_not_exists => true to keep the existing tag.".into(),
            DuplicateKey(_) => "Pass if_not_exists => true to keep the existing key.".into(),
            StaleCounter(tag) => format!(
                "If a fleet still uses this tag, set idgen.allocator to its allocator. Once no other allocator serves it, run {} where N is the highest ID issued anywhere. If every key is here, idgen_resync() does that for all tags. A copy for tests or staging is cut loose by idgen.detach().",
                advance(tag, "N")
            ),
            UnknownKey(name) => format!("Names are compared exactly. Create it with SELECT opaque_create({});", literal(name)),
            KeyConflict(_) => "Codes made here would not match the other members'. Use another name for new codes.".into(),
            SecretLength(_) => "Leave the secret out to get a random one.".into(),
            AllocatorAway { .. } => "idgen keeps trying, so retry later. idgen_status() shows the state of the connection.".into(),
            OutcomeUnknown { .. } => "Check at the allocator, or repeat the call.".into(),
            Unconfirmed => "Check pg_stat_replication at the allocator.".into(),
            NotAllocator(Elsewhere::Server) => "Point idgen.allocator at the same database on every server.".into(),
            Protocol { .. } => "Install the same release of idgen on both.".into(),
            ClockSkew { .. } => "Synchronise both clocks, for example with NTP.".into(),
            NodeHeld { .. } => "Give each server its own idgen.node_id, or leave it unset to lease one.".into(),
            NodesExhausted(_) => "Wait for a lease to end. The table idgen.nodes at the allocator lists the holders.".into(),
            BeyondLease { .. } => "This server's clock is ahead of the allocator's, or was when it issued earlier IDs. Correct it, wait, or raise idgen.lease_time on both.".into(),
            UnknownGenerator(_) => "Use 'snowflake' or 'segment'.".into(),
            UnknownColumn { columns, .. } => format!("Names are compared exactly, without quotes. Its columns are: {columns}."),
            Unsuitable { remedy, .. } => return remedy.clone(),
            MayNotLabel => "That takes the database's owner, or EXECUTE on idgen_adopt.".into(),
            TagOfSequence { sequence, right, .. } => format!("Its owner can run GRANT {right} ON SEQUENCE {sequence} TO the role."),
            TagOfAnother { .. } => "Give the sequence another name, the same on every server.".into(),
            LastvalMissed => "Call idgen.sequence_lastval() there.".into(),
            TooNarrow { widen, .. } => format!("This rewrites the tables as bigint, and keeps their views. Run {widen}"),
            TagTaken { .. } => "Pass a tag: another one, or this one to share it.".into(),
            TagInUse { .. } => "Change that default or drop its table first. idgen_revert() puts a sequence back.".into(),
            StartUnknown { tag, .. } => format!("Find the highest value ever issued, N, and run SELECT segment_create({}, start => N + 1);", literal(tag)),
            KeyInUse { .. } => "Pass the width and the secret that idgen.keys has in the database that made the codes.".into(),
            KeyTooHigh { .. } => "The tag probably did not make it. Find the highest real ID, and pass it to segment_advance(), or to segment_create() as start.".into(),
            KeyAhead { epoch: Some(epoch), .. } => format!("If no snowflake ID has been issued here yet, run ALTER SYSTEM SET idgen.epoch = '{epoch}'; and restart the server. Otherwise use a segment."),
            KeyAhead { .. } => "Use a segment instead.".into(),
            Busy(_) => "Try again, with no other table locked: outside a transaction block, idgen_adopt_schema() and idgen_revert_schema() commit each sequence on its own.".into(),
            OtherWriters(_) => "Move all rows to the allocator's server, and stop its members for good. Once they have been silent for idgen.lease_time, run SELECT idgen.recover(); there, and revert there.".into(),
            StillAdopted { schema, .. } => format!("Run SELECT idgen_revert_schema({});", literal(schema)),
            GeneratedAlways(_) => "An INSERT can say OVERRIDING SYSTEM VALUE.".into(),
            ReferenceTable(_) => "Add the column with no default, and then set its default. Fill the old rows from the coordinator, with one UPDATE for each.".into(),
            NoHelper(_) => "Call it again. Inside a transaction block it needs no such process.".into(),
            Relayed(failure) => return failure.hint.clone(),
            _ => return None,
        })
    }
}

fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 5;
    match names.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn advance(counter: &str, past: impl std::fmt::Display) -> String {
    match name::split(counter) {
        Some((tag, scope)) => format!("SELECT idgen.scope_advance({}, {}, {past});", literal(tag), literal(scope)),
        None => format!("SELECT segment_advance({}, {past});", literal(counter)),
    }
}

/// For a hint, which any session must be able to run, whatever its `standard_conforming_strings`.
fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}
