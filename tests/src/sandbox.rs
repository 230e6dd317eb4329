//! The private copy of PostgreSQL, and the account that its servers run under.

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn};
use nix::unistd::{User, geteuid};
use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

/// Of every role, since other users of the machine can reach loopback too.
pub static PASSWORD: LazyLock<String> = LazyLock::new(|| format!("{:032x}", rand::random::<u128>()));

/// PostgreSQL refuses to run as root.
static ACCOUNT: LazyLock<Option<User>> =
    LazyLock::new(|| geteuid().is_root().then(|| User::from_name("nobody").unwrap().expect("a user named nobody")));

static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let home = folder().keep();
    write(&home.join("password"), &PASSWORD);
    write(&home.join(".pgpass"), &format!("127.0.0.1:*:*:*:{}\n", *PASSWORD));
    home
});

/// The LD_PRELOAD for a fake clock.
pub static FAKETIME: LazyLock<String> = LazyLock::new(|| {
    let (source, shim) = (HOME.join("shim.c"), HOME.join("shim.so"));
    write(&source, include_str!("faketime_shim.c"));
    run(command("cc").args(["-shared", "-fPIC", "-o"]).args([&shim, &source]).arg("-ldl"));
    format!("{} {}", shim.display(), run(command("cc").arg("-print-file-name=faketime/libfaketimeMT.so.1")))
});

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).expect("run this through make, which sets up the sandbox").into()
}

pub fn bindir() -> PathBuf {
    variable("IDGEN_BINDIR")
}

pub fn pg_config(option: &str) -> String {
    run(Command::new(variable("IDGEN_PG_CONFIG")).arg(option))
}

pub fn extension_folder() -> PathBuf {
    format!("{}{}/extension", variable("IDGEN_SANDBOX").display(), pg_config("--sharedir")).into()
}

/// Makes a release installable, and returns the folder with its library. None if its commit was
/// not there to build it from.
pub fn release(version: &str) -> Option<PathBuf> {
    let folder = Some(variable("IDGEN_SANDBOX").join(version)).filter(|folder| folder.exists())?;
    let script = format!("idgen--{version}.sql");
    // A link appears whole, however many tests ask at once.
    if let Err(error) = std::os::unix::fs::symlink(folder.join(&script), extension_folder().join(&script)) {
        assert_eq!(error.kind(), std::io::ErrorKind::AlreadyExists);
    }
    Some(folder)
}

pub fn has_extension(name: &str) -> bool {
    extension_folder().join(format!("{name}.control")).exists()
}

/// The top of the source tree.
pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Adds servers to the `pg_service.conf` that every server reads.
pub fn name_services(services: impl IntoIterator<Item = (String, u16)>) {
    static FILE: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());
    let mut file = FILE.lock().unwrap();
    file.extend(
        services
            .into_iter()
            .map(|(name, port)| format!("[{name}]\nhost=127.0.0.1\nport={port}\ndbname=postgres\nuser=postgres\n")),
    );
    write(&HOME.join(".pg_service.conf"), &file);
}

pub fn password_file() -> PathBuf {
    HOME.join("password")
}

/// A temporary folder of the servers' account.
pub fn folder() -> TempDir {
    let folder = tempfile::tempdir_in(variable("IDGEN_SANDBOX")).unwrap();
    hand_over(folder.path(), 0o700);
    folder
}

/// Replaces a file in one step, with one that only the servers' account can read.
pub fn write(path: &Path, content: &str) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, content).unwrap();
    hand_over(&draft, 0o600);
    std::fs::rename(draft, path).unwrap();
}

fn hand_over(path: &Path, mode: u32) {
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
    if let Some(account) = &*ACCOUNT {
        nix::unistd::chown(path, Some(account.uid), Some(account.gid)).unwrap();
    }
}

/// A program under the servers' account, with none of the caller's `PG*` settings.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &*HOME).env("LANG", "C.UTF-8");
    command.env("TZ", "UTC").env("PGPASSFILE", HOME.join(".pgpass")).current_dir(&*HOME);
    if let Some(account) = &*ACCOUNT {
        command.uid(account.uid.as_raw()).gid(account.gid.as_raw());
    }
    command
}

/// The output of a program that must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let program = command.get_program().to_owned();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
    let (out, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{program:?} failed:\n{out}{errors}");
    out.trim_end().into()
}

/// A port on loopback that the system gives to nobody else, even while its server is down.
pub struct Port {
    pub number: u16,
    /// Bound but not listening, which leaves the server free to bind it too.
    _socket: OwnedFd,
}

impl Port {
    pub fn reserve() -> Port {
        let socket = socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
        socket::bind(socket.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, 0)).unwrap();
        socket::setsockopt(&socket, socket::sockopt::ReuseAddr, &true).unwrap();
        Port { number: socket::getsockname::<SockaddrIn>(socket.as_raw_fd()).unwrap().port(), _socket: socket }
    }
}

/// Reserved until this process ends.
pub fn free_port() -> u16 {
    Box::leak(Box::new(Port::reserve())).number
}
