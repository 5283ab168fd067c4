//! Reading and writing cgroup files, with the path in every error.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::io::Errno;

pub type Pid = u32;

/// A file's text, or none if the file or its cgroup does not exist.
pub fn read(file: &Path) -> anyhow::Result<String> {
    read_if_there(file).map(Option::unwrap_or_default)
}

/// As [`read`], where an empty file is not the same as none.
pub fn read_if_there(file: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(file) {
        Err(error) if is_absence(&error) => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", file.display())),
    }
}

/// Hands the kernel one value, in one call.
pub fn write(file: &Path, value: &str) -> anyhow::Result<()> {
    File::options()
        .write(true)
        .open(file)
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .with_context(|| format!("cannot write {value:?} to {}", file.display()))
}

/// Cgroups, devices and processes can vanish between any two calls. This takes that for success.
pub fn unless_gone(outcome: anyhow::Result<()>) -> anyhow::Result<()> {
    outcome.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}

/// Whether an error is for a cgroup, device or process that is not there.
pub fn is_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(is_absence)
}

fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NODEV | Errno::SRCH))
}

/// The number after `key`, in a file with a key and a number on each line.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// Whether a file of words, such as `cgroup.controllers`, has this one.
pub fn lists(file: &Path, word: &str) -> bool {
    read(file).is_ok_and(|text| text.split_whitespace().any(|listed| listed == word))
}

/// Whether any process is in a v2 cgroup or below it.
pub fn is_populated(dir: &Path) -> bool {
    read(&dir.join("cgroup.events")).is_ok_and(|events| field(&events, "populated") == Some(1))
}

/// The processes in a cgroup itself.
pub fn processes(dir: &Path) -> Vec<Pid> {
    members(&dir.join("cgroup.procs"))
}

/// The IDs in a `cgroup.procs` or a `cgroup.threads`. Those of another PID namespace show as 0,
/// which in a write would mean the writer, so they are left out.
pub fn members(file: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(file).unwrap_or_default();
    listed.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid != 0).collect()
}

/// Moves a process, with all its threads.
pub fn move_process(pid: Pid, dir: &Path) -> anyhow::Result<()> {
    write(&dir.join("cgroup.procs"), &pid.to_string())
}

/// The cgroups directly below one.
pub fn children(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

/// Where a process is in the v1 hierarchy of `controller`, or else in the v2 tree.
pub fn cgroup_of(pid: Pid, controller: Option<&str>) -> Option<PathBuf> {
    // As bytes, since a cgroup's name need not be UTF-8.
    let table = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    table.split(|byte| *byte == b'\n').find_map(|line| {
        let mut fields = line.splitn(3, |byte| *byte == b':').skip(1);
        let mut controllers = fields.next()?.split(|byte| *byte == b',');
        controllers.find(|own| *own == controller.unwrap_or_default().as_bytes())?;
        Some(OsStr::from_bytes(fields.next()?).into())
    })
}

/// Moves every process from a cgroup to `destination`, and removes the cgroup.
pub fn evacuate(dir: &Path, destination: &Path) -> anyhow::Result<()> {
    evacuate_by("cgroup.procs", dir, destination)
}

/// As [`evacuate`], where `list` is `cgroup.procs` or `cgroup.threads`.
pub fn evacuate_by(list: &str, dir: &Path, destination: &Path) -> anyhow::Result<()> {
    // A task may start another meanwhile, and one that is exiting cannot be moved.
    const ATTEMPTS: u32 = 50;
    let mut attempt = 0;
    loop {
        for member in members(&dir.join(list)) {
            unless_gone(write(&destination.join(list), &member.to_string()))?;
        }
        attempt += 1;
        match fs::remove_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && attempt < ATTEMPTS => {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            removed => {
                return unless_gone(
                    removed.with_context(|| format!("cannot remove {}", dir.display())),
                );
            }
        }
    }
}
