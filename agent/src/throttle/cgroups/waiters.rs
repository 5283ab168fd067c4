//! Scans the host for tasks that may be waiting behind a throttle.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rustix::time::{ClockId, clock_gettime};
use tenantry_model::{LimitId, Resource};
use tenantry_probes::{DeviceNumber, InFlight, Task, TaskKind, TaskProbe};

use super::planner::yields::{self, BlockingLimit, Wait, Waiter};
use super::targets::Targets;
use crate::host::cgroupfs;
use crate::host::mounts::Mounts;
use crate::overrides::settings::DiskLimit;
use crate::throttle::Share;
use crate::tree::CgroupId;

/// How often to scan while a disk limit holds requests, and while a limited workflow merely runs;
/// each with the part of a core that it may take. A host with very many tasks is scanned less often.
const QUICKLY: (Duration, u32) = (Duration::from_millis(25), 20);
const SLOWLY: (Duration, u32) = (Duration::from_millis(250), 400);
const MAX_SLOWDOWN: u32 = 8;
/// A limit is taken to hold requests for this long after the last sign of that.
const HOLDING_FOR: Duration = Duration::from_secs(1);
/// It may still have some of a process that has gone, such as its readahead.
const SUSPECT_FOR: Duration = Duration::from_secs(60);
/// More neighbours than this in one scan would add nothing.
const MAX_WAITERS: usize = 256;

pub struct Scanner {
    tasks: TaskProbe,
    in_flight: InFlight,
    mounts: Mounts,
    /// When each disk limit was last seen to hold requests.
    holding: BTreeMap<LimitId, Instant>,
    /// The latest of those times, cached because there can be thousands.
    held_at: Option<Instant>,
    /// When the last scan was, and the CPU time that it took.
    last: Option<(Instant, Duration)>,
}

impl Scanner {
    pub fn new(tasks: TaskProbe, in_flight: InFlight, mounts: Mounts) -> Self {
        Self { tasks, in_flight, mounts, holding: BTreeMap::new(), held_at: None, last: None }
    }

    pub fn note_holding(&mut self, limit: LimitId, now: Instant) {
        self.holding.insert(limit, now);
        self.held_at = Some(now);
    }

    /// None if there is no need. `is_urgent` says that somebody may be waiting already.
    pub fn next_scan(&self, is_any_busy: bool, is_urgent: bool, now: Instant) -> Option<Instant> {
        let is_quick = is_urgent || self.held_at.is_some_and(|at| now < at + HOLDING_FOR);
        let (period, factor) = if is_quick { QUICKLY } else { SLOWLY };
        let due = self
            .last
            .map_or(now, |(at, cost)| at + (cost * factor).clamp(period, period * MAX_SLOWDOWN));
        (is_quick || is_any_busy || !self.holding.is_empty()).then_some(due)
    }

    /// `is_on` says whether a limit can hold requests for a device.
    pub fn scan(
        &mut self,
        targets: &mut Targets,
        is_on: impl Fn(LimitId, DeviceNumber) -> bool,
        now: Instant,
    ) -> anyhow::Result<(Vec<Waiter>, yields::InFlight)> {
        let cpu_time =
            || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let began = cpu_time();
        self.last = Some((now, Duration::ZERO));
        self.holding
            .retain(|limit, seen| now < *seen + SUSPECT_FOR && targets.limit(*limit).is_some());
        let tasks = self.tasks.blocked_or_realtime()?;
        let (mut waiters, mut neighbours) = (Vec::new(), Vec::new());
        for task in &tasks {
            let on = |resource: Resource| {
                targets
                    .limits_of(task.cgroup)
                    .filter(move |share| share.point.resource() == resource)
            };
            match task.kind {
                TaskKind::RealTime => targets.note_real_time(task.cgroup),
                TaskKind::Killed { is_blocked } => {
                    let resource = if is_blocked { Resource::Disk } else { Resource::Cpu };
                    let innermost = on(resource).max_by_key(|share| share.workflow.as_str().len());
                    let name = format!("{}, which was killed,", task.name);
                    waiters.extend(innermost.map(|share| {
                        waiter(task, name, Wait::Killed, vec![(share.workflow.clone(), resource)])
                    }));
                }
                _ if on(Resource::Disk).next().is_some() => {
                    on(Resource::Disk).for_each(|share| self.note_holding(share.limit, now))
                }
                _ => neighbours.push(task),
            }
        }
        waiters.extend(self.stalled_neighbours(neighbours, targets, is_on));

        let in_flight = if waiters.is_empty() { HashMap::default() } else { self.read_in_flight() };
        // That says something only of a wait that began before it was read, and is not over yet.
        if waiters.iter().any(|waiter| matches!(waiter.wait, Wait::Page(_))) {
            let still: HashSet<_> = self
                .tasks
                .blocked_or_realtime()?
                .iter()
                .map(|task| (task.thread, task.switches))
                .collect();
            for waiter in &mut waiters {
                waiter.is_over = !still.contains(&(waiter.thread, waiter.switches));
            }
        }
        self.last = Some((now, cpu_time().saturating_sub(began)));
        Ok((waiters, in_flight))
    }

