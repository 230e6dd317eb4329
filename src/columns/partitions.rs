//! From PostgreSQL 17, a partition shares its parent's identity for as long as it is attached. An
//! adopted identity is only a default, so PostgreSQL no longer sees to that.

use super::defaults;
use super::inventory::{self, Column};
use crate::logic::error::{Error, Result};
use crate::pg::{lock, schema, spi};

pub fn attached(partition: u32) -> Result<()> {
    let sql = "SELECT inhparent::integer, inhrelid::regclass::text FROM pg_inherits WHERE inhrelid = $1::oid";
    let Some((parent, table)) = spi::read(sql, &[&partition], |row| (row.get(), row.get()))?.pop() else {
        return Ok(());
    };
    for shared in identities(parent)? {
        for relation in lock::family(partition) {
            let is_rival = |own: &Column| own.name == shared.name && own.sequence() != shared.sequence();
            if let Some(own) = identities(relation)?.into_iter().find(is_rival) {
                let remedy = Some(format!("Run ALTER TABLE {} ALTER COLUMN {} DROP IDENTITY;", own.table, own.quoted));
                let problem = "is an identity, so it cannot share that of its new parent";
                return Err(Error::Unsuitable { what: own.place(), problem, remedy });
            }
        }
        let action = format!("SET DEFAULT {}", shared.default.as_deref().unwrap_or("NULL"));
        defaults::alter(&Column { table: String::clone(&table), ..shared }, true, &action);
    }
    Ok(())
}

pub fn detached(partition: u32) -> Result<()> {
    for column in identities(partition)? {
        // With IF EXISTS, the statement may have done nothing.
        if let (Some(sequence), None) = (column.find_sequence()?, column.parent)
            && !defaults::is_owned_by(&sequence, &column)?
        {
            // The parent's owner may detach another role's partition.
            let owner = schema::owner(partition).expect("it is locked");
            schema::as_user(owner, 0, || defaults::alter(&column, true, "DROP DEFAULT"));
        }
    }
    Ok(())
}

fn identities(table: u32) -> Result<Vec<Column>> {
    Ok(inventory::of_table(table)?.into_iter().filter(Column::is_adopted_identity).collect())
}
