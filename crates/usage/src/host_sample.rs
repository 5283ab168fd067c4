//! One report, in the terms of the policies: resources, with each workflow's wait and load.
//!
//! Apart from `memory_sample`, this is the only place that knows how each kind of resource is measured.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use tenantry_api::v1::{RoundTrip, Unwatched};
use tenantry_model::Counter::*;
use tenantry_model::Resource::{Cpu, Disk};
use tenantry_model::{
    AnyPoint, CpuSet, Label, Latencies, Limit, Point, Reclaim, Stat, Usage, Workflow,
};
use tenantry_policy::{Flows, QueueDelay, Resource, Sample, Seconds, User};

use crate::{Delta, HostState, memory_sample};

/// The slowdowns above which resources are overloaded. A CPU's wait is exact, and so shows trouble
/// early. The others have a cost of handing over, or a guess, in theirs.
const CPU_THRESHOLD: f64 = 1.25;
const THRESHOLD: f64 = 1.5;
/// In cores. Workflows that use less and still wait are behind work that the agent does not see.
const FULL_CPU: f64 = 0.7;
/// A round trip counts as this long at least. Shorter ones vary by scheduling more than by queues.
const MIN_ROUND_TRIP: Seconds = 0.001;
/// A server's replies meet the network's queue if this part of the packets that leave it do.
const MOSTLY_QUEUED: f64 = 0.25;
/// Load on the network is the time that the bytes would take at a gigabit a second.
const NOMINAL_BYTES_PER_SECOND: f64 = 1.25e8;

const CPU: &str = "cpu";
const NETWORK: &str = "network";
const MEMORY: &str = "memory";

/// One host during one report. Figures are per second.
pub struct HostSample {
    /// What a policy sees of it.
    pub sample: Sample,
    /// Waits that no other workflow caused.
    pub stalls: Vec<(Workflow, Stall, f64)>,
    /// The rate at which each workflow passed each of the daemons' points.
    pub passed: BTreeMap<(Workflow, Label), f64>,
}

/// A wait that no other workflow caused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// For a CPU quota, or for reclaim and refaults at a memory limit.
    Limit(Point),
    /// For memory, with no cause known.
    Memory,
}

/// The device, if this resource is one.
pub fn device_of(resource: &Label) -> Option<Label> {
    resource.as_str().strip_prefix(Label::DISK_PREFIX)?.parse().ok()
}

/// The slowdown above which the resource of this name is overloaded.
pub fn threshold_of(resource: &str) -> f64 {
    if resource == CPU { CPU_THRESHOLD } else { THRESHOLD }
}

impl HostSample {
    /// From a host's last report, its `delta`, and the time at which it was made.
    pub fn new(state: &HostState, delta: &Delta, end: Seconds) -> Self {
        let HostState { host, report, .. } = state;
        let length = report.recorded_ms.max(1) as f64 / 1e3;
        let mut builder = Builder::default();
        for (key, usage) in delta.rows.iter() {
            let second = usage.scaled(1e3 / state.duration_ms as f64);
            match &key.device {
                Some(device) => builder.add_disk(&key.workflow, device, &second),
                None => {
                    let cpus = delta.cpus.get(&key.workflow).cloned().unwrap_or_default();
                    builder.add_cpu(&key.workflow, &second, cpus);
                    builder.add_network(
                        &key.workflow,
                        &second,
                        report.round_trip.unwrap_or_default(),
                    );
                }
            }
        }
        builder.add_stats(state.stats(), length);
        builder.set_unblamed_stalls_apart();

        let Builder { users, latencies, mut reply_delays, stalls, passed } = builder;
        let on_loopback: BTreeSet<_> = report.loopback_servers.iter().map(String::as_str).collect();
        reply_delays.retain(|workflow, _| {
            latencies.contains_key(workflow) && !on_loopback.contains(workflow.as_str())
        });
        let resource = |(name, users): (Label, Users)| {
            let flag = |one: User| User {
                is_protected: delta.protected.contains(&one.workflow),
                is_inseparable: delta.inseparable.contains(&one.workflow),
                is_tenant: delta.tenants.contains(&one.workflow),
                ..one
            };
            let mut users: Vec<_> = users.into_values().map(flag).collect();
            users.sort_unstable_by(|a, b| a.workflow.cmp(&b.workflow));
            let unwatched = report.unwatched.as_ref().map(|all| unwatched_at(&name, all, length));
            resource(name, users, unwatched.unwrap_or_default())
        };
        let (of_memory, resources) =
            users.into_iter().map(resource).partition(|it| it.name.is_of_memory());
        let memory = memory_sample::memory(state, delta, of_memory, length);
        let blank = Sample::new(host.clone(), end - length, length);
        let sample = Sample { resources, memory, latencies, reply_delays, ..blank };
        Self { sample, stalls, passed }
    }

