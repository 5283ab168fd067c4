//! What it costs to tell a server's tenants apart: in that server, in others, and in the agent.

use std::net::Ipv4Addr;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::agent::report_memory;
use crate::report::Report;
use crate::samples::{Samples, rounds};
use crate::size::scaled;

/// The machine's speed drifts within seconds, so there are many short slices.
const ROUNDS: usize = 60;
const TENANTS: u32 = 1000;
const CONNECTIONS: u32 = 10_000;

/// How much more a slice costs with the split on than off, in percent. The two take turns to go first.
fn added_percent(
    cluster: &Cluster,
    (server, by): (&str, &str),
    slice: impl Fn() -> f64,
) -> Samples {
    let cost = |is_on: bool| {
        let flags = if is_on { format!("--by {by}") } else { "--off".into() };
        cluster.tenantry(&format!("split {server} {flags}")).ok();
        slice()
    };
    let [on, off] = rounds(ROUNDS, |round| {
        let is_on_first = round % 2 == 0;
        let [first, second] = [is_on_first, !is_on_first].map(cost);
        if is_on_first { [first, second] } else { [second, first] }
    });
    println!("microseconds of CPU a request: {on} with the split, and {off} without");
    on.with(&off, |on, off| 100.0 * (on / off - 1.0))
}

/// The microseconds of a server's CPU for each of the requests that a script makes.
fn cost_of(servers: &Servers, server: &str, script: &str, requests: u32) -> f64 {
    let cgroup = servers.cgroup(server);
    let before = cgroup.cpu_seconds();
    servers.sh(script).ok();
    1e6 * (cgroup.cpu_seconds() - before) / f64::from(requests)
}

pub fn pgbench(report: &mut Report) {
    let mut servers = Servers::on(Cluster::start());
    Subject::start(&mut servers, Kind::Postgresql);
    servers.sh("pgbench -h 127.0.0.1 -U postgres --initialize postgres").ok();
    let script = "pgbench -h 127.0.0.1 -U shop -n -S -c 4 -t 2000 postgres";
    let before = servers.cgroup("pg").cpu_seconds();
    let added =
        added_percent(&servers.cluster, ("pg", "role"), || cost_of(&servers, "pg", script, 8000));
    report.median_at_most("pgbench -S: more CPU when split by role", &added, 2.0, "%");
    let charged = Usage::settled(&servers.cluster, |_| true).cpu_seconds("pg/shop");
    let half = (servers.cgroup("pg").cpu_seconds() - before) / 2.0;
    report.error("the role's row, against half of the slices", charged, half, 10.0);
}

pub fn unsplit(report: &mut Report) {
    let mut servers = Servers::on(Cluster::start());
    Subject::start(&mut servers, Kind::Postgresql);
    Subject::start(&mut servers, Kind::Nginx);
    Subject::unsplit(&mut servers, Kind::Redis);
    let script = "redis-benchmark -h 127.0.0.1 -t get -n 30000";
    let cluster = &servers.cluster;
    cluster.tenantry("split web --off").ok();
    for (server, by) in [("pg", "role"), ("web", "client")] {
        let added =
            added_percent(cluster, (server, by), || cost_of(&servers, "redis", script, 30_000));
        report.median_at_most(&format!("Redis: more CPU beside a split by {by}"), &added, 1.0, "%");
        cluster.tenantry(&format!("split {server} --off")).ok();
    }
}

pub fn roles(report: &mut Report) {
    allow_many_connections();
    let mut servers = Servers::on(Cluster::start());
    let spec = PostgresqlSpec { settings: "max_connections = 1100", ..Default::default() };
    let mut server = Postgresql::start(&mut servers, spec);
    server.await_split(&servers);
    let roles: Vec<_> = (0..scaled(TENANTS)).map(|number| format!("role{number}")).collect();
    server.add_roles(&roles);
    let callers: Vec<_> = roles.iter().map(|role| Postgresql::caller(role)).collect();
    println!("{} roles, each with a query a second", roles.len());
    agent_costs(report, &servers, "pg", &callers, "select 1");
}

pub fn connections(report: &mut Report) {
    allow_many_connections();
    let mut servers = Servers::on(Cluster::start());
    let admin = Subject::start(&mut servers, Kind::Redis).admin;
    let first = Ipv4Addr::new(127, 1, 0, 1).to_bits();
    let (addresses, connections) = (scaled(TENANTS), scaled(CONNECTIONS));
    let caller =
        |number: u32| Caller { address: (first + number % addresses).into(), ..admin.clone() };
    let callers: Vec<_> = (0..connections).map(caller).collect();
    println!(
        "{connections} connections to Redis from {addresses} addresses, each with a request a second"
    );
    agent_costs(report, &servers, "redis", &callers, "ping");
}

fn agent_costs(
    report: &mut Report,
    servers: &Servers,
    server: &str,
    callers: &[Caller],
    ask: &str,
) {
    let mut connections: Vec<_> = callers.iter().map(|it| it.connect(&servers.network)).collect();
    let cluster = &servers.cluster;
    let agent = &cluster.agents[0];
    let measure = || {
        // Past 256 tenants, a new address gets a row with one request in 64.
        within(180.0, "all have rows", || {
            Usage::of(cluster).tenants_of(server).len() >= scaled(TENANTS) as usize
        });
        let guardian = agent.guardian();
        let cores = rate_over(30.0, || cpu_seconds_of(agent.id()) + cpu_seconds_of(guardian));
        report.at_most("the agent's part of a core", 100.0 * cores, 1.0, "%");
        report_memory(report, agent);
    };
    thread::scope(|threads| {
        let measurement = threads.spawn(measure);
        let (began, mut requests) = (Instant::now(), 0);
        while !measurement.is_finished() {
            let due = Instant::now() + Duration::from_secs(1);
            connections.iter_mut().for_each(|connection| _ = connection.ask(ask));
            requests += connections.len();
            sleep(due.saturating_duration_since(Instant::now()));
        }
        // A slow server would lower the load, and with it the agent's cost.
        let rate = requests as f64 / began.elapsed().as_secs_f64();
        println!("the connections have made {rate:.0} requests a second");
    });
}
