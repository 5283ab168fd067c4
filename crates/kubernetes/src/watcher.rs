//! Follows pods and namespaces. While the API server is unreachable, the last known ones stay.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use kube::Api;
use kube::runtime::watcher::{self, Event, watcher};
use tenantry_rpc::Backoff;
use tenantry_service::Stop;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::api_server::cause_of;
use crate::objects::Summary;
use crate::snapshot::Snapshot;
use crate::{ApiServer, Namespace, Objects, Pod};

/// Of one kind. Kubernetes is made for 150,000 pods.
const MAX_OBJECTS: usize = 500_000;
/// Each page is held whole, and a pod can have a megabyte.
const PAGE_SIZE: u32 = 100;
const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// A cluster has one or two controllers, and thousands of agents.
const CLUSTER_LONGEST_RETRY: Duration = Duration::from_secs(4);
const NODE_LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A watch that fails sooner is retried as the same outage, although its list has succeeded.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// Changes are published together, this often at most.
const PUBLISH_EVERY: Duration = Duration::from_millis(100);
/// A watch is silent whether nothing happens or the API server hangs, so the server is probed too.
const CLUSTER_PROBE_EVERY: Duration = Duration::from_secs(5);
const NODE_PROBE_EVERY: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// The status of a watch whose resource version has been compacted.
const EXPIRED: u16 = 410;

/// What to watch.
pub enum Selection {
    /// All pods and namespaces.
    Cluster,
    /// The pods of the node with this name.
    Node(String),
}

/// A service that publishes [`Objects`].
pub struct Watcher {
    server: ApiServer,
    selection: Selection,
    snapshot: Snapshot,
    objects: watch::Sender<Arc<Objects>>,
}

/// The objects of one kind, by key.
struct Store<T> {
    current: BTreeMap<Arc<str>, Arc<T>>,
    /// A list that is being read. It replaces the current objects only once it is whole.
    listed: BTreeMap<Arc<str>, Arc<T>>,
    is_synced: bool,
}

impl Watcher {
    /// It begins with what it has last saved in `folder`.
    pub fn new(server: ApiServer, selection: Selection, folder: &Path) -> Self {
        let snapshot = match selection {
            Selection::Cluster => {
                Snapshot::load(folder.join("annotations.json"), |pod| !pod.annotations.is_empty())
            }
            Selection::Node(_) => Snapshot::load(folder.join("pods.json"), |_| true),
        };
        let problem = Some(format!("the API server at {} has not answered yet", server.url));
        let objects = watch::Sender::new(Objects { problem, ..snapshot.objects().clone() }.into());
        Self { server, selection, snapshot, objects }
    }

    /// The objects, now and as they change.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Objects>> {
        self.objects.subscribe()
    }

    /// Runs until `stop`.
    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let Self { server, selection, snapshot, objects } = self;
        let saving = snapshot.follow(objects.subscribe());
        let watching = async {
            let mut backoff = Backoff::up_to(match selection {
                Selection::Cluster => CLUSTER_LONGEST_RETRY,
                Selection::Node(_) => NODE_LONGEST_RETRY,
            });
            loop {
                let began = Instant::now();
                let Err(error) = tokio::select! {
                    failure = follow(&server, &selection, &objects) => failure,
                    failure = probe(&server, &selection) => failure,
                };
                let before = objects.borrow().clone();
                let problem = Some(format!(
                    "cannot watch the API server at {}: {}",
                    server.url,
                    cause_of(&error)
                ));
                if began.elapsed() > HEALTHY_AFTER {
                    backoff.reset();
                }
                if let Some(why) = problem.as_ref().filter(|_| problem != before.problem) {
                    tracing::warn!("{why}");
                    objects.send_replace(Objects { problem, ..Objects::clone(&before) }.into());
                }
                sleep(backoff.delay()).await;
            }
        };
        stop.run_until_cancelled(async { tokio::join!(saving, watching) }).await;
        Ok(())
    }
}

