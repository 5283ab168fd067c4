//! The state of each agent's stream, and what its reports add to the history.
//!
//! Every report is applied to the stream's totals, which is cheap. Storing those totals in the
//! history and showing a calm host to the policy cost far more, so a large cluster gets that round-robin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tenantry_api::v1::{DesiredState, Grant, UsageChanges};
use tenantry_model::Label;
use tenantry_policy::Seconds;
use tenantry_usage::metrics::Metrics;
use tenantry_usage::{HostState, Live, MalformedReport, Names, UnixMs};
use tokio::sync::watch;

use crate::agent_link::AgentLink;
use crate::fleet::AgentId;
use crate::usage::cursor::{Cursors, Epoch};
use crate::usage::worker::HistoryHandle;
use crate::usage::{over_hosts, span_covering, span_of_report};

/// So many hosts are stored in a second. A larger cluster's history is summed over its hosts.
const HOSTS_PER_SECOND: usize = 200;
/// Agents report every second. One that is silent this long is disconnected, as its throttles lapse.
const AGENT_TIMEOUT: Duration = Duration::from_secs(7);
/// An agent reports its own epoch, and those of earlier runs that left usage unsent.
const MAX_EPOCHS_PER_AGENT: usize = 32;
/// By how much an agent's clock may fall behind ours from one report to the next.
const DRIFT: Seconds = 0.002;

/// Dropping it ends the stream.
pub struct AgentStream {
    pub link: Arc<AgentLink>,
    desired: watch::Sender<DesiredState>,
    /// The last that was sent, with each lease as the time of its end.
    sent: DesiredState,
    pub state: Arc<HostState>,
    pub epochs: Vec<Epoch>,
    pub recorder_problem: Option<String>,
    pub last_message_at: Instant,
    /// When the last usage report came.
    reported_at: UnixMs,
    reports: u64,
    /// When the agent's epoch began by our clock, as its quickest report has shown.
    origin: Seconds,
}

/// What a query needs of a stream.
#[derive(Clone)]
pub struct Agent {
    pub link: Arc<AgentLink>,
    pub overload: f64,
    pub has_rates: bool,
}

pub struct Streams {
    pub of_agent: HashMap<AgentId, AgentStream>,
    pub names: Names,
    pub accounting: Accounting,
}

/// Where totals are stored.
pub struct Accounting {
    pub cursors: Cursors,
    pub history: HistoryHandle,
    pub metrics: Metrics,
}

impl AgentStream {
    /// The agent is sent changes only, so the receiver's empty state never undoes its throttles.
    pub fn new(link: Arc<AgentLink>) -> (Self, watch::Receiver<DesiredState>) {
        let (desired, receiver) = watch::channel(DesiredState::default());
        let stream = Self {
            state: HostState::new(link.host.clone()).into(),
            link,
            desired,
            sent: DesiredState::default(),
            epochs: Vec::new(),
            recorder_problem: None,
            last_message_at: Instant::now(),
            reported_at: 0,
            reports: 0,
            origin: Seconds::INFINITY,
        };
        (stream, receiver)
    }

    /// As they were last sent.
    pub fn grants(&self) -> &[Grant] {
        &self.sent.grants
    }

    pub fn is_silent(&self) -> bool {
        self.last_message_at.elapsed() > AGENT_TIMEOUT
    }

    /// When the last report was made, by our monotonic clock, if it has come at `now`.
    pub fn time_report(&mut self, now: Seconds) -> Seconds {
        let elapsed = self.state.report.elapsed_ms as f64 / 1e3;
        self.origin = (self.origin + DRIFT).min(now - elapsed);
        self.origin + elapsed
    }

    /// Sends it if it is new. Each of its leases is the time of its end.
    pub fn send(&mut self, desired: DesiredState, now: UnixMs) {
        if desired != self.sent {
            self.sent = desired;
            let mut message = self.sent.clone();
            let leases = message.grants.iter_mut().filter_map(|grant| grant.lease_ms.as_mut());
            leases.for_each(|lease| *lease = lease.saturating_sub(now));
            self.desired.send_replace(message);
        }
    }
}

