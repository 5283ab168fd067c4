//! The response times of unmodified servers, from the probe's counts by cgroup.

use std::collections::HashSet;

use tenantry_model::{Digest, Fact, Untimed, Workflow};
use tenantry_probes::Outcome;

pub fn fact_of(outcome: Outcome) -> Fact {
    match outcome {
        Outcome::Ended(microseconds) => Fact::Latency(microseconds),
        Outcome::Unanswered => Fact::Unanswered,
        Outcome::Pending(microseconds) => Fact::Pending(microseconds),
        Outcome::Http2 => Fact::Untimed(Untimed::Http2),
        Outcome::Pipelined => Fact::Untimed(Untimed::Pipelined),
        Outcome::Streamed => Fact::Untimed(Untimed::Streamed),
        Outcome::NotRequests => Fact::Untimed(Untimed::NotRequests),
    }
}

/// What the probe could not time casts no doubt on the latencies that a daemon has `metered`.
pub fn beside<'a>(
    probed: &'a Digest,
    metered: &'a Digest,
) -> impl Iterator<Item = (&'a Workflow, &'a Fact, u64)> {
    let timed = metered.iter().filter(|(_, fact, _)| matches!(fact, Fact::Latency(_)));
    let timed: HashSet<_> = timed.map(|(workflow, ..)| workflow).collect();
    probed
        .iter()
        .filter(move |(of, fact, _)| !matches!(fact, Fact::Untimed(_)) || !timed.contains(of))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metered_latencies_stay_trusted_beside_a_grpc_server() {
        let [web, api] = ["web", "api"].map(Workflow::sanitized);
        let probed = [&web, &api].map(|of| (of.clone(), Fact::Untimed(Untimed::Http2), 9));
        let (probed, metered) = (probed.into_iter().collect(), [(web, Fact::Latency(5), 1)]);
        let metered = metered.into_iter().collect();
        assert_eq!(beside(&probed, &metered).map(|(of, ..)| of).collect::<Vec<_>>(), [&api]);
    }
}
