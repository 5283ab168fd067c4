//! What a master's heartbeat changes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use tenantry_yarn::messages::{Ask, End, MAX_ASKS, Placement, Verdict, Wishes};
use tenantry_yarn::status::Progress;
use tenantry_yarn::{ApplicationId, ContainerId, Name, Refusal};

use super::Cluster;
use super::application::Pending;
use super::container::{Container, State};

const MAX_PROGRESS_BYTES: usize = 256 << 10;
const MAX_REASON_BYTES: usize = 16 << 10;

impl Cluster {
    pub fn wish(&mut self, id: ApplicationId, wishes: Wishes) -> Result<Vec<Placement>, Refusal> {
        let Wishes { attempt, asks, progress, mut verdict } = wishes;
        let master =
            self.containers.get(&ContainerId { application: id, attempt, name: Name::master() });
        let checked = self.check_wishes(&asks, &progress, master);
        let application = self.applications.get_mut(&id).filter(|it| it.is_current(attempt));
        let application = application
            .ok_or_else(|| Refusal::dismissed(format!("this master of {id} is over")))?;
        application.heard_at = Some(self.now);
        match checked {
            Ok(()) => application.record.progress = progress,
            Err(why) => _ = verdict.get_or_insert(Verdict::Failed(why.to_string())),
        }
        if let Some(mut verdict) = verdict {
            if let Verdict::Failed(why) = &mut verdict {
                why.truncate(why.floor_char_boundary(MAX_REASON_BYTES));
            }
            self.decide(id, verdict);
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
        self.settle();
        Ok(asks.iter().filter_map(|ask| self.placement(container(ask), ask.is_placed)).collect())
    }

    fn check_wishes(
        &self,
        asks: &[Ask],
        progress: &Progress,
        master: Option<&Container>,
    ) -> anyhow::Result<()> {
        ensure!(asks.len() <= MAX_ASKS, "a master may want {MAX_ASKS} containers at a time");
        ensure!(
            serde_json::to_vec(progress)?.len() <= MAX_PROGRESS_BYTES,
            "a master's progress and counters may come to 256 KiB"
        );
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
            application.pending.drain(..).map(|it| (it.ask.name, (it.since, it.picky_since)));
        let earlier: BTreeMap<_, _> = earlier.collect();
        for ask in asks {
            let waited = earlier.get(&ask.name).copied();
            self.is_stale |= waited.is_none();
            let (since, picky_since) = waited.unwrap_or((self.now, None));
            application.pending.push(Pending { ask, since, picky_since });
        }
    }

    fn placement(&self, id: ContainerId, was_placed: bool) -> Option<Placement> {
        let (node, end) = match self.containers.get(&id) {
            Some(container) => match &container.state {
                State::Ended(end) => (container.node.clone(), Some(end.clone())),
                _ => (container.node.clone(), None),
            },
            None if was_placed && !self.is_recovering() => {
                let why = "no node has reported it since the resource manager restarted";
                (String::new(), Some(End::Interrupted(why.into())))
            }
            None => return None,
        };
        Some(Placement { name: id.name, node, end })
    }
}
