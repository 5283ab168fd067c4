//! What one host's resources did during one report. This is all that a policy knows.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use tenantry_model::{AnyPoint, CpuSet, Label, Latencies, Workflow};

use crate::{Memory, QueueDelay, Seconds};

/// Control points, each with a rate. Most users have one, and a fleet has very many users.
pub type Flows = SmallVec<[(AnyPoint, f64); 1]>;

/// A resource that has fewer operations than this at it, on average, is often idle.
const NEVER_IDLE: f64 = 0.9;

/// How many times its usual number of operations a workflow may have queued behind another.
const BURST: f64 = 4.0;

/// One host, over about a second.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The host.
    pub host: Label,
    /// When the measuring began.
    pub start: Seconds,
    /// For how long it went on.
    pub length: Seconds,
    /// Those that were used.
    pub resources: Vec<Resource>,
    /// Who evicts whom.
    pub memory: Memory,
    /// Of the requests that were answered here.
    pub latencies: BTreeMap<Workflow, Latencies>,
    /// Where a workflow's latencies are those of several hosts.
    pub spread: BTreeMap<Workflow, Spread>,
    /// For each workflow with a target, those on this host that it calls, directly or not.
    pub backends: BTreeMap<Workflow, Vec<Workflow>>,
    /// The queue that a workflow's replies meet on the network, after they have been timed.
    pub reply_delays: BTreeMap<Workflow, QueueDelay>,
    /// Throttled workflows that have not left, even if they did nothing: they have processes here, or
    /// a throttle on another host holds them back.
    pub running: Vec<Workflow>,
    /// Whether the policy runs in shadow, where it sees no other sample.
    pub is_shadow: bool,
}

/// The hosts on which a workflow is active.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// How many they are.
    pub hosts: usize,
    /// The most, on any of them, of [`Sample::longest_wait`].
    pub longest_wait: f64,
    /// When the measuring of the oldest of the latencies began.
    pub since: Seconds,
}

/// Something that workflows wait for: the CPUs, a disk, the network, a pool or a lock.
#[derive(Clone, Debug)]
pub struct Resource {
    /// Its name on its host.
    pub name: Label,
    /// The slowdown above which it is overloaded.
    pub threshold: f64,
    /// A load that it can carry by design, as a lock can be held all the time.
    pub min_capacity: f64,
    /// With less load than this it has room, and whoever waits for it waits for something else.
    pub min_full_load: f64,
    /// Whether it can let all others go ahead of a throttled workflow.
    pub has_priority: bool,
    /// One for each workflow.
    pub users: Vec<User>,
    /// The load of work outside the agent's scope: for each CPU, or one for any other resource.
    /// That work is no user, so it takes blame, but no policy can throttle it or make room for it.
    pub unwatched: Vec<f64>,
}

/// One workflow at one resource. Figures are per second.
#[derive(Clone, Debug)]
pub struct User {
    /// The workflow.
    pub workflow: Workflow,
    /// The operations that ended, where they can be counted.
    pub operations: f64,
    /// Time in service.
    pub hold: f64,
    /// Time queued. Time that a limit held it back is not in here.
    pub wait: f64,
    /// How much of the resource it took. Waiting is never load.
    pub load: f64,
    /// Where it may run, if the resource is the CPUs. Only those who share one meet.
    pub cpus: CpuSet,
    /// Its time queued by who was being served, if the resource knows.
    pub behind: Vec<(Workflow, f64)>,
    /// The control points that lead to this load, with its rate at each.
    pub flows: Flows,
    /// Whether it must not be throttled.
    pub is_protected: bool,
    /// Whether it can be throttled only together with its parent, as a server's own work.
    pub is_inseparable: bool,
    /// Whether it works only inside unmodified servers, and so has no cgroup to give a priority.
    pub is_tenant: bool,
}

impl Sample {
    /// One in which nothing has happened.
    pub fn new(host: Label, start: Seconds, length: Seconds) -> Self {
        let (resources, latencies, spread, backends, reply_delays, running) = Default::default();
        Self {
            host,
            start,
            length,
            resources,
            memory: Memory::default(),
            latencies,
            spread,
            backends,
            reply_delays,
            running,
            is_shadow: false,
        }
    }

    /// When the measuring ended.
    pub fn end(&self) -> Seconds {
        self.start + self.length
    }

    /// Whether a workflow has had any load.
    pub fn is_active(&self, workflow: &Workflow) -> bool {
        self.resources.iter().filter_map(|one| one.user(workflow)).any(|user| user.load > 0.0)
    }

    /// A workflow, and then its backends.
    pub fn with_backends<'a>(&'a self, caller: &'a Workflow) -> impl Iterator<Item = &'a Workflow> {
        [caller].into_iter().chain(self.backends.get(caller).into_iter().flatten())
    }

