//! One connection, with results as text.

use crate::sandbox::PASSWORD;
use postgres::{NoTls, SimpleQueryMessage};
use std::io::Write;
use std::time::Duration;

pub struct Session(pub postgres::Client);

/// An error from the server, as "SQLSTATE: message hint".
#[derive(Debug)]
pub struct Refusal(pub String);

impl From<postgres::Error> for Refusal {
    fn from(error: postgres::Error) -> Refusal {
        Refusal(match error.as_db_error() {
            Some(error) => format!("{}: {} {}", error.code().code(), error.message(), error.hint().unwrap_or("")),
            None => format!("lost: {error}"),
        })
    }
}

impl Refusal {
    /// The statement that the hint says to run.
    #[track_caller]
    pub fn remedy(&self) -> &str {
        let Some(statement) = self.statement() else { panic!("no statement in {:?}", self.0) };
        statement
    }

    /// The server has gone, or is going.
    pub fn is_of_connection(&self) -> bool {
        self.0.starts_with("lost: ") || self.0.starts_with("57P0")
    }

    /// The same, for a hint that may have none.
    pub fn statement(&self) -> Option<&str> {
        let found = ["run ", "Run ", "it with "]
            .iter()
            .filter_map(|word| self.0.rsplit_once(word)?.1.split_inclusive(';').next())
            .next();
        found.filter(|statement| statement.ends_with(';'))
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Refusal {
        assert!(self.0.contains(part), "expected {part:?} in {:?}", self.0);
        self
    }
}

impl Session {
    pub fn open(port: u16, database: &str, user: &str) -> Result<Session, Refusal> {
        let mut config = postgres::Config::new();
        config.host("127.0.0.1").port(port).dbname(database).user(user).password(&*PASSWORD);
        Ok(Session(config.connect_timeout(Duration::from_secs(10)).connect(NoTls)?))
    }

    /// All rows, a line each, with `|` between the columns.
    pub fn try_sql(&mut self, sql: &str) -> Result<String, Refusal> {
        let rows = self.0.simple_query(sql)?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).unwrap_or("")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        Ok(rows.collect::<Vec<_>>().join("\n"))
    }

    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> String {
        match self.try_sql(sql) {
            Ok(rows) => rows,
            Err(Refusal(error)) => panic!("{sql}\n{error}"),
        }
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        self.sql(sql).parse().unwrap()
    }

    #[track_caller]
    pub fn refusal(&mut self, sql: &str) -> Refusal {
        self.try_sql(sql).expect_err(sql)
    }

    /// `target` is a table and its columns.
    pub fn copy(&mut self, target: &str, lines: &str) -> Result<u64, Refusal> {
        let mut writer = self.0.copy_in(&format!("COPY {target} FROM STDIN"))?;
        writer.write_all(lines.as_bytes()).unwrap();
        Ok(writer.finish()?)
    }

    /// The backend's resident memory that is not shared, in kB.
    pub fn memory(&mut self) -> i64 {
        self.number(r"SELECT substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\s*(\d+)')")
    }

    /// The values of `count` calls, in the order of the calls.
    pub fn draw(&mut self, call: &str, count: usize) -> Result<Vec<i64>, Refusal> {
        let rows = self.0.query_typed(&format!("SELECT ARRAY(SELECT {call} FROM generate_series(1, {count}))"), &[])?;
        Ok(rows[0].get(0))
    }
}
