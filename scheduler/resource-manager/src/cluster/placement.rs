//! Giving free room to whoever has least, on the node that has their data.

use std::collections::BTreeSet;
use std::time::Duration;

use tenantry_yarn::messages::{Ask, host_of};
use tenantry_yarn::{ApplicationId, Resources};

use super::Cluster;
use super::application::Pending;
use super::books::Books;
use super::container::{Container, State};

/// After this, a node is kept for an ask that fits nowhere, or small ones could overtake it for ever.
const RESERVE_AFTER: Duration = Duration::from_secs(10);

impl Cluster {
    pub(super) fn place(&mut self) {
        let mut hungry = self.hungry();
        if hungry.is_empty() {
            return;
        }
        let mut books = Books::of(self);
        let mut has_reserved = false;
        while let Some(id) = self.neediest(&hungry, &books) {
            match self.choose(id, &books) {
                Some((index, node)) => self.grant(id, index, node, &mut books),
                None => {
                    has_reserved = has_reserved || self.reserve(id, &mut books);
                    hungry.remove(&id);
                }
            }
        }
    }

    pub(super) fn hungry(&self) -> BTreeSet<ApplicationId> {
        self.applications
            .iter()
            .filter(|(_, it)| !it.pending.is_empty())
            .map(|(id, _)| *id)
            .collect()
    }

    /// Of equals, the oldest.
    pub(super) fn neediest(
        &self,
        among: &BTreeSet<ApplicationId>,
        books: &Books,
    ) -> Option<ApplicationId> {
        let ranked = among.iter().map(|id| (books.rank(self.applications[id].queue(), *id), *id));
        ranked.reduce(|best, next| if next.0 < best.0 { next } else { best }).map(|(_, id)| id)
    }

    /// The nodes that would do for an ask if they were empty, with the room that they have.
    pub(super) fn candidates<'a>(
        &self,
        Pending { ask, since, .. }: &Pending,
        books: &'a Books,
    ) -> Vec<(&'a String, Resources)> {
        if ask.name.is_master() && !books.admits_master(ask.resources) {
            return Vec::new();
        }
        let large =
            books.room.iter().filter(|(node, _)| ask.resources.fits(self.nodes[*node].capacity));
        let is_choosy = self.now - *since < self.settings.locality_wait;
        let (avoided, others): (Vec<_>, Vec<_>) = large
            .map(|(node, room)| (node, *room))
            .partition(|(node, _)| is_choosy && ask.avoid.contains(node));
        if others.is_empty() { avoided } else { others }
    }

    /// The first ask that can run beside its data, or else the first that has waited for that long enough.
    fn choose(&mut self, id: ApplicationId, books: &Books) -> Option<(usize, String)> {
        let application = &self.applications[&id];
        // What is freed for a starved queue would go back to its victim if it were turned down.
        let is_starved = self.is_overdue(application.queue());
        let mut far = Vec::new();
        for (index, pending) in application.pending.iter().enumerate() {
            let ask = &pending.ask;
            if !books.room.values().any(|room| ask.resources.fits(*room)) {
                continue;
            }
            let all = self.candidates(pending, books);
            let has_data =
                |(node, _): &&(&String, _)| ask.hosts.iter().any(|host| host == host_of(node));
            let near: Vec<_> = all.iter().filter(has_data).copied().collect();
            match emptiest(if near.is_empty() { &all } else { &near }, ask, books) {
                Some(node) => return Some((index, node)),
                None => far.extend(emptiest(&all, ask, books).map(|node| (index, node))),
            }
        }
        let pending = &mut self.applications.get_mut(&id)?.pending;
        far.into_iter().find(|(index, _)| {
            let since = *pending[*index].picky_since.get_or_insert(self.now);
            is_starved || self.now - since >= self.settings.locality_wait
        })
    }

    fn grant(&mut self, id: ApplicationId, index: usize, node: String, books: &mut Books) {
        let application = self.applications.get_mut(&id).expect("it has just chosen");
        let Ask { name, command, resources, .. } = application.pending.remove(index).ask;
        if name.is_master() {
            application.master_placed(node.clone());
            self.changed.insert(id);
        }
        let container = application.container(name);
        books.occupy(&node, resources);
        books.charge(&container, application.queue(), resources);
        let state = State::Granted { command };
        self.containers
            .insert(container, Container { node, resources, granted_at: self.now, state });
    }

    /// Takes the node that is nearest to having room out of this round. Masters stay until their
    /// own asks are met, so a node that they keep too full is no use.
    fn reserve(&self, id: ApplicationId, books: &mut Books) -> bool {
        let Some(first) = self.applications[&id].pending.first() else { return false };
        let mut nodes = self.candidates(first, books);
        if self.now - first.since < RESERVE_AFTER || emptiest(&nodes, &first.ask, books).is_some() {
            return false;
        }
        let masters =
            self.containers.iter().filter(|(id, it)| id.name.is_master() && it.holds_room());
        let masters: Vec<_> = masters.map(|(_, container)| container).collect();
        nodes.retain(|(node, _)| {
            let staying = masters.iter().filter(|it| it.node == **node).map(|it| it.resources);
            first.ask.resources.fits(self.nodes[*node].capacity - staying.sum())
        });
        let lack = |room: Resources| (first.ask.resources - room).dominant_share(books.total);
        let nearest = nodes.into_iter().min_by(|a, b| lack(a.1).total_cmp(&lack(b.1)));
        nearest.map(|(node, _)| node.clone()).is_some_and(|node| books.room.remove(&node).is_some())
    }
}

/// Of the nodes that have room for the ask, the one with most. So work spreads over the disks.
fn emptiest(nodes: &[(&String, Resources)], ask: &Ask, books: &Books) -> Option<String> {
    let free = |room: Resources| {
        let cores = Resources { memory_bytes: 0, ..room }.dominant_share(books.total);
        cores + Resources { cores: 0, ..room }.dominant_share(books.total)
    };
    let fitting = nodes.iter().filter(|(_, room)| ask.resources.fits(*room));
    fitting.max_by(|a, b| free(a.1).total_cmp(&free(b.1))).map(|(node, _)| (*node).clone())
}