/// Lists and watches, until that fails.
async fn follow(
    server: &ApiServer,
    selection: &Selection,
    objects: &watch::Sender<Arc<Objects>>,
) -> anyhow::Result<Infallible> {
    let Objects { pods, namespaces, .. } = Objects::clone(&objects.borrow());
    let (mut pods, mut namespaces) = (Store::<Pod>::new(pods), Store::<Namespace>::new(namespaces));
    let (all, client) = (watcher::Config::default().page_size(PAGE_SIZE), &server.client);
    let (of_pods, namespace_events) = match selection {
        Selection::Cluster => {
            (all.clone().fields(UNFINISHED), watcher(Api::all(client.clone()), all).boxed())
        }
        // As a kubelet does, it lists from the API server's cache, and not from etcd.
        Selection::Node(name) => {
            namespaces.is_synced = true;
            (
                all.fields(&format!("spec.nodeName={name},{UNFINISHED}")).any_semantic(),
                stream::pending().boxed(),
            )
        }
    };
    let has_labels = matches!(selection, Selection::Node(_));
    let mut pod_events = pin!(watcher(Api::all(client.clone()), of_pods));
    let mut namespace_events = pin!(namespace_events);

    let (mut has_changed, mut publish_at) = (false, Instant::now());
    loop {
        let is_synced = pods.is_synced && namespaces.is_synced;
        has_changed |= tokio::select! {
            Some(event) = pod_events.next() => pods.apply(event, has_labels)?,
            Some(event) = namespace_events.next() => namespaces.apply(event, has_labels)?,
            () = sleep_until(publish_at), if has_changed && is_synced => {
                let (pods, namespaces) = (pods.current.clone(), namespaces.current.clone());
                let before = objects.send_replace(Objects { pods, namespaces, problem: None }.into());
                if before.problem.is_some() {
                    tracing::info!("watching the API server at {}", server.url);
                }
                (has_changed, publish_at) = (false, Instant::now() + PUBLISH_EVERY);
                continue;
            }
        };
    }
}

/// Fails when the API server does not answer.
async fn probe(server: &ApiServer, selection: &Selection) -> anyhow::Result<Infallible> {
    let every = match selection {
        Selection::Cluster => CLUSTER_PROBE_EVERY,
        Selection::Node(_) => NODE_PROBE_EVERY,
    };
    loop {
        sleep(every).await;
        let answer = timeout(PROBE_TIMEOUT, server.client.apiserver_version()).await.ok();
        answer.with_context(|| format!("no answer in {} s", PROBE_TIMEOUT.as_secs()))??;
    }
}

impl<T: Summary> Store<T> {
    fn new(current: BTreeMap<Arc<str>, Arc<T>>) -> Self {
        Self { current, listed: BTreeMap::new(), is_synced: false }
    }

    /// Says whether there is anything to publish. Most changes of a pod are of no interest.
    fn apply(
        &mut self,
        event: watcher::Result<Event<T::Of>>,
        has_labels: bool,
    ) -> anyhow::Result<bool> {
        let count = self.current.len().max(self.listed.len());
        ensure!(count <= MAX_OBJECTS, "it has more than {MAX_OBJECTS} objects of one kind");
        let summarize = |object: T::Of| {
            let key = T::key(&object)?;
            let before = self.current.get(&key).map(Arc::as_ref);
            let others = self.current.values().map(Arc::as_ref).take_while(|_| self.is_synced);
            let before = before.or_else(|| T::predecessor(&object, others));
            Some((key, Arc::new(T::of(object, before, has_labels)?)))
        };
        Ok(match event {
            // The watcher lists again by itself.
            Err(watcher::Error::WatchError(status)) if status.code == EXPIRED => false,
            Err(error) => return Err(error.into()),
            Ok(Event::Init) => {
                self.listed.clear();
                false
            }
            Ok(Event::InitApply(object)) => {
                self.listed.extend(summarize(object));
                false
            }
            Ok(Event::InitDone) => {
                (self.current, self.is_synced) = (std::mem::take(&mut self.listed), true);
                true
            }
            Ok(Event::Apply(object)) => summarize(object)
                .is_some_and(|(key, kept)| self.current.insert(key, kept.clone()) != Some(kept)),
            Ok(Event::Delete(object)) => {
                T::key(&object).and_then(|key| self.current.remove(&key)).is_some()
            }
        })
    }
}
