//! Every ID that any client saw, committed or not, and the one check that all tests share.

use crate::{Refusal, Server, Session};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generator {
    Snowflake,
    Segment(&'static str),
    /// Of the tag `t`.
    Scope(&'static str),
}

/// Snowflakes, and the tag that `Server::local` creates.
pub const BOTH: [Generator; 2] = [Generator::Snowflake, Generator::Segment("t")];

/// The keys of the table `orders`.
pub const ORDERS: Generator = Generator::Segment("orders");

impl Generator {
    pub fn call(self) -> String {
        match self {
            Generator::Snowflake => "snowflake_next()".into(),
            Generator::Segment(tag) => format!("segment_next('{tag}')"),
            Generator::Scope(scope) => format!("segment_next('t', '{scope}')"),
        }
    }

    /// Any of the calls that use up about `span` values, and how often to make it.
    fn any_call(self, span: usize) -> (String, usize) {
        let (key, shards) = (rand::random::<i32>(), rand::random_range(1..=20));
        match (self, rand::random_range(0..4)) {
            (Generator::Snowflake, 0) => (format!("snowflake_next({key}, {shards})"), span.div_ceil(shards)),
            (Generator::Segment(tag), 0) => (format!("segment_next('{tag}', {key}, {shards})"), span.div_ceil(shards)),
            (Generator::Segment(tag), 1) => (
                format!(
                    "unnest(ARRAY(SELECT generate_series(lower(r), upper(r) - 1) FROM segment_reserve('{tag}', {span}) r))"
                ),
                1,
            ),
            // Each of a quiet scope's values is a grant of its own.
            (Generator::Scope(_), _) => (self.call(), span % 3 + 1),
            _ => (self.call(), span),
        }
    }
}

/// Stands for a server whose IDs need keep no order with any so far. No server has so low a port.
pub fn fresh_order() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(100);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

struct Batch {
    server: u16,
    asked: Instant,
    answered: Instant,
    ids: Vec<i64>,
}

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<BTreeMap<Generator, Vec<Batch>>>>);

impl Ledger {
    /// Draws and records. `server` names the server whose order the IDs must keep.
    pub fn try_draw(
        &self,
        session: &mut Session,
        server: u16,
        generator: Generator,
        count: usize,
    ) -> Result<Vec<i64>, Refusal> {
        let asked = Instant::now();
        let ids = session.draw(&generator.call(), count)?;
        self.record(generator, server, asked, ids.clone());
        Ok(ids)
    }

    /// The same, through routed calls and ranges too.
    pub fn try_draw_in_any_way(
        &self,
        session: &mut Session,
        server: u16,
        generator: Generator,
        span: usize,
    ) -> Result<(), Refusal> {
        let (asked, (call, count)) = (Instant::now(), generator.any_call(span));
        session.draw(&call, count).map(|ids| self.record(generator, server, asked, ids))
    }

    pub fn record(&self, generator: Generator, server: u16, asked: Instant, ids: Vec<i64>) {
        let batch = Batch { server, asked, answered: Instant::now(), ids };
        self.0.lock().unwrap().entry(generator).or_default().push(batch);
    }

    /// Draws from both generators.
    #[track_caller]
    pub fn draw(&self, server: &Server, count: usize) {
        self.draw_as(server.port, &mut server.connect(), count);
    }

    /// Draws from both generators, and asks for no order beside earlier draws.
    #[track_caller]
    pub fn draw_unordered(&self, session: &mut Session, count: usize) {
        self.draw_as(fresh_order(), session, count);
    }

    /// For a server that carries on from another, and so must keep that one's order.
    #[track_caller]
    pub fn draw_as(&self, server: u16, session: &mut Session, count: usize) {
        for generator in BOTH {
            self.try_draw(session, server, generator, count).unwrap();
        }
    }

    /// Draws about `count` values, or as many as the server gives before it says to try later.
    #[track_caller]
    pub fn draw_until_refused(&self, server: &Server, generator: Generator, count: usize) {
        let (mut session, order) = (server.connect(), fresh_order());
        for _ in 0..count.div_ceil(100) {
            if let Err(refusal) = self.try_draw(&mut session, order, generator, 100) {
                refusal.says("53000");
                return;
            }
        }
    }

    /// Inserts into `orders`, and records the keys.
    pub fn try_insert(&self, session: &mut Session, count: usize) -> Result<(), Refusal> {
        let asked = Instant::now();
        let keys =
            session.try_sql(&format!("INSERT INTO orders SELECT FROM generate_series(1, {count}) RETURNING id"))?;
        self.record(ORDERS, fresh_order(), asked, keys.lines().map(|key| key.parse().unwrap()).collect());
        Ok(())
    }

    pub fn highest(&self, generator: Generator) -> i64 {
        let ledger = self.0.lock().unwrap();
        ledger.get(&generator).into_iter().flatten().flat_map(|batch| &batch.ids).copied().max().unwrap_or(0)
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().values().flatten().map(|batch| batch.ids.len()).sum()
    }

    /// Whether `server` has answered a request for each generator that was made after `moment`.
    pub fn has_served(&self, server: u16, generators: &[Generator], moment: Instant) -> bool {
        let served = |batches: &Vec<Batch>| {
            batches
                .iter()
                .rev()
                .take_while(|batch| batch.answered > moment)
                .any(|batch| batch.server == server && batch.asked > moment)
        };
        let ledger = self.0.lock().unwrap();
        generators.iter().all(|generator| ledger.get(generator).is_some_and(served))
    }

    /// Panics unless all IDs are positive and distinct, and each server's rose over time.
    #[track_caller]
    pub fn check(&self) {
        assert!(self.count() > 0, "no ID was drawn");
        for (generator, batches) in self.0.lock().unwrap().iter() {
            let mut all: Vec<i64> = batches.iter().flat_map(|batch| &batch.ids).copied().collect();
            all.sort_unstable();
            assert!(all[0] > 0, "{generator:?} issued {}", all[0]);
            let repeats: Vec<_> = all.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
            assert!(
                repeats.is_empty(),
                "{generator:?} repeated {} IDs: {}",
                repeats.len(),
                culprits(batches, &repeats)
            );
            check_order(*generator, batches);
        }
    }
}

/// For each server that issued some of `repeats`: the first of them, and when.
fn culprits(batches: &[Batch], repeats: &[i64]) -> String {
    let mut firsts = BTreeMap::new();
    for batch in batches {
        if let Some(id) = batch.ids.iter().find(|id| repeats.binary_search(id).is_ok()) {
            firsts.entry(batch.server).or_insert((id, batch.asked.elapsed()));
        }
    }
    firsts.iter().map(|(server, (id, ago))| format!("\nserver {server} issued {id}, {ago:.1?} ago")).collect()
}

/// A batch must lie above all that its server had answered before it was asked for.
#[track_caller]
fn check_order(generator: Generator, batches: &[Batch]) {
    let mut events: Vec<_> =
        batches.iter().flat_map(|batch| [(batch.asked, false, batch), (batch.answered, true, batch)]).collect();
    events.sort_by_key(|&(at, is_answer, _)| (at, is_answer));
    let mut highest = BTreeMap::new();
    for (at, is_answer, Batch { server, ids, .. }) in events {
        let highest = highest.entry(server).or_insert(0);
        if is_answer {
            *highest = ids[ids.len() - 1].max(*highest);
        } else {
            assert!(ids.is_sorted(), "{generator:?} fell within one statement on server {server}");
            assert!(
                ids[0] > *highest,
                "{generator:?} fell from {highest} to {} on server {server}, {:.1?} ago",
                ids[0],
                at.elapsed()
            );
        }
    }
}
