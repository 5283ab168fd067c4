//! Where replicas go. The first is on the writer's host, the second in another rack and the third
//! beside the second, so that a block crosses between racks once and outlives any one of them.
//! Before all of that, no two share a host while another host can take one.

use std::cmp::Reverse;
use std::net::IpAddr;

use fastrand::Rng;

use super::nodes::Spread;
use super::{BlockId, Health, Node, NodeId, Nodes};

/// More would cost traffic between racks, and guard only against losing two at once.
const ENOUGH_RACKS: usize = 2;

impl Nodes {
    /// Whether a node can take a new replica of a block that needs `room`.
    pub fn can_take(&self, node: NodeId, block: BlockId, room: u64) -> bool {
        let Node { health, is_draining, available, to_delete, .. } = &self[node];
        *health == Health::Live
            && !is_draining
            && *available >= room
            && !to_delete.contains_key(&block)
    }

    /// Adds to `chosen` until it has `count` nodes, or no more are `eligible`.
    pub fn place(
        &self,
        chosen: &mut Vec<NodeId>,
        count: usize,
        writer: Option<IpAddr>,
        eligible: impl Fn(NodeId) -> bool,
        rng: &mut Rng,
    ) {
        let mut free: Vec<_> = self
            .all()
            .map(|(id, _)| id)
            .filter(|id| !chosen.contains(id) && eligible(*id))
            .collect();
        rng.shuffle(&mut free);
        while chosen.len() < count && !free.is_empty() {
            let is_ideal = |node: &Node| match **chosen {
                [] => writer.is_some_and(|ip| node.host_ips.contains(&ip)),
                [first, ..] if self.share_one_rack(chosen) => node.rack != self[first].rack,
                [_, second] => node.rack == self[second].rack,
                _ => true,
            };
            let is_new_host =
                |node: &Node| chosen.iter().all(|it| self[*it].address.ip != node.address.ip);
            let first =
                |is_it: &dyn Fn(&Node) -> bool| free.iter().position(|id| is_it(&self[*id]));
            let at = first(&|node| is_new_host(node) && is_ideal(node))
                .or_else(|| first(&is_new_host))
                .or_else(|| first(&is_ideal))
                .unwrap_or(0);
            chosen.push(free.swap_remove(at));
        }
    }

    /// The replica that can best be spared: on the host and then in the rack that has most, on the fullest node.
    pub fn choose_excess(&self, holders: &[NodeId]) -> Option<NodeId> {
        let count = |is_beside: &dyn Fn(&Node) -> bool| {
            holders.iter().filter(|it| is_beside(&self[**it])).count()
        };
        holders.iter().copied().max_by_key(|id| {
            let node = &self[*id];
            let on_host = count(&|other| other.address.ip == node.address.ip);
            (on_host, count(&|other| other.rack == node.rack), Reverse(node.available))
        })
    }

    /// Whether so many replicas could be on more hosts, or in two racks and are in one.
    pub fn are_misplaced(&self, holders: &[NodeId]) -> bool {
        let (has, count) = (self.spread_of(holders), holders.len());
        has.hosts < self.spread.hosts.min(count)
            || has.racks < self.spread.racks.min(count).min(ENOUGH_RACKS)
    }

    /// Whether the replicas are spread better with one on `target`, once the spare one has gone.
    pub fn would_improve(&self, holders: &[NodeId], target: NodeId) -> bool {
        let mut after = [holders, &[target]].concat();
        let excess = self.choose_excess(&after);
        after.retain(|node| Some(*node) != excess);
        self.spread_of(&after) > self.spread_of(holders)
    }

    /// Sorts for a reader: the healthy first, and among them those on its host and then in its rack.
    pub fn sort_for(&self, reader: IpAddr, nodes: &mut [NodeId]) {
        let is_local = |node: &Node| node.host_ips.contains(&reader);
        let neighbour = self.all().find(|&(_, node)| is_local(node));
        let rack = neighbour.map(|(_, node)| &node.rack);
        fastrand::shuffle(nodes);
        nodes.sort_by_key(|id| {
            let node = &self[*id];
            (node.health, node.is_draining, !is_local(node), Some(&node.rack) != rack)
        });
    }

    fn spread_of(&self, nodes: &[NodeId]) -> Spread {
        let distinct = |name: fn(&Node) -> &str| {
            let is_first = |at: &usize| {
                nodes[..*at].iter().all(|it| name(&self[*it]) != name(&self[nodes[*at]]))
            };
            (0..nodes.len()).filter(is_first).count()
        };
        Spread {
            hosts: distinct(|node| &node.address.ip),
            racks: distinct(|node| &node.rack).min(ENOUGH_RACKS),
        }
    }

    fn share_one_rack(&self, nodes: &[NodeId]) -> bool {
        nodes.windows(2).all(|pair| self[pair[0]].rack == self[pair[1]].rack)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    /// Where the clients on the host `a2` call from.
    const A2: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));

    fn three_racks() -> Nodes {
        let mut nodes = Nodes::default();
        for name in ["a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2"] {
            let id = nodes.get_or_add(name);
            (nodes[id].address.ip, nodes[id].rack) = (name.into(), name[..1].into());
            nodes[id].host_ips.extend((name == "a2").then_some(A2));
        }
        nodes
    }

    #[test]
    fn a_block_starts_at_its_writer_and_has_two_replicas_in_one_other_rack() {
        let nodes = three_racks();
        for seed in 0..50 {
            let mut chosen = Vec::new();
            nodes.place(&mut chosen, 3, Some(A2), |_| true, &mut Rng::with_seed(seed));
            let [first, second, third] = [0, 1, 2].map(|at| &nodes[chosen[at]]);
            assert_eq!(first.address.ip, "a2");
            assert!(second.rack != "a" && second.rack == third.rack && chosen[1] != chosen[2]);
            assert_ne!(nodes.choose_excess(&chosen), Some(chosen[0]));
        }
    }

    #[test]
    fn a_reader_gets_its_host_first_and_then_its_rack() {
        let nodes = three_racks();
        for _ in 0..50 {
            let mut holders = ["b1", "c1", "a3", "a2"].map(|name| nodes.find(name).unwrap());
            nodes.sort_for(A2, &mut holders);
            assert_eq!([0, 1].map(|at| nodes[holders[at]].address.ip.as_str()), ["a2", "a3"]);
        }
    }

    #[test]
    fn with_several_nodes_on_each_host_a_block_has_one_replica_on_each() {
        let mut nodes = Nodes::default();
        for number in 0..12 {
            let id = nodes.get_or_add(&number.to_string());
            nodes[id].address.ip = format!("h{}", number / 4);
        }
        for seed in 0..400 {
            let mut chosen = Vec::new();
            nodes.place(&mut chosen, 3, None, |_| true, &mut Rng::with_seed(seed));
            assert_eq!(nodes.spread_of(&chosen).hosts, 3);
        }
    }

    #[test]
    fn with_too_few_nodes_it_takes_what_there_is() {
        let (nodes, mut chosen) = (three_racks(), Vec::new());
        nodes.place(&mut chosen, 3, None, |id| nodes[id].rack == "c", &mut Rng::with_seed(1));
        assert_eq!(chosen.len(), 2);
    }
}