    /// The wait of a workflow and its backends at a resource, divided among all the others.
    pub fn blame_beyond(&self, caller: &Workflow, resource: &Resource) -> Vec<(Workflow, f64)> {
        let waiters = self.with_backends(caller).filter_map(|name| resource.user(name));
        let mut blame = BTreeMap::new();
        for (name, wait) in waiters.flat_map(|waiter| resource.blame(waiter)) {
            *blame.entry(name).or_default() += wait;
        }
        self.with_backends(caller).for_each(|name| _ = blame.remove(name));
        blame.into_iter().collect()
    }

    /// The longest such wait, at any one resource, behind those who can be throttled.
    pub fn longest_wait(&self, caller: &Workflow) -> f64 {
        let wait_at = |resource: &Resource| {
            let is_culprit = |name| resource.user(name).is_some_and(User::can_be_throttled);
            let blame = self.blame_beyond(caller, resource);
            blame.iter().filter(|(name, _)| is_culprit(name)).map(|(_, wait)| wait).sum()
        };
        self.resources.iter().map(wait_at).fold(0.0, f64::max)
    }

    /// The resource of this name.
    pub fn resource(&self, name: &Label) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.name == *name)
    }

    /// Every resource, with those of memory.
    pub fn all_resources(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().chain(&self.memory.resources)
    }

    /// The overloaded resource that is furthest above its threshold.
    pub fn bottleneck(&self) -> Option<&Resource> {
        let overloaded = self.resources.iter().filter(|resource| resource.is_overloaded());
        overloaded.max_by(|a, b| a.overload().total_cmp(&b.overload()))
    }

    /// The same, with workflows merged under the names that `rename` gives them.
    pub fn grouped(&self, rename: impl Fn(&Workflow) -> Workflow) -> Self {
        let mut latencies: BTreeMap<_, Latencies> = BTreeMap::new();
        for (workflow, own) in &self.latencies {
            *latencies.entry(rename(workflow)).or_default() += own;
        }
        let resources = self.resources.iter().map(|resource| resource.grouped(&rename)).collect();
        let delays = self.reply_delays.iter().map(|(workflow, delay)| (rename(workflow), *delay));
        Self {
            resources,
            memory: self.memory.grouped(&rename),
            latencies,
            reply_delays: delays.collect(),
            running: self.running.clone(),
            ..Self::new(self.host.clone(), self.start, self.length)
        }
    }
}

impl Resource {
    /// Below this much waiting, in seconds a second, a slowdown is noise.
    pub const MIN_WAIT: f64 = 0.02;

    /// Its least capacity, unless nothing is known of that, as of a link or a pool.
    pub fn known_capacity(&self) -> Option<f64> {
        Some(self.min_capacity).filter(|capacity| *capacity > 0.0)
    }

    /// The use of one workflow.
    pub fn user(&self, workflow: &Workflow) -> Option<&User> {
        self.users.iter().find(|user| user.workflow == *workflow)
    }

    /// The sum of one figure over all workflows.
    pub fn total(&self, figure: impl Fn(&User) -> f64) -> f64 {
        self.users.iter().map(figure).sum()
    }

    /// The load of all workflows.
    pub fn load(&self) -> f64 {
        self.total(|user| user.load)
    }

    /// The load of all workflows on the part of the resource that `user` may use.
    pub fn load_near(&self, user: &User) -> f64 {
        if user.cpus.is_any() {
            return self.load();
        }
        let near = self.total(|other| other.load * other.cpus.part_shared_with(&user.cpus));
        near.min(user.cpus.count().into())
    }

    /// How many times longer work took than it would have with no queue, if any was done.
    pub fn slowdown(&self) -> Option<f64> {
        let hold = self.total(|user| user.hold);
        (hold > 0.0).then(|| 1.0 + self.total(|user| user.wait) / hold)
    }

    /// The slowdown in thresholds, which compares across resources.
    pub fn overload(&self) -> f64 {
        self.slowdown().unwrap_or(1.0) / self.threshold
    }

    /// Whether its slowdown is above its threshold, and not by a few stray operations.
    pub fn is_overloaded(&self) -> bool {
        self.overload() > 1.0 && self.total(|user| user.wait) > Self::MIN_WAIT
    }

    /// Whether one workflow can have more of it only if another has less. Bursts can overload a
    /// resource that is idle most of the time.
    pub fn is_saturated(&self) -> bool {
        self.is_overloaded()
            && self.total(User::in_flight) >= NEVER_IDLE
            && self.load() >= self.min_full_load
    }

    /// The wait of `waiter`, divided among those who were in its way. It may be among them itself.
    ///
    /// Where the resource does not know, it goes by load on the CPUs that they share.
    pub fn blame(&self, waiter: &User) -> Vec<(Workflow, f64)> {
        let mut blame = match waiter.behind.is_empty() {
            true => self.blame_by_load(waiter),
            false => divide(waiter.wait, waiter.behind.clone()),
        };
        blame.retain(|(_, wait)| *wait > 0.0);
        blame
    }

