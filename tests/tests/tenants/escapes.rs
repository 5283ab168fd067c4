//! Clients that could slip past a limit, or be held where they must not be.

use std::time::Instant;

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::{LIMIT, LIMIT_MARGIN, start, start_postgresql};
use crate::long_queries;

/// Limits `pg/analytics` while pgbench runs a script as that role, on an otherwise idle server.
fn assert_pgbench_is_held(servers: &Servers, script: &str, flags: &str, options: &str) {
    write(servers.cluster.dir().join("load.sql"), script);
    let to = format!("'host=127.0.0.1 user=analytics dbname=postgres {options}'");
    let _load = servers.sh(&format!("exec pgbench -n -T 60 -c 4 -f load.sql {flags} {to}")).start();
    let server = servers.cgroup("pg");
    let cores_over = |seconds| rate_over(seconds, || server.cpu_seconds());
    hold_to(&servers.cluster, "pg/analytics", LIMIT, cores_over);
    assert_near(script, cores_over(6.0), LIMIT, LIMIT_MARGIN);
    servers.cluster.tenantry("limit clear pg/analytics").ok();
}

#[test]
fn slow_transactions_under_tls_are_held_on_a_server_with_a_cluster_name() {
    let mut servers = Servers::on(Cluster::start());
    servers.make_certificate();
    let settings = "ssl = on\nssl_key_file = '../key.pem'\nssl_cert_file = '../cert.pem'
                    cluster_name = '15/main'";
    Postgresql::start(&mut servers, PostgresqlSpec { settings, ..Default::default() })
        .await_split(&servers);
    let script = format!("begin;\n{};\nend;\n", Protocol::Postgresql.work(2));
    for mode in ["simple", "prepared"] {
        assert_pgbench_is_held(&servers, &script, &format!("-M {mode}"), "sslmode=require");
    }
}

#[test]
fn slow_pipelines_timers_and_tiny_queries_do_not_get_a_role_past_its_limit() {
    let (servers, _server) = start_postgresql(PostgresqlSpec::default());
    let work = Protocol::Postgresql.work(1);
    let pipeline = format!("\\startpipeline\n{work};\n{work};\n\\endpipeline\n");
    assert_pgbench_is_held(&servers, &pipeline, "-M extended", "");
    let timer = "options=-cclient_connection_check_interval=5";
    assert_pgbench_is_held(&servers, &Protocol::Postgresql.work(200), "", timer);
    assert_pgbench_is_held(&servers, "select 1", "", "");
}

#[test]
fn slow_a_caller_of_mariadb_that_has_left_keeps_no_long_query_running() {
    let (servers, subject) = start(Kind::Mariadb);
    subject.admin.connect(&servers.network).quit_mysql();
    long_queries::assert_limited(&servers, &subject);
}

#[test]
fn slow_a_caller_of_mariadb_is_not_held_after_it_prepares_a_statement_in_a_transaction() {
    let (servers, subject) = start(Kind::Mariadb);
    let mut connection = subject.heavy[0].connect(&servers.network);
    Usage::await_row(&servers.cluster, &subject.rows[0], &mut connection);
    set_limit(&servers.cluster, &subject.rows[0], 0.01);
    connection.ask("begin");
    connection.ask(&Protocol::Mysql.work(40));
    connection.prepare_mysql("do 1");
    let mut time = |query| {
        let began = Instant::now();
        connection.ask(query);
        began.elapsed().as_secs_f64()
    };
    let (inside, after) = (time("commit"), time("do 1"));
    assert!(inside < 0.2 * after, "{inside} s in the transaction, and {after} s after it");
}

#[test]
fn slow_a_limit_on_a_caller_that_cannot_be_held_is_listed_as_not_enforced() {
    let mut servers = Servers::on(Cluster::start());
    servers.start("redis", 6379, "redis-server --save '' --unixsocket \"$PWD/redis.sock\"");
    servers.cluster.tenantry("split redis --by client").ok();
    let socket = servers.cluster.dir().join("redis.sock");
    let load = format!("-s '{}' -c 2 -l {}", socket.display(), Protocol::Redis.work(4));
    let _load =
        servers.cgroup("etl").sh(format!("exec redis-benchmark {load} > /dev/null")).start();
    servers.cluster.tenantry("limit set etl --cpu 0.1").ok();
    eventually("it says why", || {
        let limit = &servers.cluster.limits()[0];
        limit["enforced"] == false && limit["caveat"].to_string().contains("Unix socket")
    });
}
