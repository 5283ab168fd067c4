mod yarn_masters;

use std::collections::BTreeMap;
use std::time::Duration;

use tenantry_yarn::messages::*;
use tenantry_yarn::status::{Cost, Progress, State};
use tenantry_yarn::{ApplicationId, ContainerId, Name, Resources};

use super::{Cluster, Record, Settings};

const GIB: u64 = 1 << 30;

fn size(cores: u32, gib: u64) -> Resources {
    Resources { cores, memory_bytes: gib * GIB }
}

fn settings() -> Settings {
    let queues =
        [("a", 2.0), ("b", 1.0), ("c", 1.0)].map(|(name, weight)| (name.to_owned(), weight)).into();
    let [locality_wait, preempt_after, dead_after] = [5, 15, 30].map(Duration::from_secs);
    Settings { queues, locality_wait, preempt_after, dead_after }
}

type Running = BTreeMap<ContainerId, (Resources, Option<Exit>)>;

/// Nodes that apply each response at once, and masters that keep wanting the same.
struct World {
    cluster: Cluster,
    journal: Vec<Record>,
    nodes: BTreeMap<String, (Resources, Running)>,
    masters: BTreeMap<ApplicationId, Vec<Ask>>,
    ends: Vec<(Name, Exit)>,
    launches: usize,
}

impl World {
    fn with(nodes: &[Resources]) -> Self {
        let nodes = nodes
            .iter()
            .enumerate()
            .map(|(at, size)| (format!("h{at}:1"), (*size, Running::new())));
        let cluster = Cluster::recover(settings(), Vec::new(), Duration::from_secs(1000));
        let (journal, masters, ends) = Default::default();
        let mut world =
            Self { cluster, journal, nodes: nodes.collect(), masters, ends, launches: 0 };
        world.run(1);
        world
    }

    fn submission(&mut self, queue: &str) -> Submission {
        let [name, kind, tenant, queue] = ["n", "k", "t", queue].map(String::from);
        let (id, command, resources) = (
            self.cluster.new_id(),
            vec!["master".into()],
            Resources { cores: 0, memory_bytes: 16 << 20 },
        );
        Submission {
            id,
            name,
            kind,
            tenant,
            queue,
            max_attempts: 2,
            command,
            resources,
            context: LaunchContext::default(),
            scratch: None,
            tags: Default::default(),
        }
    }

    fn submit(&mut self, queue: &str, count: usize, each: Resources) -> ApplicationId {
        let submission = self.submission(queue);
        let ask =
            |at| Ask::anywhere(format!("c{at}").try_into().unwrap(), vec!["task".into()], each);
        let id = submission.id;
        self.masters.insert(id, (0..count).map(ask).collect());
        self.cluster.submit(submission).unwrap();
        id
    }

    fn run(&mut self, seconds: u32) {
        for _ in 0..4 * seconds {
            self.cluster.set_time(self.cluster.now + Duration::from_millis(250));
            self.nodes
                .keys()
                .cloned()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|node| self.heartbeat(node));
            let running = self.nodes.values().flat_map(|(_, running)| running.keys());
            let masters: Vec<_> = running.filter(|id| id.name.is_master()).cloned().collect();
            masters.into_iter().for_each(|master| self.allocate(master));
            self.cluster.tick();
            self.journal.extend(self.cluster.take_changes().into_iter().cloned());
        }
    }

    fn heartbeat(&mut self, node: String) {
        let (capacity, running) = self.nodes.get_mut(&node).unwrap();
        let reported =
            |(id, (resources, end)): (&ContainerId, &(Resources, Option<Exit>))| ContainerStatus {
                id: id.clone(),
                resources: *resources,
                end: end.clone().map(|exit| Completion { exit, code: 1, cost: Cost::default() }),
            };
        let containers = running.iter().map(reported).collect();
        let heartbeat = Heartbeat {
            node,
            incarnation: 1,
            sequence: 0,
            capacity: Some(*capacity),
            containers,
            applications: Vec::new(),
        };
        let response = self.cluster.heartbeat(heartbeat).unwrap();
        running.retain(|id, _| response.keep.contains(id));
        self.launches += response.start.len();
        running
            .extend(response.start.into_iter().map(|launch| (launch.id, (launch.resources, None))));
        assert!(
            running
                .values()
                .filter(|(_, end)| end.is_none())
                .map(|(size, _)| *size)
                .sum::<Resources>()
                .fits(*capacity)
        );
    }

    fn allocate(&mut self, master: ContainerId) {
        let Some(asks) = self.masters.get_mut(&master.application) else { return };
        let request = AllocateRequest {
            attempt: master.attempt,
            asks: asks.clone(),
            ..AllocateRequest::default()
        };
        for Placement { name, end, .. } in
            self.cluster.allocate(master.application, request).unwrap_or_default()
        {
            asks.iter_mut().for_each(|ask| ask.is_placed |= ask.name == name);
            asks.retain(|ask| ask.name != name || end.is_none());
            self.ends.extend(end.map(|end| (name, end)));
        }
    }

    /// The nodes of its containers but the master.
    fn places(&self, id: ApplicationId) -> Vec<&str> {
        let all = self
            .nodes
            .iter()
            .flat_map(|(node, (_, running))| running.keys().map(move |it| (node, it)));
        all.filter(|(_, it)| it.application == id && !it.name.is_master())
            .map(|(node, _)| &node[..2])
            .collect()
    }

    fn end(&mut self, id: ApplicationId, name: &str, end: Exit) {
        let mut all = self.nodes.values_mut().flat_map(|(_, running)| running);
        all.find(|(it, _)| it.application == id && it.name.as_str() == name).unwrap().1.1 =
            Some(end);
    }

    fn restart(&mut self) {
        self.cluster = Cluster::recover(settings(), self.journal.clone(), self.cluster.now);
    }

    fn state(&self, id: ApplicationId) -> State {
        self.cluster.status(id).unwrap().state
    }
}

