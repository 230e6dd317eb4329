//! Raises every generator above the keys in the columns that draw on it.

use super::generators::{self, DAY};
use super::guards;
use super::inventory::{self, Column};
use super::stored::{self, Unreadable};
use crate::logic::columns::label::Generator;
use crate::logic::columns::shape::Source;
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::pg::report;
use std::collections::BTreeMap;

pub struct Raised {
    pub relation: u32,
    pub column_name: String,
    pub generator: Generator,
    pub highest_key: Option<i64>,
}

pub fn run() -> Result<Vec<Raised>> {
    // Snowflakes come last, since only they can refuse late.
    let (mut by_generator, mut raised) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for column in inventory::all()? {
        column
            .generator()
            .into_iter()
            .for_each(|generator| by_generator.entry(generator).or_default().push(column.clone()));
    }
    for (generator, columns) in by_generator {
        let (among, mut keys, mut is_whole) = (generators::among(&generator, DAY)?, Vec::new(), true);
        for column in &columns {
            match stored::highest(column, among)? {
                Ok(key) => keys.push((column, key)),
                Err(Unreadable) => {
                    warn(column);
                    is_whole = false;
                }
            }
        }
        let mut is_new = false;
        if let Some(tag) = generator.tag() {
            keys.iter().try_for_each(|&(column, key)| stored::check_plausible(key.unwrap_or(0), column, tag))?;
            // Part of the keys would bring it to life too low.
            if !is_whole && generators::describe(tag)?.is_none_or(|tag| tag.is_stale) {
                continue;
            }
            is_new = guards::create_tag(generators::name(tag), None, Steps::default(), true)?;
            generators::fit(tag, generators::narrowest(&columns)?.map_or(i64::MAX, |(room, _)| room), 1)?;
        }
        for (column, highest_key) in keys {
            let sequence = column.find_sequence()?;
            let past = highest_key.map_or(0, |key| sequence.map_or(key, |sequence| sequence.after(key)));
            let has_moved = match generator.tag() {
                Some(tag) => generators::advance(tag, past, true)?,
                None => generators::pass(&generator, past, DAY, &column.place(), None)?,
            };
            if has_moved || is_new {
                raised.push(Raised {
                    relation: column.relation,
                    column_name: column.name.clone(),
                    generator: generator.clone(),
                    highest_key,
                });
            }
        }
    }
    Ok(raised)
}

fn warn(column: &Column) {
    let remedy = match column.source {
        Source::Scopes(_) => "Find the highest of each scope yourself, and pass it to idgen.scope_advance().",
        _ => "Find the highest yourself, and pass it to segment_advance() or idgen.snowflake_advance().",
    };
    let problem = "is left out, since its keys do not say which numbers were drawn for them";
    report::warn(Error::Unsuitable { what: column.place(), problem, remedy: Some(remedy.into()) });
}
