//! The flight recorder's threads. The engine hands each report over and never waits for any of them.
//!
//! One turns reports into rows in memory, one writes those to disk, and others answer queries.

mod metrics;
mod queries;
mod recording;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenantry_api::v1::{DecisionRow, Incident, TargetMiss, UsageReport};
use tenantry_model::Label;
use tenantry_recorder::{EnforcedLimit, EventLog, Store, SyncLoop, tables};
use tenantry_service::{Services, Stop};
use tenantry_usage::UnixMs;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;

pub use self::metrics::{Exporter, HostMetrics};
pub use self::queries::Request;

/// A report that finds the queue full is left out. Its usage is then in the next one.
const MAX_QUEUED_READINGS: usize = 8;
const MAX_QUEUED_REQUESTS: usize = 64;
const STALE_AFTER: Duration = Duration::from_millis(1500);
const STUCK_AFTER: Duration = Duration::from_secs(30);
/// Decisions and incidents each get this part of the recorder's size.
const EVENT_LOG_DIVISOR: u64 = 32;

/// A report, and what the engine knew when it made it.
pub struct Reading {
    pub report: Arc<UsageReport>,
    pub at: UnixMs,
    pub limits: Vec<EnforcedLimit>,
    pub misses: Vec<TargetMiss>,
}

/// What each report to a controller says of the recorder.
pub struct Health {
    overload: f64,
    problem: Option<String>,
    updated_at: Instant,
}

impl Default for Health {
    fn default() -> Self {
        Self { overload: 0.0, problem: None, updated_at: Instant::now() }
    }
}

impl Health {
    pub fn overload_and_problem(&self) -> (f64, Option<String>) {
        (self.overload(), self.problem())
    }

    /// While it is not known, the host counts as overloaded, so that the policy sees every report.
    fn overload(&self) -> f64 {
        if self.updated_at.elapsed() < STALE_AFTER { self.overload } else { 1.0 }
    }

    fn problem(&self) -> Option<String> {
        let is_stuck = self.updated_at.elapsed() > STUCK_AFTER;
        is_stuck.then(|| "it takes no reports".into()).or(self.problem.clone())
    }
}

/// The latest version of the latest incidents, each with a number that grows with every change.
pub type Incidents = Vec<(u64, Arc<Incident>)>;

/// The controller client's end.
pub struct RecorderHandle {
    pub requests: mpsc::Sender<Request>,
    pub health: watch::Receiver<Health>,
    pub incidents: watch::Receiver<Incidents>,
}

pub struct Recorder {
    folder: PathBuf,
    max_bytes: u64,
    host: Label,
    readings: mpsc::Receiver<Reading>,
    requests: mpsc::Receiver<Request>,
    health: watch::Sender<Health>,
    incidents: watch::Sender<Incidents>,
    /// Kept up to date only if somebody may scrape them.
    pub metrics: Option<Arc<Mutex<HostMetrics>>>,
}

#[derive(Clone)]
struct Stores {
    series: Arc<Store>,
    decisions: EventLog<DecisionRow>,
    incidents: EventLog<Incident>,
}

impl Recorder {
    /// Also returns the engine's end.
    pub fn new(
        folder: PathBuf,
        max_bytes: u64,
        host: Label,
    ) -> (Self, mpsc::Sender<Reading>, RecorderHandle) {
        let (reading_sender, readings) = mpsc::channel(MAX_QUEUED_READINGS);
        let (request_sender, requests) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let (health, incidents) = (watch::Sender::default(), watch::Sender::default());
        let handle = RecorderHandle {
            requests: request_sender,
            health: health.subscribe(),
            incidents: incidents.subscribe(),
        };
        let recorder =
            Self { folder, max_bytes, host, readings, requests, health, incidents, metrics: None };
        (recorder, reading_sender, handle)
    }

    /// It stops only after the engine has.
    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let Self { folder, max_bytes, host, readings, requests, health, incidents, metrics } = self;
        let open = move || {
            let log_bytes = max_bytes / EVENT_LOG_DIVISOR;
            Stores {
                series: Store::open(
                    &folder.join("series"),
                    &tables::OF_HOST,
                    max_bytes - 2 * log_bytes,
                )
                .into(),
                decisions: EventLog::open(&folder.join("decisions"), log_bytes),
                incidents: EventLog::open(&folder.join("incidents"), log_bytes),
            }
        };
        let stores = spawn_blocking(open).await?;
        let all = vec![
            stores.series.clone(),
            stores.decisions.store.clone(),
            stores.incidents.store.clone(),
        ];
        let worker = recording::Worker {
            host: host.clone(),
            stores: stores.clone(),
            health,
            incidents,
            metrics,
        };

        let mut services = Services::default();
        services.start("recorder's writer", |stop| SyncLoop(all).run(stop));
        services.start("recording", |stop| async move {
            let (done, is_done) = oneshot::channel();
            thread::Builder::new().name("recorder".into()).spawn(move || {
                worker.run(readings);
                done.send(())
            })?;
            // Ending the agent would lift its throttles.
            if is_done.await.is_err() {
                tracing::error!(
                    "the recorder has failed, and records nothing until the agent restarts"
                );
            }
            stop.cancelled().await;
            Ok(())
        });
        services.start(
            "recorder's queries",
            tenantry_service::until_stopped(queries::serve(requests, host, stores)),
        );
        services.run_until(stop.cancelled()).await
    }
}
