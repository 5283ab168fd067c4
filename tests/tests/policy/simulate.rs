//! The simulator, on the example scenario.

use tenantry_tests::*;

const FLEET: &str = "../examples/fleet.scenario.toml";

fn all_settle_soon(scenario: &str) {
    // `latency-slo` comes near a target only once it has seen that the latency is steady.
    let kinds = [("latency-slo", 20), ("bottleneck-fair", 10), ("dominant-resource-fair", 10)];
    for (kind, rounds) in kinds {
        let report = words(&binary(), &format!("simulate {scenario} --kind {kind} --json")).json();
        let run = &report["runs"][0];
        assert!(figure(&run["rounds"][0], "worst_error") > 0.2, "{kind} has nothing to do");
        assert!(
            run["settled_at"].as_u64().is_some_and(|round| round <= rounds),
            "{kind}: {}",
            run["settled_at"]
        );
    }
}

fn small_fleet(folder: &std::path::Path) -> String {
    let text = read(FLEET)
        .replace("\nhosts = 1000", "\nhosts = 20")
        .replace("workflows = 200", "workflows = 4");
    write(
        folder.join("small.toml"),
        text.replace("workflows = 100", "workflows = 2").replace("rounds = 111", "rounds = 40"),
    );
    folder.join("small.toml").display().to_string()
}

#[test]
fn a_small_fleet_settles_and_every_run_is_the_same() {
    let folder = scratch();
    let scenario = small_fleet(folder.path());
    all_settle_soon(&scenario);
    let plot = folder.path().join("plot.svg");
    let run = || {
        words(&binary(), &format!("simulate {scenario} --baseline --plot {}", plot.display())).ok()
    };
    assert_eq!(run(), run());
    assert!(read(&plot).contains("as printed") && read(&plot).matches("<polyline").count() > 14);
}

#[test]
fn two_hundred_hosts_follow_a_change_of_weights() {
    for run in experiments::run("fig10", experiments::Extent::Short).under_policy() {
        for figure in &run.figures {
            assert!(figure.is_met(), "{} is {}", figure.what, figure.value);
        }
    }
}

#[test]
fn slow_a_thousand_hosts_settle_and_stay_for_a_hundred_rounds() {
    all_settle_soon(FLEET);
}
