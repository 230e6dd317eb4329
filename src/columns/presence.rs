//! Whether this database has adopted sequences, and so needs the stand-ins.

use crate::logic::error::Result;
use crate::logic::time::{CatalogVersion, Millis};
use crate::pg::local::Local;
use crate::pg::stand_ins::Functions;
use crate::pg::{cache, database, label, lock, process, schema};
use crate::shared::findings::Finding;
use crate::shared::parts::{self, shared};
use std::cell::Cell;

/// How long a first adoption waits for statements that were planned without the stand-ins.
const OLD_PLANS: Millis = 1000;

type Found = (CatalogVersion, Option<(Functions, u32)>);

static FOUND: Local<Cell<Found>> = Local::new(Cell::new((CatalogVersion(0), None)));

#[inline]
pub fn is_needed() -> bool {
    find().is_some()
}

/// The stand-ins and the sequence `idgen.last_draw`, if they are needed.
#[inline]
pub fn find() -> Option<(Functions, u32)> {
    if FOUND.get().0 != cache::version() {
        look_up();
    }
    FOUND.get().1
}

#[cold]
fn look_up() {
    let (version, shared) = (cache::version(), parts::attached());
    // After a revert, `currval` and `lastval` still have to give what this session has drawn.
    let was_needed = FOUND.get().1.is_some();
    if !was_needed && let Some(Finding::Presence(found)) = shared.and_then(|shared| shared.findings.get(0)) {
        return FOUND.set((version, found));
    }
    let is_adopting = || shared.is_some_and(|shared| shared.server.is_adopting(database::current()));
    let is_needed = is_installed() && (was_needed || is_adopting() || label::any());
    let found = is_needed
        .then(|| Functions::find().zip(schema::relation(schema::IDGEN, c"last_draw").map(u32::from)))
        .flatten();
    FOUND.set((version, found));
    shared.into_iter().for_each(|shared| shared.findings.put(0, version, Finding::Presence(found)));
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
