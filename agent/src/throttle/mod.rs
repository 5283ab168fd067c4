//! Turns this host's shares of the limits into kernel throttles and orders for daemons.
//!
//! Each round works out afresh what should be throttled and mends the difference, so new cgroups,
//! renamed ones and other people's changes all take the same path.

mod controllers;
mod gates;
mod gauge;
mod hold;
pub mod knob;
mod meters;
mod network;
mod pens;
mod quotas;
mod reach;
mod sites;
mod slack;

use std::time::Instant;

use tenantry_api::v1::Enforcement;
use tenantry_model::{AnyPoint, Label, LimitId, Point, Resource, Workflow};

use self::meters::Meters;
use self::network::NetworkLimits;
use self::quotas::Quotas;
use self::reach::Reaches;
use crate::observe::Observer;
use crate::undo::Turn;

/// What a workflow may use on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct Share<P = Point> {
    pub limit: LimitId,
    pub workflow: Workflow,
    pub point: P,
    pub device: Option<Label>,
    pub rate: f64,
    /// Whether it also lets all others go first.
    pub defers: bool,
}

#[derive(Default)]
pub struct Throttles {
    reaches: Reaches,
    network: NetworkLimits,
    quotas: Quotas,
    meters: Meters,
}

impl Throttles {
    /// Enforces `shares` and nothing else, and says how each fares.
    pub fn apply(
        &mut self,
        shares: &[Share<AnyPoint>],
        observer: &mut Observer,
        journal: &Turn,
        now: Instant,
    ) -> Vec<Enforcement> {
        let deals =
            self.meters.deal(shares, &mut observer.daemons.lock().daemons, &observer.tree, now);
        let shares: Vec<_> = deals.iter().filter_map(|deal| deal.for_cgroups.clone()).collect();
        self.reaches.update(&shares, &observer.tree);
        let (network, cgroup): (Vec<_>, Vec<_>) =
            shares.iter().partition(|share| share.point.resource() == Resource::Network);
        let mut reports = self.network.apply(
            &network,
            &self.reaches,
            &observer.tree,
            &mut observer.probes.network,
            journal.journal(),
            now,
        );
        reports.extend(self.quotas.apply(&cgroup, &self.reaches, observer, journal, now));
        self.meters.conclude(deals, reports)
    }

    /// Forgets the cgroup settings, after somebody else has replayed the journal.
    pub fn forget(&mut self) {
        self.quotas = Quotas::default();
        self.network.resync();
    }
}

/// The report on a limit that cannot be enforced at all.
pub fn failed(limit: LimitId, why: String) -> Enforcement {
    Enforcement { limit, failure: Some(why), ..Enforcement::default() }
}
