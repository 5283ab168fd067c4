//! The metered daemons on this host.
//!
//! `listener` accepts the trusted ones, and `connection` serves each. What they report is checked
//! and added up in the `inbox`, which is all that the engine sees of them. So the engine never
//! waits for a daemon.

mod children;
mod connection;
mod inbox;
mod listener;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tenantry_meter_link::messages::{DesiredState, Status};
use tenantry_model::{Label, LimitId, Workflow};
use tokio::sync::{Notify, watch};

pub use self::inbox::{Claims, Inbox, Pool};
pub use self::listener::MeterListener;
use crate::host::cgroupfs::Pid;
use crate::tree::CgroupId;

/// A daemon that has been accepted.
pub struct Peer {
    pub name: Label,
    pub pid: Pid,
    pub uid: u32,
    pub cgroup: CgroupId,
    pub path: PathBuf,
}

pub struct Daemon {
    pub name: Label,
    pub cgroup: CgroupId,
    /// The workflow of its cgroup.
    pub own: Workflow,
    /// Its last status, and when that came.
    pub status: Option<(Status, Instant)>,
    pub desired: watch::Sender<DesiredState>,
    pub sent_at: Option<Instant>,
    /// How many reports it has sent since the probes were last read.
    pub reports: u32,
    /// The mechanism that is listed for the limits that it enforces.
    pub mechanism: &'static str,
    /// Why it does not hold all the work that a limit covers.
    pub failures: BTreeMap<LimitId, String>,
    /// What may escape a limit there.
    pub caveats: BTreeMap<LimitId, String>,
}

impl Daemon {
    /// One that has yet to report, and to be sent its desired state.
    pub fn new(name: Label, cgroup: CgroupId, own: Workflow) -> Self {
        let desired = watch::Sender::default();
        let (status, sent_at, reports, failures, caveats) = Default::default();
        Self {
            name,
            cgroup,
            own,
            status,
            desired,
            sent_at,
            reports,
            mechanism: "meter",
            failures,
            caveats,
        }
    }
}

#[derive(Default)]
pub struct DaemonTable {
    pub daemons: BTreeMap<Pid, Daemon>,
    pub inbox: Inbox,
}

/// What the engine and the connections share.
#[derive(Clone, Default)]
pub struct Daemons {
    table: Arc<Mutex<DaemonTable>>,
    changes: Arc<Notify>,
}

impl Daemons {
    pub fn lock(&self) -> MutexGuard<'_, DaemonTable> {
        self.table.lock()
    }

    /// Waits until a daemon has come or gone, or has said something that should change its shares.
    pub async fn changed(&self) {
        self.changes.notified().await;
    }
}
