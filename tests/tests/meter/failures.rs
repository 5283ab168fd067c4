//! A daemon whose agent comes and goes.

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn slow_a_daemon_runs_free_without_an_agent_and_is_throttled_whenever_one_works() {
    let mut cluster = Cluster::without_agents();
    cluster.tenantry("limit set etl --point test.request=20/s").ok();
    let daemon =
        Steady::start(cluster.dir(), &cluster.scope.child("daemon"), "", ["", "--compute 1"]);
    let runs_free = || daemon.rate_over(0.5) > 100.0;
    let is_throttled = || (10.0..30.0).contains(&daemon.rate_over(1.0));
    eventually("it runs with no agent", runs_free);

    cluster.start_agent("", "");
    eventually("it finds the agent", is_throttled);
    cluster.agents[0].end(Signal::KILL);
    within(3.0, "it runs free", runs_free);

    cluster.start_agent("", "");
    eventually("it finds the next agent", is_throttled);
    let charged = || figure(named(&cluster.rows(""), "etl"), "cpu_seconds");
    eventually("its threads have new slots", || {
        cluster.rows("").len() > 1 && rate_over(2.0, charged) > 0.01
    });

    signal(cluster.agents[0].id(), Signal::STOP);
    assert!(is_throttled(), "no request waits for an agent that hangs");
    within(10.0, "the limit lapses", runs_free);
    signal(cluster.agents[0].id(), Signal::CONT);
    eventually("it returns with the agent", is_throttled);

    cluster.tenantry("release").ok();
    within(3.0, "it is released", runs_free);
}

#[test]
fn a_daemon_that_hangs_gives_up_its_share_and_confirms_nothing() {
    let cluster = Cluster::start();
    let daemons = [(); 2].map(|()| Steady::plain(cluster.dir(), &cluster.scope.child("daemon")));
    eventually("both run", || daemons.iter().all(|daemon| daemon.total() > 0.0));
    cluster.limit("etl", "--point test.request=200/s");
    signal(daemons[0].id(), Signal::STOP);
    let reply = cluster.tenantry("limit set web --point test.request=1/s --json").json();
    assert_eq!(reply["limits"][0]["caveat"], "a1: the daemon test has not confirmed it");
    within(4.0, "the other has it all", || daemons[1].rate_over(1.0) > 180.0);
}
