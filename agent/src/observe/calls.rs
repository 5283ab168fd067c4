//! Pairs the ends of connections, to learn who calls whom. Where the other end is on another host,
//! the controller does that with a sample of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use tenantry_api::v1::{LocalCall, RemoteEnds};
use tenantry_model::Workflow;
use tenantry_probes::CallEnd;

/// A connection is reported this often at most. The controller remembers it for longer.
const REPORT_EVERY: Duration = Duration::from_secs(20);
/// In one report, for each workflow and role: of the connections that are new, and of the others.
const MAX_NEW: usize = 8;
const MAX_LASTING: usize = 32;
const MAX_IN_REPORT: usize = 1024;

/// A connection, and whether it is the server's end.
type EndId = (u64, bool);

#[derive(Default)]
pub struct Calls {
    /// A request and its reply may fall on either side of a reading.
    previous: HashMap<EndId, Workflow>,
    reported_at: HashMap<EndId, Instant>,
}

impl Calls {
    /// Takes the ends that were seen since the last call, each with its workflow.
    pub fn pair(
        &mut self,
        ends: Vec<(CallEnd, Workflow)>,
        now: Instant,
    ) -> (Vec<LocalCall>, Vec<RemoteEnds>) {
        let id_of = |end: &CallEnd| (end.connection, end.is_server);
        let current = ends.iter().map(|(end, workflow)| (id_of(end), workflow.clone())).collect();
        let previous = std::mem::replace(&mut self.previous, current);
        self.reported_at.retain(|_, at| now < *at + REPORT_EVERY);

        let mut calls = BTreeSet::new();
        let mut unpaired: BTreeMap<_, BTreeSet<u64>> = BTreeMap::new();
        for (end, workflow) in &ends {
            let other = (end.connection, !end.is_server);
            match self.previous.get(&other).or(previous.get(&other)) {
                Some(peer) if peer == workflow => {}
                Some(peer) if end.is_server => _ = calls.insert((peer, workflow)),
                Some(peer) => _ = calls.insert((workflow, peer)),
                None if end.is_local() || self.reported_at.contains_key(&id_of(end)) => {}
                None => {
                    let is_new = !previous.contains_key(&id_of(end));
                    let group = unpaired.entry((is_new, workflow, end.is_server));
                    group.or_default().insert(end.connection);
                }
            }
        }

        // Both hosts take the lowest numbers, and so mostly the same connections.
        let (mut remote, mut left) = (Vec::new(), MAX_IN_REPORT);
        for ((is_new, workflow, is_server), connections) in unpaired {
            let most = left.min(if is_new { MAX_NEW } else { MAX_LASTING });
            let connections: Vec<_> = connections.into_iter().take(most).collect();
            left -= connections.len();
            self.reported_at.extend(connections.iter().map(|one| ((*one, is_server), now)));
            let workflow = workflow.to_string();
            remote.extend((most > 0).then_some(RemoteEnds { workflow, is_server, connections }));
        }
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
        (CallEnd { connection, is_server, cgroup: 1 }, workflow.parse().unwrap())
    }

    #[test]
    fn ends_pair_across_two_readings_and_a_local_one_never_leaves_the_host() {
        let (mut calls, now) = (Calls::default(), Instant::now());
        assert_eq!(calls.pair(vec![end(7, true, "db")], now), (vec![], vec![]));
        let (local, _) = calls.pair(vec![end(7, false, "web")], now);
        assert_eq!(local, [LocalCall { caller: "web".into(), backend: "db".into() }]);
    }

    #[test]
    fn only_its_replies_make_a_workflow_a_loopback_server() {
        let proxy = [end(2, true, "proxy"), end(3, false, "proxy"), end(5, false, "proxy")];
        let app = [end(3, true, "app"), end(4, false, "app")];
        assert_eq!(loopback_servers(&[&proxy[..], &app].concat()), ["app"]);
    }

    #[test]
    fn a_flood_of_short_connections_keeps_no_lasting_one_from_being_reported() {
        let (mut calls, now) = (Calls::default(), Instant::now());
        let mut reported = BTreeSet::new();
        for second in 0..5 {
            let pool = (0..100).map(|at| u64::MAX - 1 - 2 * at);
            let flood = (1..1000).map(|at| 2 * (1000 * second + at));
            let ends = pool.chain(flood).map(|connection| end(connection, true, "db"));
            let (_, remote) = calls.pair(ends.collect(), now);
            reported.extend(remote.into_iter().flat_map(|ends| ends.connections));
        }
        assert_eq!(reported.range(u64::MAX / 2..).count(), 100);
        assert_eq!(reported.len(), 100 + 5 * MAX_NEW);
    }
}
