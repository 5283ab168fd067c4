//! Bounding what jobs keep on the node's disks: in their folders, their logs and `/tmp`.
//!
//! A job is stopped here, and loses its files, if it has more than the node allows. So is the largest
//! when a disk is down to the space that the daemons need.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use bytesize::ByteSize;
use tenantry_access::local::jobs::running_as;
use tenantry_service::{Space, Stop};
use tenantry_yarn::ApplicationId;

use crate::account::Account;
use crate::applications::Application;
use crate::process::POLL_INTERVAL;
use crate::{Node, temp_files};

const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// Measuring takes at most one part in so many of the time, and twice that while a disk is short.
const MEASURE_SHARE: u32 = 10;
/// A job that has just a disk's reserve gets this long, and one that has twice as much half of it.
/// So of the jobs of several node managers on one disk, the largest goes first.
const GRACE: Duration = Duration::from_secs(1);
/// A job with less than this part of the reserve is not why the disk is full.
const MIN_SHARE: u64 = 4;
const MAX_REMEMBERED_USERS: usize = 1000;

/// What a disk can run out of.
#[derive(Clone, Copy)]
enum Unit {
    Bytes,
    Inodes,
}

/// A disk has less than `reserve` left.
#[derive(Clone, Copy)]
struct Shortage {
    unit: Unit,
    reserve: u64,
}

impl Shortage {
    fn of(space: Space) -> Option<Self> {
        let figures = [
            (Unit::Bytes, space.available, space.reserve() / 2),
            (Unit::Inodes, space.available_inodes, space.inodes / 100),
        ];
        let short = figures.into_iter().find(|(_, available, reserve)| available < reserve);
        short.map(|(unit, _, reserve)| Self { unit, reserve })
    }
}

/// Runs until `stop`. Each job may have `limit` bytes, by default half of the disk.
pub fn run(node: &Node, limit: Option<u64>, stop: &Stop) {
    let (mut measured, mut short_since) = ((Instant::now(), Duration::ZERO), None);
    let mut users = BTreeMap::new();
    while !stop.is_cancelled() {
        sleep(POLL_INTERVAL);
        for app in node.apps.ids().into_iter().filter_map(|id| node.apps.get(id)) {
            if app.account.is_reserved() && users.len() < MAX_REMEMBERED_USERS {
                users.entry(app.account.uid).or_insert_with(|| app.account.clone());
            }
        }
        let spaces =
            [&*node.work, node.logs.path()].map(|path| Space::of(path).unwrap_or_default());
        let limit = limit.unwrap_or(spaces[0].capacity / 2);
        let shortage = spaces.into_iter().find_map(Shortage::of);
        short_since = shortage.and(short_since.or(Some(Instant::now())));
        let used: u64 = spaces.iter().map(|it| it.capacity.saturating_sub(it.available)).sum();
        let pause = MEASURE_INTERVAL.max(measured.1 * MEASURE_SHARE)
            / if shortage.is_some() { 2 } else { 1 };
        if (shortage.is_none() && used <= limit) || measured.0.elapsed() < pause {
            continue;
        }
        let began = Instant::now();
        let device = node.work.metadata().map_or(0, |folder| folder.dev());
        let bytes = bytes_by_job(node, device);
        for (id, _) in bytes.iter().filter(|(_, bytes)| **bytes > limit) {
            let why = format!(
                "its job has more than {} on this node's disk (--scratch)",
                ByteSize(limit)
            );
            evict(node, *id, why);
        }
        if let Some((shortage, since)) = shortage.zip(short_since) {
            node.cache.shrink_to(0);
            let sizes = match shortage.unit {
                Unit::Bytes => {
                    node.logs.prune(shortage.reserve, |id| node.apps.get(id).is_none());
                    let idle_at = SystemTime::now();
                    for (_, account) in users.extract_if(.., |uid, _| running_as(*uid).is_empty()) {
                        clear_temp_files(&account, device, shortage.reserve, idle_at);
                    }
                    bytes
                }
                Unit::Inodes => du(node, "--inodes"),
            };
            if let Some(id) = largest(&sizes, shortage.reserve, since.elapsed()) {
                evict(
                    node,
                    id,
                    "this node's disk is nearly full, and its job has most there".into(),
                );
                short_since = None;
            }
        }
        measured = (Instant::now(), began.elapsed());
    }
}

