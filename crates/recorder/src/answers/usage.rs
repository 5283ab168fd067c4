//! Usage and levels.

use tenantry_api::v1::{Level, RecordedTime, SeriesReply, UsageEntry};
use tenantry_model::{Label, Levels, Usage};
use tenantry_usage::{RowKey, Rows, Series, Steps, View};

use super::{Coverage, present, renaming};
use crate::store::{Reader, Row};
use crate::tables::{BASIS_POINTS, LEVELS, USAGE, USAGE_COUNTERS};

/// By the view's rows, and by device.
pub fn entries(
    reader: &mut Reader,
    view: &View,
    coverage: &Coverage,
) -> anyhow::Result<Vec<UsageEntry>> {
    let totals = reader.grouped(&USAGE, &renaming(|name| view.row_of(name)))?;
    let time = &coverage.times(reader)[0];
    let entry = |row: Row| {
        let [workflow, device] = row.texts();
        let usage = usage_of(&row, time, 1.0).to_words();
        UsageEntry { workflow: workflow.into(), device: present(device), usage }
    };
    Ok(totals.rows().map(entry).collect())
}

/// The peak of each workflow that is in one of the view's rows.
pub fn levels(reader: &mut Reader, view: &View) -> anyhow::Result<Vec<Level>> {
    let totals =
        reader.grouped(&LEVELS, &renaming(|name| view.row_of(name).map(|_| name.clone())))?;
    let level = |row: Row| {
        let [all, cpu, memory, io, anon, cached, swap] =
            row.values().map(|value| Some(value).filter(|it| *it >= 0.0));
        let [cpu_pressure, memory_pressure, io_pressure] =
            [cpu, memory, io].map(|points| points.map(|points| points / BASIS_POINTS));
        let [memory_bytes, anon_bytes, cached_bytes, swap_bytes] =
            [all, anon, cached, swap].map(|kib| kib.map(|kib| (kib as u64) << 10));
        let levels = Levels {
            memory_bytes,
            anon_bytes,
            cached_bytes,
            reclaimable_bytes: None,
            swap_bytes,
            cpu_pressure,
            memory_pressure,
            io_pressure,
        };
        Some(Level::new(&row.texts::<1>()[0].parse().ok()?, &levels))
    };
    Ok(totals.rows().filter_map(level).collect())
}

/// The rates of a step are those of its recorded time. `shown` are the steps by the asker's clock.
pub fn series(
    reader: &mut Reader,
    view: View,
    host: &Label,
    shown: Steps,
    coverage: &Coverage,
) -> anyhow::Result<SeriesReply> {
    let totals = reader.grouped(&USAGE, &renaming(|name| view.row_of(name)))?;
    let times = coverage.times(reader);
    let mut by_step = vec![Rows::default(); times.len()];
    for row in totals.rows().filter(|row| times[row.step as usize].milliseconds > 0.0) {
        let (step, time) = (row.step as usize, &times[row.step as usize]);
        let key =
            RowKey { workflow: row.texts::<1>()[0].parse()?, host: host.clone(), device: None };
        let factor = shown.step(step).length() as f64 / time.milliseconds.max(1.0);
        by_step[step].add(&key, &usage_of(&row, time, factor));
    }
    let mut series = Series::new(view, shown);
    for (step, rows) in by_step.iter().enumerate() {
        series.add(shown.step(step), rows);
        series.note_measured(step, &Usage::from_words(&times[step].zero_usage));
    }
    Ok(series.finish())
}

fn usage_of(row: &Row, time: &RecordedTime, factor: f64) -> Usage {
    let mut usage = Usage::from_words(&time.zero_usage);
    for (value, (counter, unit)) in row.values.iter().zip(USAGE_COUNTERS).filter(|it| *it.0 > 0.0) {
        usage.add(counter, (value * unit as f64 * factor + 0.5) as u64);
    }
    usage
}
