//! Takes away a database's labels with the extension, and with the last one, what idgen keeps outside any database.

use crate::allocator::home;
use crate::logic::time::Millis;
use crate::pg::{database, label, origin};
use crate::shared::chores::Usage;
use crate::shared::parts::{self, Shared};
use crate::shared::wait::Wait;

const PATIENCE: Millis = 10_000;

/// Just before the commit of a `DROP EXTENSION`.
pub fn run() {
    label::remove_all();
    let Some(shared) = parts::attached() else { return };
    let here = database::current();
    home::give_up(shared);
    let search = Search(shared);
    let sweep = shared.chores.search_beside(here);
    if !wait_until(shared, || shared.chores.is_swept(sweep) || shared.chores.is_found_beside(here)) {
        pgrx::warning!(
            "idgen could not look into the other databases. If none has the extension, remove its mark with \
             SELECT pg_replication_origin_drop('idgen'); and delete the folder idgen in the data directory."
        );
    } else if !shared.chores.is_found_beside(here) {
        origin::drop_mark();
        shared.chores.request_erasure();
        wait_until(shared, || shared.chores.usage() != Usage::Erasing);
    }
    drop(search);
}

/// Ends the search, also when the statement is cancelled.
struct Search(&'static Shared);

impl Drop for Search {
    fn drop(&mut self) {
        self.0.chores.end_search(database::current());
    }
}

fn wait_until(shared: &'static Shared, is_done: impl Fn() -> bool) -> bool {
    let wait = Wait::new(shared);
    while !is_done() {
        if wait.has_lasted(PATIENCE) || wait.for_worker().is_err() {
            return false;
        }
    }
    true
}
