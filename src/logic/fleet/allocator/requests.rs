//! Carries out a request in the database that has the authority for it.

use super::counter::Counter;
use super::tags::{self, Asker};
use super::{admission, feed, nodes, reports, roster};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::lease::Claim;
use crate::logic::fleet::protocol::{Grant, Reply, Request};
use crate::logic::fleet::record::{Record, Standing};
use crate::logic::fleet::store::Store;
use crate::logic::name::Name;
use uuid::Uuid;

/// For a request from another process. Errors that it needs to tell apart become replies.
pub fn answer(store: &impl Store, request: &Request) -> Result<Reply> {
    match execute(store, request, Asker::Member) {
        Err(Error::UnknownTag { tag, similar }) => Ok(Reply::UnknownTag { tag, similar }),
        Err(error) if error.may_pass() => Ok(Reply::Later(error.into())),
        other => other,
    }
}

pub fn execute(store: &impl Store, request: &Request, asker: Asker) -> Result<Reply> {
    let done = |()| Reply::Done(true);
    // Only a database that is alone restarts or forgets a tag, so it becomes an allocator before a member can touch one.
    let touches_no_tag =
        matches!(request, Request::Hello(_) | Request::Farewell { .. } | Request::Release { .. } | Request::Key { .. });
    if asker == Asker::Member && !touches_no_tag && store.record()?.standing == Standing::Alone {
        store.change_record(|record| record.standing = Standing::Allocator)?;
    }
    match *request {
        Request::Hello(ref hello) => admission::hello(store, hello),
        Request::Report(ref report) => reports::report(store, report),
        Request::Learn(cursor) => feed::learn(store, cursor),
        Request::Farewell { member, holder, fleet, term } => {
            admission::farewell(store, member, holder, fleet, term).map(done)
        }
        Request::Lease { ref claim, member } => lease(store, claim, member),
        Request::Release { holder, reached } => nodes::release(store, holder, reached).map(done),
        Request::Grant(ref asked) => grant(store, asked),
        Request::Describe { tag } => Counter::lock(store, tag).map(|counter| Reply::Tag {
            steps: counter.steps(),
            max_id: counter.highest(),
            stale: !counter.is_live(),
        }),
        Request::Create { tag, start, steps, if_not_exists, is_for_sequence } => {
            match tags::create(store, tag, start, steps, is_for_sequence, asker)? {
                false if !if_not_exists => Err(Error::DuplicateTag(tag.to_string())),
                is_new => Ok(Reply::Done(is_new)),
            }
        }
        Request::Alter { tag, step, max_step } => tags::alter(store, tag, step, max_step).map(done),
        Request::Advance { tag, past, may_revive } => {
            tags::advance(store, tag, past, may_revive, asker).map(Reply::Done)
        }
        Request::Drop { tag } => tags::remove(store, tag).map(done),
        Request::CreateKey { name, ref key, if_not_exists } => {
            let record = admit_keys(store)?;
            match store.insert_key(&name, key)? {
                false if !if_not_exists => Err(Error::DuplicateKey(name.to_string())),
                is_new => tags::note_unshared(store, &record).map(|()| Reply::Done(is_new)),
            }
        }
        Request::Key { name } => match store.key(&name)? {
            Some(key) => Ok(Reply::Key(key)),
            None => Err(missing_key(store, name)?),
        },
        Request::HandOver(ref facts) => reports::hand_over(store, facts).map(done),
        Request::Fleet => store.record().map(|record| Reply::Fleet(record.fleet)),
        Request::OwnNode => admission::own_node(store).map(|lease| lease.map_or(Reply::Done(false), Reply::Lease)),
        // A copy, or one that has forgotten grants, cannot know.
        Request::OtherWriters { is_member } => {
            admission::admit(store).and_then(|_| roster::other_writers(store, is_member)).map(Reply::Count)
        }
        Request::ChangeFleet => Ok(Reply::Done(false)),
    }
}

fn lease(store: &impl Store, claim: &Claim, member: Option<Uuid>) -> Result<Reply> {
    let obstacle = admission::admit(store).err();
    let may_retire = obstacle.is_none();
    // A switchover allows for lost renewals, but not for lost leases.
    let obstacle = obstacle.or(store.has_standbys_away().then_some(Error::StandbysAway));
    let lease = nodes::lease(store, claim, obstacle)?;
    if let Some(member) = member {
        roster::hear(store, member, may_retire)?;
    }
    Ok(Reply::Lease(lease))
}

/// The member may use the block once `confirm` has returned.
fn grant(store: &impl Store, &Grant { tag, step, least, above, is_remembered }: &Grant) -> Result<Reply> {
    let record = admission::admit(store)?;
    if admission::is_gathering(store, &record)? {
        return Err(Error::Gathering);
    }
    let restraint = admission::restraint(store, &record, is_remembered)?;
    let mut counter = Counter::lock(store, tag)?;
    // The member has issued values that this counter never granted, so nobody else may serve them.
    if counter.is_live() && above > counter.highest() {
        Asker::Member.check_move(&counter, above)?;
        counter.cut(above);
    }
    Ok(Reply::Block { block: counter.grant(step, least, restraint)?.0, steps: counter.steps() })
}

/// A member may be about to bring back a key that the allocator has forgotten.
fn admit_keys(store: &impl Store) -> Result<Record> {
    let record = store.record()?;
    if record.standing == Standing::Allocator { admission::admit(store) } else { Ok(record) }
}

fn missing_key(store: &impl Store, name: Name) -> Result<Error> {
    let record = store.peek_record()?.filter(|record| record.standing == Standing::Allocator);
    let obstacle = record.map(|record| admission::obstacle(store, &record)).transpose()?.flatten();
    Ok(obstacle.unwrap_or_else(|| Error::UnknownKey(name.to_string())))
}
