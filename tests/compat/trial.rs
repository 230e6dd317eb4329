//! One run of a program, in a database of its own, with a record of what it does and leaves behind.

use crate::judge::{Record, compare};
use crate::servers::{UNADOPTED, adopt, idgen_server, plain_server};
use idgen_tests::sandbox::{self, PASSWORD, project, run};
use idgen_tests::{Server, Session};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// The name of the program's database, and of its role, which owns that and has no other right.
pub const APP: &str = "app";

#[derive(Clone, Copy, PartialEq)]
enum Adoption {
    Never,
    BeforeMigrations,
    AfterMigrations,
}

pub struct Trial {
    pub server: Server,
    adoption: Adoption,
    folder: TempDir,
    record: Record,
    steps: usize,
}

/// Runs `program` on plain PostgreSQL, adopted before its migrations, and adopted after them.
pub fn compare_program(name: &str, program: impl Fn(&mut Trial)) {
    let record = |adoption| {
        let mut trial = Trial::start(adoption);
        program(&mut trial);
        trial.note_database();
        trial.record
    };
    let plain = record(Adoption::Never);
    let (before, after) = (format!("{name}-adopted-before"), format!("{name}-adopted-after"));
    compare(
        name,
        &plain,
        &[(&before, record(Adoption::BeforeMigrations)), (&after, record(Adoption::AfterMigrations))],
    );
}

/// A file of tests/compat/apps.
pub fn app_file(name: &str) -> PathBuf {
    project().join("tests/compat/apps").join(name)
}

impl Trial {
    fn start(adoption: Adoption) -> Trial {
        let server = if adoption == Adoption::Never { plain_server() } else { idgen_server() };
        server.sql(&format!("CREATE ROLE {APP} LOGIN PASSWORD '{}'", *PASSWORD));
        // Synapse takes no other locale.
        server.sql(&format!("CREATE DATABASE {APP} OWNER {APP} TEMPLATE template0 LOCALE 'C'"));
        let mut trial = Trial { server, adoption, folder: sandbox::folder(), record: Record::new(), steps: 0 };
        trial.adopt_if(Adoption::BeforeMigrations);
        trial
    }

    /// A program calls this once it has made its tables, and best also some rows.
    pub fn has_migrated(&mut self) {
        self.adopt_if(Adoption::AfterMigrations);
    }

    fn adopt_if(&mut self, now: Adoption) {
        if self.adoption == now {
            adopt(&mut self.server.connect_to(APP), "public", "public");
        }
    }

    /// The program's working folder, and its home.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn session(&self) -> Session {
        Session::open(self.server.port, APP, APP).unwrap()
    }

    /// A command that is pointed at the database, and has none of the caller's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LANG", "C.UTF-8").env("TZ", "UTC");
        command.envs(self.server.environment()).env("PGUSER", APP).env("PGDATABASE", APP);
        command.env("HOME", self.folder()).current_dir(self.folder()).stdin(Stdio::null());
        command
    }

    /// Records a command's output. It must succeed on plain PostgreSQL.
    pub fn step(&mut self, name: &str, command: &mut Command) {
        self.step_with(name, command, str::to_owned);
    }

    /// The same for output that varies from run to run, of which `steady` keeps the rest.
    pub fn step_with(&mut self, name: &str, command: &mut Command, steady: impl Fn(&str) -> String) {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let (out, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if output.status.success() {
            return self.note(name, steady(&out));
        }
        let failure = format!("{out}{}\n{errors}", output.status);
        assert!(self.adoption != Adoption::Never, "{name} fails on plain PostgreSQL:\n{failure}");
        self.note(name, failure);
    }

    /// Adds a part to the record. The parts are numbered, so that a cause is shown before its effects.
    pub fn note(&mut self, name: &str, text: String) {
        self.steps += 1;
        self.record.insert(format!("{:02}-{}", self.steps, name.replace(' ', "-")), text);
    }

    /// Records the schema, each sequence's position, and the keys that came from sequences. Every run ends with this.
    pub fn note_database(&mut self) {
        let schema =
            self.dump("--schema-only", |line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"));
        let positions = self.dump("--data-only", |line| line.starts_with("SELECT pg_catalog.setval"));
        let mut session = self.session();
        let sequences = session.sql("SELECT * FROM pg_sequences WHERE schemaname = 'public' ORDER BY sequencename");
        assert!(!sequences.is_empty(), "the program made no sequence");
        if self.adoption != Adoption::Never {
            assert_eq!(session.sql(UNADOPTED), "", "these sequences were not adopted");
        }
        let keys: Vec<_> = session.sql(KEY_QUERIES).lines().map(|query| session.sql(query)).collect();
        let parts = [("schema", schema), ("setval", positions), ("pg_sequences", sequences), ("keys", keys.join("\n"))];
        for (name, text) in parts {
            self.note(name, text);
        }
    }

    /// The lines of a dump by the tables' owner that are `wanted`.
    fn dump(&self, section: &str, wanted: impl Fn(&str) -> bool) -> String {
        let mut pg_dump = self.command(sandbox::bindir().join("pg_dump"));
        let dump = run(pg_dump.args(["--schema=public", "--no-security-labels", section]));
        dump.lines().filter(|line| wanted(line)).collect::<Vec<_>>().join("\n")
    }
}

/// A query for the values of each column that owns a sequence.
const KEY_QUERIES: &str = "
    SELECT format('SELECT %L, array_agg(%2$I ORDER BY %2$I) FROM %3$I', relname || '.' || attname, attname, relname)
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
    WHERE relkind IN ('r', 'p') AND relnamespace = 'public'::regnamespace
    AND (attrelid, attnum) IN (
        SELECT refobjid, refobjsubid FROM pg_depend JOIN pg_sequence ON seqrelid = objid WHERE classid = 'pg_class'::regclass)
    ORDER BY relname, attname";
