//! Charges the sockets that systemd hands to a service to that service.
//!
//! A socket keeps the cgroup that it was made in, and an accepted one its listener's. With socket
//! activation that is the `.socket` unit's or the manager's. When either has traffic, the services
//! are searched for sockets that they share with their manager. Those are tagged, and connections
//! inherit the tag from then on.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use procfs::process::{FDTarget, Process};
use rustix::net::{AddressFamily, sockopt};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::attach::{can_borrow_sockets, tag_sockets};
use crate::host::cgroupfs::{self, Pid};
use crate::observe::Observer;
use crate::tree::{Cgroup, CgroupId};

/// A service that stays is searched half as often each time, between these.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(64);
/// Handed-over sockets have the lowest descriptors, in one of the oldest processes.
const MAX_DESCRIPTORS: usize = 64;
const MAX_PROCESSES: usize = 8;
/// Each search takes a millisecond or less.
const MAX_SEARCHES_AT_ONCE: usize = 128;
/// Later rounds catch the connections that were still in the listener's backlog.
const MAX_TAGGINGS: u32 = 3;

#[derive(Default)]
pub struct SocketActivation {
    /// When each service may be searched again, and the pause before that.
    searched: HashMap<CgroupId, (Instant, Duration)>,
    /// How often each has had its sockets tagged, which takes system calls for every one.
    taggings: HashMap<CgroupId, u32>,
}

impl SocketActivation {
    /// Call it after each reading of the probes.
    pub fn follow(&mut self, observer: &mut Observer, now: Instant) {
        let (tree, Ok(probe)) = (&observer.tree, &mut observer.probes.network) else { return };
        let live = |id: &CgroupId| tree.get(*id).filter(|cgroup| cgroup.is_live);
        // After a restart, a listener still has the tag of its service's removed cgroup.
        let is_manager_or_removed = |id| live(id).is_none_or(|cgroup| is_unit(cgroup, MANAGERS));
        if !probe.take_active_cgroups().iter().any(is_manager_or_removed) {
            return;
        }
        self.searched.retain(|id, _| live(id).is_some());
        self.taggings.retain(|id, _| live(id).is_some());
        let is_due = |service: &&Cgroup| {
            self.searched.get(&service.id).is_none_or(|(due, _)| *due <= now)
                && self.taggings.get(&service.id) < Some(&MAX_TAGGINGS)
        };
        let services = tree.all().filter(|cgroup| cgroup.is_live && is_unit(cgroup, &[".service"]));
        let due: Vec<_> = services.filter(is_due).take(MAX_SEARCHES_AT_ONCE).collect();

        let mut managers = HashMap::default();
        for service in due {
            let backoff = self.searched.get(&service.id).map(|(_, backoff)| 2 * *backoff);
            let backoff = backoff.unwrap_or(FIRST_BACKOFF).min(MAX_BACKOFF);
            self.searched.insert(service.id, (now + backoff, backoff));

            let processes = cgroupfs::processes(&tree.dir(service));
            let mut oldest = processes.iter().take(MAX_PROCESSES);
            if oldest.any(|pid| is_activated(*pid, &processes, &mut managers) == Some(true)) {
                *self.taggings.entry(service.id).or_default() += 1;
                // This fails for a process that has just ended.
                processes.iter().for_each(|pid| _ = tag_sockets(probe, *pid, service.id));
            }
        }
    }
}

/// The cgroups in which systemd makes sockets.
const MANAGERS: &[&str] = &[".socket", "init.scope"];

fn is_unit(cgroup: &Cgroup, suffixes: &[&str]) -> bool {
    let path = cgroup.path.as_os_str().as_encoded_bytes();
    suffixes.iter().any(|suffix| path.ends_with(suffix.as_bytes()))
}

/// Whether a process shares an IP socket with a parent outside its service. `managers` remembers
/// the sockets of such parents.
fn is_activated(
    pid: Pid,
    service: &[Pid],
    managers: &mut HashMap<i32, HashSet<u64>>,
) -> Option<bool> {
    can_borrow_sockets(pid).then_some(())?;
    let pid = rustix::process::Pid::from_raw(pid.try_into().ok()?)?;
    let parent = Process::new(pid.as_raw_pid()).ok()?.stat().ok()?.ppid;
    if service.contains(&parent.cast_unsigned()) {
        return Some(false);
    }
    let of_parent = managers
        .entry(parent)
        .or_insert_with(|| sockets_of(parent, usize::MAX).map(|(_, inode)| inode).collect());
    let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    let is_ip = |descriptor| {
        let socket = pidfd_getfd(&process, descriptor, PidfdGetfdFlags::empty());
        matches!(
            socket.and_then(sockopt::socket_domain),
            Ok(AddressFamily::INET | AddressFamily::INET6)
        )
    };
    let mut sockets = sockets_of(pid.as_raw_pid(), MAX_DESCRIPTORS);
    Some(sockets.any(|(descriptor, inode)| of_parent.contains(&inode) && is_ip(descriptor)))
}

/// The descriptor and inode of each socket among a process's first files.
fn sockets_of(pid: i32, files: usize) -> impl Iterator<Item = (i32, u64)> {
    let all = Process::new(pid).and_then(|process| process.fd()).into_iter().flatten();
    all.take(files).flatten().filter_map(|file| match file.target {
        FDTarget::Socket(inode) => Some((file.fd, inode)),
        _ => None,
    })
}
