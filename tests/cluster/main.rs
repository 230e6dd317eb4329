//! Tests against real servers. They share one program, so that it is linked once.

mod adoption;
mod authority;
mod catalog;
mod chaos;
mod clients;
mod clocks;
mod copy;
mod crashes;
mod detach;
mod dumps;
mod engines;
mod failover;
mod false_switchovers;
mod fleet;
mod forgetful_members;
mod ghosts;
mod hooks;
mod imports;
mod leases;
mod lost_wal;
mod manual;
mod migrations;
mod moves;
mod neighbours;
mod outages;
mod own_node;
mod programs;
mod promotions;
mod regress;
mod release;
mod reserves;
mod restores;
mod rights;
mod runbooks;
mod scale;
mod scopes;
mod settings;
mod staging;
mod streams;
mod subscribers;
mod toolbox;
mod transactions;
mod unheard;
mod uninstall;
mod unseen;
mod unseen_elsewhere;
mod upgrade;
mod upgrade_from_0_2;

/// Says so even when the test passes.
#[allow(clippy::explicit_write, reason = "eprintln! is captured")]
fn skipped(why: &str) {
    use std::io::Write;
    let test = std::thread::current();
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", test.name().unwrap()).unwrap();
}

/// Says that the test is skipped if the server is older.
fn is_at_least(server: &idgen_tests::Server, major: i64) -> bool {
    let is_new_enough = server.number("SHOW server_version_num") >= major * 10_000;
    if !is_new_enough {
        skipped(&format!("it needs PostgreSQL {major}"));
    }
    is_new_enough
}

/// Says that the test is skipped if it is not.
fn installed(program: &str) -> Option<std::path::PathBuf> {
    let folders =
        std::env::split_paths(&std::env::var_os("PATH").unwrap()).chain(["/usr/sbin".into()]).collect::<Vec<_>>();
    let found = folders.into_iter().map(|folder| folder.join(program)).find(|path| path.exists());
    if found.is_none() {
        skipped(&format!("{program} is not installed"));
    }
    found
}
