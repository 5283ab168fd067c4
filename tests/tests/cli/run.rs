//! `tenantry run`

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn input_output_and_the_exit_code_pass_through() {
    let cluster = Cluster::start();
    let script =
        "echo hello | \"$TENANTRY_BIN\" run -w etl --cpu 1 -- sh -c 'cat; echo no >&2; exit 7'";
    let outcome = sh(script).env("TENANTRY_DIR", cluster.dir()).outcome();
    assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (Some(7), "hello\n", "no\n"));
    let missing = cluster.tenantry("run -w etl -- tenantry-test-no-such-program").outcome();
    assert!(missing.code == Some(127) && missing.stderr.contains("cannot run"), "{missing:?}");
}

#[test]
fn limits_hold_from_the_start_and_end_with_the_command() {
    let cluster = Cluster::start();
    let mut run = cluster.tenantry("run -w etl/a --cpu 0.2 -- tenantry-workload spin 600").start();
    let name = format!("/proc/{}/comm", run.id());
    eventually("it is the command", || read(&name).starts_with("tenantry-work"));
    assert_near("cores", rate_over(1.5, || cluster.scope.cpu_seconds()), 0.2, 0.25);
    assert_eq!(cluster.limits()[0]["source"], "run");

    assert_eq!(run.end(Signal::KILL).signal(), Some(Signal::KILL.as_raw()));
    within(5.0, "nothing is left", || {
        cluster.limits().is_empty() && cluster.scope.descendants().is_empty()
    });
    let row = cluster.final_row("etl", "cpu_seconds");
    assert_near("its usage stays", figure(&row, "cpu_seconds"), cluster.scope.cpu_seconds(), 0.01);
}

#[test]
fn a_run_cannot_loosen_the_operators_limit() {
    let cluster = Cluster::start();
    cluster.tenantry("limit set etl --cpu 0.2").ok();
    let _run = cluster.tenantry("run -w etl/a --cpu 0.9 -- tenantry-workload spin 600").start();
    eventually("it runs", || cluster.scope.cpu_seconds() > 0.1);
    assert_near("cores", rate_over(2.0, || cluster.scope.cpu_seconds()), 0.2, 0.25);
}

#[test]
fn slow_limits_that_lapse_in_a_long_outage_return_with_the_controller() {
    let mut cluster = Cluster::start();
    let _run = cluster.tenantry("run -w etl --cpu 0.2 -- tenantry-workload spin 600").start();
    eventually("it runs", || cluster.scope.cpu_seconds() > 0.1);
    cluster.end_controller(Signal::KILL);
    within(70.0, "it runs free", || rate_over(1.0, || cluster.scope.cpu_seconds()) > 0.5);
    cluster.restart_controller();
    eventually("it is held again", || rate_over(1.0, || cluster.scope.cpu_seconds()) < 0.3);
}
