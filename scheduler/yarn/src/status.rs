//! What anybody who may read can learn. `tenantry job` prints it as its JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::{ApplicationId, ContainerId, Resources};

/// Counts, by group and name.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

/// A master's progress report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// How far each stage is, from 0 to 1.
    pub stages: BTreeMap<String, f64>,
    /// Summed over its tasks.
    pub counters: Counters,
    /// The first few things that went wrong without ending it.
    #[serde(rename = "setbacks")]
    pub diagnostics: Vec<String>,
    /// What some of the running tasks say of themselves.
    pub tasks: BTreeMap<String, String>,
}

/// What containers have used, by their cgroups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Of all together.
    pub cpu_seconds: f64,
    /// The resident memory of the largest.
    pub peak_memory_bytes: u64,
}

/// An application's state, in YARN's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It waits for resources for its master, or for a master in Java to register.
    Accepted,
    /// It has a master, or is being cleaned up.
    Running,
    /// It has succeeded.
    Finished,
    /// It has not.
    Failed,
    /// Somebody has stopped it.
    Killed,
}

impl State {
    /// Whether it will change no more.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Accepted | Self::Running)
    }

    /// In lower case.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// One application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Which.
    pub id: ApplicationId,
    /// For people.
    pub name: String,
    /// Its type.
    pub kind: String,
    /// Who it is to the store.
    pub user: String,
    /// What it is charged to.
    pub workflow: String,
    /// Where it competes.
    pub queue: String,
    /// To search for it by.
    pub tags: BTreeSet<String>,
    /// Its current state.
    pub state: State,
    /// Why it has failed, or waits.
    pub message: Option<String>,
    /// Since 1970.
    pub submitted_ms: u64,
    /// Likewise.
    pub ended_ms: Option<u64>,
    /// From 0 to 1.
    pub done: f64,
    /// Its masters, the oldest first.
    pub attempts: Vec<AttemptStatus>,
    /// How many it has now.
    pub containers: usize,
    /// What those hold.
    pub held: Resources,
    /// Of the containers that have ended.
    pub cost: Cost,
    /// The master's last report. A list of applications leaves it empty.
    pub progress: Progress,
}

impl Status {
    /// From its submission until its end, or else until now.
    pub fn elapsed_ms(&self) -> u64 {
        let now = || UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.ended_ms.unwrap_or_else(now).saturating_sub(self.submitted_ms)
    }

    /// For those who may not read its logs. A failure has a container's output below its first line.
    pub fn without_output(mut self) -> Self {
        let failures = self.attempts.iter_mut().filter_map(|attempt| attempt.failure.as_mut());
        for text in failures.chain(&mut self.message).chain(&mut self.progress.diagnostics) {
            let first_line = text.lines().next().unwrap_or_default();
            text.truncate(first_line.trim_end_matches(", and said:").len());
        }
        self.progress.tasks.clear();
        self
    }
}

/// One of an application's masters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptStatus {
    /// Since 1970.
    pub began_ms: u64,
    /// Where it was placed.
    pub node: Option<String>,
    /// Why another had to follow.
    pub failure: Option<String>,
    /// Where it serves, if it has registered by YARN's RPC.
    pub endpoint: Option<Endpoint>,
}

/// What a master has said of itself when it registered.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Endpoint {
    /// Where its client calls it.
    pub host: String,
    /// Likewise, or -1.
    pub rpc_port: i32,
    /// That of its web page, if it has one.
    pub tracking_url: String,
}

/// A container that holds resources.
#[derive(Clone, Debug)]
pub struct LiveContainer {
    /// Which.
    pub id: ContainerId,
    /// Its node's address.
    pub node: String,
    /// What it holds.
    pub resources: Resources,
    /// Since 1970.
    pub granted_ms: u64,
}

/// The nodes and the queues.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    /// When this resource manager started.
    pub started_ms: u64,
    /// All that have sent it a heartbeat.
    pub nodes: Vec<NodeStatus>,
    /// All that are configured.
    pub queues: Vec<QueueStatus>,
}

impl Overview {
    /// The size of the largest node, if there is any.
    pub fn largest_container(&self) -> Option<Resources> {
        Resources::largest(self.nodes.iter().map(|node| node.capacity))
    }

    /// The capacity of the nodes that are alive, and what of that is held.
    pub fn totals(&self) -> (Resources, Resources) {
        let alive = || self.nodes.iter().filter(|node| node.is_alive);
        (alive().map(|node| node.capacity).sum(), alive().map(|node| node.held).sum())
    }
}

/// One node manager.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    /// As `HOST:PORT`.
    pub address: String,
    /// Whether it reports.
    pub is_alive: bool,
    /// When it last did.
    #[serde(rename = "heard_ms")]
    pub last_heartbeat_ms: u64,
    /// What it offers.
    pub capacity: Resources,
    /// What its containers hold.
    pub held: Resources,
    /// How many they are.
    pub containers: usize,
    /// How many applications it keeps files for.
    pub applications: usize,
    /// Whether it gets no new containers.
    pub is_draining: bool,
}

impl NodeStatus {
    /// Whether no job would miss it.
    pub fn is_idle(&self) -> bool {
        self.containers == 0 && self.applications == 0
    }
}

/// One queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueStatus {
    /// Its name.
    pub name: String,
    /// Its claim, against those of the other busy queues.
    pub weight: f64,
    /// What its containers hold.
    pub held: Resources,
    /// What it has asked for beyond that.
    pub wanted: Resources,
}
