//! What recording costs, and how long queries about a day and a month take.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use tenantry_api::v1::{Level, Recorded, Series, UsageReport};
use tenantry_model::Counter::*;
use tenantry_model::{Resource, Stat, Usage, Workflow};
use tenantry_recorder::{Recording, Store, tables};
use tenantry_tests::tenants::task_seconds;
use tenantry_tests::*;
use tenantry_usage::{LocalState, unix_ms};

use crate::agent::start_busy_cgroups;
use crate::report::Report;
use crate::samples::rounds;
use crate::size::scaled;

const WORKFLOWS: u64 = 1000;
/// Of the generated workflows, one in so many serves requests, with so many different times a second.
const SERVER_EVERY: u64 = 10;
const BUCKETS: u64 = 30;
/// So many are heavy enough to be the culprits of all others, on the CPU and on the disk.
const HOGS: u64 = 3;
const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 1440 * MINUTE_MS;
/// So much of the end of the generated month is in reports of a second, and in reports of a minute.
const IN_SECONDS_MS: u64 = 6 * MINUTE_MS;
const IN_MINUTES_MS: u64 = DAY_MS + 2 * HOUR_MS;
/// The agent's default.
const MAX_BYTES: u64 = 2 << 30;

/// A real agent with many busy cgroups.
pub fn cost(report: &mut Report) {
    let (network, cluster) = (Namespace::make(), Cluster::start());
    let tenants = start_busy_cgroups(&cluster, &network);
    let agent = cluster.agents[0].id();
    let threads = std::fs::read_dir(format!("/proc/{agent}/task")).expect("an agent").flatten();
    let threads: Vec<u32> = threads
        .filter(|thread| {
            std::fs::read_to_string(thread.path().join("comm"))
                .is_ok_and(|name| name.starts_with("recorder"))
        })
        .map(|thread| thread.file_name().to_string_lossy().parse().expect("a thread ID"))
        .collect();
    assert_eq!(threads.len(), 2);
    let recorder_seconds = || threads.iter().copied().map(task_seconds).sum::<f64>();
    let (before, began) = (recorder_seconds(), Instant::now());
    // At full size, that is long enough for several segments. Fewer cgroups take longer to fill one.
    std::thread::sleep(Duration::from_secs(240));
    let bytes = || bytes_a_day(cluster.dir(), "1s", 0);
    within(480.0, "a segment is written", || bytes().is_some());
    let percent = 100.0 * (recorder_seconds() - before) / began.elapsed().as_secs_f64();
    let what = format!("{} busy cgroups: the recorder's part of a core", tenants.len());
    report.at_most(&what, percent, 0.5, "%");
    println!("their seconds take {:.0} MiB a day", bytes().expect("a segment") / MIB);
}

/// A real agent and controller, on a generated month. It is as fine as a recorded one wherever the
/// queries read a fine tier, and is generated in longer reports elsewhere.
pub fn queries(report: &mut Report) {
    let mut cluster = Cluster::without_agents();
    let now = unix_ms(SystemTime::now());
    generate(&cluster.dir().join("recorder/series"), now);
    println!("a month of {} workflows", scaled(WORKFLOWS));
    let (seconds, minutes) = (now - IN_SECONDS_MS, now - IN_MINUTES_MS);
    for (tier, since) in [("1s", seconds), ("1m", minutes), ("10m", minutes), ("1h", 0)] {
        match bytes_a_day(cluster.dir(), tier, since) {
            Some(bytes) => println!("the tier {tier} takes {:.1} MiB a day", bytes / MIB),
            None => println!("the tier {tier} has no whole segment at its own resolution"),
        }
    }
    cluster.start_agent("", "");
    let routes = [
        "explain?workflow=team-10&",
        "resources?",
        "latency?",
        "timeline?",
        "timeline?workflow=team-10&",
        "series?host=a1&",
    ];
    for (period, days, most) in [("a day", 1, 1.0), ("a month", 30, 3.0)] {
        for route in routes {
            // Both ends are inside a minute.
            let to = now - now % MINUTE_MS - 1500;
            let [from, to] =
                [to - days * DAY_MS + 2 * MINUTE_MS + 3000, to].map(tenantry_api::time::format);
            let [seconds] = rounds(3, |_| {
                let began = Instant::now();
                let reply = cluster.curl("GET", &format!("/v1/{route}from={from}&to={to}")).json();
                let gaps = rows_in(&reply["period"], "missing");
                assert!(
                    gaps.iter().all(|gap| gap["from"].as_str() > Some(&*to)),
                    "{}",
                    reply["period"]
                );
                [began.elapsed().as_secs_f64()]
            });
            report.median_at_most(
                &format!("{period}: {}", &route[..route.len() - 1]),
                &seconds,
                most,
                "s",
            );
        }
    }
}

