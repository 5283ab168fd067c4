//! Limits that are kept in a file, and names that match nothing.

use tenantry_tests::*;

const FILE: &str = "[[limit]]\nworkflow = \"etl\"\ncpu = 0.2\nnet-out = \"20MiB/s\"\n";

#[test]
fn a_file_is_applied_whole_or_not_at_all_and_lists_back_as_it_was() {
    let mut cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    let file = cluster.dir().join("limits.toml");
    let apply = |cluster: &Cluster, text: &str, flags: &str| {
        write(&file, text);
        cluster.tenantry(&format!("limit apply {flags}")).arg(&file).outcome()
    };
    let listed = |cluster: &Cluster| cluster.tenantry("limit list --format toml").ok();
    cluster.tenantry("limit set old --cpu 1").ok();
    let before = listed(&cluster);

    let refused = apply(
        &cluster,
        &format!("{FILE}\n[[limit]]\nworkflow = 'web'\ndisk-read = '10M'"),
        "--prune",
    );
    assert!(refused.code == Some(1) && refused.stderr.contains("line 8: disk-read"), "{refused:?}");
    let difference = apply(&cluster, FILE, "--prune --dry-run").stdout;
    let signs: String = difference.lines().map(|line| &line[..1]).collect();
    assert_eq!((signs.as_str(), listed(&cluster)), ("++-", before));

    assert_eq!(apply(&cluster, FILE, "").code, Some(0));
    assert_near("cores", load.rate_over(2.0), 0.2, 0.25);
    assert_eq!(cluster.limits().len(), 3);
    assert_eq!(apply(&cluster, FILE, "--prune").stdout, "- cpu 1 core for old (cluster)\n");
    cluster.end_controller(rustix::process::Signal::KILL);
    cluster.restart_controller();
    eventually("it leads", || cluster.tenantry("limit list").succeeds());
    assert_eq!(listed(&cluster), FILE);
    assert_eq!(apply(&cluster, FILE, "--prune").stdout, "");
}

#[test]
fn a_size_of_memory_lists_back_as_it_was_typed() {
    let cluster = Cluster::without_agents();
    let (file, text) = (
        cluster.dir().join("limits.toml"),
        "[[limit]]\nworkflow = \"etl\"\nmemory = \"1536MiB\"\n",
    );
    write(&file, text.replace("1536MiB", "1.5 gib"));
    cluster.tenantry("limit apply").arg(&file).ok();
    assert_eq!(cluster.tenantry("limit list --format toml").ok(), text);
    let body = r#"{"workflow": "web", "rates": {"memory": "500MB"}}"#;
    let reply = cluster.curl("POST", "/v1/limits").args(["--json", body]).json();
    assert_eq!(
        (figure(&reply["limits"][0], "rate"), &reply["limits"][0]["unit"]),
        (5e8, &"size".into())
    );
}

#[test]
fn a_name_that_matches_nothing_gets_the_nearest_and_a_target_with_no_data_shows() {
    let cluster = Cluster::start();
    let _idle = cluster.scope.child("nginx.service").sh("exec sleep 600").start();
    eventually("it is known", || cluster.tenantry("top --once").ok().contains("nginx.service"));
    let file = cluster.dir().join("policy.toml");
    write(
        &file,
        "kind = 'latency-slo'\nworkflow.ngnix.latency = '5ms'\nworkflow.'nginx.servce'.protected = true",
    );
    let applied = cluster.tenantry("policy apply").arg(&file).outcome();
    assert_eq!(applied.stderr.matches("did you mean nginx.service?").count(), 2, "{applied:?}");

    for command in [
        "explain",
        "usage -w",
        "latency -w",
        "resources -w",
        "decisions -w",
        "top --once -w",
        "limit clear",
    ] {
        let [wrong, right] = ["ngnix", "nginx.service"]
            .map(|name| cluster.tenantry(&format!("{command} {name}")).outcome());
        assert!(
            wrong.code == Some(0) && wrong.stderr.contains("did you mean nginx.service?"),
            "{wrong:?}"
        );
        assert!(!right.stderr.contains("warning"), "{right:?}");
    }
    let status = cluster.tenantry("status").ok();
    assert!(
        status.contains("ngnix's target has no data") && status.contains("did you mean"),
        "{status}"
    );
    let metrics = cluster.curl("GET", "/metrics").ok();
    assert!(
        metrics.contains(r#"tenantry_slo_has_data{statistic="p99",workflow="ngnix"} 0"#),
        "{metrics}"
    );
}

#[test]
fn with_no_agent_a_run_that_may_be_unlimited_warns_and_keeps_its_exit_code() {
    let cluster = Cluster::without_agents();
    let run = |flags: &str| {
        cluster.tenantry(&format!("run -w etl {flags} -- sh -c")).arg("echo ran; exit 7").outcome()
    };
    let (strict, lenient) = (run("--cpu 0.5"), run("--cpu 0.5 --or-unlimited"));
    assert_eq!((strict.code, &*strict.stdout), (Some(1), ""));
    assert_eq!((lenient.code, &*lenient.stdout), (Some(7), "ran\n"));
    assert!(lenient.stderr.starts_with("warning: running with no limits: no agent"), "{lenient:?}");
    assert_eq!(run("--cpu none --or-unlimited").code, Some(2));
    assert_eq!(run("--disk-write 1MB/s --path /no/such/folder --or-unlimited").stdout, "");
}
