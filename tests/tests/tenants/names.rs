//! Which row a tenant gets, and how many rows there can be.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

use crate::checks::start_postgresql;

/// The most tenants that one server has rows for.
const CAP: usize = 2048;

/// Half give a wrong password. The others are trusted, and fail later, since they have no role.
fn fail_to_log_in(servers: &Servers, count: usize) {
    for number in 0..count {
        let (host, reason) =
            [(Postgresql::STRANGER, "authentication failed"), (1, "does not exist")][number % 2];
        let caller = Postgresql::caller(&format!("guess{number}")).at(host);
        let error = caller.try_connect(&servers.network).err().expect("a refusal");
        assert!(error.to_string().contains(reason), "{error}");
    }
}

/// Connects as each role and does so much work. The connections keep their backends alive.
fn work_as(servers: &Servers, roles: &[impl AsRef<str>], units: u64) -> Vec<Connection> {
    let work = |role: &str| {
        let mut connection = Postgresql::caller(role).connect(&servers.network);
        connection.ask(&Protocol::Postgresql.work(units));
        connection
    };
    roles.iter().map(|role| work(role.as_ref())).collect()
}

#[test]
fn a_role_of_any_name_has_one_row_and_a_failed_login_has_none() {
    let (servers, mut server) = start_postgresql(PostgresqlSpec::default());
    let longest = "x".repeat(63);
    let roles = [
        "a/b",
        "..",
        "two words",
        "café",
        "\"it's\"\n\x1b[0m",
        "other",
        "server:checkpointer",
        &longest,
    ];
    server.add_roles(&roles);
    fail_to_log_in(&servers, 40);
    let backends = work_as(&servers, &roles, 50);
    let mut truths: Vec<_> = backends.iter().map(|it| task_seconds(it.task.unwrap())).collect();
    truths.sort_by(f64::total_cmp);

    // However the names are spelt, none may land in another's row or in the server's.
    let charges = |usage: &Usage| {
        let rows = usage.tenants_of("pg").into_iter().filter(|name| *name != "pg/postgres");
        let mut seconds: Vec<_> = rows.map(|name| usage.cpu_seconds(name)).collect();
        seconds.sort_by(f64::total_cmp);
        seconds
    };
    let usage = Usage::settled(&servers.cluster, |usage| {
        charges(usage).iter().sum::<f64>() > 0.99 * truths.iter().sum::<f64>()
    });
    assert_eq!(charges(&usage).len(), roles.len(), "{:?}", usage.tenants_of("pg"));
    for (seconds, truth) in charges(&usage).into_iter().zip(truths) {
        assert_near("a role", seconds, truth, 0.1);
    }
}

#[test]
fn slow_thousands_of_failed_logins_make_no_rows_and_leave_room_for_a_role() {
    let (servers, _server) = start_postgresql(PostgresqlSpec::default());
    fail_to_log_in(&servers, 3 * CAP);
    let shop = work_as(&servers, &["shop"], 250);
    let truth = task_seconds(shop[0].task.unwrap());
    let usage = Usage::assert_charged(&servers.cluster, &[("pg/shop", truth)]);
    assert_eq!(usage.tenants_of("pg"), ["pg/postgres", "pg/shop"]);
    assert_eq!(usage.cpu_seconds("pg/other"), 0.0);
}

#[test]
fn slow_roles_beyond_the_cap_share_one_row() {
    allow_many_connections();
    let settings = "max_connections = 2300";
    let (servers, mut server) = start_postgresql(PostgresqlSpec { settings, ..Default::default() });
    let roles: Vec<_> = (0..CAP + 150).map(|number| format!("role{number}")).collect();
    server.add_roles(&roles);
    let _backends = work_as(&servers, &roles, 1);
    let usage = Usage::settled(&servers.cluster, |usage| usage.cpu_seconds("pg/other") > 0.0);
    let rows = usage.tenants_of("pg").len();
    println!("{} roles have {rows} rows", roles.len());
    assert!((CAP - 20..=CAP).contains(&rows) && usage.cpu_seconds("pg/other") > 0.0);
}

#[test]
fn slow_addresses_that_call_once_leave_room_for_a_busy_one() {
    let (servers, subject) = crate::checks::start(Kind::Redis);
    let from =
        |number: u32| Caller { address: (0x7f01_0000 + number).into(), ..subject.admin.clone() };
    (1..=3 * CAP as u32).for_each(|number| _ = from(number).connect(&servers.network).ask("ping"));
    let mut busy = subject.light.connect(&servers.network);
    (0..1000).for_each(|_| _ = busy.ask("ping"));
    Usage::await_row(&servers.cluster, &subject.rows[1], &mut busy);
    let usage = Usage::settled(&servers.cluster, |_| true);
    assert!(usage.tenants_of("redis").len() < CAP / 4 && usage.cpu_seconds("redis/other") > 0.0);
}

#[test]
fn a_caller_is_charged_in_its_own_workflow_or_in_that_of_a_rule() {
    let rule = "[[rule]]\naddress = '127.0.0.8/30'\nworkflow = 'partners'";
    let mut servers = Servers::on(Cluster::with_config(rule));
    let subject = Subject::start(&mut servers, Kind::Redis);
    let (redis, shop) = (servers.cgroup("redis"), servers.cgroup("shop"));
    let request = Protocol::Redis.work(10);
    let cost_of = |work: &mut dyn FnMut()| {
        let before = redis.cpu_seconds();
        work();
        redis.cpu_seconds() - before
    };
    let [inside, also_inside, outside] = [8, 11, 12].map(|host| {
        let mut connection = subject.admin.at(host).connect(&servers.network);
        cost_of(&mut || (0..10).for_each(|_| _ = connection.ask(&request)))
    });
    let client = format!("{} redis-cli -h 127.0.0.1 -r 25 {request}", servers.network.enter());
    let for_shop = cost_of(&mut || _ = shop.sh(&client).ok());
    let truths = [
        ("partners", inside + also_inside),
        ("redis/127.0.0.12", outside),
        ("shop", shop.cpu_seconds() + for_shop),
    ];
    Usage::assert_charged(&servers.cluster, &truths);
}

#[test]
fn slow_a_rule_gives_a_role_another_workflow() {
    let rule = "[[rule]]\nserver = 'pg'\nrole = 'analytics'\nworkflow = 'reports'";
    let mut servers = Servers::on(Cluster::with_config(rule));
    let mut subject = Subject::start(&mut servers, Kind::Postgresql);
    subject.rows[0] = "reports".into();
    crate::checks::assert_charged(&servers, &subject, Some("cpu"));
    crate::checks::assert_limited(&servers, &subject);
}
