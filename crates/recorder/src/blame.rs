//! Who was in the way of each waiter at a resource, in time linear in the number of waiters.
//!
//! It divides a wait as [`Resource::blame`] does. A culprit is named by its widest ancestor that is
//! not the waiter's too, so a thousand small jobs of one tenant count as that tenant. The name for
//! any ancestor of the waiter follows from those.

use foldhash::HashMap;
use smallvec::SmallVec;
use tenantry_model::{AnyPoint, CpuSet, Workflow};
use tenantry_policy::{Resource, User};
use tenantry_usage::busiest::MAX_CULPRITS;

/// A culprit with less of a wait than this is not named.
const MIN_SHARE: f64 = 0.01;
/// A wait of fewer seconds a second has no culprits.
const MIN_WAIT: f64 = 1e-6;
const ROOT: usize = 0;
const UNWATCHED: &str = "unwatched";

/// A workflow with its children, or its own work alone. Figures are per second.
#[derive(Clone, Copy)]
pub struct Culprit<'a> {
    pub name: &'a str,
    /// The waiter's time behind it.
    pub wait: f64,
    pub load: f64,
    /// The point at which a limit could hold it back, and its rate there.
    pub flow: Option<(&'a AnyPoint, f64)>,
}

/// One user's wait, divided.
pub struct Blame<'a> {
    pub user: &'a User,
    /// Its time behind its own work.
    pub own: f64,
    /// The load of all others that were in its way.
    pub others_load: f64,
    /// The others, largest first. A part of the wait may be behind none of these.
    pub culprits: SmallVec<[Culprit<'a>; MAX_CULPRITS]>,
}

#[derive(Default)]
struct Node<'a> {
    name: &'a str,
    parent: usize,
    children: Vec<usize>,
    load: f64,
    in_flight: f64,
    protected_load: f64,
    is_inseparable: bool,
    flows: SmallVec<[(&'a AnyPoint, f64); 2]>,
}

/// The users by the parts of their names. Each user is a leaf, which has the name of its parent
/// node if that has other children too.
struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    by_name: HashMap<&'a str, usize>,
    /// For each user.
    leaves: Vec<usize>,
}

/// Shows the `visitor` each user of the resource.
pub fn divide<'a>(resource: &'a Resource, mut visitor: impl FnMut(&Blame<'a>)) {
    let mut tree = Tree::new(&resource.users);
    let mut order = Vec::from_iter(resource.users.iter().enumerate());
    order.sort_by_key(|(_, user)| user.cpus.words());
    for neighbours in order.chunk_by(|(_, a), (_, b)| a.cpus == b.cpus) {
        let cpus = &neighbours[0].1.cpus;
        let (loads, unwatched) = (tree.rank(&resource.users, cpus), resource.unwatched_on(cpus));
        for (at, user) in neighbours {
            let mut blame = Blame { user, own: 0.0, others_load: 0.0, culprits: SmallVec::new() };
            match user.behind.is_empty() {
                _ if user.wait < MIN_WAIT => {}
                true => tree.by_load(tree.leaves[*at], &loads, unwatched, &mut blame),
                false => tree.by_holder(&mut blame),
            }
            blame.culprits.sort_by(|a, b| b.wait.total_cmp(&a.wait));
            let notable = blame.culprits.partition_point(|it| it.wait >= MIN_SHARE * user.wait);
            blame.culprits.truncate(notable.min(MAX_CULPRITS));
            visitor(&blame);
        }
    }
}

/// The name under which `other` is a culprit for `waiter`.
pub fn seen_from<'a>(waiter: &Workflow, other: &'a Workflow) -> &'a str {
    let shared = waiter.parts().zip(other.parts()).take_while(|(a, b)| a == b).count();
    other.lineage().nth(shared).unwrap_or(other.as_str())
}

