//! The allocate call of our own masters, which is their heartbeat. It lists all that they want.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use tenantry_yarn::messages::{AllocateRequest, Ask, Exit, FinalStatus, MAX_ASKS, Placement};
use tenantry_yarn::status::Progress;
use tenantry_yarn::{ApiError, ApplicationId, ContainerId, Name};

use super::Cluster;
use super::application::Pending;
use super::container::{Container, State};

/// As JSON, in which a control character takes six bytes.
const MAX_PROGRESS_BYTES: usize = 256 << 10;

impl Cluster {
    pub fn allocate(
        &mut self,
        id: ApplicationId,
        request: AllocateRequest,
    ) -> Result<Vec<Placement>, ApiError> {
        let AllocateRequest { attempt, asks, progress, mut final_status } = request;
        let master =
            self.containers.get(&ContainerId { application: id, attempt, name: Name::master() });
        let checked = self.check_asks(&asks, master).and_then(|()| trim_progress(progress));
        let application = self.applications.get_mut(&id).filter(|it| it.is_current(attempt));
        let application =
            application.ok_or_else(|| ApiError::gone(format!("this master of {id} is over")))?;
        if application.record.submission.context.is_yarn() {
            return Err(ApiError::invalid(format!("{id} has a master that speaks YARN's RPC")));
        }
        application.last_heartbeat = Some(self.now);
        match checked {
            Ok(progress) => application.record.progress = progress,
            Err(why) => _ = final_status.get_or_insert(FinalStatus::Failed(why.to_string())),
        }
        if let Some(final_status) = final_status {
            self.set_final_status(id, final_status);
            return Ok(Vec::new());
        }

        let names: BTreeSet<_> = asks.iter().map(|ask| ask.name.clone()).collect();
        self.prune(id, |it| {
            it.attempt == attempt && (it.name.is_master() || names.contains(&it.name))
        });
        let container =
            |ask: &Ask| ContainerId { application: id, attempt, name: ask.name.clone() };
        let is_new = |ask: &&Ask| !ask.is_placed && !self.containers.contains_key(&container(ask));
        let unplaced = asks.iter().filter(is_new).cloned().collect();
        self.replace_pending(id, unplaced);
        self.schedule();
        Ok(asks.iter().filter_map(|ask| self.placement(container(ask), ask.is_placed)).collect())
    }

    fn check_asks(&self, asks: &[Ask], master: Option<&Container>) -> anyhow::Result<()> {
        ensure!(asks.len() <= MAX_ASKS, "a master may want {MAX_ASKS} containers at a time");
        let mut names = BTreeSet::new();
        for Ask { name, command, resources, is_placed, .. } in asks {
            ensure!(!name.is_master() && names.insert(name), "two containers are called {name}");
            if !is_placed {
                self.check_container(command, *resources, master)?;
            }
        }
        Ok(())
    }

    /// Those that were there before keep the time that they have waited.
    fn replace_pending(&mut self, id: ApplicationId, asks: Vec<Ask>) {
        let Some(application) = self.applications.get_mut(&id) else { return };
        let earlier =
            application.pending.drain(..).map(|it| (it.ask.name, (it.since, it.delayed_since)));
        let earlier: BTreeMap<_, _> = earlier.collect();
        for ask in asks {
            let waited = earlier.get(&ask.name).copied();
            self.is_dirty |= waited.is_none();
            let (since, delayed_since) = waited.unwrap_or((self.now, None));
            application.pending.push(Pending { ask, since, delayed_since, origin: None });
        }
    }

    fn placement(&self, id: ContainerId, was_placed: bool) -> Option<Placement> {
        let (node, end) = match self.containers.get(&id) {
            Some(container) => match &container.state {
                State::Ended { exit, .. } => (container.node.clone(), Some(exit.clone())),
                _ => (container.node.clone(), None),
            },
            None if was_placed && !self.is_recovering() => {
                let why = "no node has reported it since the resource manager restarted";
                (String::new(), Some(Exit::Interrupted(why.into())))
            }
            None => return None,
        };
        Some(Placement { name: id.name, node, end })
    }
}

/// Leaves out the diagnostics and the tasks' statuses that do not fit, since they must not fail a job.
fn trim_progress(progress: Progress) -> anyhow::Result<Progress> {
    let Progress { stages, counters, diagnostics, tasks } = progress;
    let mut kept = Progress { stages, counters, ..Progress::default() };
    let room = MAX_PROGRESS_BYTES.checked_sub(serde_json::to_vec(&kept)?.len());
    let mut room = room.context("a master's progress and counters may come to 256 KiB")?;
    let mut fits = |json: serde_json::Result<Vec<u8>>| {
        // With its comma.
        let left = json.ok().and_then(|json| room.checked_sub(json.len() + 1));
        room = left.unwrap_or(room);
        left.is_some()
    };
    kept.diagnostics =
        diagnostics.into_iter().take_while(|it| fits(serde_json::to_vec(it))).collect();
    kept.tasks = tasks.into_iter().take_while(|it| fits(serde_json::to_vec(it))).collect();
    Ok(kept)
}
