//! The page beside a cluster that is empty, busy, crowded or gone.

use rustix::process::Signal;
use tenantry_tests::*;

use super::checks::*;

#[test]
fn with_nothing_to_show_each_panel_says_so() {
    let cluster = Cluster::without_agents();
    let mut page = Browser::open(&cluster.url);
    for (panel, phrase) in [
        ("#pulse", "live"),
        ("#facts", "No agent is connected"),
        ("#usage", "No usage is recorded"),
        ("#usage", "n/a"),
        ("#workflows", "No host is reporting"),
        ("#slowdown", "No resource is in use"),
        ("#waits", "Nobody is waiting"),
        ("#slos", "No target is set"),
        ("#limits", "Nobody is limited"),
        ("#decisions", "No policy is running"),
        ("#store", "knows of no name node"),
        ("#jobs", "knows of no resource manager"),
    ] {
        page.await_text(panel, &[phrase]);
    }
    assert_fits(&mut page, "empty");

    page.evaluate("document.querySelector('a[href=\"#6h\"]').click()");
    page.await_text("[aria-current=true]", &["6h"]);
    assert!(page.requests.iter().any(|one| one.ends_with("/v1/series?since_seconds=21600")));
    assert_well_behaved(&page, &cluster.url);
}

#[test]
fn a_busy_cluster_fills_every_panel() {
    let jobs = Jobs::start("--nodes 1");
    let url = jobs.url("controller");
    assert!(read(jobs.dir().join("up.log")).contains(&format!("The dashboard is at {url}/")));
    let run = |workflow, work| {
        jobs.tenantry(&format!("run -w {workflow} -- taskset -c 0 tenantry-workload {work}"))
            .start()
    };
    let _work = [run("web", "spin 600 0.2"), run("hog", "mix 4 10")];
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let calls =
        format!("until tenantry-workload call-grpc {port} 2> /dev/null; do sleep 0.1; done");
    let _grpc = [run("api", &format!("serve-grpc {port}")), jobs.sh(calls).start()];
    let targets = "workflow.web.latency = '5ms'\nworkflow.api.latency = '1s'";
    write(jobs.folder().join("slo.toml"), format!("kind = 'latency-slo'\n{targets}"));
    jobs.sh("tenantry policy apply slo.toml
         tenantry limit set etl --cpu 0.25 --reason 'the nightly load'
         tenantry fs put slo.toml /slo.toml")
        .ok();
    let script = format!(
        "while sleep 0.2; do curl -sS --oauth2-bearer $(cat \"$TENANTRY_DIR/token\") \
         --json '{{\"workflow\": \"web\", \"seconds\": [0.04]}}' {url}/v1/latency; done"
    );
    let _latencies = jobs.sh(script).start();
    jobs.job("run -w etl --name count -n 2 --detach -- sh -c 'sleep $((600 * TENANTRY_INDEX))'");

    let mut page = Browser::open(&format!("{url}/#2m"));
    page.await_text("#waits", &["web cpu on", "behind hog"]);
    page.await_text("#slowdown", &["cpu", "overloaded"]);
    page.await_text("#facts", &["1 host", "latency-slo"]);
    page.await_text("#workflows", &["web", "hog"]);
    page.await_text("#slos", &["web", "40 ms", "5 ms"]);
    page.await_text("#slos", &["api", "unmeasured", "HTTP/2 and gRPC"]);
    page.await_text("#limits", &["etl", "of 0.25 cores", "the nightly load"]);
    page.await_text("#store", &["1 live node", "1 block"]);
    page.await_text("#jobs", &["etl count 50%"]);
    let mut decisions = Vec::new();
    eventually("the policy decides", || {
        decisions = rows_in(&jobs.tenantry("decisions --json").json(), "decisions");
        !decisions.is_empty()
    });
    page.await_text("#decisions", &["hog", decisions[0]["reason"].as_str().unwrap()]);
    eventually("the hog is drawn", || painted(&mut page, "hog") > 100.0);
    assert_fits(&mut page, "busy");
    assert_well_behaved(&page, &url);
}

#[test]
fn of_a_thousand_workflows_the_busiest_are_shown_and_the_rest_are_counted() {
    let cluster = Cluster::start();
    let mut page = Browser::open(&format!("{}/#2m", cluster.url));
    let _hog = cluster.scope.child("hog").sh("exec tenantry-workload spin 600 0.5").start();
    (1..1000).for_each(|number| drop(cluster.scope.child(&format!("tenant-{number}"))));
    // The signals wake each of them, so that all are active in every second.
    let tenants = r#"
        for it in "$0"/tenant-*; do echo $$ > "$it/cgroup.procs"; sleep 600 & all="$all $!"; done
        while sleep 0.3; do kill -STOP $all; kill -CONT $all; done"#;
    let _tenants = sh(tenants).arg(&cluster.scope.dir).start();

    page.await_text("#facts", &["1,000 workflows"]);
    page.await_text("#legend", &["hog", "992 others"]);
    page.await_text("#workflows .rows > :first-child", &["hog"]);
    eventually("each is either listed or counted", || {
        let text = page.text("#workflows");
        text.contains(&format!(" {} more", 999 - text.matches("tenant-").count()))
    });
    eventually("the rest is drawn", || painted(&mut page, "992 others") > 0.0);
    assert_fits(&mut page, "thousand");
    assert!(page.evaluate("document.querySelectorAll('*').length").as_u64().unwrap() < 1000);
    for (route, most) in [("/v1/summary", 30_000), ("/v1/series", 150_000)] {
        let bytes = cluster.curl("GET", route).ok().len();
        assert!(bytes < most, "{route} has {bytes} bytes");
    }
    assert_well_behaved(&page, &cluster.url);
}

#[test]
fn without_the_controller_the_last_figures_stay_and_are_marked_until_it_returns() {
    let mut cluster = Cluster::start();
    let _etl = cluster.scope.child("etl").sh("exec tenantry-workload spin 600 0.5").start();
    cluster.limit("etl", "--cpu 0.25");
    let mut page = Browser::open(&cluster.url);
    let stale = |page: &mut Browser| page.evaluate("document.querySelectorAll('.stale').length");
    page.await_text("#limits", &["of 0.25 cores"]);
    assert!(page.text("#outage").is_empty() && stale(&mut page) == 0);

    cluster.end_controller(Signal::KILL);
    page.await_text("#outage", &["The controller is not answering", "stale, from"]);
    assert!(page.text("#limits").contains("of 0.25 cores") && page.text("#pulse") == "stale");
    assert_eq!(stale(&mut page), 9);
    assert_fits(&mut page, "gone");

    cluster.restart_controller();
    cluster.tenantry("limit clear etl").ok();
    page.await_text("#limits", &["Nobody is limited"]);
    eventually("nothing is stale", || page.text("#outage").is_empty() && stale(&mut page) == 0);
    page.errors.retain(|one| !one.contains("net::ERR_"));
    assert_well_behaved(&page, &cluster.url);
}

#[test]
fn slow_a_controller_that_hangs_is_missed_too() {
    let cluster = Cluster::without_agents();
    let mut page = Browser::open(&cluster.url);
    page.await_text("#pulse", &["live"]);
    signal(cluster.controller_id(), Signal::STOP);
    within(12.0, "it is missed", || page.text("#outage").contains("not answering"));
    signal(cluster.controller_id(), Signal::CONT);
    page.await_text("#pulse", &["live"]);
}