impl<'a> Tree<'a> {
    fn new(users: &'a [User]) -> Self {
        let mut tree =
            Self { nodes: vec![Node::default()], by_name: HashMap::default(), leaves: Vec::new() };
        tree.nodes.reserve(users.len());
        tree.by_name.reserve(users.len());
        for user in users {
            let named = user.workflow.lineage().fold(ROOT, |parent, name| {
                let next = tree.nodes.len();
                let at = *tree.by_name.entry(name).or_insert(next);
                if at == next { tree.add(parent, name) } else { at }
            });
            tree.leaves.push(named);
        }
        for (number, user) in users.iter().enumerate() {
            let named = tree.leaves[number];
            tree.nodes[named].is_inseparable = user.is_inseparable;
            if !tree.nodes[named].children.is_empty() {
                tree.leaves[number] = tree.add(named, user.workflow.as_str());
            }
            let mut at = tree.leaves[number];
            while at != ROOT {
                tree.nodes[at].add(user);
                at = tree.nodes[at].parent;
            }
            tree.nodes[ROOT].in_flight += user.in_flight();
        }
        tree
    }

    fn add(&mut self, parent: usize, name: &'a str) -> usize {
        let at = self.nodes.len();
        self.nodes.push(Node { name, parent, ..Node::default() });
        self.nodes[parent].children.push(at);
        at
    }

    /// Each node's load on these CPUs, by which it sorts its children.
    fn rank(&mut self, users: &[User], cpus: &CpuSet) -> Vec<f64> {
        let mut loads = vec![0.0; self.nodes.len()];
        for (user, leaf) in users.iter().zip(&self.leaves) {
            loads[*leaf] = user.load * user.cpus.part_shared_with(cpus);
        }
        for at in (1..self.nodes.len()).rev() {
            loads[self.nodes[at].parent] += loads[at];
        }
        for node in &mut self.nodes {
            node.children.sort_unstable_by(|a, b| loads[*b].total_cmp(&loads[*a]));
        }
        loads
    }

    fn by_load(&self, leaf: usize, loads: &[f64], unwatched: f64, blame: &mut Blame<'a>) {
        let user = blame.user;
        let mut rest_load = (loads[ROOT] - loads[leaf]).max(0.0);
        let mut rest_in_flight = self.nodes[ROOT].in_flight - user.in_flight();
        blame.others_load = rest_load + unwatched;
        let total = (blame.others_load + user.load_beside(user)).max(f64::MIN_POSITIVE);
        let wait_behind = |load: f64, in_flight: f64| {
            (user.wait * (load / total)).min(user.longest_wait_behind(in_flight)).max(0.0)
        };
        let mut at = leaf;
        while at != ROOT {
            let parent = self.nodes[at].parent;
            let siblings = self.nodes[parent].children.iter().filter(|other| **other != at);
            for other in siblings.take(MAX_CULPRITS) {
                let (node, load) = (&self.nodes[*other], loads[*other]);
                if load < MIN_SHARE * total {
                    break;
                }
                blame.culprits.push(node.culprit(wait_behind(load, node.in_flight)));
                (rest_load, rest_in_flight) = (rest_load - load, rest_in_flight - node.in_flight);
            }
            at = parent;
        }
        if unwatched > 0.0 {
            let wait = wait_behind(unwatched, unwatched);
            blame.culprits.push(Culprit { name: UNWATCHED, wait, load: unwatched, flow: None });
        }
        let named: f64 = blame.culprits.iter().map(|culprit| culprit.wait).sum();
        blame.own = (user.wait - named - wait_behind(rest_load, rest_in_flight)).max(0.0);
    }

