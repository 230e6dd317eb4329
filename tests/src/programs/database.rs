//! One side of a comparison: a database with two sessions, which gives each step's outcome as text.

use super::step::{Action, DUMP_OPTIONS};
use crate::sandbox::{self, PASSWORD};
use crate::{Server, Session, until};
use postgres::{NoTls, SimpleQueryMessage};
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

pub struct Database {
    pub name: String,
    pub port: u16,
    /// Each is opened when it is first used.
    connections: [Option<Connection>; 2],
}

struct Connection {
    session: Session,
    pid: i64,
    notices: Arc<Mutex<String>>,
}

impl Database {
    /// It takes the place of an earlier one of that name.
    pub fn create(server: &Server, name: &str, template: &str) -> Database {
        let mut admin = administer(server.port);
        admin.sql(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"));
        admin.sql(&format!("CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy"));
        Database { name: name.into(), port: server.port, connections: [None, None] }
    }

    pub fn session(&mut self, session: usize) -> &mut Session {
        &mut self.connection(session).session
    }

    fn connection(&mut self, session: usize) -> &mut Connection {
        self.connections[session].get_or_insert_with(|| Connection::open(self.port, &self.name))
    }

    /// Returns once the backend has gone, with its locks and its temporary tables.
    pub fn disconnect(&mut self, session: usize) {
        let Some(Connection { pid, .. }) = self.connections[session].take() else { return };
        let mut admin = administer(self.port);
        let count = format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}");
        until("the backend has gone", || admin.number(&count) == 0);
    }

    pub fn disconnect_both(&mut self) {
        self.disconnect(0);
        self.disconnect(1);
    }

    /// The rows or the error, after any notices.
    pub fn execute(&mut self, session: usize, action: &Action) -> String {
        let Connection { session: Session(client), notices, .. } = self.connection(session);
        notices.lock().unwrap().clear();
        let result = match action {
            Action::Sql(sql) => client.simple_query(sql).map(|messages| messages.iter().map(line).collect()),
            Action::CopyIn { statement, rows } => copy_in(client, statement, rows),
            Action::CopyOut(statement) => Ok(copy_out(client, statement)),
            other => unreachable!("{other:?} is no statement"),
        };
        let result = result.unwrap_or_else(|error| describe(&error));
        without_identifiers(&format!("{}{result}", notices.lock().unwrap()))
    }

    /// With pg_dump's errors, if it has any.
    pub fn dump(&self, server: &Server, options: &[&str]) -> String {
        let output = server.client("pg_dump").args(options).arg(&self.name).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        // These carry a random key.
        let lines = text.lines().filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"));
        without_identifiers(&lines.map(|line| format!("{line}\n")).collect::<String>())
    }

    pub fn dump_public(&self, server: &Server) -> String {
        self.dump(server, &DUMP_OPTIONS)
    }

    /// Returns psql's errors.
    pub fn restore(&self, server: &Server, dump: &str) -> String {
        let file = server.file("dump.sql");
        sandbox::write(&file, &format!("SET client_min_messages = error;\n{dump}"));
        let mut psql = server.client("psql");
        psql.args(["--no-psqlrc", "--quiet", "--variable=VERBOSITY=terse", &self.name]);
        let output = psql.stdin(std::fs::File::open(file).unwrap()).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    }
}

impl Connection {
    fn open(port: u16, database: &str) -> Connection {
        let notices = Arc::new(Mutex::new(String::new()));
        let (mut config, heard) = (postgres::Config::new(), notices.clone());
        config.host("127.0.0.1").port(port).dbname(database).user("postgres").password(&*PASSWORD);
        config.notice_callback(move |notice| {
            heard.lock().unwrap().push_str(&format!("{}: {}\n", notice.severity(), notice.message()));
        });
        let mut session = Session(config.connect(NoTls).unwrap());
        Connection { pid: session.number("SELECT pg_backend_pid()"), session, notices }
    }
}

/// Waits for a server that an earlier program has crashed.
fn administer(port: u16) -> Session {
    let mut session = None;
    until("the server is up", || {
        session = Session::open(port, "postgres", "postgres").ok();
        session.is_some()
    });
    let mut session = session.unwrap();
    session.sql("SET lock_timeout = 0");
    session
}

fn line(message: &SimpleQueryMessage) -> String {
    let fields: Vec<_> = match message {
        SimpleQueryMessage::RowDescription(columns) => columns.iter().map(|column| column.name()).collect(),
        SimpleQueryMessage::Row(row) => (0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect(),
        SimpleQueryMessage::CommandComplete(count) => return format!("({count} rows)\n"),
        _ => return String::new(),
    };
    fields.join("|") + "\n"
}

fn describe(error: &postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) => format!("ERROR {}: {}\n", error.code().code(), error.message()),
        None => format!("The connection is lost: {error}\n"),
    }
}

fn copy_in(client: &mut postgres::Client, statement: &str, rows: &str) -> Result<String, postgres::Error> {
    let mut writer = client.copy_in(statement)?;
    writer.write_all(rows.as_bytes()).unwrap();
    Ok(format!("({} rows)\n", writer.finish()?))
}

fn copy_out(client: &mut postgres::Client, statement: &str) -> String {
    let mut rows = String::new();
    match client.copy_out(statement).map(|mut reader| reader.read_to_string(&mut rows)) {
        Ok(Ok(_)) => rows,
        Ok(Err(error)) => describe(&error.downcast().unwrap()),
        Err(error) => describe(&error),
    }
}

/// Two plain databases would differ in these too.
fn without_identifiers(text: &str) -> String {
    ["OID ", "(ID ", "pg_temp_"].iter().fold(text.into(), |text, prefix| {
        let mut parts = text.split(prefix);
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |all, part| all + prefix + part.trim_start_matches(|c: char| c.is_ascii_digit()))
    })
}
