//! Whether this database has adopted sequences, and so needs the stand-ins.

use crate::logic::error::Result;
use crate::logic::time::{CatalogVersion, Millis};
use crate::pg::local::Local;
use crate::pg::{cache, database, label, lock, process, schema};
use crate::shared::parts::{self, shared};
use std::cell::Cell;

/// How long a first adoption waits for statements that were planned without the stand-ins.
const OLD_PLANS: Millis = 1000;

#[inline]
pub fn is_needed() -> bool {
    static FOUND: Local<Cell<(CatalogVersion, bool)>> = Local::new(Cell::new((CatalogVersion(0), false)));
    let version = cache::version();
    if FOUND.get().0 != version {
        let is_adopting = || parts::attached().is_some_and(|shared| shared.server.is_adopting(database::current()));
        FOUND.set((version, is_installed() && (is_adopting() || label::any())));
    }
    FOUND.get().1
}

/// Without the extension, a schema of that name could be anyone's. `pg_upgrade` must see plain sequences.
pub fn is_installed() -> bool {
    schema::relation(schema::IDGEN, c"last_draw").is_some()
        && schema::extension().is_some()
        && !process::is_binary_upgrade()
}

/// A statement that calls PostgreSQL's own `nextval` would fail once the sequence is exhausted, so
/// every backend has to plan with the stand-ins before the first label is even committed.
pub fn expect_adoption() -> Result<()> {
    if shared()?.server.note_adopting(database::current()) {
        cache::invalidate_plans_now();
        lock::outlast_transactions(OLD_PLANS);
    }
    Ok(())
}
