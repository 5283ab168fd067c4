//! Checkpoints: keeping one's own, fetching another master's, and trimming the log behind them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use etcd_client::{Txn, TxnOp};
use tenantry_meter::spawn_blocking;
use tenantry_rpc::Client;

use super::{Etcd, Member, View};
use crate::durable::sync_folder;
use crate::journal::routes::CHECKPOINT;
use crate::journal::{Archive, Index};
use crate::write_atomically;

/// Half of etcd's quota. A full etcd would stop every master.
const HIGH_WATER_BYTES: i64 = 1 << 30;
const FETCH_TIMEOUT: Duration = Duration::from_secs(600);

impl Etcd {
    pub async fn checkpoint(
        self: &Arc<Self>,
        last: Index,
        snapshot: Vec<u8>,
    ) -> anyhow::Result<()> {
        let (journal, snapshot) = (self.id.clone(), Some(snapshot));
        self.install(Archive { journal, last, snapshot, ..Archive::empty(self.master) })
            .await
            .map(drop)
    }

    /// Makes it this master's checkpoint, and hands it back.
    pub(super) async fn install(self: &Arc<Self>, archive: Archive) -> anyhow::Result<Archive> {
        let (etcd, guard) = (self.clone(), self.saving.clone().lock_owned().await);
        spawn_blocking(move || {
            let (digest, _guard) = (etcd.save(&archive)?, guard);
            let token = etcd.token.clone().reveal();
            *etcd.own.lock() = Member { checkpoint: archive.last, digest, token };
            etcd.status.send_modify(|status| status.checkpoint = archive.last);
            Ok(archive)
        })
        .await?
    }

    /// Blocks, and returns the file's digest.
    pub(super) fn save(&self, archive: &Archive) -> anyhow::Result<String> {
        let bytes = archive.to_bytes();
        write_atomically(&self.file, &bytes, 0o600)?;
        self.file.parent().map(sync_folder).transpose()?;
        Ok(blake3::hash(&bytes).to_string())
    }

    pub async fn checkpoint_bytes(&self) -> anyhow::Result<Vec<u8>> {
        let file = self.file.clone();
        let bytes = spawn_blocking(|| std::fs::read(file)).await?;
        bytes.with_context(|| format!("cannot read {}", self.file.display()))
    }

    /// Tells the others of this master's checkpoint, unless they know.
    pub(super) async fn publish(&self, view: &View) -> anyhow::Result<()> {
        let own = self.own.lock().clone();
        if view.members.get(&self.url) != Some(&own) {
            let put = TxnOp::put(
                self.key(&format!("members/{}", self.url)),
                serde_json::to_vec(&own)?,
                None,
            );
            self.client.txn(Txn::new().and_then([put])).await?;
        }
        Ok(())
    }

    /// Gets a checkpoint from which the log goes on.
    pub(super) async fn fetch(self: &Arc<Self>, view: &View) -> anyhow::Result<Archive> {
        if self.own.lock().checkpoint >= view.trimmed {
            return Archive::from_bytes(&self.checkpoint_bytes().await?);
        }
        let mut holders = Vec::from_iter(view.members.clone());
        holders.retain(|(url, member)| member.checkpoint >= view.trimmed && *url != self.url);
        holders.sort_by_key(|(url, _)| view.leader.as_ref() != Some(url));
        let mut failure = anyhow!("no master has one");
        for (url, member) in holders {
            match download(&url, member).await {
                Ok(archive) => {
                    tracing::info!(
                        "the checkpoint of {url} takes this master to record {}",
                        archive.last
                    );
                    return self.install(archive).await;
                }
                Err(why) => failure = why.context(url),
            }
        }
        Err(failure.context("this master needs another's checkpoint"))
    }

    /// Trims the log as far as two masters' disks cover it, so that losing one loses nothing.
    pub(super) async fn trim_log(&self, view: &View) -> anyhow::Result<()> {
        let own = self.own.lock().checkpoint;
        // The standbys' checkpoints are later than the leader's, from which its backups start.
        let mut through = covered_twice(view).min(own);
        if through.max(view.trimmed) < own {
            let status = self.client.ask(|mut etcd| async move { etcd.status().await }).await?;
            if status.raft_used_db_size() > HIGH_WATER_BYTES {
                tracing::warn!(
                    "etcd is filling up, so the log is trimmed although only this master has a checkpoint"
                );
                through = own;
            }
        }
        if through > view.trimmed { self.trim(view, through).await } else { Ok(()) }
    }
}

/// A master that has never had a standby counts twice.
fn covered_twice(view: &View) -> Index {
    let mut reaches = Vec::from_iter(view.members.values().map(|member| member.checkpoint));
    reaches.sort_unstable();
    reaches.into_iter().rev().take(2).min().unwrap_or(0)
}

async fn download(url: &str, Member { token, digest, .. }: Member) -> anyhow::Result<Archive> {
    // It is as large as the master's state, which has no limit of its own.
    let client = Client::new(url, Some(token)).with_max_reply_bytes(usize::MAX);
    let bytes = client.with_timeout(FETCH_TIMEOUT).call(CHECKPOINT, &()).await?;
    spawn_blocking(move || {
        ensure!(blake3::hash(&bytes).to_string() == digest, "it is not the one that etcd knows of");
        Archive::from_bytes(&bytes)
    })
    .await?
}
