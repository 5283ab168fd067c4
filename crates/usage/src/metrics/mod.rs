//! Usage as Prometheus text.
//!
//! Series are by top-level workflow only. So jobs never become labels, and a sum over any metric
//! counts nothing twice.

mod waits;

use foldhash::HashMap;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use tenantry_model::{Counter, Counter::*, Levels, Resource, Usage, Workflow};

pub use self::waits::WaitMetrics;
use crate::{Live, RowKey, Rows, UnixMs};

const MAX_SERIES: usize = 10_000;
/// A series ends when it has not changed for this long.
const IDLE_MS: u64 = 15 * 60_000;
const IDLE_WHEN_FULL_MS: u64 = 1500;
const MAX_EVICTED: usize = MAX_SERIES / 10;
const EVICT_EVERY_MS: u64 = 60_000;

const COUNTERS: [(Counter, &str, &str); 16] = [
    (CpuTime, "cpu_seconds", "Time on a CPU."),
    (CpuWait, "cpu_wait_seconds", "Time runnable but not running, summed over threads."),
    (DiskReadBytes, "disk_read_bytes", "Bytes read from a device."),
    (DiskWriteBytes, "disk_write_bytes", "Bytes that reached a device or are bound for it."),
    (DiskReads, "disk_read_ops", "Reads from a device."),
    (DiskWrites, "disk_write_ops", "Writes to a device."),
    (DiskReadLatency, "disk_read_latency_seconds", "Time that reads took, summed."),
    (DiskWriteLatency, "disk_write_latency_seconds", "Time that writes took, summed."),
    (NetSentBytes, "net_sent_bytes", "Bytes sent, with IP headers."),
    (NetReceivedBytes, "net_received_bytes", "Bytes received, with IP headers."),
    (NetSentPackets, "net_sent_packets", "Packets sent."),
    (NetReceivedPackets, "net_received_packets", "Packets received."),
    (NetDroppedPackets, "net_dropped_packets", "Packets that a limit dropped."),
    (RefaultBytes, "memory_refault_bytes", "Bytes read again after they were evicted."),
    (MemoryStall, "memory_stall_seconds", "Time stalled for memory, summed over cgroups."),
    (OomKills, "oom_kills", "Processes that the kernel killed for want of memory."),
];

type Reading = fn(&Levels) -> Option<f64>;

const GAUGES: [(Reading, &str, &str); 7] = [
    (|levels| levels.memory_bytes.map(|bytes| bytes as f64), "memory_bytes", "Memory charged."),
    (|levels| levels.anon_bytes.map(|it| it as f64), "memory_anon_bytes", "Anonymous memory."),
    (
        |levels| levels.cached_bytes.map(|it| it as f64),
        "memory_cached_bytes",
        "Page cache, with tmpfs and shared memory.",
    ),
    (|levels| levels.swap_bytes.map(|it| it as f64), "memory_swap_bytes", "Memory in swap."),
    (
        |levels| levels.cpu_pressure,
        "cpu_pressure_ratio",
        "Part of the last 10 s stalled for a CPU.",
    ),
    (
        |levels| levels.memory_pressure,
        "memory_pressure_ratio",
        "Part of the last 10 s stalled for memory.",
    ),
    (|levels| levels.io_pressure, "io_pressure_ratio", "Part of the last 10 s stalled for I/O."),
];

/// The counters of workflows.
#[derive(Clone, Default)]
pub struct Metrics {
    /// Since the daemon started, each with the time of its last change.
    totals: HashMap<RowKey, (Usage, UnixMs)>,
    next_eviction: UnixMs,
}

impl Metrics {
    /// The rows are of one host.
    pub fn add(&mut self, rows: &Rows, now: UnixMs) {
        self.make_room(now);
        let mut surplus: Option<(RowKey, Usage)> = None;
        for (key, usage) in rows.iter() {
            let key = top_level(key);
            if self.totals.len() < MAX_SERIES || self.totals.contains_key(&key) {
                self.count(key, usage, now);
            } else {
                surplus.get_or_insert_with(|| (key.overflow(), Usage::default())).1 += usage;
            }
        }
        surplus.into_iter().for_each(|(key, usage)| self.count(key, &usage, now));
    }

    /// A full table loses its longest idle series, so that past workflows keep no new one out. That
    /// resets their counters, so it is rare, and takes few.
    fn make_room(&mut self, now: UnixMs) {
        if self.totals.len() < MAX_SERIES || now < self.next_eviction {
            return;
        }
        let is_idle = |(key, (_, changed_at)): &(&RowKey, &(Usage, UnixMs))| {
            changed_at + IDLE_WHEN_FULL_MS <= now && key.workflow != Workflow::other()
        };
        let idle = self.totals.iter().filter(is_idle);
        let mut idle: Vec<_> =
            idle.map(|(key, (_, changed_at))| (*changed_at, key.clone())).collect();
        idle.sort_unstable_by_key(|(changed_at, _)| *changed_at);
        idle.iter().take(MAX_EVICTED).for_each(|(_, key)| _ = self.totals.remove(key));
        self.next_eviction =
            now + if idle.is_empty() { IDLE_WHEN_FULL_MS / 2 } else { EVICT_EVERY_MS };
    }

