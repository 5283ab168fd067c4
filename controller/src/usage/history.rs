//! Usage on disk: one entry per span of time, downsampled with age and kept under a size.
//!
//! Every unit of usage is in exactly one entry. A value is protobuf, followed by a checksum.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use jiff::tz::TimeZone;
use prost::Message;
use redb::{ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction};
use tenantry_model::{Label, Usage};
use tenantry_service::integrity::{Damaged, verified, with_checksum};
use tenantry_service::set_aside;
use tenantry_service::store::Store;
use tenantry_usage::{Interner, RowKey, Rows, Span, UnixMs};

use super::batch::Batch;
use super::cursor::{Cursor, Cursors, Epoch};
use super::retention::Retention;
use crate::stored::{StoredCursor, StoredRow, StoredRows, StoredSeries};

const FORMAT: u64 = 2;
/// By end and start.
const SPANS: TableDefinition<(UnixMs, UnixMs), &[u8]> = TableDefinition::new("spans");
const CURSORS: TableDefinition<Epoch, &[u8]> = TableDefinition::new("cursors");

/// The database rounds a value up to a power of two, copies what it changes, and doubles its file
/// when it grows.
const FILE_BYTES_PER_BYTE: u64 = 8;

/// The entries, within a transaction.
pub struct Spans<'a>(Table<'a, (UnixMs, UnixMs), &'static [u8]>);

pub struct History {
    path: PathBuf,
    file: Store,
    retention: Retention,
    is_replaced: bool,
}

impl History {
    /// A corrupt file is set aside, here or whenever corruption shows, and a new history begins.
    pub fn open(path: &Path, max_file_bytes: u64) -> anyhow::Result<Self> {
        let file = Store::open(path, FORMAT, migrate).or_else(|why| recreate(path, why))?;
        let retention = Retention::new(max_file_bytes / FILE_BYTES_PER_BYTE, TimeZone::system());
        Ok(Self { path: path.into(), file, retention, is_replaced: false })
    }

    /// Whether a new history has begun since the last call.
    pub fn take_replaced(&mut self) -> bool {
        std::mem::take(&mut self.is_replaced)
    }

    pub fn cursors(&mut self) -> anyhow::Result<Cursors> {
        let read = self.file.with(|database| {
            let mut cursors = Cursors::default();
            for entry in database.begin_read()?.open_table(CURSORS)?.iter()? {
                let (epoch, stored) = entry?;
                let bytes = checked(&epoch.value().to_le_bytes(), stored.value())?;
                cursors.of_epoch.insert(epoch.value(), Arc::new(decode_cursor(bytes)?));
            }
            Ok(cursors)
        });
        self.recover(read).or_else(|why| self.is_replaced.then(Cursors::default).ok_or(why))
    }

    pub fn store(&mut self, batch: &Batch) -> anyhow::Result<()> {
        let written = self.file.write(|transaction| {
            let mut spans = Spans(transaction.open_table(SPANS)?);
            for (span, rows) in &batch.spans {
                spans.add(*span, rows)?;
            }
            let mut cursors = transaction.open_table(CURSORS)?;
            for (epoch, cursor) in &batch.cursors {
                match cursor {
                    Some(cursor) => {
                        let stored = with_checksum(&epoch.to_le_bytes(), encode_cursor(cursor));
                        cursors.insert(epoch, &*stored)?
                    }
                    None => cursors.remove(epoch)?,
                };
            }
            Ok(())
        });
        self.recover(written)
    }

    /// Shows the `visitor` each span that meets `period`.
    pub fn visit(
        &mut self,
        period: Span,
        mut visitor: impl FnMut(Span, &Rows),
    ) -> anyhow::Result<()> {
        let read = self.file.with(|database| {
            for entry in database.begin_read()?.open_table(SPANS)?.range((period.start + 1, 0)..)? {
                let (key, stored) = entry?;
                let span = span_of(key.value());
                if span.start < period.end {
                    let bytes = checked(&key_of(span), stored.value())?;
                    visitor(span, &decode_rows(bytes, Rows::default())?);
                }
            }
            Ok(())
        });
        self.recover(read)
    }

