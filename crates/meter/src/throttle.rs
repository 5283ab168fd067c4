//! This process's share of one limit, and a request's admission by all the shares that cover it.
//!
//! A named point's limit is paid in the amounts that requests state. A kernel point's is paid in
//! measured cost, which is known only afterwards. So that a thousand requests do not all pass on
//! one full bucket, each pays a deposit: what a request has cost on average lately.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenantry_model::{AnyPoint, Usage};
use tenantry_policy::{Bucket, Demand, Ticket};

use crate::clock;

/// How often a request that waits looks for a change of the limits.
pub const RECHECK_EVERY: Duration = Duration::from_millis(50);
/// The weight that a report leaves to those before it, in the average cost.
const DECAY: f64 = 0.9;
/// A deposit that no cost has used up after this many reports is paid back.
const DEPOSIT_PERIODS: usize = 5;

pub struct Throttle {
    point: AnyPoint,
    /// 0 is every device.
    device: u32,
    state: Mutex<State>,
}

struct State {
    bucket: Bucket,
    rate: f64,
    /// By report, newest first.
    deposits: [f64; DEPOSIT_PERIODS],
    /// Sums that fade with each report.
    recent_cost: f64,
    recent_passed: f64,
    /// The period since the last report, and the one before it.
    periods: [Period; 2],
}

#[derive(Clone, Copy)]
struct Period {
    began: Duration,
    used: f64,
    has_held_back: bool,
}

impl Period {
    fn from(began: Duration) -> Self {
        Self { began, used: 0.0, has_held_back: false }
    }
}

impl Throttle {
    pub fn new(point: AnyPoint, device: u32, rate: f64, burst: f64) -> Self {
        let now = clock::now();
        let state = State {
            bucket: Bucket::new(rate, burst, now),
            rate,
            deposits: Default::default(),
            recent_cost: 0.0,
            recent_passed: 0.0,
            periods: [Period::from(now); 2],
        };
        Self { point, device, state: state.into() }
    }

    pub fn set(&self, rate: f64, burst: f64) {
        let mut state = self.state.lock();
        state.rate = rate;
        state.bucket.set(rate, burst, clock::now());
    }

    /// Whether a request has to get past this at the point of that name.
    pub fn applies_at(&self, point: &str) -> bool {
        self.point.kernel().is_some() || self.point.name() == point
    }

    /// Takes payment for what the kernel has measured.
    pub fn debit_cost(&self, device: u32, usage: &Usage) {
        let cost = self.point.kernel().and_then(|point| point.share_of(usage));
        let is_covered = self.device == 0 || self.device == device;
        let Some(mut cost) = cost.filter(|cost| *cost > 0.0 && is_covered) else { return };
        let mut state = self.state.lock();
        state.recent_cost += cost;
        state.periods[0].used += cost;
        for deposit in state.deposits.iter_mut().rev() {
            let covered = deposit.min(cost);
            (*deposit, cost) = (*deposit - covered, cost - covered);
        }
        state.bucket.spend(cost, clock::now());
    }

    /// Takes payment for an amount that has passed a named point without waiting.
    pub fn debit_amount(&self, point: &str, amount: u64) {
        if self.point.name() == point {
            let mut state = self.state.lock();
            state.periods[0].used += amount as f64;
            state.bucket.spend(amount as f64, clock::now());
        }
    }

    /// Ends a period, and returns the demand over the last two.
    pub fn end_period(&self) -> Demand {
        let (mut state, now) = (self.state.lock(), clock::now());
        state.deposits.rotate_right(1);
        let unused = std::mem::take(&mut state.deposits[0]);
        state.bucket.refund(unused);
        // While nothing passes there is nothing to learn, and so nothing is forgotten.
        if state.periods[0].used > 0.0 || state.deposits[1] > 0.0 {
            state.recent_cost *= DECAY;
            state.recent_passed *= DECAY;
        }

        let [last, before] = state.periods;
        state.periods = [Period::from(now), last];
        let used = (last.used + before.used) / now.saturating_sub(before.began).as_secs_f64();
        let ticket = state.bucket.spend(0.0, now);
        let is_in_debt = state.bucket.delay(ticket, now).is_some();
        Demand::observed(used, state.rate, is_in_debt || last.has_held_back || before.has_held_back)
    }
}

/// A request's tickets. Unless it passes, they are paid back when this is dropped.
#[derive(Default)]
pub struct Admission(Vec<Reservation>);

struct Reservation {
    throttle: Arc<Throttle>,
    ticket: Ticket,
    paid: f64,
}

