//! Past 200 hosts, the history is summed over hosts, and stored round-robin.

use futures_util::{StreamExt, stream};
use tenantry_api::v1::fleet_client::FleetClient;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::{Host, LimitsReport, Report};
use tenantry_rpc::Address;
use tenantry_tests::*;
use tokio::runtime::Runtime;
use tokio::time::{Duration, sleep};

use crate::hogs::{start_hog, start_victim};

const IDLE_AGENTS: usize = 450;

/// They stay connected for as long as the runtime lasts, and answer no query.
fn connect_idle_agents(cluster: &Cluster) -> Runtime {
    let (runtime, token) = (Runtime::new().expect("a runtime"), read(cluster.dir().join("token")));
    let address: Address = cluster.url.parse().expect("a URL");
    for number in 0..IDLE_AGENTS {
        let hello = Part::Hello(Host { name: format!("idle-{number}"), ..Host::default() });
        let later = stream::repeat(()).then(|()| sleep(Duration::from_secs(3)));
        let parts =
            stream::iter([hello]).chain(later.map(|()| Part::Limits(LimitsReport::default())));
        let connection =
            runtime.block_on(address.connect(Some(token.trim().into()))).expect("a controller");
        runtime.spawn(async {
            let reports = parts.map(|part| Report { part: Some(part), ..Report::default() });
            let commands = FleetClient::new(connection).follow(reports).await.expect("a reply");
            commands.into_inner().count().await
        });
    }
    eventually("all are connected", || {
        cluster.curl("GET", "/v1/summary").json()["host_count"] == IDLE_AGENTS + 1
    });
    runtime
}

#[test]
fn totals_stay_exact_a_policy_acts_and_detail_comes_from_the_agents_that_answer() {
    let mut cluster = Cluster::start();
    // This host has left before the cluster grows, so only the history has its row.
    let (elsewhere, url) = (Scope::make(), cluster.url.clone());
    cluster.start_remote_agent("", "gone", &elsewhere, &url);
    elsewhere.child("early").sh("tenantry-workload spin 1").ok();
    let early = figure(&cluster.final_row("early", "cpu_seconds"), "cpu_seconds");
    cluster.agents[1].end(rustix::process::Signal::TERM);
    let _agents = connect_idle_agents(&cluster);
    cluster.apply_policy("kind = 'bottleneck-fair'\n[workflow.victim]\nweight = 9", "");
    let all = (start_victim(&cluster), start_hog(&cluster, "etl"));
    eventually("the hog is throttled", || {
        cluster.limits().iter().any(|limit| limit["workflow"] == "etl")
    });
    drop(all);
    let used = cluster.scope.child("etl").cpu_seconds();
    let cpu_of = |rows: &[serde_json::Value]| {
        rows.iter().find(|it| it["name"] == "etl").map_or(0.0, |it| figure(it, "cpu_seconds"))
    };
    eventually("its totals are stored", || cpu_of(&cluster.rows("")) > 0.998 * used);
    assert_near("the total", cpu_of(&cluster.rows("")), used, 0.02);

    let reply = cluster.tenantry("usage --since 5m --host a1 --by host --json").json();
    assert_near("on its host", cpu_of(&rows_in(&reply, "workflows")), used, 0.005);
    assert_eq!(reply["workflows"][0]["host"], "a1");
    let rows = cluster.rows("--host gone --by host");
    assert_near("on the host that left", figure(named(&rows, "early"), "cpu_seconds"), early, 0.02);
    let reply = cluster.tenantry("resources --json").json();
    assert!(figure(&reply["period"], "missing_count") >= IDLE_AGENTS as f64, "{}", reply["period"]);
    assert_eq!(reply["resources"][0]["host"], "a1");
}
