//! The page without an agent, or without the controller.

use rustix::process::Signal;
use tenantry_tests::*;

use super::checks::*;

#[test]
fn a_stopped_agent_is_not_calm_and_without_the_controller_all_is_stale_until_it_returns() {
    let mut cluster = Cluster::start();
    let _etl = cluster.scope.child("etl").sh("exec tenantry-workload spin 600 0.2").start();
    cluster.limit("etl", "--cpu 0.25");
    let mut page = Browser::open(&format!("{}/#3s", cluster.url));
    let count = |page: &mut Browser, selector: &str| {
        page.evaluate(&format!("document.querySelectorAll('{selector}').length"))
    };
    page.await_text("#limits", &["of 0.25 cores"]);
    page.await_text("#status", &["live"]);
    assert!(page.text("#outage").is_empty() && count(&mut page, ".stale") == 0);

    cluster.agents[0].end(Signal::TERM);
    page.await_text("#status", &["not measured"]);
    page.await_text("#hosts", &["a1 absent last seen"]);
    page.await_text("#missing", &["a1"]);
    for panel in ["#waits", "#resources", "#latency"] {
        page.await_text(panel, &["Not measured"]);
    }
    page.await_text("#wait-chart .unmeasured", &["not measured"]);
    assert_eq!(count(&mut page, ".good"), 0, "{}", page.text("body"));
    assert_fits(&mut page, "no-agent");

    cluster.end_controller(Signal::KILL);
    page.await_text("#outage", &["The controller is not answering", "stale, from"]);
    assert!(page.text("#limits").contains("of 0.25 cores") && page.text("#status") == "stale");
    assert_eq!(count(&mut page, "section:not(.stale)"), 0);

    cluster.restart_controller();
    cluster.tenantry("limit clear etl").ok();
    page.await_text("#limits", &["Nobody is limited"]);
    eventually("nothing is stale", || count(&mut page, "#outage, .stale") == 0);
    page.errors.retain(|one| !one.contains("net::ERR_"));
    assert_well_behaved(&page, &cluster.url);
}

#[test]
fn a_reply_that_cannot_be_shown_leaves_no_figures_behind() {
    let cluster = Cluster::without_agents();
    let mut page = Browser::open(&cluster.url);
    await_loaded(&mut page);
    page.evaluate("window.fetch = async () => Response.json({})");
    page.click("[name=refresh]");
    page.await_text("#outage", &["cannot show the controller's reply"]);
    assert_eq!(page.text("main"), "");
}

#[test]
fn slow_a_controller_that_hangs_is_missed_too() {
    let cluster = Cluster::start();
    let mut page = Browser::open(&cluster.url);
    page.await_text("#status", &["live"]);
    signal(cluster.controller_id(), Signal::STOP);
    within(12.0, "it is missed", || page.text("#outage").contains("not answering"));
    signal(cluster.controller_id(), Signal::CONT);
    page.await_text("#status", &["live"]);
}
