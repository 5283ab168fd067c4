//! A scenario that is running.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use tempfile::TempDir;

use super::Scenario;
use super::hogs::Hog;
use super::measurement::{GRACE, Measurement, quantile};
use super::server::Running;
use crate::{Cgroup, Cluster, Disk, Link, Process, Run, eventually, scratch, sh, write};

const SECOND_CPU: &str = "taskset -c 1";
const LINK_RATE: &str = "100mbit";
const TICK: Duration = Duration::from_millis(50);
/// Time for a hog to get going, or for its queue to drain.
const SETTLING_TIME: Duration = Duration::from_millis(700);

/// The hogs are frozen, except while they are measured.
pub struct Testbed {
    /// What it is.
    pub scenario: Scenario,
    client: Option<Process>,
    hogs: Vec<Vec<Hog>>,
    server: Running,
    /// Its controller and agent.
    pub cluster: Cluster,
    /// The slow disk.
    pub disk: Disk,
    _link: Link,
    folder: TempDir,
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().expect("a clock past 1970").as_secs_f64()
}

impl Testbed {
    /// Starts everything.
    pub fn start(scenario: Scenario) -> Self {
        let mut cluster = Cluster::launch(SECOND_CPU, "--listen 127.0.0.1:0");
        cluster.start_agent(SECOND_CPU, "");
        let disk = if scenario.flushes { Disk::slow_with_flushes() } else { Disk::slow() };
        let (link, folder, layout) = (Link::make(), scratch(), scenario.layout);
        link.shape(LINK_RATE);
        let server =
            scenario.server.start(layout, &cluster.scope, (&link.near, &disk, folder.path()));
        let start = |group: &super::Hogs| {
            let hogs = group.start(layout, &cluster.scope, &link, &disk);
            eventually("every hog runs", || hogs.iter().all(|hog| hog.total() > 0.01));
            sleep(SETTLING_TIME);
            hogs.iter().for_each(|hog| hog.freeze(true));
            hogs
        };
        let hogs = scenario.hogs.iter().map(start).collect();
        let command =
            format!("{SECOND_CPU} nice -n -15 tenantry-workload client {}", server.request);
        let log = folder.path().join("answers");
        let client =
            Some(sh(format!("exec {} {command} > \"$0\"", link.far.enter())).arg(&log).start());
        eventually("the client has an answer", || log.metadata().is_ok_and(|file| file.len() > 0));
        let testbed = Self { scenario, client, hogs, server, cluster, disk, _link: link, folder };
        testbed.freeze_hogs();
        testbed
    }

    /// The protected workflow.
    pub fn victim(&self) -> &str {
        &self.server.placements[0].workflow
    }

