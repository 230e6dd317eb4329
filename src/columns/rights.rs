//! Who may reach a tag that belongs to a sequence, and which sequence may come to have a tag.
//!
//! Invariant: a role gets from a tag only what it could get from one of the tag's sequences.

use super::sequences::{self, Sequence};
use super::{generators, inventory, presence};
use crate::logic::error::{Error, Result};
use crate::logic::time::CatalogVersion;
use crate::pg::local::Local;
use crate::pg::sequence::{self, Right};
use crate::pg::{cache, label, schema, spi, text};
use foldhash::fast::FixedState;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;

/// The tags that one user may draw on, by their bytes in the database's encoding.
type Allowed = HashSet<SmallVec<[u8; 32]>, FixedState>;

static ALLOWED: Local<RefCell<Allowed>> = Local::new(RefCell::new(HashSet::with_hasher(FixedState::with_seed(0))));
static ALLOWED_FOR: Local<Cell<(CatalogVersion, u32)>> = Local::new(Cell::new((CatalogVersion(0), 0)));

#[inline]
pub fn check_draw(raw_tag: &[u8]) -> Result<()> {
    #[cold]
    fn look_up(raw_tag: &[u8], occasion: (CatalogVersion, u32)) -> Result<()> {
        check(&text::name("tag", raw_tag)?, Right::Nextval)?;
        let mut allowed = ALLOWED.borrow_mut();
        if ALLOWED_FOR.replace(occasion) != occasion || allowed.len() > 2 * crate::settings::max_tags() {
            allowed.clear();
        }
        allowed.insert(raw_tag.into());
        Ok(())
    }
    if !presence::is_needed() {
        return Ok(());
    }
    let occasion = (cache::version(), schema::user());
    if ALLOWED_FOR.get() == occasion && ALLOWED.borrow().contains(raw_tag) {
        Ok(())
    } else {
        look_up(raw_tag, occasion)
    }
}

/// For a tag or one of its scopes.
pub fn check(name: &str, right: Right) -> Result<()> {
    let tag = crate::logic::name::split(name).map_or(name, |(tag, _)| tag);
    // Each sequence is watched too, for a change of its rights.
    label::signal();
    let sequences: Vec<_> = sequences::of_tag(tag).into_iter().map(Sequence::find).collect::<Result<_>>()?;
    let mut sequences = sequences.into_iter().flatten().peekable();
    let Some(first) = sequences.peek().map(|first| first.qualified.clone()) else { return Ok(()) };
    for sequence in sequences {
        if sequence::has(sequence.oid, right) || right == Right::Nextval && may_write_direct(sequence.oid, tag)? {
            return Ok(());
        }
    }
    let right = if right == Right::Nextval { "USAGE" } else { "UPDATE" };
    Err(Error::TagOfSequence { tag: tag.into(), sequence: first, right })
}

/// Whether the sequence's own column names the tag in its default, as 0.1.0 had it, and is the user's to fill.
fn may_write_direct(sequence: u32, tag: &str) -> Result<bool> {
    let Some((table, _)) = sequence::column(sequence).filter(|&(table, _)| schema::may_write(table)) else {
        return Ok(false);
    };
    let names_tag = |column: &inventory::Column| {
        column.sequence().is_none() && column.generator().is_some_and(|generator| generator.tag() == Some(tag))
    };
    Ok(inventory::of_table(table)?.iter().any(names_tag))
}

/// Whether the user may have a sequence draw on the tag, and so move it.
pub fn may_join(tag: &str) -> Result<bool> {
    Ok(schema::is_superuser() || is_own_or_free(tag)? || may_call("idgen_adopt")? || may_call("idgen_adopt_schema")?)
}

fn is_own_or_free(tag: &str) -> Result<bool> {
    if generators::is_for_sequence(tag)? == Some(false) {
        return Ok(false);
    }
    let (columns, sequences) = inventory::of_tag(tag)?;
    Ok(columns.iter().map(|column| column.sequence().unwrap_or(column.relation)).chain(sequences).all(schema::is_owner))
}

/// For one of idgen's functions.
pub fn may_call(function: &str) -> Result<bool> {
    let sql = "SELECT bool_or(has_function_privilege($1::oid, oid, 'EXECUTE')) FROM pg_proc WHERE proname = $2::name AND probin = 'idgen'";
    Ok(schema::extension().is_some() && spi::value::<Option<bool>>(sql, &[&schema::user(), &function])? == Some(true))
}
