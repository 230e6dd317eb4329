//! Turns an `Error` into a PostgreSQL error.

use super::text;
use crate::logic::error::{Error, Failure};
use pgrx::pg_sys::panic::{ErrorReport, ErrorReportWithLevel};

impl From<Error> for ErrorReport {
    fn from(error: Error) -> ErrorReport {
        let failure = Failure::from(error);
        // PostgreSQL's MAKE_SQLSTATE: six bits a character.
        let code = failure.sqlstate.bytes().rev().fold(0, |code, c| code << 6 | i32::from(c.wrapping_sub(b'0') & 63));
        let report = ErrorReport::new(code.into(), text::readable(failure.message), "idgen");
        match failure.hint {
            Some(hint) => report.set_hint(text::readable(hint)),
            None => report,
        }
    }
}

#[cold]
pub fn raise(error: Error) -> ! {
    ErrorReport::from(error).report(pgrx::PgLogLevel::ERROR);
    unreachable!("an ERROR does not return")
}

pub fn or_raise<R>(result: Result<R, Error>) -> R {
    result.unwrap_or_else(|error| raise(error))
}

/// Reports an error that does not end the statement.
pub fn warn(failure: impl Into<Failure>) {
    ErrorReport::from(Error::Relayed(failure.into())).report(pgrx::PgLogLevel::WARNING);
}

pub fn notice(message: String) {
    pgrx::notice!("{}", text::readable(message));
}

pub(super) fn to_failure(report: &ErrorReportWithLevel) -> Failure {
    let code = report.sql_error_code() as i32;
    let sqlstate = (0..5).map(|i| char::from((code >> (6 * i) & 63) as u8 + b'0')).collect();
    Failure { sqlstate, message: report.message().into(), hint: report.hint().map(String::from) }
}
