//! Heartbeats, and making the containers match the desired state in each response.
//!
//! While the resource manager is away, everything goes on as it is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use tenantry_meter::Workflow;
use tenantry_rpc::{CallError, Client, Status};
use tenantry_service::Stop;
use tenantry_service::journal::Fence;
use tenantry_yarn::messages::{ContainerStatus, Exit, Heartbeat, HeartbeatResponse, Launch};
use tenantry_yarn::status::Cost;
use tenantry_yarn::{ContainerId, Resources, Signed, calls};
use tokio::task::spawn_blocking;

use crate::{Node, container, logs};

const BUSY_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const LOG_RETENTION_INTERVAL: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_EXITS: usize = 256;

type Ended = (ContainerId, (Exit, Cost));

struct ContainerHandle {
    resources: Resources,
    should_stop: Arc<AtomicBool>,
    end: Option<(Exit, Cost)>,
}

pub struct StatusUpdater {
    node: Arc<Node>,
    capacity: Resources,
    incarnation: u64,
    sequence: u64,
    resource_manager: Client,
    fence: Fence,
    containers: BTreeMap<ContainerId, ContainerHandle>,
    exits: (SyncSender<Ended>, Receiver<Ended>),
}

impl StatusUpdater {
    pub fn new(node: Arc<Node>, capacity: Resources) -> Self {
        Self {
            resource_manager: Client::new(&node.resource_manager, None),
            node,
            capacity,
            incarnation: fastrand::u64(..),
            sequence: 0,
            fence: Fence::default(),
            containers: BTreeMap::new(),
            exits: sync_channel(MAX_QUEUED_EXITS),
        }
    }

    pub fn run(mut self, stop: &Stop) -> anyhow::Result<()> {
        let (mut was_connected, mut pruned_at) = (None, Instant::now());
        while !stop.is_cancelled() {
            let reply = self.send_heartbeat(Some(self.capacity));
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
            let is_busy = reply
                .is_ok_and(|it| self.fence.admits(it.epoch, Instant::now()) && self.reconcile(it));
            if pruned_at.elapsed() > LOG_RETENTION_INTERVAL {
                let node = self.node.clone();
                spawn_blocking(move || {
                    node.logs.prune(logs::MAX_RETAINED_BYTES, |id| node.apps.get(id).is_none())
                });
                pruned_at = Instant::now();
            }
            let first = self.exits.1.recv_timeout(if is_busy {
                BUSY_HEARTBEAT_INTERVAL
            } else {
                IDLE_HEARTBEAT_INTERVAL
            });
            for (id, end) in first.into_iter().chain(self.exits.1.try_iter()) {
                self.containers.entry(id).and_modify(|handle| handle.end = Some(end));
            }
        }
        self.shut_down();
        Ok(())
    }

    /// Unregisters, so that nobody waits for its containers, and lets those clean up before the guardian does.
    fn shut_down(mut self) {
        self.send_heartbeat(None).ok();
        self.containers.retain(|_, handle| handle.end.is_none());
        self.containers
            .values()
            .for_each(|handle| handle.should_stop.store(true, Ordering::Relaxed));
        while !self.containers.is_empty()
            && let Ok((id, _)) = self.exits.1.recv_timeout(STOP_TIMEOUT)
        {
            self.containers.remove(&id);
        }
    }

    fn send_heartbeat(
        &mut self,
        capacity: Option<Resources>,
    ) -> Result<HeartbeatResponse, CallError> {
        self.sequence += 1;
        let status = |(id, handle): (&ContainerId, &ContainerHandle)| ContainerStatus {
            id: id.clone(),
            resources: handle.resources,
            end: handle.end.clone(),
        };
        let heartbeat = Heartbeat {
            node: self.node.address.clone(),
            incarnation: self.incarnation,
            sequence: self.sequence,
            capacity,
            containers: self.containers.iter().map(status).collect(),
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
    fn reconcile(&mut self, response: HeartbeatResponse) -> bool {
        // Every end that is known here was in the heartbeat that this answers.
        self.containers.retain(|id, handle| handle.end.is_none() || response.keep.contains(id));
        for (_, handle) in self.containers.iter().filter(|(id, _)| !response.keep.contains(id)) {
            handle.should_stop.store(true, Ordering::Relaxed);
        }
        for launch in response.start {
            let (id, resources, should_stop) =
                (launch.id.clone(), launch.resources, Arc::default());
            let failure = self.start(launch, Arc::clone(&should_stop)).err();
            let end = failure.map(|why| (Exit::Failed(format!("{why:#}")), Cost::default()));
            self.containers.insert(id, ContainerHandle { resources, should_stop, end });
        }
        // Deleting files can take longer than a heartbeat may.
        for app in
            response.finished_applications.into_iter().filter_map(|id| self.node.apps.take(id))
        {
            spawn_blocking(move || app.workflow.clone().scope(|| drop(app)));
        }
        response.is_busy
    }

    fn start(&self, launch: Launch, should_stop: Arc<AtomicBool>) -> anyhow::Result<()> {
        // Root makes paths of these.
        Workflow::new(&launch.workflow)?;
        launch.context.check()?;
        let (node, exits) = (self.node.clone(), self.exits.0.clone());
        let app = node.apps.get_or_create(&launch, &node)?;
        thread::Builder::new().name("container".into()).spawn(move || {
            let end = container::run(&node, &app, &launch, &should_stop);
            exits.send((launch.id, end)).ok();
        })?;
        Ok(())
    }
}
