//! Stopping containers of queues that have more than their share, for one that has had less for too long.
//!
//! Room is made for one ask at a time, and a victim keeps more than the starved queue has so far. So
//! the room does not go straight back to it, the smallest share only grows, and no two queues take turns.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tenantry_yarn::{ContainerId, Resources};

use super::Cluster;
use super::accounting::Accounting;
use super::application::Pending;
use super::container::{State, StopCause};

/// Shares that are mathematically equal may differ by this much as floating-point numbers.
const ROUNDING: f64 = 1e-9;

impl Cluster {
    pub(super) fn is_overdue(&self, queue: &str) -> bool {
        self.starved
            .get(queue)
            .is_some_and(|since| self.now - *since >= self.settings.preempt_after)
    }

    pub(super) fn preempt(&mut self) {
        if self.containers.values().any(|it| it.state == State::Stopping(StopCause::Preempted)) {
            return;
        }
        let (usage, mut waiting) = (Accounting::of(self), self.waiting());
        let (mut starved, mut to_preempt) = (BTreeMap::new(), None);
        while let Some(id) = self.lowest_share(&waiting, &usage) {
            let (queue, pending) =
                (self.applications[&id].queue(), &self.applications[&id].pending);
            let Some(victims) = self.victims(queue, &pending[0], &usage) else {
                waiting.remove(&id);
                continue;
            };
            waiting.retain(|other| self.applications[other].queue() != queue);
            starved.insert(queue.to_owned(), *self.starved.get(queue).unwrap_or(&self.now));
            to_preempt = to_preempt.or(self.is_overdue(queue).then_some(victims));
        }
        self.starved = starved;
        for id in to_preempt.unwrap_or_default() {
            self.containers.entry(id).and_modify(|container| container.stop(StopCause::Preempted));
        }
    }

    /// The fewest containers on one node whose end makes room for an ask. The youngest go, and no master.
    fn victims(
        &self,
        queue: &str,
        pending: &Pending,
        usage: &Accounting,
    ) -> Option<Vec<ContainerId>> {
        let ask = &pending.ask;
        let own = usage.share_at(queue, usage.held_by(queue));
        let queue_of = |id: &ContainerId| self.applications[&id.application].queue();
        let mut others: Vec<_> = (self.containers.iter())
            .filter(|(id, it)| it.is_wanted() && !id.name.is_master() && queue_of(id) != queue)
            .collect();
        others.sort_by_key(|(_, container)| Reverse(container.granted_at));

        let on_node = |(node, mut free): (&String, Resources)| {
            let (mut victims, mut left) = (Vec::new(), BTreeMap::new());
            for (id, container) in others.iter().filter(|(_, it)| it.node == *node) {
                let held = left.entry(queue_of(id)).or_insert_with(|| usage.held_by(queue_of(id)));
                let after = *held - container.resources;
                if !ask.resources.fits(free) && usage.share_at(queue_of(id), after) > own + ROUNDING
                {
                    (*held, free) = (after, free + container.resources);
                    victims.push((*id).clone());
                }
            }
            ask.resources.fits(free).then_some(victims)
        };
        let fewest =
            self.candidates(pending, usage).into_iter().filter_map(on_node).min_by_key(Vec::len);
        fewest.filter(|victims| !victims.is_empty())
    }
}
