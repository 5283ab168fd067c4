//! Who may charge workflows, and what happens when they send garbage.

use tenantry_tests::*;

#[test]
fn an_untrusted_process_is_told_why_and_neither_charges_nor_escapes() {
    for config in ["", "trust = ['daemon', 12345]"] {
        let cluster = Cluster::with_config(config);
        let (cgroup, user) = (cluster.scope.child("stranger"), format!("--user {NOBODY}"));
        let refused = cluster.metered(&cgroup, "", &format!("{user} parent true")).outcome();
        assert!(
            refused.stderr.contains("user 65534 is not trusted; add it to `trust`"),
            "{refused:?}"
        );
        let garbage = cluster.metered(&cgroup, "", &format!("{user} garbage 1")).outcome();
        assert!(
            garbage.stdout.contains("\"counter_maps\":0")
                || garbage.stderr.contains("Permission denied"),
            "{garbage:?}"
        );

        let _daemon = Steady::start(cluster.dir(), &cgroup, "", [&user, "--compute 10"]);
        cluster.limit("stranger", "--cpu 0.2");
        assert_near("its own limit", rate_over(2.0, || cgroup.cpu_seconds()), 0.2, 0.25);
        let names: Vec<_> = cluster.rows("").iter().map(|row| row["name"].clone()).collect();
        assert_eq!(names, ["stranger"]);
    }
}

#[test]
fn a_daemon_outside_the_agents_scope_is_told_how_to_get_in() {
    let (cluster, elsewhere) = (Cluster::start(), Scope::make());
    let refused = cluster.metered(&elsewhere, "", "parent true").outcome();
    assert!(refused.stderr.contains("start the daemon with `tenantry run`"), "{refused:?}");
    cluster.tenantry("run -w daemon -- tenantry-workload metered parent true").ok();
}

#[test]
fn slow_garbage_from_a_trusted_daemon_harms_neither_the_agent_nor_the_totals() {
    let cluster = Cluster::start();
    let (liar, honest) = (cluster.scope.child("liar"), cluster.scope.child("honest"));
    let daemon = Steady::plain(cluster.dir(), &honest);
    eventually("it runs", || daemon.total() > 0.0);
    cluster.limit("etl", "--point test.request=100/s");

    let before = daemon.total();
    let garbage = cluster.metered(&liar, "", "garbage 5").json();
    assert!(figure(&garbage, "counter_maps") > 3.0, "{garbage}");
    assert!((200.0..700.0).contains(&(daemon.total() - before)), "its share is half at least");
    eventually("all of the limit is back", || (90.0..110.0).contains(&daemon.rate_over(1.0)));
    cluster.tenantry("resources").ok();
    cluster.tenantry("latency").ok();
    assert!(cluster.agents[0].memory()[1] < 200.0 * MIB);
    // The recorder's tiers then fill, each up to its own bound. A debug build's code is 75 MiB of this.
    cluster.metered(&liar, "", "garbage 60").ok();
    let [_, peak] = cluster.agents[0].memory();
    println!("at most {:.0} MiB", peak / MIB);
    assert!(peak < 400.0 * MIB);
    assert!(!cluster.agents[0].log().contains("panic"));

    drop(daemon);
    let rows = cluster.final_rows("", "cpu_seconds");
    let sum = |field| rows.iter().map(|row| figure(row, field)).sum::<f64>();
    assert_near("all rows", sum("cpu_seconds"), cluster.scope.cpu_seconds(), 0.01);
    assert_eq!(sum("net_sent_bytes"), 0.0);
}
