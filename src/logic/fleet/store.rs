//! All that the fleet's logic may see and do. PostgreSQL is one store, and the simulation's maps are the other.

use super::counter::CounterRow;
use super::lease::Entry;
use super::protocol::{Horizon, Peer};
use super::record::{Record, Term};
use crate::logic::codes::layout::Layout;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::Steps;
use crate::logic::draw::slot::{SlotKey, Source};
use crate::logic::error::Result;
use crate::logic::name::Name;
use crate::logic::time::{Lsn, Millis, UnixTime};
use uuid::Uuid;

pub trait Store: Catalog + Host {}

impl<S: Catalog + Host> Store for S {}

/// The tables of one database. The record and the counters move in place, so no rollback undoes a
/// write to them. All else is part of a transaction. `since` selects what that transaction or a
/// later one has written.
pub trait Catalog {
    /// On a counter's row, until it is dropped.
    type Lock;

    /// Settled against the server's history.
    fn record(&self) -> Result<Record>;
    /// As it would be if it were settled now. Works on a standby.
    fn peek_record(&self) -> Result<Option<Record>>;
    fn change_record<R>(&self, edit: impl FnOnce(&mut Record) -> R) -> Result<R>;
    /// Checks the layout of this database's snowflake IDs, and records it on first use.
    fn keep_layout(&self, layout: Layout) -> Result<()>;

    fn counter(&self, name: &str) -> Result<Option<CounterRow>>;
    /// Waits for a transaction that is dropping the tag.
    fn lock_counter(&self, name: &str) -> Result<Option<(Self::Lock, CounterRow, Source)>>;
    /// `row` is given the position of the write. Returns the position that makes it durable.
    fn write_counter(&self, lock: &mut Self::Lock, row: impl FnOnce(Lsn) -> CounterRow) -> Lsn;
    /// Does nothing if there is one. No rollback undoes it.
    fn supply_counter(&self, name: &str, row: CounterRow) -> Result<()>;
    /// One page of the counters that have changed, and whether it is the last.
    fn changed_counters(&self, since: Option<Horizon>, page: u32) -> Result<(Vec<Line>, bool)>;

    fn steps(&self, tag: &str) -> Result<Option<Steps>>;
    fn similar_tag(&self, tag: &str) -> Result<Option<String>>;
    fn insert_tag(&self, tag: Name, steps: Steps, row: CounterRow) -> Result<Inserted>;
    /// Until the transaction ends.
    fn lock_tag(&self, tag: Name) -> Result<()>;
    fn set_steps(&self, tag: Name, steps: Steps) -> Result<()>;
    /// Until the transaction ends, whoever locks the counter waits.
    fn delete_tag(&self, tag: Name, lock: Self::Lock, keeps_counter: bool) -> Result<()>;
    fn delete_scopes(&self, tag: Name) -> Result<()>;

    fn key(&self, name: &str) -> Result<Option<OpaqueKey>>;
    fn keys(&self, since: Option<u32>) -> Result<Vec<(String, OpaqueKey)>>;
    /// False if the name is taken.
    fn insert_key(&self, name: &str, key: &OpaqueKey) -> Result<bool>;

    fn lease(&self, node: u32) -> Result<Option<Entry>>;
    fn lease_of(&self, holder: Uuid) -> Result<Option<Entry>>;
    fn leases(&self, since: Option<u32>) -> Result<Vec<Entry>>;
    fn save_lease(&self, entry: &Entry) -> Result<()>;
    /// One number, until the transaction ends.
    fn lock_lease(&self, node: u32) -> Result<()>;
    /// All the leases, until the transaction ends.
    fn lock_registry(&self) -> Result<Option<Registry>>;
    fn save_registry(&self, registry: Registry) -> Result<()>;

    fn listing(&self, id: Uuid) -> Result<Option<Listing>>;
    fn roster(&self, since: Option<u32>) -> Result<Vec<Listing>>;
    fn save_listing(&self, listing: &Listing) -> Result<()>;
    fn count_listed(&self) -> Result<i64>;

    /// Where the log stands, and the oldest transaction that is running.
    fn position(&self) -> Result<(Lsn, u32)>;
    /// Has all that was read so far made durable before a reply leaves.
    fn flush_before_reply(&self);
    fn has_adopted_sequences(&self) -> bool;
}

/// The server that the database is on.
pub trait Host {
    fn peer(&self) -> Peer;
    fn now(&self) -> UnixTime;
    fn random(&self) -> i64;
    fn log(&self, message: &str);

    fn layout(&self) -> Result<Layout>;
    fn lease_time(&self) -> Millis;
    fn failover_skip(&self) -> u32;
    fn pin(&self) -> Option<u32>;
    /// The number that it issues under with no lease.
    fn own_node(&self, unpinned: Option<u32>) -> Option<u32>;
    fn is_member(&self) -> bool;
    fn points_at_itself(&self) -> bool;

    fn history(&self) -> Result<super::history::History>;
    /// The source of this base backup issues nothing.
    fn confirm_history(&self);
    fn has_standbys_away(&self) -> bool;
    fn is_listening(&self) -> bool;
    fn is_just_restored(&self) -> bool;
    fn stop_listening(&self);

    /// Makes this database its server's allocator at the commit. Says whether that is news.
    fn become_allocator(&self) -> Result<bool>;
    /// Whether the server's other databases have handed their tags over.
    fn has_gathered(&self) -> bool;

    /// The durable mark, and the time in the last snowflake ID.
    fn mark(&self) -> (UnixTime, UnixTime);
    fn skip_snowflakes(&self, to: UnixTime);
    /// Gives up cached values up to `past`, and says whether there were any.
    fn cut_cached(&self, key: &SlotKey, past: i64) -> bool;
    fn discard_scopes(&self, tag: &str);

    fn changes(&self) -> u64;
    fn summons(&self) -> u64;
    fn hurry(&self);
    fn is_hurried(&self) -> bool;
    fn hear(&self, position: Lsn);
    fn heard_until(&self) -> Lsn;
    fn are_members_silent(&self) -> bool;
}

/// A tag, a scope or a tombstone, as a scan finds it.
pub struct Line {
    pub name: String,
    pub steps: Option<Steps>,
    pub row: Option<CounterRow>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Inserted {
    /// The tag exists already.
    Nothing,
    /// It had a counter already.
    Tag,
    TagAndCounter,
}

/// The last loss of history that the leases have made up for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registry {
    pub lossy_term: Term,
    pub switchovers: i64,
    pub lost_until: UnixTime,
}

/// A row of `idgen.roster`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub id: Uuid,
    pub name: String,
    pub revision: i64,
    pub copied_from: Option<Uuid>,
    pub joined_at: UnixTime,
    pub heard_at: Option<UnixTime>,
    pub has_moved: bool,
    pub reported_term: Term,
    pub reported_to: Option<Uuid>,
}

impl Listing {
    pub fn is_listed(&self) -> bool {
        self.revision % 2 == 0
    }
}

impl Line {
    pub fn is_live(&self, record: &Record) -> bool {
        self.row.is_some_and(|row| row.is_live(record))
    }

    pub fn fact(&self, record: &Record) -> super::protocol::TagFact {
        let row = self.row.unwrap_or_default();
        let highest = self.steps.filter(|_| self.row.is_some()).map_or(row.value, |steps| row.highest(steps, record));
        super::protocol::TagFact { highest, cut: row.cut, floor: row.floor, steps: self.steps }
    }
}
