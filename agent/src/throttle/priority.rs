//! Which cgroups above a culprit have to get a low priority too.
//!
//! The scheduler compares priorities between siblings only. So for a hog in `user.slice` to make way
//! for a service in `system.slice`, it is `user.slice` that must be idle. That also puts the hog's
//! neighbours behind the service, so it ends if one of them is starved.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_model::{LimitId, Workflow};

use super::Share;
use super::coverage::Coverages;
use crate::tree::{Cgroup, CgroupId, Tree};

/// A wait is counted when it ends, so one that is seen this soon may be from before.
const SETTLING: Duration = Duration::from_secs(2);
/// A cgroup keeps its own priority for this long after a neighbour was starved in it.
const HOLD_OFF: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ancestor {
    pub id: CgroupId,
    pub path: Arc<Path>,
}

#[derive(Default)]
pub struct Priorities {
    ancestors: HashMap<LimitId, Arc<[Ancestor]>>,
    lowered_at: HashMap<CgroupId, Instant>,
    spared_until: HashMap<CgroupId, Instant>,
}

impl Priorities {
    pub fn ancestors_of(&self, limit: LimitId) -> Arc<[Ancestor]> {
        self.ancestors.get(&limit).cloned().unwrap_or_default()
    }

    /// Returns the limits whose ancestors have changed. `starved` have waited far longer than they ran.
    pub fn update(
        &mut self,
        shares: &[Share],
        coverages: &Coverages,
        starved: &HashSet<CgroupId>,
        tree: &Tree,
        now: Instant,
    ) -> Vec<LimitId> {
        let is_culprit = |cgroup: &Cgroup| {
            shares.iter().any(|share| share.workflow.covers(&cgroup.name.workflow))
        };
        self.spared_until.retain(|_, until| now < *until);
        for neighbour in
            starved.iter().filter_map(|id| tree.get(*id)).filter(|one| !is_culprit(one))
        {
            let is_cause = |above: &&Cgroup| {
                self.lowered_at.get(&above.id).is_some_and(|at| now >= *at + SETTLING)
            };
            let causes = tree.ancestry(neighbour.id).filter(is_cause);
            self.spared_until.extend(causes.map(|above| (above.id, now + HOLD_OFF)));
        }

        let paths = Paths::find(shares, tree);
        let of_share = |share: &Share| {
            let tops = coverages.of(share).living.iter().filter(|one| one.top == Some(one.id));
            let found = tops.filter_map(|top| paths.branch_above(top.id, share.behind(), tree));
            let found = found.filter(|one| !self.spared_until.contains_key(&one.id));
            (share.limit, found.collect::<BTreeSet<_>>().into_iter().collect())
        };
        let ancestors: HashMap<_, Arc<[_]>> = shares.iter().map(of_share).collect();

        let lowered = ancestors.values().flat_map(|all| all.iter().map(|one| one.id));
        let since = |id| (id, self.lowered_at.get(&id).copied().unwrap_or(now));
        self.lowered_at = lowered.map(since).collect();
        let earlier = std::mem::replace(&mut self.ancestors, ancestors);
        let limits = earlier.keys().chain(self.ancestors.keys());
        limits.filter(|id| earlier.get(id) != self.ancestors.get(id)).copied().collect()
    }
}

/// The cgroups on the way from the root to what has to go first.
#[derive(Default)]
struct Paths<'a> {
    to_workflow: HashMap<&'a Workflow, HashSet<CgroupId>>,
    /// With those to protected work. None of these may get a low priority.
    to_any: HashSet<CgroupId>,
}

