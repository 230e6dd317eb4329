//! Loads and stores this database's record, the one row of `idgen.state`. See `logic::fleet::record`.

use crate::logic::codes::layout::Layout;
use crate::logic::draw::mark::Stamped;
use crate::logic::draw::slot::Source;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::record::{FleetId, Lineage, Record};
use crate::logic::time::{CatalogVersion, Millis, ServerVersion, UnixTime};
use crate::pg::inplace::{LockedRow, Table};
use crate::pg::local::Local;
use crate::pg::{cache, clock, database, origin, process, recovery, schema, spi};
use crate::settings;
use crate::shared::parts::{self, Shared, shared};
use std::cell::Cell;
use std::ffi::CStr;

const TABLE: &CStr = c"state";
pub const KEY: &str = "idgen";

/// What a backend's findings are good for. Read it before looking anything up.
#[derive(Clone, Copy, PartialEq)]
pub struct Versions {
    pub catalog: CatalogVersion,
    pub server: ServerVersion,
}

impl Versions {
    #[inline]
    pub fn now(shared: &Shared) -> Versions {
        Versions { catalog: cache::version(), server: shared.server.version() }
    }
}

/// Settled, and made if need be. Only on a primary. Its mark may be out of date.
pub fn load() -> Result<Record> {
    static LOADED: Local<Cell<Option<(Versions, Record)>>> = Local::new(Cell::new(None));
    let shared = shared()?;
    let versions = Versions::now(shared);
    if let Some((_, record)) = LOADED.get().filter(|&(loaded, _)| loaded == versions) {
        return Ok(record);
    }
    shared.chores.note_extension(database::current());
    let is_settled = |record: &Record| lineage().is_none_or(|here| here == record.lineage);
    let record = find()?.filter(is_settled).map_or_else(|| change(|record| *record), Ok)?;
    LOADED.set(Some((versions, record)));
    Ok(record)
}

/// As it is stored. Works on a standby.
pub fn find() -> Result<Option<Record>> {
    Ok(current(Table::read(TABLE)?)?.find(KEY).map(Record::from_columns))
}

/// As it would be if it were settled now, with nothing written. Works on a standby.
pub fn peek() -> Result<Option<Record>> {
    Ok(find()?.map(|mut record| {
        // Without the server's history, every promotion counts as a crash.
        let here = Lineage { timeline: recovery::timeline(), ..record.lineage };
        settle(&mut record, lineage().unwrap_or(here));
        record
    }))
}

/// Applies `edit` outside any transaction, and has every backend of the server take notice.
pub fn change<R>(edit: impl FnOnce(&mut Record) -> R) -> Result<R> {
    let (mut row, before) = lock()?;
    let mut record = before;
    lineage().into_iter().for_each(|here| settle(&mut record, here));
    let result = edit(&mut record);
    if record == before {
        return Ok(result);
    }
    let position = row.overwrite(|| record.to_columns());
    if record.loss().is_some() && before.loss().is_none() {
        pgrx::log!("idgen: the allocator may have forgotten grants, so it waits for the members in idgen.members");
    }
    if let Some(shared) = parts::attached() {
        shared.wal.want(position);
        // The visitor writes the fleet's marker.
        if record.has_fleet() && (record.fleet, record.standing) != (before.fleet, before.standing) {
            shared.chores.request_sweep();
        }
        let (has_forgotten, here) = (record.loss().is_some() && record.term != before.term, database::current());
        if has_forgotten {
            shared.server.note_loss();
        }
        shared.server.reroute(|key| match key.source {
            Source::Counter { database, .. } => database == here && (has_forgotten || record.tenure != before.tenure),
            Source::Allocator => has_forgotten && shared.server.home().get().is_some_and(|home| home.database == here),
        });
    }
    Ok(result)
}

/// Stores the first record of a database that 0.1.0 has used.
pub fn create(record: Record) -> Result<()> {
    Table::write(TABLE)?.insert_frozen(KEY, record.to_columns());
    Ok(())
}

/// For a database with nothing to forget.
pub fn blank() -> Record {
    let unknown = Lineage {
        system: recovery::system_identifier(),
        database: database::current(),
        timeline: recovery::timeline(),
        ..Lineage::default()
    };
    Record::new(lineage().unwrap_or(unknown), FleetId(process::random()))
}

/// The layout and the mark of this database's snowflake IDs. A dump of 0.1.0 sets them in sequences.
pub fn snowflakes(record: Option<Record>) -> Result<(Option<Layout>, Stamped)> {
    let (layout, mark) = record.map_or_else(Default::default, |record| (record.layout, record.mark));
    if layout.is_some() {
        return Ok((layout, mark));
    }
    let restored = schema::sequence_value(c"mark")?.map(|mark| Stamped(mark as u64));
    Ok((schema::sequence_value(c"layout")?.map(Layout::from_stored), mark.max(restored.unwrap_or_default())))
}

/// No catalog has the version 0.
static CHECKED: Local<Cell<(CatalogVersion, Layout)>> =
    Local::new(Cell::new((CatalogVersion(0), Layout { epoch: UnixTime(0), node_bits: 0, sequence_bits: 0 })));

/// This server's layout, unless the database's IDs were made with another. Works on a standby.
#[inline]
pub fn layout() -> Result<Layout> {
    #[cold]
    fn look_up() -> Result<Layout> {
        // Without the preload, the settings are not defined.
        shared()?;
        let (version, layout) = (cache::version(), settings::layout()?);
        check(layout, snowflakes(find()?)?.0)?;
        CHECKED.set((version, layout));
        Ok(layout)
    }
    checked_layout().map_or_else(look_up, Ok)
}

