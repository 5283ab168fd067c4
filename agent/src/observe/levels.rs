//! Memory and pressure, from cgroup files.
//!
//! These files cover a cgroup's children too, so they are read at the top of each subtree that is
//! all one workflow. Those subtrees do not overlap.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::ops::Bound;

use tenantry_api::v1::Level;
use tenantry_model::Workflow;

use crate::host::cgroupfs;
use crate::host::mounts::Mounts;
use crate::tree::{Cgroup, CgroupId, Tree};

/// Five files a cgroup would be most of the agent's cost, so a large host is read round-robin.
const CGROUPS_PER_REFRESH: usize = 32;

#[derive(Default)]
pub struct Levels {
    /// The last figures of each subtree that had processes.
    tops: BTreeMap<CgroupId, Option<tenantry_model::Levels>>,
    /// The subtrees of each workflow.
    members: HashMap<Workflow, Vec<CgroupId>>,
    /// Their sums, which are made anew only for the workflows that have been read.
    totals: BTreeMap<Workflow, Level>,
    tree_version: u64,
    last_read: CgroupId,
}

impl Levels {
    pub fn refresh(&mut self, tree: &Tree, mounts: &Mounts) -> Vec<Level> {
        let mut stale = HashSet::new();
        if self.tree_version != tree.version() {
            self.tree_version = tree.version();
            self.tops = tops(tree)
                .into_iter()
                .map(|id| (id, self.tops.get(&id).copied().flatten()))
                .collect();
            self.members.clear();
            self.totals.clear();
            for cgroup in self.tops.keys().filter_map(|id| tree.get(*id)) {
                self.members.entry(cgroup.name.workflow.clone()).or_default().push(cgroup.id);
            }
            stale.extend(self.members.keys());
        }
        let later = self.tops.range((Bound::Excluded(self.last_read), Bound::Unbounded));
        let round_robin = later.chain(self.tops.range(..=self.last_read)).map(|(id, _)| *id);
        for id in round_robin.take(CGROUPS_PER_REFRESH).collect::<Vec<_>>() {
            self.tops.insert(id, tree.get(id).and_then(|cgroup| read(cgroup, mounts)));
            self.last_read = id;
            stale.extend(tree.get(id).map(|cgroup| &cgroup.name.workflow));
        }

        for workflow in stale {
            let members = self.members.get(workflow).into_iter().flatten();
            let sum = members.filter_map(|id| self.tops[id]).reduce(|mut sum, levels| {
                sum += &levels;
                sum
            });
            match sum {
                Some(sum) => self.totals.insert(workflow.clone(), Level::new(workflow, &sum)),
                None => self.totals.remove(workflow),
            };
        }
        self.totals.values().cloned().collect()
    }
}

fn tops(tree: &Tree) -> HashSet<CgroupId> {
    let mut tops = HashSet::new();
    let mut uniform = HashSet::new();
    for cgroup in tree.top_down().into_iter().rev() {
        let is_same_workflow = |child: &Cgroup| {
            uniform.contains(&child.id) && child.name.workflow == cgroup.name.workflow
        };
        if tree.children(cgroup).all(is_same_workflow) {
            for child in &cgroup.children {
                tops.remove(child);
            }
            uniform.insert(cgroup.id);
            tops.insert(cgroup.id);
        }
    }
    tops
}

fn read(cgroup: &Cgroup, mounts: &Mounts) -> Option<tenantry_model::Levels> {
    let dir = mounts.unified.dir(&cgroup.path);
    let memory = match &mounts.memory {
        Some(v1) => v1.dir(&cgroup.path).join("memory.usage_in_bytes"),
        None => dir.join("memory.current"),
    };
    let pressure = |file| {
        let text = fs::read_to_string(dir.join(file)).ok()?;
        let percent: f64 = text.strip_prefix("some avg10=")?.split(' ').next()?.parse().ok()?;
        Some((percent * 100.0).round() / 1e4)
    };
    cgroupfs::is_populated(&dir).then(|| tenantry_model::Levels {
        memory_bytes: fs::read_to_string(memory).ok().and_then(|bytes| bytes.trim().parse().ok()),
        cpu_pressure: pressure("cpu.pressure"),
        memory_pressure: pressure("memory.pressure"),
        io_pressure: pressure("io.pressure"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::tests::tree_of;

    #[test]
    fn no_cgroup_is_read_together_with_its_ancestor() {
        let tree = tree_of(
            "",
            &["/a.slice", "/a.slice/b.service", "/a.slice/b.service/inner", "/c", "/c/d"],
        );
        let mut paths: Vec<_> = tops(&tree)
            .into_iter()
            .map(|id| tree.get(id).unwrap().path.to_str().unwrap())
            .collect();
        paths.sort();
        assert_eq!(paths, ["/a.slice/b.service", "/c/d"]);
    }
}
