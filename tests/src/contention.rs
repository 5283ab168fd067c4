//! Greedy workflows that compete for one resource, or two, with the kernel's count of what each gets.

use std::any::Any;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::files::read_counter;
use crate::*;

/// What they compete for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is what it says")]
pub enum Bottleneck {
    Cpu,
    Disk,
    Link,
    Lock,
    Pool,
}

type Counter = Box<dyn Fn() -> f64>;

/// Such workflows, while they run.
pub struct Contention {
    counters: Vec<Counter>,
    /// Its controller and agent.
    pub cluster: Cluster,
    /// The device, if they compete for one.
    pub disk_name: Option<String>,
    /// Processes, and then what they use.
    guards: Vec<Box<dyn Any>>,
}

/// Jain's index of fairness: 1 if all are equal, and 1/n if one has everything.
pub fn jain(shares: &[f64]) -> f64 {
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares)
}

fn io_counter(process: &Process, key: &'static str) -> Counter {
    let file = format!("/proc/{}/io", process.id());
    Box::new(move || number_after(&read(&file), key))
}

impl Contention {
    fn empty() -> Self {
        Self {
            counters: Vec::new(),
            cluster: Cluster::start(),
            disk_name: None,
            guards: Vec::new(),
        }
    }

    /// Starts workflows with these names, and so many threads, requests or connections at once.
    pub fn start(bottleneck: Bottleneck, workflows: &[(&str, u32)]) -> Self {
        let mut contention = Self::empty();
        match bottleneck {
            Bottleneck::Cpu => contention.spin(workflows),
            Bottleneck::Disk => contention.read(workflows),
            Bottleneck::Link => contention.send(workflows),
            Bottleneck::Lock => contention.saturate("", workflows),
            Bottleneck::Pool => contention.saturate("--pool", workflows),
        }
        eventually("all of them run", || contention.rates_over(0.5).iter().all(|rate| *rate > 0.0));
        contention
    }

    /// Two workflows on one CPU and the slow disk. For each read, `calc` computes for twice as long
    /// as the disk takes, and `scan` for half as long. The rates are their shares of those two.
    pub fn of_two_resources(calc_threads: u32, scan_threads: u32) -> Self {
        let mut contention = Self::empty();
        let disk = Disk::slow();
        let file = disk.fill("data", 16);
        let start = |name, threads, milliseconds: f64| {
            let script =
                format!("exec taskset -c 0 tenantry-workload mix {threads} {milliseconds} {file}");
            contention.cluster.scope.child(name).sh(script).start()
        };
        let alone = start("calibration", 4, 0.0);
        let full_rate = rate_over(2.0, io_counter(&alone, "read_bytes:"));
        drop(alone);
        let read_ms = 1e3 * 65_536.0 / full_rate;
        let (calc, scan) = (
            start("calc", calc_threads, 2.0 * read_ms),
            start("scan", scan_threads, 0.5 * read_ms),
        );
        let (cgroup, bytes) =
            (contention.cluster.scope.child("calc"), io_counter(&scan, "read_bytes:"));
        contention.counters =
            vec![Box::new(move || cgroup.cpu_seconds()), Box::new(move || bytes() / full_rate)];
        contention.guards.push(Box::new((calc, scan, disk)));
        sleep(Duration::from_secs(1));
        contention
    }

    /// What each gets in the next seconds, a second.
    pub fn rates_over(&self, seconds: f64) -> Vec<f64> {
        let (before, began) =
            (self.counters.iter().map(|count| count()).collect::<Vec<_>>(), Instant::now());
        sleep(Duration::from_secs_f64(seconds));
        let seconds = began.elapsed().as_secs_f64();
        self.counters
            .iter()
            .zip(before)
            .map(|(count, before)| (count() - before) / seconds)
            .collect()
    }

    /// Applies a policy, waits five seconds, and returns the rates over the next `seconds`.
    pub fn rates_under(&self, policy: &str, seconds: f64) -> Vec<f64> {
        self.cluster.apply_policy(policy, "");
        sleep(Duration::from_secs(5));
        self.rates_over(seconds)
    }

    fn spin(&mut self, workflows: &[(&str, u32)]) {
        for (name, threads) in workflows {
            let cgroup = self.cluster.scope.child(name);
            self.guards.push(Box::new(
                cgroup.sh(format!("exec tenantry-workload mix {threads} 10")).start(),
            ));
            self.counters.push(Box::new(move || cgroup.cpu_seconds()));
        }
    }

    fn read(&mut self, workflows: &[(&str, u32)]) {
        let disk = Disk::slow();
        let file = disk.fill("data", 16);
        for (name, threads) in workflows {
            let script = format!("exec tenantry-workload mix {threads} 0 {file}");
            let process = self.cluster.scope.child(name).sh(script).start();
            self.counters.push(io_counter(&process, "read_bytes:"));
            self.guards.push(Box::new(process));
        }
        self.disk_name = Some(disk.name.clone());
        self.guards.push(Box::new(disk));
    }

    fn send(&mut self, workflows: &[(&str, u32)]) {
        let link = Link::make();
        link.shape("200mbit");
        for ((name, connections), port) in workflows.iter().zip(5201..) {
            let server = link.far.iperf3_server_at(port);
            let client = link
                .near
                .iperf3_client(&format!("10.77.0.2 --port {port} --parallel {connections}"));
            self.counters.push(io_counter(&server, "rchar:"));
            self.guards.push(Box::new((self.cluster.scope.child(name).sh(client).start(), server)));
        }
        self.guards.push(Box::new(link));
    }

    fn saturate(&mut self, flags: &str, workflows: &[(&str, u32)]) {
        let folder = scratch();
        let mut role = format!("saturate {flags} {}", folder.path().display());
        for (name, threads) in workflows {
            let file = folder.path().join(name);
            write(&file, format!("{:>20}", 0));
            role += &format!(" {name}={threads}");
            self.counters.push(Box::new(move || read_counter(&file)));
        }
        let daemon = self.cluster.metered(&self.cluster.scope.child("daemon"), "", &role).start();
        self.guards.push(Box::new((daemon, folder)));
    }
}
