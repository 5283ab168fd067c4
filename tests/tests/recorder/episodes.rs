//! Which periods of real load become incidents, and which do not.

use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::Value;
use tenantry_tests::*;

use crate::clock::now;

const EPISODES_PER_RESOURCE: usize = 10;

/// Who was slowed where by whom, and from when until when.
#[derive(Debug)]
struct Episode {
    resource: &'static str,
    victim: String,
    hog: String,
    period: [String; 2],
}

impl Episode {
    fn is(&self, incident: &Value) -> bool {
        let [from, to] = ["from", "to"].map(|end| incident[end].as_str().expect("a time"));
        incident["workflow"] == self.victim
            && incident["resource"].as_str().is_some_and(|name| name.starts_with(self.resource))
            && incident["culprits"][0]["workflow"] == self.hog
            && from < &*self.period[1]
            && to > &*self.period[0]
    }
}

fn pause(random: &mut fastrand::Rng, seconds: std::ops::Range<u64>) {
    sleep(Duration::from_millis(random.u64(1000 * seconds.start..1000 * seconds.end)));
}

/// Each episode has a new victim and one of three hogs, each with a random intensity. A light
/// bystander runs throughout. `light` and `heavy` make their scripts, from a number and an intensity.
fn run_episodes(
    cluster: &Cluster,
    resource: &'static str,
    seed: u64,
    light: impl Fn(u16, f64) -> String,
    heavy: impl Fn(u16, u32) -> String,
) -> Vec<Episode> {
    let mut random = fastrand::Rng::with_seed(seed);
    let start = |name: &str, script| cluster.scope.child(name).sh(script).start();
    let _bystander = start(&format!("{resource}-bystander"), light(0, 0.0));
    let episode = |number| {
        let (victim, hog) =
            (format!("{resource}-web-{number}"), format!("{resource}-hog-{}", random.u8(..3)));
        let mut process = start(&victim, light(1 + number as u16 % 2, random.f64()));
        pause(&mut random, 6..10);
        let (from, _hog) = (now(), start(&hog, heavy(3, random.u32(2..=12))));
        pause(&mut random, 8..15);
        assert!(!process.has_ended(), "{victim} has failed");
        Episode { resource, victim, hog, period: [from, now()] }
    };
    (0..EPISODES_PER_RESOURCE).map(episode).collect()
}

fn incidents(cluster: &Cluster) -> Vec<Value> {
    let incidents = rows_in(&cluster.tenantry("incidents --json").json(), "incidents");
    incidents.iter().for_each(|it| println!("{} {}", it["from"], it["summary"]));
    incidents
}

#[test]
fn slow_27_of_30_episodes_of_contention_become_incidents_with_the_right_culprit() {
    let (cluster, disk, link) = (Cluster::start(), Disk::slow(), Link::make());
    let file = disk.fill("data", 16);
    link.shape("100mbit");
    let _servers = [5201, 5202, 5203, 5204].map(|port| link.far.iperf3_server_at(port));
    let send = |number, flags: String| {
        link.near.iperf3_client(&format!("10.77.0.2 --port {} {flags}", 5201 + number))
    };
    let episodes = thread::scope(|threads| {
        let on_cpu = threads.spawn(|| {
            let light = |_, part: f64| {
                format!("exec taskset -c 0 tenantry-workload spin 900 {}", 0.03 + 0.4 * part)
            };
            let heavy =
                |_, threads| format!("exec taskset -c 0 tenantry-workload mix {threads} 10");
            run_episodes(&cluster, "cpu", 1, light, heavy)
        });
        let on_disk = threads.spawn(|| {
            let fio = |flags| format!("exec taskset -c 1 fio --name=load --thread --filename={file} --direct=1 --rw=randread --bs=64k --time_based --runtime=900 {flags} > /dev/null");
            let light = |_, part: f64| fio(format!("--rate_iops={}", 10 + (90.0 * part) as u32));
            run_episodes(&cluster, "disk", 2, light, |_, jobs| fio(format!("--numjobs={jobs}")))
        });
        let light = |number, part: f64| {
            send(number, format!("--length 8K --bitrate {}M > /dev/null", 1 + (20.0 * part) as u32))
        };
        let heavy = |number, streams| send(number, format!("--parallel {streams} > /dev/null"));
        let on_link = run_episodes(&cluster, "network", 3, light, heavy);
        [on_cpu, on_disk]
            .map(|it| it.join().unwrap())
            .into_iter()
            .chain([on_link])
            .flatten()
            .collect::<Vec<_>>()
    });
    sleep(Duration::from_secs(12));
    let incidents = incidents(&cluster);
    let missed =
        Vec::from_iter(episodes.iter().filter(|it| !incidents.iter().any(|one| it.is(one))));
    println!(
        "{} of {} episodes were found; missed: {missed:#?}",
        episodes.len() - missed.len(),
        episodes.len()
    );
    assert!(missed.len() <= 3);
    let is_reversed = |it: &&Value| it["culprits"][0]["workflow"].to_string().contains("web");
    assert_eq!(
        incidents.iter().find(|it| it["workflow"].to_string().contains("hog") && is_reversed(it)),
        None
    );
}

