//! Who calls whom.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tenantry_model::{Label, Workflow};

use crate::Seconds;

/// A call is forgotten unless it is seen again within this time.
const CALL_TTL: Seconds = 120.0;
const MAX_CALLS: usize = 200_000;
/// A chain is followed through so many calls.
const MAX_DEPTH: usize = 8;

/// A workflow on one host. The same name on another host may be an unrelated server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance {
    /// The workflow.
    pub workflow: Workflow,
    /// The host.
    pub host: Label,
}

/// Each caller's backends, with when each was last called.
#[derive(Default)]
pub struct CallGraph {
    backends: BTreeMap<Instance, BTreeMap<Instance, Seconds>>,
    calls: usize,
    version: u64,
}

impl CallGraph {
    /// Notes that `backend` has answered `caller`.
    pub fn add(&mut self, caller: Instance, backend: Instance, now: Seconds) {
        let known = self.backends.get_mut(&caller).and_then(|all| all.get_mut(&backend));
        if let Some(seen_at) = known {
            *seen_at = now;
        } else if self.calls < MAX_CALLS && caller != backend {
            self.backends.entry(caller).or_default().insert(backend, now);
            (self.calls, self.version) = (self.calls + 1, self.version + 1);
        }
    }

    /// Forgets the calls that have not been seen lately.
    pub fn expire(&mut self, now: Seconds) {
        self.backends.retain(|_, backends| {
            backends.retain(|_, seen_at| now < *seen_at + CALL_TTL);
            !backends.is_empty()
        });
        let calls = self.backends.values().map(BTreeMap::len).sum();
        self.version += u64::from(std::mem::replace(&mut self.calls, calls) != calls);
    }

    /// Changes whenever a call is new or forgotten.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// All that call anybody.
    pub fn callers(&self) -> impl Iterator<Item = &Instance> {
        self.backends.keys()
    }

    /// Every caller, with each of its backends.
    pub fn calls(&self) -> impl Iterator<Item = (&Instance, &Instance)> {
        self.backends.iter().flat_map(|(caller, all)| all.keys().map(move |one| (caller, one)))
    }

    /// The calls that `roots` lead to, nearest first. Each backend is reached once.
    pub fn chain<'a>(
        &'a self,
        roots: impl IntoIterator<Item = &'a Instance>,
    ) -> Vec<(&'a Instance, &'a Instance)> {
        let mut reached: BTreeSet<_> = roots.into_iter().collect();
        let mut pending: VecDeque<_> = reached.iter().map(|root| (*root, 1)).collect();
        let mut calls = Vec::new();
        while let Some((caller, depth)) = pending.pop_front() {
            let backends = self.backends.get(caller).into_iter().flat_map(BTreeMap::keys);
            for backend in backends.filter(|backend| reached.insert(backend)) {
                calls.push((caller, backend));
                pending.extend((depth < MAX_DEPTH).then_some((backend, depth + 1)));
            }
        }
        calls
    }
}

#[cfg(test)]
pub mod examples {
    use super::*;

    /// From names such as `web@a1`.
    pub fn graph(calls: &[(&str, &str)]) -> CallGraph {
        let instance = |name: &str| {
            let (workflow, host) = name.split_once('@').unwrap();
            Instance { workflow: workflow.parse().unwrap(), host: host.parse().unwrap() }
        };
        let mut graph = CallGraph::default();
        calls.iter().for_each(|(from, to)| graph.add(instance(from), instance(to), 0.0));
        graph
    }
}

#[cfg(test)]
mod tests {
    use super::examples::graph;
    use super::*;

    #[test]
    fn a_chain_crosses_hosts_and_cycles_but_skips_the_same_name_on_another_host() {
        let mut graph = graph(&[
            ("web@a", "app@b"),
            ("app@b", "db@c"),
            ("db@c", "web@a"),
            ("app@d", "cache@d"),
        ]);
        let chain = graph.chain(graph.callers().filter(|one| one.workflow.as_str() == "web"));
        let backends: Vec<_> = chain.iter().map(|(_, to)| to.workflow.as_str()).collect();
        assert_eq!(backends, ["app", "db"]);
        graph.expire(CALL_TTL);
        assert_eq!(graph.callers().count(), 0);
    }
}
