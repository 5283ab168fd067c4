//! What is recorded, and for how long. `docs/reference/recorder.md` describes each column.

use tenantry_model::{AnyPoint, Counter, Latencies, Stat, Unit, Untimed, Workflow};

use crate::store::Interval;
use crate::store::schema::Column::{Max, Number, Sum, Text};
use crate::store::schema::{Schema, Table, Tier};

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

const TIERS: [Tier; 5] = [
    Tier { name: "1s", step_ms: 1000, segment_ms: 10 * MINUTE, retention_ms: DAY, weight: 10 },
    Tier { name: "1m", step_ms: MINUTE, segment_ms: 6 * HOUR, retention_ms: 31 * DAY, weight: 6 },
    Tier { name: "10m", step_ms: 10 * MINUTE, segment_ms: DAY, retention_ms: 31 * DAY, weight: 2 },
    Tier { name: "1h", step_ms: HOUR, segment_ms: 7 * DAY, retention_ms: 400 * DAY, weight: 1 },
    Tier { name: "1d", step_ms: DAY, segment_ms: 31 * DAY, retention_ms: 400 * DAY, weight: 1 },
];

/// An agent's store.
pub static OF_HOST: Schema = Schema {
    tables: &[&COVERAGE, &USAGE, &LEVELS, &WAITS, &BLAME, &STALLS, &LATENCY, &PENDING, &LIMITS],
    tiers: &TIERS,
};

/// A controller's, for what no single agent knows: pushed latencies, and calls between hosts.
pub static OF_CLUSTER: Schema = Schema { tables: &[&LATENCY, &CALLS], tiers: &TIERS };

pub(crate) static COVERAGE: Table = Table {
    has_spans: true,
    ..Table::new("coverage", &[Number("from_ms"), Number("to_ms"), Number("measured")])
};

pub(crate) static USAGE: Table = Table {
    // For a day of 130,000 short jobs.
    long_step_bytes: Some(32 << 20),
    ..Table::new(
        "usage",
        &[
            Text("workflow"),
            Text("device"),
            Sum("cpu_us"),
            Sum("cpu_wait_us"),
            Sum("disk_read_bytes"),
            Sum("disk_write_bytes"),
            Sum("disk_read_ops"),
            Sum("disk_write_ops"),
            Sum("disk_read_latency_us"),
            Sum("disk_write_latency_us"),
            Sum("net_sent_bytes"),
            Sum("net_received_bytes"),
            Sum("net_sent_packets"),
            Sum("net_received_packets"),
            Sum("net_dropped_packets"),
            Sum("memory_refault_bytes"),
            Sum("memory_stall_us"),
            Sum("oom_kills"),
        ],
    )
};

/// For each value of [`USAGE`], its counter and how many of that make one.
pub(crate) const USAGE_COUNTERS: [(Counter, u64); 16] = [
    (Counter::CpuTime, 1000),
    (Counter::CpuWait, 1000),
    (Counter::DiskReadBytes, 1),
    (Counter::DiskWriteBytes, 1),
    (Counter::DiskReads, 1),
    (Counter::DiskWrites, 1),
    (Counter::DiskReadLatency, 1000),
    (Counter::DiskWriteLatency, 1000),
    (Counter::NetSentBytes, 1),
    (Counter::NetReceivedBytes, 1),
    (Counter::NetSentPackets, 1),
    (Counter::NetReceivedPackets, 1),
    (Counter::NetDroppedPackets, 1),
    (Counter::RefaultBytes, 1),
    (Counter::MemoryStall, 1000),
    (Counter::OomKills, 1),
];

pub(crate) static LEVELS: Table = Table::new(
    "levels",
    &[
        Text("workflow"),
        Max("memory_kib"),
        Max("cpu_pressure_bp"),
        Max("memory_pressure_bp"),
        Max("io_pressure_bp"),
        Max("anon_kib"),
        Max("cached_kib"),
        Max("swap_kib"),
    ],
);

/// Basis points in a ratio of 1.
pub(crate) const BASIS_POINTS: f64 = 1e4;

pub(crate) static WAITS: Table = Table::new(
    "waits",
    &[
        Text("workflow"),
        Text("resource"),
        Sum("operations"),
        Sum("hold_us"),
        Sum("wait_us"),
        Sum("load_us"),
        Sum("wait_at_limit_us"),
    ],
);

pub(crate) static BLAME: Table = Table {
    largest: Some(16),
    ..Table::new(
        "blame",
        &[
            Text("workflow"),
            Text("resource"),
            Text("culprit"),
            Text("point"),
            Sum("wait_us"),
            Sum("point_amount"),
            Sum("duration_ms"),
        ],
    )
};

/// The causes in [`STALLS`].
pub(crate) const THROTTLE: &str = "throttle";
pub(crate) const MEMORY: &str = "memory";

pub(crate) static STALLS: Table =
    Table::new("stalls", &[Text("workflow"), Text("cause"), Text("point"), Sum("wait_us")]);

pub(crate) static LATENCY: Table = Table::new(
    "latency",
    &[Text("workflow"), Text("outcome"), Number("latency_us"), Sum("requests")],
);

pub(crate) static PENDING: Table = Table::new("pending", &[Text("workflow"), Max("requests")]);

pub(crate) static LIMITS: Table = Table::new(
    "limits",
    &[
        Text("workflow"),
        Text("point"),
        Text("device"),
        Text("source"),
        Sum("enforced_ms"),
        Sum("binding_ms"),
        Sum("allowed_amount"),
    ],
);

/// Who called whom.
pub static CALLS: Table = Table::new(
    "calls",
    &[Text("caller"), Text("caller_host"), Text("backend"), Text("backend_host")],
);

/// How many of an `amount` column make one of a point's unit.
pub(crate) fn amount_scale(point: &AnyPoint) -> f64 {
    match point.unit() {
        Unit::Bytes => 1.0,
        // In KiB seconds, so that a year of a terabyte fits.
        Unit::Size => 1.0 / 1024.0,
        _ => 1e6,
    }
}

/// The outcomes in [`LATENCY`] that have no time, beside "ended".
const UNTIMED_OUTCOMES: [(&str, Stat); 5] = [
    ("unanswered", Stat::Unanswered),
    ("http2", Stat::Untimed(Untimed::Http2)),
    ("pipelined", Stat::Untimed(Untimed::Pipelined)),
    ("streamed", Stat::Untimed(Untimed::Streamed)),
    ("not-requests", Stat::Untimed(Untimed::NotRequests)),
];

/// Adds a workflow's rows of [`LATENCY`].
pub fn push_latencies(interval: &mut Interval, workflow: &Workflow, latencies: &Latencies) {
    let [name, ended] = [workflow.as_str(), "ended"].map(|text| interval.text(text));
    for (stat, count) in latencies.stats() {
        let (outcome, microseconds) = match stat {
            Stat::Latency(microseconds) => (ended, microseconds as i64),
            _ => match UNTIMED_OUTCOMES.iter().find(|(_, known)| *known == stat) {
                Some((outcome, _)) => (interval.text(outcome), 0),
                None => continue,
            },
        };
        interval.push(&LATENCY, &[name, outcome, microseconds, count as i64]);
    }
}

/// What a row of [`LATENCY`] counts.
pub(crate) fn latency_stat(outcome: &str, microseconds: i64) -> Stat {
    let untimed = UNTIMED_OUTCOMES.into_iter().find(|(name, _)| *name == outcome);
    untimed.map_or(Stat::Latency(microseconds as u64), |(_, stat)| stat)
}