    /// Notes which of these limits' workflows have processes, which is what gives them a level.
    pub fn note_running<'a>(&mut self, limits: impl Iterator<Item = &'a Limit>, state: &HostState) {
        let limited: BTreeSet<_> = limits.map(|limit| limit.workflow.as_str()).collect();
        let running = state.levels().map(|(workflow, _)| workflow);
        self.sample.running = running
            .filter(|one| one.lineage().any(|name| limited.contains(name)))
            .cloned()
            .collect();
    }
}

/// The load on a resource from outside the agent's scope.
fn unwatched_at(resource: &Label, unwatched: &Unwatched, length: Seconds) -> Vec<f64> {
    let load = |nanoseconds: &u64| *nanoseconds as f64 / 1e9 / length;
    match resource.as_str().strip_prefix(Label::DISK_PREFIX) {
        Some(device) => unwatched.disk_service.get(device).map(load).into_iter().collect(),
        None if resource.as_str() == CPU => unwatched.cpu_time.iter().map(load).collect(),
        None => Vec::new(),
    }
}

fn resource(name: Label, users: Vec<User>, unwatched: Vec<f64>) -> Resource {
    let mut cpus = CpuSet::any();
    users.iter().for_each(|user| cpus.insert_all(&user.cpus));
    let (min_capacity, min_full_load, has_priority) = match name.host_resource() {
        Some(Cpu) => (cpus.count().into(), FULL_CPU, true),
        Some(Disk) => (1.0, 0.0, false),
        _ => (0.0, 0.0, false),
    };
    let threshold = threshold_of(name.as_str());
    Resource { name, threshold, min_capacity, min_full_load, has_priority, users, unwatched }
}

type Users = HashMap<Workflow, User>;

#[derive(Default)]
struct Builder {
    users: BTreeMap<Label, Users>,
    latencies: BTreeMap<Workflow, Latencies>,
    reply_delays: BTreeMap<Workflow, QueueDelay>,
    stalls: Vec<(Workflow, Stall, f64)>,
    passed: BTreeMap<(Workflow, Label), f64>,
}

impl Builder {
    fn user(&mut self, resource: Label, workflow: Workflow) -> &mut User {
        let users = self.users.entry(resource).or_default();
        users.entry(workflow).or_insert_with_key(|name| User::new(name.clone()))
    }

    fn add(&mut self, resource: &str, user: User) {
        if user.load + user.wait <= 0.0 {
            return;
        }
        if let Some(users) = self.users.get_mut(resource) {
            users.insert(user.workflow.clone(), user);
        } else if let Ok(resource) = resource.parse() {
            *self.user(resource, user.workflow.clone()) = user.clone();
        }
    }

    fn add_cpu(&mut self, workflow: &Workflow, second: &Usage, cpus: CpuSet) {
        let [load, wait, throttled] =
            [CpuTime, CpuWait, CpuThrottled].map(|time| second.seconds(time).unwrap_or(0.0));
        let stall = (workflow.clone(), Stall::Limit(Point::Cpu), throttled);
        self.stalls.extend((throttled > 0.0).then_some(stall));
        let (wait, flows) = ((wait - throttled).max(0.0), flows(&[Point::Cpu], second));
        self.add(CPU, User { hold: load, wait, load, cpus, flows, ..User::new(workflow.clone()) });
    }

