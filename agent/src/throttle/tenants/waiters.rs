//! The order in which held requests go on. It has no I/O and no clock.
//!
//! Requests under the same limits form one queue. What each will cost is not known, so a queue lets
//! one go, and twice as many at each step for as long as its limits stay out of debt.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tenantry_probes::{LimitIndex, Owner, Sleeper};

/// Below the usual timeouts of servers for an idle connection.
const MAX_HOLD: Duration = Duration::from_secs(30);
/// A request that is stopped halfway may keep a process waiting that is no backend.
const MAX_HOLD_IN_REQUEST: Duration = Duration::from_secs(2);
/// Waits among the others mostly end sooner than this, and are no reason to let a request run.
const LOCK_GRACE: Duration = Duration::from_millis(10);
/// The same for a sleep that may be for a latch, such as an LWLock.
const SLEEP_GRACE: Duration = Duration::from_millis(2);

pub struct Waiter<R> {
    pub request: R,
    pub since: Duration,
    /// Its server and its tenant, if it was stopped halfway and so may hold locks.
    pub in_request: Option<Owner>,
}

struct Queue<R> {
    waiters: VecDeque<Waiter<R>>,
    batch: usize,
    /// Whether the last step let any go.
    has_released: bool,
}

pub struct Waiters<R> {
    queues: BTreeMap<Vec<LimitIndex>, Queue<R>>,
}

impl<R> Default for Waiters<R> {
    fn default() -> Self {
        Self { queues: BTreeMap::new() }
    }
}

impl<R> Waiters<R> {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn add(&mut self, limits: Vec<LimitIndex>, waiter: Waiter<R>) {
        let new = || Queue { waiters: VecDeque::new(), batch: 1, has_released: false };
        self.queues.entry(limits).or_insert_with(new).waiters.push_back(waiter);
    }

    /// The owners of those that were stopped halfway.
    pub fn in_request(&self) -> impl Iterator<Item = Owner> {
        self.queues.values().flat_map(|queue| &queue.waiters).filter_map(|it| it.in_request)
    }

    /// Takes out those that must go on at once.
    pub fn extract(&mut self, must_go: impl Fn(&Waiter<R>) -> bool) -> Vec<R> {
        let mut released = Vec::new();
        for Queue { waiters, .. } in self.queues.values_mut() {
            if waiters.iter().any(&must_go) {
                let (going, staying): (VecDeque<_>, _) = waiters.drain(..).partition(&must_go);
                released.extend(going.into_iter().map(|waiter| waiter.request));
                *waiters = staying;
            }
        }
        released
    }

    /// Takes out those whose turn it is. Call it at steps that are long enough for the last ones'
    /// cost to show.
    pub fn step(&mut self, now: Duration, is_in_debt: impl Fn(&R) -> bool) -> Vec<R> {
        let mut released = self.extract(|waiter| {
            let most = if waiter.in_request.is_some() { MAX_HOLD_IN_REQUEST } else { MAX_HOLD };
            now >= waiter.since + most
        });
        self.queues.retain(|_, Queue { waiters, batch, has_released }| {
            let Some(first) = waiters.front() else { return std::mem::take(has_released) };
            let may_release = !is_in_debt(&first.request);
            *batch = match (std::mem::replace(has_released, may_release), may_release) {
                (true, true) => (*batch * 2).min(waiters.len().max(*batch)),
                (true, false) => (*batch / 2).max(1),
                (false, _) => *batch,
            };
            let count = if may_release { waiters.len().min(*batch) } else { 0 };
            released.extend(waiters.drain(..count).map(|waiter| waiter.request));
            true
        });
        released
    }
}

/// What a sleeping backend may need of a request that was stopped halfway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// That it runs for a moment, which is enough to let go of a latch.
    Moment,
    /// That it runs until the wait is over.
    Finish,
}

/// What the `sleepers` need of the requests of `stopped`, since the step at `last`.
pub fn need_of(
    stopped: Owner,
    sleepers: &[Sleeper],
    last: Duration,
    now: Duration,
) -> Option<Need> {
    let others =
        sleepers.iter().filter(|it| it.owner.cgroup() == stopped.cgroup() && it.owner != stopped);
    let need =
        |sleeper: &Sleeper| match sleeper.may_wait_for_lock && now >= sleeper.since + LOCK_GRACE {
            true => Some(Need::Finish),
            // Once, since it may as well sleep for its client or in pg_sleep().
            false => (last..now).contains(&(sleeper.since + SLEEP_GRACE)).then_some(Need::Moment),
        };
    others.filter_map(need).max()
}

#[cfg(test)]
mod tests {
    use tenantry_probes::TenantId;

    use super::*;

    fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    fn waiting(count: u32) -> Waiters<u32> {
        let mut waiters = Waiters::default();
        for request in 0..count {
            waiters.add(vec![LimitIndex(1)], Waiter { request, since: ms(0), in_request: None });
        }
        waiters
    }

    #[test]
    fn requests_go_in_order_and_in_batches_that_follow_the_debt() {
        let mut waiters = waiting(100);
        let steps = [true, false, false, false, true, true, false]
            .map(|debt| waiters.step(ms(1), |_| debt));
        assert_eq!(
            steps,
            [vec![], vec![0], vec![1, 2], vec![3, 4, 5, 6], vec![], vec![], vec![7, 8]]
        );
    }

    #[test]
    fn no_request_waits_for_ever() {
        let mut waiters = waiting(2);
        let in_request = Some(Owner::Tenant(1, TenantId(2)));
        waiters.add(vec![LimitIndex(1)], Waiter { request: 7, since: ms(0), in_request });
        assert_eq!(waiters.step(MAX_HOLD_IN_REQUEST, |_| true), [7]);
        assert_eq!(waiters.step(MAX_HOLD, |_| true), [0, 1]);
        assert!(waiters.is_empty());
    }

    #[test]
    fn only_another_tenant_of_the_same_server_makes_a_stopped_request_run() {
        let stopped = Owner::Tenant(1, TenantId(2));
        let need = |server, tenant, may_wait_for_lock, last, now| {
            let owner = Owner::Tenant(server, TenantId(tenant));
            need_of(
                stopped,
                &[Sleeper { since: ms(100), owner, may_wait_for_lock }],
                ms(last),
                ms(now),
            )
        };
        assert_eq!([need(1, 2, true, 0, 500), need(9, 3, true, 0, 500)], [None, None]);
        assert_eq!(
            [need(1, 3, true, 103, 105), need(1, 3, true, 498, 500)],
            [None, Some(Need::Finish)]
        );
        assert_eq!(
            [need(1, 3, false, 101, 103), need(1, 3, false, 103, 105)],
            [Some(Need::Moment), None]
        );
    }
}
