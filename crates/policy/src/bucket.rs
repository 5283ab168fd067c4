//! A token bucket that says how long to wait, and never sleeps.
//!
//! It is kept as two running totals, of tokens earned and tokens spent. A request spends at once
//! and gets a ticket, which is good when as much has been earned. So requests of any size pass in
//! order, and those that wait speed up or slow down with the rate.

use std::time::Duration;

/// A bucket. Times are from any fixed origin.
#[derive(Clone, Debug)]
pub struct Bucket {
    rate: f64,
    burst: f64,
    earned: f64,
    spent: f64,
    at: Duration,
}

/// A position in a bucket's queue.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(f64);

impl Bucket {
    /// A full bucket that earns `rate` tokens a second, which must be more than none.
    pub fn new(rate: f64, burst: f64, now: Duration) -> Self {
        Self { rate, burst, earned: burst, spent: 0.0, at: now }
    }

    /// Changes the rate and burst from now on. Tokens that are owed stay owed.
    pub fn set(&mut self, rate: f64, burst: f64, now: Duration) {
        self.refill(now);
        (self.rate, self.burst) = (rate, burst);
        self.refill(now);
    }

    /// Spends tokens, whether or not there are any.
    pub fn spend(&mut self, tokens: f64, now: Duration) -> Ticket {
        self.refill(now);
        self.spent += tokens;
        Ticket(self.spent)
    }

    /// Returns tokens that were spent on nothing.
    pub fn refund(&mut self, tokens: f64) {
        self.spent -= tokens;
    }

    /// How long until a ticket is good, at the present rate. None if it is.
    pub fn delay(&mut self, ticket: Ticket, now: Duration) -> Option<Duration> {
        self.refill(now);
        // After a refund, a ticket may be for more than is owed at all.
        let owed = ticket.0.min(self.spent) - self.earned;
        (owed > 0.0).then(|| Duration::try_from_secs_f64(owed / self.rate).unwrap_or(Duration::MAX))
    }

    fn refill(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(self.at);
        self.at += elapsed;
        self.earned =
            (self.earned + self.rate * elapsed.as_secs_f64()).min(self.spent + self.burst);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const START: Duration = Duration::ZERO;

    #[test]
    fn a_request_far_above_the_burst_takes_its_size_over_the_rate() {
        let mut bucket = Bucket::new(1.0, 0.25, START);
        let ticket = bucket.spend(8.0, START);
        assert_eq!(bucket.delay(ticket, START), Some(Duration::from_millis(7750)));
        bucket.set(7.0, 0.25, Duration::from_millis(750));
        assert_eq!(bucket.delay(ticket, Duration::from_millis(750)), Some(Duration::from_secs(1)));
    }

    #[test]
    fn a_cancelled_request_does_not_delay_the_next() {
        let mut bucket = Bucket::new(1.0, 1.0, START);
        bucket.spend(1000.0, START);
        let next = bucket.spend(1.0, START);
        bucket.refund(1000.0);
        assert_eq!(bucket.delay(next, START), None);
    }

    #[derive(Clone, Debug)]
    enum Step {
        Ask(f64),
        Cancel(usize),
        SetRate(f64),
        Wait(u64),
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            (0.0..300.0).prop_map(Step::Ask),
            (0..8usize).prop_map(Step::Cancel),
            (0.1..1e3).prop_map(Step::SetRate),
            (0..2000u64).prop_map(Step::Wait),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_period_passes_more_than_rate_plus_burst_and_nobody_starves(
            burst in 0.0..100.0,
            steps in prop::collection::vec(step(), 1..200),
        ) {
            let (mut rate, mut now) = (10.0, START);
            let mut bucket = Bucket::new(rate, burst, now);
            let mut waiting: Vec<(Ticket, f64)> = Vec::new();
            // At each step: what has passed less what the rates allowed, and what was queued.
            let (mut lead, mut history) = (0.0, vec![(0.0, 0.0)]);
            for step in steps {
                match step {
                    Step::Ask(tokens) => waiting.push((bucket.spend(tokens, now), tokens)),
                    Step::Cancel(at) if at < waiting.len() => bucket.refund(waiting.remove(at).1),
                    Step::Cancel(_) => {}
                    Step::SetRate(new) => {
                        rate = new;
                        bucket.set(rate, burst, now);
                    }
                    Step::Wait(ms) => {
                        now += Duration::from_millis(ms);
                        lead -= rate * ms as f64 / 1e3;
                    }
                }
                let good = waiting.extract_if(.., |(ticket, _)| bucket.delay(*ticket, now).is_none());
                lead += good.map(|(_, tokens)| tokens).sum::<f64>();
                for (earlier_lead, queued) in &history {
                    prop_assert!(lead - earlier_lead <= f64::max(burst, *queued) + 1e-6);
                }
                history.push((lead, waiting.iter().map(|(_, tokens)| tokens).sum()));
            }

            let queued: f64 = waiting.iter().map(|(_, tokens)| tokens).sum();
            now += Duration::from_secs_f64(queued / rate + 1e-3);
            prop_assert!(waiting.iter().all(|(ticket, _)| bucket.delay(*ticket, now).is_none()));
        }
    }
}
