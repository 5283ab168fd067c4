//! What the controller spends on a fleet's reports, with a policy running. The agents are simulated
//! here, each on its own gRPC connection.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use tenantry_api::v1::fleet_client::FleetClient;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::*;
use tenantry_model::Counter::*;
use tenantry_model::Usage;
use tenantry_rpc::Address;
use tenantry_tests::tenants::allow_many_connections;
use tenantry_tests::*;
use tenantry_usage::{Encoder, HostSample, LocalState, unix_ms};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::WatchStream;

use crate::report::Report;
use crate::samples::rounds;

const WORKFLOWS: u64 = 1000;
/// Each has a row for the CPU, for the network and for a disk.
const WORKFLOWS_ON_A_HOST: u64 = 50;
/// So many of them get new levels in each report, as an agent reads them.
const LEVELS_IN_A_REPORT: u64 = 32;
/// The agents connect during the first of these, and the last are measured. In those, each host of
/// the largest fleet is stored once.
const CONNECT_SECONDS: u64 = 10;
const WARM_UP_SECONDS: u64 = 15;
const MEASURED_SECONDS: u64 = 50;
const SECONDS: u64 = WARM_UP_SECONDS + MEASURED_SECONDS;
const CPU_NANOSECONDS: u64 = 80_000_000;

pub fn run(report: &mut Report) {
    allow_many_connections();
    let [few, memory_of_few, delay_of_few, many, memory, delay] = rounds(3, |_| {
        let ([a, b, c], [d, e, f]) = (measure(1000), measure(10_000));
        [a, b, c, d, e, f]
    });
    report.median_at_most("1,000 agents: part of a core", &few, 100.0, "%");
    println!(
        "  a limit is confirmed in {delay_of_few} ms, and the controller has {memory_of_few} MiB"
    );
    report.median_at_most("10,000 agents: part of a core", &many, 100.0, "%");
    let growth = many.with(&few, |many, few| many / few / 10.0);
    report.median_at_most("an agent's cost at 10,000, over 1,000", &growth, 1.25, "x");
    report.median_at_most("  until a limit on one host is confirmed", &delay, 1000.0, "ms");
    report.median_at_most("  the controller's resident memory", &memory, 2048.0, "MiB");
}

/// The controller's percent of a core, its MiB, and the milliseconds that setting a limit takes.
fn measure(agents: u64) -> [f64; 3] {
    let cluster = Cluster::launch("taskset -c 0", "--listen 127.0.0.1:0");
    cluster.apply_policy("kind = 'bottleneck-fair'", "");
    let (address, token) = (cluster.url.parse().expect("a URL"), read(cluster.dir().join("token")));
    let start = Instant::now();
    let figures = std::thread::scope(|threads| {
        threads.spawn(|| simulate_fleet(&address, token.trim(), agents, start));
        std::thread::sleep(Duration::from_secs(WARM_UP_SECONDS));
        let busy = rate_over(MEASURED_SECONDS as f64, || cpu_seconds_of(cluster.controller_id()));
        let began = Instant::now();
        cluster.limit("team-7", "--cpu 0.5 --host host-1");
        let delay = began.elapsed().as_secs_f64();
        [100.0 * busy, resident_bytes_of(cluster.controller_id()) / MIB, 1e3 * delay]
    });
    eventually("all have left", || {
        rows_in(&cluster.curl("GET", "/v1/hosts").json(), "hosts").is_empty()
    });
    let charged: f64 = cluster.rows("").iter().map(|row| figure(row, "cpu_seconds")).sum();
    let sent = (agents * WORKFLOWS_ON_A_HOST * SECONDS * CPU_NANOSECONDS) as f64 / 1e9;
    assert!((charged / sent - 1.0).abs() < 1e-6, "{charged} of {sent} s have arrived");
    assert!(
        cluster.decisions().iter().any(|it| it["action"] == "throttle"),
        "a policy must have work to do"
    );
    figures
}

fn simulate_fleet(controller: &Address, token: &str, agents: u64, start: Instant) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime").block_on(async {
        let own_start =
            |host| start + Duration::from_secs(CONNECT_SECONDS) * host as u32 / agents as u32;
        let agent = |host| simulate_agent(controller.clone(), token.into(), host, own_start(host));
        let tasks: Vec<_> = (0..agents).map(|host| tokio::spawn(agent(host))).collect();
        for task in tasks {
            task.await.expect("an agent that stays connected");
        }
    });
}

