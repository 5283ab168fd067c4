//! Totals, rates and series of usage.

use std::time::Duration;

use tenantry_api::v1::query::Kind;
use tenantry_api::v1::*;
use tenantry_model::{Label, Usage, Workflow};
use tenantry_usage::{Detail, Live, RowKey, Rows, Series, Span, Steps, UnixMs};
use tonic::Status;

use super::fan_out::{TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::{Queries, Scope, summary};
use crate::core::{Event, stopping};
use crate::usage::worker::{FromHistory, Total};
use crate::validate::view;

pub(super) const DEFAULT_CHART_PERIOD: Duration = Duration::from_secs(300);
/// Reports come a second apart, give or take, so one has ended in any such period.
const SECOND_MS: u64 = 1100;

impl Queries {
    /// From the history. Where that has only sums over hosts, the detail is from the agents.
    pub async fn usage(&self, request: UsageRequest) -> Result<UsageReply, Status> {
        let view = view(&request.workflow, &request.by)?;
        let asked = Asked::new((&request.from, &request.to, request.since_seconds), None)?;
        let scope = self.scope(&request.host).await?;
        // The second under way counts whole.
        let period = if asked.ends_now() {
            Span { start: asked.span.start, ..Span::ALL }
        } else {
            asked.span
        };
        let (total, begins) = self.total(period).await?;
        let first = begins.unwrap_or(asked.span.end).min(asked.span.end.saturating_sub(1));
        let start = if asked.span.start == 0 { first } else { asked.span.start };
        let mut coverage = Coverage::new(Span { start, ..asked.span });

        let needs_hosts = view.detail != Detail::Workflow || scope.host.is_some();
        let summed = total.summed.filter(|_| needs_hosts);
        let (mut totals, mut answers) = (vec![total], None);
        if let Some(summed) = summed {
            totals.clear();
            let around =
                [Span { end: summed.start, ..period }, Span { start: summed.end, ..period }];
            for part in around.into_iter().filter(|part| part.start < part.end) {
                totals.push(self.total(part).await?.0);
            }
            let summed = summed.intersection(coverage.span).unwrap_or(coverage.span);
            let query = query(Kind::Usage, summed, view.parent.as_ref());
            answers =
                Some((summed, self.fan_out(&scope.agents, TIMEOUT, |_| query.clone()).await?));
        }
        let live = self.live(&scope).await?;
        self.compute(move || {
            let mut rows = Rows::default();
            for total in totals {
                let wanted = total.rows.iter().filter(|(key, _)| scope.has(&key.host));
                wanted.for_each(|(key, usage)| rows.add(key, usage));
                coverage.prorated_ms = coverage.prorated_ms.max(total.prorated_ms);
            }
            coverage.is_measured = !rows.is_empty();
            if answers.as_ref().is_none_or(|(summed, _)| *summed != coverage.span) {
                add_unstored(&scope, &mut coverage, asked, begins);
            }
            if let Some((summed, answers)) = answers {
                answers.visit(&scope, summed, &mut coverage, |host, answer| {
                    entries(host, &answer).for_each(|(key, usage)| rows.add(&key, &usage));
                });
            }
            UsageReply { workflows: view.usage(&rows, live.levels()), period: coverage.finish() }
        })
        .await
    }

    async fn total(&self, period: Span) -> Result<FromHistory<Total>, Status> {
        self.core.ask(|reply| Event::GetUsage(period, reply)).await?.await.map_err(stopping)?
    }

    pub async fn activity(&self, request: ActivityRequest) -> Result<ActivityReply, Status> {
        let (view, scope) =
            (view(&request.workflow, &request.by)?, self.scope(&request.host).await?);
        let Some(at) = &request.at else {
            let live = self.live(&scope).await?;
            let present = move || {
                let mut coverage = Coverage::new(Asked::last(Duration::from_secs(1)).span);
                coverage.is_measured = !live.is_empty();
                for (host, _) in scope.absent(&scope.host_log(), coverage.span) {
                    coverage.add_gap(Some(host), coverage.span, "its agent is not connected");
                }
                ActivityReply { period: coverage.finish(), ..live.activity(&view) }
            };
            return self.compute(present).await;
        };
        let period = Asked::ending_at(at, SECOND_MS)?.span;
        let query = query(Kind::Activity, period, view.parent.as_ref());
        let answers = self.fan_out(&scope.agents, TIMEOUT, |_| query.clone()).await?;
        self.compute(move || {
            let (mut rates, mut levels, mut resources) = (Vec::new(), Vec::new(), Vec::new());
            let mut coverage = Coverage::new(period);
            answers.visit(&scope, period, &mut coverage, |host, mut answer| {
                let Some(time) = answer.steps.first().filter(|time| time.milliseconds > 0.0) else {
                    return;
                };
                rates.extend(
                    entries(host, &answer)
                        .map(|(key, it)| (key, it.scaled(1e3 / time.milliseconds))),
                );
                for (workflow, level) in
                    answer.levels.iter().filter_map(|it| Some((it.workflow.parse().ok()?, it)))
                {
                    let key = RowKey { workflow, host: host.clone(), device: None };
                    rates.push((key.clone(), Usage::from_words(&time.zero_usage)));
                    levels.push((key, level.levels()));
                }
                resources.append(&mut answer.resources);
            });
            // As in the present, a bottleneck names only workflows that a limit can hold back.
            for row in &mut resources {
                row.workflows.retain(|user| user.name != Workflow::unwatched().as_str());
            }
            let worst = summary::resources(&resources, period.seconds())
                .into_iter()
                .find(|it| it.overloaded);
            let bottleneck =
                worst.and_then(|ResourceSummary { name, host, slowdown, workflows, .. }| {
                    Some(Bottleneck { resource: name, host, slowdown: slowdown?, workflows })
                });
            let workflows = view.activity(rates.into_iter(), levels.into_iter());
            ActivityReply { workflows, bottleneck, period: coverage.finish() }
        })
        .await
    }

    async fn live(&self, scope: &Scope) -> Result<Live, Status> {
        self.core.ask(|reply| Event::GetLive(scope.host.clone(), reply)).await
    }

    /// One host's is from its agent, and the cluster's from the history.
    pub async fn series(&self, request: SeriesRequest) -> Result<SeriesReply, Status> {
        let asked = Asked::new(
            (&request.from, &request.to, request.since_seconds),
            Some(DEFAULT_CHART_PERIOD),
        )?;
        let (view, scope) = (view(&request.workflow, &None)?, self.scope(&request.host).await?);
        let steps = Steps::of_chart(asked.span, asked.now);
        let (mut coverage, series) = (Coverage::new(steps.whole), Series::new(view.clone(), steps));
        if scope.host.is_none() {
            let series =
                self.core.ask(|reply| Event::GetSeries(series, steps.whole, reply)).await?;
            let (mut series, begins) = series.await.map_err(stopping)??;
            series.begins = begins.unwrap_or(0);
            let finish = move || {
                (coverage.prorated_ms, coverage.is_measured) =
                    (series.prorated_ms, series.is_measured());
                add_unstored(&scope, &mut coverage, asked, begins);
                SeriesReply { period: coverage.finish(), ..series.finish() }
            };
            return self.compute(finish).await;
        }
        let query = Query {
            step_ms: steps.step_ms,
            ..query(Kind::Series, steps.whole, view.parent.as_ref())
        };
        let answers = self.fan_out(&scope.agents, TIMEOUT, |_| query.clone()).await?;
        self.compute(move || {
            let mut reply = series.finish();
            answers.visit(&scope, steps.whole, &mut coverage, |_, answer| {
                // Of several agents under one name, the one with the most workflows is shown.
                let theirs = answer.series.filter(|it| it.workflows.len() > reply.workflows.len());
                reply = theirs.unwrap_or(std::mem::take(&mut reply));
            });
            SeriesReply { period: coverage.finish(), ..reply }
        })
        .await
    }
}

/// Notes what the history lacks.
fn add_unstored(scope: &Scope, coverage: &mut Coverage, asked: Asked, begins: Option<UnixMs>) {
    scope.add_unreported(coverage, asked.now, begins);
    if scope.round_seconds > 1 {
        let reason = "in a cluster of this size, the hosts' totals are stored round-robin";
        coverage.add_gap(None, Span::ending_at(asked.now, 1000 * scope.round_seconds), reason);
    }
}

fn entries(host: &Label, answer: &Answer) -> impl Iterator<Item = (RowKey, Usage)> {
    answer.usage.iter().filter_map(|UsageEntry { workflow, device, usage }| {
        let device = device.as_ref().and_then(|device| device.parse().ok());
        Some((
            RowKey { workflow: workflow.parse().ok()?, host: host.clone(), device },
            Usage::from_words(usage),
        ))
    })
}
