//! The operations of the `Controller` service. The JSON routes call these too.

use std::collections::BTreeMap;
use std::time::Duration;

use tenantry_access::Right;
use tenantry_api::v1::controller_server::Controller;
use tenantry_api::v1::*;
use tenantry_model::{LimitId, Workflow};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};

use super::Api;
use super::access::authorize;
use crate::core::{Event, stopping};
use crate::limits::parse_limits;
use crate::limits::request::Request as Change;
use crate::policy_runner;
use crate::queries::ListedLimits;
use crate::usage::suggest::unknown_names;
use crate::validate::{duration, invalid};

/// How long setting a limit waits for the agents to confirm that they enforce it.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIRMATION_POLL: Duration = Duration::from_millis(10);

type Outcome<T> = Result<Response<T>, Status>;

impl Api {
    async fn change<T>(
        &self,
        request: Request<T>,
        kind: fn(T) -> Change,
    ) -> Result<ListedLimits, Status> {
        let caller = authorize(&request, Right::Operate)?.to_string();
        let request = kind(request.into_inner());
        self.core.ask(|reply| Event::ChangeLimits { request, caller, reply }).await
    }

    async fn measured(&self, listed: ListedLimits) -> Result<Vec<LimitRow>, Status> {
        // Not behind the queries: `tenantry run` renews its limits through here.
        spawn_blocking(|| listed.measured()).await.map_err(stopping)
    }

    async fn confirmed(&self, ids: Vec<LimitId>) -> Result<Vec<LimitRow>, Status> {
        let deadline = Instant::now() + CONFIRMATION_TIMEOUT;
        loop {
            let (limits, confirmed) =
                self.core.ask(|reply| Event::ListLimits(Some(ids.clone()), reply)).await?;
            if confirmed || Instant::now() >= deadline {
                return self.measured(limits).await;
            }
            sleep(CONFIRMATION_POLL).await;
        }
    }
}

/// Limits that are not in the limit store are not enforced, whatever else is true of them.
fn not_in_force(rows: Vec<LimitRow>, why: &str) -> Vec<LimitRow> {
    rows.into_iter()
        .map(|row| LimitRow { enforced: false, caveat: Some(why.into()), ..row })
        .collect()
}

#[tonic::async_trait]
impl Controller for Api {
    async fn get_usage(&self, request: Request<UsageRequest>) -> Outcome<UsageReply> {
        Ok(self.queries.usage(request.into_inner()).await?.into())
    }

    async fn get_activity(&self, request: Request<ActivityRequest>) -> Outcome<ActivityReply> {
        Ok(self.queries.activity(request.into_inner()).await?.into())
    }

    async fn list_resources(&self, request: Request<RecentRequest>) -> Outcome<ResourcesReply> {
        Ok(self.queries.resources(request.into_inner()).await?.into())
    }

    async fn get_latency(&self, request: Request<RecentRequest>) -> Outcome<LatencyReply> {
        Ok(self.queries.latency(request.into_inner()).await?.into())
    }