/// It confirms every grant. Its reports after the first differ only in their time, which spares the
/// other core.
async fn simulate_agent(controller: Address, token: String, host: u64, start: Instant) {
    sleep_until(start).await;
    let [first, later] = changes_of(host);
    let hello = Part::Hello(Host { name: format!("host-{host}"), ..Host::default() });
    let usage = stream::iter(2..=SECONDS).then(move |second| {
        let mut changes = later.clone();
        changes.report.iter_mut().for_each(|report| report.elapsed_ms = 1000 * second);
        async move {
            sleep_until(start + Duration::from_secs(second)).await;
            Part::Usage(changes)
        }
    });
    let (limits, changed) = watch::channel(LimitsReport::default());
    let parts = stream::select(usage, WatchStream::from_changes(changed).map(Part::Limits));
    let parts = stream::iter([hello, Part::Usage(first)]).chain(parts);
    let reports = parts.map(|part| tenantry_api::v1::Report {
        containers: None,
        part: Some(part),
        unix_ms: unix_ms(SystemTime::now()),
    });
    let connection = controller.connect(Some(token)).await.expect("a controller");
    let mut commands =
        FleetClient::new(connection).follow(reports).await.expect("a reply").into_inner();
    let obey = async {
        while let Some(command) = commands.message().await.expect("a command") {
            let Some(command::Part::Desired(desired)) = command.part else { continue };
            let confirm = |grant: &Grant| Enforcement {
                limit: grant.limit,
                present: true,
                demand: f64::INFINITY,
                ..Default::default()
            };
            let report = LimitsReport {
                limits: desired.grants.iter().map(confirm).collect(),
                protect: Vec::new(),
            };
            limits.send_if_modified(|sent| std::mem::replace(sent, report) != *sent);
        }
    };
    tokio::select! {
        () = obey => panic!("the controller has disconnected host-{host}"),
        () = sleep_until(start + Duration::from_secs(SECONDS + 3)) => {}
    }
}

/// The first report on a stream, and any later one.
fn changes_of(host: u64) -> [UsageChanges; 2] {
    let mut local = LocalState::new("a1".parse().expect("a host"));
    let state = local.on_report(&usage_report(host, 1));
    let sample = HostSample::new(state, &state.delta(), 0.0).sample;
    let (overload, mut encoder) =
        (sample.bottleneck().map_or(0.0, |it| it.overload()), Encoder::default());
    [1, 2].map(|second| UsageChanges { overload, ..encoder.encode(&usage_report(host, second)) })
}

/// On one host in twenty, a workflow saturates the disk.
fn usage_report(host: u64, second: u64) -> UsageReport {
    let name = |place: u64| format!("team-{}", (host * 7 + place) % WORKFLOWS);
    let series = |id: u64| {
        let (place, is_contended) = (id / 2, host.is_multiple_of(20));
        let service = if is_contended && place == 0 { 700_000_000 } else { 5_000_000 };
        let latency = service * if is_contended { 8 } else { 1 };
        let on_cpu = [
            (CpuTime, CPU_NANOSECONDS),
            (CpuWait, 1_000_000),
            (NetSentBytes, 900_000),
            (NetSentPackets, 700),
            (NetReceivedBytes, 90_000),
            (NetReceivedPackets, 600),
        ];
        let on_disk = [
            (DiskReadBytes, service / 4),
            (DiskReads, service / 100_000),
            (DiskReadLatency, latency),
            (DiskService, service),
        ];
        let (device, counts) =
            if id % 2 == 1 { (Some("sda".into()), &on_disk[..]) } else { (None, &on_cpu[..]) };
        let usage =
            Usage::from_iter(counts.iter().map(|(counter, count)| (*counter, count * second)));
        Series {
            id,
            workflow: name(place),
            device,
            usage: usage.to_words(),
            cpus: vec![0xff],
            ..Series::default()
        }
    };
    let level = |place: u64| Level {
        workflow: name(place),
        memory_bytes: Some((1 << 30) + u64::from(place < LEVELS_IN_A_REPORT) * 4096 * second),
        cpu_pressure: Some(0.01),
        anon_bytes: Some(1 << 29),
        cached_bytes: Some(1 << 29),
        reclaimable_bytes: Some(1 << 29),
        swap_bytes: Some(0),
        memory_pressure: Some(0.0),
        io_pressure: Some(0.02),
    };
    UsageReport {
        epoch: host + 1,
        elapsed_ms: 1000 * second,
        recorded_ms: 1000,
        series: (0..2 * WORKFLOWS_ON_A_HOST).map(series).collect(),
        levels: (0..WORKFLOWS_ON_A_HOST).map(level).collect(),
        zero_usage: Usage::measuring(tenantry_model::Resource::ALL).to_words(),
        ..UsageReport::default()
    }
}
