//! A master's HA state, for its callers, for `tenantry status` and for Prometheus.

use serde::{Deserialize, Serialize};
use tenantry_access::Credentials;

use super::{Epoch, Index, Journal, Master, Term};
use crate::Space;
use crate::metrics::gauges;

/// What following and leading have found out.
#[derive(Default)]
pub(super) struct Status {
    /// Set once the leader's services run.
    pub term: Option<Term>,
    pub leader: Option<String>,
    pub index: Index,
    pub checkpoint: Index,
    pub problem: Option<String>,
}

/// What one master reports of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HaState {
    /// Which kind it is.
    pub daemon: String,
    /// Its release.
    pub version: String,
    /// Whether it serves. If not, it is a standby.
    pub is_leader: bool,
    /// The URL that etcd has for the leader.
    pub leader: Option<String>,
    /// Of its term, if it leads.
    pub epoch: Option<Epoch>,
    /// `embedded` or `etcd`.
    pub journal: String,
    /// The last record that it has.
    pub index: Index,
    /// The last one that its own checkpoint covers.
    pub checkpoint_index: Index,
    /// Why it cannot keep up with the journal.
    pub problem: Option<String>,
    /// The free space in its data folder.
    #[serde(default)]
    pub disk_available_bytes: Option<u64>,
    /// In seconds since 1970.
    pub certificate_expires_seconds: Option<u64>,
}

/// The error for a call that only the leader answers.
#[derive(Debug, thiserror::Error)]
#[error("this {master} is a standby, and {}", match .leader {
    Some(url) => format!("the leader is {url}"),
    None => "none leads at the moment".into(),
})]
pub struct Standby {
    master: Master,
    /// Its URL.
    pub leader: Option<String>,
}

impl Journal {
    /// Checks that this master leads.
    pub fn require_lead(&self) -> Result<(), Standby> {
        let status = self.status.borrow();
        let leads = status.term.as_ref().is_some_and(Term::is_held);
        let standby = || Standby { master: self.master, leader: status.leader.clone() };
        leads.then_some(()).ok_or_else(standby)
    }

    /// Waits until calls can be answered. A master that is alone has no standby's answer to give.
    pub async fn ready(&self) {
        if !self.is_shared() {
            // Cannot fail: `self` holds the sender.
            self.status.subscribe().wait_for(|status| status.term.is_some()).await.ok();
        }
    }

    /// As of now.
    pub(super) fn ha_state(&self) -> HaState {
        let status = self.status.borrow();
        let epoch = status.term.as_ref().filter(|it| it.is_held()).map(|it| it.epoch);
        let own = Credentials::current().and_then(|own| own.identity.clone());
        HaState {
            daemon: self.master.name().into(),
            version: env!("CARGO_PKG_VERSION").into(),
            is_leader: epoch.is_some(),
            leader: status.leader.clone(),
            epoch,
            journal: if self.is_shared() { "etcd" } else { "embedded" }.into(),
            index: status.index,
            checkpoint_index: status.checkpoint,
            problem: status.problem.clone(),
            disk_available_bytes: Space::of(self.dir.path()).ok().map(|space| space.available),
            certificate_expires_seconds: own.map(|identity| identity.expires),
        }
    }

    /// The metrics that every master has. A standby has no others, so that a sum counts nothing twice.
    pub fn metrics(&self) -> prometheus::Result<String> {
        let it = self.ha_state();
        let metrics = [
            ("leader", "Whether this master leads", it.is_leader.into()),
            (
                "journal_reachable",
                "Whether it keeps up with its journal",
                it.problem.is_none().into(),
            ),
            ("journal_index", "The last record that it has", it.index),
            ("journal_checkpoint_index", "The last record in its checkpoint", it.checkpoint_index),
        ];
        let expiry = it.certificate_expires_seconds.map(|time| {
            ("certificate_expiry_timestamp_seconds", "When its certificate expires", time)
        });
        let space = it
            .disk_available_bytes
            .map(|bytes| ("data_folder_available_bytes", "Free space in its data folder", bytes));
        gauges(&[("daemon", &it.daemon)], metrics.into_iter().chain(expiry).chain(space))
    }
}
