//! Placing containers: the lowest dominant share first, with delay scheduling for data locality.

use std::collections::BTreeSet;
use std::time::Duration;

use tenantry_yarn::messages::{Ask, host_of};
use tenantry_yarn::{ApplicationId, Resources};

use super::Cluster;
use super::accounting::Accounting;
use super::application::{AttemptState, Pending};
use super::container::{Container, State};

/// After this, a node is kept for an ask that fits nowhere, or small ones could overtake it for ever.
const RESERVE_AFTER: Duration = Duration::from_secs(10);

impl Cluster {
    pub(super) fn place(&mut self) {
        let mut waiting = self.waiting();
        if waiting.is_empty() {
            return;
        }
        let mut usage = Accounting::of(self);
        let mut has_reserved = false;
        while let Some(id) = self.lowest_share(&waiting, &usage) {
            match self.choose(id, &usage) {
                Some((index, node)) => self.grant(id, index, node, &mut usage),
                None => {
                    has_reserved = has_reserved || self.reserve(id, &mut usage);
                    waiting.remove(&id);
                }
            }
        }
    }

    pub(super) fn waiting(&self) -> BTreeSet<ApplicationId> {
        self.applications
            .iter()
            .filter(|(_, it)| !it.pending.is_empty())
            .map(|(id, _)| *id)
            .collect()
    }

    /// Of equals, the oldest.
    pub(super) fn lowest_share(
        &self,
        among: &BTreeSet<ApplicationId>,
        usage: &Accounting,
    ) -> Option<ApplicationId> {
        let ranked = among.iter().map(|id| (usage.rank(self.applications[id].queue(), *id), *id));
        ranked.reduce(|best, next| if next.0 < best.0 { next } else { best }).map(|(_, id)| id)
    }

    /// The nodes that would do for an ask if they were empty, with the room that they have.
    pub(super) fn candidates<'a>(
        &self,
        Pending { ask, since, origin, .. }: &Pending,
        usage: &'a Accounting,
    ) -> Vec<(&'a String, Resources)> {
        if ask.name.is_master() && !usage.admits_master(ask.resources) {
            return Vec::new();
        }
        let suitable = usage.free.iter().filter(|(node, _)| {
            ask.resources.fits(self.nodes[*node].capacity)
                && origin.as_ref().is_none_or(|origin| origin.admits(ask, node))
        });
        let honours_avoid_list = self.now - *since < self.settings.locality_wait;
        let (avoided, others): (Vec<_>, Vec<_>) = suitable
            .map(|(node, free)| (node, *free))
            .partition(|(node, _)| honours_avoid_list && ask.avoid.contains(node));
        if others.is_empty() { avoided } else { others }
    }

    /// The first ask that can run beside its data, or else the first that has waited for that long enough.
    fn choose(&mut self, id: ApplicationId, usage: &Accounting) -> Option<(usize, String)> {
        let application = &self.applications[&id];
        // What is freed for a starved queue would go back to its victim if it were turned down.
        let is_starved = self.is_overdue(application.queue());
        let mut off_node = Vec::new();
        for (index, pending) in application.pending.iter().enumerate() {
            let ask = &pending.ask;
            if !usage.free.values().any(|free| ask.resources.fits(*free)) {
                continue;
            }
            let all = self.candidates(pending, usage);
            let has_data =
                |(node, _): &&(&String, _)| ask.hosts.iter().any(|host| host == host_of(node));
            let local: Vec<_> = all.iter().filter(has_data).copied().collect();
            match least_loaded(if local.is_empty() { &all } else { &local }, ask, usage) {
                Some(node) => return Some((index, node)),
                None => off_node.extend(least_loaded(&all, ask, usage).map(|node| (index, node))),
            }
        }
        let pending = &mut self.applications.get_mut(&id)?.pending;
        off_node.into_iter().find(|(index, _)| {
            let since = *pending[*index].delayed_since.get_or_insert(self.now);
            is_starved || self.now - since >= self.settings.locality_wait
        })
    }

    fn grant(&mut self, id: ApplicationId, index: usize, node: String, usage: &mut Accounting) {
        let application = self.applications.get_mut(&id).expect("it has just chosen");
        let Pending { ask, origin, .. } = application.pending.remove(index);
        let Ask { name, command, resources, .. } = ask;
        if let Some((session, origin)) = application.session.as_mut().zip(origin) {
            session.on_grant(name.clone(), origin.key, &node);
        }
        if name.is_master() {
            application.set_attempt(AttemptState::Running { node: node.clone() });
            self.changed.insert(id);
        }
        let container = application.container(name);
        usage.occupy(&node, resources);
        usage.charge(&container, application.queue(), resources);
        let state = State::Granted { command };
        self.containers
            .insert(container, Container { node, resources, granted_at: self.now, state });
    }

    /// Takes the node that is nearest to having room out of this round. Masters stay until their
    /// own asks are met, so a node that they keep too full is no use.
    fn reserve(&self, id: ApplicationId, usage: &mut Accounting) -> bool {
        let Some(first) = self.applications[&id].pending.first() else { return false };
        let mut nodes = self.candidates(first, usage);
        if self.now - first.since < RESERVE_AFTER
            || least_loaded(&nodes, &first.ask, usage).is_some()
        {
            return false;
        }
        let masters = self.containers.iter().filter(|(id, it)| id.name.is_master() && it.is_live());
        let masters: Vec<_> = masters.map(|(_, container)| container).collect();
        nodes.retain(|(node, _)| {
            let staying = masters.iter().filter(|it| it.node == **node).map(|it| it.resources);
            first.ask.resources.fits(self.nodes[*node].capacity - staying.sum())
        });
        let lack = |free: Resources| (first.ask.resources - free).dominant_share(usage.total);
        let nearest = nodes.into_iter().min_by(|a, b| lack(a.1).total_cmp(&lack(b.1)));
        nearest.map(|(node, _)| node.clone()).is_some_and(|node| usage.free.remove(&node).is_some())
    }
}

/// Of the nodes that have room for the ask, the one with most. So work spreads over the disks.
fn least_loaded(nodes: &[(&String, Resources)], ask: &Ask, usage: &Accounting) -> Option<String> {
    let free_share = |free: Resources| {
        let cores = Resources { memory_bytes: 0, ..free }.dominant_share(usage.total);
        cores + Resources { cores: 0, ..free }.dominant_share(usage.total)
    };
    let fitting = nodes.iter().filter(|(_, free)| ask.resources.fits(*free));
    fitting
        .max_by(|a, b| free_share(a.1).total_cmp(&free_share(b.1)))
        .map(|(node, _)| (*node).clone())
}
