//! Block devices of a test's own, and the file systems on them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Process, Run, eventually, read, scratch, sh, signal, write};

/// On the second CPU, away from the workloads. An emulated guest has only one.
const SLOW: &str = "taskset -c $(($(nproc --all) > 1)) nice -n -20 tenantry-workload slow-disk";

/// What a disk is formatted with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the file system of the same name")]
pub enum FileSystem {
    Ext4,
    Xfs,
    Btrfs,
}

impl FileSystem {
    fn mkfs(self) -> &'static str {
        match self {
            // With all tables written now, no kernel thread writes them in the middle of a test.
            Self::Ext4 => "mkfs.ext4 -q -b 4096 -N 2048 -E lazy_itable_init=0,nodiscard",
            Self::Xfs => "mkfs.xfs -q -K",
            Self::Btrfs => "mkfs.btrfs -q -K",
        }
    }
}

/// A disk of a test's own, mounted unless it is blank.
pub struct Disk {
    /// The whole device, such as `loop3`.
    pub name: String,
    /// Where its file system is mounted.
    pub mount: PathBuf,
    /// What serves its file, if that is not an ordinary one.
    server: Option<Process>,
    /// What to write back to which file, since a loop device keeps its settings for the next user.
    settings: Vec<(String, String)>,
    /// A script that takes the device away.
    remove: String,
    home: TempDir,
}

/// What the kernel has counted at a device.
#[derive(Clone, Copy, Debug)]
pub struct DiskTotals {
    /// Bytes read.
    pub read: f64,
    /// Bytes written.
    pub written: f64,
    /// Reads and writes, before any were merged.
    pub ops: f64,
    /// Their seconds from start to end, summed.
    pub latency: f64,
    /// The seconds in which it had any to do.
    pub busy: f64,
}

impl Disk {
    /// A disk of 512 MiB with ext4, in a sparse file.
    pub fn make() -> Self {
        Self::with(FileSystem::Ext4)
    }

    /// One of so many MiB, of which none is reserved for root.
    pub fn small(mib: u32) -> Self {
        let disk = Self::blank(mib);
        disk.format_with("mkfs.ext4 -q -b 4096 -m 0", &disk.node(), "defaults");
        disk
    }

    /// Takes all the space that is left.
    pub fn fill_up(&self) {
        // A sync frees some of what the file system has set aside for delayed writes.
        let fill =
            "for size in 1M 4K 4K; do dd if=/dev/zero bs=$size >> \"$0\" || sync -f \"$0\"; done";
        sh(fill).arg(self.mount.join("filler")).ok();
    }

    /// As [`Self::make`], with any file system.
    pub fn with(file_system: FileSystem) -> Self {
        Self::blank(512).formatted(file_system)
    }

    /// A disk in a sparse file, with nothing on it.
    pub fn blank(mib: u32) -> Self {
        let home = scratch();
        Self::in_file(&home.path().join("image"), mib, home)
    }

    /// A disk whose ext4 or XFS has its journal on a blank one, which must outlive it.
    pub fn journalling_to(journal: &Self, file_system: FileSystem) -> Self {
        let (disk, log) = (Self::blank(512), journal.node());
        let (flags, options) = if file_system == FileSystem::Xfs {
            (format!("-l logdev={log}"), format!("logdev={log}"))
        } else {
            sh(format!("mkfs.ext4 -q -b 4096 -O journal_dev {log}")).ok();
            (format!("-J device={log}"), format!("journal_path={log}"))
        };
        disk.format_with(&format!("{} {flags}", file_system.mkfs()), &disk.node(), &options);
        disk
    }

    /// A disk that shares a btrfs with a blank one, which must outlive it. The `profile` of its
    /// data is `raid0` or `raid1`.
    pub fn btrfs_with(other: &Self, profile: &str) -> Self {
        let (disk, other) = (Self::blank(512), other.node());
        let mkfs = format!("{} --data {profile} {other}", FileSystem::Btrfs.mkfs());
        disk.format_with(&mkfs, &disk.node(), &format!("device={other}"));
        disk
    }

    /// A disk whose file system is in a partition.
    pub fn partitioned() -> Self {
        let disk = Self::blank(512);
        // There may be no udev to make the partition's node.
        let script = format!(
            "addpart /dev/{0} 1 2048 {1}; mknod \"$0\" b $(tr : ' ' < /sys/block/{0}/{0}p1/dev)",
            disk.name,
            511 * 2048
        );
        let node = disk.mount.with_file_name("partition").display().to_string();
        sh(script).arg(&node).ok();
        disk.format_with(FileSystem::Ext4.mkfs(), &node, "defaults");
        disk
    }

    /// A disk in a file on another one, which must outlive it.
    pub fn on_top_of(lower: &Self) -> Self {
        Self::in_file(&lower.mount.join("image"), 256, scratch()).formatted(FileSystem::Ext4)
    }

    /// A disk of 256 MiB that does one thing at a time, in 2 ms plus 10 ns a byte. It is served
    /// from the second CPU, by a process that no test throttles.
    pub fn slow() -> Self {
        Self::served(SLOW)
    }

    /// As [`Self::slow`], with a write cache whose flushes wait in the same queue.
    pub fn slow_with_flushes() -> Self {
        Self::served(&format!("{SLOW} --flushes"))
    }

    /// As [`Self::slow`], with 2 GiB, 1 ms plus 40 ns a byte, and requests of 128 KiB at most. So
    /// it moves about 20 MB/s, which two CPUs can feed to several of them.
    pub fn low_bandwidth() -> Self {
        let mut disk =
            Self::served(&format!("{SLOW} --mib 2048 --seek-micros 1000 --byte-nanos 40"));
        for setting in ["max_sectors_kb", "read_ahead_kb"] {
            let file = format!("/sys/block/{}/queue/{setting}", disk.name);
            disk.settings.push((read(&file), file.clone()));
            write(file, "128");
        }
        disk
    }

