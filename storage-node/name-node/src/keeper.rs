//! Keeping the namespace on disk: the latest image, and the journal of what has happened since.
//!
//! The journal's snapshot is only the image's file name. So a checkpoint takes effect in one step,
//! and an image that it does not name is rubbish.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tenantry_hdfs::system;
use tenantry_meter::{Within, Workflow, spawn_blocking};
use tenantry_service::Stop;
use tenantry_service::journal::{Epoch, Index, Journal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::image;
use crate::log::{Batch, Log};
use crate::namesystem::Namesystem;
use crate::shell::Shell;

const IMAGE_PREFIX: &str = "image-";
/// A checkpoint is due when the journal is larger than both this and the last image.
const MIN_JOURNAL_BYTES: u64 = 32 << 20;
/// While replies wait for their turn, a sync waits this long at most for the calls that they will
/// bring. One for every few calls would take more CPU than the calls do.
const GATHER_FOR: Duration = Duration::from_millis(2);

/// Asks for a checkpoint, and hears whether it has been made.
pub type Save = oneshot::Sender<anyhow::Result<()>>;

pub struct Keeper<J> {
    folder: PathBuf,
    journal: J,
    epoch: Epoch,
    last: Index,
    /// The journal's size since the last attempt at a checkpoint.
    journal_bytes: u64,
    image_bytes: u64,
}

impl<J: Journal> Keeper<J> {
    /// Becomes the journal's writer, and reads all that is stored into an empty namesystem.
    pub async fn load(
        folder: PathBuf,
        journal: J,
        namesystem: &mut Namesystem,
    ) -> anyhow::Result<Self> {
        let (epoch, tail) = (journal.claim().await?, journal.read(0).await?);
        let mut image_bytes = 0;
        if let Some(name) = tail.snapshot {
            let path = folder.join(String::from_utf8(name)?);
            image_bytes = image::read(&path, namesystem)
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        let mut journal_bytes = 0;
        for record in tail.records {
            image::replay(&record, namesystem).context("cannot read the journal")?;
            journal_bytes += record.len() as u64;
        }
        Ok(Self { folder, journal, epoch, last: tail.last, journal_bytes, image_bytes })
    }

    /// If the journal fails, so does the name node, whose memory is then ahead of its disk.
    pub async fn run(
        mut self,
        shell: Arc<Shell>,
        mut saves: mpsc::Receiver<Save>,
        stop: Stop,
    ) -> anyhow::Result<()> {
        loop {
            self.append(&shell.log, shell.log.take()).await?;
            if self.journal_bytes > self.image_bytes.max(MIN_JOURNAL_BYTES)
                && let Err(why) = self.checkpoint(&shell).within(system("checkpoint")).await?
            {
                tracing::warn!("no checkpoint, so the journal grows: {why:#}");
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                Some(asker) = saves.recv() => {
                    asker.send(self.checkpoint(&shell).within(system("checkpoint")).await?).ok();
                }
                () = shell.log.filled() => {}
            }
            if let Some(turns) = &shell.turns {
                timeout(GATHER_FOR, turns.lull()).await.ok();
            }
        }
    }

    async fn append(&mut self, log: &Log, batch: Batch) -> anyhow::Result<()> {
        if !batch.record.is_empty() {
            self.journal_bytes += batch.record.len() as u64;
            let append = self.journal.append(self.epoch, batch.record);
            self.last = append.within(Workflow::batch(batch.parts)).await?;
            log.confirm(batch.last);
        }
        Ok(())
    }

    /// The outer error is the journal's. The inner one has harmed nothing.
    async fn checkpoint(&mut self, shell: &Arc<Shell>) -> anyhow::Result<anyhow::Result<()>> {
        let name = format!("{IMAGE_PREFIX}{:016x}", fastrand::u64(..));
        let viewer = shell.clone();
        let capture = move || viewer.view(|state| (viewer.log.take(), image::encode(state)));
        let (included, image) = spawn_blocking(capture).await?;
        self.append(&shell.log, included).await?;
        self.journal_bytes = 0;

        let (folder, path) = (self.folder.clone(), self.folder.join(&name));
        let sync = move || {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            file.write_all(&image)?;
            file.sync_all()
                .and_then(|()| File::open(folder)?.sync_all())
                .map(|()| image.len() as u64)
        };
        // Calls go on meanwhile.
        let (through, mut syncing) = (self.last, spawn_blocking(sync));
        let synced = loop {
            tokio::select! {
                synced = &mut syncing => break synced?,
                () = shell.log.filled() => self.append(&shell.log, shell.log.take()).await?,
            }
        };
        self.image_bytes = match synced {
            Ok(size) => size,
            Err(why) => {
                fs::remove_file(self.folder.join(&name)).ok();
                return Ok(Err(why).context("cannot write an image"));
            }
        };
        self.journal.checkpoint(self.epoch, through, name.clone().into()).await?;
        for entry in
            fs::read_dir(&self.folder)?.flatten().filter(|entry| entry.file_name() != *name)
        {
            if entry.file_name().as_encoded_bytes().starts_with(IMAGE_PREFIX.as_bytes()) {
                fs::remove_file(entry.path()).ok();
            }
        }
        Ok(Ok(()))
    }
}
