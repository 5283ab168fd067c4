//! Choosing a period, and what the page asks for it.

use tenantry_tests::*;

use super::checks::*;

#[test]
fn a_period_is_chosen_typed_and_stepped_and_a_past_one_is_not_polled() {
    let cluster = Cluster::without_agents();
    let mut page = Browser::open(&format!("{}/#1h", cluster.url));
    page.await_text("[aria-current=true]", &["1h"]);
    page.click("a[href='#6h']");
    page.await_text("[name=times]", &["Last 6 h"]);
    eventually("it asks", || requests_for(&mut page, "series?since_seconds=21600") > 0);

    page.click("[name=times]");
    for (from, to, problem) in [
        ("teatime", "now", "“teatime” is not a time"),
        ("1h ago", "2h ago", "must begin before it ends"),
        ("1h ago", "2999-01-01", "ends in the future"),
        ("2025-03-01T12:00:00+02:00", "2025-03-01T10:01:00Z", ""),
    ] {
        page.fill("[name=from]", from);
        page.fill("[name=to]", to);
        page.press("Enter");
        page.await_text("#times", &[problem]);
    }
    let [from, to] = past_period(&mut page);
    assert_eq!(page.fragment(), "from=2025-03-01T10:00:00Z&to=2025-03-01T10:01:00Z");
    page.await_text("#status", &["past period"]);
    page.await_text("#missing", &["Nothing was measured in this period"]);

    await_loaded(&mut page);
    let asked = requests_for(&mut page, "series");
    await_refreshes(&mut page, 2);
    assert_eq!(requests_for(&mut page, "series"), asked);
    page.click("[name=refresh]");
    eventually("it asks once more", || requests_for(&mut page, "series") == asked + 1);

    for (button, period) in [
        ("earlier", [from - 60.0, from]),
        ("later", [from, to]),
        ("zoom-out", [from - 60.0, to + 60.0]),
    ] {
        page.click(&format!("[name={button}]"));
        eventually(button, || past_period(&mut page) == period);
        await_loaded(&mut page);
    }
    page.click("[name=live]");
    page.await_text("[name=times]", &["Last 3 min"]);
    page.evaluate("history.back()");
    assert_eq!(past_period(&mut page), [from - 60.0, to + 60.0]);

    page.evaluate("location.hash = 'from=2025-03-02&to=2025-03-01'");
    page.await_text("#bad-url", &["unreadable or reversed"]);
    assert_well_behaved(&page, &cluster.url);
}

#[test]
fn in_a_large_cluster_every_agent_is_asked_only_on_request_and_then_seldom() {
    const FAN_OUT: [&str; 3] = ["resources", "latency", "timeline"];
    let cluster = Cluster::without_agents();
    let mut page = Browser::open("about:blank");
    page.preload(
        "{ const real = fetch;
           window.fetch = async (url, options) => {
               const response = await real(url, options);
               if (url != 'v1/summary') return response;
               return Response.json({ ...await response.json(), host_count: 10000 });
           } }",
    );
    page.load(&cluster.url);
    page.await_text("#large-cluster", &["10,000 hosts"]);
    await_loaded(&mut page);
    assert_eq!(FAN_OUT.map(|route| requests_for(&mut page, route)), [0; 3]);
    assert!(!page.requests.iter().any(|one| one.contains("by=host")), "{:?}", page.requests);

    page.click("#large-cluster button");
    page.await_text("#timeline", &["not measured"]);
    await_refreshes(&mut page, 2);
    assert_eq!(FAN_OUT.map(|route| requests_for(&mut page, route)), [1; 3]);
    assert_well_behaved(&page, &cluster.url);
}
