//! A latency target on one role, against another role of the same server.

use std::fs::File;
use std::thread::{self, sleep};
use std::time::Duration;

use rustix::fs::{Advice, fadvise};
use tenantry_tests::scenarios::{Measurement, quantile};
use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::start_postgresql;

fn measure(shop: &Clients, seconds: usize) -> Measurement {
    let p99s = (0..seconds).map(|_| quantile(shop.latencies_over(1.0), 0.99)).collect();
    Measurement { p99s, ..Measurement::default() }
}

/// The target is this part of the p99 that the shop has with no policy.
fn assert_protected(cluster: &Cluster, shop: &Clients, analytics: &[Clients], part: f64) {
    let free = measure(shop, 4);
    let target = part * free.median_p99();
    let micros = (target * 1e6).round();
    cluster.apply_policy(
        &format!("kind = 'latency-slo'\nworkflow.'pg/shop'.latency = '{micros}us'"),
        "",
    );
    measure(shop, 3);
    let queries = || analytics.iter().map(Clients::count).sum::<usize>();
    let before = queries();
    let throttled = measure(shop, 20);
    let queries = queries() - before;
    println!("with no policy, {:.4?}; against {target:.4} s, {:.4?}", free.p99s, throttled.p99s);
    println!("analytics has ended {queries} queries");
    let decisions = cluster.decisions();
    assert!(throttled.met(target) > 0.8 && queries > 0, "{}", cluster.tenantry("decisions").ok());
    let throttles: Vec<_> = decisions.iter().filter(|one| one["action"] == "throttle").collect();
    let is_right = throttles.iter().all(|one| one["workflow"] == "pg/analytics");
    assert!(is_right && !throttles.is_empty(), "{decisions:?}");
}

#[test]
fn slow_a_target_is_met_on_the_cpu() {
    let spec = PostgresqlSpec { launcher: "taskset -c 0", ..Default::default() };
    let (servers, _server) = start_postgresql(spec);
    let start = |role, connections, units, pause_ms| {
        let callers = vec![Postgresql::caller(role); connections];
        Clients::start(&servers.network, &callers, &[&Protocol::Postgresql.work(units)], pause_ms)
    };
    let (shop, analytics) = (start("shop", 4, 1, 50), start("analytics", 24, 4, 0));
    assert_protected(&servers.cluster, &shop, &[analytics], 0.4);
}

#[test]
fn slow_a_target_is_met_on_a_disk() {
    let disk = Disk::slow();
    disk.set_fast(true);
    let settings = "fsync = on\nshared_buffers = 1MB\nautovacuum = off\nwal_recycle = off";
    let spec = PostgresqlSpec { settings, mount: Some(&disk.mount), ..Default::default() };
    let (servers, mut server) = start_postgresql(spec);
    let tables: Vec<_> = (0..12).map(|number| format!("events{number}")).collect();
    let mut create = |table: &String| {
        let rows = "select repeat('x', 1000) from generate_series(1, 2000)";
        server.admin.ask(&format!("create unlogged table {table} as {rows}"));
        server.admin.ask(&format!("vacuum freeze {table}"));
        File::open(server.file_of(table)).unwrap()
    };
    let files: Vec<_> = tables.iter().map(&mut create).collect();
    server.admin.ask("create table orders (id int)");
    server.admin.ask("checkpoint");
    disk.sync();
    disk.set_fast(false);

    let network = &servers.network;
    let scan = |table| {
        let query = format!("select count(*) from {table}");
        Clients::start(network, &[Postgresql::caller("analytics")], &[&query], 0)
    };
    let analytics: Vec<_> = tables.iter().map(scan).collect();
    let callers = vec![Postgresql::caller("shop"); 4];
    let shop = Clients::start(network, &callers, &["insert into orders values (1)"], 80);
    let cluster = &servers.cluster;
    thread::scope(|threads| {
        let check = threads.spawn(|| assert_protected(cluster, &shop, &analytics, 0.4));
        // As if the tables were larger than memory.
        while !check.is_finished() {
            files.iter().for_each(|file| fadvise(file, 0, None, Advice::DontNeed).unwrap());
            sleep(Duration::from_millis(20));
        }
    });
    disk.set_fast(true);
}

#[test]
fn slow_a_callers_backend_is_its_role_so_that_a_policy_may_throttle_the_others() {
    let spec = PostgresqlSpec { launcher: "taskset -c 0", ..Default::default() };
    let (servers, _server) = start_postgresql(spec);
    let (cluster, network) = (&servers.cluster, &servers.network);
    // Its connections come and go, and one has only logged in.
    let script = "pgbench -h 127.0.0.1 -U shop -n -T 60 --connect -R 20 -f query.sql postgres &
                  exec psql -h 127.0.0.1 -U shop postgres -c '\\! sleep 60'";
    write(cluster.dir().join("query.sql"), "select 1");
    write(cluster.dir().join("web.sh"), script);
    let mut web = servers.cgroup("web").sh(format!("exec {} sh web.sh", network.enter()));
    let _web = web.current_dir(cluster.dir()).start();
    let backends = || {
        let calls = rows_in(&cluster.tenantry("explain web --json").json(), "calls");
        calls.iter().map(|call| call["backend"].to_string()).collect::<Vec<_>>()
    };
    eventually("web has a row", || cluster.rows("").iter().any(|row| row["name"] == "web"));
    eventually("the call is seen", || !backends().is_empty());
    sleep(Duration::from_secs(3));
    assert_eq!(backends(), ["\"pg/shop\""]);
}
