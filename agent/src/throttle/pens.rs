//! Finds or makes the v1 cgroups that throttle a workflow on a hybrid host.
//!
//! Workflows are defined by the v2 tree, and a v1 hierarchy need not look like it. Where it has a
//! cgroup at the same path, that one is used. Other processes are herded into a *pen*, a child of
//! the v1 cgroup that they are in, and go back when the limit ends.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tenantry_model::Workflow;

use super::knob::Dial;
use crate::host::cgroupfs::{self, Pid};
use crate::host::mounts::Hierarchy;
use crate::tree::{Cgroup, CgroupId, Tree};
use crate::undo::{Entry, Record, Turn};

/// For each v2 cgroup, the v1 dirs that its processes are in now.
pub type Whereabouts = HashMap<CgroupId, Result<BTreeSet<PathBuf>, String>>;

struct Pen {
    workflow: Workflow,
    entry: Entry,
}

/// The pens in one hierarchy, by dir.
#[derive(Default)]
pub struct Pens(BTreeMap<PathBuf, Pen>);

/// A v1 controller, and where it is mounted.
pub type V1<'a> = (&'static str, &'a Hierarchy);

impl Pens {
    /// Puts the processes of `cgroups` where they can be throttled, and lets all others out.
    pub fn herd(
        &mut self,
        v1: V1,
        cgroups: &[&Cgroup],
        tree: &Tree,
        journal: &Turn,
    ) -> Whereabouts {
        let mut strays = HashMap::new();
        for dir in self.0.keys() {
            strays.extend(cgroupfs::processes(dir).into_iter().map(|pid| (pid, dir.clone())));
        }
        let mut whereabouts = Whereabouts::new();
        for cgroup in cgroups {
            let dirs = self.gather(v1, cgroup, tree, &mut strays, journal);
            whereabouts.insert(cgroup.id, dirs.map_err(|error| format!("{error:#}")));
        }
        for (pid, pen) in strays {
            // One that was forked after its cgroup was listed is where it belongs.
            let home = cgroupfs::cgroup_of(pid, None).and_then(|path| tree.at(&path));
            let belongs = home
                .is_some_and(|home| whereabouts.contains_key(&home.id) && self.is_for(&pen, home));
            if let Some(origin) = pen.parent().filter(|_| !belongs) {
                cgroupfs::move_process(pid, origin).ok();
            }
        }
        whereabouts
    }

    /// Removes the pens that are not `in_use`. One that cannot be removed yet is tried again.
    pub fn close(&mut self, in_use: impl Fn(&Path) -> bool, journal: &Turn) {
        self.0.retain(|dir, pen| in_use(dir) || journal.undo(pen.entry).is_err());
    }

    fn is_for(&self, pen: &Path, cgroup: &Cgroup) -> bool {
        self.0.get(pen).is_some_and(|pen| pen.workflow == cgroup.name.workflow)
    }

    fn gather(
        &mut self,
        (controller, hierarchy): V1,
        cgroup: &Cgroup,
        tree: &Tree,
        strays: &mut HashMap<Pid, PathBuf>,
        journal: &Turn,
    ) -> anyhow::Result<BTreeSet<PathBuf>> {
        let pids = cgroupfs::processes(&tree.dir(cgroup));
        // A quota on a twin with children would catch theirs too.
        let twin = Some(hierarchy.dir(&cgroup.path))
            .filter(|_| !pids.is_empty() && cgroup.children.is_empty());
        let in_twin: HashSet<_> = twin.iter().flat_map(|twin| cgroupfs::processes(twin)).collect();

        let mut dirs = BTreeSet::new();
        for pid in pids {
            let dir = match strays.remove(&pid) {
                Some(pen) if self.is_for(&pen, cgroup) => pen,
                _ if in_twin.contains(&pid) => hierarchy.dir(&cgroup.path),
                _ => {
                    let Some(path) = cgroupfs::cgroup_of(pid, Some(controller)) else { continue };
                    let mut origin = hierarchy.dir(&path);
                    if self.0.contains_key(&origin) {
                        origin.pop();
                    }
                    let pen = self.pen(&origin, &cgroup.name.workflow, journal)?;
                    cgroupfs::unless_gone(cgroupfs::move_process(pid, &pen))?;
                    pen
                }
            };
            dirs.insert(dir);
        }
        Ok(dirs)
    }

    fn pen(
        &mut self,
        origin: &Path,
        workflow: &Workflow,
        journal: &Turn,
    ) -> anyhow::Result<PathBuf> {
        let fits = |(dir, pen): &(&PathBuf, &Pen)| {
            dir.parent() == Some(origin) && pen.workflow == *workflow && dir.exists()
        };
        if let Some((dir, _)) = self.0.iter().find(fits) {
            return Ok(dir.clone());
        }
        let dir = origin.join(format!("tenantry-pen-{:012x}", fastrand::u64(..1 << 48)));
        let entry = journal.record(None, &Record::Pen { dir: dir.clone().into() })?;
        let made = fs::create_dir(&dir)
            .with_context(|| format!("cannot make {dir:?}"))
            .and_then(|()| inherit_disk_limits(origin, &dir));
        if let Err(error) = made {
            journal.undo(entry)?;
            return Err(error);
        }
        self.0.insert(dir.clone(), Pen { workflow: workflow.clone(), entry });
        Ok(dir)
    }
}

/// v1 disk limits do not cover children, so a pen without these would be a way out of them.
fn inherit_disk_limits(origin: &Path, pen: &Path) -> anyhow::Result<()> {
    for file in [Dial::ReadBytes, Dial::WriteBytes, Dial::Reads, Dial::Writes].map(Dial::v1_file) {
        cgroupfs::read(&origin.join(file))?
            .lines()
            .try_for_each(|line| cgroupfs::write(&pen.join(file), line))?;
    }
    Ok(())
}
