//! Daemons that use the meter library.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::files::read_counter;
use crate::*;

/// A user with no rights.
pub const NOBODY: u32 = 65_534;

impl Cluster {
    /// `tenantry-workload metered` for this cluster's agent, behind a `launcher`.
    pub fn metered(&self, cgroup: &Cgroup, launcher: &str, role: &str) -> Command {
        metered(self.dir(), cgroup, launcher, role)
    }
}

fn metered(agents_dir: &Path, cgroup: &Cgroup, launcher: &str, role: &str) -> Command {
    let mut command = cgroup.sh(format!("exec {launcher} tenantry-workload metered {role}"));
    command.env("TENANTRY_DIR", agents_dir);
    command
}

/// A daemon that serves `etl/job` behind the point `test.request`, as fast as it can at first.
pub struct Steady {
    process: Process,
    folder: TempDir,
}

impl Steady {
    /// A rate that it never reaches.
    pub const GREEDY: f64 = 1e9;

    /// Starts it. `before` and `after` are the flags around `steady`.
    pub fn start(
        agents_dir: &Path,
        cgroup: &Cgroup,
        launcher: &str,
        [before, after]: [&str; 2],
    ) -> Self {
        let folder = scratch();
        sh("printf %20s 0 > done; chmod 666 done").current_dir(&folder).ok();
        write(folder.path().join("wanted"), Self::GREEDY.to_string());
        let role = format!("{before} steady {} {after}", folder.path().display());
        Self { process: metered(agents_dir, cgroup, launcher, &role).start(), folder }
    }

    /// Starts one that does next to nothing for a request.
    pub fn plain(agents_dir: &Path, cgroup: &Cgroup) -> Self {
        Self::start(agents_dir, cgroup, "", ["", ""])
    }

    /// Changes the rate at which its requests come.
    pub fn want(&self, rate: f64) {
        let next = self.folder.path().join("next");
        write(&next, rate.to_string());
        std::fs::rename(next, self.folder.path().join("wanted")).expect("a rename");
    }

    /// The requests that it has served, by its own count. It is there after its death too.
    pub fn total(&self) -> f64 {
        read_counter(&self.folder.path().join("done"))
    }

    /// Its rate during the next seconds.
    pub fn rate_over(&self, seconds: f64) -> f64 {
        rate_over(seconds, || self.total())
    }

    /// Its process.
    pub fn id(&self) -> u32 {
        self.process.id()
    }
}
