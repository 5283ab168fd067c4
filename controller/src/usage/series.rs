//! Usage over time: the history's spans, prorated over even steps.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use tenantry_api::v1::{SeriesReply, SeriesRow, SeriesStep};
use tenantry_model::{Counter, Usage, Workflow};

use super::downsampling::Span;
use super::rows::Rows;
use super::view::View;
use super::{UnixMs, busiest};

const MAX_STEPS: u64 = 144;
const MAX_WORKFLOWS: usize = 8;
/// These fit the steps to which history is downsampled. Longer ones are whole days.
const STEPS_MS: [u64; 6] = [2_000, 5_000, 10_000, 60_000, 600_000, 3_600_000];
const DAY_MS: u64 = 86_400_000;
/// A step that is under way is shown in pieces of this length, as one report more or less would
/// sway a shorter one.
const PIECE_MS: u64 = 10_000;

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
    whole: Span,
    step_ms: u64,
    /// Everybody's usage by step, which tells what was measured then.
    recorded: Vec<Usage>,
    workflows: BTreeMap<Workflow, WorkflowUsage>,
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
    /// For the `length` up to `now`. Steps begin at round times, so they stay put as time passes.
    pub fn new(view: View, length: Duration, now: UnixMs) -> Self {
        let length = (length.as_millis() as u64).max(1);
        let least = length.div_ceil(MAX_STEPS);
        let step_ms = STEPS_MS.into_iter().find(|step| *step >= least);
        let step_ms = step_ms.unwrap_or(least.next_multiple_of(DAY_MS));
        let end = now - now % step_ms.min(PIECE_MS);
        let start = end.next_multiple_of(step_ms).saturating_sub(length.next_multiple_of(step_ms));
        let recorded = vec![Usage::default(); (end - start).div_ceil(step_ms) as usize];
        Self { view, whole: Span { start, end }, step_ms, recorded, workflows: BTreeMap::new() }
    }

    pub fn start(&self) -> UnixMs {
        self.whole.start
    }

    /// Records one span of the history, in any order.
    pub fn add(&mut self, span: Span, rows: &Rows) {
        let steps: Vec<_> = self.overlaps(span).collect();
        if steps.is_empty() {
            return;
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

    pub fn finish(self) -> SeriesReply {
        let seconds = (self.whole.end - self.whole.start) as f64 / 1e3;
        let mut usages: Vec<_> = self.workflows.iter().collect();
        busiest::sort(&mut usages, |(_, used)| {
            let [cpu, read, written, sent, received] = counts(&used.total);
            [cpu / 1e9, read + written, sent + received].map(|amount| amount / seconds)
        });
        let (shown, rest) = usages.split_at(usages.len().min(MAX_WORKFLOWS));
        let row = |&(name, used): &(&Workflow, &WorkflowUsage)| SeriesRow {
            name: name.to_string(),
            steps: self.steps([used]),
        };
        let start = UNIX_EPOCH + Duration::from_millis(self.whole.start);
        SeriesReply {
            start: humantime::format_rfc3339_seconds(start).to_string(),
            step_seconds: self.step_ms as f64 / 1e3,
            workflows: shown.iter().map(row).collect(),
            rest: if rest.is_empty() { Vec::new() } else { self.steps(rest.iter().map(|it| it.1)) },
            rest_count: rest.len() as u32,
        }
    }

    fn step(&self, number: usize) -> Span {
        let start = self.whole.start + number as u64 * self.step_ms;
        Span { start, end: self.whole.end.min(start + self.step_ms) }
    }

    /// The steps that a span reaches, each with its part of the span.
    fn overlaps(&self, span: Span) -> impl Iterator<Item = (usize, f64)> {
        let first = (span.start.saturating_sub(self.whole.start) / self.step_ms) as usize;
        let part = move |step: Span| span.part_after(step.start) - span.part_after(step.end);
        (first..self.recorded.len())
            .map(move |number| (number, part(self.step(number))))
            .take_while(|(_, part)| *part > 0.0)
    }

    /// The rates of these workflows together.
    fn steps<'a>(&self, usages: impl IntoIterator<Item = &'a WorkflowUsage>) -> Vec<SeriesStep> {
        let mut total = Usage::default();
        let mut sums = vec![Counts::default(); self.recorded.len()];
        for used in usages {
            total += &used.total;
            for (span, counts) in &used.spans {
                for (step, part) in self.overlaps(*span) {
                    sums[step].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count * part);
                }
            }
        }
        let rates = |(number, sum): (usize, Counts)| {
            let Span { start, end } = self.step(number);
            let [cpu, read, written, sent, received] = std::array::from_fn(|index| {
                let measured =
                    total.get(COUNTERS[index]).and(self.recorded[number].get(COUNTERS[index]));
                measured.map(|_| sum[index] * 1e3 / (end - start) as f64)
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
    use crate::usage::rows::examples::*;

    fn series(seconds: u64, now: UnixMs) -> Series {
        Series::new(View::TOP_LEVEL, Duration::from_secs(seconds), now)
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
        assert_eq!(cores(&series.finish().workflows[0].steps)[59], Some(1.0));
    }

    #[test]
    fn any_length_has_few_steps() {
        for seconds in [0, 1, 288, 289, 86_400, 86_401, 20_000_000, 3_000_000_000] {
            let steps = series(seconds, 1_800_000_012_345).recorded.len() as u64;
            assert!((1..=MAX_STEPS).contains(&steps), "{steps} steps for {seconds} s");
        }
    }
}
