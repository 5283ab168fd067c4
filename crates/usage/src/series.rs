//! Usage over time: the history's spans, prorated over even steps.

use std::collections::BTreeMap;

use tenantry_api::time;
use tenantry_api::v1::{SeriesReply, SeriesRow, SeriesStep};
use tenantry_model::{Counter, Usage, Workflow};

use crate::{Rows, Span, Steps, UnixMs, View, busiest};

const MAX_WORKFLOWS: usize = 8;

/// In the order of the fields of [`SeriesStep`].
const COUNTERS: [Counter; 5] = [
    Counter::CpuTime,
    Counter::DiskReadBytes,
    Counter::DiskWriteBytes,
    Counter::NetSentBytes,
    Counter::NetReceivedBytes,
];
type Counts = [f64; COUNTERS.len()];

/// A series that is being filled in. It holds one entry for each span in which a workflow was
/// active, and so is smaller than the history, which is bounded.
pub struct Series {
    view: View,
    steps: Steps,
    /// Everybody's usage by step, which tells what was measured then.
    recorded: Vec<Usage>,
    workflows: BTreeMap<Workflow, WorkflowUsage>,
    /// The longest span that an end of the period has cut.
    pub prorated_ms: u64,
    /// When the history begins. The step that has this time is only as long as its part after it.
    pub begins: UnixMs,
}

#[derive(Default)]
struct WorkflowUsage {
    total: Usage,
    spans: Vec<(Span, Counts)>,
}

impl WorkflowUsage {
    /// A workflow's children, hosts and devices share one entry for a span.
    fn add(&mut self, span: Span, counts: Counts) {
        match self.spans.last_mut() {
            Some((last, sums)) if *last == span => {
                sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            }
            _ => self.spans.push((span, counts)),
        }
    }
}

impl Series {
    /// An empty one.
    pub fn new(view: View, steps: Steps) -> Self {
        let recorded = vec![Usage::default(); steps.count()];
        Self { view, steps, recorded, workflows: BTreeMap::new(), prorated_ms: 0, begins: 0 }
    }

    /// Records one span of the history, in any order.
    pub fn add(&mut self, span: Span, rows: &Rows) {
        let steps: Vec<_> = self.steps.overlaps(span).collect();
        if steps.is_empty() {
            return;
        }
        if span.part_within(self.steps.whole) < 1.0 {
            self.prorated_ms = self.prorated_ms.max(span.length());
        }
        let mut all = Usage::default();
        for (key, usage) in rows.iter() {
            all += usage;
            if let Some(workflow) = self.view.row_of(&key.workflow) {
                let used = self.workflows.entry(workflow).or_default();
                used.total += usage;
                used.add(span, counts(usage));
            }
        }
        steps.into_iter().for_each(|(step, _)| self.recorded[step] += &all);
    }

    /// Notes that these resources were measured in a step, even if nobody used them.
    pub fn note_measured(&mut self, step: usize, zero: &Usage) {
        self.recorded.get_mut(step).into_iter().for_each(|recorded| *recorded += zero);
    }

    /// Whether anything was measured in any step.
    pub fn is_measured(&self) -> bool {
        self.recorded.iter().any(|usage| *usage != Usage::default())
    }

    /// The reply, which has yet to get its period.
    pub fn finish(self) -> SeriesReply {
        let seconds = self.steps.whole.seconds();
        let mut usages: Vec<_> = self.workflows.iter().collect();
        busiest::sort(&mut usages, |(_, used)| {
            let [cpu, read, written, sent, received] = counts(&used.total);
            [cpu / 1e9, read + written, sent + received].map(|amount| amount / seconds)
        });
        let (shown, rest) = usages.split_at(usages.len().min(MAX_WORKFLOWS));
        let row = |&(name, used): &(&Workflow, &WorkflowUsage)| SeriesRow {
            name: name.to_string(),
            steps: self.rates([used]),
        };
        SeriesReply {
            start: time::format(self.steps.whole.start).replace(".000", ""),
            step_seconds: self.steps.step_ms as f64 / 1e3,
            period: None,
            workflows: shown.iter().map(row).collect(),
            rest: if rest.is_empty() { Vec::new() } else { self.rates(rest.iter().map(|it| it.1)) },
            rest_count: rest.len() as u32,
        }
    }

