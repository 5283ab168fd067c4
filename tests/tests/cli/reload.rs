//! SIGHUP, and what a daemon tells a service manager.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rustix::process::Signal;
use tenantry_tests::*;

/// Gives the agent this config, and waits until it has made up its mind about it.
fn reload(cluster: &Cluster, config: &str) {
    let reloads = || cluster.agents[0].log().matches("reloaded").count();
    let before = reloads();
    write(cluster.dir().join("agent.toml"), config);
    signal(cluster.agents[0].id(), Signal::HUP);
    eventually("it has read the file", || reloads() > before);
}

#[test]
fn new_rules_and_protections_move_throttles_and_a_bad_file_changes_nothing() {
    let cluster = Cluster::with_config("");
    let load = Load::start(Point::Cpu, &cluster.scope.child("batch"));
    cluster.tenantry("limit set etl --cpu 0.2").ok();
    let rule = format!("[[rule]]\ncgroup = '{}/batch'\nworkflow = 'etl'", cluster.scope.path);
    reload(&cluster, &rule);
    eventually("it is throttled under its new name", || !load.runs_free());

    reload(&cluster, "protect = ['etl']\nprotcet = []");
    let log = cluster.agents[0].log();
    assert!(log.contains("old settings stay") && log.contains("line 2: unknown field"), "{log}");
    let checked =
        cluster.tenantry("agent --check --config").arg(cluster.dir().join("agent.toml")).outcome();
    assert!(checked.code == Some(1) && checked.stderr.contains("line 2"), "{checked:?}");
    assert!(!load.runs_free());

    reload(&cluster, &format!("protect = ['etl']\n{rule}"));
    eventually("it runs free", || load.runs_free());
    eventually("the limit says why", || cluster.caveat().contains("protected"));
}

#[test]
fn trust_is_given_and_withdrawn_while_a_daemon_runs() {
    let cluster = Cluster::with_config("");
    let mode =
        || cluster.dir().join("meter.sock").metadata().expect("a socket").permissions().mode();
    let (cgroup, user) = (cluster.scope.child("shop"), format!("--user {NOBODY}"));
    let daemon = Steady::start(cluster.dir(), &cgroup, "", [&user, ""]);
    daemon.want(100.0);
    assert_eq!(mode() & 0o777, 0o600);

    reload(&cluster, &format!("trust = [{NOBODY}]"));
    eventually("it charges a workflow", || !cluster.rows("-w etl").is_empty());
    reload(&cluster, "");
    eventually("it is disconnected", || cluster.agents[0].log().contains("no longer trusted"));
    eventually("the socket is root's again", || mode() & 0o777 == 0o600);
}

#[test]
fn a_service_manager_is_notified_of_each_step_and_sighup_ends_nothing() {
    let folder = scratch();
    let socket = folder.path().join("notify");
    let manager = UnixDatagram::bind(&socket).expect("a socket");
    manager.set_read_timeout(Some(Duration::from_secs(30))).expect("a timeout");
    let mut notifications = std::iter::repeat_with(|| {
        let mut message = [0; 256];
        let length = manager.recv(&mut message).expect("a notification");
        String::from_utf8_lossy(&message[..length]).lines().next().unwrap_or_default().to_owned()
    });
    let mut controller = words(&binary(), "controller --listen 127.0.0.1:0 --dir")
        .arg(folder.path())
        .env("NOTIFY_SOCKET", socket)
        .env("WATCHDOG_USEC", "200000")
        .stderr(std::process::Stdio::null())
        .start();

    assert_eq!(notifications.next().as_deref(), Some("READY=1"));
    assert!(folder.path().join("controller.url").exists());
    assert!(notifications.by_ref().take(3).all(|state| state == "WATCHDOG=1"));
    let mut steps = notifications.take(600).filter(|state| state != "WATCHDOG=1");
    signal(controller.id(), Signal::HUP);
    assert_eq!(Vec::from_iter(steps.by_ref().take(2)), ["RELOADING=1", "READY=1"]);
    words(&binary(), "limit list --dir").arg(folder.path()).ok();
    assert!(controller.end(Signal::TERM).success());
    assert_eq!(steps.next().as_deref(), Some("STOPPING=1"));
}

#[test]
fn up_and_a_daemon_at_a_terminal_end_when_their_user_hangs_up() {
    assert!(Up::start("").end(Signal::HUP).success());

    let folder = scratch();
    let mut controller =
        sh("exec \"$TENANTRY_BIN\" controller --listen 127.0.0.1:0 --dir \"$0\" 2> /dev/ptmx")
            .arg(folder.path())
            .start();
    eventually("it listens", || folder.path().join("controller.url").exists());
    assert!(controller.end(Signal::HUP).success());
}

#[test]
fn status_warns_of_a_misspelt_name_under_protect() {
    let cluster = Cluster::with_config("");
    let _idle = cluster.scope.child("payments").sh("exec sleep 600").start();
    let warns = || cluster.tenantry("status").ok().contains("did you mean payments?");
    reload(&cluster, "protect = ['paymnets']");
    eventually("it warns", warns);
    reload(&cluster, "protect = ['payments']");
    eventually("it no longer does", || !warns());
}
