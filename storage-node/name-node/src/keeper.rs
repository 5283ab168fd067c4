//! The namespace and its journal. A standby applies what it reads there; the leader writes to it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_hdfs::system;
use tenantry_meter::{Within, Workflow, spawn_blocking};
use tenantry_service::journal::{Replica, Writer};
use tokio::sync::{mpsc, oneshot};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::log::Batch;
use crate::namesystem::Namesystem;
use crate::shell::Shell;
use crate::{image, upkeep};

/// While replies wait for their turn, a sync waits this long at most for the calls that they will
/// bring. One for every few calls would take more CPU than the calls do.
const GATHER_FOR: Duration = Duration::from_millis(2);
/// Our own clients wait through an election, but not through safe mode. So a new leader that has not
/// heard of every block gives the data nodes this long before it lets clients in.
const WARM_UP_FOR: Duration = Duration::from_secs(2);

/// Asks for a checkpoint, and hears whether it has been made.
pub type Save = oneshot::Sender<anyhow::Result<()>>;

pub struct Keeper {
    pub shell: Arc<Shell>,
    pub saves: mpsc::Receiver<Save>,
}

impl Replica for Keeper {
    const CHECKPOINT_AFTER_BYTES: u64 = 32 << 20;

    fn restore(&mut self, image: Option<&[u8]>) -> anyhow::Result<()> {
        block_in_place(|| {
            self.shell.follow(|namesystem| {
                namesystem.clear();
                image.map_or(Ok(()), |image| image::read(image, namesystem))
            })
        })
    }

    fn apply(&mut self, record: &[u8]) -> anyhow::Result<()> {
        self.shell.follow(|namesystem| image::replay(record, namesystem))
    }

    fn snapshot(&self) -> anyhow::Result<Vec<u8>> {
        Ok(block_in_place(|| self.shell.view(image::encode)))
    }

    fn caught_up(&mut self, as_of: Instant) {
        self.shell.caught_up(as_of);
    }

    fn is_warm(&self) -> bool {
        self.shell.view(Namesystem::knows_its_blocks)
    }

    /// If the journal fails, so does the term, since the memory is then ahead of it.
    async fn lead(&mut self, writer: Writer) -> anyhow::Result<()> {
        self.shell.take_office(writer.tenure().epoch);
        let upkeep = upkeep::run(self.shell.clone());
        let mut scribe = Scribe { shell: self.shell.clone(), writer };
        let outcome = tokio::select! {
            outcome = scribe.run(&mut self.saves) => outcome,
            () = upkeep => Ok(()),
        };
        self.shell.leave_office();
        outcome
    }
}

struct Scribe {
    shell: Arc<Shell>,
    writer: Writer,
}

impl Scribe {
    async fn run(&mut self, saves: &mut mpsc::Receiver<Save>) -> anyhow::Result<()> {
        let (shell, over) = (self.shell.clone(), self.writer.tenure().over().clone());
        let (mut warm, mut is_announced) = (pin!(timeout(WARM_UP_FOR, warm_up(&shell))), false);
        loop {
            self.append(shell.log.take()).await?;
            if self.writer.wants_checkpoint()
                && let Err(why) = self.checkpoint().within(system("checkpoint")).await?
            {
                tracing::warn!("no checkpoint, so the journal grows: {why:#}");
            }
            tokio::select! {
                biased;
                () = over.cancelled() => return Ok(()),
                _ = &mut warm, if !is_announced => {
                    self.writer.announce();
                    is_announced = true;
                }
                Some(asker) = saves.recv() => {
                    asker.send(self.checkpoint().within(system("checkpoint")).await?).ok();
                }
                () = shell.log.filled() => {}
            }
            if let Some(turns) = &shell.turns {
                timeout(GATHER_FOR, turns.lull()).await.ok();
            }
        }
    }

    async fn append(&mut self, batch: Batch) -> anyhow::Result<()> {
        if !batch.record.is_empty() {
            self.writer.append(batch.record).within(Workflow::batch(batch.parts)).await?;
            self.shell.log.confirm(batch.last);
        }
        Ok(())
    }

    /// The outer error is the journal's. The inner one has harmed nothing.
    async fn checkpoint(&mut self) -> anyhow::Result<anyhow::Result<()>> {
        let (shell, viewer) = (self.shell.clone(), self.shell.clone());
        let capture = move || viewer.view(|state| (viewer.log.take(), image::encode(state)));
        let (included, image) = spawn_blocking(capture).await?;
        self.append(included).await?;
        // Calls go on meanwhile.
        let mut saving = pin!(self.writer.checkpoint(image));
        loop {
            tokio::select! {
                saved = &mut saving => return Ok(saved),
                () = shell.log.filled() => self.append(shell.log.take()).await?,
            }
        }
    }
}

async fn warm_up(shell: &Shell) {
    while shell.journal.is_shared() && !shell.view(Namesystem::knows_its_blocks) {
        sleep(WARM_UP_FOR / 100).await;
    }
}
