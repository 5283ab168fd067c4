//! Where one workflow's time went, and behind whom.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_api::v1::{Call, ExplainReply, Remedy, Wait};
use tenantry_model::{AnyPoint, Label, Limit, Point, Rate, Workflow};
use tenantry_policy::{Instance, Resource, Seconds, User};

use super::busiest::culprits;
use super::host_sample::{HostSample, Stall, device_of};
use super::recent::Period;

const THROTTLE: &str = "throttle";
const MEMORY: &str = "memory";
/// The part of its present rate to which a culprit is proposed to be held.
const PROPOSED: f64 = 0.5;

/// A resource or another cause, its host, and the point if it is a limit.
type Cause<'a> = (String, &'a Label, Option<AnyPoint>);

#[derive(Default)]
struct Waits {
    wait: Seconds,
    service: Option<Seconds>,
    behind: BTreeMap<Workflow, Seconds>,
    /// The resource when the workflow last waited there.
    last_seen: Option<Resource>,
}

/// `calls` are those that the workflow leads to.
pub fn explain(
    period: &Period,
    workflow: &Workflow,
    calls: &[(Instance, Instance)],
) -> ExplainReply {
    let mut backends: BTreeMap<&Workflow, BTreeSet<&Label>> = BTreeMap::new();
    for (_, backend) in calls {
        backends.entry(&backend.workflow).or_default().insert(&backend.host);
    }
    let chain: Vec<_> = backends.keys().copied().chain([workflow]).collect();
    let waits_of = |whose: &Workflow, hosts: Option<&BTreeSet<&Label>>| {
        let mut sums: BTreeMap<Cause, Waits> = BTreeMap::new();
        let is_there =
            |report: &&HostSample| hosts.is_none_or(|all| all.contains(&report.sample.host));
        period.reports().filter(is_there).for_each(|report| add_waits(report, whose, &mut sums));
        let rows = sums.into_iter().map(|(cause, sum)| sum.row(cause, whose, &chain));
        rows.collect::<Vec<_>>()
    };
    let longest_first = |mut waits: Vec<Wait>| {
        waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        waits
    };
    let call = |(caller, backend): &(Instance, Instance)| Call {
        caller: caller.workflow.to_string(),
        caller_host: caller.host.to_string(),
        backend: backend.workflow.to_string(),
        backend_host: backend.host.to_string(),
    };
    let of_backends = backends.iter().flat_map(|(backend, hosts)| waits_of(backend, Some(hosts)));
    ExplainReply {
        workflow: workflow.to_string(),
        seconds: period.seconds,
        waits: longest_first(waits_of(workflow, None)),
        latency: period.latency_rows(|one| workflow.covers(one).then(|| workflow.clone())).pop(),
        calls: calls.iter().map(call).collect(),
        backend_waits: longest_first(of_backends.collect()),
    }
}

fn add_waits<'a>(
    report: &'a HostSample,
    workflow: &Workflow,
    sums: &mut BTreeMap<Cause<'a>, Waits>,
) {
    let (host, length) = (&report.sample.host, report.sample.length);
    let mut add_wait = |cause: &str, point, wait: f64| {
        sums.entry((cause.into(), host, point)).or_default().wait += wait * length;
    };
    for (_, stall, wait) in report.stalls.iter().filter(|(whose, ..)| workflow.covers(whose)) {
        match stall {
            Stall::Quota => add_wait(THROTTLE, Some(Point::Cpu.into()), *wait),
            Stall::Memory => add_wait(MEMORY, None, *wait),
        }
    }
    let is_used =
        |resource: &&Resource| resource.users.iter().any(|user| workflow.covers(&user.workflow));
    let mut resources: Vec<_> = report.sample.resources.iter().filter(is_used).cloned().collect();
    // The kernel has counted the wait for a CPU quota.
    let limits = report.binding.iter().filter(|limit| limit.point != Point::Cpu.into());
    let mut seen = BTreeSet::new();
    for limit in limits.filter(|limit| seen.insert((&limit.workflow, &limit.point))) {
        let is_held = |other: &Workflow| workflow.covers(other) && limit.workflow.covers(other);
        let has_passed = report
            .passed
            .keys()
            .any(|(whose, at)| is_held(whose) && at.as_str() == limit.point.name());
        let is_there = has_passed || workflow.covers(&limit.workflow);
        if let Some(wait) = take_waits(&mut resources, limit, is_held).or(is_there.then_some(1.0)) {
            add_wait(THROTTLE, Some(limit.point.clone()), wait);
        }
    }

    for resource in resources.iter().map(|one| one.grouped(|other| seen_from(workflow, other))) {
        let Some(user) = resource.user(workflow) else { continue };
        let sum = sums.entry((resource.name.to_string(), host, None)).or_default();
        *sum.service.get_or_insert(0.0) += user.hold * length;
        if user.wait > 0.0 {
            sum.wait += user.wait * length;
            for (holder, wait) in resource.blame(user) {
                *sum.behind.entry(holder).or_default() += wait * length;
            }
            sum.last_seen = Some(resource);
        }
    }
}

