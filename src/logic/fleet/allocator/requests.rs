//! Carries out a request in the database that has the authority for it.

use super::counter::Counter;
use super::reach::{self, Asker};
use super::{feed, greeting, nodes, own, reports, reserves, state, tags};
use crate::logic::error::{Elsewhere, Error, Result};
use crate::logic::fleet::lease::Claim;
use crate::logic::fleet::listing::{Comparison, Listing};
use crate::logic::fleet::protocol::{Grant, Leased, Letter, Reply, Request};
use crate::logic::fleet::record::{Record, Standing};
use crate::logic::fleet::store::Store;
use crate::logic::name::Name;

/// For a member's request. The member may act on the reply once all that was written is durable.
pub fn serve(store: &impl Store, Letter { from, request }: &Letter) -> Result<Reply> {
    let done = |()| Reply::Done(true);
    match *request {
        Request::Hello(ref hello) => return greeting::greet(store, *from, hello),
        // A reload may have come since the hello, which is where a member learns the cause.
        _ if store.is_member() => return Ok(Reply::Later(Error::NotAllocator(Elsewhere::Server).into())),
        Request::Farewell { holder, fleet } => return greeting::farewell(store, *from, holder, fleet).map(done),
        Request::Release { holder, reached, keeps_reserve } => {
            return nodes::release(store, holder, reached, keeps_reserve).map(done);
        }
        Request::Key { .. } | Request::Describe { .. } | Request::Fleet => return answer(store, request),
        _ => {}
    }
    let record = store.record()?;
    let is_in_step =
        |listing: &Listing| listing.member.is_listed && listing.contact.compare(from.receipt) == Comparison::InStep;
    let Some(listing) = store.listing(from.member)?.filter(|listing| is_in_step(listing) && from.term == record.term)
    else {
        return Ok(Reply::Later(Error::LISTENING.into()));
    };
    let reply = as_reply(match request {
        Request::Report(report) => reports::report(store, &listing, report),
        // The copy will not wait for it, and holds its number back for one lease only.
        Request::Lease(_) if !listing.vouches && store.has_any_moved()? => Err(Error::NotAllocator(Elsewhere::Copy)),
        Request::Lease(claim) => lease(store, &listing, claim, greeting::owes_report(&listing, &record)),
        Request::TopUp(asked) => reserves::top_up(store, asked, greeting::owes_report(&listing, &record)),
        _ if greeting::owes_report(&listing, &record) => Err(Error::LISTENING),
        Request::Learn(cursor) => feed::learn(store, *cursor),
        // The allocator's own server counts in the member's place, if it has adopted sequences.
        Request::OtherWriters => {
            other_writers(store).map(|count| Reply::Count(count - i64::from(!store.has_adopted_sequences())))
        }
        _ => execute(store, request, Asker::Member(from.member)),
    })?;
    if matches!(reply, Reply::Later(_) | Reply::NoNews(_) | Reply::UnknownTag { .. } | Reply::SendSecrets) {
        return Ok(reply);
    }
    Ok(Reply::Receipted(store.next_receipt(from.member, from.receipt)?, Box::new(reply)))
}

/// For a request from another database of this server.
pub fn answer(store: &impl Store, request: &Request) -> Result<Reply> {
    as_reply(execute(store, request, Asker::BESIDE))
}

/// Errors that another process needs to tell apart become replies.
fn as_reply(result: Result<Reply>) -> Result<Reply> {
    match result {
        Err(Error::UnknownTag { tag, similar }) => Ok(Reply::UnknownTag { tag, similar }),
        Err(error) if error.may_pass() => Ok(Reply::Later(error.into())),
        other => other,
    }
}

/// For what any database that draws on this one may ask, and a session in this one.
pub fn execute(store: &impl Store, request: &Request, asker: Asker) -> Result<Reply> {
    let done = |()| Reply::Done(true);
    match *request {
        Request::Grant(ref asked) => grant(store, asked, asker),
        Request::Describe { tag } => {
            let counter = Counter::lock(store, tag)?;
            let (stale, is_for_sequence) = (!counter.is_live(), counter.row().is_for_sequence);
            Ok(Reply::Tag { steps: counter.steps(), max_id: counter.highest(), stale, is_for_sequence })
        }
        Request::Create { tag, start, steps, if_not_exists, is_for_sequence } => {
            match tags::create(store, tag, start, steps, is_for_sequence, asker)? {
                false if !if_not_exists => Err(Error::DuplicateTag(tag.to_string())),
                is_new => Ok(Reply::Done(is_new)),
            }
        }
        Request::Alter { tag, step, max_step } => tags::alter(store, tag, step, max_step, asker).map(done),
        Request::Advance(ref asked) => tags::advance(store, asked, asker).map(Reply::Done),
        Request::Drop { tag } => tags::remove(store, tag, asker).map(done),
        Request::Uses(ref uses) => store.save_uses(asker.server(), uses).map(|()| Reply::Done(false)),
        Request::CreateKey { name, ref key, if_not_exists } => {
            let record = resume_for_keys(store)?;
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
        Request::OwnNode { next } => own::lease(store, next).map(Reply::Lease),
        Request::OtherWriters => other_writers(store).map(Reply::Count),
        _ => Err(Error::malformed("request", "...", "it is not for an allocator to carry out")),
    }
}

/// A copy, or one that has forgotten grants, cannot know.
fn other_writers(store: &impl Store) -> Result<i64> {
    if state::resume(store)?.standing == Standing::Allocator { store.count_listed() } else { Ok(0) }
}

fn lease(store: &impl Store, from: &Listing, claim: &Claim, owes_report: bool) -> Result<Reply> {
    let obstacle = match state::resume(store) {
        Err(obstacle) => Some(obstacle),
        Ok(_) if owes_report => Some(Error::LISTENING),
        // A switchover allows for lost renewals, but not for lost leases.
        Ok(_) => store.is_restrained().then_some(Error::RESTRAINED),
    };
    // Only a member that vouches is sure to be waited for, and so to bring its reserve to a recovery.
    let reserve = if from.vouches && obstacle.is_none() { claim.reserve.min(store.reserve()) } else { 0 };
    let entry = nodes::lease(store, &Claim { member: from.member.id, reserve, ..claim.clone() }, obstacle)?;
    let (lease, reserved_until, ripening) = (entry.lease, entry.reserved_until, reserves::ripening(store)?);
    Ok(Reply::Leased(Leased { lease, reserved_until, ripening }))
}

fn grant(store: &impl Store, &Grant { tag, step, least, above }: &Grant, asker: Asker) -> Result<Reply> {
    state::check_gathered(store, &state::resume(store)?)?;
    let mut counter = Counter::lock(store, tag)?;
    // The member has issued values that this counter never granted, so nobody else may serve them.
    if counter.is_live() && above > counter.highest() {
        reach::check_issued(&counter, above)?;
        counter.cut(above);
    }
    let (block, _) = counter.grant(step, least, asker.server().is_nil())?;
    Ok(Reply::Block { block, steps: counter.steps(), ceiling: counter.row().offered })
}

/// A member may be about to bring back a key that the allocator has forgotten.
fn resume_for_keys(store: &impl Store) -> Result<Record> {
    let record = store.record()?;
    if record.standing == Standing::Allocator { state::resume(store) } else { Ok(record) }
}

fn missing_key(store: &impl Store, name: Name) -> Result<Error> {
    let obstacle = match store.peek_record()? {
        Some(record) if record.standing == Standing::Allocator => state::obstacle(store, &record)?,
        _ => None,
    };
    Ok(obstacle.unwrap_or_else(|| Error::UnknownKey(name.to_string())))
}