    fn add_disk(&mut self, workflow: &Workflow, device: &Label, second: &Usage) {
        let [load, reading, writing] = [DiskService, DiskReadLatency, DiskWriteLatency]
            .map(|time| second.seconds(time).unwrap_or(0.0));
        let user = User {
            operations: Point::DiskIops.share_of(second).unwrap_or(0.0),
            hold: load,
            wait: (reading + writing - load).max(0.0),
            load,
            flows: flows(&[Point::DiskRead, Point::DiskWrite], second),
            ..User::new(workflow.clone())
        };
        self.add(&[Label::DISK_PREFIX, device.as_str()].concat(), user);
    }

    /// A packet whose connection shows a queue is taken to meet the one that the busy senders see.
    fn add_network(&mut self, workflow: &Workflow, second: &Usage, trip: RoundTrip) {
        let count = |counter| second.get(counter).unwrap_or(0);
        let all_but = |sent, part| count(sent).saturating_sub(count(part)) as f64;
        let packets = all_but(NetSentPackets, NetLoopbackPackets);
        let [queueing, deviation] = [trip.queueing_seconds, trip.queueing_deviation]
            .map(|seconds| if seconds.is_normal() { seconds.abs() } else { 0.0 });
        let travel = (trip.seconds - queueing).max(MIN_ROUND_TRIP);
        // Packets that are under way together wait together.
        let trips = |packets: f64| packets.min((travel + queueing).recip());
        let queued = all_but(NetSentPackets, NetUnqueuedPackets);
        if queueing > MIN_ROUND_TRIP && queued > MOSTLY_QUEUED * packets {
            self.reply_delays.insert(workflow.clone(), QueueDelay { mean: queueing, deviation });
        }
        let user = User {
            operations: packets,
            hold: trips(packets) * travel,
            wait: trips(queued) * queueing,
            load: all_but(NetSentBytes, NetLoopbackBytes) / NOMINAL_BYTES_PER_SECOND,
            flows: flows(&[Point::NetOut], second),
            ..User::new(workflow.clone())
        };
        self.add(NETWORK, user);
    }

    /// Without a memory cgroup of v2, a stall is known but not its cause.
    fn set_unblamed_stalls_apart(&mut self) {
        let Some(users) = self.users.get_mut(MEMORY) else { return };
        let unblamed = users.extract_if(|_, user| user.behind.is_empty());
        self.stalls.extend(unblamed.map(|(name, user)| (name, Stall::Memory, user.wait)));
        if users.is_empty() {
            self.users.remove(MEMORY);
        }
    }

    fn add_stats<'a>(
        &mut self,
        stats: impl Iterator<Item = (&'a Workflow, &'a Stat, u64)>,
        length: Seconds,
    ) {
        let mut routes = Vec::new();
        for (workflow, stat, count) in stats {
            let (rate, time) = (count as f64 / length, count as f64 / length / 1e9);
            let workflow = workflow.clone();
            match stat.clone() {
                Stat::Operations(at) => self.user(at, workflow).operations += rate,
                Stat::Wait(at) => self.user(at, workflow).wait += time,
                Stat::Hold(at) => self.user(at, workflow).hold += time,
                Stat::Load(at) => self.user(at, workflow).load += time,
                Stat::Behind(at, holder) => self.user(at, workflow).behind.push((holder, time)),
                Stat::Passed(point) => *self.passed.entry((workflow, point)).or_default() += rate,
                Stat::Reclaim(Reclaim::AtLimit) => {
                    self.stalls.push((workflow, Stall::Limit(Point::Memory), time));
                }
                Stat::Reclaim(_) => {}
                Stat::Via(at, point) => routes.push((at, (workflow, point))),
                Stat::Latency(_) | Stat::Unanswered | Stat::Pending(_) | Stat::Untimed(_) => {
                    self.latencies.entry(workflow).or_default().add_stat(stat, count);
                }
            }
        }
        for (at, passage) in routes {
            if let Some(rate) = self.passed.get(&passage).copied() {
                self.user(at, passage.0).flows.push((AnyPoint::Daemon(passage.1), rate));
            }
        }
        // A limit on a workflow's CPU holds its requests to a split server.
        let on_cpus = |workflow| Some(self.users.get(CPU)?.get(workflow)?.flows.clone());
        let servers = self.users.iter().filter(|(resource, _)| resource.is_server());
        let routes: Vec<_> = servers
            .flat_map(|(at, users)| users.keys().map(move |workflow| (at, workflow)))
            .filter_map(|(at, workflow)| Some((at.clone(), workflow.clone(), on_cpus(workflow)?)))
            .collect();
        for (at, workflow, flows) in routes {
            self.user(at, workflow).flows = flows;
        }
    }
}

