//! A standby tails the leader's log, and runs for election when there is none.
//!
//! It polls. A watch on a member that has been cut off would look just like a quiet log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::time::sleep;

use super::log::RECORDS_PER_PAGE;
use super::{Etcd, Lost, View};
use crate::Stop;
use crate::integrity::Damaged;
use crate::journal::writer::LogSize;
use crate::journal::{Archive, Index, Replica, Term};

const POLL_EVERY: Duration = Duration::from_millis(150);
/// How long a master that is not warm leaves an election to the others.
const HEAD_START: Duration = Duration::from_secs(1);

enum Update {
    Records(View, Vec<Vec<u8>>),
    /// The log no longer reaches back far enough.
    Checkpoint(Archive),
}

impl Etcd {
    /// Returns when this master has been elected, and `replica` has all that earlier leaders wrote.
    pub async fn follow(
        self: &Arc<Self>,
        replica: &mut impl Replica,
        stop: &Stop,
    ) -> anyhow::Result<(Term, LogSize)> {
        let own = Archive::from_bytes(&self.checkpoint_bytes().await?);
        let mut size = own
            .with_context(|| format!("cannot read {}", self.file.display()))?
            .load_into(replica)?;
        let (mut won, mut led_at, mut matched) = (None::<Term>, Instant::now(), size.last);
        let mut cannot_campaign = false;
        loop {
            let (asked_at, update) = (Instant::now(), self.poll(size.last).await);
            // An etcd that is full can still be read.
            if update.is_err() || !std::mem::take(&mut cannot_campaign) {
                self.record_outcome(&update);
            }
            let (view, records) = match update {
                Ok(Update::Records(view, records)) => (view, records),
                Ok(Update::Checkpoint(archive)) => {
                    size = archive.load_into(replica)?;
                    matched = size.last;
                    continue;
                }
                Err(why) if why.is::<Lost>() || why.is::<Damaged>() => return Err(why),
                Err(_) => {
                    sleep(POLL_EVERY).await;
                    continue;
                }
            };
            for record in &records {
                replica.apply(record).context("cannot read the journal")?;
                size.add(record.len());
            }
            self.status.send_modify(|status| status.index = size.last);
            if records.len() == RECORDS_PER_PAGE {
                continue;
            }
            replica.caught_up(asked_at);
            if let Some(term) = won.take().filter(|term| !term.ended().is_cancelled()) {
                return Ok((term, size));
            }
            if let Some(leader) = &view.leader {
                led_at = Instant::now();
                // The leader decides when a checkpoint is due. The log is trimmed once another has one too.
                if view.members.get(leader).is_some_and(|leader| leader.checkpoint > matched) {
                    let snapshot = replica.snapshot()?;
                    size.reset(&snapshot);
                    matched = size.last;
                    if let Err(why) = self.checkpoint(size.last, snapshot).await {
                        tracing::warn!("no checkpoint, so the journal grows: {why:#}");
                    }
                }
            } else if replica.is_warm() || led_at.elapsed() > HEAD_START {
                let outcome = self.campaign(&view, stop).await;
                self.record_outcome(&outcome);
                (cannot_campaign, won) = (outcome.is_err(), outcome.unwrap_or(None));
                continue;
            }
            sleep(POLL_EVERY).await;
        }
    }

    async fn poll(self: &Arc<Self>, seen: Index) -> anyhow::Result<Update> {
        let (view, records) = self.page(seen).await?;
        self.publish(&view).await?;
        if view.trimmed > seen {
            return self.fetch(&view).await.map(Update::Checkpoint);
        }
        Ok(Update::Records(view, records))
    }
}
