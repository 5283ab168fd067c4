//! The image under Docker, with the flags of docs/guides/install.md.

use std::time::Duration;

use tenantry_tests::*;

use crate::{IMAGE, archive};

const HOST_ACCESS: &str = "--user 0 --privileged --pid host --cgroupns host \
    --volume /var/lib/docker/containers:/var/lib/docker/containers:ro";
const AGENT_VOLUMES: &str = "--volume /run/systemd:/run/systemd --volume /run/dbus:/run/dbus \
    --volume /run/tenantry:/run/tenantry --volume /var/lib/tenantry:/var/lib/tenantry";

#[test]
fn slow_the_image_measures_and_limits_another_container() {
    let daemon = Docker::start("systemd");
    docker(&format!("load --input {}", archive().display()));
    let run = |arguments: String| docker(&format!("run --network none {arguments}"));
    assert_eq!(run(format!("--rm {IMAGE} --version")), IMAGE.replace(':', " "));
    assert_eq!(run(format!("--rm --entrypoint id {IMAGE} -u")), "7420");

    let hog = daemon.run("hog", "", "tenantry-workload spin 3000 0.5");
    let audit = Audit::begin();
    let top = run(format!("--rm {HOST_ACCESS} {IMAGE} top --once"));
    assert!(top.contains(&hog.workflow), "{top}");

    // The folder that they share is the host's, and so root's.
    let in_folder = "--user 0 --volume /var/lib/tenantry:/var/lib/tenantry";
    run(format!("--detach --name controller {in_folder} {IMAGE} controller"));
    run(format!("--detach --name agent {HOST_ACCESS} {AGENT_VOLUMES} {IMAGE} agent"));
    eventually("the agent reports", || sh("docker logs agent 2>&1").ok().contains("reporting to"));
    docker(&format!("exec controller tenantry limit set {} --cpu 0.2", hog.workflow));
    let cgroup = hog.cgroup();
    eventually("it has a quota", || cgroup.cpu_quota().is_some());
    std::thread::sleep(Duration::from_secs(2));
    assert_near("a container's cores", rate_over(10.0, || cgroup.cpu_seconds()), 0.2, 0.05);

    docker("stop --time 60 agent controller");
    docker("rm agent controller");
    drop(audit);
    sh("rm -r /var/lib/tenantry").ok();
}
