//! A caller on another host.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::{LIMIT, LIMIT_MARGIN};

#[test]
fn slow_a_caller_on_another_host_is_charged_and_limited_in_its_own_workflow() {
    let (hosts, link) = (TwoHosts::start(), Link::make());
    let (cluster, [client, _], [_, server]) =
        (&hosts.cluster, hosts.cgroups("etl"), hosts.cgroups("redis"));
    let serve = "redis-server --save '' --protected-mode no";
    let _server = server.sh(format!("exec {} {serve}", link.far.enter())).start();
    link.far.await_listener(6379);
    cluster.tenantry("split redis --by client").env("TENANTRY_DIR", cluster.dir().join("h2")).ok();
    let load = format!("redis-benchmark -h 10.77.0.2 -c 200 -l {}", Protocol::Redis.work(1));
    let _client = client.sh(format!("exec {} {load} > /dev/null", link.near.enter())).start();

    let on_server = || {
        let rows = cluster.rows("--by host");
        let is_it = |row: &&serde_json::Value| row["name"] == "etl" && row["host"] == "h2";
        rows.iter().find(is_it).map_or(0.0, |row| figure(row, "cpu_seconds"))
    };
    eventually("all its connections are known", || {
        let before = (on_server(), server.cpu_seconds());
        std::thread::sleep(std::time::Duration::from_secs(3));
        on_server() - before.0 > 0.95 * (server.cpu_seconds() - before.1)
    });

    let cores_over = |seconds| rate_over(seconds, || server.cpu_seconds() + client.cpu_seconds());
    hold_to(cluster, "etl", LIMIT, cores_over);
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_near("on both hosts", cores_over(10.0), LIMIT, LIMIT_MARGIN);
}
