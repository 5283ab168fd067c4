//! Limits on real Docker containers, under each of its cgroup drivers.

use rustix::process::Signal;
use tenantry_tests::*;

use crate::owners::is_quota;

/// Each limited container has a control, which gets the same commands and no limit.
fn the_owners_cpus_stand(driver: &str) {
    let daemon = Docker::start(driver);
    let cases = [
        ("updated", "", "update --cpus 0.5"),
        ("raised", "--cpus 0.3", "update --cpus 0.5"),
        ("restarted", "--cpus 0.5", "restart"),
    ]
    .map(|(name, flags, change)| {
        let run = |role| daemon.run(&format!("{name}-{role}"), flags, "exec sleep 900");
        (["limited", "control"].map(run), change)
    });
    let cluster = Cluster::on_whole_host();
    let all_have = |when: &str, cores: f64| {
        for ([limited, _], _) in &cases {
            let (cgroup, what) = (limited.cgroup(), format!("{} has {cores}", limited.workflow));
            within(20.0, &format!("{what} {when}"), || is_quota(cgroup.cpu_quota(), Some(cores)));
        }
    };

    for ([limited, control], change) in &cases {
        cluster.limit(&limited.workflow, "--cpu 0.2");
        docker(&format!("{change} {} {}", limited.id, control.id));
    }
    all_have("under the limit", 0.2);
    cluster.tenantry("limit clear --all").ok();
    all_have("after clear", 0.5);
    systemctl("daemon-reload");
    all_have("after a reload", 0.5);
    expect_like(&cases.each_ref().map(|([limited, control], _)| (&*limited.id, &*control.id)));
}

#[test]
fn slow_dockers_cpus_stand_under_the_systemd_driver() {
    the_owners_cpus_stand("systemd");
}

#[test]
fn slow_dockers_cpus_stand_under_the_cgroupfs_driver() {
    the_owners_cpus_stand("cgroupfs");
}

#[test]
fn slow_a_scope_is_left_alone_until_its_runtime_has_set_it_up() {
    let (cluster, folder) = (Cluster::on_whole_host(), scratch());
    let (runtime, fifo) = (folder.path().join("runc"), folder.path().join("fifo"));
    std::fs::copy("/bin/dash", &runtime).unwrap();
    sh(r#"mkfifo "$0""#).arg(&fifo).ok();
    let create = r#"(read go < "$0"; exec sleep 900) &
        busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager \
            StartTransientUnit 'ssa(sv)a(sa(sv))' starting.scope fail \
            2 PIDs au 1 $! CPUAccounting b true 0
        wait"#;
    let _runtime = sh(r#"exec "$0" -c "$1" "$2""#).arg(&runtime).arg(create).arg(&fifo).start();
    let cgroup = Cgroup::at("/system.slice/starting.scope");
    eventually("it is in its scope", || cgroup.dir.exists());
    cluster.tenantry("limit set starting.scope --cpu 0.2").outcome();
    eventually("the limit says why it waits", || {
        cluster.limits()[0].to_string().contains("is still starting")
    });
    assert_eq!(systemctl("show --value --property=CPUQuotaPerSecUSec starting.scope"), "infinity");

    sh(r#"echo > "$0""#).arg(&fifo).ok();
    within(20.0, "it has its quota", || is_quota(cgroup.cpu_quota(), Some(0.2)));
    cluster.tenantry("limit clear --all").ok();
    as_owner(|| _ = systemctl("stop starting.scope"));
}

/// Gives the container a link to `far`, which is 10.77.0.2.
fn connect(container: &Container, far: &Namespace) {
    let pid = container.pid();
    let (far, near) = (far.enter(), format!("nsenter --net --target {pid}"));
    sh(format!(
        "{far} ip link add link0 type veth peer name link0 netns {pid}
         {near} ip address add 10.77.0.1/24 dev link0; {near} ip link set link0 up
         {far} ip address add 10.77.0.2/24 dev link0; {far} ip link set link0 up"
    ))
    .ok();
}

fn every_limit_holds_and_ends(driver: &str) {
    let (daemon, disk, far) = (Docker::start(driver), Disk::make(), Namespace::make());
    let volume = format!("--volume {}:/data", disk.fill("data", 8));
    let container = daemon.run("shop", &volume, "exec sleep 900");
    let (cgroup, first) = (container.cgroup(), container.pid());
    connect(&container, &far);
    let cluster = Cluster::on_whole_host();

    for point in Point::ALL {
        let _server = far.iperf3_server();
        let fio = "fio --name=a --thread --filename=/data --direct=1 --time_based --runtime=900";
        let iperf3 = "iperf3 --time 900 --client 10.77.0.2";
        let (load, total): (_, &dyn Fn() -> f64) = match point {
            Point::Cpu => ("tenantry-workload spin 900".into(), &|| cgroup.cpu_seconds()),
            Point::DiskRead => (format!("{fio} --rw=read --bs=64k"), &|| disk.totals().read),
            Point::DiskWrite => (format!("{fio} --rw=write --bs=64k"), &|| disk.totals().written),
            Point::DiskIops => (format!("{fio} --rw=randrw --bs=4k"), &|| disk.totals().ops),
            Point::NetOut => (iperf3.into(), &|| far.traffic("link0").received),
            Point::NetIn => (format!("{iperf3} --reverse"), &|| far.traffic("link0").sent),
        };
        docker(&format!("exec --detach {} {load}", container.id));
        let (name, (typed, rate)) = (point.name(), point.modest_rate());
        let runs_free = || rate_over(1.0, total) > 1.8 * rate;
        eventually(&format!("{name} is in use"), runs_free);

        cluster.limit(&container.workflow, &format!("--{name} {typed}"));
        eventually(&format!("{name} settles"), || (rate_over(2.0, total) / rate - 1.0).abs() < 0.2);
        assert_near(name, rate_over(4.0, total), rate, 0.25);
        cluster.tenantry("limit clear --all").ok();
        eventually(&format!("{name} runs free"), runs_free);
        let loads = cgroup.processes().into_iter().filter(|pid| *pid != first);
        loads.for_each(|pid| signal(pid, Signal::KILL));
    }
}

#[test]
fn slow_every_limit_holds_and_ends_under_the_systemd_driver() {
    every_limit_holds_and_ends("systemd");
}

#[test]
fn slow_every_limit_holds_and_ends_under_the_cgroupfs_driver() {
    every_limit_holds_and_ends("cgroupfs");
}
