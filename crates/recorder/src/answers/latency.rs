//! Histograms of response times.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use tenantry_api::v1::Histogram;
use tenantry_model::{Latencies, Workflow};
use tenantry_usage::{Span, Steps};

use super::renaming;
use crate::store::{Reader, Store};
use crate::tables::{LATENCY, PENDING, latency_stat};

/// The last report of a period has ended within this time.
const LAST_REPORT_MS: u64 = 1200;

type RowOf<'a> = &'a dyn Fn(&Workflow) -> Option<Workflow>;

/// By step, with each workflow's requests in the row that `row_of` names, if it names one.
pub fn histograms(reader: &mut Reader, row_of: RowOf) -> anyhow::Result<Vec<Histogram>> {
    let totals = reader.grouped(&LATENCY, &renaming(row_of))?;
    let mut all: BTreeMap<(u32, &str), Latencies> = BTreeMap::new();
    let mut rows = Vec::from_iter(totals.rows());
    rows.sort_unstable_by_key(|row| (row.step, row.texts::<2>(), Reverse(row.number(2))));
    for histogram in rows.chunk_by(|a, b| (a.step, a.texts::<2>()) == (b.step, b.texts())) {
        let [workflow, outcome] = histogram[0].texts();
        let latencies = all.entry((histogram[0].step, workflow)).or_default();
        // Prorated counts are not whole. What rounding takes from one bucket goes to the next.
        let mut carry = 0.5;
        for row in histogram {
            let requests = row.values[0] + carry;
            carry = requests.fract();
            if requests >= 1.0 {
                latencies.add_stat(&latency_stat(outcome, row.number(2)), requests as u64);
            }
        }
    }
    Ok(all.iter().map(|((step, workflow), it)| Histogram::new(*step, workflow, it)).collect())
}

/// The same, and the requests that were pending at the end of the period.
pub fn with_pending(
    store: &Store,
    reader: &mut Reader,
    row_of: RowOf,
    deadline: Instant,
) -> anyhow::Result<Vec<Histogram>> {
    let mut all = histograms(reader, row_of)?;
    let last = Steps::single(Span::ending_at(reader.steps.whole.end, LAST_REPORT_MS));
    for row in store.reader(last, deadline).totals(&PENDING)?.rows() {
        let Some(workflow) = row_of(&row.texts::<1>()[0].parse()?) else { continue };
        let mut latencies = Latencies::default();
        latencies.add_pending(0, row.values[0] as u64);
        all.push(Histogram::new(0, workflow.as_str(), &latencies));
    }
    Ok(all)
}
