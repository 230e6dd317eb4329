//! Which columns draw on which generator, sequence or opaque key. Everything else asks here.
//!
//! PostgreSQL's dependencies say which defaults to look at, and their expression trees say the rest.

use super::sequences;
use crate::logic::columns::label::Generator;
use crate::logic::columns::shape::{self, Coding, Identity, Source};
use crate::logic::error::{Error, Result};
use crate::logic::time::CatalogVersion;
use crate::pg::local::Local;
use crate::pg::text::literal;
use crate::pg::{cache, expr, schema, spi};
use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

/// How a column comes by its source.
#[derive(Clone, Debug, PartialEq)]
pub enum Tie {
    Default,
    /// By the default of this domain.
    Domain(String),
    Identity(Identity),
    /// It owns the sequence, which the application may call itself.
    Owner,
}

/// One column and one of its sources.
#[derive(Clone, Debug)]
pub struct Column {
    pub relation: u32,
    /// Qualified and quoted.
    pub table: String,
    pub is_partitioned: bool,
    /// The table that it inherits the column from.
    pub parent: Option<u32>,
    pub name: String,
    pub quoted: String,
    /// The largest value of its type, if that is an integer type.
    pub room: Option<i64>,
    pub tie: Tie,
    pub source: Source,
    pub coding: Option<Coding>,
}

impl Column {
    pub fn place(&self) -> String {
        format!("column \"{}\" of {}", self.name, self.table)
    }

    pub fn sequence(&self) -> Option<u32> {
        match self.source {
            Source::Sequence(sequence) | Source::Adopted { sequence, .. } => Some(sequence),
            _ => None,
        }
    }

    pub fn find_sequence(&self) -> Result<Option<sequences::Sequence>> {
        self.sequence().map_or(Ok(None), sequences::Sequence::find)
    }

    /// None for a plain sequence, and for a key.
    pub fn generator(&self) -> Option<Generator> {
        let labelled = self.sequence().and_then(sequences::label).map(|label| label.generator);
        labelled.or(match &self.source {
            Source::Direct(generator) | Source::Adopted { generator, .. } => Some(generator.clone()),
            Source::Scopes(tag) => Some(Generator::Segment(tag.clone())),
            _ => None,
        })
    }

    /// As SQL, with every name qualified.
    pub fn default(&self) -> Result<Option<String>> {
        let sql = "SELECT coalesce((SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)),
                                   (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = atttypid))
                   FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2::name";
        Ok(spi::read(sql, &[&self.relation, &self.name], spi::Row::get)?.pop().flatten())
    }

    pub fn is_adopted_identity(&self) -> bool {
        matches!(self.source, Source::Adopted { identity: Some(_), .. })
    }

    pub fn is(&self, other: &Column) -> bool {
        (self.relation, &self.name) == (other.relation, &other.name)
    }

    /// Whether the key is the number itself.
    pub fn is_bare(&self) -> bool {
        self.coding == Some(Coding::default())
    }

    /// The largest key that it and every column that references it can hold.
    pub fn narrowest(&self) -> Result<i64> {
        if self.room.is_none() || !self.is_bare() || self.parent.is_none() && schema::stands_alone(self.relation) {
            return Ok(self.room.unwrap_or(i64::MAX));
        }
        let sql = "SELECT min(idgen.room(type)) FROM idgen.key_columns($1::oid, $2::name)";
        Ok(spi::value::<Option<i64>>(sql, &[&self.relation, &self.name])?.unwrap_or(i64::MAX))
    }

    pub fn widening(&self) -> String {
        format!("SELECT idgen.widen({}, {});", literal(&self.table), literal(&self.name))
    }
}

/// `$candidates` gives a table, a column's number, the domain, the tree, the sequence and its kind of dependency.
macro_rules! select_columns {
    ($candidates:literal) => {
        concat!(
            "SELECT relid::integer, relid::regclass::text, relkind = 'p', attname::text, quote_ident(attname), atttypid::integer,
                    CASE WHEN attinhcount > 0 THEN (SELECT min(inhparent)::integer FROM pg_inherits WHERE inhrelid = relid) END,
                    domain::regtype::text, tree::text, sequence::integer, CASE WHEN deptype = 'i' THEN attidentity = 'a' END
             FROM (", $candidates, ") c (relid, number, domain, tree, sequence, deptype),
             LATERAL (SELECT * FROM pg_class WHERE oid = relid AND relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace) OFFSET 0) r,
             LATERAL (SELECT * FROM pg_attribute WHERE attrelid = relid AND attnum = number AND NOT attisdropped OFFSET 0) a
             ORDER BY 2, number, tree IS NULL"
        )
    };
}

