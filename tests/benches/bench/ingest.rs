//! What the controller spends on a fleet's reports, with a policy running. The agents are simulated
//! here, each on its own gRPC connection.

use std::time::Duration;

use tenantry_api::v1::fleet_client::FleetClient;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::{self, Host, Series, UsageReport};
use tenantry_model::Counter::*;
use tenantry_model::Usage;
use tenantry_rpc::Address;
use tenantry_tests::*;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::StreamExt;

use crate::report::Report;
use crate::samples::rounds;

const WORKFLOWS: u64 = 1000;
const WORKFLOWS_ON_A_HOST: u64 = 50;
/// A CPU, a network and a disk for each.
const ROWS_IN_A_REPORT: u64 = 3 * WORKFLOWS_ON_A_HOST;
/// The controller stores its history four times in this.
const SECONDS: u64 = 20;
/// From an agent's connection to its first report.
const LEAD: Duration = Duration::from_secs(2);
const CPU_NANOSECONDS: u64 = 80_000_000;

pub fn run(report: &mut Report) {
    let [few, many, without_policy] = rounds(3, |_| {
        [(100, true), (1000, true), (1000, false)]
            .map(|(agents, has_policy)| 1e3 * seconds_for_a_round(agents, has_policy))
    });
    report.median_at_most("a whole round of 100 agents", &few, 100.0, "ms");
    report.median_at_most("a whole round of 1,000", &many, 100.0, "ms");
    let rate = many.map(|milliseconds| (1000 * ROWS_IN_A_REPORT) as f64 / milliseconds / 1e3);
    report.median_at_least("million rows for a second of CPU", &rate, 10.0, "");
    let growth = many.with(&few, |many, few| many / few / 10.0);
    report.median_at_most("a row's cost at 1,000 agents, over 100", &growth, 1.25, "x");
    let policy = many.with(&without_policy, |with, without| with - without);
    report.median_at_most("  the policy's part of that", &policy, 100.0, "ms");
}

/// The controller's CPU for one report from each agent.
fn seconds_for_a_round(agents: u64, has_policy: bool) -> f64 {
    let cluster = Cluster::launch("taskset -c 0", "--listen 127.0.0.1:0 --history-size 4GiB");
    if has_policy {
        cluster.apply_policy("kind = 'bottleneck-fair'", "");
    }
    let (address, token) = (cluster.url.parse().expect("a URL"), read(cluster.dir().join("token")));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let seconds = runtime.expect("a runtime").block_on(async {
        let start = Instant::now() + LEAD;
        for host in 0..agents {
            let own_start = start + Duration::from_secs(1) * host as u32 / agents as u32;
            tokio::spawn(simulate_agent(
                Address::clone(&address),
                token.trim().into(),
                host,
                own_start,
            ));
        }
        sleep_until(start).await;
        let before = cpu_seconds_of(cluster.controller_id());
        sleep_until(start + Duration::from_secs(SECONDS + 1)).await;
        // It may have a backlog.
        let mut used = before;
        while cpu_seconds_of(cluster.controller_id()) > used + 0.05 {
            used = cpu_seconds_of(cluster.controller_id());
            sleep(Duration::from_millis(500)).await;
        }
        used - before
    });
    let charged: f64 = cluster.rows("").iter().map(|row| figure(row, "cpu_seconds")).sum();
    let sent = (agents * WORKFLOWS_ON_A_HOST * SECONDS * CPU_NANOSECONDS) as f64 / 1e9;
    assert!((charged / sent - 1.0).abs() < 1e-3, "{charged} of {sent} s have arrived");
    assert_eq!(cluster.decisions().is_empty(), !has_policy, "a policy must have work to do");
    seconds / SECONDS as f64
}

async fn simulate_agent(controller: Address, token: String, host: u64, start: Instant) {
    let hello = Part::Hello(Host { name: format!("host-{host}"), ..Host::default() });
    let usage = tokio_stream::iter(1..=SECONDS).then(move |second| async move {
        sleep_until(start + Duration::from_secs(second - 1)).await;
        Part::Usage(usage_report(host, second))
    });
    let parts = tokio_stream::once(hello).chain(usage).chain(tokio_stream::pending());
    let reports = parts.map(|part| v1::Report { part: Some(part) });
    // All at once, they would overflow the listener's queue, and these do not try again.
    sleep_until(start - LEAD).await;
    let connection = controller.connect(Some(token)).await.expect("a controller");
    let mut replies =
        FleetClient::new(connection).exchange(reports).await.expect("a reply").into_inner();
    while let Ok(Some(_)) = replies.message().await {}
}

/// On one host in twenty, a workflow saturates the disk.
fn usage_report(host: u64, second: u64) -> UsageReport {
    let series = |id: u64| {
        let (place, is_contended) = (id / 2, host.is_multiple_of(20));
        let service = if is_contended && place == 0 { 700_000_000 } else { 5_000_000 };
        let latency = service * if is_contended { 8 } else { 1 };
        let (device, counts) = match id % 2 {
            0 => (
                None,
                [
                    (CpuTime, CPU_NANOSECONDS),
                    (CpuWait, 1_000_000),
                    (NetSentBytes, 900_000),
                    (NetSentPackets, 700),
                ],
            ),
            _ => (
                Some("sda".into()),
                [
                    (DiskReadBytes, service / 4),
                    (DiskReads, service / 100_000),
                    (DiskReadLatency, latency),
                    (DiskService, service),
                ],
            ),
        };
        let usage =
            Usage::from_iter(counts.map(|(counter, count)| (counter, count * second))).to_words();
        let workflow = format!("team-{}", (host * 7 + place) % WORKFLOWS);
        Series { id, workflow, device, usage, cpus: vec![0xff], ..Series::default() }
    };
    UsageReport {
        epoch: host + 1,
        elapsed_ms: 1000 * second,
        recorded_ms: 1000,
        series: (0..2 * WORKFLOWS_ON_A_HOST).map(series).collect(),
        ..UsageReport::default()
    }
}
