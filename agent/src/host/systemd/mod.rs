//! What the agent asks of systemd, which owns its units' cgroups.

pub mod manager;
pub mod unit_files;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, bail};

use super::cgroupfs;

/// The kinds of unit that have processes.
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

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
        let mut placeholder = Command::new("systemd-run")
            // It would report there as it exits, which is not its to use.
            .env_remove("NOTIFY_SOCKET")
            .args([
                "--scope",
                "--quiet",
                "--collect",
                "--slice=tenantry.slice",
                "--property=Delegate=yes",
            ])
            .args([&unit, "cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run systemd-run")?;
        // An echo proves that `cat` runs, which it does only inside the scope.
        let mut echo = || {
            placeholder.stdin.as_mut()?.write_all(b"\n").ok()?;
            placeholder.stdout.as_mut()?.read_exact(&mut [0]).ok()
        };
        match echo().and_then(|()| cgroupfs::cgroup_of(placeholder.id(), None)) {
            Some(path) => Ok(Self { path, placeholder }),
            None => {
                let stderr = placeholder.wait_with_output()?.stderr;
                bail!("systemd refused a scope: {}", String::from_utf8_lossy(&stderr).trim())
            }
        }
    }
}

impl Drop for DelegatedScope {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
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
}
