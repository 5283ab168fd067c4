//! The controller's services that talk to a Kubernetes API server.

use std::path::Path;
use std::sync::Arc;

use tenantry_kubernetes::{ApiServer, EventSender, Objects, Selection, Watcher};
use tenantry_service::{Services, Stop};
use tokio::sync::watch;

use crate::core::{Event, Handle};
use crate::declared::events::Events;

pub struct Kubernetes {
    watcher: Watcher,
    sender: EventSender,
}

impl Kubernetes {
    /// With the core's end of its Events.
    pub fn new(server: ApiServer, folder: &Path, names_neighbours: bool) -> (Self, Events) {
        let (sender, queue) = EventSender::new(server.clone());
        let watcher = Watcher::new(server, Selection::Cluster, folder);
        (Self { watcher, sender }, Events::new(queue, names_neighbours))
    }

    /// Those of the last run, with which the core begins.
    pub fn last_known(&self) -> Arc<Objects> {
        self.watcher.subscribe().borrow().clone()
    }

    pub fn start(self, services: &mut Services, core: Handle) {
        let objects = self.watcher.subscribe();
        services.start("Event sender", |stop| self.sender.run(stop));
        services.start("Kubernetes watcher", |stop| self.watcher.run(stop));
        services.start("Kubernetes relay", |stop| relay(objects, core, stop));
    }
}

async fn relay(
    mut objects: watch::Receiver<Arc<Objects>>,
    core: Handle,
    stop: Stop,
) -> anyhow::Result<()> {
    while let Some(Ok(())) = stop.run_until_cancelled(objects.changed()).await {
        let latest = objects.borrow_and_update().clone();
        core.ask(|reply| Event::KubernetesChanged(latest, reply)).await?;
    }
    Ok(())
}
