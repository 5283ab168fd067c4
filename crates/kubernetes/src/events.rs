//! Posts Events, in order, and holds them while the API server is unreachable.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::Api;
use tenantry_rpc::Backoff;
use tenantry_service::Stop;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::api_server::cause_of;
use crate::{ApiServer, Uid};

const MAX_QUEUED: usize = 1000;
/// The API server refuses longer ones.
const MAX_NOTE_BYTES: usize = 1024;
const POST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const REPORTER: &str = "tenantry";

/// Something that a pod's or a namespace's owner should know.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// What it is on.
    pub regarding: Regarding,
    /// Its kind.
    pub reason: Reason,
    /// The message.
    pub note: String,
    /// When it happened.
    pub time: SystemTime,
}

/// A pod, or a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Regarding {
    /// Its identity.
    pub uid: Uid,
    /// The namespace, which also holds the Event.
    pub namespace: String,
    /// The pod's name.
    pub pod: Option<String>,
}

/// The kinds of Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Reason {
    /// An annotation is ignored.
    InvalidAnnotation,
    /// A limit holds the pod back.
    Throttled,
    /// It no longer does.
    Released,
    /// The pod has waited behind other work.
    Slowed,
}

/// A service that posts what is sent to its queue.
pub struct EventSender {
    server: ApiServer,
    queue: mpsc::Receiver<Event>,
}

impl EventSender {
    /// With the other end of its queue.
    pub fn new(server: ApiServer) -> (Self, mpsc::Sender<Event>) {
        let (sender, queue) = mpsc::channel(MAX_QUEUED);
        (Self { server, queue }, sender)
    }

    /// Runs until `stop`.
    pub async fn run(mut self, stop: Stop) -> anyhow::Result<()> {
        let mut has_failed = false;
        let posting = async {
            while let Some(event) = self.queue.recv().await {
                let mut backoff = Backoff::up_to(LONGEST_RETRY);
                while let Err(error) = self.post(&event).await {
                    if !std::mem::replace(&mut has_failed, true) {
                        tracing::warn!("cannot post an Event: {}", cause_of(&error));
                    }
                    if is_final(&error) {
                        break;
                    }
                    sleep(backoff.delay()).await;
                }
                has_failed &= !self.queue.is_empty();
            }
        };
        stop.run_until_cancelled(posting).await;
        stop.cancelled().await;
        Ok(())
    }

    async fn post(&self, Event { regarding, reason, note, time }: &Event) -> anyhow::Result<()> {
        let Regarding { uid, namespace, pod } = regarding;
        let (kind, action) = match reason {
            Reason::InvalidAnnotation => ("Warning", "ReadAnnotations"),
            Reason::Throttled => ("Normal", "Throttle"),
            Reason::Released => ("Normal", "Release"),
            Reason::Slowed => ("Warning", "Observe"),
        };
        let event = events::Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{REPORTER}-")),
                ..ObjectMeta::default()
            },
            regarding: Some(ObjectReference {
                api_version: Some("v1".into()),
                kind: Some(if pod.is_some() { "Pod" } else { "Namespace" }.into()),
                namespace: Some(namespace.clone()),
                name: Some(pod.as_ref().unwrap_or(namespace).clone()),
                uid: Some(uid.to_string()),
                ..ObjectReference::default()
            }),
            event_time: Some(MicroTime((*time).try_into()?)),
            type_: Some(kind.into()),
            action: Some(action.into()),
            reason: Some(<&str>::from(reason).into()),
            note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
            reporting_controller: Some(REPORTER.into()),
            reporting_instance: Some("controller".into()),
            ..events::Event::default()
        };
        let api = Api::namespaced(self.server.client.clone(), namespace);
        timeout(POST_TIMEOUT, api.create(&Default::default(), &event))
            .await
            .context("the API server has not answered")??;
        Ok(())
    }
}

/// Whether the API server has refused this very Event, as it does in a namespace that is being deleted.
fn is_final(error: &anyhow::Error) -> bool {
    let is_client_error = |code: u16| (400..500).contains(&code) && code != 429;
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if is_client_error(status.code))
}
