//! The thread that keeps CPU, disk and memory limits in force.
//!
//! It sleeps until the engine has a request, somebody writes a setting or a timer is due. Four
//! times a second it reads the counters of the targets that are in use, and of a few idle ones.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, poll};
use tenantry_model::{LimitId, Point, Resource};
use tenantry_probes::DeviceNumber;

use super::applier::Applier;
use super::executor::counters::Counters;
use super::executor::unit_thread::UnitThread;
use super::mailbox::{Mailbox, Request, Response};
use super::planner::allocation::Allocation;
use super::planner::memory::MemoryPlanner;
use super::planner::yields::{BlockingLimit, Yields};
use super::status::Inputs;
use super::targets::Targets;
use super::waiters::{Scanner, is_among};
use crate::host::devices::{self, Layer};
use crate::host::memory::HostStat;
use crate::host::mounts::zfs_mount;
use crate::observe::Observer;
use crate::overrides::settings::{Setting, Target};
use crate::undo::{Journal, UndoLock};

const SAMPLE_EVERY: Duration = Duration::from_millis(250);
/// The probes tell of use once a second. A target is read for this long after that.
const BUSY_FOR: Duration = Duration::from_secs(2);
/// These are read round-robin, so that on a small host a workflow that wakes is seen at once.
const IDLE_TARGETS_PER_SAMPLE: usize = 8;
/// Among more targets than this the probes tell of one sooner, and reading is only an audit.
const MANY_TARGETS: usize = 256;
const AUDITS_PER_SAMPLE: usize = 2;
const LIST_DEVICES_EVERY: Duration = Duration::from_secs(2);
/// How soon to look again while the journal is being replayed, or a pause is under way.
const SOON: Duration = Duration::from_millis(20);

pub struct Worker {
    mailbox: Arc<Mailbox>,
    targets: Targets,
    allocation: Allocation,
    memory: MemoryPlanner,
    applier: Applier,
    /// None without the probes that it needs.
    scanner: Option<Scanner>,
    yields: Yields,
    /// What `yields` said when it was last asked.
    lifted: Vec<BlockingLimit>,
    yielded: Vec<BlockingLimit>,
    /// Every target, with the v2 dirs that count its CPU time.
    sampled: BTreeMap<Arc<Target>, Arc<[PathBuf]>>,
    /// Those that are in use, and until when they count as such.
    busy: HashMap<Arc<Target>, Instant>,
    last_idle: Option<Arc<Target>>,
    unwritten: HashMap<Arc<Target>, u64>,
    sample_at: Instant,
    /// Each limit, with whether it has had a status.
    is_confirmed: HashMap<LimitId, bool>,
    unpublished: BTreeSet<LimitId>,
    disk_limits: BTreeSet<LimitId>,
    devices_listed_at: Option<Instant>,
    /// Those that hold up others.
    lower_devices: Vec<DeviceNumber>,
    zfs_mount: Option<PathBuf>,
    serial: Option<u64>,
}

impl Worker {
    pub fn new(
        observer: &Observer,
        journal: &Journal,
        mailbox: Arc<Mailbox>,
    ) -> anyhow::Result<Self> {
        let Observer { mounts, probes, .. } = observer;
        let waker = mailbox.clone();
        let units = UnitThread::start(journal.clone(), move || waker.wake())?;
        let scanner = probes.tasks.as_ref().ok().zip(probes.disk.as_ref().ok());
        Ok(Self {
            mailbox,
            targets: Targets::new(mounts.clone()),
            allocation: Allocation::new(crate::host::kernel_series()),
            memory: MemoryPlanner::default(),
            applier: Applier::new(mounts.unified.root().into(), units)?,
            scanner: scanner.map(|(tasks, disk)| {
                Scanner::new(tasks.clone(), disk.in_flight.clone(), mounts.clone())
            }),
            yields: Yields::default(),
            lifted: Vec::new(),
            yielded: Vec::new(),
            sampled: BTreeMap::new(),
            busy: HashMap::default(),
            last_idle: None,
            unwritten: HashMap::default(),
            sample_at: Instant::now(),
            is_confirmed: HashMap::default(),
            unpublished: BTreeSet::new(),
            disk_limits: BTreeSet::new(),
            devices_listed_at: None,
            lower_devices: Vec::new(),
            zfs_mount: None,
            serial: None,
        })
    }

    pub fn run(mut self, journal: &Journal) -> anyhow::Result<()> {
        let mut work = || {
            while !self.mailbox.acknowledge() {
                let Some(guard) = journal.try_lock()? else {
                    std::thread::sleep(SOON);
                    continue;
                };
                self.step(&guard, Instant::now())?;
                drop(guard);
                let now = Instant::now();
                let timeout =
                    self.next_deadline(now).map(|at| at.saturating_duration_since(now).try_into());
                let mut ready = [
                    PollFd::new(&*self.mailbox, PollFlags::IN),
                    PollFd::new(&self.applier.watcher, PollFlags::IN),
                ];
                poll(&mut ready, timeout.transpose()?.as_ref()).ok();
            }
            Ok(())
        };
        let outcome = work();
        self.applier.stop();
        outcome
    }

    fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = [
            (!self.is_confirmed.is_empty()).then_some(self.sample_at),
            self.allocation.is_pausing().then_some(now + SOON),
            self.next_scan(now),
            self.targets.next_deadline(),
            self.applier.next_deadline(now),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn next_scan(&self, now: Instant) -> Option<Instant> {
        self.scanner.as_ref()?.next_scan(!self.busy.is_empty(), self.yields.is_watching(now), now)
    }

    fn step(&mut self, guard: &UndoLock, now: Instant) -> anyhow::Result<()> {
        if self.next_scan(now).is_some_and(|at| at <= now) {
            self.scan(now);
        }
        // Before the request, whose new targets have no throttles to read yet.
        if now >= self.sample_at {
            self.sample_at = now + SAMPLE_EVERY;
            self.sample(now);
        }
        self.take_request(self.mailbox.take_request(), guard, now);
        self.follow_devices(now);
        self.follow_yields(now);

        for (changes, of_memory) in
            [(self.allocation.plan(now), false), (self.memory.plan(now), true)]
        {
            self.unpublished.extend(changes.limits);
            for (target, rates) in changes.targets {
                self.applier.set_desired(target, rates, of_memory);
            }
        }
        for target in self.applier.run(&self.targets, guard, now)? {
            self.allocation.note_written(&target, Instant::now());
            let limits = self.limits_on(&target);
            match self.applier.state(&target) {
                Some(state) => {
                    self.allocation
                        .set_owner(&target, state.owner.as_ref().unwrap_or(&BTreeMap::new()));
                    self.targets.note_overridden(&target, state.owners_values());
                }
                None if limits.is_empty() => self.forget(&target, guard, now),
                None => {}
            }
            self.unpublished.extend(limits);
        }
        self.publish(now);
        Ok(())
    }

    fn take_request(&mut self, request: Request, guard: &UndoLock, now: Instant) {
        self.serial = request.serial.or(self.serial);
        for (id, limit) in request.limits {
            let Some(covered) = limit else {
                self.targets.remove_limit(id);
                self.allocation.remove_limit(id);
                self.memory.remove_limit(id);
                self.is_confirmed.remove(&id);
                self.disk_limits.remove(&id);
                continue;
            };
            self.is_confirmed.entry(id).or_default();
            if covered.share.point.resource() == Resource::Disk && self.disk_limits.insert(id) {
                self.devices_listed_at = None;
            }
            self.targets.set_limit(covered);
        }
        request.entered.iter().for_each(|cgroup| self.targets.note_entered(*cgroup));
        if request.has_lost_events || request.is_replayed {
            self.targets.resync(guard, now);
        }
        if request.is_replayed {
            self.applier.recheck_all();
        }

        for id in self.targets.update(&request.moved, guard, now) {
            let Some(limit) = self.targets.limit(id) else { continue };
            for (target, sources) in &limit.targets {
                if self.sampled.insert(target.clone(), sources.clone()).is_none() {
                    self.busy.insert(target.clone(), now);
                    self.sample_at = self.sample_at.min(now + SOON);
                }
            }
            let (share, ancestors) = (limit.share.clone(), self.targets.ancestors_of(limit));
            let targets = limit.targets.keys().cloned().collect();
            if share.point.resource() == Resource::Memory {
                let read = |target: &Target| Counters::new(target, &[]).memory();
                self.memory.set_limit(share, targets, ancestors, read, now);
                // A size that has to come down in steps needs a reading for each.
                self.busy.extend(limit.targets.keys().map(|it| (it.clone(), now + BUSY_FOR)));
            } else {
                self.allocation.set_limit(share, targets, ancestors);
            }
        }
        for cgroup in request.used.iter().chain(&request.entered) {
            for target in self.targets.targets_of(*cgroup) {
                // A unit that has been started again may have come with other properties.
                if target.unit().is_some() && request.entered.contains(cgroup) {
                    self.applier.recheck(&target);
                }
                self.busy.insert(target, now + BUSY_FOR);
            }
        }
    }

    fn limits_on(&self, target: &Target) -> BTreeSet<LimitId> {
        self.allocation.limits_on(target).into_iter().chain(self.memory.limits_on(target)).collect()
    }

    fn sample(&mut self, now: Instant) {
        self.memory.record_host(HostStat::read, now);
        let after = self.last_idle.take().map_or(Bound::Unbounded, Bound::Excluded);
        let has_many = self.sampled.len() > MANY_TARGETS;
        let round_robin: Vec<_> = self
            .sampled
            .range((after, Bound::Unbounded))
            .take(if has_many { AUDITS_PER_SAMPLE } else { IDLE_TARGETS_PER_SAMPLE })
            .map(|(target, _)| target.clone())
            .collect();
        self.last_idle = round_robin
            .last()
            .filter(|last| self.sampled.keys().next_back() != Some(last))
            .cloned();
        // One unit costs systemd more than all of these cgroups cost us.
        let mut has_audited_unit = false;
        for target in round_robin {
            match target.unit() {
                Some(_) => has_audited_unit = has_audited_unit || self.applier.audit(&target, now),
                None => _ = self.applier.audit(&target, now),
            }
            self.busy.entry(target).or_insert(now);
        }

        for (target, until) in take(&mut self.busy) {
            let Some(sources) = self.sampled.get(&target) else { continue };
            let mut counters = Counters::new(&target, sources);
            let is_busy = self.allocation.record(&target, |setting| counters.of(setting), now);
            let is_memory_busy = self.memory.record(&target, || counters.memory(), now);
            let limits = self.limits_on(&target);
            let on_disks = || limits.intersection(&self.disk_limits);
            let unwritten = on_disks().next().and_then(|_| counters.unwritten());
            if let Some(bytes) = unwritten
                && self.unwritten.insert(target.clone(), bytes) != Some(bytes)
            {
                self.unpublished.extend(on_disks());
            }
            let is_holding = |id: &&LimitId| {
                let has_writes = self
                    .targets
                    .limit(**id)
                    .is_some_and(|limit| limit.share.point != Point::DiskRead);
                (has_writes && unwritten > Some(0)) || (is_busy && self.allocation.is_holding(**id))
            };
            for id in on_disks().filter(is_holding) {
                self.scanner.iter_mut().for_each(|scanner| scanner.note_holding(*id, now));
            }
            if limits.is_empty() && self.applier.state(&target).is_none() {
                self.sampled.remove(&target);
            } else if is_busy || is_memory_busy || now < until {
                self.busy.insert(target, until);
            }
        }
    }

    fn scan(&mut self, now: Instant) {
        let Some(scanner) = &mut self.scanner else { return };
        // A limit on a device that holds up others also holds their requests.
        let is_on = |limit, device| {
            self.allocation.throttles_of(limit).any(|(_, setting, _)| {
                matches!(setting, Setting::Disk(_, own) if own == device || self.lower_devices.contains(&own))
            })
        };
        match scanner.scan(&mut self.targets, is_on, now) {
            Ok((waiters, in_flight)) => self.yields.update(&waiters, &in_flight, now),
            Err(error) => {
                tracing::warn!("no limit will yield to a neighbour: {error:#}");
                (self.scanner, self.yields) = (None, Yields::default());
            }
        }
    }

    fn follow_devices(&mut self, now: Instant) {
        if !self.disk_limits.is_empty()
            && self.devices_listed_at.is_none_or(|at| now >= at + LIST_DEVICES_EVERY)
        {
            let devices = devices::list();
            let lower = devices.iter().filter(|device| matches!(device.layer, Layer::Lower(_)));
            self.lower_devices = lower.map(|device| device.number).collect();
            self.devices_listed_at = Some(now);
            if replace(&mut self.zfs_mount, zfs_mount()) != self.zfs_mount {
                self.unpublished.extend(&self.disk_limits);
            }
            self.allocation.set_devices(devices);
        }
    }

    fn follow_yields(&mut self, now: Instant) {
        self.yields.forget_old(now);
        let mut lifted: Vec<_> = self.yields.lifted(now).cloned().collect();
        lifted.sort();
        let yielded: Vec<_> = self.yields.recent().keys().cloned().collect();
        if (&lifted, &yielded) == (&self.lifted, &self.yielded) {
            return;
        }
        let earlier = [replace(&mut self.lifted, lifted), replace(&mut self.yielded, yielded)];
        for (id, limit) in
            self.is_confirmed.keys().filter_map(|id| Some((*id, self.targets.limit(*id)?)))
        {
            let is_in = |suspects: &Vec<BlockingLimit>| {
                suspects.iter().any(|suspect| is_among(&limit.share, suspect))
            };
            self.allocation.lift(id, is_in(&self.lifted));
            if earlier.iter().chain([&self.lifted, &self.yielded]).any(is_in) {
                self.unpublished.insert(id);
            }
        }
    }

    fn forget(&mut self, target: &Target, guard: &UndoLock, now: Instant) {
        self.sampled.remove(target);
        self.unwritten.remove(target);
        self.targets.retire(target, guard, now);
    }

    fn publish(&mut self, now: Instant) {
        let inputs = Inputs {
            targets: &self.targets,
            allocation: &self.allocation,
            memory: &self.memory,
            applier: &self.applier,
            yields: &self.yields,
            unwritten: &self.unwritten,
            zfs_mount: self.zfs_mount.as_deref(),
        };
        let mut statuses = HashMap::default();
        self.unpublished.retain(|id| {
            let Some(is_confirmed) = self.is_confirmed.get_mut(id) else { return false };
            // A limit is confirmed only once it has been read back.
            if !*is_confirmed && inputs.is_pending(*id) {
                return true;
            }
            *is_confirmed = true;
            statuses.extend(inputs.status(*id, now).map(|status| (*id, status)));
            false
        });
        let is_settled = self.applier.is_settled() && !self.allocation.is_pausing();
        let serial = self.serial.take_if(|_| is_settled);
        self.mailbox.respond(Response {
            statuses,
            blkio_owners: take(&mut self.targets.blkio_owners).into_iter().collect(),
            serial,
        });
    }
}
