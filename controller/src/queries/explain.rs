//! `explain`: the waits of a workflow, and of the backends that it calls.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tenantry_api::v1::query::Kind;
use tenantry_api::v1::{Call, Diagnosis, ExplainReply, ExplainRequest, Query, Wait};
use tenantry_model::{Label, Workflow};
use tenantry_policy::{CallGraph, Instance};
use tenantry_recorder::tables;
use tenantry_usage::{Span, Steps};
use tonic::Status;

use super::fan_out::{TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::waits::Histograms;
use super::{Queries, unreadable};
use crate::core::Event;
use crate::records::RECORD_CALLS_EVERY_MS;
use crate::usage::calls::chain_of;
use crate::validate::{invalid, remedy};

const DEFAULT_PERIOD: Duration = Duration::from_secs(30);

impl Queries {
    pub async fn explain(&self, request: ExplainRequest) -> Result<ExplainReply, Status> {
        let workflow: Workflow =
            request.workflow.parse().map_err(|why| invalid("workflow", why))?;
        let workflow = self.core.ask(|reply| Event::Resolve(workflow, reply)).await?;
        let asked =
            Asked::new((&request.from, &request.to, request.since_seconds), Some(DEFAULT_PERIOD))?;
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
            Vec::from_iter(BTreeSet::from_iter(names))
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