/// Two servers under steady requests, and jobs that come and go. They share one CPU, a disk and a
/// link, and keep each well short of full.
#[test]
fn slow_an_hour_of_busy_but_harmless_load_has_one_incident_at_most() {
    const PINNED: &str = "taskset -c 1";
    let (mut servers, disk, link) = (Servers::on(Cluster::start()), Disk::make(), Link::make());
    let file = disk.fill("data", 16);
    link.shape("100mbit");
    let _receivers = [5201, 5202].map(|port| link.far.iperf3_server_at(port));
    servers.start("cache", 6379, &format!("{PINNED} redis-server --save '' > /dev/null"));
    servers.start(
        "web",
        8080,
        &format!("{PINNED} tenantry-workload compute 127.0.0.1:8080 1 {file}"),
    );
    let run = |workflow: &str, network: &Namespace, command: String| {
        servers
            .cgroup(workflow)
            .sh(format!("exec {} {PINNED} {command} > /dev/null", network.enter()))
            .start()
    };
    let _steady = [
        run(
            "shop",
            &servers.network,
            "tenantry-workload client lines 127.0.0.1:6379 4 1500 PING".into(),
        ),
        run(
            "browser",
            &servers.network,
            "tenantry-workload client http 127.0.0.1:8080 4 200 /".into(),
        ),
        run(
            "replica",
            &link.near,
            "iperf3 --time 3700 --client 10.77.0.2 --length 8K --bitrate 25M".into(),
        ),
    ];
    let (mut random, began) = (fastrand::Rng::with_seed(4), std::time::Instant::now());
    let (mut jobs, used_before) = (0, servers.cluster.scope.cpu_seconds());
    while began.elapsed() < Duration::from_secs(3600) {
        let command = match random.u8(..3) {
            0 => format!("tenantry-workload spin 100 {}", 0.1 + 0.3 * random.f64()),
            1 => format!(
                "fio --name=load --thread --filename={file} --direct=1 --rw=randread --time_based --runtime=100 --rate_iops={}",
                random.u32(200..2000)
            ),
            _ => format!(
                "iperf3 --time 100 --client 10.77.0.2 --port 5202 --length 8K --bitrate {}M",
                random.u32(10..40)
            ),
        };
        let job = run(&format!("batch/job-{jobs}"), &link.near, command);
        pause(&mut random, 5..60);
        drop(job);
        pause(&mut random, 1..3);
        jobs += 1;
    }
    let cores = (servers.cluster.scope.cpu_seconds() - used_before) / 3600.0;
    let incidents = incidents(&servers.cluster);
    println!(
        "{jobs} jobs and the servers used {cores:.2} of their CPU, with {} incidents",
        incidents.len()
    );
    assert!(cores > 0.3 && incidents.len() <= 1);
}
