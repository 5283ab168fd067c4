//! Watching a host: from the probes' counts by cgroup to reports by workflow.
//!
//! Nothing here changes the host.

mod blkio_owners;
mod calls;
mod levels;
mod memory;
pub mod probes;
mod reattribution;
mod responses;
mod series;
pub mod tenants;

use std::path::Path;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use tenantry_api::v1::{Caller, Level, Recorded, RoundTrip, Unwatched, UsageReport};
use tenantry_model::{Counter, CpuSet, Label, Stats, Usage, Workflow};
use tenantry_probes::{CallEnd, CgroupEvent, DeviceNumber, Outcome, Owner, TaskProbe};

use self::blkio_owners::BlkioOwners;
use self::calls::Calls;
use self::levels::Levels;
use self::memory::Memory;
use self::probes::{Probes, Used};
use self::reattribution::Reattribution;
use self::series::Series;
use self::tenants::Tenants;
use self::tenants::queueing::Queueing;
use crate::Config;
use crate::daemons::{Daemons, Pool};
use crate::host::mounts::Mounts;
use crate::host::{self, devices};
use crate::naming::{Namer, SplitBy};
use crate::tree::{CgroupId, Tree};

/// After this many cgroups have come or gone, the probes' slots are freed without waiting for the
/// next report. A slot is free two readings after its cgroup has gone.
const CHANGES_PER_READING: usize = 2048;
/// A cgroup is starved if in one reading it has waited for a CPU for so many seconds, and so many
/// times as long as it has run.
const STARVED_WAIT: f64 = 0.2;
const STARVED_SLOWDOWN: f64 = 3.0;

/// Loaded probes, and all that has been counted since.
pub struct Observer {
    pub(crate) mounts: Mounts,
    pub(crate) tree: Tree,
    pub(crate) probes: Probes,
    pub(crate) blkio_owners: BlkioOwners,
    pub(crate) daemons: Daemons,
    pub(crate) tenants: Tenants,
    series: Series,
    /// What daemons and split servers did for workflows. It is apart, so that they cannot crowd the cgroups out.
    claimed: Series,
    reattributions: HashMap<Pool, Reattribution>,
    levels: Levels,
    memory: Memory,
    calls: Calls,
    pub(crate) epoch: u64,
    began: Instant,
    reported_at: Instant,
    /// The response times of servers since then.
    responses: Stats,
    /// What work outside the scope has used since then.
    unwatched: Unwatched,
    /// Cgroups that were made or removed since the probes were last read.
    changes: usize,
}

impl Observer {
    /// Starts to watch the cgroup `scope` and all below it.
    pub fn start(scope: &Path, config: Config) -> anyhow::Result<Self> {
        host::require_root("load the probes")?;
        let mounts = Mounts::find()?;
        let scope = mounts.unified.resolve(scope)?;
        let probes = Probes::load(&mounts.unified.dir(&scope))?;
        probes.require_any()?;
        let began = Instant::now();
        let namer = Namer::new(scope.clone(), config);
        let mut tree = Tree::new(mounts.unified.clone(), scope, namer, began)?;
        tree.rescan(began);
        let (blkio_owners, daemons, series, reattributions, levels) = Default::default();
        Ok(Self {
            memory: Memory::new(&tree),
            mounts,
            tree,
            probes,
            blkio_owners,
            daemons,
            tenants: Tenants::default(),
            series,
            claimed: Series::with_separate_ids(),
            reattributions,
            levels,
            calls: Calls::default(),
            epoch: fastrand::u64(..),
            began,
            reported_at: began,
            responses: Stats::default(),
            unwatched: Unwatched::default(),
            changes: 0,
        })
    }

    /// What cannot be measured here, and why.
    pub fn problems(&self) -> Vec<String> {
        let problem = |(probe, why): (_, Option<_>)| {
            Some(format!("the {probe} probe did not load: {}", why?))
        };
        self.probes.states().into_iter().filter_map(problem).collect()
    }

