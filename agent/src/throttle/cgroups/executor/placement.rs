//! Finds or makes the v1 cgroups that throttle a workflow on a hybrid host.
//!
//! Workflows are defined by the v2 tree, and a v1 hierarchy need not look like it. Where it has a
//! cgroup at the same path, that one is used. Other processes are moved into a new child of the v1
//! cgroup that they are in, and go back when the limit ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use foldhash::HashMap;
use procfs::process::{Process, StatFlags, Task};
use rustix::io::Errno;
use tenantry_model::Workflow;
use tenantry_probes::DeviceNumber;

use crate::host::cgroupfs::{self, Pid};
use crate::host::mounts::Hierarchy;
use crate::overrides::settings::{DiskLimit, Setting, Target, Writer};
use crate::undo::{Entry, Record, UndoLock};

/// Half the kernel's default, so that a throttled workflow stalls its neighbours for less at a time.
const CPU_PERIOD_US: &str = "50000";
/// An empty child keeps its quota's debt for this long, for the workflow's next short task.
const KEEP_EMPTY_FOR: Duration = Duration::from_secs(2);
/// Processes fork while their cgroup is being moved.
const MAX_PASSES: usize = 4;
const RT_RUNTIME: &str = "cpu.rt_runtime_us";

/// Where the processes of one v2 cgroup belong.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// Those of one group share a child.
    pub group: Workflow,
    /// A quota on a v1 cgroup at the same path would otherwise catch its children too.
    pub is_leaf: bool,
    /// The cores that its real-time tasks may have.
    pub real_time: f64,
}

/// A v1 cgroup that we have made.
struct Child {
    target: Arc<Target>,
    group: Workflow,
    entry: Entry,
    /// The cores for which real-time runtime was asked.
    real_time: f64,
    refuses_real_time: bool,
}

type OwnersValues = BTreeMap<Setting, Option<f64>>;

/// One v1 hierarchy.
#[derive(Default)]
pub struct Placement {
    controller: &'static str,
    hierarchy: Hierarchy,
    unified: Hierarchy,
    /// By the path of the v2 cgroup.
    assignments: HashMap<Arc<Path>, Assignment>,
    /// Where the processes of each of those are, or why they could not be moved.
    found: HashMap<Arc<Path>, Result<BTreeSet<Arc<Target>>, String>>,
    children: HashMap<PathBuf, Child>,
    /// By parent and group.
    child_dirs: HashMap<(PathBuf, Workflow), PathBuf>,
    /// Children that may be empty, and when to remove them if they are.
    expiring: BTreeMap<PathBuf, Instant>,
    /// For each dir with disk limits of ours, the owner's in their place.
    overridden: HashMap<PathBuf, OwnersValues>,
}

impl Placement {
    pub fn new(controller: &'static str, hierarchy: Hierarchy, unified: Hierarchy) -> Self {
        Self { controller, hierarchy, unified, ..Self::default() }
    }

    /// Says whether that is a change, in which case the cgroup has to be [placed](Self::place).
    pub fn assign(&mut self, cgroup: &Arc<Path>, assignment: Option<Assignment>) -> bool {
        let earlier = match assignment.clone() {
            Some(assignment) => self.assignments.insert(cgroup.clone(), assignment),
            None => self.assignments.remove(cgroup),
        };
        earlier != assignment
    }

    pub fn note_overridden(&mut self, dir: &Path, owner: OwnersValues) {
        match owner.is_empty() {
            true => self.overridden.remove(dir),
            false => self.overridden.insert(dir.into(), owner),
        };
    }

    /// Puts a cgroup's processes where they belong. Says whether they are in other targets now.
    pub fn place(&mut self, cgroup: &Arc<Path>, journal: &UndoLock, now: Instant) -> bool {
        let mut targets = Ok(BTreeSet::new());
        let mut placed = BTreeSet::new();
        for _ in 0..MAX_PASSES {
            let pids = cgroupfs::processes(&self.unified.dir(cgroup));
            let new: Vec<_> = pids.into_iter().filter(|pid| placed.insert(*pid)).collect();
            if new.is_empty() {
                break;
            }
            for pid in new {
                match (self.place_process(pid, cgroup, journal, now), &mut targets) {
                    (Ok(target), Ok(targets)) => targets.extend(target),
                    (Err(error), _) => targets = Err(format!("{error:#}")),
                    (Ok(_), Err(_)) => {}
                }
            }
        }
        let earlier = match self.assignments.contains_key(cgroup) {
            true => self.found.insert(cgroup.clone(), targets.clone()),
            false => self.found.remove(cgroup),
        };
        let earlier = earlier.unwrap_or(Ok(BTreeSet::new()));
        let is_kept =
            |target: &&Arc<Target>| targets.as_ref().is_ok_and(|now| now.contains(*target));
        for left in earlier.iter().flatten().filter(|target| !is_kept(target)) {
            self.expire(left.dir(), now);
        }
        earlier != targets
    }

