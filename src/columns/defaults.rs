//! The form of an adopted column's default.
//!
//! It stays as the user wrote it, unless something fills the column where no stand-in reaches: Citus's
//! workers, which lack the label, and logical replication for an identity. There the default names
//! idgen and the tag, and an identity becomes a serial with such a default.

use super::inventory::{self, Column, Tie};
use super::sequences::{self, Sequence};
use crate::caller::citus;
use crate::logic::columns::label::Generator;
use crate::logic::columns::shape::{Identity, Source};
use crate::logic::error::{Error, Result};
use crate::pg::{IS_17_OR_LATER, lock, schema, spi};

/// A call as PostgreSQL prints it, so that it can be found in a default.
pub fn call(sequence: &Sequence, source: &Source) -> String {
    let printed = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let name = printed(&sequence.qualified);
    let Source::Adopted { generator, identity, .. } = source else { return format!("nextval({name}::regclass)") };
    let function = match identity {
        None => "nextval",
        Some(Identity::ByDefault) => "identity_by_default",
        Some(Identity::Always) => "identity_always",
    };
    format!("idgen.{function}({name}::regclass, {}::text)", generator.tag().map_or("NULL".into(), printed))
}

/// Whether `settle` would leave them as they are.
pub fn are_settled(columns: &[Column], generator: Option<&Generator>) -> Result<bool> {
    for column in columns {
        if is_unsettled(column, generator)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_unsettled(column: &Column, generator: Option<&Generator>) -> Result<bool> {
    Ok(column.tie != Tie::Owner && wanted(column, generator)? != column.source)
}

/// Gives each column of the sequence the form that it should have under `generator`, or with none the plain one.
pub fn settle(sequence: &Sequence, generator: Option<&Generator>) -> Result<()> {
    // A parent goes first, since it takes its partitions along.
    let columns = inventory::of_sequence(sequence.oid)?;
    let mut has_changed = false;
    for column in inventory::topmost(&columns).into_iter().filter(|column| column.is_partitioned) {
        has_changed |= settle_column(column, sequence, generator)?;
    }
    let columns = if has_changed { inventory::of_sequence(sequence.oid)? } else { columns };
    columns.iter().try_for_each(|column| settle_column(column, sequence, generator).map(drop))
}

/// After Citus or a subscription has come, or gone. Each table's owner makes the change.
pub fn settle_all() -> Result<()> {
    for oid in sequences::adopted() {
        let Some((label, sequence)) = sequences::label(oid).zip(Sequence::find(oid)?) else { continue };
        let columns = inventory::of_sequence(oid)?;
        // Only adoption takes back the defaults that it once gave to serials.
        if citus::is_installed() || columns.iter().any(|column| identity(column).is_some()) {
            settle(&sequence, Some(&label.generator))?;
        }
    }
    Ok(())
}

/// Says whether it had to change.
pub fn settle_column(column: &Column, sequence: &Sequence, generator: Option<&Generator>) -> Result<bool> {
    if !is_unsettled(column, generator)? {
        return Ok(false);
    }
    let wanted = wanted(column, generator)?;
    match (&column.tie, identity(column), &wanted) {
        (Tie::Identity(_), ..) => {
            set_identity(column, sequence, None)?;
            alter(column, column.is_partitioned, &format!("SET DEFAULT {}", call(sequence, &wanted)));
        }
        (_, Some(identity), Source::Sequence(_)) if can_be_identity(sequence, column)? => {
            alter(column, column.is_partitioned, "DROP DEFAULT");
            set_identity(column, sequence, Some(identity))?;
        }
        _ => replace(column, sequence, &wanted)?,
    }
    Ok(true)
}

fn identity(column: &Column) -> Option<Identity> {
    match (&column.tie, &column.source) {
        (&Tie::Identity(identity), _) => Some(identity),
        (_, &Source::Adopted { identity, .. }) => identity,
        _ => None,
    }
}

fn wanted(column: &Column, generator: Option<&Generator>) -> Result<Source> {
    let (Some(sequence), identity) = (column.sequence(), identity(column)) else { return Ok(column.source.clone()) };
    Ok(match generator {
        Some(generator) if citus::is_installed() || identity.is_some() && is_subscribed(column)? => {
            Source::Adopted { sequence, generator: generator.clone(), identity }
        }
        _ => Source::Sequence(sequence),
    })
}

/// Whether an enabled subscription feeds its table, or any of the same partitioned table.
fn is_subscribed(column: &Column) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
                              WHERE subenabled AND coalesce(pg_partition_root(srrelid), srrelid) = coalesce(pg_partition_root($1::oid), $1::oid))";
    spi::value(sql, &[&column.relation])
}

/// As the table's owner.
pub fn alter(column: &Column, has_children_too: bool, action: &str) {
    let only = if has_children_too { "" } else { "ONLY" };
    if let Some(owner) = schema::owner(column.relation) {
        spi::command(owner, &format!("ALTER TABLE {only} {} ALTER COLUMN {} {action}", column.table, column.quoted));
    }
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

fn replace(column: &Column, sequence: &Sequence, source: &Source) -> Result<()> {
    let Some(default) = column.default()? else { return Ok(()) };
    let action = format!("SET DEFAULT {}", default.replace(&call(sequence, &column.source), &call(sequence, source)));
    let Tie::Domain(domain) = &column.tie else {
        alter(column, false, &action);
        return Ok(());
    };
    let owner = spi::value("SELECT typowner::integer FROM pg_type WHERE oid = $1::regtype", &[domain])?;
    spi::command(owner, &format!("ALTER DOMAIN {domain} {action}"));
    Ok(())
}

/// Not if it has only copied the default, or has come to allow nulls.
fn can_be_identity(sequence: &Sequence, column: &Column) -> Result<bool> {
    spi::value(
        "SELECT EXISTS (SELECT FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                        WHERE (classid, objid, refclassid) = ('pg_class'::regclass, $1::oid, 'pg_class'::regclass)
                          AND attrelid = $2::oid AND attname = $3::name AND attnotnull)",
        &[&sequence.oid, &column.relation, &column.name],
    )
}

/// An identity and a serial differ in two catalog fields. DROP IDENTITY would take the sequence
/// with it, and so its name, its rights and its other users.
fn set_identity(column: &Column, sequence: &Sequence, identity: Option<Identity>) -> Result<()> {
    // From PostgreSQL 17, partitions share their parent's identity.
    let has_partitions_too = column.is_partitioned && IS_17_OR_LATER;
    let tables = if has_partitions_too { lock::family(column.relation) } else { vec![column.relation] };
    tables.iter().for_each(|&table| lock::take(table, lock::Mode::Everyone));
    let kind = identity.map_or("", |identity| if identity == Identity::Always { "a" } else { "d" });
    spi::execute(
        "WITH columns AS (UPDATE pg_attribute SET attidentity = $3::\"char\" WHERE attrelid = ANY ($1::oid[]) AND attname = $2::name)
         UPDATE pg_depend SET deptype = CASE $3 WHEN '' THEN 'a' ELSE 'i' END
         WHERE (classid, objid, refclassid) = ('pg_class'::regclass, $4::oid, 'pg_class'::regclass) AND deptype IN ('a', 'i')",
        &[&tables, &column.name, &kind, &sequence.oid],
    )
}
