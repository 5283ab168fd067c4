//! What must hold for the tenants of every kind of server.

use tenantry_tests::tenants::*;
use tenantry_tests::*;

pub const LIMIT: f64 = 0.3;
pub const LIMIT_MARGIN: f64 = 0.05;
/// The seconds over which a limit is measured.
pub const WINDOW: f64 = 4.0;

pub fn start(kind: Kind) -> (Servers, Subject) {
    let mut servers = Servers::on(Cluster::start());
    let subject = Subject::start(&mut servers, kind);
    (servers, subject)
}

pub fn start_postgresql(spec: PostgresqlSpec) -> (Servers, Postgresql) {
    let mut servers = Servers::on(Cluster::start());
    let mut server = Postgresql::start(&mut servers, spec);
    server.await_split(&servers);
    (servers, server)
}

/// Each tenant is charged what it takes. If the light one waits on a `resource`, `explain` names
/// the heavy one there.
pub fn assert_charged(servers: &Servers, subject: &Subject, resource: Option<&str>) -> Usage {
    let (pair, [heavy, light]) = (Pair::busy(servers, subject), &subject.rows);
    let [heavy_seconds, light_seconds] = pair.run_until(1.5);
    let usage =
        Usage::assert_charged(&servers.cluster, &[(heavy, heavy_seconds), (light, light_seconds)]);
    if let Some(resource) = resource {
        let reply = servers.cluster.tenantry(&format!("explain {light} --json")).json();
        let waits = rows_in(&reply, "waits");
        let wait = waits.iter().find(|wait| wait["resource"] == resource);
        let wait = wait.unwrap_or_else(|| panic!("no wait on {resource} in {reply}"));
        println!("{light} waits: {wait}");
        assert_eq!(wait["behind"][0]["workflow"], *heavy, "{reply}");
    }
    usage
}

/// The heavy tenant is held to its limit, nobody gets an error, and the light one is no slower.
pub fn assert_limited(servers: &Servers, subject: &Subject) {
    let (pair, heavy) = (Pair::paced(servers, subject), &subject.rows[0]);
    let free = pair.light.latencies_over(1.0);
    hold_to(&servers.cluster, heavy, LIMIT, |seconds| pair.heavy_cores_over(seconds));
    let (count, rounds) = (pair.light.count(), pair.heavy.rounds());
    assert_near("under its limit", pair.heavy_cores_over(WINDOW), LIMIT, LIMIT_MARGIN);
    assert_no_slower(&pair.light.latencies_since(count), &free);
    let waits =
        rows_in(&servers.cluster.tenantry(&format!("explain {heavy} --json")).json(), "waits");
    assert!(waits.iter().any(|wait| wait["resource"] == "throttle"), "{waits:?}");
    assert!(have_all_advanced(&pair.heavy, &rounds), "a connection is starved");

    servers.cluster.tenantry(&format!("limit clear {heavy}")).ok();
    within(5.0, "it runs free", || pair.heavy_cores_over(0.3) > 1.5 * LIMIT);
    pair.heavy.stop();
}

pub fn have_all_advanced(clients: &Clients, rounds: &[usize]) -> bool {
    clients.rounds().iter().zip(rounds).all(|(now, before)| now > before)
}

/// By the mean, which a few long stalls raise. The margin is for the machine's noise.
#[track_caller]
pub fn assert_no_slower(limited: &[f64], free: &[f64]) {
    let [limited, free] = [limited, free].map(|latencies| 1e3 * mean(latencies));
    println!("the other tenant takes {limited:.2} ms beside the limit, and {free:.2} without it");
    assert!(free.is_finite() && limited <= 1.2 * free + 0.5);
}
