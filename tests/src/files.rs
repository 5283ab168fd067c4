//! Temporary folders, and the reading and writing of files.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::{PREFIX, audit};

/// A temporary folder that every user may look into.
pub fn scratch() -> TempDir {
    scratch_in(&std::env::temp_dir())
}

/// Likewise, inside another.
pub fn scratch_in(folder: &Path) -> TempDir {
    let open = std::fs::Permissions::from_mode(0o755);
    tempfile::Builder::new()
        .prefix(PREFIX)
        .permissions(open)
        .tempdir_in(folder)
        .expect("a temporary folder")
}

/// A file's text.
#[track_caller]
pub fn read(file: impl AsRef<Path>) -> String {
    let file = file.as_ref();
    std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// A number that somebody keeps overwriting. A read can overlap a write, so it takes two that agree.
pub fn read_counter(file: &Path) -> f64 {
    let steady = std::iter::repeat_with(|| [read(file), read(file)]).find(|[a, b]| a == b);
    steady.and_then(|[count, _]| count.trim().parse().ok()).expect("a count")
}

/// Writes a file. If that is a cgroup's, the value is the owner's, and Tenantry must leave it.
#[track_caller]
pub fn write(file: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    let file = file.as_ref();
    std::fs::write(file, &contents).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    audit::note_write(file, contents.as_ref());
}

/// The number that follows the word `key` in one of the kernel's files.
#[track_caller]
pub fn number_after(text: &str, key: &str) -> f64 {
    let number = text.split_whitespace().skip_while(|word| *word != key).nth(1);
    number.and_then(|number| number.parse().ok()).unwrap_or_else(|| panic!("no {key} in {text}"))
}

/// The seconds that each request took, from the output of `tenantry-workload client`.
pub fn client_latencies(log: &Path) -> Vec<f64> {
    read(log).lines().flat_map(|line| line.split(' ').nth(1)?.parse().ok()).collect()
}