/// The columns that draw on one sequence, or own it.
pub fn of_sequence(sequence: u32) -> Result<Vec<Column>> {
    of_sequences(vec![sequence])
}

pub fn of_table(table: u32) -> Result<Vec<Column>> {
    let sql = select_columns!(
        "SELECT adrelid, adnum, NULL::oid, adbin, NULL::oid, NULL::\"char\" FROM pg_attrdef WHERE adrelid = $1::oid
         UNION ALL
         SELECT attrelid, attnum, atttypid, typdefaultbin, NULL, NULL
         FROM pg_attribute, LATERAL (SELECT typdefaultbin FROM pg_type WHERE oid = atttypid OFFSET 0) t
         WHERE attrelid = $1::oid AND NOT atthasdef AND typdefaultbin IS NOT NULL
         UNION ALL
         SELECT refobjid, refobjsubid, NULL, NULL, objid, deptype FROM pg_depend, LATERAL (SELECT FROM pg_sequence WHERE seqrelid = objid OFFSET 0) s
         WHERE (refclassid, refobjid, classid) = ('pg_class'::regclass, $1::oid, 'pg_class'::regclass)"
    );
    Ok(flatten(spi::read(sql, &[&table], from_row)?))
}

/// One entry for each of the column's sources.
pub fn of_column(table: u32, name: &str) -> Result<Vec<Column>> {
    Ok(of_table(table)?.into_iter().filter(|column| column.name == name).collect())
}

/// The columns that draw on a tag, directly or through adopted sequences, and those sequences.
pub fn of_tag(tag: &str) -> Result<(Vec<Column>, Vec<u32>)> {
    let (mut columns, adopted) = (direct_of_tag(tag)?, sequences::of_tag(tag));
    for &sequence in &adopted {
        columns.extend(of_sequence(sequence)?);
    }
    Ok((columns, adopted))
}

/// Only those whose defaults name it in a call of a generator.
pub fn direct_of_tag(tag: &str) -> Result<Vec<Column>> {
    Ok(naming(tag, &direct()?))
}

/// The adopted columns of a tag whose sequence has lost its label, as in a dump without labels.
/// Finding them reads every adopted column.
pub fn unlabelled(tag: &str) -> Result<Vec<Column>> {
    static FOUND: Found = Local::new(RefCell::new(None));
    let is_unlabelled = |column: &Column| matches!(column.source, Source::Adopted { sequence, .. } if sequences::label(sequence).is_none());
    Ok(naming(tag, &calling(&FOUND, "nextval identity_by_default identity_always", is_unlabelled)?))
}

/// The columns whose defaults call a generator or `opaque_encode` themselves.
pub fn direct() -> Result<Rc<Vec<Column>>> {
    static FOUND: Found = Local::new(RefCell::new(None));
    calling(&FOUND, "snowflake_next segment_next segment_reserve opaque_encode", |column| column.sequence().is_none())
}

type Found = Local<RefCell<Option<(CatalogVersion, Rc<Vec<Column>>)>>>;

/// Kept until any table changes, so that creating a million tags looks once.
fn calling(found: &Found, functions: &str, is_wanted: impl Fn(&Column) -> bool) -> Result<Rc<Vec<Column>>> {
    let version = cache::any_version();
    if let Some((_, columns)) = found.borrow().as_ref().filter(|(found_at, _)| *found_at == version) {
        return Ok(columns.clone());
    }
    let sql = "SELECT p.oid::integer FROM pg_proc p WHERE proname = ANY (string_to_array($1, ' ')::name[]) AND probin = 'idgen'
               AND EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid) = ('pg_proc'::regclass, p.oid) OFFSET 0)";
    let used = spi::read(sql, &[&functions], spi::Row::get)?;
    let mut columns = if used.is_empty() { Vec::new() } else { depending_on(true, used)? };
    columns.retain(is_wanted);
    Ok(found.borrow_mut().insert((version, Rc::new(columns))).1.clone())
}

fn naming(tag: &str, columns: &[Column]) -> Vec<Column> {
    let is_of_tag = |column: &&Column| match &column.source {
        Source::Direct(generator) | Source::Adopted { generator, .. } => generator.tag() == Some(tag),
        Source::Scopes(named) => named == tag,
        _ => false,
    };
    columns.iter().filter(is_of_tag).cloned().collect()
}

