//! Keeps the history under its size. It gives up detail before it gives up any total.

use jiff::tz::TimeZone;
use tenantry_model::Label;
use tenantry_usage::{RowKey, Rows, UnixMs};

use super::downsampling::{Pace, plan};
use super::history::Spans;

/// The ways to make room, in the order in which they are tried.
const MEASURES: [Measure; 7] = [
    Measure::Downsample(Pace::Times(1)),
    Measure::Merge(over_hosts),
    Measure::Downsample(Pace::Times(8)),
    Measure::Downsample(Pace::Times(64)),
    Measure::Downsample(Pace::Times(512)),
    Measure::Downsample(Pace::Months),
    Measure::Merge(top_level),
];

enum Measure {
    Downsample(Pace),
    /// Merges the rows of the oldest spans under these keys.
    Merge(fn(&RowKey) -> RowKey),
}

pub struct Retention {
    max_bytes: u64,
    zone: TimeZone,
    /// For each measure that merges, the end of the last span that it has been through.
    merged_until: [UnixMs; MEASURES.len()],
}

/// The row that has this one's usage in a sum over all hosts and devices.
pub fn over_hosts(key: &RowKey) -> RowKey {
    RowKey { workflow: key.workflow.clone(), host: Label::all_hosts(), device: None }
}

fn top_level(key: &RowKey) -> RowKey {
    RowKey { workflow: key.workflow.truncated(1), ..over_hosts(key) }
}

impl Retention {
    pub fn new(max_bytes: u64, zone: TimeZone) -> Self {
        Self { max_bytes, zone, merged_until: Default::default() }
    }

    /// Returns whether any row has changed its key, or is gone.
    pub fn apply(&mut self, spans: &mut Spans, now: UnixMs) -> anyhow::Result<bool> {
        let (mut sizes, mut has_changed) = (spans.sizes()?, false);
        let excess = |bytes: u64| bytes.saturating_sub(self.max_bytes);
        for (measure, merged_until) in MEASURES.iter().zip(&mut self.merged_until) {
            match measure {
                Measure::Downsample(pace) => {
                    for (wider, merged) in plan(sizes.keys().copied(), now, *pace, &self.zone) {
                        let mut rows = Rows::default();
                        for span in merged.into_iter().chain([wider]) {
                            rows = spans.take(span, rows)?;
                            sizes.remove(&span);
                        }
                        sizes.insert(wider, spans.add(wider, &rows)?);
                    }
                }
                Measure::Merge(rekey) => {
                    let (mut bytes, from) = (sizes.values().sum(), *merged_until);
                    for (span, size) in sizes.iter_mut().filter(|(span, _)| span.end >= from) {
                        if excess(bytes) == 0 {
                            break;
                        }
                        let rows = spans.take(*span, Rows::default())?.grouped(rekey);
                        let before = std::mem::replace(size, spans.add(*span, &rows)?);
                        (bytes, *merged_until, has_changed) =
                            (bytes + *size - before, span.end.min(now), true);
                    }
                }
            }
            if excess(sizes.values().sum()) == 0 {
                return Ok(has_changed);
            }
        }
        let mut bytes = sizes.values().sum();
        while excess(bytes) > 0
            && let Some((oldest, size)) = sizes.pop_first()
        {
            spans.take(oldest, Rows::default())?;
            bytes -= size;
        }
        Ok(true)
    }
}
