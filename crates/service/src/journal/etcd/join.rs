//! A master's start: agreeing with the others on the journal and the secrets, and moving embedded data in.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use tenantry_access::scheme;
use tokio::sync::watch;

use super::{Client, Election, Etcd, Lost, found, text};
use crate::journal::ha_state::Status;
use crate::journal::{Archive, Master};
use crate::{DataDir, Token, advertised, set_aside};

/// Of the keys and their values. It begins a journal's ID.
const FORMAT: &str = "1-";

impl Etcd {
    /// Whatever this refuses, it leaves the data in `dir` as it was.
    pub async fn join(
        master: Master,
        dir: &DataDir,
        Election { urls, prefix, advertised_host }: Election,
        http: SocketAddr,
        status: watch::Sender<Status>,
    ) -> anyhow::Result<Arc<Self>> {
        let mut etcd = Self {
            master,
            client: Client::new(&urls).await?,
            prefix: format!("{prefix}/{}", master.name()),
            url: format!("{}://{}", scheme(), advertised(advertised_host, http)?),
            id: String::new(),
            file: master.checkpoint(dir),
            token: Token::generate()?,
            own: Default::default(),
            saving: Default::default(),
            status,
        };
        for file in master.secrets(dir) {
            etcd.share_secret(&format!("{prefix}/secrets"), &file).await?;
        }
        let embedded = master.embedded(dir);
        let data =
            embedded.exists().then(|| master.open_embedded(dir)?.read(master)).transpose()?;
        let checkpoint = etcd.attach(data.filter(|data| data.last > 0), &embedded).await?;
        etcd.id.clone_from(&checkpoint.journal);
        let etcd = Arc::new(etcd);
        etcd.install(checkpoint).await?;
        if embedded.exists() {
            let aside = set_aside(&embedded, "moved")?;
            tracing::info!("the journal is in etcd now; {} is no longer used", aside.display());
        }
        Ok(etcd)
    }

    /// Finds or makes the journal in etcd, and returns the checkpoint that this master starts from.
    async fn attach(&self, data: Option<Archive>, embedded: &Path) -> anyhow::Result<Archive> {
        let known = self.file.exists().then(|| Archive::read(&self.file)).transpose();
        let known = known.map_err(|why| {
            anyhow!("{why:#}; if another master has a checkpoint, move this one away to fetch that")
        })?;
        let read = Txn::new().and_then([TxnOp::get(self.key("id"), None)]);
        let id = self.retry_txn(read).await;
        ensure!(
            id.as_ref().is_none_or(|id| id.starts_with(FORMAT)),
            "the journal in etcd has a later format; run the release that wrote it"
        );
        let (master, fresh) = (self.master, format!("{FORMAT}{:016x}", getrandom::u64()?));
        let conflict = || {
            format!(
                "etcd has another {master}'s journal at {}, so the data in {} cannot move there; choose \
                 another --etcd-prefix, or move that data away to join as a standby",
                self.prefix,
                embedded.display()
            )
        };
        match (id, known, data) {
            (Some(id), Some(known), _) if known.journal == id => Ok(known),
            (Some(_), _, Some(_)) => bail!(conflict()),
            (_, Some(_), None) => {
                Err(Lost).with_context(|| format!("cannot use {}", self.file.display()))
            }
            (_, None, None) => {
                Ok(Archive { journal: self.create(&fresh, 0).await?, ..Archive::empty(master) })
            }
            (None, _, Some(data)) => {
                // All of it counts as the first record. It is on disk before etcd says that there is one.
                let moved = Archive { journal: fresh, last: 1, ..data };
                self.save(&moved)?;
                if self.create(&moved.journal, 1).await? != moved.journal {
                    std::fs::remove_file(&self.file)?;
                    bail!(conflict());
                }
                Ok(moved)
            }
        }
    }

    /// Returns the journal's ID, which is another if somebody else was quicker.
    async fn create(&self, id: &str, trimmed: u64) -> anyhow::Result<String> {
        let put = |name, value: &str| TxnOp::put(self.key(name), value, None);
        let puts = vec![put("id", id), put("epoch", "0"), put("trimmed", &trimmed.to_string())];
        self.put_unless_there(self.key("id"), puts).await
    }

    /// The first master's secret becomes everybody's.
    async fn share_secret(&self, prefix: &str, file: &Path) -> anyhow::Result<()> {
        let key = format!("{prefix}/{}", file.file_name().unwrap_or_default().display());
        let own = file.exists().then(|| Token::ensure(file)).transpose()?;
        let offer = own.clone().map_or_else(Token::generate, Ok)?.reveal();
        let shared = self.put_unless_there(key.clone(), vec![TxnOp::put(key, offer, None)]).await?;
        let Some(own) = own else { return Token(shared).save(file) };
        ensure!(
            own.matches(&shared),
            "{} is not the one that the other masters have; remove it to get theirs",
            file.display()
        );
        Ok(())
    }

    /// Returns what `key` then holds.
    async fn put_unless_there(&self, key: String, mut puts: Vec<TxnOp>) -> anyhow::Result<String> {
        let (is_absent, get) =
            (Compare::version(&*key, CompareOp::Equal, 0), TxnOp::get(&*key, None));
        puts.push(get.clone());
        let held = self.retry_txn(Txn::new().when([is_absent]).and_then(puts).or_else([get])).await;
        held.with_context(|| format!("etcd has no text at {key}"))
    }

    /// Retries until etcd answers, and returns the one value that the transaction reads.
    async fn retry_txn(&self, txn: Txn) -> Option<String> {
        loop {
            let reply = self.client.txn(txn.clone()).await;
            self.record_outcome(&reply);
            if let Ok(reply) = reply {
                return found(&reply).pop().and_then(text);
            }
        }
    }
}
