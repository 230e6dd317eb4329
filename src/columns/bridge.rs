//! `nextval`, `currval`, `lastval` and `setval` for a database that has adopted sequences. Each gives None
//! to have PostgreSQL's own function answer: for a plain sequence, and wherever that raises the right error.
//!
//! A caller takes the lock that `nextval` takes, and only then looks whether the sequence is adopted.
//! So adopting and reverting, which exclude that lock, are atomic to it.

use super::restart::{self, Cause};
use super::sequences::{self, Sequence};
use super::{altered, dumps, generators, guards, inventory, limits, pglogical, position, presence, rights};
use crate::caller::{citus, segments, snowflakes};
use crate::logic::columns::label::{Generator, SequenceLabel};
use crate::logic::draw::pick::{Pick, Residue};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::record::Standing;
use crate::logic::time::CatalogVersion;
use crate::pg::call::Memo;
use crate::pg::local::Local;
use crate::pg::sequence::{self, Options, Right};
use crate::pg::text::literal;
use crate::pg::{cache, lock, process, report, schema, stand_ins, text, xact};
use crate::shared::findings::Finding;
use crate::shared::parts;
use foldhash::fast::FixedState;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

pub const HOOKS: stand_ins::Hooks = stand_ins::Hooks {
    functions: || presence::find().map(|(functions, _)| functions),
    // Citus looks for `nextval` itself, to evaluate it on the coordinator.
    is_left_alone: |sequence| citus::is_loaded() && sequences::label(sequence).is_none(),
    check_lastval: || {
        report::or_raise(if SENTINEL.get().is_some() && presence::is_needed() {
            Err(Error::LastvalMissed)
        } else {
            Ok(())
        })
    },
    position: |sequence| report::or_raise(position::find(sequence)),
    hides_tables: || report::or_raise(dumps::may_leave_tables_out()),
};

/// What draws, and so which right it needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Drawer {
    Call,
    /// None, since the statement's own checks cover it.
    Identity,
    /// A default that stands for an identity, where no statement vouches for it. Anyone can write such a call.
    NamedIdentity,
}

