//! Asking the agents, with a deadline, and noting which of them an answer lacks.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost::Message;
use tenantry_api::v1::query::Kind;
use tenantry_api::v1::{Answer, Query};
use tenantry_model::{Label, Workflow};
use tenantry_usage::Span;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::period::Coverage;
use super::{Queries, Scope};
use crate::streams::Agent;

/// The commands and the dashboard wait longer than this.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// For what is asked often, and has an answer without the agents.
pub const SHORT_TIMEOUT: Duration = Duration::from_millis(1500);
/// So many agents are asked at a time, which leaves the streams room for reports.
const WINDOW: usize = 256;
/// An agent that takes longer gives up its place, so that slow ones keep no others from being asked.
const WINDOW_HOLD: Duration = Duration::from_millis(50);
const MAX_TOTAL_BYTES: usize = 128 << 20;

/// Each host's encoded answer, or why it has none.
pub struct Answers(Vec<(Label, Result<Vec<u8>, String>)>);

pub fn query(kind: Kind, period: Span, workflow: Option<&Workflow>) -> Query {
    let workflow = workflow.map(ToString::to_string);
    Query {
        kind: kind.into(),
        from_ms: period.start,
        to_ms: period.end,
        workflow,
        ..Query::default()
    }
}

impl Queries {
    /// Sends each agent the query that `query_for` makes for its host.
    pub(super) async fn fan_out(
        &self,
        agents: &[Agent],
        timeout: Duration,
        query_for: impl Fn(&Label) -> Query,
    ) -> Result<Answers, Status> {
        let deadline = Instant::now() + timeout;
        let permit = timeout_at(deadline, self.fan_outs.acquire()).await;
        let _permit =
            permit.map_err(|_| Status::unavailable("too many queries are under way; try again"))?;
        let window = &Semaphore::new(WINDOW);
        let ask = |agent: &Agent| {
            let (link, query_for) = (agent.link.clone(), &query_for);
            async move {
                let place = window.acquire().await;
                let mut answer = pin!(link.ask(query_for(&link.host), deadline));
                let prompt = tokio::time::timeout(WINDOW_HOLD, &mut answer).await;
                drop(place);
                (link.host.clone(), if let Ok(answer) = prompt { answer } else { answer.await })
            }
        };
        let mut asking = FuturesUnordered::from_iter(agents.iter().map(ask));
        let (mut answers, mut bytes) = (Vec::new(), 0);
        while let Some((host, answer)) = asking.next().await {
            bytes += answer.as_ref().map_or(0, Vec::len);
            let too_large = || Err("the answers are too large; name a host or a workflow".into());
            answers.push((host, if bytes > MAX_TOTAL_BYTES { too_large() } else { answer }));
        }
        Ok(Answers(answers))
    }
}

impl Answers {
    /// Shows the `visitor` each answer, by host, and notes what they lack of `asked`.
    pub fn visit(
        mut self,
        scope: &Scope,
        asked: Span,
        coverage: &mut Coverage,
        mut visitor: impl FnMut(&Label, Answer),
    ) {
        let log = scope.host_log();
        let is_known =
            |host: &Label| !self.0.is_empty() || log.iter().any(|(known, _)| known == host);
        if let Some(host) = scope.host.as_ref().filter(|host| !is_known(host)) {
            coverage.add_gap(Some(host), asked, "no agent has reported under that name");
        }
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        for (host, bytes) in self.0 {
            let decode = |bytes: Vec<u8>| Answer::decode(&*bytes).map_err(|why| why.to_string());
            match bytes.and_then(decode) {
                Ok(answer) => {
                    for gap in &answer.missing {
                        let span = Span { start: gap.from_ms, end: gap.to_ms };
                        coverage.add_gap(Some(&host), span, &gap.reason);
                    }
                    coverage.is_measured |= answer.steps.iter().any(|step| step.milliseconds > 0.0);
                    coverage.prorated_ms = coverage.prorated_ms.max(answer.prorated_ms);
                    visitor(&host, answer);
                }
                Err(why) => coverage.add_gap(Some(&host), asked, why),
            }
        }
        for (host, runs) in scope.absent(&log, asked) {
            let gap = Span { start: asked.start.max(runs[0].start), ..asked };
            coverage.add_gap(
                Some(host),
                gap,
                "its agent is not connected, and only that has the detail",
            );
        }
    }
}
