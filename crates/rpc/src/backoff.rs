//! Exponential backoff. Its jitter keeps a fleet from coming back all at once.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

/// The delays between the attempts of one outage.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// Doubles from a tenth of a second up to `longest`.
    pub fn up_to(longest: Duration) -> Self {
        Self { next: FIRST, longest }
    }

    /// How long to wait before the next attempt.
    pub fn delay(&mut self) -> Duration {
        let delay = self.next.min(self.longest);
        self.next = delay * 2;
        delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Begins again, after a success.
    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}
