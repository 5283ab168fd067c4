//! The incidents in a period, from the controller's own records.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use tenantry_api::v1::{Incident, IncidentsReply, IncidentsRequest};
use tenantry_model::Workflow;
use tenantry_recorder::{incident_span, latest_versions};
use tonic::Status;

use super::fan_out::TIMEOUT;
use super::period::{Asked, Coverage};
use super::{Queries, unreadable};
use crate::validate::optional;

const DEFAULT_PERIOD: Duration = Duration::from_secs(7 * 86_400);
const MAX_INCIDENTS: usize = 5000;
const MAX_INCIDENT_VERSIONS: usize = 100_000;
/// An ongoing incident is updated more often than this, unless its agent has restarted or failed.
const STALE_AFTER_MS: u64 = 150_000;

impl Queries {
    pub async fn incidents(&self, request: IncidentsRequest) -> Result<IncidentsReply, Status> {
        let asked =
            Asked::new((&request.from, &request.to, request.since_seconds), Some(DEFAULT_PERIOD))?;
        let workflow: Option<Workflow> = optional("workflow", &request.workflow)?;
        let (scope, log) = (self.scope(&request.host).await?, self.stores.incidents.clone());
        self.compute(move || {
            let is_wanted = |incident: &Incident| {
                let mut names = incident
                    .culprits
                    .iter()
                    .take(1)
                    .map(|it| &it.workflow)
                    .chain([&incident.workflow]);
                request.host.as_ref().is_none_or(|host| *host == incident.host)
                    && workflow.as_ref().is_none_or(|it| names.any(|name| it.is_related_to(name)))
            };
            let read =
                log.read(asked.span, is_wanted, MAX_INCIDENT_VERSIONS, Instant::now() + TIMEOUT);
            let ((versions, damaged), mut coverage) =
                (read.map_err(unreadable)?, Coverage::new(asked.span));
            let mut incidents = latest_versions(versions);
            let incident_count = incidents.len() as u32;
            incidents.truncate(MAX_INCIDENTS);
            let connected: HashSet<_> =
                scope.agents.iter().map(|it| it.link.host.as_str()).collect();
            for incident in incidents.iter_mut().filter(|incident| incident.ongoing) {
                incident.ongoing = connected.contains(&*incident.host)
                    && incident_span(incident)
                        .is_some_and(|it| asked.now < it.end + STALE_AFTER_MS);
            }
            coverage.add_damaged(damaged);
            coverage.is_measured = !incidents.is_empty();
            scope.add_unreported(&mut coverage, asked.now, None);
            Ok(IncidentsReply { incidents, incident_count, period: coverage.finish() })
        })
        .await?
    }
}
