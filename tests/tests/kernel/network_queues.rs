//! The queues of network limits come with limited traffic, and leave nothing behind.

use rustix::process::Signal;
use tenantry_tests::*;

use crate::network_limits::{iperf3, limited};

/// A sender of 1 MB/s whose packets wait in a queue, and how its namespace was before.
struct Queued {
    link: Link,
    before: String,
    _processes: [Process; 2],
}

impl Queued {
    fn start(cluster: &Cluster) -> Self {
        let link = Link::make();
        link.shape("10gbit");
        eventually("the link is up", || !link.near.configuration().contains("state DOWN"));
        let before = link.near.configuration();
        let _processes =
            iperf3(&link, &cluster.scope.child("etl"), "--parallel 4 --bitrate 2M --length 16k");
        eventually("it sends", || link.traffic().sent > 1e5);
        assert_eq!(link.near.configuration(), before, "watching changes nothing");
        Self { link, before, _processes }
    }

    fn limit(&self, cluster: &Cluster) {
        cluster.limit("etl", "--net-out 100kB/s");
        self.await_queue();
        let during = self.link.near.configuration();
        assert!(during.starts_with(&self.before), "{during}");
    }

    fn await_queue(&self) {
        eventually("it has rules", || self.link.near.configuration().contains("tenantry-"));
        let before = self.link.near.packets_queued();
        eventually("it is queued", || self.link.near.packets_queued() > before);
    }

    fn assert_free_within(&self, seconds: f64) {
        within(seconds, "all is as before", || self.link.near.configuration() == self.before);
        within(5.0, "it runs free", || rate_over(0.5, || self.link.traffic().sent) > 5e5);
    }
}

#[test]
fn nothing_is_left_after_clear_release_or_the_death_of_the_agent() {
    let mut cluster = Cluster::start();
    let queued = Queued::start(&cluster);
    for command in ["limit clear etl", "release"] {
        queued.limit(&cluster);
        cluster.tenantry(command).ok();
        queued.assert_free_within(5.0);
    }
    eventually("the release is known", || cluster.limits()[0]["enforced"] == false);
    queued.limit(&cluster);
    cluster.agents[0].end(Signal::KILL);
    queued.assert_free_within(5.0);
}

#[test]
fn release_frees_the_packets_of_an_agent_that_hangs_and_they_queue_again_when_it_is_back() {
    let cluster = Cluster::start();
    let queued = Queued::start(&cluster);
    queued.limit(&cluster);
    signal(cluster.agents[0].id(), Signal::STOP);
    cluster.tenantry("release").ok();
    queued.assert_free_within(1.0);
    signal(cluster.agents[0].id(), Signal::CONT);
    eventually("the release is known", || cluster.limits()[0]["enforced"] == false);
    queued.limit(&cluster);
}

#[test]
fn slow_the_guardian_frees_the_packets_of_an_agent_that_hangs() {
    let cluster = Cluster::start();
    let queued = Queued::start(&cluster);
    queued.limit(&cluster);
    signal(cluster.agents[0].id(), Signal::STOP);
    queued.assert_free_within(10.0);
    signal(cluster.agents[0].id(), Signal::CONT);
    queued.await_queue();
    eventually("it has its rate again", || {
        (8e4..1.2e5).contains(&rate_over(2.0, || queued.link.traffic().sent))
    });
}

#[test]
fn a_queue_does_not_keep_a_namespace_alive() {
    let (cluster, Link { near, far }) = (Cluster::start(), Link::make());
    let (etl, _server) = (limited(&cluster, "etl", "--net-out 5MB/s"), far.iperf3_server());
    let client = etl.sh(near.iperf3_client("10.77.0.2")).start();
    eventually("it is queued", || near.packets_queued() > Some(5));
    drop(client);
    as_owner(|| sh(format!("ip netns delete $(basename {})", near.file())).ok());
    eventually("its link has gone with it", || !far.configuration().contains("link0"));
}

#[test]
fn slow_traffic_that_cannot_be_queued_lives_and_its_limit_is_not_listed_as_enforced() {
    let (mut cluster, link) = (Cluster::without_agents(), Link::make());
    cluster.start_agent("setpriv --bounding-set -sys_admin", "");
    let etl = limited(&cluster, "etl", "--net-out 100kB/s");
    let [mut client, _server] = iperf3(&link, &etl, "--bitrate 20M");
    eventually("the cause is named", || cluster.caveat().contains("CAP_SYS_ADMIN"));
    assert_eq!(cluster.limits()[0]["enforced"], false);
    assert!(!client.has_ended());
}
