//! Turns an `Error` into a PostgreSQL error.

use super::text;
use crate::error::{Error, Failure};
use pgrx::pg_sys::panic::ErrorReport;

impl From<Error> for ErrorReport {
    fn from(error: Error) -> ErrorReport {
        let failure = Failure::from(error);
        // PostgreSQL's MAKE_SQLSTATE: six bits a character.
        let code = failure.sqlstate.bytes().rev().fold(0, |code, c| code << 6 | i32::from(c.wrapping_sub(b'0') & 63));
        let report = ErrorReport::new(code.into(), readable(failure.message), "idgen");
        match failure.hint {
            Some(hint) => report.set_hint(readable(hint)),
            None => report,
        }
    }
}

#[cold]
pub fn raise(error: Error) -> ! {
    ErrorReport::from(error).report(pgrx::PgLogLevel::ERROR);
    unreachable!("an ERROR does not return")
}

/// pgrx can only report UTF-8, so other databases get ASCII with PostgreSQL's Unicode escapes.
fn readable(message: String) -> String {
    if text::database_is_utf8() {
        return message;
    }
    message.chars().map(|c| if c.is_ascii() { c.to_string() } else { format!("\\+{:06X}", u32::from(c)) }).collect()
}