/// Every column that draws on a generator or on a sequence, without those that only inherit that.
pub fn all() -> Result<Vec<Column>> {
    let mut columns = of_sequences(sequences::all()?)?;
    columns.extend(direct()?.iter().cloned());
    Ok(topmost(&drawing(columns)).into_iter().cloned().collect())
}

/// The same for some tables and sequences.
pub fn among(tables: &[u32], sequences: Vec<u32>) -> Result<Vec<Column>> {
    let mut columns = of_sequences(sequences)?;
    for &table in tables {
        columns.extend(of_table(table)?.into_iter().filter(|column| column.sequence().is_none()));
    }
    Ok(topmost(&drawing(columns)).into_iter().cloned().collect())
}

/// The same for one table.
pub fn within(table: u32) -> Result<Vec<Column>> {
    let mut columns = of_table(table)?;
    if columns.is_empty() {
        return Ok(columns);
    }
    let listed = sequences::of_application(columns.iter().filter_map(Column::sequence).collect())?;
    columns.retain(|column| column.sequence().is_none_or(|sequence| listed.contains(&sequence)));
    if let Some(parent) = columns.iter().find_map(|column| column.parent) {
        columns.extend(of_table(parent)?);
    }
    Ok(topmost(&drawing(columns)).into_iter().filter(|column| column.relation == table).cloned().collect())
}

fn of_sequences(sequences: Vec<u32>) -> Result<Vec<Column>> {
    let wanted: HashSet<_> = sequences.iter().copied().collect();
    let mut columns = depending_on(false, sequences)?;
    columns.retain(|column| column.sequence().is_some_and(|sequence| wanted.contains(&sequence)));
    Ok(columns)
}

/// Without the sources that give a column no numbers, and in the order of their names.
fn drawing(mut columns: Vec<Column>) -> Vec<Column> {
    let direct = columns.iter().filter(|column| column.sequence().is_none());
    let direct: HashSet<_> = direct.map(|column| (column.relation, column.name.clone())).collect();
    // A column that 0.1.0 adopted still owns its old sequence.
    let is_left_over =
        |column: &Column| column.tie == Tie::Owner && direct.contains(&(column.relation, column.name.clone()));
    columns.retain(|column| !is_left_over(column) && !matches!(column.source, Source::Key(_)));
    columns.sort_by(|a, b| (&a.table, &a.name).cmp(&(&b.table, &b.name)));
    columns
}

/// Leaves out a column whose parent has the same source, since reading a table reads its children.
pub fn topmost(columns: &[Column]) -> Vec<&Column> {
    let parents: HashSet<_> = columns.iter().filter_map(|column| column.parent).collect();
    let parents: Vec<_> = columns.iter().filter(|column| parents.contains(&column.relation)).collect();
    let is_covered = |column: &Column| {
        parents.iter().any(|parent| {
            (Some(parent.relation), &parent.name, &parent.source) == (column.parent, &column.name, &column.source)
        })
    };
    columns.iter().filter(|column| !is_covered(column)).collect()
}

fn depending_on(are_functions: bool, objects: Vec<u32>) -> Result<Vec<Column>> {
    let sql = select_columns!(
        "WITH dependents AS MATERIALIZED (
             SELECT DISTINCT classid, objid FROM unnest($2::oid[]) object, LATERAL (
                 SELECT * FROM pg_depend
                 WHERE refclassid = CASE WHEN $1 THEN 'pg_proc'::regclass ELSE 'pg_class'::regclass END AND refobjid = object OFFSET 0) d
         )
         SELECT adrelid, adnum, NULL::oid, adbin, NULL::oid, NULL::\"char\"
         FROM dependents, LATERAL (SELECT * FROM pg_attrdef WHERE oid = objid OFFSET 0) d WHERE classid = 'pg_attrdef'::regclass
         UNION ALL
         SELECT attrelid, attnum, objid, (SELECT typdefaultbin FROM pg_type WHERE oid = objid), NULL, NULL
         FROM dependents, LATERAL (
             SELECT objid AS typed_table, objsubid AS typed_column FROM pg_depend
             WHERE (refclassid, refobjid, classid) = ('pg_type'::regclass, dependents.objid, 'pg_class'::regclass) OFFSET 0) t,
         LATERAL (SELECT * FROM pg_attribute WHERE (attrelid, attnum) = (typed_table, typed_column) AND NOT atthasdef OFFSET 0) a
         WHERE classid = 'pg_type'::regclass
         UNION ALL
         SELECT refobjid, refobjsubid, NULL, NULL, objid, deptype
         FROM unnest($2::oid[]) object, LATERAL (SELECT * FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = object OFFSET 0) d
         WHERE NOT $1 AND refclassid = classid"
    );
    Ok(flatten(spi::read(sql, &[&are_functions, &objects], from_row)?))
}

