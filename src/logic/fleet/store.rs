//! All that the fleet's logic may see and do. PostgreSQL is one store, and the simulation's maps are the other.

use super::counter::{CounterRow, REMEMBERED};
use super::history::History;
use super::lease::{Entry, Holder};
use super::listing::{Contact, Listing};
use super::protocol::{Horizon, TagFact, Uses};
use super::record::{FleetId, Record, Term};
use super::reserve::Reserve;
use super::seat::Seat;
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

/// The tables of one database. The record, the seat, counters and reserves move in place, so no rollback
/// undoes a write to them. All else is part of a transaction. `since` selects what that transaction
/// or a later one has written.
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

    fn seat(&self) -> Result<Seat>;
    fn change_seat(&self, edit: impl FnOnce(Seat) -> Seat) -> Result<Seat>;

    fn counter(&self, name: &str) -> Result<Option<CounterRow>>;
    /// Waits for a transaction that is dropping the tag.
    fn lock_counter(&self, name: &str) -> Result<Option<(Self::Lock, CounterRow, Source)>>;
    /// With `has_news`, it sets the row's `moved`. Returns the row, and the position that makes it durable.
    fn write_counter(&self, lock: &mut Self::Lock, row: CounterRow, has_news: bool) -> (CounterRow, Lsn);
    /// Does nothing if there is one. No rollback undoes it.
    fn supply_counter(&self, name: &str, row: CounterRow) -> Result<()>;
    /// One page of the counters that have had news between two horizons, and whether it is the last.
    fn changed_lines(&self, since: Option<Horizon>, until: Horizon, page: u32) -> Result<(Vec<Line>, bool)>;
    /// The next page of all tags, scopes and tombstones, by name.
    fn lines_after(&self, name: &str) -> Result<Vec<Line>>;
    /// Whether another transaction is adding tags, counters or keys.
    fn has_other_writers(&self) -> Result<bool>;

    fn steps(&self, tag: &str) -> Result<Option<Steps>>;
    fn similar_tag(&self, tag: &str) -> Result<Option<String>>;
    fn insert_tag(&self, tag: Name, steps: Steps, row: CounterRow) -> Result<Inserted>;
    /// Until the transaction ends.
    fn lock_tag(&self, tag: Name) -> Result<()>;
    fn set_steps(&self, tag: Name, steps: Steps) -> Result<()>;
    /// Until the transaction ends, whoever locks the counter waits.
    fn delete_tag(&self, tag: Name, lock: Self::Lock, keeps_counter: bool) -> Result<()>;
    fn delete_scopes(&self, tag: Name) -> Result<()>;
    /// Of the names from `first` to `last`, those whose value is below `buried`.
    fn delete_counters(&self, first: &str, last: &str, buried: i64) -> Result<()>;

    fn reserve_of(&self, tag: &str) -> Result<Option<Reserve>>;
    /// Makes the row if need be.
    fn change_reserve<R>(&self, tag: &str, edit: impl FnOnce(&mut Reserve) -> R) -> Result<R>;
    fn reserves(&self) -> Result<Vec<(String, Reserve)>>;

    fn save_uses(&self, server: Uuid, uses: &Uses) -> Result<()>;
    fn forget_uses(&self, server: Uuid) -> Result<()>;
    /// Where the narrowest key ends that draws on the tag, on any server but `except`.
    fn limit_of(&self, tag: &str, except: Option<Uuid>) -> Result<Option<i64>>;

    fn key(&self, name: &str) -> Result<Option<OpaqueKey>>;
    /// Only if that fleet's allocator is known to have the same.
    fn shared_key(&self, name: &str, fleet: FleetId) -> Result<Option<OpaqueKey>>;
    fn keys(&self, since: Option<u32>) -> Result<Vec<(String, OpaqueKey)>>;
    /// False if the name is taken.
    fn insert_key(&self, name: &str, key: &OpaqueKey) -> Result<bool>;
    fn share_key(&self, name: &str, fleet: FleetId) -> Result<()>;

    fn lease(&self, node: u32) -> Result<Option<Entry>>;
    fn lease_of(&self, holder: Holder) -> Result<Option<Entry>>;
    fn leases(&self, since: Option<u32>) -> Result<Vec<Entry>>;
    /// Closes any other lease of its holder.
    fn save_lease(&self, entry: &Entry) -> Result<()>;
    /// One number, until the transaction ends.
    fn lock_lease(&self, node: u32) -> Result<()>;
    /// All the leases and the list of members, until the transaction ends.
    fn lock_registry(&self) -> Result<()>;
    fn registry(&self) -> Result<Option<Registry>>;
    fn save_registry(&self, registry: Registry) -> Result<()>;

    fn listing(&self, id: Uuid) -> Result<Option<Listing>>;
    /// The entries with a later revision, listed or not.
    fn roster(&self, after: i64) -> Result<Vec<Listing>>;
    fn listed(&self) -> Result<Vec<Listing>>;
    fn count_listed(&self) -> Result<i64>;
    fn has_any_moved(&self) -> Result<bool>;
    fn last_revision(&self) -> Result<i64>;
    /// All but the contact, which a new row gets too.
    fn save_listing(&self, listing: &Listing) -> Result<()>;
    /// It never lowers `sent`.
    fn save_contact(&self, id: Uuid, contact: Contact) -> Result<()>;
    /// Notes the receipt that a member has shown. No two requests get the same next one.
    fn next_receipt(&self, id: Uuid, shown: i64) -> Result<i64>;
    /// Deletes every lease, and the list of members with their uses.
    fn forget_fleet(&self) -> Result<()>;

    /// Where the catalog stands. The era and the revision are for the caller to fill in.
    fn horizon(&self) -> Result<Horizon>;
    fn has_adopted_sequences(&self) -> bool;
}

