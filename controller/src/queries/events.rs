//! Decisions, incidents, and the hosts that have left.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use prost::Message;
use tenantry_api::time;
use tenantry_api::v1::query::Kind;
use tenantry_api::v1::*;
use tenantry_model::Workflow;
use tenantry_recorder::{MAX_DECISIONS, incident_span, latest_versions};
use tenantry_usage::Span;
use tonic::Status;

use super::fan_out::{SHORT_TIMEOUT, TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::{Queries, unreadable};
use crate::core::Event;
use crate::usage::hosts::last_seen;
use crate::validate::optional;

const DEFAULT_DECISIONS_PERIOD: Duration = Duration::from_secs(3600);
const DEFAULT_INCIDENTS_PERIOD: Duration = Duration::from_secs(7 * 86_400);
const MAX_INCIDENTS: usize = 5000;
const MAX_INCIDENT_VERSIONS: usize = 100_000;
/// An ongoing incident is updated more often than this, unless its agent has restarted or failed.
const STALE_AFTER_MS: u64 = 150_000;

impl Queries {
    /// Those of earlier leaders come from the agents, and from this controller's own earlier terms.
    pub async fn decisions(&self, request: DecisionsRequest) -> Result<DecisionsReply, Status> {
        let asked = Asked::new(
            (&request.from, &request.to, request.since_seconds),
            Some(DEFAULT_DECISIONS_PERIOD),
        )?;
        let workflow: Option<Workflow> = optional("workflow", &request.workflow)?;
        // With those of this very millisecond.
        let (scope, period) =
            (self.scope(&request.host).await?, Span { end: asked.span.end + 1, ..asked.span });
        let mut answers = None;
        if let Some(earlier) = period.intersection(Span { start: 0, end: scope.elected_at }) {
            let query = query(Kind::Decisions, earlier, workflow.as_ref());
            answers = Some((
                self.fan_out(&scope.agents, SHORT_TIMEOUT, |_| query.clone()).await?,
                earlier,
            ));
        }
        let log = self.stores.decisions.clone();
        self.compute(move || {
            let is_wanted = |row: &DecisionRow| {
                request.host.as_ref().is_none_or(|host| *host == row.host)
                    && workflow.as_ref().is_none_or(|it| it.is_related_to(&row.workflow))
            };
            let read = log.read(period, is_wanted, MAX_DECISIONS, Instant::now() + TIMEOUT);
            let ((mut decisions, damaged), mut coverage) =
                (read.map_err(unreadable)?, Coverage::new(asked.span));
            coverage.add_damaged(damaged);
            coverage.is_measured = period.end > scope.elected_at || !decisions.is_empty();
            if let Some((answers, earlier)) = answers {
                let own: HashSet<_> = decisions.iter().map(Message::encode_to_vec).collect();
                answers.visit(&scope, earlier, &mut coverage, |_, answer| {
                    decisions.extend(
                        answer
                            .decisions
                            .into_iter()
                            .filter(|it| !own.contains(&it.encode_to_vec())),
                    );
                });
                decisions.sort_by(|a, b| a.time.cmp(&b.time));
                decisions.drain(..decisions.len().saturating_sub(MAX_DECISIONS));
            }
            if let Some(end) = decisions
                .first()
                .filter(|_| decisions.len() == MAX_DECISIONS)
                .and_then(|it| time::unix_ms(&it.time))
            {
                coverage.add_gap(
                    None,
                    Span { end, ..period },
                    "there are too many decisions; ask for a shorter period",
                );
            }
            Ok(DecisionsReply { decisions, period: coverage.finish() })
        })
        .await?
    }

    pub async fn incidents(&self, request: IncidentsRequest) -> Result<IncidentsReply, Status> {
        let asked = Asked::new(
            (&request.from, &request.to, request.since_seconds),
            Some(DEFAULT_INCIDENTS_PERIOD),
        )?;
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

    pub async fn hosts(&self) -> Result<HostsReply, Status> {
        let (hosts, warnings) = self.core.ask(Event::ListHosts).await?;
        let scope = self.scope(&None).await?;
        self.compute(move || {
            let log = scope.host_log();
            let mut absent = scope.absent(&log, Span::ALL);
            absent.sort_by_key(|(_, runs)| std::cmp::Reverse(last_seen(runs)));
            let absent = absent.into_iter();
            let absent = absent.map(|(host, runs)| AbsentHost {
                name: host.to_string(),
                last_seen: time::format(last_seen(runs)),
            });
            HostsReply { hosts, absent: absent.collect(), warnings }
        })
        .await
    }
}
