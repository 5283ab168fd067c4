//! The watched cgroups, each with its name.
//!
//! A removed cgroup is remembered for a while, since its sockets and dirty pages outlive it.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use tenantry_kubernetes::Objects;
use tenantry_probes::{CgroupEvent, Task};

use crate::host::cgroupfs::{self, Pid};
use crate::host::mounts::Hierarchy;
use crate::naming::containers::Container;
use crate::naming::{Name, Namer};

/// Cgroups beyond these are left out, and count as `other`. Any user with a subtree can make them.
const MAX_LIVE: usize = 32_768;
const MAX_DEPTH: usize = 24;
const MAX_PATH_BYTES: usize = 1024;
/// How often those that were left out get another chance.
const RESCAN_EVERY: Duration = Duration::from_secs(10);

const MAX_REMOVED: usize = 8192;
/// From the last time that it was charged.
const REMEMBER_FOR: Duration = Duration::from_secs(600);
/// How long a container's runtime has to come up with a name.
const ASK_AGAIN_FOR: Duration = Duration::from_secs(30);

/// The inode number of a cgroup's directory, which the kernel never gives out again.
pub type CgroupId = u64;

#[derive(Debug)]
pub struct Cgroup {
    pub id: CgroupId,
    pub path: PathBuf,
    pub name: Name,
    /// Only those that still exist.
    pub children: BTreeSet<CgroupId>,
    pub is_live: bool,
    /// Whether any process is in it or below it.
    pub is_populated: bool,
    pub parent: Option<CgroupId>,
    /// Whether any of its children were left out.
    pub is_truncated: bool,
    found_at: Instant,
    /// Since it was removed, or last found to be still in use.
    was_charged: bool,
}

/// What has happened since the throttles last looked.
#[derive(Default)]
pub struct Changes {
    /// Cgroups that were made or removed, or whose children were left out.
    pub reshaped: HashSet<CgroupId>,
    /// Cgroups that processes have entered, or that have become empty.
    pub entered: HashSet<CgroupId>,
    /// Processes that have changed cgroups, in any hierarchy.
    pub moved: HashSet<Pid>,
    /// Cgroups that have used anything. A removed one counts as its parent.
    pub used: HashSet<CgroupId>,
    /// Cgroups that have waited for a CPU for far longer than they ran.
    pub starved: HashSet<CgroupId>,
    /// Whether anything else may have changed too: events were lost, or cgroups renamed.
    pub is_incomplete: bool,
}

pub struct Tree {
    hierarchy: Hierarchy,
    namer: Namer,
    root: CgroupId,
    cgroups: HashMap<CgroupId, Cgroup>,
    removed: VecDeque<(Instant, CgroupId)>,
    version: u64,
    renames: u64,
    changes: Changes,
    rescan_at: Option<Instant>,
}

impl Tree {
    /// A tree that knows only its root so far.
    pub fn new(
        hierarchy: Hierarchy,
        scope: PathBuf,
        namer: Namer,
        now: Instant,
    ) -> anyhow::Result<Self> {
        let dir = hierarchy.dir(&scope);
        let root = dir.metadata().with_context(|| format!("cannot open {}", dir.display()))?.ino();
        let mut tree = Self {
            hierarchy,
            namer,
            root,
            cgroups: HashMap::default(),
            removed: VecDeque::new(),
            version: 0,
            renames: 0,
            changes: Changes::default(),
            rescan_at: None,
        };
        tree.add(root, None, scope, now);
        Ok(tree)
    }

    pub fn root(&self) -> &Cgroup {
        &self.cgroups[&self.root]
    }

    pub fn get(&self, id: CgroupId) -> Option<&Cgroup> {
        self.cgroups.get(&id)
    }

    /// The name to charge for what a cgroup has just used.
    pub fn charge(&mut self, id: CgroupId) -> Option<&Name> {
        let living = self.ancestry(id).find(|cgroup| cgroup.is_live).map(|cgroup| cgroup.id);
        self.note(|changes| changes.used.extend(living));
        let cgroup = self.cgroups.get_mut(&id)?;
        cgroup.was_charged = !cgroup.is_live;
        Some(&cgroup.name)
    }

    pub fn note_starved(&mut self, id: CgroupId) {
        self.note(|changes| _ = changes.starved.insert(id));
    }

    /// A cgroup and those above it, innermost first.
    pub fn ancestry(&self, id: CgroupId) -> impl Iterator<Item = &Cgroup> {
        std::iter::successors(self.get(id), |cgroup| self.get(cgroup.parent?))
    }

    pub fn children<'a>(&'a self, of: &'a Cgroup) -> impl Iterator<Item = &'a Cgroup> {
        of.children.iter().filter_map(|id| self.get(*id))
    }

    /// Every cgroup, removed or not, in no order.
    pub fn all(&self) -> impl Iterator<Item = &Cgroup> {
        self.cgroups.values()
    }

