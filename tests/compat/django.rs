//! Django's own test suite. Each of its modules is a part of the record.

use crate::judge::{Record, compare};
use crate::servers::{UNADOPTED, adopt, idgen_server, installed, plain_server};
use crate::trial::app_file;
use idgen_tests::Server;
use std::path::Path;
use std::process::{Command, Stdio};

/// Those that touch schemas, sequences and keys.
const MODULES: [&str; 16] = [
    "backends",
    "basic",
    "bulk_create",
    "custom_pk",
    "fixtures",
    "fixtures_model_package",
    "fixtures_regress",
    "force_insert_update",
    "inspectdb",
    "introspection",
    "migration_test_data_persistence",
    "migrations",
    "migrations2",
    "model_fields.test_autofield",
    "schema",
    "test_runner.tests.AutoIncrementResetTest",
];

/// The outcome of each test, and the runner's report if one has failed.
fn run_suite(home: &Path, server: &Server, modules: &[&str]) -> (Record, Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(home.join("bin/python"))
        .env_clear()
        .envs(server.environment())
        .envs([("PATH", std::env::var_os("PATH").unwrap()), ("PYTHONPATH", app_file("").into())])
        .envs([("LANG", "C.UTF-8"), ("PYTHONDONTWRITEBYTECODE", "1")])
        .arg(home.join("tests/runtests.py"))
        .args(["--settings=django_settings", "--parallel=1", "--noinput", "--keepdb"])
        .args(modules)
        .current_dir(&folder)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    let Ok(outcomes) = std::fs::read(folder.path().join("outcomes.json")) else { panic!("no test ran:\n{report}") };
    (serde_json::from_slice(&outcomes).unwrap(), (!output.status.success()).then(|| report.into()))
}

/// Its databases are made from `template1`, so adopting that adopts them before their migrations.
fn compare_suite(name: &str, modules: &[&str]) {
    let home = installed("django");
    let (plain, failure) = run_suite(&home, &plain_server(), modules);
    assert!(failure.is_none(), "the suite fails on plain PostgreSQL:\n{}", failure.unwrap());
    println!("{} tests", plain.values().map(|outcomes| outcomes.lines().count()).sum::<usize>());

    let server = idgen_server();
    adopt(&mut server.connect_to("template1"), "public", "public");
    let (adopted, _) = run_suite(&home, &server, modules);
    assert_eq!(server.connect_to("test_default").sql(UNADOPTED), "", "these sequences were not adopted");
    drop(server);
    compare(name, &plain, &[(name, adopted)]);
}

#[test]
#[ignore = "slow: it runs some 1,500 tests twice"]
fn schemas_and_keys() {
    compare_suite("django", &MODULES);
}

#[test]
#[ignore = "very slow: it runs every test that uses a database twice"]
fn whole_suite() {
    compare_suite("django-whole", &[]);
}
