//! Which cgroups a limit on a workflow reaches.

use std::collections::HashMap;
use std::path::PathBuf;

use tenantry_model::Workflow;

use super::Share;
use crate::host::cgroupfs;
use crate::tree::{Cgroup, CgroupId, Tree};

#[derive(Default)]
pub struct Reach {
    /// The largest subtrees that hold nothing but this workflow, and nothing protected.
    pub tops: Vec<CgroupId>,
    /// The workflow's cgroups that have something else below them. A hierarchical throttle on one
    /// would catch that too.
    pub mixed: Vec<CgroupId>,
    pub protected: Vec<CgroupId>,
    /// All but the protected, with those that were removed.
    pub members: Vec<CgroupId>,
    /// One that has children which the agent does not know.
    overgrown: Option<PathBuf>,
}

impl Reach {
    /// Whether anything of the workflow runs here.
    pub fn is_present(&self, tree: &Tree) -> bool {
        cgroups(&self.tops, tree).any(|top| cgroupfs::is_populated(&tree.dir(top)))
            || first_inhabited(&self.mixed, tree).is_some()
            || first_inhabited(&self.protected, tree).is_some()
    }

    /// Why no throttle may touch some of it.
    pub fn failure(&self, tree: &Tree) -> Option<String> {
        first_inhabited(&self.protected, tree)
            .map(|path| format!("{path:?} is protected, and never throttled"))
            .or(self.overgrown.as_ref().map(|path| {
                format!("the cgroups below {path:?} are too many or too deep to follow")
            }))
    }
}

pub fn cgroups<'a>(ids: &'a [CgroupId], tree: &'a Tree) -> impl Iterator<Item = &'a Cgroup> {
    ids.iter().filter_map(|id| tree.get(*id))
}

pub fn first_inhabited(ids: &[CgroupId], tree: &Tree) -> Option<PathBuf> {
    let mut inhabited =
        cgroups(ids, tree).filter(|cgroup| !cgroupfs::processes(&tree.dir(cgroup)).is_empty());
    inhabited.next().map(|cgroup| cgroup.path.clone())
}

/// The reach of every limited workflow, kept until the tree or the limits change.
#[derive(Default)]
pub struct Reaches {
    of_workflow: HashMap<Workflow, Reach>,
    tree_version: u64,
}

impl Reaches {
    pub fn of(&self, share: &Share) -> &Reach {
        &self.of_workflow[&share.workflow]
    }

    pub fn update(&mut self, shares: &[Share], tree: &Tree) {
        let all_known = shares.iter().all(|share| self.of_workflow.contains_key(&share.workflow));
        if all_known && self.tree_version == tree.version() {
            return;
        }
        self.tree_version = tree.version();
        self.of_workflow =
            shares.iter().map(|share| (share.workflow.clone(), Reach::default())).collect();
        if !shares.is_empty() {
            self.survey(tree);
        }
    }

    fn survey(&mut self, tree: &Tree) {
        // For each cgroup, the narrowest workflow that covers all of its subtree.
        let mut covering: HashMap<CgroupId, Option<Workflow>> = HashMap::new();
        for cgroup in tree.top_down().into_iter().rev() {
            let own = (!cgroup.name.protected).then(|| cgroup.name.workflow.clone());
            let widen =
                |all: Option<Workflow>, child| all?.common_ancestor(covering.get(child)?.as_ref()?);
            let all = cgroup.children.iter().fold(own, widen);
            covering.insert(cgroup.id, all);
        }

        for cgroup in tree.all() {
            for limited in cgroup.name.workflow.lineage() {
                let Some(reach) = self.of_workflow.get_mut(limited) else { continue };
                let is_whole = |id| {
                    covering.get(&id).is_some_and(|all| {
                        all.iter().flat_map(Workflow::lineage).any(|name| name == limited)
                    })
                };
                if cgroup.name.protected {
                    reach.protected.extend(cgroup.is_live.then_some(cgroup.id));
                    continue;
                }
                reach.members.push(cgroup.id);
                if cgroup.is_overgrown {
                    reach.overgrown = Some(cgroup.path.clone());
                }
                if cgroup.is_live && !is_whole(cgroup.id) {
                    reach.mixed.push(cgroup.id);
                } else if cgroup.is_live && !cgroup.parent.is_some_and(is_whole) {
                    reach.tops.push(cgroup.id);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::Point;

    use super::*;
    use crate::tree::tests::tree_of;

    #[test]
    fn a_throttle_goes_on_the_largest_subtrees_that_hold_nothing_else() {
        let tree = tree_of(
            "protect = ['etl/c/vital']\n[[rule]]\ncgroup = '/etl/b/guest'\nworkflow = 'web'",
            &[
                "/etl",
                "/etl/a",
                "/etl/a/1",
                "/etl/b",
                "/etl/b/2",
                "/etl/b/guest",
                "/etl/c",
                "/etl/c/vital",
            ],
        );
        let share = |name| Share {
            limit: 1,
            workflow: Workflow::sanitized(name),
            point: Point::Cpu,
            device: None,
            rate: 1.0,
            defers: false,
        };
        let mut reaches = Reaches::default();
        reaches.update(&[share("etl"), share("etl/a/1")], &tree);
        let paths = |ids: &[CgroupId]| {
            let mut paths: Vec<_> =
                cgroups(ids, &tree).map(|cgroup| cgroup.path.display().to_string()).collect();
            paths.sort();
            paths
        };
        let etl = reaches.of(&share("etl"));
        assert_eq!(paths(&etl.tops), ["/etl/a", "/etl/b/2"]);
        assert_eq!(paths(&etl.mixed), ["/etl", "/etl/b", "/etl/c"]);
        assert_eq!(paths(&etl.protected), ["/etl/c/vital"]);
        assert_eq!(etl.members.len(), 6);
        assert_eq!(paths(&reaches.of(&share("etl/a/1")).tops), ["/etl/a/1"]);
    }
}
