//! An unmodified server among hogs, and a client outside the contention that times it.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

use crate::*;

/// A server in the workflow `victim`, hogs in `hog`, and in `bystander` one that is as greedy for
/// another resource.
pub struct Siege {
    client: Option<Process>,
    _processes: Vec<Process>,
    hog: Box<dyn Fn() -> f64>,
    bystander: Box<dyn Fn() -> f64>,
    /// Its controller and agent.
    pub cluster: Cluster,
    /// The slow disk.
    pub disk: Disk,
    _network: Namespace,
    log: PathBuf,
    _folder: TempDir,
}

/// How everybody fared in a period.
#[derive(Debug)]
pub struct Fortunes {
    /// The client's p99 in each second.
    pub p99s: Vec<f64>,
    /// Its mean and its median over the whole period.
    pub mean: f64,
    /// See `mean`.
    pub median: f64,
    /// The rates of the hogs and of the bystander, in cores or bytes a second.
    pub hog: f64,
    /// See `hog`.
    pub bystander: f64,
    /// The server's cores.
    pub victim_cpu: f64,
}

impl Fortunes {
    /// The part of the seconds in which the p99 was within `target`.
    pub fn met(&self, target: f64) -> f64 {
        self.p99s.iter().filter(|p99| **p99 <= target).count() as f64 / self.p99s.len() as f64
    }

    /// The p99 of the middling second.
    pub fn usual_p99(&self) -> f64 {
        quantile(self.p99s.clone(), 0.5)
    }
}

fn quantile(mut times: Vec<f64>, part: f64) -> f64 {
    times.sort_by(f64::total_cmp);
    let rank = (part * times.len() as f64).ceil() as usize;
    times.get(rank.max(1) - 1).copied().unwrap_or(f64::INFINITY)
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().expect("a clock past 1970").as_secs_f64()
}

fn fio(
    cluster: &Cluster,
    name: &str,
    disk: &Disk,
    pattern: &str,
) -> (Process, Box<dyn Fn() -> f64>) {
    let script = format!(
        "exec taskset -c 1 fio --name={name} --thread --filename='{}' --direct=1 --ioengine=libaio --time_based --runtime=900 {pattern}",
        disk.fill(name, 32)
    );
    let process = cluster.scope.child(name).sh(script).start();
    let file = format!("/proc/{}/io", process.id());
    let bytes = move || {
        ["read_bytes:", "write_bytes:"].map(|key| number_after(&read(&file), key)).iter().sum()
    };
    (process, Box::new(bytes))
}

impl Siege {
    /// Redis and eight CPU hogs on the first CPU. The bystander reads the slow disk.
    pub fn of_redis() -> Self {
        let (cluster, disk, network) = (Cluster::start(), Disk::slow(), Namespace::make());
        let script = format!("exec {} taskset -c 0 redis-server --save ''", network.enter());
        let server = cluster.scope.child("victim").sh(script).start();
        network.await_listener(6379);
        sh(format!("{} redis-cli setrange bits 400000 x", network.enter())).ok();
        let hogs = cluster.scope.child("hog");
        let spinners = hogs.sh("exec taskset -c 0 tenantry-workload mix 8 10").start();
        let (reader, bystander) =
            fio(&cluster, "bystander", &disk, "--rw=randread --bs=64k --iodepth=4");
        let hog = Box::new(move || hogs.cpu_seconds());
        let ask = "lines 127.0.0.1:6379 4 1000 'bitcount bits'";
        Self::open(cluster, disk, network, vec![server, spinners, reader], [hog, bystander], ask)
    }

