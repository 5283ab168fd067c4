//! The workloads. Each is measured from its own side, and never by what Tenantry reports of it.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use super::testbed::Testbed;
use crate::{Process, Run, counter, figure, number_after, read, signal};

/// Of the sorts that run side by side. They differ, so that one reads or writes while another starts or computes.
const SORT_ROWS: [u32; 3] = [240_000, 400_000, 640_000];
const ROW_BYTES: i64 = 100;

/// One workflow's work.
#[derive(Clone, Copy)]
pub struct Workload {
    pub workflow: &'static str,
    pub work: Work,
}

#[derive(Clone, Copy)]
pub enum Work {
    /// `tenantry fs load` with these arguments, ahead of the other clients on their CPU.
    Light(&'static str),
    /// Likewise, behind them, and once for each of these, each from another address.
    Heavy(&'static [&'static str]),
    /// TeraSort, over and over.
    Sort,
    /// Copies of so many mebibytes that are one replica short.
    Repair(u32),
    /// fio, straight on the first worker's disk.
    Fio,
}

/// What a workload got in one second.
#[derive(Clone, Copy, Default)]
pub struct WorkloadSample {
    pub requests: f64,
    pub bytes: f64,
    /// In seconds, if any request ended.
    pub p99: Option<f64>,
}

impl AddAssign for WorkloadSample {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.bytes += more.bytes;
        self.p99 = self.p99.into_iter().chain(more.p99).reduce(f64::max);
    }
}

/// A workload at work.
pub struct RunningWorkload {
    pub workload: Workload,
    processes: Vec<Process>,
    /// Where loads write their lines, and how many of each have been read.
    logs: Vec<(PathBuf, usize)>,
    /// Each job's bytes, and whether they are final.
    jobs: BTreeMap<String, (i64, bool)>,
    bytes_so_far: f64,
}

impl Workload {
    /// Makes the data that it needs.
    pub fn prepare(&self, testbed: &Testbed) {
        let workflow = self.workflow;
        match self.work {
            Work::Light(_) | Work::Heavy(_) => {
                self.loads()
                    .iter()
                    .for_each(|load| _ = testbed.sh(format!("{load} --prepare")).ok());
            }
            Work::Sort => {
                for rows in SORT_ROWS {
                    let flags = format!("-D rows={rows} -output /{workflow}/in{rows}");
                    testbed.sh(format!("{} example teragen {flags}", testbed.job())).ok();
                }
            }
            Work::Repair(mib) => {
                _ = testbed
                    .tenantry(&format!("fs load read --data {mib}MiB --path /cold --prepare"))
                    .ok()
            }
            Work::Fio => _ = testbed.disks[0].fill(workflow, 64),
        }
    }

    fn loads(&self) -> Vec<String> {
        let (niceness, all) = match &self.work {
            Work::Light(one) => (-10, std::slice::from_ref(one)),
            Work::Heavy(all) => (10, *all),
            _ => (0, &[][..]),
        };
        let load = |arguments| {
            format!(
                "exec nice -n {niceness} tenantry fs load {arguments} --user {0} --path /{0}",
                self.workflow
            )
        };
        all.iter().map(load).collect()
    }

    pub fn start(&self, testbed: &Testbed) -> RunningWorkload {
        let (workflow, job) = (self.workflow, testbed.job());
        let (processes, logs, jobs) = Default::default();
        let mut running =
            RunningWorkload { workload: *self, processes, logs, jobs, bytes_so_far: 0.0 };
        running.advance(testbed);
        for (host, load) in self.loads().iter().enumerate() {
            let log = testbed.memory.path().join(format!("{workflow}-{:08x}", fastrand::u32(..)));
            crate::write(&log, "");
            let script = format!("{load} --for 10m --json > {}", log.display());
            running.processes.push(testbed.sh_on(host, script).start());
            running.logs.push((log, 0));
        }
        match self.work {
            Work::Light(_) | Work::Heavy(_) => {}
            Work::Sort => running.processes.extend(SORT_ROWS.map(|rows| {
                let output = format!("/{workflow}/out-{:08x}", fastrand::u32(..));
                let script = format!(
                    "while :; do
                        {job} example terasort -w {workflow} -input /{workflow}/in{rows} -output {output} -numReduceTasks 4 2> /dev/null
                        tenantry fs rm -r {output}
                    done"
                );
                testbed.sh(script).start()
            })),
            Work::Repair(_) => _ = testbed.tenantry("fs setrep -R 2 /cold").ok(),
            Work::Fio => {
                let script = format!(
                    "exec fio --name=scan --thread --filename={}/{workflow} --direct=1 --rw=randread \
                     --bs=128k --ioengine=psync --numjobs=32 --time_based --runtime=600",
                    testbed.disks[0].mount.display()
                );
                running.processes.push(testbed.hosts[1].cgroup.child(workflow).sh(script).start());
            }
        }
        running
    }
}

