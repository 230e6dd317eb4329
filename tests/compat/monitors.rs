//! Programs that watch sequences.

use crate::servers::installed;
use crate::trial::{APP, Trial, compare_program};
use idgen_tests::sandbox::bindir;

/// The verdict is kept whole. The figures after it lose idgen's own sequences.
fn without_own_figures(output: &str) -> String {
    let (verdict, figures) = output.split_once(" | ").expect("a verdict and figures");
    let figures: Vec<_> = figures.split(' ').filter(|figure| !figure.starts_with("idgen.")).collect();
    format!("{verdict} | {}", figures.join(" "))
}

#[test]
fn check_postgres() {
    let program = installed("check_postgres").join("usr/bin/check_postgres");
    // Its exit status is its verdict, which is part of the record and no failure unless it is 3, "unknown".
    let check = |trial: &mut Trial, name: &str, user: &str| {
        let mut command = trial.command("sh");
        command.args(["-c", r#""$@"; status=$?; echo "status $status"; test $status -lt 3"#, "sh"]).arg(&program);
        command.args(["--action=sequence", "--no-check_postgresrc", "--showtime=0", "--host=127.0.0.1"]);
        let port = trial.server.port;
        command.args([format!("--port={port}"), format!("--dbname={APP}")]);
        command.env("PGBINDIR", bindir()).args(["--warning=15%", "--dbuser", user]);
        trial.step_with(name, &mut command, |output| {
            without_own_figures(output).replace(&format!("port={port}"), "port")
        });
    };
    compare_program("check_postgres", |trial| {
        let insert = "INSERT INTO small SELECT FROM generate_series(1, 3000);
                      INSERT INTO orders SELECT FROM generate_series(1, 70); SELECT nextval('tickets')";
        trial.session().sql(&format!(
            "CREATE TABLE small (id smallserial); CREATE TABLE orders (id integer GENERATED ALWAYS AS IDENTITY);
             CREATE TABLE unused (id bigserial); CREATE SEQUENCE tickets INCREMENT 50 MAXVALUE 100000; {insert}"
        ));
        trial.has_migrated();
        check(trial, "at first", APP);
        trial.session().sql(insert);
        check(trial, "after inserts", APP);
        trial.server.restart();
        check(trial, "after a restart", APP);
        check(trial, "as a superuser", "postgres");
        trial.session().sql("SELECT setval('orders_id_seq', 2100000000); INSERT INTO orders DEFAULT VALUES");
        check(trial, "nearly full", APP);
    });
}
