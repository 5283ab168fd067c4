//! Putting a cgroup, a unit or a process into a workflow.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use procfs::process::{FDTarget, Process};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tenantry_api::v1::attach_request::Target;
use tenantry_api::v1::{AttachReply, AttachRequest};
use tenantry_model::Workflow;
use tenantry_probes::NetworkProbe;

use crate::host::cgroupfs::{self, Pid};
use crate::host::mounts::Hierarchy;
use crate::host::systemd::full_unit_name;
use crate::managed_cgroups::{self, Destination};
use crate::naming::attachments::{AttachTarget, Attachments};
use crate::naming::critical::critical_name;
use crate::observe::Observer;
use crate::tree::{CgroupId, Tree};

const MAX_GENERATIONS: usize = 1024;
const MAX_PASSES: usize = 16;

/// Does the part of each attachment that waits for systemd or for a disk.
pub struct Attacher {
    pub unified: Hierarchy,
    pub scope: PathBuf,
    pub attachments: Attachments,
}

/// The part that is left for the engine.
pub enum Attachment {
    /// All the names, as they were saved after a change to this target's.
    Names(Attachments, AttachTarget),
    ProcessTree(Pid, Destination),
    Process(Pid, Destination),
}

impl Attacher {
    pub fn prepare(&mut self, request: AttachRequest) -> anyhow::Result<Attachment> {
        let workflow = request.workflow.as_deref().map(Workflow::chosen).transpose()?;
        let destination =
            || Destination::prepare(&self.scope, workflow.clone().context("name a workflow")?);
        let target = match request.target.context("name a cgroup, a unit or a process")? {
            Target::Cgroup(typed) => self.cgroup(typed.as_ref(), workflow.is_none())?,
            Target::Unit(typed) => unit(&typed)?,
            Target::Pid(pid) => return Ok(Attachment::ProcessTree(pid, destination()?)),
            Target::Caller(pid) => return Ok(Attachment::Process(pid, destination()?)),
        };
        self.attachments.set(&target, workflow)?;
        Ok(Attachment::Names(self.attachments.clone(), target))
    }

    fn cgroup(&self, typed: &Path, is_removal: bool) -> anyhow::Result<AttachTarget> {
        let path = match self.unified.resolve(typed) {
            // The name of a cgroup that is gone can still be taken away.
            Err(_) if is_removal => self.unified.path_of(typed),
            resolved => resolved?,
        };
        let scope = &self.scope;
        ensure!(
            is_removal || path.starts_with(scope),
            "this agent watches only {scope:?}; `tenantry up --scope /` or `tenantry agent` watch the whole host"
        );
        Ok(AttachTarget::Cgroup(path))
    }
}

fn unit(typed: &str) -> anyhow::Result<AttachTarget> {
    let unit = full_unit_name(typed);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || r":-_.\@".contains(c);
    ensure!(
        !typed.is_empty() && unit.len() < 256 && unit.chars().all(is_plain),
        "{typed:?} is not the name of a systemd unit"
    );
    Ok(AttachTarget::Unit(unit))
}

pub fn attach(observer: &mut Observer, attachment: Attachment) -> anyhow::Result<AttachReply> {
    let path = match attachment {
        Attachment::Names(attachments, target) => {
            // What was used so far belongs to the old name.
            observer.collect(Instant::now());
            observer.tree.rename(|namer| namer.attachments = attachments);
            path_of(target, &observer.tree)
        }
        Attachment::ProcessTree(pid, to) => process_tree(observer, pid, to)?,
        Attachment::Process(pid, to) => processes(observer, pid, to, |_, _| Vec::new())?,
    };
    Ok(AttachReply { cgroup: path.to_string_lossy().into() })
}

/// A unit that is not running has no cgroup yet, so its path is empty.
fn path_of(target: AttachTarget, tree: &Tree) -> PathBuf {
    match target {
        AttachTarget::Cgroup(path) => path,
        AttachTarget::Unit(unit) => {
            let running = tree
                .top_down()
                .into_iter()
                .find(|cgroup| tree.namer().unit_at(&cgroup.path) == Some(&unit));
            running.map(|cgroup| cgroup.path.clone()).unwrap_or_default()
        }
    }
}

