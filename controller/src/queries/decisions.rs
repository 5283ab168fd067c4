//! The policies' decisions in a period.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use prost::Message;
use tenantry_api::time;
use tenantry_api::v1::query::Kind;
use tenantry_api::v1::{DecisionRow, DecisionsReply, DecisionsRequest};
use tenantry_model::Workflow;
use tenantry_recorder::MAX_DECISIONS;
use tenantry_usage::Span;
use tonic::Status;

use super::fan_out::{SHORT_TIMEOUT, TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::{Queries, unreadable};
use crate::validate::optional;

const DEFAULT_PERIOD: Duration = Duration::from_secs(3600);

impl Queries {
    /// Those of earlier leaders come from the agents, and from this controller's own earlier terms.
    pub async fn decisions(&self, request: DecisionsRequest) -> Result<DecisionsReply, Status> {
        let asked =
            Asked::new((&request.from, &request.to, request.since_seconds), Some(DEFAULT_PERIOD))?;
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
}