fn flows(points: &[Point], second: &Usage) -> Flows {
    let flow =
        |point: &Point| Some(((*point).into(), point.share_of(second).filter(|rate| *rate > 0.0)?));
    points.iter().filter_map(flow).collect()
}

/// For tests.
#[doc(hidden)]
pub mod examples {
    use tenantry_api::v1::{Recorded, Series, UsageReport};
    use tenantry_model::Counter;

    use super::*;
    use crate::LocalState;

    /// A second in which so many milliseconds were counted, and these stats recorded.
    pub fn host_state(times: &[(&str, Counter, u64)], stats: &[(&str, Stat, u64)]) -> HostState {
        host_state_on(&CpuSet::any(), times, stats)
    }

    /// The same, with all work on these CPUs.
    pub fn host_state_on(
        cpus: &CpuSet,
        times: &[(&str, Counter, u64)],
        stats: &[(&str, Stat, u64)],
    ) -> HostState {
        let series = |(id, (workflow, counter, ms)): (u64, &(&str, Counter, u64))| Series {
            id,
            workflow: (*workflow).into(),
            usage: Usage::from_iter([(*counter, ms * 1_000_000)]).to_words(),
            cpus: cpus.words().into(),
            ..Series::default()
        };
        let recorded = stats
            .iter()
            .map(|(of, stat, count)| Recorded::new(&Workflow::sanitized(of), stat, *count));
        let report = UsageReport {
            elapsed_ms: 1000,
            recorded_ms: 1000,
            series: (0..).zip(times).map(series).collect(),
            recorded: recorded.collect(),
            zero_usage: Usage::from_iter([(CpuTime, 0)]).to_words(),
            ..UsageReport::default()
        };
        LocalState::new("a1".parse().expect("a host")).on_report(&report).clone()
    }

    /// The sample of such a second.
    pub fn host_sample(times: &[(&str, Counter, u64)], stats: &[(&str, Stat, u64)]) -> HostSample {
        let state = host_state(times, stats);
        HostSample::new(&state, &state.delta(), 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::examples::host_sample;
    use super::*;

    #[test]
    fn waiting_for_a_quota_is_no_slowdown() {
        let host = host_sample(
            &[("etl", CpuTime, 200), ("etl", CpuWait, 800), ("etl", CpuThrottled, 800)],
            &[],
        );
        assert_eq!(host.sample.resources[0].slowdown(), Some(1.0));
        assert_eq!(host.stalls[0].2, 0.8);
    }

    #[test]
    fn only_the_points_of_a_resources_own_daemon_lead_to_it() {
        let [lock, rpc, other] =
            ["store.lock", "store.rpc", "shop.order"].map(|name| name.parse::<Label>().unwrap());
        let stats = [
            Stat::Load(lock.clone()),
            Stat::Via(lock, rpc.clone()),
            Stat::Passed(rpc.clone()),
            Stat::Passed(other),
        ];
        let host = host_sample(&[], &stats.map(|stat| ("etl", stat, 50)));
        assert_eq!(host.sample.resources[0].users[0].flows[..], [(AnyPoint::Daemon(rpc), 50.0)]);
    }
}
