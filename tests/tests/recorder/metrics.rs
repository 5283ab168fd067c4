//! Prometheus scrapes an agent, with no controller.

use rustix::process::Signal;
use tenantry_tests::*;

use crate::hogs::{start_hog, start_victim};

#[test]
fn an_agent_serves_usage_and_blame_by_itself() {
    let mut cluster = Cluster::without_agents();
    cluster.start_agent("", "--metrics-listen 127.0.0.1:0");
    cluster.end_controller(Signal::TERM);
    let log = cluster.agents[0].log();
    let url = log.split_whitespace().find(|word| word.ends_with("/metrics")).expect(&log);
    let scrape =
        |flags: &str| words("curl", &format!("-sS --noproxy * --fail-with-body {flags} {url}"));
    let _all = (start_victim(&cluster), start_hog(&cluster, "etl/nightly"));

    let blame = r#"tenantry_workflow_blame_seconds_total{culprit="etl",host="a1",resource="cpu",workflow="victim"}"#;
    let mut page = String::new();
    eventually("the hog is blamed", || {
        page = scrape("").ok();
        page.contains(blame) && number_after(&page, blame) > 0.3
    });
    let waited = number_after(
        &page,
        r#"tenantry_workflow_wait_seconds_total{host="a1",resource="cpu",workflow="victim"}"#,
    );
    assert!(number_after(&page, blame) <= waited + 1e-6 && !page.contains("nightly"), "{page}");
    assert!(
        page.contains(r#"tenantry_workflow_cpu_seconds_total{host="a1",workflow="etl"}"#),
        "{page}"
    );
    assert!(page.contains("tenantry_agent_connected{host=\"a1\"} 0"), "{page}");
    write(cluster.dir().join("page"), &page);
    sh("promtool check metrics < page").current_dir(cluster.dir()).ok();
    assert!(scrape("-H Host:example.org").outcome().stderr.contains("401"));
}