    /// The cgroups that exist, each after its parent.
    pub fn top_down(&self) -> Vec<&Cgroup> {
        let mut order = vec![self.root()];
        let mut next = 0;
        while let Some(&cgroup) = order.get(next) {
            order.extend(self.children(cgroup));
            next += 1;
        }
        order
    }

    pub fn dir(&self, cgroup: &Cgroup) -> PathBuf {
        self.hierarchy.dir(&cgroup.path)
    }

    /// The cgroup that is at `path` now.
    pub fn at(&self, path: &Path) -> Option<&Cgroup> {
        self.get(self.hierarchy.dir(path).metadata().ok()?.ino())
    }

    /// Changes whenever a cgroup or a name does.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Changes whenever a name does, or a setting that names depend on.
    pub fn renames(&self) -> u64 {
        self.renames
    }

    pub fn take_changes(&mut self) -> Changes {
        mem::take(&mut self.changes)
    }

    /// Nobody takes the changes of a tree that is only watched, so they have a bound.
    fn note(&mut self, change: impl FnOnce(&mut Changes)) {
        change(&mut self.changes);
        let Changes { reshaped, entered, moved, used, starved, .. } = &self.changes;
        if reshaped.len() + entered.len() + moved.len() + used.len() + starved.len() > MAX_LIVE {
            self.changes = Changes { is_incomplete: true, ..Changes::default() };
        }
    }

    fn note_reshaped(&mut self, id: CgroupId) {
        self.version += 1;
        self.note(|changes| _ = changes.reshaped.insert(id));
    }

    fn set_populated(&mut self, id: CgroupId, is_populated: bool) {
        let cgroup = self.cgroups.get_mut(&id);
        if cgroup.is_some_and(|cgroup| {
            mem::replace(&mut cgroup.is_populated, is_populated) != is_populated
        }) {
            self.note(|changes| _ = changes.entered.insert(id));
        }
    }

    pub fn namer(&self) -> &Namer {
        &self.namer
    }

    pub fn apply(&mut self, event: CgroupEvent, now: Instant) {
        match event {
            CgroupEvent::Created { id, parent, name } => {
                if let Some(path) = self.get(parent).map(|parent| parent.path.join(name)) {
                    self.add(id, Some(parent), path, now);
                }
            }
            CgroupEvent::Removed(id) => self.remove(id, now),
            CgroupEvent::Populated(id, is_populated) => self.set_populated(id, is_populated),
            CgroupEvent::Entered { id, process } => self.note(|changes| {
                changes.entered.insert(id);
                changes.moved.insert(process);
            }),
            CgroupEvent::Lost => {
                self.changes.is_incomplete = true;
                self.rescan(now);
            }
        }
    }

    /// Brings the tree in line with the file system.
    pub fn rescan(&mut self, now: Instant) {
        let mut unseen: BTreeSet<_> =
            self.all().filter(|cgroup| cgroup.is_live).map(|cgroup| cgroup.id).collect();
        if self.rescan_at.take().is_some() {
            self.cgroups.values_mut().for_each(|cgroup| cgroup.is_truncated = false);
            self.version += 1;
            self.changes.is_incomplete = true;
        }
        let mut pending = vec![self.root];
        while let Some(parent) = pending.pop() {
            unseen.remove(&parent);
            let Some(path) = self.get(parent).map(|cgroup| cgroup.path.clone()) else { continue };
            let dir = self.hierarchy.dir(&path);
            // The root of the hierarchy has no file that says so.
            self.set_populated(
                parent,
                dir == self.hierarchy.root() || cgroupfs::is_populated(&dir),
            );
            for entry in cgroupfs::children(&dir) {
                self.add(entry.ino(), Some(parent), path.join(entry.file_name()), now);
                pending.push(entry.ino());
            }
        }
        unseen.into_iter().for_each(|id| self.remove(id, now));
    }

    /// Changes how cgroups are named, and names them all again.
    pub fn rename<T>(&mut self, change: impl FnOnce(&mut Namer) -> T) -> T {
        let outcome = change(&mut self.namer);
        self.renames += 1;
        self.name_again(|_| true);
        outcome
    }

    /// Takes what the API server says of this node's pods. One that it has forgotten keeps its name.
    pub fn set_pods(&mut self, objects: Arc<Objects>) {
        self.namer.runtimes.objects = objects.clone();
        self.name_again(|cgroup| match cgroup.name.container.as_ref().map(|it| &it.container) {
            Some(Container::Pod(uid)) => objects.pods.contains_key(uid.as_str()),
            _ => cgroup.name.provisional,
        });
    }

    /// Takes a list of root's processes, some of which make their cgroups protected.
    pub fn protect_critical(&mut self, of_root: &[Task], now: Instant) {
        let placed = of_root
            .iter()
            .filter_map(|task| Some((&*task.name, &*self.cgroups.get(&task.cgroup)?.path)));
        if self.namer.critical.update(placed, now) {
            self.name_again(|_| true);
        }
    }

