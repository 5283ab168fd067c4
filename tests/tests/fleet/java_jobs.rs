//! Jobs in Java on several hosts, with the settings that the YARN reference gives.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

const NAME_NODES: &str = "10.77.1.2:8020,10.77.2.2:8020,10.77.3.2:8020";

/// Each as `NAME=VALUE`.
fn settings() -> Vec<String> {
    let yarn = "hadoop.caller.context.enabled=true
        yarn.resourcemanager.ha.enabled=true
        yarn.resourcemanager.ha.rm-ids=h1,h2,h3
        yarn.resourcemanager.connect.retry-interval.ms=1000
        yarn.client.nodemanager-connect.max-wait-ms=10000
        yarn.client.nodemanager-connect.retry-interval-ms=1000
        mapreduce.framework.name=yarn
        mapreduce.application.classpath=${java.class.path}
        mapreduce.jobhistory.address=${env.NM_HOST:-}
        mapreduce.jobhistory.intermediate-done-dir=${mapreduce.job.dir}/history
        yarn.app.mapreduce.am.staging-dir=/user";
    let mut settings = Fleet::hdfs_settings();
    settings.extend(yarn.split_whitespace().map(String::from));
    // These hosts have no DNS server, and Java would wait for one.
    for part in ["yarn.app.mapreduce.am", "mapreduce.map", "mapreduce.reduce"] {
        settings.push(format!("{part}.env=JAVA_TOOL_OPTIONS=-Djdk.net.hosts.file=/etc/hosts"));
    }
    for host in HOSTS {
        for name in ["address", "scheduler.address", "webapp.address"] {
            settings.push(format!("yarn.resourcemanager.{name}.h{host}=10.77.{host}.2:8088"));
        }
    }
    settings
}

fn start() -> (Fleet, JavaClients) {
    let mut fleet = Fleet::bare();
    fleet.flags.extend([
        ("name-node", "--allow-plaintext --create-homes".into()),
        ("data-node", "--allow-plaintext".into()),
        ("resource-manager", "--allow-plaintext --allow-remote-yarn".into()),
        ("node-manager", format!("--allow-plaintext --nameservice fleet={NAME_NODES}")),
    ]);
    fleet.start_all(&["name-node", "resource-manager", "data-node", "node-manager"]);
    let conf = fleet.home().join("conf");
    std::fs::create_dir(&conf).unwrap();
    let settings = settings();
    write_hadoop_conf(
        &conf,
        &Vec::from_iter(settings.iter().map(|it| it.split_once('=').unwrap())),
    );
    let clients = JavaClients::install(&conf, &fleet.launcher());
    (fleet, clients)
}

fn job(fleet: &Fleet) -> Value {
    std::thread::sleep(Duration::from_millis(500));
    fleet.sh("tenantry job list --json").json()["jobs"][0].clone()
}

fn await_containers(fleet: &Fleet, least: u64) {
    within(120.0, "its tasks run", || {
        let job = job(fleet);
        let logs = || fleet.sh(format!("tenantry job logs {}", job["id"])).ok();
        assert!(job["ended_ms"].is_null(), "{job:#}\n{}", logs());
        job["containers"].as_u64() >= Some(least)
    });
}

fn containers_on(fleet: &Fleet, host: u8) -> usize {
    let cgroups = fleet.cgroup(host).descendants();
    cgroups.iter().filter(|dir| dir.to_string_lossy().contains("/container_")).count()
}

/// Kills the leading resource manager, and then a node manager that runs a task.
fn fail_over_and_lose_a_node(fleet: &mut Fleet) {
    let first = fleet.leader("resource-manager");
    fleet.signal("resource-manager", first, Signal::KILL);
    assert_ne!(fleet.leader("resource-manager"), first);
    let (master, mut victim) = (job(fleet)["attempts"][0]["node"].to_string(), None);
    within(120.0, "a task runs away from the master", || {
        let mut others = HOSTS.into_iter().filter(|host| !master.contains(&format!(".{host}.2:")));
        victim = others.find(|host| containers_on(fleet, *host) > 0);
        victim.is_some()
    });
    fleet.signal("node-manager", victim.unwrap(), Signal::KILL);
}

#[track_caller]
fn assert_success_at_the_first_attempt(fleet: &Fleet, mut client: Process) {
    client.await_end_for(480.0);
    let job = job(fleet);
    assert!(
        job["state"] == "finished" && job["attempts"].as_array().unwrap().len() == 1,
        "{job:#}"
    );
    assert!(client.wait().success());
}

#[test]
fn slow_mapreduce_outlives_the_leading_resource_manager_and_a_node() {
    let (mut fleet, clients) = start();
    fleet.sh("for n in 1 2 3 4 5 6 7 8; do seq 1000 | tenantry fs put - /in/$n; done").ok();
    let client = clients.example("wordcount -D mapreduce.job.reduces=2 /in /out").start();
    await_containers(&fleet, 3);
    fail_over_and_lose_a_node(&mut fleet);
    assert_success_at_the_first_attempt(&fleet, client);
    let counts = "tenantry fs cat /out/part-r-00000 /out/part-r-00001 | grep -c '\t8$'";
    assert_eq!(fleet.sh(counts).ok(), "1000\n");
}

#[test]
fn slow_spark_outlives_the_leading_resource_manager_and_a_node() {
    let (mut fleet, clients) = start();
    let (spark, hold) = (clients.with_spark(), fleet.home().join("hold"));
    write(&hold, "");
    let flags = format!("--deploy-mode cluster {}", spark.local_spark_jars());
    let arguments = format!("{flags} spark_parquet.py /out 1000 {}", hold.display());
    let client = spark.spark_submit(&arguments).start();
    await_containers(&fleet, 3);
    fail_over_and_lose_a_node(&mut fleet);
    let containers = || HOSTS.into_iter().map(|host| containers_on(&fleet, host)).sum::<usize>();
    eventually("an executor is gone", || containers() < 3);
    within(120.0, "it is replaced", || job(&fleet)["containers"] == 3 && containers() == 3);
    std::fs::remove_file(hold).unwrap();
    assert_success_at_the_first_attempt(&fleet, client);
    let sums = fleet.sh("tenantry fs get /out/sums sums; cat sums/part-*").ok();
    assert!(sums.starts_with("0,49500\n") && sums.ends_with("9,50400\n"), "{sums}");
}
