//! `ApplicationClientProtocol`.

use std::sync::Arc;

use anyhow::ensure;
use tenantry_access::{Caller, Right};
use tenantry_hdfs::rpc::Call;
use tenantry_hdfs::{Kind, Result, bail};
use tenantry_yarn::hadoop::{AttemptId, launch_of, wire};
use tenantry_yarn::messages::{DEFAULT_ATTEMPTS, MAX_TEXT_BYTES, Submission};
use tenantry_yarn::status::Status;
use tenantry_yarn::{ApplicationId, Resources};

use super::reports;
use crate::core::Event;
use crate::web::{Server, rpc};

const MAX_FILTER_VALUES: usize = 1000;

/// A connection without a token.
pub struct Client {
    pub server: Arc<Server>,
    pub caller: Caller,
    /// The name that it gives, which is checked when it submits.
    pub user: String,
}

impl Client {
    pub async fn handle(&self, call: &Call) -> Result<Vec<u8>> {
        match call.method.as_str() {
            "getNewApplication" => call.answer(|it| self.new_application(it)).await,
            "submitApplication" => call.answer(|it| self.submit(it)).await,
            "forceKillApplication" => call.answer(|it| self.kill(it)).await,
            "getApplicationReport" => call.answer(|it| self.application(it)).await,
            "getApplications" => call.answer(|it| self.applications(it)).await,
            "getApplicationAttemptReport" => call.answer(|it| self.attempt(it)).await,
            "getApplicationAttempts" => call.answer(|it| self.attempts(it)).await,
            "getContainerReport" => call.answer(|it| self.container(it)).await,
            "getContainers" => call.answer(|it| self.containers(it)).await,
            "getClusterMetrics" => call.answer(|it| self.metrics(it)).await,
            "getClusterNodes" => call.answer(|it| self.nodes(it)).await,
            "getQueueInfo" => call.answer(|it| self.queue(it)).await,
            "getResourceTypeInfo" => call.answer(resource_types).await,
            "registerApplicationMaster" | "allocate" | "finishApplicationMaster" => {
                bail!(Kind::Denied, "{} needs a master's token", call.method)
            }
            _ => Err(call.unsupported()),
        }
    }

    async fn largest_container(&self) -> Result<Resources> {
        let overview = self.server.core.ask(Event::Overview).await?;
        Ok(overview.largest_container().unwrap_or(Resources::UNLIMITED))
    }

    async fn new_application(&self, _: wire::Nothing) -> Result<wire::NewApplication> {
        self.caller.require(Right::Submit)?;
        let id = rpc::new_id(self.server.clone(), self.caller.clone(), ()).await?.into();
        Ok(wire::NewApplication { id, largest_container: self.largest_container().await?.into() })
    }

    async fn submit(&self, request: wire::Submit) -> Result<wire::Nothing> {
        self.caller.require(Right::Submit)?;
        let submission = self.submission(request.context, self.largest_container().await?);
        let submission = submission.map_err(|why| Kind::Yarn.because(format_args!("{why:#}")))?;
        rpc::submit(self.server.clone(), self.caller.clone(), submission).await?;
        Ok(wire::Nothing {})
    }

    fn submission(
        &self,
        context: wire::submit::Context,
        largest: Resources,
    ) -> anyhow::Result<Submission> {
        ensure!(!context.is_unmanaged, "an unmanaged master is not supported");
        let mut labels = context.master_requests.iter().map(|it| it.node_label());
        ensure!(
            context.node_label().is_empty() && labels.all(str::is_empty),
            "there are no node labels"
        );
        let size = context.master_requests.first().map(|it| it.size).or(context.size);
        // Like our own masters it reserves no core, so that masters alone cannot take them all.
        let resources = Resources { cores: 0, ..size.unwrap_or_default().into() };
        let (kind, queue) =
            (context.kind().into(), context.queue().trim_start_matches("root.").into());
        let (command, launch_context) = launch_of(context.master, self.user.clone())?;
        let attempts = u32::try_from(context.max_attempts).ok().filter(|count| *count > 0);
        Ok(Submission {
            id: context.id.into(),
            name: context.name[..context.name.floor_char_boundary(MAX_TEXT_BYTES)].into(),
            kind,
            tenant: self.server.default_tenant(&self.user),
            queue,
            max_attempts: attempts.unwrap_or(DEFAULT_ATTEMPTS),
            command,
            resources: resources.rounded_up(largest),
            context: launch_context,
            scratch: None,
            tags: context.tags.iter().map(|tag| tag.to_lowercase()).collect(),
        })
    }

