//! The figures that `top` shows.

use tenantry_api::v1::ActivityRow;

use crate::flags::By;
use crate::output::{self, Heading, or_unknown};

#[derive(Clone, Copy)]
pub struct Column {
    /// Its name for `--sort`.
    pub key: &'static str,
    pub heading: &'static str,
    pub value: fn(&ActivityRow) -> Option<f64>,
    show: fn(f64) -> String,
}

impl Column {
    pub fn cell(&self, row: &ActivityRow) -> String {
        // With no operation there is no latency, although it is measured.
        if self.key == "latency" && row.disk_ops_per_second == Some(0) {
            return "-".into();
        }
        or_unknown((self.value)(row), self.show)
    }
}

const fn column(
    key: &'static str,
    heading: &'static str,
    value: fn(&ActivityRow) -> Option<f64>,
    show: fn(f64) -> String,
) -> Column {
    Column { key, heading, value, show }
}

fn real(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

fn cores(cores: f64) -> String {
    format!("{cores:.2}")
}

fn bytes(count: f64) -> String {
    output::bytes(count as u64)
}

fn worst_pressure(row: &ActivityRow) -> Option<f64> {
    [row.cpu_pressure_ratio, row.memory_pressure_ratio, row.io_pressure_ratio]
        .into_iter()
        .flatten()
        .reduce(f64::max)
}

pub const COLUMNS: [Column; 14] = [
    column("cpu", "CPU", |row| row.cpu_cores, cores),
    column("wait", "WAIT", |row| row.cpu_wait_cores, cores),
    column("read", "READ/s", |row| real(row.disk_read_bytes_per_second), bytes),
    column("write", "WRITE/s", |row| real(row.disk_write_bytes_per_second), bytes),
    column("iops", "IOPS", |row| real(row.disk_ops_per_second), |ops| ops.to_string()),
    column(
        "latency",
        "LATENCY",
        |row| row.disk_latency_seconds,
        |seconds| format!("{:.2} ms", seconds * 1e3),
    ),
    column("out", "OUT/s", |row| real(row.net_sent_bytes_per_second), bytes),
    column("in", "IN/s", |row| real(row.net_received_bytes_per_second), bytes),
    column("memory", "MEMORY", |row| real(row.memory_bytes), bytes),
    column("stall", "STALL", worst_pressure, |ratio| format!("{:.0}%", ratio * 100.0)),
    column("anon", "ANON", |row| real(row.memory_anon_bytes), bytes),
    column("cached", "CACHED", |row| real(row.memory_cached_bytes), bytes),
    column("swap", "SWAP", |row| real(row.memory_swap_bytes), bytes),
    column("refault", "REFAULT/s", |row| real(row.memory_refault_bytes_per_second), bytes),
];

/// The headings of the columns that say what a row is.
pub fn name_headings(by: Option<By>) -> &'static [&'static str] {
    match by {
        None => &["WORKFLOW"],
        Some(By::Host) => &["WORKFLOW", "HOST"],
        Some(By::Resource) => &["WORKFLOW", "HOST", "RESOURCE"],
    }
}

pub fn names(row: &ActivityRow) -> impl Iterator<Item = &String> {
    [&row.name].into_iter().chain(&row.host).chain(&row.resource)
}

pub fn table(rows: &[ActivityRow], by: Option<By>) -> String {
    let headings = name_headings(by)
        .iter()
        .copied()
        .map(Heading::Text)
        .chain(COLUMNS.map(|column| Heading::Number(column.heading)));
    let cells = |row| names(row).cloned().chain(COLUMNS.map(|column| column.cell(row))).collect();
    output::table(&headings.collect::<Vec<_>>(), rows.iter().map(cells))
}
