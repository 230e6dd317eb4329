//! The folder `idgen` in the data directory. Base backups carry it, and standbys keep their own.

use crate::pg::recovery;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn path(name: &str) -> PathBuf {
    recovery::data_folder().join("idgen").join(name)
}

/// None if there is no such file.
pub fn read(name: &str) -> io::Result<Option<Vec<u8>>> {
    fs::read(path(name))
        .map(Some)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// After a crash the file has either its old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, draft) = (path.parent().expect("made by `path`"), path.with_extension("new"));
    fs::create_dir_all(folder)?;
    let mut file = File::create(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}

/// Reads a file that no crash brings back afterwards.
pub fn take(name: &str) -> io::Result<Option<Vec<u8>>> {
    let Some(content) = read(name)? else { return Ok(None) };
    fs::remove_file(path(name))?;
    File::open(path(""))?.sync_all()?;
    Ok(Some(content))
}

pub fn erase() -> io::Result<()> {
    if path("").exists() { fs::remove_dir_all(path("")) } else { Ok(()) }
}

/// Differs in any copy of the data directory that was made file by file.
pub fn identity() -> u64 {
    let file = fs::metadata(recovery::data_folder().join("PG_VERSION")).ok();
    let born = file.as_ref().and_then(|file| file.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok());
    seahash::hash(format!("{} {}", file.map_or(0, |file| file.ino()), born.unwrap_or_default().as_nanos()).as_bytes())
}

/// Of the base backup that the data directory was last restored from.
pub fn backup_label() -> Option<u64> {
    fs::read(recovery::data_folder().join("backup_label.old")).ok().map(|label| seahash::hash(&label))
}
