//! Puts plain sequences back.
//!
//! Invariant: at the commit, the sequence is above all that its generator has issued. Its lock keeps
//! callers out from before the generator is read, and no other server may be drawing on that.

use super::inventory::{self, Column, Tie};
use super::sequences::{self, Sequence};
use super::stored;
use super::{adopt, defaults, generators, locking, position, restart};
use crate::caller::requests;
use crate::logic::columns::label::Generator;
use crate::logic::columns::shape::Source;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{Reply, Request};
use crate::logic::time::Millis;
use crate::pg::lock::Mode;
use crate::pg::text::literal;
use crate::pg::{schema, spi, utility};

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
    locking::lock(&columns, locking::mode(&columns, None)?, &[sequence.oid], patience, &sequence.place())?;
    // Another session may have reverted it meanwhile.
    let sequence = &sequence.reread()?;
    let Some(generator) = adopt::generator_in_use(sequence, &inventory::of_sequence(sequence.oid)?)? else {
        return Ok(());
    };
    let floor = sequences::label(sequence.oid).and_then(|label| label.floor);
    let own = Some(sequence.state()).filter(|&state| state.1 && !sequence.is_exhausted(state));
    let past = stored.max(floor.unwrap_or(0)).max(own.map_or(0, |(last_value, _)| last_value));
    // Where nothing else has had a block, it goes on from its last value.
    let exact = if restart::is_only_user(sequence, &generator)? { position::find(sequence.oid)? } else { None };
    defaults::settle(sequence, None)?;
    let direct = inventory::direct()?;
    for column in inventory::of_sequence(sequence.oid)? {
        // 0.1.0 gave the sequence's owner the generator itself as its default.
        if column.tie == Tie::Owner && direct.iter().any(|other| other.is(&column) && other.is_bare()) {
            defaults::alter(&column, true, &format!("SET DEFAULT {}", defaults::call(sequence, &column.source)));
        }
    }
    sequence.set_label(None);
    resume(sequence, exact.map_or_else(|| above(&generator, past), Ok)?)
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
    locking::lock(&columns, Mode::Everyone, &[], patience, &column.table)?;
    let sql = "SELECT format('%s.%I', relnamespace::regnamespace, name), relowner::regrole::text
               FROM pg_class t, generate_series(0, 1000) n, concat(left(relname, 27), '_', left($2, 27), '_seq', nullif(n, 0)) name
               WHERE t.oid = $1::oid AND NOT EXISTS (SELECT FROM pg_class WHERE relname = name::name AND relnamespace = t.relnamespace)
               ORDER BY n LIMIT 1";
    let (name, owner): (String, String) =
        spi::read(sql, &[&column.relation, &column.name], |row| (row.get(), row.get()))?.remove(0);
    // The owner may lack the right to create it. Whoever may insert could call the generator, so they may use its successor too.
    let made = format!(
        "CREATE SEQUENCE {name}; ALTER SEQUENCE {name} OWNER TO {owner}; GRANT USAGE ON SEQUENCE {name} TO PUBLIC;
         ALTER SEQUENCE {name} OWNED BY {}.{}",
        column.table, column.quoted
    );
    spi::command(schema::user(), &made);
    for column in inventory::topmost(&columns) {
        defaults::alter(
            column,
            true,
            &format!("SET DEFAULT pg_catalog.nextval({}::pg_catalog.regclass)", literal(&name)),
        );
    }
    let made = Sequence::find(spi::value("SELECT $1::regclass::oid::integer", &[&name])?)?.expect("just made");
    resume(&made, above(generator, stored)?).map(|()| made.oid)
}

fn above(generator: &Generator, stored: i64) -> Result<(i64, bool)> {
    Ok((generators::highest_issued(generator)?.max(stored), true))
}

fn resume(sequence: &Sequence, (last, is_called): (i64, bool)) -> Result<()> {
    // Its columns may have been widened meanwhile.
    if last > sequence.options.max && sequence.options.limit() == i64::MAX {
        sequence.alter("AS bigint");
    }
    let options = sequence.reread()?.options;
    sequence.replace((last.clamp(options.min, options.max), is_called));
    Ok(())
}