    /// Everything counted so far. Series that ended before `stored_ms` are left out from now on.
    pub fn report(&mut self, stored_ms: u64) -> UsageReport {
        let now = Instant::now();
        self.collect(now);
        self.series.retire(stored_ms);
        self.claimed.retire(stored_ms);
        self.tree.maintain(now);
        self.sweep_requests();
        let (levels, of_memory) = self.read_memory(now);
        let metered = self.daemons.lock().inbox.take_stats();
        let probed = std::mem::take(&mut self.responses);
        self.unwatched.cpu_time = self.probes.take_unwatched_cpu();
        let period = now.duration_since(std::mem::replace(&mut self.reported_at, now));
        let ends = self.take_call_ends();
        let loopback_servers = calls::loopback_servers(&ends);
        let (local_calls, remote_ends) =
            self.calls.pair(ends, now, |w| self.tree.namer().split_of(w) == SplitBy::Client);
        UsageReport {
            epoch: self.epoch,
            elapsed_ms: self.elapsed_ms(now),
            stored_ms,
            age_ms: 0,
            series: [self.series.totals(), self.claimed.totals()].into_iter().flatten().collect(),
            levels,
            memory: self.memory.of_host(),
            zero_usage: self.probes.zero_usage().to_words(),
            round_trip: self.take_round_trip(),
            recorded_ms: period.as_millis() as u64,
            recorded: metered
                .iter()
                .chain(responses::beside(&probed, &metered))
                .chain(of_memory.iter())
                .map(|(of, stat, count)| Recorded::new(of, stat, count))
                .collect(),
            unwatched: Some(std::mem::take(&mut self.unwatched)),
            local_calls,
            remote_ends,
            loopback_servers,
        }
    }

    /// Charges refaults and stalls, and returns the levels and the waits for memory.
    fn read_memory(&mut self, now: Instant) -> (Vec<Level>, Stats) {
        let levels = self.levels.refresh(&self.tree, &self.mounts, &mut self.memory, now);
        let (mut stats, elapsed_ms) = (Stats::default(), self.elapsed_ms(now));
        for (id, usage) in self.memory.finish(now, &mut stats) {
            let Some(name) = self.tree.get(id).map(|cgroup| &cgroup.name) else { continue };
            self.series.add(name.workflow.clone(), None, true, &usage, elapsed_ms).is_protected |=
                name.protected;
        }
        (levels, stats)
    }

    /// A metered daemon charges its waits to its callers by itself, and so is nobody's backend.
    /// Nor are the agent and the controller, which `tenantry run` calls from inside a workflow.
    fn take_call_ends(&mut self) -> Vec<(CallEnd, Workflow)> {
        let metered = self.metered_cgroups();
        let ends = self.probes.network.iter_mut().flat_map(|probe| probe.take_call_ends());
        let with_sessions = self.tenants.with_sessions();
        let named = |end: CallEnd| {
            let cgroup = self.tree.get(end.owner.cgroup().filter(|id| !metered.contains(id))?)?;
            let is_ours = end.is_server && self.tree.namer().is_control_plane(&cgroup.path);
            let workflow = match end.owner {
                // A caller's backend is its role, so that a policy may hold the server's others.
                Owner::Tenant(..) if !self.tenants.is_split_by_client(cgroup.id) => {
                    self.tenants.served(end.owner, &self.tree)?
                }
                // It has had no request since it logged in.
                _ if end.is_server && with_sessions.contains(&cgroup.id) => return None,
                _ => cgroup.name.workflow.clone(),
            };
            (!is_ours).then_some((end, workflow))
        };
        ends.filter_map(named).collect()
    }

    fn take_round_trip(&mut self) -> Option<RoundTrip> {
        let trips = self.probes.network.as_mut().ok()?.take_round_trips();
        let mean = |sum_us: u64| sum_us as f64 / trips.count as f64 / 1e6;
        let variance = mean(trips.queueing_squares) / 1e6 - mean(trips.queueing_us).powi(2);
        (trips.count > 0).then(|| RoundTrip {
            seconds: mean(trips.time_us),
            queueing_seconds: mean(trips.queueing_us),
            queueing_deviation: variance.max(0.0).sqrt(),
        })
    }

    /// Protects the cgroups that run an SSH server or the kubelet, whatever they are called.
    pub(crate) fn find_critical_cgroups(&mut self, now: Instant) {
        if let Ok(Ok(processes)) = self.probes.tasks.as_ref().map(TaskProbe::of_root) {
            self.tree.protect_critical(&processes, now);
        }
    }

    /// Catches up with the cgroups that were made and removed.
    pub(crate) fn follow_cgroups(&mut self, now: Instant) {
        self.update_tree(now);
        self.follow_tenants(now);
        if self.changes >= CHANGES_PER_READING {
            self.collect(now);
        }
    }

    /// Takes the controller's word on who is at the other end of connections to split servers.
    pub(crate) fn set_remote_callers(&mut self, callers: &[Caller]) {
        let Ok(probe) = &mut self.probes.network else { return };
        let named = callers.iter().filter_map(|caller| {
            Some((Workflow::chosen(&caller.workflow).ok()?, &caller.connections[..]))
        });
        self.tenants.callers.set_connections(named, &mut probe.callers);
    }

