//! Resources, response times and `explain`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenantry_api::v1::query::Kind;
use tenantry_api::v1::*;
use tenantry_model::{Label, Latencies, Statistic, Workflow};
use tenantry_policy::{CallGraph, Instance};
use tenantry_recorder::{Store, histograms, tables};
use tenantry_usage::{Span, Steps};
use tonic::Status;

use super::fan_out::{Scope, TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::{Queries, unreadable};
use crate::core::Event;
use crate::records::RECORD_CALLS_EVERY_MS;
use crate::usage::calls::chain_of;
use crate::validate::{invalid, remedy, view};

const DEFAULT_PERIOD: Duration = Duration::from_secs(10);
const DEFAULT_EXPLAIN_PERIOD: Duration = Duration::from_secs(30);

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
            ResourcesReply { seconds: period.seconds(), resources, period: coverage.finish() }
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

    pub async fn explain(&self, request: ExplainRequest) -> Result<ExplainReply, Status> {
        let workflow: Workflow =
            request.workflow.parse().map_err(|why| invalid("workflow", why))?;
        let workflow = self.core.ask(|reply| Event::Resolve(workflow, reply)).await?;
        let asked = Asked::new(
            (&request.from, &request.to, request.since_seconds),
            Some(DEFAULT_EXPLAIN_PERIOD),
        )?;
        let (period, named) = (asked.span, self.scope(&request.host).await?);
        let calls = self.calls(&workflow, asked, named.host.clone()).await?;
        // Its backends may be on any host.
        let mut scope = named;
        if let Some(host) = scope.host.clone().filter(|_| !calls.is_empty()) {
            let is_wanted =
                |other: &Label| *other == host || calls.iter().any(|(_, it)| it.host == *other);
            scope.agents = self.scope(&None).await?.agents;
            scope.agents.retain(|agent| is_wanted(&agent.link.host));
        }
        let names = |host: Option<&Label>| {
            let backends = calls.iter().filter(|(_, it)| host.is_none_or(|host| *host == it.host));
            let names = backends.map(|(_, backend)| backend.workflow.to_string());
            Vec::from_iter(std::collections::BTreeSet::from_iter(names))
        };
        let query =
            Query { backends: names(None), ..query(Kind::Explain, period, Some(&workflow)) };
        let query_for = |host: &Label| Query { local_backends: names(Some(host)), ..query.clone() };
        let answers = self.fan_out(&scope.agents, TIMEOUT, query_for).await?;

        let store = self.stores.series.clone();
        self.compute(move || {
            let (mut all, mut waits, mut coverage) =
                (Histograms::default(), Vec::new(), Coverage::new(period));
            answers.visit(&scope, period, &mut coverage, |host, answer| {
                scope.has(host).then(|| all.add_measured(&answer));
                let is_wanted = |wait: &Wait| scope.has(host) || wait.workflow != workflow.as_str();
                let checked = |wait: Wait| Wait {
                    host: host.to_string(),
                    remedy: remedy(wait.remedy, host),
                    ..wait
                };
                waits.extend(answer.waits.into_iter().filter(is_wanted).map(checked));
            });
            let with_children = |name: &Workflow| workflow.covers(name).then(|| workflow.clone());
            all.add_pushed(&store, &scope, Steps::single(period), &with_children, &mut coverage)?;
            waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
            let (waits, backend_waits) =
                waits.into_iter().partition(|it| it.workflow == workflow.as_str());
            let reply = ExplainReply {
                workflow: workflow.to_string(),
                seconds: period.seconds(),
                waits,
                latency: all.rows().pop(),
                calls: calls.iter().map(call).collect(),
                backend_waits,
                period: coverage.finish(),
                diagnosis: None,
            };
            Ok(ExplainReply { diagnosis: Some(Diagnosis::of(&reply)), ..reply })
        })
        .await?
    }

    /// Those that the workflow led to, from one host or from any.
    async fn calls(
        &self,
        workflow: &Workflow,
        asked: Asked,
        host: Option<Label>,
    ) -> Result<Vec<(Instance, Instance)>, Status> {
        // A call is first recorded some time after it was made.
        let recorded = Span { end: asked.span.end + RECORD_CALLS_EVERY_MS + 1000, ..asked.span };
        let mut latest = Vec::new();
        if recorded.end >= asked.now {
            latest = self.core.ask(|reply| Event::GetCalls(workflow.clone(), reply)).await?;
        }
        let (store, workflow) = (self.stores.series.clone(), workflow.clone());
        let read = move || {
            let totals = store
                .reader(Steps::single(recorded), Instant::now() + TIMEOUT)
                .totals(&tables::CALLS)?;
            let instance = |workflow: &str, host: &str| {
                Some(Instance { workflow: workflow.parse().ok()?, host: host.parse().ok()? })
            };
            let earlier = totals.rows().filter_map(|row| {
                let [caller, caller_host, backend, backend_host] = row.texts();
                instance(caller, caller_host).zip(instance(backend, backend_host))
            });
            let mut graph = CallGraph::default();
            for (caller, backend) in latest.into_iter().chain(earlier) {
                if !workflow.covers(&caller.workflow)
                    || host.as_ref().is_none_or(|it| *it == caller.host)
                {
                    graph.add(caller, backend, 0.0);
                }
            }
            Ok(chain_of(&graph, &workflow))
        };
        self.compute(read).await?.map_err(unreadable)
    }
}

fn call((caller, backend): &(Instance, Instance)) -> Call {
    Call {
        caller: caller.workflow.to_string(),
        caller_host: caller.host.to_string(),
        backend: backend.workflow.to_string(),
        backend_host: backend.host.to_string(),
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

    fn rows(&self) -> Vec<LatencyRow> {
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