    /// PostgreSQL, which commits to the slow disk, and a hog there with fio's pattern `rw`. The
    /// bystander takes most of the first CPU.
    pub fn of_postgresql(rw: &str) -> Self {
        let (cluster, disk, network) = (Cluster::start(), Disk::slow(), Namespace::make());
        // It will not run as root. This way it seems not to, and can still read a checkout in /root.
        let launcher = format!("{} taskset -c 1 unshare --map-user={NOBODY}", network.enter());
        let data = disk.mount.join("data").display().to_string();
        sh(format!(
            "{launcher} initdb --no-sync --no-locale --auth=trust --username=postgres {data}"
        ))
        .ok();
        let script = format!(
            "exec {launcher} postgres -D {data} -c unix_socket_directories= -c dynamic_shared_memory_type=mmap 2> /dev/null"
        );
        let server = cluster.scope.child("victim").sh(script).start();
        let create = "create table counts as select generate_series(0, 15) as id, 0 as count";
        let psql = format!(
            "{} psql --host 127.0.0.1 --username postgres -c '{create}' -c checkpoint",
            network.enter()
        );
        eventually("the database has its table", || sh(&psql).outcome().code == Some(0));
        disk.sync();
        let (bulk, hog) = fio(&cluster, "hog", &disk, &format!("--rw={rw} --bs=256k --iodepth=32"));
        let cgroup = cluster.scope.child("bystander");
        let spinner = cgroup.sh("exec taskset -c 0 tenantry-workload mix 1 10").start();
        let bystander = Box::new(move || cgroup.cpu_seconds());
        let ask =
            "postgresql 127.0.0.1:5432 8 100 'update counts set count = count + 1 where id = {}'";
        Self::open(cluster, disk, network, vec![server, bulk, spinner], [hog, bystander], ask)
    }

    fn open(
        cluster: Cluster,
        disk: Disk,
        network: Namespace,
        processes: Vec<Process>,
        [hog, bystander]: [Box<dyn Fn() -> f64>; 2],
        ask: &str,
    ) -> Self {
        let folder = scratch();
        let log = folder.path().join("answers");
        let script = format!(
            "exec {} taskset -c 1 nice -n -15 tenantry-workload ask {ask} > \"$0\"",
            network.enter()
        );
        let client = Some(sh(script).arg(&log).start());
        eventually("everybody runs", || {
            rate_over(0.5, &hog) > 0.0 && rate_over(0.5, &bystander) > 0.0
        });
        Self {
            client,
            _processes: processes,
            hog,
            bystander,
            cluster,
            disk,
            _network: network,
            log,
            _folder: folder,
        }
    }

    /// Watches for so many seconds.
    pub fn watch(&self, seconds: usize) -> Fortunes {
        let victim = self.cluster.scope.child("victim");
        let totals = || [(self.hog)(), (self.bystander)(), victim.cpu_seconds()];
        let (before, began) = (totals(), now());
        sleep(Duration::from_secs(seconds as u64));
        let (after, length) = (totals(), now() - began);
        let [hog, bystander, victim_cpu] = [0, 1, 2].map(|at| (after[at] - before[at]) / length);

        let mut by_second = vec![Vec::new(); seconds];
        for line in read(&self.log).split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let [at, took] = line.split_whitespace().flat_map(str::parse).collect::<Vec<f64>>()[..]
            else {
                continue;
            };
            by_second
                .get_mut((at - began) as usize)
                .filter(|_| at >= began)
                .into_iter()
                .for_each(|second| second.push(took));
        }
        let all = by_second.concat();
        Fortunes {
            p99s: by_second.into_iter().map(|times| quantile(times, 0.99)).collect(),
            mean: all.iter().sum::<f64>() / all.len() as f64,
            median: quantile(all, 0.5),
            hog,
            bystander,
            victim_cpu,
        }
    }

    /// Likewise with the hogs frozen: the best that any policy could do on this machine, just now.
    pub fn watch_alone(&self, seconds: usize) -> Fortunes {
        let switch = self.cluster.scope.child("hog").dir.join("cgroup.freeze");
        write(&switch, "1");
        sleep(Duration::from_secs(1));
        let fortunes = self.watch(seconds);
        write(&switch, "0");
        fortunes
    }

    /// Gives the server a p99 target, waits five seconds, and watches for `seconds` more.
    pub fn watch_under(&self, target: f64, seconds: usize) -> Fortunes {
        let policy = format!(
            "kind = 'latency-slo'\nworkflow.victim.latency = '{}us'",
            (target * 1e6).round()
        );
        self.cluster.apply_policy(&policy, "");
        sleep(Duration::from_secs(5));
        self.watch(seconds)
    }

    /// Ends the client, and returns the seconds until no limit is left.
    pub fn leave(&mut self) -> f64 {
        let (_, left) = (self.client.take().map(drop), now());
        eventually("all is released", || self.cluster.limits().is_empty());
        now() - left
    }
}
