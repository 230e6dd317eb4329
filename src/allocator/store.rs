//! The catalog of the current database.

use super::{keys, listing, nodes, record, released, reserves, roster, scopes, seat, uses};
use crate::logic::codes::layout::Layout;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::Steps;
use crate::logic::draw::slot::Source;
use crate::logic::error::Result;
use crate::logic::fleet::allocator::counter;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::lease::{Entry, Holder};
use crate::logic::fleet::listing::{Contact, Listing};
use crate::logic::fleet::protocol::{Horizon, Uses};
use crate::logic::fleet::record::{FleetId, Record};
use crate::logic::fleet::reserve::Reserve;
use crate::logic::fleet::seat::Seat;
use crate::logic::fleet::store::{Catalog, Inserted, Line, Registry};
use crate::logic::name::{self, Name};
use crate::logic::time::Lsn;
use crate::pg::inplace::{LockedRow, Table};
use crate::pg::local::Local;
use crate::pg::spi::{self, Parameter};
use crate::pg::{cache, database, label, wal, xact};
use crate::settings;
use crate::shared::parts;
use std::cell::RefCell;
use uuid::Uuid;

const BLOCKS_IN_A_PAGE: u32 = 32;
const LINES_IN_A_PAGE: i64 = 500;

pub struct Postgres;

impl Postgres {
    /// Of a row of this database's `idgen.counters`.
    pub fn source(row: CounterRow) -> Result<Source> {
        Ok(source(Table::read(c"counters")?.oid(), row))
    }
}

fn source(table: u32, row: CounterRow) -> Source {
    Source::Counter { database: database::current(), table, incarnation: row.incarnation }
}

impl Catalog for Postgres {
    type Lock = (LockedRow<{ CounterRow::COLUMNS }>, Name);

    fn record(&self) -> Result<Record> {
        record::load()
    }

    fn peek_record(&self) -> Result<Option<Record>> {
        record::peek()
    }

    fn change_record<R>(&self, edit: impl FnOnce(&mut Record) -> R) -> Result<R> {
        record::change(edit)
    }

    fn keep_layout(&self, layout: Layout) -> Result<()> {
        record::keep_layout(layout)
    }

    fn seat(&self) -> Result<Seat> {
        seat::find()
    }

    fn change_seat(&self, edit: impl FnOnce(Seat) -> Seat) -> Result<Seat> {
        seat::change(edit)
    }

    fn counter(&self, name: &str) -> Result<Option<CounterRow>> {
        Ok(Table::read(c"counters")?.find(name).map(CounterRow::from_columns))
    }

    fn lock_counter(&self, name: &str) -> Result<Option<(Self::Lock, CounterRow, Source)>> {
        let table = Table::write(c"counters")?;
        table.check_not_rewritten()?;
        let oid = table.oid();
        let Some((lock, columns)) = table.lock(name) else {
            return if self.steps(name)?.is_some() && released::sequences::import(name, false)? {
                self.lock_counter(name)
            } else {
                Ok(None)
            };
        };
        let row = CounterRow::from_columns(columns);
        Ok(Some(((lock, name::clip(name)), row, source(oid, row))))
    }

    fn write_counter(&self, (lock, name): &mut Self::Lock, mut row: CounterRow, has_news: bool) -> (CounterRow, Lsn) {
        let position = lock.overwrite(|| {
            if has_news {
                parts::if_attached(|shared| shared.news.add(*name));
                row.moved = wal::insert_position();
            }
            row.to_columns()
        });
        parts::if_attached(|shared| {
            shared.wal.want(position);
            shared.news.count_write();
        });
        (row, position)
    }

    fn supply_counter(&self, name: &str, row: CounterRow) -> Result<()> {
        if self.counter(name)?.is_none() && (name::split(name).is_some() || !released::sequences::import(name, false)?)
        {
            Table::write(c"counters")?.insert_frozen(name, row.to_columns());
        }
        Ok(())
    }

    /// A page is a fixed number of blocks, so it takes as long at a million tags as at a hundred.
    fn changed_lines(&self, since: Option<Horizon>, until: Horizon, page: u32) -> Result<(Vec<Line>, bool)> {
        let of_this_start = since.filter(|since| page == 0 && since.start == until.start);
        if let Some(mut names) = of_this_start.and_then(|since| parts::attached()?.news.between(since.news, until.news))
        {
            names.sort_unstable();
            names.dedup();
            let line = |name: Name| {
                Ok(Line { name: name.to_string(), steps: counter::steps(self, &name)?, row: self.counter(&name)? })
            };
            return Ok((names.into_iter().map(line).collect::<Result<_>>()?, true));
        }
        let first = page.saturating_mul(BLOCKS_IN_A_PAGE);
        let end = first.saturating_add(BLOCKS_IN_A_PAGE);
        let lines = listing::changed(
            first..end,
            since.map_or(Lsn(0), |since| since.position),
            since.map(|since| since.transaction),
        )?;
        let blocks: i64 =
            spi::value("SELECT pg_relation_size('idgen.counters') / current_setting('block_size')::bigint", &[])?;
        Ok((lines, i64::from(end) >= blocks))
    }