/// For a reserved UID that has no job left, since no tenant can remove those.
fn clear_temp_files(account: &Account, device: u64, reserve: u64, idle_at: SystemTime) {
    if temp_files::bytes(account, device, None) > reserve / MIN_SHARE {
        tracing::warn!(
            "the disk is nearly full, so the temporary files of {} are deleted",
            account.name
        );
        temp_files::delete(account, idle_at);
    }
}

/// The job to stop, when a disk has been below its `reserve` for so long.
fn largest(
    sizes: &BTreeMap<ApplicationId, u64>,
    reserve: u64,
    short_for: Duration,
) -> Option<ApplicationId> {
    let (id, size) = sizes.iter().max_by_key(|(_, size)| **size)?;
    let is_due =
        *size > reserve / MIN_SHARE && short_for >= GRACE.mul_f64(reserve as f64 / *size as f64);
    is_due.then_some(*id)
}

fn evict(node: &Node, id: ApplicationId, why: String) {
    let Some(app) = node.apps.get(id) else { return };
    if app.eviction.set(format!("it was killed, since {why}")).is_ok() {
        tracing::warn!("{} is stopped on this node, since {why}", id.job());
    }
    // For its containers to be killed. They remove their own folders.
    sleep(2 * POLL_INTERVAL);
    app.remove_files();
    node.logs.truncate(id);
}

/// In each job's folders, and in its deleted and temporary files on that `device`.
fn bytes_by_job(node: &Node, device: u64) -> BTreeMap<ApplicationId, u64> {
    let mut sizes = du(node, "--block-size=1");
    for (id, size) in &mut sizes {
        let Some(app) = node.apps.get(*id) else { continue };
        *size += unlinked_bytes(node, &app, device);
        *size += temp_files::bytes(&app.account, device, Some(&app.start_file()));
    }
    sizes
}

/// Runs `du`, since a tree can be deeper than a stack. A job's two folders both have its ID for a name.
fn du(node: &Node, option: &str) -> BTreeMap<ApplicationId, u64> {
    let (ids, mut sizes) = (node.apps.ids(), BTreeMap::new());
    if ids.is_empty() {
        return sizes;
    }
    let folders =
        ids.iter().flat_map(|id| [&*node.work, node.logs.path()].map(|it| it.join(id.to_string())));
    let mut du = Command::new("du");
    du.args(["--summarize", "--one-file-system", option, "--"]).args(folders);
    // It fails whenever a file goes while it looks, and still gives the rest.
    let output = du.stdin(Stdio::null()).stderr(Stdio::null()).output();
    let output = output.inspect_err(|why| tracing::warn!("cannot run du: {why}"));
    let parse = |line: &str| {
        let (size, path) = line.split_once('\t')?;
        Some((Path::new(path).file_name()?.to_str()?.parse().ok()?, size.parse::<u64>().ok()?))
    };
    let stdout = output.map(|output| output.stdout).unwrap_or_default();
    for (id, size) in String::from_utf8_lossy(&stdout).lines().filter_map(parse) {
        *sizes.entry(id).or_default() += size;
    }
    sizes
}

/// In the files that a job has deleted and keeps open, as programs do with temporary ones.
fn unlinked_bytes(node: &Node, app: &Application, device: u64) -> u64 {
    let processes = node.cgroups.processes(app.workflow.name().unwrap_or_default());
    let descriptors =
        processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
    // The link is read first, since a file on a network's file system may not answer.
    let is_deleted = |link: &PathBuf| {
        link.read_link().is_ok_and(|target| target.as_os_str().as_bytes().ends_with(b" (deleted)"))
    };
    let links = descriptors.flatten().map(|descriptor| descriptor.path()).filter(is_deleted);
    let files =
        links.flat_map(fs::metadata).filter(|file| file.dev() == device && file.nlink() == 0);
    let by_inode: BTreeMap<_, _> = files.map(|file| (file.ino(), file.blocks() * 512)).collect();
    by_inode.values().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_job_goes_the_sooner_the_larger_it_is_and_a_small_one_never() {
        let id = |number| ApplicationId { stamp: 1, number };
        let after = |size, millis| {
            largest(&[(id(1), 10), (id(2), size)].into(), 1000, Duration::from_millis(millis))
        };
        assert_eq!([after(10_000, 200), after(1000, 200)], [Some(id(2)), None]);
        assert_eq!([after(1000, 1200), after(200, 60_000)], [Some(id(2)), None]);
    }
}