/// At its limit a workflow gets all that it may, so its neighbours cost it nothing there. This takes
/// its waits off the resources behind the limit, and returns all the time that they did not serve it.
fn take_waits(
    resources: &mut [Resource],
    limit: &Limit,
    is_held: impl Fn(&Workflow) -> bool,
) -> Option<f64> {
    let mut taken = None;
    for Resource { name, users, .. } in resources {
        for user in
            users.iter_mut().filter(|user| is_held(&user.workflow) && leads_to(limit, name, user))
        {
            let (wait, hold) = taken.get_or_insert((0.0, 0.0));
            (*wait, *hold) = (*wait + std::mem::take(&mut user.wait), *hold + user.hold);
            user.behind.clear();
        }
    }
    taken.map(|(wait, hold): (f64, f64)| wait.max(1.0 - hold))
}

/// The workflow itself, or else the widest one that has `other` and is not above it.
fn seen_from(workflow: &Workflow, other: &Workflow) -> Workflow {
    let shared = workflow.common_ancestor(other).map_or(0, |above| above.parts().count());
    if workflow.covers(other) { workflow.clone() } else { other.truncated(shared + 1) }
}

fn leads_to(limit: &Limit, resource: &Label, user: &User) -> bool {
    let is_on_the_way = |(point, _): &(AnyPoint, f64)| {
        *point == limit.point || (point.is_disk() && limit.point == Point::DiskIops.into())
    };
    limit.scope.has_device(device_of(resource).as_ref()) && user.flows.iter().any(is_on_the_way)
}

impl Waits {
    fn row(self, (resource, host, point): Cause, workflow: &Workflow, chain: &[&Workflow]) -> Wait {
        let worst = self.behind.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(name, _)| name);
        // A limit on a backend, or on an ancestor, would hold the workflow itself back too.
        let worst = worst.filter(|name| !chain.iter().any(|member| name.covers(member)));
        Wait {
            workflow: workflow.to_string(),
            remedy: worst.zip(self.last_seen.as_ref()).and_then(|(name, at)| remedy(name, at)),
            resource,
            host: host.to_string(),
            seconds: self.wait,
            service_seconds: self.service,
            point: point.map(|point| point.to_string()),
            behind: culprits(self.behind),
        }
    }
}

fn remedy(culprit: &Workflow, resource: &Resource) -> Option<Remedy> {
    let user = resource.user(culprit).filter(|user| user.can_be_throttled())?;
    let (point, rate) = user.flows.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Remedy {
        workflow: culprit.to_string(),
        point: point.to_string(),
        device: device_of(&resource.name).map(|device| device.to_string()),
        rate: Rate::nearest(PROPOSED * rate, point.unit()).per_second(),
        unit: point.unit().name().map(Into::into),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tenantry_model::Counter::*;

    use super::*;
    use crate::usage::host_sample::examples::host_sample;
    use crate::usage::recent::{Recent, Update};

    #[test]
    fn a_sibling_is_named_by_itself_and_an_unrelated_workflow_by_its_top_level() {
        let times = [
            ("etl/a/1", CpuTime, 100),
            ("etl/a/1", CpuWait, 800),
            ("etl/a/1", CpuThrottled, 200),
            ("etl/b/1", CpuTime, 600),
            ("web/1", CpuTime, 200),
        ];
        let mut recent = Recent::default();
        recent.add(Update::Report(host_sample("a1", &times, &[]).into()), 99_000);
        let reply =
            explain(&recent.last(Duration::from_secs(9), 99_000), &"etl/a".parse().unwrap(), &[]);
        let [cpu, quota] = &reply.waits[..] else { panic!("{reply:?}") };
        let shares = cpu.behind.iter().map(|one| format!("{} {:.2}", one.workflow, one.share));
        assert_eq!(shares.collect::<Vec<_>>(), ["etl/b 0.75", "web 0.25"]);
        assert_eq!(cpu.remedy.as_ref().map(|one| (&*one.workflow, one.rate)), Some(("etl/b", 0.3)));
        assert_eq!((&*quota.resource, quota.seconds, quota.behind.len()), (THROTTLE, 0.2, 0));
    }
}
