//! A hog and its victim at each kind of resource, timed by themselves too.

use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tenantry_meter::{Metered, Mutex, RwLock, Semaphore, ThreadPool, Workflow};
use tokio::runtime::Handle;

/// Takes a turn of so long, and says when the turn began and ended.
type Use<'a> = &'a (dyn Fn(Duration) -> [Instant; 2] + Sync);

fn turn<Guard>(_guard: Guard, length: Duration) -> [Instant; 2] {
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
        pool.execute(move || _ = sender.send(turn((), length))).expect("room for two");
        times.recv().expect("a job that ends")
    };
    let uses: [(&str, Use); 5] = [
        ("test.mutex", &|length| turn(mutex.lock(), length)),
        ("test.rwlock", &|length| {
            if length.as_millis() > 1 {
                turn(lock.write(), length)
            } else {
                turn(lock.read(), length)
            }
        }),
        ("test.semaphore", &|length| turn(permits.acquire_blocking(2), length)),
        ("test.pool", &in_pool),
        ("test.own", &|length| turn(runtime.block_on(own.acquire()), length)),
    ];
    let end = Instant::now() + period;
    let parties = [(Workflow::new("hog")?, 20), (Workflow::new("victim")?, 1)];
    thread::scope(|threads| {
        for (resource, take) in uses {
            for (workflow, milliseconds) in &parties {
                threads.spawn(move || {
                    workflow.scope(|| {
                        take_turns(resource, take, Duration::from_millis(*milliseconds), end)
                    })
                });
            }
        }
    });
    Ok(())
}

fn take_turns(resource: &str, take: Use, length: Duration, end: Instant) {
    let (mut operations, mut wait, mut hold) = (0, 0.0, 0.0);
    while let asked = Instant::now()
        && asked < end
    {
        let [began, ended] = take(length);
        operations += 1;
        wait += (began - asked).as_secs_f64();
        hold += (ended - began).as_secs_f64();
        sleep(Duration::from_millis(2));
    }
    let workflow = Workflow::current();
    println!(
        "{}",
        json!({"resource": resource, "name": workflow.name(), "operations": operations, "wait_seconds": wait, "hold_seconds": hold})
    );
}
