//! `nextval`, `currval`, `lastval` and `setval` for a database that has adopted sequences. Each acts
//! as PostgreSQL's own does for a sequence that is not adopted.
//!
//! A caller takes the lock that `nextval` takes, and only then looks whether the sequence is adopted.
//! So adopting and reverting, which exclude that lock, are atomic to it.

use super::sequences::{self, Sequence};
use super::{generators, guards, inventory, restart};
use crate::allocator::store::Postgres;
use crate::caller::{citus, segments, snowflakes};
use crate::logic::columns::label::{Generator, SequenceLabel};
use crate::logic::draw::block::Steps;
use crate::logic::draw::pick::{Pick, Residue};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::tags;
use crate::logic::fleet::record::Standing;
use crate::logic::time::{CatalogVersion, Millis};
use crate::pg::call::Memo;
use crate::pg::local::Local;
use crate::pg::sequence::{self, Options, Right};
use crate::pg::text::literal;
use crate::pg::{cache, database, label, lock, planner, process, schema, text, xact};
use crate::shared::parts::{self, shared};
use foldhash::fast::FixedState;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

/// How long a first adoption waits for statements that were planned without the stand-ins.
const OLD_PLANS: Millis = 1000;

pub const HOOKS: planner::Hooks = planner::Hooks {
    is_needed,
    // Citus looks for `nextval` itself, to evaluate it on the coordinator.
    is_left_alone: |sequence| citus::is_loaded() && sequences::label(sequence).is_none(),
};

