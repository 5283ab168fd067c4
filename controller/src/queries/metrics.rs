//! The controller's metrics.

use tenantry_api::v1::SloRow;
use tenantry_usage::metrics::{Metrics, Page};
use tonic::Status;

use super::{ListedLimits, Queries};
use crate::core::Event;

pub struct MetricsSnapshot {
    pub usage: Metrics,
    pub limits: ListedLimits,
    pub slos: Vec<SloRow>,
    pub agents: usize,
}

impl Queries {
    pub async fn metrics(&self) -> Result<String, Status> {
        let snapshot = self.core.ask(Event::GetMetrics).await?;
        let page = self.compute(move || Page::render(|page| snapshot.render(page))).await?;
        page.map_err(|error| Status::internal(error.to_string()))
    }
}

impl MetricsSnapshot {
    fn render(&self, page: &Page) -> prometheus::Result<()> {
        self.usage.render(&self.limits.live, page)?;
        let labels = ["workflow", "statistic"];
        let target =
            page.gauges("slo_target_seconds", "The latency that is not to be exceeded.", &labels)?;
        let latency =
            page.gauges("slo_latency_seconds", "The latency on the worst host.", &labels)?;
        let help = "1, for the state that `tenantry policy show` gives the target.";
        let state = page.gauges("slo_state", help, &["workflow", "statistic", "state"])?;
        let help = "1 once a request has been seen for the target, and 0 until then.";
        let has_data = page.gauges("slo_has_data", help, &labels)?;
        for slo in &self.slos {
            state.with_label_values(&[&slo.workflow, &slo.statistic, &slo.state]).set(1.0);
            let values = [&slo.workflow, &slo.statistic];
            target.with_label_values(&values).set(slo.target_seconds);
            has_data.with_label_values(&values).set(slo.has_data.into());
            slo.latency_seconds.inspect(|seconds| latency.with_label_values(&values).set(*seconds));
        }

        let family = page.gauges("limits", "Limits that are set.", &["enforced"])?;
        for enforced in [true, false] {
            let count = self.limits.rows.iter().filter(|limit| limit.enforced == enforced).count();
            family.with_label_values(&[enforced.to_string()]).set(count as f64);
        }
        page.gauges("agents", "Agents that are connected.", &[])?
            .with_label_values::<&str>(&[])
            .set(self.agents as f64);
        Ok(())
    }
}
