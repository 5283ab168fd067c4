//! The backends of the workflows that the policy file protects, which inherit that protection.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::{Label, Workflow};

use crate::{CallGraph, Rules, Seconds};

/// In a large fleet some call is new in every report.
const REFRESH_EVERY: Seconds = 0.5;

/// By host.
#[derive(Default)]
pub struct Backends {
    hosts: BTreeMap<Label, HostBackends>,
    /// The version of the graph that they are from, and when they were found.
    found: Option<(u64, Seconds)>,
}

/// By the protected workflow that calls them, directly or not.
#[derive(Clone, Default)]
pub struct HostBackends(pub BTreeMap<Workflow, BTreeSet<Workflow>>);

impl Backends {
    pub fn refresh(&mut self, graph: &CallGraph, rules: &Rules, now: Seconds) {
        let is_fresh = |(version, at)| version == graph.version() || now < at + REFRESH_EVERY;
        if self.found.is_some_and(is_fresh) {
            return;
        }
        *self = Self { found: Some((graph.version(), now)), ..Self::default() };
        let mut callers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for caller in graph.callers() {
            let subject = rules.subject(&caller.workflow);
            if rules.protects(&subject) {
                callers.entry(subject).or_default().push(caller);
            }
        }
        for (caller, instances) in callers {
            for (_, backend) in graph.chain(instances) {
                // A subject with a spec of its own has to stay whole.
                let subject = rules.subject(&backend.workflow);
                let is_whole = rules.workflows.contains_key(&subject);
                let name = if is_whole { subject } else { backend.workflow.clone() };
                let on_host = self.hosts.entry(backend.host.clone()).or_default();
                let backends = on_host.0.entry(caller.clone()).or_default();
                backends.extend((name != caller).then_some(name));
            }
        }
    }

    pub fn on(&self, host: &Label) -> HostBackends {
        self.hosts.get(host).cloned().unwrap_or_default()
    }
}

impl HostBackends {
    /// As [`Rules::subject`], where a backend counts as named: its siblings stand for themselves.
    pub fn subject(&self, workflow: &Workflow, rules: &Rules) -> Workflow {
        let subject = rules.subject(workflow);
        let depth = |backend: &Workflow| {
            let shared = backend.common_ancestor(workflow)?.parts().count();
            Some(backend.parts().count().min(shared + 1))
        };
        match self.0.values().flatten().filter_map(depth).max() {
            Some(depth) if depth > subject.parts().count() => workflow.truncated(depth),
            _ => subject,
        }
    }

    /// The protected workflow whose backend a throttle on `subject` would catch, if there is one.
    pub fn caller_of(&self, subject: &Workflow) -> Option<&Workflow> {
        let is_caught = |backend: &Workflow| subject.covers(backend) || backend.covers(subject);
        self.0.iter().find(|(_, backends)| backends.iter().any(is_caught)).map(|(caller, _)| caller)
    }
}
