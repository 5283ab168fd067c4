use std::time::Duration;

use tenantry_api::v1::Wait;
use tenantry_model::Counter::{self, *};
use tenantry_model::{Latencies, Point, Stat, Usage};
use tenantry_usage::host_sample::examples::host_state;

use super::*;
use crate::tables::OF_HOST;
use crate::{EnforcedLimit, Recording};

/// A recorder that has only its memory.
struct Host {
    store: Store,
    recording: Recording,
    limits: Vec<EnforcedLimit>,
}

impl Host {
    fn new() -> Self {
        let store = Store::open("/nonexistent".as_ref(), &OF_HOST, 1 << 30);
        Self { store, recording: Recording::default(), limits: Vec::new() }
    }

    fn record(
        &mut self,
        seconds: std::ops::Range<u64>,
        times: &[(&str, Counter, u64)],
        stats: &[(&str, Stat, u64)],
    ) {
        let state = host_state(times, stats);
        for second in seconds {
            let second = self.recording.add(
                &state,
                1000 * second + 1000,
                &self.limits,
                &[],
                |_, _, _, _| {},
            );
            self.store.append(second.span, &second.interval);
        }
    }

    fn ask(&self, query: Query) -> Answer {
        let decisions = EventLog::open("/nonexistent".as_ref(), 1 << 20);
        let deadline = Instant::now() + Duration::from_secs(60);
        answer(&query, &"a1".parse().unwrap(), (&self.store, &decisions), deadline).unwrap()
    }

    fn explain(&self, workflow: &str, seconds: std::ops::Range<u64>) -> Vec<Wait> {
        let mut waits = self.ask(query(Kind::Explain, Some(workflow), seconds)).waits;
        waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        waits
    }
}

fn query(kind: Kind, workflow: Option<&str>, seconds: std::ops::Range<u64>) -> Query {
    let (from_ms, to_ms) = (1000 * seconds.start, 1000 * seconds.end);
    Query {
        kind: kind.into(),
        workflow: workflow.map(Into::into),
        from_ms,
        to_ms,
        ..Query::default()
    }
}

fn shares(wait: &Wait) -> Vec<String> {
    wait.behind.iter().map(|one| format!("{} {:.2}", one.workflow, one.share)).collect()
}

#[test]
fn a_sibling_is_named_by_itself_and_an_unrelated_workflow_by_its_top_level() {
    let times = [
        ("etl/a/1", CpuTime, 100),
        ("etl/a/1", CpuWait, 800),
        ("etl/a/1", CpuThrottled, 200),
        ("etl/b/1", CpuTime, 600),
        ("web/1", CpuTime, 200),
    ];
    let mut host = Host::new();
    host.record(98..99, &times, &[]);
    let [cpu, quota] = &host.explain("etl/a", 90..99)[..] else { panic!() };
    assert_eq!(shares(cpu), ["etl/b 0.75", "web 0.25"]);
    assert_eq!(cpu.remedy.as_ref().map(|one| (&*one.workflow, one.rate)), Some(("etl/b", 0.3)));
    assert_eq!((&*quota.resource, quota.seconds, quota.behind.len()), ("throttle", 0.2, 0));
    assert_eq!(shares(&host.explain("etl", 90..99)[0]), ["etl 0.75", "web 0.25"]);
}

#[test]
fn in_a_downsampled_hour_a_heavy_workflow_that_ran_at_another_time_is_not_blamed() {
    let mut host = Host::new();
    host.record(0..3500, &[("web", CpuTime, 100), ("heavy", CpuTime, 4000)], &[]);
    host.record(
        3500..3700,
        &[("web", CpuTime, 100), ("web", CpuWait, 500), ("cron", CpuTime, 900)],
        &[],
    );
    let cpu = &host.explain("web", 0..3600)[0];
    assert_eq!((cpu.seconds, shares(cpu)), (50.0, vec!["cron 1.00".into()]));
    assert_eq!(cpu.remedy.as_ref().unwrap().rate, 0.45);

    let timeline =
        host.ask(Query { step_ms: 600_000, ..query(Kind::Timeline, Some("web"), 0..4800) });
    let waits =
        timeline.step_waits.iter().map(|it| format!("{} {} {:.3}", it.step, it.name(), it.wait));
    assert_eq!(Vec::from_iter(waits), ["5 cron 0.083", "6 cron 0.500"]);
    assert_eq!(timeline.steps[7].milliseconds, 0.0);
}

