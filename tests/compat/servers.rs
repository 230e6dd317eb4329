//! The servers that are compared, and the software that runs on them.

use idgen_tests::sandbox::{bindir, project, run};
use idgen_tests::server::LOCAL;
use idgen_tests::{Server, Session};
use std::path::PathBuf;
use std::process::Command;

/// A query for the sequences of `public` that idgen has not taken, which would make a comparison idle.
pub const UNADOPTED: &str = "
    SELECT relname FROM pg_class WHERE relkind = 'S' AND relnamespace = 'public'::regnamespace
    AND oid NOT IN (SELECT objoid FROM pg_seclabel WHERE provider = 'idgen' AND classoid = 'pg_class'::regclass)";

/// The reference, which does not even load idgen.
pub fn plain_server() -> Server {
    booted("shared_preload_libraries = ''")
}

/// A single server that loads idgen, and has the extension in no database yet.
pub fn idgen_server() -> Server {
    booted(LOCAL)
}

fn booted(setting: &str) -> Server {
    let mut server = Server::create(&bindir(), &[setting]);
    server.boot();
    server
}

/// Installs the extension in the schema `home`, and adopts every sequence of `schema`.
pub fn adopt(session: &mut Session, home: &str, schema: &str) {
    session.sql(&format!("CREATE EXTENSION idgen SCHEMA {home}"));
    let skipped = format!("SELECT * FROM {home}.idgen_adopt_schema('{schema}') WHERE outcome <> 'adopted'");
    assert_eq!(session.sql(&skipped), "");
}

/// Installs a suite or a program if it is missing, and returns its folder.
pub fn installed(name: &str) -> PathBuf {
    run(Command::new(project().join("scripts/compat.sh")).arg(name));
    project().join("target/compat").join(name)
}
