//! Tenants inside a server, on each kernel. The suite `tenants` has the other servers and cases.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

const LIMIT: f64 = 0.1;

fn is_charged_and_limited(kind: Kind) {
    let mut servers = Servers::on(Cluster::start());
    let subject = Subject::start(&mut servers, kind);
    let [heavy, light] = &subject.rows;
    let busy = Pair::busy(&servers, &subject);
    let [heavy_seconds, light_seconds] = busy.run_until(1.0);
    Usage::assert_charged(&servers.cluster, &[(heavy, heavy_seconds), (light, light_seconds)]);

    let pair = Pair::paced(&servers, &subject);
    hold_to(&servers.cluster, heavy, LIMIT, |seconds| pair.heavy_cores_over(seconds));
    assert_near("under its limit", pair.heavy_cores_over(3.0), LIMIT, margin(0.2));
    assert_no_stall(&pair.heavy.latencies_since(0));
    pair.heavy.stop();
    pair.light.stop();
}

#[test]
fn a_role_of_postgresql_is_charged_and_limited_over_tcp_and_a_unix_socket() {
    is_charged_and_limited(Kind::Postgresql);
}

#[test]
fn a_caller_of_redis_is_charged_and_limited() {
    is_charged_and_limited(Kind::Redis);
}

#[test]
fn slow_one_long_query_is_limited_and_runs_free_when_the_agent_is_killed() {
    for kind in [Kind::Postgresql, Kind::Mariadb] {
        let mut servers = Servers::on(Cluster::start());
        let subject = Subject::start(&mut servers, kind);
        let query = subject.admin.protocol.work(100_000);
        let heavy = Clients::start(&servers.network, &subject.heavy[..1], &[&query], 0);
        let cores_over = |seconds| rate_over(seconds, || heavy.server_seconds());
        hold_to(&servers.cluster, &subject.rows[0], LIMIT, cores_over);
        assert_near("under its limit", cores_over(5.0), LIMIT, margin(0.1));
        servers.cluster.agents[0].end(rustix::process::Signal::KILL);
        eventually("it runs free", || cores_over(0.5) > 3.0 * LIMIT);
    }
}