/// The same if this backend has it at hand.
#[inline]
pub fn checked_layout() -> Option<Layout> {
    let (version, layout) = CHECKED.get();
    (version == cache::version()).then_some(layout)
}

/// Checks the layout, and records it on first use.
pub fn keep_layout(layout: Layout) -> Result<()> {
    let record = load()?;
    let (recorded, mark) = snowflakes(Some(record))?;
    check(layout, recorded)?;
    if record.layout.is_none() {
        change(|record| (record.layout, record.mark) = (Some(layout), record.mark.max(mark)))?;
    }
    Ok(())
}

/// The copy of the mark, if another server or an earlier start of this one wrote it.
pub fn inherited_mark(shared: &Shared) -> Result<Option<UnixTime>> {
    let (_, mark) = snowflakes(Some(load()?))?;
    Ok((!mark.is_by(stamp(shared))).then(|| mark.time()))
}

/// Puts the copy of the mark beyond `time`, and returns where it stands. This needs no flush:
/// whatever stores the ID comes later in the WAL.
pub fn cover(shared: &Shared, time: UnixTime) -> Result<UnixTime> {
    if let Some(copy) = find()?.map(|record| record.mark.time()).filter(|&copy| copy > time) {
        return Ok(copy);
    }
    let (mut row, record) = lock()?;
    // The server's mark reads 0 if the generator has closed since the ID was taken.
    let mark = Stamped::new(shared.snowflakes.mark().max(time + 1), stamp(shared)).max(record.mark);
    row.overwrite(|| Record { mark, ..record }.to_columns());
    Ok(mark.time())
}

/// Clears the mark's copy, or the layout.
pub fn forget(clear: impl FnOnce(&mut Record)) -> Result<()> {
    let (layout, mark) = snowflakes(find()?)?;
    spi::execute("SELECT setval('idgen.layout', 0, false), setval('idgen.mark', 0, false)", &[])?;
    change(|record| {
        (record.layout, record.mark) = (layout, mark);
        clear(record);
    })?;
    invalidate()
}

/// Logical decoding passes over a table that seems to be a rewrite of another. `pg_upgrade` drops that mark.
pub fn hide_from_decoding() -> Result<()> {
    spi::execute(
        "UPDATE pg_class c SET relrewrite = oid WHERE relrewrite = 0 AND relkind = 'r' AND oid IN (
             SELECT objid FROM pg_depend JOIN pg_extension e ON (refclassid, refobjid) = (e.tableoid, e.oid)
             WHERE extname = 'idgen' AND classid = c.tableoid AND deptype = 'e')",
        &[],
    )
}

/// Makes every backend check the layout again once this transaction commits.
pub fn invalidate() -> Result<()> {
    cache::invalidate(Table::read(TABLE)?.oid().into());
    Ok(())
}

/// What a dump carries: the record with every skip that it owes, whether or not anyone has used
/// the database since, and tied to no server.
pub fn for_dump() -> Result<Option<Record>> {
    Ok(complete()?.map(|record| Record { lineage: Lineage::default(), ..record }))
}

/// Stores what a dump would carry, for `pg_upgrade`, which copies the table and drops the server's history.
pub fn keep_complete() -> Result<()> {
    if let Some(complete) = complete()?.filter(|&complete| find() != Ok(Some(complete))) {
        change(|record| *record = complete)?;
    }
    Ok(())
}

fn complete() -> Result<Option<Record>> {
    let (stored, record) = (find()?, peek()?);
    let (layout, mut mark) = snowflakes(record)?;
    if layout.is_some() {
        // Without the server's history, a promotion's skip is counted from now.
        let skip = Millis::from(settings::failover_skip()) * 1000;
        let is_promoted = stored.is_some_and(|stored| stored.lineage.timeline != recovery::timeline());
        let resume_at = match parts::attached().and_then(|shared| shared.server.history()) {
            Some(history) => history.event.map(|event| event.resume_at),
            None => is_promoted.then(|| clock::wall().max(mark.time()) + skip),
        };
        mark = mark.max(origin::read_mark().max(resume_at.map(|time| Stamped::new(time, 0))).unwrap_or_default());
    }
    Ok(record.or_else(|| layout.map(|_| blank())).map(|record| Record { layout, mark, ..record }))
}

/// None until the worker has worked out the server's history.
fn lineage() -> Option<Lineage> {
    let history = parts::attached()?.server.history()?;
    let (system, event) = (recovery::system_identifier(), history.event.map_or(0, |event| event.id));
    Some(Lineage {
        system,
        database: database::current(),
        timeline: history.timeline,
        event,
        is_unconfirmed: history.is_unconfirmed,
    })
}

fn settle(record: &mut Record, here: Lineage) {
    if record.lineage != here {
        let event = parts::attached().and_then(|shared| shared.server.history()?.event);
        let promotions = recovery::promotions(record.lineage.timeline, here.timeline);
        record.settle(here, event, promotions, settings::failover_skip(), process::random());
    }
}

fn lock() -> Result<(LockedRow<{ Record::COLUMNS }>, Record)> {
    loop {
        let table = current(Table::write(TABLE)?)?;
        table.check_not_rewritten()?;
        match table.lock(KEY) {
            Some((row, columns)) => return Ok((row, Record::from_columns(columns))),
            None => create(blank())?,
        }
    }
}

fn current(table: Table) -> Result<Table> {
    if table.width() > Record::COLUMNS { Ok(table) } else { Err(Error::NeedsUpdate) }
}

fn stamp(shared: &Shared) -> u64 {
    shared.start.as_u64_pair().1
}

fn check(layout: Layout, recorded: Option<Layout>) -> Result<()> {
    recorded.map_or(Ok(()), |recorded| layout.check_same(recorded, "this database"))
}
