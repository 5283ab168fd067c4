//! What this host can measure and enforce, found by trying.

use std::path::Path;

use serde::Serialize;
use tenantry_probes::NetworkProbe;

use crate::host::mounts::{Hierarchy, Mounts};
use crate::host::{self, cgroupfs, systemd};
use crate::netfilter::Queue;
use crate::observe::probes::Probes;

/// One thing that Tenantry needs or can use.
#[derive(Serialize)]
pub struct Check {
    /// What was checked.
    pub name: String,
    /// How it stands.
    pub status: Verdict,
    /// What was found, and how to get the rest.
    pub detail: String,
}

/// How a check came out.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// All is there.
    Ok,
    /// The agent runs, with less than it could have.
    Limited,
    /// The agent cannot run.
    Failed,
}

fn check(name: &str, status: Verdict, detail: impl Into<String>) -> Check {
    Check { name: name.into(), status, detail: detail.into() }
}

fn ok(name: &str, detail: impl Into<String>) -> Check {
    check(name, Verdict::Ok, detail)
}

fn limited(name: &str, detail: impl Into<String>) -> Check {
    check(name, Verdict::Limited, detail)
}

/// Checks the host. The probes are loaded for a moment, on `scope`; nothing is changed.
pub fn check_host(scope: &Path) -> Vec<Check> {
    let mounts = match Mounts::find() {
        Ok(mounts) => mounts,
        Err(error) => return vec![check("cgroups", Verdict::Failed, format!("{error:#}"))],
    };
    let layout = if mounts.cpu.is_some() || mounts.blkio.is_some() { "hybrid" } else { "pure v2" };
    let manager = if systemd::is_running() { "under systemd" } else { "without systemd" };
    let root = mounts.unified.root().display();
    let mut checks = vec![ok("cgroups", format!("{layout}, at {root}, {manager}"))];
    checks.extend(probes(&mounts, scope));
    checks.extend(limits(&mounts));
    checks.extend(systemd::is_running().then(|| match systemd::manager::load("init.scope") {
        Ok(_) => ok("systemd", "units are limited over the system bus"),
        Err(error) => limited("systemd", format!("units cannot be limited: {error:#}")),
    }));
    checks.push(match Path::new("/proc/pressure/cpu").exists() {
        true => ok("pressure", "stalls are measured"),
        false => limited("pressure", "n/a; boot with psi=1, on a kernel with CONFIG_PSI=y"),
    });
    checks
}

fn probes(mounts: &Mounts, scope: &Path) -> Vec<Check> {
    let loaded = host::require_root("load the probes")
        .and_then(|()| Probes::load(&mounts.unified.dir(&mounts.unified.resolve(scope)?)));
    let mut probes = match loaded {
        Ok(probes) => probes,
        Err(error) => return vec![check("probes", Verdict::Failed, format!("{error:#}"))],
    };
    let without = if probes.require_any().is_ok() { Verdict::Limited } else { Verdict::Failed };
    let describe = |(probe, problem): (&str, Option<&String>)| {
        let (gives, loses) = match probe {
            "cpu" => ("CPU time and run-queue wait", "CPU is n/a"),
            "disk" => ("bytes, operations and latency by device", "disk use is n/a"),
            "network" => (
                "bytes and packets, and limits on them",
                "network use is n/a and cannot be limited",
            ),
            "response" => ("the response time of TCP servers", "they have no latency, and no SLO"),
            "task" => (
                "who waits behind a throttle, and what a cgroup runs",
                "priority inversion is not detected, and only names decide what is protected",
            ),
            "tenant" => ("roles and callers inside servers", "no server is split"),
            _ => (
                "names for short-lived cgroups",
                "cgroups that live under a second count as `other`",
            ),
        };
        let name = format!("{probe} probe");
        let Some(why) = problem else { return ok(&name, gives) };
        check(&name, without, format!("{loses}: {why}; Linux 6.1 or later has all that it needs"))
    };
    let mut checks: Vec<_> = probes.states().into_iter().map(describe).collect();
    checks.extend(probes.network.as_mut().ok().and_then(network_limits));
    checks.extend(probes.tenants.as_ref().ok().map(|probe| match probe.follows_hops() {
        true => ok("hops", "requests are followed through proxies and poolers"),
        false => limited("hops", "n/a: what a proxy passes on is its own; it takes Linux 6.3"),
    }));
    checks
}

fn network_limits(probe: &mut NetworkProbe) -> Option<Check> {
    let (_, namespaces) = probe.take_queue_maps()?;
    Some(match Queue::check_support(&namespaces.matches) {
        Ok(()) => ok("network limits", "through a netfilter queue"),
        Err(why) => limited("network limits", format!("not enforced: {why:#}")),
    })
}

fn limits(mounts: &Mounts) -> [Check; 3] {
    const TO_V2: &str = "boot with systemd.unified_cgroup_hierarchy=1";
    let in_v2 =
        |controller| cgroupfs::lists(&mounts.unified.root().join("cgroup.controllers"), controller);
    let in_v1 = |hierarchy: &Option<Hierarchy>, file| {
        hierarchy.as_ref().is_some_and(|v1| v1.root().join(file).exists())
    };
    let name = "cpu limits";
    let cpu = match (in_v2("cpu"), in_v1(&mounts.cpu, "cpu.cfs_quota_us")) {
        (true, _) => ok(name, "by cpu.max"),
        (_, true) => ok(name, "by cpu.cfs_quota_us"),
        _ => limited(
            name,
            "none; use a kernel with CONFIG_CFS_BANDWIDTH=y, and mount its cpu controller",
        ),
    };
    let (name, has_blkio) = ("disk limits", in_v1(&mounts.blkio, "blkio.throttle.read_bps_device"));
    let disk = match (in_v2("io"), in_v2("memory"), has_blkio) {
        (true, true, _) => ok(name, "by io.max, writeback included"),
        (true, false, _) => {
            limited(name, "by io.max; buffered writes escape without the v2 memory controller")
        }
        (_, _, true) => {
            limited(name, format!("by blkio.throttle; buffered writes escape, unless you {TO_V2}"))
        }
        _ => limited(
            name,
            "none; use a kernel with CONFIG_BLK_DEV_THROTTLING=y, and mount its io controller",
        ),
    };
    let name = "memory";
    let memory = match (in_v2("memory"), mounts.memory.is_some()) {
        (true, _) => {
            ok(name, "sizes, blame, and limits by memory.high, where a cgroup has the controller")
        }
        (_, true) => limited(
            name,
            format!(
                "only sizes, of cgroups that the v1 hierarchy has too; for blame and limits, {TO_V2}"
            ),
        ),
        _ => limited(name, "n/a; boot with cgroup_enable=memory"),
    };
    [cpu, disk, memory]
}
