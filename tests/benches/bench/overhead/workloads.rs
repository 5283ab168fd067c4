//! The workloads, and the cost of their work in one slice.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use tenantry_tests::*;

/// Its parts are scripts, which share one CPU. That leaves out the cost of waking another, beside
/// which the probes would look smaller.
pub struct Workload {
    pub name: &'static str,
    prepare: &'static str,
    server: Option<(&'static str, u16)>,
    work: Work,
    /// Kernel threads then do some of its work, so the whole machine's CPU time is counted.
    uses_disk: bool,
    pub most_percent: f64,
}

enum Work {
    /// It runs throughout, and is counted in bytes on loopback.
    Traffic(&'static str),
    /// Likewise, by this field of its `/proc/PID/io`.
    Io(&'static str, &'static str),
    /// It runs once in each slice.
    Batch(&'static str),
}

pub const PGBENCH: Workload = Workload {
    name: "pgbench",
    prepare: "$NOBODY initdb --no-sync --no-locale --auth=trust --username=postgres data",
    server: Some((
        "$NOBODY postgres -D data -c unix_socket_directories= -c dynamic_shared_memory_type=mmap",
        5432,
    )),
    work: Work::Traffic(
        "export PGHOST=127.0.0.1 PGUSER=postgres; until pgbench --initialize --scale 4; do :; done
         exec pgbench --client 4 --time 3600",
    ),
    uses_disk: true,
    most_percent: 1.0,
};

pub const FIO: Workload = Workload {
    name: "fio",
    prepare: "dd if=/dev/zero of=file bs=1M count=128 conv=fsync",
    server: None,
    work: Work::Io(
        "exec fio --name=load --thread --filename=file --direct=1 --rw=randread --bs=4k \
         --ioengine=libaio --iodepth=16 --time_based --runtime=3600",
        "read_bytes:",
    ),
    uses_disk: true,
    most_percent: 1.0,
};

pub const IPERF3: Workload = Workload {
    name: "iperf3",
    prepare: "",
    server: Some(("iperf3 --server", 5201)),
    work: Work::Traffic("exec iperf3 --client 127.0.0.1 --time 3600"),
    uses_disk: false,
    most_percent: 1.0,
};

pub const COMPILE: Workload = Workload {
    name: "a compile",
    prepare: r##"for header in math pthread signal stdio stdlib; do echo "#include <$header.h>"; done > unit.c
        for n in $(seq 12); do echo "void f$n(int n) { while (n--) printf(\"%f\", sin(n) / $n); }"; done >> unit.c"##,
    server: None,
    work: Work::Batch("cc -O2 -c unit.c"),
    uses_disk: false,
    most_percent: 1.0,
};

pub const REDIS: Workload = Workload {
    name: "Redis",
    prepare: "",
    server: Some(("redis-server --save ''", 6379)),
    work: Work::Traffic("exec redis-benchmark -q -t get -n 2000000000"),
    uses_disk: false,
    most_percent: 3.0,
};

pub const PING_PONG: Workload = Workload {
    name: "a pipe ping-pong",
    prepare: "",
    server: None,
    work: Work::Io("exec tenantry-workload ping-pong 3600", "syscr:"),
    uses_disk: false,
    most_percent: 3.0,
};

/// One that runs, in the workflow `load`. What is listed first stops first.
pub struct Running<'a> {
    workload: &'a Workload,
    processes: Vec<Process>,
    cgroup: Cgroup,
    network: Namespace,
    pub disk: Disk,
}

impl Workload {
    pub fn start(&self, scope: &Cgroup) -> Running<'_> {
        let (cgroup, network, disk) = (scope.child("load"), Namespace::make(), Disk::make());
        let mut running = Running { workload: self, processes: Vec::new(), cgroup, network, disk };
        running.sh(self.prepare).ok();
        if let Some((server, port)) = self.server {
            running.processes.push(running.sh(&format!("exec {server}")).start());
            running.network.await_listener(port);
        }
        if let Work::Traffic(script) | Work::Io(script, _) = self.work {
            running.processes.push(running.sh(script).start());
        }
        sleep(Duration::from_secs(3));
        running
    }
}

impl Running<'_> {
    fn sh(&self, script: &str) -> Command {
        let launcher = format!("{} taskset -c 0", self.network.enter());
        let mut command = self.cgroup.sh(format!("exec {launcher} sh -ec \"$1\" 2>&1"));
        // PostgreSQL will not run as root.
        command.arg(script).env("NOBODY", format!("unshare --map-user={NOBODY}"));
        command.current_dir(&self.disk.mount);
        command
    }

    pub fn cpu_seconds(&self) -> f64 {
        if self.workload.uses_disk { machine_cpu_seconds() } else { self.cgroup.cpu_seconds() }
    }

    /// Lets it work for `period`, or for one batch, and returns the CPU time for a unit of work.
    pub fn cost(&self, period: Duration) -> f64 {
        let of_client = |file: &str| {
            read(format!("/proc/{}/{file}", self.processes.last().expect("a client").id()))
        };
        let done = || match self.workload.work {
            Work::Traffic(_) => number_after(&of_client("net/dev"), "lo:"),
            Work::Io(_, field) => number_after(&of_client("io"), field),
            Work::Batch(_) => 0.0,
        };
        let (work, cpu) = (done(), self.cpu_seconds());
        if let Work::Batch(script) = self.workload.work {
            self.sh(script).ok();
            return self.cpu_seconds() - cpu;
        }
        sleep(period);
        let work = done() - work;
        (self.cpu_seconds() - cpu) / work
    }
}
