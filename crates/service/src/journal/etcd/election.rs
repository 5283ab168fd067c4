//! Taking the lead, keeping it, and giving it up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, Error, PutOptions, Txn, TxnOp};
use tokio::time::{sleep, timeout, timeout_at};

use super::{Etcd, View, found};
use crate::Stop;
use crate::journal::Tenure;
use crate::journal::tenure::{Lease, next_epoch};

/// When the leader's host was etcd's leader too, its successor waits for etcd's election, for a
/// second more, and then for all of this again. That still has to come to less than ten seconds.
const LEASE: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_millis(300);
const TEND_EVERY: Duration = Duration::from_secs(1);
const RESIGN_WITHIN: Duration = Duration::from_secs(1);

impl Etcd {
    /// None, if somebody else has been elected since `view`.
    pub(super) async fn campaign(
        self: &Arc<Self>,
        view: &View,
        stop: &Stop,
    ) -> anyhow::Result<Option<Tenure>> {
        let (asked_at, epoch, key) = (Instant::now(), next_epoch(view.epoch), self.key("leader"));
        let grant = |mut etcd: etcd_client::Client| async move {
            etcd.lease_grant(LEASE.as_secs().cast_signed(), None).await
        };
        let id = self.client.ask(grant).await?.id();
        let claim = Txn::new()
            .when([Compare::version(&*key, CompareOp::Equal, 0), self.fence(view.epoch)])
            .and_then([
                TxnOp::put(&*key, &*self.url, Some(PutOptions::new().with_lease(id))),
                TxnOp::put(self.key("epoch"), epoch.to_string(), None),
            ])
            .or_else([TxnOp::get(&*key, None)]);
        let reply = self.client.txn(claim).await?;
        // The claim may have lost to a copy of itself.
        if !reply.succeeded() && !found(&reply).concat().iter().any(|it| it.lease() == id) {
            return Ok(None);
        }
        let lease = Arc::new(Lease { id, ends: (asked_at + LEASE).into() });
        let (etcd, tenure) = (self.clone(), Tenure::leased(epoch, lease.clone(), stop));
        let held = tenure.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = etcd.renew(&lease) => {}
                () = etcd.tend(&held) => {}
                () = held.over().cancelled() => {}
            }
            held.end();
        });
        Ok(Some(tenure))
    }

    /// Ends when the lease has.
    async fn renew(&self, lease: &Lease) {
        let renew = |mut etcd: etcd_client::Client| async move {
            match etcd.lease_keep_alive(lease.id).await {
                Err(Error::LeaseKeepAliveError(_)) => Ok(None),
                renewed => renewed.map(|_| Some(())),
            }
        };
        loop {
            let ends = *lease.ends.lock();
            let timed = |etcd| async move {
                let asked_at = Instant::now();
                Ok(renew(etcd).await?.map(|()| asked_at + LEASE))
            };
            match timeout_at(ends.into(), self.client.ask(timed)).await {
                Ok(Ok(Some(later))) => *lease.ends.lock() = later,
                _ => return,
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// Keeps the log short. Ends if somebody else turns out to lead.
    async fn tend(&self, tenure: &Tenure) {
        loop {
            let tended = async {
                let (view, []) = self.view([]).await?;
                let leads = view.epoch == tenure.epoch && view.leader.is_some();
                if leads {
                    self.publish(&view).await?;
                    self.shorten(&view).await?;
                }
                Ok(leads)
            };
            let tended = tended.await;
            self.note(&tended);
            if matches!(tended, Ok(false)) {
                return;
            }
            sleep(TEND_EVERY).await;
        }
    }

    /// Lets the next leader in at once. If etcd does not answer, the lease runs out by itself.
    pub async fn resign(&self, tenure: &Tenure) {
        self.notes.send_modify(|notes| notes.leader = None);
        let Some(id) = tenure.lease.as_ref().map(|lease| lease.id) else { return };
        let revoke = self.client.ask(|mut etcd| async move { etcd.lease_revoke(id).await });
        timeout(RESIGN_WITHIN, revoke).await.ok();
    }
}