impl RunningWorkload {
    /// What it has got since the last call: in the latest second, then in the one before, and so on.
    pub fn advance(&mut self, testbed: &Testbed) -> Vec<WorkloadSample> {
        assert!(
            !self.processes.iter_mut().any(Process::has_ended),
            "{} has ended",
            self.workload.workflow
        );
        let bytes = match self.workload.work {
            Work::Light(_) | Work::Heavy(_) => return self.read_lines(),
            Work::Sort => self.sorted(testbed),
            Work::Repair(_) => testbed.disks.iter().map(|disk| disk.totals().written).sum(),
            Work::Fio => self
                .processes
                .first()
                .map_or(0.0, |fio| number_after(&read(format!("/proc/{}/io", fio.id())), "rchar:")),
        };
        let bytes = bytes - std::mem::replace(&mut self.bytes_so_far, bytes);
        vec![WorkloadSample { bytes, ..WorkloadSample::default() }]
    }

    /// A load that is short of CPU prints one line for several seconds, and its work is spread over them.
    fn read_lines(&mut self) -> Vec<WorkloadSample> {
        let mut seconds = vec![WorkloadSample::default()];
        for (log, seen) in &mut self.logs {
            let text = read(log);
            for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')).skip(*seen) {
                let line: Value = serde_json::from_str(line).expect("JSON");
                assert_eq!(line["errors"], 0, "requests of {} have failed", self.workload.workflow);
                let length = figure(&line, "seconds").round().max(1.0);
                let [requests, bytes] =
                    ["requests", "bytes"].map(|sum| figure(&line, sum) / length);
                let part = WorkloadSample { requests, bytes, p99: None };
                seconds.resize(seconds.len().max(length as usize), WorkloadSample::default());
                seconds[..length as usize].iter_mut().for_each(|second| *second += part);
                let p99 = line["p99_seconds"].as_f64();
                seconds[0] += WorkloadSample { p99, ..WorkloadSample::default() };
                *seen += 1;
            }
        }
        seconds
    }

    /// What all jobs have read from the store and written to it, by their own counters.
    fn sorted(&mut self, testbed: &Testbed) -> f64 {
        for id in job_ids(testbed, "") {
            if !self.jobs.get(&id).is_some_and(|(_, has_ended)| *has_ended) {
                let status = testbed.sh(format!("{} status {id} --json", testbed.job())).json();
                let [read, rows] = ["Map input bytes", "Reduce output records"]
                    .map(|name| counter(&status, "Map-Reduce Framework", name));
                self.jobs.insert(id, (read + ROW_BYTES * rows, !status["ended_ms"].is_null()));
            }
        }
        self.jobs.values().map(|(bytes, _)| *bytes as f64).sum()
    }

    /// Loads clear up after themselves, which the caller can wait for.
    pub fn stop(mut self, testbed: &Testbed) -> Vec<Process> {
        match self.workload.work {
            Work::Light(_) | Work::Heavy(_) => {
                self.processes.iter().for_each(|load| signal(load.id(), Signal::TERM));
                return self.processes;
            }
            Work::Sort => {
                self.processes.clear();
                job_ids(testbed, "--active").iter().for_each(|id| {
                    _ = testbed.sh(format!("{} kill {id}", testbed.job())).outcome()
                });
            }
            Work::Repair(_) => _ = testbed.tenantry("fs setrep -R 1 /cold").ok(),
            Work::Fio => {}
        }
        Vec::new()
    }
}

fn job_ids(testbed: &Testbed, flags: &str) -> Vec<String> {
    let reply = testbed.sh(format!("{} list --json {flags}", testbed.job())).json();
    let jobs = reply["jobs"].as_array().expect("jobs");
    jobs.iter().map(|job| job["id"].as_str().expect("an ID").into()).collect()
}
