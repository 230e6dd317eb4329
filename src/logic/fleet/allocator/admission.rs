//! When a database may grant: an allocator listens before it does.
//!
//! Invariant: a database that may have forgotten a grant makes no other until it has heard from
//! everyone who could remember it. After a plain start or a prompt failover it listens for a moment.
//! As a copy, or once a member shows that it has forgotten, it starts a new term and holds until
//! every known member has reported to that term. A member that has met a later term brings it to
//! any older allocator, which then holds in turn, so two allocators of one fleet never both go on.

use super::{nodes, roster};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::Restraint;
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::protocol::{Hello, Reply, Welcome};
use crate::logic::fleet::record::{FleetId, OwnNode, Record, Standing, Term};
use crate::logic::fleet::store::Store;
use crate::logic::time::{Lsn, UnixTime};
use uuid::Uuid;

/// How many missing members an error names.
const NAMED: usize = 5;

/// Fails unless this database may grant now.
pub fn admit(store: &impl Store) -> Result<Record> {
    store.history()?;
    let record = store.record()?;
    if let Some(obstacle) = obstacle(store, &record)? {
        return Err(obstacle);
    }
    if record.hold.is_some() {
        end_hold(store, &record, false)?;
        return admit(store);
    }
    // An inherited pin stays in mind while it is unset, in case it comes back.
    let pin = store.pin();
    if record.standing == Standing::Allocator && record.own_pin != pin && (pin.is_some() || !record.is_pin_inherited) {
        store.change_record(|record| (record.own_pin, record.is_pin_inherited) = (pin, false))?;
        return admit(store);
    }
    Ok(record)
}

/// What a database that grants is doing.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It has only ever granted to itself.
    Alone,
    /// A base backup, whose source may still run.
    Copy,
    /// It has just started, and gives members a moment to show that it has forgotten something.
    Listening,
    /// It has forgotten grants, and waits for every member's report.
    Recovering,
    Serving,
    /// It has drawn on another database.
    Joined,
}

/// It writes nothing to the database, so monitoring can ask.
pub fn state(store: &impl Store, record: &Record) -> Result<State> {
    let is_unconfirmed = store.history()?.is_unconfirmed;
    Ok(match record.standing {
        Standing::Alone | Standing::Joined if is_unconfirmed => State::Copy,
        // The dump may be from before the first member came.
        Standing::Alone if store.is_just_restored() => State::Listening,
        Standing::Alone => State::Alone,
        Standing::Joined => State::Joined,
        Standing::Allocator if record.hold.is_some() => match store.count_listed()? {
            0 if is_unconfirmed => State::Copy,
            // A member that it does not know yet is about to report.
            0 if store.is_listening() || !store.are_members_silent() => State::Listening,
            _ if roster::missing(store, record.term)?.is_empty() => State::Serving,
            _ => State::Recovering,
        },
        Standing::Allocator if store.is_listening() && !roster::have_all_reported(store)? => State::Listening,
        Standing::Allocator => State::Serving,
    })
}

/// What keeps this database from granting.
pub fn obstacle(store: &impl Store, record: &Record) -> Result<Option<Error>> {
    Ok(match state(store, record)? {
        State::Copy => Some(Error::BaseBackup),
        State::Listening => Some(Error::Listening),
        State::Recovering => {
            let missing = roster::missing(store, record.term)?;
            let more =
                if missing.len() > NAMED { format!(" and {} more", missing.len() - NAMED) } else { String::new() };
            Some(Error::Recovering { missing: missing[..missing.len().min(NAMED)].join(", ") + &more })
        }
        State::Serving if record.hold.is_none() => {
            store.stop_listening();
            None
        }
        State::Alone | State::Serving | State::Joined => None,
    })
}

pub fn restraint(store: &impl Store, record: &Record, is_remembered: bool) -> Result<Restraint> {
    let needs_witness = !is_remembered && record.standing == Standing::Allocator && store.count_listed()? > 0;
    let heard_until = needs_witness.then(|| store.heard_until());
    Ok(Restraint { has_standbys_away: store.has_standbys_away(), heard_until })
}

/// Until every other database of this server has handed its tags over, members could be granted
/// values that one of those has issued. The record keeps that in mind over a restart.
pub fn is_gathering(store: &impl Store, record: &Record) -> Result<bool> {
    if record.is_gathering && store.has_gathered() {
        return store.change_record(|record| record.is_gathering = false).map(|()| false);
    }
    Ok(record.is_gathering)
}

