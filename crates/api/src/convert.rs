//! Between the model's types and the messages.

use tenantry_model::{Counter::*, Fact, Levels, LowPriority, Untimed, Usage, Workflow};

use crate::v1::recorded::{self, Behind, Unanswered, Via};
use crate::v1::{self, ActivityRow, Level, Recorded, UsageRow};

impl UsageRow {
    /// The figures of a row, which has yet to be named.
    pub fn new(usage: &Usage, levels: &Levels) -> Self {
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
            ..Self::default()
        }
    }
}

impl ActivityRow {
    /// The figures of a row, which has yet to be named, from one second's usage.
    pub fn new(second: &Usage, levels: &Levels) -> Self {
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
            ..Self::default()
        }
    }
}

impl Level {
    /// A workflow's levels, to be reported.
    pub fn new(workflow: &Workflow, levels: &Levels) -> Self {
        let Levels { memory_bytes, cpu_pressure, memory_pressure, io_pressure } = *levels;
        let workflow = workflow.as_str().to_owned();
        Self { workflow, memory_bytes, cpu_pressure, memory_pressure, io_pressure }
    }

    /// The levels that were reported.
    pub fn levels(&self) -> Levels {
        let Self { memory_bytes, cpu_pressure, memory_pressure, io_pressure, .. } = *self;
        Levels { memory_bytes, cpu_pressure, memory_pressure, io_pressure }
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
    /// An entry of a digest, to be reported.
    pub fn new(workflow: &Workflow, fact: &Fact, count: u64) -> Self {
        let fact = match fact {
            Fact::Operations(resource) => recorded::Fact::Operations(resource.to_string()),
            Fact::Wait(resource) => recorded::Fact::Wait(resource.to_string()),
            Fact::Hold(resource) => recorded::Fact::Hold(resource.to_string()),
            Fact::Load(resource) => recorded::Fact::Load(resource.to_string()),
            Fact::Behind(resource, holder) => recorded::Fact::Behind(Behind {
                resource: resource.to_string(),
                holder: holder.to_string(),
            }),
            Fact::Via(resource, point) => recorded::Fact::Via(Via {
                resource: resource.to_string(),
                point: point.to_string(),
            }),
            Fact::Passed(point) => recorded::Fact::Passed(point.to_string()),
            Fact::Latency(microseconds) => recorded::Fact::Latency(*microseconds),
            Fact::Unanswered => recorded::Fact::Unanswered(Unanswered {}),
            Fact::Pending(microseconds) => recorded::Fact::Pending(*microseconds),
            Fact::Untimed(why) => recorded::Fact::Untimed(*why as u32),
        };
        Self { workflow: workflow.to_string(), count, fact: Some(fact) }
    }

    /// The entry that was reported, unless only a later version understands it.
    pub fn entry(&self) -> Option<(Workflow, Fact, u64)> {
        let fact = match self.fact.as_ref()? {
            recorded::Fact::Operations(resource) => Fact::Operations(resource.parse().ok()?),
            recorded::Fact::Wait(resource) => Fact::Wait(resource.parse().ok()?),
            recorded::Fact::Hold(resource) => Fact::Hold(resource.parse().ok()?),
            recorded::Fact::Load(resource) => Fact::Load(resource.parse().ok()?),
            recorded::Fact::Behind(Behind { resource, holder }) => {
                Fact::Behind(resource.parse().ok()?, holder.parse().ok()?)
            }
            recorded::Fact::Via(Via { resource, point }) => {
                Fact::Via(resource.parse().ok()?, point.parse().ok()?)
            }
            recorded::Fact::Passed(point) => Fact::Passed(point.parse().ok()?),
            recorded::Fact::Latency(microseconds) => Fact::Latency(*microseconds),
            recorded::Fact::Unanswered(_) => Fact::Unanswered,
            recorded::Fact::Pending(microseconds) => Fact::Pending(*microseconds),
            recorded::Fact::Untimed(why) => Fact::Untimed(*Untimed::ALL.get(*why as usize)?),
        };
        Some((self.workflow.parse().ok()?, fact, self.count))
    }
}
