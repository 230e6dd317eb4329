//! PostgreSQL's own regression suite. Each of its tests is a part of the record.

use crate::judge::{Record, compare};
use crate::servers::{adopt, idgen_server, installed, plain_server};
use crate::skipped;
use idgen_tests::Server;
use idgen_tests::sandbox::{bindir, command, pg_config, run};
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

static PLAIN: LazyLock<Record> = LazyLock::new(|| {
    let server = plain_server();
    server.sql("CREATE DATABASE regression");
    let (record, has_passed) = run_suite(&server);
    let differences = fs::read(server.file("suite/regression.diffs")).unwrap_or_default();
    assert!(has_passed, "the suite fails on plain PostgreSQL:\n{}", String::from_utf8_lossy(&differences));
    record
});

/// The output of each test, and whether all are as the suite expects.
fn run_suite(server: &Server) -> (Record, bool) {
    // The server reads and writes files of the suite, and its account may not reach target/.
    let suite = server.file("suite");
    run(Command::new("cp").arg("-R").arg(installed("regress")).arg(&suite));
    run(Command::new("chown").arg("-R").arg("--reference").arg(server.data()).arg(&suite));
    let output = command(format!("{}/pgxs/src/test/regress/pg_regress", pg_config("--pkglibdir")))
        .envs(server.environment())
        .current_dir(&suite)
        .args(["--use-existing", "--dbname=regression", "--dlpath=.", "--schedule=parallel_schedule"])
        .arg(format!("--bindir={}", bindir().display()))
        .output()
        .unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(!server.has_crashed_by_itself(), "{}", crash(server));
    let schedule = fs::read_to_string(suite.join("parallel_schedule")).unwrap();
    let tests = schedule.lines().filter_map(|line| line.strip_prefix("test:")).flat_map(str::split_whitespace);
    let result = |test| String::from_utf8_lossy(&fs::read(suite.join(format!("results/{test}.out"))).unwrap()).into();
    (tests.map(|test| (test.into(), result(test))).collect(), output.status.success())
}

/// The log from the first crash on, which names the statement.
fn crash(server: &Server) -> String {
    let log = server.log();
    log.lines().skip_while(|line| !line.contains("terminated by signal")).take(20).collect::<Vec<_>>().join("\n")
}

/// `prepare` comes before the adoption of `schema`, and `use_it` after.
fn compare_suite(name: &str, prepare: &str, schema: &str, use_it: &str) {
    let version = pg_config("--version");
    if !version.starts_with("PostgreSQL 15.") || !pg_config("--bindir").starts_with("/usr/lib/postgresql/") {
        return skipped("it needs Debian's PostgreSQL 15, whose source package has the suite");
    }
    let server = idgen_server();
    server.sql("CREATE DATABASE regression");
    let mut session = server.connect_to("regression");
    session.sql(prepare);
    // Some tests list all that is in `public`.
    session.sql("CREATE SCHEMA ids");
    adopt(&mut session, "ids", schema);
    session.sql(use_it);
    drop(session);
    let (record, _) = run_suite(&server);
    let drawing = format!(
        "SELECT count(*) FROM pg_seclabels WHERE provider = 'idgen' AND objtype = 'sequence' AND objnamespace = '{schema}'::regnamespace"
    );
    assert!(server.connect_to("regression").number(&drawing) > 0, "no sequence was adopted");
    drop(server);
    compare(name, &PLAIN, &[(name, record)]);
}

#[test]
fn with_public_adopted() {
    compare_suite("regress-adopted", "", "public", "");
}

#[test]
fn with_idgen_in_use_beside_it() {
    let prepare = "CREATE SCHEMA beside; CREATE TABLE beside.orders (id serial PRIMARY KEY)";
    compare_suite("regress-beside", prepare, "beside", "INSERT INTO beside.orders DEFAULT VALUES");
}