/// From the name of a tier's last segment, if that starts at `since_ms` or later.
fn bytes_a_day(data: &Path, tier: &str, since_ms: u64) -> Option<f64> {
    let segments = std::fs::read_dir(data.join("recorder/series/v1").join(tier)).ok()?;
    let last = segments.flatten().map(|segment| segment.file_name()).max()?;
    let numbers = Vec::from_iter(last.to_string_lossy().split('-').flat_map(str::parse::<f64>));
    let [_, _, start, end, bytes] = numbers[..] else { panic!("{last:?} is not a segment") };
    (start >= since_ms as f64).then(|| bytes / (end - start) * DAY_MS as f64)
}

fn generate(folder: &Path, now: u64) {
    let (store, mut random) =
        (Store::open(folder, &tables::OF_HOST, MAX_BYTES), fastrand::Rng::with_seed(1));
    let (mut local, mut recording) =
        (LocalState::new("a1".parse().expect("a host")), Recording::default());
    let (mut report, start) = (first_report(), now - now % HOUR_MS - 31 * DAY_MS);
    for number in 1.. {
        let at = start + report.elapsed_ms;
        let is_near = |days: u64, within: u64| at.abs_diff(now - days * DAY_MS) < within;
        report.recorded_ms = match at {
            _ if at >= now => break,
            _ if is_near(0, IN_SECONDS_MS) || is_near(1, IN_SECONDS_MS) => 1000,
            _ if at + IN_MINUTES_MS > now || is_near(30, 2 * HOUR_MS) => MINUTE_MS - at % MINUTE_MS,
            _ => HOUR_MS - at % HOUR_MS,
        };
        report.elapsed_ms += report.recorded_ms;
        advance(&mut report, &mut random);
        let second = recording.add(
            local.on_report(&report),
            start + report.elapsed_ms,
            &[],
            &[],
            |_, _, _, _| {},
        );
        store.append(second.span, &second.interval);
        if number % 10 == 0 {
            store.sync();
        }
    }
    store.sync();
    assert_eq!(store.problem(), None);
}

/// Each workflow uses the CPU, the network and a disk.
fn first_report() -> UsageReport {
    let name = |number: u64| format!("team-{number}");
    let series = |id: u64| Series {
        id,
        workflow: name(id / 2),
        device: (id % 2 == 1).then(|| "sda".into()),
        ..Series::default()
    };
    let level =
        |number| Level { workflow: name(number), cpu_pressure: Some(0.01), ..Level::default() };
    UsageReport {
        series: (0..2 * scaled(WORKFLOWS)).map(series).collect(),
        levels: (0..scaled(WORKFLOWS)).map(level).collect(),
        zero_usage: Usage::measuring(Resource::ALL).to_words(),
        ..UsageReport::default()
    }
}

fn advance(report: &mut UsageReport, random: &mut fastrand::Rng) {
    let seconds = report.recorded_ms / 1000;
    for series in &mut report.series {
        let on_cpu = [
            (CpuTime, 20_000_000),
            (CpuWait, 2_000_000),
            (NetSentBytes, 100_000),
            (NetSentPackets, 100),
        ];
        let on_disk = [
            (DiskReadBytes, 80_000),
            (DiskReads, 20),
            (DiskReadLatency, 900_000),
            (DiskService, 400_000),
        ];
        let mut usage = Usage::from_words(&series.usage);
        for (counter, most) in if series.device.is_some() { on_disk } else { on_cpu } {
            let is_heavy = series.id / 2 < HOGS && matches!(counter, CpuTime | DiskService);
            usage.add(
                counter,
                seconds * random.u64(most / 2..most) * if is_heavy { 300 } else { 1 },
            );
        }
        series.usage = usage.to_words();
    }
    for _ in 0..32 {
        let at = random.usize(..report.levels.len());
        report.levels[at].memory_bytes = Some(random.u64(1 << 28..1 << 29));
    }
    report.recorded.clear();
    for level in report.levels.iter().step_by(SERVER_EVERY as usize) {
        let (workflow, first) = (Workflow::sanitized(&level.workflow), random.u64(1..100));
        let bucket = |number: u64| {
            Recorded::new(&workflow, &Stat::Latency(100 * number), seconds * random.u64(1..20))
        };
        let numbers = if seconds == 1 { first..first + BUCKETS } else { 1..100 + BUCKETS };
        report.recorded.extend(numbers.map(bucket));
    }
}
