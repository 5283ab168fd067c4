//! Waits, response times and limits over time.

use std::collections::BTreeMap;

use tenantry_api::time;
use tenantry_api::v1::query::Kind;
use tenantry_api::v1::*;
use tenantry_model::Workflow;
use tenantry_usage::Steps;
use tonic::Status;

use super::Queries;
use super::fan_out::{TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::usage::DEFAULT_CHART_PERIOD;
use super::waits::Histograms;
use crate::validate::optional;

const MAX_NAMED_ROWS: usize = 8;
const MAX_LIMITS: usize = 1000;

/// By the kind and the name of a row.
type Waits = BTreeMap<(String, Option<String>), Vec<f64>>;

impl Queries {
    pub async fn timeline(&self, request: TimelineRequest) -> Result<TimelineReply, Status> {
        let asked = Asked::new(
            (&request.from, &request.to, request.since_seconds),
            Some(DEFAULT_CHART_PERIOD),
        )?;
        let workflow: Option<Workflow> = optional("workflow", &request.workflow)?;
        let (scope, steps) =
            (self.scope(&request.host).await?, Steps::of_chart(asked.span, asked.now));
        let query = Query {
            step_ms: steps.step_ms,
            ..query(Kind::Timeline, steps.whole, workflow.as_ref())
        };
        let answers = self.fan_out(&scope.agents, TIMEOUT, |_| query.clone()).await?;

        let store = self.stores.series.clone();
        self.compute(move || {
            let (mut waits, mut limits, mut histograms) =
                (Waits::new(), Vec::new(), Histograms::default());
            let (mut shown, mut coverage) =
                (vec![TimelineStep::default(); steps.count()], Coverage::new(steps.whole));
            answers.visit(&scope, steps.whole, &mut coverage, |_, answer| {
                histograms.add_measured(&answer);
                for (step, time) in shown.iter_mut().zip(&answer.steps) {
                    step.hosts += u32::from(time.milliseconds > 0.0);
                }
                for StepWait { step, kind, name, wait } in answer.step_waits {
                    let row = waits.entry((kind, name)).or_insert_with(|| vec![0.0; steps.count()]);
                    row.get_mut(step as usize).into_iter().for_each(|sum| *sum += wait);
                }
                limits.extend(answer.limits);
            });
            let with_children = |name: &Workflow| workflow.clone().filter(|it| it.covers(name));
            histograms.add_pushed(&store, steps, &with_children, &mut coverage)?;
            for (number, LatencyRow { requests, p50_seconds, p99_seconds, .. }) in
                histograms.by_step()
            {
                if let Some(step) = shown.get_mut(number as usize) {
                    *step = TimelineStep { requests, p50_seconds, p99_seconds, ..*step };
                }
            }
            limits.sort_by(|a, b| b.binding_seconds.total_cmp(&a.binding_seconds));
            limits.truncate(MAX_LIMITS);
            Ok(TimelineReply {
                period: coverage.finish(),
                start: time::format(steps.whole.start),
                step_seconds: steps.step_ms as f64 / 1e3,
                steps: shown,
                waits: rows(waits),
                limits,
            })
        })
        .await?
    }
}

/// Longest first, with all but the longest named ones in the rest.
fn rows(waits: Waits) -> Vec<TimelineRow> {
    let total = |row: &TimelineRow| row.wait.iter().sum::<f64>();
    let mut rows = Vec::from_iter(waits.into_iter().map(|((kind, name), wait)| TimelineRow {
        kind,
        name,
        wait,
    }));
    rows.sort_by(|a, b| total(b).total_cmp(&total(a)));
    let mut named = 0;
    let is_rest = |row: &mut TimelineRow| {
        named += usize::from(row.name.is_some());
        row.kind == "rest" || (row.name.is_some() && named > MAX_NAMED_ROWS)
    };
    let rest = rows
        .extract_if(.., is_rest)
        .map(|row| row.wait)
        .reduce(|sum, wait| sum.iter().zip(wait).map(|(sum, wait)| sum + wait).collect());
    rows.extend(rest.map(|wait| TimelineRow { kind: "rest".into(), name: None, wait }));
    rows
}
