//! Whatever dies, workloads run on and usage adds up.

use std::time::Instant;

use rustix::process::Signal;
use tenantry_tests::*;

/// One load on each kind of throttle, all held back.
fn throttled_loads(cluster: &Cluster) -> [Load; 3] {
    [Point::DiskRead, Point::NetOut, Point::Cpu].map(|point| {
        let load = Load::start(point, &cluster.scope.child(point.name()));
        cluster.limit(point.name(), &load.limit_flags());
        eventually("it is held back", || !load.runs_free());
        load
    })
}

/// Each is looked at with the others paused, since all three would compete for the CPUs.
fn assert_free_within_10_seconds(loads: &[Load], since: Instant) {
    for load in loads {
        loads.iter().for_each(|other| other.set_busy(false));
        load.set_busy(true);
        within(10.0 - since.elapsed().as_secs_f64(), "it runs free", || load.runs_free());
    }
}

#[test]
fn throttles_lapse_when_all_but_the_guardian_is_killed() {
    let mut cluster = Cluster::start();
    let loads = throttled_loads(&cluster);
    let guardian = cluster.agents[0].guardian();
    cluster.end_controller(Signal::KILL);
    cluster.agents[0].end(Signal::KILL);
    assert_free_within_10_seconds(&loads, Instant::now());
    eventually("the guardian has gone too", || !is_alive(guardian));
}

#[test]
fn throttles_lapse_when_the_agent_is_killed_while_its_guardian_is_stopped() {
    let mut cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    cluster.limit("etl", &load.limit_flags());
    // A running agent would wake its guardian.
    let guardian = cluster.agents[0].guardian();
    [cluster.agents[0].id(), guardian].into_iter().for_each(|pid| signal(pid, Signal::STOP));
    eventually("it is stopped", || read(format!("/proc/{guardian}/status")).contains("stopped"));
    cluster.agents[0].end(Signal::KILL);
    assert_free_within_10_seconds(&[load], Instant::now());
}

#[test]
fn throttles_end_with_an_agent_that_is_stopped() {
    let mut cluster = Cluster::start();
    let loads = throttled_loads(&cluster);
    assert!(cluster.agents[0].end(Signal::TERM).success());
    assert_free_within_10_seconds(&loads, Instant::now());
    assert!(cluster.limits().iter().all(|limit| limit["enforced"] == false));
}

#[test]
fn slow_throttles_lapse_while_the_agent_hangs_and_return_with_it() {
    let cluster = Cluster::start();
    let loads = throttled_loads(&cluster);
    signal(cluster.agents[0].id(), Signal::STOP);
    // On a guest's only CPU, these two would leave the last too little to count as free.
    loads[..2].iter().for_each(|load| load.set_busy(false));
    within(12.0, "the last one runs free", || loads[2].runs_free());
    assert_free_within_10_seconds(&loads, Instant::now());
    signal(cluster.agents[0].id(), Signal::CONT);
    eventually("it is held back again", || !loads[2].runs_free());
}

#[test]
fn release_works_when_the_guardian_is_dead_too() {
    let mut cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    cluster.limit("etl", &load.limit_flags());
    cluster.end_controller(Signal::KILL);
    signal(cluster.agents[0].id(), Signal::STOP);
    signal(cluster.agents[0].guardian(), Signal::KILL);
    cluster.agents[0].end(Signal::KILL);
    assert!(!load.runs_free());
    cluster.tenantry("release").ok();
    eventually("it runs free", || load.runs_free());
}

#[test]
fn release_beside_a_living_agent_lasts_until_the_limit_is_set_again() {
    let cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    cluster.limit("etl", &load.limit_flags());
    cluster.tenantry("release").ok();
    eventually("the list tells of it", || cluster.limits()[0]["enforced"] == false);
    eventually("it runs free", || load.runs_free());
    cluster.limit("etl", &load.limit_flags());
    assert!(!load.runs_free());
}