fn from_row(row: &mut spi::Row) -> Vec<Column> {
    let (relation, table, is_partitioned, name, quoted, room, parent) = (
        row.get(),
        row.get::<String>(),
        row.get(),
        row.get::<String>(),
        row.get::<String>(),
        schema::room(row.get()),
        row.get(),
    );
    let (domain, tree) = (row.get::<Option<String>>(), row.get::<Option<String>>());
    let (sequence, is_always) = (row.get::<Option<u32>>(), row.get::<Option<bool>>());
    let (tie, sources) = match (sequence, is_always) {
        (None, _) => (
            domain.map_or(Tie::Default, Tie::Domain),
            tree.map_or_else(Vec::new, |tree| shape::sources(&expr::parse(&tree))),
        ),
        (Some(sequence), is_always) => {
            let identity = is_always.map(|is_always| if is_always { Identity::Always } else { Identity::ByDefault });
            (identity.map_or(Tie::Owner, Tie::Identity), vec![(Source::Sequence(sequence), Some(Coding::default()))])
        }
    };
    let column = |(source, coding)| {
        let (table, name, quoted, tie) = (table.clone(), name.clone(), quoted.clone(), tie.clone());
        Column { relation, table, is_partitioned, parent, name, quoted, room, tie, source, coding }
    };
    sources.into_iter().map(column).collect()
}

/// An owner comes just after its own default, and adds nothing if that draws on the same sequence.
fn flatten(rows: Vec<Vec<Column>>) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    for column in rows.into_iter().flatten() {
        let mut own = columns.iter().rev().take_while(|other| other.is(&column));
        if column.tie != Tie::Owner || !own.any(|other| other.sequence() == column.sequence()) {
            columns.push(column);
        }
    }
    columns
}

/// A column that a user has named, as if it held plain numbers, and its table's bare name.
pub fn find(relation: u32, name: &str) -> Result<(Column, String)> {
    let sql = "
        SELECT c.oid::regclass::text, relname::text, relkind::text, quote_ident(attname), CASE WHEN attgenerated = '' THEN atttypid::integer END,
               CASE WHEN attinhcount > 0 THEN (SELECT min(inhparent)::regclass::text FROM pg_inherits WHERE inhrelid = c.oid) END,
               (SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
        FROM pg_class c LEFT JOIN pg_attribute ON attrelid = c.oid AND attname = $2::name AND attnum > 0
        WHERE c.oid = $1::oid";
    let from_row = |row: &mut spi::Row| {
        let (table, table_name, kind): (String, String, String) = (row.get(), row.get(), row.get());
        let (quoted, room, parent): (Option<String>, _, Option<String>) =
            (row.get(), row.get::<Option<u32>>().and_then(schema::room), row.get());
        if !matches!(&*kind, "r" | "p") {
            return Err(Error::Unsuitable { what: table, problem: "is not a table", remedy: None });
        }
        let Some(quoted) = quoted else {
            return Err(Error::UnknownColumn {
                table,
                column: name.into(),
                columns: row.get::<Option<String>>().unwrap_or_default(),
            });
        };
        let (tie, source, coding) = (Tie::Default, Source::Direct(Generator::Snowflake), Some(Coding::default()));
        let column = Column {
            relation,
            table,
            is_partitioned: kind == "p",
            parent: None,
            name: name.into(),
            quoted,
            room,
            tie,
            source,
            coding,
        };
        match parent {
            Some(parent) => Err(Error::Unsuitable {
                what: column.place(),
                problem: "is inherited",
                remedy: Some(format!("Name {parent}, which covers it.")),
            }),
            None => Ok((column, table_name)),
        }
    };
    spi::read(sql, &[&relation, &name], from_row)?
        .pop()
        .unwrap_or_else(|| Err(Error::MissingObject(format!("relation {relation}"))))
}
