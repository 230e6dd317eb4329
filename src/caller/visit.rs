//! What the visitor does in each database, so that nothing waits for a first use: it settles the
//! record, which a dump or `pg_upgrade` then carries, and it hands tags and keys over to the allocator.

use super::route::{self, Way};
use crate::allocator::{home, legacy, marker, record};
use crate::logic::error::{Error, Failure, Result};
use crate::pg::{database, origin, report, schema, xact};
use crate::shared::chores::Visit;
use crate::shared::memory::{self, Shared};
use crate::shared::mode::Role;
use crate::shared::wait::Wait;

pub fn run() {
    let shared = memory::attached().expect("the visitor exists only with shared memory");
    let outcome = || {
        let is_used = xact::try_transaction(|| Ok(look_around(shared)))?;
        let visit = if is_used { xact::try_transaction(|| settle(shared))? } else { Visit::Done };
        if is_used {
            xact::try_transaction(marker::keep)?;
        }
        while is_used && shared.chores.is_converting() && xact::try_transaction(legacy::convert_some)? {}
        Ok(visit)
    };
    shared.chores.note_visit(outcome().unwrap_or_else(|failure: Failure| {
        pgrx::log!("idgen: could not bring database {} up to date: {}", database::current(), failure.explain());
        Visit::Failed
    }));
}

/// Makes this database the home of a member that has none. Says whether idgen has been used here.
fn look_around(shared: &Shared) -> bool {
    let needs_home = home::find(shared).is_none() && shared.server.configured_mode().role == Role::Member;
    if !find_extension(shared) {
        return false;
    }
    let record = record::find();
    if needs_home && record.is_ok() && !database::is_template() {
        home::claim();
    }
    !matches!(record, Ok(None) | Err(Error::NeedsUpdate))
}

/// Without the extension, a schema of that name could be anyone's.
fn find_extension(shared: &Shared) -> bool {
    let is_installed = schema::extension().is_some();
    if is_installed {
        shared.chores.note_extension(database::current());
        origin::name_mark();
    }
    is_installed
}

fn settle(shared: &'static Shared) -> Result<Visit> {
    record::load()?;
    if route::way(shared, shared.server.mode()) == Way::Link {
        if home::is_here(shared) {
            return Ok(Visit::Done);
        }
        // The agent asks for another visit once it has reached the allocator.
        if shared.link.membership().fleet.is_none() || !shared.link.status().is_connected {
            return Ok(Visit::PutOff);
        }
    }
    match route::find(&Wait::new(shared)) {
        // Callers are told.
        Ok(_) | Err(Error::OtherFleet(_)) => Ok(Visit::Done),
        Err(error) => Err(error),
    }
}

/// No worker runs during `pg_upgrade`, so each of its sessions does this for its own database.
pub fn before_pg_upgrade() {
    if schema::extension().is_some() && record::find().is_ok_and(|record| record.is_some()) {
        report::or_raise(record::keep_complete());
    }
}
