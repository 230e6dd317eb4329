//! What a single server may draw while it is a logical subscriber. `columns::copies` suspends its tags.

use crate::allocator::record;
use crate::allocator::store::Postgres;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::counter::Counter;
use crate::logic::fleet::counter::SUBSCRIBED;
use crate::logic::fleet::record::Standing;
use crate::pg::{spi, xact};

/// Replication fills only the columns that its publisher lacks, so their tags are this server's own.
pub fn resume_if_own(counter: &mut Counter<Postgres>) {
    if counter.row().tenure == SUBSCRIBED && xact::is_applying_replication() {
        counter.revive();
    }
}

/// For a server with no pin. Its publisher may well issue under node 0 too.
pub fn check_node() -> Result<()> {
    let sql = "
        SELECT quote_ident(subname) FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
        WHERE subenabled AND EXISTS (
            SELECT FROM (
                SELECT refclassid, refobjid FROM pg_attrdef a JOIN pg_depend ON (classid, objid) = (a.tableoid, a.oid) WHERE adrelid = srrelid
                UNION ALL SELECT classid, objid FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, srrelid)
            ) used (catalog, object)
            WHERE (catalog, object) IN (
                SELECT tableoid, oid FROM pg_proc WHERE proname = 'snowflake_next' AND probin = 'idgen'
                UNION ALL SELECT classoid, objoid FROM pg_seclabel
                WHERE CASE WHEN provider = 'idgen' THEN label::json->>'generator' = 'snowflake' END))
        LIMIT 1";
    if xact::is_applying_replication()
        || record::load()?.standing != Standing::Alone
        || !spi::value::<bool>("SELECT EXISTS (SELECT FROM pg_subscription_rel)", &[])?
    {
        return Ok(());
    }
    spi::read(sql, &[], spi::Row::get)?.pop().map_or(Ok(()), |subscription| Err(Error::Subscriber(subscription)))
}
