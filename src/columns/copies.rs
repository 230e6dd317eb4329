//! Keys that were drawn elsewhere: those that a subscription brings, and those of a copy that is detached.

use super::inventory::{self, Column};
use super::{defaults, generators, guards, pglogical, position, presence, resync, sequences};
use crate::allocator::store::Postgres;
use crate::allocator::{home, marker, record};
use crate::caller::route::{self, Way};
use crate::logic::draw::block::Steps;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::detach;
use crate::logic::fleet::record::Standing;
use crate::pg::{guc, lock, report, sequence, spi};
use crate::shared::mode::Role;
use crate::shared::parts::shared;
use crate::shared::wait::Wait;
use std::collections::BTreeMap;

/// After a statement that has given subscriptions tables, or with `is_enabling` has enabled one.
/// Within a fleet the publisher draws on the same counters, so only a single server has to stop.
pub fn subscribed(is_enabling: bool) -> Result<()> {
    let sql = "SELECT DISTINCT coalesce(relid, srrelid)::integer
               FROM pg_subscription_rel r JOIN pg_subscription s ON s.oid = srsubid LEFT JOIN pg_partition_tree(srrelid) ON true
               WHERE subenabled AND (age(r.xmin) <= 0 OR $1 AND age(s.xmin) <= 0)";
    if !presence::is_installed() || record::find().is_err() {
        return Ok(());
    }
    let (shared, mut tags) = (shared()?, BTreeMap::<String, Column>::new());
    for table in spi::read(sql, &[&is_enabling], spi::Row::get::<u32>)? {
        for column in inventory::of_table(table)? {
            let tag = column.generator().and_then(|generator| generator.tag().map(String::from));
            tags.extend(tag.map(|tag| (tag, column)));
        }
    }
    // Sessions look again whether they may issue snowflake IDs.
    record::invalidate()?;
    if tags.is_empty()
        || route::way(shared, shared.server.mode()) != Way::Own
        || generators::standing()? != Some(Standing::Alone)
    {
        return Ok(());
    }
    for (tag, column) in tags {
        // Otherwise its first use would start it above the keys that have arrived so far.
        let supplied = match column.sequence() {
            Some(_) => guards::supply_tag(&tag, Steps::default(), None),
            None => guards::create_tag(generators::name(&tag), None, Steps::default(), true),
        };
        supplied.err().into_iter().for_each(report::warn);
        detach::suspend(&Postgres, generators::name(&tag))?;
    }
    Wait::new(shared).until_durable(shared.wal.wanted(), None)
}

/// After a statement that may have put columns beyond the stand-ins' reach, or back within it.
pub fn reach_changed() -> Result<()> {
    if presence::is_needed() && record::find().is_ok() {
        defaults::settle_all()?;
        for oid in if pglogical::is_installed() { sequences::adopted() } else { Vec::new() } {
            lock::share_sequence(oid);
            if let Some((options, (last_value, _))) = sequence::options(oid).zip(position::find(oid)?) {
                pglogical::show(oid, &options, last_value);
            }
        }
    }
    Ok(())
}

/// Makes this database a single server of its own, above its stored keys.
pub fn detach() -> Result<()> {
    let shared = shared()?;
    let wait = Wait::new(shared);
    wait.for_history()?;
    let mode = wait.for_mode()?;
    if route::way(shared, mode) == Way::Relay {
        return Err(Error::NoCopy("another database of this server is its allocator"));
    }
    detach::check(&Postgres)?;
    if shared.server.configured_mode().role != Role::Local {
        guc::alter_system(c"idgen.allocator", c"local");
    }
    // The agent writes to these tables until it has gone.
    while shared.server.configured_mode().role != Role::Local || shared.signals.agent().is_claimed() {
        if wait.is_overdue() {
            return Err(Error::StillMember);
        }
        wait.for_worker()?;
    }
    shared.link.set_membership(Default::default());
    detach::leave_fleet(&Postgres)?;
    home::give_up(shared);
    marker::keep()?;
    wait.for_confirmation()?;
    resync::run()?;
    wait.until_durable(shared.wal.wanted(), None)
}
