//! All the probes, of which any may be missing.

use std::path::Path;

use anyhow::bail;
use tenantry_model::{Counter::*, CpuSet, Usage};
use tenantry_probes::{
    CgroupProbe, CounterMaps, CpuProbe, DeviceNumber, DiskProbe, Error, Loader, NetworkProbe,
    Owner, TaskProbe, TenantProbe, Traffic,
};

/// A probe, or why the kernel would not have it.
pub type Loaded<P> = Result<P, String>;

/// What an owner used, of a device or else of CPU or network.
pub struct Used {
    pub owner: Owner,
    pub device: Option<DeviceNumber>,
    pub usage: Usage,
    /// The CPUs that it was allowed to run on.
    pub cpus: CpuSet,
    /// For how long its requests waited for a server's busy thread.
    pub queued_ns: u64,
}

pub struct Probes {
    pub cgroups: Loaded<CgroupProbe>,
    cpu: Loaded<CpuProbe>,
    pub disk: Loaded<DiskProbe>,
    pub network: Loaded<NetworkProbe>,
    pub tasks: Loaded<TaskProbe>,
    pub tenants: Loaded<TenantProbe>,
    pub counter_maps: CounterMaps,
}

impl Probes {
    pub fn load(scope_dir: &Path) -> anyhow::Result<Self> {
        let mut loader = Loader::new(scope_dir)?;
        let cpu = CpuProbe::load(&mut loader).map_err(in_one_line);
        Ok(Self {
            tenants: TenantProbe::load(&mut loader, cpu.as_ref().ok()).map_err(in_one_line),
            cgroups: CgroupProbe::load(&mut loader).map_err(in_one_line),
            cpu,
            disk: DiskProbe::load(&mut loader).map_err(in_one_line),
            network: NetworkProbe::load(&mut loader).map_err(in_one_line),
            tasks: TaskProbe::load(&mut loader).map_err(in_one_line),
            counter_maps: loader.into_counter_maps(),
        })
    }

    /// Each probe's name, and why it is missing if it is.
    pub fn states(&self) -> [(&'static str, Option<&String>); 7] {
        [
            ("cpu", self.cpu.as_ref().err()),
            ("disk", self.disk.as_ref().err()),
            ("network", self.network.as_ref().err()),
            ("response", self.network.as_ref().err()),
            ("cgroup", self.cgroups.as_ref().err()),
            ("task", self.tasks.as_ref().err()),
            ("tenant", self.tenants.as_ref().err()),
        ]
    }

    pub fn require_any(&self) -> anyhow::Result<()> {
        if let (Err(why), Err(_), Err(_)) = (&self.cpu, &self.disk, &self.network) {
            bail!("no probe can load, and `tenantry doctor` says more: {why}");
        }
        Ok(())
    }

    /// A 0 for each resource that is measured, so that those do not show as `n/a`.
    pub fn zero_usage(&self) -> Usage {
        let loaded = [
            (CpuTime, self.cpu.is_ok()),
            (OomKills, self.cpu.is_ok()),
            (DiskReads, self.disk.is_ok()),
            (NetSentBytes, self.network.is_ok()),
        ];
        loaded.into_iter().filter_map(|(counter, is_ok)| is_ok.then_some((counter, 0))).collect()
    }

    /// What was used since the last reading.
    pub fn read(&mut self) -> Vec<Used> {
        let zero = self.zero_usage();
        let mut reading = Vec::new();
        let mut record = |owner, device, counts: &[_], cpus, queued_ns| {
            let mut usage = zero;
            counts.iter().for_each(|(counter, count)| usage.add(*counter, *count));
            reading.push(Used { owner, device, usage, cpus, queued_ns });
        };
        if let Ok(cpu) = &mut self.cpu {
            cpu.read(|owner, used| {
                let counts = [
                    (CpuTime, used.time_ns),
                    (CpuWait, used.wait_ns),
                    (CpuThrottled, used.throttled_ns),
                    (OomKills, used.oom_kills),
                ];
                record(owner, None, &counts, CpuSet::from_words(&used.cpus), used.queued_ns);
            });
        }
        if let Some(tenants) = self.tenants.as_ref().ok().filter(|probe| probe.is_active()) {
            tenants.read_holds(|owner, held_ns| {
                record(
                    owner,
                    None,
                    &[(CpuWait, held_ns), (CpuThrottled, held_ns)],
                    CpuSet::any(),
                    0,
                );
            });
        }
        if let Ok(disk) = &mut self.disk {
            disk.read(|owner, device, [read, written], service_ns| {
                let counts = [
                    (DiskReadBytes, read.bytes),
                    (DiskWriteBytes, written.bytes),
                    (DiskReads, read.ops),
                    (DiskWrites, written.ops),
                    (DiskReadLatency, read.latency_ns),
                    (DiskWriteLatency, written.latency_ns),
                    (DiskService, service_ns),
                ];
                record(owner, device, &counts, CpuSet::any(), 0);
            });
        }
        if let Ok(network) = &mut self.network {
            network.read(|owner, Traffic { sent, received, looped, unqueued_packets, drops }| {
                let counts = [
                    (NetSentBytes, sent.bytes),
                    (NetReceivedBytes, received.bytes),
                    (NetSentPackets, sent.packets),
                    (NetReceivedPackets, received.packets),
                    (NetDroppedPackets, drops),
                    (NetLoopbackBytes, looped.bytes),
                    (NetLoopbackPackets, looped.packets),
                    (NetUnqueuedPackets, looped.packets + unqueued_packets),
                ];
                record(owner, None, &counts, CpuSet::any(), 0);
            });
        }
        reading
    }

    /// For each CPU, the nanoseconds that work outside the scope has had since the last call.
    pub fn take_unwatched_cpu(&mut self) -> Vec<u64> {
        self.cpu.as_mut().map(CpuProbe::take_unwatched).unwrap_or_default()
    }

    /// Frees the kernel's room for owners that are gone. Call it once after each reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) {
        let outcomes = [
            self.cpu.as_mut().map(|probe| probe.recycle(&gone)),
            self.disk.as_mut().map(|probe| probe.recycle(&gone)),
            self.network.as_mut().map(|probe| probe.recycle(&gone)),
        ];
        for error in outcomes.into_iter().filter_map(|outcome| outcome.ok()?.err()) {
            tracing::warn!("cannot reuse a probe's counters: {}", in_one_line(error));
        }
    }
}

/// The verifier's log runs to thousands of lines, so only the first line of an error is kept.
pub fn in_one_line(error: Error) -> String {
    let whole = format!("{:#}", anyhow::Error::new(error));
    whole.lines().next().unwrap_or_default().to_owned()
}
