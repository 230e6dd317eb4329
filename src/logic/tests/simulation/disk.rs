//! What a server's WAL protects, as maps. A copy costs a few pointers, so every flush keeps one.

use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::Steps;
use crate::logic::draw::mark::Stamped;
use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::lease::Entry;
use crate::logic::fleet::listing::Listing;
use crate::logic::fleet::record::{FleetId, Record, Standing};
use crate::logic::fleet::reserve::Reserve;
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::Registry;
use crate::logic::time::UnixTime;
use std::collections::BTreeMap;
use std::rc::Rc;
use uuid::Uuid;

/// A place in the WAL of one run of one primary.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub run: u64,
    pub position: u64,
}

/// Each row with the position that wrote it, which stands for its transaction.
pub type Table<K, V> = Rc<BTreeMap<K, (V, u32)>>;

/// What a rollback takes back.
#[derive(Clone, Default)]
pub struct Tables {
    pub tags: Table<Rc<str>, Steps>,
    pub keys: Table<Rc<str>, (OpaqueKey, Option<FleetId>)>,
    pub leases: Table<u32, Entry>,
    pub roster: Table<Uuid, Listing>,
    pub registry: Option<Registry>,
    /// By tag, server and database.
    pub uses: Table<(String, Uuid, u32), i64>,
}

#[derive(Clone, Default)]
pub struct Disk {
    pub system: i64,
    /// Each timeline that led here, and this one last.
    pub timelines: Rc<Vec<u32>>,
    pub end: Point,
    /// Where each earlier run ended. Only the judge reads it.
    pub earlier: Rc<Vec<Point>>,
    pub record: Option<Record>,
    pub seat: Seat,
    pub counters: Table<Rc<str>, CounterRow>,
    pub reserves: Table<Rc<str>, Reserve>,
    pub tables: Tables,
    pub mark: Option<Stamped>,
    pub last_commit: UnixTime,
    /// As the judge last saw it.
    pub state: Option<State>,
}

impl Disk {
    pub fn new(system: i64, now: UnixTime) -> Disk {
        Disk { system, timelines: Rc::new(vec![1]), last_commit: now, ..Disk::default() }
    }

    pub fn timeline(&self) -> u32 {
        *self.timelines.last().unwrap()
    }

    pub fn is_joined(&self) -> bool {
        self.record.is_some_and(|record| record.standing == Standing::Joined)
    }

    pub fn listed(&self) -> impl Iterator<Item = &Listing> {
        rows(&self.tables.roster, None).map(|(_, listing)| listing).filter(|listing| listing.member.is_listed)
    }

    /// Of a tag or a scope.
    pub fn steps(&self, name: &str) -> Option<Steps> {
        match crate::logic::name::split(name) {
            Some((tag, _)) => self.steps(tag).map(Steps::of_scope),
            None => self.tables.tags.get(name).map(|&(steps, _)| steps),
        }
    }

    pub fn contains(&self, point: Point) -> bool {
        self.earlier.iter().chain([&self.end]).any(|end| end.run == point.run && end.position >= point.position)
    }

    pub fn begin_run(&mut self, run: u64) {
        Rc::make_mut(&mut self.earlier).push(self.end);
        self.end.run = run;
    }

    /// Returns the position of the record.
    pub fn append(&mut self) -> u32 {
        self.end.position += 1;
        self.end.position as u32
    }
}

pub fn put<K: Ord + Clone, V: Clone>(table: &mut Table<K, V>, key: K, value: V, position: u32) {
    Rc::make_mut(table).insert(key, (value, position));
}

pub fn rows<K, V>(table: &Table<K, V>, since: Option<u32>) -> impl Iterator<Item = (&K, &V)> {
    table.iter().filter(move |(_, (_, written))| Some(*written) >= since).map(|(key, (value, _))| (key, value))
}