/// Whether a process is init, one of Tenantry's own, or part of protected work.
fn is_critical(observer: &Observer, pid: Pid) -> bool {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    let is_roots =
        Process::new(pid.cast_signed()).and_then(|process| process.uid()).is_ok_and(|uid| uid == 0);
    pid == 1
        || pid == std::process::id()
        || ["tenantry", "tenantry-guard", "tenantry-keeper"].contains(&name.trim())
        || cgroupfs::cgroup_of(pid, None).is_some_and(|path| {
            observer.tree.namer().is_critical(&path)
                || (is_roots && critical_name(name.trim(), &path).is_some())
        })
}

/// Moves a process, and those of its descendants that are in the same cgroup.
fn process_tree(observer: &mut Observer, pid: Pid, to: Destination) -> anyhow::Result<PathBuf> {
    observer.find_critical_cgroups(Instant::now());
    ensure!(!is_critical(observer, pid), "process {pid} is protected, and cannot be moved");
    processes(observer, pid, to, |observer, origin| {
        let parent_of = |pid: &Pid| {
            Some(Process::new(pid.cast_signed()).ok()?.stat().ok()?.ppid.cast_unsigned())
        };
        let is_descendant = |other: &Pid| {
            let ancestors = std::iter::successors(Some(*other), parent_of).take(MAX_GENERATIONS);
            let mut line = ancestors.take_while(|one| !is_critical(observer, *one));
            *other != pid && line.any(|one| one == pid)
        };
        cgroupfs::processes(origin).into_iter().filter(is_descendant).collect()
    })
}

/// Moves a process, and then those that `followers` finds in the dir that it came from.
fn processes(
    observer: &mut Observer,
    pid: Pid,
    to: Destination,
    followers: impl Fn(&Observer, &Path) -> Vec<Pid>,
) -> anyhow::Result<PathBuf> {
    let origin =
        cgroupfs::cgroup_of(pid, None).with_context(|| format!("there is no process {pid}"))?;
    let (unified, scope) = (&observer.mounts.unified, &observer.tree.root().path);
    let (origin_dir, was_watched) = (unified.dir(&origin), origin.starts_with(scope));
    let leaf = managed_cgroups::adopt(unified, to, pid, origin)?;

    let mut moved = vec![pid];
    // One that has yet to be moved may fork meanwhile.
    for _ in 0..MAX_PASSES {
        let found: Vec<_> = followers(observer, &origin_dir)
            .into_iter()
            .filter(|one| !moved.contains(one))
            .collect();
        if found.is_empty() {
            break;
        }
        for follower in found {
            cgroupfs::unless_gone(cgroupfs::move_process(follower, &unified.dir(&leaf)))?;
            moved.push(follower);
        }
    }

    observer.follow_cgroups(Instant::now());
    if let (Ok(probe), Some(cgroup), true) =
        (&mut observer.probes.network, observer.tree.at(&leaf), was_watched)
    {
        for pid in moved {
            tag_sockets(probe, pid, cgroup.id).unwrap_or_else(|error| {
                tracing::warn!("process {pid}'s open sockets stay in the old cgroup: {error:#}")
            });
        }
    }
    Ok(leaf)
}

/// The kernel gives a socket the v1 network classes of whoever takes a copy of its descriptor, and
/// firewalls match on those.
pub fn can_borrow_sockets(pid: Pid) -> bool {
    ["net_cls", "net_prio"].into_iter().all(|controller| {
        let of = |pid| cgroupfs::cgroup_of(pid, Some(controller));
        of(pid) == of(std::process::id())
    })
}

/// A socket stays in the cgroup in which it was made, so those that are open need a tag.
pub fn tag_sockets(probe: &mut NetworkProbe, pid: Pid, cgroup: CgroupId) -> anyhow::Result<()> {
    ensure!(can_borrow_sockets(pid), "tagging would change their net_cls or net_prio class");
    let pid = rustix::process::Pid::from_raw(pid.try_into()?).context("there is no process 0")?;
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    for file in Process::new(pid.as_raw_pid())?.fd()?.flatten() {
        // It may have been closed since it was listed.
        if let FDTarget::Socket(_) = file.target
            && let Ok(socket) = pidfd_getfd(&process, file.fd, PidfdGetfdFlags::empty())
        {
            probe.tag(socket.as_fd(), cgroup)?;
        }
    }
    Ok(())
}
