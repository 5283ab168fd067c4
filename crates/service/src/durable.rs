//! Changes to files that outlast a crash whole, and do not hold up other syncs on their disk.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Context;
use rustix::fs::{Advice, fadvise};
use tempfile::NamedTempFile;

use crate::DirError;

/// All at once, a large file would hold up every other sync on its disk.
pub(crate) const SYNC_EVERY_BYTES: usize = 1 << 20;
/// Starts the name of every draft: a file or folder that is renamed into place when it is whole.
pub(crate) const DRAFT: &str = ".tmp";

/// Replaces a file whole, so that no reader and no crash sees a part of it.
pub fn write_atomically(path: &Path, contents: &[u8], mode: u32) -> Result<(), DirError> {
    write_pieces_atomically(path, contents.chunks(SYNC_EVERY_BYTES), mode)
}

/// The same for contents that need not be in memory at once. A large file does not stay in the page cache.
pub(crate) fn write_pieces_atomically(
    path: &Path,
    pieces: impl Iterator<Item = impl AsRef<[u8]>>,
    mode: u32,
) -> Result<(), DirError> {
    let write = || {
        let mut file = new_draft(path)?;
        let mut unsynced = 0;
        for piece in pieces {
            if unsynced >= SYNC_EVERY_BYTES {
                file.as_file().sync_data()?;
                fadvise(&file, 0, None, Advice::DontNeed)?;
                unsynced = 0;
            }
            file.write_all(piece.as_ref())?;
            unsynced += piece.as_ref().len();
        }
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error| DirError::Io(path.to_owned(), error))
}

/// A temporary file beside `path`, to replace it.
pub(crate) fn new_draft(path: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(draft_prefix(path), path.parent().unwrap_or(path))
}

/// Says whose a draft is, since daemons share folders. The name is cut, so that any will fit.
pub(crate) fn draft_prefix(path: &Path) -> String {
    format!("{DRAFT}-{:.32}-", path.file_name().unwrap_or_default().to_string_lossy())
}

/// Removes the drafts of `path` that crashes have left. Nobody may be writing one.
pub fn remove_drafts(path: &Path) {
    remove_prefixed(path.parent().unwrap_or(path), &draft_prefix(path));
}

/// Removes all in `folder` whose name starts with `prefix`.
pub(crate) fn remove_prefixed(folder: &Path, prefix: &str) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix)) {
        if entry.file_type().is_ok_and(|it| it.is_file()) {
            remove_gradually(&entry.path());
        } else {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

/// Deletes a file, and frees it as [`close_gradually`] does.
pub(crate) fn remove_gradually(path: &Path) {
    let file = File::options().write(true).open(path);
    fs::remove_file(path).and(file).map(close_gradually).ok();
}

/// Closes a file, and if it has been deleted, frees it in pieces. All at once, a large one would hold
/// up every sync on its file system.
pub(crate) fn close_gradually(file: File) {
    const STEP_BYTES: usize = 4 << 20;
    let length = file.metadata().map_or(0, |it| if it.nlink() == 0 { it.len() } else { 0 });
    let mut lengths = (0..length as usize).step_by(STEP_BYTES).skip(1).rev();
    lengths.try_for_each(|left| file.set_len(left as u64).and_then(|()| file.sync_all())).ok();
}

/// Renames a file or a folder so that no daemon takes it for its own, and returns the new path.
pub fn set_aside(path: &Path, why: &str) -> anyhow::Result<PathBuf> {
    let aside = path.with_added_extension(format!("{why}-{}", UNIX_EPOCH.elapsed()?.as_millis()));
    fs::rename(path, &aside).with_context(|| format!("cannot rename {}", path.display()))?;
    Ok(aside)
}

/// Makes the names in a folder outlast a power cut.
pub fn sync_folder(folder: &Path) -> Result<(), DirError> {
    File::open(folder).and_then(|it| it.sync_all()).map_err(|why| DirError::Io(folder.into(), why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_file_that_has_another_name_is_not_cut() {
        let folder = tempfile::tempdir().unwrap();
        let [own, link] = ["own", "link"].map(|name| folder.path().join(name));
        let file = File::create(&own).unwrap();
        file.set_len(20 << 20).unwrap();
        fs::hard_link(&own, &link).and_then(|()| fs::remove_file(&own)).unwrap();
        close_gradually(file);
        assert_eq!(link.metadata().unwrap().len(), 20 << 20);
    }
}
