//! Which database grants this one's ranges.

use super::{join, mail};
use crate::allocator::record::{self, Versions};
use crate::allocator::{home, marker};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::member::Membership;
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::fleet::record::{FleetId, Record};
use crate::pg::inplace::Table;
use crate::pg::local::Local;
use crate::pg::{database, process, recovery, schema, xact};
use crate::settings;
use crate::shared::mode::{Mode, Role};
use crate::shared::parts::Shared;
use crate::shared::wait::Wait;
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// Its own counters.
    Own,
    /// Another database on this server serves members, and the relay carries requests to it.
    Relay,
    /// The agent carries them to `idgen.allocator`.
    Agent,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub way: Way,
    pub mode: Mode,
    pub versions: Versions,
}

impl Route {
    /// Turns an error into None if the route has changed under it, so that the caller tries the new one.
    pub fn unless_changed<T>(self, shared: &Shared, result: Result<T>) -> Result<Option<T>> {
        result
            .map(Some)
            .or_else(|error| if shared.server.version() == self.versions.server { Err(error) } else { Ok(None) })
    }
}

/// Joins the allocator first if the database has not, unless the transaction is read-only.
pub fn find(wait: &Wait) -> Result<Route> {
    static FOUND: Local<Cell<Option<Route>>> = Local::new(Cell::new(None));
    let shared = wait.shared();
    loop {
        let (versions, mode) = (Versions::now(shared), wait.for_mode()?);
        if let Some(route) = FOUND.get().filter(|route| (route.versions, route.mode) == (versions, mode)) {
            return Ok(route);
        }
        // Tags can be managed with no worker. Whoever draws an ID asks for the history again.
        if !recovery::in_progress() {
            drop(wait.for_history());
        }
        await_update(wait)?;
        let route = Route { way: way(shared, mode), mode, versions };
        if route.way == Way::Agent {
            find_home(wait)?;
        }
        check_fleet(shared)?;
        if process::is_read_only() {
            return Ok(route);
        }
        if route.way == Way::Own {
            marker::heed()?;
        }
        let record = record::load()?;
        if route.way == Way::Own || join::has_joined(&record, shared.link.membership().fleet) {
            if route.way != Way::Own && record.is_copy {
                record::change(Record::note_drawing_on_allocator)?;
            }
            FOUND.set(Some(route));
        } else if let Some(fleet) = fleet_to_join(route.way, wait)?
            // The agent hands a home over, but cannot see what this transaction has written.
            && (route.way == Way::Relay || !home::is_here(shared) || xact::has_written())
        {
            join::join(shared, fleet, shared.link.membership().former_fleet)?;
        } else {
            wait.for_allocator_unless_away()?;
        }
    }
}

/// A server that has just started on a new release gives its operator a moment to update the extension.
pub fn await_update(wait: &Wait) -> Result<()> {
    let is_early = || !recovery::in_progress() && wait.shared().server.uptime() < settings::grant_timeout();
    loop {
        match record::find() {
            Err(Error::NeedsUpdate) if is_early() && !schema::is_in_script() => wait.for_worker()?,
            found => return found.map(drop),
        }
    }
}

/// Sees to it that a member has an agent, in a home if any database can be that.
fn find_home(wait: &Wait) -> Result<()> {
    let shared = wait.shared();
    if home::find(shared).is_none()
        && !recovery::in_progress()
        && !database::is_template()
        && !Table::read(c"segments")?.is_new()
    {
        let sweep = shared.chores.request_sweep();
        while home::find(shared).is_none() && !shared.chores.is_swept(sweep) {
            wait.for_allocator()?;
        }
    }
    if home::find(shared).is_none() {
        shared.chores.request_agent();
    }
    Ok(())
}

/// Waits for nothing.
pub fn way(shared: &Shared, mode: Mode) -> Way {
    match mode.role {
        Role::Member => Way::Agent,
        _ if home::allocator(shared).is_some_and(|allocator| allocator != database::current()) => Way::Relay,
        _ => Way::Own,
    }
}

/// What had another fleet.
#[derive(Clone, Copy, PartialEq)]
pub enum Changed {
    Nothing,
    /// Its memory covers its databases, which follow by themselves.
    Server,
    Database,
}

pub fn change_fleet(shared: &'static Shared) -> Result<Changed> {
    let wait = Wait::new(shared);
    wait.for_history()?;
    let way = way(shared, wait.for_mode()?);
    let has_server_changed = match way {
        Way::Own if shared.server.configured_mode().role == Role::Member => return Ok(Changed::Nothing),
        Way::Own => return Err(Error::NotMember),
        Way::Relay => false,
        Way::Agent => find_home(&wait).and_then(|()| mail::send(&Request::ChangeFleet, &wait))? == Reply::Done(true),
    };
    loop {
        match fleet_to_join(way, &wait)? {
            Some(_) if has_server_changed => return Ok(Changed::Server),
            Some(fleet) => {
                // No rollback undoes joining, so first see that the allocator is taking requests.
                mail::send(&Request::Fleet, &wait)?;
                let before = record::load()?.fleet;
                join::join(shared, fleet, Some(before))?;
                return Ok(if before == fleet { Changed::Nothing } else { Changed::Database });
            }
            None => wait.for_allocator()?,
        }
    }
}

pub fn check_fleet(shared: &Shared) -> Result<()> {
    if shared.link.membership().is_in_other_fleet { Err(Error::OtherFleet("this server")) } else { Ok(()) }
}

/// None until the agent has joined it.
fn fleet_to_join(way: Way, wait: &Wait) -> Result<Option<FleetId>> {
    let shared = wait.shared();
    if way == Way::Relay {
        let Reply::Fleet(fleet) = mail::send(&Request::Fleet, wait)? else { return Ok(None) };
        shared.link.set_membership(Membership { fleet: Some(fleet), ..Membership::default() });
        return Ok(Some(fleet));
    }
    let Membership { fleet, is_in_other_fleet, .. } = shared.link.membership();
    Ok(fleet.filter(|_| !is_in_other_fleet))
}
