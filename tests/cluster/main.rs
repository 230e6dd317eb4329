//! Tests against real servers. They share one program, so that it is linked once.

mod chaos;
mod clients;
mod clocks;
mod copy;
mod crashes;
mod dumps;
mod engines;
mod failover;
mod fleet;
mod leases;
mod manual;
mod outages;
mod regress;
mod release;
mod settings;
mod toolbox;
mod transactions;

/// Says so even when the test passes.
#[allow(clippy::explicit_write, reason = "eprintln! is captured")]
fn skipped(why: &str) {
    use std::io::Write;
    let test = std::thread::current();
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", test.name().unwrap()).unwrap();
}