    /// Forgets what is long gone, and asks again for names that were not known.
    pub fn maintain(&mut self, now: Instant) {
        while self.removed.front().is_some_and(|(when, _)| *when + REMEMBER_FOR < now) {
            self.forget_oldest(now);
        }
        if self.rescan_at.is_some_and(|due| due <= now) {
            self.rescan(now);
        }
        self.name_again(|cgroup| cgroup.name.provisional && now < cgroup.found_at + ASK_AGAIN_FOR);
    }

    fn name_again(&mut self, due: impl Fn(&Cgroup) -> bool) {
        for cgroup in self.cgroups.values_mut().filter(|cgroup| cgroup.is_live && due(cgroup)) {
            let name = self.namer.name(&cgroup.path);
            if name != cgroup.name {
                cgroup.name = name;
                self.renames += 1;
                self.version += 1;
                // The limits on its old name are affected too.
                self.changes.is_incomplete = true;
            }
        }
    }

    fn add(&mut self, id: CgroupId, parent: Option<CgroupId>, path: PathBuf, now: Instant) {
        if self.cgroups.contains_key(&id) {
            return;
        }
        let fits = self.cgroups.len() - self.removed.len() < MAX_LIVE
            && path.as_os_str().len() <= MAX_PATH_BYTES
            && path.iter().skip(1).count() <= MAX_DEPTH;
        if let Some(parent) = parent.and_then(|parent| self.cgroups.get_mut(&parent)) {
            if !fits {
                parent.is_truncated = true;
                let parent = parent.id;
                self.rescan_at.get_or_insert(now + RESCAN_EVERY);
                return self.note_reshaped(parent);
            }
            parent.children.insert(id);
        }
        let name = self.namer.name(&path);
        let cgroup = Cgroup {
            id,
            path,
            name,
            children: BTreeSet::new(),
            is_live: true,
            is_populated: false,
            parent,
            is_truncated: false,
            found_at: now,
            was_charged: false,
        };
        self.cgroups.insert(id, cgroup);
        self.note_reshaped(id);
    }

    fn remove(&mut self, id: CgroupId, now: Instant) {
        let Some(cgroup) = self.cgroups.get_mut(&id).filter(|cgroup| cgroup.is_live) else {
            return;
        };
        // The root stays, so that there is always a tree.
        let Some(parent) = cgroup.parent else { return };
        (cgroup.is_live, cgroup.is_populated) = (false, false);
        if let Some(parent) = self.cgroups.get_mut(&parent) {
            parent.children.remove(&id);
        }
        self.removed.push_back((now, id));
        self.note_reshaped(id);
        // The removed one may be forgotten before anybody looks.
        self.note_reshaped(parent);
        while self.removed.len() > MAX_REMOVED {
            self.forget_oldest(now);
        }
    }

    /// One that is still in use goes to the back of the queue instead.
    fn forget_oldest(&mut self, now: Instant) {
        let Some((_, id)) = self.removed.pop_front() else { return };
        if self.cgroups.get_mut(&id).is_some_and(|cgroup| mem::take(&mut cgroup.was_charged)) {
            self.removed.push_back((now, id));
        } else {
            self.cgroups.remove(&id);
            self.version += 1;
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::naming::tests::namer;

    /// A tree of these paths, parents first, which exists only in memory.
    pub fn tree_of(config: &str, paths: &[&str]) -> Tree {
        let now = Instant::now();
        let mut tree =
            Tree::new(Hierarchy::at("/".into()), "/".into(), namer(config), now).unwrap();
        for (id, path) in (1 << 40..).zip(paths.iter().map(Path::new)) {
            let parent = tree.all().find(|cgroup| Some(&*cgroup.path) == path.parent()).unwrap().id;
            tree.apply(
                CgroupEvent::Created { id, parent, name: path.file_name().unwrap().into() },
                now,
            );
        }
        tree
    }

    #[test]
    fn removed_cgroups_keep_their_names_for_a_while_and_in_bounded_number() {
        let (mut tree, now) = (tree_of("", &[]), Instant::now());
        let parent = tree.root().id;
        let ids = 1 << 40..(1 << 40) + 3 * MAX_REMOVED as u64;
        for id in ids.clone() {
            tree.apply(CgroupEvent::Created { id, parent, name: "job".into() }, now);
            tree.apply(CgroupEvent::Removed(id), now);
        }
        assert_eq!((tree.all().count(), tree.top_down().len()), (1 + MAX_REMOVED, 1));
        assert_eq!(tree.get(ids.end - 1).unwrap().name.workflow.as_str(), "job");
        tree.charge(ids.end - 1);
        tree.maintain(now + 2 * REMEMBER_FOR);
        assert_eq!(tree.all().count(), 2, "one whose socket is still in use stays");
        tree.maintain(now + 4 * REMEMBER_FOR);
        assert_eq!(tree.all().count(), 1);
    }
}
