//! The thread that owns the history, so that a slow disk holds up nothing else.

use std::collections::HashMap;
use std::mem;
use std::path::Path;
use std::sync::Arc;

use tenantry_api::v1::SeriesReply;
use tenantry_service::Stop;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use super::UnixMs;
use super::batch::Batch;
use super::cursor::{Cursor, Cursors, Epoch};
use super::downsampling::Span;
use super::history::History;
use super::rows::Rows;
use super::series::Series;

const STORE_EVERY_MS: u64 = 5_000;
const COMPACT_EVERY_MS: u64 = 30_000;
const MAX_QUEUED_JOBS: usize = 64;

/// For each epoch, the `elapsed_ms` of its last report that is on disk.
pub type Stored = HashMap<Epoch, u64>;

/// The answer to a query.
pub type Answer<T> = oneshot::Receiver<Result<T, Status>>;

pub type Reply<T> = oneshot::Sender<Result<T, Status>>;

pub enum Query {
    /// From when on, if not from the beginning.
    Total(Option<UnixMs>, Reply<Rows>),
    Series(Series, Reply<SeriesReply>),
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
}

impl HistoryHandle {
    pub fn record(&mut self, span: Span, rows: Arc<Rows>, epoch: Epoch, cursor: Arc<Cursor>) {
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
    total: Option<Rows>,
}

impl HistoryWorker {
    pub fn open(path: &Path, max_bytes: u64) -> anyhow::Result<(Self, HistoryHandle, Cursors)> {
        let mut history = History::open(path, max_bytes)?;
        let cursors = history.cursors()?;
        let on_disk = cursors.of_epoch.iter().map(|(epoch, cursor)| (*epoch, cursor.elapsed_ms));
        let (stored, stored_receiver) = watch::channel(on_disk.collect());
        let (sender, jobs) = mpsc::channel(MAX_QUEUED_JOBS);
        let worker = Self { history, jobs, unstored: Batch::default(), stored, total: None };
        Ok((
            worker,
            HistoryHandle { pending: Batch::default(), jobs: sender, stored: stored_receiver },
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
            }
        }
        self.store()
    }

    fn answer(&mut self, query: Query) {
        let unreadable = |error| Status::internal(format!("cannot read the history: {error:#}"));
        match query {
            Query::Total(start, reply) => drop(reply.send(self.since(start).map_err(unreadable))),
            // A page that has given up asks again, and must not queue behind its own requests.
            Query::Series(_, reply) if reply.is_closed() => {}
            Query::Series(mut series, reply) => {
                self.unstored.reports().for_each(|(span, rows)| series.add(span, rows));
                let read = self.history.visit(series.start(), |span, rows| series.add(span, rows));
                drop(reply.send(read.map(|()| series.finish()).map_err(unreadable)));
            }
        }
    }

    fn store(&mut self) -> anyhow::Result<()> {
        self.history.store(&self.unstored)?;
        let batch = mem::take(&mut self.unstored);
        if let Some(total) = &mut self.total {
            batch.reports().for_each(|(_, rows)| total.add_part(rows, 1.0));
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

    fn since(&mut self, start: Option<UnixMs>) -> anyhow::Result<Rows> {
        if self.history.take_replaced() {
            self.total = None;
        }
        let mut rows = match (start, &self.total) {
            (Some(start), _) => self.history.since(start)?,
            (None, Some(total)) => total.clone(),
            (None, None) => self.total.insert(self.history.since(0)?).clone(),
        };
        for (span, unstored) in self.unstored.reports() {
            let part = span.part_after(start.unwrap_or(0));
            if part > 0.0 {
                rows.add_part(unstored, part);
            }
        }
        Ok(rows)
    }
}
