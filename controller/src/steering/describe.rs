//! The running policy, as the API shows it.

use tenantry_api::v1::*;
use tenantry_model::{Label, Workflow};
use tenantry_policy::{Goal, Governor, Resource, Sample, Standing, Target, User};

use super::Steering;
use super::decisions::point_rates;

impl Steering {
    pub fn describe(&self) -> PolicyReply {
        let policy = self.running.as_ref().map(|(governor, applied)| RunningPolicy {
            kind: applied.rules.kind.name().into(),
            shadow: applied.is_shadow,
            text: applied.text.clone(),
            slos: self.slos(),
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
            applied.rules.targets().map(|(whose, target)| slo(governor, whose, target))
        });
        rows.collect()
    }

    pub fn latest_decisions(&self, count: usize) -> Vec<DecisionRow> {
        self.decisions.latest(count)
    }

    /// Nothing, unless a policy runs.
    pub fn observations(&self) -> ObservationsReply {
        let governors = self.running.iter().map(|(governor, _)| governor);
        let hosts =
            governors.flat_map(|governor| governor.samples().map(|one| observation(governor, one)));
        ObservationsReply { hosts: hosts.collect() }
    }
}

/// As it fares on its worst host.
fn slo(governor: &Governor, workflow: &Workflow, target: Target) -> SloRow {
    let goals = governor.goals().filter(|(_, whose, _)| *whose == workflow);
    let latency = |goal: &Goal| goal.latency.unwrap_or(0.0);
    let worst = goals.max_by(|(.., a), (.., b)| {
        a.standing.cmp(&b.standing).then(latency(a).total_cmp(&latency(b)))
    });
    let has_data = governor.has_measured(workflow);
    let (state, reason) = match worst.map(|(.., goal)| &goal.standing) {
        None if has_data => ("idle", None),
        None => ("idle", Some("none of its requests has been seen since the policy began".into())),
        Some(Standing::Met) => ("met", None),
        Some(Standing::Unmeasured(why)) => ("unmeasured", Some(why.to_string())),
        Some(Standing::Unanswered(count)) => {
            ("missed", Some(format!("{count} of the last second's requests had no reply")))
        }
        Some(Standing::Missed(why)) => ("missed", why.clone()),
        Some(Standing::Unattainable(why)) => ("unattainable", Some(why.clone())),
    };
    SloRow {
        workflow: workflow.to_string(),
        statistic: target.statistic.to_string(),
        target_seconds: target.seconds,
        latency_seconds: worst.and_then(|(.., goal)| goal.latency),
        host: worst.map(|(host, ..)| host.to_string()),
        state: state.into(),
        reason,
        has_data,
    }
}

fn throttles(governor: &Governor, host: &Label) -> Vec<ThrottleRow> {
    let rows = governor.held_on(host).map(|((resource, workflow), held)| ThrottleRow {
        workflow: workflow.to_string(),
        host: host.to_string(),
        resource: resource.to_string(),
        load: held.throttle.load,
        defers: held.throttle.low_priority.is_some(),
        limits: point_rates(&held.rates),
        reason: held.throttle.reason.clone(),
    });
    rows.collect()
}

fn observation(governor: &Governor, sample: &Sample) -> Observation {
    let user = |user: &User| ObservedUser {
        name: user.workflow.to_string(),
        load: user.load,
        hold: user.hold,
        wait: user.wait,
        weight: governor.rules().terms(&user.workflow).weight,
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
