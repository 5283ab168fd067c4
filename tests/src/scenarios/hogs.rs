//! The background work of a scenario.

use std::fmt;

use super::layout::{Layout, Placement};
use crate::{Cgroup, Disk, Link, Process, Run, number_after, read, sh, write};

const FIRST_PORT: u16 = 5201;

/// What each hog of a group does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants tell of their fields")]
pub enum Work {
    /// It spins in so many threads.
    Cpu { threads: u32 },
    /// It asks for this many thousandths of a core, in steps of 10 ms.
    SomeCpu { millicores: u32 },
    /// fio has `depth` direct requests of this size in flight at the slow disk.
    Disk { writes: bool, kib: u32, depth: u32 },
    /// iperf3 sends over the link that the server's replies take.
    Network { connections: u32 },
}

/// A group of hogs that are alike.
#[derive(Clone, Copy, Debug)]
pub struct Hogs {
    /// What each does.
    pub work: Work,
    /// How many they are.
    pub count: u32,
    /// Whether each works for 1 to 4 seconds, and then rests for 0.5 to 6.
    pub is_bursty: bool,
}

/// One that has been started.
pub struct Hog {
    pub placement: Placement,
    /// The process whose `/proc/PID/io` counts its work, and the keys there.
    counter: Option<(u32, &'static [&'static str])>,
    _processes: Vec<Process>,
}

impl Hogs {
    pub(super) fn start(
        &self,
        layout: Layout,
        scope: &Cgroup,
        link: &Link,
        disk: &Disk,
    ) -> Vec<Hog> {
        let file = matches!(self.work, Work::Disk { .. }).then(|| disk.fill("hogs", 32));
        let start = |number: u32| {
            let placement = layout.hog(scope, self.work.name(), number);
            let run = |cpu, command: String| placement.command(cpu, &command).start();
            let (processes, keys): (_, &[_]) = match self.work {
                Work::Cpu { threads } => {
                    (vec![run(0, format!("tenantry-workload mix {threads} 10"))], &[])
                }
                Work::SomeCpu { millicores } => {
                    let cores = f64::from(millicores) / 1e3;
                    (vec![run(0, format!("tenantry-workload spin 900 {cores}"))], &[])
                }
                Work::Disk { writes, kib, depth } => {
                    let (rw, file) = (
                        if writes { "write" } else { "read" },
                        file.as_deref().unwrap_or_default(),
                    );
                    let fio = format!(
                        "fio --name=hog --thread --filename='{file}' --direct=1 --ioengine=libaio --time_based \
                         --runtime=900 --rw=rand{rw} --randseed={number} --bs={kib}k --iodepth={depth}"
                    );
                    (vec![run(1, fio)], &["read_bytes:", "write_bytes:"])
                }
                Work::Network { connections } => {
                    let port = FIRST_PORT + number as u16;
                    let serve = format!("taskset -c 1 iperf3 --server --port {port} 2> /dev/null");
                    let sink = sh(format!("exec {} {serve}", link.far.enter())).start();
                    link.far.await_listener(port);
                    let send = format!(
                        "iperf3 --time 900 --client 10.77.0.2 --port {port} --parallel {connections}"
                    );
                    (
                        vec![sink, run(1, format!("{} {send} 2> /dev/null", link.near.enter()))],
                        &["rchar:"],
                    )
                }
            };
            let counter = (!keys.is_empty()).then(|| (processes[0].id(), keys));
            Hog { placement, counter, _processes: processes }
        };
        (0..self.count).map(start).collect()
    }
}

impl Hog {
    /// In core-seconds or bytes.
    pub fn total(&self) -> f64 {
        let Some((process, keys)) = self.counter else {
            return self.placement.cgroup.cpu_seconds();
        };
        let counts = read(format!("/proc/{process}/io"));
        keys.iter().map(|key| number_after(&counts, key)).sum()
    }

    pub fn freeze(&self, is_frozen: bool) {
        write(self.placement.cgroup.dir.join("cgroup.freeze"), u8::from(is_frozen).to_string());
    }
}

impl Work {
    /// The hogs' names begin with it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu { .. } | Self::SomeCpu { .. } => "cpu",
            Self::Disk { .. } => "disk",
            Self::Network { .. } => "net",
        }
    }

    /// The line of a limits file that holds a hog to this rate.
    pub(super) fn limit(self, rate: f64) -> String {
        match self {
            Self::Cpu { .. } | Self::SomeCpu { .. } => format!("cpu = {:.3}", rate.max(0.01)),
            Self::Disk { writes: false, .. } => format!("disk-read = '{:.0}B/s'", rate.max(1e3)),
            Self::Disk { writes: true, .. } => format!("disk-write = '{:.0}B/s'", rate.max(1e3)),
            Self::Network { .. } => format!("net-out = '{:.0}B/s'", rate.max(1e3)),
        }
    }
}

impl fmt::Display for Hogs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}{:?}", self.count, if self.is_bursty { "bursty " } else { "" }, self.work)
    }
}
