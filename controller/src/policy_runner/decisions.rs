//! The latest decisions, for `tenantry decisions`.

use std::collections::{HashSet, VecDeque};
use std::time::SystemTime;

use tenantry_api::v1::{DecisionRow, PointRate};
use tenantry_model::{AnyPoint, Rate, Workflow};
use tenantry_policy::{Action, Decision};

use crate::limits::PolicyFile;

const MAX_DECISIONS: usize = 20_000;

#[derive(Default)]
pub struct Decisions(VecDeque<(SystemTime, Workflow, DecisionRow)>);

impl Decisions {
    /// Keeps them, and returns their rows. All but adjustments are logged, to survive a restart.
    pub fn add(
        &mut self,
        decisions: Vec<Decision>,
        policy: &PolicyFile,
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

    /// Newest first. Adjustments come every second, so those that have been replaced are left out.
    pub fn latest(&self, count: usize) -> Vec<DecisionRow> {
        let mut seen = HashSet::new();
        let rows = self.0.iter().rev().map(|(.., row)| row).filter(|row| {
            seen.insert((&row.workflow, &row.host, &row.resource))
                || row.action != Action::Adjust.name()
        });
        rows.take(count).cloned().collect()
    }
}

pub fn point_rates(rates: &[(AnyPoint, Rate)]) -> Vec<PointRate> {
    let row = |(point, rate): &(AnyPoint, Rate)| PointRate {
        point: point.to_string(),
        rate: rate.per_second(),
    };
    rates.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjustments_that_have_been_replaced_do_not_crowd_out_the_latest() {
        let kept = |(name, action): (&str, &str)| {
            let row =
                DecisionRow { workflow: name.into(), action: action.into(), ..Default::default() };
            (SystemTime::UNIX_EPOCH, Workflow::sanitized(name), row)
        };
        let history = [
            ("web", "release"),
            ("etl", "throttle"),
            ("etl", "adjust"),
            ("backup", "adjust"),
            ("etl", "adjust"),
        ];
        let latest = Decisions(history.map(kept).into()).latest(3);
        let latest: Vec<_> = latest.iter().map(|row| (&*row.workflow, &*row.action)).collect();
        assert_eq!(latest, [("etl", "adjust"), ("backup", "adjust"), ("etl", "throttle")]);
    }
}
