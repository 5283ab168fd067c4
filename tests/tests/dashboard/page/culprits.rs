//! The page names the right cause of a wait, now and after the fact.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use tenantry_tests::*;

use super::checks::*;

/// The most seconds that a crash may lose.
const AT_RISK: f64 = 5.0;
/// A chart of a short period begins and ends at a multiple of these seconds.
const STEP: f64 = 2.0;

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock past 1970").as_secs_f64()
}

fn period(from: f64, to: f64) -> String {
    let [from, to] = [from, to].map(|time| tenantry_api::time::format((1e3 * time) as u64));
    format!("from={from}&to={to}")
}

fn on_one_cpu(cluster: &Cluster, workflow: &str, work: &str) -> Process {
    let script = format!("exec taskset -c 0 tenantry-workload {work}");
    cluster.scope.child(workflow).sh(script).start()
}

/// A period in which one hog ran, in seconds since 1970.
struct Episode {
    hog: &'static str,
    from: f64,
    to: f64,
}

impl Episode {
    /// Runs the hog until it is the main culprit of an incident.
    fn run(cluster: &Cluster, hog: &'static str) -> Self {
        let (_process, from) = (on_one_cpu(cluster, hog, "mix 6 10"), now());
        eventually("there is an incident", || {
            sleep(Duration::from_millis(200));
            let reply = cluster.curl("GET", "/v1/incidents?workflow=checkout").json();
            rows_in(&reply, "incidents").iter().any(|it| it["culprits"][0]["workflow"] == hog)
        });
        Self { hog, from, to: now() }
    }

    #[track_caller]
    fn assert_blamed(&self, page: &mut Browser) {
        page.await_text("#diagnosis", &["for cpu on a1", &format!("of it behind {}.", self.hog)]);
        page.await_text("#causes tbody tr", &[self.hog]);
        let colour = colour_of(page, "#timeline", self.hog);
        eventually("the hog is drawn", || painted(page, "#wait-chart", &colour) > 1000.0);
    }
}

/// Other tests would take part of the blame. With `a_busy_cluster` in its name, it runs alone.
#[test]
fn slow_after_a_busy_cluster_is_killed_each_of_two_hogs_is_blamed_for_its_own_period() {
    let mut cluster = Cluster::start();
    let victim = on_one_cpu(&cluster, "checkout", "spin 600 0.3");
    let episodes = ["backup", "reindex"].map(|hog| Episode::run(&cluster, hog));
    let [first, second] = &episodes;
    drop(victim);
    let mut page = Browser::open("about:blank");
    eventually("the last hog is old enough", || now() > second.to - 1.0 + AT_RISK);

    signal(cluster.agents[0].guardian(), Signal::KILL);
    cluster.agents[0].end(Signal::KILL);
    cluster.end_controller(Signal::KILL);
    cluster.restart_controller();
    cluster.start_agent("", "");
    let url = &cluster.url;

    // By URL.
    for (episode, innocent) in [(first, second.hog), (second, first.hog)] {
        let within = period(episode.from + 1.5, episode.to - 1.0);
        page.load(&format!("{url}/#{within}&workflow=checkout"));
        episode.assert_blamed(&mut page);
        assert!(!page.text("#causes").contains(innocent), "{}", page.text("#causes"));
    }

    // By dragging on the overview, and going on to the victim. Back undoes both.
    let [start, end] = [first.from, second.to].map(|time| time - time % STEP);
    let whole = period(start, end);
    page.load(&format!("{url}/#{whole}"));
    for episode in &episodes {
        page.await_text("#workflows", &[first.hog, second.hog]);
        await_loaded(&mut page);
        let dragged = [episode.from + 1.5, episode.to - STEP];
        let parts = dragged.map(|time| (time - start) / (end - start));
        page.drag("#wait-chart .area", parts);
        let zoomed = past_period(&mut page);
        assert!((0..2).all(|end| (zoomed[end] - dragged[end]).abs() < 1.0), "{zoomed:?}");
        await_loaded(&mut page);
        page.click("#timeline .legend a[href$='workflow=checkout']");
        episode.assert_blamed(&mut page);
        page.evaluate("history.go(-2)");
        eventually("it is back", || page.fragment() == whole);
    }

    // By an incident, from the page as it opens.
    for episode in &episodes {
        page.load(url);
        page.await_text("#incidents", &[first.hog, second.hog]);
        await_loaded(&mut page);
        page.click(&format!(
            "#incidents tr:has(.shares li:first-child [href$='={}']) [href*='=checkout&incident']",
            episode.hog
        ));
        page.await_text("#incident", &["checkout", episode.hog, "no limit was in force"]);
        page.await_text("#breadcrumbs", &["Host a1", "checkout"]);
        episode.assert_blamed(&mut page);
    }
    assert_fits(&mut page, "incident");

    // The command works as it is shown, with no environment.
    let command = page.text("#incident code");
    sh(command.strip_prefix("sudo ").unwrap()).env_remove("TENANTRY_DIR").ok();
    assert_eq!(cluster.limits()[0]["workflow"], second.hog);

    // The culprit's own page names its victim.
    page.click("#causes tbody a");
    page.await_text("h1", &[second.hog]);
    page.await_text("#victims", &["checkout a1 cpu"]);
    assert_well_behaved(&page, url);
}

#[test]
fn a_wait_at_its_own_limit_is_not_blamed_on_a_neighbour() {
    let cluster = Cluster::start();
    let spin = |name, cores| {
        let script = format!("exec taskset -c 1 tenantry-workload spin 600 {cores}");
        cluster.scope.child(name).sh(script).start()
    };
    let _work = [spin("etl/load", 1.0), spin("reports", 0.3)];
    eventually("etl is known", || cluster.rows("").iter().any(|row| row["name"] == "etl"));
    cluster.limit("etl", "--cpu 0.05");
    let from = tenantry_api::time::format((1e3 * now()) as u64);
    let mut page = Browser::open(&format!("{}/#from={from}&waits.filter=etl", cluster.url));
    page.await_text("#waits tbody .shares li:first-child", &["its own limit"]);

    await_loaded(&mut page);
    page.click("#waits tbody a");
    page.await_text("#diagnosis", &["held by its own limit", "No neighbour is to blame"]);
    page.await_text("#causes tbody tr", &["its own limit"]);
    page.await_text("#limits", &["etl", "of 0.05 cores"]);
    assert_fits(&mut page, "limited");

    // Once the period stands still, the words are those of `explain`.
    page.click("[name=live]");
    past_period(&mut page);
    let fragment = page.fragment();
    let times = fragment.split('&').take(2).map(|part| format!("--{part}"));
    let explain = format!("explain etl {}", times.collect::<Vec<_>>().join(" "));
    eventually("the page says what explain says", || {
        let lead = page.text("#diagnosis .lead");
        lead.contains("own cpu limit") && cluster.tenantry(&explain).ok().contains(&lead)
    });
    page.await_text("#limits", &["in this period", "0.05 cores at cpu, by operator"]);

    await_loaded(&mut page);
    page.click("#workflows button[value=memory]");
    page.await_text("#workflows thead", &["Refaulted", "Stalled", "OOM kills"]);
    page.click("#workflows a[href*='workflow=etl/load']");
    page.await_text("#breadcrumbs", &["Cluster", "Host a1", "etl", "load"]);
    page.await_text("#diagnosis", &["held by its own limit"]);
    assert_well_behaved(&page, &cluster.url);
}