    /// Lets a process out that has left the limited cgroups.
    pub fn release_process(&mut self, pid: Pid, journal: &UndoLock, now: Instant) {
        let cgroup = if self.children.is_empty() { None } else { cgroupfs::cgroup_of(pid, None) };
        if let Some(cgroup) = cgroup.filter(|path| !self.assignments.contains_key(&**path)) {
            self.place_process(pid, &cgroup, journal, now).ok();
        }
    }

    pub fn targets_of(&self, cgroup: &Path) -> Result<impl Iterator<Item = &Arc<Target>>, &String> {
        let found = self.found.get(cgroup).map(Result::as_ref).transpose()?;
        Ok(found.into_iter().flatten())
    }

    /// The group of a child of ours.
    pub fn group_of(&self, target: &Target) -> Option<&Workflow> {
        self.children.get(target.dir()).map(|child| &child.group)
    }

    /// Whether this is a child of ours in which no task can become real-time, although it could outside.
    pub fn refuses_real_time(&self, target: &Target) -> bool {
        self.children.get(target.dir()).is_some_and(|child| child.refuses_real_time)
    }

    /// Sends back the processes of a child that no limit needs. It is removed next.
    pub fn retire(&mut self, dir: &Path, journal: &UndoLock, now: Instant) {
        self.overridden.remove(dir);
        if self.children.contains_key(dir) {
            cgroupfs::processes(dir)
                .into_iter()
                .for_each(|pid| self.release_process(pid, journal, now));
            self.expiring.insert(dir.into(), now);
        }
    }

    fn remove(&mut self, dir: &Path, journal: &UndoLock, now: Instant) {
        let Some(child) = self.children.get(dir) else { return };
        if journal.undo(child.entry).is_err() {
            self.expiring.insert(dir.into(), now + KEEP_EMPTY_FOR);
        } else if let Some((child, parent)) = self.children.remove(dir).zip(dir.parent()) {
            self.child_dirs.remove(&(parent.into(), child.group));
        }
    }

    /// Removes the children that have stayed empty, and returns them.
    pub fn remove_empty(&mut self, journal: &UndoLock, now: Instant) -> Vec<Arc<Target>> {
        let due: Vec<_> = self.expiring.extract_if(.., |_, at| *at <= now).collect();
        let mut removed = Vec::new();
        for (dir, _) in due.into_iter().filter(|(dir, _)| cgroupfs::processes(dir).is_empty()) {
            removed.extend(self.children.get(&dir).map(|child| child.target.clone()));
            self.remove(&dir, journal, now);
        }
        removed
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiring.values().min().copied()
    }

    /// Lets out every process that does not belong in its child, after events have been lost.
    pub fn release_misplaced(&mut self, journal: &UndoLock, now: Instant) {
        for dir in self.children.keys().cloned().collect::<Vec<_>>() {
            self.retire(&dir, journal, now);
        }
    }

    fn expire(&mut self, dir: &Path, now: Instant) {
        let Some(parent) = dir.parent().filter(|_| self.children.contains_key(dir)) else { return };
        // Whoever owns an empty parent is about to remove it, which a child would prevent.
        let can_wait = parent == self.hierarchy.root() || !cgroupfs::processes(parent).is_empty();
        self.expiring.insert(dir.into(), if can_wait { now + KEEP_EMPTY_FOR } else { now });
    }

    /// Returns the target that the process is in, if it is to be throttled and still exists.
    fn place_process(
        &mut self,
        pid: Pid,
        cgroup: &Path,
        journal: &UndoLock,
        now: Instant,
    ) -> anyhow::Result<Option<Arc<Target>>> {
        let Some(path) = v1_cgroup_of(pid, self.controller) else { return Ok(None) };
        let current = self.hierarchy.dir(&path);
        let origin =
            current.parent().filter(|_| self.children.contains_key(&current)).unwrap_or(&current);
        let target = match self.assignments.get(cgroup).cloned() {
            Some(one) if one.is_leaf && origin == self.hierarchy.dir(cgroup) => {
                target_at(origin).ok()
            }
            Some(one) => Some(self.child(origin, &one, journal, now)?),
            None => None,
        };
        let wanted = target.as_ref().map_or(origin, |target| target.dir());
        if wanted != current {
            let moved = cgroupfs::unless_gone(cgroupfs::move_process(pid, wanted));
            self.expire(if moved.is_ok() { &current } else { wanted }, now);
            moved.map_err(|error| match error.downcast_ref().and_then(Errno::from_io_error) {
                Some(Errno::INVAL) if self.controller == "cpu" => {
                    anyhow!("process {pid} uses real-time scheduling, and there is no {RT_RUNTIME} left to give it")
                }
                _ => error,
            })?;
        }
        Ok(target)
    }

