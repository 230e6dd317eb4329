//! Where an adopted sequence differs by design, and how programs stay clear of that.
//!
//! | exception | reason | avoided by |
//! |---|---|---|
//! | Stored keys | A `setval` or `RESTART` below a key in the sequence's columns counts on above the keys, and adopting and reverting start above them, so that no key repeats. | `Condition::AboveStoredKeys` |
//! | Rolled-back `setval` | One that lowers a sequence rolls back with its transaction, which may have deleted keys. | `judge.may_set` |
//! | Rolled-back changes | What is drawn after an `ALTER SEQUENCE` stays drawn when that rolls back. What is drawn after an adoption is drawn again when that rolls back. | `Generator::conclude` |
//! | The end of `bigint` | Within an increment of it, `last_value` is not exact. | No position is above 2⁶². |
//! | Failed calls | A call that fails at the maximum uses a value up, which shows if the maximum is raised. | `REWIND` |
//! | Unreadable keys | A sequence is not lowered while a column holds keys such as `nextval(...) * 2`. | No default computes. |
//! | Second adoption | A tag outlives a revert, and adopting again does not lower it. | Only rows are written in between. |
//! | Full keys | Adoption skips a sequence whose key is nearly used up, and says how to widen it. | `may_adopt` |
//! | Widened serials | A sequence whose own column is wider than itself counts on to the column's end. | `WIDEN` |
//! | Cached plans | `EXPLAIN VERBOSE EXECUTE` shows idgen's stand-ins in a plan that was made earlier. | No statement does that. |
//! | Only upward | A sequence that cycles, counts down or goes below 1 cannot be unique across servers, so it is no longer adopted. | No statement has `CYCLE`, a negative `INCREMENT` or a `MINVALUE` below 1. |
//! | Names | A sequence that takes the name that another was created under shares its tag, so that a table can be rebuilt one shard at a time. | A type takes the old name of a renamed sequence. |
//! | Bookkeeping | `log_cnt` and the gaps of `CACHE` come from how PostgreSQL stores a sequence. | No statement reads `log_cnt` or has `CACHE`. |
//! | Crashes | A crash abandons a whole block, where PostgreSQL loses at most 32 values. | Every restart is clean. |

/// It is asked of the plain database each time that its step comes up, so it holds for a shrunk program too.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// A boolean expression over the functions of `exceptions.sql`. It is false while the other session has a
    /// transaction open, whose keys nobody can read.
    AboveStoredKeys(String),
}

pub const FUNCTIONS: &str = include_str!("exceptions.sql");

/// For reverting, and for the `setval` calls of a dump.
pub fn no_sequence_is_behind() -> Condition {
    Condition::AboveStoredKeys("NOT EXISTS (SELECT FROM judge.behind())".into())
}

pub fn may_adopt() -> Condition {
    Condition::AboveStoredKeys("NOT EXISTS (SELECT FROM judge.behind()) AND judge.all_have_room()".into())
}

/// A query for the statements that leave no sequence behind.
pub const CATCH_UP: &str = "SELECT format('SELECT setval(%L, %s)', sequence, key) FROM judge.behind()";

/// A query for the statements that make each sequence as wide as its own column.
pub const WIDEN: &str = "
    SELECT format('ALTER SEQUENCE %s AS %s', s, type.oid::regtype)
    FROM judge.sequences() s, judge.options(s), pg_depend, pg_attribute, pg_type type
    WHERE (objid, attrelid, attnum) = (s, refobjid, refobjsubid) AND typname IN ('int4', 'int8') AND typlen = attlen
      AND attlen > (SELECT typlen FROM pg_type WHERE oid = seqtypid) ORDER BY 1";

/// A query for each sequence and its file.
pub const FILES: &str = "SELECT oid, relfilenode FROM pg_class WHERE relkind = 'S'";

/// Takes two results of `FILES`.
pub fn has_rewritten(before: &str, after: &str) -> bool {
    let files = |rows| str::lines(rows).filter_map(|row| row.split_once('|'));
    files(before).any(|old| files(after).any(|new| old.0 == new.0 && old.1 != new.1))
}

/// A query for the statements that set each sequence that is at its end to where it is.
pub const REWIND: &str = "
    SELECT format('SELECT setval(%L, %s)', s, last_value) FROM judge.sequences() s, judge.state(s), judge.options(s)
    WHERE is_called AND last_value > seqmax - seqincrement AND judge.may_set(s, last_value, true) ORDER BY 1";
