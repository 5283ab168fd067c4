//! The page beside a cluster that is empty, busy or crowded.

use tenantry_tests::*;

use super::checks::*;

#[test]
fn a_new_user_is_told_what_to_do_and_each_empty_panel_says_why() {
    let cluster = Cluster::without_agents();
    let mut page = Browser::open(&cluster.url);
    let dir = format!("tenantry --dir {}", cluster.dir().display());
    for (panel, phrase) in [
        ("#status", "not measured"),
        ("#facts", "No agent is connected"),
        ("#no-agents", &format!("sudo {dir} agent")),
        ("#help", &format!("sudo {dir} run -w NAME")),
        ("#incidents", "Time that is not measured has no incidents"),
        ("#timeline", "not measured"),
        ("#cpu-chart .headline", "not measured"),
        ("#workflows", "Not measured"),
        ("#resources", "Not measured"),
        ("#waits", "Not measured"),
        ("#hosts", "No agent has reported"),
        ("#targets", "No target is set"),
        ("#limits", "Nobody is limited"),
        ("#decisions", "No policy is running"),
        ("#store", "knows of no name node"),
        ("#jobs", "knows of no resource manager"),
    ] {
        page.await_text(panel, &[phrase]);
    }
    let lacking = format!(
        "[...document.querySelectorAll('code')].filter(it => !it.innerText.includes('{dir}')).length"
    );
    assert_eq!(page.evaluate(&lacking), 0);
    assert_fits(&mut page, "empty");

    page.click("#help [name=close]");
    page.load(&cluster.url);
    await_loaded(&mut page);
    assert_eq!(page.text("#help"), "");
    page.click("#help-link");
    page.await_text("#help", &["Slowdown How many times longer"]);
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
    jobs.sh(
        "for it in 1 2 3 4 5 6; do tenantry job run -w etl --name brief-$it --detach -- true; done",
    )
    .ok();
    jobs.job("run -w etl --name count -n 2 --detach -- sh -c 'sleep $((600 * TENANTRY_INDEX))'");

    let mut page = Browser::open(&format!("{url}/#2m"));
    page.await_text("#facts", &["1 host", "latency-slo"]);
    page.await_text("#workflows", &["web", "hog"]);
    page.await_text("#latency", &["web", "40"]);
    page.await_text("#targets", &["web", "40 ms", "5 ms"]);
    page.await_text("#targets", &["api", "unmeasured", "HTTP/2 and gRPC"]);
    page.await_text("#store", &["1 live node", "1 block"]);
    page.await_text("#hosts", &["reporting"]);
    page.await_text("#decisions", &["hog", "web's p99"]);
    let colour = colour_of(&mut page, "#usage", "hog");
    eventually("the hog is drawn", || painted(&mut page, "#cpu-chart", &colour) > 100.0);
    assert_fits(&mut page, "busy");

    page.evaluate(
        "location.hash += '&waits.filter=web&limits.filter=nightly&resources.filter=cpu&jobs.filter=count'",
    );
    page.await_text("#waits tbody", &["web", "most for cpu", "hog"]);
    page.await_text("#resources", &["cpu", "overloaded"]);
    page.await_text("#limits", &["etl", "of 0.25 cores", "the nightly load"]);
    page.await_text("#jobs", &["etl count", "1–1 of 1 matching, of 7"]);
    page.evaluate(
        "location.hash = '2m&jobs.sort=name&jobs.page=2&resources.filter=store.protected'",
    );
    page.await_text("#jobs", &["brief-6", "count", "6–7 of 7"]);
    page.await_text("#resources", &["store.protected the name node's thread for heartbeats"]);

    await_loaded(&mut page);
    page.click("#hosts tbody a");
    page.await_text("h1", &["Host "]);
    await_loaded(&mut page);
    page.click("#workflows [value=now]");
    page.await_text("#workflows", &["last second", "web", "hog", "cores"]);
    page.click("#breadcrumbs a");
    page.await_text("h1", &["Cluster"]);
    await_loaded(&mut page);
    page.click("#latency a[href$='workflow=web']");
    page.await_text("#latency-chart .headline", &["highest p99 40"]);
    assert_fits(&mut page, "workflow");
    assert_well_behaved(&page, &url);
}

