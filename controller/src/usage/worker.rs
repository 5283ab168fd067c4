//! The thread that owns the history, so that a slow disk holds up nothing else.

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenantry_model::Label;
use tenantry_service::Stop;
use tenantry_usage::{Rows, Series, Span, UnixMs};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use super::batch::Batch;
use super::cursor::{Cursor, Cursors, Epoch};
use super::history::History;
use super::hosts::HostLog;

const STORE_EVERY_MS: u64 = 5_000;
const COMPACT_EVERY_MS: u64 = 30_000;
const MAX_QUEUED_JOBS: usize = 64;

/// For each epoch, the `elapsed_ms` of its last report that is on disk.
pub type Stored = HashMap<Epoch, u64>;

/// The answer to a query.
pub type Answer<T> = oneshot::Receiver<Result<T, Status>>;

pub type Reply<T> = oneshot::Sender<Result<T, Status>>;

pub enum Query {
    Total(Span, Reply<FromHistory<Total>>),
    /// Fills in a series that covers the span.
    Series(Series, Span, Reply<FromHistory<Series>>),
}

/// With the time at which the history begins, unless it is empty.
pub type FromHistory<T> = (T, Option<UnixMs>);

/// The usage of a period. A span that the period cuts counts in proportion.
#[derive(Clone, Default)]
pub struct Total {
    pub rows: Rows,
    /// The longest span that was cut.
    pub prorated_ms: u64,
    /// From the first span whose rows are sums over hosts to the last, within the period.
    pub summed: Option<Span>,
}

impl Total {
    fn add(&mut self, span: Span, rows: &Rows, period: Span) {
        let Some(both) = span.intersection(period) else { return };
        self.rows.add_part(rows, span.part_within(period));
        self.prorated_ms = self.prorated_ms.max(if both == span { 0 } else { span.length() });
        let all_hosts = Label::all_hosts();
        if rows.iter().any(|(key, _)| key.host == all_hosts) {
            self.summed = Some(self.summed.map_or(both, |summed| summed.hull(both)));
        }
    }
}

struct Job {
    batch: Batch,
    now: UnixMs,
    query: Option<Query>,
}

/// The core's end: it buffers usage, and flushes it whenever the worker's queue has room.
pub struct HistoryHandle {
    pending: Batch,
    jobs: mpsc::Sender<Job>,
    stored: watch::Receiver<Stored>,
    pub hosts: Arc<Mutex<HostLog>>,
}

impl HistoryHandle {
    pub fn record(&mut self, span: Span, rows: &Rows, epoch: Epoch, cursor: Arc<Cursor>) {
        self.hosts.lock().add(&cursor.host, cursor.span());
        self.pending.add(span, rows);
        self.pending.cursors.insert(epoch, Some(cursor));
    }

    pub fn forget(&mut self, epoch: Epoch) {
        self.pending.cursors.insert(epoch, None);
    }

    pub fn stored(&self) -> watch::Ref<'_, Stored> {
        self.stored.borrow()
    }

    /// Sends the buffered usage to the worker, or keeps it if the queue is full.
    pub fn flush(&mut self, now: UnixMs) {
        if let Ok(permit) = self.jobs.try_reserve() {
            permit.send(Job { batch: mem::take(&mut self.pending), now, query: None });
        }
    }

    /// The query sees all that has been recorded so far.
    pub fn ask<T>(
        &mut self,
        query: impl FnOnce(Reply<T>) -> Query,
        now: UnixMs,
    ) -> Result<Answer<T>, Status> {
        let permit = self
            .jobs
            .try_reserve()
            .map_err(|_| Status::unavailable("the history is busy; try again"))?;
        let (reply, answer) = oneshot::channel();
        permit.send(Job { batch: mem::take(&mut self.pending), now, query: Some(query(reply)) });
        Ok(answer)
    }

    /// Flushes the rest, after which the worker stores it and ends.
    pub async fn close(self, now: UnixMs) {
        self.jobs.send(Job { batch: self.pending, now, query: None }).await.ok();
    }
}

/// The thread's end.
pub struct HistoryWorker {
    history: History,
    jobs: mpsc::Receiver<Job>,
    unstored: Batch,
    stored: watch::Sender<Stored>,
    /// The sum of all that is on disk, once somebody has asked for it.
    total: Option<Total>,
    hosts: Arc<Mutex<HostLog>>,
    hosts_file: PathBuf,
}

