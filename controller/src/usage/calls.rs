//! Builds the call graph from the agents' reports, and pairs the ends of connections between hosts.

use foldhash::HashMap;
use tenantry_api::v1::{LocalCall, UsageReport};
use tenantry_model::{Label, Workflow};
use tenantry_policy::{CallGraph, Instance, Seconds};

/// An end is kept for one to two such periods. Agents report a lasting connection more often.
const GENERATION: Seconds = 25.0;
/// A generation ends sooner once it has so many.
const MAX_ENDS: usize = 250_000;
const MAX_EXPLAINED: usize = 1000;

/// By connection, and whether it is the server's end.
type Ends = HashMap<(u64, bool), Instance>;

#[derive(Default)]
pub struct Calls {
    pub graph: CallGraph,
    newer: Ends,
    older: Ends,
    began_at: Seconds,
}

impl Calls {
    pub fn add(&mut self, host: &Label, report: &UsageReport, now: Seconds) {
        let here = |name: &str| Some(Instance { workflow: name.parse().ok()?, host: host.clone() });
        for LocalCall { caller, backend } in &report.local_calls {
            if let Some((caller, backend)) = here(caller).zip(here(backend)) {
                self.graph.add(caller, backend, now);
            }
        }
        for ends in &report.remote_ends {
            let Some(own) = here(&ends.workflow) else { continue };
            for &connection in &ends.connections {
                let other = (connection, !ends.is_server);
                match self.newer.get(&other).or(self.older.get(&other)).cloned() {
                    Some(client) if ends.is_server => self.graph.add(client, own.clone(), now),
                    Some(server) => self.graph.add(own.clone(), server, now),
                    None => {}
                }
                if self.newer.len() == MAX_ENDS {
                    self.begin_generation(now);
                }
                self.newer.insert((connection, ends.is_server), own.clone());
            }
        }
    }

    /// The calls that a workflow and its children lead to, nearest first.
    pub fn of(&self, workflow: &Workflow) -> Vec<(Instance, Instance)> {
        let roots = self.graph.callers().filter(|caller| workflow.covers(&caller.workflow));
        let calls = self.graph.chain(roots).into_iter();
        let outward = calls.filter(|(_, backend)| !workflow.covers(&backend.workflow));
        outward.take(MAX_EXPLAINED).map(|(from, to)| (from.clone(), to.clone())).collect()
    }

    pub fn expire(&mut self, now: Seconds) {
        self.graph.expire(now);
        if now >= self.began_at + GENERATION {
            self.begin_generation(now);
        }
    }

    fn begin_generation(&mut self, now: Seconds) {
        (self.older, self.began_at) = (std::mem::take(&mut self.newer), now);
    }
}

#[cfg(test)]
mod tests {
    use tenantry_api::v1::RemoteEnds;

    use super::*;

    #[test]
    fn ends_from_two_hosts_pair_in_either_order_until_they_are_old() {
        let mut calls = Calls::default();
        let mut report = |host: &str, workflow: &str, is_server, connection, now| {
            let ends =
                RemoteEnds { workflow: workflow.into(), is_server, connections: vec![connection] };
            let report = UsageReport { remote_ends: vec![ends], ..UsageReport::default() };
            calls.expire(now);
            calls.add(&host.parse().unwrap(), &report, now);
            calls.graph.callers().map(|one| one.workflow.to_string()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(report("b", "db", true, 2, 0.0), "");
        assert_eq!(report("a", "web", false, 4, 0.0), "");
        assert_eq!(report("a", "cron", false, 2, GENERATION), "cron");
        assert_eq!(report("b", "db", true, 4, 2.0 * GENERATION), "cron");
    }
}