    fn child(
        &mut self,
        parent: &Path,
        assignment: &Assignment,
        journal: &UndoLock,
        now: Instant,
    ) -> anyhow::Result<Arc<Target>> {
        let key = (parent.to_owned(), assignment.group.clone());
        if let Some(gone) = self.child_dirs.get(&key).filter(|dir| !dir.exists()).cloned() {
            self.remove(&gone, journal, now);
        }
        let dir = match self.child_dirs.get(&key) {
            Some(dir) => dir.clone(),
            None => {
                let child = self.make_child(parent, &assignment.group, journal)?;
                let dir = child.target.dir().to_owned();
                self.child_dirs.insert(key, dir.clone());
                self.children.insert(dir.clone(), child);
                dir
            }
        };
        let child = self.children.get_mut(&dir).context("a v1 cgroup was lost")?;
        let cores = assignment.real_time;
        if self.controller == "cpu" && child.real_time < cores {
            (child.real_time, child.refuses_real_time) =
                (cores, !allow_real_time(parent, &dir, cores));
        }
        Ok(child.target.clone())
    }

    fn make_child(
        &self,
        parent: &Path,
        group: &Workflow,
        journal: &UndoLock,
    ) -> anyhow::Result<Child> {
        let dir = parent.join(format!("tenantry-throttle-{:012x}", fastrand::u64(..1 << 48)));
        let entry = journal.record(None, &Record::V1Child { dir: dir.clone().into() })?;
        let make = || {
            fs::create_dir(&dir).with_context(|| format!("cannot make {dir:?}"))?;
            match self.controller {
                "cpu" => cgroupfs::write(&dir.join(Setting::CpuPeriod.file(true)), CPU_PERIOD_US)?,
                _ => inherit_disk_limits(parent, &dir, self.overridden.get(parent))?,
            }
            target_at(&dir)
        };
        let target = make().inspect_err(|_| _ = journal.undo(entry))?;
        Ok(Child { target, group: group.clone(), entry, real_time: 0.0, refuses_real_time: false })
    }
}

pub fn target_at(dir: &Path) -> anyhow::Result<Arc<Target>> {
    let inode = dir.metadata().with_context(|| format!("cannot open {dir:?}"))?.ino();
    Ok(Target::new(dir, true, Writer::Agent(inode)))
}

/// v1 disk limits do not cover children, so a child without these would be a way out of them.
fn inherit_disk_limits(
    parent: &Path,
    child: &Path,
    overridden: Option<&OwnersValues>,
) -> anyhow::Result<()> {
    for limit in DiskLimit::ALL {
        for line in cgroupfs::read(&parent.join(limit.v1_file()))?.lines() {
            let device = line
                .split(' ')
                .next()
                .and_then(DeviceNumber::parse)
                .context("a limit has no device")?;
            let line = match overridden.and_then(|owner| owner.get(&Setting::Disk(limit, device))) {
                Some(owner) => format!("{device} {}", owner.unwrap_or(0.0)),
                None => line.into(),
            };
            cgroupfs::write(&child.join(limit.v1_file()), &line)?;
        }
    }
    Ok(())
}

/// A process's v1 cgroup. The kernel shows the root for a thread that is exiting, as the first one
/// is for good after `pthread_exit`.
fn v1_cgroup_of(pid: Pid, controller: &str) -> Option<PathBuf> {
    let path = cgroupfs::cgroup_of(pid, Some(controller))?;
    if path != Path::new("/") {
        return Some(path);
    }
    let is_living = |thread: &Task| {
        thread.stat().is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() == 0)
    };
    let thread = Process::new(pid.cast_signed()).ok()?.tasks().ok()?.flatten().find(is_living)?;
    cgroupfs::cgroup_of(thread.tid.cast_unsigned(), Some(controller))
}

/// With real-time group scheduling, a new cgroup has no real-time runtime, so its tasks would be
/// refused what they had before. What it is given also holds them to that.
/// Siblings share their parent's, so it takes half of that at most, and less if less is left.
fn allow_real_time(parent: &Path, child: &Path, cores: f64) -> bool {
    let number =
        |dir: &Path, file: &str| cgroupfs::read(&dir.join(file)).ok()?.trim().parse::<f64>().ok();
    let part = |dir: &Path| Some(number(dir, RT_RUNTIME)? / number(dir, "cpu.rt_period_us")?);
    let (Some(available), Some(period)) = (part(parent), number(child, "cpu.rt_period_us")) else {
        return true;
    };
    // It is negative where there is no bound.
    let most = cores.min(if available < 0.0 { 1.0 } else { available } / 2.0) * period;
    let grant = |divisor: f64| {
        cgroupfs::write(&child.join(RT_RUNTIME), &(most / divisor).ceil().to_string()).is_ok()
    };
    available == 0.0 || [1.0, 4.0, 32.0].into_iter().any(grant)
}
