//! The owner of a unit changes it while it is limited.
//!
//! Each limited unit has a control, which gets the same changes and no limit. In the end the two
//! must be alike.

use std::path::PathBuf;

use rustix::process::Signal;
use tenantry_tests::*;

const IDLE: &str = "ExecStart=/usr/bin/sleep 900";

/// Our limit, in cores.
const LIMIT: f64 = 0.2;

/// A way to set `CPUQuota`, in percent.
#[derive(Clone, Copy, Debug)]
enum Quota {
    Runtime(Option<u8>),
    Persistent(Option<u8>),
    UnitFile(Option<u8>),
}

use Quota::*;

impl Quota {
    fn percent(self) -> Option<u8> {
        let (Runtime(percent) | Persistent(percent) | UnitFile(percent)) = self;
        percent
    }

    fn cores(self) -> Option<f64> {
        self.percent().map(|percent| f64::from(percent) / 100.0)
    }

    /// A unit file takes effect at the next reload.
    fn set(self, service: &Service) {
        let value = self.percent().map(|percent| format!("{percent}%")).unwrap_or_default();
        let (name, setting) = (&service.name, format!("CPUQuota={value}"));
        match self {
            Runtime(_) => _ = systemctl(&format!("set-property --runtime {name} {setting}")),
            Persistent(_) => _ = systemctl(&format!("set-property {name} {setting}")),
            UnitFile(_) => service.write_unit_file(&format!("{IDLE}\n{setting}")),
        }
    }
}

pub fn is_quota(found: Option<f64>, wanted: Option<f64>) -> bool {
    let thousandths = |cores: f64| (cores * 1000.0).round();
    found.map(thousandths) == wanted.map(thousandths)
}

/// Each case is what the owner has set before the limit, and what it sets during it.
fn the_owners_quota_stands(
    prefix: &str,
    cases: &[(Option<Quota>, Quota)],
    end_the_limits: impl FnOnce(&mut Cluster),
) {
    // With this one, the owner has the CPU controller on from start to end.
    let _neighbour = Service::start(prefix, &format!("{IDLE}\nCPUQuota=90%"));
    let start = |at| ["limited", "control"].map(|role| format!("{prefix}{at}-{role}"));
    let pairs = (0..cases.len()).map(|at| start(at).map(|name| Service::start(&name, IDLE)));
    let cases: Vec<_> = pairs.zip(cases).collect();
    for (pair, (before, _)) in &cases {
        before.iter().for_each(|quota| pair.iter().for_each(|service| quota.set(service)));
    }
    systemctl("daemon-reload");
    let mut cluster = Cluster::on_whole_host();
    let all_have = |when: &str, wanted: fn(Quota) -> Option<f64>| {
        for ([limited, _], case) in &cases {
            let holds = || is_quota(limited.cgroup.cpu_quota(), wanted(case.1));
            within(20.0, &format!("{case:?} gives {:?} {when}", wanted(case.1)), holds);
        }
    };

    for (pair, (_, during)) in &cases {
        cluster.limit(&pair[0].name, &format!("--cpu {LIMIT}"));
        pair.iter().for_each(|service| during.set(service));
    }
    systemctl("daemon-reload");
    all_have("under the limit", |own| Some(own.cores().map_or(LIMIT, |cores| cores.min(LIMIT))));

    end_the_limits(&mut cluster);
    all_have("afterwards", Quota::cores);
    systemctl("daemon-reload");
    all_have("after a reload", Quota::cores);
    expect_like(&Vec::from_iter(cases.iter().map(|([one, other], _)| (&*one.name, &*other.name))));
}

fn clear(cluster: &mut Cluster) {
    cluster.tenantry("limit clear --all").ok();
}

#[test]
fn a_quota_that_is_set_during_a_limit_stands() {
    let cases = [Runtime(Some(50)), Runtime(Some(20)), UnitFile(Some(50))];
    the_owners_quota_stands("set", &cases.map(|during| (None, during)), clear);
}

const EVERY_WAY: [(Option<Quota>, Quota); 12] = [
    (None, Runtime(Some(50))),
    (None, Runtime(Some(20))),
    (None, Runtime(Some(10))),
    (None, Persistent(Some(50))),
    (None, Persistent(Some(20))),
    (None, Persistent(Some(10))),
    (None, UnitFile(Some(10))),
    (Some(Runtime(Some(70))), Runtime(Some(50))),
    (Some(Persistent(Some(70))), Persistent(Some(50))),
    (Some(UnitFile(Some(70))), UnitFile(Some(50))),
    (Some(UnitFile(Some(70))), UnitFile(None)),
    (Some(UnitFile(Some(70))), Runtime(None)),
];

#[test]
fn slow_a_quota_stands_however_it_is_set_or_removed() {
    the_owners_quota_stands("cleared", &EVERY_WAY, clear);
}

#[test]
fn slow_a_quota_stands_when_the_agent_is_killed() {
    the_owners_quota_stands("killed", &EVERY_WAY, |cluster| {
        _ = cluster.agents[0].end(Signal::KILL)
    });
}

/// Keeps systemd from running. The first process ignores SIGSTOP, but not the freezer.
struct StoppedSystemd(PathBuf);

impl StoppedSystemd {
    fn stop() -> Self {
        let stopped = Self(Cgroup::at("/init.scope").dir.join("cgroup.freeze"));
        write(&stopped.0, "1");
        stopped
    }
}

impl Drop for StoppedSystemd {
    fn drop(&mut self) {
        write(&self.0, "0");
    }
}

#[test]
fn slow_reports_go_on_while_systemd_does_not_answer() {
    let service = Service::spinning("patient", "");
    let cluster = service.paused(Cluster::on_whole_host);
    let seconds = || {
        let rows = cluster.rows("-w patient.service");
        rows.first().map_or(0.0, |row| figure(row, "cpu_seconds"))
    };
    eventually("it is measured", || seconds() > 0.0);

    let stopped = StoppedSystemd::stop();
    let _setter = cluster.tenantry("limit set patient.service --cpu 0.2").start();
    let _run = cluster.tenantry("run -w late -- true").start();
    eventually("the limit is stored", || !cluster.limits().is_empty());
    for _ in 0..10 {
        let reported = seconds();
        within(5.0, "a report arrives", || seconds() > reported);
    }
    let is_held = || service.cgroup.cpu_quota().is_some();
    assert!(cluster.limits()[0]["enforced"] == false || is_held());

    drop(stopped);
    eventually("it is enforced", || cluster.limits()[0]["enforced"] == true && is_held());
    assert_near("cores", service.cores(), LIMIT, 0.25);
}
