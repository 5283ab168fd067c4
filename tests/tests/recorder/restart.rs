//! What is known about the past after every daemon has been killed.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

use crate::clock::{now, seconds_ago};
use crate::hogs::{start_hog, start_victim};

/// The most that a crash may lose.
const AT_RISK: Duration = Duration::from_secs(5);
/// Before each hog, so that the victim has a usual wait.
const CALM: Duration = Duration::from_secs(4);

/// A period in which one hog ran.
struct Episode {
    hog: &'static str,
    from: String,
    to: String,
}

fn incidents(cluster: &Cluster, flags: &str) -> Vec<Value> {
    rows_in(&cluster.tenantry(&format!("incidents -w victim --json {flags}")).json(), "incidents")
}

impl Episode {
    /// Runs the hog until it has caused an incident.
    fn run(cluster: &Cluster, hog: &'static str) -> Self {
        sleep(CALM);
        let (_processes, from) = (start_hog(cluster, hog), now());
        eventually("an incident opens", || {
            sleep(Duration::from_millis(200));
            incidents(cluster, "").iter().any(|it| it["culprits"][0]["workflow"] == hog)
        });
        let to = seconds_ago(1.0);
        Self { hog, from, to }
    }

    fn assert_blamed(&self, cluster: &Cluster, innocent: &str) {
        let Self { hog, from, to } = self;
        let period = format!("--from {from} --to {to}");
        let explained = cluster.tenantry(&format!("explain victim {period}")).ok();
        assert!(explained.contains(&format!("of it behind {hog}.")), "{explained}");
        assert!(explained.starts_with("From ") && !explained.contains(innocent), "{explained}");

        let reply = cluster.tenantry(&format!("resources {period} --host a1 --json")).json();
        let users = rows_in(named(&rows_in(&reply, "resources"), "cpu"), "workflows");
        assert_eq!(named(&users, "victim")["behind"][0]["workflow"], *hog, "{reply}");

        let [incident] = &incidents(cluster, &period)[..] else { panic!("not one in {period}") };
        assert_eq!([&incident["culprits"][0]["workflow"], &incident["resource"]], [hog, "cpu"]);

        let top = cluster.tenantry(&format!("top --at {to}")).ok();
        assert!(top.lines().nth(1).is_some_and(|busiest| busiest.starts_with(hog)), "{top}");
    }
}

#[test]
fn slow_each_of_two_hogs_is_blamed_for_its_own_period_after_a_crash() {
    let mut cluster = Cluster::start();
    let victim = start_victim(&cluster);
    let [first, second] = ["backup", "reindex"].map(|hog| Episode::run(&cluster, hog));
    drop(victim);
    within(10.0, "the last hog is old enough", || seconds_ago(AT_RISK.as_secs_f64()) > second.to);

    signal(cluster.agents[0].guardian(), Signal::KILL);
    cluster.agents[0].end(Signal::KILL);
    cluster.end_controller(Signal::KILL);
    sleep(Duration::from_secs(1));
    let down = now();
    sleep(Duration::from_secs(2));
    cluster.restart_controller();
    cluster.start_agent("", "");

    first.assert_blamed(&cluster, second.hog);
    second.assert_blamed(&cluster, first.hog);

    let across = format!("explain victim --from {}", first.from);
    let period = cluster.tenantry(&format!("{across} --json")).json()["period"].take();
    let has_downtime =
        |gap: &Value| gap["from"].as_str() <= Some(&down) && gap["to"].as_str() > Some(&down);
    assert!(rows_in(&period, "missing").iter().any(has_downtime), "{down} in {period}");
    let messages = cluster.tenantry(&across).outcome().stderr;
    assert!(messages.contains("missing: a1, "), "{messages}");
    let during =
        cluster.tenantry(&format!("explain victim --to {down} --since 500ms --json")).json();
    assert_eq!(during["diagnosis"]["cause"], "unmeasured", "{during}");

    // The commands below the table work as they are printed. The latest incident is first.
    let listed = cluster.tenantry("incidents -w victim").ok();
    let command = |start| listed.lines().find_map(|line| line.strip_prefix(start)).expect(&listed);
    let explained = cluster.tenantry(command("    tenantry ")).ok();
    assert!(explained.contains("of it behind reindex."), "{listed}\n{explained}");
    cluster.tenantry(command("    sudo tenantry ")).ok();
    assert_eq!(cluster.limits()[0]["workflow"], "reindex");
}
