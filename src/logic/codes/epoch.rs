//! Reads `idgen.epoch`. PostgreSQL's own parser will not do: its result depends on `DateStyle`
//! and `TimeZone`, and it accepts `today`.

use crate::logic::time::UnixTime;
use jiff::civil::{Date, DateTime};
use jiff::{Timestamp, ZonedDateTime, tz};

/// Spellings whose day and month cannot be mistaken for each other.
const DATE_FORMATS: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y"];
/// Anything smaller is more likely Unix seconds, or a date written as digits.
const LEAST_MILLISECONDS: i64 = 100_000_000_000;
/// The year 2200, which leaves room for the whole time field in the stored forms.
const LATEST: i64 = 7_258_118_400_000;

/// The error says why the text is not an epoch.
pub fn parse(text: &str) -> Result<UnixTime, &'static str> {
    let text = text.trim();
    let epoch = match text.parse::<i64>() {
        Ok(1..LEAST_MILLISECONDS) => {
            return Err(
                "A number is read as Unix milliseconds, and this one looks like seconds or a date. Write it as YYYY-MM-DD.",
            );
        }
        Ok(milliseconds) => milliseconds,
        Err(_) => timestamp(text)
            .ok_or("Write YYYY-MM-DD, optionally with a time and a zone, or Unix milliseconds.")?
            .as_millisecond(),
    };
    if (0..=LATEST).contains(&epoch) { Ok(UnixTime(epoch)) } else { Err("The epoch must be between 1970 and 2200.") }
}

fn timestamp(text: &str) -> Option<Timestamp> {
    let (local, last_word) = text.rsplit_once(' ').map_or((text, ""), |(local, word)| (local.trim_end(), word));
    let in_zone = |local: &str, zone| Some(civil(local)?.to_zoned_datetime(zone).ok()?.timestamp());
    if last_word.starts_with(['+', '-']) {
        return format!("{}{last_word}", civil(local)?).parse().ok();
    }
    if let Ok(zone) = tz::db().get(last_word) {
        return in_zone(local, zone);
    }
    let with_zone = text.parse().ok().or_else(|| text.parse::<ZonedDateTime>().ok().map(|zoned| zoned.timestamp()));
    with_zone.or_else(|| in_zone(text, tz::TimeZone::UTC))
}

fn civil(text: &str) -> Option<DateTime> {
    text.parse().ok().or_else(|| {
        let text = text.replace(',', "");
        let (date, time) = match text.rsplit_once(' ') {
            Some((date, time)) if time.contains(':') => (date, time.parse().ok()?),
            _ => (text.as_str(), jiff::civil::Time::midnight()),
        };
        DATE_FORMATS.iter().find_map(|format| Date::strptime(format, date).ok()).map(|date| date.to_datetime(time))
    })
}
