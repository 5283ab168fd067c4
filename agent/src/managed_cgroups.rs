//! The cgroups that Tenantry makes itself, for `run`, `attach --move`, `up` and node managers.
//!
//! A path spells its workflow, as in `tenantry.workflows/etl.workflow/nightly.workflow`, so a
//! restarted agent needs no record of it. Processes live one level further down, in a leaf that
//! remembers where they came from: cgroup v2 allows no processes beside throttled children.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;
use tenantry_model::Workflow;

use crate::host::cgroupfs::{self, Pid};
use crate::host::mounts::{Hierarchy, Mounts};
use crate::host::systemd::{self, DelegatedScope};

const WORKFLOWS_DIR: &str = "tenantry.workflows";
const SUFFIX: &str = ".workflow";
const ORIGIN: &str = "trusted.tenantry.origin";

/// The workflow whose managed cgroup is at `path` below the scope. Only root can make a cgroup at
/// the top of the scope, so the rest of the path can be trusted.
pub fn workflow_at(path: &Path) -> Option<Workflow> {
    let path =
        path.to_str().filter(|path| path.starts_with("tenantry") && path.ends_with(SUFFIX))?;
    let parts = path.split('/').skip_while(|part| !part.ends_with(SUFFIX));
    let parts: Option<Vec<_>> = parts.map(|part| part.strip_suffix(SUFFIX)).collect();
    Workflow::chosen(&parts?.join("/")).ok()
}

/// Where a process is to be moved.
pub struct Destination {
    workflow: Workflow,
    /// The cgroup below which the workflow's is made.
    top: PathBuf,
    delegated: Option<DelegatedScope>,
}

impl Destination {
    /// For an agent that watches the whole host, this waits for systemd.
    pub fn prepare(scope: &Path, workflow: Workflow) -> anyhow::Result<Self> {
        let needs_scope = scope == Path::new("/") && systemd::is_running();
        let delegated = needs_scope.then(|| DelegatedScope::start("run")).transpose()?;
        let top = delegated
            .as_ref()
            .map_or_else(|| scope.join(WORKFLOWS_DIR), |scope| scope.path.clone());
        Ok(Self { workflow, top, delegated })
    }
}

/// Moves a process from `origin` into its workflow's cgroup, and returns the new path.
pub fn adopt(
    tree: &Hierarchy,
    Destination { workflow, top, delegated }: Destination,
    pid: Pid,
    origin: PathBuf,
) -> anyhow::Result<PathBuf> {
    // One that comes from another managed cgroup still belongs where it was before that.
    let origin = origin_of(&tree.dir(&origin)).unwrap_or(origin);
    let mut leaf = top.clone();
    leaf.extend(workflow.parts().map(|part| format!("{part}{SUFFIX}")));
    leaf.push(format!("from-{}", tree.dir(&origin).metadata().map_or(0, |dir| dir.ino())));
    create_and_enter(tree, &leaf, &origin, pid)?;
    drop(delegated);
    measure_memory(tree, &top, &leaf);
    Ok(leaf)
}

fn create_and_enter(tree: &Hierarchy, leaf: &Path, origin: &Path, pid: Pid) -> anyhow::Result<()> {
    let dir = tree.dir(leaf);
    let note_origin = |()| {
        match setxattr(&dir, ORIGIN, origin.as_os_str().as_bytes(), XattrFlags::empty()) {
            // It takes CAP_SYS_ADMIN, which the units lack. Only `up` sends others' processes back.
            Err(Errno::PERM) => Ok(()),
            noted => Ok(noted?),
        }
    };
    fs::create_dir_all(&dir)
        .and_then(note_origin)
        .with_context(|| format!("cannot make the cgroup {}", dir.display()))?;
    cgroupfs::move_process(pid, &dir)
}

fn origin_of(dir: &Path) -> Option<PathBuf> {
    let mut value = [0; 4096];
    let length = getxattr(dir, ORIGIN, &mut value[..]).ok()?;
    Some(std::ffi::OsStr::from_bytes(&value[..length]).into())
}

/// Passes the memory controller from `top` down to `leaf`, if `top` was given it.
fn measure_memory(tree: &Hierarchy, top: &Path, leaf: &Path) {
    let above: Vec<_> = leaf.ancestors().skip(1).take_while(|path| path.starts_with(top)).collect();
    for dir in above.into_iter().rev().map(|path| tree.dir(path)) {
        if cgroupfs::lists(&dir.join("cgroup.controllers"), "memory") {
            cgroupfs::write(&dir.join("cgroup.subtree_control"), "+memory").ok();
        }
    }
}

/// Removes the empty managed cgroups in `scope`. The kernel refuses for the others.
pub fn prune(tree: &Hierarchy, scope: &Path) {
    for dir in bottom_up(&tree.dir(&scope.join(WORKFLOWS_DIR))) {
        fs::remove_dir(dir).ok();
    }
}

fn bottom_up(top: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![top.to_owned()];
    let mut next = 0;
    while let Some(dir) = dirs.get(next).cloned() {
        dirs.extend(cgroupfs::children(&dir).map(|entry| entry.path()));
        next += 1;
    }
    dirs.reverse();
    dirs
}

/// The cgroups that one `tenantry up` watches, or in which a node manager makes its containers.
pub struct Subtree {
    tree: Hierarchy,
    path: PathBuf,
    /// What is ours to remove afterwards.
    made: PathBuf,
    /// Whether `made` is the cgroup of a scope unit.
    is_unit: bool,
}

impl Subtree {
    /// Makes a subtree, and moves this process into it.
    pub fn make(purpose: &str, name: &str) -> anyhow::Result<Self> {
        let (tree, myself) = (Mounts::find()?.unified, std::process::id());
        let origin = cgroupfs::cgroup_of(myself, None).context("cannot read /proc/self/cgroup")?;
        let delegated =
            systemd::is_running().then(|| DelegatedScope::start(purpose)).transpose()?;
        let path = delegated.as_ref().map_or_else(
            || format!("/tenantry-{purpose}-{name}").into(),
            |scope| scope.path.clone(),
        );
        let leaf = path.join("tenantry");
        create_and_enter(&tree, &leaf, &origin, myself)?;
        let is_unit = delegated.is_some();
        drop(delegated);
        measure_memory(&tree, &path, &leaf);
        Ok(Self { tree, made: path.clone(), path, is_unit })
    }

    /// Uses a cgroup that exists.
    pub fn use_existing(scope: &Path) -> anyhow::Result<Self> {
        let tree = Mounts::find()?.unified;
        let path = tree.resolve(scope)?;
        Ok(Self { tree, made: path.join(WORKFLOWS_DIR), path, is_unit: false })
    }

    /// Its path from the root of the v2 tree.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its folder.
    pub fn dir(&self) -> PathBuf {
        self.tree.dir(&self.path)
    }

    /// Sends every process that was moved in back where it came from, and removes what was made.
    pub fn remove(self) -> anyhow::Result<()> {
        let mut dirs = bottom_up(&self.tree.dir(&self.made));
        // systemd ends a scope when `cgroup.events` says that it is empty. The kernel sends that
        // event late, and not at all if the cgroup is gone by then.
        dirs.pop_if(|_| self.is_unit);
        for dir in dirs {
            let origin = origin_of(&dir)
                .map(|origin| self.tree.dir(&origin))
                .filter(|origin| origin.is_dir());
            let moved_back = origin.is_some_and(|origin| cgroupfs::evacuate(&dir, &origin).is_ok());
            if !moved_back {
                cgroupfs::evacuate(&dir, self.tree.root())?;
            }
        }
        Ok(())
    }
}
