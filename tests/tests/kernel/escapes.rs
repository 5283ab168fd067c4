//! Ways past a throttle. Each is held, or else the limit is listed as not enforced.

use tenantry_tests::*;

/// The cause, once the only limit is listed as not enforced.
fn await_not_enforced(cluster: &Cluster) -> String {
    let caveat = await_some("it is listed as not enforced", || {
        let limit = cluster.limits().remove(0);
        let caveat = limit["caveat"].as_str()?.to_owned();
        (limit["enforced"] == false && caveat.contains("stays above the limit")).then_some(caveat)
    });
    let metrics = cluster.curl("GET", "/metrics").ok();
    assert!(metrics.contains("tenantry_limits{enforced=\"false\"} 1\n"), "{metrics}");
    caveat
}

#[test]
fn rsync_is_held_to_a_write_limit_or_the_limit_says_why_not() {
    let (disk, source, cluster) = (Disk::make(), scratch(), Cluster::start());
    sh("truncate -s 400M data").current_dir(&source).ok();
    let copy =
        format!("exec rsync --bwlimit=6m --inplace data {} 2> /dev/null", disk.mount.display());
    let etl = cluster.scope.child("etl");
    cluster.tenantry(&format!("limit set etl --disk-write 500kB/s --device {}", disk.name)).ok();
    let before = disk.totals().written;
    let _rsync = etl.sh(copy).current_dir(&source).start();
    if is_hybrid() {
        assert!(
            await_not_enforced(&cluster).contains("buffered writes escape it on hybrid cgroups")
        );
        etl.kill();
        return;
    }
    eventually("it has run ahead", || {
        disk.mount.join("data").metadata().is_ok_and(|file| file.len() > 30 << 20)
    });
    assert_eq!(cluster.limits()[0]["enforced"], true, "{:?}", cluster.limits());
    assert!(disk.totals().written - before < 10.0 * MIB);
    cluster.tenantry("limit clear etl").ok();
    etl.kill();
}

#[test]
fn short_tasks_that_each_have_a_new_cgroup_share_one_cpu_limit() {
    let cluster = Cluster::start();
    let etl = cluster.scope.child("etl");
    cluster.tenantry("limit set etl --cpu 0.2").ok();
    // What starts them is outside the workflow, as a batch system's daemon is.
    let script = "for task in $(seq 4000); do mkdir \"$0/$task\"; \
                  sh -c 'echo $$ > \"$0/cgroup.procs\"; exec tenantry-workload spin 0.15' \"$0/$task\"; \
                  rmdir \"$0/$task\"; done";
    let _tasks = cluster
        .scope
        .child("launcher")
        .sh(format!("sh -ec \"$1\" {}", etl.dir.display()))
        .arg(script)
        .start();
    eventually("they have run for some seconds", || etl.cpu_seconds() > 1.0);
    assert_near("cores", rate_over(4.0, || etl.cpu_seconds()), 0.2, 0.25);
}

#[test]
fn attaching_a_process_moves_the_children_that_it_has_already() {
    let cluster = Cluster::start();
    let origin = cluster.scope.child("origin");
    let bystander = origin.sh("exec sleep 600").start();
    let parent = origin.sh("sh -c 'tenantry-workload spin 600 & wait' & wait").start();
    eventually("all four run", || origin.processes().len() == 4);
    cluster.tenantry(&format!("attach -w etl --pid {} --move", parent.id())).ok();
    assert_eq!(origin.processes(), [bystander.id()]);
    cluster.limit("etl", "--cpu 0.2");
    assert_near("cores", rate_over(2.0, || cluster.scope.cpu_seconds()), 0.2, 0.25);
}

#[test]
fn a_real_time_task_can_start_under_a_cpu_limit_and_is_held_or_reported() {
    let cluster = Cluster::start();
    cluster.tenantry("run -w once --cpu 0.5 -- chrt --rr 1 true").ok();
    eventually("its limit has ended", || cluster.limits().is_empty());

    // It sleeps for half of the time, and so leaves the machine usable.
    let _task = cluster
        .tenantry("run -w etl --cpu 0.1 -- chrt --rr 1 tenantry-workload spin 60 0.5")
        .start();
    if is_hybrid() && cluster.scope.v1_dir("cpu").join("cpu.rt_runtime_us").exists() {
        eventually("it has more than a reserve", || {
            rate_over(1.0, || cluster.scope.cpu_seconds()) > 0.05
        });
        assert_near("cores", rate_over(3.0, || cluster.scope.cpu_seconds()), 0.1, 0.4);
    } else {
        eventually("it has a limit", || !cluster.limits().is_empty());
        assert!(await_not_enforced(&cluster).contains("real-time tasks"));
    }
}

#[test]
fn slow_a_process_whose_first_thread_has_ended_stays_in_its_containers_cgroups() {
    let (home, cluster) = (scratch(), Cluster::start());
    let source = "#include <pthread.h>\nvoid *spin(void *p) { for (;;); }\n\
                  int main(void) { pthread_t t; pthread_create(&t, 0, spin, 0); pthread_exit(0); }";
    write(home.path().join("main.c"), source);
    sh("cc -pthread main.c").current_dir(&home).ok();
    let etl = cluster.scope.child("etl");
    let v1_dir = if is_hybrid() { etl.v1_dir("cpu") } else { etl.dir.clone() };
    let process = etl
        .sh("echo $$ > \"$1/cgroup.procs\"; exec ./a.out")
        .arg(&v1_dir)
        .current_dir(&home)
        .start();
    eventually("its first thread has ended", || !is_alive(process.id()));

    cluster.limit("etl", "--cpu 0.2");
    assert_near("cores", rate_over(2.0, || etl.cpu_seconds()), 0.2, 0.25);
    cluster.tenantry("limit clear etl").ok();
    eventually("it runs free", || rate_over(0.5, || etl.cpu_seconds()) > 0.4);
    assert_eq!(read(v1_dir.join("cgroup.procs")).trim(), process.id().to_string());
}
