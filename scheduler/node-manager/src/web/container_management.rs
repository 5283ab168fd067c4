//! YARN's `ContainerManagementProtocol`, by which a master starts and stops its own containers.

use std::sync::{Arc, LazyLock};
use std::time::UNIX_EPOCH;

use prost::Message;
use ring::hmac;
use rustix::process::Signal;
use tenantry_hdfs::rpc::{Call, Handshake, Service, TokenKey};
use tenantry_hdfs::{Exception, Kind, Result, bail, ensure};
use tenantry_meter::{Recorder, Workflow};
use tenantry_yarn::hadoop::wire::signal_container::Command;
use tenantry_yarn::hadoop::{AttemptId, MAX_CALL_BYTES, launch_of, token_password, wire};
use tenantry_yarn::messages::Launch;
use tenantry_yarn::{ContainerId, exit_code};

use crate::Node;
use crate::containers::{Containers, Found};

const SHUFFLE_SERVICE: &str = "mapreduce_shuffle";

static RUNTIME: LazyLock<Recorder> = LazyLock::new(|| Recorder::new("jobs.runtime"));

pub struct ContainerManagement(pub Arc<Node>);

/// The master whose token a connection has shown.
#[derive(Clone)]
pub struct Master {
    node: Arc<Node>,
    attempt: AttemptId,
}

impl Service for ContainerManagement {
    type Session = Master;

    const MAX_FRAME_BYTES: u32 = MAX_CALL_BYTES;

    fn runtime() -> &'static Recorder {
        &RUNTIME
    }

    fn token_key(&self) -> Option<&TokenKey> {
        Some(&self.0.tokens.node_key)
    }

    async fn open_session(&self, handshake: Handshake) -> Result<Master> {
        let token = handshake.token.ok_or_else(|| Kind::Denied.because("this needs an NMToken"))?;
        let wire::AttemptIdentifier { attempt, node } = Message::decode(&*token)?;
        let is_here = node == Some(wire::NodeId::of(&self.0.address));
        ensure!(is_here, Kind::InvalidToken, "that NMToken is for another node");
        Ok(Master { node: self.0.clone(), attempt: attempt.into() })
    }

    fn workflow(&self, master: &Master, _: &Call) -> Workflow {
        let app = self.0.apps.get(master.attempt.application);
        app.map(|app| app.workflow.clone()).unwrap_or_default()
    }

    async fn handle(&self, master: &Master, call: &Call) -> Result<Vec<u8>> {
        match call.method.as_str() {
            "startContainers" => call.answer(|it| master.start_all(it)).await,
            "stopContainers" => call.answer(|it| master.stop_all(it)).await,
            "getContainerStatuses" => call.answer(|it| master.statuses(it)).await,
            "signalToContainer" => call.answer(|it| master.signal(it)).await,
            _ => Err(call.unsupported()),
        }
    }
}

impl Master {
    async fn start_all(&self, request: wire::StartContainers) -> Result<wire::Started> {
        let port = wire::NodeId::of(&self.node.address).port.to_be_bytes();
        let shuffle = wire::NamedBytes { name: SHUFFLE_SERVICE.into(), value: port.into() };
        let mut reply = wire::Started { services: vec![shuffle], ..wire::Started::default() };
        for wire::start_containers::Start { context, token } in request.starts {
            let id = wire::ContainerIdentifier::decode(&*token.identifier)?.id;
            let master = self.clone();
            let started = tenantry_meter::spawn_blocking(move || master.start(context, &token));
            match started.await.map_err(|why| Kind::Yarn.because(why))? {
                Ok(()) => reply.succeeded.push(id),
                Err(why) => reply.failed.push(failure(id, why)),
            }
        }
        Ok(reply)
    }

    fn start(&self, context: wire::LaunchContext, token: &wire::Token) -> Result<()> {
        let (node, grant) = (&self.node, self.node.tokens.verify_container(token)?);
        let id = self.own(grant.id)?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        ensure!(grant.node == node.address, Kind::InvalidToken, "{id} is on another node");
        ensure!(now <= grant.expires, Kind::InvalidToken, "the token of {id} has expired");
        let is_current = node.containers.admits(grant.epoch);
        ensure!(is_current, Kind::BadContainer, "{id} is from an earlier resource manager");

        let invalid = |why: anyhow::Error| Kind::Yarn.because(format_args!("{why:#}"));
        if let Some(other) = context.service_data.iter().find(|it| it.name != SHUFFLE_SERVICE) {
            bail!(
                Kind::Yarn,
                "there is no auxiliary service {:?}; for Spark, leave spark.shuffle.service.enabled off",
                other.name
            );
        }
        let shuffle = context.service_data.first();
        let secret = shuffle.map(|it| token_password(&it.value)).transpose().map_err(invalid)?;
        let key = secret.map(|it| hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, it));
        let (command, context) = launch_of(context, grant.user).map_err(invalid)?;
        let (workflow, resources) = (grant.workflow, grant.size.into());
        let submitted_ms = grant.submitted;
        let launch = Launch { id, workflow, command, resources, context, submitted_ms };
        Containers::start(node, launch).map_err(invalid)?;
        if let Some((key, app)) = key.zip(node.apps.get(self.attempt.application)) {
            *app.shuffle_key.lock() = Some(key);
        }
        Ok(())
    }

    /// One that is not here counts as stopped.
    async fn stop_all(&self, request: wire::OnContainers) -> Result<wire::Stopped> {
        let mut reply = wire::Stopped::default();
        for id in request.ids {
            match self.own(id).map(|id| self.node.containers.find(&id)) {
                Err(why) => reply.failed.push(failure(id, why)),
                Ok(found) => {
                    if let Some(Found::Running(control)) = found {
                        control.stop(exit_code::STOPPED_BY_MASTER);
                    }
                    reply.succeeded.push(id);
                }
            }
        }
        Ok(reply)
    }

    async fn statuses(&self, request: wire::OnContainers) -> Result<wire::ContainerStatuses> {
        let mut reply = wire::ContainerStatuses::default();
        for id in request.ids {
            let status = |end| wire::ContainerStatus::of(&id.into(), end);
            match &self.find(id) {
                Ok(Found::Running(_)) => reply.statuses.push(status(None)),
                Ok(Found::Ended(exit, code)) => reply.statuses.push(status(Some((exit, *code)))),
                Err(why) => reply.failed.push(failure(id, why.clone())),
            }
        }
        Ok(reply)
    }

    async fn signal(&self, request: wire::SignalContainer) -> Result<wire::Nothing> {
        if let Found::Running(control) = self.find(request.id)? {
            control.signal(match request.command() {
                Command::ThreadDump => Signal::QUIT,
                Command::GracefulShutdown => Signal::TERM,
                Command::ForcefulShutdown => Signal::KILL,
            });
        }
        Ok(wire::Nothing {})
    }

    fn find(&self, id: wire::ContainerId) -> Result<Found> {
        let id = self.own(id)?;
        let found = self.node.containers.find(&id);
        found.ok_or_else(|| Kind::Yarn.because(format_args!("{id} is not on this node")))
    }

    fn own(&self, id: wire::ContainerId) -> Result<ContainerId> {
        let id = ContainerId::from(id);
        ensure!(AttemptId::from(&id) == self.attempt, Kind::Yarn, "{id} is another master's");
        Ok(id)
    }
}

fn failure(
    id: wire::ContainerId,
    Exception { kind, message }: Exception,
) -> wire::ContainerFailure {
    let exception = wire::container_failure::Exception { message, class: kind.class().into() };
    wire::ContainerFailure { id, exception }
}
