//! Reads many counters at once, with no lock. All of it works on a standby.

use crate::logic::draw::block::Steps;
use crate::logic::error::Result;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::store::Line;
use crate::logic::name;
use crate::logic::time::Lsn;
use crate::pg::spi;
use std::ops::Range;

/// From the name, the two steps, an old sequence's value and the counter's row.
fn line(row: &mut spi::Row) -> Line {
    let (name, step, max_step, legacy): (String, _, _, Option<i64>) = (row.get(), row.get(), row.get(), row.get());
    // Skips the tag at the start of `c.*`.
    row.get::<Option<String>>();
    let columns: Option<Vec<i64>> = (0..CounterRow::COLUMNS).map(|_| row.get::<Option<i64>>()).collect();
    let row = columns.and_then(|columns| columns.try_into().ok()).map(CounterRow::from_columns);
    let steps = Option::zip(step, max_step).map(|(step, max_step)| Steps { step, max_step });
    let steps = if name::split(&name).is_some() { steps.map(Steps::of_scope) } else { steps };
    Line { name, steps, row: row.or(legacy.map(|value| CounterRow { value, ..CounterRow::default() })) }
}

/// The next tags in order.
pub fn tags(after: &str, limit: i64) -> Result<Vec<Line>> {
    let sql = "
        SELECT s.tag, step, max_step, CASE WHEN c.value IS NULL THEN (SELECT value FROM idgen.read_counter(counter) WHERE is_set) END, c.*
        FROM (SELECT * FROM idgen.segments WHERE tag > $1 ORDER BY tag LIMIT $2) s
        LEFT JOIN LATERAL (SELECT * FROM idgen.counters WHERE tag = s.tag LIMIT 1) c ON true
        ORDER BY s.tag";
    spi::read(sql, &[&after, &limit], line)
}

/// The next tags, scopes and tombstones in order.
pub fn lines(after: &str, limit: i64) -> Result<Vec<Line>> {
    let sql = r"
        SELECT n.tag, step, max_step, CASE WHEN c.value IS NULL THEN (SELECT value FROM idgen.read_counter(counter) WHERE is_set) END, c.*
        FROM ((SELECT tag FROM idgen.counters WHERE tag > $1 ORDER BY tag LIMIT $2)
              UNION (SELECT tag FROM idgen.segments WHERE tag > $1 ORDER BY tag LIMIT $2) ORDER BY tag LIMIT $2) n
        LEFT JOIN LATERAL (
            SELECT * FROM idgen.segments WHERE tag IN (n.tag, split_part(n.tag, E'\x1f', 1)) ORDER BY tag DESC LIMIT 1
        ) s ON true
        LEFT JOIN LATERAL (SELECT * FROM idgen.counters WHERE tag = n.tag LIMIT 1) c ON true
        ORDER BY n.tag";
    spi::read(sql, &[&after, &limit], line)
}

/// The counters in some blocks of the table that have changed since a position and a transaction.
pub fn changed(blocks: Range<u32>, position: Lsn, transaction: Option<u32>) -> Result<Vec<Line>> {
    let sql = r"
        SELECT c.tag, step, max_step, NULL::bigint, c.*
        FROM idgen.counters c
        LEFT JOIN LATERAL (SELECT *, xmin FROM idgen.segments WHERE tag = split_part(c.tag, E'\x1f', 1) LIMIT 1) s ON true
        WHERE c.ctid >= format('(%s,0)', $1)::tid AND c.ctid < format('(%s,0)', $2)::tid
          AND (moved >= $3 OR idgen.is_since(c.xmin, $4) OR idgen.is_since(s.xmin, $4))";
    let (first, end) = (i64::from(blocks.start), i64::from(blocks.end));
    spi::read(sql, &[&first, &end, &(position.0 as i64), &transaction.map(i64::from)], line)
}
