//! Turns a pattern of `statements.rs` into SQL.
//!
//! `{a|b|}` is one of its alternatives. `@PHRASE` is a pattern of `PHRASES`, chosen afresh each time. `@name` is
//! an object that exists, a free name or a number, and stays the same throughout a statement.

use super::statements::PHRASES;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use std::collections::HashMap;

/// Gives a kind and a name for each object. The columns of `t0` are of the kind `column t0`.
pub const OBJECTS: &str = "
    WITH relations AS (
        SELECT oid, relname::text, relkind, relispartition FROM pg_class
        WHERE oid >= 16384 AND relnamespace IN ('public'::regnamespace, pg_my_temp_schema())
    ), columns AS (
        SELECT relname, attname, attidentity FROM relations JOIN pg_attribute ON attrelid = oid
        WHERE relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped AND attname <> 'k'
    )
    SELECT 'table', relname FROM relations WHERE relkind IN ('r', 'p')
    UNION SELECT 'target', relname FROM relations WHERE relkind IN ('r', 'p') OR relkind = 'v' AND relname LIKE 'v%'
    UNION SELECT 'partitioned', relname FROM relations WHERE relkind = 'p'
    UNION SELECT 'ordinary', relname FROM relations WHERE relkind = 'r' AND NOT relispartition
    UNION SELECT 'sequence', relname FROM relations WHERE relkind = 'S'
    UNION SELECT 'sequence name', relname FROM relations WHERE relkind IN ('S', 'c')
    UNION SELECT 'view', relname FROM relations WHERE relkind = 'v' AND relname LIKE 'v%'
    UNION SELECT 'report', relname FROM relations WHERE relkind = 'v' AND relname LIKE 'r%'
    UNION SELECT 'matview', relname FROM relations WHERE relkind = 'm'
    UNION SELECT CASE WHEN relispartition THEN 'partition' ELSE 'child' END, relname
          FROM relations JOIN pg_inherits ON inhrelid = oid WHERE relkind IN ('r', 'p')
    UNION SELECT 'parent ' || relname, inhparent::regclass::text FROM relations JOIN pg_inherits ON inhrelid = oid
    UNION SELECT 'column ' || relname, attname FROM columns
    UNION SELECT 'identified', relname FROM columns WHERE attidentity <> ''
    UNION SELECT 'identity ' || relname, attname FROM columns WHERE attidentity <> ''
    UNION SELECT 'domain', typname FROM pg_type WHERE oid >= 16384 AND typtype = 'd'
    UNION SELECT 'function', proname FROM pg_proc WHERE oid >= 16384 AND proname LIKE 'f_'
    UNION SELECT 'prepared', name FROM pg_prepared_statements WHERE from_sql
    ORDER BY 1, 2";

/// One statement in the making.
pub struct Expansion<'a> {
    pub random: &'a mut StdRng,
    /// The rows of `OBJECTS`.
    pub objects: &'a str,
    /// Evaluates a query on the plain database.
    pub ask: &'a mut dyn FnMut(&str) -> Option<String>,
    pub bound: HashMap<String, String>,
}

impl Expansion<'_> {
    /// None if it needs an object of a kind that does not exist.
    pub fn expand(&mut self, pattern: &str) -> Option<String> {
        let Some(start) = pattern.find(['{', '@']) else { return Some(pattern.into()) };
        let (before, rest) = (&pattern[..start], &pattern[start + 1..]);
        let (middle, after) = if pattern[start..].starts_with('{') {
            let (mut alternatives, after) = alternatives(rest);
            // One that cannot be had makes way for the others.
            let first = self.random.random_range(0..alternatives.len());
            alternatives.rotate_left(first);
            (alternatives.into_iter().find_map(|alternative| self.expand(alternative))?, after)
        } else {
            let end = rest.find(|c: char| !c.is_ascii_alphabetic() && c != '_').unwrap_or(rest.len());
            (self.word(&rest[..end])?, &rest[end..])
        };
        Some(format!("{before}{middle}{}", self.expand(after)?))
    }

    fn word(&mut self, word: &str) -> Option<String> {
        if let Some((_, pattern)) = PHRASES.iter().find(|(name, _)| *name == word) {
            return self.expand(pattern);
        }
        if word == "SEQUENCE" {
            return self.existing("sequence");
        }
        if !self.bound.contains_key(word) {
            let value = self.choose(word)?;
            self.bound.insert(word.into(), value);
        }
        Some(self.bound[word].clone())
    }

    fn choose(&mut self, word: &str) -> Option<String> {
        match word {
            "table" | "target" | "partitioned" | "ordinary" | "sequence" | "view" | "report" | "matview"
            | "partition" | "child" | "identified" | "domain" | "function" | "prepared" => self.existing(word),
            "other" => self.existing("table"),
            "column" => self.part("column", "table"),
            "identity" => self.part("identity", "identified"),
            "whole" => self.part("parent", "partition"),
            "parent" => self.part("parent", "child"),
            "new_table" => self.free("table", "t", 6),
            "new_sequence" => self.free("sequence name", "s", 8),
            "new_domain" => self.free("domain", "d", 2),
            "new_view" => self.free("view", "v", 2),
            "new_matview" => self.free("matview", "m", 1),
            "new_prepared" => self.free("prepared", "p", 3),
            "new_column" => {
                let kind = self.expand("column @table")?;
                self.free(&kind, "c", 3)
            }
            "called" => self.expand("{true|false}"),
            "start" => self.expand("{1|1|40|200|3000}"),
            "position" => self.position("'@sequence'"),
            "identity_position" => self.position("pg_get_serial_sequence('@identified', '@identity')"),
            _ => panic!("no pattern may have @{word}"),
        }
    }

    fn names(&self, kind: &str) -> Vec<String> {
        self.objects.lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix('|')).map(Into::into).collect()
    }

    fn existing(&mut self, kind: &str) -> Option<String> {
        self.names(kind).choose(self.random).cloned()
    }

    fn part(&mut self, kind: &str, owner: &str) -> Option<String> {
        let owner = self.word(owner)?;
        self.existing(&format!("{kind} {owner}"))
    }

    /// There are few names, so that those of dropped and renamed objects come back.
    fn free(&mut self, kind: &str, prefix: &str, count: usize) -> Option<String> {
        let taken = self.names(kind);
        (0..count).map(|n| format!("{prefix}{n}")).find(|name| !taken.contains(name))
    }

    /// A value near the sequence's keys, its position or its end.
    fn position(&mut self, sequence: &str) -> Option<String> {
        let query = self.expand(&format!(
            "SELECT {{judge.highest_key(s) + {{0|0|1|1|2|7}}|judge.highest_key(s) + 1\
             |judge.position(s)::numeric + {{-3|-1|0|1|5|60|2500}}|{{0|1|1|10|100|last - 2|last}}}} \
             FROM CAST({sequence} AS regclass) s JOIN pg_sequence ON seqrelid = s, least(seqmax, 1::bigint << 62) last"
        ))?;
        (self.ask)(&query).filter(|value| !value.is_empty())
    }
}

/// Splits what follows an opening brace into its alternatives, and what follows the closing one.
fn alternatives(text: &str) -> (Vec<&str>, &str) {
    let (mut found, mut depth, mut start) = (Vec::new(), 0, 0);
    for (at, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            '|' | '}' if depth == 0 => {
                found.push(&text[start..at]);
                start = at + 1;
                if character == '}' {
                    return (found, &text[start..]);
                }
            }
            _ => {}
        }
    }
    panic!("a brace is not closed in {text}")
}
