//! What the controller records itself: decisions, incidents, pushed latencies, and who called whom.
//!
//! Adding to these only takes memory. A `SyncLoop` writes them.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use prost::Message;
use tenantry_api::time;
use tenantry_api::v1::{DecisionRow, Incident};
use tenantry_model::{Latencies, Workflow};
use tenantry_policy::{Action, CallGraph};
use tenantry_recorder::{EventLog, Interval, Store, SyncLoop, incident_span, tables};
use tenantry_usage::{Span, UnixMs};
use tokio::sync::mpsc;

/// Each of the three stores gets this part of the history's size.
const SIZE_DIVISOR: u64 = 16;
const MAX_LATEST_DECISIONS: usize = 2000;
/// The versions of so many incidents are remembered, and of up to as many earlier ones.
const MAX_KNOWN_INCIDENTS: usize = 100_000;
const MAX_ID_BYTES: usize = 32;
const MAX_INCIDENT_BYTES: usize = 64 << 10;
/// An incident that ended longer ago than this is not sent to the webhook.
const MAX_NOTIFICATION_AGE_MS: u64 = 3_600_000;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The graph keeps a call for longer than this.
pub const RECORD_CALLS_EVERY_MS: u64 = 15_000;

/// For queries.
#[derive(Clone)]
pub struct Stores {
    pub series: Arc<Store>,
    pub decisions: EventLog<DecisionRow>,
    pub incidents: EventLog<Incident>,
}

/// Later versions of an incident are greater: by whether it has ended, and then by its length.
type Version = (bool, u64);

/// The core's end.
pub struct Records {
    pub stores: Stores,
    latest_decisions: VecDeque<DecisionRow>,
    /// The newer ones first. Agents send their incidents again whenever they connect.
    known_incidents: [HashMap<String, Version>; 2],
    webhook: Option<mpsc::Sender<Incident>>,
    calls_recorded_at: UnixMs,
}

impl Records {
    /// Also returns what is left of `history_bytes` for usage.
    pub fn open(
        folder: &Path,
        history_bytes: u64,
        webhook: Option<mpsc::Sender<Incident>>,
    ) -> (Self, u64) {
        let (each, deadline) = (history_bytes / SIZE_DIVISOR, Instant::now() + READ_TIMEOUT);
        let stores = Stores {
            series: Store::open(&folder.join("series"), &tables::OF_CLUSTER, each).into(),
            decisions: EventLog::open(&folder.join("decisions"), each),
            incidents: EventLog::open(&folder.join("incidents"), each),
        };
        let decisions = stores.decisions.read(Span::ALL, |_| true, MAX_LATEST_DECISIONS, deadline);
        let incidents = stores.incidents.read(Span::ALL, |_| true, MAX_KNOWN_INCIDENTS, deadline);
        let known = incidents.unwrap_or_default().0.into_iter();
        let known = known
            .filter_map(|it| Some((it.id.clone(), (!it.ongoing, incident_span(&it)?.length()))));
        let records = Self {
            stores,
            latest_decisions: decisions.unwrap_or_default().0.into(),
            known_incidents: [known.collect(), HashMap::default()],
            webhook,
            calls_recorded_at: 0,
        };
        (records, history_bytes - 3 * each)
    }

    pub fn sync_loop(&self) -> SyncLoop {
        let Stores { series, decisions, incidents } = self.stores.clone();
        SyncLoop(vec![series, decisions.store, incidents.store])
    }

    pub fn add_decisions(&mut self, decisions: &[DecisionRow], now: UnixMs) {
        self.stores.decisions.append(Span::ending_at(now + 1, 1), decisions);
        self.latest_decisions.extend(decisions.iter().cloned());
        self.latest_decisions
            .drain(..self.latest_decisions.len().saturating_sub(MAX_LATEST_DECISIONS));
    }

    /// Newest first. Adjustments come every second, so those that have been replaced are left out.
    pub fn latest_decisions(&self, count: usize) -> Vec<DecisionRow> {
        let mut seen = HashSet::new();
        let rows = self.latest_decisions.iter().rev().filter(|row| {
            seen.insert((&row.workflow, &row.host, &row.resource))
                || row.action != Action::Adjust.name()
        });
        rows.take(count).cloned().collect()
    }

