//! Leader election: campaigning, renewing the lease, and resigning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, Error, PutOptions, Txn, TxnOp};
use tokio::time::{sleep, timeout, timeout_at};

use super::{Etcd, View, found};
use crate::Stop;
use crate::journal::Term;
use crate::journal::term::{Lease, next_epoch};

/// When the leader's host was etcd's leader too, its successor waits for etcd's election, for a
/// second more, and then for all of this again. That still has to come to less than ten seconds.
const LEASE: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_millis(300);
const MAINTAIN_EVERY: Duration = Duration::from_secs(1);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(1);

impl Etcd {
    /// None, if somebody else has been elected since `view`.
    pub(super) async fn campaign(
        self: &Arc<Self>,
        view: &View,
        stop: &Stop,
    ) -> anyhow::Result<Option<Term>> {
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
        let (etcd, term) = (self.clone(), Term::new(epoch, Some(lease.clone()), stop));
        let held = term.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = etcd.renew(&lease) => {}
                () = etcd.maintain(&held) => {}
                () = held.ended().cancelled() => {}
            }
            held.end();
        });
        Ok(Some(term))
    }

    /// Ends when the lease has.
    async fn renew(&self, lease: &Lease) {
        let renew = |mut etcd: etcd_client::Client| async move {
            let asked_at = Instant::now();
            match etcd.lease_keep_alive(lease.id).await {
                Err(Error::LeaseKeepAliveError(_)) => Ok(None),
                renewed => renewed.map(|_| Some(asked_at + LEASE)),
            }
        };
        loop {
            let ends = *lease.ends.lock();
            match timeout_at(ends.into(), self.client.ask(renew)).await {
                Ok(Ok(Some(later))) => *lease.ends.lock() = later,
                _ => return,
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// Keeps the log short. Ends if somebody else turns out to lead.
    async fn maintain(&self, term: &Term) {
        loop {
            let outcome = async {
                let (view, []) = self.view([]).await?;
                let leads = view.epoch == term.epoch && view.leader.is_some();
                if leads {
                    self.publish(&view).await?;
                    self.trim_log(&view).await?;
                }
                Ok(leads)
            };
            let outcome = outcome.await;
            self.record_outcome(&outcome);
            if matches!(outcome, Ok(false)) {
                return;
            }
            sleep(MAINTAIN_EVERY).await;
        }
    }

    /// Lets the next leader in at once. If etcd does not answer, the lease runs out by itself.
    pub async fn resign(&self, term: &Term) {
        self.status.send_modify(|status| status.leader = None);
        let Some(id) = term.lease.as_ref().map(|lease| lease.id) else { return };
        let revoke = self.client.ask(|mut etcd| async move { etcd.lease_revoke(id).await });
        timeout(RESIGN_TIMEOUT, revoke).await.ok();
    }
}
