//! Reads and writes the fleet's marker. See `logic::fleet::marker`.

use super::record;
use crate::logic::error::Result;
use crate::logic::fleet::marker;
use crate::pg::comment;

/// Before a database that knows of no fleet grants anything, or founds one.
pub fn heed() -> Result<()> {
    if marker::is_needed(&record::load()?)
        && let (_, Some(fleet)) = marker::split(&comment::get())
    {
        record::change(|record| marker::heed(record, fleet))?;
    }
    Ok(())
}

pub fn keep() -> Result<()> {
    let (record, found) = (record::load()?, comment::get());
    if marker::written(&found, &record) != found {
        comment::change(|found| marker::written(found, &record));
    }
    Ok(())
}
