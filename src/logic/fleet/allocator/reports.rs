//! Takes in what members remember, and what joining databases hand over. Nothing here lowers anything.

use super::counter::{self, Counter};
use super::tags::Asker;
use super::{nodes, roster};
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::counter::{CounterRow, STALE};
use crate::logic::fleet::history::RESTORE_SKIP;
use crate::logic::fleet::protocol::{Fact, Reply, Report, TagFact};
use crate::logic::fleet::record::{Hold, Record};
use crate::logic::fleet::store::{Inserted, Store};
use crate::logic::name::{self, Name};

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// A member's memory of this fleet.
    Remembered,
    /// Its memory of the fleet that it has left.
    Foreign,
    /// The catalog of a database that is joining.
    HandedOver,
}

/// What a fact showed, from least to most alarming.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Known,
    /// A failover may well have lost it.
    Absent,
    /// More was granted than any skip allows for.
    Forgotten,
}

pub fn report(store: &impl Store, report: &Report) -> Result<Reply> {
    for fact in &report.facts {
        if let Fact::KeyName(name) = fact
            && store.key(&checked(name)?)?.is_none()
        {
            return Ok(Reply::SendSecrets);
        }
    }
    let record = store.record()?;
    let origin = if report.is_foreign { Origin::Foreign } else { Origin::Remembered };
    let members =
        report.facts.iter().filter_map(|fact| if let Fact::Member(member) = fact { Some(member) } else { None });
    let leases = report.facts.iter().filter_map(|fact| if let Fact::Lease(entry) = fact { Some(entry) } else { None });
    let lacked_member = roster::put_back(store, &members.collect::<Vec<_>>())?;
    let lacked_lease = nodes::put_back(store, &leases.collect::<Vec<_>>(), &record, report.is_foreign)?;
    // Within one term the allocator loses nothing, so there even an absence shows a restore.
    let tolerated = if report.last_reported == record.term { Finding::Known } else { Finding::Absent };
    let mut has_forgotten = false;
    // The hold comes before the repair, so that a page that fails halfway cannot hide the sign.
    let mut judge = |finding: Finding| {
        if finding > tolerated && record.hold.is_none() && !std::mem::replace(&mut has_forgotten, true) {
            store.log(&format!("member {} remembers grants that this allocator has forgotten", report.name));
            store.change_record(|record| record.branch(Some(Hold::default()), store.random() as _))?;
        }
        Ok(())
    };
    judge(match (lacked_member, lacked_lease) {
        // The first to come over from another fleet may know less than those that follow it.
        (true, _) if report.is_foreign => Finding::Forgotten,
        (false, false) => Finding::Known,
        _ => Finding::Absent,
    })?;
    take_in(store, &report.facts, origin, &record, &mut judge)?;
    roster::register(store, report, (report.is_last && report.term == record.term).then_some(store.peer().start))?;
    Ok(Reply::Done(true))
}

pub fn hand_over(store: &impl Store, facts: &[Fact]) -> Result<()> {
    take_in(store, facts, Origin::HandedOver, &store.record()?, &mut |_| Ok(()))
}

fn take_in(
    store: &impl Store,
    facts: &[Fact],
    origin: Origin,
    record: &Record,
    judge: &mut impl FnMut(Finding) -> Result<()>,
) -> Result<()> {
    for fact in facts {
        match fact {
            Fact::Key(name, key) if store.key(&checked(name)?)?.is_none() => {
                judge(Finding::Absent)?;
                store.insert_key(name, key)?;
            }
            Fact::Tag(tag, fact) => take_in_tag(store, checked(tag)?, *fact, origin, record, judge)?,
            _ => {}
        }
    }
    Ok(())
}

fn take_in_tag(
    store: &impl Store,
    tag: Name,
    fact: TagFact,
    origin: Origin,
    record: &Record,
    judge: &mut impl FnMut(Finding) -> Result<()>,
) -> Result<()> {
    let known = store.counter(&tag)?;
    let steps = fact.steps.map(|steps| Steps::new(steps.step, steps.max_step)).transpose()?;
    // The skip that ends a recovery is counted in the backup's blocks, which may have been smaller.
    let has_grown = match steps.filter(|_| record.hold.is_some() && origin == Origin::Remembered) {
        Some(steps) => counter::steps(store, &tag)?.is_some_and(|known| known.max_step < steps.max_step),
        None => false,
    };
    let is_covered = known.is_some_and(|row| row.is_live(record) && row.value >= fact.highest);
    if origin == Origin::Remembered && is_covered && !has_grown {
        return Ok(());
    }
    // A member's memory lags by a moment. A recovery ends with a skip for that; otherwise it is made here.
    let skipped = fact.highest.saturating_add(i64::from(RESTORE_SKIP) * steps.unwrap_or_default().max_step);
    let past =
        if origin == Origin::HandedOver || record.hold.is_some() && !has_grown { fact.highest } else { skipped }.max(0);
    let row = CounterRow { floor: fact.floor.clamp(0, past), ..CounterRow::new(past, record, store.random() as _) };
    let steps = steps.filter(|_| name::split(&tag).is_none());
    if known.is_none() {
        judge(Finding::Absent)?;
        if name::split(&tag).is_some() {
            store.supply_counter(&tag, row)?;
        }
        let is_new = steps.map(|steps| store.insert_tag(tag, steps, row)).transpose()? == Some(Inserted::TagAndCounter);
        if is_new {
            return Ok(());
        }
        store.supply_counter(&tag, CounterRow { value: 0, tenure: STALE, ..row })?;
    }
    let Some(mut counter) = Counter::lock_row(store, tag, *record)? else { return Ok(()) };
    let (is_behind, is_dropped) = (counter.highest() < fact.highest, counter.is_dropped());
    Asker::Member.check_move(&counter, fact.highest)?;
    counter.edit(|known| known.floor = known.floor.max(row.floor));
    if origin == Origin::Remembered {
        match (counter.is_live(), is_behind) {
            _ if has_grown => counter.raise(past),
            (true, false) => return Ok(()),
            (true, true) => {
                judge(Finding::Forgotten)?;
                counter.raise(fact.highest);
            }
            (false, _) => counter.raise(past),
        }
        counter.revive();
        counter.save();
    } else {
        // The newcomer holds these values already, so no member may serve them from its cache.
        counter.cut(past);
    }
    drop(counter);
    if let Some(steps) = steps.filter(|_| is_dropped && is_behind) {
        store.insert_tag(tag, steps, row)?;
    }
    Ok(())
}

fn checked(text: &str) -> Result<Name> {
    Name::from(text).ok().filter(|name| !name.is_empty()).ok_or(Error::Length {
        what: "name",
        length: text.len(),
        max: name::MAX_BYTES,
    })
}