/// The server that the database is on.
pub trait Host {
    /// Random for each start.
    fn start(&self) -> Uuid;
    /// How long it has been a primary.
    fn uptime(&self) -> Millis;
    fn now(&self) -> UnixTime;
    fn random(&self) -> i64;
    fn log(&self, message: &str);

    fn layout(&self) -> Result<Layout>;
    fn lease_time(&self) -> Millis;
    fn reserve(&self) -> Millis;
    fn failover_skip(&self) -> u32;
    fn pin(&self) -> Option<u32>;
    /// It draws on another server.
    fn is_member(&self) -> bool;

    fn history(&self) -> Result<History>;
    /// The source of this base backup issues nothing.
    fn confirm_history(&self);
    /// A standby could still take its last stop for a switchover.
    fn is_restrained(&self) -> bool;
    /// A moment ago, a dump was restored into this database.
    fn is_just_restored(&self) -> bool;

    /// Makes this database the one that the server's others hand their tags to and draw on, from the
    /// commit. Says whether it was not, and fails if another is.
    fn become_allocator(&self) -> Result<bool>;
    fn has_gathered(&self) -> bool;

    /// Ahead of every snowflake ID that it has issued, or is about to.
    fn mark(&self) -> UnixTime;
    /// Gives up cached values up to `past`, here at once and on members soon. Says whether there were any here.
    fn cut_cached(&self, key: &SlotKey, past: i64) -> bool;
    fn discard_scopes(&self, tag: &str);

    /// Has members learn without a pause, for a moment.
    fn want_ceilings_saved(&self);
    fn are_ceilings_wanted(&self) -> bool;
    fn urgent_news(&self) -> u64;
    fn note_greeting(&self);
    /// No member has greeted it for a few heartbeats.
    fn are_members_silent(&self) -> bool;
}

/// A tag, a scope or a tombstone, as a scan finds it.
pub struct Line {
    pub name: String,
    pub steps: Option<Steps>,
    pub row: Option<CounterRow>,
}

impl Line {
    pub fn is_live(&self, record: &Record) -> bool {
        self.row.is_some_and(|row| row.is_live(record))
    }

    pub fn fact(&self, record: &Record) -> TagFact {
        let row = match (self.row, self.steps) {
            (Some(row), Some(steps)) => row.settled(steps, record),
            (row, _) => row.unwrap_or_default(),
        };
        let is_own = row.tenure != REMEMBERED;
        let CounterRow { value, offered, cut, floor, buried, .. } = row;
        TagFact { highest: value, ceiling: offered, cut, floor, buried, steps: self.steps, is_own }
    }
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
    pub era: Term,
    pub switchovers: i64,
    pub lost_until: UnixTime,
}
