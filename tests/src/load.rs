//! A greedy workload for each control point, with the kernel's count of what it gets.

use rustix::process::Signal;

use crate::{
    Cgroup, Disk, Link, MIB, Process, Run, eventually, number_after, rate_over, read, signal,
};

/// The kernel's control points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the point of the same name")]
pub enum Point {
    Cpu,
    DiskRead,
    DiskWrite,
    DiskIops,
    NetOut,
    NetIn,
}

impl Point {
    /// All six.
    pub const ALL: [Self; 6] =
        [Self::Cpu, Self::DiskRead, Self::DiskWrite, Self::DiskIops, Self::NetOut, Self::NetIn];

    /// As in flags and JSON.
    pub fn name(self) -> &'static str {
        ["cpu", "disk-read", "disk-write", "disk-iops", "net-out", "net-in"][self as usize]
    }

    /// A limit that even an emulated machine exceeds by far: as typed, and in base units.
    pub fn modest_rate(self) -> (&'static str, f64) {
        match self {
            Self::Cpu => ("0.2", 0.2),
            Self::DiskRead | Self::DiskWrite => ("4MiB/s", 4.0 * MIB),
            Self::DiskIops => ("200/s", 200.0),
            Self::NetOut | Self::NetIn => ("40Mbit/s", 5e6),
        }
    }
}

enum Device {
    None,
    Disk(Disk),
    Link { link: Link, server: Process },
}

/// Takes all that it can get at one point, for ten minutes at most.
pub struct Load {
    point: Point,
    cgroup: Cgroup,
    process: Process,
    device: Device,
}

impl Load {
    /// Starts it in `cgroup`, and waits until it runs well above the modest rate.
    pub fn start(point: Point, cgroup: &Cgroup) -> Self {
        let (script, device) = match point {
            Point::Cpu => ("exec tenantry-workload spin 600".into(), Device::None),
            Point::DiskRead => fio("--rw=randread --bs=64k"),
            Point::DiskWrite => fio("--rw=randwrite --bs=64k"),
            Point::DiskIops => fio("--rw=randrw --bs=4k"),
            Point::NetOut => iperf3(""),
            Point::NetIn => iperf3("--reverse"),
        };
        let process = cgroup.sh(script).start();
        let load = Self { point, cgroup: cgroup.clone(), process, device };
        eventually("the load runs", || load.runs_free());
        load
    }

    /// The flags of `limit set` for the modest rate. A disk limit touches only this load's disk.
    pub fn limit_flags(&self) -> String {
        let path = self.disk().map(|disk| format!("--path {}", disk.mount.display()));
        format!(
            "--{} {} {}",
            self.point.name(),
            self.point.modest_rate().0,
            path.unwrap_or_default()
        )
    }

    /// Its disk, if it has one.
    pub fn disk(&self) -> Option<&Disk> {
        if let Device::Disk(disk) = &self.device { Some(disk) } else { None }
    }

    /// Its process.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Stops it wanting anything, or lets it go on. A receiver's demand is its sender's doing.
    pub fn set_busy(&self, is_busy: bool) {
        let source = match (&self.device, self.point) {
            (Device::Link { server, .. }, Point::NetIn) => server,
            _ => &self.process,
        };
        signal(source.id(), if is_busy { Signal::CONT } else { Signal::STOP });
    }

    /// What it has got so far, in the point's unit times seconds.
    pub fn total(&self) -> f64 {
        match (&self.device, self.point) {
            (Device::None, _) => self.cgroup.cpu_seconds(),
            (Device::Disk(disk), Point::DiskRead) => disk.totals().read,
            (Device::Disk(disk), Point::DiskWrite) => disk.totals().written,
            (Device::Disk(disk), _) => disk.totals().ops,
            (Device::Link { link, .. }, Point::NetOut) => link.traffic().sent,
            // The link also counts what the limit goes on to delay or drop, so this is what was read.
            (Device::Link { .. }, _) => {
                number_after(&read(format!("/proc/{}/io", self.id())), "rchar:")
            }
        }
    }

    /// Its rate during the next seconds.
    pub fn rate_over(&self, seconds: f64) -> f64 {
        rate_over(seconds, || self.total())
    }

    /// Whether it gets far more than the modest rate, in the next half second.
    pub fn runs_free(&self) -> bool {
        self.rate_over(0.5) > 1.8 * self.point.modest_rate().1
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.cgroup.kill();
    }
}

fn fio(pattern: &str) -> (String, Device) {
    let disk = Disk::make();
    let script = format!(
        "exec fio --name=load --thread --filename='{}' --direct=1 --time_based --runtime=600 {pattern}",
        disk.fill("data", 16)
    );
    (script, Device::Disk(disk))
}

fn iperf3(direction: &str) -> (String, Device) {
    let link = Link::make();
    let script = link.near.iperf3_client(&format!("10.77.0.2 {direction}"));
    (script, Device::Link { server: link.far.iperf3_server(), link })
}
