//! Whether a held request keeps another tenant waiting. It has no I/O and no clock.
//!
//! Nothing says whom a sleeping backend waits for. So one that has slept for long lets every held
//! request of its server run that may be in its way, and their debt is repaid later.

use std::time::Duration;

use super::waiters::{Limits, Waiter};
use crate::tree::CgroupId;

/// Waits for locks among the others mostly end sooner than this.
const LOCK_GRACE: Duration = Duration::from_millis(10);
/// The same for other sleeps. One may be for a page that a stopped backend has begun to read.
const SLEEP_GRACE: Duration = Duration::from_millis(20);
/// Between transactions, a session can hold only an advisory lock or the like. That is rare, so
/// it takes a long wait to let its requests go, and each is still held for a while.
const SESSION_LOCK_GRACE: Duration = Duration::from_secs(1);
const SESSION_LOCK_HOLD: Duration = Duration::from_millis(250);

/// A backend or a thread that sleeps in a request.
pub struct Sleep {
    pub server: CgroupId,
    /// Those on its tenant.
    pub limits: Limits,
    pub since: Duration,
    pub may_wait_for_lock: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// That it goes on, until it is next held.
    Moment,
    /// That it runs until the wait is over.
    Finish,
}

/// Whether a request that runs in `server` under these `limits` must not be stopped.
pub fn is_awaited(server: CgroupId, limits: &Limits, sleeps: &[Sleep], now: Duration) -> bool {
    others(server, limits, sleeps).any(|it| it.may_wait_for_lock && now >= it.since + LOCK_GRACE)
}

/// What the sleepers need of a request that is held under these `limits`.
pub fn need_of<R>(
    limits: &Limits,
    waiter: &Waiter<R>,
    sleeps: &[Sleep],
    now: Duration,
) -> Option<Need> {
    let is_in_its_way = |sleep: &Sleep| match waiter.ran_since {
        // Once for each sleep, since it may as well be for its client or in pg_sleep().
        Some(ran_since) => sleep.since >= ran_since && now >= sleep.since + SLEEP_GRACE,
        None => {
            sleep.may_wait_for_lock
                && now >= sleep.since + SESSION_LOCK_GRACE
                && now >= waiter.since + SESSION_LOCK_HOLD
        }
    };
    if waiter.ran_since.is_some() && is_awaited(waiter.server, limits, sleeps, now) {
        return Some(Need::Finish);
    }
    others(waiter.server, limits, sleeps).any(is_in_its_way).then_some(Need::Moment)
}

/// A tenant that waits for itself does not get out of its limits that way.
fn others<'a>(
    server: CgroupId,
    limits: &'a Limits,
    sleeps: &'a [Sleep],
) -> impl Iterator<Item = &'a Sleep> {
    sleeps.iter().filter(move |sleep| sleep.server == server && sleep.limits != *limits)
}

#[cfg(test)]
mod tests {
    use tenantry_probes::{LimitIndex, TenantId};

    use super::*;

    const LIMITED: [LimitIndex; 1] = [LimitIndex(1)];

    fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    fn sleep(may_wait_for_lock: bool) -> Sleep {
        Sleep { server: 1, limits: Vec::new(), since: ms(100), may_wait_for_lock }
    }

    fn need(ran_since: Option<u64>, sleep: Sleep, now: u64) -> Option<Need> {
        let (tenant, ran_since) = (TenantId(2), ran_since.map(ms));
        let waiter =
            Waiter { request: (), server: 1, tenant, since: ms(0), max_hold: ms(0), ran_since };
        need_of(&LIMITED.into(), &waiter, &[sleep], ms(now))
    }

    #[test]
    fn a_stopped_request_runs_for_another_tenant_of_the_same_server() {
        assert_eq!(
            [105, 110].map(|now| need(Some(0), sleep(true), now)),
            [None, Some(Need::Finish)]
        );
        assert_eq!(need(Some(0), Sleep { server: 9, ..sleep(true) }, 500), None);
        assert_eq!(need(Some(0), Sleep { limits: LIMITED.into(), ..sleep(true) }, 500), None);
    }

    #[test]
    fn a_sleep_for_no_lock_lets_it_run_once() {
        assert_eq!(need(Some(0), sleep(false), 120), Some(Need::Moment));
        assert_eq!(need(Some(120), sleep(false), 5000), None);
    }

    #[test]
    fn only_a_long_wait_for_a_lock_lets_a_new_request_go() {
        assert_eq!([500, 1100].map(|now| need(None, sleep(true), now)), [None, Some(Need::Moment)]);
        assert_eq!(need(None, sleep(false), 5000), None);
    }
}