    async fn push_latency(
        &self,
        request: Request<PushLatencyRequest>,
    ) -> Outcome<PushLatencyReply> {
        authorize(&request, Right::Measure)?;
        let (workflow, latencies) = policy_runner::request::latencies(request.get_ref())?;
        self.core.tell(Event::PushLatency(workflow, latencies)).await?;
        Ok(PushLatencyReply {}.into())
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Outcome<ExplainReply> {
        Ok(self.queries.explain(request.into_inner()).await?.into())
    }

    async fn check_names(&self, request: Request<CheckNamesRequest>) -> Outcome<CheckNamesReply> {
        let typed: Result<Vec<Workflow>, _> =
            request.get_ref().workflows.iter().map(|name| name.parse()).collect();
        let typed = typed.map_err(|why| invalid("workflows", why))?;
        let known = self.core.ask(Event::ListWorkflows).await?;
        let unknown =
            spawn_blocking(move || unknown_names(&typed, &known)).await.map_err(stopping)?;
        Ok(CheckNamesReply { unknown }.into())
    }

    async fn get_policy(&self, _: Request<PolicyRequest>) -> Outcome<PolicyReply> {
        Ok(self.core.ask(Event::GetPolicy).await?.into())
    }

    async fn apply_policy(&self, request: Request<ApplyPolicyRequest>) -> Outcome<PolicyReply> {
        self.change(request, Change::ApplyPolicy).await?;
        Ok(self.core.ask(Event::GetPolicy).await?.into())
    }

    async fn clear_policy(&self, request: Request<PolicyRequest>) -> Outcome<PolicyReply> {
        let cleared = self.core.ask(Event::GetPolicy).await?;
        self.change(request, |_| Change::ClearPolicy).await?;
        Ok(cleared.into())
    }

    async fn list_decisions(&self, request: Request<DecisionsRequest>) -> Outcome<DecisionsReply> {
        Ok(self.queries.decisions(request.into_inner()).await?.into())
    }

    async fn list_observations(
        &self,
        _: Request<ObservationsRequest>,
    ) -> Outcome<ObservationsReply> {
        Ok(self.core.ask(Event::ListObservations).await?.into())
    }

    async fn set_throttles(
        &self,
        request: Request<SetThrottlesRequest>,
    ) -> Outcome<DecisionsReply> {
        authorize(&request, Right::Operate)?;
        let decisions =
            self.core.ask(|reply| Event::SetThrottles(request.into_inner(), reply)).await?;
        Ok(DecisionsReply { decisions, period: None }.into())
    }

    async fn get_series(&self, request: Request<SeriesRequest>) -> Outcome<SeriesReply> {
        Ok(self.queries.series(request.into_inner()).await?.into())
    }

    async fn get_timeline(&self, request: Request<TimelineRequest>) -> Outcome<TimelineReply> {
        Ok(self.queries.timeline(request.into_inner()).await?.into())
    }

    async fn list_incidents(&self, request: Request<IncidentsRequest>) -> Outcome<IncidentsReply> {
        Ok(self.queries.incidents(request.into_inner()).await?.into())
    }

    async fn get_summary(&self, _: Request<SummaryRequest>) -> Outcome<SummaryReply> {
        Ok(self.queries.summary().await?.into())
    }

    async fn get_store(&self, _: Request<StoreRequest>) -> Outcome<StoreReply> {
        Ok(self.masters.store().await.into())
    }

    async fn list_jobs(&self, request: Request<JobsRequest>) -> Outcome<JobsReply> {
        Ok(self.masters.jobs(request.get_ref().all).await.into())
    }

    async fn list_hosts(&self, _: Request<HostsRequest>) -> Outcome<HostsReply> {
        Ok(self.queries.hosts().await?.into())
    }

    async fn list_limits(&self, _: Request<LimitsRequest>) -> Outcome<LimitsReply> {
        let (limits, _) = self.core.ask(|reply| Event::ListLimits(None, reply)).await?;
        Ok(LimitsReply { limits: self.measured(limits).await? }.into())
    }

    async fn set_limits(&self, request: Request<SetLimitsRequest>) -> Outcome<LimitsReply> {
        let dry_run = request.get_ref().dry_run;
        let listed = self.change(request, Change::Set).await?;
        let limits = match dry_run {
            true => not_in_force(self.measured(listed).await?, "a dry run"),
            false => self.confirmed(listed.limits.iter().map(|limit| limit.id).collect()).await?,
        };
        Ok(LimitsReply { limits }.into())
    }

    async fn apply_limits(
        &self,
        request: Request<ApplyLimitsRequest>,
    ) -> Outcome<ApplyLimitsReply> {
        let caller = authorize(&request, Right::Operate)?.to_string();
        let mut request = request.into_inner();
        let (text, dry_run) = (std::mem::take(&mut request.text), request.dry_run);
        let wanted = spawn_blocking(move || parse_limits(&text)).await.map_err(stopping)?;
        let wanted = wanted.map_err(|why| invalid("text", why))?;
        let (ids, mut reply) =
            self.core.ask(|reply| Event::ApplyLimits { wanted, request, caller, reply }).await?;
        let in_force = if dry_run { Vec::new() } else { self.confirmed(ids).await? };
        let key = |row: &LimitRow| (row.workflow.clone(), row.point.clone(), row.scope.clone());
        let mut in_force: BTreeMap<_, _> =
            in_force.into_iter().map(|row| (key(&row), row)).collect();
        for after in reply.changes.iter_mut().filter_map(|change| change.after.as_mut()) {
            let why = if dry_run { "a dry run" } else { "it has been replaced since" };
            let absent = || LimitRow { enforced: false, caveat: Some(why.into()), ..after.clone() };
            *after = in_force.remove(&key(after)).unwrap_or_else(absent);
        }
        Ok(reply.into())
    }

    async fn clear_limits(&self, request: Request<ClearLimitsRequest>) -> Outcome<LimitsReply> {
        let rows = self.measured(self.change(request, Change::Clear).await?).await?;
        Ok(LimitsReply { limits: not_in_force(rows, "cleared") }.into())
    }

    async fn renew_limits(&self, request: Request<RenewLimitsRequest>) -> Outcome<LimitsReply> {
        let limits = self.measured(self.change(request, Change::Renew).await?).await?;
        Ok(LimitsReply { limits }.into())
    }

    async fn list_audit(&self, request: Request<AuditRequest>) -> Outcome<AuditReply> {
        let since = request.get_ref().since_seconds;
        let period = since.map(|seconds| duration("since_seconds", seconds)).transpose()?;
        Ok(AuditReply { changes: self.core.ask(|reply| Event::ListAudit(period, reply)).await? }
            .into())
    }
}