/// Starts `hog`, and workflows from `tenant-1` on that make `count` in all.
fn crowd(cluster: &Cluster, count: usize) -> [Process; 2] {
    let hog = cluster.scope.child("hog").sh("exec tenantry-workload spin 600 0.3").start();
    (1..count).for_each(|number| drop(cluster.scope.child(&format!("tenant-{number}"))));
    // The signals wake each of them, so that all are active in every second.
    let tenants = r#"
        for it in "$0"/tenant-*; do echo $$ > "$it/cgroup.procs"; sleep 600 & all="$all $!"; done
        while sleep 0.3; do kill -STOP $all; kill -CONT $all; done"#;
    [hog, sh(tenants).arg(&cluster.scope.dir).start()]
}

#[test]
fn of_many_workflows_limits_and_waits_each_can_be_reached() {
    let cluster = Cluster::start();
    let _crowd = crowd(&cluster, 30);
    let contend = |number| {
        let script = "exec taskset -c 0 tenantry-workload spin 600 0.03";
        cluster.scope.child(&format!("tenant-{number}")).sh(script).start()
    };
    let _waiters: Vec<_> = (1..10).map(contend).collect();
    let limits = "for it in $(seq 25); do tenantry limit set idle-$it --cpu 1 & done; wait";
    sh(limits).env("TENANTRY_DIR", cluster.dir()).ok();
    eventually("all have run", || cluster.rows("").len() == 30);

    let mut page = Browser::open(&format!("{}/#2m", cluster.url));
    page.await_text("#usage .legend", &["hog", "22 others"]);
    page.await_text("#workflows tbody tr", &["hog"]);
    page.await_text("#workflows .range", &["1–8 of 30"]);
    page.await_text("#waits .range", &["1–5"]);

    await_loaded(&mut page);
    page.click("#workflows [name=workflow]");
    page.click("#workflows [aria-label='Last page']");
    page.await_text("#workflows", &["tenant-29", "25–30 of 30"]);
    page.fill("#workflows input", "ant-2");
    page.await_text("#workflows", &["tenant-2 ", "1–8 of 11 matching"]);
    // The summary has only twenty.
    page.click("#limits [name=workflow]");
    page.click("#limits [aria-label='Last page']");
    page.await_text("#limits", &["idle-25", "21–25 of 25"]);
    page.click("#waits [aria-label='Next page']");
    page.await_text("#waits .range", &["6–"]);

    let shared = format!("{}/#{}", cluster.url, page.fragment());
    page.load(&shared);
    page.await_text("#workflows", &["1–8 of 11 matching"]);
    page.await_text("#limits", &["21–25 of 25"]);
    assert_well_behaved(&page, &cluster.url);
}

#[test]
fn slow_a_thousand_workflows_make_neither_the_page_nor_its_replies_large() {
    let cluster = Cluster::start();
    let _crowd = crowd(&cluster, 1000);
    let mut page = Browser::open(&format!("{}/#2m", cluster.url));
    page.await_text("#facts", &["1,000 workflows"]);
    page.await_text("#usage .legend", &["hog", "992 others"]);
    page.await_text("#workflows .range", &["1–8 of 1,000"]);
    let colour = colour_of(&mut page, "#usage", "992 others");
    eventually("the rest is drawn", || painted(&mut page, "#cpu-chart", &colour) > 0.0);
    assert_fits(&mut page, "thousand");
    assert!(page.evaluate("document.querySelectorAll('*').length").as_u64().unwrap() < 1500);
    for (route, most) in [("/v1/summary", 30_000), ("/v1/series", 150_000)] {
        let bytes = cluster.curl("GET", route).ok().len();
        assert!(bytes < most, "{route} has {bytes} bytes");
    }
    assert_well_behaved(&page, &cluster.url);
}