    /// Takes a version of an incident from an agent whose clock is so far ahead. Says whether the
    /// leader has just learnt that it is ongoing.
    pub fn add_incident(
        &mut self,
        incident: Incident,
        clock_offset_ms: i64,
        is_leader: bool,
        now: UnixMs,
    ) -> bool {
        let Some(span) = incident_span(&incident).map(|span| span.shifted(-clock_offset_ms)) else {
            return false;
        };
        let version = (!incident.ongoing, span.length());
        let known = self.known_incidents.iter().find_map(|known| known.get(&incident.id)).copied();
        if known >= Some(version)
            || span.length() == 0
            || incident.id.len() > MAX_ID_BYTES
            || incident.encoded_len() > MAX_INCIDENT_BYTES
        {
            return false;
        }
        if self.known_incidents[0].len() >= MAX_KNOWN_INCIDENTS {
            self.known_incidents[1] = std::mem::take(&mut self.known_incidents[0]);
        }
        self.known_incidents[0].insert(incident.id.clone(), version);
        let incident =
            Incident { from: time::format(span.start), to: time::format(span.end), ..incident };
        self.stores.incidents.append(span, [&incident]);

        let has_opened_or_ended = known.is_none_or(|(had_ended, _)| had_ended != version.0);
        if let Some(webhook) = self.webhook.as_ref().filter(|_| is_leader && has_opened_or_ended)
            && now < span.end + MAX_NOTIFICATION_AGE_MS
            && webhook.try_send(incident).is_err()
        {
            tracing::warn!("too many incidents wait for the webhook, so one is not sent");
        }
        is_leader && known.is_none() && !version.0
    }

    pub fn add_latencies(&self, workflow: &Workflow, latencies: &Latencies, now: UnixMs) {
        let mut interval = Interval::default();
        tables::push_latencies(&mut interval, workflow, latencies);
        self.stores.series.append(Span::ending_at(now, 1), &interval);
    }

    /// Records the graph, if it is time to.
    pub fn add_calls(&mut self, graph: &CallGraph, now: UnixMs) {
        if now.abs_diff(self.calls_recorded_at) < RECORD_CALLS_EVERY_MS
            || graph.calls().next().is_none()
        {
            return;
        }
        self.calls_recorded_at = now;
        let mut interval = Interval::default();
        for (caller, backend) in graph.calls() {
            let names = [
                caller.workflow.as_str(),
                caller.host.as_str(),
                backend.workflow.as_str(),
                backend.host.as_str(),
            ];
            let row = names.map(|name| interval.text(name));
            interval.push(&tables::CALLS, &row);
        }
        self.stores.series.append(Span::ending_at(now, 1), &interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjustments_that_have_been_replaced_do_not_crowd_out_the_latest() {
        let folder = tempfile::tempdir().unwrap();
        let (mut records, _) = Records::open(folder.path(), 1 << 30, None);
        let row = |(name, action): (&str, &str)| DecisionRow {
            workflow: name.into(),
            action: action.into(),
            ..Default::default()
        };
        let history = [
            ("web", "release"),
            ("etl", "throttle"),
            ("etl", "adjust"),
            ("backup", "adjust"),
            ("etl", "adjust"),
        ];
        records.add_decisions(&history.map(row), 1000);
        records.stores.decisions.store.sync();
        let latest = Records::open(folder.path(), 1 << 30, None).0.latest_decisions(3);
        let latest: Vec<_> = latest.iter().map(|row| (&*row.workflow, &*row.action)).collect();
        assert_eq!(latest, [("etl", "adjust"), ("backup", "adjust"), ("etl", "throttle")]);
    }

    #[test]
    fn the_webhook_hears_of_an_incident_twice_however_often_it_is_sent() {
        let (folder, (webhook, mut sent)) = (tempfile::tempdir().unwrap(), mpsc::channel(9));
        for versions in [&[(20, true), (30, true)][..], &[(30, true), (30, false), (30, false)]] {
            let (mut records, _) = Records::open(folder.path(), 1 << 30, Some(webhook.clone()));
            for &(end, ongoing) in versions {
                let [from, to] = [10, end].map(|seconds| time::format(1000 * seconds));
                records.add_incident(
                    Incident { from, to, ongoing, ..Default::default() },
                    0,
                    true,
                    40_000,
                );
            }
            records.stores.incidents.store.sync();
        }
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| Some(sent.try_recv().ok()?.ongoing))),
            [true, false]
        );
    }
}
