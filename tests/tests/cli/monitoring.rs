//! The metrics, the alerts and the Grafana dashboard, before a real Prometheus.

use std::collections::BTreeSet;

use serde_json::Value;
use tenantry_tests::*;

use crate::prometheus::Prometheus;

const PROMETHEUS: &str = "../deploy/prometheus";
const DASHBOARD: &str = "../deploy/grafana/tenantry.json";

/// The masters that the example scrapes, by their names in `endpoints.json`.
const MASTERS: [(&str, &str); 3] =
    [("controller", "127.0.0.1:7420"), ("webhdfs", "127.0.0.1:9870"), ("yarn", "127.0.0.1:8088")];

/// Queries of these must be valid, but find nothing in this cluster.
const ABSENT: [&str; 2] = [
    // It has no TLS.
    "tenantry_certificate_",
    // On hybrid cgroups, only for cgroups that the v1 hierarchy has too.
    "tenantry_workflow_memory_bytes",
];

/// This alert is right to fire if the disk that the tests run on is nearly full.
const DEPENDS_ON_THE_HOST: &str = "TenantryStoreNearlyFull";

/// A Prometheus with the example's config, but for the ports and the pace.
fn start_prometheus(jobs: &Jobs) -> Prometheus {
    let mut config = read(format!("{PROMETHEUS}/prometheus.yml")).replace("15s", "500ms");
    for (master, usual) in MASTERS {
        config = config.replace(usual, jobs.url(master).trim_start_matches("http://"));
    }
    write(jobs.folder().join("prometheus.yml"), config);
    write(jobs.folder().join("alerts.yml"), read(format!("{PROMETHEUS}/alerts.yml")));
    Prometheus::start(jobs.folder())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().expect("a string").into()
}

/// As Grafana would send them, with all hosts and workflows chosen.
fn panel_queries() -> Vec<String> {
    let dashboard = read(DASHBOARD).replace("$__rate_interval", "1m");
    let dashboard = dashboard.replace("$host", ".*").replace("$workflow", ".*");
    let dashboard: Value = serde_json::from_str(&dashboard).expect("JSON");
    let targets = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
    targets.map(|target| text(&target["expr"])).collect()
}

fn metrics_in(query: &str) -> impl Iterator<Item = String> {
    let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("tenantry_")).map(Into::into)
}

#[test]
fn promtool_accepts_the_config_and_each_alert_passes_its_test() {
    for arguments in ["check config --lint-fatal prometheus.yml", "test rules alerts.test.yml"] {
        words("promtool", arguments).current_dir(PROMETHEUS).ok();
    }
    let [rules, tests] =
        ["alerts.yml", "alerts.test.yml"].map(|file| read(format!("{PROMETHEUS}/{file}")));
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert} never fires in a test");
    }
}

#[test]
fn prometheus_scrapes_every_master_and_has_data_for_every_panel_and_alert() {
    let jobs = Jobs::start("--nodes 1");
    let prometheus = start_prometheus(&jobs);
    let policy = "kind = 'latency-slo'\nworkflow.web.latency = '10s'";
    write(jobs.folder().join("policy.toml"), policy);
    jobs.sh("tenantry policy apply policy.toml --shadow").ok();
    let _web =
        jobs.sh("while :; do tenantry fs -w web put -f policy.toml /; sleep 0.2; done").start();

    eventually("all are scraped", || prometheus.finds(&format!("sum(up) == {}", MASTERS.len())));
    let rules = || {
        let groups = prometheus.get("rules", "type=alert")["groups"].take();
        Vec::from_iter(list(&groups).iter().flat_map(|group| list(&group["rules"])).cloned())
    };
    let in_alerts: BTreeSet<_> =
        rules().iter().flat_map(|rule| Vec::from_iter(metrics_in(&text(&rule["query"])))).collect();
    let in_panels = panel_queries();
    assert!(!in_alerts.is_empty() && !in_panels.is_empty());
    for query in in_panels.iter().chain(&in_alerts) {
        let may_be_empty = ABSENT.iter().any(|absent| query.contains(absent));
        eventually(query, || prometheus.finds(query) || may_be_empty);
    }
    eventually("every rule is evaluated", || rules().iter().all(|rule| rule["health"] == "ok"));
    // No test lasts as long as an alert's `for`, so this asks for the condition itself.
    for rule in rules().iter().filter(|rule| rule["name"] != DEPENDS_ON_THE_HOST) {
        let condition = text(&rule["query"]);
        eventually(&format!("{} is quiet", rule["name"]), || !prometheus.finds(&condition));
    }

    for (master, _) in MASTERS {
        jobs.sh("curl -sSf -o page \"$0/metrics\"; promtool check metrics < page")
            .arg(jobs.url(master))
            .ok();
    }
}
