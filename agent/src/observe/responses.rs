//! The response times of unmodified servers, from the probe's counts by cgroup.

use foldhash::HashSet;
use tenantry_model::{Stat, Stats, Untimed, Workflow};
use tenantry_probes::Outcome;

pub fn stat_of(outcome: Outcome) -> Stat {
    match outcome {
        Outcome::Ended(microseconds) => Stat::Latency(microseconds),
        Outcome::Unanswered => Stat::Unanswered,
        Outcome::Pending(microseconds) => Stat::Pending(microseconds),
        Outcome::Http2 => Stat::Untimed(Untimed::Http2),
        Outcome::Pipelined => Stat::Untimed(Untimed::Pipelined),
        Outcome::Streamed => Stat::Untimed(Untimed::Streamed),
        Outcome::NotRequests => Stat::Untimed(Untimed::NotRequests),
    }
}

/// The `probed` stats, without the untimed requests of workflows whose latency a daemon has `metered`.
pub fn beside<'a>(
    probed: &'a Stats,
    metered: &'a Stats,
) -> impl Iterator<Item = (&'a Workflow, &'a Stat, u64)> {
    let timed = metered.iter().filter(|(_, stat, _)| matches!(stat, Stat::Latency(_)));
    let timed: HashSet<_> = timed.map(|(workflow, ..)| workflow).collect();
    probed
        .iter()
        .filter(move |(of, stat, _)| !matches!(stat, Stat::Untimed(_)) || !timed.contains(of))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metered_latencies_stay_trusted_beside_a_grpc_server() {
        let [web, api] = ["web", "api"].map(Workflow::sanitized);
        let (mut probed, mut metered) = (Stats::default(), Stats::default());
        probed.add(web.clone(), Stat::Untimed(Untimed::Http2), 9);
        probed.add(api.clone(), Stat::Untimed(Untimed::Http2), 9);
        metered.add(web, Stat::Latency(5), 1);
        assert_eq!(beside(&probed, &metered).map(|(of, ..)| of).collect::<Vec<_>>(), [&api]);
    }
}
