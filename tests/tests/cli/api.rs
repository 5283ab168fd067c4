//! JSON under /v1/, metrics, and who may use them.

use rustix::process::Signal;
use serde_json::json;
use tenantry_tests::*;

const AS_JSON: [&str; 3] = ["--header", "Content-Type: application/json", "--data"];

#[test]
fn curl_sets_lists_and_clears_a_limit_that_the_kernel_enforces() {
    let cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    let body = json!({"workflow": "etl", "rates": {"cpu": 0.2, "net-out": "8Mbit/s"}});
    cluster.curl("POST", "/v1/limits").args(AS_JSON).arg(body.to_string()).ok();
    assert_near("cores", load.rate_over(2.0), 0.2, 0.25);

    let limits = cluster.curl("GET", "/v1/limits").json()["limits"].take();
    let [cpu, network] = [&limits[0], &limits[1]];
    assert_eq!((figure(cpu, "rate"), figure(network, "rate")), (0.2, 1e6));
    assert_eq!([&cpu["scope"], &cpu["source"]], ["cluster", "operator"]);
    assert!(cpu["enforced"] == true && cpu["expires"].is_null() && cpu["caveat"].is_null());

    cluster.curl("DELETE", "/v1/limits?workflow=etl").ok();
    eventually("it runs free", || load.runs_free());
    let audit = cluster.curl("GET", "/v1/audit").json()["changes"].take();
    assert_eq!(audit.as_array().unwrap().len(), 4);
}

#[test]
fn metrics_and_json_agree_with_the_command() {
    let cluster = Cluster::start();
    cluster.scope.child("etl/job-1").sh("tenantry-workload spin 0.3").ok();
    let row = cluster.final_row("etl", "cpu_seconds");
    assert_eq!(cluster.curl("GET", "/v1/usage").json()["workflows"][0], row);
    let metrics = cluster.curl("GET", "/metrics").ok();
    let series = r#"tenantry_workflow_cpu_seconds_total{host="a1",workflow="etl"}"#;
    assert_near("the metric", number_after(&metrics, series), figure(&row, "cpu_seconds"), 1e-6);
    assert!(!metrics.contains("job-1"));
    let paths = cluster.curl("GET", "/v1/openapi.json").json()["paths"].take();
    assert!(paths["/v1/limits"]["post"].is_object());
}

#[test]
fn an_unprivileged_user_can_read_and_cannot_change() {
    let cluster = Cluster::without_agents();
    cluster.tenantry("limit set etl --cpu 1").ok();
    let nobody = crate::mistakes::Nobody::new();
    let as_nobody =
        |arguments| nobody.tenantry(arguments).env("TENANTRY_DIR", cluster.dir()).outcome();
    assert!(as_nobody("limit list").stdout.contains("etl"));
    for change in ["limit set etl --cpu 0.1", "limit clear --all"] {
        let outcome = as_nobody(change);
        assert!(outcome.code == Some(1) && outcome.stderr.contains("root"), "{outcome:?}");
    }

    let status = |flags: &[&str]| {
        let mut curl = words("curl", "-s --noproxy * -o /dev/null -w %{http_code}");
        curl.args(flags).arg(format!("{}/v1/limits?all=true", cluster.url)).ok()
    };
    assert_eq!(status(&["-X", "DELETE"]), "401");
    assert_eq!(status(&["-X", "DELETE", "--oauth2-bearer", "not-the-token-at-all"]), "401");
    assert_eq!(status(&["-H", "Origin: http://example.test"]), "403");
    assert_eq!(status(&["-H", "Host: example.test"]), "403");
    assert_eq!(cluster.limits()[0]["rate"], 1.0);
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let cluster = Cluster::without_agents();
    for (body, hint) in [
        (r#"{"workflow": "etl", "rates": {"disk-write": "10M"}}"#, "MiB/s"),
        (r#"{"workflow": "etl", "rates": {"cpu": 0}}"#, "cpu"),
        (r#"{"workflow": "etl", "rates": {"gpu": 1}}"#, "gpu"),
        (r#"{"workflow": "etl", "rate": 1}"#, "rates"),
        ("{", "JSON"),
    ] {
        let outcome = cluster.curl("POST", "/v1/limits").args(AS_JSON).arg(body).outcome();
        assert!(outcome.stderr.contains("400") && outcome.stdout.contains(hint), "{outcome:?}");
    }
    assert!(cluster.limits().is_empty());
}

#[test]
fn history_limits_and_the_audit_trail_outlast_the_controller() {
    let mut cluster = Cluster::start();
    cluster.scope.child("etl").sh("tenantry-workload spin 0.3").ok();
    cluster.tenantry("limit set etl --cpu 0.5 --for 2h --reason nightly").ok();
    let kept = |cluster: &Cluster| {
        let audit = cluster.tenantry("limit audit --json").json();
        (cluster.rows("")[0]["cpu_seconds"].clone(), cluster.limits()[0]["expires"].clone(), audit)
    };
    cluster.final_row("etl", "cpu_seconds");
    let before = kept(&cluster);
    assert_eq!(before.2["changes"][0]["reason"], "nightly");
    cluster.agents.clear();
    cluster.end_controller(Signal::TERM);
    cluster.restart_controller();
    assert_eq!(kept(&cluster), before);
}

#[test]
fn limits_can_be_changed_again_once_a_failed_disk_works() {
    let cluster = Cluster::launch("env --ignore-signal=XFSZ", "--listen 127.0.0.1:0");
    cluster.tenantry("limit set etl --cpu 1").ok();
    // No write to any file succeeds then, not even one in place.
    let allow =
        |size| words("prlimit", &format!("--pid {} --fsize={size}:", cluster.controller_id())).ok();
    allow("0");
    let refused = cluster.tenantry("limit clear etl").outcome();
    assert!(refused.code == Some(1) && cluster.limits().len() == 1, "{refused:?}");
    allow("unlimited");
    cluster.tenantry("limit clear etl").ok();
    assert!(cluster.limits().is_empty());
}

#[test]
fn idle_connections_cannot_lock_root_out() {
    let cluster = Cluster::launch("prlimit --nofile=128", "--listen 127.0.0.1:0");
    let address = cluster.url.trim_start_matches("http://");
    let _idle: Vec<_> = (0..200).map(|_| std::net::TcpStream::connect(address).unwrap()).collect();
    cluster.tenantry("limit set etl --cpu 1").ok();
}

#[test]
fn the_token_is_not_sent_to_whoever_takes_a_dead_controllers_port() {
    let mut cluster = Cluster::without_agents();
    cluster.end_controller(Signal::KILL);
    // Another controller would refuse a token that is not its own.
    let address = cluster.url.trim_start_matches("http://");
    let _successor = Cluster::launch("", &format!("--listen {address}"));
    assert!(cluster.limits().is_empty());
}