/// What a request asks for at a point.
#[derive(Clone, Copy)]
pub struct AdmissionRequest {
    pub point: &'static str,
    pub amount: u64,
    pub max_delay: Duration,
}

impl Admission {
    /// Passes, or says how long that would take under the `throttles` that hold now.
    pub fn try_pass(
        &mut self,
        throttles: &[Arc<Throttle>],
        request: AdmissionRequest,
    ) -> Result<(), Duration> {
        let now = clock::now();
        self.0.retain(|reservation| {
            throttles.iter().any(|held| Arc::ptr_eq(held, &reservation.throttle))
        });
        for throttle in throttles.iter().filter(|throttle| throttle.applies_at(request.point)) {
            if !self.0.iter().any(|reservation| Arc::ptr_eq(throttle, &reservation.throttle)) {
                self.0.push(Reservation::new(throttle.clone(), request, now));
            }
        }
        match self.0.iter().filter_map(|reservation| reservation.delay(now)).max() {
            Some(delay) => Err(delay),
            None => {
                self.0.drain(..).for_each(|reservation| reservation.commit(request, now));
                Ok(())
            }
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.iter().for_each(|reservation| {
            reservation.throttle.state.lock().bucket.refund(reservation.paid)
        });
    }
}

impl Reservation {
    fn new(throttle: Arc<Throttle>, request: AdmissionRequest, now: Duration) -> Self {
        let mut state = throttle.state.lock();
        let price = match throttle.point {
            AnyPoint::Kernel(_) => state.recent_cost / state.recent_passed.max(1.0),
            AnyPoint::Daemon(_) => request.amount as f64,
        };
        // A request too large to be paid for in its time would never pass. It owes the rest.
        let paid = price.min(state.rate * request.max_delay.as_secs_f64() / 2.0);
        let ticket = state.bucket.spend(paid, now);
        drop(state);
        Self { throttle, ticket, paid }
    }

    fn delay(&self, now: Duration) -> Option<Duration> {
        let mut state = self.throttle.state.lock();
        state.bucket.delay(self.ticket, now).inspect(|_| state.periods[0].has_held_back = true)
    }

    fn commit(self, request: AdmissionRequest, now: Duration) {
        let mut state = self.throttle.state.lock();
        if self.throttle.point.kernel().is_some() {
            state.deposits[0] += self.paid;
            state.recent_passed += 1.0;
        } else {
            state.periods[0].used += request.amount as f64;
            state.bucket.spend(request.amount as f64 - self.paid, now);
        }
    }
}

#[cfg(test)]
pub mod tests {
    use tenantry_model::{Counter, Workflow as Name};

    use super::*;
    use crate::Workflow;
    use crate::account::Account;

    /// A workflow that no other test knows, under a limit.
    pub fn limited(point: &str, rate: f64, burst: f64) -> Workflow {
        let account = Account::new(Some(Name::sanitized("limited")));
        account.set_throttles(vec![Throttle::new(point.parse().unwrap(), 0, rate, burst).into()]);
        Workflow::of(account.into())
    }

    fn passes(workflow: &Workflow, amount: u64) -> bool {
        let request = AdmissionRequest {
            point: "test.point",
            amount,
            max_delay: Duration::from_secs(100_000),
        };
        Admission::default().try_pass(&workflow.account().unwrap().throttles(), request).is_ok()
    }

    #[test]
    fn an_abandoned_admission_costs_nothing() {
        let workflow = limited("test.point", 0.01, 10.0);
        assert_eq!(
            [50, 50, 10, 1].map(|amount| passes(&workflow, amount)),
            [false, false, true, false]
        );
        assert!(passes(&limited("another.point", 0.01, 0.0), 50));
    }

    #[test]
    fn requests_under_a_kernel_limit_pay_what_earlier_ones_cost() {
        let workflow = limited("disk-write", 1.0, 4500.0);
        assert!(passes(&workflow, 1));
        workflow.charge_transfer(8, &Usage::from_iter([(Counter::DiskWriteBytes, 2000)]));
        workflow.charge_transfer(8, &Usage::from_iter([(Counter::DiskReadBytes, 1 << 30)]));
        assert_eq!([(); 3].map(|()| passes(&workflow, 1)), [true, false, false]);

        let throttle = &workflow.account().unwrap().throttles()[0];
        assert_eq!(throttle.end_period(), Demand::UNBOUNDED);
        (0..DEPOSIT_PERIODS).for_each(|_| _ = throttle.end_period());
        assert_eq!(throttle.end_period(), Demand::IDLE);
        assert!(passes(&workflow, 1), "the deposit that nothing used has come back");
    }
}
