//! All that writes to a store's folder: the logs, new segments, and retention.

use std::fs;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use prost::Message;
use tenantry_service::{Space, Stop, make_private_folder};
use tenantry_usage::Span;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::interval::Record;
use super::segment::Segment;
use super::wal::Wal;
use super::{Files, Store, TierState};

/// With the second under way and the time to sync, a crash loses under five seconds.
const SYNC_EVERY: Duration = Duration::from_secs(3);
/// A daemon that is stopping waits this long for a disk that hangs.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// A head of this size becomes a segment.
const SEGMENT_BYTES: u64 = 2 << 20;
/// A small store has smaller segments, so that retention has at least so many to choose from.
const MIN_SEGMENTS: u64 = 32;
/// A store grows to this size even on a file system that is nearly full.
const MIN_BYTES: u64 = 16 << 20;

/// Writes some stores every few seconds, on a thread that nothing waits for.
pub struct SyncLoop(pub Vec<Arc<Store>>);

impl SyncLoop {
    /// At the end, it closes them.
    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let ((running, is_stopped), (done, is_done)) = (mpsc::channel::<()>(), oneshot::channel());
        thread::Builder::new().name("recorder-writer".into()).spawn(move || {
            let mut began = Instant::now();
            while is_stopped.recv_timeout(SYNC_EVERY.saturating_sub(began.elapsed()))
                == Err(Timeout)
            {
                began = Instant::now();
                self.0.iter().for_each(|store| store.sync());
            }
            self.0.iter().for_each(|store| store.close());
            done.send(())
        })?;
        stop.cancelled().await;
        drop(running);
        timeout(CLOSE_TIMEOUT, is_done).await.ok();
        Ok(())
    }
}

impl Store {
    /// Makes all that was appended outlast a crash. A failure is logged once, and is its `problem`.
    pub fn sync(&self) {
        self.note(self.write(false));
    }

    /// The same, and puts all of the first tier into segments, where other programs can read it.
    pub fn close(&self) {
        self.memory.lock().close(self.schema, 1);
        self.note(self.write(true));
    }

    fn note(&self, outcome: anyhow::Result<()>) {
        let problem = outcome.err().map(|error| format!("{error:#}"));
        let before = std::mem::replace(&mut *self.problem.lock(), problem.clone());
        match (before, problem) {
            (None, Some(problem)) => tracing::error!("{problem}; new records stay in memory"),
            (Some(_), None) => tracing::info!("{} can be written again", self.folder.display()),
            _ => {}
        }
    }

    fn write(&self, is_closing: bool) -> anyhow::Result<()> {
        let Files { wals, nearly_full_cap } = &mut *self.files.lock();
        let heads: Vec<Vec<_>> =
            self.memory.lock().tiers.iter().map(|it| it.head.iter().cloned().collect()).collect();
        let is_new = |(head, wal): (&Vec<Arc<Record>>, &Wal)| {
            head.last().is_some_and(|it| it.last > wal.synced)
        };
        if !is_closing && !heads.iter().zip(&*wals).any(is_new) {
            return Ok(());
        }
        make_private_folder(&self.folder)?;
        // Its old data stays when others fill the file system, but it takes no more of that.
        let is_nearly_full = Space::of(&self.folder).is_ok_and(|it| it.available < it.reserve());
        let size_then = || nearly_full_cap.unwrap_or_else(|| self.bytes().max(MIN_BYTES));
        *nearly_full_cap = is_nearly_full.then(size_then);
        let written = self.log_and_seal(wals, &heads, is_closing);
        written.and(self.prune(self.max_bytes.min(nearly_full_cap.unwrap_or(u64::MAX))))
    }

    fn log_and_seal(
        &self,
        wals: &mut [Wal],
        heads: &[Vec<Arc<Record>>],
        is_closing: bool,
    ) -> anyhow::Result<()> {
        wals.iter_mut().zip(heads).try_for_each(|(wal, head)| wal.sync(head))?;
        for (tier, head) in heads.iter().enumerate() {
            let rolled_up = wals.get(tier + 1).map_or(u64::MAX, |coarser| coarser.synced);
            let (ready, rest) = head.split_at(head.partition_point(|it| it.last <= rolled_up));
            let Some(span) = ready.iter().map(|record| record.span()).reduce(Span::hull) else {
                continue;
            };
            let bytes: u64 = ready.iter().map(|record| record.encoded_len() as u64).sum();
            if (is_closing && tier == 0)
                || span.length() >= self.schema.tiers[tier].segment_ms
                || bytes >= SEGMENT_BYTES.min(self.max_bytes / MIN_SEGMENTS)
            {
                self.seal(tier, ready)?;
                wals[tier].replace(rest)?;
            }
        }
        Ok(())
    }

    fn seal(&self, tier: usize, records: &[Arc<Record>]) -> anyhow::Result<()> {
        let folder = self.folder.join(self.schema.tiers[tier].name);
        make_private_folder(&folder)?;
        let segment = Segment::write(&folder, self.schema.tables, records)?;
        let state = &mut self.memory.lock().tiers[tier];
        while state.head.front().is_some_and(|record| record.last <= segment.last) {
            state.pop();
        }
        state.segments.push_back(segment.into());
        Ok(())
    }

    fn prune(&self, max_bytes: u64) -> anyhow::Result<()> {
        while let Some(segment) = self.take_next_to_delete(max_bytes) {
            match fs::remove_dir_all(&segment.path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                removed => {
                    removed.with_context(|| format!("cannot delete {}", segment.path.display()))?
                }
            }
        }
        Ok(())
    }

    /// Retention goes by how much time has been recorded since, and not by the clock. So a clock
    /// that jumps ahead deletes nothing.
    fn take_next_to_delete(&self, max_bytes: u64) -> Option<Arc<Segment>> {
        let mut memory = self.memory.lock();
        let is_full = memory.tiers.iter().map(TierState::bytes).sum::<u64>() > max_bytes;
        let tiers = memory.tiers.iter_mut().zip(self.schema.tiers);
        let mut tiers: Vec<_> = tiers.filter(|(state, _)| !state.segments.is_empty()).collect();
        let expired = tiers.iter().position(|(state, tier)| {
            let later = state.segments.iter().skip(1);
            let lengths = later.map(|it| it.span.length().min(tier.segment_ms.saturating_mul(2)));
            lengths.fold(0, u64::saturating_add) >= tier.retention_ms
        });
        let largest = (0..tiers.len()).max_by_key(|at| tiers[*at].0.bytes() / tiers[*at].1.weight);
        let at = expired.or(largest.filter(|_| is_full))?;
        tiers[at].0.segments.pop_front()
    }
}
