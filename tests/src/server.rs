//! A disposable server. It stops, and its files go, when it is dropped.

use crate::sandbox::{self, command, run};
use crate::{Refusal, Session, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use tempfile::TempDir;

pub const LOCAL: &str = "idgen.allocator = 'local'";
/// A member then holds only the blocks and the lease that it is using.
pub const NO_RESERVE: &str = "idgen.reserve = 0";
/// A setting that makes `set_clock` work.
pub const FAKE_CLOCK: &str = "# fake clock";
/// Settings under which WAL that nobody flushes is lost in a crash.
pub const LAZY_WAL: &str = "synchronous_commit = off\nwal_writer_delay = 10s\nwal_buffers = 16MB\nautovacuum = off";

/// Tests kill processes, never the machine, so they need no fsync.
const BASE: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_preload_libraries = 'idgen'
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
fsync = off
jit = off
statement_timeout = 100s
timezone = 'UTC'
max_prepared_transactions = 100
wal_keep_size = 256MB
wal_retrieve_retry_interval = 100ms
";

pub struct Server {
    pub port: u16,
    _reserved: sandbox::Port,
    pub(crate) bindir: PathBuf,
    folder: TempDir,
    process: Option<Child>,
}

impl Server {
    /// Running, with the extension in the database `postgres`.
    pub fn start(settings: &[&str]) -> Server {
        let mut server = Server::create(&sandbox::bindir(), settings);
        server.boot();
        server.sql("CREATE EXTENSION idgen");
        server
    }

    /// Its own allocator, with the tag `t`.
    pub fn local(settings: &[&str]) -> Server {
        let server = Server::start(&[&[LOCAL], settings].concat());
        server.sql("SELECT segment_create('t')");
        server
    }

    pub fn member(allocator_port: u16, settings: &[&str]) -> Server {
        Server::start(&[&[pointing_at(allocator_port).as_str()], settings].concat())
    }

    /// Running a real release. None if its commit was not there to build it from.
    pub fn released(version: &str, settings: &[&str]) -> Option<Server> {
        let library = sandbox::release(version)?;
        let path = format!("dynamic_library_path = '{}:$libdir'", library.display());
        let mut server = Server::create(&sandbox::bindir(), &[&[path.as_str()], settings].concat());
        server.boot();
        server.sql(&format!("CREATE EXTENSION idgen VERSION '{version}'"));
        assert_eq!(server.sql("SELECT idgen_status()->>'version'"), version);
        Some(server)
    }

    /// Not yet running, and empty.
    pub fn create(bindir: &Path, settings: &[&str]) -> Server {
        static TEMPLATES: LazyLock<Mutex<HashMap<PathBuf, PathBuf>>> = LazyLock::new(Mutex::default);
        let template = TEMPLATES.lock().unwrap().entry(bindir.into()).or_insert_with(|| initdb(bindir)).clone();
        let server = Server::blank(bindir);
        run(command("cp").arg("-a").arg(template).arg(server.data()));
        server.configure(&[&[BASE], settings].concat());
        server
    }

    pub(crate) fn blank(bindir: &Path) -> Server {
        let port = sandbox::Port::reserve();
        let server = Server {
            port: port.number,
            _reserved: port,
            bindir: bindir.into(),
            folder: sandbox::folder(),
            process: None,
        };
        server.set_clock("+0");
        server
    }

    pub fn data(&self) -> PathBuf {
        self.file("data")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file("log")).unwrap_or_default()).into()
    }

    pub fn has_crashed_by_itself(&self) -> bool {
        self.log().lines().any(|line| line.contains("terminated by signal") && !line.contains("signal 9"))
    }

    fn configuration(&self) -> String {
        fs::read_to_string(self.data().join("postgresql.conf")).unwrap()
    }

    /// Appends to postgresql.conf.
    pub fn configure(&self, settings: &[&str]) {
        let all = format!("{}\n{}\nport = {}\n", self.configuration(), settings.join("\n"), self.port);
        sandbox::write(&self.data().join("postgresql.conf"), &all);
    }

    /// Returns once new sessions have the settings.
    pub fn reload(&self, settings: &[&str]) {
        self.configure(settings);
        let before = self.sql("SELECT pg_conf_load_time()");
        self.sql("SELECT pg_reload_conf()");
        until("the reload", || self.sql("SELECT pg_conf_load_time()") != before);
    }

    /// In libfaketime's terms: an offset such as `-3600`, or a time at which to stand still.
    pub fn set_clock(&self, time: &str) {
        sandbox::write(&self.file("clock"), time);
    }

    /// Leaves snowflake IDs ahead of the clock, which must be fake.
    pub fn run_ahead(&self, seconds: u32) {
        self.set_clock(&format!("+{seconds}"));
        self.sql("SELECT snowflake_next()");
        self.set_clock("+0");
    }

    pub fn boot(&mut self) {
        assert!(self.try_boot(), "the server did not start");
    }

    /// False if the server refuses to start.
    pub fn try_boot(&mut self) -> bool {
        let mut logged = 0;
        until("the server is up", || {
            let ended = self.process.as_mut().is_none_or(|process| process.try_wait().unwrap().is_some());
            // The children of a killed postmaster hold its memory for a moment.
            if ended && self.process.take().is_some() && !self.log()[logged..].contains("is still in use") {
                return true;
            }
            if ended {
                logged = self.log().len();
                self.process = Some(self.spawn());
            }
            Session::open(self.port, "postgres", "postgres").is_ok()
        });
        self.process.is_some()
    }

    fn spawn(&self) -> Child {
        let log = fs::File::options().create(true).append(true).open(self.file("log")).unwrap();
        let mut postgres = command(self.bindir.join("postgres"));
        postgres.arg("-D").arg(self.data()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0);
        if self.configuration().contains(FAKE_CLOCK) {
            postgres.env("LD_PRELOAD", &*sandbox::FAKETIME).env("FAKETIME_TIMESTAMP_FILE", self.file("clock"));
            postgres.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        postgres.spawn().unwrap()
    }

    pub fn stop(&mut self) {
        self.end(Signal::SIGINT);
    }

    pub fn restart(&mut self) {
        self.stop();
        self.boot();
    }

    /// `kill -9` of the postmaster and all its children, which get no chance to write.
    pub fn crash(&mut self) {
        self.signal_all(Signal::SIGSTOP);
        self.signal_all(Signal::SIGKILL);
        self.end(Signal::SIGKILL);
    }

    /// `kill -9` of the postmaster alone.
    pub fn kill_postmaster(&mut self) {
        self.end(Signal::SIGKILL);
    }

    /// `kill -9` of a backend, or of `idgen worker`. Returns once the server has recovered.
    pub fn kill_child(&self, backend_type: &str) {
        let (mut victim, recoveries) = (self.connect(), self.log().matches("reinitializing").count());
        let pid = match backend_type {
            "client backend" => victim.number("SELECT pg_backend_pid()"),
            other => self.pid_of(other),
        };
        kill(Pid::from_raw(pid as i32), Signal::SIGKILL).unwrap();
        until("the crash is noticed", || self.log().matches("reinitializing").count() > recoveries);
        until("the server has recovered", || Session::open(self.port, "postgres", "postgres").is_ok());
    }

    pub fn pid_of(&self, backend_type: &str) -> i64 {
        let query = format!("SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}'");
        self.await_value(&query).parse().unwrap()
    }

    pub fn freeze(&self) {
        self.signal_all(Signal::SIGSTOP);
    }

    /// Until `thaw`, or the server's end.
    pub fn freeze_child(&self, backend_type: &str) {
        let asleep = format!(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}' AND wait_event_type = 'Extension'"
        );
        kill(Pid::from_raw(self.await_value(&asleep).parse().unwrap()), Signal::SIGSTOP).unwrap();
    }

    pub fn thaw(&self) {
        self.signal_all(Signal::SIGCONT);
    }

    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    pub fn catch_up_with(&self, primary: &Server) {
        let position = primary.sql("SELECT pg_current_wal_flush_lsn()");
        self.await_true(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"));
    }

    fn signal_all(&self, signal: Signal) {
        let Some(postmaster) = self.process.as_ref().map(Child::id) else { return };
        let children =
            || fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children")).unwrap_or_default();
        // A stopped postmaster forks no more children. Any other signal reaches it last.
        let first = (signal == Signal::SIGSTOP).then(|| kill(Pid::from_raw(postmaster as i32), signal));
        for pid in children()
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .chain(first.is_none().then_some(postmaster as i32))
        {
            let _ = kill(Pid::from_raw(pid), signal);
        }
    }

    fn end(&mut self, signal: Signal) {
        let Some(mut process) = self.process.take() else { return };
        let _ = kill(Pid::from_raw(process.id() as i32), signal);
        until("the server has stopped", || process.try_wait().unwrap().is_some());
    }

    /// One of PostgreSQL's client programs, pointed at this server.
    pub fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut client = command(self.bindir.join(program));
        client.envs(self.environment());
        client
    }

    /// A new database with the extension.
    pub fn add_database(&self, name: &str) -> Session {
        self.sql(&format!("CREATE DATABASE {name}"));
        let mut session = self.connect_to(name);
        session.sql("CREATE EXTENSION idgen");
        session
    }

    /// Makes the table `orders` on `shard` one partition of this server's `parent`, over postgres_fdw.
    pub fn attach(&self, parent: &str, shard: &Server, modulus: usize, remainder: usize) {
        let (port, password) = (shard.port, &*sandbox::PASSWORD);
        self.sql(&format!(
            "CREATE EXTENSION IF NOT EXISTS postgres_fdw;
             CREATE SERVER IF NOT EXISTS shard_{port} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{port}', dbname 'postgres');
             CREATE USER MAPPING IF NOT EXISTS FOR postgres SERVER shard_{port} OPTIONS (user 'postgres', password '{password}');
             CREATE FOREIGN TABLE {parent}_{remainder} PARTITION OF {parent} FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder})
             SERVER shard_{port} OPTIONS (table_name 'orders')"
        ));
    }

    /// Returns once a member has saved all that its allocator knows now, and has told it so.
    pub fn await_memory(&self) {
        let tag = format!("learnt {:x}", rand::random::<u64>());
        self.sql(&format!("SELECT segment_create('{tag}')"));
        // Only learning brings these values. A row shows before it is durable, but the next round waits for that.
        for value in [424242, 424243] {
            self.sql(&format!("SELECT segment_advance('{tag}', {value})"));
            until("the member has learnt", || self.remembers(&tag, value));
        }
    }

    /// A query for how many values of a tag a member has in reserve.
    pub fn held(tag: &str) -> String {
        let sizes: Vec<_> = (0..8).map(|range| format!("last_{range} - after_{range}")).collect();
        format!(
            "SELECT coalesce(sum({}), 0) FROM idgen.reserves JOIN idgen.seat USING (owner_id) WHERE tag = '{tag}'",
            sizes.join(" + ")
        )
    }

    fn remembers(&self, tag: &str, value: i64) -> bool {
        // 0.2.0 kept a member's memory in a file.
        if self.sql("SELECT to_regclass('idgen.seat') IS NULL") == "t" {
            let memory = fs::read_to_string(self.data().join("idgen/memory.jsonl")).unwrap();
            return memory.lines().any(|line| line.contains(tag) && line.contains(&value.to_string()));
        }
        let home = self.await_value("SELECT datname FROM pg_stat_activity WHERE backend_type = 'idgen agent'");
        self.connect_to(&home)
            .number(&format!("SELECT count(*) FROM idgen.counters WHERE tag = '{tag}' AND value >= {value}"))
            > 0
    }

    /// Prints a query and its result, as psql shows it.
    pub fn show(&self, sql: &str) {
        println!("{sql}\n\n{}\n", run(self.client("psql").args(["-X", "-q", "-P", "footer=off", "-c", sql])));
    }

    pub fn environment(&self) -> [(&'static str, String); 5] {
        [
            ("PGHOST", "127.0.0.1".into()),
            ("PGPORT", self.port.to_string()),
            ("PGUSER", "postgres".into()),
            ("PGPASSWORD", sandbox::PASSWORD.clone()),
            ("PGDATABASE", "postgres".into()),
        ]
    }

    #[track_caller]
    pub fn connect(&self) -> Session {
        self.connect_to("postgres")
    }

    #[track_caller]
    pub fn connect_to(&self, database: &str) -> Session {
        Session::open(self.port, database, "postgres").unwrap()
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.connect().sql(sql)
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.connect().number(sql)
    }

    #[track_caller]
    pub fn refusal(&self, sql: &str) -> Refusal {
        self.connect().refusal(sql)
    }

    /// A call that goes past idgen gets no value from the sequence.
    #[track_caller]
    pub fn assert_closed(&self, sequence: &str) {
        let unreached = "CREATE FUNCTION pg_temp.unreached(regclass) RETURNS bigint LANGUAGE internal AS 'nextval_oid'";
        self.refusal(&format!("{unreached}; SELECT pg_temp.unreached('{sequence}')")).says("reached maximum value");
    }

    /// Repeats a query until it succeeds with a row.
    #[track_caller]
    pub fn await_value(&self, sql: &str) -> String {
        let mut value = String::new();
        until(sql, || {
            value = Session::open(self.port, "postgres", "postgres")
                .and_then(|mut session| session.try_sql(sql))
                .unwrap_or_default();
            !value.is_empty()
        });
        value
    }

    #[track_caller]
    pub fn await_true(&self, sql: &str) {
        self.await_value(&format!("SELECT 1 WHERE ({sql})"));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!(
                "--- end of the log of port {}\n{}",
                self.port,
                tail.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
        self.thaw();
        self.end(Signal::SIGQUIT);
    }
}

/// The password comes from the servers' passfile.
pub fn conninfo(port: u16) -> String {
    format!("host=127.0.0.1 port={port} dbname=postgres user=postgres")
}

pub fn pointing_at(port: u16) -> String {
    format!("idgen.allocator = '{}'", conninfo(port))
}

fn initdb(bindir: &Path) -> PathBuf {
    let data = sandbox::folder().keep().join("template");
    let options = [
        "--username=postgres",
        "--auth=password",
        "--encoding=UTF8",
        "--locale=C.UTF-8",
        "--data-checksums",
        "--no-sync",
    ];
    run(command(bindir.join("initdb")).args(options).arg("--pwfile").arg(sandbox::password_file()).arg(&data));
    data
}
