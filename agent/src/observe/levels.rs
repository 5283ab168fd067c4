//! Memory and pressure, from cgroup files.
//!
//! These files cover a cgroup's children too, so they are read at the top of each subtree that is
//! all one workflow. Those subtrees do not overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Bound;
use std::path::Path;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use tenantry_api::v1::Level;
use tenantry_model::Workflow;

use super::memory::Memory;
use crate::host::cgroupfs;
use crate::host::mounts::Mounts;
use crate::tree::{Cgroup, CgroupId, Tree};

/// Eight files a cgroup would be most of the agent's cost, so a large host is read round-robin.
/// While memory is being reclaimed, as many again are read for having been busy.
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
    pub fn refresh(
        &mut self,
        tree: &Tree,
        mounts: &Mounts,
        memory: &mut Memory,
        now: Instant,
    ) -> Vec<Level> {
        let mut stale = HashSet::default();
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
            memory.follow(self.tops.keys().filter_map(|id| tree.get(*id)), tree);
        }
        let later = self.tops.range((Bound::Excluded(self.last_read), Bound::Unbounded));
        let round_robin = later.chain(self.tops.range(..=self.last_read)).map(|(id, _)| *id);
        let round_robin = Vec::from_iter(round_robin.take(CGROUPS_PER_REFRESH));
        self.last_read = round_robin.last().copied().unwrap_or(0);
        let busiest = memory.begin(CGROUPS_PER_REFRESH, now);
        let due = BTreeSet::from_iter(round_robin.into_iter().chain(busiest));
        for cgroup in due.into_iter().filter_map(|id| tree.get(id)) {
            self.tops.insert(cgroup.id, read(cgroup, mounts, memory));
            stale.insert(&cgroup.name.workflow);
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
    let mut tops = HashSet::default();
    let mut uniform = HashSet::default();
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

/// None if it has no process. Its cache is still followed then, since that can stay for long.
fn read(cgroup: &Cgroup, mounts: &Mounts, memory: &mut Memory) -> Option<tenantry_model::Levels> {
    let dir = mounts.unified.dir(&cgroup.path);
    let of_memory = pressure(&dir, "memory.pressure");
    let sizes = memory.read(cgroup, of_memory.map(|(_, total_us)| total_us), mounts);
    let lately = |file| pressure(&dir, file).map(|(part, _)| part);
    cgroupfs::is_populated(&dir).then(|| tenantry_model::Levels {
        cpu_pressure: lately("cpu.pressure"),
        memory_pressure: of_memory.map(|(part, _)| part),
        io_pressure: lately("io.pressure"),
        ..sizes
    })
}

/// The part of the last ten seconds in which some task was stalled, and the microseconds in all.
fn pressure(dir: &Path, file: &str) -> Option<(f64, u64)> {
    let text = fs::read_to_string(dir.join(file)).ok()?;
    let (percent, rest) = text.lines().next()?.strip_prefix("some avg10=")?.split_once(' ')?;
    let part = (percent.parse::<f64>().ok()? * 100.0).round() / 1e4;
    Some((part, rest.split_once("total=")?.1.parse().ok()?))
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