    fn follow_tenants(&mut self, now: Instant) {
        let metered = self.metered_cgroups();
        self.tenants.follow(&mut self.probes, &self.tree, &metered, now);
    }

    fn update_tree(&mut self, now: Instant) {
        let Ok(probe) = &mut self.probes.cgroups else { return self.tree.rescan(now) };
        for event in std::iter::from_fn(|| probe.next_event()) {
            self.changes +=
                if matches!(event, CgroupEvent::Lost) { CHANGES_PER_READING } else { 1 };
            self.tree.apply(event, now);
        }
    }

    /// Records what the probes have counted, under the names that hold now.
    pub(crate) fn collect(&mut self, now: Instant) {
        // In this order, every cgroup and every tenant in the reading is known.
        let reading = self.probes.read();
        self.update_tree(now);
        self.follow_tenants(now);
        self.changes = 0;

        let elapsed_ms = self.elapsed_ms(now);
        let mut devices = DeviceNames::default();
        let metered = self.metered_cgroups();
        let mut queueing = Queueing::default();
        for mut used in self.charge_claims(reading, &mut devices, elapsed_ms) {
            let device = devices.of(used.device);
            let Some((workflow, is_protected)) = self.workflow_of(used.owner, now) else {
                self.add_unwatched(device, &used.usage);
                continue;
            };
            let cgroup = used.owner.cgroup();
            let zero =
                cgroup.map(|id| self.memory.note_use(id, &workflow, &used.usage, &self.tree));
            // The pages of a server's tenants cannot be told apart.
            if let (Some(zero), Owner::Cgroup(_), None) = (zero, used.owner, &device) {
                used.usage += &zero;
            }
            if let Some(id) = cgroup.filter(|_| is_starved(&used.usage)) {
                self.tree.note_starved(id);
            }
            let by_client = cgroup.filter(|id| self.tenants.is_split_by_client(*id));
            if let Some(server) = by_client.and_then(|id| self.tree.get(id)) {
                let cpu_ns = used.usage.get(Counter::CpuTime).unwrap_or(0);
                queueing.add(&server.name.workflow, &workflow, cpu_ns, used.queued_ns);
            }
            // A throttle on such a server's cgroup would hold back all whom it works for.
            let is_shared = matches!(used.owner,
                Owner::Cgroup(id) if metered.contains(&id) || by_client.is_some());
            let is_inseparable = self.tenants.is_inseparable(used.owner);
            let (series, is_live) = match used.owner {
                Owner::Tenant(..) => (&mut self.claimed, false),
                _ => (&mut self.series, !is_gone(used.owner, &self.tree, &self.blkio_owners)),
            };
            let total = series.add(workflow, device, is_live, &used.usage, elapsed_ms);
            total.cpus.insert_all(&used.cpus);
            total.is_protected = is_protected || is_shared;
            total.is_inseparable = is_inseparable;
            total.is_tenant = matches!(used.owner, Owner::Tenant(..));
        }
        queueing.record(&mut self.responses);
        if let Ok(probe) = &mut self.probes.network {
            let stats = &mut self.responses;
            probe.responses.read(response_recorder(&self.tree, &self.tenants, &metered, stats));
        }
        self.tenants.evict(&mut self.probes, &self.tree, now);
        self.probes.recycle(|owner| {
            is_gone(owner, &self.tree, &self.blkio_owners) || self.tenants.is_gone(owner)
        });
    }

    fn metered_cgroups(&self) -> HashSet<CgroupId> {
        self.daemons.lock().daemons.values().map(|one| one.cgroup).collect()
    }

    /// Call it once for each report, or a pending request would be counted twice.
    fn sweep_requests(&mut self) {
        let metered = self.metered_cgroups();
        let Ok(probe) = &mut self.probes.network else { return };
        let mut record =
            response_recorder(&self.tree, &self.tenants, &metered, &mut self.responses);
        probe.responses.sweep(|owner, outcome| record(owner, outcome, 1));
    }

    fn add_unwatched(&mut self, device: Option<Label>, usage: &Usage) {
        if let Some((device, service)) = device.zip(usage.get(Counter::DiskService)) {
            *self.unwatched.disk_service.entry(device.to_string()).or_default() += service;
        }
    }