    /// The rates of these workflows together.
    fn rates<'a>(&self, usages: impl IntoIterator<Item = &'a WorkflowUsage>) -> Vec<SeriesStep> {
        let mut total = Usage::default();
        let mut sums = vec![Counts::default(); self.recorded.len()];
        for used in usages {
            total += &used.total;
            for (span, counts) in &used.spans {
                for (step, part) in self.steps.overlaps(*span) {
                    sums[step].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count * part);
                }
            }
        }
        let rates = |(number, sum): (usize, Counts)| {
            let step = self.steps.step(number);
            let length =
                step.intersection(Span { start: self.begins, ..step }).unwrap_or(step).length();
            let [cpu, read, written, sent, received] = std::array::from_fn(|index| {
                let measured =
                    total.get(COUNTERS[index]).and(self.recorded[number].get(COUNTERS[index]));
                measured.map(|_| sum[index] * 1e3 / length as f64)
            });
            SeriesStep {
                cpu_cores: cpu.map(|nanoseconds| nanoseconds / 1e9),
                disk_read_bytes_per_second: read,
                disk_write_bytes_per_second: written,
                net_sent_bytes_per_second: sent,
                net_received_bytes_per_second: received,
            }
        };
        sums.into_iter().enumerate().map(rates).collect()
    }
}

fn counts(usage: &Usage) -> Counts {
    COUNTERS.map(|counter| usage.get(counter).unwrap_or(0) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::examples::*;

    fn series(seconds: u64, now: UnixMs) -> Series {
        Series::new(View::TOP_LEVEL, Steps::of_chart(Span::ending_at(now, 1000 * seconds), now))
    }

    fn add(series: &mut Series, [start, end]: [u64; 2], workflow: &str, cpu_seconds: u64) {
        let mut rows = Rows::default();
        rows.add(&key(workflow, "a1"), &cpu(cpu_seconds * 1_000_000_000));
        series.add(Span { start: start * 1000, end: end * 1000 }, &rows);
    }

    fn cores(steps: &[SeriesStep]) -> Vec<Option<f64>> {
        steps.iter().map(|step| step.cpu_cores).collect()
    }

    #[test]
    fn spans_are_spread_over_steps_and_what_was_not_measured_is_not_zero() {
        let mut series = series(8, 101_500);
        add(&mut series, [88, 96], "etl/1", 8);
        add(&mut series, [99, 100], "web", 1);
        add(&mut series, [100, 101], "late", 1);
        let reply = series.finish();
        assert_eq!((&*reply.start, reply.step_seconds), ("1970-01-01T00:01:32Z", 2.0));
        let [etl, web] = &reply.workflows[..] else { panic!("{reply:?}") };
        assert_eq!(cores(&etl.steps), [Some(1.0), Some(1.0), None, Some(0.0)]);
        assert_eq!(cores(&web.steps), [Some(0.0), Some(0.0), None, Some(0.5)]);
        assert_eq!(web.steps[3].disk_read_bytes_per_second, None);
    }

    #[test]
    fn a_history_that_is_younger_than_a_step_is_not_averaged_over_all_of_it() {
        let mut series = Series { begins: 7_210_000, ..series(3600, 7_225_000) };
        add(&mut series, [7210, 7220], "etl", 10);
        assert_eq!(cores(&series.finish().workflows[0].steps)[60], Some(1.0));
    }

    #[test]
    fn children_add_up_in_their_parent() {
        let mut series = series(2, 100_000);
        add(&mut series, [98, 100], "etl/1", 2);
        add(&mut series, [98, 100], "etl/2", 4);
        assert_eq!(cores(&series.finish().workflows[0].steps), [Some(3.0)]);
    }

    #[test]
    fn the_rest_keeps_the_total() {
        let mut series = series(2, 100_000);
        (1..=11).for_each(|job| add(&mut series, [99, 100], &format!("job-{job}"), 2 * job));
        let reply = series.finish();
        assert_eq!((reply.workflows.len(), &*reply.workflows[0].name), (8, "job-11"));
        assert_eq!((reply.rest_count, cores(&reply.rest)), (3, vec![Some(6.0)]));
    }

    #[test]
    fn a_step_under_way_is_divided_by_its_own_length() {
        let mut series = series(3600, 7_225_000);
        add(&mut series, [7200, 7220], "etl", 20);
        assert_eq!(cores(&series.finish().workflows[0].steps)[60], Some(1.0));
    }
}
