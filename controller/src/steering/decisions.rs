//! The latest decisions, for `tenantry decisions`.

use std::collections::VecDeque;
use std::time::SystemTime;

use tenantry_api::v1::{DecisionRow, PointRate};
use tenantry_model::{AnyPoint, Rate, Workflow};
use tenantry_policy::{Action, Decision};

use crate::limits::Applied;

const MAX_DECISIONS: usize = 20_000;

#[derive(Default)]
pub struct Decisions(VecDeque<(SystemTime, Workflow, DecisionRow)>);

impl Decisions {
    /// Keeps them, and returns their rows. All but adjustments go to the log, which outlasts us.
    pub fn add(
        &mut self,
        decisions: Vec<Decision>,
        policy: &Applied,
        now: SystemTime,
    ) -> Vec<DecisionRow> {
        let keep = |Decision { host, workflow, resource, action, rates, reason }| {
            if action != Action::Adjust && !policy.is_shadow {
                tracing::info!("policy: {} {workflow} on {host}: {reason}", action.name());
            }
            let row = DecisionRow {
                time: humantime::format_rfc3339_millis(now).to_string(),
                policy: policy.rules.kind.name().into(),
                shadow: policy.is_shadow,
                action: action.name().into(),
                workflow: workflow.to_string(),
                host: host.to_string(),
                resource: resource.map(|resource| resource.to_string()),
                limits: point_rates(&rates),
                reason,
            };
            if self.0.len() == MAX_DECISIONS {
                self.0.pop_front();
            }
            self.0.push_back((now, workflow, row.clone()));
            row
        };
        decisions.into_iter().map(keep).collect()
    }

    /// Oldest first.
    pub fn since(&self, start: SystemTime, about: Option<&Workflow>) -> Vec<DecisionRow> {
        let is_about =
            |other: &Workflow| about.is_none_or(|one| one.covers(other) || other.covers(one));
        let wanted =
            self.0.iter().filter(|(time, workflow, _)| *time >= start && is_about(workflow));
        wanted.map(|(.., row)| row.clone()).collect()
    }
}

pub fn point_rates(rates: &[(AnyPoint, Rate)]) -> Vec<PointRate> {
    let row = |(point, rate): &(AnyPoint, Rate)| PointRate {
        point: point.to_string(),
        rate: rate.per_second(),
    };
    rates.iter().map(row).collect()
}
