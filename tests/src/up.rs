//! The daemons, all started by `tenantry up`.

use std::path::Path;
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::{binary, read, scratch, words};

/// A running `tenantry up`.
pub struct Up {
    daemon: Daemon,
    home: TempDir,
}

impl Up {
    /// Starts it on any port, and waits until it is ready.
    pub fn start(flags: &str) -> Self {
        Self::start_in(scratch(), flags)
    }

    /// Starts it again in the same folder, after it has ended.
    pub fn restart(self, flags: &str) -> Self {
        drop(self.daemon);
        Self::start_in(self.home, flags)
    }

    /// As [`Self::start`], with this data folder.
    pub fn start_in(home: TempDir, flags: &str) -> Self {
        Self::launch("", home, flags)
    }

    /// Likewise. The `launcher` goes before the command, to run it in a namespace or the like.
    pub fn launch(launcher: &str, home: TempDir, flags: &str) -> Self {
        let mut daemon = Daemon::start(launcher, "up", home.path(), &format!("--any-port {flags}"));
        daemon.await_start(|| home.path().join("endpoints.json").exists());
        Self { daemon, home }
    }

    /// Its data folder.
    pub fn dir(&self) -> &Path {
        self.home.path()
    }

    /// What it has published.
    pub fn endpoints(&self) -> Value {
        serde_json::from_str(&read(self.dir().join("endpoints.json"))).expect("JSON")
    }

    /// The processes of one kind of daemon.
    pub fn pids(&self, daemon: &str) -> Vec<u32> {
        serde_json::from_value(self.endpoints()["pids"][daemon].take()).unwrap_or_default()
    }

    /// A `tenantry` command for it.
    pub fn tenantry(&self, arguments: &str) -> Command {
        let mut command = words(&binary(), arguments);
        command.env("TENANTRY_DIR", self.dir());
        command
    }

    /// Signals it, and waits for it to end.
    pub fn end(&mut self, with: Signal) -> ExitStatus {
        self.daemon.process.end(with)
    }
}
