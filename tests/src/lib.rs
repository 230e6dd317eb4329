//! Disposable PostgreSQL servers on loopback, and the means to hurt them and check their IDs.
//! Everything here runs inside `scripts/sandbox.sh`.

pub mod campaign;
pub mod copies;
pub mod ledger;
pub mod letters;
pub mod operator;
pub mod programs;
pub mod proxy;
pub mod sandbox;
pub mod server;
pub mod session;
pub mod writers;

pub use ledger::{Generator, Ledger};
pub use letters::HandDriven;
pub use operator::Operator;
pub use proxy::{Link, Proxy};
pub use server::Server;
pub use session::{Refusal, Session};
pub use writers::Writers;

use std::time::{Duration, Instant};

/// Polls until `condition` holds. The limit is only there to end a test that has hung.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