    fn count(&mut self, key: RowKey, usage: &Usage, now: UnixMs) {
        let (total, changed_at) = self.totals.entry(key).or_default();
        *total += usage;
        *changed_at = now;
    }

    /// Ends the idle series.
    pub fn prune(&mut self, now: UnixMs) {
        self.totals.retain(|_, (_, changed_at)| *changed_at + IDLE_MS > now);
    }

    /// Adds these counters to a page, and the gauges of workflows and resources.
    pub fn render(&self, live: &Live, page: &Page) -> prometheus::Result<()> {
        self.render_counters(page)?;

        let mut levels: HashMap<RowKey, Levels> = HashMap::default();
        live.levels().for_each(|(key, own)| *levels.entry(top_level(&key)).or_default() += &own);
        for (reading, name, help) in GAUGES {
            let family = page.gauges(&format!("workflow_{name}"), help, &["workflow", "host"])?;
            for (key, levels) in levels.iter().take(MAX_SERIES) {
                if let Some(value) = reading(levels) {
                    family
                        .with_label_values(&[key.workflow.as_str(), key.host.as_str()])
                        .set(value);
                }
            }
        }

        let help = "Wait plus service over service, in the last second.";
        let family = page.gauges("resource_slowdown_ratio", help, &["resource", "host"])?;
        let slowdowns = live.samples().flat_map(|sample| {
            let slowdown = |at: &tenantry_policy::Resource| {
                Some((at.name.clone(), sample.host.clone(), at.slowdown()?))
            };
            Vec::from_iter(sample.resources.iter().filter_map(slowdown))
        });
        for (resource, host, slowdown) in slowdowns.take(MAX_SERIES) {
            family.with_label_values(&[resource.as_str(), host.as_str()]).set(slowdown);
        }
        Ok(())
    }

    fn render_counters(&self, page: &Page) -> prometheus::Result<()> {
        for (counter, name, help) in COUNTERS {
            let on_disk = Usage::measuring([Resource::Disk]).get(counter).is_some();
            let labels = if on_disk { 3 } else { 2 };
            let names = &["workflow", "host", "device"][..labels];
            let family = page.counters(&format!("workflow_{name}_total"), help, names)?;
            for (key, (usage, _)) in &self.totals {
                let Some(count) = usage.get(counter) else { continue };
                if on_disk && key.device.is_none() && count == 0 {
                    continue;
                }
                let device = key.device.as_ref().map_or("", |device| device.as_str());
                let values = [key.workflow.as_str(), key.host.as_str(), device];
                let per_unit = if name.ends_with("seconds") { 1e9 } else { 1.0 };
                family.with_label_values(&values[..labels]).inc_by(count as f64 / per_unit);
            }
        }
        Ok(())
    }
}

fn top_level(key: &RowKey) -> RowKey {
    RowKey { workflow: key.workflow.truncated(1), ..key.clone() }
}

/// Metrics whose names begin with `tenantry_`.
pub struct Page(Registry);

impl Page {
    /// Of the text.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// The text of the page that `fill` makes.
    pub fn render(
        fill: impl FnOnce(&Self) -> prometheus::Result<()>,
    ) -> prometheus::Result<String> {
        let page = Self(Registry::new_custom(Some("tenantry".into()), None)?);
        fill(&page)?;
        TextEncoder::new().encode_to_string(&page.0.gather())
    }

    /// Adds a family of gauges.
    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        let family = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone())).map(|()| family)
    }

    /// Adds a family of counters.
    pub fn counters(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> prometheus::Result<CounterVec> {
        let family = CounterVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone())).map(|()| family)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::examples::*;

    fn text(metrics: &Metrics) -> String {
        Page::render(|page| metrics.render(&Live::default(), page)).unwrap()
    }

    #[test]
    fn workflows_that_have_come_and_gone_make_room_for_a_new_one() {
        let (mut metrics, mut gone, mut new) =
            (Metrics::default(), Rows::default(), Rows::default());
        (0..MAX_SERIES).for_each(|job| gone.add(&key(&job.to_string(), "a1"), &cpu(1)));
        new.add(&key("web", "a1"), &cpu(1));
        metrics.add(&gone, 0);
        metrics.add(&new, IDLE_WHEN_FULL_MS);
        assert!(text(&metrics).contains("\"web\""));
    }

    #[test]
    fn jobs_are_folded_into_their_tenant_and_idle_series_end() {
        let mut rows = Rows::default();
        rows.add(&key("etl/job-1", "a1"), &cpu(1_000_000_000));
        rows.add(&key("etl/job-2", "a1"), &cpu(500_000_000));
        let mut metrics = Metrics::default();
        metrics.add(&rows, 0);

        let page = text(&metrics);
        assert!(
            page.contains(
                "\ntenantry_workflow_cpu_seconds_total{host=\"a1\",workflow=\"etl\"} 1.5\n"
            ),
            "{page}"
        );
        assert!(!page.contains("job") && !page.contains("net_sent"), "{page}");

        metrics.prune(IDLE_MS);
        assert!(!text(&metrics).contains("etl"));
    }
}