    /// When the oldest span begins, if there is one.
    pub fn start(&mut self) -> anyhow::Result<Option<UnixMs>> {
        let read = self.file.with(|database| {
            Ok(database
                .begin_read()?
                .open_table(SPANS)?
                .first()?
                .map(|(key, _)| span_of(key.value()).start))
        });
        self.recover(read)
    }

    /// See [`Retention::apply`].
    pub fn compact(&mut self, now: UnixMs) -> anyhow::Result<bool> {
        let written =
            self.file.write(|it| self.retention.apply(&mut Spans(it.open_table(SPANS)?), now));
        self.recover(written)
    }

    /// Passes an outcome on. If it shows corruption, the next call has a new file.
    fn recover<T>(&mut self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        match outcome {
            Err(why) if is_corruption(&why) => {
                (self.file, self.is_replaced) = (recreate(&self.path, why)?, true);
                Err(anyhow!("it was damaged, and has been set aside"))
            }
            outcome => outcome,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an entry fails its checksum")]
struct BadChecksum;

fn is_corruption(why: &anyhow::Error) -> bool {
    why.is::<Damaged>() || why.is::<BadChecksum>()
}

fn recreate(path: &Path, why: anyhow::Error) -> anyhow::Result<Store> {
    if !is_corruption(&why) {
        return Err(why);
    }
    let aside = set_aside(path, "damaged")?;
    tracing::error!("{why:#}. The history is now {}, and a new one begins", aside.display());
    Store::open(path, FORMAT, migrate)
}

/// Makes the tables, and gives each value of format 1 its checksum.
fn migrate(transaction: &WriteTransaction, _: Option<u64>) -> anyhow::Result<()> {
    let spans = Spans(transaction.open_table(SPANS)?);
    let (sizes, Spans(mut spans)) = (spans.sizes()?, spans);
    for span in sizes.into_keys() {
        let bytes = spans.get((span.end, span.start))?.map(|bytes| bytes.value().to_vec());
        let stored = with_checksum(&key_of(span), bytes.unwrap_or_default());
        spans.insert((span.end, span.start), &*stored)?;
    }
    let mut cursors = transaction.open_table(CURSORS)?;
    let all =
        cursors.iter()?.map(|entry| entry.map(|(key, it)| (key.value(), it.value().to_vec())));
    for (epoch, bytes) in all.collect::<Result<Vec<_>, _>>()? {
        cursors.insert(epoch, &*with_checksum(&epoch.to_le_bytes(), bytes))?;
    }
    Ok(())
}

/// The database checks its own pages only when it is opened, and downsampling rewrites them.
fn checked<'a>(key: &[u8], stored: &'a [u8]) -> Result<&'a [u8], BadChecksum> {
    verified(key, stored).ok_or(BadChecksum)
}

fn key_of(span: Span) -> Vec<u8> {
    [span.end, span.start].map(u64::to_le_bytes).concat()
}

fn span_of((end, start): (UnixMs, UnixMs)) -> Span {
    Span { end, start }
}

impl Spans<'_> {
    /// Of each entry, in bytes.
    pub fn sizes(&self) -> anyhow::Result<BTreeMap<Span, u64>> {
        let entries = self.0.iter()?;
        let sizes = entries
            .map(|it| it.map(|(key, bytes)| (span_of(key.value()), bytes.value().len() as u64)));
        Ok(sizes.collect::<Result<_, _>>()?)
    }

    /// Returns the entry's new size. Messages that follow one another read as one, and equal rows
    /// then add up.
    pub fn add(&mut self, span: Span, rows: &Rows) -> anyhow::Result<u64> {
        let key = (span.end, span.start);
        let mut bytes = match self.0.get(key)? {
            Some(stored) => checked(&key_of(span), stored.value())?.to_vec(),
            None => Vec::new(),
        };
        encode_rows(rows, &mut bytes);
        let stored = with_checksum(&key_of(span), bytes);
        self.0.insert(key, &*stored)?;
        Ok(stored.len() as u64)
    }

