//! A journal whose tail is in etcd, and whose checkpoints are on the masters' own disks.
//!
//! | key, below `PREFIX/MASTER/` | |
//! |---|---|
//! | `id` | the format's version and a random name, which ties checkpoints to this journal |
//! | `leader` | the leader's URL, under its lease |
//! | `epoch` | changes together with `leader`; each write of the log compares it |
//! | `log/INDEX`, `parts/INDEX/N` | the records, in pieces |
//! | `trimmed` | the index up to which they have been deleted |
//! | `members/URL` | how far each master's checkpoint reaches, and the token to fetch it with |
//!
//! Every request is safe to repeat, since one that has had no answer may still have been carried out.

mod checkpoints;
mod client;
mod election;
mod follow;
mod join;
mod log;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use etcd_client::{GetOptions, KeyValue, Txn, TxnOp, TxnOpResponse, TxnResponse};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use self::client::Client;
use super::ha_state::Status;
use super::{Epoch, Index, Master};
use crate::Token;

/// Where a master finds the others, and they it.
pub struct Election {
    /// Of etcd's members.
    pub urls: Vec<String>,
    /// Above all of this cluster's keys.
    pub prefix: String,
    /// Its own host, if that is not the address at which it listens.
    pub advertised_host: Option<String>,
}

pub struct Etcd {
    master: Master,
    client: Client,
    prefix: String,
    url: String,
    id: String,
    /// Of the checkpoint.
    file: PathBuf,
    pub token: Token,
    /// What `members` should have for this master.
    own: Mutex<Member>,
    /// Held while the checkpoint is written, which can outlast the term that began it.
    saving: std::sync::Arc<tokio::sync::Mutex<()>>,
    status: watch::Sender<Status>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Member {
    checkpoint: Index,
    digest: String,
    #[serde(rename = "pass")]
    token: String,
}

/// All but the log, at one revision.
struct View {
    leader: Option<String>,
    epoch: Epoch,
    trimmed: Index,
    members: BTreeMap<String, Member>,
}

/// etcd answers, with something that this master must not go on from.
#[derive(Debug, thiserror::Error)]
#[error(
    "the journal in etcd has been deleted or replaced; see \"etcd's data is lost\" in the troubleshooting guide"
)]
struct Lost;

impl Etcd {
    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    /// With what each of `more` requests finds at the same revision.
    async fn view<const N: usize>(
        &self,
        more: [TxnOp; N],
    ) -> anyhow::Result<(View, [Vec<KeyValue>; N])> {
        let members = self.key("members/");
        let requests = ["id", "leader", "epoch", "trimmed"]
            .map(|name| TxnOp::get(self.key(name), None))
            .into_iter()
            .chain([TxnOp::get(&*members, Some(GetOptions::new().with_prefix()))])
            .chain(more);
        let reply = self.client.txn(Txn::new().and_then(Vec::from_iter(requests))).await?;
        let mut found = found(&reply).into_iter();
        let [id, leader, epoch, trimmed] = [(); 4].map(|()| found.next().and_then(text));
        ensure!(id.as_ref() == Some(&self.id), Lost);
        let member = |it: KeyValue| {
            anyhow::Ok((it.key_str()?[members.len()..].into(), serde_json::from_slice(it.value())?))
        };
        let view = View {
            leader,
            epoch: epoch.context(Lost)?.parse()?,
            trimmed: trimmed.context(Lost)?.parse()?,
            members: found.next().into_iter().flatten().map(member).collect::<Result<_, _>>()?,
        };
        self.status.send_modify(|status| status.leader.clone_from(&view.leader));
        Ok((view, [(); N].map(|()| found.next().unwrap_or_default())))
    }

    /// Keeps any error for the HA state, and logs it when it begins and ends.
    fn record_outcome<T>(&self, outcome: &anyhow::Result<T>) {
        let problem = outcome.as_ref().err().map(|why| format!("{why:#}"));
        self.status.send_modify(|status| {
            match (&status.problem, &problem) {
                (None, Some(why)) => tracing::warn!("{why}; trying again"),
                (Some(_), None) => tracing::info!("the journal is reachable again"),
                _ => {}
            }
            status.leader.take_if(|_| problem.is_some());
            status.problem = problem;
        });
    }
}

/// For each read in a transaction, what it has found.
fn found(reply: &TxnResponse) -> Vec<Vec<KeyValue>> {
    let found = |reply| match reply {
        TxnOpResponse::Get(mut reply) => Some(reply.take_kvs()),
        _ => None,
    };
    reply.op_responses().into_iter().filter_map(found).collect()
}

fn text(found: Vec<KeyValue>) -> Option<String> {
    Some(found.first()?.value_str().ok()?.into())
}
