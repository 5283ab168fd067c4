//! Between the model's types and the messages.

use tenantry_model::Counter::*;
use tenantry_model::{Latencies, Levels, LowPriority, Reclaim, Stat, Untimed, Usage, Workflow};

use crate::v1::recorded::{self, Behind, Unanswered, Via};
use crate::v1::{self, ActivityRow, Histogram, Level, Recorded, UsageRow};

impl UsageRow {
    /// The figures of a row, which has yet to be named.
    pub fn new(usage: &Usage, levels: &Levels) -> Self {
        let usage = &with_memory_measured(usage, levels);
        Self {
            cpu_seconds: usage.seconds(CpuTime),
            cpu_wait_seconds: usage.seconds(CpuWait),
            disk_read_bytes: usage.get(DiskReadBytes),
            disk_write_bytes: usage.get(DiskWriteBytes),
            disk_read_ops: usage.get(DiskReads),
            disk_write_ops: usage.get(DiskWrites),
            disk_read_latency_seconds: usage.seconds(DiskReadLatency),
            disk_write_latency_seconds: usage.seconds(DiskWriteLatency),
            net_sent_bytes: usage.get(NetSentBytes),
            net_received_bytes: usage.get(NetReceivedBytes),
            net_sent_packets: usage.get(NetSentPackets),
            net_received_packets: usage.get(NetReceivedPackets),
            net_dropped_packets: usage.get(NetDroppedPackets),
            memory_bytes: levels.memory_bytes,
            cpu_pressure_ratio: levels.cpu_pressure,
            memory_pressure_ratio: levels.memory_pressure,
            io_pressure_ratio: levels.io_pressure,
            memory_anon_bytes: levels.anon_bytes,
            memory_cached_bytes: levels.cached_bytes,
            memory_swap_bytes: levels.swap_bytes,
            memory_refault_bytes: usage.get(RefaultBytes),
            memory_stall_seconds: usage.seconds(MemoryStall),
            oom_kills: usage.get(OomKills),
            ..Self::default()
        }
    }
}

impl ActivityRow {
    /// The figures of a row, which has yet to be named, from one second's usage.
    pub fn new(second: &Usage, levels: &Levels) -> Self {
        let second = &with_memory_measured(second, levels);
        let ops = second.get(DiskReads).zip(second.get(DiskWrites));
        let ops = ops.map(|(reads, writes)| reads.saturating_add(writes));
        let latency = second.seconds(DiskReadLatency).zip(second.seconds(DiskWriteLatency));
        Self {
            cpu_cores: second.seconds(CpuTime),
            cpu_wait_cores: second.seconds(CpuWait),
            disk_read_bytes_per_second: second.get(DiskReadBytes),
            disk_write_bytes_per_second: second.get(DiskWriteBytes),
            disk_ops_per_second: ops,
            disk_latency_seconds: latency
                .zip(ops.filter(|ops| *ops > 0))
                .map(|((reading, writing), ops)| (reading + writing) / ops as f64),
            net_sent_bytes_per_second: second.get(NetSentBytes),
            net_received_bytes_per_second: second.get(NetReceivedBytes),
            memory_bytes: levels.memory_bytes,
            cpu_pressure_ratio: levels.cpu_pressure,
            memory_pressure_ratio: levels.memory_pressure,
            io_pressure_ratio: levels.io_pressure,
            memory_anon_bytes: levels.anon_bytes,
            memory_cached_bytes: levels.cached_bytes,
            memory_swap_bytes: levels.swap_bytes,
            memory_refault_bytes_per_second: second.get(RefaultBytes),
            memory_stall_ratio: second.seconds(MemoryStall),
            oom_kills: second.get(OomKills),
            ..Self::default()
        }
    }
}

/// Whether these two are measured depends on the cgroup, so the zero usage of a host lacks them.
fn with_memory_measured(usage: &Usage, levels: &Levels) -> Usage {
    let mut usage = *usage;
    if levels.cached_bytes.is_some() {
        usage.add(RefaultBytes, 0);
    }
    if levels.memory_pressure.is_some() {
        usage.add(MemoryStall, 0);
    }
    usage
}

impl Level {
    /// A workflow's levels, to be reported.
    pub fn new(workflow: &Workflow, levels: &Levels) -> Self {
        Self {
            workflow: workflow.as_str().into(),
            memory_bytes: levels.memory_bytes,
            anon_bytes: levels.anon_bytes,
            cached_bytes: levels.cached_bytes,
            reclaimable_bytes: levels.reclaimable_bytes,
            swap_bytes: levels.swap_bytes,
            cpu_pressure: levels.cpu_pressure,
            memory_pressure: levels.memory_pressure,
            io_pressure: levels.io_pressure,
        }
    }