    /// For a resource that knows who held it.
    fn by_holder(&self, blame: &mut Blame<'a>) {
        let user = blame.user;
        let total: f64 = user.behind.iter().map(|(_, wait)| wait).sum();
        let mut waits: HashMap<&str, f64> = HashMap::default();
        for (holder, wait) in &user.behind {
            let wait = user.wait * wait / total.max(f64::MIN_POSITIVE);
            match *holder == user.workflow {
                true => blame.own += wait,
                false => *waits.entry(seen_from(&user.workflow, holder)).or_default() += wait,
            }
        }
        blame.culprits.extend(waits.into_iter().map(|(name, wait)| match self.by_name.get(name) {
            Some(at) => self.nodes[*at].culprit(wait),
            None => Culprit { name, wait, load: 0.0, flow: None },
        }));
        blame.others_load = blame.culprits.iter().map(|culprit| culprit.load).sum();
    }
}

impl<'a> Node<'a> {
    fn add(&mut self, user: &'a User) {
        self.load += user.load;
        self.in_flight += user.in_flight();
        self.protected_load += if user.is_protected { user.load } else { 0.0 };
        for (point, rate) in &user.flows {
            match self.flows.iter_mut().find(|(known, _)| *known == point) {
                Some((_, total)) => *total += rate,
                None => self.flows.push((point, *rate)),
            }
        }
    }

    fn culprit(&self, wait: f64) -> Culprit<'a> {
        let can_be_throttled = !self.is_inseparable && self.protected_load <= self.load / 2.0;
        let flow = self.flows.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1));
        let flow = flow.filter(|_| can_be_throttled && self.load > 0.0);
        Culprit { name: self.name, wait, load: self.load, flow }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_resource(random: &mut fastrand::Rng) -> Resource {
        let names = ["a", "a/x", "a/x/1", "a/y", "a-b", "b/x", "c"];
        let user = |name| {
            let load = 0.1 + random.f64();
            let cpus = CpuSet::from_words(&[random.u64(1..4)]);
            User {
                load,
                hold: load,
                wait: 3.0 * random.f64(),
                cpus,
                ..User::new(Workflow::sanitized(name))
            }
        };
        Resource {
            name: "cpu".parse().unwrap(),
            threshold: 1.0,
            min_capacity: 0.0,
            min_full_load: 0.0,
            has_priority: false,
            users: names.map(user).into(),
            unwatched: vec![0.2, 0.0],
        }
    }

    #[test]
    fn it_agrees_with_the_blame_that_policies_go_by() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let resource = random_resource(&mut random);
            divide(&resource, |Blame { user, own, culprits, .. }| {
                let mut expected: HashMap<String, f64> = HashMap::default();
                for (other, wait) in resource.blame(user) {
                    *expected.entry(seen_from(&user.workflow, &other).into()).or_default() += wait;
                }
                for (name, wait) in expected {
                    let found = culprits.iter().find(|culprit| culprit.name == name);
                    match found
                        .map(|it| it.wait)
                        .or((name == user.workflow.as_str()).then_some(*own))
                    {
                        Some(found) => {
                            assert!((found - wait).abs() < 1e-9, "{name}: {found} {wait}")
                        }
                        None => assert!(wait < MIN_SHARE * user.wait, "{name}: {wait}"),
                    }
                }
            });
        }
    }

    #[test]
    fn a_thousand_small_jobs_count_as_their_tenant() {
        let mut resource = random_resource(&mut fastrand::Rng::with_seed(1));
        let user = |name: &str, load| User {
            load,
            hold: load,
            wait: 0.5,
            ..User::new(Workflow::sanitized(name))
        };
        resource.users = (0..1000).map(|job| user(&format!("etl/{job}"), 0.003)).collect();
        resource.users.extend([user("backup", 1.0), user("web", 0.1)]);
        resource.unwatched.clear();
        let mut of_web = Vec::new();
        divide(&resource, |blame| {
            if blame.user.workflow.as_str() == "web" {
                of_web
                    .extend(blame.culprits.iter().map(|it| format!("{} {:.3}", it.name, it.wait)));
            }
        });
        assert_eq!(of_web, ["etl 0.375", "backup 0.125"]);
    }
}
