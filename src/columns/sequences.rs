//! What an adopted sequence is.
//!
//! Invariant: a sequence with idgen's label is exhausted at every commit. So a call that is not
//! redirected to its generator raises an error, and never gives a value that the generator may give too.
//! Only a `setval` that goes past idgen opens it, and `bridge` closes it again before it next draws.

use super::pglogical;
use crate::caller::visit;
use crate::logic::columns::label::{self, SequenceLabel};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::to_json;
use crate::pg::label::Object;
use crate::pg::sequence::{Options, Row};
use crate::pg::{self, lock, schema, spi};

pub struct Sequence {
    pub oid: u32,
    /// Qualified and quoted.
    pub qualified: String,
    pub schema: u32,
    /// The tag that adopting its schema gives it.
    pub derived_tag: String,
    pub options: Options,
}

impl Sequence {
    /// None if there is no such sequence.
    pub fn find(oid: u32) -> Result<Option<Sequence>> {
        let Some(options) = pg::sequence::options(oid) else { return Ok(None) };
        let Some((schema, schema_name, qualified)) = schema::place(oid) else { return Ok(None) };
        let derived_tag = label::derive_tag(&schema_name, &pg::sequence::name(oid));
        Ok(Some(Sequence { oid, qualified, schema, derived_tag, options }))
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

    /// Its `last_value` and `is_called`, as they are stored.
    pub fn state(&self) -> (i64, bool) {
        pg::sequence::read(self.oid).map_or((self.options.start, false), |row| (row.last_value, row.is_called))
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

    /// Until a rollback. `state` is the position that it is to show.
    pub fn exhaust(&self, state: (i64, bool)) {
        lock::take(self.oid, lock::Mode::Writers);
        pg::sequence::renew(self.oid);
        self.exhaust_in_place(state);
        pg::sequence::write_for_crash(self.oid, exhausted(&self.options, (0, true)));
    }

    /// No rollback undoes this.
    pub fn exhaust_in_place(&self, state: (i64, bool)) {
        let row = exhausted(&self.options, state);
        if pg::sequence::read(self.oid) != Some(row) {
            pg::sequence::write(self.oid, row);
        }
        pglogical::show(self.oid, &self.options, state.0);
    }

    /// Gives it this state, until a rollback.
    pub fn replace(&self, (last_value, is_called): (i64, bool)) {
        lock::take(self.oid, lock::Mode::Writers);
        pg::sequence::renew(self.oid);
        pg::sequence::write(self.oid, Row { last_value, log_cnt: 0, is_called });
    }

    /// As its owner.
    pub fn alter(&self, action: &str) {
        spi::command(
            schema::owner(self.oid).expect("it is locked"),
            &format!("ALTER SEQUENCE {} {action}", self.qualified),
        );
    }

    pub fn set_label(&self, label: Option<&SequenceLabel>) {
        pg::label::set(Object::Relation(self.oid), label.map(to_json).as_deref());
        visit::request_survey();
    }
}

/// A counter cannot tell `setval(s, 5, false)` from `setval(s, 4)`, so `log_cnt` keeps the value that was not called.
fn exhausted(options: &Options, (last_value, is_called): (i64, bool)) -> Row {
    Row { last_value: options.max, log_cnt: if is_called { 0 } else { last_value }, is_called: true }
}

/// None unless the sequence is adopted.
pub fn label(sequence: u32) -> Option<SequenceLabel> {
    label::parse(&pg::label::get(Object::Relation(sequence))?).ok()
}

pub fn adopted() -> Vec<u32> {
    pg::label::relations_with("").into_iter().filter(|&sequence| label(sequence).is_some()).collect()
}

/// The adopted ones that draw on a tag.
pub fn of_tag(tag: &str) -> Vec<u32> {
    let mut found = pg::label::relations_with(&to_json(&tag));
    found.retain(|&sequence| label(sequence).is_some_and(|label| label.generator.tag() == Some(tag)));
    found
}

/// Those of the application: the permanent ones that no extension has made.
pub fn all() -> Result<Vec<u32>> {
    of_application(spi::value("SELECT coalesce(array_agg(seqrelid::integer), '{}') FROM pg_sequence", &[])?)
}

/// The same among `relations`, in the order of their names.
pub fn of_application(relations: Vec<u32>) -> Result<Vec<u32>> {
    let sql = "SELECT c.oid::integer FROM unnest($1::oid[]) relation, LATERAL (SELECT * FROM pg_class WHERE oid = relation OFFSET 0) c
               WHERE relkind = 'S' AND relpersistence <> 't' AND relnamespace <> 'idgen'::regnamespace
                 AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e') OFFSET 0)
               ORDER BY c.oid::regclass::text";
    spi::read(sql, &[&relations], spi::Row::get)
}
