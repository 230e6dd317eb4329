//! `make bench`: prints Markdown tables. `ARGS` may name some of the parts. Every comparison is
//! made within one run, with the contenders taking turns.

mod adopted;
mod adoption;
mod calls;
mod chart;
mod cost;
mod fleet;
mod floor;
mod functions;
mod inserts;
mod interfaces;
mod latency;
mod migrations;
mod outages;
mod pgbench;
mod sharding;
mod size;
mod tags;

use idgen_tests::{Server, server::LOCAL};

/// Durable, unlike the tests' servers.
const SETTINGS: &str = "fsync = on\nshared_buffers = 256MB\nmax_wal_size = 4GB\nstatement_timeout = 0\nmax_parallel_workers_per_gather = 0";

fn main() {
    type Part = fn(&Server);
    let parts: [(&str, Part); 15] = [
        ("calls", calls::run),
        ("interfaces", interfaces::run),
        ("first", latency::first),
        ("quiet", latency::quiet),
        ("adoption", adoption::run),
        ("writes", adopted::writes),
        ("partitions", migrations::partitions),
        ("sequences", migrations::sequences),
        ("sharding", sharding::run),
        ("inserts", inserts::run),
        ("keys", inserts::keys),
        ("tags", tags::run),
        ("fleet", fleet::run),
        ("size", size::run),
        ("outages", outages::run),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    assert!(
        chosen.iter().all(|name| parts.iter().any(|(part, _)| part == name)),
        "ARGS may name {:?}",
        parts.map(|(name, _)| name)
    );
    for (name, part) in
        parts.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        let server = Server::start(&[LOCAL, SETTINGS, "snowflake.node = 1"]);
        println!("\n## {name}, on PostgreSQL {}", server.sql("SHOW server_version"));
        part(&server);
    }
}

fn header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// The figures of each contender, round by round. A different one goes first in each round.
fn in_turns<T>(contenders: &mut [T], rounds: usize, work: impl Fn(&mut T) -> f64) -> Vec<Vec<f64>> {
    let count = contenders.len();
    let mut figures = vec![Vec::new(); count];
    for turn in (0..rounds).flat_map(|round| (round..round + count).map(move |turn| turn % count)) {
        figures[turn].push(work(&mut contenders[turn]));
    }
    figures
}

/// The median of the rounds' own ratios, which a machine's drifting speed disturbs least.
fn ratio(above: &[f64], below: &[f64]) -> f64 {
    median(&above.iter().zip(below).map(|(above, below)| above / below).collect::<Vec<_>>())
}

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = std::time::Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// Until the last of them has done `work` once.
fn seconds_on_threads(threads: u32, work: impl Fn() + Sync) -> f64 {
    seconds(|| std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(&work)))))
}
