//! This host's metrics, and the port at which Prometheus scrapes them and a kubelet probes the agent.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::routing::get;
use parking_lot::Mutex;
use tenantry_access::{Port, Right, http};
use tenantry_api::v1::LimitsReport;
use tenantry_model::{Label, Workflow};
use tenantry_service::{Stop, Token};
use tenantry_usage::metrics::{Metrics, Page, WaitMetrics};
use tenantry_usage::{Live, Rows};
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;

use crate::desired_state::ReceivedState;

/// One scrape is rendered at a time.
static RENDERING: Semaphore = Semaphore::const_new(1);
/// As long as systemd's watchdog waits.
const HUNG_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct HostMetrics {
    usage: Metrics,
    waits: WaitMetrics,
    live: Live,
    last_report: Option<Instant>,
    pub ongoing_incidents: usize,
    pub recorder_bytes: u64,
    pub is_recorder_writable: bool,
}

impl HostMetrics {
    pub fn add_wait(
        &mut self,
        waiter: &Workflow,
        resource: &Label,
        culprit: Option<&str>,
        seconds: f64,
    ) {
        self.waits.add(waiter, resource, culprit, seconds);
    }

    pub fn add_usage(&mut self, rows: &Rows, live: Live, now_ms: u64) {
        self.usage.add(rows, now_ms);
        self.usage.prune(now_ms);
        self.waits.prune(now_ms);
        self.live = live;
        self.last_report = Some(Instant::now());
    }

    /// Whether the engine measures. An agent does its job with no controller, so that does not count.
    fn is_healthy(&self, now: Instant) -> bool {
        self.last_report.is_some_and(|at| now.duration_since(at) < HUNG_AFTER)
    }
}

/// Serves `/metrics`, to whoever may read from a controller, and `/healthz` to anybody.
#[derive(Clone)]
pub struct Exporter {
    pub host: Label,
    pub metrics: Arc<Mutex<HostMetrics>>,
    pub limits: watch::Receiver<Option<LimitsReport>>,
    pub desired: watch::Receiver<ReceivedState>,
    pub token_file: PathBuf,
}

impl Exporter {
    pub async fn serve(self, port: Port, stop: Stop) -> anyhow::Result<()> {
        let routes = Router::new().route("/metrics", get(scrape)).route("/healthz", get(health));
        http::serve(port, routes.with_state(self), stop).await
    }

    fn render(&self, page: &Page) -> prometheus::Result<()> {
        let metrics = self.metrics.lock().clone();
        metrics.usage.render(&metrics.live, page)?;
        metrics.waits.render(&self.host, page)?;
        let failing = self
            .limits
            .borrow()
            .iter()
            .flat_map(|it| &it.limits)
            .filter(|it| it.failure.is_some())
            .count();
        let gauges = [
            (
                "connected",
                "1 while a leading controller is connected.",
                self.desired.borrow().is_connected.into(),
            ),
            ("failing_limits", "Limits that this host cannot enforce.", failing as f64),
            (
                "ongoing_incidents",
                "Incidents that have not ended.",
                metrics.ongoing_incidents as f64,
            ),
            ("recorder_bytes", "The size of the recorded series.", metrics.recorder_bytes as f64),
            (
                "recorder_writable",
                "0 while the recorder cannot write.",
                metrics.is_recorder_writable.into(),
            ),
        ];
        for (name, help, value) in gauges {
            let family = page.gauges(&format!("agent_{name}"), help, &["host"])?;
            family.with_label_values(&[self.host.as_str()]).set(value);
        }
        Ok(())
    }
}

async fn health(State(exporter): State<Exporter>) -> (StatusCode, &'static str) {
    match exporter.metrics.lock().is_healthy(Instant::now()) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the agent is not measuring\n"),
    }
}

async fn scrape(
    State(exporter): State<Exporter>,
    head: Parts,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let is_own =
        |offered: &str| Token::read(&exporter.token_file).is_ok_and(|it| it.matches(offered));
    let allowed = http::identify(&head, is_own).and_then(|caller| caller.require(Right::Read));
    allowed.map_err(|denial| (StatusCode::UNAUTHORIZED, denial.to_string()))?;
    let permit = RENDERING.acquire().await;
    let render = move || Page::render(|page| exporter.render(page)).inspect(|_| drop(permit));
    let failed = |why: String| (StatusCode::INTERNAL_SERVER_ERROR, why);
    let page = spawn_blocking(render).await.map_err(|why| failed(why.to_string()))?;
    Ok(([(CONTENT_TYPE, Page::CONTENT_TYPE)], page.map_err(|why| failed(why.to_string()))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_healthy_from_its_first_report_until_they_have_stopped_for_a_minute() {
        let (mut metrics, now) = (HostMetrics::default(), Instant::now());
        assert!(!metrics.is_healthy(now));
        metrics.last_report = Some(now);
        assert!(metrics.is_healthy(now + HUNG_AFTER / 2) && !metrics.is_healthy(now + HUNG_AFTER));
    }
}
