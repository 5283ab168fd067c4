//! A stream to each controller: reports go up to all, and orders come down from the leader.
//!
//! Only the newest of each is ever waiting, so an outage of any length needs no queue.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tenantry_api::v1::fleet_client::FleetClient;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::{DesiredState, Host, LimitsReport, Report, UsageReport};
use tenantry_api::{Address, MAX_MESSAGE_BYTES};
use tenantry_service::journal::Fence;
use tenantry_service::{Stop, Token};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;

use crate::mandate::Mandate;
use crate::spool::Spool;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How long the last report gets to reach the controller. It is in the spool too.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Uplink {
    pub controllers: Vec<Address>,
    pub token_file: Option<PathBuf>,
    pub host: Host,
    pub spool: Spool,
    pub usage: watch::Receiver<Option<UsageReport>>,
    pub limits: watch::Receiver<Option<LimitsReport>>,
    pub mandate: watch::Sender<Mandate>,
}

/// Whose orders count.
#[derive(Default)]
struct Allegiance {
    fence: Fence,
    leader: Option<Address>,
}

impl Uplink {
    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let allegiance = Mutex::default();
        let streams = self.controllers.iter().map(|to| self.stay_connected(to, &allegiance));
        let mut connected = join_all(streams);
        stop.run_until_cancelled(&mut connected).await;
        if !stop.is_cancelled() {
            stop.cancelled().await;
        } else if self.mandate.borrow().is_connected {
            timeout(FAREWELL, connected).await.ok();
        }
        Ok(())
    }

    /// Returns once the engine has stopped.
    async fn stay_connected(&self, controller: &Address, allegiance: &Mutex<Allegiance>) {
        let (mut pause, mut last_complaint) = (FIRST_RETRY, String::new());
        loop {
            let mut has_answered = false;
            let outcome = self.exchange(controller, |orders| {
                has_answered = true;
                self.heed(controller, Some(orders), allegiance)
            });
            let complaint =
                format!("{:#}", outcome.await.err().unwrap_or_else(|| anyhow!("it hung up")));
            self.heed(controller, None, allegiance);
            if has_answered {
                (pause, last_complaint) = (FIRST_RETRY, String::new());
            }
            if self.usage.has_changed().is_err() {
                return;
            }
            if complaint != last_complaint {
                let is_alone = !self.mandate.borrow().is_connected;
                let sequel =
                    if is_alone { ", so usage waits and limits stay as they are" } else { "" };
                tracing::warn!("no controller at {controller}{sequel}: {complaint}");
                last_complaint = complaint;
            }
            // Jitter keeps a fleet from coming back all at once.
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_RETRY.min(pause * 2);
            // The last word of an engine that hangs is no longer true, so wait for a new one.
            let mut reports = self.usage.clone();
            reports.mark_unchanged();
            reports.changed().await.ok();
        }
    }

    /// Takes a controller's word, or the end of its stream. Returns whether it was the leader's.
    fn heed(
        &self,
        from: &Address,
        orders: Option<&DesiredState>,
        allegiance: &Mutex<Allegiance>,
    ) -> bool {
        let mut allegiance = allegiance.lock();
        let received_at = Instant::now();
        let orders = orders
            .filter(|it| !it.is_standby && allegiance.fence.admits(it.leader_epoch, received_at));
        if let Some(orders) = orders.cloned() {
            allegiance.leader = Some(from.clone());
            self.mandate.send_replace(Mandate { orders, received_at, is_connected: true });
        } else if allegiance.leader.take_if(|leader| leader == from).is_some() {
            self.mandate.send_modify(|mandate| mandate.is_connected = false);
        }
        orders.is_some()
    }

    async fn exchange(
        &self,
        controller: &Address,
        mut heed: impl FnMut(&DesiredState) -> bool,
    ) -> anyhow::Result<()> {
        // Read each time, so that a new token needs no restart.
        let token = self.token_file.as_deref().map(Token::read).transpose()?.map(Token::reveal);
        let connection = controller
            .connect(token)
            .await
            .map_err(|error| anyhow!("{}", anyhow::Error::new(error).root_cause()))?;
        let mut client = FleetClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);

        let spooled = self.spool.reports();
        let mut unstored: Vec<_> =
            spooled.iter().map(|report| (report.epoch, report.elapsed_ms)).collect();
        let opening = [Part::Hello(self.host.clone())]
            .into_iter()
            .chain(spooled.into_iter().map(Part::Usage));
        let usage =
            WatchStream::new(self.usage.clone()).filter_map(|report| report.map(Part::Usage));
        let limits =
            WatchStream::new(self.limits.clone()).filter_map(|report| report.map(Part::Limits));
        let reports = tokio_stream::iter(opening)
            .chain(usage.merge(limits))
            .map(|part| Report { part: Some(part) });

        let refused = |status: tonic::Status| anyhow!("{}", status.message());
        let mut stream = client
            .exchange(reports)
            .await
            .map_err(refused)
            .context("it refused this agent")?
            .into_inner();
        tracing::info!("reporting to {controller} as {}", self.host.name);
        while let Some(orders) = stream.message().await.map_err(refused)? {
            if heed(&orders) {
                self.spool.discard(&mut unstored, &orders.stored_ms);
            }
        }
        Ok(())
    }
}