#[test]
fn a_late_queue_preempts_up_to_its_weight_and_no_further() {
    let mut world = World::with(&[size(4, 8); 3]);
    let light = world.submit("b", 50, size(1, 1));
    world.run(2);
    let heavy = world.submit("a", 50, size(1, 1));
    world.run(14);
    assert_eq!(world.places(light).len(), 12);
    world.run(60);
    assert_eq!([heavy, light].map(|id| world.places(id).len()), [8, 4]);
    assert_eq!(world.ends.len(), 8);
    assert!(
        world
            .ends
            .iter()
            .all(|(_, end)| matches!(end, Exit::Interrupted(why) if why.contains("preempted")))
    );
}

#[test]
fn dominant_shares_are_equal_as_in_the_drf_paper() {
    let mut world = World::with(&[Resources { cores: 9, memory_bytes: 18 * GIB + (32 << 20) }]);
    let ids = [world.submit("b", 9, size(1, 4)), world.submit("c", 9, size(3, 1))];
    world.run(60);
    assert_eq!(ids.map(|id| world.places(id).len()), [3, 2]);
}

#[test]
fn a_task_waits_a_while_for_its_datas_node_unless_there_is_none() {
    let mut world = World::with(&[size(2, 8); 2]);
    let id = world.submit("a", 4, size(1, 1));
    let hosts = ["h1", "h1", "h1", "elsewhere"];
    world
        .masters
        .get_mut(&id)
        .unwrap()
        .iter_mut()
        .zip(hosts)
        .for_each(|(ask, host)| ask.hosts = vec![host.into()]);
    world.run(4);
    assert_eq!(world.places(id), ["h0", "h1", "h1"]);
    world.run(3);
    assert_eq!(world.places(id), ["h0", "h0", "h1", "h1"]);
}

#[test]
fn small_containers_do_not_overtake_a_large_one_for_ever() {
    let mut world = World::with(&[size(4, 8)]);
    let small = world.submit("a", 100, size(1, 1));
    world.run(1);
    let large = world.submit("a", 1, size(3, 1));
    for at in 0..20 {
        world.run(1);
        if world.places(large).is_empty() {
            world.end(small, &format!("c{at}"), Exit::Succeeded);
        }
    }
    assert_eq!([small, large].map(|id| world.places(id).len()), [1, 1]);
}

#[test]
fn a_failed_master_is_replaced_once_and_takes_its_containers_along() {
    let mut world = World::with(&[size(2, 8); 2]);
    let id = world.submit("a", 2, size(1, 1));
    world.run(1);
    world.masters.insert(id, Vec::new());
    world.end(id, "master", Exit::Failed("oops".into()));
    world.run(1);
    let attempts = world.cluster.status(id).unwrap().attempts;
    assert_eq!((world.state(id), world.places(id).len(), attempts.len()), (State::Running, 0, 2));
    assert_ne!(attempts[0].node, attempts[1].node);
    assert!(
        world
            .cluster
            .allocate(id, AllocateRequest { attempt: 1, ..AllocateRequest::default() })
            .is_err()
    );
    world.end(id, "master", Exit::Failed("again".into()));
    world.run(1);
    assert!(world.cluster.status(id).unwrap().message.unwrap().contains("again"));
    assert!(world.cluster.containers.is_empty());
}

#[test]
fn a_restart_starts_nothing_twice_and_finds_out_what_was_lost_meanwhile() {
    let mut world = World::with(&[size(1, 8); 3]);
    let id = world.submit("a", 3, size(1, 1));
    world.run(1);
    let master = world.cluster.status(id).unwrap().attempts[0].node.clone().unwrap();
    let other = world.nodes.keys().find(|node| **node != master).unwrap().clone();
    world.nodes.remove(&other);
    world.restart();
    world.run(29);
    assert_eq!((world.launches, world.ends.len(), world.places(id).len()), (4, 0, 2));
    world.run(2);
    assert!(matches!(world.ends[..], [(_, Exit::Interrupted(_))]), "{:?}", world.ends);
    assert_eq!((world.launches, world.cluster.status(id).unwrap().attempts.len()), (4, 1));
}

