//! Switches a column between PostgreSQL's way of drawing on a sequence and idgen's.
//!
//! COPY evaluates a default where no hook can redirect it, so the default itself has to change. It
//! names the tag too, for servers that have the table and not the label, such as Citus's workers.

use super::inventory::{Column, Tie};
use super::sequences::Sequence;
use crate::caller::citus;
use crate::logic::columns::label::Generator;
use crate::logic::columns::shape::{Identity, Source};
use crate::logic::error::{Error, Result};
use crate::pg::text::printed_literal;
use crate::pg::{IS_17_OR_LATER, lock, spi};

/// A call as PostgreSQL prints it, so that it can be found in a default.
pub fn call(sequence: &Sequence, source: &Source) -> String {
    let name = printed_literal(&sequence.qualified);
    let Source::Adopted { generator, identity, .. } = source else { return format!("nextval({name}::regclass)") };
    let function = match identity {
        None => "nextval",
        Some(Identity::ByDefault) => "identity_by_default",
        Some(Identity::Always) => "identity_always",
    };
    format!("idgen.{function}({name}::regclass, {}::text)", generator.tag().map_or("NULL".into(), printed_literal))
}

/// Has the column draw on the sequence as one that is adopted by `generator`.
pub fn convert(column: &Column, sequence: &Sequence, generator: &Generator) -> Result<()> {
    let identity = match (&column.tie, &column.source) {
        (&Tie::Identity(identity), _) => Some(identity),
        (_, &Source::Adopted { identity, .. }) => identity,
        _ => None,
    };
    let adopted = Source::Adopted { sequence: sequence.oid, generator: generator.clone(), identity };
    if let Tie::Identity(_) = column.tie {
        set_identity(column, sequence, None)?;
        alter(column, column.is_partitioned, &format!("SET DEFAULT {}", call(sequence, &adopted)));
    } else if column.source != adopted {
        replace(column, sequence, &adopted);
    }
    Ok(())
}

/// The reverse of `convert`.
pub fn restore(column: &Column, sequence: &Sequence) -> Result<()> {
    match column.source {
        Source::Adopted { identity: Some(identity), .. } if is_owned_by(sequence, column)? => {
            alter(column, column.is_partitioned, "DROP DEFAULT");
            set_identity(column, sequence, Some(identity))
        }
        Source::Adopted { .. } => {
            replace(column, sequence, &Source::Sequence(sequence.oid));
            Ok(())
        }
        _ => Ok(()),
    }
}

pub fn alter(column: &Column, has_children_too: bool, action: &str) {
    let only = if has_children_too { "" } else { "ONLY" };
    spi::command(&format!("ALTER TABLE {only} {} ALTER COLUMN {} {action}", column.table, column.quoted));
}

/// Citus's workers would keep their own copies of an identity.
pub fn check_convertible(column: &Column) -> Result<()> {
    if matches!(column.tie, Tie::Identity(_)) && citus::is_reference_table(column.relation)?.is_some() {
        let remedy = Some(format!(
            "Citus keeps its keys unique already, and cannot change it. To use idgen all the same, create a table (LIKE {} INCLUDING ALL), \
             adopt and distribute that, copy the rows into it, and call idgen_resync().",
            column.table
        ));
        return Err(Error::Unsuitable {
            what: column.place(),
            problem: "is an identity of a distributed table",
            remedy,
        });
    }
    Ok(())
}

fn replace(column: &Column, sequence: &Sequence, source: &Source) {
    let Some(default) = &column.default else { return };
    let action = format!("SET DEFAULT {}", default.replace(&call(sequence, &column.source), &call(sequence, source)));
    match &column.tie {
        Tie::Domain(domain) => spi::command(&format!("ALTER DOMAIN {domain} {action}")),
        _ => alter(column, false, &action),
    }
}

pub fn is_owned_by(sequence: &Sequence, column: &Column) -> Result<bool> {
    spi::value(
        "SELECT EXISTS (SELECT FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                        WHERE (classid, objid, refclassid) = ('pg_class'::regclass, $1::oid, 'pg_class'::regclass)
                          AND attrelid = $2::oid AND attname = $3::name)",
        &[&sequence.oid, &column.relation, &column.name],
    )
}

/// An identity and a serial differ in two catalog fields. DROP IDENTITY would take the sequence
/// with it, and so its name, its rights and its other users.
fn set_identity(column: &Column, sequence: &Sequence, identity: Option<Identity>) -> Result<()> {
    // From PostgreSQL 17, partitions share their parent's identity.
    let has_partitions_too = column.is_partitioned && IS_17_OR_LATER;
    let tables = if has_partitions_too { lock::family(column.relation) } else { vec![column.relation] };
    let kind = identity.map_or("", |identity| if identity == Identity::Always { "a" } else { "d" });
    spi::execute(
        "WITH columns AS (UPDATE pg_attribute SET attidentity = $3::\"char\" WHERE attrelid = ANY ($1::oid[]) AND attname = $2::name)
         UPDATE pg_depend SET deptype = CASE $3 WHEN '' THEN 'a' ELSE 'i' END
         WHERE (classid, objid, refclassid) = ('pg_class'::regclass, $4::oid, 'pg_class'::regclass) AND deptype IN ('a', 'i')",
        &[&tables, &column.name, &kind, &sequence.oid],
    )
}
