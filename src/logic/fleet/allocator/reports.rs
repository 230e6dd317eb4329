//! Takes in what members have saved, and what joining databases hand over. Nothing here lowers anything.

use super::counter::Counter;
use super::{nodes, reach, roster, state};
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::listing::{Contact, Listing};
use crate::logic::fleet::protocol::{Fact, Reply, Report, TagFact};
use crate::logic::fleet::record::Record;
use crate::logic::fleet::store::{Inserted, Store};
use crate::logic::name::{self, Name};

/// No ceiling is further above its counter: a reserve is at most 1/256 of a `bigint`, and blocks are far less.
const WIDEST_ROOM: i64 = 1 << 56;

/// What the allocator may have forgotten that a member knows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Doubt {
    /// Nothing that a skip does not cover, if all is well.
    None,
    /// It has recovered without this member, so others may have issued up to the member's ceilings.
    Late,
    /// It is collecting reports.
    Anything,
}

/// What a fact does to a counter.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Covered,
    /// Only a recovery can tell how much more was granted.
    Forgotten,
    /// The counter goes up to here, and its ceiling at least to the second.
    Raise(i64, i64),
}

/// `known` is the counter, if it is live.
fn judge(known: Option<CounterRow>, fact: TagFact, doubt: Doubt) -> Verdict {
    let reached = fact.highest.max(fact.ceiling);
    let Some(known) = known else {
        // With nothing to go by, only the ceiling is sure to be above all that was issued.
        return Verdict::Raise(if fact.is_own || doubt == Doubt::Anything { fact.highest } else { reached }, reached);
    };
    match doubt {
        // Also if it is covered, since that may be by a skip that is still owed.
        Doubt::Anything => Verdict::Raise(fact.highest, reached),
        _ if fact.is_own => Verdict::Raise(fact.highest, 0),
        Doubt::Late if reached > known.value => Verdict::Forgotten,
        Doubt::None if fact.highest > known.value => Verdict::Forgotten,
        _ => Verdict::Covered,
    }
}

pub fn report(store: &impl Store, from: &Listing, report: &Report) -> Result<Reply> {
    let (record, mut members, mut leases) = (store.record()?, Vec::new(), Vec::new());
    for fact in &report.facts {
        match fact {
            Fact::KeyName(name) if store.key(&checked(name)?)?.is_none() => return Ok(Reply::SendSecrets),
            Fact::Member(member) => members.push(member),
            Fact::Lease(entry) => leases.push(entry),
            _ => {}
        }
    }
    let doubt = match record.loss() {
        Some(_) => Doubt::Anything,
        None if report.era < record.recovered && !report.is_foreign => Doubt::Late,
        None => Doubt::None,
    };
    // The first to come over from another fleet may know less than those that follow it.
    let names_strangers = roster::put_back(store, &record, &members)? && (report.is_foreign || doubt == Doubt::Late);
    nodes::put_back(store, &record, &leases, report.is_foreign, doubt != Doubt::None)?;
    if names_strangers && doubt != Doubt::Anything || !take_in(store, &record, &report.facts, doubt)? {
        // The member sends its whole report again, to the new term.
        state::begin_recovery(store, &from.member.name)?;
    } else if report.is_last {
        store.save_contact(from.member.id, Contact { reported: Some(record.term), ..from.contact })?;
        roster::succeed(store, &record, from.member.id, report.predecessor)?;
    }
    Ok(Reply::Done(true))
}

pub fn hand_over(store: &impl Store, facts: &[Fact]) -> Result<()> {
    while let record = store.record()?
        && !take_in(store, &record, facts, if record.loss().is_some() { Doubt::Anything } else { Doubt::None })?
    {
        state::begin_recovery(store, "with a restored database")?;
    }
    Ok(())
}

/// Stops, and says false, at a fact which shows that the allocator has forgotten grants.
fn take_in(store: &impl Store, record: &Record, facts: &[Fact], doubt: Doubt) -> Result<bool> {
    for fact in facts {
        match fact {
            Fact::Key(name, key) => _ = store.insert_key(&checked(name)?, key)?,
            Fact::Tag(tag, fact) if !take_in_tag(store, record, checked(tag)?, *fact, doubt)? => return Ok(false),
            _ => {}
        }
    }
    Ok(true)
}

fn take_in_tag(store: &impl Store, record: &Record, tag: Name, fact: TagFact, doubt: Doubt) -> Result<bool> {
    let steps = fact.steps.map(|steps| Steps::new(steps.step, steps.max_step)).transpose()?;
    let (steps, fresh) = (steps.filter(|_| name::split(&tag).is_none()), CounterRow::new(0, record, store.random()));
    // Most facts are old news, and need no lock.
    let stored = store.counter(&tag)?;
    let covers = |row: CounterRow| row.value >= fact.highest.max(fact.ceiling) && row.buried >= fact.buried;
    if !fact.is_own && stored.is_some_and(|row| row.is_live(record) && covers(row)) {
        return Ok(true);
    }
    let mut is_new = stored.is_none();
    if is_new && let Some(steps) = steps {
        is_new = store.insert_tag(tag, steps, fresh)? != Inserted::Tag;
    }
    store.supply_counter(&tag, fresh)?;
    let Some(mut counter) = Counter::lock_row(store, tag, *record)? else { return Ok(true) };
    let known = Some(counter.row()).filter(|_| counter.is_live() && !is_new);
    let (past, ceiling) = match judge(known, fact, doubt) {
        Verdict::Covered if fact.buried > counter.row().buried => (0, 0),
        Verdict::Covered => return Ok(true),
        Verdict::Forgotten => return Ok(false),
        Verdict::Raise(past, ceiling) => (past, ceiling),
    };
    // A backup that has been restored can lack anything, so there a member is believed.
    if !record.loss().is_some_and(|loss| loss.is_certain) {
        reach::check_issued(&counter, past.max(ceiling.saturating_sub(WIDEST_ROOM)).max(fact.buried))?;
    }
    let is_in_use_again = counter.is_dropped() && (past > counter.highest() || ceiling > counter.row().offered);
    counter.edit(|row| {
        (row.floor, row.buried) = (row.floor.max(fact.floor.min(past)), row.buried.max(fact.buried));
        row.offered = row.offered.max(ceiling);
    });
    if fact.is_own {
        // The newcomer holds these values already, so no member may serve them from its cache.
        counter.cut(past);
    } else {
        counter.revive();
        counter.raise(past);
        counter.save();
    }
    drop(counter);
    if let Some(steps) = steps.filter(|_| is_in_use_again) {
        store.insert_tag(tag, steps, fresh)?;
        Counter::lock(store, tag)?.save_as_news();
    }
    Ok(true)
}

fn checked(text: &str) -> Result<Name> {
    let name = Name::from(text).ok().filter(|name| !name.is_empty());
    name.ok_or(Error::Length { what: "name", length: text.len(), max: name::MAX_BYTES })
}