#[test]
fn masters_that_are_lost_with_their_nodes_do_not_count_as_failed() {
    let mut world = World::with(&[size(1, 8); 4]);
    let id = world.submit("a", 0, size(1, 1));
    for round in 0..3 {
        world.run(1);
        world.nodes.retain(|_, (_, running)| running.is_empty());
        if round == 1 {
            world.restart();
        }
        world.run(32);
    }
    assert_eq!((world.state(id), world.launches), (State::Running, 4));
}

#[test]
fn the_scratch_directory_goes_after_the_last_container_even_across_a_restart() {
    let mut world = World::with(&[size(1, 8)]);
    let submission = Submission { scratch: "hdfs://n:1/s".parse().ok(), ..world.submission("a") };
    let id = submission.id;
    world.masters.insert(id, Vec::new());
    world.cluster.submit(submission).unwrap();
    world.run(1);
    world.cluster.kill(id).unwrap();
    world.cluster.tick();
    assert!(world.cluster.take_cleanups().is_empty());
    world.run(1);
    world.restart();
    world.run(3);
    assert_eq!((world.cluster.take_cleanups().len(), world.state(id)), (1, State::Running));
    world.cluster.cleanup_done(id);
    assert_eq!(world.state(id), State::Killed);
}

#[test]
fn what_could_never_run_is_refused_with_the_reason() {
    let mut world = World::with(&[size(2, 8)]);
    let good = world.submission("a");
    let file = File::at("hdfs://n:1/f".parse().unwrap(), false);
    let context =
        LaunchContext { files: [("../x".into(), file)].into(), ..LaunchContext::default() };
    for (bad, reason) in [
        (Submission { queue: "z".into(), ..good.clone() }, "there are: a, b, c"),
        (Submission { resources: size(3, 1), ..good.clone() }, "the largest has 2 cores"),
        (Submission { tenant: "a/../b".into(), ..good.clone() }, "cannot run below"),
        (Submission { tenant: "system".into(), ..good.clone() }, "the store's own"),
        (
            Submission { id: ApplicationId { number: 99, ..good.id }, ..good.clone() },
            "not given out",
        ),
        (Submission { context, ..good.clone() }, "name of a file"),
    ] {
        let why = world.cluster.submit(bad).unwrap_err().message;
        assert!(why.contains(reason), "{why}");
    }
    let greedy = world.submit("a", 1, size(1, 9));
    world.run(1);
    assert_eq!(world.state(greedy), State::Failed);
}

#[test]
fn diagnostics_that_do_not_fit_are_left_out_and_only_counters_can_fail_a_job() {
    let mut world = World::with(&[size(1, 8)]);
    let id = world.submit("a", 0, size(1, 1));
    world.run(1);
    let report = |world: &mut World, progress| {
        let request = AllocateRequest { attempt: 1, progress, ..AllocateRequest::default() };
        world.cluster.allocate(id, request).unwrap();
        let kept = world.cluster.status(id).unwrap().progress;
        world.run(3);
        kept
    };
    let diagnostics = vec!["\0".repeat(4096); 20];
    let tasks = (0..20).map(|task| (task.to_string(), "\0".repeat(256))).collect();
    let kept = report(&mut world, Progress { diagnostics, tasks, ..Progress::default() });
    assert_eq!((world.state(id), kept.diagnostics.len()), (State::Running, 10));
    assert!(!kept.tasks.is_empty() && serde_json::to_vec(&kept).unwrap().len() <= 256 << 10);

    let counters = [("g".repeat(256 << 10), BTreeMap::new())].into();
    report(&mut world, Progress { counters, ..Progress::default() });
    assert_eq!(world.state(id), State::Failed);
}

#[test]
fn an_exit_that_no_master_has_seen_survives_a_restart() {
    let mut world = World::with(&[size(1, 8)]);
    let id = world.submit("a", 1, size(1, 1));
    world.run(1);
    world.end(id, "c0", Exit::Succeeded);
    world.heartbeat("h0:1".into());
    world.restart();
    world.run(40);
    assert!(matches!(world.ends[..], [(_, Exit::Succeeded)]), "{:?}", world.ends);
}

#[test]
fn a_node_is_avoided_only_for_a_while_and_masters_that_work_are_not_capped() {
    let mut world = World::with(&[size(1, 8); 2]);
    let submission = Submission { resources: size(1, 5), ..world.submission("a") };
    let first = submission.id;
    world.masters.insert(first, Vec::new());
    world.cluster.submit(submission).unwrap();
    let second = world.submit("a", 1, size(1, 1));
    let taken = world.cluster.status(first).unwrap().attempts[0].node.clone();
    let free = world.nodes.keys().find(|node| Some(*node) != taken.as_ref()).unwrap().clone();
    world.masters.get_mut(&second).unwrap()[0].avoid = vec![free];
    world.run(4);
    assert_eq!((world.state(second), world.places(second).len()), (State::Running, 0));
    world.run(3);
    assert_eq!(world.places(second).len(), 1);
}
