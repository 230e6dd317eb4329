//! The ways in which an operator copies a server.

use crate::Server;
use crate::sandbox::{self, PASSWORD, command, run};
use crate::server::conninfo;
use std::path::{Path, PathBuf};

impl Server {
    /// A running standby, which streams through `upstream_port`.
    pub fn standby(&self, upstream_port: u16, settings: &[&str]) -> Server {
        let mut standby = self.backup(settings);
        standby.follow(upstream_port);
        standby
    }

    /// Starts a stopped server as a standby.
    pub fn follow(&mut self, upstream_port: u16) {
        self.configure(&[&format!("primary_conninfo = '{} application_name=standby'", conninfo(upstream_port))]);
        sandbox::write(&self.data().join("standby.signal"), "");
        self.boot();
    }

    /// A base backup, not yet running.
    pub fn backup(&self, settings: &[&str]) -> Server {
        let copy = Server::blank(&self.bindir);
        run(self.client("pg_basebackup").args(["--checkpoint=fast", "--no-sync", "-D"]).arg(copy.data()));
        copy.configure(settings);
        copy
    }

    /// Starts a base backup by point-in-time recovery, to the end of the backup.
    pub fn recover_in_time(&mut self) {
        self.configure(&["restore_command = 'false'"]);
        sandbox::write(&self.data().join("recovery.signal"), "");
        self.boot();
        self.await_true("NOT pg_is_in_recovery()");
    }

    /// Gives a base backup all the WAL that its stopped source has written since, as an archive would.
    pub fn take_wal_of(&self, source: &Server) {
        run(command("cp").arg("-a").arg(source.data().join("pg_wal")).arg(self.data()));
    }

    /// Throws away the WAL of a server that is not running.
    pub fn reset_wal(&self) {
        run(command("rm").arg("-f").arg(self.data().join("postmaster.pid")));
        run(command(self.bindir.join("pg_resetwal")).arg("-f").arg(self.data()));
    }

    /// Gives a stopped server the files of another, which so come to run under its host and port.
    pub fn replace_files_with(&self, other: &Server) {
        std::fs::remove_dir_all(self.data()).unwrap();
        run(command("cp").arg("-a").arg(other.data()).arg(self.data()));
        self.configure(&[]);
    }

    /// For a stopped standby of `publisher`. From PostgreSQL 17.
    pub fn convert_to_subscriber(&self, publisher: &Server) {
        let (folder, port) = (self.file(""), self.port.to_string());
        let mut convert = command(self.bindir.join("pg_createsubscriber"));
        convert.current_dir(folder).env("PGPASSWORD", &*PASSWORD).args(["-U", "postgres", "-p", &port]);
        run(convert.args(["-P", &conninfo(publisher.port), "-D"]).arg(self.data()));
    }

    /// A copy of a stopped server's files, not yet running.
    pub fn cold_copy(&self) -> Server {
        let copy = Server::blank(&self.bindir);
        run(command("cp").arg("-a").arg(self.data()).arg(copy.data()));
        copy.configure(&[]);
        copy
    }

    /// Takes a stopped server back to a `cold_copy` of it, as a snapshot of its disk would: the
    /// files that stay the same keep their identity.
    pub fn roll_back_to(&self, snapshot: &Server) {
        let keep = self.file("PG_VERSION");
        std::fs::rename(self.data().join("PG_VERSION"), &keep).unwrap();
        std::fs::remove_dir_all(self.data()).unwrap();
        run(command("cp").arg("-a").arg(snapshot.data()).arg(self.data()));
        std::fs::rename(keep, self.data().join("PG_VERSION")).unwrap();
        self.configure(&[]);
    }

    /// Of the database `postgres`, unless `options` say otherwise.
    pub fn dump(&self, options: &[&str]) -> PathBuf {
        let file = self.file(&format!("dump-{:x}", rand::random::<u32>()));
        run(self.client("pg_dump").arg("-Fc").args(options).arg("-f").arg(&file));
        file
    }

    pub fn restore(&self, dump: &Path, options: &[&str]) {
        run(self.client("pg_restore").args(["--exit-on-error", "--dbname=postgres"]).args(options).arg(dump));
    }

    /// A new running server with nothing but a dump in it.
    pub fn from_dump(dump: &Path, settings: &[&str]) -> Server {
        let mut server = Server::create(&sandbox::bindir(), settings);
        server.boot();
        server.restore(dump, &[]);
        server
    }

    /// From a stopped server. The new one is not yet running.
    pub fn pg_upgrade(&self, settings: &[&str]) -> Server {
        let (new, folder) = (Server::create(&sandbox::bindir(), settings), sandbox::folder());
        let paths = [("-b", self.bindir.clone()), ("-B", new.bindir.clone()), ("-d", self.data()), ("-D", new.data())];
        let mut upgrade = command(new.bindir.join("pg_upgrade"));
        upgrade.current_dir(&folder).env("PGPASSWORD", &*PASSWORD).args(["--username=postgres", "--no-sync"]);
        run(upgrade.args(paths.into_iter().flat_map(|(option, path)| [option.into(), path])));
        new
    }
}
