//! Allocated and free resources, by node, queue and application, for dominant resource fairness.

use std::collections::BTreeMap;

use tenantry_yarn::{ApplicationId, ContainerId, Resources};

use super::{Cluster, NODE_REPORT_WINDOW};

pub struct Accounting {
    /// Of all nodes that are alive.
    pub total: Resources,
    /// What is free on each node that has reported lately, and is not drained.
    pub free: BTreeMap<String, Resources>,
    masters: Resources,
    queues: BTreeMap<String, Resources>,
    applications: BTreeMap<ApplicationId, Resources>,
    weights: BTreeMap<String, f64>,
}

impl Accounting {
    pub fn of(cluster: &Cluster) -> Self {
        let alive = || cluster.nodes.iter().filter(|(_, node)| node.is_alive());
        let schedulable = alive().filter(|(address, node)| {
            cluster.now - node.last_heartbeat < NODE_REPORT_WINDOW && !cluster.is_drained(address)
        });
        let mut usage = Self {
            total: alive().map(|(_, node)| node.capacity).sum(),
            free: schedulable.map(|(address, node)| (address.clone(), node.capacity)).collect(),
            masters: Resources::default(),
            queues: BTreeMap::new(),
            applications: BTreeMap::new(),
            weights: cluster.settings.queues.clone(),
        };
        for (id, container) in cluster.containers.iter().filter(|(_, it)| it.is_live()) {
            usage.occupy(&container.node, container.resources);
            if container.is_wanted() {
                usage.charge(
                    id,
                    cluster.applications[&id.application].queue(),
                    container.resources,
                );
            }
        }
        usage
    }

    pub fn occupy(&mut self, node: &str, resources: Resources) {
        if let Some(free) = self.free.get_mut(node) {
            *free = *free - resources;
        }
    }

    pub fn charge(&mut self, id: &ContainerId, queue: &str, resources: Resources) {
        let add = |held: &mut Resources| *held = *held + resources;
        add(self.queues.entry(queue.into()).or_default());
        add(self.applications.entry(id.application).or_default());
        if id.name.is_master() && resources.cores == 0 {
            add(&mut self.masters);
        }
    }

    pub fn held_by(&self, queue: &str) -> Resources {
        self.queues.get(queue).copied().unwrap_or_default()
    }

    /// A queue's dominant share for each unit of its weight, if it held so much. A queue that has
    /// been taken out of the settings keeps the weight 1 for its last applications.
    pub fn share_at(&self, queue: &str, held: Resources) -> f64 {
        held.dominant_share(self.total) / self.weights.get(queue).unwrap_or(&1.0)
    }

    /// The lowest is served first: by queue, and within a queue by application.
    pub fn rank(&self, queue: &str, id: ApplicationId) -> [f64; 2] {
        let own = self.applications.get(&id).copied().unwrap_or_default();
        [self.share_at(queue, self.held_by(queue)), own.dominant_share(self.total)]
    }

    /// Masters that have no cores only wait for other containers. They get half of the cluster at
    /// most, or they could leave no room for those.
    pub fn admits_master(&self, needs: Resources) -> bool {
        needs.cores > 0
            || self.masters == Resources::default()
            || (self.masters + needs).dominant_share(self.total) <= 0.5
    }
}
