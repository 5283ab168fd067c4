//! What a job's user has in the host's shared folders for temporary files.
//!
//! `find` runs as that user, so it can delete nothing else, and cannot list the jobs' own folders.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::account::{Account, PATH};

const FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];
/// The user can send SIGSTOP to a `find` that runs as them, so it is killed after this.
const FINISH_TIMEOUT: &str = "10s";

/// On one `device`, and if a file is given, only in those that were written after it.
pub fn bytes(account: &Account, device: u64, after: Option<&Path>) -> u64 {
    let mut find = find(account);
    if let Some(file) = after {
        find.arg("-newer").arg(file);
    }
    let listed =
        find.args(["-printf", "%D %b\\n"]).output().map(|it| it.stdout).unwrap_or_default();
    let prefix = format!("{device} ");
    let blocks = |line: &str| line.strip_prefix(&prefix)?.parse::<u64>().ok();
    String::from_utf8_lossy(&listed).lines().filter_map(blocks).sum::<u64>() * 512
}

/// Keeps what has changed after `idle_at`, which belongs to a job that has started since.
pub fn delete(account: &Account, idle_at: SystemTime) {
    let seconds = idle_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    find(account).args(["!", "-newerct", &format!("@{seconds}"), "-delete"]).status().ok();
}

/// It fails for each folder that the user cannot enter, and goes on.
fn find(Account { uid, gid, .. }: &Account) -> Command {
    let mut find = Command::new("timeout");
    find.args(["--signal=KILL", FINISH_TIMEOUT, "setpriv", "--clear-groups"]);
    find.args([format!("--reuid={uid}"), format!("--regid={gid}")]);
    find.arg("find").args(FOLDERS).args(["-xdev", "-uid", &uid.to_string()]);
    find.env_clear().env("PATH", PATH).current_dir("/").stdin(Stdio::null()).stderr(Stdio::null());
    find
}
