//! PostgreSQL, which is split with no command.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::{LIMIT, assert_charged, assert_limited, start, start_postgresql};
use crate::long_queries;

fn work(units: u64) -> String {
    Protocol::Postgresql.work(units)
}

/// Does some work on a new connection, which it returns with the backend's CPU time.
fn run(servers: &Servers, caller: &Caller, units: u64) -> (Connection, f64) {
    let mut connection = caller.connect(&servers.network);
    connection.ask(&work(units));
    let seconds = task_seconds(connection.task.expect("a backend"));
    (connection, seconds)
}

#[test]
fn a_role_is_charged_timed_named_and_limited_in_short_queries_and_a_long_one() {
    let (servers, subject) = start(Kind::Postgresql);
    assert_charged(&servers, &subject, Some("cpu"));
    let reply = servers.cluster.tenantry("latency -w pg --since 1m --json").json();
    let rows = rows_in(&reply, "workflows");
    let [heavy, light] = subject.rows.each_ref().map(|it| figure(named(&rows, it), "p50_seconds"));
    assert!(heavy > light, "{reply}");

    assert_limited(&servers, &subject);
    long_queries::assert_limited(&servers, &subject);
}

#[test]
fn tls_parallel_workers_and_the_servers_own_work_are_told_apart() {
    let mut servers = Servers::on(Cluster::start());
    servers.make_certificate();
    let settings = "ssl = on\nssl_key_file = '../key.pem'\nssl_cert_file = '../cert.pem'
                    min_parallel_table_scan_size = 0\nparallel_setup_cost = 0
                    parallel_leader_participation = off";
    let mut server =
        Postgresql::start(&mut servers, PostgresqlSpec { settings, ..Default::default() });
    server.await_split(&servers);
    server.admin.ask("create table numbers as select generate_series(1, 250000) as n");
    server.admin.ask("checkpoint");

    // It stays connected, so that its backend's time can be read.
    let psql = format!(
        "exec psql -X 'host=127.0.0.1 user=shop dbname=postgres sslmode=require' \
         -c '{}' -c '\\! touch done; sleep 600'",
        work(150)
    );
    let _psql = servers.sh(&psql).start();
    eventually("its query has ended", || servers.cluster.dir().join("done").exists());
    let shop = task_seconds(server.backend_of("shop").unwrap());

    let before = server.ended_seconds();
    let mut leader = Postgresql::caller("analytics").connect(&servers.network);
    leader.ask("select max(md5(repeat(n::text, 200))) from numbers");
    let workers = server.ended_seconds() - before;
    let own = task_seconds(leader.task.unwrap());
    assert!(workers > 5.0 * own, "the workers took {workers} s, and their leader {own} s");

    let truths = [("pg/shop", shop), ("pg/analytics", own + workers)];
    let usage = Usage::assert_charged(&servers.cluster, &truths);
    for own in ["pg/server:checkpointer", "pg/server:wal-writer"] {
        assert!(usage.cpu_seconds(own) > 0.0, "{own} has no row");
    }
}

#[test]
fn slow_vacuum_is_the_servers_own_work() {
    let settings = "autovacuum_naptime = 1s\nautovacuum_vacuum_cost_delay = 0";
    let (servers, mut server) = start_postgresql(PostgresqlSpec { settings, ..Default::default() });
    let before = server.ended_seconds();
    let mut shop = Postgresql::caller("shop").connect(&servers.network);
    shop.ask("create table numbers as select generate_series(1, 2000000) as n");
    shop.ask("create index on numbers (n); delete from numbers where n % 2 = 0");
    eventually("it is vacuumed", || {
        shop.ask("select autovacuum_count > 0 from pg_stat_user_tables") == "t"
    });
    let ended = server.ended_seconds() - before;
    let usage = Usage::settled(&servers.cluster, |_| true);
    let vacuum = usage.cpu_seconds("pg/server:autovacuum");
    assert_near("vacuum", vacuum, ended, 0.25);
}

#[test]
fn slow_a_server_in_its_own_pid_namespace_is_charged_and_limited() {
    let launcher = "unshare --pid --fork --mount-proc";
    let (servers, server) = start_postgresql(PostgresqlSpec { launcher, ..Default::default() });
    // Its process IDs mean nothing out here, so the roles take turns and the cgroup is the truth.
    let cgroup = servers.cgroup("pg");
    let callers = [server.local_caller("analytics"), Postgresql::caller("shop")];
    let [analytics, shop] = [(&callers[0], 500), (&callers[1], 200)].map(|(caller, units)| {
        let before = cgroup.cpu_seconds();
        caller.connect(&servers.network).ask(&work(units));
        cgroup.cpu_seconds() - before
    });
    Usage::assert_charged(&servers.cluster, &[("pg/analytics", analytics), ("pg/shop", shop)]);

    let clients = Clients::start(&servers.network, &callers[..1], &[&work(4)], 0);
    let cores_over = |seconds| rate_over(seconds, || cgroup.cpu_seconds());
    hold_to(&servers.cluster, "pg/analytics", LIMIT, cores_over);
    assert_near("under its limit", cores_over(6.0), LIMIT, 0.05);
    clients.stop();
}

#[test]
fn slow_a_connection_for_each_query_is_charged_and_never_refused_under_a_limit() {
    let settings = "max_connections = 20";
    let (servers, mut server) = start_postgresql(PostgresqlSpec { settings, ..Default::default() });
    write(servers.cluster.dir().join("query.sql"), work(10));
    let mut pgbench = |seconds: u32| {
        let before = server.ended_seconds();
        let flags = "-h 127.0.0.1 -U analytics -n --connect -c 8 -j 8 -f query.sql postgres";
        servers.sh(&format!("pgbench -T {seconds} {flags}")).ok();
        server.ended_seconds() - before
    };
    Usage::assert_charged(&servers.cluster, &[("pg/analytics", pgbench(3))]);

    servers.cluster.tenantry(&format!("limit set pg/analytics --cpu {LIMIT}")).ok();
    let began = std::time::Instant::now();
    let cores = pgbench(20) / began.elapsed().as_secs_f64();
    assert_near("under its limit", cores, LIMIT, 0.1);
    assert!(!read(servers.cluster.dir().join("pg.log")).contains("too many clients"));
}

#[test]
fn slow_a_server_is_split_by_database_or_not_at_all_on_request() {
    let (servers, mut server) = start_postgresql(PostgresqlSpec::default());
    let cluster = &servers.cluster;
    server.admin.ask("create database reports");
    cluster.tenantry("split pg --by database").ok();
    let in_reports = |role| Caller { database: "reports".into(), ..Postgresql::caller(role) };
    let both = ["analytics", "shop"].map(|role| run(&servers, &in_reports(role), 250));
    let reports = both[0].1 + both[1].1;
    let before = Usage::assert_charged(cluster, &[("pg/reports", reports)]);

    cluster.tenantry("split pg --off").ok();
    let (_connection, unsplit) = run(&servers, &in_reports("shop"), 500);
    let truths = [("pg/reports", reports), ("pg", before.cpu_seconds("pg") + unsplit)];
    Usage::assert_charged(cluster, &truths);

    cluster.tenantry("split pg --by role").ok();
    let (_connection, shop) = run(&servers, &in_reports("shop"), 500);
    Usage::assert_charged(cluster, &[("pg/shop", shop)]);
}
