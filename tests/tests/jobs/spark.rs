//! Unchanged PySpark, with `--master yarn`.

use std::time::Duration;

use rustix::process::Signal;
use tenantry_tests::*;

const ROWS: u64 = 100_000;

#[track_caller]
fn assert_sums(jobs: &Jobs, directory: &str) {
    let sum = |digit| format!("{digit},{}\n", (digit..ROWS).step_by(10).sum::<u64>());
    let written = jobs.parts(&format!("{directory}/sums")).into_values().flatten().collect();
    assert_eq!(String::from_utf8(written).unwrap(), (0..10).map(sum).collect::<String>());
}

/// Returns when the executors have written their table, and read it over and over.
fn start_scan(jobs: &Jobs, spark: &JavaClients, flags: &str) -> Process {
    let arguments =
        format!("--deploy-mode cluster {} {flags} spark_scan.py table", spark.local_spark_jars());
    let client = spark.spark_submit(&arguments).env("HADOOP_USER_NAME", "spark").start();
    within(240.0, "the table is written", || {
        std::thread::sleep(Duration::from_secs(1));
        jobs.tenantry("fs ls /user/spark/table/_SUCCESS").succeeds()
    });
    client
}

#[test]
fn slow_in_client_mode_it_writes_parquet_and_outlives_an_executor() {
    let jobs = Jobs::start("--nodes 2");
    let (spark, hold) = (JavaClients::of(&jobs).with_spark(), jobs.folder().join("hold"));
    write(&hold, "");
    let mut driver =
        spark.spark_submit(&format!("spark_parquet.py /out {ROWS} {}", hold.display())).start();
    let mut busy = None;
    within(240.0, "an executor runs a task in Python", || {
        std::thread::sleep(Duration::from_millis(500));
        let is_python = |pid: &str| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "python3\n")
        };
        let mut containers = jobs.containers("").into_iter();
        busy = containers.find(|dir| read(dir.join("cgroup.procs")).lines().any(is_python));
        busy.is_some()
    });
    let listeners = sh(format!("ss -Hltnp | grep -F 'pid={},'", driver.id())).ok();
    assert!(listeners.lines().all(|line| line.contains("127.0.0.1")), "{listeners}");
    assert!(!listeners.contains(":4040 "), "{listeners}");
    let id = rows_in(&jobs.tenantry("job list --json").json(), "jobs")[0]["id"].clone();
    let logs = jobs.job(format!("logs {}", id.as_str().unwrap()));
    assert!(logs.contains("authentication enabled") && !logs.contains("authentication disabled"));

    let killed = busy.unwrap();
    let processes = read(killed.join("cgroup.procs"));
    processes.lines().for_each(|pid| signal(pid.parse().unwrap(), Signal::KILL));
    eventually("it is replaced", || !killed.exists() && jobs.containers("").len() == 3);
    std::fs::remove_file(hold).unwrap();
    driver.await_end_for(240.0);
    assert!(driver.wait().success());
    assert_sums(&jobs, "/out");
    assert!(jobs.job("list").contains("finished"));
}

#[test]
fn slow_in_cluster_mode_its_cpu_is_its_containers_and_what_the_daemons_did_for_it() {
    let jobs = Jobs::start("--nodes 2");
    let spark = JavaClients::of(&jobs).with_spark();
    let before = jobs.daemons_cpu_for_tenants(&jobs.usage("cpu_seconds"));
    let flags = "--deploy-mode cluster --conf spark.dynamicAllocation.enabled=true";
    let mut submit = spark.spark_submit(&format!("{flags} spark_parquet.py out {ROWS}"));
    submit.env("HADOOP_USER_NAME", "spark").ok();
    assert_sums(&jobs, "/user/spark/out");
    eventually("its containers are gone", || jobs.containers("").is_empty());

    let usage = jobs.usage("cpu_seconds");
    let (containers, daemons) =
        (jobs.containers_cpu(), jobs.daemons_cpu_for_tenants(&usage) - before);
    println!("containers {containers:.1} s, daemons {daemons:.1} s");
    assert_near("Spark's CPU", usage["spark"], containers + daemons, 0.05);
    let rows = rows_in(&jobs.tenantry("usage --json -w spark").json(), "workflows");
    let job = rows.iter().find(|row| row["name"].as_str().unwrap().contains("/job_")).unwrap();
    assert!(figure(job, "cpu_seconds") > containers, "{job}");
    assert!(!jobs.tenantry("fs ls /user/spark/.sparkStaging").ok().contains("application_"));
}

#[test]
fn slow_its_pages_are_on_loopback_and_a_cpu_limit_holds_it() {
    let jobs = Jobs::start("--nodes 2");
    let spark = JavaClients::of(&jobs).with_spark();
    let _client = start_scan(&jobs, &spark, "--conf spark.ui.enabled=true");
    let status = jobs.tenantry("job list --json").json()["jobs"][0].take();
    let pages = status["attempts"][0]["endpoint"]["tracking_url"].as_str().unwrap();
    assert!(pages.starts_with("http://127.0.1."), "{pages}");
    assert!(jobs.sh(format!("curl -sfL {pages}")).ok().contains("Spark Jobs"));
    let free = rate_over(5.0, || jobs.containers_cpu());
    jobs.tenantry("limit set spark --cpu 0.5").ok();
    std::thread::sleep(Duration::from_secs(5));
    // The limit covers the daemons' work for it too.
    let held = rate_over(20.0, || jobs.containers_cpu());
    println!("it used {free:.2} cores, and under a limit of 0.5, {held:.2}");
    assert!(free > 1.0 && (0.4..0.525).contains(&held));
}

#[test]
fn slow_a_reader_of_the_store_meets_its_latency_target_beside_it() {
    let jobs = Jobs::start("--nodes 2");
    let spark = JavaClients::of(&jobs).with_spark();
    let p99s = |seconds: u32| -> Vec<f64> {
        let load = "fs --user reader load read --data 8MiB --path data --rate 100/s --push --json";
        let lines = json_lines(&jobs.tenantry(&format!("{load} --for {seconds}s")).ok());
        let each = lines.iter().filter(|line| line["is_total"] != true);
        each.map(|line| 1e3 * line["p99_seconds"].as_f64().unwrap_or(f64::INFINITY)).collect()
    };
    let alone = median(&p99s(5));
    let _client = start_scan(&jobs, &spark, "--num-executors 4");
    let beside = median(&p99s(10));
    let target = (alone * beside).sqrt();
    println!("p99 alone {alone:.1} ms, beside Spark {beside:.1} ms; the target is {target:.1} ms");
    assert!(beside > 2.0 * alone);

    let policy = format!("kind = 'latency-slo'\nworkflow.reader.latency = '{target:.1}ms'");
    write(jobs.folder().join("policy.toml"), policy);
    jobs.sh("tenantry policy apply policy.toml").ok();
    let before = jobs.containers_cpu();
    let settled = p99s(40).split_off(10);
    let cores = (jobs.containers_cpu() - before) / 40.0;
    let met = settled.iter().filter(|p99| **p99 <= target).count() as f64 / settled.len() as f64;
    println!(
        "met in {:.0}% of the seconds, with {cores:.2} cores for Spark: {settled:.1?}",
        100.0 * met
    );
    println!("{}", jobs.tenantry("decisions").ok());
    assert!(met >= 0.8 && cores > 0.2);
}
