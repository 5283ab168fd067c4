//! Which cgroups a limit on a workflow covers.
//!
//! A throttle on a cgroup holds all that is below it. So it goes on each *top*: the root of a largest
//! subtree that holds nothing but this workflow, and nothing protected.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenantry_model::Workflow;

use super::Share;
use super::priority::Ancestor;
use crate::host::cgroupfs;
use crate::tree::{Cgroup, CgroupId, Changes, Tree};

/// A cgroup that exists, and that a limit may throttle.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: CgroupId,
    pub path: Arc<Path>,
    pub workflow: Workflow,
    pub is_leaf: bool,
    /// The top that it is in, which may be itself. None if it has something else below it, which a
    /// hierarchical throttle would catch too.
    pub top: Option<CgroupId>,
}

#[derive(Default)]
pub struct Coverage {
    tops: Vec<CgroupId>,
    /// Those that are in no top.
    mixed: Vec<CgroupId>,
    protected: Vec<CgroupId>,
    /// All but the protected, with those that were removed.
    pub members: Vec<CgroupId>,
    /// The members that exist, each after its parent.
    pub living: Arc<[Member]>,
    /// One that has children which the agent does not know.
    truncated: Option<PathBuf>,
    /// One of the mixed that has processes of its own.
    pub shared_cgroup: Option<PathBuf>,
}

impl Coverage {
    /// Whether anything of the workflow runs here.
    pub fn is_present(&self, tree: &Tree) -> bool {
        self.shared_cgroup.is_some()
            || cgroups(&self.tops, tree).any(|top| top.is_populated)
            || self.first_protected(tree).is_some()
    }

    /// The cgroups above its tops, short of the hierarchy's root, which has no settings.
    pub fn ancestors(&self, tree: &Tree) -> Arc<[Ancestor]> {
        let above = self.tops.iter().flat_map(|top| tree.ancestry(*top).skip(1));
        let above = above.filter(|cgroup| cgroup.path.parent().is_some());
        let above =
            above.map(|cgroup| Ancestor { id: cgroup.id, path: cgroup.path.as_path().into() });
        BTreeSet::from_iter(above).into_iter().collect()
    }

    /// Why no throttle may touch some of it.
    pub fn failure(&self, tree: &Tree) -> Option<String> {
        let protected = self.first_protected(tree).map(|Cgroup { path, .. }| {
            let process =
                tree.namer().critical.process_in(path).map(|name| format!(": it runs {name}"));
            format!("{path:?} is protected, and never throttled{}", process.unwrap_or_default())
        });
        protected
            .or(self.truncated.as_ref().map(|path| {
                format!("the cgroups below {path:?} are too many or too deep to follow")
            }))
    }

    /// A socket unit holds sockets, and no process.
    fn first_protected<'a>(&'a self, tree: &'a Tree) -> Option<&'a Cgroup> {
        let is_socket = |cgroup: &Cgroup| cgroup.path.extension() == Some("socket".as_ref());
        cgroups(&self.protected, tree).find(|cgroup| cgroup.is_populated || is_socket(cgroup))
    }

    /// No event tells when a cgroup's own last process ends, so this reads their files. Says
    /// whether the answer is new.
    fn find_shared_cgroup(&mut self, tree: &Tree) -> bool {
        let has_own = |cgroup: &&Cgroup| {
            cgroup.is_populated && !cgroupfs::processes(&tree.dir(cgroup)).is_empty()
        };
        let found = cgroups(&self.mixed, tree).find(has_own).map(|cgroup| cgroup.path.clone());
        std::mem::replace(&mut self.shared_cgroup, found) != self.shared_cgroup
    }
}

fn cgroups<'a>(ids: &'a [CgroupId], tree: &'a Tree) -> impl Iterator<Item = &'a Cgroup> {
    ids.iter().filter_map(|id| tree.get(*id))
}

/// The coverage of every limited workflow. Each is kept until something changes in it.
#[derive(Default)]
pub struct Coverages {
    of_workflow: HashMap<Workflow, Coverage>,
    /// Those that have yet to be surveyed.
    new: HashSet<Workflow>,
}

impl Coverages {
    pub fn of(&self, share: &Share) -> &Coverage {
        &self.of_workflow[&share.workflow]
    }