    fn read_in_flight(&self) -> yields::InFlight {
        let (oldest, now) = (self.in_flight.oldest(), Instant::now());
        oldest
            .into_iter()
            .map(|(device, age)| (DeviceNumber(device), now.checked_sub(age).unwrap_or(now)))
            .collect()
    }

    fn stalled_neighbours(
        &self,
        mut tasks: Vec<&Task>,
        targets: &Targets,
        is_on: impl Fn(LimitId, DeviceNumber) -> bool,
    ) -> Vec<Waiter> {
        let is_kernel =
            |task: &&Task| matches!(task.kind, TaskKind::OnPage { is_kernel: true, .. });
        tasks.sort_by_key(|task| task.kind == TaskKind::Blocked);
        tasks.truncate(if self.holding.is_empty() { 0 } else { MAX_WAITERS });
        let mut throttled = HashMap::<CgroupId, bool>::default();
        tasks.retain(|task| {
            is_kernel(task)
                || !*throttled.entry(task.cgroup).or_insert_with(|| self.has_own_limit(task))
        });
        // A journal that waits does no harm until somebody waits for it.
        let Some(user) = tasks.iter().find(|task| !is_kernel(task)) else { return Vec::new() };

        let mut likeliest: Vec<_> = self.holding.iter().collect();
        likeliest.sort_by_key(|(_, seen)| std::cmp::Reverse(**seen));
        let describe = |task: &&Task| {
            let (wait, device) = match task.kind {
                TaskKind::OnPage { device, .. } => (Wait::Page(device), device),
                _ => (Wait::Lock, None),
            };
            let limits = likeliest
                .iter()
                .filter(|(limit, _)| device.is_none_or(|device| is_on(**limit, device)));
            let suspects = limits.filter_map(|(limit, _)| {
                Some((targets.limit(**limit)?.share.workflow.clone(), Resource::Disk))
            });
            waiter(
                task,
                if is_kernel(task) { &user.name } else { &task.name }.clone(),
                wait,
                suspects.collect(),
            )
        };
        tasks.iter().map(describe).collect()
    }

    /// Whether a task is under somebody else's disk limit, which explains any wait of its own.
    fn has_own_limit(&self, task: &Task) -> bool {
        let is_set =
            |file: std::path::PathBuf| !cgroupfs::read(&file).unwrap_or_default().is_empty();
        match &self.mounts.blkio {
            Some(v1) => cgroupfs::cgroup_of(task.thread, Some("blkio")).is_some_and(|path| {
                DiskLimit::ALL.iter().any(|limit| is_set(v1.dir(&path).join(limit.v1_file())))
            }),
            None => cgroupfs::cgroup_of(task.thread, None).is_some_and(|path| {
                path.ancestors().any(|above| is_set(self.mounts.unified.dir(above).join("io.max")))
            }),
        }
    }
}

/// Whether `share` is one of the limits that `suspect` stands for.
pub fn is_among(share: &Share, suspect: &BlockingLimit) -> bool {
    let (workflow, resource) = suspect;
    share.point.resource() == *resource && share.workflow.covers(workflow)
}

fn waiter(task: &Task, name: String, wait: Wait, suspects: Vec<BlockingLimit>) -> Waiter {
    Waiter { thread: task.thread, switches: task.switches, name, wait, is_over: false, suspects }
}