impl HistoryWorker {
    pub fn open(folder: &Path, max_bytes: u64) -> anyhow::Result<(Self, HistoryHandle, Cursors)> {
        let mut history = History::open(&folder.join("history.redb"), max_bytes)?;
        let cursors = history.cursors()?;
        let on_disk = cursors.of_epoch.iter().map(|(epoch, cursor)| (*epoch, cursor.elapsed_ms));
        let (stored, stored_receiver) = watch::channel(on_disk.collect());
        let (sender, jobs) = mpsc::channel(MAX_QUEUED_JOBS);
        let hosts_file = folder.join("hosts.json");
        let mut hosts = HostLog::load(&hosts_file);
        cursors.of_epoch.values().for_each(|cursor| hosts.add(&cursor.host, cursor.span()));
        let hosts = Arc::new(Mutex::new(hosts));
        let handle = HistoryHandle {
            pending: Batch::default(),
            jobs: sender,
            stored: stored_receiver,
            hosts: hosts.clone(),
        };
        let unstored = Batch::default();
        Ok((
            Self { history, jobs, unstored, stored, total: None, hosts, hosts_file },
            handle,
            cursors,
        ))
    }

    /// Works until the [`HistoryHandle`] is closed.
    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        tokio::task::spawn_blocking(move || self.work()).await??;
        stop.cancelled().await;
        Ok(())
    }

    fn work(mut self) -> anyhow::Result<()> {
        let (mut stored_at, mut compacted_at) = (0, 0);
        while let Some(Job { batch, now, query }) = self.jobs.blocking_recv() {
            self.unstored.append(batch);
            if let Some(query) = query {
                self.answer(query);
            }
            // The clock may step either way.
            if now.abs_diff(stored_at) >= STORE_EVERY_MS {
                stored_at = now;
                self.store()
                    .unwrap_or_else(|error| tracing::error!("cannot store usage: {error:#}"));
            }
            if now.abs_diff(compacted_at) >= COMPACT_EVERY_MS {
                compacted_at = now;
                match self.history.compact(now) {
                    Ok(true) => self.total = None,
                    Ok(false) => {}
                    Err(error) => tracing::error!("cannot compact the history: {error:#}"),
                }
                self.save_hosts().unwrap_or_else(|error| tracing::error!("{error:#}"));
            }
        }
        self.store()
    }

    /// The cursors have what a crash loses of this.
    fn save_hosts(&self) -> anyhow::Result<()> {
        let mut hosts = self.hosts.lock();
        hosts.prune();
        let copy = hosts.clone();
        drop(hosts);
        copy.save(&self.hosts_file)
    }

    fn answer(&mut self, query: Query) {
        let unreadable = |error| Status::internal(format!("cannot read the history: {error:#}"));
        match query {
            // A page that has given up asks again, and must not queue behind its own requests.
            Query::Total(_, reply) if reply.is_closed() => {}
            Query::Series(.., reply) if reply.is_closed() => {}
            Query::Total(period, reply) => {
                let read = self.total(period).and_then(|total| Ok((total, self.start()?)));
                drop(reply.send(read.map_err(unreadable)));
            }
            Query::Series(mut series, period, reply) => {
                self.unstored.spans.iter().for_each(|(span, rows)| series.add(*span, rows));
                let read = self.history.visit(period, |span, rows| series.add(span, rows));
                drop(
                    reply.send(read.and_then(|()| Ok((series, self.start()?))).map_err(unreadable)),
                );
            }
        }
    }

    fn start(&mut self) -> anyhow::Result<Option<UnixMs>> {
        let unstored = self.unstored.spans.keys().map(|span| span.start);
        Ok(unstored.chain(self.history.start()?).min())
    }

    fn store(&mut self) -> anyhow::Result<()> {
        self.history.store(&self.unstored)?;
        let batch = mem::take(&mut self.unstored);
        if let Some(total) = &mut self.total {
            batch.spans.iter().for_each(|(span, rows)| total.add(*span, rows, Span::ALL));
        }
        self.stored.send_modify(|stored| {
            for (epoch, cursor) in batch.cursors {
                match cursor {
                    Some(cursor) => stored.insert(epoch, cursor.elapsed_ms),
                    None => stored.remove(&epoch),
                };
            }
        });
        Ok(())
    }

    fn total(&mut self, period: Span) -> anyhow::Result<Total> {
        if self.history.take_replaced() {
            self.total = None;
        }
        let mut total = Total::default();
        match self.total.as_ref().filter(|_| period == Span::ALL) {
            Some(all) => total = all.clone(),
            None => {
                self.history.visit(period, |span, rows| total.add(span, rows, period))?;
                self.total = self.total.take().or((period == Span::ALL).then(|| total.clone()));
            }
        }
        self.unstored.spans.iter().for_each(|(span, rows)| total.add(*span, rows, period));
        Ok(total)
    }
}
