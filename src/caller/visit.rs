//! What the visitor does in each database, so that nothing waits for a first use: it settles the
//! record, which a dump or `pg_upgrade` then carries, it hands tags and keys over to the allocator,
//! and it clears away what a fleet no longer needs.

use super::route::{self, Way};
use crate::allocator::store::Postgres;
use crate::allocator::{home, marker, record, released, scopes, uses};
use crate::logic::error::{Error, Failure, NOT_IN_PREREQUISITE_STATE, Result};
use crate::logic::fleet::allocator;
use crate::logic::name;
use crate::pg::{database, origin, report, schema, xact};
use crate::shared::chores::Visit;
use crate::shared::mode::Role;
use crate::shared::parts::{self, Shared};
use crate::shared::wait::Wait;

/// `survey` tells the fleet of this database's columns.
pub fn run(survey: fn() -> Result<()>) {
    let shared = parts::attached().expect("the visitor exists only with shared memory");
    let outcome = || {
        let is_used = xact::try_transaction(|| Ok(look_around(shared)))?;
        let visit = if is_used { xact::try_transaction(|| settle(shared))? } else { Visit::Done };
        if is_used {
            xact::try_transaction(marker::keep)?;
            xact::try_transaction(record::hide_from_decoding)?;
        }
        while is_used && shared.chores.is_converting() && xact::try_transaction(released::sequences::convert_some)? {}
        Ok(visit)
    };
    let visit = outcome().unwrap_or_else(|failure: Failure| {
        pgrx::log!("idgen: could not bring database {} up to date: {}", database::current(), failure.explain());
        Visit::Failed
    });
    shared.chores.note_visit(visit);
    if visit == Visit::Done {
        run_survey(survey);
        if let Err(failure) = clear_away(shared) {
            pgrx::log!("idgen: could not delete the scopes of dropped tags: {}", failure.explain());
        }
    }
}

/// For a statement that may have changed which tags its columns draw on.
pub fn request_survey() {
    xact::after_commit(|| {
        if let Some(shared) = parts::attached().filter(|shared| shared.server.home().get().is_some()) {
            shared.chores.request_survey(database::current());
        }
    });
}

/// A member whose allocator is away is visited again once that is back.
pub fn run_survey(survey: fn() -> Result<()>) {
    let shared = parts::attached().expect("the visitor exists only with shared memory");
    let link = shared.link.status();
    let is_due = || match shared.server.mode().role {
        _ if schema::extension().is_none() || database::is_template() || record::find().is_err() => false,
        Role::Member => link.is_connected && link.away_since.is_none(),
        _ => home::allocator(shared).is_some(),
    };
    let surveyed = xact::try_transaction(|| if is_due() { survey() } else { Ok(()) });
    if let Err(failure) = surveyed {
        pgrx::debug1!(
            "idgen: could not tell the fleet of the columns in database {}: {}",
            database::current(),
            failure.explain()
        );
        // A migration may hold a table, or have just dropped one. Another fleet's database has to wait for its operator.
        if failure.sqlstate != NOT_IN_PREREQUISITE_STATE {
            shared.chores.request_survey(database::current());
        }
    }
}

fn clear_away(shared: &'static Shared) -> Result<(), Failure> {
    if !xact::try_transaction(|| Ok(home::allocator(shared) == Some(database::current()) && record::find().is_ok()))? {
        return Ok(());
    }
    xact::try_transaction(uses::forget_abandoned)?;
    for tag in xact::try_transaction(scopes::of_dropped_tags)? {
        let bury = |after: Option<&str>| {
            let wait = Wait::new(shared);
            xact::try_transaction(|| {
                wait.until_admitted(|| allocator::scopes::bury(&Postgres, name::clip(&tag), after))
            })
        };
        let mut last = bury(None)?;
        while let Some(after) = last {
            last = bury(Some(&after))?;
        }
    }
    Ok(())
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
    if route::way(shared, shared.server.mode()) == Way::Agent {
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
