//! The hosts that a query is about, and those among them that are absent.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use tenantry_api::time;
use tenantry_api::v1::{AbsentHost, HostsReply};
use tenantry_model::Label;
use tenantry_usage::{Span, UnixMs};
use tonic::Status;

use super::Queries;
use super::period::Coverage;
use crate::core::Event;
use crate::streams::Agent;
use crate::usage::hosts::{HostLog, last_seen};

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

impl Queries {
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
