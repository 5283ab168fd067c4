//! The cheapest steady clock: the processor's own counter, where that can be trusted.

use std::sync::LazyLock;
use std::time::Duration;

static CLOCK: LazyLock<(quanta::Clock, u64)> = LazyLock::new(|| {
    let clock = quanta::Clock::new();
    let origin = clock.raw();
    (clock, origin)
});

/// Nanoseconds since the first call.
#[inline]
pub fn nanos() -> u64 {
    let (clock, origin) = &*CLOCK;
    clock.delta_as_nanos(*origin, clock.raw())
}

pub fn now() -> Duration {
    Duration::from_nanos(nanos())
}
