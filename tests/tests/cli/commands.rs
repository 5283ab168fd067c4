//! `usage`, `limit` and `attach`.

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn usage_is_at_most_two_seconds_behind_and_nests() {
    let cluster = Cluster::start();
    let etl = cluster.scope.child("etl");
    for job in ["a", "b"] {
        etl.child(job).sh("tenantry-workload spin 0.3").ok();
    }
    let seconds = |flags| cluster.rows(flags).iter().map(|row| figure(row, "cpu_seconds")).sum();
    within(2.0, "all of it is there", || seconds("") > 0.99 * etl.cpu_seconds());
    let children = cluster.rows("-w etl");
    assert_eq!([&children[0]["name"], &children[1]["name"]], ["etl/a", "etl/b"]);
    assert_near("the children", seconds("-w etl"), etl.cpu_seconds(), 0.01);
    eventually("it is out of the last second", || seconds("--since 1s") == 0.0);
    assert!(cluster.tenantry("usage").ok().starts_with("WORKFLOW"));
}

#[test]
fn csv_has_the_same_header_with_rows_and_without() {
    let cluster = Cluster::start();
    let csv = |by| cluster.tenantry(&format!("usage --format csv {by}")).ok();
    let groupings = ["", "--by host", "--by resource"];
    let empty = groupings.map(csv);
    assert!(empty[2].starts_with("name,host,resource,cpu_seconds,"), "{empty:?}");
    cluster.scope.child("=etl").sh("tenantry-workload spin 0.1").ok();
    cluster.final_row("=etl", "cpu_seconds");
    for (header, whole) in empty.iter().zip(groupings.map(csv)) {
        assert!(whole.starts_with(&format!("{header}'=etl,")), "{header}{whole}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let cluster = Cluster::without_agents();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = cluster.tenantry("usage --json").stdout(writer).outcome();
    assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));
}

#[test]
fn a_dry_run_echoes_the_rates_and_changes_nothing() {
    let cluster = Cluster::without_agents();
    let said = cluster.tenantry("limit set etl --net-out 80Mbit/s --cpu .5 --dry-run").ok();
    assert!(said.contains("0.5 cores") && said.contains("net-out"), "{said}");
    assert!(cluster.limits().is_empty());
}

#[test]
fn a_limit_ends_when_its_time_is_up_even_without_the_controller() {
    let mut cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    assert!(cluster.limit("etl", "--cpu 0.2 --for 3s")["expires"].is_string());
    cluster.end_controller(Signal::KILL);
    assert!(!load.runs_free());
    within(8.0, "it runs free", || load.runs_free());
    cluster.restart_controller();
    eventually("it is off the list", || cluster.limits().is_empty());
}

#[test]
fn an_attached_name_outlasts_the_agent_until_it_is_detached() {
    let mut cluster = Cluster::start();
    let cgroup = cluster.scope.child("plain");
    cluster.tenantry("attach -w etl --cgroup").arg(&cgroup.dir).ok();
    cluster.agents.clear();
    cluster.start_agent("", "");
    cgroup.child("inner").sh("tenantry-workload spin 0.4").ok();
    let attached = cgroup.cpu_seconds();
    cluster.tenantry("detach --cgroup").arg(&cgroup.path).ok();
    cgroup.child("inner").sh("tenantry-workload spin 0.2").ok();
    for (name, truth) in [("etl", attached), ("plain", cgroup.cpu_seconds() - attached)] {
        let row = cluster.final_row(name, "cpu_seconds");
        assert_near(name, figure(&row, "cpu_seconds"), truth, 0.01);
    }
}

#[test]
fn the_log_follows_rust_log_and_can_be_json() {
    let log_of = |variables: &str| {
        let cluster = Cluster::launch(&format!("env {variables}"), "--listen 127.0.0.1:0");
        cluster.tenantry("limit list").ok();
        read(cluster.dir().join("controller.log"))
    };
    let log = log_of("RUST_LOG=warn,tenantry_service=info TENANTRY_LOG_FORMAT=JSON");
    let first: serde_json::Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert!(first["level"] == "INFO" && first["message"].as_str().unwrap().contains("listens on"));
    assert_eq!(log_of("RUST_LOG=error"), "");
    let folder = scratch();
    let start = "RUST_LOG=a=loud timeout 20 tenantry controller --listen 127.0.0.1:0 --dir \"$0\"";
    let wrong = sh(start).arg(folder.path()).outcome();
    assert!(wrong.code == Some(2) && wrong.stderr.contains("RUST_LOG"), "{wrong:?}");
}