    /// The levels that were reported.
    pub fn levels(&self) -> Levels {
        Levels {
            memory_bytes: self.memory_bytes,
            anon_bytes: self.anon_bytes,
            cached_bytes: self.cached_bytes,
            reclaimable_bytes: self.reclaimable_bytes,
            swap_bytes: self.swap_bytes,
            cpu_pressure: self.cpu_pressure,
            memory_pressure: self.memory_pressure,
            io_pressure: self.io_pressure,
        }
    }
}

impl From<&LowPriority> for v1::LowPriority {
    fn from(low: &LowPriority) -> Self {
        let names = |all: &[Workflow]| all.iter().map(ToString::to_string).collect();
        Self { behind: names(&low.behind), spared: names(&low.spared) }
    }
}

impl TryFrom<&v1::LowPriority> for LowPriority {
    type Error = <Workflow as std::str::FromStr>::Err;

    fn try_from(low: &v1::LowPriority) -> Result<Self, Self::Error> {
        let parse = |all: &[String]| all.iter().map(|name| name.parse()).collect::<Result<_, _>>();
        Ok(Self { behind: parse(&low.behind)?, spared: parse(&low.spared)? })
    }
}

impl Recorded {
    /// An entry of `Stats`, to be reported.
    pub fn new(workflow: &Workflow, stat: &Stat, count: u64) -> Self {
        Self { workflow: workflow.to_string(), ..Self::unnamed(stat, count) }
    }

    /// The same, where the workflow is given elsewhere.
    pub fn unnamed(stat: &Stat, count: u64) -> Self {
        let stat = match stat {
            Stat::Operations(resource) => recorded::Stat::Operations(resource.to_string()),
            Stat::Wait(resource) => recorded::Stat::Wait(resource.to_string()),
            Stat::Hold(resource) => recorded::Stat::Hold(resource.to_string()),
            Stat::Load(resource) => recorded::Stat::Load(resource.to_string()),
            Stat::Behind(resource, holder) => recorded::Stat::Behind(Behind {
                resource: resource.to_string(),
                holder: holder.to_string(),
            }),
            Stat::Via(resource, point) => recorded::Stat::Via(Via {
                resource: resource.to_string(),
                point: point.to_string(),
            }),
            Stat::Passed(point) => recorded::Stat::Passed(point.to_string()),
            Stat::Latency(microseconds) => recorded::Stat::Latency(*microseconds),
            Stat::Unanswered => recorded::Stat::Unanswered(Unanswered {}),
            Stat::Pending(microseconds) => recorded::Stat::Pending(*microseconds),
            Stat::Untimed(why) => recorded::Stat::Untimed(*why as u32),
            Stat::Reclaim(what) => recorded::Stat::Reclaim(*what as u32),
        };
        Self { workflow: String::new(), count, stat: Some(stat) }
    }

    /// What was counted, unless only a later version understands it.
    pub fn parse_stat(&self) -> Option<Stat> {
        Some(match self.stat.as_ref()? {
            recorded::Stat::Operations(resource) => Stat::Operations(resource.parse().ok()?),
            recorded::Stat::Wait(resource) => Stat::Wait(resource.parse().ok()?),
            recorded::Stat::Hold(resource) => Stat::Hold(resource.parse().ok()?),
            recorded::Stat::Load(resource) => Stat::Load(resource.parse().ok()?),
            recorded::Stat::Behind(Behind { resource, holder }) => {
                Stat::Behind(resource.parse().ok()?, holder.parse().ok()?)
            }
            recorded::Stat::Via(Via { resource, point }) => {
                Stat::Via(resource.parse().ok()?, point.parse().ok()?)
            }
            recorded::Stat::Passed(point) => Stat::Passed(point.parse().ok()?),
            recorded::Stat::Latency(microseconds) => Stat::Latency(*microseconds),
            recorded::Stat::Unanswered(_) => Stat::Unanswered,
            recorded::Stat::Pending(microseconds) => Stat::Pending(*microseconds),
            recorded::Stat::Untimed(why) => Stat::Untimed(*Untimed::ALL.get(*why as usize)?),
            recorded::Stat::Reclaim(what) => Stat::Reclaim(*Reclaim::ALL.get(*what as usize)?),
        })
    }
}

impl Histogram {
    /// A workflow's latencies in one step, to be sent.
    pub fn new(step: u32, workflow: &str, latencies: &Latencies) -> Self {
        let counts = latencies.stats().map(|(stat, count)| Recorded::unnamed(&stat, count));
        Self { step, workflow: workflow.into(), counts: counts.collect() }
    }

    /// Adds the latencies that were sent to `total`.
    pub fn add_to(&self, total: &mut Latencies) {
        for recorded in &self.counts {
            recorded.parse_stat().inspect(|stat| total.add_stat(stat, recorded.count));
        }
    }
}
