//! The last known objects, in a file, for a daemon that starts while the API server is unreachable.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenantry_service::json_file;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::{Objects, Pod};

const FORMAT: u32 = 1;
const SAVE_EVERY: Duration = Duration::from_secs(1);

pub struct Snapshot {
    file: PathBuf,
    /// Which pods are worth saving.
    is_wanted: fn(&Pod) -> bool,
    saved: Objects,
}

impl Snapshot {
    /// A file that cannot be read counts as empty, since the API server has all that was in it.
    pub fn load(file: PathBuf, is_wanted: fn(&Pod) -> bool) -> Self {
        let loaded = file.exists().then(|| json_file::load(&file, FORMAT));
        let loaded = loaded.transpose().inspect_err(|why| tracing::warn!("{why:#}"));
        Self { saved: loaded.ok().flatten().unwrap_or_default(), file, is_wanted }
    }

    pub fn objects(&self) -> &Objects {
        &self.saved
    }

    /// Saves each change, until there are no more.
    pub async fn follow(mut self, mut objects: watch::Receiver<Arc<Objects>>) {
        let mut has_failed = false;
        while has_failed || objects.changed().await.is_ok() {
            let all = objects.borrow_and_update().clone();
            match self.save(&all).await {
                Ok(()) => has_failed = false,
                Err(why) if !std::mem::replace(&mut has_failed, true) => {
                    tracing::warn!("cannot save what the API server has said: {why:#}");
                }
                Err(_) => {}
            }
            sleep(SAVE_EVERY).await;
        }
    }

    async fn save(&mut self, all: &Objects) -> anyhow::Result<()> {
        let pods = all.pods.iter().filter(|(_, pod)| (self.is_wanted)(pod));
        let pods = pods.map(|(uid, pod)| (uid.clone(), pod.clone())).collect();
        let wanted = Objects { pods, namespaces: all.namespaces.clone(), problem: None };
        if wanted != self.saved {
            let file = self.file.clone();
            let save = move || json_file::save(&file, FORMAT, &wanted).map(|()| wanted);
            self.saved = spawn_blocking(save).await??;
        }
        Ok(())
    }
}
