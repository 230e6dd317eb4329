//! Tools that compare their models with the catalog, and change the schema to match.
//!
//! Each has a small application in apps/. It takes the version of its models, 1 or 2, and then commands:
//! `sync` changes the schema, `verify` fails if a sync would change anything, `write` prints the keys of new rows,
//! `empty` deletes all rows and restarts the keys, and `inspect` prints the tool's own reading of the schema.

use crate::servers::installed;
use crate::trial::{Trial, app_file, compare_program};
use idgen_tests::sandbox::{project, run};
use std::process::Command;

fn compare_orm(name: &str, app: impl Fn(&Trial) -> Command) {
    let step = |trial: &mut Trial, name: &str, commands: &str| trial.step(name, app(trial).args(commands.split(' ')));
    compare_program(name, |trial| {
        step(trial, "install", "1 sync write");
        trial.has_migrated();
        step(trial, "sync again", "1 write verify sync write");
        trial.server.restart();
        step(trial, "upgrade after a restart", "2 sync write verify empty write inspect");
    });
}

/// Installs a tool, and returns the means to run its application.
fn node(name: &str) -> impl Fn(&Trial) -> Command {
    let modules = installed(name).join("node_modules");
    move |trial| {
        // Node looks for packages beside the script.
        let link = trial.folder().join("node_modules");
        if !link.exists() {
            std::os::unix::fs::symlink(&modules, link).unwrap();
            run(Command::new("cp").arg("-R").arg(app_file("node/.")).arg(trial.folder()));
        }
        let mut node = trial.command("node");
        node.arg(format!("{name}.mjs"));
        node
    }
}

#[test]
fn typeorm() {
    compare_orm("typeorm", node("typeorm"));
}

#[test]
fn mikroorm() {
    let app = node("mikroorm");
    compare_orm("mikroorm", |trial| {
        let mut command = app(trial);
        command.env("IGNORE_SCHEMA", "idgen");
        command
    });
}

/// Without `ignoreSchema`.
#[test]
fn mikroorm_as_it_comes() {
    let app = node("mikroorm");
    compare_program("mikroorm-as-it-comes", |trial| {
        trial.step("install", app(trial).env("IGNORE_SCHEMA", "idgen").args(["1", "sync"]));
        trial.has_migrated();
        trial.step("sync again", app(trial).args(["1", "plan", "attempt", "write"]));
    });
}

#[test]
fn drizzle() {
    compare_orm("drizzle", node("drizzle"));
}

#[test]
#[ignore = "slow: it starts its engine for every command"]
fn prisma() {
    compare_orm("prisma", node("prisma"));
}

#[test]
fn alembic() {
    run(&mut Command::new(project().join("scripts/python.sh")));
    compare_orm("alembic", |trial| {
        let mut python = trial.command(project().join("target/venv/bin/python"));
        python.arg(app_file("with_alembic.py"));
        python
    });
}
