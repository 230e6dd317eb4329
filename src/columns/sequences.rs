//! What an adopted sequence is.
//!
//! Invariant: a sequence with idgen's label is exhausted at every commit. So a call that is not
//! redirected to its generator raises an error, and never gives a value that the generator may give too.

use crate::caller::visit;
use crate::logic::columns::label::{self, SequenceLabel};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::to_json;
use crate::pg::label::Object;
use crate::pg::sequence::Options;
use crate::pg::{self, lock, schema, spi};

pub struct Sequence {
    pub oid: u32,
    /// Qualified and quoted.
    pub qualified: String,
    pub schema: u32,
    /// The tag that adopting its schema gives it.
    pub derived_tag: String,
    pub options: Options,
    is_unlogged: bool,
}

impl Sequence {
    /// None if there is no such sequence.
    pub fn find(oid: u32) -> Result<Option<Sequence>> {
        let Some(options) = pg::sequence::options(oid) else { return Ok(None) };
        let sql = "SELECT c.oid::regclass::text, relnamespace::integer, (SELECT nspname::text FROM pg_namespace WHERE oid = relnamespace),
                          relname::text, relpersistence = 'u'
                   FROM pg_class c WHERE c.oid = $1::oid";
        let from_row = |row: &mut spi::Row| {
            let (qualified, schema) = (row.get(), row.get());
            let derived_tag = label::derive_tag(&row.get::<String>(), &row.get::<String>());
            Sequence { oid, qualified, schema, derived_tag, options, is_unlogged: row.get() }
        };
        Ok(spi::read(sql, &[&oid], from_row)?.pop())
    }

    /// For after waiting for its lock.
    pub fn reread(&self) -> Result<Sequence> {
        Sequence::find(self.oid)?.ok_or_else(|| Error::MissingObject(self.place()))
    }

    pub fn place(&self) -> String {
        format!("sequence {}", self.qualified)
    }

    pub fn check_owner(&self) -> Result<()> {
        if schema::is_owner(self.oid) { Ok(()) } else { Err(Error::NotOwner(self.place())) }
    }

    pub fn check_suitable(&self) -> Result<()> {
        let unsuitable = |problem, remedy| Err(Error::Unsuitable { what: self.place(), problem, remedy });
        match self.options {
            Options { increment: ..0, .. } | Options { max: ..=0, .. } => {
                unsuitable("does not count upward from 1, as every generator does", None)
            }
            Options { cycles: true, .. } => unsuitable(
                "cycles, and no generator repeats a value",
                Some(format!("Run ALTER SEQUENCE {} NO CYCLE;", self.qualified)),
            ),
            _ => Ok(()),
        }
    }

    pub fn is_readable(&self) -> bool {
        !self.is_unlogged || !pg::recovery::in_progress()
    }

    /// Its `last_value` and `is_called`.
    pub fn state(&self) -> (i64, bool) {
        let mut state = (self.options.start, false);
        spi::scan(self.oid, &format!("SELECT last_value, is_called FROM {}", self.qualified), |row| {
            state = (row.get(), row.get())
        });
        state
    }

    /// The highest value that may not come next.
    pub fn passed(&self, (last_value, is_called): (i64, bool)) -> i64 {
        if is_called { self.after(last_value) } else { last_value.saturating_sub(1) }
    }

    /// Clients that pool IDs take the values up to the next one as theirs.
    pub fn after(&self, value: i64) -> i64 {
        value.saturating_add(self.options.increment - 1)
    }

    pub fn is_exhausted(&self, state: (i64, bool)) -> bool {
        state == (self.options.max, true)
    }

    pub fn exhaust(&self) -> Result<()> {
        // A crash would start an unlogged one again.
        if self.is_unlogged {
            spi::command(&format!("ALTER SEQUENCE {} SET LOGGED", self.qualified));
        }
        self.replace(self.options.max)
    }

    /// Makes `last_value` the last that it has issued, until a rollback.
    pub fn replace(&self, last_value: i64) -> Result<()> {
        lock::take(self.oid, lock::Mode::Writers);
        pg::sequence::replace(self.oid, last_value)
    }

    pub fn set_label(&self, label: Option<&SequenceLabel>) {
        pg::label::set(Object::Relation(self.oid), label.map(to_json).as_deref());
        visit::request_survey();
    }
}

/// None unless the sequence is adopted.
pub fn label(sequence: u32) -> Option<SequenceLabel> {
    label::parse(&pg::label::get(Object::Relation(sequence))?).ok()
}

/// The adopted ones that draw on a tag.
pub fn of_tag(tag: &str) -> Result<Vec<u32>> {
    let sql = "SELECT objoid::integer FROM pg_seclabel
               WHERE provider = 'idgen' AND classoid = 'pg_class'::regclass AND strpos(label, $1) > 0";
    let mut found = if pg::label::any() { spi::read(sql, &[&to_json(&tag)], spi::Row::get)? } else { Vec::new() };
    found.retain(|&sequence| label(sequence).is_some_and(|label| label.generator.tag() == Some(tag)));
    Ok(found)
}

/// Those of the application: the permanent ones that no extension has made.
pub fn all() -> Result<Vec<u32>> {
    let sql = "SELECT c.oid::integer FROM pg_class c WHERE relkind = 'S' AND relpersistence <> 't' AND relnamespace <> 'idgen'::regnamespace
                 AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e') OFFSET 0)
               ORDER BY c.oid::regclass::text";
    spi::read(sql, &[], spi::Row::get)
}
