//! A stream to each controller: reports go to all, and the desired state comes from the leader.
//!
//! Only the newest of each is ever waiting, so an outage of any length needs no queue.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow};
use futures_util::future::{join_all, ready};
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tenantry_api::MAX_MESSAGE_BYTES;
use tenantry_api::v1::fleet_client::FleetClient;
use tenantry_api::v1::report::Part;
use tenantry_api::v1::{
    AnswerEnvelope, Containers, DesiredState, Host, LimitsReport, Report, UsageChanges,
    UsageReport, command,
};
use tenantry_rpc::{Address, Backoff};
use tenantry_service::journal::Fence;
use tenantry_service::{Stop, Token};
use tenantry_usage::{Encoder, unix_ms};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::{ReceiverStream, WatchStream};

use crate::desired_state::ReceivedState;
use crate::recorder::{Incidents, RecorderHandle, Request};
use crate::spool::Spool;

const MAX_QUEUED_ANSWERS: usize = 16;
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How long the last report gets to reach the controller. It is in the spool too.
const FINAL_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ControllerClient {
    pub controllers: Vec<Address>,
    pub token_file: Option<PathBuf>,
    pub host: Host,
    pub spool: Spool,
    pub usage: watch::Receiver<Option<Arc<UsageReport>>>,
    pub limits: watch::Receiver<Option<LimitsReport>>,
    pub containers: watch::Receiver<Containers>,
    pub desired: watch::Sender<ReceivedState>,
    pub recorder: RecorderHandle,
    pub leader_state: Mutex<LeaderState>,
}

/// Which controller's desired state counts.
#[derive(Default)]
pub struct LeaderState {
    fence: Fence,
    leader: Option<Address>,
}

