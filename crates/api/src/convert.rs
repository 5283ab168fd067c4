//! Between the model's types and the messages.

use tenantry_model::{Counter::*, Levels, Usage, Workflow};

use crate::v1::{ActivityRow, Level, UsageRow};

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
