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

/// By the kind and the name of a row, and by step.
type Waits = BTreeMap<(String, Option<String>), BTreeMap<u32, f64>>;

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
                    *waits.entry((kind, name)).or_default().entry(step).or_default() += wait;
                }
                limits.extend(answer.limits);
            });
            let with_children = |name: &Workflow| workflow.clone().filter(|it| it.covers(name));
            histograms.add_pushed(&store, &scope, steps, &with_children, &mut coverage)?;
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
                waits: rows(waits, steps.count()),
                limits,
            })
        })
        .await?
    }
}

/// Longest first, with all but the longest named ones in the rest.
fn rows(waits: Waits, steps: usize) -> Vec<TimelineRow> {
    let mut longest_first =
        Vec::from_iter(waits.into_iter().map(|it| (it.1.values().sum::<f64>(), it)));
    longest_first.sort_by(|a, b| b.0.total_cmp(&a.0));
    let empty = |kind, name| TimelineRow { kind, name, wait: vec![0.0; steps] };
    let (mut rows, mut rest) = (Vec::<TimelineRow>::new(), None);
    for (_, ((kind, name), by_step)) in longest_first {
        let named = rows.iter().filter(|row| row.name.is_some()).count();
        let has_room =
            rows.len() < 2 * MAX_NAMED_ROWS && (name.is_none() || named < MAX_NAMED_ROWS);
        let row = match has_room && kind != "rest" {
            true => rows.push_mut(empty(kind, name)),
            false => rest.get_or_insert_with(|| empty("rest".into(), None)),
        };
        for (step, wait) in by_step {
            row.wait.get_mut(step as usize).into_iter().for_each(|sum| *sum += wait);
        }
    }
    rows.extend(rest);
    rows
}