#[test]
fn a_downsampled_minute_keeps_the_sixteen_largest_of_many_culprits() {
    let mut host = Host::new();
    for second in 0..61 {
        let hog = format!("hog-{second}");
        host.record(
            second..second + 1,
            &[("web", CpuTime, 100), ("web", CpuWait, 100 + second), (&hog, CpuTime, 900)],
            &[],
        );
    }
    let mut reader = host.store.reader(
        Steps::single(Span::ending_at(60_000, 60_000)),
        Instant::now() + Duration::from_secs(60),
    );
    assert_eq!(reader.totals(&crate::tables::BLAME).unwrap().rows().count(), 16);
    assert_eq!(host.explain("web", 0..60)[0].behind[0].workflow, "hog-59");
}

#[test]
fn slowdown_counts_everyone_when_only_one_workflow_is_shown() {
    let (mut host, lock) = (Host::new(), || "lock".parse().unwrap());
    let behind = |name| Stat::Behind(lock(), Workflow::sanitized(name));
    let stats = [
        ("web", Stat::Wait(lock()), 80_000),
        ("etl", Stat::Hold(lock()), 20_000),
        ("web", behind("etl/1"), 60_000),
        ("web", behind("web"), 20_000),
    ];
    host.record(0..1, &[], &stats);
    let row = host.ask(query(Kind::Resources, Some("web"), 0..9)).resources.remove(0);
    let [web] = &row.workflows[..] else { panic!("{row:?}") };
    assert!((row.slowdown.unwrap() - 5.0).abs() < 1e-9);
    assert!(web.behind[0].workflow == "etl" && (web.behind[0].share - 0.75).abs() < 1e-9);
}

#[test]
fn a_wait_at_a_limit_is_behind_nobody_and_the_limit_is_recorded() {
    let (mut host, lock, point) =
        (Host::new(), || "lock".parse().unwrap(), || "store.rpc".parse().unwrap());
    let limit = |point| EnforcedLimit {
        workflow: Workflow::sanitized("etl"),
        point,
        device: None,
        source: tenantry_model::Source::Operator,
        rate: 20.0,
        is_binding: true,
    };
    host.limits = vec![
        limit(tenantry_model::AnyPoint::Daemon(point())),
        EnforcedLimit { is_binding: false, ..limit(Point::NetIn.into()) },
    ];
    let stats = [
        ("etl/1", Stat::Wait(lock()), 400_000_000),
        ("etl/1", Stat::Hold(lock()), 30_000_000),
        ("etl/1", Stat::Passed(point()), 20),
        ("etl/1", Stat::Via(lock(), point()), 1),
        ("web", Stat::Load(lock()), 500_000_000),
    ];
    host.record(0..10, &[], &stats);
    let [at_limit, at_lock] = &host.explain("etl", 0..10)[..] else { panic!() };
    assert_eq!((at_limit.point(), at_limit.seconds, at_lock.seconds), ("store.rpc", 9.7, 0.0));
    let limits = host.ask(query(Kind::Timeline, Some("etl/1"), 0..10)).limits;
    assert_eq!(
        Vec::from_iter(limits.iter().map(|it| (it.rate, it.seconds, it.binding_seconds))),
        [(20.0, 10.0, 0.0), (20.0, 10.0, 10.0)]
    );
}

#[test]
fn a_pending_request_counts_once_and_only_at_the_end_of_a_period() {
    let mut host = Host::new();
    host.record(
        0..5,
        &[],
        &[("web/1", Stat::Latency(1000), 10), ("web/1", Stat::Pending(300_000), 2)],
    );
    host.record(5..10, &[], &[("web/2", Stat::Latency(2000), 10)]);
    let counts = |seconds| {
        let mut all = Latencies::default();
        host.ask(query(Kind::Latency, None, seconds))
            .histograms
            .iter()
            .for_each(|it| it.add_to(&mut all));
        (all.requests(), all.pending())
    };
    assert_eq!([0..5, 0..10].map(counts), [(50, 2), (100, 0)]);
}

#[test]
fn the_time_in_which_nothing_was_recorded_is_missing_by_the_askers_clock() {
    let mut host = Host::new();
    [1000..1100, 1130..1300]
        .into_iter()
        .for_each(|run| host.record(run, &[("web", CpuTime, 500)], &[]));
    let answer =
        host.ask(Query { clock_offset_ms: 1_000_000, ..query(Kind::Usage, None, 10..301) });
    assert_eq!(
        Vec::from_iter(answer.missing.iter().map(|it| (it.from_ms, it.to_ms))),
        [(100_000, 130_000)]
    );
    let usage = Usage::from_words(&answer.usage[0].usage);
    assert_eq!((usage.seconds(CpuTime), usage.get(DiskReads)), (Some(130.0), None));
}
