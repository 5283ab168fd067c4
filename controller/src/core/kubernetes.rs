//! The core's part in annotations, labels and Events.

use std::collections::HashMap;
use std::time::SystemTime;

use tenantry_api::v1::Incident;
use tenantry_model::Workflow;

use super::Core;
use crate::declared::{Declared, held};
use crate::fleet::AgentId;

const MAX_WARNINGS: usize = 20;

impl Core {
    /// Works out the declared limits and the policy again, if anything that they follow from has changed.
    pub(super) fn reconcile(&mut self, now: SystemTime) {
        if !std::mem::take(&mut self.needs_reconcile) {
            return;
        }
        let Some(store) = self.store.as_ref().map(|store| &store.limits) else {
            return self.declared = Declared::default();
        };
        let (file, now) = (store.policy(), self.at(now));
        self.declared =
            Declared::new(&self.objects, self.fleet.inventories(), file.map(|it| &it.rules));
        let is_seen =
            |name: &Workflow| self.streams.names.workflows.iter().any(|it| name.covers(it));
        self.runner.follow(file, &self.declared, is_seen, now);
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let outage = self
            .objects
            .problem
            .iter()
            .map(|why| format!("{why}; the last known annotations apply"));
        let excess = Some(self.declared.excess).filter(|count| *count > 0);
        let excess = excess
            .map(|count| format!("there is no room for {count} limits of annotations and labels"));
        let of_hosts = self.fleet.inventories().flat_map(|(_, it)| &it.warnings).cloned();
        let ignored = self.declared.ignored.iter().map(|(regarding, why)| match &regarding.pod {
            Some(pod) => format!("the pod {}/{pod}: {why}", regarding.namespace),
            None => format!("the namespace {}: {why}", regarding.namespace),
        });
        let mut all = outage.chain(excess).chain(of_hosts).chain(ignored);
        let mut warnings: Vec<_> = all.by_ref().take(MAX_WARNINGS).collect();
        warnings.extend(
            Some(all.count()).filter(|it| *it > 0).map(|count| format!("and {count} more")),
        );
        warnings
    }

    /// Once a second, on the leader.
    pub(super) fn post_events(&mut self, now: SystemTime) {
        let Some(mut events) = self.events_on_pods.take_if(|_| self.store.is_some()) else {
            return;
        };
        let limits: HashMap<_, _> = self.limits().map(|limit| (limit.id, limit)).collect();
        let mut held = Vec::new();
        for (agent, stream) in &self.streams.of_agent {
            let Some(inventory) = self.fleet.inventory(*agent) else { continue };
            let binding = stream.grants().iter().filter(|it| self.fleet.is_binding(*agent, it));
            for (limit, share) in binding.filter_map(|it| Some((*limits.get(&it.limit)?, it.share)))
            {
                let pods = held::pods_at(limit, share, inventory, &stream.state);
                held.extend(pods.into_iter().map(|uid| (uid, limit)));
            }
        }
        events.on_held(held, |id| limits.contains_key(&id), &self.objects, self.at(now));
        events.on_ignored(&self.declared.ignored, self.at(now));
        self.events_on_pods = Some(events);
    }

    /// For an incident that has just begun.
    pub(super) fn post_incident(&mut self, agent: AgentId, incident: &Incident, now: SystemTime) {
        let (now, stream) = (self.at(now), self.streams.of_agent.get(&agent));
        let Some((events, inventory)) =
            self.events_on_pods.as_mut().zip(self.fleet.inventory(agent))
        else {
            return;
        };
        let Some(culprit) = stream.and_then(|it| held::busiest_culprit(incident, &it.state)) else {
            return;
        };
        for uid in held::victims(incident, inventory) {
            events.on_slowed(uid, (incident, &culprit), &self.objects, now);
        }
    }
}