    /// The cgroups of the server and its backend.
    pub fn server_cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        self.server.placements.iter().map(|placement| &placement.cgroup)
    }

    /// The workflows of one group of hogs.
    pub fn workflows(&self, group: usize) -> BTreeSet<&str> {
        self.hogs[group].iter().map(|hog| &*hog.placement.workflow).collect()
    }

    /// Applies a policy of this `kind` with a p99 target for the server, and `more` lines.
    pub fn protect(&self, kind: &str, target: f64, more: &str) {
        let (victim, micros) = (self.victim(), (target * 1e6).round());
        let policy = format!("kind = {kind}\nworkflow.'{victim}'.latency = '{micros}us'\n{more}");
        self.cluster.apply_policy(&policy, "");
        // The hogs then start at any moment between two reports.
        sleep(Duration::from_secs_f64(2.0 + fastrand::f64()));
    }

    /// Limits each workflow of each group to that group's rate, and clears all other limits.
    pub fn limit(&self, rates: &[f64]) {
        let groups = rates.iter().enumerate().filter(|(_, rate)| rate.is_finite());
        let entries = groups.flat_map(|(group, rate)| {
            let limit = self.scenario.hogs[group].work.limit(*rate);
            let entry = move |name| format!("[[limit]]\nworkflow = '{name}'\n{limit}\n");
            self.workflows(group).into_iter().map(entry)
        });
        let file = self.folder.path().join("limits.toml");
        write(&file, entries.collect::<String>());
        self.cluster.tenantry("limit apply --prune").arg(file).ok();
    }

    /// Runs all hogs for so many seconds.
    pub fn measure(&self, seconds: usize) -> Measurement {
        self.measure_until(seconds, |_| true, |_| false)
    }

    /// The best that any policy could do on this machine, just now.
    pub fn measure_alone(&self, seconds: usize) -> Measurement {
        self.measure_until(seconds, |_| false, |_| false)
    }

    /// Runs the groups that are `wanted`, and stops early once the p99s so far are `enough`.
    pub fn measure_until(
        &self,
        seconds: usize,
        wanted: impl Fn(usize) -> bool,
        enough: impl Fn(&[f64]) -> bool,
    ) -> Measurement {
        let mut answers =
            BufReader::new(File::open(self.folder.path().join("answers")).expect("a log"));
        answers.seek(SeekFrom::End(0)).expect("a file");
        let mut switches = self.switches(seconds, wanted).into_iter().peekable();
        let (began, mut line) = (now(), String::new());
        let (mut by_second, mut p99s) = (vec![Vec::new(); seconds], Vec::new());
        let mut first = (began, self.totals());
        while p99s.len() < seconds && !enough(&p99s) {
            while let Some((_, hog, is_frozen)) = switches.next_if(|(at, ..)| began + at <= now()) {
                hog.freeze(is_frozen);
            }
            sleep(TICK);
            let elapsed = now() - began;
            while answers.read_line(&mut line).is_ok() && line.ends_with('\n') {
                let figures: Vec<f64> = line.split_whitespace().flat_map(str::parse).collect();
                if let [at, took] = figures[..]
                    && at >= began
                {
                    by_second
                        .get_mut((at - began) as usize)
                        .into_iter()
                        .for_each(|all| all.push(took));
                }
                line.clear();
            }
            if elapsed >= (p99s.len() + 1) as f64 {
                p99s.push(quantile(by_second[p99s.len()].clone(), 0.99));
                if p99s.len() == GRACE && seconds > GRACE {
                    first = (now(), self.totals());
                }
            }
        }
        let (length, (hogs, server)) = (now() - first.0, self.totals());
        let rates = |(last, first): (Vec<f64>, &Vec<f64>)| {
            last.iter().zip(first).map(|(last, first)| (last - first) / length).collect()
        };
        let hogs = hogs.into_iter().zip(&first.1.0).map(rates).collect();
        self.freeze_hogs();
        Measurement { p99s, hogs, server_cores: (server - first.1.1) / length }
    }

    /// Ends the client while the hogs run, and returns the seconds until no limit is left.
    pub fn stop_client(&mut self) -> f64 {
        self.hogs.iter().flatten().for_each(|hog| hog.freeze(false));
        let (_, left) = (self.client.take().map(drop), now());
        eventually("all is released", || self.cluster.limits().is_empty());
        now() - left
    }

    /// When to freeze or thaw which hog. Every period has the same bursts.
    fn switches(&self, seconds: usize, wanted: impl Fn(usize) -> bool) -> Vec<(f64, &Hog, bool)> {
        let mut switches = Vec::new();
        for (group, hogs) in self.hogs.iter().enumerate().filter(|(group, _)| wanted(*group)) {
            for (hog, number) in hogs.iter().zip(0..) {
                let mut random =
                    Rng::with_seed(self.scenario.seed << 16 | (group as u64) << 8 | number);
                let mut at = 0.0;
                switches.push((at, hog, false));
                while self.scenario.hogs[group].is_bursty && at < seconds as f64 {
                    let rests_at = at + 1.0 + 3.0 * random.f64();
                    at = rests_at + 0.5 + 5.5 * random.f64();
                    switches.extend([(rests_at, hog, true), (at, hog, false)]);
                }
            }
        }
        switches.sort_by(|a, b| a.0.total_cmp(&b.0));
        switches
    }

    fn totals(&self) -> (Vec<Vec<f64>>, f64) {
        let hogs = self.hogs.iter().map(|group| group.iter().map(Hog::total).collect());
        (hogs.collect(), self.server_cgroups().map(Cgroup::cpu_seconds).sum())
    }

    /// Freezes the hogs, and gives their queues time to drain.
    pub(super) fn freeze_hogs(&self) {
        self.hogs.iter().flatten().for_each(|hog| hog.freeze(true));
        self.disk.set_fast(true);
        sleep(SETTLING_TIME / 2);
        self.disk.set_fast(false);
        sleep(SETTLING_TIME / 2);
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        self.hogs.iter().flatten().for_each(|hog| hog.freeze(false));
        self.disk.set_fast(true);
        if std::thread::panicking() {
            println!("{}", self.cluster.tenantry("decisions").outcome().stdout);
        }
    }
}
