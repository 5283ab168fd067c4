//! An agent's answers to the controller's queries, from its recorder.

mod coverage;
mod explain;
mod latency;
mod resources;
mod timeline;
mod usage;

use std::borrow::Cow;
use std::time::Instant;

use tenantry_api::v1::query::Kind;
use tenantry_api::v1::{Answer, DecisionRow, Query};
use tenantry_model::{Label, Workflow};
use tenantry_usage::{Span, Steps, View};

use self::coverage::Coverage;
pub use self::explain::remedy;
pub use self::latency::histograms;
use crate::EventLog;
use crate::store::Store;

/// The most decisions in one answer.
pub const MAX_DECISIONS: usize = 20_000;
/// The largest encoded answer. It shares its stream with the reports.
pub const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_STEPS: usize = 1000;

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
    let coverage = Coverage::read(reader)?;
    let row_of = |name: &Workflow| view.row_of(name);
    let with_children = |name: &Workflow| workflow.clone().filter(|it| it.covers(name));
    match query.kind() {
        Kind::Usage => answer.usage = usage::entries(reader, &view, &coverage)?,
        Kind::Activity => {
            answer.usage = usage::entries(reader, &view, &coverage)?;
            answer.levels = usage::levels(reader, &view)?;
            answer.resources = resources::rows(reader, &View::TOP_LEVEL, host)?;
        }
        Kind::Series => {
            let shown = Steps { whole: asked, ..steps };
            answer.series = Some(usage::series(reader, view, host, shown, &coverage)?);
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
            answer.step_waits = timeline::waits(reader, workflow.as_ref(), &coverage)?;
            answer.limits = timeline::limits(reader, workflow.as_ref(), host)?;
            if workflow.is_some() {
                answer.histograms = histograms(reader, &with_children)?;
            }
        }
        Kind::Decisions => {
            let is_wanted = |row: &DecisionRow| {
                workflow.as_ref().is_none_or(|it| it.is_related_to(&row.workflow))
            };
            let (rows, damaged) = decisions.read(asked, is_wanted, MAX_DECISIONS, deadline)?;
            reader.damaged.extend(damaged.into_iter().map(|it| it.shifted(query.clock_offset_ms)));
            answer.decisions = rows;
        }
    }
    answer.prorated_ms = reader.prorated_ms;
    answer.steps = coverage.times(reader);
    answer.missing = coverage.missing(reader, -query.clock_offset_ms);
    Ok(answer)
}

/// For `Reader::grouped`, from a function on workflows.
fn renaming(rename: impl Fn(&Workflow) -> Option<Workflow>) -> impl Fn(&str) -> Option<Cow<str>> {
    move |name| Some(rename(&name.parse().ok()?)?.to_string().into())
}

fn present(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

#[cfg(test)]
mod tests;
