//! What DDL and adoption cost as tables get partitions, and as a database gets sequences.

use crate::adopted::{ADOPT, DEFAULTS, milliseconds, row, without_idgen};
use crate::{header, in_turns};
use idgen_tests::server::LOCAL;
use idgen_tests::{Server, Session};

const ROUNDS: usize = 21;
const PARENT: &str =
    "CREATE TABLE parent (id bigint GENERATED ALWAYS AS IDENTITY, number serial, k integer) PARTITION BY LIST (k)";

/// A name, the statement that is timed, and one that undoes it.
type Change = (&'static str, &'static str, &'static str);

const OF_TABLES: [Change; 7] = [
    (
        "CREATE TABLE with a serial",
        "CREATE TABLE new (id serial PRIMARY KEY)",
        "DROP TABLE new; DO 'BEGIN PERFORM segment_drop(''new''); EXCEPTION WHEN undefined_function THEN END'",
    ),
    (
        "CREATE TABLE again",
        "CREATE TABLE again (id serial PRIMARY KEY)",
        "INSERT INTO again DEFAULT VALUES; DROP TABLE again",
    ),
    ("DROP TABLE with a serial", "DROP TABLE t", "CREATE TABLE t (id serial PRIMARY KEY)"),
    ("ADD COLUMN", "ALTER TABLE t ADD note text", "ALTER TABLE t DROP note"),
    ("ADD COLUMN with a serial", "ALTER TABLE t ADD own serial", "ALTER TABLE t DROP own"),
    ("RENAME", "ALTER TABLE t RENAME TO renamed", "ALTER TABLE renamed RENAME TO t"),
    ("TRUNCATE RESTART IDENTITY", "TRUNCATE t RESTART IDENTITY", "INSERT INTO t DEFAULT VALUES"),
];
const OF_PARTITIONS: [Change; 3] = [
    ("ADD COLUMN", "ALTER TABLE parent ADD note text", "ALTER TABLE parent DROP note"),
    ("a new partition", "CREATE TABLE new PARTITION OF parent FOR VALUES IN (-1)", "DROP TABLE new"),
    (
        "DETACH PARTITION",
        "ALTER TABLE parent DETACH PARTITION part_0",
        "ALTER TABLE parent ATTACH PARTITION part_0 FOR VALUES IN (0)",
    ),
];

/// Runs a statement for each number, and does not wait for the disk.
fn repeat(server: &Server, numbers: std::ops::Range<usize>, statement: impl Fn(usize) -> String) {
    let mut session = server.connect();
    session.sql("SET synchronous_commit = off");
    numbers.for_each(|n| drop(session.sql(&statement(n))));
}

fn settle(server: &Server) {
    server.sql("VACUUM ANALYZE");
    server.sql("CHECKPOINT");
}

/// `servers` are the plain and the adopted one.
fn compare(servers: [&Server; 2], changes: &[Change], circumstance: &str) {
    servers.into_iter().for_each(settle);
    let mut sessions = servers.map(Server::connect);
    for (name, change, undo) in changes {
        let times = in_turns(&mut sessions, ROUNDS, |session| {
            let taken = milliseconds(session, change);
            session.sql(undo);
            taken
        });
        row(&format!("{name}, {circumstance}"), &times);
    }
}

pub fn partitions(_: &Server) {
    let (plain, adopted) = (without_idgen(), Server::start(&[LOCAL, DEFAULTS]));
    for server in [&plain, &adopted] {
        server.sql(&format!("{PARENT}; CREATE TABLE t (id serial PRIMARY KEY)"));
    }
    assert_eq!(adopted.number(ADOPT), 3);
    header(&["DDL, ms (ratio to plain)", "plain", "adopted"]);
    compare([&plain, &adopted], &OF_TABLES, "one table");
    for partitions in [0..100, 100..1000] {
        for server in [&plain, &adopted] {
            repeat(server, partitions.clone(), |n| {
                format!("CREATE TABLE part_{n} PARTITION OF parent FOR VALUES IN ({n})")
            });
        }
        compare([&plain, &adopted], &OF_PARTITIONS, &format!("{} partitions", partitions.end));
    }
}

/// Gives it `t`, and other tables with ten sequences each. Wide tables bring `pg_attribute` to a hundred rows for
/// each sequence, which is what makes JIT compile a careless query of the catalog.
fn crowd(server: &Server, sequences: usize) {
    let columns = |count, kind| (0..count).map(|n| format!("c{n} {kind}")).collect::<Vec<_>>().join(", ");
    let (serials, integers) = (columns(10, "serial"), columns(1000, "integer"));
    server.sql("CREATE TABLE t (id serial PRIMARY KEY)");
    repeat(server, 0..sequences / 10, |n| format!("CREATE TABLE t{n} ({serials}); CREATE TABLE wide{n} ({integers})"));
}

pub fn sequences(_: &Server) {
    let [few, mut many] = [100, 10_000].map(|sequences| {
        let server = Server::start(&[LOCAL, DEFAULTS, "fsync = off"]);
        crowd(&server, sequences);
        server
    });
    many.stop();
    let mut plain = many.cold_copy();
    many.boot();
    plain.boot();
    plain.sql("DROP EXTENSION idgen");
    plain.configure(&["shared_preload_libraries = ''"]);
    plain.restart();
    assert_eq!([few.number(ADOPT), many.number(ADOPT)], [101, 10_001]);
    [&plain, &few, &many].into_iter().for_each(|server| server.reload(&["fsync = on"]));

    header(&["DDL, ms (ratio to plain)", "plain", "adopted"]);
    compare([&plain, &many], &OF_TABLES, "among 10,000 sequences");

    settle(&few);
    header(&["ms (ratio)", "among 100 sequences", "among 10,000"]);
    let mut sessions = [&few, &many].map(Server::connect);
    let adopt = |session: &mut Session| {
        session.sql("CREATE SCHEMA tenant; CREATE TABLE tenant.t (id serial PRIMARY KEY)");
        let taken = milliseconds(session, "SELECT idgen_adopt_schema('tenant')");
        session.sql("DROP SCHEMA tenant CASCADE");
        taken
    };
    row("adopting a schema of one table", &in_turns(&mut sessions, ROUNDS, adopt));
    let read =
        |session: &mut Session| milliseconds(session, "SELECT * FROM idgen.columns WHERE relation = 't'::regclass");
    row("one table's row of idgen.columns", &in_turns(&mut sessions, ROUNDS, read));
}
