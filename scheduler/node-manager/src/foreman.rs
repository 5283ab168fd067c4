//! Heartbeats, and making the containers match the orders that come back.
//!
//! While the resource manager is away, everything goes on as it is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use tenantry_meter::Workflow;
use tenantry_service::Stop;
use tenantry_service::journal::Fence;
use tenantry_yarn::messages::{End, Heartbeat, Launch, Orders, Sighting};
use tenantry_yarn::status::Cost;
use tenantry_yarn::{CallError, Client, ContainerId, Resources};

use crate::{Node, container, logs};

const BEAT_WHEN_BUSY: Duration = Duration::from_millis(100);
const BEAT_WHEN_IDLE: Duration = Duration::from_millis(500);
const THIN_LOGS_EVERY: Duration = Duration::from_secs(60);
const STOP_WITHIN: Duration = Duration::from_secs(10);
const MAX_UNHEARD_ENDS: usize = 256;

type Ended = (ContainerId, (End, Cost));

struct Charge {
    resources: Resources,
    is_unwanted: Arc<AtomicBool>,
    end: Option<(End, Cost)>,
}

pub struct Foreman {
    node: Arc<Node>,
    capacity: Resources,
    incarnation: u64,
    beats: u64,
    resource_manager: Client,
    fence: Fence,
    charges: BTreeMap<ContainerId, Charge>,
    ends: (SyncSender<Ended>, Receiver<Ended>),
}

impl Foreman {
    pub fn new(node: Arc<Node>, capacity: Resources) -> Self {
        Self {
            resource_manager: Client::new(&node.resource_manager, None),
            node,
            capacity,
            incarnation: fastrand::u64(..),
            beats: 0,
            fence: Fence::default(),
            charges: BTreeMap::new(),
            ends: sync_channel(MAX_UNHEARD_ENDS),
        }
    }

    pub fn run(mut self, stop: &Stop) -> anyhow::Result<()> {
        let (mut was_heard, mut thinned_at) = (None, Instant::now());
        while !stop.is_cancelled() {
            let reply = self.beat(Some(self.capacity));
            match (&reply, was_heard.replace(reply.is_ok())) {
                (Err(why), None) if !why.is_passing() => anyhow::bail!("{why}"),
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
            let is_busy =
                reply.is_ok_and(|it| self.fence.admits(it.epoch, Instant::now()) && self.obey(it));
            if thinned_at.elapsed() > THIN_LOGS_EVERY {
                let node = self.node.clone();
                in_the_background(move || {
                    node.logs.thin(logs::KEEP_BYTES, |id| node.guests.get(id).is_none())
                });
                thinned_at = Instant::now();
            }
            let first =
                self.ends.1.recv_timeout(if is_busy { BEAT_WHEN_BUSY } else { BEAT_WHEN_IDLE });
            for (id, end) in first.into_iter().chain(self.ends.1.try_iter()) {
                self.charges.entry(id).and_modify(|charge| charge.end = Some(end));
            }
        }
        self.leave();
        Ok(())
    }

    /// Says goodbye, so that nobody waits for its containers, and lets those clear up before the guardian does.
    fn leave(mut self) {
        self.beat(None).ok();
        self.charges.retain(|_, charge| charge.end.is_none());
        self.charges.values().for_each(|charge| charge.is_unwanted.store(true, Ordering::Relaxed));
        while !self.charges.is_empty()
            && let Ok((id, _)) = self.ends.1.recv_timeout(STOP_WITHIN)
        {
            self.charges.remove(&id);
        }
    }

    fn beat(&mut self, capacity: Option<Resources>) -> Result<Orders, CallError> {
        self.beats += 1;
        let sighting = |(id, charge): (&ContainerId, &Charge)| Sighting {
            id: id.clone(),
            resources: charge.resources,
            end: charge.end.clone(),
        };
        let heartbeat = Heartbeat {
            node: self.node.address.clone(),
            incarnation: self.incarnation,
            beat: self.beats,
            capacity,
            containers: self.charges.iter().map(sighting).collect(),
            applications: self.node.guests.ids(),
        };
        self.resource_manager.heartbeat(&heartbeat, &self.node.secret)
    }

    /// Returns whether to ask again soon.
    fn obey(&mut self, orders: Orders) -> bool {
        // Every end that is known here was in the heartbeat that this answers.
        self.charges.retain(|id, charge| charge.end.is_none() || orders.keep.contains(id));
        for (_, charge) in self.charges.iter().filter(|(id, _)| !orders.keep.contains(id)) {
            charge.is_unwanted.store(true, Ordering::Relaxed);
        }
        for launch in orders.start {
            let (id, resources, is_unwanted) =
                (launch.id.clone(), launch.resources, Arc::default());
            let failure = self.start(launch, Arc::clone(&is_unwanted)).err();
            let end = failure.map(|why| (End::Failed(format!("{why:#}")), Cost::default()));
            self.charges.insert(id, Charge { resources, is_unwanted, end });
        }
        for guest in orders.over.into_iter().filter_map(|id| self.node.guests.take(id)) {
            in_the_background(move || guest.workflow.clone().scope(|| drop(guest)));
        }
        orders.is_busy
    }

    fn start(&self, launch: Launch, is_unwanted: Arc<AtomicBool>) -> anyhow::Result<()> {
        // Root makes paths of these.
        Workflow::new(&launch.workflow)?;
        launch.setting.check()?;
        let (node, ends) = (self.node.clone(), self.ends.0.clone());
        let guest = node.guests.welcome(&launch, &node)?;
        thread::Builder::new().name("container".into()).spawn(move || {
            let end = container::run(&node, &guest, &launch, &is_unwanted);
            ends.send((launch.id, end)).ok();
        })?;
        Ok(())
    }
}

/// Deleting files can take longer than a heartbeat may.
fn in_the_background(work: impl FnOnce() + Send + 'static) {
    tokio::task::spawn_blocking(work);
}
