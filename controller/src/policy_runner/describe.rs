//! The running policy, as the API shows it.

use std::collections::BTreeMap;

use tenantry_api::v1::*;
use tenantry_model::{Label, Workflow};
use tenantry_policy::{Governor, Resource, Sample, SloState, SloStatus, Target, User};

use super::PolicyRunner;
use super::decisions::point_rates;

impl PolicyRunner {
    pub fn describe(&self) -> PolicyReply {
        let policy = self.running.as_ref().map(|(governor, applied)| RunningPolicy {
            kind: applied.rules.kind.name().into(),
            shadow: applied.is_shadow,
            text: applied.text.clone(),
            slos: self.slos(),
            annotated_weights: (self.annotated_weights.iter())
                .map(|(workflow, weight)| (workflow.to_string(), *weight))
                .collect(),
            throttles: governor
                .samples()
                .flat_map(|sample| throttles(governor, &sample.host))
                .collect(),
        });
        PolicyReply { policy }
    }

    pub fn slos(&self) -> Vec<SloRow> {
        let governors = self.running.iter().filter(|(_, applied)| applied.rules.kind.has_targets());
        let rows = governors.flat_map(|(governor, applied)| {
            let mut statuses: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (host, whose, status) in governor.slos() {
                statuses.entry(whose).or_default().push((host, status));
            }
            applied.rules.targets().map(move |(whose, target)| {
                slo(governor, whose, target, statuses.remove(whose).unwrap_or_default())
            })
        });
        rows.collect()
    }

    /// The targets that are missed on a host, for its agent's incidents.
    pub fn misses_on(&self, host: &Label) -> Vec<TargetMiss> {
        let Some((governor, _)) = &self.running else { return Vec::new() };
        let miss = |(workflow, status, backends): (&Workflow, &SloStatus, &[Workflow])| {
            let Target { seconds, statistic } = governor.rules().spec(workflow).target?;
            Some(TargetMiss {
                workflow: workflow.to_string(),
                backends: backends.iter().map(ToString::to_string).collect(),
                target: Some(MissedTarget {
                    statistic: statistic.to_string(),
                    target_seconds: seconds,
                    latency_seconds: status.latency,
                }),
            })
        };
        governor.misses_on(host).filter_map(miss).collect()
    }

    /// Nothing, unless a policy runs.
    pub fn observations(&self) -> ObservationsReply {
        let governors = self.running.iter().map(|(governor, _)| governor);
        let hosts =
            governors.flat_map(|governor| governor.samples().map(|one| observation(governor, one)));
        ObservationsReply { hosts: hosts.collect() }
    }
}

/// Its state on its worst host.
fn slo(
    governor: &Governor,
    workflow: &Workflow,
    target: Target,
    statuses: Vec<(&Label, &SloStatus)>,
) -> SloRow {
    let latency = |status: &SloStatus| status.latency.unwrap_or(0.0);
    let worst = statuses
        .into_iter()
        .max_by(|(.., a), (.., b)| a.state.cmp(&b.state).then(latency(a).total_cmp(&latency(b))));
    let has_data = governor.has_measured(workflow);
    let (state, reason) = match worst.map(|(.., status)| &status.state) {
        None if has_data => ("idle", None),
        None => ("idle", Some("none of its requests has been seen since the policy began".into())),
        Some(SloState::Met) => ("met", None),
        Some(SloState::Unmeasured(why)) => ("unmeasured", Some(why.to_string())),
        Some(SloState::Unanswered(count)) => {
            ("missed", Some(format!("{count} of the last second's requests had no reply")))
        }
        Some(SloState::Missed(why)) => ("missed", why.clone()),
        Some(SloState::Unattainable(why)) => ("unattainable", Some(why.clone())),
    };
    SloRow {
        workflow: workflow.to_string(),
        statistic: target.statistic.to_string(),
        target_seconds: target.seconds,
        latency_seconds: worst.and_then(|(.., status)| status.latency),
        host: worst.map(|(host, ..)| host.to_string()),
        state: state.into(),
        reason,
        has_data,
    }
}

fn throttles(governor: &Governor, host: &Label) -> Vec<ThrottleRow> {
    let rows = governor.throttles_on(host).map(|((resource, workflow), active)| ThrottleRow {
        workflow: workflow.to_string(),
        host: host.to_string(),
        resource: resource.to_string(),
        load: active.throttle.load,
        defers: active.throttle.low_priority.is_some(),
        limits: point_rates(&active.rates),
        reason: active.throttle.reason.clone(),
    });
    rows.collect()
}

fn observation(governor: &Governor, sample: &Sample) -> Observation {
    let user = |user: &User| ObservedUser {
        name: user.workflow.to_string(),
        load: user.load,
        hold: user.hold,
        wait: user.wait,
        weight: governor.rules().spec(&user.workflow).weight,
        can_be_throttled: user.can_be_throttled(),
    };
    let resource = |resource: &Resource| ObservedResource {
        name: resource.name.to_string(),
        slowdown: resource.slowdown(),
        overloaded: resource.is_overloaded(),
        workflows: resource.users.iter().map(user).collect(),
    };
    Observation {
        host: sample.host.to_string(),
        resources: sample.resources.iter().map(resource).collect(),
        throttles: throttles(governor, &sample.host),
    }
}
