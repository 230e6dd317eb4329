//! Clients that keep drawing IDs, and reconnect, whatever happens to their server.

use crate::{Generator, Ledger, Refusal, Session, ledger, until};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// A call that takes longer has stalled. A member counts its allocator as away after two seconds.
const STALL: Duration = Duration::from_secs(3);

/// Of one generator, on a server that was up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    pub served: u64,
    /// Refused, or stalled.
    pub failed: u64,
    /// That all of them asked for.
    pub values: u64,
}

impl std::ops::AddAssign for Calls {
    fn add_assign(&mut self, more: Calls) {
        *self = Calls {
            served: self.served + more.served,
            failed: self.failed + more.failed,
            values: self.values + more.values,
        };
    }
}

pub struct Writers {
    job: Arc<Job>,
    threads: Vec<JoinHandle<()>>,
}

struct Job {
    port: u16,
    database: &'static str,
    /// The server whose order the IDs must keep.
    order: u16,
    ledger: Ledger,
    generators: Vec<Generator>,
    batch: usize,
    is_mixed: bool,
    /// Leaves the machine's few cores to the servers that are recovering.
    pause: Duration,
    stop: AtomicBool,
    refusals: Mutex<Vec<Refusal>>,
    calls: Mutex<BTreeMap<Generator, Calls>>,
}

impl Writers {
    /// Each client draws up to `batch` IDs a statement, in transactions that end in every way.
    pub fn start(port: u16, ledger: &Ledger, generators: &[Generator], clients: usize, batch: usize) -> Writers {
        Writers::spawn(Job::new(port, ledger, generators, batch), clients)
    }

    /// One client among many, which uses every kind of call.
    pub fn start_in(
        port: u16,
        database: &'static str,
        ledger: &Ledger,
        generators: &[Generator],
        batch: usize,
    ) -> Writers {
        let (order, pause) = (ledger::fresh_order(), Duration::from_millis(20));
        Writers::spawn(Job { database, order, pause, is_mixed: true, ..Job::new(port, ledger, generators, batch) }, 1)
    }

    fn spawn(job: Job, clients: usize) -> Writers {
        let job = Arc::new(job);
        let spawn = |job: Arc<Job>| {
            thread::spawn(move || {
                while let Err(refusal) = job.write() {
                    job.refusals.lock().unwrap().push(refusal);
                    thread::sleep(Duration::from_millis(30));
                }
            })
        };
        Writers { threads: vec![job.clone(); clients].into_iter().map(spawn).collect(), job }
    }

    /// Whether every generator has served a request that was made after `moment`.
    pub fn has_served(&self, moment: Instant) -> bool {
        self.job.ledger.has_served(self.job.order, &self.job.generators, moment)
    }

    /// Waits until every generator has served a new request.
    #[track_caller]
    pub fn await_progress(&self) {
        Writers::await_all([self]);
    }

    #[track_caller]
    pub fn await_all<'a>(all: impl IntoIterator<Item = &'a Writers>) {
        let now = Instant::now();
        for writers in all {
            until(&format!("port {} issues IDs", writers.job.port), || writers.has_served(now));
        }
    }

    /// The errors that the clients have met since the last call.
    pub fn take_refusals(&self) -> Vec<Refusal> {
        std::mem::take(&mut self.job.refusals.lock().unwrap())
    }

    pub fn take_calls(&self) -> BTreeMap<Generator, Calls> {
        std::mem::take(&mut self.job.calls.lock().unwrap())
    }

    pub fn finish(mut self) -> Vec<Refusal> {
        self.job.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        self.take_refusals()
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.job.stop.store(true, Relaxed);
    }
}

impl Job {
    fn new(port: u16, ledger: &Ledger, generators: &[Generator], batch: usize) -> Job {
        let (ledger, generators, pause) = (ledger.clone(), generators.to_vec(), Duration::from_millis(3));
        let (stop, refusals, calls) = Default::default();
        Job {
            port,
            database: "postgres",
            order: port,
            ledger,
            generators,
            batch,
            is_mixed: false,
            pause,
            stop,
            refusals,
            calls,
        }
    }

    /// Until it is stopped, or meets an error.
    fn write(&self) -> Result<(), Refusal> {
        const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
        const ENDINGS: [&str; 3] = ["COMMIT", "ROLLBACK", "ROLLBACK TO start; COMMIT"];
        let mut session = None;
        for &generator in self.generators.iter().cycle().skip(rand::random_range(0..self.generators.len())) {
            if self.stop.load(Relaxed) {
                break;
            }
            let session = match &mut session {
                Some(session) => session,
                None => session.insert(Session::open(self.port, self.database, "postgres")?),
            };
            let level = LEVELS[rand::random_range(0..3)];
            session
                .try_sql(&format!("SET application_name = writer; BEGIN ISOLATION LEVEL {level}; SAVEPOINT start"))?;
            let (count, began) = (rand::random_range(1..=self.batch), Instant::now());
            let outcome = match self.is_mixed {
                true => self.ledger.try_draw_in_any_way(session, self.order, generator, count),
                false => self.ledger.try_draw(session, self.order, generator, count).map(drop),
            };
            if !outcome.as_ref().is_err_and(Refusal::is_of_connection) {
                let served = u64::from(outcome.is_ok() && began.elapsed() < STALL);
                *self.calls.lock().unwrap().entry(generator).or_default() +=
                    Calls { served, failed: 1 - served, values: count as u64 };
            }
            outcome?;
            session.try_sql(ENDINGS[rand::random_range(0..3)])?;
            thread::sleep(self.pause);
        }
        Ok(())
    }
}
