//! Tenantry beside systemd, which is the only writer of its units' cgroups. These run only in guests.

mod audit;
mod compose;
mod containers;
mod memory;
mod network_limits;
mod owners;
mod package;
mod podman;
mod priority;
mod volumes;

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn a_cpu_limit_holds_through_a_reload_and_a_restart_and_then_leaves_no_trace() {
    let service = Service::spinning("hog", "");
    let cluster = service.paused(Cluster::on_whole_host);
    assert_eq!(cluster.limit("hog.service", "--cpu 0.2")["mechanism"], "systemd CPUQuota");
    assert_near("at first", service.cores(), 0.2, 0.25);
    for action in ["daemon-reload", "restart hog.service"] {
        systemctl(action);
        assert_near(action, service.cores(), 0.2, 0.25);
        let limit = &cluster.limits()[0];
        assert!(limit["enforced"] == true && limit["caveat"].is_null(), "{limit}");
    }

    cluster.tenantry("limit clear hog.service").ok();
    eventually("it runs free", || service.cores() > 0.6);
    systemctl("daemon-reload");
    assert_eq!(service.property("DropInPaths"), "");
}

#[test]
fn a_disk_limit_holds_through_a_reload_and_a_restart() {
    let (disk, cluster) = (Disk::make(), Cluster::on_whole_host());
    let job = "--name=a --thread --rw=randread --bs=64k --direct=1 --time_based --runtime=600";
    let command = format!("ExecStart=/usr/bin/fio {job} --filename={}", disk.fill("data", 16));
    let _service = Service::start("reader", &command);
    let flags = format!("--disk-read 2MiB/s --path {}", disk.mount.display());
    cluster.limit("reader.service", &flags);
    for action in ["daemon-reload", "restart reader.service"] {
        systemctl(action);
        eventually("it reads", || rate_over(0.5, || disk.totals().read) > 0.0);
        assert_near(action, rate_over(3.0, || disk.totals().read), 2.0 * MIB, 0.25);
    }
    cluster.tenantry("limit clear --all").ok();
    eventually("it runs free", || rate_over(1.0, || disk.totals().read) > 6.0 * MIB);
}

#[test]
fn a_units_own_quota_comes_back_when_the_agent_is_killed() {
    let service = Service::spinning("capped", "CPUQuota=60%");
    let mut cluster = service.paused(Cluster::on_whole_host);
    cluster.tenantry("attach -w etl --unit capped").ok();
    cluster.limit("etl", "--cpu 0.2");
    assert_eq!(service.property("CPUQuotaPerSecUSec"), "200ms");
    cluster.agents[0].end(Signal::KILL);
    within(10.0, "its own quota is back", || service.property("CPUQuotaPerSecUSec") == "600ms");
    assert_near("cores", service.cores(), 0.6, 0.25);
}

#[test]
fn the_guardian_outlives_the_whole_of_the_agents_service() {
    let (service, cluster) = (Service::spinning("busy", ""), Cluster::without_agents());
    let command = format!("ExecStart={} agent --dir {}", binary(), cluster.dir().display());
    let _agent = Service::start("tenantry-agent", &command);
    cluster.tenantry("limit set busy.service --cpu 0.2").ok();
    eventually("it is enforced", || cluster.limits()[0]["enforced"] == true);
    systemctl("kill --signal=KILL tenantry-agent.service");
    within(10.0, "it runs free", || service.cores() > 0.6);
}

#[test]
fn run_works_in_a_delegated_scope_under_an_agent_and_under_up() {
    require_guest();
    let limited_run = |mut run: std::process::Command| {
        let process = run.args(["--cpu", "0.2", "--", "tenantry-workload", "spin", "600"]).start();
        let name = format!("/proc/{}/comm", process.id());
        eventually("it is the command", || read(&name).starts_with("tenantry-work"));
        let cgroup = Cgroup::of_process(process.id());
        assert!(cgroup.path.starts_with("/tenantry.slice/tenantry-"), "{}", cgroup.path);
        systemctl("daemon-reload");
        assert_near("cores", rate_over(3.0, || cgroup.cpu_seconds()), 0.2, 0.25);
    };
    limited_run(Cluster::on_whole_host().tenantry("run -w etl"));
    let mut up = Up::start("");
    limited_run(up.tenantry("run -w etl"));
    assert!(up.end(Signal::TERM).success());
    eventually("no scope is left", || systemctl("list-units --quiet tenantry-*.scope").is_empty());
}

#[test]
fn a_deferring_service_gets_its_own_weight_back_and_no_drop_in_stays() {
    let weight = if is_hybrid() { "" } else { "CPUWeight=300" };
    let service = Service::spinning("hog", weight);
    let cluster = service.paused(Cluster::on_whole_host);
    let before = service.property("CPUWeight");
    cluster.apply_policy("kind = 'external'", "");
    let mechanism =
        format!("cpu.{}, systemd CPUQuota", if is_hybrid() { "shares" } else { "idle" });
    eventually("it is throttled", || {
        cluster.defer("hog.service");
        cluster.limits().iter().any(|limit| limit["mechanism"] == mechanism)
    });
    assert!(is_hybrid() || read(service.cgroup.dir.join("cpu.idle")) == "1\n");

    cluster.tenantry("policy clear").ok();
    eventually("it runs free", || service.cores() > 0.7);
    assert!(is_hybrid() || read(service.cgroup.dir.join("cpu.weight")) == "300\n");
    systemctl("daemon-reload");
    assert_eq!(
        [service.property("CPUWeight"), service.property("DropInPaths")],
        [before, "".into()]
    );
}