    /// Removes an entry, and adds it to `rows`.
    pub fn take(&mut self, span: Span, rows: Rows) -> anyhow::Result<Rows> {
        match self.0.remove((span.end, span.start))? {
            Some(stored) => decode_rows(checked(&key_of(span), stored.value())?, rows),
            None => Ok(rows),
        }
    }
}

/// One row at a time, so that its buffers serve for all.
fn encode_rows(rows: &Rows, bytes: &mut Vec<u8>) {
    let mut one = StoredRows { rows: vec![StoredRow::default()] };
    for (key, usage) in rows.iter() {
        let StoredRow { workflow, host, device, usage: words } = &mut one.rows[0];
        key.workflow.as_str().clone_into(workflow);
        key.host.as_str().clone_into(host);
        *device = key.device.as_ref().map(|device| device.as_str().into());
        *words = usage.to_words();
        one.encode(bytes).expect("a vector grows");
    }
}

/// Adds them to `rows`.
fn decode_rows(bytes: &[u8], mut rows: Rows) -> anyhow::Result<Rows> {
    let (mut workflows, mut labels) = (Interner::default(), Interner::default());
    let all_hosts = Label::all_hosts();
    for row in StoredRows::decode(bytes)?.rows {
        let device = row.device.map(|device| labels.parse(&device)).transpose()?;
        let workflow = workflows.parse(&row.workflow)?;
        let host = if row.host == all_hosts.as_str() {
            all_hosts.clone()
        } else {
            labels.parse(&row.host)?
        };
        rows.add(&RowKey { workflow, host, device }, &Usage::from_words(&row.usage));
    }
    Ok(rows)
}

fn encode_cursor(cursor: &Cursor) -> Vec<u8> {
    let Cursor { host, reported_at, elapsed_ms, series } = cursor;
    let series = series.iter().map(|(id, usage)| StoredSeries { id: *id, usage: usage.to_words() });
    StoredCursor {
        host: host.to_string(),
        reported_at: *reported_at,
        elapsed_ms: *elapsed_ms,
        series: series.collect(),
    }
    .encode_to_vec()
}

fn decode_cursor(bytes: &[u8]) -> anyhow::Result<Cursor> {
    let StoredCursor { host, reported_at, elapsed_ms, series } = StoredCursor::decode(bytes)?;
    let series =
        series.iter().map(|series| (series.id, Usage::from_words(&series.usage))).collect();
    Ok(Cursor { host: host.parse()?, reported_at, elapsed_ms, series })
}

#[cfg(test)]
mod tests {
    use tenantry_usage::rows::examples::*;

    use super::*;
    use crate::usage::span_of_report;

    impl History {
        fn during(&mut self, period: Span) -> anyhow::Result<Rows> {
            let mut total = Rows::default();
            self.visit(period, |span, rows| total.add_part(rows, span.part_within(period)))?;
            Ok(total)
        }

        fn since(&mut self, start: UnixMs) -> anyhow::Result<Rows> {
            self.during(Span { start, ..Span::ALL })
        }
    }

    const HOUR: u64 = 3_600_000;

    fn batch(at: UnixMs, workflows: impl Iterator<Item = u64>) -> Batch {
        let mut rows = Rows::default();
        workflows.for_each(|job| rows.add(&key(&format!("etl/{job}"), "a1"), &cpu(1000)));
        let mut batch = Batch::default();
        batch.add(span_of_report(at, 1000), &rows);
        batch
    }

