//! Asking the agents, with a deadline, and noting which of them an answer lacks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use prost::Message;
use tenantry_api::v1::query::Kind;
use tenantry_api::v1::{Answer, Query};
use tenantry_model::{Label, Workflow};
use tenantry_usage::{Span, UnixMs};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::Queries;
use super::period::Coverage;
use crate::streams::Agent;
use crate::usage::hosts::{HostLog, last_seen};

/// The commands and the dashboard wait longer than this.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// For what is asked often, and has an answer without the agents.
pub const SHORT_TIMEOUT: Duration = Duration::from_millis(1500);
/// So many agents are asked at a time, which leaves the streams room for reports.
const WINDOW: usize = 256;
/// An agent that takes longer gives up its place, so that slow ones keep no others from being asked.
const WINDOW_HOLD: Duration = Duration::from_millis(50);
const MAX_TOTAL_BYTES: usize = 128 << 20;
/// A host that left this long before a period is taken to be gone for good.
const ABSENT_FOR_MS: u64 = 7 * 86_400_000;

/// The hosts that a query is about.
pub struct Scope {
    /// The one that it names.
    pub host: Option<Label>,
    pub agents: Vec<Agent>,
    /// Of all hosts.
    pub hosts: Arc<Mutex<HostLog>>,
    /// How old the latest totals in the history may be.
    pub round_seconds: u64,
    pub elected_at: UnixMs,
}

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

impl Scope {
    /// A copy, so that the core does not wait for the lock.
    pub fn host_log(&self) -> HostLog {
        self.hosts.lock().clone()
    }

    pub fn has(&self, host: &Label) -> bool {
        self.host.as_ref().is_none_or(|named| named == host)
    }

    /// Those that are not connected, and may have run in the period.
    pub fn absent<'a>(&self, log: &'a HostLog, period: Span) -> Vec<(&'a Label, &'a [Span])> {
        let connected: HashSet<_> = self.agents.iter().map(|agent| &agent.link.host).collect();
        let is_absent = |(host, runs): &(&Label, &[Span])| {
            self.has(host)
                && !connected.contains(host)
                && last_seen(runs) + ABSENT_FOR_MS > period.start
        };
        log.iter().filter(is_absent).collect()
    }

    /// Notes what the controller's own records lack, which go back to `begins`, or else to the first report.
    pub fn add_unreported(&self, coverage: &mut Coverage, now: UnixMs, begins: Option<UnixMs>) {
        let (log, asked) = (self.host_log(), coverage.span);
        let hosts = || log.iter().filter(|(host, _)| self.has(host));
        let first_seen = hosts().map(|(_, runs)| runs[0].start).min().unwrap_or(now);
        let kept = Span { start: begins.unwrap_or(first_seen), end: now };
        if kept.start > asked.start + Span::MIN_GAP_MS {
            let gap = Span { end: kept.start, ..asked };
            coverage.add_gap(self.host.as_ref(), gap, "the controller has nothing from that early");
        }
        let Some(period) = asked.intersection(kept) else { return };
        for (host, runs) in hosts() {
            let pauses = runs.array_windows().map(|[a, b]| Span { start: a.end, end: b.start });
            for pause in pauses.filter_map(|pause| pause.intersection(period)) {
                coverage.add_gap(Some(host), pause, "its agent was not running, or not reporting");
            }
            coverage.is_measured |= runs.iter().any(|run| run.intersection(period).is_some());
        }
        for (host, runs) in self.absent(&log, period) {
            let gap = Span { start: last_seen(runs), end: now };
            coverage.add_gap(Some(host), gap, "its agent has not reported since");
        }
        coverage.is_measured |= self.agents.iter().any(|agent| agent.has_rates)
            && period.end + 1000 * self.round_seconds >= now;
    }
}