    /// Makes a slow disk as fast as it can be, or slow again.
    pub fn set_fast(&self, is_fast: bool) {
        self.send_command(if is_fast { "fast" } else { "slow" });
    }

    /// A slow disk serves nothing for so long.
    pub fn stall(&self, length: Duration) {
        let server = self.server.as_ref().expect("a slow disk").id();
        signal(server, Signal::STOP);
        std::thread::sleep(length);
        signal(server, Signal::CONT);
    }

    /// A disk of 256 MiB with a write cache, whose power can be cut.
    pub fn volatile() -> Self {
        Self::served("tenantry-workload volatile-disk")
    }

    /// Nothing that a volatile disk has yet to flush is safe from now on. End its users first.
    pub fn cut_power(&self) {
        self.send_command("cut");
    }

    /// Mounts a volatile disk again as it was when its power was cut.
    pub fn restore_power(&self) {
        // A copy of the mount in another test's namespace would keep the file system alive while
        // its disk changes. Removing the mount point takes those copies away.
        sh("umount \"$0\"; rmdir \"$0\"; mkdir \"$0\"").arg(&self.mount).ok();
        eventually("the file system has let go of the disk", || {
            rustix::fs::open(self.node(), OFlags::EXCL | OFlags::CLOEXEC, Mode::empty()).is_ok()
        });
        self.send_command("restore");
        let mount = "blockdev --flushbufs \"$0\"; mount \"$0\" \"$1\"";
        sh(mount).arg(self.node()).arg(&self.mount).ok();
    }

    /// The FUSE server takes the lookup of a name for a command.
    fn send_command(&self, command: &str) {
        assert!(!self.home.path().join("served").join(command).exists());
    }

    fn served(server: &str) -> Self {
        let home = scratch();
        let image = home.path().join("served/image");
        let serve = format!("mkdir \"$0\"; exec {server} \"$0\"");
        let server = sh(serve).arg(home.path().join("served")).start();
        eventually("the disk is served", || image.exists());
        let mut disk = Self::attach("losetup --find --show --direct-io=on \"$0\"", &image, home);
        disk.server = Some(server);
        disk.formatted(FileSystem::Ext4)
    }

    fn attach(script: &str, image: &Path, home: TempDir) -> Self {
        let name = sh(script).arg(image).ok().trim().trim_start_matches("/dev/").to_owned();
        Self::named(format!("losetup --detach /dev/{name}"), name, home)
    }

    fn in_file(image: &Path, mib: u32, home: TempDir) -> Self {
        let attach = format!("truncate -s {mib}M \"$0\"; losetup --find --show --partscan \"$0\"");
        Self::attach(&attach, image, home)
    }

    /// The device-mapper's device at `node`.
    pub(crate) fn mapped(node: &str, remove: String) -> Self {
        let device = std::fs::metadata(node).expect("a mapped device").rdev();
        Self::named(remove, format!("dm-{}", rustix::fs::minor(device)), scratch())
    }

    fn named(remove: String, name: String, home: TempDir) -> Self {
        let mount = home.path().join("mount");
        Self { name, mount, server: None, settings: Vec::new(), remove, home }
    }

    pub(crate) fn formatted(self, file_system: FileSystem) -> Self {
        self.format_with(file_system.mkfs(), &self.node(), "defaults");
        self
    }

    fn format_with(&self, mkfs: &str, node: &str, options: &str) {
        let script = format!("{mkfs} \"$0\"; mkdir \"$1\"; mount -o {options} \"$0\" \"$1\"");
        sh(script).arg(node).arg(&self.mount).ok();
    }

    /// Its path in `/dev`.
    pub fn node(&self) -> String {
        format!("/dev/{}", self.name)
    }

    /// Writes a file of zeros that is on the device and not in the cache, and returns its path.
    pub fn fill(&self, name: &str, mib: u32) -> String {
        let file = self.mount.join(name).display().to_string();
        sh(format!("dd if=/dev/zero of=\"$0\" bs=1M count={mib} oflag=direct conv=fsync"))
            .arg(&file)
            .ok();
        file
    }

    /// Writes out this file system's dirty pages.
    pub fn sync(&self) {
        let mount = std::fs::File::open(&self.mount).expect("a mounted disk");
        rustix::fs::syncfs(mount).expect("a healthy disk");
    }

    /// Also writes what is only in the journal so far. After a mere sync, XFS does that up to half a
    /// minute later.
    pub fn sync_metadata(&self) {
        sh("fsfreeze --freeze \"$0\"; fsfreeze --unfreeze \"$0\"").arg(&self.mount).ok();
    }

    /// The device's own counts.
    pub fn totals(&self) -> DiskTotals {
        let text = read(format!("/sys/block/{}/stat", self.name));
        let stat: Vec<f64> = text.split_whitespace().flat_map(str::parse).collect();
        let ops = stat[0] + stat[1] + stat[4] + stat[5];
        DiskTotals {
            read: stat[2] * 512.0,
            written: stat[6] * 512.0,
            ops,
            latency: (stat[3] + stat[7]) / 1e3,
            busy: stat[9] / 1e3,
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.settings.iter().for_each(|(value, file)| _ = std::fs::write(file, value));
        let script = format!("umount --lazy \"$0\" || true; {}", self.remove);
        sh(script).arg(&self.mount).outcome();
        if let Some(server) = &mut self.server {
            // It ends by itself once the device has let go of its file.
            sh("umount --lazy \"$0\"").arg(self.home.path().join("served")).outcome();
            server.await_end_for(10.0);
        }
    }
}
