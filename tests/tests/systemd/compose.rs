//! Names and limits for a real project of Docker Compose.

use serde_json::{Value, json};
use tenantry_tests::*;

pub const WEB: &str = "compose:shop/web";
pub const REPLICAS: [&str; 2] = ["shop-web-1", "shop-web-2"];

/// Two replicas that each want a whole CPU.
pub fn web(labels: &Value) -> Value {
    json!({"command": "tenantry-workload spin 900", "deploy": {"replicas": 2}, "labels": labels})
}

fn idle(labels: &Value) -> Value {
    json!({"command": "sleep 900", "labels": labels})
}

fn replicas() -> [Cgroup; 2] {
    REPLICAS.map(|name| {
        let pid = docker(&format!("inspect --format {{{{.State.Pid}}}} {name}"));
        Cgroup::of_process(pid.parse().expect("a process ID"))
    })
}

/// By the kernel's counters, they get `cores` together, and each gets its part.
#[track_caller]
pub fn assert_held(what: &str, cgroups: &[Cgroup], cores: f64) {
    let part = cores / cgroups.len() as f64;
    eventually(&format!("{what} settles"), || {
        cgroups.iter().all(|one| (rate_over(2.0, || one.cpu_seconds()) / part - 1.0).abs() < 0.2)
    });
    assert_near(
        what,
        rate_over(10.0, || cgroups.iter().map(Cgroup::cpu_seconds).sum()),
        cores,
        0.05,
    );
}

/// Waits until `usage` has these rows below `workflow`, and no others.
#[track_caller]
pub fn await_children(cluster: &Cluster, workflow: &str, children: &[&str]) {
    let expected = Vec::from_iter(children.iter().map(|child| format!("{workflow}/{child}")));
    eventually(&format!("usage lists {expected:?}"), || {
        let reply = cluster.tenantry(&format!("usage --json -w {workflow}")).outcome().stdout;
        let rows = serde_json::from_str(&reply).map(|reply| rows_in(&reply, "workflows"));
        let rows = rows.unwrap_or_default();
        let mut names = Vec::from_iter(rows.iter().filter_map(|row| row["name"].as_str()));
        names.retain(|name| *name != workflow);
        names.sort_unstable();
        names == expected
    });
}

/// Waits until `workflow` has just one limit, which is on the CPU and enforced, and comes from a label.
#[track_caller]
pub fn await_cpu_label(cluster: &Cluster, workflow: &str, cores: f64) {
    let mut limits = Vec::new();
    eventually(&format!("the label of {workflow} is enforced"), || {
        limits = cluster.limits();
        limits.retain(|limit| limit["workflow"] == workflow);
        limits.iter().any(|limit| limit["enforced"] == true)
    });
    let [limit] = &limits[..] else { panic!("not one: {limits:?}") };
    let stated = ["point", "rate", "scope", "source"].map(|field| &limit[field]);
    assert_eq!(json!(stated), json!(["cpu", cores, "host:a1", "label"]));
}

#[test]
fn slow_one_limit_covers_a_services_replicas_and_outlasts_their_recreation() {
    let _daemon = Docker::start("systemd");
    let mut cluster = Cluster::without_agents();
    let config = cluster.dir().join("agent.toml");
    write(&config, "protect = ['docker:shop-db-1']");
    cluster.start_agent("", &format!("--scope / --config {}", config.display()));
    cluster.tenantry(&format!("limit set {WEB} --cpu 0.4")).ok();
    let services = json!({"web": web(&json!({})), "db": idle(&json!({}))});
    let project = ComposeProject::up(Docker::HOST, "shop", services);

    await_children(&cluster, "compose:shop", &["db", "web"]);
    await_children(&cluster, WEB, &REPLICAS);
    let first = replicas();
    assert_held("at first", &first, 0.4);
    project.run("up --detach --force-recreate web");
    let second = replicas();
    assert!(first.iter().all(|old| !old.dir.exists()));
    assert_held("when recreated", &second, 0.4);
    await_children(&cluster, WEB, &REPLICAS);

    // What one replica is denied under its container's name goes to the other.
    cluster.limit("docker:shop-web-1", "--cpu 0.1");
    assert_held("one replica", &second[..1], 0.1);
    assert_held("the other", &second[1..], 0.3);
    let reply = cluster.tenantry("limit set compose:shop/db --cpu 0.1 --json").json();
    let limit = &reply["limits"][0];
    assert!(
        limit["enforced"] == false && limit["caveat"].to_string().contains("protected"),
        "{limit}"
    );
}

#[test]
fn slow_a_services_labels_are_limits_until_its_project_is_down() {
    let _daemon = Docker::start("cgroupfs");
    let cluster = Cluster::on_whole_host();
    let others = [
        ("disk-iops", "200", 200.0),
        ("disk-read", "20Mi", 20.0 * MIB),
        ("disk-write", "4MiB/s", 4.0 * MIB),
        ("memory", "64Mi", 64.0 * MIB),
        ("net-in", "40Mbit/s", 5e6),
        ("net-out", "1Mi", MIB),
    ];
    let labels = others.iter().map(|(point, text, _)| (format!("tenantry/{point}"), json!(text)));
    let services = json!({
        "web": web(&json!({"tenantry/cpu": "400m"})),
        "batch": idle(&Value::Object(labels.collect())),
        "db": idle(&json!({"tenantry/cpu": "plenty"})),
    });
    let project = ComposeProject::up(Docker::HOST, "shop", services);
    await_cpu_label(&cluster, WEB, 0.4);
    assert_held("at first", &replicas(), 0.4);

    let limits = cluster.limits();
    for (point, _, rate) in others {
        let is_it = |it: &&Value| it["workflow"] == "compose:shop/batch" && it["point"] == point;
        assert_eq!(
            limits.iter().find(is_it).map(|it| figure(it, "rate")),
            Some(rate),
            "{limits:?}"
        );
    }
    assert_eq!(limits.len(), others.len() + 1, "{limits:?}");
    let status = || {
        let Outcome { stdout, stderr, .. } = cluster.tenantry("status").outcome();
        stdout + &stderr
    };
    let said = status();
    let warning = said.lines().find(|line| line.contains("plenty")).expect(&said);
    assert!(warning.contains("compose:shop/db") && warning.contains("tenantry/cpu"), "{warning}");

    project.run("up --detach --force-recreate web");
    assert_held("when recreated", &replicas(), 0.4);
    project.run("down");
    eventually("the limits are gone", || cluster.limits().is_empty());
    assert!(!status().contains("plenty"));
}

#[test]
fn slow_a_container_outside_a_project_has_its_labels_limit_to_itself() {
    let daemon = Docker::start("systemd");
    // It is there before the agent, and has the labels that an image gets when Compose builds it.
    let labels = "--label tenantry/cpu=0.25 --label com.docker.compose.project=shop \
                  --label com.docker.compose.service=web";
    let container = daemon.run("solo", labels, "exec sleep 900");
    let cluster = Cluster::on_whole_host();
    await_cpu_label(&cluster, "docker:solo", 0.25);
    docker("exec --detach solo tenantry-workload spin 900");
    assert_held("the container", &[container.cgroup()], 0.25);
    drop(container);
    eventually("the limit is gone", || cluster.limits().is_empty());
}