    /// The load from outside the agent's scope on these CPUs.
    pub fn unwatched_on(&self, cpus: &CpuSet) -> f64 {
        let loads = self.unwatched.iter().enumerate();
        loads.filter(|(cpu, _)| cpus.allows(*cpu)).map(|(_, load)| load).sum()
    }

    fn blame_by_load(&self, waiter: &User) -> Vec<(Workflow, f64)> {
        let unwatched = self.unwatched_on(&waiter.cpus);
        let loads = self.users.iter().map(|user| (user.workflow.clone(), user.load_beside(waiter)));
        let loads = loads.chain((unwatched > 0.0).then(|| (Workflow::unwatched(), unwatched)));
        let mut blame = divide(waiter.wait, loads.collect());

        // The rest is the waiter's bursts.
        let in_flights = self.users.iter().map(User::in_flight).chain([unwatched]);
        for ((_, wait), in_flight) in blame.iter_mut().zip(in_flights) {
            *wait = wait.min(waiter.longest_wait_behind(in_flight));
        }
        let rest = waiter.wait - blame.iter().map(|(_, wait)| wait).sum::<f64>();
        let own = blame.iter_mut().find(|(name, _)| *name == waiter.workflow);
        own.filter(|_| rest > 1e-9).into_iter().for_each(|(_, wait)| *wait += rest);
        blame
    }

    /// See [`Sample::grouped`].
    pub fn grouped(&self, rename: impl Fn(&Workflow) -> Workflow) -> Self {
        let mut named: Vec<_> = self.users.iter().map(|it| (rename(&it.workflow), it)).collect();
        named.sort_by(|a, b| a.0.cmp(&b.0));
        let merge = |members: &[(Workflow, &User)]| {
            let mut group = User::new(members[0].0.clone());
            let mut protected_load = 0.0;
            for (_, user) in members {
                group.operations += user.operations;
                group.hold += user.hold;
                group.wait += user.wait;
                group.load += user.load;
                group.cpus.insert_all(&user.cpus);
                for (holder, wait) in &user.behind {
                    add(&mut group.behind, rename(holder), *wait);
                }
                for (point, rate) in &user.flows {
                    add(&mut group.flows, point.clone(), *rate);
                }
                protected_load += if user.is_protected { user.load } else { 0.0 };
            }
            if members.iter().any(|(_, user)| user.cpus.is_any()) {
                group.cpus = CpuSet::any();
            }
            let is_alone =
                members.iter().any(|(name, it)| it.is_inseparable && it.workflow == *name);
            group.is_tenant = members.iter().all(|(name, it)| it.is_tenant && it.workflow == *name);
            User { is_protected: is_alone || protected_load > group.load / 2.0, ..group }
        };
        let mut users = Vec::with_capacity(named.len());
        users.extend(named.chunk_by(|a, b| a.0 == b.0).map(merge));
        Self { name: self.name.clone(), users, unwatched: self.unwatched.clone(), ..*self }
    }
}

/// Turns weights into parts of `whole`.
fn divide(whole: f64, mut weights: Vec<(Workflow, f64)>) -> Vec<(Workflow, f64)> {
    let total = weights.iter().map(|(_, weight)| weight).sum::<f64>().max(f64::MIN_POSITIVE);
    weights.iter_mut().for_each(|(_, weight)| *weight = whole * *weight / total);
    weights
}

fn add<K: PartialEq>(list: &mut (impl AsMut<[(K, f64)]> + Extend<(K, f64)>), key: K, amount: f64) {
    match list.as_mut().iter_mut().find(|(known, _)| *known == key) {
        Some((_, total)) => *total += amount,
        None => list.extend([(key, amount)]),
    }
}

impl User {
    /// One that has done nothing yet.
    pub fn new(workflow: Workflow) -> Self {
        Self {
            workflow,
            operations: 0.0,
            hold: 0.0,
            wait: 0.0,
            load: 0.0,
            cpus: CpuSet::any(),
            behind: Vec::new(),
            flows: Flows::new(),
            is_protected: false,
            is_inseparable: false,
            is_tenant: false,
        }
    }

    /// How many of its operations are at the resource, on average.
    pub fn in_flight(&self) -> f64 {
        self.hold + self.wait
    }

    /// The sum of its rates at the control points.
    pub fn rate(&self) -> f64 {
        self.flows.iter().map(|(_, rate)| rate).sum()
    }

    /// Its load for each unit of that rate, if it can be throttled.
    pub fn cost(&self) -> Option<f64> {
        self.can_be_throttled().then(|| self.load / self.rate())
    }

