//! The last desired state from the controller, and the expiry of its leases.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use tenantry_api::v1::{DesiredState, Enforcement, Grant};
use tenantry_model::{Aliases, AnyPoint, LimitId, LowPriority, Source};
use tenantry_policy::Demand;
use tenantry_recorder::EnforcedLimit;

use crate::throttle::Share;

#[derive(Clone)]
pub struct ReceivedState {
    pub message: DesiredState,
    pub received_at: Instant,
    /// Whether the controller can still send a newer one.
    pub is_connected: bool,
}

impl ReceivedState {
    pub fn empty() -> Self {
        Self { message: DesiredState::default(), received_at: Instant::now(), is_connected: false }
    }

    /// The shares whose leases have not run out, or why one makes no sense to this agent.
    pub fn shares(
        &self,
        aliases: &Aliases,
        now: Instant,
    ) -> impl Iterator<Item = (LimitId, anyhow::Result<Share<AnyPoint>>)> {
        let age = now.duration_since(self.received_at);
        let lasts = move |grant: &&Grant| {
            grant.lease_ms.is_none_or(|lease| age < Duration::from_millis(lease))
        };
        self.message
            .grants
            .iter()
            .filter(lasts)
            .map(|grant| (grant.limit, self.share(grant, aliases)))
    }

    /// When the next lease runs out.
    pub fn next_expiry(&self, now: Instant) -> Option<Instant> {
        let leases = self
            .message
            .grants
            .iter()
            .filter_map(|grant| grant.lease_ms)
            .map(Duration::from_millis);
        leases
            .filter_map(|lease| self.received_at.checked_add(lease))
            .filter(|end| *end > now)
            .min()
    }

    /// The shares that these reports show to be enforced on something.
    pub fn enforced_limits(
        &self,
        reports: &[Enforcement],
        aliases: &Aliases,
    ) -> Vec<EnforcedLimit> {
        let enforced = reports.iter().filter(|report| report.present && report.failure.is_none());
        let enforced: HashMap<_, _> = enforced.map(|report| (report.limit, report)).collect();
        let limit = |grant: &Grant| {
            let demand = Demand::of(enforced.get(&grant.limit)?.demand);
            let Share { workflow, point, device, rate, .. } = self.share(grant, aliases).ok()?;
            Some(EnforcedLimit {
                workflow,
                point,
                device,
                rate,
                source: Source::named(&grant.source),
                is_binding: demand.exceeds(rate),
            })
        };
        self.message.grants.iter().filter_map(limit).collect()
    }

    fn share(&self, grant: &Grant, aliases: &Aliases) -> anyhow::Result<Share<AnyPoint>> {
        let rate = if self.is_connected { grant.share } else { grant.fallback_share };
        anyhow::ensure!(rate.is_finite() && rate > 0.0, "a share of {rate} is no rate");
        Ok(Share {
            limit: grant.limit,
            workflow: aliases.resolve(&grant.workflow.parse()?),
            point: grant.point.parse()?,
            device: grant.device.as_deref().map(str::parse).transpose()?,
            rate,
            is_paced: Source::named(&grant.source) == Source::Policy,
            low_priority: grant.low_priority.as_ref().map(LowPriority::try_from).transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_binds_also_below_a_quota_of_the_cgroups_own() {
        let grant = Grant {
            workflow: "etl".into(),
            point: "cpu".into(),
            fallback_share: 0.5,
            ..Grant::default()
        };
        let message = DesiredState { grants: vec![grant], ..DesiredState::default() };
        let desired = ReceivedState { message, ..ReceivedState::empty() };
        let binds = |demand| {
            let report = Enforcement { present: true, demand, ..Enforcement::default() };
            desired.enforced_limits(&[report], &Aliases::default())[0].is_binding
        };
        assert_eq!([f64::INFINITY, 2.0, 0.5].map(binds), [true, true, false]);
    }

    #[test]
    fn without_the_controller_a_limit_keeps_its_lone_share_until_it_expires() {
        let grant = Grant {
            workflow: "etl".into(),
            point: "cpu".into(),
            share: 0.01,
            fallback_share: 0.5,
            lease_ms: Some(9000),
            ..Grant::default()
        };
        let desired = ReceivedState {
            message: DesiredState { grants: vec![grant], ..DesiredState::default() },
            ..ReceivedState::empty()
        };
        let rates_after = |seconds| {
            let aliases = Aliases::default();
            let shares =
                desired.shares(&aliases, desired.received_at + Duration::from_secs(seconds));
            shares.map(|(_, share)| share.unwrap().rate).collect::<Vec<_>>()
        };
        assert_eq!((rates_after(8), rates_after(9)), (vec![0.5], vec![]));
    }
}