impl ControllerClient {
    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let mut connected = join_all(self.controllers.iter().map(|to| self.stay_connected(to)));
        stop.run_until_cancelled(&mut connected).await;
        if !stop.is_cancelled() {
            stop.cancelled().await;
        } else if self.desired.borrow().is_connected {
            timeout(FINAL_REPORT_TIMEOUT, connected).await.ok();
        }
        Ok(())
    }

    /// Returns once the engine has stopped.
    async fn stay_connected(&self, controller: &Address) {
        let (mut backoff, mut last_failure) = (Backoff::up_to(LONGEST_RETRY), String::new());
        loop {
            let mut has_answered = false;
            let outcome = self.exchange(controller, |message| {
                has_answered = true;
                self.on_message(controller, Some(message))
            });
            let failure = format!(
                "{:#}",
                outcome.await.err().unwrap_or_else(|| anyhow!("the connection was closed"))
            );
            self.on_message(controller, None);
            if has_answered {
                backoff.reset();
                last_failure.clear();
            }
            if self.usage.has_changed().is_err() {
                return;
            }
            if failure != last_failure {
                let is_disconnected = !self.desired.borrow().is_connected;
                let consequence = if is_disconnected {
                    ", so usage waits and limits stay as they are"
                } else {
                    ""
                };
                tracing::warn!("no controller at {controller}{consequence}: {failure}");
                last_failure = failure;
            }
            sleep(backoff.delay()).await;
            // The last report of an engine that hangs is no longer true, so wait for a new one.
            let mut reports = self.usage.clone();
            reports.mark_unchanged();
            reports.changed().await.ok();
        }
    }

    /// Takes a controller's message, or the end of its stream. Returns whether it was the leader's.
    fn on_message(&self, from: &Address, message: Option<&DesiredState>) -> bool {
        let mut leader_state = self.leader_state.lock();
        let received_at = Instant::now();
        let message = message
            .filter(|it| !it.is_standby && leader_state.fence.admits(it.leader_epoch, received_at));
        if let Some(message) = message.cloned() {
            leader_state.leader = Some(from.clone());
            self.desired.send_replace(ReceivedState { message, received_at, is_connected: true });
        } else if leader_state.leader.take_if(|leader| leader == from).is_some() {
            self.desired.send_modify(|desired| desired.is_connected = false);
        }
        message.is_some()
    }

    async fn exchange(
        &self,
        controller: &Address,
        mut on_message: impl FnMut(&DesiredState) -> bool,
    ) -> anyhow::Result<()> {
        // Read each time, so that a new token needs no restart.
        let token = self.token_file.as_deref().map(Token::read).transpose()?.map(Token::reveal);
        let connection = controller.connect(token).await?;
        let mut client = FleetClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);

        let spooled = self.spool.reports();
        let mut unstored: Vec<_> =
            spooled.iter().map(|report| (report.epoch, report.elapsed_ms)).collect();
        let (answers, answered) = mpsc::channel(MAX_QUEUED_ANSWERS);
        let reports = self.reports(spooled, answered);

        let refused = |status: tonic::Status| anyhow!("{}", status.message());
        let mut stream = client
            .follow(reports)
            .await
            .map_err(refused)
            .context("it refused this agent")?
            .into_inner();
        tracing::info!("reporting to {controller} as {}", self.host.name);
        while let Some(command) = stream.message().await.map_err(refused)? {
            let request = match command.part {
                Some(command::Part::Desired(desired)) => {
                    if on_message(&desired) {
                        self.spool.discard(&mut unstored, &desired.stored_ms);
                    }
                    continue;
                }
                Some(command::Part::Query(query)) => {
                    Request::Query(query, Instant::now(), answers.clone())
                }
                Some(command::Part::Decisions(reply)) => Request::Keep(reply.decisions),
                None => continue,
            };
            // A query that is dropped times out, and a decision is in the controller's log too.
            self.recorder.requests.try_send(request).ok();
        }
        Ok(())
    }

    /// All that goes to one controller. It ends when the engine has stopped.
    fn reports(
        &self,
        spooled: Vec<UsageReport>,
        answered: mpsc::Receiver<AnswerEnvelope>,
    ) -> impl Stream<Item = Report> + use<> {
        let mut encoder = Encoder::default();
        let spooled = Vec::from_iter(spooled.iter().map(|it| Part::Usage(encoder.encode(it))));
        let mut containers = self.containers.clone();
        let hello = Report {
            containers: Some(containers.borrow_and_update().clone()),
            ..report_of(Part::Hello(self.host.clone()))
        };
        let opening = [hello].into_iter().chain(spooled.into_iter().map(report_of));

        let health = self.recorder.health.clone();
        let usage = WatchStream::new(self.usage.clone()).filter_map(ready).map(move |report| {
            // One borrow: a second would wait behind the recorder's update, which waits for the first.
            let (overload, recorder_problem) = health.borrow().overload_and_problem();
            Some(report_of(Part::Usage(UsageChanges {
                overload,
                recorder_problem,
                ..encoder.encode(&report)
            })))
        });
        let limits = WatchStream::new(self.limits.clone()).filter_map(ready).map(Part::Limits);
        let mut sent = 0;
        let incidents = WatchStream::new(self.recorder.incidents.clone()).flat_map(
            move |mut all: Incidents| {
                all.retain(|(number, _)| *number > sent);
                sent = all.last().map_or(sent, |(number, _)| *number);
                stream::iter(all)
                    .map(|(_, incident)| Part::Incident(Arc::unwrap_or_clone(incident)))
            },
        );
        let answers = ReceiverStream::new(answered).map(Part::Answer);
        let containers = WatchStream::from_changes(containers)
            .map(|it| Report { containers: Some(it), ..Report::default() });
        let others = stream::select(limits, stream::select(incidents, answers)).map(report_of);
        let others = stream::select(others, containers).map(Some);
        let reports = stream::select(usage.chain(stream::iter([None])), others);
        let reports = reports.take_while(|report| ready(report.is_some())).filter_map(ready);
        let stamp = |report| Report { unix_ms: unix_ms(SystemTime::now()), ..report };
        stream::iter(opening).chain(reports).map(stamp)
    }
}

fn report_of(part: Part) -> Report {
    Report { part: Some(part), ..Report::default() }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::thread;

    use futures_util::FutureExt;

    use super::*;
    use crate::recorder::Health;

    #[test]
    fn reports_go_on_while_the_recorder_updates_its_health() {
        const REPORTS: usize = 100_000;
        let folder = tempfile::tempdir().unwrap();
        let (usage_sender, usage) = watch::channel(None);
        let (health_sender, health) = watch::channel(Health::default());
        let client = ControllerClient {
            controllers: Vec::new(),
            token_file: None,
            host: Host::default(),
            spool: Spool::in_folder(folder.path()),
            usage,
            limits: watch::channel(None).1,
            containers: watch::channel(Containers::default()).1,
            desired: watch::channel(ReceivedState::empty()).0,
            recorder: RecorderHandle {
                requests: mpsc::channel(1).0,
                health,
                incidents: watch::channel(Vec::new()).1,
            },
            leader_state: Mutex::default(),
        };
        let (done, made) = std::sync::mpsc::channel();
        thread::spawn(move || while health_sender.send(Health::default()).is_ok() {});
        thread::spawn(move || {
            let (mut reports, mut count) =
                (pin!(client.reports(Vec::new(), mpsc::channel(1).1)), 0);
            for _ in 0..REPORTS {
                usage_sender.send_replace(Some(Arc::default()));
                while let Some(Some(report)) = reports.next().now_or_never() {
                    count += usize::from(matches!(report.part, Some(Part::Usage(_))));
                }
            }
            done.send(count)
        });
        assert_eq!(made.recv_timeout(Duration::from_secs(60)), Ok(REPORTS), "a deadlock");
    }
}
