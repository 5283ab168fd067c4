//! Finds the targets that enforce each limit on CPU, disk or memory: units, v2 cgroups or v1 cgroups.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_model::{LimitId, Point, Resource};

use super::executor::placement::{Assignment, Placement, target_at};
use crate::host::cgroupfs::Pid;
use crate::host::mounts::Mounts;
use crate::host::systemd;
use crate::overrides::settings::{Setting, Target, Writer};
use crate::throttle::Share;
use crate::throttle::coverage::Member;
use crate::throttle::priority::Ancestor;
use crate::tree::CgroupId;
use crate::undo::UndoLock;

/// A stopped service keeps its limit for this long, so that a restart never runs free.
const RESTART_GRACE: Duration = Duration::from_secs(60);
/// A service that has started again keeps it for this long, in which its new cgroup gets a workflow.
const DISCOVERY_GRACE: Duration = Duration::from_secs(5);
/// The real-time runtime of a v1 cgroup without real-time tasks: enough for one to become so.
const REAL_TIME_RESERVE: f64 = 0.005;

pub struct CoveredShare {
    pub share: Share,
    /// The cgroups that it covers.
    pub members: Arc<[Member]>,
    /// Those above them that get its low priority or its protection too.
    pub ancestors: Arc<[Ancestor]>,
}

/// A limit, and the cgroups that it covers.
pub struct Limit {
    pub share: Share,
    pub members: Arc<[Member]>,
    ancestors: Arc<[Ancestor]>,
    /// Each with the v2 dirs that count its CPU time.
    pub targets: BTreeMap<Arc<Target>, Arc<[PathBuf]>>,
    /// Why some processes are in none of them.
    pub failure: Option<String>,
    /// Services that have stopped, and when they lose the limit.
    stopped: BTreeMap<Arc<Target>, Instant>,
    /// The cgroup that each unit among the targets had last.
    unit_cgroups: BTreeMap<Arc<Target>, CgroupId>,
}

/// A cgroup that some limit covers.
struct Covered {
    member: Member,
    /// Each limit, with the top that holds the cgroup for it.
    limits: BTreeMap<LimitId, Option<CgroupId>>,
    has_real_time: bool,
}

#[derive(Default)]
pub struct Targets {
    mounts: Mounts,
    has_systemd: bool,
    /// The hierarchies of a hybrid host in which limits are set, by resource.
    v1: [Option<Placement>; Resource::ALL.len()],
    limits: HashMap<LimitId, Limit>,
    covered: HashMap<CgroupId, Covered>,
    /// Cgroups that may belong in another v1 cgroup, each with whether processes have come or gone.
    unplaced: HashMap<CgroupId, (Arc<Path>, bool)>,
    stale: BTreeSet<LimitId>,
    /// When a limit is stale next.
    timers: BTreeSet<(Instant, LimitId)>,
    /// v1 `blkio` dirs, each with a v2 cgroup whose processes are in it.
    pub blkio_owners: Vec<(PathBuf, CgroupId)>,
}

impl Targets {
    pub fn new(mounts: Mounts) -> Self {
        let v1 = Resource::ALL.map(|resource| {
            let (controller, hierarchy) = match resource {
                Resource::Cpu => ("cpu", mounts.cpu.clone()?),
                Resource::Disk => ("blkio", mounts.blkio.clone()?),
                Resource::Memory | Resource::Network => return None,
            };
            Some(Placement::new(controller, hierarchy, mounts.unified.clone()))
        });
        Self { mounts, has_systemd: systemd::is_running(), v1, ..Self::default() }
    }

    pub fn limit(&self, id: LimitId) -> Option<&Limit> {
        self.limits.get(&id)
    }

    pub fn set_limit(&mut self, CoveredShare { share, members, ancestors }: CoveredShare) {
        let id = share.limit;
        self.stale.insert(id);
        if let Some(limit) =
            self.limits.get_mut(&id).filter(|limit| Arc::ptr_eq(&limit.members, &members))
        {
            (limit.share, limit.ancestors) = (share, ancestors);
            return;
        }
        let earlier = self.remove_limit(id);
        for member in members.iter() {
            let new = || Covered {
                member: member.clone(),
                limits: BTreeMap::new(),
                has_real_time: false,
            };
            let covered = self.covered.entry(member.id).or_insert_with(new);
            covered.member = member.clone();
            covered.limits.insert(id, member.top);
            self.unplaced.entry(member.id).or_insert((member.path.clone(), false));
        }
        let (targets, stopped, unit_cgroups) = earlier
            .map(|limit| (limit.targets, limit.stopped, limit.unit_cgroups))
            .unwrap_or_default();
        self.limits.insert(
            id,
            Limit { share, members, ancestors, targets, failure: None, stopped, unit_cgroups },
        );
    }

