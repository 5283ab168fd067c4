//! One query that never comes back to its socket.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::{LIMIT, LIMIT_MARGIN, WINDOW, start};

/// A query that outlasts the test is held to the limit, and the light tenant is no slower.
pub fn assert_limited(servers: &Servers, subject: &Subject) {
    let [short, long] = [1, 100_000].map(|units| subject.admin.protocol.work(units));
    let network = &servers.network;
    let light = Clients::start(network, std::slice::from_ref(&subject.light), &[&short], 10);
    let heavy = Clients::start(network, &subject.heavy[..1], &[&long], 0);
    // Its own CPU time follows the machine's speed, and is most of its latency here.
    let mark = || (light.count(), light.server_seconds());
    let wait_ms_since = |(count, seconds): (usize, f64)| {
        let latencies = light.latencies_since(count);
        1e3 * (mean(&latencies) - (light.server_seconds() - seconds) / latencies.len() as f64)
    };
    let began = mark();
    light.latencies_over(0.5);
    let free = wait_ms_since(began);
    let cores_over = |seconds| rate_over(seconds, || heavy.server_seconds());
    hold_to(&servers.cluster, &subject.rows[0], LIMIT, cores_over);
    let began = mark();
    assert_near("one long query under its limit", cores_over(WINDOW), LIMIT, LIMIT_MARGIN);
    let limited = wait_ms_since(began);
    println!("the other tenant waits {limited:.2} ms beside the limit, and {free:.2} without it");
    assert!(limited <= 1.2 * free + 1.0);
    assert_eq!(heavy.count(), 0, "the query has ended too soon");
}

#[test]
fn slow_one_long_query_in_mariadb_is_limited() {
    let (servers, subject) = start(Kind::Mariadb);
    assert_limited(&servers, &subject);
}
