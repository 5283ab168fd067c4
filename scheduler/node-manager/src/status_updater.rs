//! Heartbeats, and making the containers match the desired state in each response.
//!
//! While the resource manager is away, everything goes on as it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_rpc::{CallError, Client, Status};
use tenantry_service::Stop;
use tenantry_yarn::messages::{ContainerStatus, Heartbeat, HeartbeatResponse};
use tenantry_yarn::{Resources, Signed, calls};
use tokio::task::spawn_blocking;

use crate::containers::Containers;
use crate::{Node, logs};

const BUSY_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const LOG_RETENTION_INTERVAL: Duration = Duration::from_secs(60);

pub struct StatusUpdater {
    node: Arc<Node>,
    capacity: Resources,
    incarnation: u64,
    sequence: u64,
    resource_manager: Client,
}

impl StatusUpdater {
    pub fn new(node: Arc<Node>, capacity: Resources) -> Self {
        Self {
            resource_manager: Client::new(&node.resource_manager, None),
            node,
            capacity,
            incarnation: fastrand::u64(..),
            sequence: 0,
        }
    }

    pub fn run(mut self, stop: &Stop) -> anyhow::Result<()> {
        let (mut was_connected, mut pruned_at) = (None, Instant::now());
        while !stop.is_cancelled() {
            let reported = self.node.containers.report();
            let reply = self.send_heartbeat(Some(self.capacity), reported.clone());
            match (&reply, was_connected.replace(reply.is_ok())) {
                (Err(why), None) if !why.is_transient() => anyhow::bail!("{why}"),
                (Err(why), None | Some(true)) => {
                    tracing::warn!("{why}; containers go on meanwhile")
                }
                (Ok(_), None | Some(false)) => {
                    tracing::info!(
                        "{} reports to {}",
                        self.node.address,
                        self.resource_manager.address()
                    );
                }
                _ => {}
            }
            let is_busy = reply.is_ok_and(|it| {
                self.node.containers.admits(it.epoch) && self.reconcile(reported, it)
            });
            if pruned_at.elapsed() > LOG_RETENTION_INTERVAL {
                let node = self.node.clone();
                spawn_blocking(move || {
                    node.logs.prune(logs::MAX_RETAINED_BYTES, |id| node.apps.get(id).is_none())
                });
                pruned_at = Instant::now();
            }
            let interval = if is_busy { BUSY_HEARTBEAT_INTERVAL } else { IDLE_HEARTBEAT_INTERVAL };
            self.node.containers.await_exit(interval);
        }
        // It unregisters first, so that nobody waits for its containers.
        self.send_heartbeat(None, Vec::new()).ok();
        self.node.containers.close();
        Ok(())
    }

    fn send_heartbeat(
        &mut self,
        capacity: Option<Resources>,
        containers: Vec<ContainerStatus>,
    ) -> Result<HeartbeatResponse, CallError> {
        self.sequence += 1;
        let heartbeat = Heartbeat {
            node: self.node.address.clone(),
            incarnation: self.incarnation,
            sequence: self.sequence,
            capacity,
            containers,
            applications: self.node.apps.ids(),
        };
        let secret = &self.node.secret;
        let request = Signed::new(secret, None, &heartbeat)
            .map_err(|why| CallError::NoResponse(why.to_string()))?;
        // A response without a valid MAC counts as none.
        self.resource_manager.call_blocking_checked(calls::HEARTBEAT, &request, |reply| {
            let bad_mac =
                || Status::unknown("what answers there is not this node's resource manager");
            reply.verify(secret, Some(&request)).ok_or_else(bad_mac)
        })
    }

    /// Returns whether to ask again soon.
    fn reconcile(&self, reported: Vec<ContainerStatus>, response: HeartbeatResponse) -> bool {
        self.node.containers.reconcile(reported, &response.keep);
        for launch in response.start {
            Containers::start(&self.node, launch).unwrap_or_else(|why| tracing::warn!("{why}"));
        }
        // Deleting files can take longer than a heartbeat may.
        for app in
            response.finished_applications.into_iter().filter_map(|id| self.node.apps.take(id))
        {
            spawn_blocking(move || app.workflow.clone().scope(|| drop(app)));
        }
        response.is_busy
    }
}
