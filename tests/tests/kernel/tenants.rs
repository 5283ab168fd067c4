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
