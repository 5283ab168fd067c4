//! The metered daemons on this host.
//!
//! `door` lets the trusted ones in, and `conversation` talks to each. What they say is checked and
//! added up in the `inbox`, which is all that the engine sees of them. So the engine never waits for
//! a daemon.

mod children;
mod conversation;
mod door;
mod inbox;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tenantry_meter_link::messages::{Orders, Status};
use tenantry_model::{Label, Workflow};
use tokio::sync::{Notify, watch};

pub use self::door::Door;
pub use self::inbox::{Claims, Inbox, Pool};
use crate::host::cgroupfs::Pid;
use crate::tree::CgroupId;

pub struct Daemon {
    pub name: Label,
    pub cgroup: CgroupId,
    /// The workflow of its cgroup.
    pub own: Workflow,
    /// Its last, and when that came.
    pub status: Option<(Status, Instant)>,
    pub orders: watch::Sender<Orders>,
    pub ordered_at: Option<Instant>,
    /// The reports that it has ended since the probes were last read.
    pub reports: u32,
}

#[derive(Default)]
pub struct Hall {
    pub daemons: BTreeMap<Pid, Daemon>,
    pub inbox: Inbox,
}

/// What the engine and the conversations share.
#[derive(Clone, Default)]
pub struct Daemons {
    hall: Arc<Mutex<Hall>>,
    news: Arc<Notify>,
}

impl Daemons {
    pub fn lock(&self) -> MutexGuard<'_, Hall> {
        self.hall.lock()
    }

    /// Waits until a daemon has come or gone, or has said something that should change its shares.
    pub async fn changed(&self) {
        self.news.notified().await;
    }
}
