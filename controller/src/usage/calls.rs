//! Builds the call graph from the agents' reports, and pairs the ends of connections between hosts.

use foldhash::HashMap;
use tenantry_api::v1::{LocalCall, UsageReport};
use tenantry_model::{Label, Workflow};
use tenantry_policy::{CallGraph, Instance, Seconds};

use super::callers::Callers;

/// An end is kept for one to two such periods. Agents report a lasting connection more often.
const GENERATION: Seconds = 25.0;
/// A generation ends sooner once it has so many.
const MAX_ENDS: usize = 250_000;
const MAX_EXPLAINED: usize = 1000;

/// By connection, and whether it is the server's end.
type Ends = HashMap<(u64, bool), End>;

#[derive(Clone)]
struct End {
    instance: Instance,
    wants_callers: bool,
}

#[derive(Default)]
pub struct Calls {
    pub graph: CallGraph,
    pub callers: Callers,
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
            let Some(instance) = here(&ends.workflow) else { continue };
            let own = End { instance, wants_callers: ends.wants_callers };
            for &connection in &ends.connections {
                let other = (connection, !ends.is_server);
                if let Some(peer) = self.newer.get(&other).or(self.older.get(&other)) {
                    let (client, server) = if ends.is_server { (peer, &own) } else { (&own, peer) };
                    self.graph.add(client.instance.clone(), server.instance.clone(), now);
                    if server.wants_callers {
                        self.callers.add(&server.instance.host, connection, &client.instance, now);
                    }
                }
                if self.newer.len() == MAX_ENDS {
                    self.begin_generation(now);
                }
                self.newer.insert((connection, ends.is_server), own.clone());
            }
        }
    }

    /// See [`chain_of`].
    pub fn of(&self, workflow: &Workflow) -> Vec<(Instance, Instance)> {
        chain_of(&self.graph, workflow)
    }

    pub fn expire(&mut self, now: Seconds) {
        self.graph.expire(now);
        self.callers.publish(now);
        if now >= self.began_at + GENERATION {
            self.begin_generation(now);
        }
    }

    fn begin_generation(&mut self, now: Seconds) {
        (self.older, self.began_at) = (std::mem::take(&mut self.newer), now);
    }
}

/// The calls that a workflow and its children lead to, nearest first.
pub fn chain_of(graph: &CallGraph, workflow: &Workflow) -> Vec<(Instance, Instance)> {
    let roots = graph.callers().filter(|caller| workflow.covers(&caller.workflow));
    let calls = graph.chain(roots).into_iter();
    let outward = calls.filter(|(_, backend)| !workflow.covers(&backend.workflow));
    outward.take(MAX_EXPLAINED).map(|(from, to)| (from.clone(), to.clone())).collect()
}

#[cfg(test)]
mod tests {
    use tenantry_api::v1::{Caller, RemoteEnds};

    use super::*;

    fn report(
        workflow: &str,
        is_server: bool,
        wants_callers: bool,
        connections: &[u64],
    ) -> UsageReport {
        let (workflow, connections) = (workflow.into(), connections.into());
        let ends = RemoteEnds { workflow, is_server, connections, wants_callers };
        UsageReport { remote_ends: vec![ends], ..UsageReport::default() }
    }

    #[test]
    fn only_a_split_servers_host_learns_its_callers_and_only_theirs_are_asked_for_more() {
        let mut calls = Calls::default();
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|host| host.parse::<Label>().unwrap());
        calls.add(&a, &report("web", false, false, &[2, 10]), 0.0);
        calls.add(&c, &report("db", true, true, &[2, 4, 6]), 0.0);
        calls.add(&b, &report("etl", false, false, &[4]), 0.0);
        calls.add(&b, &report("cron", false, false, &[8]), 0.0);
        calls.add(&d, &report("cache", true, false, &[8, 10]), 0.0);
        calls.expire(1.0);

        let caller = |name: &str, one| Caller { workflow: name.into(), connections: vec![one] };
        assert_eq!(calls.callers.of(&c), [caller("etl", 4), caller("web", 2)]);
        assert!([&a, &b, &d].iter().all(|host| calls.callers.of(host).is_empty()));
        let asked = [&a, &b, &c, &d].map(|host| calls.callers.clients_on(host).join(" "));
        assert_eq!(asked, ["web", "etl", "", ""]);
    }

    #[test]
    fn ends_from_two_hosts_pair_in_either_order_until_they_are_old() {
        let mut calls = Calls::default();
        let mut report = |host: &str, workflow: &str, is_server, connection, now| {
            let report = report(workflow, is_server, false, &[connection]);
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
