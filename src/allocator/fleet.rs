//! When a database may grant: an allocator listens before it does.
//!
//! Invariant: a database that may have forgotten a grant makes no other until it has heard from
//! everyone who could remember it. After a plain start or a prompt failover it listens for a moment.
//! As a copy, or once a member shows that it has forgotten, it starts a new term and holds until
//! every known member has reported to that term. A member that has met a later term brings it to
//! any older allocator, which then holds in turn, so two allocators of one fleet never both go on.

use super::{nodes, record, roster};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::Restraint;
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::protocol::{Hello, Reply, Welcome};
use crate::logic::fleet::record::{FleetId, OwnNode, Record, Standing, Term};
use crate::logic::time::{Lsn, UnixTime};
use crate::pg::{database, origin, process, recovery, xact};
use crate::settings;
use crate::shared::memory::{self, Shared, shared};
use crate::shared::mode::Role;
use crate::shared::wait::Wait;
use uuid::Uuid;

/// How many missing members an error names.
const NAMED: usize = 5;

/// Fails unless this database may grant now.
pub fn admit() -> Result<Record> {
    let shared = shared()?;
    Wait::new(shared).for_history()?;
    let record = record::load()?;
    if let Some(obstacle) = obstacle(shared, &record)? {
        return Err(obstacle);
    }
    if record.hold.is_some() {
        end_hold(shared, &record, false)?;
        return admit();
    }
    // An inherited pin stays in mind while it is unset, in case it comes back.
    let pin = shared.server.mode().pin;
    if record.standing == Standing::Allocator && record.own_pin != pin && (pin.is_some() || !record.is_pin_inherited) {
        record::change(|record| (record.own_pin, record.is_pin_inherited) = (pin, false))?;
        return admit();
    }
    Ok(record)
}

/// What keeps this database from granting. It writes nothing to the database, so monitoring can ask.
pub fn obstacle(shared: &Shared, record: &Record) -> Result<Option<Error>> {
    let is_unconfirmed = shared.server.history().is_some_and(|history| history.is_unconfirmed);
    if record.standing != Standing::Allocator {
        // The dump may be from before the first member came.
        let is_listening = record.standing == Standing::Alone && shared.server.is_just_restored(database::current());
        return Ok(is_unconfirmed.then_some(Error::BaseBackup).or(is_listening.then_some(Error::Listening)));
    }
    if record.hold.is_some() {
        let missing = roster::missing(record.term)?;
        return Ok(match missing.len() {
            0 if roster::count()? > 0 => None,
            0 if is_unconfirmed => Some(Error::BaseBackup),
            // A member that it does not know yet is about to report.
            0 => (shared.server.is_listening() || !shared.witnesses.are_silent()).then_some(Error::Listening),
            1..=NAMED => Some(Error::Recovering { missing: missing.join(", ") }),
            count => Some(Error::Recovering {
                missing: format!("{} and {} more", missing[..NAMED].join(", "), count - NAMED),
            }),
        });
    }
    if shared.server.is_listening() {
        if !roster::have_all_reported_to(shared.start)? {
            return Ok(Some(Error::Listening));
        }
        shared.server.stop_listening();
    }
    Ok(None)
}

pub fn restraint(shared: &Shared, record: &Record, is_remembered: bool) -> Result<Restraint> {
    let needs_witness = !is_remembered && record.standing == Standing::Allocator && roster::count()? > 0;
    let heard_until = needs_witness.then(|| shared.witnesses.heard_until());
    Ok(Restraint { has_standbys_away: shared.server.has_standbys_away(), heard_until })
}

/// Until every other database of this server has handed its tags over, members could be granted
/// values that one of those has issued. The record keeps that in mind over a restart.
pub fn is_gathering(shared: &Shared, record: &Record) -> Result<bool> {
    if record.is_gathering && shared.chores.has_gathered() {
        return record::change(|record| record.is_gathering = false).map(|()| false);
    }
    Ok(record.is_gathering)
}

/// The database on this server that serves members, and that all the others therefore draw on.
pub fn allocator_database(shared: &Shared) -> Option<u32> {
    let read = || origin::allocator_database().filter(|&database| database::name(database).is_some());
    match shared.server.allocator_database() {
        Some(known) if !recovery::in_progress() => known,
        _ => shared.server.load_allocator_database(read(), recovery::in_progress()),
    }
}

pub fn hello(hello: &Hello) -> Result<Reply> {
    let shared = shared()?;
    let history = Wait::new(shared).for_history()?;
    let is_own_server = hello.start == shared.start;
    if !is_own_server {
        check_is_no_member(shared)?;
    }
    let (fleet, term) = if is_own_server { (None, Term::default()) } else { (hello.fleet, hello.term) };
    let mut record = record::load()?;
    match (fleet, record.standing) {
        (Some(fleet), _) if !record.may_serve(fleet) => return Ok(Reply::OtherFleet),
        // Only members that remember the fleet can put these right.
        (None, Standing::Joined) if !is_own_server || roster::count()? == 0 => return Err(Error::LeftFleet),
        (None, Standing::Alone) if history.is_unconfirmed => return Err(Error::BaseBackup),
        (Some(_), _) if !hello.is_standby => {
            let learnt = hello.learnt.filter(|&(start, _)| start == shared.start).map(|(_, horizon)| horizon);
            shared.witnesses.hear(learnt.map_or_else(Lsn::default, |horizon| horizon.position));
            if let Some((node, _)) = learnt.and_then(|horizon| horizon.own)
                && record.own_node == OwnNode::Unheard(node)
            {
                change_own_node(OwnNode::Unheard(node), OwnNode::Taken(node))?;
            }
        }
        _ => {}
    }
    become_allocator_database(shared)?;
    if record.standing != Standing::Allocator || !record.has_fleet() || record.term.is_overtaken_by(term) {
        record::change(|record| record.serve(fleet, term, process::random()))?;
    }
    let waiting = match admit() {
        // This server's own worker has to carry the other databases' tags here.
        Ok(record) => (is_gathering(shared, &record)? && !is_own_server).then_some(Error::Gathering),
        Err(obstacle) => Some(obstacle),
    };
    record = record::load()?;
    let (peer, summons, waiting) = (shared.this_peer(), shared.witnesses.summons(), waiting.map(Into::into));
    Ok(Reply::Welcome(Welcome { peer, fleet: record.fleet, term: record.term, summons, waiting }))
}

