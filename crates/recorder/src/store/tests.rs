use std::fs;
use std::time::{Duration, Instant};

use tenantry_usage::Steps;

use super::schema::Column::{Max, Sum, Text};
use super::schema::{Table, Tier, UNKNOWN};
use super::*;

const SECOND: u64 = 1000;
static COUNTS: Table = Table::new("counts", &[Text("workflow"), Sum("count"), Max("peak")]);
static SCHEMA: Schema = Schema {
    tables: &[&COUNTS],
    tiers: &[
        Tier {
            name: "1s",
            step_ms: SECOND,
            segment_ms: 30 * SECOND,
            retention_ms: 600 * SECOND,
            weight: 2,
        },
        Tier {
            name: "10s",
            step_ms: 10 * SECOND,
            segment_ms: 200 * SECOND,
            retention_ms: u64::MAX,
            weight: 1,
        },
        Tier {
            name: "100s",
            step_ms: 100 * SECOND,
            segment_ms: 900 * SECOND,
            retention_ms: u64::MAX,
            weight: 1,
        },
    ],
};

fn open(folder: &tempfile::TempDir) -> Store {
    Store::open(folder.path(), &SCHEMA, 1 << 30)
}

/// Second `n` counts `n`, for one of three workflows.
fn record(store: &Store, seconds: std::ops::Range<u64>) {
    for second in seconds {
        let mut interval = Interval::default();
        let name = interval.text(["a", "b", "c"][second as usize % 3]);
        interval.push(
            &COUNTS,
            &[name, second as i64, if second % 3 == 0 { UNKNOWN } else { second as i64 }],
        );
        store.append(Span { start: second * SECOND, end: (second + 1) * SECOND }, &interval);
        if second % 7 == 0 {
            store.sync();
        }
    }
}

fn reader(store: &Store, seconds: std::ops::Range<u64>, step: Option<u64>) -> Reader {
    let whole = Span { start: seconds.start * SECOND, end: seconds.end * SECOND };
    let steps = step.map_or(Steps::single(whole), |step| Steps { whole, step_ms: step * SECOND });
    store.reader(steps, Instant::now() + Duration::from_secs(60))
}

fn sum(reader: &mut Reader) -> u64 {
    reader.totals(&COUNTS).unwrap().rows().map(|row| row.values[0]).sum::<f64>().round() as u64
}

fn total(store: &Store, seconds: std::ops::Range<u64>) -> u64 {
    sum(&mut reader(store, seconds, None))
}

#[test]
fn any_period_has_its_exact_total_through_crashes_and_restarts() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut end = 0;
    while end < 550 {
        let (store, more) = (open(&folder), random.u64(1..60));
        record(&store, end..end + more);
        end += more;
        for _ in 0..20 {
            let start = random.u64(..end);
            let period = start..random.u64(start + 1..end + 200);
            assert_eq!(
                total(&store, period.clone()),
                (start..period.end.min(end)).sum::<u64>(),
                "{period:?}"
            );
        }
        if random.bool() { store.close() } else { store.sync() }
    }
}

#[test]
fn steps_have_their_own_sums_and_a_peak_that_was_not_measured_stays_unknown() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    record(&store, 0..300);
    for step in [2, 10, 100] {
        let totals = reader(&store, 100..300, Some(step)).totals(&COUNTS).unwrap();
        for row in totals.rows() {
            let (first, own) =
                (100 + u64::from(row.step) * step, row.texts::<1>()[0].as_bytes()[0] - b'a');
            let seconds = (first..first + step).filter(|second| second % 3 == u64::from(own));
            let peak = if own == 0 { -1.0 } else { seconds.clone().max().unwrap() as f64 };
            assert_eq!(row.values, [seconds.sum::<u64>() as f64, peak]);
        }
        assert_eq!(totals.rows().count() as u64, 200 / step * step.min(3));
    }
}

#[test]
fn seconds_that_have_expired_are_prorated_from_the_next_tier() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    record(&store, 0..1000);
    assert!(fs::read_dir(folder.path().join("v1/1s")).unwrap().count() < 25);
    assert_eq!(total(&store, 20..995), (20..995).sum::<u64>());
    let mut cut = reader(&store, 20..22, None);
    assert_eq!((sum(&mut cut), cut.prorated_ms), ((20..30).sum::<u64>() / 5, 10 * SECOND));
    assert_eq!(sum(&mut reader(&store, 0..1000, Some(2))), (0..1000).sum::<u64>());
}

