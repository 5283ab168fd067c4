//! A hog and its victim at each kind of resource, timed by themselves too.

use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tenantry_meter::{Metered, Mutex, RwLock, Semaphore, ThreadPool, Workflow};
use tokio::runtime::Handle;

/// Holds a resource for so long, and says when that began and ended.
type Use<'a> = &'a (dyn Fn(Duration) -> [Instant; 2] + Sync);

fn hold_for<Guard>(_guard: Guard, length: Duration) -> [Instant; 2] {
    let began = Instant::now();
    sleep(length);
    [began, Instant::now()]
}

pub fn run(period: Duration) -> Result<()> {
    let (mutex, lock) = (Mutex::new("test.mutex", ()), RwLock::new("test.rwlock", ()));
    let (permits, pool) =
        (Semaphore::new("test.semaphore", 2), ThreadPool::new("test.pool", 1, 10, None)?);
    let (own, runtime) = (Metered::new("test.own", tokio::sync::Mutex::new(())), Handle::current());
    let in_pool = |length| {
        let (sender, times) = mpsc::channel();
        pool.execute(move || _ = sender.send(hold_for((), length))).expect("room for two");
        times.recv().expect("a job that ends")
    };
    let uses: [(&str, Use); 5] = [
        ("test.mutex", &|length| hold_for(mutex.lock(), length)),
        ("test.rwlock", &|length| {
            if length.as_millis() > 1 {
                hold_for(lock.write(), length)
            } else {
                hold_for(lock.read(), length)
            }
        }),
        ("test.semaphore", &|length| hold_for(permits.acquire_blocking(2), length)),
        ("test.pool", &in_pool),
        ("test.own", &|length| hold_for(runtime.block_on(own.acquire()), length)),
    ];
    let end = Instant::now() + period;
    let workflows = [(Workflow::new("hog")?, 20), (Workflow::new("victim")?, 1)];
    thread::scope(|threads| {
        for (resource, acquire) in uses {
            for (workflow, milliseconds) in &workflows {
                threads.spawn(move || {
                    workflow.scope(|| {
                        acquire_repeatedly(
                            resource,
                            acquire,
                            Duration::from_millis(*milliseconds),
                            end,
                        )
                    })
                });
            }
        }
    });
    Ok(())
}

fn acquire_repeatedly(resource: &str, acquire: Use, length: Duration, end: Instant) {
    let (mut operations, mut wait, mut hold) = (0, 0.0, 0.0);
    while let requested = Instant::now()
        && requested < end
    {
        let [began, ended] = acquire(length);
        operations += 1;
        wait += (began - requested).as_secs_f64();
        hold += (ended - began).as_secs_f64();
        sleep(Duration::from_millis(2));
    }
    let workflow = Workflow::current();
    println!(
        "{}",
        json!({"resource": resource, "name": workflow.name(), "operations": operations, "wait_seconds": wait, "hold_seconds": hold})
    );
}
