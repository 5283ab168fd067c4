//! Weights, as the kernel sees them: in containers' cgroups.

use std::time::{Duration, Instant};

use tenantry_tests::*;

/// How many task containers a job has.
fn held(jobs: &Jobs, id: &str) -> f64 {
    let all = jobs.containers(id.trim_start_matches("job"));
    all.iter().filter(|dir| !dir.to_string_lossy().ends_with("master")).count() as f64
}

#[test]
fn two_busy_queues_weighted_two_to_one_get_that() {
    let jobs = Jobs::start("--nodes 3 --queue heavy=2 --queue light=1");
    let ids = ["light", "heavy"]
        .map(|queue| jobs.job(format!("run --detach --queue {queue} -n 1000 -- sleep 0.7")));
    eventually("both have had their turn", || {
        ids.iter().all(|id| figure(&jobs.status(id), "done") > 0.0)
    });
    let (began, mut sums) = (Instant::now(), [0.0; 2]);
    while began.elapsed() < Duration::from_secs(6) {
        sums = [0, 1].map(|at| sums[at] + held(&jobs, &ids[at]));
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_near("heavy to light", sums[1] / sums[0], 2.0, 0.1);
}

#[test]
fn slow_a_late_queue_gets_its_share_by_preemption() {
    let jobs = Jobs::start("--nodes 3 --queue heavy=2 --queue light=1");
    let cores =
        figure(&jobs.tenantry("job cluster --json").json()["nodes"][0]["capacity"], "cores");
    let submit = |queue: &str| {
        jobs.job(format!("run --detach --queue {queue} -n 1000 --memory 16MiB -- sleep 600"))
    };
    let light = submit("light");
    eventually("it has all", || held(&jobs, &light) == 3.0 * cores);
    let heavy = submit("heavy");
    eventually("it has given way", || {
        [held(&jobs, &heavy), held(&jobs, &light)] == [2.0 * cores, cores]
    });
    assert!(jobs.job(format!("status {light}")).contains("preempted"));
}