    /// Says which workflows are limited. Call [`Self::update`] next.
    pub fn set_workflows<'a>(&mut self, workflows: impl Iterator<Item = &'a Workflow>) {
        let mut earlier = std::mem::take(&mut self.of_workflow);
        for workflow in workflows {
            self.of_workflow.entry(workflow.clone()).or_insert_with(|| {
                earlier.remove(workflow).unwrap_or_else(|| {
                    self.new.insert(workflow.clone());
                    Coverage::default()
                })
            });
        }
    }

    /// Returns the workflows whose members or presence may have changed.
    pub fn update(&mut self, changes: &Changes, tree: &Tree) -> HashSet<Workflow> {
        let mut reshaped = std::mem::take(&mut self.new);
        match changes.is_incomplete {
            true => reshaped.extend(self.of_workflow.keys().cloned()),
            // What is below a cgroup decides whether it is a top.
            false => reshaped
                .extend(self.limited(changes.reshaped.iter().flat_map(|id| tree.ancestry(*id)))),
        }
        if !reshaped.is_empty() {
            self.recompute(&reshaped, tree);
        }

        let mut changed = self.limited(changes.entered.iter().filter_map(|id| tree.get(*id)));
        changed.extend(reshaped);
        let used = self.limited(changes.used.iter().filter_map(|id| tree.get(*id)));
        for workflow in changed.clone().into_iter().chain(used) {
            if self
                .of_workflow
                .get_mut(&workflow)
                .is_some_and(|coverage| coverage.find_shared_cgroup(tree))
            {
                changed.insert(workflow);
            }
        }
        changed
    }

    /// The limited workflows that cover any of these cgroups.
    fn limited<'a>(&self, cgroups: impl Iterator<Item = &'a Cgroup>) -> HashSet<Workflow> {
        let names = cgroups.flat_map(|cgroup| cgroup.name.workflow.lineage());
        names.filter_map(|name| Some(self.of_workflow.get_key_value(name)?.0.clone())).collect()
    }

    fn recompute(&mut self, workflows: &HashSet<Workflow>, tree: &Tree) {
        let mut found: HashMap<_, Vec<&Cgroup>> =
            workflows.iter().map(|name| (name.as_str(), Vec::new())).collect();
        for cgroup in tree.all() {
            for name in cgroup.name.workflow.lineage() {
                found.get_mut(name).into_iter().for_each(|cgroups| cgroups.push(cgroup));
            }
        }
        for (name, cgroups) in found {
            self.of_workflow
                .get_mut(name)
                .into_iter()
                .for_each(|coverage| *coverage = coverage_of(&cgroups));
        }
    }
}

/// From all the cgroups of one workflow.
fn coverage_of(cgroups: &[&Cgroup]) -> Coverage {
    let (protected, mut members): (Vec<&Cgroup>, Vec<_>) =
        cgroups.iter().partition(|cgroup| cgroup.name.protected);
    let mut coverage = Coverage {
        protected: protected
            .iter()
            .filter(|cgroup| cgroup.is_live)
            .map(|cgroup| cgroup.id)
            .collect(),
        members: members.iter().map(|cgroup| cgroup.id).collect(),
        truncated: members
            .iter()
            .find(|cgroup| cgroup.is_truncated)
            .map(|cgroup| cgroup.path.clone()),
        ..Coverage::default()
    };
    members.retain(|cgroup| cgroup.is_live);
    // A child's path is longer than its parent's.
    members.sort_unstable_by_key(|cgroup| (cgroup.path.as_os_str().len(), cgroup.id));

    let mut whole = HashSet::default();
    for cgroup in members.iter().rev() {
        if cgroup.children.iter().all(|child| whole.contains(child)) {
            whole.insert(cgroup.id);
        }
    }
    let mut top_of = HashMap::default();
    let describe = |cgroup: &&Cgroup| {
        let above = cgroup.parent.and_then(|parent| top_of.get(&parent).copied());
        let top = above.or(whole.get(&cgroup.id).copied());
        top_of.extend(top.map(|top| (cgroup.id, top)));
        match top {
            Some(top) => coverage.tops.extend((top == cgroup.id).then_some(top)),
            None => coverage.mixed.push(cgroup.id),
        }
        let Cgroup { id, path, name, children, .. } = cgroup;
        Member {
            id: *id,
            path: path.as_path().into(),
            workflow: name.workflow.clone(),
            is_leaf: children.is_empty(),
            top,
        }
    };
    coverage.living = members.iter().map(describe).collect();
    coverage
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
        let share = |name| crate::throttle::example_share(1, name, Point::Cpu, 1.0);
        let mut coverages = Coverages::default();
        coverages.set_workflows([share("etl").workflow, share("etl/a/1").workflow].iter());
        coverages.update(&Changes::default(), &tree);
        let paths = |ids: &[CgroupId]| {
            let mut paths: Vec<_> =
                cgroups(ids, &tree).map(|cgroup| cgroup.path.display().to_string()).collect();
            paths.sort();
            paths
        };
        let etl = coverages.of(&share("etl"));
        assert_eq!(paths(&etl.tops), ["/etl/a", "/etl/b/2"]);
        assert_eq!(paths(&etl.mixed), ["/etl", "/etl/b", "/etl/c"]);
        assert_eq!(paths(&etl.protected), ["/etl/c/vital"]);
        assert_eq!(etl.members.len(), 6);
        assert_eq!(paths(&coverages.of(&share("etl/a/1")).tops), ["/etl/a/1"]);
    }
}