    /// The client repeats this until it is complete.
    async fn kill(&self, request: wire::OnApplication) -> Result<wire::Killed> {
        self.caller.require(Right::Submit)?;
        let status = rpc::kill(self.server.clone(), self.caller.clone(), request.id.into()).await?;
        Ok(wire::Killed { is_complete: status.state.is_final() })
    }

    async fn status(&self, id: impl Into<ApplicationId>) -> Result<Status> {
        let viewer = Some(self.caller.clone()).filter(|it| !matches!(it, Caller::Anonymous));
        Ok(rpc::status(self.server.clone(), viewer, id.into()).await?)
    }

    async fn application(&self, request: wire::OnApplication) -> Result<wire::ApplicationReports> {
        let reports = vec![reports::application(&self.status(request.id).await?)];
        Ok(wire::ApplicationReports { reports })
    }

    async fn applications(
        &self,
        filter: wire::ListApplications,
    ) -> Result<wire::ApplicationReports> {
        let wire::ListApplications { kinds, queues, states, users, tags, .. } = &filter;
        if kinds.len() + queues.len() + states.len() + users.len() + tags.len() > MAX_FILTER_VALUES
        {
            bail!(Kind::Yarn, "a filter may have {MAX_FILTER_VALUES} values");
        }
        let all = self.server.core.ask(Event::List).await?;
        let chosen = all.iter().map(reports::application);
        let chosen = chosen.filter(|report| reports::is_listed(report, &filter, &self.user));
        let limit = filter.limit.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        Ok(wire::ApplicationReports { reports: chosen.take(limit).collect() })
    }

    async fn attempts(&self, request: wire::OnApplication) -> Result<wire::AttemptReports> {
        Ok(wire::AttemptReports { reports: reports::attempts(&self.status(request.id).await?) })
    }

    async fn attempt(&self, request: wire::OnAttempt) -> Result<wire::AttemptReports> {
        let mut reply = self.attempts(wire::OnApplication { id: request.id.application }).await?;
        reply.reports.retain(|report| report.id == request.id);
        if reply.reports.is_empty() {
            bail!(Kind::NoAttempt, "there is no attempt {}", request.id.number);
        }
        Ok(reply)
    }

    async fn containers(&self, request: wire::OnAttempt) -> Result<wire::ContainerReports> {
        let attempt = AttemptId::from(request.id);
        let all =
            self.server.core.ask(|reply| Event::Containers(attempt.application, reply)).await?;
        let own = all.iter().filter(|container| container.id.attempt == attempt.number);
        Ok(wire::ContainerReports { reports: own.map(reports::container).collect() })
    }

    async fn container(&self, request: wire::OnContainer) -> Result<wire::ContainerReports> {
        let mut reply = self.containers(wire::OnAttempt { id: request.id.attempt }).await?;
        let report = reply.reports.into_iter().find(|report| report.id == request.id);
        reply.reports = vec![report.ok_or_else(|| Kind::NoContainer.because("it does not run"))?];
        Ok(reply)
    }

    async fn nodes(&self, request: wire::ListNodes) -> Result<wire::NodeReports> {
        let overview = self.server.core.ask(Event::Overview).await?;
        let all = overview.nodes.iter().map(wire::NodeReport::from);
        let chosen =
            all.filter(|it| request.states.is_empty() || request.states.contains(&it.state));
        Ok(wire::NodeReports { reports: chosen.collect() })
    }

    async fn metrics(&self, _: wire::Nothing) -> Result<wire::ClusterMetrics> {
        Ok(reports::metrics(&self.nodes(wire::ListNodes::default()).await?.reports))
    }

    async fn queue(&self, request: wire::OnQueue) -> Result<wire::MaybeQueue> {
        let overview = self.server.core.ask(Event::Overview).await?;
        let applications = match request.with_applications {
            true => self.server.core.ask(Event::List).await?,
            false => Vec::new(),
        };
        Ok(wire::MaybeQueue { queue: reports::queue(&request, &overview, &applications) })
    }
}

async fn resource_types(_: wire::Nothing) -> Result<wire::ResourceTypes> {
    let types = [("memory-mb", "Mi"), ("vcores", "")]
        .map(|(name, unit)| wire::resource_types::Type { name: name.into(), unit: unit.into() });
    Ok(wire::ResourceTypes { types: types.into() })
}
