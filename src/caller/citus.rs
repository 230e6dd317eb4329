//! Citus evaluates some defaults on its workers, so a cluster left on `local` would have a
//! counter and a node 0 on every machine.

use crate::logic::error::{Error, Result};
use crate::pg::{guc, schema, spi};
use crate::shared::mode::Role;
use crate::shared::parts::shared;

/// Allows `local` only on a single node, and on a coordinator that is the workers' allocator.
pub fn check_local() -> Result<()> {
    if shared()?.server.configured_mode().role == Role::Member {
        return Ok(());
    }
    // Looking these up also watches them, so a node that is added later is noticed.
    if [c"pg_dist_node", c"pg_dist_local_group"].iter().any(|table| schema::relation(c"pg_catalog", table).is_none()) {
        return Ok(());
    }
    let is_refused = spi::value(
        "SELECT EXISTS (SELECT FROM pg_dist_local_group WHERE groupid <> 0)
             OR EXISTS (SELECT FROM pg_dist_node WHERE groupid <> 0) AND NOT EXISTS (SELECT FROM idgen.nodes)",
        &[],
    )?;
    if is_refused { Err(Error::LocalUnderCitus) } else { Ok(()) }
}

pub fn is_loaded() -> bool {
    guc::get(c"citus.version").is_some()
}

pub fn is_installed() -> bool {
    schema::relation(c"pg_catalog", c"pg_dist_local_group").is_some()
}

/// Whether this is a coordinator. Workers only repeat what it has checked.
fn is_coordinator() -> Result<bool> {
    Ok(is_installed() && spi::value("SELECT NOT EXISTS (SELECT FROM pg_dist_local_group WHERE groupid <> 0)", &[])?)
}

/// None unless this coordinator has spread the table over its nodes. Says whether each has a whole copy.
pub fn is_reference_table(table: u32) -> Result<Option<bool>> {
    let sql = "SELECT repmodel = 't' FROM pg_dist_partition WHERE logicalrelid = $1::oid";
    Ok(if is_coordinator()? { spi::read(sql, &[&table], spi::Row::get)?.pop() } else { None })
}

/// Citus repeats a GRANT on its workers only for a function that it lists as distributed, and has no
/// call that lists an extension's.
pub fn distribute_function(name: &str) -> Result<()> {
    let sql = "INSERT INTO pg_dist_object (classid, objid, objsubid)
               SELECT tableoid, oid, 0 FROM pg_proc WHERE proname = $1::name AND probin = 'idgen' ON CONFLICT DO NOTHING";
    if is_coordinator()? { spi::execute(sql, &[&name]) } else { Ok(()) }
}
