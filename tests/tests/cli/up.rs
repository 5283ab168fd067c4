//! `tenantry up` and `tenantry demo`.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tenantry_tests::*;

fn pid_of(up: &Up, daemon: &str) -> u32 {
    up.pids(daemon).first().copied().unwrap_or(0)
}

#[test]
fn two_can_run_at_once_and_each_leaves_only_its_data() {
    let ups = [Up::start(""), Up::start("")];
    assert_ne!(ups[0].endpoints()["controller"], ups[1].endpoints()["controller"]);
    for (mut up, signal) in ups.into_iter().zip([Signal::INT, Signal::TERM]) {
        let cgroup = Cgroup::at(up.endpoints()["cgroup"].as_str().unwrap());
        let daemons = ["agent", "controller"].map(|daemon| pid_of(&up, daemon));
        assert_eq!(up.dir().join("token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let run = up.tenantry("run -w etl --cpu 0.2 -- sleep 600").start();
        let own = |file| read(format!("/proc/{}/{file}", run.id()));
        eventually("it is the command", || own("comm") == "sleep\n");

        assert!(up.end(signal).success());
        assert!(!cgroup.dir.exists() && !daemons.into_iter().any(is_alive));
        assert!(
            !up.dir().join("endpoints.json").exists() && up.dir().join("history.redb").exists()
        );
        assert_eq!(own("cgroup"), read("/proc/self/cgroup"), "the command goes on where it began");
    }
}

#[test]
fn a_dead_controller_is_replaced_at_the_same_address() {
    let scope = Scope::make();
    let up = Up::start(&format!("--scope {}", scope.path));
    let (url, first) = (up.endpoints()["controller"].take(), pid_of(&up, "controller"));
    signal(first, Signal::KILL);
    eventually("there is another", || ![0, first].contains(&pid_of(&up, "controller")));
    assert_eq!(up.endpoints()["controller"], url);
    up.tenantry("limit list --controller").arg(url.as_str().unwrap()).ok();
}

#[test]
fn killing_up_alone_takes_its_daemons_and_throttles_along() {
    let scope = Scope::make();
    let mut up = Up::start(&format!("--scope {}", scope.path));
    let load = Load::start(Point::Cpu, &scope.child("etl"));
    up.tenantry("limit set etl --cpu 0.2").ok();
    assert!(!load.runs_free());
    let daemons = ["agent", "controller"].map(|daemon| pid_of(&up, daemon));
    up.end(Signal::KILL);
    within(10.0, "all is over", || load.runs_free() && !daemons.into_iter().any(is_alive));
}

fn assert_demo_runs(program: &str, command: &str, culprit: &str) {
    let (temporary, cgroups) = (scratch(), || Cgroup::at("").descendants());
    let ours = |dirs: Vec<std::path::PathBuf>| {
        dirs.iter().filter(|dir| dir.to_string_lossy().contains("tenantry-up")).count()
    };
    let before = ours(cgroups());
    let output = words(program, command).env("TMPDIR", temporary.path()).current_dir("/").ok();
    assert!(
        output.contains(&format!("behind {culprit}")) && output.contains("All is cleaned up"),
        "{output}"
    );
    assert_eq!(
        (temporary.path().read_dir().expect("a folder").count(), ours(cgroups())),
        (0, before)
    );
}

#[test]
fn the_demo_restores_the_readers_latency_and_cleans_up() {
    assert_demo_runs(&binary(), "demo sort", "sort");
}

#[test]
fn slow_the_demo_limits_a_role_of_postgresql_and_cleans_up() {
    assert_demo_runs(&binary(), "demo postgresql", "pg/analytics");
}

#[test]
fn slow_a_binary_that_cargo_installs_from_git_runs_the_demo_without_its_sources() {
    let place = scratch();
    let script = "git -c safe.directory='*' clone --quiet .. \"$0/clone\"; cd \"$0\"; \
                  cargo install --quiet --locked --root . --git \"file://$0/clone\" tenantry-cli; \
                  rm -rf clone";
    sh(script).arg(place.path()).ok();
    assert_demo_runs(place.path().join("bin/tenantry").to_str().unwrap(), "demo", "sort");
}

#[test]
fn flags_reach_their_daemon_and_the_webhook_is_in_no_daemons_arguments() {
    let receiver = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = format!("http://{}/s3cret", receiver.local_addr().unwrap());
    let sizes = "--recorder-size 20MB --history-size 30MB";
    let up =
        Up::start(&format!("{sizes} --metrics-listen 127.0.0.1:0 --incident-webhook {webhook}"));
    let of = |daemon, file| read(format!("/proc/{}/{file}", up.pids(daemon)[0]));
    let [agent, controller] = ["agent", "controller"].map(|daemon| of(daemon, "cmdline"));
    assert!(agent.contains("=20000000") && agent.contains("--metrics-listen"), "{agent}");
    assert!(controller.contains("30000000") && !controller.contains("s3cret"), "{controller}");
    let has_webhook = |daemon| of(daemon, "environ").contains(&webhook);
    assert_eq!(["controller", "agent"].map(has_webhook), [true, false]);

    let refused = up.tenantry("up --any-port --recorder-size 1MiB").outcome();
    assert!(refused.code == Some(2) && refused.stderr.contains("16.0 MiB"), "{refused:?}");
}
