//! A throttle that is in force, and its translation from load into rates at control points.

use std::collections::BTreeMap;

use tenantry_model::{AnyPoint, Point, Rate};

use crate::{Resource, Seconds, Spec, Throttle, User};

/// The weight of one sample in a point's rate for each unit of load.
const SMOOTHING: f64 = 0.5;
/// A disk's two directions each get this much of the busier one's rate at least. With only what it
/// has used, a workflow that turns from reading to writing would either stall or go unthrottled.
const LESSER_DIRECTION: f64 = 0.5;
const DIRECTIONS: [Point; 2] = [Point::DiskRead, Point::DiskWrite];

/// A throttle that is in force.
#[derive(Clone, Debug)]
pub struct ActiveThrottle {
    /// As the policy last changed it, but no lower than the floor.
    pub throttle: Throttle,
    /// The limits that carry it out.
    pub rates: Vec<(AnyPoint, Rate)>,
    /// When the policy last wanted it.
    pub renewed_at: Seconds,
    /// The most load seen beside the workflow, of which the floor is a part.
    reference: f64,
    /// No workflow can have more load than this.
    capacity: f64,
    /// The workflow's load and its rate at each point, smoothed alike.
    load: f64,
    flows: BTreeMap<AnyPoint, f64>,
}

impl ActiveThrottle {
    pub(super) fn new(throttle: Throttle) -> Self {
        let (rates, flows) = Default::default();
        Self { throttle, rates, renewed_at: 0.0, reference: 0.0, capacity: 0.0, load: 0.0, flows }
    }

    /// Records what the workflow did.
    pub(super) fn observe(&mut self, resource: &Resource, user: &User) {
        self.reference = self.reference.max(resource.load_near(user));
        self.capacity = self.capacity.max(resource.min_capacity.max(resource.load().ceil()));
        self.load = SMOOTHING * user.load + (1.0 - SMOOTHING) * self.load;
        self.flows.values_mut().for_each(|rate| *rate *= 1.0 - SMOOTHING);
        for (point, rate) in &user.flows {
            *self.flows.entry(point.clone()).or_default() += SMOOTHING * rate;
        }
    }

    /// Follows `wanted`, unless no rate would change by the part `min_change`. Says whether it has.
    /// `throttled` is the number of throttles at the resource.
    pub(super) fn follow(
        &mut self,
        wanted: Throttle,
        spec: Spec,
        throttled: usize,
        min_change: f64,
    ) -> bool {
        if let Some((point, bytes)) = wanted.size {
            let rates = vec![(point.into(), Rate::nearest(bytes, point.unit()))];
            self.throttle = wanted;
            return std::mem::replace(&mut self.rates, rates) != self.rates;
        }
        let load = if wanted.load.is_finite() { wanted.load } else { self.capacity };
        let load = load.max(spec.floor_among(throttled) * self.reference);
        let mut flows = self.flows.clone();
        let on_disk = DIRECTIONS.iter().filter_map(|point| flows.get(&(*point).into()).copied());
        if let Some(busier) = on_disk.reduce(f64::max) {
            for point in DIRECTIONS {
                let flow = flows.entry(point.into()).or_default();
                *flow = flow.max(LESSER_DIRECTION * busier);
            }
        }
        flows.retain(|_, rate| *rate > 0.0);
        let present = wanted.cost.map_or(self.load, |cost| cost * self.flows.values().sum::<f64>());
        let limit = |(point, rate): (AnyPoint, f64)| {
            let unit = point.unit();
            (point, Rate::nearest(rate * load / present, unit))
        };
        let rates: Vec<_> = flows.into_iter().map(limit).collect();
        let is_near = |(old, new): (&(AnyPoint, Rate), &(AnyPoint, Rate))| {
            old.0 == new.0 && (new.1.per_second() / old.1.per_second() - 1.0).abs() < min_change
        };
        // One that lets all others go first can be promised nothing.
        let low_priority = wanted.low_priority.filter(|_| spec.floor.is_none());
        let is_change = low_priority != self.throttle.low_priority
            || rates.len() != self.rates.len()
            || !self.rates.iter().zip(&rates).all(is_near);
        if is_change {
            self.throttle = Throttle { load, low_priority, ..wanted };
            self.rates = rates;
        }
        is_change
    }
}