    /// Records what daemons have done for workflows, and returns the rest of the reading.
    fn charge_claims(
        &mut self,
        mut reading: Vec<Used>,
        devices: &mut DeviceNames,
        elapsed_ms: u64,
    ) -> Vec<Used> {
        let mut table = self.daemons.lock();
        let mut claims = table.inbox.take_claims();
        table.daemons.values_mut().for_each(|daemon| daemon.reports = 0);
        let daemons = table.daemons.values().map(|daemon| daemon.cgroup);
        let metered: HashSet<_> = daemons.chain(claims.keys().map(|(cgroup, _)| *cgroup)).collect();
        drop(table);

        let mut fresh: HashMap<Pool, Usage> = HashMap::default();
        reading.retain(|Used { owner, device, usage, .. }| match owner {
            Owner::Cgroup(cgroup) if metered.contains(cgroup) => {
                *fresh.entry((*cgroup, *device)).or_default() += usage;
                false
            }
            _ => true,
        });
        fresh
            .keys()
            .chain(claims.keys())
            .for_each(|pool| _ = self.reattributions.entry(*pool).or_default());
        self.reattributions.retain(|pool @ &(cgroup, device), reattribution| {
            let charge = |workflow: &Workflow, usage: &Usage| {
                self.claimed
                    .add(workflow.clone(), devices.of(device), false, usage, elapsed_ms)
                    .is_protected = self.tree.namer().protects(workflow);
            };
            let claims = claims.remove(pool).unwrap_or_default();
            let own =
                reattribution.reconcile(fresh.remove(pool).unwrap_or_default(), claims, charge);
            let owner = Owner::Cgroup(cgroup);
            let used = Used { owner, device, usage: own, cpus: CpuSet::any(), queued_ns: 0 };
            reading.extend((!own.is_zero()).then_some(used));
            !reattribution.is_empty()
        });
        reading
    }

    /// The owner's workflow, and whether that is protected. None if it is outside the scope.
    fn workflow_of(&mut self, owner: Owner, now: Instant) -> Option<(Workflow, bool)> {
        let id = match owner {
            Owner::Cgroup(id) => id,
            Owner::Tenant(server, tenant) => {
                self.tenants.note_use(tenant, now);
                if let Some(name) = self.tenants.name(server, tenant, &self.tree) {
                    self.tree.charge(server);
                    return Some((name.workflow, name.is_protected));
                }
                server
            }
            Owner::BlkioCgroup(id) => {
                match self.blkio_owners.find(id, &self.tree, self.mounts.blkio.as_ref()) {
                    Some(id) => id,
                    None => {
                        return (self.tree.root().path == Path::new("/"))
                            .then(|| (Workflow::unattributed(), true));
                    }
                }
            }
            Owner::Kernel => return Some((Workflow::unattributed(), true)),
            Owner::Unwatched => return None,
            Owner::Overflow => return Some((Workflow::other(), true)),
        };
        let name = self.tree.charge(id).map(|name| (name.workflow.clone(), name.protected));
        Some(name.unwrap_or_else(|| (Workflow::other(), true)))
    }

    fn elapsed_ms(&self, now: Instant) -> u64 {
        now.duration_since(self.began).as_millis() as u64
    }
}

fn is_starved(usage: &Usage) -> bool {
    let [time, wait, throttled] = [Counter::CpuTime, Counter::CpuWait, Counter::CpuThrottled]
        .map(|counter| usage.seconds(counter).unwrap_or(0.0));
    wait - throttled > STARVED_WAIT.max(STARVED_SLOWDOWN * time)
}

fn is_gone(owner: Owner, tree: &Tree, blkio_owners: &BlkioOwners) -> bool {
    let is_live = |id| tree.get(id).is_some_and(|cgroup| cgroup.is_live);
    match owner {
        Owner::Cgroup(id) | Owner::Tenant(id, _) => !is_live(id),
        Owner::BlkioCgroup(id) => !blkio_owners.known(id).is_some_and(is_live),
        Owner::Kernel | Owner::Unwatched | Owner::Overflow => false,
    }
}

/// Adds a server's requests to `stats`, unless it is a metered daemon, which times its own.
fn response_recorder(
    tree: &Tree,
    tenants: &Tenants,
    metered: &HashSet<CgroupId>,
    stats: &mut Stats,
) -> impl FnMut(Owner, Outcome, u64) {
    |owner, outcome, count| {
        let is_probed = owner.cgroup().is_some_and(|cgroup| !metered.contains(&cgroup));
        if let Some(workflow) = tenants.served(owner, tree).filter(|_| is_probed) {
            stats.add(workflow, responses::stat_of(outcome), count);
        }
    }
}

/// Looks each device up once. One that is gone by now goes by its number.
#[derive(Default)]
struct DeviceNames(HashMap<DeviceNumber, Option<Label>>);

impl DeviceNames {
    fn of(&mut self, number: Option<DeviceNumber>) -> Option<Label> {
        let name =
            |number: &_| devices::name_of(*number).or_else(|| number.to_string().parse().ok());
        self.0.entry(number?).or_insert_with_key(name).clone()
    }
}
