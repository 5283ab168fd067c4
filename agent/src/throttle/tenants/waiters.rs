//! The order in which held requests go on. It has no I/O and no clock.
//!
//! Requests under the same limits form one queue, which moves while those are out of debt. A
//! request's cost shows only afterwards, so they leave at intervals of about the average cost, and
//! not all at once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tenantry_probes::{LimitIndex, TenantId};

use crate::tree::CgroupId;

/// How often the queues move.
pub const STEP: Duration = Duration::from_millis(2);
/// Below the usual timeouts of servers for an idle connection.
pub const MAX_HOLD: Duration = Duration::from_secs(30);
/// For a request that may keep a process waiting that is no backend.
pub const SHORT_HOLD: Duration = Duration::from_secs(2);
/// The intervals are this part of the average cost, so that it is the debt that sets the rate.
const PACE: f64 = 0.75;
/// An average from before a change of the load must not hold a queue up for long.
const MAX_INTERVAL: Duration = Duration::from_millis(100);

pub type Limits = Vec<LimitIndex>;

pub struct Waiter<R> {
    pub request: R,
    pub server: CgroupId,
    pub tenant: TenantId,
    pub since: Duration,
    pub max_hold: Duration,
    /// If it was stopped halfway, since when it had run.
    pub ran_since: Option<Duration>,
}

struct Queue<R> {
    waiters: VecDeque<Waiter<R>>,
    next_at: Duration,
}

pub struct Waiters<R>(BTreeMap<Limits, Queue<R>>);

impl<R> Default for Waiters<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R> Waiters<R> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, limits: Limits, waiter: Waiter<R>) {
        let new = || Queue { waiters: VecDeque::new(), next_at: Duration::ZERO };
        self.0.entry(limits).or_insert_with(new).waiters.push_back(waiter);
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Waiter<R>> {
        self.0.values_mut().flat_map(|queue| &mut queue.waiters)
    }

    /// Takes out those that must go on at once.
    pub fn extract(
        &mut self,
        mut must_go: impl FnMut(&Limits, &Waiter<R>) -> bool,
    ) -> Vec<Waiter<R>> {
        let mut released = Vec::new();
        for (limits, Queue { waiters, .. }) in &mut self.0 {
            if waiters.iter().any(|waiter| must_go(limits, waiter)) {
                let (going, staying): (VecDeque<_>, _) =
                    waiters.drain(..).partition(|waiter| must_go(limits, waiter));
                released.extend(going);
                *waiters = staying;
            }
        }
        released
    }

    /// Takes out those whose turn it is. `cost` is the average cost of a request like this one,
    /// as the time that its limits take to allow it, or none while it has to wait.
    pub fn step(
        &mut self,
        now: Duration,
        mut cost: impl FnMut(&Waiter<R>) -> Option<Duration>,
    ) -> Vec<Waiter<R>> {
        let mut released = Vec::new();
        self.0.retain(|_, Queue { waiters, next_at }| {
            if let Some(cost) = waiters.front().and_then(&mut cost) {
                *next_at = (*next_at).max(now.saturating_sub(STEP));
                while let Some(waiter) = waiters.pop_front_if(|_| *next_at <= now) {
                    released.push(waiter);
                    *next_at += cost.mul_f64(PACE).min(MAX_INTERVAL);
                }
            }
            !waiters.is_empty() || *next_at > now
        });
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn released(cost_us: u64, steps_in_debt: u32, steps: u32) -> Vec<Vec<u32>> {
        let mut waiters = Waiters::default();
        for request in 0..100 {
            let (tenant, since) = (TenantId(2), Duration::ZERO);
            let waiter =
                Waiter { request, server: 1, tenant, since, max_hold: MAX_HOLD, ran_since: None };
            waiters.add(vec![LimitIndex(1)], waiter);
        }
        let step = |at: u32| {
            let cost = (at > steps_in_debt).then_some(Duration::from_micros(cost_us));
            waiters.step(STEP * at, |_| cost).into_iter().map(|it| it.request).collect()
        };
        (1..=steps).map(step).collect()
    }

    #[test]
    fn costly_requests_go_one_at_a_time_and_none_while_there_is_debt() {
        assert_eq!(released(8000, 1, 6), [vec![], vec![0], vec![], vec![1], vec![], vec![]]);
    }

    #[test]
    fn cheap_requests_go_in_order_and_many_at_a_step() {
        assert_eq!(released(1000, 0, 2), [vec![0, 1, 2], vec![3, 4, 5]]);
        assert_eq!(released(0, 0, 1)[0].len(), 100);
    }
}
