//! Waiting for conditions, and comparing figures.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Whether this is a throwaway virtual machine, where a test may change anything.
pub fn in_guest() -> bool {
    std::env::var_os("TENANTRY_TEST_VM").is_some()
}

/// Fails a test that would change the whole machine, unless that is a guest.
#[track_caller]
pub fn require_guest() {
    assert!(in_guest(), "this test takes over the machine; `cargo xtask test` runs it in a guest");
}

/// The margin `on_host`, or a quarter under emulation.
pub fn margin(on_host: f64) -> f64 {
    if in_guest() { on_host.max(0.25) } else { on_host }
}

/// The seconds to wait for something that has no deadline of its own.
pub(crate) fn default_timeout() -> f64 {
    if in_guest() { 120.0 } else { 40.0 }
}

/// Waits for something that has no deadline of its own.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(default_timeout(), what, holds);
}

/// As [`eventually`], until `find` has a value to return.
#[track_caller]
pub fn await_some<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    eventually(what, || {
        found = find();
        found.is_some()
    });
    found.expect("a value")
}

/// Waits for something that is promised within so many seconds.
#[track_caller]
pub fn within(seconds: f64, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs_f64() < seconds, "not so after {seconds} s: {what}");
        // Under emulation, asking is itself a load.
        sleep(Duration::from_millis(if in_guest() { 100 } else { 20 }));
    }
}

/// How fast a counter grows during the next seconds.
pub fn rate_over(seconds: f64, counter: impl Fn() -> f64) -> f64 {
    let (first, began) = (counter(), Instant::now());
    sleep(Duration::from_secs_f64(seconds));
    (counter() - first) / began.elapsed().as_secs_f64()
}

/// The middle one, or halfway between the middle two.
pub fn median(figures: &[f64]) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

/// Asserts that `seen` is off from `truth` by no more than the part `margin`.
#[track_caller]
pub fn assert_near(what: &str, seen: f64, truth: f64, margin: f64) {
    let error = seen / truth - 1.0;
    let report = format!("{what}: {seen:.3} against {truth:.3}, off by {:+.2}%", error * 100.0);
    println!("{report}");
    assert!(error.abs() <= margin, "{report}, where {}% is allowed", margin * 100.0);
}
