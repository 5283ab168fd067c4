//! Turns this host's shares of the limits into kernel throttles.
//!
//! Each round works out afresh what should be throttled and mends the difference, so new cgroups,
//! renamed ones and other people's changes all take the same path.

mod buckets;
mod controllers;
mod gauge;
mod hold;
pub mod knob;
mod pens;
mod quotas;
mod reach;
mod sites;
mod slack;

use std::time::Instant;

use tenantry_api::v1::Enforcement;
use tenantry_model::{Label, LimitId, Point, Resource, Workflow};

use self::buckets::NetworkLimits;
use self::quotas::Quotas;
use self::reach::Reaches;
use crate::observe::Observer;
use crate::undo::Journal;

/// What a workflow may use on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub limit: LimitId,
    pub workflow: Workflow,
    pub point: Point,
    pub device: Option<Label>,
    pub rate: f64,
}

#[derive(Default)]
pub struct Throttles {
    reaches: Reaches,
    network: NetworkLimits,
    quotas: Quotas,
}

impl Throttles {
    /// Enforces `shares` and nothing else, and says how each fares.
    pub fn apply(
        &mut self,
        shares: &[Share],
        observer: &mut Observer,
        journal: &mut Journal,
        now: Instant,
    ) -> Vec<Enforcement> {
        self.reaches.update(shares, &observer.tree);
        let (network, cgroup): (Vec<_>, Vec<_>) =
            shares.iter().partition(|share| share.point.resource() == Resource::Network);
        let mut reports = self.network.apply(
            &network,
            &self.reaches,
            &observer.tree,
            &mut observer.probes.network,
            now,
        );
        reports.extend(self.quotas.apply(&cgroup, &self.reaches, observer, journal, now));
        reports
    }

    /// Forgets the cgroup settings, after somebody else has replayed the journal.
    pub fn forget(&mut self) {
        self.quotas = Quotas::default();
    }
}

/// The report on a limit that cannot be enforced at all.
pub fn failed(limit: LimitId, why: String) -> Enforcement {
    Enforcement { limit, failure: Some(why), ..Enforcement::default() }
}
