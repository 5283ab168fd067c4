//! One query that never comes back to its socket.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::{LIMIT, LIMIT_MARGIN, WINDOW, assert_no_slower, start};

/// The query is held to the limit, and the light tenant is no slower. It outlasts the test.
pub fn assert_limited(servers: &Servers, subject: &Subject) {
    let [short, long] = [1, 100_000].map(|units| subject.admin.protocol.work(units));
    let network = &servers.network;
    let light = Clients::start(network, std::slice::from_ref(&subject.light), &[&short], 10);
    let heavy = Clients::start(network, &subject.heavy[..1], &[&long], 0);
    let free = light.latencies_over(0.5);
    let cores_over = |seconds| rate_over(seconds, || heavy.server_seconds());
    hold_to(&servers.cluster, &subject.rows[0], LIMIT, cores_over);
    let count = light.count();
    assert_near("one long query under its limit", cores_over(WINDOW), LIMIT, LIMIT_MARGIN);
    assert_no_slower(&light.latencies_since(count), &free);
    assert_eq!(heavy.count(), 0, "the query has ended");
}

#[test]
fn slow_one_long_query_in_mariadb_is_limited() {
    let (servers, subject) = start(Kind::Mariadb);
    assert_limited(&servers, &subject);
}