    /// The longest that it can wait behind so many operations in flight. Work that is seldom here
    /// cannot be in the way for long.
    pub fn longest_wait_behind(&self, in_flight: f64) -> f64 {
        BURST * self.in_flight().max(1.0) * in_flight
    }

    /// The part of its load that can be in the way of `waiter`.
    pub fn load_beside(&self, waiter: &Self) -> f64 {
        self.load
            * match self.workflow == waiter.workflow {
                // One operation cannot be in its own way.
                true => (1.0 - self.in_flight().recip()).max(0.0),
                false => self.cpus.part_shared_with(&waiter.cpus),
            }
    }

    /// Every figure times `factor`.
    pub fn scaled(&self, factor: f64) -> Self {
        let mut user = self.clone();
        let waits = user.behind.iter_mut().map(|(_, wait)| wait);
        let rates = user.flows.iter_mut().map(|(_, rate)| rate);
        let figures = [&mut user.operations, &mut user.hold, &mut user.wait, &mut user.load];
        figures.into_iter().chain(waits).chain(rates).for_each(|figure| *figure *= factor);
        user
    }

    /// Whether a throttle could reach it.
    pub fn can_be_throttled(&self) -> bool {
        !self.is_protected && !self.flows.is_empty() && self.load > 0.0
    }
}

#[cfg(test)]
pub mod examples {
    use tenantry_model::Point;

    use super::*;

    /// A host with one resource, and for each user its name, load and wait.
    pub fn sample(start: Seconds, users: &[(&str, f64, f64)]) -> Sample {
        let user = |&(name, load, wait): &(&str, f64, f64)| User {
            hold: load,
            load,
            wait,
            flows: [(Point::DiskRead.into(), load * 1e8)].into(),
            ..User::new(name.parse().unwrap())
        };
        let disk = Resource {
            name: "disk:sda".parse().unwrap(),
            threshold: 1.5,
            min_capacity: 1.0,
            min_full_load: 0.0,
            has_priority: false,
            users: users.iter().map(user).collect(),
            unwatched: Vec::new(),
        };
        Sample { resources: vec![disk], ..Sample::new("a1".parse().unwrap(), start, 1.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::examples::sample;

    #[test]
    fn a_servers_own_work_can_be_throttled_with_its_server_but_not_alone() {
        let mut cpu = sample(0.0, &[("pg/server:autovacuum", 1.0, 0.0)]).resources.remove(0);
        cpu.users[0].is_inseparable = true;
        let is_protected = |depth| cpu.grouped(|it| it.truncated(depth)).users[0].is_protected;
        assert_eq!([1, 2].map(is_protected), [false, true]);
    }

    #[test]
    fn a_lone_thread_blames_only_those_who_share_its_cpus() {
        let users = [("web", 0.5, 0.5), ("hog", 0.5, 0.5), ("far", 1.0, 0.0)];
        let mut cpu = sample(0.0, &users).resources.remove(0);
        cpu.users
            .iter_mut()
            .zip([70, 70, 6])
            .for_each(|(user, at)| user.cpus = [at].into_iter().collect());
        assert_eq!(cpu.blame(&cpu.users[0]), [("hog".parse().unwrap(), 0.5)]);
    }

    #[test]
    fn unwatched_work_takes_the_blame_for_its_load_on_the_waiters_cpus() {
        let mut cpu = sample(0.0, &[("web", 0.2, 0.8), ("light", 0.05, 0.1)]).resources.remove(0);
        cpu.users.iter_mut().for_each(|user| user.cpus = (1..2).collect());
        cpu.unwatched = vec![1.0, 0.75];
        let blame = cpu.blame(&cpu.users[0]).into_iter();
        let blame: Vec<_> = blame.map(|(name, wait)| format!("{name} {wait:.2}")).collect();
        assert_eq!(blame, ["light 0.05", "unwatched 0.75"]);
    }

    #[test]
    fn a_tiny_neighbour_is_not_blamed_for_a_services_own_bursts() {
        let cpu = sample(0.0, &[("exporter", 0.002, 0.01), ("web", 0.1, 0.7)]).resources.remove(0);
        let blame = cpu.blame(&cpu.users[1]);
        assert!(blame[0].1 < 0.05 && blame[1].1 > 0.65, "{blame:?}");
    }

    #[test]
    fn children_add_up_under_their_parent() {
        let grouped = sample(0.0, &[("etl/1", 0.25, 1.0), ("etl/2", 0.5, 2.0)])
            .grouped(|workflow| workflow.truncated(1));
        let [etl] = &grouped.resources[0].users[..] else { panic!("{grouped:?}") };
        assert_eq!((etl.load, etl.flows[0].1), (0.75, 0.75e8));
        assert_eq!(grouped.resources[0].slowdown(), Some(5.0));
    }
}
