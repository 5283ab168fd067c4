//! Waits at resources, and response times.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenantry_api::v1::query::Kind;
use tenantry_api::v1::*;
use tenantry_model::{Latencies, Statistic, Workflow};
use tenantry_recorder::{Store, histograms};
use tenantry_usage::Steps;
use tonic::Status;

use super::fan_out::{TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::{Queries, Scope, summary, unreadable};
use crate::validate::view;

const DEFAULT_PERIOD: Duration = Duration::from_secs(10);

/// By step and workflow. Those that an application has pushed are apart.
#[derive(Default)]
pub struct Histograms {
    measured: BTreeMap<(u32, String), Latencies>,
    pushed: BTreeMap<(u32, String), Latencies>,
}

impl Queries {
    pub async fn resources(&self, request: RecentRequest) -> Result<ResourcesReply, Status> {
        let period =
            Asked::new((&request.from, &request.to, request.since_seconds), Some(DEFAULT_PERIOD))?
                .span;
        let (view, scope) = (view(&request.workflow, &None)?, self.scope(&request.host).await?);
        let query = query(Kind::Resources, period, view.parent.as_ref());
        let answers = self.fan_out(&scope.agents, TIMEOUT, |_| query.clone()).await?;
        self.compute(move || {
            let (mut resources, mut coverage) = (Vec::new(), Coverage::new(period));
            answers.visit(&scope, period, &mut coverage, |_, answer| {
                resources.extend(answer.resources)
            });
            resources.sort_by(|a, b| a.name.cmp(&b.name));
            let seconds = period.seconds();
            let summaries = match view.parent {
                None => summary::resources(&resources, seconds),
                Some(_) => Vec::new(),
            };
            ResourcesReply { seconds, resources, summaries, period: coverage.finish() }
        })
        .await
    }

    pub async fn latency(&self, request: RecentRequest) -> Result<LatencyReply, Status> {
        let period =
            Asked::new((&request.from, &request.to, request.since_seconds), Some(DEFAULT_PERIOD))?
                .span;
        let (view, scope) = (view(&request.workflow, &None)?, self.scope(&request.host).await?);
        let query = query(Kind::Latency, period, view.parent.as_ref());
        let answers = self.fan_out(&scope.agents, TIMEOUT, |_| query.clone()).await?;
        let store = self.stores.series.clone();
        self.compute(move || {
            let (mut all, mut coverage) = (Histograms::default(), Coverage::new(period));
            answers.visit(&scope, period, &mut coverage, |_, answer| all.add_measured(&answer));
            all.add_pushed(
                &store,
                &scope,
                Steps::single(period),
                &|name| view.row_of(name),
                &mut coverage,
            )?;
            coverage.is_measured |= !all.pushed.is_empty();
            Ok(LatencyReply {
                seconds: period.seconds(),
                workflows: all.rows(),
                period: coverage.finish(),
            })
        })
        .await?
    }
}

impl Histograms {
    pub fn add_measured(&mut self, answer: &Answer) {
        merge(&mut self.measured, &answer.histograms);
    }

    /// They are from no host in particular, so a query about one has none.
    pub fn add_pushed(
        &mut self,
        store: &Store,
        scope: &Scope,
        steps: Steps,
        row_of: &dyn Fn(&Workflow) -> Option<Workflow>,
        coverage: &mut Coverage,
    ) -> Result<(), Status> {
        if scope.host.is_some() {
            return Ok(());
        }
        let mut reader = store.reader(steps, Instant::now() + TIMEOUT);
        merge(&mut self.pushed, &histograms(&mut reader, row_of).map_err(unreadable)?);
        coverage.add_damaged(reader.damaged);
        Ok(())
    }

    /// They are the same requests, and the application has the better view of them.
    pub fn by_step(&self) -> impl Iterator<Item = (u32, LatencyRow)> {
        let best: BTreeMap<_, _> = self.measured.iter().chain(&self.pushed).collect();
        best.into_iter().map(|(key @ (step, name), latencies)| {
            let pending = self.measured.get(key).map_or(0, Latencies::pending);
            (
                *step,
                LatencyRow {
                    pending,
                    ..latency_row(name, latencies, self.pushed.contains_key(key))
                },
            )
        })
    }

    pub fn rows(&self) -> Vec<LatencyRow> {
        self.by_step().map(|(_, row)| row).collect()
    }
}

fn merge(all: &mut BTreeMap<(u32, String), Latencies>, histograms: &[Histogram]) {
    histograms
        .iter()
        .for_each(|it| it.add_to(all.entry((it.step, it.workflow.clone())).or_default()));
}

fn latency_row(name: &str, latencies: &Latencies, is_pushed: bool) -> LatencyRow {
    let untrusted = latencies.why_untrusted().map(|why| why.to_string());
    let reason = untrusted.or((latencies.requests() == 0).then(|| "no request has ended".into()));
    let seconds = |statistic| reason.is_none().then(|| latencies.seconds(statistic));
    let percentile = |percent| seconds(Statistic::Percentile(percent));
    LatencyRow {
        name: name.into(),
        requests: latencies.requests(),
        mean_seconds: seconds(Statistic::Mean),
        p50_seconds: percentile(50.0),
        p90_seconds: percentile(90.0),
        p99_seconds: percentile(99.0),
        max_seconds: percentile(100.0),
        source: if is_pushed { "pushed" } else { "measured" }.into(),
        unanswered: latencies.unanswered(),
        pending: 0,
        untimed: latencies.untimed(),
        reason,
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::{Stat, Untimed};

    use super::*;

    fn histogram(stats: &[(Stat, u64)]) -> [Histogram; 1] {
        let mut latencies = Latencies::default();
        stats.iter().for_each(|(stat, count)| latencies.add_stat(stat, *count));
        [Histogram::new(0, "web", &latencies)]
    }

    #[test]
    fn percentiles_come_from_the_merged_histograms_of_hosts() {
        let mut all = Histograms::default();
        merge(&mut all.measured, &histogram(&[(Stat::Latency(1000), 980)]));
        merge(&mut all.measured, &histogram(&[(Stat::Latency(500_000), 20)]));
        let web = &all.rows()[0];
        assert_eq!(
            (web.requests, web.p90_seconds, web.p99_seconds),
            (1000, Some(0.001), Some(0.5))
        );
    }

    #[test]
    fn untrusted_times_are_absent_until_the_application_pushes_its_own() {
        let mut all = Histograms::default();
        merge(
            &mut all.measured,
            &histogram(&[(Stat::Latency(90), 1), (Stat::Untimed(Untimed::Http2), 50)]),
        );
        assert!(all.rows()[0].p50_seconds.is_none() && all.rows()[0].reason().contains("HTTP/2"));
        merge(&mut all.pushed, &histogram(&[(Stat::Latency(200_000), 1)]));
        assert_eq!((all.rows()[0].p50_seconds, &all.rows()[0].reason), (Some(0.2), &None));
    }
}
