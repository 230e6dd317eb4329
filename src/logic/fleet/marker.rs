//! The sentence in the extension's comment by which a copy that has no record learns of its fleet.

use super::record::{FleetId, Record, Standing};

const OPENING: &str = " (in fleet ";
const DIGITS: usize = 16;

/// The comment without the marker, and the fleet that the marker names.
pub fn split(comment: &str) -> (&str, Option<FleetId>) {
    let found = || {
        let (rest, digits) = comment.strip_suffix(')')?.rsplit_once(OPENING)?;
        let fleet = u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == DIGITS)?;
        Some((rest, Some(FleetId(fleet as i64))))
    };
    found().unwrap_or((comment, None))
}

/// The comment as it should be in a database with this record.
pub fn written(comment: &str, record: &Record) -> String {
    match (record.has_fleet(), record.standing) {
        // It has yet to heed any marker that it was given.
        (false, _) => comment.into(),
        (true, Standing::Alone) => split(comment).0.into(),
        (true, _) => format!("{}{OPENING}{})", split(comment).0, record.fleet),
    }
}

/// Whether a marker is all that could tell this database of a fleet.
pub fn is_needed(record: &Record) -> bool {
    record.standing == Standing::Alone && !record.has_fleet()
}

/// The database counts as one that has left the fleet. Its tenure stays, since the fleet's own
/// counters may be on their way in the same dump.
pub fn heed(record: &mut Record, fleet: FleetId) {
    if is_needed(record) {
        (record.fleet, record.standing) = (fleet, Standing::Joined);
        record.unshared += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logic::fleet::record::Term;

    #[test]
    fn a_marker_comes_and_goes_with_the_fleet_and_keeps_the_rest() {
        let mut record = Record::default();
        assert_eq!(written("ours (in fleet 7)", &record), "ours (in fleet 7)");
        heed(&mut record, FleetId(-2));
        let marked = written("ours (in fleet 7)", &record);
        assert_eq!(split(&marked), ("ours (in fleet 7)", Some(FleetId(-2))));
        assert_eq!(written(&marked, &record), marked);
        assert_eq!(written(&marked, &Record::default()), marked);

        let mut detached = Record { term: Term(1), ..Record::default() };
        heed(&mut detached, FleetId(-2));
        assert_eq!(written(&marked, &detached), "ours (in fleet 7)");
    }
}
