//! The thread that turns reports into rows, incidents and metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenantry_api::v1::Incident;
use tenantry_model::Label;
use tenantry_recorder::{Recording, incident_span, latest_versions};
use tenantry_usage::{LocalState, Span};
use tokio::sync::{mpsc, watch};

use super::{Health, HostMetrics, Incidents, Reading, Stores};

/// A controller that connects is sent so many.
const MAX_PUBLISHED: usize = 200;
/// An incident is stored again as it grows.
const MAX_VERSIONS_READ: usize = 50 * MAX_PUBLISHED;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Worker {
    pub host: Label,
    pub stores: Stores,
    pub health: watch::Sender<Health>,
    pub incidents: watch::Sender<Incidents>,
    pub metrics: Option<Arc<Mutex<HostMetrics>>>,
}

impl Worker {
    /// Returns once the engine has stopped.
    pub fn run(self, mut readings: mpsc::Receiver<Reading>) {
        self.recall_incidents();
        let (mut local, mut recording) = (LocalState::new(self.host.clone()), Recording::default());
        while let Some(Reading { report, at, limits, misses }) = readings.blocking_recv() {
            let state = local.on_report(&report);
            if !state.has_rates() {
                continue;
            }
            let mut metrics = self.metrics.as_ref().map(|metrics| metrics.lock());
            let second =
                recording.add(state, at, &limits, &misses, |waiter, resource, culprit, seconds| {
                    metrics
                        .iter_mut()
                        .for_each(|it| it.add_wait(waiter, resource, culprit, seconds));
                });
            let store = &self.stores.series;
            store.append(second.span, &second.interval);
            let health =
                Health { overload: second.overload, problem: store.problem(), ..Health::default() };
            if let Some(mut metrics) = metrics {
                metrics.add_usage(&second.delta.rows, local.live(), report.elapsed_ms);
                metrics.ongoing_incidents = recording.ongoing_incidents();
                (metrics.recorder_bytes, metrics.is_recorder_writable) =
                    (store.bytes(), health.problem.is_none());
            }
            self.health.send_replace(health);
            second.incidents.into_iter().for_each(|incident| self.keep(incident));
        }
        recording.end(&self.host).into_iter().for_each(|incident| self.keep(incident));
    }

    /// Those that were ongoing when an earlier run was killed have ended with it.
    fn recall_incidents(&self) {
        let deadline = Instant::now() + READ_TIMEOUT;
        let read = self.stores.incidents.read(Span::ALL, |_| true, MAX_VERSIONS_READ, deadline);
        let read = read.inspect_err(|why| tracing::warn!("cannot read earlier incidents: {why:#}"));
        let latest = latest_versions(read.unwrap_or_default().0);
        for incident in latest.into_iter().take(MAX_PUBLISHED).rev() {
            match incident.ongoing {
                true => self.keep(Incident { ongoing: false, ..incident }),
                false => self.publish(incident),
            }
        }
    }

    fn keep(&self, incident: Incident) {
        if !incident.ongoing {
            tracing::info!("incident from {}: {}", incident.from, incident.summary);
        }
        incident_span(&incident).inspect(|span| self.stores.incidents.append(*span, [&incident]));
        self.publish(incident);
    }

    fn publish(&self, incident: Incident) {
        self.incidents.send_modify(|all| {
            let number = all.last().map_or(1, |(number, _)| number + 1);
            all.retain(|(_, known)| known.id != incident.id);
            all.push((number, incident.into()));
            all.drain(..all.len().saturating_sub(MAX_PUBLISHED));
        });
    }
}