pub fn hello(store: &impl Store, hello: &Hello) -> Result<Reply> {
    let history = store.history()?;
    let is_own_server = hello.start == store.peer().start;
    if !is_own_server {
        check_is_no_member(store)?;
    }
    let (fleet, term) = if is_own_server { (None, Term::default()) } else { (hello.fleet, hello.term) };
    let mut record = store.record()?;
    match (fleet, record.standing) {
        (Some(fleet), _) if !record.may_serve(fleet) => return Ok(Reply::OtherFleet),
        // Only members that remember the fleet can put these right.
        (None, Standing::Joined) if !is_own_server || store.count_listed()? == 0 => return Err(Error::LeftFleet),
        (None, Standing::Alone) if history.is_unconfirmed => return Err(Error::BaseBackup),
        (Some(_), _) if !hello.is_standby => {
            let learnt = hello.learnt.filter(|&(start, _)| start == store.peer().start).map(|(_, horizon)| horizon);
            store.hear(learnt.map_or_else(Lsn::default, |horizon| horizon.position));
            if let Some((node, _)) = learnt.and_then(|horizon| horizon.own)
                && record.own_node == OwnNode::Unheard(node)
            {
                change_own_node(store, OwnNode::Unheard(node), OwnNode::Taken(node))?;
            }
        }
        _ => {}
    }
    if store.become_allocator()? {
        store.change_record(|record| record.is_gathering = true)?;
    }
    if record.standing != Standing::Allocator || !record.has_fleet() || record.term.is_overtaken_by(term) {
        store.change_record(|record| record.serve(fleet, term, store.random() as _))?;
    }
    let waiting = match admit(store) {
        // This server's own worker has to carry the other databases' tags here.
        Ok(record) => (is_gathering(store, &record)? && !is_own_server).then_some(Error::Gathering),
        Err(obstacle) => Some(obstacle),
    };
    record = store.record()?;
    let (peer, summons, waiting) = (store.peer(), store.summons(), waiting.map(Into::into));
    Ok(Reply::Welcome(Welcome { peer, fleet: record.fleet, term: record.term, summons, waiting }))
}

pub fn check_is_no_member(store: &impl Store) -> Result<()> {
    let is_member = store.is_member() && !store.points_at_itself();
    if is_member { Err(Error::NotAllocator) } else { Ok(()) }
}

/// A member has moved to a copy of this allocator, which will never hear of what is granted here
/// after the last one has gone.
pub fn farewell(store: &impl Store, member: Uuid, holder: Uuid, fleet: FleetId, term: Term) -> Result<()> {
    let is_left = |record: Record| record.fleet == fleet && record.term.is_overtaken_by(term);
    if is_left(store.record()?) && roster::note_moved(store, member, term)? {
        nodes::pin(store, holder)?;
    }
    Ok(())
}

/// The number that this server may issue under with no lease, and from when. None if any will do.
pub fn own_node(store: &impl Store) -> Result<Option<Lease>> {
    let (record, history, pin) = (store.record()?, store.history()?, store.pin());
    match record.standing {
        _ if store.is_member() => Ok(None),
        Standing::Joined if pin.is_none() => Err(Error::LeftFleet),
        Standing::Allocator => {
            let record = admit(store)?;
            let node = pin.map_or_else(|| unpinned_node(store), Ok)?;
            if record.is_pin_inherited && pin.is_some() {
                return Err(Error::InheritedPin(node));
            }
            Ok(Some(Lease { node, from: nodes::stored_end(store, node)?, until: UnixTime::NEVER }))
        }
        // A copy with a number of its own repeats nothing.
        _ if history.is_unconfirmed && (pin.is_none() || pin == history.own_node) => Err(Error::BaseBackup),
        _ => Ok(None),
    }
}

fn unpinned_node(store: &impl Store) -> Result<u32> {
    loop {
        let record = store.record()?;
        let next = match record.own_node {
            OwnNode::Taken(node) => return Ok(node),
            OwnNode::Needed => OwnNode::Unheard(nodes::spare_number(store, &record)?),
            OwnNode::Unheard(node) if store.count_listed()? == 0 => OwnNode::Taken(node),
            OwnNode::Unheard(_) => {
                store.hurry();
                return Err(Error::UnwitnessedNode);
            }
        };
        change_own_node(store, record.own_node, next)?;
    }
}

/// Unless another process has changed it first.
fn change_own_node(store: &impl Store, from: OwnNode, to: OwnNode) -> Result<()> {
    store.change_record(|record| record.own_node = if record.own_node == from { to } else { record.own_node })
}

/// On the operator's word that whoever has not been heard from is gone. Returns their names.
pub fn recover(store: &impl Store) -> Result<Vec<String>> {
    check_is_no_member(store)?;
    let record = store.record()?;
    if roster::has_any_moved(store)? {
        return Err(Error::Superseded);
    }
    let silence = if store.are_members_silent() { 0 } else { store.lease_time() };
    let retired = roster::retire(store, record.hold.map(|_| record.term), silence)?;
    if record.hold.is_some() {
        nodes::cover_missing(store, &record)?;
    }
    end_hold(store, &record, true)?;
    store.change_record(|record| record.is_pin_inherited = false)?;
    Ok(retired)
}

fn end_hold(store: &impl Store, held: &Record, is_on_request: bool) -> Result<()> {
    // With no member at all, nobody has reported.
    let has_all_reports = !is_on_request && store.count_listed()? > 0;
    let has_ended = store.change_record(|record| {
        let is_same_hold = record.hold.is_some() && record.term == held.term;
        if is_same_hold {
            record.end_hold(has_all_reports);
        }
        is_same_hold
    })?;
    if has_ended {
        store.stop_listening();
        store.log("the allocator has recovered, and grants again");
    }
    if has_ended || is_on_request {
        store.confirm_history();
    }
    Ok(())
}