    /// Notes that processes have entered or left a cgroup.
    pub fn note_entered(&mut self, cgroup: CgroupId) {
        if let Some(covered) = self.covered.get(&cgroup) {
            self.unplaced.insert(cgroup, (covered.member.path.clone(), true));
        }
    }

    pub fn note_real_time(&mut self, cgroup: CgroupId) {
        let covered = self.covered.get_mut(&cgroup);
        if covered.is_some_and(|covered| !std::mem::replace(&mut covered.has_real_time, true)) {
            self.stale.extend(self.covered[&cgroup].limits.keys());
            self.note_entered(cgroup);
        }
    }

    /// Notes the owner's values of a target's settings that may hold ours.
    pub fn note_overridden(
        &mut self,
        target: &Target,
        owner: impl Iterator<Item = (Setting, Option<f64>)>,
    ) {
        if let Some(v1) = &mut self.v1[index_of(Point::DiskRead)] {
            v1.note_overridden(
                target.dir(),
                owner.filter(|(setting, _)| matches!(setting, Setting::Disk(..))).collect(),
            );
        }
    }

    /// Looks at every process again, after events were lost or the journal was replayed.
    pub fn resync(&mut self, journal: &UndoLock, now: Instant) {
        for (id, covered) in &self.covered {
            self.unplaced.insert(*id, (covered.member.path.clone(), true));
        }
        self.v1.iter_mut().flatten().for_each(|v1| v1.release_misplaced(journal, now));
    }

