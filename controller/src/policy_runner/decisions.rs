//! The policy's decisions, as the API shows them.

use std::time::SystemTime;

use tenantry_api::v1::{DecisionRow, PointRate};
use tenantry_model::{AnyPoint, Rate};
use tenantry_policy::{Action, Decision};

use crate::limits::PolicyFile;

/// All but adjustments also go to the log.
pub fn rows(decisions: Vec<Decision>, policy: &PolicyFile, now: SystemTime) -> Vec<DecisionRow> {
    let row = |Decision { host, workflow, resource, action, rates, reason }| {
        if action != Action::Adjust && !policy.is_shadow {
            tracing::info!("policy: {} {workflow} on {host}: {reason}", action.name());
        }
        DecisionRow {
            time: humantime::format_rfc3339_millis(now).to_string(),
            policy: policy.rules.kind.name().into(),
            shadow: policy.is_shadow,
            action: action.name().into(),
            workflow: workflow.to_string(),
            host: host.to_string(),
            resource: resource.map(|resource| resource.to_string()),
            limits: point_rates(&rates),
            reason,
        }
    };
    decisions.into_iter().map(row).collect()
}

pub fn point_rates(rates: &[(AnyPoint, Rate)]) -> Vec<PointRate> {
    let row = |(point, rate): &(AnyPoint, Rate)| PointRate {
        point: point.to_string(),
        rate: rate.per_second(),
    };
    rates.iter().map(row).collect()
}
