//! An agent's answers to the controller's queries, from its recorder.

mod explain;
mod latency;
mod resources;
mod timeline;
mod usage;

use std::borrow::Cow;
use std::time::Instant;

use tenantry_api::v1::query::Kind;
use tenantry_api::v1::{Answer, DecisionRow, MissingSpan, Query, RecordedTime};
use tenantry_model::{Label, Usage, Workflow};
use tenantry_usage::{Span, Steps, View};

pub use self::explain::remedy;
pub use self::latency::histograms;
use crate::EventLog;
use crate::store::{Reader, Store};
use crate::tables::COVERAGE;

/// A shorter gap is the second under way, or a report that came late.
const MIN_GAP_MS: u64 = 2500;
const MAX_GAPS: usize = 100;
const MAX_STEPS: usize = 1000;
const MAX_DECISIONS: usize = 20_000;

/// Fails after the `deadline`.
pub fn answer(
    query: &Query,
    host: &Label,
    (store, decisions): (&Store, &EventLog<DecisionRow>),
    deadline: Instant,
) -> anyhow::Result<Answer> {
    let asked = Span { start: query.from_ms, end: query.to_ms };
    let workflow: Option<Workflow> = query.workflow.as_deref().map(str::parse).transpose()?;
    let period = asked.shifted(query.clock_offset_ms);
    let steps = match query.step_ms {
        0 => Steps::single(period),
        step_ms => Steps { whole: period, step_ms },
    };
    anyhow::ensure!(
        (1..=MAX_STEPS).contains(&steps.count()),
        "the period has no steps, or too many"
    );
    let (reader, view) = (&mut store.reader(steps, deadline), View::of(workflow.clone()));
    let mut answer = Answer::default();
    let covered = read_coverage(reader, &mut answer.steps)?;
    let row_of = |name: &Workflow| view.row_of(name);
    let with_children = |name: &Workflow| workflow.clone().filter(|it| it.covers(name));
    match query.kind() {
        Kind::Usage => answer.usage = usage::entries(reader, &view, &answer.steps[0])?,
        Kind::Activity => {
            answer.usage = usage::entries(reader, &view, &answer.steps[0])?;
            answer.levels = usage::levels(reader, &view)?;
            answer.resources = resources::rows(reader, &View::TOP_LEVEL, host)?;
        }
        Kind::Series => {
            let shown = Steps { whole: asked, ..steps };
            answer.series = Some(usage::series(reader, view, host, shown, &answer.steps)?);
        }
        Kind::Resources => answer.resources = resources::rows(reader, &view, host)?,
        Kind::Latency => {
            answer.histograms = latency::with_pending(store, reader, &row_of, deadline)?
        }
        Kind::Explain => {
            answer.waits = explain::waits(reader, query, host)?;
            answer.histograms = latency::with_pending(store, reader, &with_children, deadline)?;
        }
        Kind::Timeline => {
            answer.step_waits = timeline::waits(reader, workflow.as_ref(), &answer.steps)?;
            answer.limits = timeline::limits(reader, workflow.as_ref(), host)?;
            if workflow.is_some() {
                answer.histograms = histograms(reader, &with_children)?;
            }
        }
        Kind::Decisions => {
            let is_wanted = |row: &DecisionRow| {
                workflow.as_ref().is_none_or(|it| it.is_related_to(&row.workflow))
            };
            (answer.decisions, _) = decisions.read(asked, is_wanted, MAX_DECISIONS, deadline)?;
        }
    }
    answer.prorated_ms = reader.prorated_ms;
    // What is damaged does not count as recorded.
    let intact = Vec::from_iter(
        covered.iter().flat_map(|span| span.without(reader.damaged.iter().copied())),
    );
    for (number, time) in answer.steps.iter_mut().enumerate().filter(|_| !reader.damaged.is_empty())
    {
        if !intact.iter().any(|span| span.intersection(steps.step(number)).is_some()) {
            time.milliseconds = 0.0;
        }
    }
    answer.missing = missing(reader, covered, -query.clock_offset_ms);
    Ok(answer)
}

/// Fills in how much of each step was recorded, and returns the spans that were.
fn read_coverage(reader: &mut Reader, steps: &mut Vec<RecordedTime>) -> anyhow::Result<Vec<Span>> {
    let mut times = vec![(0.0, Usage::default()); reader.steps.count()];
    let (mut covered, all_steps) = (Vec::<Span>::new(), reader.steps);
    reader.scan(&COVERAGE, &mut |batch, placement| {
        for (interval, &[from, to, measured]) in batch.spans.iter().zip(batch.cells.as_chunks().0) {
            let Some((placed, part)) = placement.of(*interval) else { continue };
            let span = Span { start: from as u64, end: to as u64 };
            for (step, share) in all_steps.overlaps(placed) {
                times[step].0 += span.length() as f64 * part * share;
                times[step].1 += &Usage::from_words(&[measured as u64]);
            }
            match covered.last_mut() {
                Some(last) if last.end == span.start => last.end = span.end,
                _ => covered.push(span),
            }
        }
        Ok(())
    })?;
    let time = |(milliseconds, zero): (f64, Usage)| RecordedTime {
        milliseconds,
        zero_usage: zero.to_words(),
    };
    steps.extend(times.into_iter().map(time));
    Ok(covered)
}

/// The longest gaps, moved by `shift`.
fn missing(reader: &Reader, covered: Vec<Span>, shift: i64) -> Vec<MissingSpan> {
    let whole = reader.steps.whole;
    let unrecorded = whole.without(covered.into_iter().chain(reader.damaged.iter().copied()));
    let unrecorded =
        unrecorded.into_iter().filter(|gap| gap.length() >= MIN_GAP_MS || *gap == whole);
    let damaged = whole.without(whole.without(reader.damaged.iter().copied()));
    let mut gaps: Vec<_> = unrecorded
        .map(|gap| (gap, "the agent has no record of that time"))
        .chain(damaged.into_iter().map(|gap| (gap, "a segment of the recorder is damaged")))
        .collect();
    gaps.sort_by_key(|(gap, _)| std::cmp::Reverse(gap.length()));
    let describe = |(gap, reason): (Span, &str)| {
        let Span { start, end } = gap.shifted(shift);
        MissingSpan { from_ms: start, to_ms: end, reason: reason.into() }
    };
    gaps.into_iter().take(MAX_GAPS).map(describe).collect()
}

/// For [`Reader::grouped`], from a function on workflows.
fn renaming(rename: impl Fn(&Workflow) -> Option<Workflow>) -> impl Fn(&str) -> Option<Cow<str>> {
    move |name| Some(rename(&name.parse().ok()?)?.to_string().into())
}

fn present(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

#[cfg(test)]
mod tests;