    fn lines_after(&self, name: &str) -> Result<Vec<Line>> {
        xact::with_scratch_memory(|| listing::lines(name, LINES_IN_A_PAGE))
    }

    fn has_other_writers(&self) -> Result<bool> {
        let tables = [Table::read(c"segments")?, Table::read(c"counters")?, Table::read(c"keys")?];
        Ok(tables.iter().any(Table::has_other_writers))
    }

    fn steps(&self, tag: &str) -> Result<Option<Steps>> {
        Ok(Table::read(c"segments")?.find(tag).map(|[step, max_step]| Steps { step, max_step }))
    }

    fn similar_tag(&self, tag: &str) -> Result<Option<String>> {
        let sql = "SELECT tag FROM idgen.segments WHERE idgen.fold(tag) = idgen.fold($1 COLLATE \"C\") LIMIT 1";
        Ok(spi::read(sql, &[&tag], spi::Row::get)?.pop())
    }

    fn insert_tag(&self, tag: Name, steps: Steps, row: CounterRow) -> Result<Inserted> {
        let columns = row.to_columns();
        let head: [&dyn Parameter; 3] = [&tag, &steps.step, &steps.max_step];
        let parameters: Vec<_> =
            head.into_iter().chain(columns.iter().map(|column| column as &dyn Parameter)).collect();
        let sql = "
            WITH segment AS (
                INSERT INTO idgen.segments (tag, step, max_step) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING tag
            ), counter AS (
                INSERT INTO idgen.counters
                SELECT tag, $4, $5, $6, $7, greatest($8, (SELECT floor FROM idgen.floors WHERE tag = $1 AND shared)), $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21
                FROM segment ON CONFLICT DO NOTHING RETURNING tag
            )
            SELECT EXISTS (SELECT FROM segment), NOT EXISTS (SELECT FROM counter)";
        tell_at_commit(tag);
        cache::invalidate_on_rollback();
        let (is_new, had_counter) = spi::write(sql, &parameters, |row| (row.get(), row.get()))?.remove(0);
        if is_new && had_counter {
            // Its old scopes are back too.
            tell_everything_at_commit();
        }
        Ok(match (is_new, had_counter) {
            (false, _) => Inserted::Nothing,
            (true, true) => Inserted::Tag,
            (true, false) => Inserted::TagAndCounter,
        })
    }

    fn lock_tag(&self, tag: Name) -> Result<()> {
        tell_at_commit(tag);
        spi::execute("SELECT FROM idgen.segments WHERE tag = $1 FOR UPDATE", &[&tag])
    }

    fn set_steps(&self, tag: Name, Steps { step, max_step }: Steps) -> Result<()> {
        spi::execute("UPDATE idgen.segments SET step = $2, max_step = $3 WHERE tag = $1", &[&tag, &step, &max_step])
    }

    fn delete_tag(&self, tag: Name, lock: Self::Lock, keeps_counter: bool) -> Result<()> {
        let sql = match keeps_counter {
            true => "SELECT FROM idgen.counters WHERE tag = $1 FOR UPDATE",
            false => "DELETE FROM idgen.counters WHERE tag = $1",
        };
        spi::execute(sql, &[&tag])?;
        drop(lock);
        if keeps_counter && scopes::exist(tag)? {
            // A visitor buries them.
            xact::after_commit(|| parts::if_attached(|shared| _ = shared.chores.request_sweep()));
        }
        spi::execute("DELETE FROM idgen.segments WHERE tag = $1 RETURNING idgen.drop_counter(counter)", &[&tag])
    }

    fn delete_scopes(&self, tag: Name) -> Result<()> {
        scopes::delete(tag)
    }

    fn delete_counters(&self, first: &str, last: &str, buried: i64) -> Result<()> {
        scopes::delete_below(first, last, buried)
    }

    fn reserve_of(&self, tag: &str) -> Result<Option<Reserve>> {
        reserves::find(tag)
    }

    fn change_reserve<R>(&self, tag: &str, edit: impl FnOnce(&mut Reserve) -> R) -> Result<R> {
        reserves::change(tag, edit)
    }

    fn reserves(&self) -> Result<Vec<(String, Reserve)>> {
        reserves::all()
    }

