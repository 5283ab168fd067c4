//! Limits on cgroups whose settings somebody else manages.

use std::path::PathBuf;

use tenantry_tests::*;

/// A busy cgroup whose quota somebody else manages.
struct Managed {
    load: Load,
    dir: PathBuf,
}

impl Managed {
    fn start(cluster: &Cluster) -> Self {
        let cgroup = cluster.scope.child("etl");
        let load = Load::start(Point::Cpu, &cgroup);
        if is_hybrid() {
            write(cgroup.v1_dir("cpu").join("cgroup.procs"), load.id().to_string());
            return Self { load, dir: cgroup.v1_dir("cpu") };
        }
        cluster.scope.enable_controller("cpu");
        Self { load, dir: cgroup.dir }
    }

    fn set(&self, cores: f64) {
        let quota = |period: f64| (cores * period).to_string();
        if is_hybrid() {
            write(self.dir.join("cpu.cfs_quota_us"), quota(self.numbers()[1]));
        } else {
            write(self.dir.join("cpu.max"), format!("{} 100000", quota(1e5)));
        }
    }

    fn cores(&self) -> f64 {
        self.numbers()[0] / self.numbers()[1]
    }

    fn numbers(&self) -> Vec<f64> {
        let files =
            if is_hybrid() { &["cpu.cfs_quota_us", "cpu.cfs_period_us"][..] } else { &["cpu.max"] };
        let text: String = files.iter().map(|file| read(self.dir.join(file))).collect();
        text.split_whitespace().map(|number| number.parse().unwrap_or(-1.0)).collect()
    }
}

#[test]
fn somebody_elses_quota_is_never_loosened_and_comes_back() {
    let cluster = Cluster::start();
    let managed = Managed::start(&cluster);
    managed.set(0.25);
    let limit = cluster.limit("etl", "--cpu 0.5");
    assert!(limit["caveat"].as_str().unwrap().contains("tighter limit of its own"), "{limit}");
    assert_near("theirs", managed.load.rate_over(2.0), 0.25, 0.25);

    cluster.limit("etl", "--cpu 0.125");
    assert_eq!(managed.cores(), 0.125);
    cluster.tenantry("limit clear etl").ok();
    eventually("their quota is back", || managed.cores() == 0.25);
}

#[test]
fn a_quota_that_is_changed_under_a_limit_is_reported_and_kept() {
    let cluster = Cluster::start();
    let managed = Managed::start(&cluster);
    cluster.limit("etl", "--cpu 0.5");

    managed.set(0.75);
    eventually("the drift is reported", || cluster.caveat().contains("someone else changed"));
    eventually("the tighter value holds", || managed.cores() == 0.5);
    managed.set(0.25);
    eventually("the new drift is reported", || cluster.caveat().contains("0.25"));
    cluster.tenantry("limit clear etl").ok();
    assert_near("theirs", managed.load.rate_over(2.0), 0.25, 0.25);
    assert_eq!(managed.cores(), 0.25);
}

#[test]
fn a_quota_with_a_burst_is_lowered_and_both_come_back() {
    let cluster = Cluster::start();
    let managed = Managed::start(&cluster);
    let burst = managed.dir.join(if is_hybrid() { "cpu.cfs_burst_us" } else { "cpu.max.burst" });
    managed.set(0.4);
    write(&burst, "40000");
    cluster.limit("etl", "--cpu 0.2");
    assert_eq!(managed.cores(), 0.2);
    cluster.tenantry("limit clear etl").ok();
    eventually("both are back", || managed.numbers() == [4e4, 1e5] && read(&burst) == "40000\n");
}

#[test]
fn an_owner_who_sets_the_very_quota_of_the_limit_keeps_it() {
    let cluster = Cluster::start();
    let managed = Managed::start(&cluster);
    cluster.limit("etl", "--cpu 0.25");
    assert_near("ours", managed.load.rate_over(1.0), 0.25, 0.3);
    managed.set(0.25);
    eventually("it is seen", || cluster.caveat().contains("someone else"));
    cluster.tenantry("limit clear etl").ok();
    assert_near("theirs", managed.load.rate_over(1.0), 0.25, 0.3);
    assert_eq!(managed.cores(), 0.25);
}

#[test]
fn an_owners_write_that_the_kernel_refuses_changes_nothing() {
    let cluster = Cluster::start();
    let managed = Managed::start(&cluster);
    managed.set(0.75);
    cluster.limit("etl", "--cpu 0.25");
    assert_near("ours", managed.load.rate_over(1.0), 0.25, 0.3);
    let file = managed.dir.join(if is_hybrid() { "cpu.cfs_quota_us" } else { "cpu.max" });
    assert_ne!(sh("echo 50% > \"$0\"").arg(file).outcome().code, Some(0));
    assert_near("still ours", managed.load.rate_over(0.5), 0.25, 0.5);
    cluster.tenantry("limit clear etl").ok();
    eventually("their quota is back", || managed.cores() == 0.75);
}