    #[test]
    fn format_1_reads_whole() {
        let stored = b"\x0a\x12\x0a\x03etl\x12\x02a1\x1a\x03sda\x22\x02\x01\x07";
        let rows = decode_rows(stored, Rows::default()).unwrap();
        let on_sda = RowKey { device: "sda".parse().ok(), ..key("etl", "a1") };
        assert_eq!(rows.iter().collect::<Vec<_>>(), [(&on_sda, &cpu(7))]);

        let cursor =
            decode_cursor(b"\x0a\x02a1\x10\x05\x18\x06\x22\x06\x08\x03\x12\x02\x01\x07").unwrap();
        let series = [(3, cpu(7))].into_iter().collect();
        assert_eq!(
            cursor,
            Cursor { host: "a1".parse().unwrap(), reported_at: 5, elapsed_ms: 6, series }
        );
    }

    #[test]
    fn downsampling_and_reopening_keep_every_total() {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open(&folder.path().join("history"), 1 << 30).unwrap();
        (0..60).for_each(|second| history.store(&batch(second * 1000, 0..3)).unwrap());
        assert_eq!(total_cpu(&history.since(50_000).unwrap()), 30_000);
        assert!(!history.compact(HOUR).unwrap());
        drop(history);

        let mut history = History::open(&folder.path().join("history"), 1 << 30).unwrap();
        let transaction = history.file.with(|database| Ok(database.begin_write()?)).unwrap();
        assert_eq!(Spans(transaction.open_table(SPANS).unwrap()).sizes().unwrap().len(), 1);
        assert_eq!(total_cpu(&history.since(0).unwrap()), 180_000);
        assert_eq!(total_cpu(&history.since(30_000).unwrap()), 90_000);
    }

    #[test]
    fn a_corrupt_file_gives_the_right_totals_or_is_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history");
        let mut history = History::open(&path, 1 << 30).unwrap();
        (0..20).for_each(|second| history.store(&batch(1000 + second * 1000, 0..3)).unwrap());
        drop(history);
        let (bytes, mut set_aside) = (std::fs::read(&path).unwrap(), 0);
        for damaged in tenantry_service::damage::variants(&bytes, 1000).chain([Vec::new()]) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("history");
            std::fs::write(&path, damaged).unwrap();
            let total = total_cpu(&History::open(&path, 1 << 30).unwrap().since(0).unwrap());
            let is_set_aside = folder.path().read_dir().unwrap().count() == 2;
            assert_eq!(total, if is_set_aside { 0 } else { 60_000 });
            set_aside += u32::from(is_set_aside);
        }
        assert!(set_aside > 100, "{set_aside}");
    }

    #[test]
    fn the_file_stays_under_its_cap_and_keeps_the_newest() {
        const CAP: u64 = 4 << 20;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history");
        let mut history = History::open(&path, CAP).unwrap();
        for hour in 0..200 {
            let mut batch = batch(hour * HOUR, hour * 500..(hour + 1) * 500);
            let unrelated = |it: &RowKey| key(&it.workflow.as_str().replace('/', "-"), "a1");
            batch.spans.values_mut().for_each(|rows| *rows = rows.grouped(unrelated));
            history.store(&batch).unwrap();
            history.compact(hour * HOUR).unwrap();
            assert!(path.metadata().unwrap().len() <= CAP * 9 / 8, "hour {hour}");
        }
        assert!(total_cpu(&history.since(0).unwrap()) < 100_000_000);
        assert_eq!(total_cpu(&history.since(199 * HOUR).unwrap()), 500_000);
    }

    #[test]
    fn a_history_that_is_short_of_room_keeps_each_months_totals_for_13_months() {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open(&folder.path().join("history"), 1 << 20).unwrap();
        for day in 0..400 {
            let noon = (24 * day + 12) * HOUR;
            history.store(&batch(noon, day * 50..(day + 1) * 50)).unwrap();
            history.compact(noon).unwrap();
        }
        let february = history.during(Span { start: 31 * 24 * HOUR, end: 59 * 24 * HOUR }).unwrap();
        let etl = RowKey { host: Label::all_hosts(), ..key("etl", "a1") };
        assert_eq!(Vec::from_iter(february.iter()), [(&etl, &cpu(28 * 50_000))]);
        assert_eq!(total_cpu(&history.since(0).unwrap()), 400 * 50_000);
    }
}