impl<'a> Paths<'a> {
    fn find(shares: &'a [Share], tree: &Tree) -> Self {
        let ahead: BTreeSet<_> = shares.iter().flat_map(Share::behind).collect();
        let low = shares.iter().flat_map(|share| &share.low_priority);
        let spared: BTreeSet<_> = low.flat_map(|low| &low.spared).collect();
        let mut paths = Self::default();
        for cgroup in tree.all().filter(|one| !ahead.is_empty() && one.is_live && one.is_populated)
        {
            let path = || tree.ancestry(cgroup.id).map(|above| above.id);
            for workflow in ahead.iter().filter(|one| one.covers(&cgroup.name.workflow)) {
                paths.to_workflow.entry(workflow).or_default().extend(path());
                paths.to_any.extend(path());
            }
            if cgroup.name.protected || spared.iter().any(|one| one.covers(&cgroup.name.workflow)) {
                paths.to_any.extend(path());
            }
        }
        paths
    }

    /// The nearest ancestor of `top` that has a sibling on the way to one of `ahead`.
    fn branch_above(&self, top: CgroupId, ahead: &[Workflow], tree: &Tree) -> Option<Ancestor> {
        let is_fork = |id: CgroupId| {
            ahead.iter().any(|one| self.to_workflow.get(one).is_some_and(|path| path.contains(&id)))
        };
        let mut free = tree.ancestry(top).skip(1).filter(|above| !self.to_any.contains(&above.id));
        let branch = free.find(|above| above.parent.is_some_and(is_fork))?;
        Some(Ancestor { id: branch.id, path: branch.path.as_path().into() })
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::{LowPriority, Point};

    use super::*;
    use crate::tree::Changes;
    use crate::tree::tests::tree_of;

    const CGROUPS: [&str; 13] = [
        "/system.slice",
        "/system.slice/web.service",
        "/system.slice/backup.service",
        "/batch.slice",
        "/batch.slice/inner.slice",
        "/batch.slice/inner.slice/etl.service",
        "/batch.slice/cron.service",
        "/admin.slice",
        "/admin.slice/ssh.service",
        "/admin.slice/scan.service",
        "/data.slice",
        "/data.slice/db.service",
        "/data.slice/dump.service",
    ];

    /// For a hog that is to make way for `web.service`, after each of these seconds.
    fn lowered(hog: &str, starved_by_second: &[(u64, Option<&str>)]) -> Vec<String> {
        let (mut tree, began) = (tree_of("", &CGROUPS), Instant::now());
        for id in tree.all().map(|cgroup| cgroup.id).collect::<Vec<_>>() {
            tree.apply(tenantry_probes::CgroupEvent::Populated(id, true), began);
        }
        let share = Share {
            low_priority: Some(LowPriority {
                behind: ["web.service".parse().unwrap()].into(),
                spared: ["db.service".parse().unwrap()].into(),
            }),
            ..crate::throttle::example_share(1, hog, Point::Cpu, 1.0)
        };
        let (mut coverages, mut priorities) = (Coverages::default(), Priorities::default());
        coverages.set_workflows([&share.workflow].into_iter());
        coverages.update(&Changes::default(), &tree);
        let after = |(second, starved): &(u64, Option<&str>)| {
            let starved = tree.all().filter(|one| Some(one.name.workflow.as_str()) == *starved);
            let (starved, now) =
                (starved.map(|one| one.id).collect(), began + Duration::from_secs(*second));
            priorities.update(std::slice::from_ref(&share), &coverages, &starved, &tree, now);
            priorities.ancestors_of(1).iter().map(|one| one.path.display().to_string()).collect()
        };
        starved_by_second.iter().map(after).collect()
    }

    #[test]
    fn the_branch_beside_the_services_is_lowered_unless_it_holds_protected_work() {
        let hogs = ["etl.service", "backup.service", "scan.service", "dump.service"];
        assert_eq!(
            hogs.map(|hog| lowered(hog, &[(0, None)]).concat()),
            ["/batch.slice", "", "", ""]
        );
    }

    #[test]
    fn a_starved_neighbour_gets_the_branch_its_priority_back_for_a_minute() {
        let story = [
            (0, Some("cron.service")),
            (3, Some("etl.service")),
            (4, Some("cron.service")),
            (63, None),
            (64, None),
        ];
        assert_eq!(
            lowered("etl.service", &story),
            ["/batch.slice", "/batch.slice", "", "", "/batch.slice"]
        );
    }
}