    fn save_uses(&self, server: Uuid, uses: &Uses) -> Result<()> {
        uses::save(server, uses)
    }

    fn forget_uses(&self, server: Uuid) -> Result<()> {
        uses::forget(server)
    }

    fn limit_of(&self, tag: &str, except: Option<Uuid>) -> Result<Option<i64>> {
        uses::limit_of(tag, except)
    }

    fn key(&self, name: &str) -> Result<Option<OpaqueKey>> {
        keys::find(name)
    }

    fn shared_key(&self, name: &str, fleet: FleetId) -> Result<Option<OpaqueKey>> {
        keys::find_shared(name, fleet)
    }

    fn share_key(&self, name: &str, fleet: FleetId) -> Result<()> {
        keys::share(name, fleet)
    }

    fn keys(&self, since: Option<u32>) -> Result<Vec<(String, OpaqueKey)>> {
        keys::list(since)
    }

    fn insert_key(&self, name: &str, key: &OpaqueKey) -> Result<bool> {
        keys::insert(name, key)
    }

    fn lease(&self, node: u32) -> Result<Option<Entry>> {
        nodes::find(node)
    }

    fn lease_of(&self, holder: Holder) -> Result<Option<Entry>> {
        nodes::held_by(holder)
    }

    fn leases(&self, since: Option<u32>) -> Result<Vec<Entry>> {
        nodes::list(since)
    }

    fn save_lease(&self, entry: &Entry) -> Result<()> {
        nodes::save(entry)
    }

    fn lock_lease(&self, node: u32) -> Result<()> {
        spi::execute("SELECT FROM idgen.nodes WHERE node = $1 AND pinned FOR UPDATE", &[&node])
    }

    fn lock_registry(&self) -> Result<()> {
        nodes::lock_registry()
    }

    fn registry(&self) -> Result<Option<Registry>> {
        nodes::registry()
    }

    fn save_registry(&self, registry: Registry) -> Result<()> {
        nodes::save_registry(registry)
    }

    fn listing(&self, id: Uuid) -> Result<Option<Listing>> {
        roster::find(id)
    }

    fn roster(&self, after: i64) -> Result<Vec<Listing>> {
        roster::after(after)
    }

    fn listed(&self) -> Result<Vec<Listing>> {
        roster::listed()
    }

    fn count_listed(&self) -> Result<i64> {
        roster::count_listed()
    }

    fn has_any_moved(&self) -> Result<bool> {
        roster::has_any_moved()
    }

    fn last_revision(&self) -> Result<i64> {
        roster::last_revision()
    }

    fn save_listing(&self, listing: &Listing) -> Result<()> {
        // The first member puts a ceiling on the server's own snowflake IDs, and the last takes it away.
        xact::after_commit(|| parts::if_attached(|shared| shared.server.reroute(|_| false)));
        roster::save(listing)
    }

    fn save_contact(&self, id: Uuid, contact: Contact) -> Result<()> {
        roster::save_contact(id, contact)
    }

    fn next_receipt(&self, id: Uuid, shown: i64) -> Result<i64> {
        roster::next_receipt(id, shown)
    }

    fn forget_fleet(&self) -> Result<()> {
        ["DELETE FROM idgen.nodes", "DELETE FROM idgen.roster", "DELETE FROM idgen.registry", "DELETE FROM idgen.uses"]
            .into_iter()
            .try_for_each(|sql| spi::execute(sql, &[]))
    }

    /// The order of the readings is that of `shared::news`.
    fn horizon(&self) -> Result<Horizon> {
        let shared = parts::shared()?;
        let issued = settings::layout().map_or(0, |layout| shared.snowflakes.reached(layout).0 as u64);
        let activity = shared.news.writes().wrapping_add(issued);
        let transaction: i64 = spi::value("SELECT pg_snapshot_xmin(pg_current_snapshot())::xid::text::bigint", &[])?;
        let (position, news, start) =
            (wal::insert_position(), shared.news.count(), shared.start.as_u64_pair().1 as i64);
        Ok(Horizon { position, transaction: transaction as u32, start, news, activity, ..Horizon::default() })
    }

    fn has_adopted_sequences(&self) -> bool {
        label::any()
    }
}

pub fn tell_everything_at_commit() {
    xact::after_commit(|| parts::if_attached(|shared| shared.news.add_everything()));
}

fn tell_at_commit(tag: Name) {
    static TAGS: Local<RefCell<Vec<Name>>> = Local::new(RefCell::new(Vec::new()));
    TAGS.borrow_mut().push(tag);
    xact::after_commit(|| TAGS.take().into_iter().for_each(|tag| parts::if_attached(|shared| shared.news.add(tag))));
}
