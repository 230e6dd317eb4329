//! Which database of this server speaks for it in a fleet: the one that serves members, or the one
//! in which a member saves what it is told.

use crate::logic::error::{Elsewhere, Error, Result};
use crate::pg::origin::{self, Home};
use crate::pg::{database, recovery, xact};
use crate::shared::parts::{self, Shared};
use crate::shared::server::KnownHome;

pub fn find(shared: &Shared) -> Option<Home> {
    match shared.server.home() {
        known if known != KnownHome::Unread && !recovery::in_progress() => known.get(),
        _ => shared.server.load_home(read(), recovery::in_progress()),
    }
}

pub fn is_here(shared: &Shared) -> bool {
    find(shared).is_some_and(|home| home.database == database::current())
}

/// The database that all the others on this server draw on, unless the server is a member.
pub fn allocator(shared: &Shared) -> Option<u32> {
    find(shared).filter(|home| home.is_allocator).map(|home| home.database)
}

/// For a member. It takes effect at the commit.
pub fn claim() {
    origin::lock_home();
    if read().is_none() {
        origin::set_home(Some(Home { database: database::current(), is_allocator: false }));
        xact::after_commit(|| publish(false));
    }
}

/// The same for an allocator. Says whether it was not one.
pub fn claim_as_allocator(shared: &Shared) -> Result<bool> {
    let here = Home { database: database::current(), is_allocator: true };
    if find(shared) == Some(here) {
        return Ok(false);
    }
    origin::lock_home();
    if let Some(other) = read().filter(|&other| other.is_allocator && other != here) {
        return Err(Error::NotAllocator(Elsewhere::Database(database::name(other.database).unwrap_or_default())));
    }
    origin::set_home(Some(here));
    shared.chores.gather_anew();
    xact::after_commit(|| {
        publish(true);
        parts::if_attached(|shared| shared.chores.start_gathering());
    });
    Ok(true)
}

/// With the extension.
pub fn give_up(shared: &Shared) {
    if is_here(shared) {
        origin::set_home(None);
        xact::after_commit(|| {
            parts::if_attached(|shared| {
                shared.server.set_home(None);
                shared.chores.request_sweep();
            })
        });
    }
}

fn read() -> Option<Home> {
    origin::home().filter(|home| database::name(home.database).is_some())
}

fn publish(is_allocator: bool) {
    parts::if_attached(|shared| shared.server.set_home(Some(Home { database: database::current(), is_allocator })));
}
