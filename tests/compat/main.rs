//! Runs suites and real programs on plain PostgreSQL and under adoption, and compares what they do.
//! docs/compatibility.md describes it.

mod django;
mod judge;
mod monitors;
mod orms;
mod products;
mod random;
mod regress;
mod servers;
mod trial;

/// Says so even when the test passes.
#[allow(clippy::explicit_write, reason = "eprintln! is captured")]
fn skipped(why: &str) {
    use std::io::Write;
    let test = std::thread::current();
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", test.name().unwrap()).unwrap();
}
