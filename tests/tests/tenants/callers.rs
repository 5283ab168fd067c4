//! Servers that are split by client.

use rustix::process::Signal;
use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::{LIMIT, LIMIT_MARGIN, assert_charged, assert_limited, start};

fn is_charged_and_limited(kind: Kind, resource: &str) {
    let (servers, subject) = start(kind);
    assert_charged(&servers, &subject, Some(resource));
    assert_limited(&servers, &subject);
}

#[test]
fn a_caller_of_redis_is_charged_named_and_limited() {
    is_charged_and_limited(Kind::Redis, "server:redis");
}

#[test]
fn slow_a_caller_of_mariadb_is_charged_named_and_limited() {
    is_charged_and_limited(Kind::Mariadb, "cpu");
}

#[test]
fn slow_a_caller_of_nginx_is_charged_named_and_limited() {
    is_charged_and_limited(Kind::Nginx, "server:web");
}

#[test]
fn slow_a_split_outlasts_the_agent_and_ends_when_it_is_turned_off() {
    let (mut servers, subject) = start(Kind::Redis);
    let restart = |cluster: &mut Cluster| {
        assert!(cluster.agents[0].end(Signal::TERM).success());
        cluster.start_agent("", "");
    };
    // This connection is older than the next agent.
    let mut connection = subject.light.connect(&servers.network);
    restart(&mut servers.cluster);
    Usage::await_row(&servers.cluster, &subject.rows[1], &mut connection);

    servers.cluster.tenantry("split redis --off").ok();
    for is_restarted in [false, true] {
        if is_restarted {
            restart(&mut servers.cluster);
        }
        let own = || Usage::of(&servers.cluster).cpu_seconds("redis");
        let before = own();
        let truth: f64 = Pair::busy(&servers, &subject).run_until(1.0).iter().sum();
        eventually("the server's own row has it all", || own() - before > 0.9 * truth);
        assert_eq!(Usage::of(&servers.cluster).cpu_seconds(&subject.rows[0]), 0.0);
    }
}

#[test]
fn slow_one_limit_holds_a_client_and_its_server_together() {
    let (servers, _subject) = start(Kind::Redis);
    let [client, server] = ["etl", "redis"].map(|name| servers.cgroup(name));
    for request in [Protocol::Redis.work(1), "get key".into()] {
        let load = format!("redis-benchmark -c 50 -l {request} > /dev/null");
        let _load = client.sh(format!("exec {} {load}", servers.network.enter())).start();
        let cores_over = |time| rate_over(time, || client.cpu_seconds() + server.cpu_seconds());
        hold_to(&servers.cluster, "etl", LIMIT, cores_over);
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert_near(&request, cores_over(10.0), LIMIT, LIMIT_MARGIN);
        servers.cluster.tenantry("limit clear etl").ok();
    }
}
