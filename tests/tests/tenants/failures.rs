//! No connection is left hanging when the agent is gone.

use std::time::Instant;

use rustix::process::Signal;
use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::have_all_advanced;

const LIMIT: f64 = 0.01;

/// Sends the agent each signal while it holds a tenant of each server, and brings it back.
fn fail_open(kinds: &[Kind], signals: impl IntoIterator<Item = Signal>) {
    let mut servers = Servers::on(Cluster::start());
    let subjects: Vec<_> = kinds.iter().map(|&kind| Subject::start(&mut servers, kind)).collect();
    let pairs: Vec<_> = subjects.iter().map(|subject| Pair::paced(&servers, subject)).collect();
    let cluster = &mut servers.cluster;
    for subject in &subjects {
        set_limit(cluster, &subject.rows[0], LIMIT);
    }
    // The servers share a CPU, so even a free one may get little of it.
    let is_held = |pair: &Pair| pair.heavy_cores_over(0.4) < 3.0 * LIMIT;
    let runs_free = |pair: &Pair| {
        let rounds = pair.heavy.rounds();
        pair.heavy_cores_over(0.5) > 3.0 * LIMIT && have_all_advanced(&pair.heavy, &rounds)
    };
    for (number, fault) in signals.into_iter().enumerate() {
        eventually("all are held", || pairs.iter().all(is_held));
        let (began, hangs) = (Instant::now(), fault == Signal::STOP);
        signal(cluster.agents[0].id(), fault);
        let allowed = if hangs { 12.0 } else { 10.0 };
        within(allowed, "every connection runs free", || pairs.iter().all(runs_free));
        println!("{number}: all run free {:.1?} after {fault:?}", began.elapsed());
        if hangs {
            signal(cluster.agents[0].id(), Signal::CONT);
        } else {
            cluster.agents[0].end(fault);
            cluster.start_agent("", "");
        }
    }
    eventually("all are held again", || pairs.iter().all(is_held));
    for clients in pairs.iter().flat_map(|pair| [&pair.heavy, &pair.light]) {
        clients.stop();
    }
}

#[test]
fn tenants_run_free_when_the_agent_is_killed_and_are_held_again_by_the_next() {
    fail_open(&[Kind::Postgresql, Kind::Redis], [Signal::KILL]);
}

#[test]
fn a_tenant_does_not_repay_what_it_used_while_the_agent_hung() {
    let (servers, subject) = crate::checks::start(Kind::Redis);
    let (pair, agent) = (Pair::paced(&servers, &subject), servers.cluster.agents[0].id());
    let cores_over = |seconds| pair.heavy_cores_over(seconds);
    hold_to(&servers.cluster, &subject.rows[0], 0.05, cores_over);
    signal(agent, Signal::STOP);
    within(12.0, "it runs free", || {
        let rounds = pair.heavy.rounds();
        cores_over(1.0) > 0.4 && have_all_advanced(&pair.heavy, &rounds)
    });
    signal(agent, Signal::CONT);
    let count = pair.heavy.count();
    await_held(0.05, cores_over);
    assert_no_stall(&pair.heavy.latencies_since(count));
}

#[test]
fn slow_tenants_run_free_when_the_agent_hangs_or_is_stopped() {
    fail_open(&[Kind::Postgresql, Kind::Mariadb, Kind::Redis], [Signal::STOP, Signal::TERM]);
}

#[test]
fn slow_every_connection_goes_on_after_each_of_100_kills_and_hangs() {
    let signals = [Signal::KILL, Signal::STOP].repeat(50);
    fail_open(&[Kind::Postgresql, Kind::Mariadb, Kind::Redis], signals);
}

#[test]
fn slow_a_long_query_runs_free_when_the_agent_is_killed_or_hangs() {
    for kind in [Kind::Postgresql, Kind::Mariadb] {
        for fault in [Signal::KILL, Signal::STOP] {
            let (servers, subject) = crate::checks::start(kind);
            let query = subject.admin.protocol.work(100_000);
            let heavy = Clients::start(&servers.network, &subject.heavy[..1], &[&query], 0);
            let cores_over = |seconds| rate_over(seconds, || heavy.server_seconds());
            hold_to(&servers.cluster, &subject.rows[0], 0.1, cores_over);
            signal(servers.cluster.agents[0].id(), fault);
            within(12.0, "it runs free", || cores_over(0.3) > 0.5);
            assert_eq!(heavy.count(), 0, "the query has ended too soon");
        }
    }
}
