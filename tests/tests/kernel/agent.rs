//! The agent on hosts that are odd or busy.

use serde_json::Value;
use tenantry_tests::*;

#[test]
fn cgroups_with_odd_names_are_counted_under_their_paths() {
    let cluster = Cluster::start();
    let odd = [("a:b", "a:b"), ("slurm/uid 7/job_1", "slurm"), ("\u{1b}[2J\"$x", "__2J__x")];
    for (path, _) in odd {
        cluster.scope.child(path).sh("tenantry-workload spin 0.05").ok();
    }
    let rows = cluster.final_rows("", "cpu_seconds");
    for (_, name) in odd {
        assert!(rows.iter().any(|row| row["name"] == name), "no {name} in {rows:?}");
    }
    assert_eq!(cluster.rows("-w slurm/uid_7")[0]["name"], "slurm/uid_7/job_1");
    assert!(cluster.agents[0].log().matches("WARN").count() <= 1);
}

#[test]
fn rules_and_known_layouts_name_cgroups() {
    let mut cluster = Cluster::without_agents();
    let (config, scope) = (cluster.dir().join("agent.toml"), cluster.scope.path.clone());
    write(&config, format!("[[rule]]\r\ncgroup = '{scope}/batch/*'\r\nworkflow = 'etl'\r\n"));
    cluster.start_agent("", &format!("--config '{}'", config.display()));
    let docker = format!("system.slice/docker-{}.scope", "ab".repeat(32));
    for path in ["batch/7/worker", "system.slice/nginx.service/workers", &docker] {
        cluster.scope.child(path).sh("tenantry-workload spin 0.05").ok();
    }
    let rows = cluster.final_rows("", "cpu_seconds");
    let names: Vec<_> = rows.iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["docker:abababababab", "etl", "nginx.service"]);
}

#[test]
fn a_probe_that_cannot_load_costs_only_its_own_columns() {
    let mut cluster = Cluster::without_agents();
    // To these commands alone, the kernel seems to lack one of the disk probe's tracepoints.
    let (types, launcher) = (cluster.dir().join("vmlinux"), cluster.dir().join("launch"));
    let rename = "LC_ALL=C sed s/btf_trace_block_bio_queue/btf_trace_block_bio_queux/";
    sh(format!("{rename} /sys/kernel/btf/vmlinux > \"$0\"")).arg(&types).ok();
    write(
        &launcher,
        format!("mount --bind '{}' /sys/kernel/btf/vmlinux\nexec \"$@\"", types.display()),
    );
    let launcher = format!("unshare --mount sh -e '{}'", launcher.display());

    cluster.start_agent(&launcher, "");
    cluster.scope.child("web").sh("tenantry-workload spin 0.2").ok();
    let row = cluster.final_row("web", "cpu_seconds");
    assert!(figure(&row, "cpu_seconds") > 0.0 && row["net_sent_bytes"] == 0, "{row}");
    assert_eq!([&row["disk_read_bytes"], &row["disk_write_bytes"]], [&Value::Null; 2]);
    assert!(cluster.tenantry("usage").ok().matches("n/a").count() >= 2);

    let doctor =
        format!("{launcher} \"$TENANTRY_BIN\" doctor --json --scope {}", cluster.scope.path);
    let report = sh(doctor).json();
    let check = |name| report["checks"].as_array().unwrap().iter().find(|c| c["name"] == name);
    assert_eq!(check("cpu probe").unwrap()["status"], "ok");
    let disk = check("disk probe").unwrap();
    assert_eq!(disk["status"], "limited");
    assert!(disk["detail"].as_str().unwrap().contains("block_bio_queue"), "{disk}");
}

/// Makes and removes cgroups in batches, whose names count from `firsts`. Returns the agent's memory after each.
fn churn(
    cluster: &Cluster,
    jobs: &Cgroup,
    firsts: impl IntoIterator<Item = u32>,
    size: u32,
) -> Vec<f64> {
    let batch = |first| {
        let script = format!("tenantry-workload churn \"$1\" {first} {size} 0.02");
        jobs.sh(script).arg(&jobs.dir).ok();
        let total = figure(&cluster.final_row("jobs", "cpu_seconds"), "cpu_seconds");
        let other = cluster.rows("-w other").first().map(|row| figure(row, "cpu_seconds"));
        assert_near("all", total + other.unwrap_or(0.0), jobs.cpu_seconds(), margin(0.01));
        cluster.agents[0].memory()[0]
    };
    firsts.into_iter().map(batch).collect()
}

