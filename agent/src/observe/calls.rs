//! Pairs the ends of connections, to learn who calls whom. Where the other end is on another host,
//! the controller does that with a sample of them.

mod sampling;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use foldhash::HashMap;
use tenantry_api::v1::{LocalCall, RemoteEnds};
use tenantry_model::Workflow;
use tenantry_probes::CallEnd;

use self::sampling::Sampler;
use super::Observer;

/// A connection, and whether it is the server's end.
type EndId = (u64, bool);

#[derive(Default)]
pub struct Calls {
    /// A request and its reply may fall on either side of a reading.
    previous: HashMap<EndId, Workflow>,
    sampler: Sampler,
}

impl Observer {
    /// Takes the workflows whose connections to other hosts the controller wants in full.
    pub(crate) fn set_wanted_clients(&mut self, workflows: &[String]) {
        self.calls.sampler.wanted_clients = workflows.iter().cloned().collect();
    }
}

impl Calls {
    /// Takes the ends that were seen since the last call, each with its workflow. `is_split` says
    /// whether a server is split by client.
    pub fn pair(
        &mut self,
        ends: Vec<(CallEnd, Workflow)>,
        now: Instant,
        is_split: impl Fn(&Workflow) -> bool,
    ) -> (Vec<LocalCall>, Vec<RemoteEnds>) {
        let id_of = |end: &CallEnd| (end.connection, end.is_server);
        let current = ends.iter().map(|(end, workflow)| (id_of(end), workflow.clone())).collect();
        let previous = std::mem::replace(&mut self.previous, current);

        let mut calls = BTreeSet::new();
        let mut unpaired = Vec::new();
        for (end, workflow) in &ends {
            let other = (end.connection, !end.is_server);
            match self.previous.get(&other).or(previous.get(&other)) {
                Some(peer) if peer == workflow => {}
                Some(peer) if end.is_server => _ = calls.insert((peer, workflow)),
                Some(peer) => _ = calls.insert((workflow, peer)),
                None if end.is_local() => {}
                None => unpaired.push((id_of(end), workflow)),
            }
        }

        let remote = self.sampler.choose(&unpaired, is_split, now);
        let call = |(caller, backend): (&Workflow, &Workflow)| LocalCall {
            caller: caller.to_string(),
            backend: backend.to_string(),
        };
        (calls.into_iter().map(call).collect(), remote)
    }
}

/// The servers with more than three connections over loopback for each one that is not.
pub fn loopback_servers(ends: &[(CallEnd, Workflow)]) -> Vec<String> {
    let mut balances: BTreeMap<_, i32> = BTreeMap::new();
    for (end, workflow) in ends.iter().filter(|(end, _)| end.is_server) {
        *balances.entry(workflow).or_default() += if end.is_local() { 1 } else { -3 };
    }
    let local = balances.into_iter().filter(|(_, balance)| *balance > 0);
    local.map(|(workflow, _)| workflow.to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(connection: u64, is_server: bool, workflow: &str) -> (CallEnd, Workflow) {
        (
            CallEnd { connection, is_server, owner: tenantry_probes::Owner::Cgroup(1) },
            workflow.parse().unwrap(),
        )
    }

    #[test]
    fn ends_pair_across_two_readings_and_a_local_one_never_leaves_the_host() {
        let (mut calls, now) = (Calls::default(), Instant::now());
        assert_eq!(calls.pair(vec![end(7, true, "db")], now, |_| true), (vec![], vec![]));
        let (local, _) = calls.pair(vec![end(7, false, "web")], now, |_| true);
        assert_eq!(local, [LocalCall { caller: "web".into(), backend: "db".into() }]);
    }

    #[test]
    fn only_its_replies_make_a_workflow_a_loopback_server() {
        let proxy = [end(2, true, "proxy"), end(3, false, "proxy"), end(5, false, "proxy")];
        let app = [end(3, true, "app"), end(4, false, "app")];
        assert_eq!(loopback_servers(&[&proxy[..], &app].concat()), ["app"]);
    }

    #[test]
    fn only_a_split_servers_ends_want_callers() {
        let ends = vec![end(2, true, "db"), end(4, false, "db"), end(6, true, "web")];
        let (_, remote) = Calls::default().pair(ends, Instant::now(), |it| it.as_str() == "db");
        let flags = remote.iter().map(|ends| (ends.connections[0], ends.wants_callers));
        assert_eq!(Vec::from_iter(flags), [(4, false), (2, true), (6, false)]);
    }
}
