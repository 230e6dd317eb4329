//! What a fleet's size costs its other tags and its members.

use crate::{SETTINGS, header, ratio, seconds};
use idgen_tests::server::LOCAL;
use idgen_tests::{Server, until};
use std::time::Instant;

const SCOPES: i64 = 1_000_000;
const ROUNDS: usize = 9;

pub fn run(single: &Server) {
    let allocator = Server::local(&[SETTINGS]);
    let mut member = Server::member(allocator.port, &[SETTINGS]);
    member.await_memory();
    [single, &allocator].into_iter().for_each(|server| drop(server.sql("SELECT idgen_adopt_schema('public')")));
    header(&["an allocator's rate, beside a single server's", "smallint", "integer"]);
    compare("with a member", single, &allocator);

    // They are not what is timed.
    [&allocator, &member].into_iter().for_each(|server| server.reload(&["fsync = off"]));
    for first in (0..SCOPES).step_by(50_000) {
        allocator
            .sql(&format!("SELECT count(segment_next('t', n::text)) FROM generate_series({first}, {first} + 49999) n"));
    }
    let scopes = "SELECT count(*) FROM idgen.counters WHERE tag > 't' AND tag < 't '";
    while member.number(scopes) < SCOPES {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    member.await_memory();
    for server in [&allocator, &member] {
        server.sql("CHECKPOINT");
        server.reload(&["fsync = on"]);
    }
    compare("and a million scopes", single, &allocator);

    header(&["with a million scopes", ""]);
    let memory = format!(
        r"SELECT substring(pg_read_file('/proc/{}/status') FROM 'RssAnon:\s*(\d+)')",
        member.pid_of("idgen agent")
    );
    println!("| the agent's own memory after learning them, MB | {} |", member.number(&memory) / 1024);
    member.stop();
    let start = seconds(|| {
        member.boot();
        member.sql("SELECT segment_next('t', 'new'), snowflake_next()");
    });
    println!("| from starting a member to its first grant, s | {start:.2} |");
    let began = Instant::now();
    member.sql("SELECT segment_drop('t')");
    println!("| dropping their tag, s | {:.2} |", began.elapsed().as_secs_f64());
    for (name, server) in [("the allocator", &allocator), ("the member", &member)] {
        until("the scopes have gone", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            server.number(scopes) == 0
        });
        println!("| until they have gone from {name}, s | {:.0} |", began.elapsed().as_secs_f64());
    }
    idle();
}

/// Each round has a new table, and goes through several of its ceilings.
fn compare(label: &str, single: &Server, allocator: &Server) {
    let [narrow, wide] = [("smallserial", 10_000), ("serial", 5_000_000)].map(|(kind, count)| {
        let (mut alone, mut serving) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let table = format!("t_{:x}", rand::random::<u32>());
            for (server, times) in [(single, &mut alone), (allocator, &mut serving)] {
                server.sql(&format!("CREATE TABLE {table} (id {kind})"));
                let draw = format!("SELECT max(nextval('{table}_id_seq')) FROM (SELECT generate_series(1, {count})) n");
                times.push(seconds(|| drop(server.sql(&draw))));
            }
        }
        ratio(&alone, &serving)
    });
    println!("| {label} | {narrow:.2} | {wide:.2} |");
}

fn idle() {
    let single = Server::start(&[LOCAL]);
    let quiet = Server::member(single.port, &[]);
    quiet.await_memory();
    let standby = single.standby(single.port, &[]);
    let wakings = |server: &Server| {
        server.number(
            r"SELECT sum(substring(pg_read_file('/proc/' || pid || '/status') FROM '\svoluntary_ctxt_switches:\s*(\d+)')::bigint)
              FROM pg_stat_activity WHERE backend_type IN ('idgen worker', 'idgen agent')",
        )
    };
    let servers = [("an allocator's worker", &single), ("a member", &quiet), ("a standby", &standby)];
    std::thread::sleep(std::time::Duration::from_secs(3));
    let before = servers.map(|(_, server)| wakings(server));
    std::thread::sleep(std::time::Duration::from_secs(20));
    header(&["idle", "wake-ups a minute"]);
    for ((name, server), before) in servers.into_iter().zip(before) {
        println!("| {name} | {} |", 3 * (wakings(server) - before));
    }
}
