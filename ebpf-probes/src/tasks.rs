//! Scans of the host's tasks, `bpf/tasks.c`.

use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::DeviceNumber;
use crate::layout::*;
use crate::loader::{Attached, Hook};
use crate::{Error, Loader, Object};

/// A scan ends here, at some 75,000 tasks.
const MAX_SCAN_BYTES: u64 = 4 << 20;

/// A thread that a scan has found.
#[derive(Clone, Debug)]
pub struct Task {
    /// Its ID.
    pub thread: u32,
    /// The ID of its v2 cgroup.
    pub cgroup: u64,
    /// As in `/proc/PID/comm`.
    pub name: String,
    /// How often it has gone to sleep.
    pub switches: u64,
    /// Why it was listed.
    pub kind: TaskKind,
}

/// What is notable about a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskKind {
    /// It waits for a page of a file to be read from a local disk, or written to it.
    OnPage {
        /// The whole device, unless the file system has several.
        device: Option<DeviceNumber>,
        /// Whether it is a kernel thread, such as a journal's.
        is_kernel: bool,
    },
    /// It is in uninterruptible sleep for something else than a page.
    Blocked,
    /// A signal has killed it, but it has yet to end.
    Killed {
        /// Whether it is in uninterruptible sleep. Otherwise it is runnable.
        is_blocked: bool,
    },
    /// It has a real-time scheduling policy.
    RealTime,
    /// It is a process of root's, outside any container's PID namespace.
    OfRoot,
}

/// Scans all tasks, whatever the scope, at about a tenth of a microsecond each.
#[derive(Clone)]
pub struct TaskProbe(Arc<Mutex<Attached>>);

impl TaskProbe {
    /// Prepares for scans.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let hooks = [("unusual_tasks", Hook::TaskIterator), ("root_processes", Hook::TaskIterator)];
        Ok(Self(Arc::new(loader.load(Object::TASKS)?.attach(&hooks)?.into())))
    }

    /// Those that are blocked, killed or real-time.
    pub fn blocked_or_realtime(&self) -> Result<Vec<Task>, Error> {
        self.scan("unusual_tasks")
    }

    /// Root's processes.
    pub fn of_root(&self) -> Result<Vec<Task>, Error> {
        self.scan("root_processes")
    }

    fn scan(&self, program: &'static str) -> Result<Vec<Task>, Error> {
        let file = self.0.lock().iterate(program)?;
        let mut bytes = Vec::new();
        file.take(MAX_SCAN_BYTES).read_to_end(&mut bytes).map_err(Error::Scan)?;
        let reports = bytes.chunks_exact(size_of::<TaskReport>());
        Ok(reports
            .map(|report| Task::from(bytemuck::pod_read_unaligned::<TaskReport>(report)))
            .collect())
    }
}

impl From<TaskReport> for Task {
    fn from(report: TaskReport) -> Self {
        let device = DeviceNumber::non_zero(report.device as u32);
        let kind = match report.kind {
            TASK_ON_PAGE => TaskKind::OnPage { device, is_kernel: false },
            TASK_KERNEL_ON_PAGE => TaskKind::OnPage { device, is_kernel: true },
            TASK_KILLED_BLOCKED => TaskKind::Killed { is_blocked: true },
            TASK_KILLED_RUNNING => TaskKind::Killed { is_blocked: false },
            TASK_REAL_TIME => TaskKind::RealTime,
            TASK_OF_ROOT => TaskKind::OfRoot,
            _ => TaskKind::Blocked,
        };
        let name = report.name.split(|byte| *byte == 0).next().unwrap_or_default();
        let name = String::from_utf8_lossy(name).into();
        Self {
            thread: report.thread as u32,
            cgroup: report.cgroup,
            name,
            switches: report.switches,
            kind,
        }
    }
}
