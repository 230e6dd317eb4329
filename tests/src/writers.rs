//! Clients that keep drawing IDs, and reconnect, whatever happens to their server.

use crate::{Generator, Ledger, Refusal, Session, until};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub struct Writers {
    port: u16,
    ledger: Ledger,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Vec<Refusal>>>,
}

impl Writers {
    /// Each client draws up to `batch` IDs a statement, in transactions that end in every way.
    pub fn start(port: u16, ledger: &Ledger, generators: &[Generator], clients: usize, batch: usize) -> Writers {
        let stop = Arc::new(AtomicBool::new(false));
        let spawn = |_| {
            let (ledger, stop, generators) = (ledger.clone(), stop.clone(), generators.to_vec());
            thread::spawn(move || {
                let mut refusals = Vec::new();
                while !stop.load(Relaxed) {
                    if let Err(refusal) = write(port, &ledger, &generators, batch, &stop) {
                        refusals.push(refusal);
                        thread::sleep(Duration::from_millis(30));
                    }
                }
                refusals
            })
        };
        Writers { port, ledger: ledger.clone(), threads: (0..clients).map(spawn).collect(), stop }
    }

    /// Waits until every generator has served a new request.
    #[track_caller]
    pub fn await_progress(&self) {
        Writers::await_all([self]);
    }

    #[track_caller]
    pub fn await_all<'a>(all: impl IntoIterator<Item = &'a Writers>) {
        let now = Instant::now();
        for Writers { port, ledger, .. } in all {
            until(&format!("port {port} issues IDs"), || ledger.has_served(*port, now));
        }
    }

    /// Returns the errors that the clients met.
    pub fn finish(mut self) -> Vec<Refusal> {
        self.stop.store(true, Relaxed);
        self.threads.drain(..).flat_map(|thread| thread.join().unwrap()).collect()
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

fn write(port: u16, ledger: &Ledger, generators: &[Generator], batch: usize, stop: &AtomicBool) -> Result<(), Refusal> {
    const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
    const ENDINGS: [&str; 3] = ["COMMIT", "ROLLBACK", "ROLLBACK TO start; COMMIT"];
    let mut session = Session::open(port, "postgres", "postgres")?;
    while !stop.load(Relaxed) {
        let level = LEVELS[rand::random_range(0..3)];
        session.try_sql(&format!("SET application_name = writer; BEGIN ISOLATION LEVEL {level}; SAVEPOINT start"))?;
        let generator = generators[rand::random_range(0..generators.len())];
        ledger.try_draw(&mut session, port, generator, rand::random_range(1..=batch))?;
        session.try_sql(ENDINGS[rand::random_range(0..3)])?;
        // Leaves the machine's few cores to the servers that are recovering.
        thread::sleep(Duration::from_millis(3));
    }
    Ok(())
}
