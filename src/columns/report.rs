//! The source of the view `idgen.columns`.

use super::inventory::{self, Column};
use super::sequences::Sequence;
use super::{generators, stored};
use crate::allocator::record;
use crate::allocator::store::Postgres;
use crate::caller::route::{self, Way};
use crate::logic::codes::layout::TICKS;
use crate::logic::columns::label::Generator;
use crate::logic::columns::shape::Source;
use crate::logic::draw::slot::SlotKey;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::store::Catalog;
use crate::pg::local::Local;
use crate::pg::{self, clock, process, schema, xact};
use crate::settings;
use crate::shared::parts::shared;
use std::cell::Cell;

pub struct Row {
    pub column_name: String,
    pub generator: &'static str,
    pub tag: Option<String>,
    pub used: Option<f64>,
}

/// Those of one table.
pub fn rows(table: u32) -> Result<Vec<Row>> {
    /// The statement in which the allocator has failed to answer.
    static FAILED_IN: Local<Cell<Option<(u32, u32)>>> = Local::new(Cell::new(None));
    if !schema::may_read(c"columns") {
        return Err(Error::Denied("view idgen.columns".into()));
    }
    let shared = shared()?;
    let is_own = route::way(shared, shared.server.mode()) == Way::Own;
    // Monitoring must not wait for an allocator that is away, so one failure ends the asking.
    let may_ask =
        || process::may_write() && shared.link.status().is_connected && FAILED_IN.get() != Some(xact::command());
    let highest = |tag: &str| -> Result<Option<i64>> {
        if is_own {
            let (row, record) = (Postgres.counter(tag)?, record::peek()?.unwrap_or_default());
            return Ok(row.zip(Postgres.steps(tag)?).map(|(row, steps)| row.settled(steps, &record).value));
        }
        let asked = may_ask()
            .then(|| generators::describe(tag).inspect_err(|_| FAILED_IN.set(Some(xact::command()))).ok())
            .flatten()
            .flatten();
        let cached = || {
            shared.tags.with_key(&SlotKey::at_allocator(generators::name(tag)), |buffer| buffer.statistics().highest)
        };
        Ok(asked.map(|tag| tag.highest).or_else(cached))
    };
    let row = |column: Column| {
        let (generator, sequence) = (column.generator(), column.find_sequence()?);
        let room = column.narrowest()?.min(stored::code_room(&column).unwrap_or(i64::MAX));
        let (name, used) = match (&generator, sequence) {
            (Some(Generator::Snowflake), _) => {
                ("snowflake", Some(fraction(clock::wall() - settings::layout()?.epoch, TICKS)))
            }
            (Some(_), _) if matches!(column.source, Source::Scopes(_)) => ("segment", None),
            (Some(Generator::Segment(tag)), sequence) => {
                let room = sequence.map_or(room, |sequence| room.min(sequence.options.limit()));
                ("segment", highest(tag)?.map(|highest| fraction(highest, room)))
            }
            (None, sequence) => ("sequence", sequence.and_then(|sequence| used_of_plain(&sequence, room))),
        };
        let tag = generator.as_ref().and_then(Generator::tag).map(String::from);
        Ok(Row { column_name: column.name, generator: name, tag, used })
    };
    inventory::within(table)?.into_iter().map(row).collect()
}

/// None for one that never runs out, or that a standby cannot read.
fn used_of_plain(sequence: &Sequence, room: i64) -> Option<f64> {
    let options = sequence.options;
    let end = if options.increment > 0 { options.max.min(room) } else { options.min.max(-room) };
    let row = pg::sequence::read(sequence.oid).filter(|_| !options.cycles)?;
    Some(fraction(sequence.passed((row.last_value, row.is_called)), end))
}

fn fraction(reached: i64, end: i64) -> f64 {
    (reached as f64 / end as f64).clamp(0.0, 1.0)
}
