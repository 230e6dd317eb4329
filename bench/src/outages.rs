//! The share of inserts that two shards serve through a fixed schedule of outages, under default settings.

use crate::{SETTINGS, header};
use idgen_tests::server::{LOCAL, pointing_at};
use idgen_tests::{Server, Session};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

const TABLES: &str = "CREATE TABLE orders (id serial PRIMARY KEY); CREATE TABLE rare (id serial PRIMARY KEY);
                      SELECT idgen_adopt_schema('public'); CREATE TABLE events (id bigint DEFAULT snowflake_next())";
/// Ten times a second. The last table is not written before the outages.
const INSERTS: [&str; 3] = [
    "INSERT INTO orders SELECT FROM generate_series(1, 1000)",
    "INSERT INTO events DEFAULT VALUES",
    "INSERT INTO rare DEFAULT VALUES",
];
const TICK: Duration = Duration::from_millis(100);
/// A call that is answered later than this after it was due has stalled.
const STALL: Duration = Duration::from_secs(1);

pub fn run(_: &Server) {
    type Start = fn(&[&str]) -> Option<Server>;
    let releases: [(&str, Start); 2] =
        [("now", |settings| Some(Server::start(settings))), ("0.2.0", |settings| Server::released("0.2.0", settings))];
    header(&["calls served within a second, %", "the allocator's shard", "the member", "both"]);
    std::thread::scope(|scope| {
        for (name, outcome) in releases.map(|(name, start)| (name, scope.spawn(move || live_through(start)))) {
            let share = |(served, due): (u32, u32)| format!("{:.1}", 100.0 * f64::from(served) / f64::from(due));
            match outcome.join().unwrap() {
                Some([own, member]) => {
                    let both = (own.0 + member.0, own.1 + member.1);
                    println!("| {name} | {} | {} | {} |", share(own), share(member), share(both));
                }
                None => println!("| {name} | skipped: this checkout lacks its commit | | |"),
            }
        }
    });
}

/// For each shard: the calls that it served, and those that were due while it was up.
fn live_through(start: fn(&[&str]) -> Option<Server>) -> Option<[(u32, u32); 2]> {
    let mut allocator = start(&[LOCAL, SETTINGS])?;
    let mut member = start(&[&pointing_at(allocator.port), SETTINGS])?;
    [&allocator, &member].into_iter().for_each(|server| drop(server.sql(TABLES)));
    let (is_counted, is_over, ports) = (AtomicBool::new(false), AtomicBool::new(false), [allocator.port, member.port]);
    let wait = |seconds| sleep(Duration::from_secs(seconds));
    std::thread::scope(|scope| {
        let (is_counted, is_over) = (&is_counted, &is_over);
        let clients =
            ports.map(|port| INSERTS.map(|insert| scope.spawn(move || write(port, insert, is_counted, is_over))));
        wait(60);
        is_counted.store(true, SeqCst);
        allocator.crash();
        wait(20);
        member.restart();
        wait(10);
        member.kill_child("client backend");
        wait(10);
        allocator.boot();
        wait(10);
        member.stop();
        wait(50);
        member.boot();
        wait(10);
        is_over.store(true, SeqCst);
        let add = |(served, due), (more, more_due)| (served + more, due + more_due);
        Some(clients.map(|clients| clients.into_iter().map(|client| client.join().unwrap()).fold((0, 0), add)))
    })
}

fn write(port: u16, insert: &str, is_counted: &AtomicBool, is_over: &AtomicBool) -> (u32, u32) {
    let (mut session, mut due_at, mut served, mut due) = (None::<Session>, Instant::now(), 0, 0);
    while !is_over.load(SeqCst) {
        due_at += TICK;
        sleep(due_at.saturating_duration_since(Instant::now()));
        let is_counted = u32::from(is_counted.load(SeqCst));
        if is_counted == 0 && insert.contains("rare") {
            continue;
        }
        if due_at.elapsed() > STALL {
            due += is_counted;
            continue;
        }
        session = session.or_else(|| Session::open(port, "postgres", "postgres").ok());
        match session.as_mut().map(|session| session.try_sql(insert)) {
            Some(Ok(_)) => {
                (served, due) = (served + is_counted * u32::from(due_at.elapsed() <= STALL), due + is_counted)
            }
            Some(Err(refusal)) if !refusal.is_of_connection() => due += is_counted,
            _ => session = None,
        }
    }
    (served, due)
}
