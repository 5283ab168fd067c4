//! The time and the allocations that the library's own operations take.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tenantry_meter::{ControlPoint, Mutex, Recorder, Within, Workflow};

use crate::nanoseconds_for;

pub fn run() -> Result<()> {
    let (outer, inner) = (Workflow::new("outer")?, Workflow::new("inner")?);
    let (recorder, mutex) = (Recorder::new("test.recorder"), Mutex::new("test.mutex", ()));
    let point = ControlPoint::operations("test.request");
    let mut task = pin!(poll_fn(|_| black_box(Poll::<()>::Pending)).within(inner.clone()));
    let context = || Context::from_waker(Waker::noop());
    let time = Duration::from_micros(1);
    outer.scope(|| {
        measure("scope", 2.0, || inner.scope(|| black_box(())));
        measure("poll", 2.0, || _ = task.as_mut().poll(&mut context()));
        measure("record", 1.0, || recorder.record(black_box(time), black_box(time)));
        measure("pass", 1.0, || _ = black_box(pin!(point.pass(black_box(1))).poll(&mut context())));
        measure("pass_blocking", 1.0, || _ = black_box(point.pass_blocking(black_box(1))));
        measure("mutex", 1.0, || drop(mutex.lock()));
    });
    Ok(())
}

/// `work` does the thing so many `times`. The first round sets its counters up.
fn measure(name: &str, times: f64, mut work: impl FnMut()) {
    let (nanoseconds, mut again) =
        (nanoseconds_for(&mut work) / times, || _ = nanoseconds_for(&mut work));
    let allocations = allocation_counter::measure(&mut again).count_total;
    println!("{}", json!({"name": name, "nanoseconds": nanoseconds, "allocations": allocations}));
}
