//! Half an hour of workflows, jobs and files that come and go.
//!
//! The daemons remember things for a while: removed cgroups for 10 minutes, idle series for 15, and
//! 1,000 ended jobs, which this load makes in 14. So they may grow in the first half. Flat means
//! that the last sixth of the run holds no more than the sixth after the middle did, apart from
//! two things that take hours to reach their bounds: what the recorder keeps of each workflow of
//! the day, and the controller's audit trail.
//!
//! A sixth counts with its lowest sample, since a daemon gives freed memory back only once a minute.

mod footprint;

use std::thread::sleep;
use std::time::{Duration, Instant};

use tenantry_tests::*;

use self::footprint::{Footprint, Measure};

/// It does not divide a minute, so the samples follow those moments at every distance.
const ROUND: Duration = Duration::from_millis(4900);
const JOBS_PER_ROUND: usize = 6;
/// What is kept of one workflow, or of one change to the limits.
const KIB_PER_RECORD: usize = 2;

/// Every name in it is new, and nothing that it makes is there at its end.
const WORK: &str = r#"
    for job in $(seq $JOBS); do tenantry job run -w team-$ROUND --detach -- true; done > ids
    tenantry run -w batch-$ROUND --cpu 0.5 --net-out 10MB/s -- curl -sf -o metrics $CONTROLLER/metrics
    tenantry limit set user-$ROUND --point store.rpc=1000/s --for 1m
    tenantry fs -w user-$ROUND put files /$ROUND
    tenantry fs -w user-$ROUND cat /$ROUND/1 | cmp - files/1
    if [ $((ROUND % 6)) = 0 ]; then
        tenantry job streaming -w user-$ROUND -input /$ROUND/1 -output /$ROUND/out -mapper cat -reducer uniq
        tenantry usage --since 5m
    fi
    tenantry fs -w user-$ROUND rm -r /$ROUND
    tenantry limit clear user-$ROUND
"#;

/// What is put down to chance. In the 10 minutes between the two windows, 120 rounds pass: so a
/// descriptor, thread or entry that each round leaked would show many times over.
fn allowance(measure: Measure) -> f64 {
    match measure {
        Measure::MemoryKib => 1024.0,
        Measure::Descriptors | Measure::Threads => 3.0,
        Measure::MapKib => 64.0,
        Measure::MapEntries => 16.0,
    }
}

/// The new workflows, and the changes to the limits, in one round.
fn records_per_round(daemon: &str) -> usize {
    match daemon {
        "agent 1" => JOBS_PER_ROUND + 3,
        "controller 1" => 4,
        _ => 0,
    }
}

fn minima(samples: &[Footprint]) -> Footprint {
    let lowest = |key| samples.iter().map(|sample| sample[key]).fold(f64::INFINITY, f64::min);
    samples[0].keys().map(|key| (key.clone(), lowest(key))).collect()
}

fn run_round(jobs: &Jobs, round: usize) {
    let variables = [
        ("ROUND", round.to_string()),
        ("JOBS", JOBS_PER_ROUND.to_string()),
        ("CONTROLLER", jobs.url("controller")),
    ];
    jobs.sh(WORK).envs(variables).ok();
    for id in read(jobs.folder().join("ids")).lines() {
        jobs.await_success(id);
    }
}

#[test]
fn slow_soak_leaves_memory_descriptors_and_maps_flat() {
    let minutes = std::env::var("TENANTRY_TEST_SOAK_MINUTES").map_or(30, |minutes| {
        let minutes = minutes.parse().ok().filter(|minutes| *minutes > 0);
        minutes.expect("a whole number of minutes in TENANTRY_TEST_SOAK_MINUTES")
    });
    let rounds = minutes * 10_000 / ROUND.as_millis() as usize * 6;
    let jobs = Jobs::start("--nodes 3");
    jobs.sh("mkdir files; for n in $(seq 5); do seq $n 5000 > files/$n; done").ok();
    let (pids, began) = (jobs.endpoints()["pids"].take(), Instant::now());

    let sample = |round: usize| {
        run_round(&jobs, round);
        sleep((ROUND * round as u32).saturating_sub(began.elapsed()));
        assert_eq!(jobs.endpoints()["pids"], pids, "a daemon has died");
        footprint::of(&jobs)
    };
    let samples: Vec<_> = (1..=rounds).map(sample).collect();
    let sixths: Vec<_> = samples.chunks(rounds / 6).map(minima).collect();

    let (seconds, cpu) = (began.elapsed().as_secs_f64(), jobs.cgroup().cpu_seconds());
    println!(
        "{rounds} rounds in {seconds:.0} s, on {:.2} cores; minima of each sixth:",
        cpu / seconds
    );
    let mut growing = Vec::new();
    for key @ (daemon, measure) in sixths[0].keys() {
        let row: String = sixths.iter().map(|sixth| format!("{:8}", sixth[key])).collect();
        println!("{daemon:20}{:12}{row}", format!("{measure:?}"));
        let kept = match measure {
            Measure::MemoryKib => rounds / 3 * records_per_round(daemon) * KIB_PER_RECORD,
            _ => 0,
        };
        if sixths[5][key] > sixths[3][key] + kept as f64 + allowance(*measure) {
            growing.push(key);
        }
    }
    assert!(growing.is_empty(), "these still grow: {growing:?}");
}