pub fn check_is_no_member(shared: &Shared) -> Result<()> {
    let is_member = shared.server.mode().role == Role::Member && !shared.points_at_this_database();
    if is_member { Err(Error::NotAllocator) } else { Ok(()) }
}

/// A member has moved to a copy of this allocator, which will never hear of what is granted here
/// after the last one has gone.
pub fn farewell(member: Uuid, holder: Uuid, fleet: FleetId, term: Term) -> Result<()> {
    let is_left = |record: Record| record.fleet == fleet && record.term.is_overtaken_by(term);
    if record::find()?.is_some_and(is_left) && roster::note_moved(member, term)? {
        nodes::pin(holder)?;
    }
    Ok(())
}

/// The number that this server may issue under with no lease, and from when. None if any will do.
pub fn own_node() -> Result<Option<Lease>> {
    let (shared, record) = (shared()?, record::load()?);
    let (history, mode) = (Wait::new(shared).for_history()?, shared.server.mode());
    match record.standing {
        _ if mode.role == Role::Member => Ok(None),
        Standing::Joined if mode.pin.is_none() => Err(Error::LeftFleet),
        Standing::Allocator => {
            let record = admit()?;
            let node = mode.pin.map_or_else(|| unpinned_node(shared), Ok)?;
            if record.is_pin_inherited && mode.pin.is_some() {
                return Err(Error::InheritedPin(node));
            }
            Ok(Some(Lease { node, from: nodes::stored_end(node)?, until: UnixTime::NEVER }))
        }
        // A copy with a number of its own repeats nothing.
        _ if history.is_unconfirmed && (mode.pin.is_none() || mode.pin == history.own_node) => Err(Error::BaseBackup),
        _ => Ok(None),
    }
}

fn unpinned_node(shared: &Shared) -> Result<u32> {
    loop {
        let record = record::load()?;
        let next = match record.own_node {
            OwnNode::Taken(node) => return Ok(node),
            OwnNode::Needed => OwnNode::Unheard(nodes::spare_number(&record)?),
            OwnNode::Unheard(node) if roster::count()? == 0 => OwnNode::Taken(node),
            OwnNode::Unheard(_) => {
                shared.witnesses.hurry();
                return Err(Error::UnwitnessedNode);
            }
        };
        change_own_node(record.own_node, next)?;
    }
}

/// Unless another process has changed it first.
fn change_own_node(from: OwnNode, to: OwnNode) -> Result<()> {
    record::change(|record| record.own_node = if record.own_node == from { to } else { record.own_node })
}

/// On the operator's word that whoever has not been heard from is gone. Returns their names.
pub fn recover() -> Result<Vec<String>> {
    let shared = shared()?;
    let wait = Wait::new(shared);
    wait.for_history()?;
    check_is_no_member(shared)?;
    // Members that are running get their moment to report, or to show that something is forgotten.
    while record::load()?.standing == Standing::Allocator && shared.server.is_listening() {
        wait.for_worker()?;
    }
    let record = record::load()?;
    if roster::has_any_moved()? {
        return Err(Error::Superseded);
    }
    let silence = if shared.witnesses.are_silent() { 0 } else { settings::lease_time() };
    let retired = roster::retire(record.hold.map(|_| record.term), silence)?;
    if record.hold.is_some() {
        nodes::cover_missing(&record)?;
    }
    end_hold(shared, &record, true)?;
    record::change(|record| record.is_pin_inherited = false)?;
    while wait.for_history()?.is_unconfirmed {
        wait.for_worker()?;
    }
    wait.until_durable(shared.wal.wanted(), None)?;
    Ok(retired)
}

fn end_hold(shared: &Shared, held: &Record, is_on_request: bool) -> Result<()> {
    // With no member at all, nobody has reported.
    let has_all_reports = !is_on_request && roster::count()? > 0;
    let has_ended = record::change(|record| {
        let is_same_hold = record.hold.is_some() && record.term == held.term;
        if is_same_hold {
            record.end_hold(has_all_reports);
        }
        is_same_hold
    })?;
    if has_ended {
        shared.server.stop_listening();
        pgrx::log!("idgen: the allocator has recovered, and grants again");
    }
    if has_ended || is_on_request {
        shared.chores.request_confirmation();
    }
    Ok(())
}

/// It takes effect when the transaction commits.
fn become_allocator_database(shared: &Shared) -> Result<()> {
    let here = database::current();
    if allocator_database(shared) == Some(here) {
        return Ok(());
    }
    origin::lock_allocator_database();
    match origin::allocator_database().filter(|&other| other != here).and_then(database::name) {
        Some(other) => return Err(Error::SecondAllocator(other)),
        None => origin::set_allocator_database(Some(here)),
    }
    shared.chores.gather_anew();
    record::change(|record| record.is_gathering = true)?;
    xact::after_commit(|| {
        if let Some(shared) = memory::attached() {
            shared.server.set_allocator_database(Some(database::current()));
            shared.chores.start_gathering();
        }
    });
    Ok(())
}
