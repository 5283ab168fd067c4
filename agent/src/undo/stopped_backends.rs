//! Continues the PostgreSQL backends that an agent's probes have stopped.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use procfs::process::{Process, StatFlags};
use serde::{Deserialize, Serialize};

use crate::host::postgresql;

/// Longer than the probes' lease, after which they stop nothing.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// A cgroup in which any backend may have been stopped. The probes do that before the agent knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoppedBackends {
    dir: OsString,
    agent: i32,
}

impl StoppedBackends {
    pub fn in_cgroup(dir: &Path) -> Self {
        Self { dir: dir.into(), agent: std::process::id().cast_signed() }
    }

    pub fn undo(&self) -> anyhow::Result<()> {
        // The probes of a dying agent run until its last descriptor is closed.
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.is_agent_exiting() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        postgresql::resume_all(self.dir.as_ref())
    }

    fn is_agent_exiting(&self) -> bool {
        Process::new(self.agent).and_then(|agent| agent.stat()).is_ok_and(|stat| {
            let has_exited = stat.state == 'Z' && stat.num_threads <= 1;
            stat.flags & StatFlags::PF_EXITING.bits() != 0 && !has_exited
        })
    }
}
