//! Makes up for what is lost when reads and writes share one limit.
//!
//! The kernel has a bucket for each, and neither saves up. A task that mixes the two waits at
//! whichever is empty while the other's tokens go to waste: some 7% of them at 200 a second.

/// A workflow that merely wants a little less than its limit gains no more than this.
const MAX_FACTOR: f64 = 1.12;
/// The weight of one round.
const SMOOTHING: f64 = 0.2;

/// The part of their tokens that a limit's buckets have wasted lately.
#[derive(Default)]
pub struct Compensation(f64);

impl Compensation {
    /// Takes what each busy bucket `(used, allowed)`, and whether any held work back. Returns the
    /// factor by which to raise their rates.
    pub fn factor(&mut self, busy: &[(f64, f64)], is_held_back: bool) -> f64 {
        let (used, allowed) =
            busy.iter().fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        if busy.len() < 2 || !f64::is_finite(allowed) {
            self.0 = 0.0;
        } else if is_held_back {
            self.0 += SMOOTHING * ((1.0 - used / allowed).clamp(-0.2, 0.2) - self.0);
        }
        (1.0 / (1.0 - self.0)).clamp(1.0, MAX_FACTOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waste_is_made_up_for_only_while_buckets_share_the_work() {
        let (mut compensation, mut factor) = (Compensation::default(), 1.0);
        for _ in 0..30 {
            factor = compensation.factor(&[(93.0 * factor, 100.0 * factor); 2], true);
        }
        assert!((93.0 * factor - 100.0).abs() < 0.1, "{factor}");
        assert_eq!(compensation.factor(&[(150.0, 200.0)], true), 1.0);
        assert_eq!(compensation.factor(&[(10.0, 100.0); 2], false), 1.0);
    }
}
