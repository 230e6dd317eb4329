//! Draws that exceed a skip. The writers' tags have blocks so large that a skip hides whatever a restore
//! forgets. This one has tiny blocks and no writers, so a move decides how much of it is lost.

use crate::ledger::fresh_order;
use crate::{Generator, Ledger, Refusal, Server, Session, until};

pub const CREATE: &str = "SELECT segment_create('tiny', 1, 10, 10)";
const TINY: Generator = Generator::Segment("tiny");
/// Beyond the 192 blocks or so that a recovery skips.
const LEAP: usize = 2500;
/// Far enough to meet the values after a leap that was forgotten.
const BURST: usize = 4000;
/// More than a switchover skips, and less than a failover does.
const LITTLE: usize = 300;
const BATCH: usize = 100;

fn try_draw(server: &Server, database: &str, ledger: &Ledger, count: usize) -> Result<(), Refusal> {
    let mut session = Session::open(server.port, database, "postgres")?;
    ledger.try_draw(&mut session, fresh_order(), TINY, count).map(drop)
}

/// The fleet must be able to serve it.
pub fn burst(server: &Server, database: &str, ledger: &Ledger) {
    let mut drawn = 0;
    until("a burst has been served", || {
        while drawn < BURST && try_draw(server, database, ledger, BATCH).is_ok() {
            drawn += BATCH;
        }
        drawn == BURST
    });
}

/// For when no standby is listening. It is brief, since the writers' losses must stay within a skip too.
pub fn little(server: &Server, ledger: &Ledger) {
    let mut session = server.connect();
    session.sql("SET statement_timeout = 800");
    drop(ledger.try_draw(&mut session, fresh_order(), TINY, LITTLE));
}

/// Advances, and draws there. Either may fail, since links may be down.
pub fn leap(server: &Server, ledger: &Ledger) {
    drop(server.connect().try_sql(&format!("SELECT segment_advance('tiny', segment_next('tiny') + {LEAP})")));
    drop(try_draw(server, "postgres", ledger, BATCH));
}
