//! One step of a program, and how it reads in psql.

use super::exceptions::Condition;
use std::fmt::Write;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// 0 or 1.
    pub session: usize,
    pub action: Action,
    /// Unless this holds on the plain database, the step is left out on both.
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Sql(String),
    CopyIn {
        statement: String,
        rows: String,
    },
    CopyOut(String),
    /// A query for the adopted database alone, which must give no row.
    Idgen(&'static str),
    Reconnect,
    /// A clean one.
    Restart,
    Dump,
    /// The program goes on in a database that is made from the dump of `public`, where idgen is absent.
    RestoreWithoutIdgen,
    /// The program goes on in a database that is made from a whole dump, on the same server.
    Restore,
}

pub const ADOPT: Action = Action::Idgen("SELECT * FROM ext.idgen_adopt_schema('public') WHERE outcome = 'skipped'");
pub const REVERT: Action = Action::Idgen("SELECT * FROM ext.idgen_revert_schema('public') WHERE outcome = 'skipped'");
/// A sequence that was left plain would pass every comparison.
pub const FIND_UNADOPTED: Action = Action::Idgen(
    "SELECT c.oid::regclass AS unadopted FROM pg_class c JOIN pg_seclabel ON objoid = relnamespace \
     WHERE relkind = 'S' AND c.oid NOT IN (SELECT objoid FROM pg_seclabel)",
);

pub const DUMP_OPTIONS: [&str; 2] = ["--no-security-labels", "--schema=public"];
pub const ROLE: &str = "CREATE ROLE app IN ROLE pg_read_server_files";
pub const GRANTS: &str =
    "GRANT ALL ON SCHEMA public TO app; ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO app";
pub const EXTENSION: &str = "CREATE SCHEMA ext; CREATE EXTENSION idgen SCHEMA ext";

impl Action {
    /// The rows of a `COPY FROM STDIN` follow it on lines of their own.
    pub fn statement(text: &str) -> Action {
        match text.split_once('\n') {
            Some((statement, rows)) if statement.contains("FROM STDIN") => Action::CopyIn {
                statement: statement.into(),
                rows: rows.lines().map(|row| format!("{}\n", row.trim_start())).collect(),
            },
            _ if text.contains("TO STDOUT") => Action::CopyOut(text.into()),
            _ => Action::Sql(text.into()),
        }
    }

    /// It ends both sessions, or needs their locks gone.
    pub fn needs_quiet(&self) -> bool {
        matches!(self, Action::Restart | Action::Dump | Action::RestoreWithoutIdgen | Action::Restore)
    }

    pub fn text(&self) -> String {
        let dump = format!("pg_dump {}", DUMP_OPTIONS.join(" "));
        match self {
            Action::Sql(sql) | Action::CopyOut(sql) => format!("{sql};"),
            Action::CopyIn { statement, rows } => format!("{statement};\n{rows}\\."),
            Action::Idgen(sql) => format!("{sql}; -- adopted only"),
            Action::Reconnect => "\\connect".into(),
            Action::Restart => "-- Restart the server.\n\\connect".into(),
            Action::Dump => format!("\\! {dump}"),
            Action::RestoreWithoutIdgen => format!("-- Restore `{dump}` on a server without idgen, and go on there."),
            Action::Restore => "-- Restore `pg_dump` into a new database, and go on there.".into(),
        }
    }
}

/// For psql, as a superuser in a new database.
pub fn script(steps: &[Step]) -> String {
    let mut script = format!("{EXTENSION}; -- adopted only\n");
    if steps.iter().any(|step| step.action.text().contains(" app")) {
        writeln!(script, "{ROLE}; {GRANTS};").unwrap();
    }
    let mut session = steps.first().map_or(0, |step| step.session);
    for step in steps {
        if step.session != session && !step.action.needs_quiet() {
            session = step.session;
            script.push_str("-- In the other session:\n");
        }
        writeln!(script, "{}", step.action.text()).unwrap();
    }
    script
}