#[test]
fn a_clock_that_jumps_either_way_loses_nothing() {
    const YEAR: u64 = 365 * 86_400;
    let folder = tempfile::tempdir().unwrap();
    let runs = [1000..1150, YEAR..YEAR + 100, 1120..1250];
    for run in runs.clone() {
        let store = open(&folder);
        record(&store, run);
        store.sync();
    }
    let store = open(&folder);
    assert_eq!(total(&store, 0..2 * YEAR), runs.into_iter().flatten().sum::<u64>());
    assert_eq!([1003..1004, 1130..1131].map(|period| total(&store, period)), [1003, 2 * 1130]);
}

#[test]
fn a_full_store_stays_under_its_size_and_keeps_the_coarse_tiers_longest() {
    const CAP: u64 = 400 << 10;
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), &SCHEMA, CAP);
    record(&store, 0..3000);
    store.sync();
    let used =
        std::process::Command::new("du").arg("-sb").arg(folder.path()).output().unwrap().stdout;
    let used: u64 = String::from_utf8(used).unwrap().split('\t').next().unwrap().parse().unwrap();
    assert!(used <= CAP && store.bytes() > CAP * 9 / 10, "{used}");
    assert_eq!([0..3000, 2990..2991].map(|period| total(&store, period)), [(0..3000).sum(), 2990]);
}

#[test]
fn a_finer_tier_answers_for_the_time_that_a_coarser_one_has_lost() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    record(&store, 0..2500);
    store.sync();
    fs::remove_dir_all(Segment::list(&folder.path().join("v1/100s")).remove(0).path).unwrap();
    assert_eq!(total(&open(&folder), 100..2000), (100..2000).sum::<u64>());
}

#[test]
fn records_that_are_too_large_for_a_head_to_hold_a_step_of_them_are_all_kept() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    for second in 0..9 {
        let mut interval = Interval::default();
        let name = interval.text(&"x".repeat(MAX_HEAD_BYTES / 6));
        interval.push(&COUNTS, &[name, 1, 1]);
        store.append(Span::ending_at((second + 1) * SECOND, SECOND), &interval);
        store.sync();
    }
    let mut reader = reader(&store, 0..9, Some(1));
    assert_eq!((sum(&mut reader), reader.prorated_ms), (9, 0));
}

#[test]
fn a_damaged_file_gives_the_right_total_or_is_listed_as_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    record(&store, 0..9);
    store.close();
    let segment = Segment::list(&folder.path().join("v1/1s")).remove(0);
    for file in ["counts.parquet", "manifest"].map(|name| segment.path.join(name)) {
        let bytes = fs::read(&file).unwrap();
        for damaged in tenantry_service::damage::variants(&bytes, 100).chain([Vec::new()]) {
            fs::write(&file, damaged).unwrap();
            let mut reader = reader(&store, 1..9, None);
            assert_eq!(sum(&mut reader), if reader.damaged.is_empty() { 36 } else { 0 });
        }
        fs::remove_file(&file).unwrap();
        let mut reader = reader(&store, 1..9, None);
        assert_eq!((sum(&mut reader), reader.damaged.len()), (0, 1));
        fs::write(&file, bytes).unwrap();
    }
}

#[test]
fn a_damaged_log_never_gives_a_wrong_second_and_can_be_written_again() {
    let folder = tempfile::tempdir().unwrap();
    record(&open(&folder), 1..8);
    let file = folder.path().join("v1/1s.wal");
    for damaged in tenantry_service::damage::variants(&fs::read(&file).unwrap(), 60) {
        fs::write(&file, damaged).unwrap();
        let store = open(&folder);
        record(&store, 8..9);
        store.sync();
        let store = open(&folder);
        for second in 1..8 {
            let mut reader = reader(&store, second..second + 1, None);
            assert!([0, second].contains(&sum(&mut reader)) || reader.prorated_ms > 0);
        }
        assert_eq!(total(&store, 8..9), 8);
    }
}

#[test]
fn what_cannot_be_written_is_answered_from_memory_and_written_later() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    fs::write(folder.path().join("v1"), "").unwrap();
    record(&store, 0..100);
    assert_eq!((total(&store, 5..95), store.problem().is_some()), ((5..95).sum(), true));
    fs::remove_file(folder.path().join("v1")).unwrap();
    store.sync();
    assert_eq!((total(&open(&folder), 5..95), store.problem()), ((5..95).sum(), None));
}

#[test]
fn a_query_gives_up_at_its_deadline() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    record(&store, 0..10);
    let why = store.reader(Steps::single(Span::ALL), Instant::now()).totals(&COUNTS).err().unwrap();
    assert!(why.to_string().contains("too long"), "{why}");
}
