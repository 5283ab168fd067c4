//! The namespace and its journal. A standby applies what it reads there; the leader writes to it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_hdfs::system;
use tenantry_meter::{Within, Workflow, spawn_blocking};
use tenantry_service::journal::{Replica, Snapshot, Writer};
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::edit_log::Batch;
use crate::namesystem::Namesystem;
use crate::server::{Save, Server};
use crate::{image, monitor};

/// While replies wait for their turn, a sync waits this long at most for the calls that they will
/// bring. One for every few calls would take more CPU than the calls do.
const GROUP_COMMIT_DELAY: Duration = Duration::from_millis(2);
/// Our own clients wait through an election, but not through safe mode. So a new leader that has not
/// had a report of every block gives the data nodes this long before it lets clients in.
const WARM_UP_FOR: Duration = Duration::from_secs(2);

pub struct JournalReplica {
    pub server: Arc<Server>,
    pub saves: mpsc::Receiver<Save>,
}

impl Replica for JournalReplica {
    const CHECKPOINT_AFTER_BYTES: u64 = 32 << 20;

    fn restore(&mut self, image: Option<&[u8]>) -> anyhow::Result<()> {
        block_in_place(|| {
            self.server.follow(|namesystem| {
                namesystem.clear();
                image.map_or(Ok(()), |image| image::read(image, namesystem))
            })
        })
    }

    fn apply(&mut self, record: &[u8]) -> anyhow::Result<()> {
        self.server.follow(|namesystem| image::replay(record, namesystem))
    }

    fn snapshot(&self) -> anyhow::Result<Vec<u8>> {
        Ok(block_in_place(|| self.server.view(Namesystem::snapshot).into_bytes()))
    }

    fn caught_up(&mut self, as_of: Instant) {
        self.server.caught_up(as_of);
    }

    fn is_warm(&self) -> bool {
        self.server.view(Namesystem::knows_its_blocks)
    }

    /// If the journal fails, so does the term, since the memory is then ahead of it.
    async fn lead(&mut self, writer: Writer) -> anyhow::Result<()> {
        self.server.become_active(writer.term().epoch);
        let monitor = monitor::run(self.server.clone());
        let mut log_writer = LogWriter { server: self.server.clone(), writer };
        let outcome = tokio::select! {
            outcome = log_writer.run(&mut self.saves) => outcome,
            () = monitor => Ok(()),
        };
        self.server.become_standby();
        outcome
    }
}

struct LogWriter {
    server: Arc<Server>,
    writer: Writer,
}

impl LogWriter {
    async fn run(&mut self, saves: &mut mpsc::Receiver<Save>) -> anyhow::Result<()> {
        let (server, ended) = (self.server.clone(), self.writer.term().ended().clone());
        let (mut warm, mut is_active) = (pin!(timeout(WARM_UP_FOR, warm_up(&server))), false);
        loop {
            self.append(server.log.take()).await?;
            if self.writer.wants_checkpoint()
                && let Err(why) = self.checkpoint().within(system("checkpoint")).await?
            {
                tracing::warn!("no checkpoint, so the journal grows: {why:#}");
            }
            tokio::select! {
                biased;
                () = ended.cancelled() => return Ok(()),
                _ = &mut warm, if !is_active => {
                    self.writer.set_active();
                    is_active = true;
                }
                Some(reply) = saves.recv() => {
                    reply.send(self.checkpoint().within(system("checkpoint")).await?).ok();
                }
                () = server.log.filled() => {}
            }
            if let Some(fair_queue) = &server.fair_queue {
                timeout(GROUP_COMMIT_DELAY, fair_queue.drained()).await.ok();
            }
        }
    }

    async fn append(&mut self, batch: Option<Batch>) -> anyhow::Result<()> {
        if let Some(Batch { record, parts, is_synced }) = batch {
            self.writer.append(record).within(Workflow::batch(parts)).await?;
            is_synced.send_replace(true);
        }
        Ok(())
    }

    /// The outer error is the journal's. The inner one has harmed nothing.
    async fn checkpoint(&mut self) -> anyhow::Result<anyhow::Result<()>> {
        let server = self.server.clone();
        let capture = move || server.view(|state| (server.log.take(), state.snapshot()));
        let (included, snapshot) = spawn_blocking(capture).await?;
        self.append(included).await?;
        let saving = self.writer.checkpoint(snapshot);
        self.append_during(saving).await
    }

    /// Lets calls go on until `work` is done.
    async fn append_during<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let (server, mut work) = (self.server.clone(), pin!(work));
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                () = server.log.filled() => self.append(server.log.take()).await?,
            }
        }
    }
}

async fn warm_up(server: &Server) {
    while server.journal.is_shared() && !server.view(Namesystem::knows_its_blocks) {
        sleep(WARM_UP_FOR / 100).await;
    }
}
