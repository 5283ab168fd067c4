//! What the agent asks of systemd, which owns its units' cgroups.

pub mod manager;
pub mod unit_files;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::cgroupfs;

/// The kinds of unit that have processes.
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
/// A command waits for the agent for longer than this, and so learns the cause.
const SCOPE_TIMEOUT: Duration = Duration::from_secs(20);

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn is_slice(name: &str) -> bool {
    name.ends_with(".slice")
}

pub fn is_unit(name: &str) -> bool {
    UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// As for systemctl, a name without a suffix is a service's.
pub fn full_unit_name(typed: &str) -> String {
    let is_whole = is_unit(typed) || is_slice(typed) || typed.ends_with('*');
    if is_whole { typed.to_owned() } else { format!("{typed}.service") }
}

/// The system's unit or slice whose cgroup is at `path`. Below a unit, names prove nothing: its
/// processes may have chosen them.
pub fn unit_at(path: &Path) -> Option<&str> {
    let mut names = path.strip_prefix("/").unwrap_or(path).iter().map(|name| name.to_str());
    let last = names.next_back()??;
    (names.all(|name| name.is_some_and(is_slice)) && (is_unit(last) || is_slice(last)))
        .then_some(last)
}

/// A new scope unit, below which systemd leaves the cgroups to us. A placeholder process keeps it
/// alive until this is dropped; then it lasts while any process is in it.
pub struct DelegatedScope {
    pub path: PathBuf,
    placeholder: Child,
}

impl DelegatedScope {
    pub fn start(purpose: &str) -> anyhow::Result<Self> {
        let unit = format!("--unit=tenantry-{purpose}-{:08x}", fastrand::u32(..));
        let mut command = Command::new("systemd-run");
        command
            // It would report there as it exits, which is not its to use.
            .env_remove("NOTIFY_SOCKET")
            .args([
                "--scope",
                "--quiet",
                "--collect",
                "--slice=tenantry.slice",
                "--property=Delegate=yes",
            ])
            .args([&unit, "cat"]);
        Self::spawn(command, SCOPE_TIMEOUT)
    }

    fn spawn(mut command: Command, timeout: Duration) -> anyhow::Result<Self> {
        let poll_timeout = Timespec::try_from(timeout)?;
        let mut placeholder = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run systemd-run")?;
        // An echo proves that `cat` runs, which it does only inside the scope.
        let mut is_late = false;
        let mut echo = || {
            placeholder.stdin.as_mut()?.write_all(b"\n").ok()?;
            let output = placeholder.stdout.as_mut()?;
            let wait = || poll(&mut [PollFd::new(&*output, PollFlags::IN)], Some(&poll_timeout));
            is_late = retry_on_intr(wait).ok()? == 0;
            if is_late { None } else { output.read_exact(&mut [0]).ok() }
        };
        if let Some(path) = echo().and_then(|()| cgroupfs::cgroup_of(placeholder.id(), None)) {
            return Ok(Self { path, placeholder });
        }
        placeholder.kill().ok();
        let stderr = placeholder.wait_with_output()?.stderr;
        ensure!(!is_late, "systemd has not made a scope in {} seconds", timeout.as_secs());
        bail!("systemd refused a scope: {}", String::from_utf8_lossy(&stderr).trim())
    }
}

impl Drop for DelegatedScope {
    fn drop(&mut self) {
        // Closing its input would not end it while it is stopped or frozen.
        self.placeholder.kill().ok();
        self.placeholder.wait().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slices_lead_to_a_unit() {
        let unit = |path: &'static str| unit_at(Path::new(path));
        assert_eq!(unit("/system.slice/nginx.service"), Some("nginx.service"));
        assert_eq!(unit("/batch.slice"), Some("batch.slice"));
        assert_eq!(unit("/user.slice/user-7.slice/user@7.service/ssh.service"), None);
        assert_eq!(unit("/system.slice/nginx.service/workers"), None);
        assert_eq!(unit("/"), None);
    }

    #[test]
    fn the_wait_for_a_scope_has_a_timeout() {
        let mut silent = Command::new("sleep");
        silent.arg("600");
        let error = DelegatedScope::spawn(silent, Duration::from_millis(10)).err().unwrap();
        assert!(error.to_string().contains("has not made a scope"), "{error}");
    }
}
