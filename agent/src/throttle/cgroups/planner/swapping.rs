//! Tells from a count of swapped-in bytes whether something waits for swap.

use std::time::{Duration, Instant};

/// A task that waits for a hard disk all the time gets so many bytes in a few seconds.
const NOTABLE: f64 = 1_048_576.0;
/// The time constant of that sum.
const RECENT: Duration = Duration::from_secs(10);
/// What may have caused it stays lifted for this long.
const HOLD_OFF: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Swapping {
    recent: f64,
    at: Option<Instant>,
    until: Option<Instant>,
}

impl Swapping {
    /// Takes the bytes that were swapped in since the last call.
    pub fn add(&mut self, bytes: u64, now: Instant) {
        let elapsed = self.at.replace(now).map_or(Duration::ZERO, |at| now - at);
        self.recent = self.recent * (-elapsed.div_duration_f64(RECENT)).exp() + bytes as f64;
        self.until.take_if(|until| now >= *until);
        if bytes > 0 && self.recent > NOTABLE {
            self.until = Some(now + HOLD_OFF);
        }
    }

    pub fn is_recent(&self) -> bool {
        self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_trickle_counts_and_a_stray_page_does_not() {
        let after = |bytes: u64| {
            let (mut swapping, start) = (Swapping::default(), Instant::now());
            (0..40).for_each(|tick| swapping.add(bytes, start + tick * Duration::from_millis(250)));
            swapping.is_recent()
        };
        assert_eq!([4096, 100_000].map(after), [false, true]);
    }
}
