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
use crate::logic::error::Result;
use crate::logic::fleet::store::Catalog;
use crate::pg::{clock, process};
use crate::settings;
use crate::shared::parts::shared;

pub struct Row {
    pub relation: u32,
    pub column_name: String,
    pub generator: &'static str,
    pub tag: Option<String>,
    pub used: Option<f64>,
}

pub fn rows() -> Result<Vec<Row>> {
    let shared = shared()?;
    let is_own = route::way(shared, shared.server.mode()) == Way::Own;
    // Monitoring must not wait for an allocator that is away, so one failure ends the asking.
    let mut may_ask = !process::is_read_only() && shared.link.status().is_connected;
    let mut highest = |tag: &str| -> Result<Option<i64>> {
        if is_own {
            let (row, record) = (Postgres.counter(tag)?, record::peek()?.unwrap_or_default());
            return Ok(row.zip(Postgres.steps(tag)?).map(|(row, steps)| row.settled(steps, &record).value));
        }
        let asked =
            may_ask.then(|| generators::describe(tag).inspect_err(|_| may_ask = false).ok()).flatten().flatten();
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
        Ok(Row { relation: column.relation, column_name: column.name, generator: name, tag, used })
    };
    inventory::all()?.into_iter().map(row).collect()
}

/// None for one that never runs out, or that a standby cannot read.
fn used_of_plain(sequence: &Sequence, room: i64) -> Option<f64> {
    let options = sequence.options;
    let end = if options.increment > 0 { options.max.min(room) } else { options.min.max(-room) };
    (!options.cycles && sequence.is_readable()).then(|| fraction(sequence.passed(sequence.state()), end))
}

fn fraction(reached: i64, end: i64) -> f64 {
    (reached as f64 / end as f64).clamp(0.0, 1.0)
}