#[test]
fn cgroups_that_come_and_go_lose_no_time_and_add_no_metrics() {
    let cluster = Cluster::start();
    churn(&cluster, &cluster.scope.child("jobs"), [0], if in_guest() { 500 } else { 10_000 });
    let metrics = cluster.curl("GET", "/metrics").ok();
    assert!(metrics.contains("workflow=\"jobs\"") && metrics.lines().count() < 100, "{metrics}");
}

/// Runs a new workflow now, and asserts that all of its time is charged to its name.
#[track_caller]
fn charges_a_new_workflow(cluster: &Cluster) {
    let web = cluster.scope.child("web");
    web.sh("tenantry-workload spin 1.5 0.3").ok();
    let charged = figure(&cluster.final_row("web", "cpu_seconds"), "cpu_seconds");
    assert_near("the new workflow", charged, web.cpu_seconds(), margin(0.02));
}

#[test]
fn slow_cgroups_that_come_and_go_keep_no_new_workflow_out() {
    let cluster = Cluster::start();
    // Each is a workflow of its own, with a series in the metrics.
    let churn = "exec tenantry-workload churn \"$1\" 0 10000 0.02";
    sh(churn).arg("sh").arg(&cluster.scope.dir).ok();
    charges_a_new_workflow(&cluster);
    assert!(cluster.curl("GET", "/metrics").ok().contains("workflow=\"web\""));
}

#[test]
fn slow_idle_cgroups_keep_no_new_workflow_out() {
    let cluster = Cluster::start();
    let visit = "for job in $(seq 10000); do mkdir \"$0/$job\"; \
                 sh -c 'echo $$ > \"$0/cgroup.procs\"' \"$0/$job\"; done";
    sh(visit).arg(&cluster.scope.child("jobs").dir).ok();
    charges_a_new_workflow(&cluster);
}

#[test]
fn slow_memory_levels_off_as_cgroups_come_and_go() {
    let cluster = Cluster::start();
    let memory = churn(&cluster, &cluster.scope.child("jobs"), [0; 40], 10_000);
    // Each batch would add 4 MiB if its cgroups were kept. The first half is for the recorder to fill up.
    let growth: Vec<_> = memory[20..].windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(median(&growth) < MIB, "{memory:?}");
}

#[test]
fn slow_names_that_never_come_twice_take_no_more_than_the_recorders_open_steps() {
    let (cluster, firsts) = (Cluster::start(), (0..200_000).step_by(10_000));
    let memory = churn(&cluster, &cluster.scope.child("jobs"), firsts, 10_000);
    // Up to three tiers fill three tables of 7 MiB each, and hold the records that have gone into them.
    assert!(memory[19] < memory[0] + 90.0 * MIB, "{memory:?}");
}

#[test]
fn slow_cgroups_beyond_the_probes_room_are_counted_in_other() {
    let cluster = Cluster::start();
    let (jobs, agent) = (cluster.scope.child("jobs"), cluster.agents[0].id());
    // While the agent stands still, it frees no room.
    signal(agent, rustix::process::Signal::STOP);
    jobs.sh("tenantry-workload churn \"$1\" 0 10000 0.02").arg(&jobs.dir).ok();
    signal(agent, rustix::process::Signal::CONT);
    eventually("there is overflow", || !cluster.rows("-w other").is_empty());
    let rows = cluster.final_rows("", "cpu_seconds");
    let total = rows.iter().map(|row| figure(row, "cpu_seconds")).sum();
    assert_near("all", total, jobs.cpu_seconds(), margin(0.01));
}

#[test]
fn cgroups_too_deep_to_follow_are_counted_in_other_and_no_limit_claims_them() {
    let cluster = Cluster::start();
    let _load = Load::start(Point::Cpu, &cluster.scope.child(&["etl"; 28].join("/")));
    let reply = cluster.tenantry("limit set etl --net-out 1MB/s --json").json();
    assert_eq!(reply["limits"][0]["enforced"], false);
    assert!(reply["limits"][0]["caveat"].as_str().unwrap().contains("too deep"), "{reply}");
    eventually("its time shows", || !cluster.rows("-w other").is_empty());
}
