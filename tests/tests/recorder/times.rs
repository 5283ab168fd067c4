//! How times are given, and what a bad one is told.

use std::thread::sleep;
use std::time::Duration;

use tenantry_api::v1::RecentRequest;
use tenantry_api::v1::controller_client::ControllerClient;
use tenantry_tests::*;

use crate::clock::seconds_ago;

/// In 2025 its clocks skipped 02:00 to 03:00 on 9 March, and repeated 01:00 to 02:00 on 2 November.
const NEW_YORK: &str = "EST5EDT,M3.2.0,M11.1.0";

/// `from`, `to`, and what the error says.
const BAD_PERIODS: [[&str; 3]; 5] = [
    ["5m ago", "10m ago", "reversed"],
    ["2025-01-01T00:00:00Z", "2025-01-01T01:00:00+01:00", "empty"],
    ["1h ago", "2999-01-01", "is in the future"],
    ["teatime", "now", "`from`: cannot read \"teatime\""],
    ["10M ago", "now", "ambiguous"],
];

#[test]
fn a_bad_period_is_a_usage_error_of_every_command() {
    let cluster = Cluster::without_agents();
    let assert_refused = |command: &str, flags: &[&str], hint: &str| {
        let outcome = cluster.tenantry(command).args(flags).outcome();
        let is_refused = outcome.code == Some(2) && outcome.stdout.is_empty();
        assert!(is_refused && outcome.stderr.contains(hint), "{command} {flags:?}: {outcome:?}");
    };
    for command in ["usage", "explain web", "resources", "latency", "decisions", "incidents"] {
        for [from, to, hint] in BAD_PERIODS {
            assert_refused(command, &["--from", from, "--to", to], hint);
        }
        assert_refused(command, &["--from", "03:12", "--since", "5m"], "--since");
        cluster.tenantry(&format!("{command} --since 50years")).ok();
    }
    assert_refused("top --at 2999-01-01", &[], "is in the future");
    assert_refused("top --at teatime", &[], "`at`: cannot read");
}

#[test]
fn a_bad_period_is_a_bad_request_in_json() {
    let cluster = Cluster::without_agents();
    let routes = "usage explain resources latency decisions incidents series timeline";
    for route in routes.split(' ') {
        for [from, to, hint] in BAD_PERIODS {
            // The `+` of an offset is left as it is, so it arrives as a space.
            let query = format!("workflow=web&from={from}&to={to}").replace(' ', "%20");
            let outcome = cluster.curl("GET", &format!("/v1/{route}?{query}")).outcome();
            assert!(outcome.stderr.contains("400"), "{route}?{query}: {outcome:?}");
            let error = json_lines(&outcome.stdout)[0]["error"].take();
            assert!(error.as_str().is_some_and(|it| it.contains(hint)), "{route}: {error}");
        }
    }
}

#[tokio::test]
async fn a_bad_period_is_an_invalid_argument_in_grpc() {
    let cluster = Cluster::without_agents();
    let mut controller = ControllerClient::connect(cluster.url.clone()).await.unwrap();
    for [from, to, hint] in BAD_PERIODS {
        let (from, to) = (Some(from.into()), Some(to.into()));
        let request = RecentRequest { from, to, ..RecentRequest::default() };
        let status = controller.list_resources(request).await.unwrap_err();
        let is_refused = status.code() == tonic::Code::InvalidArgument;
        assert!(is_refused && status.message().contains(hint), "{status}");
    }
}

#[test]
fn local_times_are_in_the_zone_of_whoever_asks() {
    let cluster = Cluster::launch("env TZ=JST-9", "--listen 127.0.0.1:0");
    let ask = |flags: &str| {
        let mut command = cluster.tenantry(&format!("resources {flags}"));
        command.env("TZ", NEW_YORK);
        command
    };
    let long_day = "--from 2025-11-02 --to 2025-11-03";
    let period = ask(&format!("{long_day} --json")).json()["period"].take();
    assert_eq!(period["from"], "2025-11-02T04:00:00.000Z");
    assert_eq!(period["to"], "2025-11-03T05:00:00.000Z");
    let Outcome { stdout, stderr, .. } = ask(long_day).outcome();
    let covered = "period: 2025-11-02 00:00:00 -04:00 to 2025-11-03 00:00:00 -05:00\nmissing: ";
    assert!(stdout.is_empty() && stderr.starts_with(covered), "{stderr}");
    assert!(stderr.contains("is not known"), "{stderr}");

    for time in ["2025-11-02T01:30:00", "2025-03-09T02:30:00"] {
        let refused = ask(&format!("--to {time}")).outcome();
        assert_eq!(refused.code, Some(2), "{refused:?}");
        for choice in ["-04:00", "-05:00"].map(|offset| format!("{time}{offset}")) {
            assert!(refused.stderr.contains(&choice), "{refused:?}");
            ask(&format!("--to {choice}")).ok();
        }
    }

    let reply = cluster.curl("GET", "/v1/resources?from=2025-11-02&to=2025-11-03").json();
    assert_eq!(reply["period"]["from"], "2025-11-01T15:00:00.000Z");
}

#[test]
fn top_steps_through_time_with_the_limits_of_each_second() {
    let cluster = Cluster::start();
    let _load = cluster.scope.child("etl").sh("exec tenantry-workload spin 120 0.2").start();
    cluster.limit("etl", "--cpu 0.1");
    sleep(Duration::from_secs(4));
    let at = format!("{}Z", &seconds_ago(1.0)[.."2026-11-01T03:12:00".len()]);
    cluster.limit("etl", "--cpu 0.7");

    let title = |seconds: i32| {
        let mut date = words("date", "-d");
        date.arg(format!("{at} {seconds} seconds")).arg("+Tenantry at %F %T").ok().trim().to_owned()
    };
    let terminal = Terminal::open(&format!("top --dir '{}' --at {at}", cluster.dir().display()));
    terminal.await_texts(&[&title(0), "\netl ", "etl was limited to cpu 0.1 cores on a1"]);
    terminal.press(",");
    terminal.await_texts(&[&title(-1), "\netl "]);
    terminal.press("[ {");
    terminal.await_texts(&[&title(-3661), "missing: ", "nothing was recorded at this time"]);
    terminal.press("} ] .");
    terminal.await_texts(&[&title(0), "\netl "]);
    let live = ["Tenantry: the cluster", "\netl ", "etl is limited to cpu 0.7 cores"];
    for back_to_the_present in ["n", "}"] {
        terminal.press(back_to_the_present);
        terminal.await_texts(&live);
        terminal.press("[");
        terminal.await_texts(&["Tenantry at "]);
    }
}