/// What this backend knows of one sequence, as of `version`.
struct Known {
    version: CatalogVersion,
    options: Options,
    /// None unless it is adopted.
    label: Option<SequenceLabel>,
    memo: OnceCell<Cell<Memo>>,
    /// When the lock was taken, the user's right checked, and `lastval` pointed here.
    checked: Cell<Option<Occasion>>,
    /// Other backends have been told of it, or have told this one.
    is_shared: Cell<bool>,
    /// It was found to be exhausted.
    is_closed: Cell<bool>,
    /// The highest value that it may give, as far as that has been looked into.
    limit: Cell<i64>,
    current: Cell<Option<i64>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Occasion {
    command: (u32, u32),
    user: u32,
    drawer: Drawer,
    plain_draws: u64,
}

static KNOWN: Local<RefCell<HashMap<u32, Rc<Known>, FixedState>>> =
    Local::new(RefCell::new(HashMap::with_hasher(FixedState::with_seed(0))));
static PLAIN_DRAWS: Local<Cell<u64>> = Local::new(Cell::new(0));
static LAST_ADOPTED: Local<Cell<u32>> = Local::new(Cell::new(0));
/// PostgreSQL's `lastval` gives this, a value of `idgen.last_draw`, if an adopted sequence was drawn on last.
static SENTINEL: Local<Cell<Option<i64>>> = Local::new(Cell::new(None));

/// `named` is the generator that a default names, for when the sequence has no label.
#[inline]
pub fn nextval(sequence: u32, drawer: Drawer, named: impl Fn() -> Option<Generator>) -> Result<Option<i64>> {
    let occasion = Occasion { command: xact::command(), user: schema::user(), drawer, plain_draws: PLAIN_DRAWS.get() };
    let known = KNOWN.borrow().get(&sequence).filter(|known| known.version == cache::version()).cloned();
    match known.as_deref().and_then(|known| Some((known, &known.label, known.checked.get()?))) {
        Some((known, Some(label), checked)) if checked == occasion && !process::is_read_only() => {
            draw(sequence, known, &label.generator)
        }
        Some((_, None, checked)) if checked.command == occasion.command && named().is_none() => Ok(plain()),
        _ => nextval_checked(sequence, occasion, named()),
    }
}

/// The caller holds the lock.
#[inline]
fn plain() -> Option<i64> {
    PLAIN_DRAWS.set(PLAIN_DRAWS.get() + 1);
    None
}

#[inline(never)]
fn nextval_checked(sequence: u32, occasion: Occasion, named: Option<Generator>) -> Result<Option<i64>> {
    let known = look_up(sequence);
    let label = known.as_ref().and_then(|known| known.label.as_ref());
    let (Some(known), Some(generator)) = (&known, label.map(|label| &label.generator).or(named.as_ref())) else {
        return Ok(first_plain(sequence, known.as_deref(), occasion));
    };
    if !may_draw(sequence, occasion.drawer) {
        return Ok(None);
    }
    // The default may name any tag.
    if let Some(tag) = generator.tag().filter(|_| label.is_none()) {
        rights::check_draw(&text::encode(tag))?;
    }
    if !known.is_closed.get() {
        close(sequence, generator, label.is_some())?;
        known.is_closed.set(true);
    }
    let Some(value) = draw(sequence, known, generator)? else { return Ok(None) };
    SENTINEL.set(presence::find().map(|(_, sentinel)| sequence::nextval(sentinel)));
    if !known.is_shared.replace(true) {
        share(sequence, known);
    }
    known.checked.set(Some(occasion));
    Ok(Some(value))
}

fn first_plain(sequence: u32, known: Option<&Known>, occasion: Occasion) -> Option<i64> {
    plain();
    let known = known?;
    // Once it is reverted and has given a value, PostgreSQL keeps the current one again.
    let value = match known.current.get() {
        Some(_) if !may_draw(sequence, occasion.drawer) => return None,
        current => current.map(|_| sequence::nextval(sequence)),
    };
    known.current.set(None);
    known.checked.set(Some(occasion));
    value
}

fn may_draw(sequence: u32, drawer: Drawer) -> bool {
    match drawer {
        _ if process::is_read_only() => false,
        Drawer::Identity => true,
        _ if sequence::has(sequence, Right::Nextval) => true,
        Drawer::NamedIdentity => sequence::column(sequence).is_some_and(|(table, _)| schema::may_write(table)),
        Drawer::Call => false,
    }
}

#[inline]
fn draw(sequence: u32, known: &Known, generator: &Generator) -> Result<Option<i64>> {
    let increment = known.options.increment.max(1);
    let value = match generator {
        Generator::Snowflake => snowflakes::next(Residue::new(0, increment)?)?,
        Generator::Segment(tag) => {
            let pick = if increment == 1 { Pick::Next } else { Pick::Run(increment as u64) };
            match known.memo.get().and_then(|memo| segments::take(memo, pick)) {
                Some(value) => value,
                None => {
                    let Some((value, memo)) = by_name(sequence, tag, pick)? else { return Ok(None) };
                    known.memo.get_or_init(|| Cell::new(memo)).set(memo);
                    known.is_shared.set(false);
                    value
                }
            }
        }
    };
    if let Some(floor) = known.label.as_ref().and_then(|label| label.floor).filter(|&floor| value <= floor) {
        generators::pass(generator, floor, generators::DAY, &sequence::name(sequence), None)?;
        return draw(sequence, known, generator);
    } else if value > known.limit.get() && !lift_limit(sequence, known, value)? {
        return Ok(None);
    }
    known.current.set(Some(value));
    LAST_ADOPTED.set(sequence);
    Ok(Some(value))
}

/// None at the end of bigint.
#[cold]
fn by_name(sequence: u32, tag: &str, pick: Pick) -> Result<Option<(i64, Memo)>> {
    let attempt = || segments::by_name(&text::encode(tag), pick);
    match attempt() {
        Err(Error::UnknownTag { .. }) if sequences::label(sequence).is_some() => {
            guards::supply_missing(&locked(sequence)?, tag, None)?;
            attempt().map(Some)
        }
        Err(Error::TagExhausted(_)) if sequences::label(sequence).is_some() => Ok(None),
        drawn => drawn.map(Some),
    }
}

/// Says whether the sequence may give this value.
#[cold]
fn lift_limit(oid: u32, known: &Known, value: i64) -> Result<bool> {
    let sequence = locked(oid)?;
    if value <= sequence.options.max {
        known.limit.set(pglogical::cover(oid, &sequence.options, value));
        return Ok(true);
    }
    if limits::may_pass_max(&sequence)? {
        known.limit.set(i64::MAX);
        return Ok(true);
    }
    // Otherwise PostgreSQL's own would give a value.
    if sequence.is_exhausted(sequence.state()) {
        return Ok(false);
    }
    Err(Error::Unsuitable { what: sequence.place(), problem: "has reached its maximum value", remedy: None })
}

/// Sees to it that the sequence cannot give the generator's values.
#[cold]
fn close(oid: u32, generator: &Generator, has_label: bool) -> Result<()> {
    let is_exhausted = sequence::read(oid)
        .zip(sequence::options(oid))
        .is_some_and(|(row, options)| row.is_called && row.last_value == options.max);
    // Citus's workers have sequences of their own, which nothing else calls.
    if is_exhausted || altered::is_reopened(oid) || !has_label && citus::is_loaded() {
        return Ok(());
    }
    let sequence = locked(oid)?;
    // A dump was restored without the preload, or a `setval` has gone past idgen in some other way.
    if has_label {
        let state = sequence.state();
        restart::raise(&sequence, generator, sequence.passed(state))?;
        sequence.exhaust_in_place(state);
        return Ok(());
    }
    let arguments = generator.tag().map_or("'snowflake'".into(), |tag| format!("'segment', {}", literal(tag)));
    let remedy = inventory::of_sequence(oid)?.first().map(|column| {
        format!("Run SELECT idgen_adopt({}, {}, {arguments});", literal(&column.table), literal(&column.name))
    });
    Err(Error::Unsuitable { what: sequence.place(), problem: "is not adopted, though a default says so", remedy })
}

fn locked(oid: u32) -> Result<Sequence> {
    Ok(Sequence::find(oid)?.expect("it is locked"))
}

/// PostgreSQL still has the value of a session that drew on the sequence before it was adopted.
pub fn currval(sequence: u32) -> Option<i64> {
    look_up(sequence)?.current.get().filter(|_| sequence::has(sequence, Right::Currval))
}

pub fn lastval() -> Result<Option<i64>> {
    if SENTINEL.get().is_none() || SENTINEL.get() != Some(schema::as_owner(sequence::lastval)?) {
        return Ok(None);
    }
    let (oid, known) = (LAST_ADOPTED.get(), look_up(LAST_ADOPTED.get()));
    let last = known.and_then(|known| known.current.get()).ok_or(Error::NoLastValue)?;
    if !sequence::has(oid, Right::Currval) {
        return Err(Error::Denied(format!("sequence {}", sequence::name(oid))));
    }
    Ok(Some(last))
}

/// False to have PostgreSQL's own answer.
pub fn setval(oid: u32, value: i64, is_called: bool) -> Result<bool> {
    let known = look_up(oid);
    let Some((known, label)) = known.as_ref().and_then(|known| Some((known, known.label.as_ref()?))) else {
        known.filter(|_| is_called).inspect(|known| known.current.set(None));
        return Ok(false);
    };
    if !sequence::has(oid, Right::Setval) || process::is_read_only() {
        return Ok(false);
    }
    let (sequence, generator, state) = (locked(oid)?, &label.generator, (value, is_called));
    if parts::attached().is_none() {
        return restart::note_floor(&sequence, label, state).map(|()| true);
    }
    // That is what 0.2.0 shows of any adopted sequence, and the source may have had a wider or a narrower one.
    let is_type_max = is_called && [i16::MAX.into(), i32::MAX.into(), i64::MAX].contains(&value);
    let is_copied = match process::is_restoring() {
        true => is_type_max || sequence.is_exhausted(state),
        false => is_type_max && sequence.is_exhausted(state) && generators::standing()? != Some(Standing::Alone),
    };
    if is_copied {
        return restart::pass_stored_keys(&sequence, generator).map(|()| true);
    } else if value < known.options.min || value > known.options.max && !limits::may_pass_max(&sequence)? {
        return Ok(false);
    }
    match process::is_restoring() {
        true => restart::restore(&sequence, generator, sequence.passed(state))?,
        false => {
            limits::check_start(&sequence, state)?;
            restart::move_to(&sequence, generator, sequence.passed(state), Cause::Setval)?
        }
    }
    sequence.exhaust_in_place(state);
    look_up(oid).filter(|_| is_called).inspect(|known| known.current.set(Some(value)));
    Ok(true)
}

/// For `DISCARD SEQUENCES`.
pub fn forget() {
    KNOWN.borrow_mut().clear();
    SENTINEL.set(None);
}

/// Takes the lock. None if it is no sequence.
fn look_up(sequence: u32) -> Option<Rc<Known>> {
    lock::share_sequence(sequence);
    let (version, before) = (cache::version(), KNOWN.borrow().get(&sequence).cloned());
    if let Some(known) = before.as_ref().filter(|known| known.version == version) {
        return Some(known.clone());
    }
    let (options, found) = (sequence::options(sequence)?, shared_finding(sequence, version));
    let (label, memo) =
        found.clone().map_or_else(|| (sequences::label(sequence), None), |(label, memo)| (Some(label), memo));
    let is_watched = found.is_none() && label.is_some() && pglogical::is_installed();
    let known = Rc::new(Known {
        version,
        options,
        label,
        memo: memo.map_or_else(OnceCell::new, |memo| Cell::new(memo).into()),
        checked: Cell::new(None),
        is_shared: Cell::new(found.is_some()),
        is_closed: Cell::new(false),
        limit: Cell::new(if is_watched { 0 } else { options.max }),
        current: Cell::new(before.and_then(|before| before.current.get())),
    });
    KNOWN.borrow_mut().insert(sequence, known.clone());
    Some(known)
}

fn shared_finding(sequence: u32, version: CatalogVersion) -> Option<(SequenceLabel, Option<Memo>)> {
    let Finding::Sequence(segment) = parts::attached()?.findings.get(sequence)? else { return None };
    let generator = Generator::of(segment.map(|(tag, _)| tag.to_string()));
    Some((SequenceLabel { generator, floor: None }, segment.map(|(_, memo)| Memo { version, ..memo })))
}

/// After a draw.
fn share(sequence: u32, known: &Known) {
    let (Some(shared), Some(SequenceLabel { generator, floor: None })) = (parts::attached(), &known.label) else {
        return;
    };
    let memo = known.memo.get().map(Cell::get).filter(|memo| memo.version == known.version);
    let segment = generator.tag().map(generators::name).zip(memo);
    if segment.is_some() == generator.tag().is_some() && !pglogical::is_installed() {
        shared.findings.put(sequence, known.version, Finding::Sequence(segment));
    }
}
