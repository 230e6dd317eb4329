//! What work on an adopted schema costs, beside plain PostgreSQL. The settings are PostgreSQL's defaults, so JIT is on.

use crate::{header, in_turns, median, pgbench, ratio, seconds};
use idgen_tests::server::LOCAL;
use idgen_tests::{Server, Session, sandbox};
use std::time::Duration;

/// They undo the settings of the tests' servers.
pub const DEFAULTS: &str =
    "jit = on\nfsync = on\nshared_buffers = 128MB\nstatement_timeout = 0\nmax_prepared_transactions = 0";
pub const ADOPT: &str = "SELECT count(*) FROM idgen_adopt_schema('public') WHERE outcome = 'adopted'";
const KEYS: [(&str, &str); 2] = [("serials", "bigserial"), ("identities", "bigint GENERATED ALWAYS AS IDENTITY")];

pub fn without_idgen() -> Server {
    let mut server = Server::create(&sandbox::bindir(), &[DEFAULTS, "shared_preload_libraries = ''"]);
    server.boot();
    server
}

/// The first contender's median, and each other's with its ratio to the first.
pub fn row(label: &str, figures: &[Vec<f64>]) {
    let others = figures[1..].iter().map(|own| format!("{:.2} ({:.2})", median(own), ratio(own, &figures[0])));
    println!("| {label} | {:.2} | {} |", median(&figures[0]), others.collect::<Vec<_>>().join(" | "));
}

pub fn milliseconds(session: &mut Session, sql: &str) -> f64 {
    seconds(|| drop(session.sql(sql))) * 1e3
}

pub fn writes(_: &Server) {
    let mut servers = vec![without_idgen(), Server::start(&[LOCAL, DEFAULTS])];
    servers.extend(Server::released("0.2.0", &[LOCAL, DEFAULTS]));
    for server in &servers {
        for (table, key) in KEYS {
            server.sql(&format!(
                "CREATE TABLE {table} (id {key} PRIMARY KEY, n integer) WITH (autovacuum_enabled = off)"
            ));
        }
        sandbox::run(server.client("pgbench").args(["--initialize", "--quiet"]));
    }
    servers[1..].iter().for_each(|server| assert_eq!(server.number(ADOPT), 2));
    header(&["time (ratio to plain)", "plain", "adopted", "adopted by 0.2.0"][..=servers.len()]);

    for (table, _) in KEYS {
        // The commit is left out, since its wait for the disk would hide the rest.
        let first_insert = |server: &mut Server| {
            let mut session = server.connect();
            session.sql("BEGIN");
            // The last connection's process has to be gone, or it competes for the cores.
            std::thread::sleep(Duration::from_millis(5));
            milliseconds(&mut session, &format!("INSERT INTO {table} DEFAULT VALUES")) * 1e3
        };
        row(&format!("a connection's first INSERT, {table}, µs"), &in_turns(&mut servers, 101, first_insert));
    }
    let draws = "SELECT max(nextval('serials_id_seq')) FROM (SELECT generate_series(1, 1000000)) n";
    row("a million nextval, ms", &in_turns(&mut servers, 11, |server| milliseconds(&mut server.connect(), draws)));
    bulk(&mut servers);
    let select = |server: &mut Server| 1e6 / pgbench::rate(server, "--select-only --transactions=5000", None);
    row("a transaction of pgbench -S, µs", &in_turns(&mut servers, 15, select));
}

fn bulk(servers: &mut [Server]) {
    const ROWS: u64 = 100_000;
    let lines: String = (0..ROWS).map(|n| format!("{n}\n")).collect();
    for (table, _) in KEYS {
        let insert = |session: &mut Session| {
            session.sql(&format!("INSERT INTO {table} (n) SELECT generate_series(1, {ROWS})"));
        };
        let copy = |session: &mut Session| assert_eq!(session.copy(&format!("{table} (n)"), &lines).unwrap(), ROWS);
        for (name, load) in [("INSERT", &insert as &dyn Fn(&mut Session)), ("COPY", &copy)] {
            let times = in_turns(servers, 9, |server| {
                let mut session = server.connect();
                session.sql(&format!("TRUNCATE {table}"));
                seconds(|| load(&mut session)) * 1e3
            });
            row(&format!("{name} of 100,000 rows, {table}, ms"), &times);
        }
    }
}