impl Streams {
    pub fn new(history: HistoryHandle, cursors: Cursors) -> Self {
        let accounting = Accounting { cursors, history, metrics: Metrics::default() };
        Self { of_agent: HashMap::default(), names: Names::default(), accounting }
    }

    /// How often a host's totals are stored.
    pub fn round_seconds(&self) -> u64 {
        self.of_agent.len().div_ceil(HOSTS_PER_SECOND).max(1) as u64
    }

    fn is_large(&self) -> bool {
        self.round_seconds() > 1
    }

    /// Applies a report, and says whether that host was due to be stored.
    pub fn on_usage(
        &mut self,
        agent: AgentId,
        mut changes: UsageChanges,
        now: UnixMs,
    ) -> Result<bool, MalformedReport> {
        let (round_seconds, is_large) = (self.round_seconds(), self.is_large());
        let stream = self.of_agent.get_mut(&agent).ok_or(MalformedReport)?;
        let is_reset = changes.is_reset;
        if is_reset {
            self.accounting.store(stream, is_large);
        }
        stream.recorder_problem = changes.recorder_problem.take();
        Arc::make_mut(&mut stream.state).apply(changes, &mut self.names)?;
        (stream.reported_at, stream.reports) = (now, stream.reports + 1);
        let epoch = stream.state.report.epoch;
        if is_reset && !stream.epochs.contains(&epoch) {
            (stream.epochs.len() < MAX_EPOCHS_PER_AGENT).then_some(()).ok_or(MalformedReport)?;
            stream.epochs.push(epoch);
        }
        let is_due = (agent + stream.reports).is_multiple_of(round_seconds);
        // Once another controller has stored an epoch, one with no cursor for it would skip its start.
        if is_due || (is_reset && !self.accounting.cursors.of_epoch.contains_key(&epoch)) {
            self.accounting.store(stream, is_large);
        }
        Ok(is_due)
    }

    /// Stores what is left of its totals.
    pub fn remove(&mut self, agent: AgentId) {
        let is_large = self.is_large();
        if let Some(stream) = self.of_agent.remove(&agent) {
            self.accounting.store(&stream, is_large);
            stream.link.close();
        }
    }

    /// Stores all totals, after which the history is stored and closed.
    pub async fn close(mut self, now: UnixMs) {
        let is_large = self.is_large();
        self.of_agent.values().for_each(|stream| self.accounting.store(stream, is_large));
        self.accounting.history.close(now).await;
    }

    /// Those of one host, or all.
    fn on_host(&self, host: Option<&Label>) -> impl Iterator<Item = &AgentStream> {
        self.of_agent.values().filter(move |it| host.is_none_or(|host| *host == it.link.host))
    }

    pub fn live(&self, host: Option<&Label>) -> Live {
        self.on_host(host).map(|it| it.state.clone()).collect()
    }

    pub fn agents(&self, host: Option<&Label>) -> Vec<Agent> {
        let agent = |stream: &AgentStream| Agent {
            link: stream.link.clone(),
            overload: stream.state.overload,
            has_rates: stream.state.has_rates(),
        };
        self.on_host(host).map(agent).collect()
    }
}

impl Accounting {
    fn store(&mut self, stream: &AgentStream, is_summed_over_hosts: bool) {
        let (report, now) = (&stream.state.report, stream.reported_at);
        let made_at = now.saturating_sub(report.age_ms);
        let Some((mut rows, duration_ms)) = self.cursors.advance(&stream.state, made_at) else {
            return;
        };
        self.metrics.add(&rows, now);
        let span = if is_summed_over_hosts {
            rows = rows.grouped(over_hosts);
            // Queries by host ask the agents about this span, so it has to hold all of the usage.
            span_covering(made_at, duration_ms)
        } else {
            span_of_report(made_at, duration_ms)
        };
        let cursor = self.cursors.of_epoch[&report.epoch].clone();
        self.history.record(span, &rows, report.epoch, cursor);
    }

    pub fn expire(&mut self, now: UnixMs) {
        self.metrics.prune(now);
        self.cursors.prune(now).into_iter().for_each(|epoch| self.history.forget(epoch));
        self.history.flush(now);
    }
}
