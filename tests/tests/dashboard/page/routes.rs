//! The routes that the page reads, without a browser.

use serde_json::{Value, json};
use tenantry_tests::*;

#[test]
fn a_series_adds_up_to_what_the_kernel_has_counted() {
    let cluster = Cluster::start();
    // The step in which the history begins is shorter than `step_seconds`, so the job comes later.
    cluster.scope.child("earlier").sh("tenantry-workload spin 0.05").ok();
    eventually("the history has begun", || {
        cluster.rows("").iter().any(|row| row["cpu_seconds"].as_f64() > Some(0.0))
    });
    std::thread::sleep(std::time::Duration::from_secs(2));
    let job = cluster.scope.child("etl/job-1");
    job.sh("tenantry-workload spin 0.3").ok();
    for (query, name) in [("", "etl"), ("&workflow=etl", "etl/job-1")] {
        let mut last = String::new();
        eventually(&format!("the series has all of {name}"), || {
            let reply = cluster.curl("GET", &format!("/v1/series?since_seconds=60{query}")).json();
            let rows = rows_in(&reply, "workflows");
            let Some(row) = rows.iter().find(|row| row["name"] == name) else { return false };
            let steps = row["steps"].as_array().into_iter().flatten();
            let cores: f64 = steps.filter_map(|step| step["cpu_cores"].as_f64()).sum();
            let seconds = cores * figure(&reply, "step_seconds");
            let seen = format!("{name}: {seconds:.4} s against {:.4}", job.cpu_seconds());
            if std::mem::replace(&mut last, seen) != last {
                println!("{last}, among {} rows", rows.len());
            }
            (seconds / job.cpu_seconds() - 1.0).abs() < 0.1
        });
    }
}

#[test]
fn the_routes_are_described_and_only_read() {
    let cluster = Cluster::without_agents();
    let paths = cluster.curl("GET", "/v1/openapi.json").json()["paths"].take();
    for route in ["/v1/series", "/v1/summary", "/v1/store", "/v1/jobs"] {
        assert!(paths[route]["get"].is_object(), "{route}");
        assert!(cluster.curl("POST", route).outcome().stderr.contains("405"), "{route}");
    }
    let get = |route| -> Value { cluster.curl("GET", route).json() };
    assert_eq!(get("/v1/store"), json!({"health": null, "problem": null}));
    assert_eq!(get("/v1/jobs"), json!({"scheduler": null, "problem": null}));
}

#[test]
fn mistaken_requests_are_refused() {
    let cluster = Cluster::without_agents();
    for (route, status) in [
        ("/v1/series?since_seconds=-1", "400"),
        ("/v1/series?since_seconds=soon", "400"),
        ("/v1/series?workflow=a%20b", "400"),
        ("/dashboard/package.json", "404"),
    ] {
        let outcome = cluster.curl("GET", route).outcome();
        assert!(outcome.stderr.contains(status), "{route}: {outcome:?}");
    }
    for route in ["/", "/v1/jobs"] {
        let mut curl = words("curl", "-s --noproxy * -o /dev/null -w %{http_code}");
        curl.args(["-H", "Host: example.test"]).arg(format!("{}{route}", cluster.url));
        assert_eq!(curl.ok(), "403", "{route}");
    }
}