    /// Moves what has to be moved, and returns the limits whose shares or targets have changed.
    pub fn update(
        &mut self,
        moved: &HashSet<Pid>,
        journal: &UndoLock,
        now: Instant,
    ) -> BTreeSet<LimitId> {
        let unplaced = take(&mut self.unplaced);
        for point in [Point::Cpu, Point::DiskRead] {
            let Some(mut v1) = self.v1[index_of(point)].take() else { continue };
            // A cgroup that was removed and made again has a new ID at the old path.
            let mut assignments: Vec<_> = unplaced
                .iter()
                .map(|(id, place)| (id, place, self.assignment(*id, point)))
                .collect();
            assignments.sort_by_key(|(.., assignment)| assignment.is_some());
            for (id, (path, is_entered), assignment) in assignments {
                let is_assigned = assignment.is_some();
                if (v1.assign(path, assignment) || (*is_entered && is_assigned))
                    && v1.place(path, journal, now)
                {
                    self.stale.extend(
                        self.covered.get(id).into_iter().flat_map(|covered| covered.limits.keys()),
                    );
                    let dirs =
                        v1.targets_of(path).into_iter().flatten().filter(|_| point != Point::Cpu);
                    self.blkio_owners.extend(dirs.map(|target| (target.dir().to_owned(), *id)));
                }
            }
            moved.iter().for_each(|pid| v1.release_process(*pid, journal, now));
            for removed in v1.remove_empty(journal, now) {
                let had_it =
                    self.limits.iter().filter(|(_, limit)| limit.targets.contains_key(&removed));
                self.stale.extend(had_it.map(|(id, _)| id));
            }
            self.v1[index_of(point)] = Some(v1);
        }
        unplaced.keys().for_each(|id| {
            if self.covered.get(id).is_some_and(|covered| covered.limits.is_empty()) {
                self.covered.remove(id);
            }
        });

        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            self.stale.extend(self.timers.pop_first().map(|(_, id)| id));
        }
        let stale = take(&mut self.stale);
        stale.iter().for_each(|id| self.find_targets(*id, now));
        stale
    }

    /// Removes a v1 cgroup of ours that no limit needs any more.
    pub fn retire(&mut self, target: &Target, journal: &UndoLock, now: Instant) {
        self.v1.iter_mut().flatten().for_each(|v1| v1.retire(target.dir(), journal, now));
    }

    /// When [`Self::update`] has something to do, if nothing else happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        let expiries = self.v1.iter().flatten().filter_map(Placement::next_expiry);
        expiries.chain(self.timers.first().map(|(at, _)| *at)).min()
    }

    /// The limits that cover a cgroup.
    pub fn limits_of(&self, cgroup: CgroupId) -> impl Iterator<Item = &Share> {
        let ids = self.covered.get(&cgroup).into_iter().flat_map(|covered| covered.limits.keys());
        ids.filter_map(|id| Some(&self.limits.get(id)?.share))
    }

    /// The targets that a cgroup's work passes.
    pub fn targets_of(&self, cgroup: CgroupId) -> Vec<Arc<Target>> {
        let Some(covered) = self.covered.get(&cgroup) else { return Vec::new() };
        let of_limit = |(id, top): (&LimitId, &Option<CgroupId>)| {
            self.holders(&covered.member, *top, self.limits[id].share.point).unwrap_or_default()
        };
        covered.limits.iter().flat_map(of_limit).collect()
    }

    /// Those that get a limit's low priority or protection, and no quota. The v1 hierarchy need not
    /// have them.
    pub fn ancestors_of(&self, limit: &Limit) -> Vec<Arc<Target>> {
        let target = |Ancestor { id, path }: &Ancestor| {
            let v1 = self.mounts.cpu.as_ref().filter(|_| limit.share.point == Point::Cpu);
            let dir = v1.unwrap_or(&self.mounts.unified).dir(path);
            let writer = match systemd::unit_at(path).filter(|_| self.has_systemd) {
                Some(unit) => Writer::Systemd(unit.into()),
                None if v1.is_some() => return target_at(&dir).ok(),
                None => Writer::Agent(*id),
            };
            Some(Target::new(dir, v1.is_some(), writer))
        };
        let ancestors = limit.ancestors.iter().filter(|_| !self.is_refused(limit.share.point));
        ancestors.filter_map(target).collect()
    }

    /// Whether real-time tasks have been seen under a limit.
    pub fn has_real_time(&self, limit: &Limit) -> bool {
        limit
            .members
            .iter()
            .any(|member| self.covered.get(&member.id).is_some_and(|one| one.has_real_time))
    }

    pub fn refuses_real_time(&self, target: &Target) -> bool {
        self.v1.iter().flatten().any(|v1| v1.refuses_real_time(target))
    }

    /// Whether it is for us to turn on a target's controllers. systemd does that for its units.
    pub fn needs_controllers(&self, target: &Target) -> bool {
        let path = target.dir().strip_prefix(self.mounts.unified.root());
        !target.is_v1
            && !path.is_ok_and(|path| self.has_systemd && systemd::unit_at(path).is_some())
    }

    pub fn remove_limit(&mut self, id: LimitId) -> Option<Limit> {
        let limit = self.limits.remove(&id)?;
        for member in limit.members.iter() {
            self.covered.get_mut(&member.id).map(|covered| covered.limits.remove(&id));
            self.unplaced.entry(member.id).or_insert((member.path.clone(), false));
        }
        Some(limit)
    }

    /// The unit that a top is the cgroup of, if systemd has a part in limits at this point. v1 disk
    /// limits do not cover a unit's children, so there it has none.
    fn unit_of(&self, top: Option<CgroupId>, point: Point) -> Option<Arc<Target>> {
        let path = &self.covered.get(&top?).filter(|_| self.has_systemd)?.member.path;
        let v1 = match point.resource() {
            Resource::Cpu => self.mounts.cpu.as_ref(),
            Resource::Disk if self.mounts.blkio.is_some() => return None,
            _ => None,
        };
        let writer = Writer::Systemd(systemd::unit_at(path)?.into());
        Some(Target::new(v1.unwrap_or(&self.mounts.unified).dir(path), v1.is_some(), writer))
    }

    /// The only limit on memory that cgroup v1 has ends in an OOM kill.
    fn is_refused(&self, point: Point) -> bool {
        point.resource() == Resource::Memory && self.mounts.memory.is_some()
    }

    /// The targets in which a limit at this point holds a member's processes.
    fn holders(
        &self,
        member: &Member,
        top: Option<CgroupId>,
        point: Point,
    ) -> Result<Vec<Arc<Target>>, &String> {
        let unit = self.unit_of(top, point);
        if self.is_refused(point) {
            return Ok(Vec::new());
        }
        if unit.is_some() && point.resource() != Resource::Disk {
            return Ok(Vec::from_iter(unit));
        }
        if let Some(v1) = &self.v1[index_of(point)] {
            return Ok(v1.targets_of(&member.path)?.cloned().collect());
        }
        let own =
            top.and_then(|top| self.covered.get(&top)).map(|Covered { member: top, .. }| {
                Target::new(self.mounts.unified.dir(&top.path), false, Writer::Agent(top.id))
            });
        Ok(own.into_iter().chain(unit).collect())
    }

    /// One CPU quota holds all of a limited workflow, so new cgroups get no new allowance. Disk
    /// requests that a v1 throttle has held are known only by their v1 cgroup, so there each
    /// workflow has its own.
    fn assignment(&self, cgroup: CgroupId, point: Point) -> Option<Assignment> {
        let Covered { member, limits, has_real_time } = self.covered.get(&cgroup)?;
        let shares = limits.iter().filter_map(|(id, top)| {
            let share = &self.limits[id].share;
            (index_of(share.point) == index_of(point) && self.unit_of(*top, point).is_none())
                .then_some(share)
        });
        let innermost = shares.max_by_key(|share| share.workflow.as_str().len())?;
        Some(Assignment {
            group: if point == Point::Cpu { &innermost.workflow } else { &member.workflow }.clone(),
            is_leaf: member.is_leaf,
            real_time: if *has_real_time { innermost.rate } else { REAL_TIME_RESERVE },
        })
    }

    fn find_targets(&mut self, id: LimitId, now: Instant) {
        let Some(mut limit) = self.limits.remove(&id) else { return };
        let (point, v1) = (limit.share.point, &self.v1[index_of(limit.share.point)]);
        let dir = |member: &Member| self.mounts.unified.dir(&member.path);
        let is_top = |member: &Member| member.top == Some(member.id);
        let whole: Arc<[_]> =
            limit.members.iter().filter(|member| is_top(member)).map(dir).collect();
        let is_own_child =
            |target: &Target| v1.as_ref().is_some_and(|v1| v1.group_of(target).is_some());

        let earlier = take(&mut limit.targets);
        limit.failure = self.is_refused(point).then(|| {
            "the memory controller is on cgroup v1, whose only limit ends in OOM kills; boot with \
             systemd.unified_cgroup_hierarchy=1"
                .into()
        });
        let is_in_v1 = |member: &Member| v1.is_some() && self.unit_of(member.top, point).is_none();
        for member in limit.members.iter().filter(|member| is_top(member) || is_in_v1(member)) {
            for target in self
                .holders(member, member.top, point)
                .map_err(|why| limit.failure = Some(why.clone()))
                .unwrap_or_default()
            {
                let sources =
                    if is_own_child(&target) { whole.clone() } else { [dir(member)].into() };
                if let Some(top) = member.top.filter(|_| target.unit().is_some()) {
                    limit.unit_cgroups.insert(target.clone(), top);
                }
                limit.targets.insert(target, sources);
            }
        }

        let running: HashSet<_> =
            limit.targets.keys().filter_map(|target| target.unit().map(String::from)).collect();
        limit.stopped.retain(|target, _| !limit.targets.contains_key(target));
        for (target, sources) in earlier {
            let is_kept = match target.unit() {
                _ if limit.targets.contains_key(&target) => false,
                Some(unit) if unit.ends_with(".service") && !running.contains(unit) => {
                    let present = sources.iter().find_map(|dir| dir.metadata().ok());
                    let grace =
                        grace(limit.unit_cgroups.get(&target), present.map(|dir| dir.ino()));
                    let until = limit.stopped.entry(target.clone()).or_insert(now + grace);
                    *until = (*until).min(now + grace);
                    self.timers.insert((*until, id));
                    now < *until
                }
                Some(_) => false,
                None => v1
                    .as_ref()
                    .and_then(|v1| v1.group_of(&target))
                    .is_some_and(|group| limit.share.workflow.covers(group)),
            };
            limit.targets.extend(is_kept.then_some((target, sources)));
        }
        limit.stopped.retain(|target, _| limit.targets.contains_key(target));
        limit.unit_cgroups.retain(|target, _| limit.targets.contains_key(target));
        self.limits.insert(id, limit);
    }
}

/// How long a service keeps a limit that covers it no more, from the cgroup that the limit `covered`
/// and the one that is `present` at its path.
fn grace(covered: Option<&CgroupId>, present: Option<CgroupId>) -> Duration {
    match present {
        None => RESTART_GRACE,
        Some(present) if covered != Some(&present) => DISCOVERY_GRACE,
        Some(_) => Duration::ZERO,
    }
}

/// Of a point's hierarchy in [`Targets::v1`].
fn index_of(point: Point) -> usize {
    point.resource() as usize
}