/// What this backend knows of one sequence, as of `version`.
struct Known {
    version: CatalogVersion,
    options: Options,
    /// None unless it is adopted.
    label: Option<SequenceLabel>,
    memo: OnceCell<Cell<Memo>>,
    /// When the lock was taken, the user's right checked, and `lastval` pointed here.
    checked: Cell<Option<Occasion>>,
    /// It has no label, and was found to be exhausted all the same.
    is_closed: Cell<bool>,
    current: Cell<Option<i64>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Occasion {
    command: (u32, u32),
    /// None for an identity, which needs no right.
    user: Option<u32>,
    plain_draws: u64,
}

static KNOWN: Local<RefCell<HashMap<u32, Rc<Known>, FixedState>>> =
    Local::new(RefCell::new(HashMap::with_hasher(FixedState::with_seed(0))));
static PLAIN_DRAWS: Local<Cell<u64>> = Local::new(Cell::new(0));
static LAST_ADOPTED: Local<Cell<u32>> = Local::new(Cell::new(0));
/// PostgreSQL's `lastval` gives this, a value of `idgen.last_draw`, if an adopted sequence was drawn on last.
static SENTINEL: Local<Cell<Option<i64>>> = Local::new(Cell::new(None));

#[inline]
pub fn is_needed() -> bool {
    static FOUND: Local<Cell<(CatalogVersion, bool)>> = Local::new(Cell::new((CatalogVersion(0), false)));
    let version = cache::version();
    if FOUND.get().0 != version {
        let is_adopting = || parts::attached().is_some_and(|shared| shared.server.is_adopting(database::current()));
        FOUND.set((version, is_installed() && (is_adopting() || label::any())));
    }
    FOUND.get().1
}

/// Without the extension, a schema of that name could be anyone's. `pg_upgrade` must see plain sequences.
pub fn is_installed() -> bool {
    schema::relation(schema::IDGEN, c"last_draw").is_some()
        && schema::extension().is_some()
        && !process::is_binary_upgrade()
}

/// A statement that calls PostgreSQL's own `nextval` would fail once the sequence is exhausted, so
/// every backend has to plan with the stand-ins before the first label is even committed.
pub fn expect_adoption() -> Result<()> {
    if shared()?.server.note_adopting(database::current()) {
        cache::invalidate_plans_now();
        lock::outlast_transactions(OLD_PLANS);
    }
    Ok(())
}

/// `named` is the generator that a default names, for when the sequence has no label.
#[inline]
pub fn nextval(sequence: u32, needs_right: bool, named: impl Fn() -> Option<Generator>) -> Result<i64> {
    let occasion =
        Occasion { command: xact::command(), user: needs_right.then(schema::user), plain_draws: PLAIN_DRAWS.get() };
    let known = KNOWN.borrow().get(&sequence).filter(|known| known.version == cache::version()).cloned();
    match known.as_deref().and_then(|known| Some((known, &known.label, known.checked.get()?))) {
        Some((known, Some(label), checked)) if checked == occasion && !process::is_read_only() => {
            draw(sequence, known, &label.generator)
        }
        Some((_, None, checked)) if checked.command == occasion.command && named().is_none() => Ok(plain(sequence)),
        _ => nextval_checked(sequence, occasion, named()),
    }
}

/// The caller holds the lock.
#[inline]
fn plain(sequence: u32) -> i64 {
    PLAIN_DRAWS.set(PLAIN_DRAWS.get() + 1);
    sequence::nextval(sequence)
}

#[inline(never)]
fn nextval_checked(sequence: u32, occasion: Occasion, named: Option<Generator>) -> Result<i64> {
    let known = look_up(sequence);
    let label = known.as_ref().and_then(|known| known.label.as_ref());
    let (Some(known), Some(generator)) = (&known, label.map(|label| &label.generator).or(named.as_ref())) else {
        known.inspect(|known| known.checked.set(Some(occasion)));
        return Ok(plain(sequence));
    };
    if occasion.user.is_some() {
        sequence::require(sequence, Right::Nextval);
    }
    process::require_writable(c"nextval()");
    // Citus's workers have sequences of their own, which nothing else calls.
    if label.is_none() && !known.is_closed.get() && !citus::is_loaded() {
        check_closed(sequence, generator)?;
        known.is_closed.set(true);
    }
    let value = draw(sequence, known, generator)?;
    SENTINEL.set(schema::relation(schema::IDGEN, c"last_draw").map(|sentinel| sequence::nextval(sentinel.to_u32())));
    known.checked.set(Some(occasion));
    Ok(value)
}

#[inline]
fn draw(sequence: u32, known: &Known, generator: &Generator) -> Result<i64> {
    let increment = known.options.increment.max(1);
    let value = match generator {
        Generator::Snowflake => snowflakes::next(Residue::new(0, increment)?)?,
        Generator::Segment(tag) => {
            let pick = if increment == 1 { Pick::Next } else { Pick::Run(increment as u64) };
            match known.memo.get().and_then(|memo| segments::take(memo, pick)) {
                Some(value) => value,
                None => {
                    let (value, memo) = with_tag(generator, || segments::by_name(&text::encode(tag), pick))?;
                    known.memo.get_or_init(|| Cell::new(memo)).set(memo);
                    value
                }
            }
        }
    };
    if let Some(floor) = known.label.as_ref().and_then(|label| label.floor).filter(|&floor| value <= floor) {
        generators::pass(generator, floor, generators::DAY, &sequence::name(sequence), None)?;
        return draw(sequence, known, generator);
    } else if value > known.options.limit() {
        return Err(Error::SequenceExhausted { sequence: sequence::name(sequence), max: known.options.max });
    }
    known.current.set(Some(value));
    LAST_ADOPTED.set(sequence);
    Ok(value)
}

/// A default may name a generator only if its sequence cannot give the same values.
#[cold]
fn check_closed(oid: u32, generator: &Generator) -> Result<()> {
    let sequence = Sequence::find(oid)?.expect("it is locked");
    if sequence.is_exhausted(sequence.state()) {
        return Ok(());
    }
    let arguments = generator.tag().map_or("'snowflake'".into(), |tag| format!("'segment', {}", literal(tag)));
    let remedy = inventory::of_sequence(oid)?.first().map(|column| {
        format!("Run SELECT idgen_adopt({}, {}, {arguments});", literal(&column.table), literal(&column.name))
    });
    Err(Error::Unsuitable { what: sequence.place(), problem: "is not adopted, though a default says so", remedy })
}

/// A dump of the schema alone, or of some tables, brings the label without the tag. The tag is
/// then made as it would be by hand, above the stored keys.
#[cold]
pub fn with_tag<R>(generator: &Generator, attempt: impl Fn() -> Result<R>) -> Result<R> {
    let (result, tag) = (attempt(), generator.tag().unwrap_or_default());
    if !matches!(result, Err(Error::UnknownTag { .. })) || sequences::of_tag(tag)?.is_empty() {
        return result;
    }
    if generators::standing()?.is_some_and(|standing| standing != Standing::Joined) {
        tags::keep_counter(&Postgres, generators::name(tag))?;
    }
    guards::supply_tag(tag, Steps::default())?;
    attempt()
}

pub fn currval(sequence: u32) -> Result<i64> {
    let Some(known) = look_up(sequence) else { return Ok(sequence::currval(sequence)) };
    if let Some(current) = known.current.get() {
        sequence::require(sequence, Right::Currval);
        return Ok(current);
    }
    // The session may have drawn on it before it was adopted. Exhausting it does not count.
    Some(sequence::currval(sequence))
        .filter(|&current| known.label.is_none() || current != known.options.max)
        .ok_or_else(|| Error::NotDrawn(sequence::name(sequence)))
}

pub fn lastval() -> Result<i64> {
    let last = sequence::lastval();
    if SENTINEL.get() == Some(last) { currval(LAST_ADOPTED.get()) } else { Ok(last) }
}

pub fn setval(oid: u32, value: i64, is_called: bool) -> Result<i64> {
    let known = look_up(oid);
    let Some((known, label)) = known.as_ref().and_then(|known| Some((known, known.label.as_ref()?))) else {
        known.inspect(|known| known.current.set(None));
        return Ok(sequence::setval(oid, value, is_called));
    };
    sequence::require(oid, Right::Setval);
    process::require_writable(c"setval()");
    let (sequence, Options { min, max, .. }) = (Sequence::find(oid)?.expect("it is locked"), known.options);
    // The dump's source may have a wider or a narrower sequence than this one.
    let is_type_max = [i16::MAX.into(), i32::MAX.into(), i64::MAX].contains(&value);
    if sequence.is_exhausted((value, is_called)) || is_called && is_type_max && process::is_restoring() {
        return restart::pass_stored_keys(&sequence, &label.generator).map(|()| value);
    } else if !(min..=known.options.limit()).contains(&value) {
        return Err(Error::OutOfBounds { value, sequence: sequence::name(oid), min, max });
    }
    with_tag(&label.generator, || restart::move_to(&sequence, &label.generator, sequence.passed((value, is_called))))?;
    look_up(oid).filter(|_| is_called).inspect(|known| known.current.set(Some(value)));
    Ok(value)
}

/// For `DISCARD SEQUENCES`.
pub fn forget() {
    KNOWN.borrow_mut().clear();
}

/// Takes the lock. None if it is no sequence.
fn look_up(sequence: u32) -> Option<Rc<Known>> {
    lock::share_sequence(sequence);
    let (version, before) = (cache::version(), KNOWN.borrow().get(&sequence).cloned());
    if let Some(known) = before.as_ref().filter(|known| known.version == version) {
        return Some(known.clone());
    }
    let (options, label) = (sequence::options(sequence)?, sequences::label(sequence));
    // Once it is reverted, PostgreSQL keeps the current value again.
    let current =
        before.filter(|before| before.label.is_some() == label.is_some()).and_then(|before| before.current.get());
    let (memo, checked, is_closed) = Default::default();
    let known = Rc::new(Known { version, options, label, memo, checked, is_closed, current: Cell::new(current) });
    KNOWN.borrow_mut().insert(sequence, known.clone());
    Some(known)
}
