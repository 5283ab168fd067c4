//! What lets an operator leave a policy running.

use rustix::process::Signal;
use tenantry_tests::*;

const FAIR: &str = "kind = 'bottleneck-fair'";

fn unfair() -> Contention {
    Contention::start(Bottleneck::Lock, &[("light", 1), ("hog", 16)])
}

fn hogs_part(contention: &Contention) -> f64 {
    let rates = contention.rates_over(1.0);
    rates[1] / (rates[0] + rates[1])
}

#[test]
fn in_shadow_it_gives_its_evidence_and_throttles_nothing() {
    let contention = unfair();
    contention.cluster.apply_policy(FAIR, "--shadow");
    eventually("it has decided", || !contention.cluster.decisions().is_empty());
    let words = contention.cluster.tenantry("decisions").ok();
    assert!(words.contains("would throttle") && words.contains("is due 50%"), "{words}");
    assert!(hogs_part(&contention) > 0.8 && contention.cluster.limits().is_empty());
}

#[test]
fn a_bad_file_names_its_line_and_leaves_the_old_policy_running() {
    let cluster = Cluster::start();
    cluster.apply_policy(FAIR, "");
    let (bad, file) = (
        "kind = 'latency-slo'\r\n\r\n[workflow.web]\r\nlatency = 25\r\n",
        cluster.dir().join("bad.toml"),
    );
    write(&file, bad);
    let by_cli = ["check", "apply"]
        .map(|verb| cluster.tenantry(&format!("policy {verb} {}", file.display())).outcome());
    let body = serde_json::json!({"text": bad}).to_string();
    let by_api = cluster.curl("POST", "/v1/policy").args(["--json", &body]).outcome();
    for said in by_cli.iter().chain([&by_api]) {
        assert!(
            said.code != Some(0)
                && (said.stderr.clone() + &said.stdout).contains("line 4: write a time"),
            "{said:?}"
        );
    }
    assert_eq!(cluster.tenantry("policy show --json").json()["policy"]["kind"], "bottleneck-fair");
}

#[test]
fn nothing_about_policies_can_be_changed_without_the_token() {
    let cluster = Cluster::without_agents();
    for (method, route) in
        [("POST", "policy"), ("DELETE", "policy"), ("POST", "throttles"), ("POST", "latency")]
    {
        let call = format!(
            "-s --noproxy * -o /dev/null -w %{{http_code}} -X {method} --json {{}} {}/v1/{route}",
            cluster.url
        );
        assert_eq!(words("curl", &call).ok(), "401", "{method} {route}");
    }
}

#[test]
fn its_throttles_lapse_without_the_controller_and_it_resumes_after_a_restart() {
    let mut contention = unfair();
    contention.cluster.apply_policy(FAIR, "");
    eventually("it is fair", || hogs_part(&contention) < 0.6);
    contention.cluster.end_controller(Signal::KILL);
    within(10.0, "the throttle has lapsed", || hogs_part(&contention) > 0.8);
    contention.cluster.restart_controller();
    eventually("it is fair again", || hogs_part(&contention) < 0.6);
    contention.cluster.tenantry("policy clear").ok();
    within(3.0, "the throttle is lifted", || hogs_part(&contention) > 0.8);
    assert!(contention.cluster.tenantry("limit audit").ok().contains("clear-policy"));
}

#[test]
fn an_operators_limit_stays_a_ceiling() {
    let contention = unfair();
    contention.cluster.limit("light", "--point test.request=10/s");
    let rates = contention.rates_under("kind = 'bottleneck-fair'\nworkflow.light.weight = 9", 3.0);
    assert!(rates[0] < 13.0 && rates[1] > 250.0, "{rates:?}");
}

#[test]
fn its_limit_in_a_daemon_allows_a_burst_of_20_ms() {
    let contention = unfair();
    contention.cluster.apply_policy(FAIR, "");
    eventually("the burst is that short", || {
        let mut limits = contention.cluster.limits();
        limits.retain(|limit| limit["mechanism"] == "meter");
        limits.first().is_some_and(|limit| {
            let (rate, burst) = (figure(limit, "rate"), figure(limit, "burst"));
            rate > 10.0 && burst <= 1.1 * (0.02 * rate).max(1.0)
        })
    });
}

#[test]
fn a_metered_daemons_tenants_can_be_throttled_and_its_own_cgroup_cannot() {
    let contention = unfair();
    let can_be_throttled = |name: &str| {
        let seen = contention.cluster.curl("GET", "/v1/observations").json();
        let resources = seen["hosts"][0]["resources"].as_array()?.iter();
        let mut users = resources.filter_map(|one| one["workflows"].as_array()).flatten();
        Some(users.find(|user| user["name"] == name)?["can_be_throttled"] == true)
    };
    contention.cluster.apply_policy("kind = 'external'", "");
    eventually("the hog can", || can_be_throttled("hog") == Some(true));
    eventually("the daemon cannot", || can_be_throttled("daemon") == Some(false));
}

#[test]
fn slow_the_example_program_acts_as_the_policy_until_it_stops() {
    let contention = unfair();
    contention.cluster.apply_policy("kind = 'external'", "");
    let program = sh("exec ../examples/external-policy.sh")
        .env("TENANTRY_DIR", contention.cluster.dir())
        .start();
    eventually("the hog has half", || hogs_part(&contention) < 0.6);
    assert_eq!(contention.cluster.decisions()[0]["reason"], "nobody may have over half");
    drop(program);
    within(10.0, "the throttle has lapsed", || hogs_part(&contention) > 0.8);
}
