//! Network limits: a bucket in the probe for each, drawn on by all of the workflow's cgroups.
//!
//! A packet must pass the buckets of all the limits that cover it, so they form a chain from the
//! innermost workflow outwards. None of this needs undoing: it goes with the probe.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tenantry_api::v1::Enforcement;
use tenantry_model::{LimitId, Point};
use tenantry_policy::Demand;
use tenantry_probes::{
    BucketId, Buckets, Direction, MAX_BUCKETS_IN_CHAIN, NETWORK_BURST, NetworkProbe,
};

use super::gauge::{Gauge, Reading};
use super::reach::Reaches;
use super::{Share, failed};
use crate::observe::probes::Loaded;
use crate::tree::{CgroupId, Tree};

/// The kernel drops the limits of an agent that has been stuck for this long.
const LEASE: Duration = Duration::from_secs(8);
/// A bucket with any tokens left admits a whole packet, and segmentation offload makes them large.
const LARGEST_PACKET: f64 = 65_536.0;

type Assignments = HashMap<(CgroupId, Direction), BucketId>;

#[derive(Default)]
pub struct NetworkLimits {
    buckets: HashMap<LimitId, (BucketId, Gauge)>,
    assigned: Assignments,
}

impl NetworkLimits {
    pub fn apply(
        &mut self,
        shares: &[&Share],
        reaches: &Reaches,
        tree: &Tree,
        probe: &mut Loaded<NetworkProbe>,
        now: Instant,
    ) -> Vec<Enforcement> {
        let kernel = match probe {
            Ok(probe) => probe.buckets(),
            Err(why) => {
                return shares
                    .iter()
                    .map(|share| {
                        failed(share.limit, format!("the network probe did not load: {why}"))
                    })
                    .collect();
            }
        };
        // Outermost first, so that each cgroup ends up with its innermost bucket.
        let mut shares = shares.to_vec();
        shares.sort_by_key(|share| (share.workflow.parts().count(), share.limit));

        let mut chains: HashMap<(&str, Direction), (BucketId, usize)> = HashMap::new();
        let mut wanted = Assignments::new();
        let mut reports = Vec::new();
        for share in &shares {
            let direction =
                if share.point == Point::NetOut { Direction::Out } else { Direction::In };
            let outer = share
                .workflow
                .lineage()
                .rev()
                .find_map(|name| chains.get(&(name, direction)))
                .copied();
            let length = 1 + outer.map_or(0, |(_, length)| length);
            if length > MAX_BUCKETS_IN_CHAIN {
                reports.push(failed(
                    share.limit,
                    format!("{MAX_BUCKETS_IN_CHAIN} other limits cover the same traffic"),
                ));
                continue;
            }
            let (bucket, demand) =
                match self.configure(share, outer.map(|(bucket, _)| bucket), kernel, now) {
                    Ok(configured) => configured,
                    Err(error) => {
                        reports.push(failed(share.limit, error.to_string()));
                        continue;
                    }
                };
            let reach = reaches.of(share);
            chains.insert((share.workflow.as_str(), direction), (bucket, length));
            wanted.extend(reach.members.iter().map(|cgroup| ((*cgroup, direction), bucket)));
            reports.push(Enforcement {
                limit: share.limit,
                present: reach.is_present(tree),
                demand: demand.rate(),
                failure: reach.failure(tree),
                caveat: None,
                mechanism: Some("cgroup_skb".into()),
                burst: share.rate * NETWORK_BURST.as_secs_f64() + LARGEST_PACKET,
                unit: None,
            });
        }

        if let Err(error) = self.assign(&wanted, kernel) {
            let why = format!("{:#}", anyhow::Error::new(error));
            reports.iter_mut().for_each(|report| report.failure = Some(why.clone()));
        }
        let is_over =
            |limit: &LimitId, _: &mut _| !shares.iter().any(|share| share.limit == *limit);
        self.buckets.extract_if(is_over).for_each(|(_, (bucket, _))| kernel.give_back(bucket));
        kernel.renew(LEASE);
        reports
    }

    fn configure(
        &mut self,
        share: &Share,
        outer: Option<BucketId>,
        kernel: &mut Buckets,
        now: Instant,
    ) -> Result<(BucketId, Demand), tenantry_probes::Error> {
        let (bucket, mut gauge) = match self.buckets.remove(&share.limit) {
            Some(held) => held,
            None => (kernel.take()?, Gauge::default()),
        };
        kernel.configure(bucket, share.rate, outer);
        let totals = kernel.totals(bucket);
        gauge.record(Reading { used: totals.passed as f64, waits: totals.dropped }, now);
        let demand = gauge.demand(share.rate).unwrap_or(Demand::UNBOUNDED);
        self.buckets.insert(share.limit, (bucket, gauge));
        Ok((bucket, demand))
    }

    fn assign(
        &mut self,
        wanted: &Assignments,
        kernel: &mut Buckets,
    ) -> Result<(), tenantry_probes::Error> {
        for ((cgroup, direction), _) in self.assigned.extract_if(|key, _| !wanted.contains_key(key))
        {
            kernel.assign(cgroup, direction, None)?;
        }
        for (&(cgroup, direction), bucket) in wanted {
            if self.assigned.get(&(cgroup, direction)) != Some(bucket) {
                kernel.assign(cgroup, direction, Some(*bucket))?;
                self.assigned.insert((cgroup, direction), *bucket);
            }
        }
        Ok(())
    }
}
