//! Puts plain sequences back.
//!
//! Invariant: at the commit, the sequence is above all that its generator has issued. Its lock keeps
//! callers out from before the generator is read, and no other server may be drawing on that.

use super::inventory::{self, Column, Tie};
use super::sequences::{self, Sequence};
use super::stored;
use super::{adopt, defaults, generators, locking};
use crate::caller::requests;
use crate::logic::columns::label::Generator;
use crate::logic::columns::shape::Source;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::time::Millis;
use crate::pg::text::literal;
use crate::pg::{spi, utility};

/// `idgen_revert`. Returns the sequence that the column draws on now.
pub fn column(relation: u32, name: &str) -> Result<u32> {
    let (target, _) = inventory::find(relation, name)?;
    check_is_last_writer()?;
    let own = inventory::of_column(relation, name)?;
    let Some(first) = own.iter().find(|column| column.generator().is_some()) else {
        return Err(Error::Unsuitable { what: target.place(), problem: "does not draw on idgen", remedy: None });
    };
    utility::muted(|| match first.find_sequence()? {
        Some(found) => sequence(&found, None).map(|()| found.oid),
        None => direct(first, None),
    })
}

pub fn check_is_last_writer() -> Result<()> {
    match requests::submit(Request::OtherWriters)? {
        Reply::Count(others @ 1..) => Err(Error::OtherWriters(others)),
        _ => Ok(()),
    }
}

/// Every column that draws on it goes back together.
pub fn sequence(sequence: &Sequence, patience: Option<Millis>) -> Result<()> {
    sequence.check_owner()?;
    let columns = inventory::of_sequence(sequence.oid)?;
    let stored = stored::highest_readable(&columns)?;
    locking::lock(&columns, &[sequence.oid], patience, &sequence.place())?;
    // Another session may have reverted it meanwhile.
    let (sequence, columns) = (&sequence.reread()?, inventory::of_sequence(sequence.oid)?);
    let Some(generator) = adopt::generator_in_use(sequence)? else { return Ok(()) };
    let floor = sequences::label(sequence.oid).and_then(|label| label.floor);
    let own = Some(sequence.state()).filter(|&state| state.1 && !sequence.is_exhausted(state));
    let past = stored.max(floor.unwrap_or(0)).max(own.map_or(0, |(last_value, _)| last_value));
    // A parent goes first, since it takes its partitions along.
    for column in inventory::topmost(&columns).into_iter().filter(|column| column.is_partitioned) {
        defaults::restore(column, sequence)?;
    }
    let direct = inventory::direct()?;
    for column in inventory::of_sequence(sequence.oid)? {
        defaults::restore(&column, sequence)?;
        // 0.1.0 gave the sequence's owner the generator itself as its default.
        if column.tie == Tie::Owner && direct.iter().any(|other| other.is(&column) && other.is_bare()) {
            defaults::alter(&column, true, &format!("SET DEFAULT {}", defaults::call(sequence, &column.source)));
        }
    }
    sequence.set_label(None);
    resume(sequence, &generator, past)
}

/// For a column whose default is a generator itself. The others that share its tag get the same sequence.
pub fn direct(column: &Column, patience: Option<Millis>) -> Result<u32> {
    let is_plain = |column: &Column| column.tie == Tie::Default && column.is_bare() && column.room.is_some();
    let (Source::Direct(generator), true) = (&column.source, is_plain(column)) else {
        let remedy = Some("Give it another default yourself.".into());
        return Err(Error::Unsuitable {
            what: column.place(),
            problem: "does not hold plain numbers from a default of its own",
            remedy,
        });
    };
    let own = inventory::of_column(column.relation, &column.name)?;
    if let Some(found) = own.iter().find(|other| other.tie == Tie::Owner).map_or(Ok(None), Column::find_sequence)? {
        return sequence(&found, patience).map(|()| found.oid);
    }
    let shares = |other: &&Column| {
        is_plain(other) && other.source == column.source && (generator.tag().is_some() || other.is(column))
    };
    let columns: Vec<_> = inventory::direct()?.iter().filter(shares).cloned().collect();
    let stored = stored::highest_readable(&columns)?;
    locking::lock(&columns, &[], patience, &column.table)?;
    let sql = "SELECT format('%s.%I', relnamespace::regnamespace, name), relowner::regrole::text
               FROM pg_class t, generate_series(0, 1000) n, concat(left(relname, 27), '_', left($2, 27), '_seq', nullif(n, 0)) name
               WHERE t.oid = $1::oid AND NOT EXISTS (SELECT FROM pg_class WHERE relname = name::name AND relnamespace = t.relnamespace)
               ORDER BY n LIMIT 1";
    let (name, owner): (String, String) =
        spi::read(sql, &[&column.relation, &column.name], |row| (row.get(), row.get()))?.remove(0);
    // Whoever may insert could call the generator, so they may use its successor too.
    spi::command(&format!(
        "CREATE SEQUENCE {name}; ALTER SEQUENCE {name} OWNER TO {owner}; GRANT USAGE ON SEQUENCE {name} TO PUBLIC;
         ALTER SEQUENCE {name} OWNED BY {}.{}",
        column.table, column.quoted
    ));
    for column in inventory::topmost(&columns) {
        defaults::alter(
            column,
            true,
            &format!("SET DEFAULT pg_catalog.nextval({}::pg_catalog.regclass)", literal(&name)),
        );
    }
    let made = Sequence::find(spi::value("SELECT $1::regclass::oid::integer", &[&name])?)?.expect("just made");
    resume(&made, generator, stored).map(|()| made.oid)
}

fn resume(sequence: &Sequence, generator: &Generator, stored: i64) -> Result<()> {
    let last = generators::highest_issued(generator)?.max(stored);
    // Its columns may have been widened meanwhile.
    let room = generators::narrowest(&inventory::of_sequence(sequence.oid)?)?.map_or(last, |(room, _)| room);
    if room > sequence.options.max && sequence.options.limit() == i64::MAX {
        spi::command(&format!("ALTER SEQUENCE {} AS bigint", sequence.qualified));
    }
    let options = sequence.reread()?.options;
    sequence.replace(last.clamp(options.min, options.max))
}
