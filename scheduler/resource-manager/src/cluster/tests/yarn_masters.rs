//! Masters that speak YARN's protocol, and start their containers themselves.

use tenantry_hdfs::{Kind, Result};
use tenantry_yarn::exit_code;
use tenantry_yarn::hadoop::{AttemptId, wire};
use tenantry_yarn::messages::{Exit, FinalStatus};
use tenantry_yarn::status::{Endpoint, State};

use super::{World, size};
use crate::cluster::Allocation;
use crate::cluster::yarn_requests::RequestTable;

struct Master {
    attempt: AttemptId,
    response_id: i32,
}

fn want(count: i32, priority: i32, place: &str) -> wire::ResourceRequest {
    let (priority, size) = (wire::Priority { value: priority }, size(1, 1).into());
    wire::ResourceRequest { priority, place: place.into(), size, count, ..Default::default() }
}

fn asking(requests: Vec<wire::ResourceRequest>) -> wire::Allocate {
    wire::Allocate { requests, ..wire::Allocate::default() }
}

impl Master {
    fn start(world: &mut World) -> Self {
        let mut submission = world.submission("a");
        submission.context.token_file = Some(String::new());
        let attempt = AttemptId { application: submission.id, number: 1 };
        world.cluster.submit(submission).unwrap();
        world.run(1);
        let mut master = Self { attempt, response_id: 0 };
        master.register(world);
        master
    }

    fn register(&mut self, world: &mut World) {
        let endpoint = Endpoint { host: "h".into(), rpc_port: 1, tracking_url: String::new() };
        world.cluster.register_master(self.attempt, endpoint).unwrap();
        self.response_id = 0;
    }

    fn allocate(&mut self, world: &mut World, request: wire::Allocate) -> Result<Allocation> {
        let request = wire::Allocate { response_id: self.response_id, ..request };
        let allocation = world.cluster.allocate_for_yarn(self.attempt, request)?;
        self.response_id = allocation.reply.response_id;
        Ok(allocation)
    }

    /// Starts what it is granted in so many seconds, and returns each one's host and priority.
    fn run(&mut self, world: &mut World, seconds: u32, mut request: wire::Allocate) -> Vec<String> {
        let mut started = Vec::new();
        for _ in 0..seconds {
            for (grant, key) in self.allocate(world, std::mem::take(&mut request)).unwrap().grants {
                started.push(format!("{} {}", &grant.node[..2], key.priority));
                let running = &mut world.nodes.get_mut(&grant.node).unwrap().1;
                assert!(running.insert(grant.id, (grant.resources, None)).is_none());
            }
            world.run(1);
        }
        started
    }
}

#[test]
fn the_count_for_anywhere_is_granted_once_and_the_most_urgent_first() {
    let mut world = World::with(&[size(4, 8)]);
    let mut master = Master::start(&mut world);
    let requests =
        vec![want(3, 20, "*"), want(3, 20, "h0"), want(3, 20, "/rack"), want(2, 10, "*")];
    assert_eq!(master.run(&mut world, 30, asking(requests)), ["h0 10", "h0 10", "h0 20", "h0 20"]);
    assert_eq!(master.allocate(&mut world, asking(vec![])).unwrap().reply.headroom.cores, 0);

    world.nodes.insert("h1:1".into(), (size(4, 8), Default::default()));
    assert_eq!(master.run(&mut world, 30, asking(vec![])), ["h1 20"]);
}

#[test]
fn a_preferred_host_is_used_and_a_blacklisted_one_is_not() {
    let mut world = World::with(&[size(2, 8); 3]);
    let mut master = Master::start(&mut world);
    assert_eq!(
        master.run(&mut world, 2, asking(vec![want(1, 1, "*"), want(1, 1, "h2")])),
        ["h2 1"]
    );

    let mut request = asking(vec![want(9, 2, "*")]);
    request.blacklist.additions = vec!["h0".into(), "h2".into()];
    assert_eq!(master.run(&mut world, 60, request), ["h1 2", "h1 2"]);
}

#[test]
fn only_the_rows_that_an_update_leaves_count_towards_the_limit() {
    let mut table = RequestTable::new(0);
    let mut update = |hosts: std::ops::Range<u32>, count, blacklisted: u32| {
        let additions = (0..blacklisted).map(|at| format!("b{at}")).collect();
        let blacklist = wire::allocate::Blacklist { additions, removals: Vec::new() };
        table.update(hosts.map(|at| want(count, 1, &format!("h{at}"))).collect(), blacklist).is_ok()
    };
    assert!(update(0..60_000, 1, 30_000));
    assert!(update(0..50_000, 2, 30_000), "none of these is new");
    assert!(!update(60_000..70_000, 1, 0), "with the row for anywhere, that is one too many");
    assert!(update(70_000..79_999, 1, 0), "the refused update has left nothing");
    assert!(update(0..10, 0, 30_010), "what it removes makes room for what it adds");
}

#[test]
fn a_grant_that_is_never_started_is_taken_back() {
    let mut world = World::with(&[size(1, 8)]);
    let mut master = Master::start(&mut world);
    assert_eq!(master.allocate(&mut world, asking(vec![want(1, 1, "*")])).unwrap().grants.len(), 1);
    let ends = (1..700).flat_map(|second| {
        world.run(1);
        let completed = master.allocate(&mut world, asking(vec![])).unwrap().reply.completed;
        completed.into_iter().map(move |status| (second, status.exit_code()))
    });
    assert_eq!(Vec::from_iter(ends), [(601, exit_code::ABORTED)]);
}

#[test]
fn after_a_restart_it_registers_again_keeps_its_containers_and_gets_new_ids() {
    let mut world = World::with(&[size(3, 8)]);
    let mut master = Master::start(&mut world);
    assert_eq!(master.run(&mut world, 2, asking(vec![want(2, 1, "*")])).len(), 2);
    world.restart();
    let refused = master.allocate(&mut world, asking(vec![])).err().unwrap();
    assert_eq!(refused.kind, Kind::NotRegistered);

    master.register(&mut world);
    assert_eq!(master.run(&mut world, 60, asking(vec![want(2, 1, "*")])).len(), 1);
    assert_eq!((world.places(master.attempt.application).len(), world.launches), (3, 1));
}

#[test]
fn only_unregistering_ends_it_well() {
    let mut world = World::with(&[size(3, 8)]);
    let [silent, finished] = [(); 2].map(|()| Master::start(&mut world).attempt);
    world.cluster.finish_master(finished, FinalStatus::Succeeded).unwrap();
    let name = tenantry_yarn::Name::master();
    world.end(silent.application, name.as_str(), Exit::Succeeded);
    world.end(finished.application, name.as_str(), Exit::Failed("it exited with 1".into()));
    world.run(5);
    assert_eq!(world.state(finished.application), State::Finished);
    let attempts = world.cluster.status(silent.application).unwrap().attempts;
    assert!(attempts.len() == 2 && attempts[0].failure.is_some());
}
