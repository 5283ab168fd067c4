//! A heavy tenant beside a light one, and the CPU time that each really takes in a server.
//!
//! Where a connection has a process or a thread, that is the scheduler's count for it. Elsewhere
//! the cgroup's time is divided by the work that each tenant has had done. Both do the same work at
//! the same time, in different amounts, so a change in the machine's speed hits them alike.

use super::{Clients, Subject};
use crate::{Cgroup, Servers, eventually, rate_over};

/// The work in a request of each tenant, in proportion.
const UNITS: [u64; 2] = [4, 1];

/// Their loads, while they run.
pub struct Pair {
    /// It sends requests without a pause.
    pub heavy: Clients,
    /// Its requests take a quarter of the work.
    pub light: Clients,
    has_own_tasks: bool,
    cgroups: Vec<Cgroup>,
    began: Sample,
}

#[derive(Default)]
struct Sample {
    requests: [f64; 2],
    task_seconds: [f64; 2],
    /// In the server that does the work, and in the hop before it.
    worker_seconds: f64,
    hop_seconds: f64,
}

impl Pair {
    /// The light tenant takes enough of the server to be measured well, and far less than the heavy
    /// one. Requests are long, so that what each costs besides its work does not count.
    pub fn busy(servers: &Servers, subject: &Subject) -> Self {
        let light_count = if subject.kind.has_own_tasks() { 1 } else { 3 };
        Self::start(servers, subject, 2, light_count, 2)
    }

    /// The light tenant takes so little that it does not blur the measure of the heavy one.
    pub fn paced(servers: &Servers, subject: &Subject) -> Self {
        Self::start(servers, subject, 1, 1, 30)
    }

    fn start(
        servers: &Servers,
        subject: &Subject,
        scale: u64,
        light_count: usize,
        pause_ms: u64,
    ) -> Self {
        let cgroups: Vec<_> = subject.workflows.iter().map(|name| servers.cgroup(name)).collect();
        let began = Sample::of(&cgroups);
        let [heavy, light] = UNITS.map(|units| subject.admin.protocol.work(scale * units));
        let light_callers = vec![subject.light.clone(); light_count];
        Self {
            light: Clients::start(&servers.network, &light_callers, &[&light], pause_ms),
            heavy: Clients::start(&servers.network, &subject.heavy, &[&heavy], 0),
            has_own_tasks: subject.kind.has_own_tasks(),
            cgroups,
            began,
        }
    }

    /// Waits until the heavy tenant has had so much CPU time, stops both, and returns their times.
    pub fn run_until(&self, seconds: f64) -> [f64; 2] {
        let so_far = || self.between(&self.began, &self.sample());
        eventually("the heavy tenant has had its time", || so_far()[0] >= seconds);
        self.heavy.stop();
        self.light.stop();
        so_far()
    }

    /// The heavy tenant's cores during the next seconds.
    pub fn heavy_cores_over(&self, seconds: f64) -> f64 {
        let first = self.sample();
        rate_over(seconds, || self.between(&first, &self.sample())[0])
    }

    fn sample(&self) -> Sample {
        let both = [&self.heavy, &self.light];
        let seconds = |it: &Clients| if self.has_own_tasks { it.server_seconds() } else { 0.0 };
        Sample {
            requests: both.map(|clients| clients.count() as f64),
            task_seconds: both.map(seconds),
            ..Sample::of(&self.cgroups)
        }
    }

    fn between(&self, first: &Sample, last: &Sample) -> [f64; 2] {
        if self.has_own_tasks {
            return [0, 1].map(|at| last.task_seconds[at] - first.task_seconds[at]);
        }
        let requests = [0, 1].map(|at| last.requests[at] - first.requests[at]);
        let work = [0, 1].map(|at| requests[at] * UNITS[at] as f64);
        let part = |of: [f64; 2], at: usize| of[at] / (of[0] + of[1]).max(1.0);
        [0, 1].map(|at| {
            (last.worker_seconds - first.worker_seconds) * part(work, at)
                + (last.hop_seconds - first.hop_seconds) * part(requests, at)
        })
    }
}

impl Sample {
    fn of(cgroups: &[Cgroup]) -> Self {
        let (worker, hops) = cgroups.split_last().expect("a server");
        let hop_seconds = hops.iter().map(Cgroup::cpu_seconds).sum();
        Self { worker_seconds: worker.cpu_seconds(), hop_seconds, ..Self::default() }
    }
}