#[test]
fn slow_an_agent_that_is_killed_ten_times_leaves_nothing_and_counts_nothing_twice() {
    let mut cluster = Cluster::without_agents();
    let cgroup = cluster.scope.child("etl");
    let load = Load::start(Point::Cpu, &cgroup);
    let settings = || {
        let own = ["cpu.max", "cgroup.controllers"].map(|file| cgroup.dir.join(file));
        let files = own.into_iter().chain([format!("/proc/{}/cgroup", load.id()).into()]);
        files.map(|file| std::fs::read_to_string(file).ok()).collect::<Vec<_>>()
    };
    let (untouched, mut seen) = (settings(), 0.0);
    cluster.tenantry("limit set etl --cpu 0.2 --net-out 1MB/s").ok();

    for _ in 0..10 {
        cluster.start_agent("", "");
        eventually("it throttles and reports", || {
            let row = cluster.rows("").pop();
            let now = row.map_or(0.0, |row| figure(&row, "cpu_seconds"));
            std::mem::replace(&mut seen, now) < now && settings() != untouched
        });
        let (programs, guardian) = (cluster.agents[0].programs(), cluster.agents[0].guardian());
        let v1_child = v1_child_of(load.id());
        assert_eq!(v1_child.is_some(), is_hybrid(), "whether it is in a v1 child cgroup");
        assert!(!programs.is_empty());
        cluster.agents[0].end(Signal::KILL);
        within(10.0, "all is as it was", || settings() == untouched && !is_alive(guardian));
        assert!(v1_child.is_none_or(|v1_child| !v1_child.exists()));
        eventually("its programs are gone", || {
            aya::programs::loaded_programs().flatten().all(|left| !programs.contains(&left.id()))
        });
    }
    assert_eq!(cluster.scope.descendants(), [cgroup.dir.as_path()]);
    assert!(figure(&cluster.final_row("etl", "cpu_seconds"), "cpu_seconds") < cgroup.cpu_seconds());
}

/// The v1 cgroup that throttles a process, on a hybrid host.
fn v1_child_of(pid: u32) -> Option<std::path::PathBuf> {
    let cgroups = read(format!("/proc/{pid}/cgroup"));
    let path =
        cgroups.lines().find(|line| line.contains("tenantry-throttle-"))?.rsplit(':').next()?;
    Some(Cgroup::at("/").v1_dir("cpu").join(&path[1..]))
}

#[test]
fn without_the_controller_nothing_stalls_and_usage_arrives_later() {
    let mut cluster = Cluster::start();
    let (etl, brief) = (cluster.scope.child("etl"), cluster.scope.child("brief"));
    let load = Load::start(Point::Cpu, &etl);
    cluster.limit("etl", &load.limit_flags());
    eventually("some usage has arrived", || !cluster.rows("").is_empty());

    cluster.end_controller(Signal::KILL);
    brief.sh("tenantry-workload spin 1").ok();
    let brief_seconds = brief.cpu_seconds();
    std::fs::remove_dir(&brief.dir).unwrap();
    assert_near("the limit stays", load.rate_over(3.0), 0.2, 0.25);
    drop(load);

    cluster.restart_controller();
    eventually("the agent is back", || !cluster.rows("-w brief").is_empty());
    for (name, truth) in [("etl", etl.cpu_seconds()), ("brief", brief_seconds)] {
        let row = cluster.final_row(name, "cpu_seconds");
        assert_near(name, figure(&row, "cpu_seconds"), truth, margin(0.01));
    }
    assert_eq!(cluster.limits()[0]["rate"], 0.2);
}

#[test]
fn usage_outlasts_an_agent_that_stops_during_an_outage() {
    let mut cluster = Cluster::start();
    let etl = cluster.scope.child("etl");
    cluster.end_controller(Signal::TERM);
    etl.sh("tenantry-workload spin 0.5").ok();
    cluster.agents[0].end(Signal::TERM);
    cluster.restart_controller();
    cluster.start_agent("", "");
    let row = cluster.final_row("etl", "cpu_seconds");
    assert_near("etl", figure(&row, "cpu_seconds"), etl.cpu_seconds(), margin(0.01));
}
